//! The envelope that every stored message has, and its encoding.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{
    Ask, BufferName, Bytes, Checkpoint, Decision, DirectoryChange, Drained, Fate, Firing, Holdings,
    JobCreated, JobId, JobSubmitted, Launch, Nanos, NodeJoined, NodeReport, Note, Obstacle, Pipe,
    Placement, Pushed, Readings, Reply, Request, ReservationAsk, ReservationDecided, Right,
    Samples, ScriptChange, Stream, Subject, TerminalInput, TerminalNotice, Topic, UnitEnded,
    UnitId, UnitStarted, Verb, WriterId,
};

/// Raised only for a change that older readers would misread. New kinds and fields need none.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub job: JobId,
    pub unit: UnitId,
    pub writer: WriterId,
    /// Counts from 1 for each writer and stream, so that readers can drop repeats and find gaps.
    pub seq: u64,
    /// The unit's wall-clock anchor plus monotonic time since, so a clock step does not show.
    pub time: Nanos,
    pub body: Body,
}

macro_rules! bodies {
    ($($(#[$doc:meta])* $kind:literal $stream:ident $topic:ident $variant:ident $fields:tt,)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Body {
            $($(#[$doc])* #[serde(rename = $kind)] $variant $fields,)*
            /// A kind that a later version added. It is read so that it leaves no gap.
            #[serde(skip)]
            Unknown(String),
        }

        impl Body {
            const KINDS: &'static [&'static str] = &[$($kind),*];

            pub fn kind(&self) -> &str {
                match self {
                    $(Self::$variant { .. } => $kind,)*
                    Self::Unknown(kind) => kind,
                }
            }

            fn place(&self) -> (Stream, Topic) {
                match self {
                    $(Self::$variant { .. } => (Stream::$stream, Topic::$topic),)*
                    Self::Unknown(kind) => unreachable!("only known kinds are written, not {kind}"),
                }
            }

            pub fn stream(&self) -> Stream {
                self.place().0
            }
        }
    };
}

bodies! {
    /// A write-once claim to a unit number in a job that several supervisors join.
    "unit_claimed" Events Seat UnitClaimed {},
    "job_created" Events Job JobCreated(JobCreated),
    "unit_started" Events Unit UnitStarted(UnitStarted),
    /// Something may be missing from the figures; if `sampled`, whole processes from here on.
    "tracking_degraded" Events Unit TrackingDegraded { reason: String, sampled: bool },
    "unit_suspended" Events Unit UnitSuspended {},
    "unit_resumed" Events Unit UnitResumed {},
    "unit_ended" Events Unit UnitEnded(UnitEnded),
    /// A write-once claim that the supervisor died, with the totals of its last samples.
    "unit_lost" Events Lost UnitLost(UnitEnded),
    /// For a supervisor on another host, which answers with the same id.
    "requested" Events Request Requested { id: u64, request: Request },
    "answered" Events Answer Answered { id: u64, reply: Reply },
    "interval_changed" Events Unit IntervalChanged { interval: Nanos },
    "rule_added" Events Unit RuleAdded { rule_id: String, rule: String },
    "rule_removed" Events Unit RuleRemoved { rule_id: String },
    "rule_fired" Events Firing RuleFired(Firing),
    /// The result of the action of one firing.
    "action_done" Events Unit ActionDone { rule_id: String, number: u64, ok: bool, detail: String },
    "buffer_almost_full" Events Unit BufferAlmostFull { buffer: BufferName, held: u32, size: u32 },
    /// What a buffer held when its unit ended; and that a reader has since taken that.
    "buffer_left" Events Buffer BufferLeft { buffer: BufferName, drained: Drained },
    "buffer_taken" Events Buffer BufferTaken { buffer: BufferName },
    /// A write-once claim, so that a second try makes no second job.
    "job_submitted" Events Job JobSubmitted(JobSubmitted),
    "job_asked" Events Ask JobAsked { id: u64, ask: Ask },
    /// A write-once claim to decide next. Whoever reads it may write its decisions out.
    "round_decided" Events Round RoundDecided { number: u64, decisions: Vec<Decision> },
    "job_answered" Events Plan JobAnswered { id: u64, refusal: Option<String> },
    /// What it comes after has ended: as it should, or else not, for this cause.
    "job_released" Events Plan JobReleased { failure: Option<String> },
    "job_waiting" Events Plan JobWaiting { obstacle: Obstacle, detail: String },
    "units_placed" Events Plan UnitsPlaced(Placement),
    /// The unit that judged the rules of job scope has ended, and this one takes over.
    "unit_leads" Events Plan UnitLeads {},
    /// Its agent will not start it. With `again` that is no failure, and it is placed anew. Its program may be `not_found`.
    "unit_refused" Events Unit UnitRefused { cause: String, again: bool, #[serde(default, skip_serializing_if = "std::ops::Not::not")] not_found: bool },
    /// Its supervisor has found that it can start, and waits for the job to be committed.
    "unit_prepared" Events Unit UnitPrepared {},
    /// A write-once claim that a gateway is about to submit it, so that none does so twice.
    "unit_sent" Events Sent UnitSent { cluster: String },
    "unit_driven" Events Unit UnitDriven(crate::Driven),
    "unit_staged" Events Staged UnitStaged(crate::Staged),
    /// It has waited longer than its owner expected.
    "job_overdue" Events Plan JobOverdue { detail: String },
    "job_committed" Events Plan JobCommitted {},
    /// The units that started together are being ended, or are not to start.
    "job_recalled" Events Plan JobRecalled { cause: String },
    /// What it has not started, it never will.
    "job_abandoned" Events Plan JobAbandoned { obstacle: Obstacle, detail: String },
    "unit_evicted" Events Plan UnitEvicted { cause: String, fate: Fate },
    /// So many of its CPUs there are now shared with interactive jobs.
    "cpus_lent" Events Plan CpusLent { node: String, cpus: u32 },
    /// No value takes it away.
    "param_set" Events Param ParamSet { name: String, value: Option<String> },
    "unit_noted" Events Note UnitNoted(Note),
    "reservation_asked" Events Reservation ReservationAsked { id: u64, reservation: JobId, ask: ReservationAsk },
    "reservation_decided" Events Reservation ReservationDecided(ReservationDecided),
    "script_changed" Events Script ScriptChanged(ScriptChange),
    "node_joined" Events Node NodeJoined(NodeJoined),
    "node_left" Events Node NodeLeft { agent: u64 },
    "node_drained" Events Node NodeDrained { drained: bool },
    /// All that the node was given before is lost.
    "node_silent" Events Order NodeSilent {},
    "launch_ordered" Events Order LaunchOrdered(Launch),
    "job_ordered" Events Order JobOrdered { job: JobId, verb: Verb },
    /// All the jobs that now give way to interactive ones there, with how many CPUs each shares.
    "yield_ordered" Events Order YieldOrdered { jobs: Vec<(JobId, u32)> },
    /// As `requested`, for a supervisor whose agent reads the log for it.
    "unit_requested" Events Order UnitRequested { job: JobId, unit: UnitId, id: u64, request: Request },
    /// A write-once claim that a server makes for the first user who writes to a job.
    "job_owned" Events Owner JobOwned { owner: String },
    /// `to` is `user:NAME` or `group:NAME`. No right takes the grant back.
    "job_granted" Events Grant JobGranted { to: String, right: Option<Right> },
    "directory_changed" Events Directory DirectoryChanged(DirectoryChange),
    /// An administrator's rule has turned true of the node.
    "node_alerted" Events Alert NodeAlerted { node: String, rule: String, detail: String },
    "retention_set" Events Retention RetentionSet(crate::Retention),
    /// The removals that were announced up to position `done` are made. Up to `horizon` the announcements may be gone too.
    "log_swept" Events Sweep LogSwept { done: u64, horizon: u64 },
    /// All before it comes from a backup.
    "log_restored" Events Restored LogRestored {},
    /// Its samples, output and files are to go, unless it has had more than so many events by now.
    "job_trimmed" Events Trimmed JobTrimmed { events: u64 },
    /// The same for its events.
    "job_forgotten" Events Forgotten JobForgotten { events: u64 },
    /// It runs on, and samples that were stored before then may go.
    "job_thinned" Events Trimmed JobThinned { before: Nanos },
    "node_report" Samples Node NodeReport(NodeReport),
    "node_files" Samples Files NodeFiles(Holdings),
    "terminal_input" Output Input TerminalInput(TerminalInput),
    "terminal_notice" Output Unit TerminalNotice(TerminalNotice),
    /// `dropped` bytes of the pipe were left out before these.
    "output" Output Unit Output { pipe: Pipe, dropped: u64, bytes: Bytes },
    "metric_samples" Samples Metric MetricSamples(Pushed),
    /// Two rows: the unit's CPU time at the tick before, and all that is known of it now.
    "unit_samples" Samples Unit UnitSamples(Samples),
    "process_samples" Samples Process ProcessSamples(Readings),
    "checkpoint" Samples Checkpoint Checkpoint(Checkpoint),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message has format version {0}, and this xjob reads version {FORMAT_VERSION}")]
    Version(u32),
    #[error("the message is damaged: {0}")]
    Damaged(String),
}

type Envelope<B> = (u32, JobId, UnitId, WriterId, u64, Nanos, B);

impl Message {
    /// From a writer that has nothing else to say, such as a command.
    pub fn lone(job: JobId, unit: UnitId, writer: WriterId, time: Nanos, body: Body) -> Self {
        Self { job, unit, writer, seq: 1, time, body }
    }

    pub fn subject(&self) -> Subject {
        let (stream, topic) = self.body.place();
        Subject { stream, job: self.job, unit: self.unit, topic }
    }

    /// `None` if it is damaged, or of a later version's.
    pub fn subject_of(bytes: &[u8]) -> Option<Subject> {
        Self::decode_known(bytes).as_ref().map(Self::subject)
    }

    /// Whether it announces that something of its job is removed.
    pub fn is_of_retention(&self) -> bool {
        matches!(
            self.body,
            Body::JobTrimmed { .. } | Body::JobForgotten { .. } | Body::JobThinned { .. }
        )
    }

    /// Whether `job` holds a node's id, the directory's or a round's number, and not a job's id.
    pub fn is_of_cluster(&self) -> bool {
        !matches!(self.body, Body::Unknown(_))
            && matches!(
                self.body.place().1,
                Topic::Round
                    | Topic::Node
                    | Topic::Order
                    | Topic::Directory
                    | Topic::Alert
                    | Topic::Reservation
                    | Topic::Script
                    | Topic::Files
                    | Topic::Retention
                    | Topic::Sweep
                    | Topic::Restored
            )
    }

    /// Whether it says only what a supervisor knows of its own unit, so that the job's account may write it.
    pub fn is_of_unit(&self) -> bool {
        use Body::*;
        self.writer != crate::MANAGER
            && matches!(
                self.body,
                UnitStarted(_)
                    | TrackingDegraded { .. }
                    | UnitSuspended {}
                    | UnitResumed {}
                    | UnitEnded(_)
                    | UnitRefused { .. }
                    | UnitPrepared {}
                    | TerminalNotice(_)
                    | Answered { .. }
                    | IntervalChanged { .. }
                    | RuleAdded { .. }
                    | RuleRemoved { .. }
                    | RuleFired(_)
                    | ActionDone { .. }
                    | BufferAlmostFull { .. }
                    | BufferLeft { .. }
                    | Output { .. }
                    | MetricSamples(_)
                    | UnitSamples(_)
                    | ProcessSamples(_)
                    | Checkpoint(_)
            )
    }

    pub fn encode(&self) -> Vec<u8> {
        let envelope: Envelope<&Body> =
            (FORMAT_VERSION, self.job, self.unit, self.writer, self.seq, self.time, &self.body);
        rmp_serde::to_vec_named(&envelope).expect("every known kind can be encoded")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (version, job, unit, writer, seq, time, body) = rmp_serde::from_slice(bytes)
            .or_else(|error| unknown_kind(bytes).ok_or_else(|| why_not(bytes, &error)))?;
        if version != FORMAT_VERSION {
            return Err(DecodeError::Version(version));
        }
        Ok(Self { job, unit, writer, seq, time, body })
    }

    /// For a reader to whom an unknown kind is as good as damage, which can also make one.
    pub fn decode_known(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok().filter(|message| !matches!(message.body, Body::Unknown(_)))
    }
}

fn unknown_kind(bytes: &[u8]) -> Option<Envelope<Body>> {
    let (version, job, unit, writer, seq, time, body): Envelope<BTreeMap<String, IgnoredAny>> =
        rmp_serde::from_slice(bytes).ok()?;
    let kind = body.into_keys().next().filter(|kind| !Body::KINDS.contains(&kind.as_str()))?;
    Some((version, job, unit, writer, seq, time, Body::Unknown(kind)))
}

/// In every version a message is a short array that starts with the version, a small integer.
fn why_not(bytes: &[u8], error: &rmp_serde::decode::Error) -> DecodeError {
    match *bytes {
        [0x91..=0x9f, version @ 0..=0x7f, ..] if u32::from(version) != FORMAT_VERSION => {
            DecodeError::Version(version.into())
        }
        _ => DecodeError::Damaged(error.to_string()),
    }
}
