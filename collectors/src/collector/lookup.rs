//! Tells the supervisor's other parts which task a pid is.

use xjob_schemas::{Nanos, TaskId};

use super::Collector;
use crate::Pid;

impl Collector {
    /// The process of the unit that has this pid. If `vouched`, it is known to be of the unit, and
    /// is added if sampling has missed it.
    pub fn process_of(&mut self, pid: Pid, vouched: bool) -> Option<TaskId> {
        self.drain();
        if self.tree.find(pid).is_none() && self.sampler.searching {
            self.changed = true;
            match self.sampler.proc.stat(pid) {
                _ if !vouched => self.look(self.clock.now()),
                Some(stat) => self.sampler.add(&mut self.tree, &stat),
                None => _ = self.tree.discover(pid, 0, self.clock.now()),
            }
        }
        self.tree.find(pid).map(|process| process.record.id)
    }

    /// The process's main thread stands for one that is not known.
    pub fn thread_of(&mut self, process: TaskId, tid: Pid) -> TaskId {
        if self.tree.thread_of(process, tid).is_none() && !self.sampler.searching {
            self.drain();
        }
        self.tree.thread_of(process, tid).unwrap_or(process)
    }

    /// When a process ended; the present, if it has been forgotten. `None` while it lives.
    pub fn end_of(&self, process: TaskId) -> Option<Nanos> {
        self.tree
            .processes
            .get(process)
            .map_or_else(|| Some(self.clock.now()), |process| process.record.ended)
    }

    /// Keeps a child that the supervisor started for itself out of the unit.
    pub fn exclude(&mut self, child: Pid, is_alive: bool) {
        self.sampler.strangers.insert(child);
        if !is_alive {
            self.drain();
            self.sampler.strangers.remove(&child);
        }
    }
}
