//! Takes a submitted unit's stdout and stderr into the log: the start as it comes, and past a limit
//! only the end. The pipes are always read, so the job is never held up but by its [`Console`].

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use xjob_schemas::{Body, Bytes, MILLISECOND, Nanos, Pipe};

use crate::console::Console;
use crate::desk::matcher::Lines;
use crate::journal::Journal;

const CHUNK_BYTES: usize = 64 << 10;
const FLUSH: Nanos = 20 * MILLISECOND;
/// At the end: enough to empty the largest pipe, and a bound if something still writes to it.
const LAST_READS: usize = 32;

pub(crate) struct Capture {
    pipes: Vec<(Pipe, PipeReader, Option<Lines>)>,
    /// Read and not written yet, in the order that it came.
    held: VecDeque<(Pipe, Vec<u8>)>,
    held_bytes: u64,
    /// How much more of the start is kept, and how much of the end.
    head: u64,
    tail: u64,
    dropped: u64,
    flush_at: Option<Nanos>,
    buffer: Vec<u8>,
}

impl Capture {
    /// Also gives the ends for the job. The supervisor's own warnings join its stderr.
    pub(crate) fn new(limit: u64) -> io::Result<(Self, [PipeWriter; 2])> {
        let ((out, to_out), (err, to_err)) = (io::pipe()?, io::pipe()?);
        for pipe in [&out, &err] {
            fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        // Opened anew and not copied, since the pipe's only reader must never block on it.
        let path = format!("/proc/self/fd/{}", to_err.as_raw_fd());
        if let Ok(own) = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path) {
            nix::unistd::dup2_stderr(own)?;
        }
        let capture = Self {
            pipes: vec![(Pipe::Stdout, out, None), (Pipe::Stderr, err, None)],
            held: VecDeque::new(),
            held_bytes: 0,
            head: limit - limit / 4,
            tail: limit / 4,
            dropped: 0,
            flush_at: None,
            buffer: Vec::with_capacity(CHUNK_BYTES),
        };
        Ok((capture, [to_out, to_err]))
    }

    /// Another source, which must not block.
    pub(crate) fn add(&mut self, pipe: Pipe, reader: PipeReader) {
        self.pipes.push((pipe, reader, None));
    }

    pub(crate) fn match_with(&mut self, lines: &Lines) {
        self.pipes.iter_mut().for_each(|(.., matcher)| *matcher = Some(lines.clone()));
    }

    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pipes.iter().map(|(_, reader, _)| reader.as_fd())
    }

    pub(crate) fn deadline(&self) -> Option<Nanos> {
        self.flush_at
    }

    /// Whether there was anything to read.
    pub(crate) fn read(
        &mut self,
        mut console: Option<&mut Console>,
        journal: &mut Journal,
        now: Nanos,
    ) -> bool {
        let (mut pipes, mut buffer) =
            (std::mem::take(&mut self.pipes), std::mem::take(&mut self.buffer));
        let mut any = false;
        pipes.retain_mut(|(pipe, reader, lines)| {
            buffer.clear();
            let outcome = reader.take(CHUNK_BYTES as u64).read_to_end(&mut buffer);
            any |= !buffer.is_empty();
            console.iter_mut().for_each(|console| console.remember(*pipe, &buffer));
            if console.as_ref().is_some_and(|console| console.is_attached()) && !buffer.is_empty() {
                self.hold(*pipe, &buffer);
                self.flush(journal, now);
            } else {
                self.keep(*pipe, &buffer, journal, now);
            }
            lines.iter_mut().for_each(|lines| lines.feed(&buffer));
            let is_closed = matches!(outcome, Ok(..CHUNK_BYTES));
            lines.iter_mut().filter(|_| is_closed).for_each(Lines::end_line);
            !is_closed
        });
        (self.pipes, self.buffer) = (pipes, buffer);
        if self.flush_at.is_some_and(|due| due <= now || self.held_bytes >= CHUNK_BYTES as u64) {
            self.flush(journal, now);
        }
        any
    }

    fn keep(&mut self, pipe: Pipe, bytes: &[u8], journal: &mut Journal, now: Nanos) {
        let (start, rest) = bytes.split_at(bytes.len().min(self.head as usize));
        if !start.is_empty() {
            self.head -= start.len() as u64;
            self.hold(pipe, start);
            self.flush_at.get_or_insert(now + FLUSH);
            if self.head == 0 {
                self.flush(journal, now);
            }
        }
        if !rest.is_empty() {
            self.hold(pipe, rest);
            while let surplus @ 1.. = self.held_bytes.saturating_sub(self.tail)
                && let Some((_, oldest)) = self.held.front_mut()
            {
                let cut = oldest.drain(..oldest.len().min(surplus as usize)).len() as u64;
                (self.held_bytes, self.dropped) = (self.held_bytes - cut, self.dropped + cut);
                if oldest.is_empty() {
                    self.held.pop_front();
                }
            }
        }
    }

    fn hold(&mut self, pipe: Pipe, bytes: &[u8]) {
        self.held_bytes += bytes.len() as u64;
        match self.held.back_mut() {
            Some((same, last)) if *same == pipe && last.len() < CHUNK_BYTES => last.extend(bytes),
            _ => self.held.push_back((pipe, bytes.into())),
        }
    }

    pub(crate) fn flush(&mut self, journal: &mut Journal, now: Nanos) {
        for (pipe, bytes) in self.held.drain(..) {
            let dropped = std::mem::take(&mut self.dropped);
            journal.write(now, Body::Output { pipe, dropped, bytes: Bytes(bytes) });
        }
        (self.held_bytes, self.flush_at) = (0, None);
    }

    /// Reads what the job has left in the pipes, and writes all that is held.
    pub(crate) fn drain(
        &mut self,
        mut console: Option<&mut Console>,
        journal: &mut Journal,
        now: Nanos,
    ) {
        let _ = (0..LAST_READS).all(|_| self.read(console.as_deref_mut(), journal, now));
        self.pipes.iter_mut().flat_map(|(.., lines)| lines).for_each(Lines::end_line);
        self.flush(journal, now);
    }
}
