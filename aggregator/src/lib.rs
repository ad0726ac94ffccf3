//! Internal to xjob: the folds that turn messages into state, the same live and on replay.
//!
//! Nothing here does I/O or reads a clock.

mod custom;
mod directory;
mod job;
mod params;
mod plan;
mod scripts;
mod sequence;
mod status;
mod unit;
mod usage;
pub mod watch;

pub use directory::Directory;
pub use job::{Ending, JobState, Retired, RuleState, SNAPSHOT_VERSION, UnitState};
pub use params::Params;
pub use plan::{Gang, Placed, Plan};
pub use scripts::*;
pub use sequence::Sequence;
pub use status::{Reason, State, Status};
pub use unit::UnitFold;
pub use usage::Usage;
