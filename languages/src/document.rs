//! What every reader is given, and what it gives back.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::Spec;

pub const FILE_BYTES: usize = 4 << 20;
/// That one file may stand for.
pub(crate) const MOST_JOBS: usize = 100_000;
/// Of all the jobs of one file.
const EXPANDED_BYTES: usize = 256 << 20;
pub(crate) const MOST_WARNINGS: usize = 100;
/// Of what a message quotes from a file.
const QUOTED_CHARACTERS: usize = 60;

pub(crate) struct Source<'a> {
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
    pub(crate) fn remark(&self, offset: usize, text: impl Into<String>) -> Remark {
        Remark::after(&self.text[..self.text.floor_char_boundary(offset)], text)
    }
}

impl Remark {
    pub(crate) fn after(before: &str, text: impl Into<String>) -> Self {
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        let (line, column) =
            (before.matches('\n').count() + 1, before[start..].chars().count() + 1);
        Self { line, column, text: text.into() }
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
    /// For each key of that job: its place, and a job with only that key. Not every language has them.
    pub pieces: Option<Box<dyn Fn(usize) -> Pieces>>,
}

type Pieces = Vec<(Remark, Spec)>;

impl Document {
    pub fn of(jobs: Vec<Spec>, warnings: Vec<Remark>) -> Self {
        Self {
            count: jobs.len(),
            job: Box::new(move |number| Ok(jobs[number].clone())),
            warnings,
            pieces: None,
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = Result<Spec, Remark>> {
        (0..self.count).map(&self.job)
    }
}

/// Keeps the first hundred, as finding a line costs a pass over the text.
#[derive(Default)]
pub(crate) struct Warnings {
    kept: Vec<(usize, String)>,
    more: usize,
}

impl Warnings {
    pub(crate) fn add(&mut self, offset: usize, text: impl Into<String>) {
        let warning = (offset, text.into());
        if self.kept.contains(&warning) {
            return;
        }
        if self.kept.len() < MOST_WARNINGS {
            self.kept.push(warning);
        } else {
            self.more += 1;
        }
    }

    /// In the order of the file.
    pub(crate) fn remarks(mut self, source: &Source) -> Vec<Remark> {
        self.kept.sort_by_key(|&(offset, _)| offset);
        if let Some(&(last, _)) = self.kept.last().filter(|_| self.more > 0) {
            self.kept.push((last, format!("{} more warnings are not shown", self.more)));
        }
        self.kept.into_iter().map(|(offset, text)| source.remark(offset, text)).collect()
    }
}

/// The text of a file, as `Source` has it.
pub(crate) fn clean(bytes: &[u8]) -> Result<String, Remark> {
    if bytes.len() > FILE_BYTES {
        return Err(Remark::after("", "the file is larger than 4 MiB"));
    } else if is_utf16(bytes) {
        return Err(Remark::after("", "the file is in UTF-16; save it as UTF-8"));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let (before, rest) = bytes.split_at(error.valid_up_to());
        let cause = format!(
            "the byte 0x{:02X} is not UTF-8; if the file is in Latin-1 or Windows-1252, save it as UTF-8",
            rest[0]
        );
        Remark::after(&with_line_feeds(&String::from_utf8_lossy(before)), cause)
    })?;
    let text = with_line_feeds(text);
    match text.split_once('\0') {
        Some((before, _)) => {
            Err(Remark::after(before, "a zero byte: the file is binary or UTF-16, not UTF-8 text"))
        }
        None => Ok(text),
    }
}

pub(crate) fn is_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}

pub(crate) fn with_line_feeds(text: &str) -> String {
    text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n")
}

/// The error is the cause.
pub(crate) fn check_expansion(count: usize, bytes_each: usize) -> Result<(), &'static str> {
    if count > MOST_JOBS {
        Err("a file can stand for at most 100,000 jobs")
    } else if count.saturating_mul(bytes_each) > EXPANDED_BYTES {
        Err("the jobs of this file would take more than 256 MiB")
    } else {
        Ok(())
    }
}

/// For a message: short, on one line, and without what a URL has before its host or after its path.
pub(crate) fn quoted(text: &str) -> String {
    let public = match text.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.rsplit('@').next().unwrap_or_default();
            format!("{scheme}://{}", rest.split('?').next().unwrap_or_default())
        }
        None => text.into(),
    };
    let shown = public.chars().map(|c| if c.is_control() { ' ' } else { c });
    let more = if public.chars().nth(QUOTED_CHARACTERS).is_some() { "…" } else { "" };
    format!("`{}{more}`", shown.take(QUOTED_CHARACTERS).collect::<String>())
}
