//! Forks, names and exits in a process tree, from perf's side-band records.

use std::io;
use std::os::fd::BorrowedFd;

use perf_event::data::Record;
use xjob_schemas::{Metric, Values};

use super::counters::{counting, read_rings};
use super::{Purpose, Ring, SpareRings};
use crate::change::{self, Change, Changes};
use crate::{Clock, Pid};

/// Each wake-up costs the job an interrupt. One for each record slows a fork storm by a fifth.
const WAKE_BYTES: usize = 4096;

pub(crate) struct SideBand(Vec<Ring>);

impl SideBand {
    /// `root` must not have forked yet.
    pub(crate) fn open(root: Pid, spare: &mut SpareRings) -> io::Result<Self> {
        let mut builder = counting(Metric::PAGE_FAULTS, root);
        builder.inherit(true).task(true).comm(true).comm_exec(true).wakeup_watermark(WAKE_BYTES);
        spare.on_every_cpu(&mut builder, Purpose::SideBand).map(Self)
    }

    pub(crate) fn close(self, spare: &mut SpareRings) {
        spare.keep(self.0);
    }

    pub(crate) fn counts(&mut self) -> Values {
        read_rings(Metric::PAGE_FAULTS, &mut self.0)
    }

    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(Ring::fd)
    }

    pub(crate) fn drain(&mut self, clock: &Clock, changes: &mut Changes) {
        for ring in &mut self.0 {
            ring.drain(clock, changes, |record, is_exec| match record {
                Record::Fork(fork) => Some(Change::Fork {
                    pid: fork.pid,
                    tid: fork.tid,
                    ppid: fork.ppid,
                    ptid: fork.ptid,
                }),
                Record::Exit(exit) => Some(Change::Exit { tid: exit.tid, exit: None, last: None }),
                Record::Comm(comm) if is_exec => Some(Change::Exec {
                    pid: comm.pid,
                    name: Some(change::name(&comm.comm)),
                    command: None,
                }),
                Record::Comm(comm) => {
                    Some(Change::Rename { tid: comm.tid, name: change::name(&comm.comm) })
                }
                _ => None,
            });
        }
    }
}
