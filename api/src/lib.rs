//! Internal to xjob: the one service that every front calls. It knows nothing of terminals.

mod catalog;
mod doctor;
mod files;
mod service;
mod view;

pub use doctor::{Diagnosis, diagnose};
pub use files::RunFiles;
pub use service::{Detail, Progress, Service};
pub use view::{JobView, Outcome, ProcessView, TaskState, TaskView, UnitView};
