//! Numbers a supervisor's messages, folds them as any reader would, and adds checkpoints.

use xjob_aggregator::{JobState, UnitFold};
use xjob_schemas::{Body, Message, Metric, Nanos, Readings, Row, Samples, Stream, Values};
use xjob_store::{MAX_PAYLOAD, Record, SpoolName};

use crate::outlet::Outlet;

/// A checkpoint is written when the samples since the last are this many times its size, and at
/// least this large. That bounds both what a status query reads and what checkpoints add.
const CHECKPOINT_RATIO: usize = 8;
const CHECKPOINT_AFTER_BYTES: usize = 4 << 10;

pub(crate) struct Journal {
    name: SpoolName,
    pub job: JobState,
    pub unit: UnitFold,
    pub outlet: Outlet,
    /// The last number in each stream.
    numbers: [u64; Stream::ALL.len()],
    unsent: Vec<Record>,
    /// The unit's samples as last written.
    totals: Samples,
    since_checkpoint: usize,
    checkpoint_due: usize,
}

impl Journal {
    pub(crate) fn new(name: SpoolName, outlet: Outlet) -> Self {
        Self {
            name,
            job: JobState::new(name.job),
            unit: UnitFold::new(name.writer),
            outlet,
            numbers: Default::default(),
            unsent: Vec::new(),
            totals: Samples::default(),
            since_checkpoint: 0,
            checkpoint_due: CHECKPOINT_AFTER_BYTES,
        }
    }

    /// Returns its size. One that the log would refuse is left out, and takes no number.
    pub(crate) fn write(&mut self, time: Nanos, body: Body) -> usize {
        let (SpoolName { job, unit, writer }, stream) = (self.name, body.stream());
        let message =
            Message { job, unit, writer, seq: self.numbers[stream as usize] + 1, time, body };
        let record = Record::from(&message);
        let size = record.payload.len();
        if size <= MAX_PAYLOAD {
            self.numbers[stream as usize] = message.seq;
            self.unsent.push(record);
            if stream == Stream::Events {
                self.job.apply(&message, time);
            } else if stream == Stream::Samples {
                self.unit.apply(&message);
                self.unit.take_ended();
                self.since_checkpoint += size;
            }
        }
        size
    }

    pub(crate) fn last_output(&self) -> Option<u64> {
        Some(self.numbers[Stream::Output as usize]).filter(|&last| last > 0)
    }

    pub(crate) fn write_readings(&mut self, time: Nanos, readings: Vec<Readings>) {
        for mut readings in readings {
            readings.samples.0.iter_mut().for_each(|row| row.values.round_times());
            self.write(time, Body::ProcessSamples(readings));
        }
    }

    /// With the CPU time of the sample before, so that the last message alone gives a rate.
    pub(crate) fn write_totals(&mut self, time: Nanos, mut values: Values) {
        values.round_times();
        let before = self.totals.0.pop().map(|mut row| {
            row.values.retain(|metric, _| metric == Metric::CPU);
            row
        });
        self.totals = Samples(
            before.into_iter().chain([Row { time, process: 0, thread: 0, values }]).collect(),
        );
        self.repeat_totals(time);
    }

    /// Shows readers on other hosts that the supervisor is alive.
    pub(crate) fn repeat_totals(&mut self, time: Nanos) {
        self.write(time, Body::UnitSamples(self.totals.clone()));
    }

    pub(crate) fn write_checkpoint_if_due(&mut self, time: Nanos) {
        if self.since_checkpoint > self.checkpoint_due {
            let size = self.write(time, Body::Checkpoint(self.unit.state().clone()));
            (self.since_checkpoint, self.checkpoint_due) =
                (0, CHECKPOINT_AFTER_BYTES.max(size * CHECKPOINT_RATIO));
        }
    }

    /// Sends what was written as one commit.
    pub(crate) fn commit(&mut self, time: Nanos) {
        self.write_checkpoint_if_due(time);
        if !self.unsent.is_empty() {
            self.outlet.send(std::mem::take(&mut self.unsent));
        }
    }
}
