//! What a user may write to the log. A kind of message that is not named here is refused.

use std::collections::{HashMap, HashSet};

use xjob_aggregator::JobState;
use xjob_api::limits;
use xjob_api::limits::check_name;
pub(crate) use xjob_api::limits::valid;
use xjob_expr::{Action, Rule};
use xjob_node::now;
use xjob_schemas::{
    Ask, Body, JobId, JobSubmitted, MANAGER, Message, Nanos, Request, Right, SECOND, node_id,
};
use xjob_store::{Claim, Error, MAX_PAYLOAD, Mask, Record, Result};

use crate::caller::Proof;
use crate::guard::{Guard, require};
use crate::hub::lock;

/// A job's place in the queue goes by its submitter's clock.
const CLOCK_SKEW: Nanos = 300 * SECOND;
const MOST_GRANTS: usize = 256;
const REQUEST_BYTES: usize = 128 << 10;

pub(crate) fn forbidden<T>(cause: &str) -> Result<T> {
    Err(Error::refused(403, cause))
}

/// Whether it has something done with the job's account.
fn acts_as_owner(rule: &str) -> bool {
    rule.parse()
        .is_ok_and(|rule: Rule| matches!(rule.action, Some(Action::Exec(_) | Action::Webhook(_))))
}

pub(crate) fn right_for(job: &JobState, request: &Request) -> Right {
    match request {
        Request::Flush {} => Right::Read,
        Request::Lead { .. } | Request::Commit {} | Request::Evict { .. } => Right::Own,
        Request::AddRule { text } if acts_as_owner(text) => Right::Own,
        Request::RemoveRule { rule }
            if job.rules().get(rule.as_str()).is_none_or(|rule| acts_as_owner(&rule.text)) =>
        {
            Right::Own
        }
        _ => Right::Control,
    }
}

fn decode(record: &Record) -> Result<Message> {
    if record.payload.len() > MAX_PAYLOAD {
        return Err(Error::TooLarge(record.payload.len()));
    }
    let message = Message::decode(&record.payload).map_err(|error| Error::refused(400, error))?;
    if matches!(message.body, Body::Unknown(_))
        || message.subject() != record.subject
        || message.writer == MANAGER
    {
        return forbidden("that is not a message which users write");
    }
    Ok(message)
}

impl Guard {
    pub(crate) fn append_checked(&self, records: &[Record]) -> Result<()> {
        let (mut runs, mut admitted, mut changes_rights) = (HashSet::new(), Vec::new(), false);
        let (pilot, mut tasks) = (self.pilot()?, HashMap::new());
        for record in records {
            let mut message = decode(record)?;
            let is_of_run = message.is_of_unit() || matches!(message.body, Body::JobCreated(_));
            let is_of_task = message.is_of_unit() || matches!(message.body, Body::UnitStaged(_));
            if message.is_of_cluster() && !matches!(message.body, Body::UnitRequested { .. }) {
                self.admit_node(&message, record.payload.len())?;
            } else if let Some(pilot) = &pilot
                && is_of_task
                && (tasks.contains_key(&message.job) || self.is_submitted(message.job)?)
            {
                if !self.admit_task(pilot, &message, &mut tasks)? {
                    continue;
                }
            } else if !is_of_run {
                self.admit_wish(&message, record.payload.len())?;
            } else if runs.insert(message.job) {
                self.admit_run(message.job)?;
            }
            changes_rights |= matches!(message.body, Body::JobGranted { .. });
            // A supervisor may have written it with the server away, and then knew only its account.
            admitted.push(if let Body::JobCreated(job) = &mut message.body {
                valid(limits::check_labels(None, &job.tags))?;
                job.name.truncate(job.name.floor_char_boundary(limits::LABEL_BYTES));
                job.owner.clone_from(&self.caller.name);
                Record::from(&message)
            } else {
                record.clone()
            });
        }
        self.mask(&mut admitted);
        self.hub.log.append(&admitted)?;
        if changes_rights { self.hub.sync() } else { Ok(()) }
    }

    pub(crate) fn claim_checked(&self, record: &Record) -> Result<Claim> {
        let message = decode(record)?;
        match &message.body {
            Body::JobSubmitted(spec) => self.admit_submission(&message, spec)?,
            Body::UnitLost(_) if self.is_submitted(message.job)? => match self.pilot()? {
                Some(pilot) if self.admit_task(&pilot, &message, &mut HashMap::new())? => {}
                Some(_) => return Ok(Claim::Won),
                None => self.admit_run(message.job)?,
            },
            Body::UnitClaimed {} | Body::UnitLost(_) => self.admit_run(message.job)?,
            _ => return forbidden("that is not a claim which users make"),
        }
        let mut admitted = [record.clone()];
        self.mask(&mut admitted);
        self.hub.log.claim(&admitted[0])
    }

    /// What a job runs or submits may have other readers than the job itself.
    fn mask(&self, records: &mut [Record]) {
        if let (&Proof::Job(job, first_unit), Some(key)) = (&self.caller.proof, self.hub.key()) {
            let mask = Mask::of(&key.job_token(job, first_unit));
            records.iter_mut().for_each(|record| mask.apply(&mut record.payload));
        }
    }

    fn is_submitted(&self, id: JobId) -> Result<bool> {
        Ok(self.hub.job(id, |_| true)?.is_some_and(|job| job.plan.is_some()))
    }

    /// For what `xjob run` writes. The first user to write to a job has it.
    fn admit_run(&self, id: JobId) -> Result<()> {
        if !id.is_of_job() {
            return forbidden("that is not a job's id");
        } else if self.hub.job(id, |_| true)?.is_none() {
            let body = Body::JobOwned { owner: self.caller.name.clone() };
            self.hub.log.claim(&Record::from(&xjob_node::lone(id, 0, body)))?;
        }
        match self.job(id, Right::Own)?.plan {
            Some(_) => forbidden("only agents write for the units of a submitted job"),
            None => Ok(()),
        }
    }

    fn admit_submission(&self, message: &Message, spec: &JobSubmitted) -> Result<()> {
        let name = &self.caller.name;
        valid(limits::check_submission(spec))?;
        valid(limits::require(
            message.time.abs_diff(now()) < CLOCK_SKEW as u64,
            "this machine's clock is over 5 minutes off the server's",
        ))?;
        if spec.owner != *name || (message.unit, message.seq) != (0, 1) || !message.job.is_of_job()
        {
            return forbidden("a user submits only jobs of their own");
        } else if self.caller.user.accounts.is_empty() {
            return forbidden(&format!(
                "{name} has no account to run jobs as; an administrator maps one with `xjob user set`"
            ));
        }
        let is_new = lock(&self.new_jobs).contains(&message.job);
        if !is_new
            && self
                .hub
                .job(message.job, |_| true)?
                .is_some_and(|job| job.plan.is_none() || job.owner.as_ref() != Some(name))
        {
            return forbidden("another job has that id");
        }
        if spec.manner.reservation.is_some_and(|id| !id.is_of_job()) {
            return forbidden("that is not a reservation's id");
        }
        spec.after.iter().try_for_each(|after| self.job(after.job, Right::Read).map(drop))?;
        spec.parts.iter().chain([&spec.main]).try_for_each(|part| self.check_recipe(&part.recipe))
    }

    /// For what commands write about a job that exists.
    fn admit_wish(&self, message: &Message, bytes: usize) -> Result<()> {
        valid(limits::require(
            (message.seq == 1 || matches!(message.body, Body::TerminalInput(_)))
                && bytes <= REQUEST_BYTES,
            "a request must be one message of at most 128 KiB",
        ))?;
        let id = message.job;
        match &message.body {
            Body::JobAsked { ask: Ask::Spawn(part), .. } => {
                self.job(id, Right::Own)?;
                valid(limits::check_spawn(part)).and_then(|()| self.check_recipe(&part.recipe))
            }
            Body::JobAsked { ask: Ask::Update(update), .. } => {
                self.job(id, Right::Control).and_then(|_| valid(limits::check_update(update)))
            }
            Body::JobAsked { .. } | Body::BufferTaken { .. } => {
                self.job(id, Right::Control).map(drop)
            }
            Body::Requested { request, .. } => self.admit_request(id, request).map(drop),
            Body::UnitRequested { job, unit, request, .. } => {
                let job = self.admit_request(*job, request)?;
                match job.node_of(*unit) {
                    Some(node) if node_id(node) == id && message.unit == 0 => Ok(()),
                    _ => forbidden("a request goes to the node of its unit"),
                }
            }
            Body::ParamSet { name, value } => self
                .job(id, Right::Control)
                .and_then(|_| valid(xjob_api::params::check(name, value.as_deref()))),
            Body::TerminalInput(_) | Body::UnitNoted(_) => self.job(id, Right::Own).map(drop),
            Body::UnitStaged(_) => match self.caller.proof {
                Proof::Job(job, first_unit) if job == id && message.unit >= first_unit => {
                    self.job(id, Right::Own).map(drop)
                }
                _ => forbidden("only a job itself says what it has sent back"),
            },
            Body::JobGranted { to, right } => self.admit_grant(id, to, *right),
            _ => forbidden("that is not a message which users write"),
        }
    }

    fn admit_request(&self, id: JobId, request: &Request) -> Result<JobState> {
        self.hub.sync()?;
        let job = self.job(id, Right::Read)?;
        require(&self.caller, id, Some(&job), right_for(&job, request)).map(|()| job)
    }

    fn admit_grant(&self, id: JobId, to: &str, right: Option<Right>) -> Result<()> {
        let job = self.job(id, if self.caller.user.admin { Right::Control } else { Right::Own })?;
        if self.caller.is_job() {
            return forbidden("a job's token cannot share jobs");
        }
        let users = &self.hub.directory().users;
        let (kind, name) = to.split_once(':').unwrap_or_default();
        valid(
            limits::require(
                ["user", "group"].contains(&kind),
                "a grant is to user:NAME or group:NAME",
            )
            .and(check_name(name)),
        )?;
        valid(limits::require(right != Some(Right::Own), "only read and control can be granted"))?;
        let is_known = if kind == "user" {
            users.contains_key(name)
        } else {
            users.values().any(|user| user.groups.contains(name))
        };
        match right {
            Some(_) if !is_known => Err(Error::refused(
                404,
                format!("there is no {kind} {name}; a grant is to a user's name, or to group:NAME"),
            )),
            Some(_) => valid(limits::require(
                job.grants.len() < MOST_GRANTS,
                "a job can have at most 256 grants",
            )),
            None if job.grants.contains_key(to) => Ok(()),
            None => Err(Error::refused(404, format!("job {id} is not shared with {to}"))),
        }
    }
}
