//! Brings files to a job and back, and does all else that is done around a unit's command.
//!
//! The submitter stores inputs as blobs (`plan`), `xjob stage` lays them out on the node and stores
//! the outputs (`wrapper`), and `fetch` writes those where the submitter's spec said. No link is
//! ever made, and a path that the other side gave is never followed through one.

mod address;
mod check;
mod child;
mod depot;
mod dialect;
mod fetch;
mod gather;
mod harvest;
mod inputs;
mod outputs;
mod plan;
mod remote;
mod spot;
mod upload;
mod wrapper;

pub(crate) use address::earlier_job;
pub(crate) use check::check;
pub use fetch::{Download, OutputFile, Outputs};
pub(crate) use plan::Stored;
pub use upload::Upload;
pub use wrapper::perform;
use xjob_languages::Spec;

/// Of a job's inputs, and of each unit's outputs.
const MOST_FILES: usize = 100_000;
const MOST_BYTES: u64 = 64 << 30;

/// Whether it runs in a new folder, so that the submitter's need not be on its node.
pub(crate) fn has_scratch(spec: &Spec) -> bool {
    let moves_files = spec.files.iter().any(|files| !files.is_empty())
        || spec.stage_in.iter().chain(&spec.stage_out).any(|list| !list.is_empty());
    spec.scratch.unwrap_or(moves_files && spec.directory.is_none())
}
