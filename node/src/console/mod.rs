//! An interactive unit's side of its connection to its user, which goes through the log.
//!
//! While a client is attached, the job's output is read only as fast as that client shows it, and
//! none is left out. With none, the job runs on and its output is kept as a batch job's is.

mod listener;
mod pty;
mod seal;

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result};
use nix::sys::eventfd::{EfdFlags, EventFd};
use xjob_schemas::{
    Body, Bytes, Nanos, Pipe, SECOND, TERMINAL_RECENT_BYTES as RECENT_BYTES, TERMINAL_WINDOW,
    Terminal, TerminalNotice,
};
use xjob_store::{Location, SpoolName};

use crate::capture::Capture;
use crate::child::Streams;
use crate::journal::Journal;
pub use listener::write_waiting;
use listener::{Ends, Herald, News};
use pty::Pty;
pub use seal::{Handshake, Seal};

/// A client that holds the job up and says nothing for this long is taken to be gone.
const SILENCE: Nanos = 20 * SECOND;

pub(crate) struct Console {
    /// Until the threads have them.
    ends: Option<Ends>,
    news: Receiver<News>,
    bell: Arc<EventFd>,
    pty: Option<Arc<Pty>>,
    pub keyboard: bool,
    /// The last message that the client has confirmed, if there is a client.
    seen: Option<u64>,
    /// Since when the job has been waiting for it.
    stalled: Option<Nanos>,
    recent: VecDeque<(Pipe, u8)>,
}

impl Console {
    /// Starts no thread, so it can come before the fork. Only a unit that `reads` gets the input.
    pub(crate) fn open(
        terminal: &Terminal,
        reads: bool,
        capture: &mut Capture,
        streams: &mut Streams,
    ) -> Result<Self> {
        let pty = terminal.screen.map(|_| Pty::open(terminal).map(Arc::new)).transpose();
        let pty = pty.context("cannot open a terminal")?;
        if let Some((screen, pty)) = terminal.screen.zip(pty.as_ref()) {
            capture.add(screen, pty.ours.try_clone()?.into());
            streams.output[usize::from(screen == Pipe::Stderr)] = pty.theirs.try_clone()?;
        }
        if terminal.merged {
            streams.output[1] = streams.output[0].try_clone()?;
        }
        let keyboard = terminal.keyboard && terminal.screen == Some(Pipe::Stdout);
        let input: Option<(OwnedFd, OwnedFd)> = match pty.as_ref().filter(|_| keyboard) {
            Some(pty) => Some((pty.theirs.try_clone()?, pty.ours.try_clone()?)),
            None if reads => std::io::pipe().map(|(from, to)| Some((from.into(), to.into())))?,
            None => None,
        };
        let (theirs, input) = input.map(|(theirs, ours)| (theirs, File::from(ours))).unzip();
        (streams.input, streams.controls) = (theirs.filter(|_| reads), keyboard);
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (sender, news) = sync_channel(listener::QUEUED);
        let herald = Herald { news: sender, bell: bell.clone() };
        let ends = Some(Ends { herald, pty: pty.clone(), input, keyboard });
        // Its submitter is on the way.
        Ok(Self {
            ends,
            news,
            bell,
            pty,
            keyboard,
            seen: Some(0),
            stalled: None,
            recent: VecDeque::new(),
        })
    }

    pub(crate) fn listen(&mut self, location: &Location, unit: SpoolName) {
        if let Some(Err(error)) = self.ends.take().map(|ends| ends.listen(location.clone(), unit)) {
            crate::warn(format_args!(
                "the job gets no input, as no thread can be started: {error}"
            ));
        }
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub(crate) fn deadline(&self) -> Option<Nanos> {
        self.stalled.map(|since| since + SILENCE)
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.seen.is_some()
    }

    /// The job's output is not to be read for now.
    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    pub(crate) fn remember(&mut self, pipe: Pipe, bytes: &[u8]) {
        let end = &bytes[bytes.len().saturating_sub(RECENT_BYTES)..];
        self.recent.drain(..(self.recent.len() + end.len()).saturating_sub(RECENT_BYTES));
        self.recent.extend(end.iter().map(|&byte| (pipe, byte)));
    }

    /// From the start of a line, if it has been cut.
    fn recent(&mut self) -> Vec<(Pipe, Bytes)> {
        let all = &*self.recent.make_contiguous();
        let cut =
            all.iter().position(|&(_, byte)| byte == b'\n').filter(|_| all.len() == RECENT_BYTES);
        let runs = all[cut.map_or(0, |end| end + 1)..].chunk_by(|one, next| one.0 == next.0);
        runs.map(|run| (run[0].0, Bytes(run.iter().map(|&(_, byte)| byte).collect()))).collect()
    }

    /// Takes in what the client has said, and reads the job's output if it may. True if Ctrl-C was typed.
    pub(crate) fn serve(
        &mut self,
        capture: &mut Capture,
        journal: &mut Journal,
        now: Nanos,
    ) -> bool {
        let (_, mut interrupted) = (self.bell.read(), false);
        while let Ok(news) = self.news.try_recv() {
            match news {
                News::Attached { client, key, again } => {
                    capture.flush(journal, now);
                    let recent = if again { self.recent() } else { Vec::new() };
                    journal.write(
                        now,
                        Body::TerminalNotice(TerminalNotice::Attached { client, key, recent }),
                    );
                    (self.seen, self.stalled) = (journal.last_output(), None);
                    self.pty.iter().filter(|_| again).for_each(|pty| pty.redraw());
                }
                News::Taken { client, count } => {
                    journal
                        .write(now, Body::TerminalNotice(TerminalNotice::Taken { client, count }));
                }
                News::Seen(seq) => {
                    capture.flush(journal, now);
                    let seq = seq.min(journal.last_output().unwrap_or(0));
                    (self.seen, self.stalled) = (self.seen.max(Some(seq)), None);
                }
                News::Interrupt => interrupted = true,
                News::Detached => self.seen = None,
            }
        }
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.seen = None;
        }
        if !self.is_behind(journal) {
            capture.read(Some(self), journal, now);
        }
        self.stalled = self.is_behind(journal).then(|| self.stalled.unwrap_or(now));
        interrupted
    }

    fn is_behind(&self, journal: &Journal) -> bool {
        self.seen.is_some_and(|seen| journal.last_output() >= Some(seen + TERMINAL_WINDOW))
    }
}
