//! What is typed at a prompt, with functions that the caller supplies.

use std::time::Duration;

use mlua::{Error, Function, MultiValue, Variadic};

use super::meter::Limits;
use super::sandbox::Sandbox;
use super::syntax::{clean, locate};
use super::{Datum, Failure, SyntaxError};

const BYTES: usize = 1 << 30;

pub struct Console {
    sandbox: Sandbox,
    /// Calls a chunk, and hands what it returns to the host.
    evaluate: Function,
}

impl Console {
    /// Each of the functions calls the host with its name. So does `print`, with a line of text,
    /// and with `as_data`, `result` with each value that an entry returns.
    pub fn new(functions: &[&str], cpu: Duration, as_data: bool) -> Result<Self, Failure> {
        let sandbox = Sandbox::new(Limits { steps: u64::MAX, cpu, bytes: BYTES })?;
        let start = || sandbox.library(include_str!("console.lua"))?.call((functions, as_data));
        Ok(Self { evaluate: sandbox.run(&[], &mut 0, start)?, sandbox })
    }

    /// The chunk for an expression or for statements. At a prompt, a `local` is to outlive its entry.
    pub fn chunk(entry: &str, is_at_prompt: bool) -> Result<String, SyntaxError> {
        let entry = clean(entry);
        let expression = format!("return {entry}");
        let Err(as_expression) = locate(&expression) else { return Ok(expression) };
        if let Err(error) = locate(&entry) {
            let offset = as_expression.offset.saturating_sub("return ".len());
            let is_at_end = error.is_at_end || as_expression.is_at_end;
            let further = (offset > error.offset)
                .then(|| SyntaxError::new(&entry, offset, &as_expression.cause));
            let mut error = further.unwrap_or(error);
            error.is_at_end = is_at_end;
            return Err(error);
        }
        let global = entry.trim_start().strip_prefix("local ");
        Ok(global.filter(|global| is_at_prompt && locate(global).is_ok()).unwrap_or(&entry).into())
    }

    pub fn wants_more(error: &SyntaxError) -> bool {
        error.is_at_end
    }

    pub fn run(
        &self,
        chunk: &str,
        mut host: impl FnMut(&str, Vec<Datum>) -> Result<Datum, String>,
    ) -> Result<(), Failure> {
        self.sandbox.run(&[], &mut 0, || {
            self.sandbox.lua.scope(|scope| {
                let host =
                    scope.create_function_mut(|_, (name, given): (String, Variadic<Datum>)| {
                        let answer = host(&name, given.into()).map_err(Error::runtime)?;
                        Ok(Variadic::from_iter(Some(answer).filter(|answer| *answer != Datum::Nil)))
                    })?;
                self.evaluate.call::<MultiValue>((host, self.sandbox.compile(chunk)?)).map(drop)
            })
        })
    }
}
