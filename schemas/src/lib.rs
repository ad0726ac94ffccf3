//! Internal to xjob: ids, subjects, events, samples and their MessagePack encoding.
//!
//! `docs/formats.md` specifies what these types store, and `tests/golden/` pins the bytes.

mod access;
mod batch;
mod cluster;
mod columns;
mod custom;
mod decision;
mod event;
mod id;
mod message;
mod metric;
mod node;
mod offer;
mod parallel;
mod readings;
mod recipe;
mod request;
mod reservation;
mod retention;
mod samples;
mod script;
mod series;
mod staging;
mod subject;
mod submission;
mod terminal;
mod values;

pub use access::{Credential, CredentialKind, DirectoryChange, Right, Subscription, User, Webhook};
pub use batch::*;
pub use cluster::*;
pub use custom::{Current, Definition, Distribution, MetricType, Pushed, Region, Scope, Value};
pub use decision::{
    Attempt, Decision, Fate, Launch, MANAGER, Obstacle, Placement, Slot, Terms, Verb,
};
pub use event::{
    CgroupReport, Exit, JobCreated, Leftover, Limit, Pipe, Program, Tracking, UnitEnded,
    UnitStarted,
};
pub use id::{
    FIRST_STEP_UNIT, JobId, TaskId, UnitId, WriterId, placed_unit, stable_hash, step_units,
};
pub use message::{Body, DecodeError, FORMAT_VERSION, Message};
pub use metric::{Kind, Measure, Metric, MetricInfo};
pub use node::{NodeJoined, NodeReport, node_id};
pub use offer::{
    ANY_CLUSTER, Attribute, Attributes, Holdings, MOST_GPUS, Offer, SUPPLIED, Wants, file_key,
};
pub use parallel::*;
pub use readings::{
    Checkpoint, Latest, LiveProcess, LiveThread, ProcessRecord, Readings, ThreadRecord,
};
pub use recipe::{Bytes, Environment, Recipe, Tracker};
pub use request::{BufferName, Drained, Firing, Reply, Request, Setting, socket_name};
pub use reservation::{
    Amount, Booking, Limits, Reservation, ReservationAsk, ReservationDecided, Resize,
};
pub use retention::Retention;
pub use samples::{Row, Samples};
pub use script::*;
pub use series::Series;
pub use staging::*;
pub use subject::{Filter, Stream, Subject, Topic};
pub use submission::{
    After, Ask, BlobId, Demand, Indices, JobSubmitted, Manner, Otherwise, Part, Rank, ServiceLevel,
    Update, When,
};
pub use terminal::*;
pub use values::Values;

/// Nanoseconds: a duration, or a time since the Unix epoch.
pub type Nanos = i64;

pub const SECOND: Nanos = 1_000_000_000;
pub const DAY: Nanos = 86_400 * SECOND;
pub const MILLISECOND: Nanos = 1_000_000;

/// Of one job.
pub const MOST_PARTS: usize = 16;
/// The kinds that a job asks for, or a node counts out.
pub const MOST_RESOURCES: usize = 16;

pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / SECOND as f64
}

pub fn nanos(seconds: f64) -> Nanos {
    (seconds * SECOND as f64).round() as Nanos
}

/// Such a field is left out of a message.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
