//! Where a message goes in the log: `xjob.<stream>.<shard>.<job>.<unit>.<topic>`.

use serde::{Deserialize, Serialize};

use crate::{JobId, UnitId};

/// Messages are ordered within a stream, not between streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Events,
    Samples,
    Output,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Events, Self::Samples, Self::Output];

    /// Into how many it is split, in a log of so many shards. Managers need all events in one order.
    pub fn shards(self, of_log: u32) -> u32 {
        if self == Self::Events { 1 } else { of_log }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Events => "events",
            Self::Samples => "samples",
            Self::Output => "output",
        }
    }
}

/// The last token of a subject: the scope of what is said, or what is claimed or summarised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Job,
    Unit,
    Process,
    Checkpoint,
    Seat,
    Lost,
    Metric,
    Request,
    Answer,
    Firing,
    Buffer,
    Ask,
    Round,
    Plan,
    Node,
    Order,
    Owner,
    Grant,
    Directory,
    Alert,
    Reservation,
    Script,
    Files,
    Param,
    Note,
    Input,
    Sent,
    Staged,
    Retention,
    Sweep,
    Restored,
    Trimmed,
    Forgotten,
}

impl Topic {
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Unit => "unit",
            Self::Process => "process",
            Self::Checkpoint => "checkpoint",
            Self::Seat => "seat",
            Self::Lost => "lost",
            Self::Metric => "metric",
            Self::Request => "request",
            Self::Answer => "answer",
            Self::Firing => "firing",
            Self::Buffer => "buffer",
            Self::Ask => "ask",
            Self::Round => "round",
            Self::Plan => "plan",
            Self::Node => "node",
            Self::Order => "order",
            Self::Owner => "owner",
            Self::Grant => "grant",
            Self::Directory => "directory",
            Self::Alert => "alert",
            Self::Reservation => "reservation",
            Self::Script => "script",
            Self::Files => "files",
            Self::Param => "param",
            Self::Note => "note",
            Self::Input => "input",
            Self::Sent => "sent",
            Self::Staged => "staged",
            Self::Retention => "retention",
            Self::Sweep => "sweep",
            Self::Restored => "restored",
            Self::Trimmed => "trimmed",
            Self::Forgotten => "forgotten",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub stream: Stream,
    pub job: JobId,
    pub unit: UnitId,
    pub topic: Topic,
}

/// A set of subjects in one stream. A field that is `None` matches anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub stream: Stream,
    pub job: Option<JobId>,
    pub unit: Option<UnitId>,
    pub topic: Option<Topic>,
    /// Which part of the stream, if no job is named.
    #[serde(default)]
    pub shard: u32,
}

impl Filter {
    pub fn stream(stream: Stream) -> Self {
        Self { stream, job: None, unit: None, topic: None, shard: 0 }
    }

    pub fn job(stream: Stream, job: JobId) -> Self {
        Self { job: Some(job), ..Self::stream(stream) }
    }

    pub fn unit(stream: Stream, job: JobId, unit: UnitId) -> Self {
        Self { unit: Some(unit), ..Self::job(stream, job) }
    }

    pub fn about(self, topic: Topic) -> Self {
        Self { topic: Some(topic), ..self }
    }

    /// The one that it reads, in a log of so many.
    pub fn shard_among(self, shards: u32) -> u32 {
        self.job
            .map_or(self.shard, |job| (job.bits() % u64::from(self.stream.shards(shards))) as u32)
    }

    /// As NATS has it.
    pub fn pattern(self, shards: u32) -> String {
        fn token(value: Option<impl ToString>) -> String {
            value.map_or_else(|| "*".into(), |value| value.to_string())
        }
        let (job, unit, topic) =
            (token(self.job), token(self.unit), token(self.topic.map(Topic::name)));
        format!("xjob.{}.{}.{job}.{unit}.{topic}", self.stream.name(), self.shard_among(shards))
    }
}

impl From<Subject> for Filter {
    fn from(subject: Subject) -> Self {
        Self { topic: Some(subject.topic), ..Self::unit(subject.stream, subject.job, subject.unit) }
    }
}
