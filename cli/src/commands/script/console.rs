//! `xjob console`: reads entries, runs them, and prints what they return.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use xjob_api::Service;
use xjob_expr::lua::{Console, Datum, SOURCE_BYTES, interruption};

use super::functions::{self, to_json};
use super::{read_source, service, write_line};
use crate::args::script::ConsoleArgs;

struct Session<'a> {
    console: Console,
    service: Service,
    out: &'a mut dyn Write,
}

impl Session<'_> {
    /// The outer error is of standard output, and ends the session.
    fn run(&mut self, chunk: &str) -> io::Result<Result<()>> {
        let mut written = Ok(());
        let outcome = self.console.run(chunk, |name, given| {
            let printed = match (name, &given[..]) {
                ("print", [Datum::Text(text)]) => {
                    text.split('\n').try_for_each(|line| write_line(self.out, line))
                }
                ("result", [value]) => writeln!(self.out, "{}", to_json(value)),
                _ => {
                    return functions::call(&self.service, name, &given)
                        .map_err(|error| format!("{error:#}"));
                }
            };
            written = printed.and_then(|()| self.out.flush());
            written.as_ref().map(|()| Datum::Nil).map_err(ToString::to_string)
        });
        written.map(|()| Ok(outcome?))
    }

    fn run_whole(&mut self, code: &str) -> Result<()> {
        self.run(&Console::chunk(code, false)?)?
    }

    /// Returns whether every entry succeeded.
    fn converse(&mut self, is_terminal: bool) -> Result<bool> {
        let (mut entry, mut has_failed, mut first_line) = (Vec::new(), false, 1);
        loop {
            if is_terminal {
                io::stderr().write_all(if entry.is_empty() { b"> " } else { b">> " })?;
            }
            let mut input = io::stdin().lock();
            // Unlike `read_until`, this ends at Ctrl-C.
            let is_over = match input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                    io::stderr().write_all(b"\n")?;
                    entry.clear();
                    continue;
                }
                typed => typed?.is_empty(),
            };
            if !is_over {
                input.take(SOURCE_BYTES as u64 + 1).read_until(b'\n', &mut entry)?;
            }
            ensure!(entry.len() <= SOURCE_BYTES, "an entry can have at most 64 KiB");
            interruption().store(false, Ordering::Relaxed);
            let outcome = match Console::chunk(&String::from_utf8_lossy(&entry), true) {
                Err(error) if Console::wants_more(&error) && !is_over => continue,
                Err(error) => Err(anyhow!(error)),
                Ok(chunk) => self.run(&chunk)?,
            };
            if let Err(error) = outcome {
                let place = if is_terminal {
                    String::new()
                } else {
                    format!("in the entry from line {first_line}: ")
                };
                crate::complain(&format!("{place}{error}"));
                has_failed = true;
            }
            first_line += entry.drain(..).filter(|&byte| byte == b'\n').count();
            if is_over {
                io::stderr().write_all(if is_terminal { b"\n" } else { b"" })?;
                return Ok(!has_failed);
            }
        }
    }
}

extern "C" fn interrupt(_: libc::c_int) {
    interruption().store(true, Ordering::Relaxed);
}

/// Returns the exit code.
pub(super) fn console(args: ConsoleArgs, out: &mut dyn Write) -> Result<i32> {
    let console =
        Console::new(&functions::names(), Duration::from_nanos(args.limit as u64), args.json)?;
    let mut session = Session { console, service: service()?, out };
    if let Some(file) = args.file {
        let outcome = read_source(&file).and_then(|source| session.run_whole(&source));
        return outcome.map(|()| 0).with_context(|| file.display().to_string());
    } else if !args.execute.is_empty() {
        return args.execute.iter().try_for_each(|code| session.run_whole(code)).map(|()| 0);
    }
    let is_terminal = io::stdin().is_terminal();
    if is_terminal {
        let action =
            SigAction::new(SigHandler::Handler(interrupt), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler only stores to an atomic.
        unsafe { sigaction(Signal::SIGINT, &action) }?;
        crate::complain("Lua 5.5; help() lists the functions, and Ctrl-D ends");
    }
    Ok(if session.converse(is_terminal)? || is_terminal { 0 } else { crate::FAILURE })
}
