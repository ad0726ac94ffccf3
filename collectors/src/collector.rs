//! Follows one unit: drives the sources and the sampler, reaps, and works out the unit's totals.
//!
//! Each total has two lower bounds, and the greater is reported. One is the sum of every
//! process's own figures, which misses what was never read. The other is what `wait4` has
//! returned plus what the living have used and waited for, which misses the children of a parent
//! that ignores `SIGCHLD`.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use xjob_schemas::{
    Exit, Leftover, MILLISECOND, Metric, Nanos, Readings, TaskId, Tracking, Values,
};

use crate::change::Change;
use crate::clock::process_cpu;
use crate::memory::Memory;
use crate::proc::{PF_EXITING, Proc};
use crate::sampler::{Sampler, is_dead};
use crate::sources::{Lineage, Options, Sources};
use crate::tree::{Process, ROOT, Tree};
use crate::wait::{self, News};
use crate::{Clock, Pid, node};

/// After finding records, the sources are left alone this long, so that a storm of forks wakes
/// the supervisor a hundred times a second and not for each one.
const BUSY_PAUSE: Nanos = 10 * MILLISECOND;
/// The same, when all that a machine-wide source had was about other jobs.
const FOREIGN_PAUSE: Nanos = 50 * MILLISECOND;
/// perf calls only once records have piled up, so it is also read unasked: after a pause that is
/// this part of the time since the last record. That finds most processes while they are alive.
const QUIET_DIVISOR: Nanos = 10;
/// How long an ended task waits for the last of its records.
const LINGER: Nanos = 200 * MILLISECOND;
/// How many children are served before the caller gets a turn.
const WAITS_PER_TURN: usize = 256;

const SET_UID: &str = "a set-uid program ran, and perf does not follow those";

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// Of the unit's first process: it was stopped, it went on, it ended.
    Stopped,
    Continued,
    Ended(Exit),
    /// No process of the unit is left.
    Empty,
    /// From now on, processes or their costs may be missed, for this reason.
    Caveat(&'static str),
}

pub struct Collector {
    clock: Clock,
    root: Option<Pid>,
    tree: Tree,
    sources: Sources,
    sampler: Sampler,
    memory: Memory,
    /// What `wait4` has returned, added up.
    reaped: Values,
    /// A child keeps the peak of the supervisor that it was forked from, up to this.
    inherited_peak: i64,
    totals: Values,
    lost: u64,
    /// Until then the sources are not watched; then they are read, whether or not they call.
    paused_until: Option<Nanos>,
    last_change: Nanos,
    /// perf has let go of every task, and its descriptors would wake us without end.
    hung_up: bool,
    in_doubt: Vec<TaskId>,
    changed: bool,
    caveats: Vec<&'static str>,
    notices: Vec<Notice>,
}

impl Collector {
    /// Starts to follow `root`, a child that is held before its `exec` of `command`.
    /// This process must be a subreaper. Adds to `warnings` what cannot be done as asked.
    pub fn attach(
        root: Pid,
        command: Vec<String>,
        options: Options,
        clock: Clock,
        warnings: &mut Vec<String>,
    ) -> Self {
        let (own, started) = (std::process::id(), clock.now());
        let mounted = Proc::mounted();
        if mounted.is_none() {
            warnings.push(
                "/proc is missing or shows another pid namespace, so little can be measured".into(),
            );
        }
        let sources = Sources::open(root, options, mounted.is_some(), warnings);
        let proc = mounted.unwrap_or_else(|| Proc::at("/dev/null"));
        let inherited_peak = proc
            .status(own, own)
            .and_then(|(_, resident)| resident)
            .map_or(0, |resident| resident.peak);
        let mut tree = Tree::new(own, root, command, started);
        tree.process_counters = options.process_counters;
        let sampler = Sampler::new(proc, clock, root, matches!(sources.lineage, Lineage::None));
        sampler.open_files(tree.get(ROOT));
        let mut collector = Self {
            clock,
            root: Some(root),
            tree,
            sources,
            sampler,
            memory: Memory::new(started),
            reaped: Values::default(),
            inherited_peak,
            totals: Values::default(),
            lost: 0,
            paused_until: None,
            last_change: started,
            hung_up: false,
            in_doubt: Vec::new(),
            changed: true,
            caveats: Vec::new(),
            notices: Vec::new(),
        };
        collector.attach_counters();
        collector
    }

    /// Dates the first process from now, when it is about to be let go.
    pub fn begin(&mut self) -> Nanos {
        let (now, root) = (self.clock.now(), self.tree.get(ROOT));
        root.record.started = now;
        root.threads.values_mut().for_each(|thread| thread.record.started = now);
        now
    }

    pub fn tracking(&self) -> Tracking {
        if self.sampler.searching { Tracking::Sampled } else { Tracking::Exact }
    }

    /// The kernel interfaces in use.
    pub fn sources(&self) -> Vec<String> {
        self.sources.names()
    }

    /// Sleeps until `until`, until `also` is readable, or until there are events to follow.
    pub fn sleep(&mut self, also: BorrowedFd, until: Nanos) {
        let watched = if self.paused_until.is_some() || self.hung_up {
            Vec::new()
        } else {
            self.sources.fds()
        };
        let mut fds: Vec<_> = watched
            .into_iter()
            .chain([also])
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let now = self.clock.now();
        let unasked = matches!(self.sources.lineage, Lineage::Perf(_))
            .then(|| now + BUSY_PAUSE.max((now - self.last_change) / QUIET_DIVISOR));
        let wait = self.paused_until.or(unasked).unwrap_or(until).min(until) - now;
        let _ = ppoll(&mut fds, Some(Duration::from_nanos(wait.max(0) as u64).into()), None);
        self.hung_up |= fds
            .iter()
            .any(|fd| fd.revents().is_some_and(|events| events.contains(PollFlags::POLLHUP)));
    }

    /// Takes in the events that have come, and reaps the children that have ended.
    pub fn follow(&mut self) -> Vec<Notice> {
        if self.paused_until.is_none_or(|until| self.clock.now() >= until) {
            self.drain();
            self.sampler.introduce(&mut self.tree);
            self.attach_counters();
        }
        if (0..WAITS_PER_TURN).all(|_| self.wait_once()) {
            self.paused_until = Some(self.clock.now());
        }
        std::mem::take(&mut self.notices)
    }

    fn drain(&mut self) {
        let (changes, lost) = self.sources.drain(&self.clock);
        let any = !changes.is_empty() || self.sources.holds_changes();
        let ours = changes
            .into_iter()
            .fold(false, |ours, (time, change)| self.tree.apply(time, change) | ours);
        if ours {
            (self.changed, self.last_change) = (true, self.clock.now());
        }
        self.lost += lost;
        if lost > 0 {
            self.degrade("the kernel dropped records that were not read in time");
        }
        self.confirm_exits();
        let pause = if ours || self.sources.holds_changes() { BUSY_PAUSE } else { FOREIGN_PAUSE };
        self.paused_until = any.then(|| self.clock.now() + pause);
    }

    /// perf reports an exit when it lets go of a process at a set-uid `exec`. A process that is
    /// still there gets one more turn, in which a fork may show that its pid was only reused.
    fn confirm_exits(&mut self) {
        for id in std::mem::take(&mut self.in_doubt) {
            if std::mem::take(&mut self.tree.get(id).in_doubt) {
                self.tree.revive(id);
                self.degrade(SET_UID);
            }
        }
        for id in std::mem::take(&mut self.tree.exited) {
            if let (Lineage::Perf(_), Some(pid)) =
                (&self.sources.lineage, self.tree.pid_held_by(id))
                && process_cpu(pid).is_some()
                && self.sampler.proc.stat(pid).is_some_and(|stat| stat.flags & PF_EXITING == 0)
            {
                self.tree.get(id).in_doubt = true;
                self.in_doubt.push(id);
            }
        }
    }

    fn degrade(&mut self, reason: &'static str) {
        if !self.caveats.contains(&reason) {
            self.caveats.push(reason);
            self.notices.push(Notice::Caveat(reason));
        }
        if !std::mem::replace(&mut self.sampler.searching, true) {
            self.tree.processes.values_mut().for_each(|process| process.watch.read_again());
        }
    }

    fn attach_counters(&mut self) {
        let new = std::mem::take(&mut self.tree.new_threads);
        let Some(counters) = self
            .sources
            .counters
            .as_ref()
            .filter(|_| self.tree.process_counters && !new.is_empty())
        else {
            return;
        };
        let threads: usize = self.tree.alive().map(|process| process.live_threads).sum();
        if threads * counters.metrics().count() <= self.sampler.descriptors {
            for (process, thread) in new {
                let thread = self
                    .tree
                    .processes
                    .get_mut(&process)
                    .and_then(|process| process.threads.get_mut(&thread));
                if let Some(thread) = thread.filter(|thread| thread.is_alive()) {
                    thread.counters = counters.attach(thread.record.tid);
                }
            }
        }
    }

    /// False if no child had news.
    fn wait_once(&mut self) -> bool {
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
        if self.sampler.strangers.remove(&pid) {
            return drop(wait::reap(pid));
        }
        self.drain();
        self.changed = true;
        let (now, stat, cpu) = (self.clock.now(), self.sampler.proc.stat(pid), process_cpu(pid));
        let known = self.tree.find(pid).map(|process| &process.record.name);
        match (&mut self.sources.lineage, &stat) {
            (Lineage::Ptrace(ptrace), _) => ptrace.forget(pid),
            // A new name without a record means that perf had let go.
            (Lineage::Perf(_), Some(stat)) if known.is_some_and(|name| *name != stat.comm) => {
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
        usage.retain(|metric, value| metric != Metric::PEAK_MEMORY || value > self.inherited_peak);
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

    /// Reads every living process, and returns all that is known of the unit and its node.
    pub fn sample(&mut self, now: Nanos) -> Values {
        self.drain();
        self.sampler.look(&mut self.tree, now);
        if let Lineage::Netlink(netlink) = &mut self.sources.lineage {
            for exit in
                self.tree.unreported_exits().into_iter().filter_map(|tid| netlink.overdue_exit(tid))
            {
                self.tree.apply(now, exit);
            }
        }
        self.sampler.introduce(&mut self.tree);
        if self.sampler.saw_sigchld_ignored && matches!(self.sources.lineage, Lineage::None) {
            self.degrade("a process ignored SIGCHLD, so what its children used may be in no total");
        }
        let memory = self.memory.measure(&mut self.tree, &self.sampler.proc, now);
        let mut own = self.tree.own_totals();
        own.retain(|metric, _| !metric.is_perf());
        let (mut waited, mut processes, mut threads) = (self.reaped.clone(), 0, 0);
        for process in self.tree.processes.values_mut().filter(|process| process.is_alive()) {
            waited.add_counters(&process.watch.with_reaped);
            (processes, threads) = (processes + 1, threads + process.live_threads as i64);
            process.sample(now);
        }
        waited.retain(|metric, _| !metric.is_perf());
        let totals = &mut self.totals;
        waited.update(&own);
        fit_modes(&mut waited, totals);
        totals.update(&waited);
        totals.update(&self.sources.perf_totals());
        memory.into_iter().for_each(|memory| totals.raise(Metric::PEAK_MEMORY, memory));
        let unattributed =
            totals.get(Metric::CPU).map(|cpu| cpu - own.get(Metric::CPU).unwrap_or(0));

        let mut values = totals.clone();
        values.extend(unattributed.map(|cpu| (Metric::UNATTRIBUTED_CPU, cpu)));
        values.extend(
            memory.or((processes == 0).then_some(0)).map(|memory| (Metric::MEMORY, memory)),
        );
        values.extend([
            (Metric::LIVE_PROCESSES, processes),
            (Metric::LIVE_THREADS, threads),
            (Metric::PROCESSES, self.tree.processes_ever),
            (Metric::THREADS, self.tree.threads_ever),
            (Metric::LOST_EVENTS, self.lost as i64),
        ]);
        values.update(&node::read());
        values
    }

    /// Whether tasks have started, changed or ended that [`Self::flush`] has not given out.
    pub fn has_changes(&self) -> bool {
        self.changed
    }

    /// The records and samples since the last call. `last` holds nothing back.
    pub fn flush(&mut self, last: bool) -> Vec<Readings> {
        if last {
            self.confirm_exits();
        }
        let readings = self.tree.flush(if last { Nanos::MAX } else { self.clock.now() - LINGER });
        self.changed = self.tree.lingers();
        readings
    }

    /// The caveats that [`Self::follow`] has not given out.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// The processes that were running at the last sample.
    pub fn alive(&self) -> Vec<Leftover> {
        let running = |process: &&Process| {
            !self.sampler.proc.stat(process.record.pid).is_some_and(|stat| is_dead(&stat))
        };
        self.tree
            .alive()
            .filter(running)
            .map(|process| Leftover { pid: process.record.pid, name: process.record.name.clone() })
            .collect()
    }

    /// Signals each process of the last sample, and never another that has been given its pid.
    pub fn signal_all(&self, signal: i32) {
        for process in self.tree.alive() {
            let pid = process.record.pid;
            // SAFETY: pidfd_open takes no pointer, and the descriptor has no other owner.
            let pidfd = unsafe {
                let fd = libc::syscall(libc::SYS_pidfd_open, pid, 0);
                (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as i32))
            };
            if let Some(pidfd) = pidfd
                && self.sampler.proc.stat(pid).map(|stat| stat.starttime)
                    == process.watch.start_ticks
            {
                // SAFETY: a null siginfo asks for the one that kill would send.
                unsafe {
                    libc::syscall(
                        libc::SYS_pidfd_send_signal,
                        pidfd.as_raw_fd(),
                        signal,
                        0_usize,
                        0,
                    )
                };
            }
        }
    }
}

/// User and system time are estimates from ticks, and the greater of two bounds of each can add up
/// to more than the CPU time. Then they keep their ratio, as far as they can without going back.
fn fit_modes(new: &mut Values, old: &Values) {
    let (Some(cpu), Some(user), Some(system)) = (
        new.get(Metric::CPU).max(old.get(Metric::CPU)),
        new.get(Metric::USER),
        new.get(Metric::SYSTEM),
    ) else {
        return;
    };
    let [old_user, old_system] =
        [Metric::USER, Metric::SYSTEM].map(|metric| old.get(metric).unwrap_or(0));
    let (user, system) = (user.max(old_user), system.max(old_system));
    if user + system > cpu {
        let share = (i128::from(cpu) * i128::from(system) / i128::from(user + system)) as Nanos;
        let system = share.min(cpu - old_user).max(old_system);
        new.extend([(Metric::USER, cpu - system), (Metric::SYSTEM, system)]);
    }
}
