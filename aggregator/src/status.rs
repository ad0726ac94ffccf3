//! Derives how a job stands from its units, and from its plan if it was submitted.

use serde::{Deserialize, Serialize};
use xjob_schemas::{DAY, Exit, Limit, Nanos, Obstacle, SECOND, UnitEnded};

use crate::{Ending, JobState, Plan, UnitState};

/// Ranks start together, so one that has not come this long after the others ended never will.
const RANK_PATIENCE: Nanos = 30 * SECOND;
/// Other units may come one after another, but a job cannot hold its key for ever.
const UNIT_PATIENCE: Nanos = DAY;
const SIGKILL_STATUS: i32 = 128 + 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Submitted,
    Running,
    Suspended,
    Done,
    Failed,
    Cancelled,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Submitted,
        Self::Running,
        Self::Suspended,
        Self::Done,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Of a unit whose supervisor has seen it to its end.
    pub fn after(exit: Option<Exit>, cancelled: bool, limit: Option<Limit>) -> Self {
        match exit {
            _ if limit.is_some() => Self::Failed,
            _ if cancelled => Self::Cancelled,
            None | Some(Exit::Code(0)) => Self::Done,
            Some(_) => Self::Failed,
        }
    }
}

/// Why a job waits, or why it ended badly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Some of its units have not started.
    Units,
    Exit,
    Signal,
    Oom,
    Timeout,
    Lost,
    /// No manager has looked at it yet.
    Manager,
    /// It has been placed.
    Starting,
    Dependency,
    Resources,
    Concurrency,
    StartRate,
    Nodes,
    Unsatisfiable,
    Requirements,
    Limit,
    Reservation,
    Held,
    Pilot,
    /// It waits in another batch system.
    Batch,
}

impl From<Obstacle> for Reason {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Dependency => Self::Dependency,
            Obstacle::Resources => Self::Resources,
            Obstacle::Concurrency => Self::Concurrency,
            Obstacle::StartRate => Self::StartRate,
            Obstacle::Nodes => Self::Nodes,
            Obstacle::Requirements => Self::Requirements,
            Obstacle::Limit => Self::Limit,
            Obstacle::Pilot => Self::Pilot,
            Obstacle::Reservation => Self::Reservation,
            Obstacle::Unsatisfiable => Self::Unsatisfiable,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    pub reason: Option<Reason>,
    pub exit: Option<Exit>,
}

impl Status {
    pub(crate) const LOST: Self = Self::failed(Reason::Lost, None);

    pub(crate) const fn plain(state: State) -> Self {
        Self { state, reason: None, exit: None }
    }

    pub(crate) const fn failed(reason: Reason, exit: Option<Exit>) -> Self {
        Self { state: State::Failed, reason: Some(reason), exit }
    }

    pub(crate) fn after(report: &UnitEnded) -> Self {
        let (state, exit) =
            (State::after(report.exit, report.cancelled, report.limit), report.exit);
        let reason = match (report.limit, exit.filter(|_| state == State::Failed)) {
            (Some(Limit::Time), _) => Reason::Timeout,
            (Some(Limit::Memory), _) => Reason::Oom,
            (None, None) => return Self { exit, ..Self::plain(state) },
            // A shell passes on the kill of its child as an exit code.
            (None, Some(exit))
                if exit.shell_status() == SIGKILL_STATUS && report.cgroup.oom_kills > Some(0) =>
            {
                Reason::Oom
            }
            (None, Some(Exit::Code(_))) => Reason::Exit,
            (None, Some(Exit::Signal(_))) => Reason::Signal,
        };
        Self::failed(reason, exit)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Done | State::Failed | State::Cancelled)
    }
}

impl UnitState {
    pub fn status(&self) -> Status {
        match &self.ending {
            None if self.suspended => Status::plain(State::Suspended),
            None => Status::plain(State::Running),
            Some(Ending { lost: true, .. }) => Status::LOST,
            Some(Ending { report, .. }) => Status::after(report),
        }
    }
}

impl JobState {
    fn status_of_plan(&self, plan: &Plan) -> Status {
        let started = || plan.live.keys().filter_map(|unit| self.units.get(unit));
        let (any, active) = (started().next().is_some(), started().any(|unit| !unit.suspended));
        let obstacle = plan.obstacle.as_ref().filter(|_| !plan.pending.is_empty());
        let held = (plan.held && !plan.pending.is_empty()).then_some(Reason::Held);
        let reason = held.or(obstacle.map(|&(obstacle, _)| obstacle.into()));
        if !active && (any || plan.suspended) && !plan.cancelled {
            Status::plain(State::Suspended)
        } else if any || (plan.begun && plan.ranks() > 1) {
            Status { reason, ..Status::plain(State::Running) }
        } else {
            let reason = if plan.live.is_empty() {
                reason.unwrap_or(Reason::Manager)
            } else if plan.is_driven() {
                Reason::Batch
            } else {
                Reason::Starting
            };
            Status { reason: Some(reason), ..Status::plain(State::Submitted) }
        }
    }

    /// A job ends when all its units have, as the first of them to fail did.
    pub fn status(&self, now: Nanos) -> Status {
        if let Some(plan) = &self.plan {
            return plan.ending().unwrap_or_else(|| self.status_of_plan(plan));
        }
        let expected = self.spec.as_ref().and_then(|spec| spec.units).unwrap_or(1);
        let complete = self.units.len() >= expected as usize;
        let waiting = Status {
            reason: (!complete).then_some(Reason::Units),
            ..Status::plain(State::Running)
        };
        let mut live = self.units.values().filter(|unit| unit.ending.is_none()).peekable();
        if live.peek().is_some() {
            return if live.all(|unit| unit.suspended) {
                Status::plain(State::Suspended)
            } else {
                waiting
            };
        }
        let failed = self.units.values().filter(|unit| unit.status().state != State::Done);
        let failure = failed.min_by_key(|unit| unit.ended()).map(UnitState::status);
        if complete {
            return failure
                .or(self.units.values().next().map(UnitState::status))
                .unwrap_or(waiting);
        }
        let lost = self.units.values().any(|unit| unit.status() == Status::LOST);
        let abandoned = |unit: &UnitState| {
            now - unit.heard > if unit.spec.rank.is_some() { RANK_PATIENCE } else { UNIT_PATIENCE }
        };
        if lost || (!self.units.is_empty() && self.units.values().all(abandoned)) {
            failure.unwrap_or(Status::LOST)
        } else {
            waiting
        }
    }
}
