//! A Lua state with limits, and only the part of the standard library that keeps to them.

use std::cell::Cell;
use std::fmt;

use mlua::chunk::ChunkMode;
use mlua::{Error, Function, Lua, LuaOptions, LuaString, StdLib, Value};
use xjob_schemas::Attribute;

use super::meter::{self, Limits, Stop};
use super::{Datum, pattern};

/// What Lua's messages call the code that it was given, and our own.
pub(super) const SCRIPT: &str = "script";
const LIBRARY: &str = "library";
const CAUSE_BYTES: usize = 300;

/// Why a call came to nothing, in one line.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    text: String,
    pub(super) is_of_limit: bool,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}

impl From<String> for Failure {
    fn from(text: String) -> Self {
        Self { text, is_of_limit: false }
    }
}

/// The line and the rest of `CHUNK:LINE: rest`.
pub(super) fn place<'a>(text: &'a str, chunk: &str) -> Option<(usize, &'a str)> {
    let (line, rest) = text.strip_prefix(chunk)?.strip_prefix(':')?.split_once(": ")?;
    Some((line.parse().ok()?, rest))
}

/// The script's line and the message, which is `None` for a lack of memory.
fn explain(error: &Error) -> (Option<usize>, Option<String>) {
    let innermost =
        |trace: &str| trace.lines().find_map(|frame| Some(place(frame.trim(), SCRIPT)?.0));
    match error {
        Error::MemoryError(_) => (None, None),
        Error::CallbackError { traceback, cause } => (innermost(traceback), explain(cause).1),
        Error::RuntimeError(text) => {
            let (message, trace) = text.rsplit_once("\nstack traceback:").unwrap_or((text, ""));
            let own = place(message, SCRIPT);
            let message = own.or(place(message, LIBRARY)).map_or(message, |(_, rest)| rest);
            (own.map(|(line, _)| line).or_else(|| innermost(trace)), Some(message.into()))
        }
        other => (None, Some(other.to_string())),
    }
}

/// Gives a script the value that goes by a name, for the length of one call.
pub(super) type Source<'a> = &'a dyn Fn(&str) -> mlua::Result<Option<Attribute>>;

thread_local!(static SOURCES: Cell<&'static [Source<'static>]> = const { Cell::new(&[]) });

/// Puts back the sources from before a call, even after a panic.
struct Lent(&'static [Source<'static>]);

impl Drop for Lent {
    fn drop(&mut self) {
        SOURCES.set(self.0);
    }
}

/// Asks one of the current call's sources.
pub(super) fn look(source: usize, name: &LuaString) -> mlua::Result<Option<Attribute>> {
    meter::charge(8 + name.as_bytes().len() / 8)?;
    SOURCES.get().get(source).map_or(Ok(None), |source| source(&name.to_str()?))
}

pub(super) struct Sandbox {
    pub lua: Lua,
    limits: Limits,
}

impl Sandbox {
    pub(super) fn new(limits: Limits) -> Result<Self, Failure> {
        // No coroutines: one that is stopped from a hook runs its `__close` handlers with none.
        let libraries = StdLib::MATH | StdLib::STRING | StdLib::TABLE | StdLib::UTF8;
        let lua = Lua::new_with(libraries, LuaOptions::new()).map_err(|error| error.to_string())?;
        let sandbox = Self { lua, limits };
        sandbox.furnish().map_err(|error| error.to_string())?;
        Ok(sandbox)
    }

    fn furnish(&self) -> mlua::Result<()> {
        let lua = &self.lua;
        self.library(include_str!("library.lua"))?
            .call::<()>(lua.create_function(pattern::search)?)?;
        // Each traceback would search it, and through it all of a script's globals.
        lua.set_named_registry_value("_LOADED", lua.create_table()?)?;
        // Garbage counts against the limit, and string buffers do not set off a collection when they meet it.
        lua.gc_set_mode(mlua::state::GcMode::Incremental(
            mlua::state::GcIncParams::default().pause(120),
        ));
        lua.set_memory_limit(self.limits.bytes).map(drop)
    }

    fn chunk(&self, name: &str, code: &str) -> mlua::Result<Function> {
        self.lua.load(code).set_name(format!("={name}")).set_mode(ChunkMode::Text).into_function()
    }

    pub(super) fn library(&self, code: &str) -> mlua::Result<Function> {
        self.chunk(LIBRARY, code)
    }

    pub(super) fn compile(&self, code: &str) -> mlua::Result<Function> {
        self.chunk(SCRIPT, code)
    }

    /// A metatable that looks up missing fields in a source.
    pub(super) fn reading(&self, source: usize) -> mlua::Result<mlua::Table> {
        let index = self.lua.create_function(move |_, (_, name): (Value, Option<LuaString>)| {
            name.map_or(Ok(None), |name| Ok(look(source, &name)?.map(Datum::from)))
        })?;
        self.lua.create_table_from([("__index", index)])
    }

    /// All that may run a script's code must happen in `work`. `steps` grows by those that it took.
    pub(super) fn run<T>(
        &self,
        sources: &[Source],
        steps: &mut u64,
        work: impl FnOnce() -> mlua::Result<T>,
    ) -> Result<T, Failure> {
        // SAFETY: only lifetimes change. `look` keeps nothing of a source, and `_lent` takes them
        // back before this returns. (An mlua scope would make new functions for every call.)
        let lasting = unsafe { std::mem::transmute::<&[Source], &[Source<'static>]>(sources) };
        let _lent = Lent(SOURCES.replace(lasting));
        let (outcome, stop) = meter::measure(&self.lua, self.limits, steps, work);
        let (line, message) = match outcome {
            Ok(value) if stop.is_none() => return Ok(value),
            Ok(_) => (None, None),
            Err(error) => explain(&error),
        };
        let (is_of_limit, Limits { steps, cpu, bytes }) =
            (stop.is_some() || message.is_none(), self.limits);
        let cause = match (stop, message) {
            (Some(Stop::Steps), _) => format!("it took more than {steps} steps"),
            (Some(Stop::Cpu), _) => format!("it took more than {cpu:?} of CPU time"),
            (Some(Stop::Interrupted), _) => "it was interrupted".into(),
            (None, None) => format!("it took more than {} MiB of memory", bytes >> 20),
            (None, Some(text)) => {
                text[..text.floor_char_boundary(CAUSE_BYTES)].replace(char::is_control, " ")
            }
        };
        let text = line.map_or(cause.clone(), |line| format!("line {line}: {cause}"));
        Err(Failure { text, is_of_limit })
    }
}
