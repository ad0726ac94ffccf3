//! Tells a file's language by its content.

use std::cell::Cell;

use xjob_schemas::Dialect;

use crate::document::{MOST_WARNINGS, check_expansion, clean, is_utf16, with_line_feeds};
use crate::{Document, FILE_BYTES, Remark, Source, Spec, batch, jdl, jsdl, native, rsl};

/// Of all the files that one file names.
const INCLUDED_BYTES: usize = 64 << 20;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Toml,
    Jsdl,
    Rsl,
    Jdl,
    Slurm,
    Pbs,
}

type Sign = fn(&str) -> bool;
type Reader = fn(&Source) -> Result<Document, Remark>;

impl Language {
    fn reader(self) -> Reader {
        match self {
            Self::Toml => native::read,
            Self::Jsdl => jsdl::read,
            Self::Rsl => rsl::read,
            Self::Jdl => jdl::read,
            Self::Slurm => |source| batch::read_as(source, Dialect::Slurm),
            Self::Pbs => |source| batch::read_as(source, Dialect::Pbs),
        }
    }
}

/// `None` if no `language` is given and it is no job file, but may be a program.
/// Of a longer file, `FILE_BYTES` and one more are enough.
pub fn read(
    name: &str,
    bytes: &[u8],
    language: Option<Language>,
    include: &dyn Fn(&str) -> Result<Vec<u8>, String>,
) -> Result<Option<Document>, Remark> {
    let reader = language.map(Language::reader);
    let Some(reader) = reader.or_else(|| by_content(bytes)).or_else(|| by_extension(name)) else {
        return if is_utf16(bytes) { clean(bytes).map(|_| None) } else { Ok(None) };
    };
    let included = Cell::new(0);
    let include = |path: &str| {
        let bytes = include(path)?;
        included.set(included.get() + bytes.len());
        let is_small = included.get() <= INCLUDED_BYTES;
        is_small.then_some(bytes).ok_or("the files that it names have more than 64 MiB".into())
    };
    let source = Source { name, text: &clean(bytes)?, include: &include };
    if source.text.trim().is_empty() {
        return Err(source.remark(0, "the file is empty"));
    }
    let mut document = reader(&source).map_err(|error| with_hint(error, source.text))?;
    let first = document.jobs().next().ok_or_else(|| source.remark(0, "it has no job"))??;
    let bytes_each = serde_json::to_vec(&first).map_or(0, |json| json.len());
    check_expansion(document.count, bytes_each).map_err(|cause| source.remark(0, cause))?;
    if document.warnings.len() > MOST_WARNINGS + 1 {
        let more = document.warnings.len() - MOST_WARNINGS;
        document.warnings.truncate(MOST_WARNINGS + 1);
        document.warnings[MOST_WARNINGS].text = format!("{more} more warnings are not shown");
    }
    Ok(Some(document))
}

/// Names what pasting from a web page leaves behind, which is hard to see.
fn with_hint(mut error: Remark, text: &str) -> Remark {
    let line = text.lines().nth(error.line - 1).unwrap_or_default();
    if line.contains('\u{A0}') {
        error.text += " (this line has a no-break space)";
    } else if line.contains(['“', '”', '‘', '’']) {
        error.text += " (this line has curly quotes)";
    } else if line.starts_with("```") {
        error.text += " (this line is a Markdown fence)";
    }
    error
}

fn by_content(bytes: &[u8]) -> Option<Reader> {
    // A script may have a binary payload after its text.
    let head = bytes[..bytes.len().min(FILE_BYTES)].split(|&byte| byte == 0).next()?;
    let text = with_line_feeds(&String::from_utf8_lossy(head));
    if text.starts_with("#!") {
        return batch::recognises(&text).then_some(batch::read);
    }
    let signs: [(Sign, Reader); 8] = [
        (jsdl::recognises, jsdl::read),
        (native::recognises, native::read),
        (batch::recognises, batch::read),
        (rsl::recognises, rsl::read),
        (is_htcondor, |source| {
            Err(source.remark(0, "this is an HTCondor submit file, which xjob does not read"))
        }),
        (is_jhipster, |source| {
            Err(source.remark(0, "this is a JHipster model, not a job in the grid's JDL"))
        }),
        (jdl::recognises, jdl::read),
        (native::resembles, native::read),
    ];
    signs.into_iter().find_map(|(holds, reader)| holds(&text).then_some(reader))
}

/// It only chooses whose error a file gets that no reader has recognised.
fn by_extension(name: &str) -> Option<Reader> {
    let language = match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "toml" => Language::Toml,
        "jsdl" | "xml" => Language::Jsdl,
        "rsl" | "xrsl" => Language::Rsl,
        "jdl" => Language::Jdl,
        _ => return None,
    };
    Some(language.reader())
}

/// The first word of each line, and the rest.
fn statements(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().map(str::trim).map(|line| {
        let (word, rest) = line.split_at(line.find([' ', '\t', '=', '{']).unwrap_or(line.len()));
        (word, rest.trim_start())
    })
}

fn is_htcondor(text: &str) -> bool {
    let has = |name: &str, is_set: bool| {
        statements(text)
            .any(|(word, rest)| word.eq_ignore_ascii_case(name) && rest.starts_with('=') == is_set)
    };
    has("queue", false) && (has("executable", true) || has("universe", true))
}

fn is_jhipster(text: &str) -> bool {
    statements(text).any(|(word, rest)| match word {
        "entity" => rest.starts_with(char::is_uppercase),
        "application" | "deployment" => rest.starts_with('{'),
        "relationship" => rest.starts_with("OneTo") || rest.starts_with("ManyTo"),
        _ => false,
    })
}

/// As TOML or JSDL, with a warning for each thing that the language cannot say. The error is the cause.
pub fn write(jobs: &[Spec], language: Language) -> Result<(String, Vec<String>), String> {
    let (text, mut warnings) = match language {
        _ if jobs.is_empty() => return Err("there is no job to write".into()),
        Language::Toml => (native::write(jobs), Vec::new()),
        Language::Jsdl => jsdl::write(jobs)?,
        _ => return Err("jobs can be written only as TOML or JSDL".into()),
    };
    if text.len() > FILE_BYTES {
        warnings.push("it is larger than the 4 MiB that xjob reads".into());
    }
    Ok((text, warnings))
}
