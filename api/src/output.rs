//! Reads what a submitted job's units have written to stdout and stderr.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use xjob_aggregator::JobState;
use xjob_node::{Outage, replay, warn};
use xjob_schemas::{Body, Filter, Message, Nanos, Pipe, Stream, Topic, UnitId};
use xjob_store::Position;

use crate::Service;
use crate::follow::Follower;
use crate::losses::Losses;

/// How soon a follower of a quiet job notices its end.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Chunk {
    pub position: Position,
    pub time: Nanos,
    pub unit: UnitId,
    pub task: Option<u32>,
    pub pipe: Pipe,
    /// How many of the unit's bytes were left out before these.
    pub dropped: u64,
    pub bytes: Vec<u8>,
}

impl Chunk {
    /// Bytes that are not UTF-8, such as a character that was cut in two, are also given exactly.
    pub fn json(&self) -> serde_json::Value {
        let Self { time, unit, task, pipe, dropped, bytes, .. } = self;
        let (time, text) = (xjob_exporters::json::time(*time), String::from_utf8_lossy(bytes));
        let mut line = json!({"time": time, "unit": unit, "task": task, "stream": pipe, "dropped_bytes": dropped, "text": text});
        if text.as_bytes() != bytes {
            line["base64"] = BASE64_STANDARD.encode(bytes).into();
        }
        line
    }
}

impl Service {
    /// The end of what there is: whole pieces, as few as hold this many bytes.
    pub fn output_tail(
        &self,
        job: &JobState,
        unit: Option<UnitId>,
        bytes: usize,
    ) -> Result<VecDeque<Chunk>> {
        let (mut tail, mut held) = (VecDeque::new(), 0);
        self.output(job, unit, false, |chunk| {
            held += chunk.bytes.len();
            tail.push_back(chunk);
            while let Some(first) = tail
                .front()
                .map(|first| first.bytes.len())
                .filter(|first| held - first >= bytes.max(1))
            {
                held -= first;
                tail.pop_front();
            }
            Ok(())
        })?;
        Ok(tail)
    }

    /// In the order in which the log got them. With `follow`, goes on until the job has ended.
    pub fn output(
        &self,
        job: &JobState,
        unit: Option<UnitId>,
        follow: bool,
        mut each: impl FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        ensure!(
            job.plan.is_some(),
            "job {} was not submitted, so its output went where `run` had its own",
            job.id
        );
        Self::check_untrimmed(job)?;
        let filter = Filter { unit, ..Filter::job(Stream::Output, job.id).about(Topic::Unit) };
        let mut follower = Follower::new(self, (JobState::new(job.id), Position::START), follow)?;
        let (mut reader, mut after) = (self.log().read(filter, Position::START)?, Position::START);
        let (mut losses, mut tasks, mut outage) =
            (Losses::default(), HashMap::new(), Outage::default());
        // Once there is to be no more: the position of the last.
        let mut goal = None;
        while goal.is_none_or(|goal| after < goal) {
            let entries = match reader.next(if goal.is_some() {
                replay::LAG
            } else if follow {
                PAUSE
            } else {
                Duration::ZERO
            }) {
                Err(error) if follow && error.is_outage() => {
                    outage.wait_out(&error);
                    reader = self.log().read(filter, after)?;
                    continue;
                }
                entries => entries?,
            };
            ensure!(goal.is_none() || !entries.is_empty(), xjob_store::Error::Lagging);
            // A unit's start is stored before its output.
            let _ = follower.advance(false, |message, _, _| {
                if let Body::UnitStarted(started) = &message.body {
                    tasks.extend(started.task.map(|task| (message.unit, task)));
                }
                Ok(std::ops::ControlFlow::Continue(()))
            })?;
            for entry in entries {
                after = entry.position;
                if let Some(Message {
                    time,
                    unit,
                    body: Body::Output { pipe, dropped, bytes },
                    ..
                }) = losses.admit(&entry.payload)
                {
                    each(Chunk {
                        position: after,
                        time,
                        unit,
                        task: tasks.get(&unit).copied(),
                        pipe,
                        dropped,
                        bytes: bytes.0,
                    })?;
                }
            }
            if goal.is_none() && (!follow || follower.has_ended()) {
                let last = Outage::ride(|| self.log().newest(&[filter]))?.pop().flatten();
                goal = Some(last.map_or(Position::START, |entry| entry.position));
            }
        }
        let units =
            job.units.iter().filter(|(id, it)| unit.is_none_or(|unit| unit == **id) && !it.trimmed);
        let ends = units
            .filter_map(|(_, unit)| Some((unit.writer, unit.ending.as_ref()?.report.last_output?)));
        if let lost @ 1.. = losses.count(ends) {
            warn(format_args!(
                "the output lacks {lost} of its pieces, which are missing or cannot be read"
            ));
        }
        Ok(())
    }
}
