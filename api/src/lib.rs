//! Internal to xjob: the one service that every front calls. It knows nothing of terminals.

mod catalog;
mod compare;
mod doctor;
mod files;
mod follow;
mod history;
mod metrics;
mod nodes;
mod output;
mod requests;
mod samples;
mod service;
mod steer;
mod submit;
mod view;
mod watch;

pub use compare::{Budget, Comparison, Side};
pub use doctor::{Diagnosis, diagnose};
pub use files::RunFiles;
pub use history::{Chart, Place};
pub use metrics::built_in_names;
pub use nodes::{NodeState, NodeView};
pub use output::Chunk;
pub use requests::{Contents, accepted};
pub use service::{Detail, Progress, Service};
pub use steer::Recipient;
pub use submit::Ingredients;
pub use view::{
    JobView, Outcome, ProcessView, StatusView, TaskState, TaskView, TasksView, UnitView,
};
pub use watch::{Notice, Start};
