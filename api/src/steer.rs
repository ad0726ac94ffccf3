//! Acts on jobs as wholes: through a manager if they were submitted, else through their supervisors.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use xjob_aggregator::{JobState, Reason, State};
use xjob_node::{Outage, now, warn};
use xjob_schemas::{Ask, Body, Demand, JobId, Message, Part, Recipe, Request, Right, UnitId};
use xjob_store::Record;

use crate::follow::Follower;
use crate::{Detail, Ingredients, Service};

/// For a manager's answer; and then for the units to have done it, which a cancelled one may put off.
const ANSWER: Duration = Duration::from_secs(15);
const EFFECT: Duration = Duration::from_secs(30);

/// Who gets a signal.
#[derive(Clone, Copy)]
pub enum Recipient {
    All,
    /// Each unit's first process.
    First,
    Process(u32),
}

impl Service {
    /// All are asked before any is waited for. Returns what became of each, once it has been done.
    pub fn steer(&self, jobs: &[JobState], ask: &Ask) -> Result<Vec<Result<()>>> {
        let (mut starts, mut records) = (Vec::new(), Vec::new());
        for job in jobs {
            let id = fastrand::u64(1..);
            starts.push((id, self.brief(job.id)?));
            let body = Body::JobAsked { id, ask: ask.clone() };
            records.extend(
                job.plan
                    .is_some()
                    .then(|| Record::from(&Message::lone(job.id, 0, id, now(), body))),
            );
        }
        // The last first: a job that waits for another must not see that one end before it is cancelled itself.
        if matches!(ask, Ask::Cancel {}) {
            records.reverse();
        }
        if !records.is_empty() {
            Outage::ride(|| self.log().append(&records))?;
            self.wake()?;
        }
        let told: Vec<_> = jobs
            .iter()
            .map(|job| if job.plan.is_none() { self.tell_units(job, ask) } else { Ok(()) })
            .collect();
        let (mut heard, mut outcomes) = (Instant::now(), Vec::new());
        for ((id, start), told) in starts.into_iter().zip(told) {
            let mut follower = Follower::new(self, start, true)?;
            let outcome = told.and_then(|()| await_answer(&mut follower, id, heard + ANSWER));
            heard = if outcome.is_ok() { Instant::now() } else { heard };
            let outcome = outcome.and_then(|()| await_effect(&mut follower, ask));
            outcomes.push(outcome.with_context(|| format!("job {}", follower.job.id)));
        }
        Ok(outcomes)
    }

    fn tell_units(&self, job: &JobState, ask: &Ask) -> Result<()> {
        let request = match ask {
            Ask::Cancel {} => Request::Cancel {},
            Ask::Suspend {} => Request::Suspend {},
            Ask::Resume {} => Request::Resume {},
            _ => bail!("it was started by `run` or `monitor`, and this is for jobs from `submit`"),
        };
        self.ask(job, None, &request).map(drop)
    }

    /// What units that are spawned in a job start from: they are watched as its own are, and
    /// share its CPUs. With `one_per_node` there is one for each node of its reservation.
    pub fn offshoot(&self, job: &JobState, one_per_node: bool) -> Result<(Part, Recipe)> {
        let plan = job.plan.as_ref().with_context(|| {
            format!("job {} was not submitted, so no agent can add to it", job.id)
        })?;
        let (main, mut nodes) = (
            &plan.spec.main,
            BTreeSet::from_iter(plan.live.values().map(|placed| placed.node.clone())),
        );
        if one_per_node {
            let own = self
                .reservations()?
                .into_iter()
                .find(|own| own.id == plan.spec.manner.reservation.unwrap_or(job.id));
            nodes = own.map_or(nodes, |own| own.nodes.into_iter().map(|node| node.name).collect());
        }
        let part = Part {
            count: if one_per_node { nodes.len().max(1) as u32 } else { 1 },
            one_per_node,
            demand: Demand { cpus: 0, memory_bytes: None, ..main.demand },
            per_node: None,
            wants: Default::default(),
            ..main.clone()
        };
        let recipe: Recipe = self.log().get(&main.recipe)?;
        Ok((
            part,
            Recipe {
                launcher: None,
                terminal: None,
                array: None,
                lines: Vec::new(),
                pattern_file: None,
                statsd: None,
                staging: recipe.staging.as_ref().and_then(xjob_schemas::Staging::offshoot),
                batch: xjob_schemas::BatchRequest {
                    nodes: None,
                    tasks: None,
                    ..recipe.batch.clone()
                },
                ..recipe
            },
        ))
    }

    pub fn spawn(&self, job: &JobState, mut part: Part, ingredients: Ingredients) -> Result<()> {
        part.recipe = self.store(ingredients)?;
        self.steer(std::slice::from_ref(job), &Ask::Spawn(part))?.remove(0)
    }

    /// No right takes a grant back.
    pub fn grant(&self, job: JobId, to: &str, right: Option<Right>) -> Result<()> {
        ensure!(
            self.log().user().is_some(),
            "only the users of a server share jobs; see `xjob login`"
        );
        let body = Body::JobGranted { to: to.into(), right };
        Ok(self.log().append(&[Record::from(&xjob_node::lone(job, 0, body))])?)
    }

    pub fn signal(
        &self,
        job: &JobState,
        mut unit: Option<UnitId>,
        to: Recipient,
        signal: i32,
    ) -> Result<()> {
        let request = match to {
            Recipient::All | Recipient::First => {
                Request::Signal { signal, all: matches!(to, Recipient::All), fired: None }
            }
            Recipient::Process(pid) => {
                if unit.is_none() && job.live_units().count() > 1 {
                    let having = self.view(job, Detail::Live { threads: false })?.units_with(pid);
                    ensure!(having.len() < 2, "several units have a process {pid}: give --unit");
                    unit = having.first().copied();
                }
                Request::SignalProcess { signal, pid }
            }
        };
        self.ask(job, unit, &request).map(drop)
    }
}

fn await_answer(follower: &mut Follower, id: u64, deadline: Instant) -> Result<()> {
    let (mut answer, mut wait) = (None, false);
    while follower.job.plan.is_some() && answer.is_none() {
        ensure!(
            !wait || Instant::now() < deadline,
            "no manager answers; it will be done when one does"
        );
        let _ = follower.advance(std::mem::replace(&mut wait, true), |_, _, job| {
            answer = job
                .plan
                .as_ref()
                .and_then(|plan| plan.answer.clone())
                .filter(|answer| answer.0 == id);
            Ok(if answer.is_some() { Break(()) } else { Continue(()) })
        })?;
    }
    answer.and_then(|(_, refusal)| refusal).map_or(Ok(()), |refusal| Err(anyhow!(refusal)))
}

fn await_effect(follower: &mut Follower, ask: &Ask) -> Result<()> {
    let deadline = Instant::now() + EFFECT;
    let running: Vec<_> = follower.job.live_units().map(|(unit, _)| unit).collect();
    let is_done = |job: &JobState| {
        let status = job.status(now());
        let is_starting = job
            .plan
            .as_ref()
            .is_some_and(|plan| plan.live.keys().any(|unit| !job.units.contains_key(unit)));
        match ask {
            _ if status.has_ended() => true,
            Ask::Cancel {} => false,
            Ask::Suspend {} => status.state == State::Suspended && !is_starting,
            Ask::Resume {} => job.live_units().all(|(_, unit)| !unit.suspended),
            _ => true,
        }
    };
    while !is_done(&follower.job) {
        ensure!(
            Instant::now() < deadline,
            "some of its units have not done it yet; they will if they come back"
        );
        follower.refresh(true)?;
    }
    let units = running.iter().filter_map(|unit| follower.job.units.get(unit));
    let lost: BTreeSet<_> = units
        .filter(|unit| unit.status().reason == Some(Reason::Lost))
        .map(|unit| &unit.spec.node)
        .collect();
    for node in lost {
        warn(format_args!(
            "job {} may still have processes on {node}, which has not answered",
            follower.job.id
        ));
    }
    Ok(())
}
