//! Internal to xjob: the folds that turn messages into state, the same live and on replay.
//!
//! Nothing here does I/O or reads a clock.

mod custom;
mod job;
mod sequence;
mod status;
mod unit;
pub mod watch;

pub use job::{Ending, JobState, RuleState, SNAPSHOT_VERSION, UnitState};
pub use sequence::Sequence;
pub use status::{Reason, State, Status, Usage};
pub use unit::UnitFold;
