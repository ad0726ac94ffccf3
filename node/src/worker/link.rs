//! A supervisor's line to its agent, and the spool that the agent forwards.
//!
//! The agent may die at any time. The supervisor then goes on writing, and listens for the next.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use xjob_schemas::{Body, Request, Slot, WriterId};
use xjob_store::{Mask, Record, Spool};

use super::wire::{self, Key, Status, Told};
use crate::outbox::{REUSE_BYTES, SPOOL_BYTES, bytes, keep_events};
use crate::outlet::{Settle, Waiter};
use crate::{is_readable, is_readable_within};

const DISK_RETRY: Duration = Duration::from_secs(1);
/// Each try at a full disk writes all of them again, so few samples wait for one.
const OVERFLOW_BYTES: usize = 4 << 20;
const LULL_MS: u8 = 50;

/// How far the agent is behind, if there is one.
#[derive(Default)]
struct Progress(Mutex<Option<(u64, u64)>>, Condvar);

impl Settle for Progress {
    fn settle(&self, patience: Duration) -> bool {
        let Ok(offsets) = self.0.lock() else { return false };
        let goal = offsets.map_or(0, |(_, end)| end);
        let is_behind = |offsets: &mut Option<(u64, u64)>| offsets.is_some_and(|(at, _)| at < goal);
        self.1
            .wait_timeout_while(offsets, patience, is_behind)
            .is_ok_and(|(_, wait)| !wait.timed_out())
    }
}

pub(crate) struct Link {
    line: Option<UnixStream>,
    listener: UnixListener,
    spool: Spool,
    /// What the spool had no room for.
    overflow: Vec<Record>,
    /// What came while it waited for another answer.
    early: VecDeque<Told>,
    pub(super) mask: Mask,
    status: Status,
    /// How far the agent has been told that the spool goes. It is told more only when it has caught
    /// up, so that one which is stopped cannot fill the socket.
    announced: u64,
    /// The unit may be over so soon that one word to the agent will do.
    pub hushed: bool,
    pub dropped: u64,
    is_tethered: bool,
    progress: Arc<Progress>,
}

impl Link {
    pub(super) fn open(worker: WriterId, line: UnixStream, spool: Spool) -> Result<Self> {
        let mut link = Self {
            line: Some(line),
            listener: UnixListener::bind_addr(&wire::address(worker)?)?,
            spool,
            early: VecDeque::new(),
            mask: Mask::default(),
            overflow: Vec::new(),
            status: Status::default(),
            announced: 0,
            hushed: false,
            dropped: 0,
            is_tethered: false,
            progress: Arc::default(),
        };
        link.listener.set_nonblocking(true)?;
        link.report();
        Ok(link)
    }

    /// Readable when [`Self::receive`] has something to do. All that the old agent said comes first.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.line.as_ref().map_or(self.listener.as_fd(), AsFd::as_fd)
    }

    pub(super) fn has_agent(&self) -> bool {
        self.line.is_some()
    }

    /// For [`Self::receive`] to give again.
    pub(super) fn put_back(&mut self, told: Vec<Told>) {
        self.early.extend(told);
    }

    /// For what is said of a unit that has no journal.
    pub(super) fn say(&mut self, (job, unit): Key, body: Body) {
        let message = crate::lone(job, unit, body);
        self.send(vec![Record::from(&message)]);
    }

    pub(crate) fn waiter(&self) -> Waiter {
        Waiter(Some(self.progress.clone()))
    }

    fn report(&mut self) {
        self.announced = self.status.end;
        // If that fails, reading finds the end of the line.
        let _ = self.line.as_ref().map(|line| wire::write(line, &self.status));
    }

    pub(crate) fn announce(&mut self) {
        let Status { forwarded, end, .. } = self.status;
        if !self.hushed && forwarded >= self.announced && end > self.announced {
            self.report();
        }
        if let Ok(mut offsets) = self.progress.0.lock() {
            *offsets = self.line.as_ref().map(|_| (forwarded, end));
            self.progress.1.notify_all();
        }
    }

    pub(crate) fn send(&mut self, mut records: Vec<Record>) {
        records.iter_mut().for_each(|record| self.mask.apply(&mut record.payload));
        if self.spool.size() > SPOOL_BYTES {
            self.dropped += keep_events(&mut records);
        }
        self.overflow.append(&mut records);
        match self.spool.append(&self.overflow) {
            Ok(()) => self.overflow.clear(),
            Err(_) if bytes(&self.overflow) <= OVERFLOW_BYTES => {}
            Err(_) => self.dropped += keep_events(&mut self.overflow),
        }
        self.status.end = self.status.base + self.spool.size();
        self.announce();
    }

    pub(super) fn begin(&mut self, key: Key, slot: Slot, hushed: bool) {
        (self.status.running, self.hushed, self.dropped) = (Some((key, slot)), hushed, 0);
    }

    /// Returns once the unit's end is in the spool.
    pub(super) fn end(&mut self, spent: bool) {
        while !self.overflow.is_empty() {
            std::thread::sleep(DISK_RETRY);
            while self.receive().is_some() {}
            self.send(Vec::new());
        }
        (self.status.finished, self.status.spent) =
            (self.status.running.take().map(|(key, _)| key), spent);
        self.report();
    }

    /// What the agent has said, without waiting.
    pub(crate) fn receive(&mut self) -> Option<Told> {
        if let Some(told) = self.early.pop_front() {
            return Some(told);
        }
        while is_readable(self.fd()) {
            if self.line.is_none() {
                let agents = [Some(0), Some(nix::unistd::geteuid().as_raw())];
                self.line = Some(self.listener.accept().ok()?.0)
                    .filter(|line| agents.contains(&wire::peer(line)));
                self.report();
            } else if let Some(told) = self.next() {
                return Some(told);
            }
        }
        None
    }

    /// Waits for one message. `None` if it was about the spool, or if the agent has gone.
    fn next(&mut self) -> Option<Told> {
        match wire::read(self.line.as_ref()?, u32::MAX) {
            Ok(Told::Forwarded(offset)) => {
                self.status.forwarded = self.status.forwarded.max(offset);
                if offset == self.status.end
                    && self.spool.size() > REUSE_BYTES
                    && self.spool.clear().is_ok()
                {
                    self.status.base = offset;
                }
            }
            Ok(Told::Request(key, ..))
                if self.status.running.is_none_or(|(running, _)| running != key) => {}
            Ok(Told::Tethered) => self.is_tethered = true,
            Ok(told) => return Some(told),
            Err(_) => {
                self.line = None;
                if let Some((key, _)) = self.status.running.filter(|_| self.is_tethered) {
                    let kill = Request::Evict { signal: libc::SIGKILL, grace: 0 };
                    return Some(Told::Request(key, None, kill));
                }
            }
        }
        self.announce();
        None
    }

    /// Waits for a unit. `None` once the agent has gone or has hung up.
    pub(super) fn next_start(&mut self, mut in_a_lull: impl FnMut()) -> Option<wire::Start> {
        while self.line.is_some() {
            if !is_readable_within(self.fd(), LULL_MS) {
                in_a_lull();
            }
            if let Some(Told::Start(start)) = self.next() {
                return Some(start);
            }
        }
        None
    }

    /// Has the agent put a process that is held in a cgroup, which the job's account may not make.
    pub(crate) fn enclose(&mut self, pid: u32) -> bool {
        self.status.held = Some(pid);
        self.report();
        self.status.held = None;
        while self.line.is_some() {
            match self.next() {
                Some(Told::Enclosed(enclosed)) => return enclosed,
                other => self.early.extend(other),
            }
        }
        false
    }

    /// The agent sends all that is left in the spool once more.
    pub(super) fn close(&mut self) {
        if self.status.forwarded == self.status.end {
            let _ = self.spool.clear();
        }
    }
}
