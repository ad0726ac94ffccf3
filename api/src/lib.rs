//! Internal to xjob: the one service that every front calls. It knows nothing of terminals.

pub mod apps;
mod archive;
mod catalog;
pub mod clusters;
mod compare;
mod doctor;
mod files;
mod follow;
mod history;
mod index;
pub mod limits;
mod losses;
mod metrics;
mod nodes;
mod output;
pub mod parallel;
pub mod params;
pub mod pilots;
mod repair;
pub mod report;
mod requests;
mod reservations;
mod samples;
pub mod scripts;
mod service;
mod shares;
pub mod staging;
mod steer;
mod submit;
mod sweep;
pub mod terminal;
mod view;
mod watch;
mod why;
mod wrapping;

pub use catalog::Catalog;
pub use compare::{Budget, Comparison, Side};
pub use doctor::{Diagnosis, diagnose};
pub use files::RunFiles;
pub use history::{Chart, Place};
pub use index::{Index, PAGE_JOBS, tag_link};
pub use metrics::built_in_names;
pub use nodes::{NodeState, NodeView, Nodes};
pub use output::Chunk;
pub use repair::{Loss, Repaired, Repairs, repair};
pub use requests::{Contents, accepted};
pub use reservations::{
    NewReservation, ReservationState, ReservationView, Reservations, Resized, Resizing,
};
pub use service::{Detail, Progress, Service};
pub use shares::{LimitsView, Shares};
pub use steer::Recipient;
pub use submit::{Draft, Ingredients, Jobs, NO_JOB_FILE, Origin, new_job_id};
pub use sweep::Swept;
pub use view::{
    Advice, BatchView, Charts, JobView, Outcome, ProcessView, RequestView, StatusView, TaskState,
    TaskView, TasksView, Timeline, UnitView,
};
pub use watch::{Notice, Start};
pub use why::Why;
pub use wrapping::end_as;
