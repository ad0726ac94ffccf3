//! Finds where Lua code is malformed, and runs none of it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mlua::{Function, Lua, LuaOptions, StdLib};

use super::sandbox::{SCRIPT, place};

pub const SOURCE_BYTES: usize = 64 << 10;
const TOKEN_SHOWN: usize = 30;

/// Shown as one line, with the line and the column.
#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    /// In bytes.
    pub(crate) offset: usize,
    pub(crate) cause: String,
    line: usize,
    column: usize,
    /// More text could mend it.
    pub(super) is_at_end: bool,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.cause)
    }
}

impl std::error::Error for SyntaxError {}

impl SyntaxError {
    pub(super) fn new(code: &str, offset: usize, cause: &str) -> Self {
        let offset = code.floor_char_boundary(offset);
        let before = code[..offset].replace("\r\n", "\n");
        let lines: Vec<_> = before.split(['\n', '\r']).collect();
        let column = lines.last().map_or(0, |line| line.chars().count()) + 1;
        Self { offset, cause: cause.into(), line: lines.len(), column, is_at_end: false }
    }
}

/// As Lua reads a file: without a byte-order mark, and with a `#!` line as a comment.
pub(super) fn clean(source: &str) -> String {
    let source = source.trim_start_matches('\u{feff}');
    source.strip_prefix("#!").map_or_else(|| source.into(), |rest| format!("--{rest}"))
}

/// Lua's complaint, and how far it had read. It is given `stride` bytes at a time.
fn parse(code: &str, stride: usize) -> mlua::Result<Option<(String, usize)>> {
    let (lua, read) =
        (Lua::new_with(StdLib::NONE, LuaOptions::new())?, Arc::new(AtomicUsize::new(0)));
    let (bytes, position) = (code.as_bytes().to_vec(), read.clone());
    let reader = lua.create_function(move |lua, ()| {
        let from = position.fetch_add(stride, Ordering::Relaxed).min(bytes.len());
        lua.create_string(&bytes[from..bytes.len().min(from + stride)])
    })?;
    let load: Function = lua.globals().get("load")?;
    let (_, complaint): (mlua::Value, Option<mlua::LuaString>) =
        load.call((reader, format!("={SCRIPT}"), "t"))?;
    let read = read.load(Ordering::Relaxed).min(code.len());
    Ok(complaint.map(|complaint| (complaint.to_string_lossy(), read)))
}

/// Lua names no column. But it reads only just past the token that it stops at, and names that.
pub(super) fn locate(code: &str) -> Result<(), SyntaxError> {
    let found =
        parse(code, SOURCE_BYTES).and_then(|found| found.map_or(Ok(None), |_| parse(code, 1)));
    let Some((complaint, read)) = found.unwrap_or_else(|error| Some((error.to_string(), 0))) else {
        return Ok(());
    };
    let complaint = place(&complaint, SCRIPT).map_or(&*complaint, |(_, rest)| rest);
    if complaint.contains("stack overflow") {
        return Err(SyntaxError::new(code, read.saturating_sub(1), "it is nested too deeply"));
    }
    let read = &code[..code.ceil_char_boundary(read)];
    let last = read.trim_end().len();
    let Some((cause, token)) = complaint.split_once(" near '") else {
        let is_at_end = complaint.ends_with("<eof>");
        let error = SyntaxError::new(code, last - usize::from(!is_at_end && last > 0), complaint);
        return Err(SyntaxError { is_at_end, ..error });
    };
    let token = token.strip_suffix('\'').unwrap_or(token);
    // A byte that it cannot print is the last but one that it read.
    let unprintable = token
        .starts_with("<\\")
        .then(|| read.rfind(|c: char| !c.is_ascii_graphic() && !c.is_ascii_whitespace()));
    // It has read one character more, which may be the same. It shows a string without its escapes.
    let but_last = &read[..read.floor_char_boundary(read.len().saturating_sub(1))];
    let offset = (unprintable.flatten())
        .or_else(|| {
            (read.len() < code.len() && but_last.ends_with(token))
                .then(|| but_last.len() - token.len())
        })
        .or_else(|| read.rfind(token))
        .unwrap_or(last.saturating_sub(1));
    let token = match unprintable {
        Some(_) => code[code.floor_char_boundary(offset)..].chars().take(1).collect(),
        None => {
            token.lines().next().unwrap_or_default().chars().take(TOKEN_SHOWN).collect::<String>()
        }
    };
    Err(SyntaxError::new(code, offset, &format!("{cause} near '{token}'")))
}

/// Of a script as its file has it.
pub fn check(source: &str) -> Result<(), SyntaxError> {
    if source.len() > SOURCE_BYTES {
        return Err(SyntaxError::new(source, SOURCE_BYTES, "a script can have at most 64 KiB"));
    }
    locate(&clean(source))
}
