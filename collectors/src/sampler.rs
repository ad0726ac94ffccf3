//! Reads the living processes of a tree from `/proc`, and finds those that no event announced.
//!
//! A process whose CPU clock has not moved has done nothing, so that one system call is all that
//! an idle process costs. The same goes for each thread of a process that has moved.

use std::collections::HashSet;
use std::fs::File;
use std::rc::Rc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::process::Stat;
use xjob_schemas::{MILLISECOND, Metric, Nanos, TaskId, Values};

use crate::clock::process_cpu;
use crate::memory::Share;
use crate::proc::{self, PF_FORKNOEXEC, Proc};
use crate::tree::{Process, ROOT, Tree};
use crate::{Clock, Pid};

/// A child of `vfork` has called `exec` well within this time.
const VFORK_TIME: Nanos = 30 * MILLISECOND;
/// How much later than the record of its fork `/proc` may date a process.
const START_ERROR: Nanos = 100 * MILLISECOND;

/// What is kept about a process between looks.
#[derive(Default)]
pub(crate) struct Watch {
    pub cpu: Option<Nanos>,
    /// With its pid, this tells it from any other process.
    pub start_ticks: Option<u64>,
    /// Held open, because a zombie's files can no longer be opened without privilege.
    io: Option<Kept>,
    main_thread_io: Option<Kept>,
    /// Its counters and those of all that it has waited for.
    pub with_reaped: Values,
    pub memory: Share,
}

impl Watch {
    /// Makes the next look read the process even if it has not run.
    pub(crate) fn read_again(&mut self) {
        self.cpu = None;
    }

    /// The I/O of the process and of all that it has waited for.
    pub(crate) fn all_io(&self) -> Option<Values> {
        proc::io(&self.io.as_ref()?.file)
    }

    pub(crate) fn forget_memory(&mut self) {
        self.memory = Share::default();
    }
}

/// A file that counts against the sampler's share of descriptors.
struct Kept {
    file: File,
    _ticket: Rc<()>,
}

pub(crate) struct Sampler {
    pub proc: Proc,
    clock: Clock,
    /// Events cannot be relied on, so each look searches for new processes and threads.
    pub searching: bool,
    /// Children that this process had before the unit began.
    pub strangers: HashSet<Pid>,
    /// Some process has its children reaped by the kernel, which adds them to no total.
    pub saw_sigchld_ignored: bool,
    tickets: Rc<()>,
    /// How many descriptors may be held for each of these: `io` files, other `/proc` files, perf counters.
    pub descriptors: usize,
}

/// A process whose main thread has exited also shows as a zombie, but has other threads.
pub(crate) fn is_dead(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

impl Sampler {
    /// Raises this process's limit on descriptors, so `root` must have been forked already.
    pub(crate) fn new(proc: Proc, clock: Clock, root: Pid, searching: bool) -> Self {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((0, 0));
        let limit =
            if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft };
        let own = std::process::id();
        let strangers =
            proc.children(own, own).into_iter().filter(|&child| child != root).collect();
        let descriptors = (limit / 4).min(16_384) as usize;
        Self {
            proc,
            clock,
            searching,
            strangers,
            saw_sigchld_ignored: false,
            tickets: Rc::new(()),
            descriptors,
        }
    }

    fn keep(&self, open: impl FnOnce() -> Option<File>) -> Option<Kept> {
        (Rc::strong_count(&self.tickets) <= self.descriptors)
            .then(open)?
            .map(|file| Kept { file, _ticket: self.tickets.clone() })
    }

    pub(crate) fn open_files(&self, process: &mut Process) {
        let (pid, watch) = (process.record.pid, &mut process.watch);
        watch.io = watch.io.take().or_else(|| self.keep(|| self.proc.open(pid, "io")));
        if process.record.id == ROOT && watch.main_thread_io.is_none() {
            watch.main_thread_io = self.keep(|| self.proc.open_thread_io(pid, pid));
        }
    }

    /// Reads the command lines of the processes that have started or changed program.
    pub(crate) fn introduce(&self, tree: &mut Tree) {
        let mut unread = std::mem::take(&mut tree.unread);
        unread.sort_unstable();
        unread.dedup();
        for id in unread {
            let Some(process) = tree.processes.get_mut(id).filter(|process| process.is_alive())
            else {
                continue;
            };
            let pid = process.record.pid;
            if process.record.command.is_none() {
                process.record.command = self.proc.command(pid);
            }
            self.open_files(process);
            if process.unnamed
                && let Some(name) = self.proc.name(pid)
            {
                tree.rename(pid, name);
            }
        }
    }

    /// Reads every process that has run since the last look. Parents are read before their
    /// children, so a child that is reaped meanwhile may be missed this once, but is never
    /// counted in both.
    ///
    /// Returns those that are gone. They are left alive in the tree, because what they did last
    /// may still be among the records that wait.
    pub(crate) fn look(&mut self, tree: &mut Tree, now: Nanos) -> Vec<TaskId> {
        let (own, mut gone) = (std::process::id(), Vec::new());
        if self.searching {
            self.search(tree, own, &[own]);
        }
        self.proc.begin_look(self.descriptors);
        let mut next = ROOT;
        while let Some(process) = tree.processes.next_to_read(next, process_cpu) {
            let id = process.record.id;
            next = id + 1;
            let is_there = match process_cpu(process.record.pid) {
                None => false,
                Some(cpu) => process.watch.cpu == Some(cpu) || self.look_at(tree, id, cpu, now),
            };
            gone.extend((!is_there).then_some(id));
        }
        self.proc.end_look();
        gone
    }

    /// False if another process has its pid.
    fn look_at(&mut self, tree: &mut Tree, id: TaskId, cpu: Nanos, now: Nanos) -> bool {
        let process = tree.get(id);
        let pid = process.record.pid;
        let Some(stat) = self.proc.stat(pid) else {
            process.series.values.raise(Metric::CPU, cpu);
            return true;
        };
        // If the record of its exit was lost, its pid may have been reused before it was ever read.
        let is_younger = self.searching
            && process.watch.start_ticks.is_none()
            && self.started(&stat) > process.record.started + START_ERROR;
        if is_younger || *process.watch.start_ticks.get_or_insert(stat.starttime) != stat.starttime
        {
            // Its parent has been read already, and may not move again.
            if self.searching
                && (stat.ppid as Pid == std::process::id() || tree.knows_process(stat.ppid as Pid))
            {
                self.add(tree, &stat);
            }
            return false;
        }
        if self.searching || process.record.command.is_none() {
            process.record.command = self.proc.command(pid).or(process.record.command.take());
        }
        if self.searching {
            let tids = if stat.num_threads > 1 { self.proc.threads(pid) } else { vec![pid] };
            self.match_threads(tree, id, &tids, now);
            self.search(tree, pid, &tids);
        }
        tree.rename(pid, stat.comm.clone());
        self.read(tree.get(id), &stat, cpu);
        true
    }

    /// Each thread has its own list of children.
    fn search(&self, tree: &mut Tree, pid: Pid, tids: &[Pid]) {
        for child in tids.iter().flat_map(|&tid| self.proc.children(pid, tid)) {
            if !tree.knows_process(child)
                && !self.strangers.contains(&child)
                && let Some(stat) = self.proc.stat(child)
                && !is_dead(&stat)
            {
                self.add(tree, &stat);
            }
        }
    }

    pub(crate) fn add(&self, tree: &mut Tree, stat: &Stat) {
        let pid = stat.pid as Pid;
        tree.discover(pid, stat.ppid as Pid, self.started(stat));
        tree.rename(pid, stat.comm.clone());
    }

    pub(crate) fn started(&self, stat: &Stat) -> Nanos {
        self.clock.of_start(proc::ticks(stat.starttime))
    }

    fn match_threads(&self, tree: &mut Tree, id: TaskId, tids: &[Pid], now: Nanos) {
        let pid = tree.get(id).record.pid;
        for &tid in tids.iter().filter(|&&tid| tid != pid) {
            if !tree.knows_thread(tid)
                && let Some(thread) = self.proc.thread(pid, tid)
            {
                tree.add_thread(pid, tid, self.started(&thread.stat));
            }
        }
        let (process, listed) = (tree.get(id), tids.iter().collect::<HashSet<_>>());
        let gone = process.threads.values().filter(|thread| !listed.contains(&thread.record.tid));
        for thread in gone.map(|thread| thread.record.id).collect::<Vec<_>>() {
            process.end_thread(thread, now);
        }
    }

    /// Takes in all that `/proc` has on a process, alive or a zombie. True if that included its I/O.
    pub(crate) fn read(&mut self, process: &mut Process, stat: &Stat, cpu: Nanos) -> bool {
        let pid = process.record.pid;
        self.saw_sigchld_ignored |= stat.sigignore & 1 << (libc::SIGCHLD - 1) != 0;
        self.open_files(process);
        process.watch.cpu = Some(cpu);
        let all_io = process.watch.all_io().or_else(|| proc::io(&self.proc.open(pid, "io")?));
        // Reaping adds a child's I/O to the process's file, but not to any thread's.
        let childless = stat.cminflt == 0;
        let mut values = proc::own_counters(stat);
        values.extend([
            (Metric::CPU, cpu),
            (Metric::STATE, stat.state as i64),
            (Metric::LIVE_THREADS, process.live_threads as i64),
        ]);
        values.update(all_io.as_ref().filter(|_| childless).unwrap_or(&Values::default()));
        let threads_had_io =
            self.read_threads(process, process.record.threaded || !childless, is_dead(stat));
        if process.record.threaded {
            let states = process
                .threads
                .values()
                .filter(|thread| thread.is_alive())
                .filter_map(|thread| thread.series.values.get(Metric::STATE));
            values.extend(
                states
                    .min_by_key(|&state| {
                        b"RDTtS"
                            .iter()
                            .position(|&letter| i64::from(letter) == state)
                            .unwrap_or(usize::MAX)
                    })
                    .map(|state| (Metric::STATE, state)),
            );
        }
        if let Some(resident) = process.watch.memory.resident {
            values.extend([(Metric::RSS, resident.rss), (Metric::PEAK_MEMORY, resident.peak)]);
        }
        process.watch.memory.note(stat.minflt, stat.flags & PF_FORKNOEXEC != 0);
        process.series.values.update(&values);
        process.threads_changed = true;
        process.add_up();

        let mut with_reaped = Values::default();
        if !is_dead(stat) {
            with_reaped = proc::reaped_counters(stat);
            with_reaped.add_counters(&process.series.values);
            with_reaped.update(all_io.as_ref().unwrap_or(&Values::default()));
        }
        process.watch.with_reaped = with_reaped;
        all_io.is_some() && (childless || (threads_had_io && !process.record.threaded))
    }

    fn read_threads(&self, process: &mut Process, with_io: bool, dead: bool) -> bool {
        let Process { record, threads, watch, .. } = process;
        let pid = record.pid;
        if watch.memory.check_borrowing(
            pid,
            record.ppid,
            self.clock.now() - record.started < VFORK_TIME,
        ) {
            watch.read_again();
        }
        let (mut resident, mut had_io) = (None, true);
        // Of a zombie, only the main thread is left to read.
        for thread in threads
            .values_mut()
            .filter(|thread| if dead { thread.record.tid == pid } else { thread.is_alive() })
        {
            let tid = thread.record.tid;
            let mut values = self.proc.schedule(pid, tid);
            let cpu = values.get(Metric::CPU);
            let idle = std::mem::replace(&mut thread.cpu_when_read, cpu) == cpu && cpu.is_some();
            if idle && resident.is_some() {
                continue;
            }
            let (more, memory) = if record.threaded {
                let Some(mut reading) = self.proc.thread(pid, tid) else { continue };
                reading.values.set(Metric::STATE, reading.stat.state as i64);
                thread.record.name = reading.stat.comm;
                (reading.values, reading.resident)
            } else {
                self.proc.status(pid, tid).unwrap_or_default()
            };
            resident = resident.or(memory.map(|memory| (tid, memory)));
            if with_io {
                let io = match watch.main_thread_io.as_ref().filter(|_| tid == pid) {
                    Some(kept) => proc::io(&kept.file),
                    None => self.proc.open_thread_io(pid, tid).and_then(|file| proc::io(&file)),
                };
                had_io &= io.is_some();
                values.update(&io.unwrap_or_default());
            }
            values.update(&more);
            values.update(&thread.counters.read());
            thread.series.values.update(&values);
        }
        watch.memory.set_resident(resident);
        had_io
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_is_younger_than_its_record_is_another() {
        let mut child =
            std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let (clock, pid) = (Clock::start(), child.id());
        let is_gone = |recorded| {
            let mut tree = Tree::new(std::process::id(), pid, vec!["earlier".into()], recorded);
            Sampler::new(Proc::at("/proc"), clock, pid, true)
                .look(&mut tree, clock.now())
                .contains(&ROOT)
        };
        assert_eq!([clock.now(), clock.now() - 60_000 * MILLISECOND].map(is_gone), [false, true]);
        child.wait().unwrap();
    }
}
