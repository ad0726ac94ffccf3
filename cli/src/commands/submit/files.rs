//! The files that `xjob submit` reads: a job file, and the lines of an array.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xjob_api::NO_JOB_FILE;
use xjob_api::limits::{LINE_BYTES, MOST_TASKS};
use xjob_languages::{Document, FILE_BYTES, Language, plain_script};
use xjob_schemas::Bytes;

use crate::commands::read_up_to;

const LINES_BYTES: u64 = 256 << 20;
const EXTENSIONS: [&str; 9] =
    ["toml", "jsdl", "xml", "rsl", "xrsl", "jdl", "sbatch", "slurm", "pbs"];

/// `None` if it is a program to be run.
pub(super) fn read_job_file(path: &Path, language: Option<Language>) -> Result<Option<Document>> {
    let is_named = |own: &&str| path.extension().is_some_and(|end| end.eq_ignore_ascii_case(own));
    let is_meant = language.is_some() || path == "-" || EXTENSIONS.iter().any(is_named);
    let file = path.metadata().ok().filter(|file| !file.is_dir());
    let is_runnable = file.as_ref().is_some_and(|file| file.permissions().mode() & 0o111 != 0);
    let bytes = match read_up_to(path, FILE_BYTES as u64) {
        Err(_) if !is_meant && (file.is_none() || is_runnable) => return Ok(None),
        bytes => bytes.with_context(|| format!("cannot read {path:?}"))?,
    };
    let (name, folder) =
        (path.file_name().unwrap_or_default().to_string_lossy(), path.with_file_name(""));
    let include = |name: &str| {
        read_up_to(&folder.join(name), FILE_BYTES as u64).map_err(|error| error.to_string())
    };
    let found = xjob_languages::read(&name, &bytes, language, &include);
    let has_folder = path.parent().is_some_and(|folder| folder != "");
    Ok(match found.with_context(|| path.display().to_string())? {
        Some(document) => Some(document),
        None if is_runnable && has_folder => None,
        None => match plain_script(&name, &bytes) {
            None if is_meant || has_folder => {
                bail!("{}: {NO_JOB_FILE}, and it is not executable", path.display())
            }
            // A command on PATH may have the name of a file here.
            script => script,
        },
    })
}

/// Those that are not blank, as they are.
pub(super) fn read_lines(path: &Path) -> Result<Vec<Bytes>> {
    let bytes = read_up_to(path, LINES_BYTES).with_context(|| format!("cannot read {path:?}"))?;
    ensure!(bytes.len() as u64 <= LINES_BYTES, "{path:?} is larger than 256 MiB");
    ensure!(
        !bytes.contains(&0),
        "{path:?} has NUL bytes, which no argument can hold; if it is UTF-16, save it as UTF-8"
    );
    let lines = bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .split(|byte| b"\r\n".contains(byte));
    let lines: Vec<_> = lines
        .filter(|line| !line.trim_ascii().is_empty())
        .take(MOST_TASKS as usize + 1)
        .map(|line| Bytes(line.into()))
        .collect();
    ensure!(!lines.is_empty(), "{path:?} has no lines");
    ensure!(lines.len() as u64 <= MOST_TASKS, "{path:?} has more than 1,000,000 lines");
    ensure!(
        lines.iter().all(|line| line.0.len() <= LINE_BYTES),
        "{path:?} has a line longer than 64 KiB"
    );
    Ok(lines)
}
