//! Derives what people ask of a job from its units: how it stands, and what it has used.

use std::collections::BTreeMap;

use serde::Serialize;
use xjob_schemas::{Current, Exit, Kind, Metric, Nanos, Program, SECOND, Values};

use crate::custom::add_metric;
use crate::unit::{add_program, costliest};
use crate::{Ending, JobState, UnitState};

/// Ranks start together, so one that has not come this long after the others ended never will.
const RANK_PATIENCE: Nanos = 30 * SECOND;
/// Other units may come one after another, but a job cannot hold its key for ever.
const UNIT_PATIENCE: Nanos = 24 * 3600 * SECOND;
const SIGKILL_STATUS: i32 = 128 + 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    Suspended,
    Done,
    Failed,
    Cancelled,
}

impl State {
    /// Of a unit whose supervisor has seen it to its end.
    pub fn after(exit: Option<Exit>, cancelled: bool) -> Self {
        match exit {
            _ if cancelled => Self::Cancelled,
            None | Some(Exit::Code(0)) => Self::Done,
            Some(_) => Self::Failed,
        }
    }
}

/// Why a job waits, or why it ended badly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Some of its units have not started.
    Units,
    Exit,
    Signal,
    Oom,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: State,
    pub reason: Option<Reason>,
    pub exit: Option<Exit>,
}

impl Status {
    const LOST: Self = Self { state: State::Failed, reason: Some(Reason::Lost), exit: None };

    const fn plain(state: State) -> Self {
        Self { state, reason: None, exit: None }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Done | State::Failed | State::Cancelled)
    }
}

impl UnitState {
    pub fn status(&self) -> Status {
        let report = match &self.ending {
            None => {
                return Status::plain(if self.suspended {
                    State::Suspended
                } else {
                    State::Running
                });
            }
            Some(Ending { lost: true, .. }) => return Status::LOST,
            Some(Ending { report, .. }) => report,
        };
        let state = State::after(report.exit, report.cancelled);
        let reason = match report.exit.filter(|_| state == State::Failed) {
            None => return Status { exit: report.exit, ..Status::plain(state) },
            // A shell passes on the kill of its child as an exit code.
            Some(exit)
                if exit.shell_status() == SIGKILL_STATUS && report.cgroup.oom_kills > Some(0) =>
            {
                Reason::Oom
            }
            Some(Exit::Code(_)) => Reason::Exit,
            Some(Exit::Signal(_)) => Reason::Signal,
        };
        Status { state: State::Failed, reason: Some(reason), exit: report.exit }
    }
}

impl JobState {
    /// A job ends when all its units have, as the first of them to fail did.
    pub fn status(&self, now: Nanos) -> Status {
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

/// What a unit or a job has used between two times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub from: Nanos,
    pub to: Nanos,
    pub totals: Values,
    /// The costliest first.
    pub programs: Vec<Program>,
    pub metrics: BTreeMap<String, Current>,
    pub refused: BTreeMap<String, u64>,
}

impl Usage {
    /// Counters and gauges add up. Peaks add up over units that ran at the same time.
    pub fn of_units(units: &[Self]) -> Self {
        let (mut totals, mut programs) = (Values::default(), BTreeMap::new());
        let (mut edges, mut metrics, mut refused) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for unit in units {
            for (metric, value) in unit.totals.iter().filter(|(metric, _)| !metric.is_node()) {
                if metric.kind() == Some(Kind::Peak) {
                    edges.extend([
                        (metric, unit.from, false, value),
                        (metric, unit.to, true, -value),
                    ]);
                } else {
                    totals.add(metric, value);
                }
            }
            unit.metrics.values().for_each(|metric| add_metric(&mut metrics, metric));
            unit.refused
                .iter()
                .for_each(|(cause, count)| *refused.entry(cause.clone()).or_default() += count);
            unit.programs.iter().for_each(|program| add_program(&mut programs, program));
        }
        edges.sort_unstable();
        let mut level = 0_i64;
        for (metric, _, _, step) in edges {
            level = level.saturating_add(step);
            totals.raise(metric, level);
        }
        Self {
            from: units.iter().map(|unit| unit.from).min().unwrap_or(0),
            to: units.iter().map(|unit| unit.to).max().unwrap_or(0),
            totals,
            programs: costliest(programs),
            metrics,
            refused,
        }
    }

    pub fn wall(&self) -> Nanos {
        self.to - self.from
    }

    /// On average.
    pub fn cores(&self) -> Option<f64> {
        Some(self.totals.get(Metric::CPU)? as f64 / self.wall() as f64)
            .filter(|cores| cores.is_finite())
    }
}
