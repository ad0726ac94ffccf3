//! Keeps a [`Cluster`] up with the log, from a local checkpoint on.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xjob_aggregator::SNAPSHOT_VERSION;
use xjob_node::replay;
use xjob_schemas::{Body, Filter, Message, Nanos, NodeReport, Stream, Topic, node_id};
use xjob_store::{Entry, Head, Location, Log, Position, Result, replace_file};

use crate::{Cluster, Manager, Node};

/// The checkpoint is written after this many events.
const SAVE_EVERY: usize = 20_000;
/// And as many more for each open job, since writing it takes longer with each.
const SAVE_PER_JOB: usize = 4;
/// If a job's events are still missing after so many, it is damage and no sweep that has taken them.
const MOST_FOLDS: usize = 4;

/// Beside the checkpoint, which is written too seldom to tell that the log has gone back.
const PLACE: &str = "cluster-place";

#[derive(Default, Serialize, Deserialize)]
pub struct Replica {
    pub cluster: Cluster,
    /// Which stream was folded, and how far.
    pub(crate) cursor: Head,
    #[serde(skip)]
    file: PathBuf,
    #[serde(skip)]
    unsaved: usize,
    /// The place that was last left in [`PLACE`].
    #[serde(skip)]
    marked: Head,
}

impl Replica {
    /// The checkpoint only saves time, so one that cannot be read counts as none.
    pub fn load(location: &Location) -> Self {
        let file = location.companions().join(format!("cluster-{SNAPSHOT_VERSION}"));
        let saved = std::fs::read(&file).ok().and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
        Self { file, ..saved.unwrap_or_default() }
    }

    pub fn save(&mut self) {
        if std::mem::take(&mut self.unsaved) > 0 {
            let bytes = rmp_serde::to_vec_named(self).expect("a fold can be encoded");
            let _ = replace_file(&self.file, &bytes);
        }
    }

    /// Leaves word of how far the log has gone.
    pub(crate) fn mark(&mut self) {
        if self.marked != self.cursor {
            self.marked = self.cursor.clone();
            let bytes = rmp_serde::to_vec_named(&self.marked).expect("a place can be encoded");
            let _ = replace_file(&self.file.with_file_name(PLACE), &bytes);
        }
    }

    /// If the stream lacks an event that this manager, or the one before it here, has seen: when that was stored.
    pub(crate) fn went_back(&self, log: &dyn Log) -> Result<Option<Nanos>> {
        let saved = std::fs::read(self.file.with_file_name(PLACE)).unwrap_or_default();
        let head = log.head(Stream::Events)?;
        for place in [&self.cursor, &rmp_serde::from_slice(&saved).unwrap_or_default()] {
            if place.identity == head.identity && !log.still_has(place, &head)? {
                return Ok(Some(place.stored));
            }
        }
        Ok(None)
    }

    /// Whether each node that may get orders has joined or left since then.
    pub(crate) fn all_joined_after(&self, log: &dyn Log, time: Nanos) -> Result<bool> {
        let nodes = self.cluster.nodes.values().filter(|node| !node.left && !node.silent);
        let filters = nodes.map(|node| Filter::unit(Stream::Events, node.id, 0).about(Topic::Node));
        let lasts = log.newest(&Vec::from_iter(filters))?;
        Ok(lasts.iter().flatten().all(|entry| entry.stored > time))
    }

    /// Starts again if the stream was made anew, or has lost events that matter.
    pub fn catch_up(&mut self, log: &dyn Log) -> Result<()> {
        for _ in 0..MOST_FOLDS {
            self.fold_on(log)?;
            if !self.cluster.is_void {
                break;
            }
        }
        self.cluster.is_void = false;
        Ok(())
    }

    fn fold_on(&mut self, log: &dyn Log) -> Result<()> {
        let head = log.head(Stream::Events)?;
        if self.cluster.is_void || !replay::can_go_on(log, &self.cursor, &head)? {
            (self.cluster, self.cursor) = (Cluster::default(), head.at(Position::START));
        }
        let mut reader = log.read(Filter::stream(Stream::Events), self.cursor.last)?;
        while self.cursor.last < head.last
            && let entries = reader.next(replay::LAG)?
            && !entries.is_empty()
        {
            self.take_in(&entries, |_| {});
            self.recall(log)?;
        }
        self.recall(log)
    }

    /// Tells a manager, whose clock reads `now`, what each node last said.
    pub fn brief(&self, log: &dyn Log, manager: &mut Manager, now: Nanos) -> Result<()> {
        let filters = |node: &Node| {
            [Topic::Node, Topic::Files]
                .map(|topic| Filter::unit(Stream::Samples, node.id, 0).about(topic))
        };
        for entry in log
            .newest(&Vec::from_iter(self.cluster.nodes.values().flat_map(filters)))?
            .into_iter()
            .flatten()
        {
            let age = (xjob_node::now() - entry.stored).max(0);
            Message::decode(&entry.payload)
                .iter()
                .for_each(|message| manager.overhear(message, now - age));
        }
        Ok(())
    }

    pub(crate) fn take_in(&mut self, entries: &[Entry], mut each: impl FnMut(&Message)) {
        for entry in entries {
            if let Ok(message) = Message::decode(&entry.payload) {
                self.cluster.apply(&message, entry.stored);
                each(&message);
            }
            self.cursor.pass(entry);
        }
        self.unsaved += entries.len();
    }

    /// Reads the jobs that the cluster had forgotten and needs again.
    pub(crate) fn recall(&mut self, log: &dyn Log) -> Result<()> {
        while let wanted = self.cluster.tidy()
            && !wanted.is_empty()
        {
            for job in wanted {
                self.cluster.admit(replay::job_until(log, job, self.cursor.last)?);
            }
        }
        if self.unsaved > SAVE_EVERY + SAVE_PER_JOB * self.cluster.open_jobs() {
            self.save();
        }
        Ok(())
    }
}

/// The last report of each of these nodes, and when the log stored it.
pub fn reports<'a>(
    log: &dyn Log,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<Option<(NodeReport, Nanos)>>> {
    let filter = |name: &String| Filter::unit(Stream::Samples, node_id(name), 0).about(Topic::Node);
    let report = |entry: Option<Entry>| match Message::decode(&entry.as_ref()?.payload).ok()?.body {
        Body::NodeReport(report) => Some((report, entry?.stored)),
        _ => None,
    };
    let filters: Vec<_> = names.into_iter().map(filter).collect();
    Ok(log.newest(&filters)?.into_iter().map(report).collect())
}
