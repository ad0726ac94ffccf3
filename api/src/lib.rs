//! Internal to xjob: the one service that every front calls. It knows nothing of terminals.

mod catalog;
mod compare;
mod doctor;
mod files;
mod follow;
mod history;
mod index;
pub mod limits;
mod metrics;
mod nodes;
mod output;
pub mod parallel;
pub mod params;
pub mod report;
mod requests;
mod samples;
pub mod scripts;
mod service;
mod steer;
mod submit;
pub mod terminal;
mod view;
mod watch;

pub use catalog::Catalog;
pub use compare::{Budget, Comparison, Side};
pub use doctor::{Diagnosis, diagnose};
pub use files::RunFiles;
pub use history::{Chart, Place};
pub use index::{Index, PAGE_JOBS, tag_link};
pub use metrics::built_in_names;
pub use nodes::{NodeState, NodeView, Nodes};
pub use output::Chunk;
pub use requests::{Contents, accepted};
pub use service::{Detail, Progress, Service};
pub use steer::Recipient;
pub use submit::{Ingredients, new_job_id, output_share};
pub use view::{
    Advice, Charts, JobView, Outcome, ProcessView, StatusView, TaskState, TaskView, TasksView,
    Timeline, UnitView,
};
pub use watch::{Notice, Start};
