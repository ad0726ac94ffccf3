//! What every reader is given, and what it gives back.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::Spec;

pub const FILE_BYTES: usize = 4 << 20;
/// That one file may stand for.
pub const MOST_JOBS: usize = 100_000;

pub struct Source<'a> {
    /// The file's, without its folder.
    pub name: &'a str,
    /// With no byte-order mark, and LF for each line end.
    pub text: &'a str,
    /// Reads another file that this one names. The error is the cause.
    pub include: &'a dyn Fn(&str) -> Result<Vec<u8>, String>,
}

/// A warning or an error. Lines and columns count from 1, in characters.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Remark {
    pub line: usize,
    pub column: usize,
    pub text: String,
}

impl Source<'_> {
    /// About what stands at that byte.
    pub fn remark(&self, offset: usize, text: impl Into<String>) -> Remark {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        let (line, column) =
            (before.matches('\n').count() + 1, before[start..].chars().count() + 1);
        Remark { line, column, text: text.into() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.text)
    }
}

impl std::error::Error for Remark {}

/// The jobs of one file. One that comes after another of them names it, and follows it here.
pub struct Document {
    pub count: usize,
    /// Makes the job of that number, from 0, so that a sweep takes no room.
    pub job: Box<dyn Fn(usize) -> Result<Spec, Remark>>,
    pub warnings: Vec<Remark>,
}

impl Document {
    pub fn of(jobs: Vec<Spec>, warnings: Vec<Remark>) -> Self {
        Self { count: jobs.len(), job: Box::new(move |number| Ok(jobs[number].clone())), warnings }
    }

    pub fn jobs(&self) -> impl Iterator<Item = Result<Spec, Remark>> {
        (0..self.count).map(&self.job)
    }
}
