//! Asks a job's supervisors to do something, and drains their buffers, also after their end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use xjob_aggregator::{JobState, Sequence, UnitState};
use xjob_exporters::json;
use xjob_node::{ask_unit, replay, warn};
use xjob_schemas::{
    Body, BufferName, Drained, Filter, MetricType, Nanos, Reply, Request, Scope, Setting, Stream,
    Topic, UnitId, Value,
};
use xjob_store::{Position, Record};

use crate::{Detail, Service};

/// From a supervisor's last answer to the record of its end.
const CLOSING: Duration = Duration::from_secs(5);

/// A refusal as an error.
pub fn accepted(reply: Reply) -> Result<Reply> {
    if let Reply::Refused(cause) = reply { Err(anyhow!(cause)) } else { Ok(reply) }
}

/// What was taken out of a reader's buffers.
#[derive(Default)]
pub struct Contents {
    pub kind: MetricType,
    /// Time, unit, pid and value, the oldest first.
    pub values: Vec<(Nanos, UnitId, Option<u32>, Value)>,
    pub overwritten: u64,
}

impl Contents {
    pub fn json(&self, buffer: &BufferName) -> serde_json::Value {
        let values = self.values.iter().map(|(time, unit, pid, value)| {
            json!({"time": json::time(*time), "unit": unit, "pid": pid, "value": json::typed(self.kind, value)})
        });
        json!({"metric": buffer.metric, "reader": buffer.reader, "overwritten": self.overwritten, "values": values.collect::<Vec<_>>()})
    }

    fn add(&mut self, unit: UnitId, page: Drained) {
        self.kind = if page.values.is_empty() { self.kind } else { page.kind };
        self.overwritten += page.overwritten;
        self.values
            .extend(page.values.into_iter().map(|(time, pid, value)| (time, unit, pid, value)));
    }
}

fn chosen(job: &JobState, unit: Option<UnitId>) -> Result<Vec<(UnitId, &UnitState)>> {
    Ok(match unit {
        Some(unit) => vec![(
            unit,
            job.units.get(&unit).with_context(|| format!("job {} has no unit {unit}", job.id))?,
        )],
        None => job.units.iter().map(|(&id, state)| (id, state)).collect(),
    })
}

impl Service {
    /// `None` if the unit has ended.
    pub(crate) fn ask_one(
        &self,
        job: &JobState,
        unit: (UnitId, &UnitState),
        request: &Request,
    ) -> Result<Option<Reply>> {
        if unit.1.ending.is_some() {
            Ok(None)
        } else {
            ask_unit(self.location(), self.log(), job, unit, request)
        }
    }

    /// Asks one unit, or all that are running. It is enough that one of them agrees.
    pub fn ask(&self, job: &JobState, unit: Option<UnitId>, request: &Request) -> Result<Reply> {
        let asked = chosen(job, unit)?
            .into_iter()
            .map(|unit| Ok((unit.0, self.ask_one(job, unit, request)?)));
        let replies = asked.collect::<Vec<Result<_>>>().into_iter().collect::<Result<Vec<_>>>()?;
        let (refusals, agreed): (Vec<_>, Vec<_>) = replies
            .into_iter()
            .filter_map(|(unit, reply)| Some((unit, reply?)))
            .partition(|(_, reply)| matches!(reply, Reply::Refused(_)));
        if let (Some((unit, Reply::Refused(cause))), false) = (refusals.first(), agreed.is_empty())
        {
            warn(format_args!(
                "{} of the units refused, such as unit {unit}: {cause}",
                refusals.len()
            ));
        }
        let part = unit.map(|unit| format!("unit {unit} of ")).unwrap_or_default();
        accepted(
            agreed
                .into_iter()
                .chain(refusals)
                .next()
                .with_context(|| format!("{part}job {} is not running", job.id))?
                .1,
        )
    }

    /// A value goes to one unit, which need not be named if there can be no doubt.
    pub fn set(&self, job: &JobState, mut unit: Option<UnitId>, setting: Setting) -> Result<()> {
        if unit.is_none() && job.live_units().count() > 1 {
            let view = self.view(job, Detail::Live { threads: false })?;
            let scope = setting.scope.or(view
                .outcome
                .usage
                .metrics
                .get(&setting.metric)
                .map(|metric| metric.definition.scope));
            let having = setting.pid.map(|pid| view.units_with(pid)).unwrap_or_default();
            unit = match (&having[..], scope) {
                (&[only], _) => Some(only),
                (_, Some(Scope::Job)) => job.live_units().next().map(|(unit, _)| unit),
                _ => bail!("job {} has several units: give --unit, or --scope job", job.id),
            };
        }
        self.ask(job, unit, &Request::SetMetric(setting)).map(drop)
    }

    /// What is in `contents` has left the buffers, so it must be used even after an error.
    pub fn drain(
        &self,
        job: &JobState,
        unit: Option<UnitId>,
        buffer: &BufferName,
        contents: &mut Contents,
    ) -> Result<()> {
        let found: Vec<_> = chosen(job, unit)?
            .into_iter()
            .map(|unit| self.drain_unit(job, unit, buffer, contents))
            .collect();
        if found.len() > 1 {
            contents.values.sort_by_key(|&(time, ..)| time);
        }
        let found = found.into_iter().collect::<Result<Vec<_>>>()?;
        ensure!(
            found.contains(&true),
            "reader {:?} has no buffer of {:?}; see `xjob metric buffer`",
            buffer.reader,
            buffer.metric
        );
        Ok(())
    }

    /// False if the unit has no such buffer.
    fn drain_unit(
        &self,
        job: &JobState,
        unit: (UnitId, &UnitState),
        buffer: &BufferName,
        contents: &mut Contents,
    ) -> Result<bool> {
        // Values that come meanwhile are for the next drain, or this one might never end.
        let mut wanted = u64::MAX;
        while let Some(reply) =
            self.ask_one(job, unit, &Request::Drain { buffer: buffer.clone() })?
        {
            let Reply::Drained(page) = reply else { return Ok(wanted < u64::MAX) };
            wanted = wanted.saturating_sub(page.values.len() as u64).min(page.left);
            contents.add(unit.0, page);
            if wanted == 0 {
                return Ok(true);
            }
        }
        self.await_end(job, unit.0)?;
        let filter =
            Filter { topic: Some(Topic::Buffer), ..Filter::unit(Stream::Events, job.id, unit.0) };
        let (mut sequence, mut pages, mut found) = (Sequence::default(), Vec::new(), false);
        for entry in replay::messages(self.log(), filter, Position::START)? {
            let (message, _) = entry?;
            match (sequence.admit(&message), message.body) {
                (true, Body::BufferLeft { buffer: name, drained }) if name == *buffer => {
                    pages.push(drained)
                }
                (_, Body::BufferTaken { buffer: name }) if name == *buffer => {
                    (pages, found) = (Vec::new(), true)
                }
                _ => {}
            }
        }
        if pages.is_empty() {
            return Ok(found);
        }
        let body = Body::BufferTaken { buffer: buffer.clone() };
        self.log().append(&[Record::from(&xjob_node::lone(job.id, unit.0, body))])?;
        pages.into_iter().for_each(|page| contents.add(unit.0, page));
        Ok(true)
    }

    /// For a unit whose supervisor no longer answers.
    pub(crate) fn await_end(&self, job: &JobState, unit: UnitId) -> Result<()> {
        let (mut reader, deadline) = (
            self.log().read(
                Filter::unit(Stream::Events, job.id, unit),
                self.log().head(Stream::Events)?.last,
            )?,
            Instant::now() + CLOSING,
        );
        while job.units[&unit].ending.is_none()
            && self.by_id(job.id)?.units.get(&unit).is_some_and(|unit| unit.ending.is_none())
        {
            reader.next(deadline.checked_duration_since(Instant::now()).with_context(|| {
                format!("the supervisor of unit {unit} cannot be reached from here")
            })?)?;
        }
        Ok(())
    }
}
