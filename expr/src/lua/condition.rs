//! The condition of a rule that is written `lua(CODE)`.

use std::cell::Cell;
use std::time::Duration;

use mlua::{Function, LuaString, Value};
use xjob_schemas::Attribute;

use super::meter::Limits;
use super::sandbox::{Sandbox, look};
use super::syntax::locate;
use super::{Datum, Failure, SyntaxError};

const LIMITS: Limits = Limits { steps: 100_000, cpu: Duration::from_millis(200), bytes: 1 << 20 };
const RETURN: &str = "return ";

/// Of the string or comment that starts the text. One that is not closed takes the rest.
fn literal_length(text: &str) -> Option<usize> {
    let long = |text: &str| {
        let level = text.strip_prefix('[')?.bytes().take_while(|&byte| byte == b'=').count();
        text[level + 1..].strip_prefix('[')?;
        let end = format!("]{}]", "=".repeat(level));
        Some(text.find(&end).map_or(text.len(), |at| at + end.len()))
    };
    if let Some(comment) = text.strip_prefix("--") {
        return Some(2 + long(comment).or(comment.find('\n')).unwrap_or(comment.len()));
    }
    let Some(quote) = text.bytes().next().filter(|byte| b"\"'".contains(byte)) else {
        return long(text);
    };
    let mut is_escaped = false;
    let end = text.bytes().skip(1).position(|byte| {
        let ends = byte == quote && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    });
    Some(end.map_or(text.len(), |end| end + 2))
}

/// Up to the parenthesis that closes the one before the text.
pub(crate) fn condition_length(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (0, 0);
    loop {
        let next = text[at..].chars().next()?;
        match next {
            ')' if depth == 0 => return Some(at),
            ')' => depth -= 1,
            '(' => depth += 1,
            _ => {}
        }
        at += literal_length(&text[at..]).unwrap_or(next.len_utf8());
    }
}

/// It is an expression, or statements with a `return`. The result is the chunk to compile.
pub(crate) fn check_condition(code: &str) -> Result<String, SyntaxError> {
    let expression = format!("{RETURN}{code}");
    match locate(&expression) {
        Ok(()) if code.trim().is_empty() => Err(SyntaxError::new(code, 0, "it is empty")),
        Ok(()) => Ok(expression),
        Err(_)
            if code
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|word| word == "return") =>
        {
            locate(code).map(|()| code.into())
        }
        Err(error) => {
            Err(SyntaxError::new(code, error.offset.saturating_sub(RETURN.len()), &error.cause))
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    True,
    False,
    /// It is not true, or has raised an error, and wanted a metric that has no value yet.
    Waiting,
}

pub struct Condition {
    sandbox: Sandbox,
    code: Function,
}

impl Condition {
    pub fn new(chunk: &str) -> Result<Self, Failure> {
        let sandbox = Sandbox::new(LIMITS)?;
        let code = sandbox.run(&[], &mut 0, || {
            let (lua, globals) = (&sandbox.lua, sandbox.lua.globals());
            let metric = |_: &_, name: LuaString| Ok(look(0, &name)?.map(Datum::from));
            let recent = |_: &_, (name, count): (LuaString, Option<usize>)| {
                let Some(Attribute::List(mut values)) = look(1, &name)? else {
                    return Ok(Datum::List(Vec::new()));
                };
                values.drain(..values.len().saturating_sub(count.unwrap_or(usize::MAX)));
                Ok(Attribute::List(values).into())
            };
            globals.raw_set("metric", lua.create_function(metric)?)?;
            globals.raw_set("recent", lua.create_function(recent)?)?;
            globals.set_metatable(Some(sandbox.reading(0)?))?;
            sandbox.compile(chunk)
        })?;
        Ok(Self { sandbox, code })
    }

    /// `latest` gives a metric's value, and `recent` a list of its last ones. `steps` grows by the work that it took.
    pub fn judge(
        &self,
        latest: impl Fn(&str) -> Option<Attribute>,
        recent: impl Fn(&str) -> Option<Attribute>,
        steps: &mut u64,
    ) -> Result<Verdict, Failure> {
        let lacks = Cell::new(false);
        let noted = |value: Option<Attribute>| {
            lacks.set(lacks.get() || value.is_none());
            Ok(value)
        };
        let call = || Ok(!matches!(self.code.call(())?, Value::Nil | Value::Boolean(false)));
        match self.sandbox.run(
            &[&|name| noted(latest(name)), &|name| noted(recent(name))],
            steps,
            call,
        ) {
            Ok(true) => Ok(Verdict::True),
            Err(failure) if failure.is_of_limit || !lacks.get() => Err(failure),
            _ => Ok(if lacks.get() { Verdict::Waiting } else { Verdict::False }),
        }
    }
}
