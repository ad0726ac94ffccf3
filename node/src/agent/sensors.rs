//! Runs the administrators' sensors and derived metrics on a node.
//!
//! Its thread wakes for each of the node's reports, when it asks the log whether a script has
//! changed, and for each sensor that is due.

mod files;
mod instruments;

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Context;
use xjob_aggregator::Scripts;
use xjob_schemas::{
    Attribute, Attributes, Body, Filter, JobId, Message, NodeReport, Offer, ScriptChange, Stream,
    UnitId,
};
use xjob_store::{Head, Location, Log, Position, Record, Result};

use instruments::{Instruments, Reading};

pub(super) struct Sensors {
    /// Takes the node's own values.
    reports: SyncSender<Attributes>,
    readings: Arc<Mutex<Vec<Reading>>>,
}

fn lock(readings: &Mutex<Vec<Reading>>) -> MutexGuard<'_, Vec<Reading>> {
    readings.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sensors {
    pub(super) fn start(
        log: Arc<dyn Log>,
        location: &Location,
        node: &str,
        offer: &Offer,
    ) -> anyhow::Result<Self> {
        let ((reports, inbox), readings) = (sync_channel(1), Arc::<Mutex<_>>::default());
        let runner = Runner {
            log,
            cursor: Head::default(),
            scripts: Scripts::default(),
            unrecorded: Vec::new(),
            instruments: Instruments::new(node, offer, location.home().join("sensors")),
            readings: readings.clone(),
        };
        // A server shows its scripts to no user, and so to no pilot.
        if location.server().is_none() {
            let thread = std::thread::Builder::new().name("sensors".into());
            thread.spawn(move || runner.run(&inbox)).context("cannot start a thread")?;
        }
        Ok(Self { reports, readings })
    }

    /// Notes the report's own values, and adds the latest of the scripts. It never blocks.
    pub(super) fn add_to(&self, report: &mut NodeReport) {
        let built_in = [
            ("Load", report.load.map(Attribute::Real)),
            (
                "AvailableMemory",
                report.memory_available_bytes.map(|bytes| Attribute::Integer(bytes >> 20)),
            ),
            ("DiskUsed", report.disk_used.map(Attribute::Real)),
        ];
        let mut own = report.attributes.clone();
        own.extend(built_in.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        let _ = self.reports.try_send(own);
        let (now, readings) = (Instant::now(), lock(&self.readings));
        let fresh = readings.iter().filter(|reading| reading.expires > now);
        report.attributes.extend(fresh.flat_map(|reading| reading.values.clone()));
    }
}

struct Runner {
    log: Arc<dyn Log>,
    cursor: Head,
    scripts: Scripts,
    /// Failures on this node that the log may not have yet.
    unrecorded: Vec<Record>,
    instruments: Instruments,
    readings: Arc<Mutex<Vec<Reading>>>,
}

impl Runner {
    fn run(mut self, reports: &Receiver<Attributes>) {
        loop {
            let report = match self.instruments.due() {
                Some(due) => reports.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => reports.recv().map_err(RecvTimeoutError::from),
            };
            match report {
                Ok(own) => {
                    // The agent says when the log is away, and the next report brings another try.
                    let _ = self.catch_up();
                    self.instruments.follow(&self.scripts);
                    self.instruments.note_own(own);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            while let Some(failure) = self.instruments.work() {
                self.fall_back(failure);
            }
            *lock(&self.readings) = self.instruments.readings();
            while self.unrecorded.last().is_some_and(|record| self.log.claim(record).is_ok()) {
                self.unrecorded.pop();
            }
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        let filter = Filter::job(Stream::Events, JobId::SCRIPTS);
        let newest = self
            .log
            .newest(&[filter])?
            .pop()
            .flatten()
            .map_or(Position::START, |entry| entry.position);
        if newest == self.cursor.last {
            return Ok(());
        }
        let identity = self.log.head(Stream::Events)?.identity;
        if identity != self.cursor.identity || newest < self.cursor.last {
            (self.cursor, self.scripts) =
                (Head::new(identity, Position::START), Scripts::default());
        }
        for entry in self.log.replay(filter, self.cursor.last)? {
            let entry = entry?;
            if let Ok(Message { body: Body::ScriptChanged(change), .. }) =
                Message::decode(&entry.payload)
            {
                self.scripts.apply(&change, entry.stored);
            }
            self.cursor.last = entry.position;
        }
        Ok(())
    }

    /// The record is a claim, with the version in place of a unit: many nodes may fail at once.
    fn fall_back(&mut self, failure: ScriptChange) {
        let ScriptChange::Failed { id, name, cause, .. } = &failure else { return };
        crate::warn(format_args!("the script {name} has failed: {cause}"));
        let (unit, now) = (*id as UnitId | 1, crate::now());
        self.scripts.apply(&failure, now);
        self.instruments.follow(&self.scripts);
        let message = Message::lone(
            JobId::SCRIPTS,
            unit,
            fastrand::u64(1..),
            now,
            Body::ScriptChanged(failure),
        );
        self.unrecorded.push(Record::from(&message));
    }
}
