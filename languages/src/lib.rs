//! Internal to xjob: job files and application templates in, one job spec out.

mod batch;
mod detect;
mod document;
mod jdl;
mod jsdl;
mod native;
mod rsl;
mod spec;
pub mod template;

pub use batch::plain_script;
pub use detect::{Language, read, write};
pub use document::{Document, FILE_BYTES, Remark};
use document::{MOST_JOBS, Source};
pub use spec::*;
