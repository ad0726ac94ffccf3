//! Internal to xjob: the one service that every front calls. It knows nothing of terminals.

mod catalog;
mod compare;
mod doctor;
mod files;
mod history;
mod metrics;
mod requests;
mod service;
mod view;
mod watch;

pub use compare::{Budget, Comparison, Side};
pub use doctor::{Diagnosis, diagnose};
pub use files::RunFiles;
pub use history::{Chart, Place};
pub use metrics::built_in_names;
pub use requests::{Contents, accepted};
pub use service::{Detail, Progress, Service};
pub use view::{JobView, Outcome, ProcessView, TaskState, TaskView, UnitView};
pub use watch::{Notice, Start};
