//! Serves the supervisor's children and tracees: their stops, and what is left when they end.

use xjob_schemas::{Exit, Metric};

use super::{Collector, Notice, SET_UID};
use crate::Pid;
use crate::change::Change;
use crate::clock::process_cpu;
use crate::proc::PF_FORKNOEXEC;
use crate::sources::Lineage;
use crate::tree::ROOT;
use crate::wait::{self, News};

/// The kernel counts resident pages roughly, so two readings of one peak differ.
const PEAK_ERROR: i64 = 2 << 20;

impl Collector {
    /// False if no child had news.
    pub(super) fn wait_once(&mut self) -> bool {
        let (pid, notice) = match wait::next() {
            News::Nothing => return false,
            News::Childless => {
                self.notices.push(Notice::Empty);
                return false;
            }
            News::Stopped(pid) => (pid, Some(Notice::Stopped)),
            News::Continued(pid) => (pid, Some(Notice::Continued)),
            News::Trapped(tid, status) => {
                (tid, self.resume(tid, status).then_some(Notice::Stopped))
            }
            News::Ended(pid, exit) => {
                self.bury(pid, exit);
                (pid, Some(Notice::Ended(exit)))
            }
        };
        if self.root == Some(pid) {
            self.root.take_if(|_| matches!(notice, Some(Notice::Ended(_))));
            self.notices.extend(notice);
        }
        true
    }

    fn resume(&mut self, tid: Pid, status: i32) -> bool {
        let Lineage::Ptrace(ptrace) = &mut self.sources.lineage else { return false };
        let (now, mut changes) = (self.clock.now(), Vec::new());
        let stopped = ptrace.resume(tid, status, &self.sampler.proc, &mut changes);
        for change in changes {
            self.changed |= self.tree.apply(now, change);
        }
        stopped
    }

    /// Reads what is left of a zombie, and reaps it. Under ptrace it may be any task of the unit.
    fn bury(&mut self, pid: Pid, exit: Exit) {
        // While it still counts as a stranger, so that the record of its fork is passed over.
        self.drain();
        if self.sampler.strangers.remove(&pid) {
            self.notices.push(Notice::Stranger(pid, exit));
            return drop(wait::reap(pid));
        }
        self.changed = true;
        let (now, stat, cpu) = (self.clock.now(), self.sampler.proc.stat(pid), process_cpu(pid));
        let known = self.tree.find(pid).map(|process| &process.record.name);
        match (&mut self.sources.lineage, &stat) {
            (Lineage::Ptrace(ptrace), _) => ptrace.forget(pid),
            // A command that could not be run still has the supervisor's name.
            (_, Some(stat)) if self.root == Some(pid) && stat.flags & PF_FORKNOEXEC != 0 => {}
            // Raised rights, or a new name without a record, mean that perf had let go.
            (Lineage::Perf(_), Some(stat))
                if known.is_some_and(|name| *name != stat.comm)
                    || self.sampler.proc.has_set_id(pid) =>
            {
                self.degrade(SET_UID)
            }
            (Lineage::None, Some(stat)) if known.is_none() => {
                self.sampler.add(&mut self.tree, stat)
            }
            _ => {}
        }
        // Only a process has a CPU clock, so this is a thread.
        if cpu.is_none() {
            self.tree.apply(now, Change::Exit { tid: pid, exit: Some(exit), last: None });
        }
        if let Some(stat) = &stat {
            self.tree.rename(pid, stat.comm.clone());
            self.tree.reveal();
        }
        let mut process = self.tree.find(pid).filter(|_| cpu.is_some());
        if let (Some(process), Some(cpu)) = (&mut process, cpu) {
            process.end(now);
            (process.record.exit, process.reaped) = (Some(exit), true);
            process.series.values.raise(Metric::CPU, cpu);
        }
        let had_io = process
            .as_mut()
            .zip(stat.as_ref())
            .zip(cpu)
            .is_some_and(|((process, stat), cpu)| self.sampler.read(process, stat, cpu));
        let all_io = process.as_ref().and_then(|process| process.watch.all_io());

        let mut usage = wait::reap(pid);
        // A tracer hears of every task's end, but only its own children's totals come to it.
        if cpu.is_none() || stat.as_ref().is_some_and(|stat| stat.ppid as Pid != std::process::id())
        {
            return;
        }
        let wrapper = process.as_ref().filter(|process| process.is_hidden);
        let own_peak = wrapper.and_then(|wrapper| wrapper.series.values.get(Metric::PEAK_MEMORY));
        let floor = self.inherited_peak.max(own_peak.map_or(0, |peak| peak + PEAK_ERROR));
        usage.retain(|metric, value| metric != Metric::PEAK_MEMORY || value > floor);
        if let Some(process) = process.filter(|process| {
            process.record.id == ROOT && stat.is_some_and(|stat| stat.cminflt == 0)
        }) {
            process.series.values.update(&usage);
            process.record.complete = had_io;
        }
        usage.update(&all_io.unwrap_or_default());
        self.reaped.add_counters(&usage);
        usage
            .get(Metric::PEAK_MEMORY)
            .into_iter()
            .for_each(|peak| self.reaped.raise(Metric::PEAK_MEMORY, peak));
    }
}
