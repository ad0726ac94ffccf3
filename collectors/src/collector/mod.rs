//! Follows one unit: decides when the sources are read, and feeds the tree from them.

mod children;
mod lookup;
mod signals;
mod totals;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{UsageWho, getrusage};
use xjob_schemas::{
    Exit, Leftover, MILLISECOND, Nanos, ProcessRecord, Readings, TaskId, Tracking, Values,
};

pub use signals::pidfd;

use crate::change::Change;
use crate::clock::process_cpu;
use crate::gpu::Gpus;
use crate::memory::Memory;
use crate::proc::{PF_EXITING, Proc};
use crate::sampler::{Sampler, is_dead};
use crate::sources::{Lineage, Options, Sources, Spares};
use crate::tree::{Process, ROOT, Tree};
use crate::{Clock, Pid};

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
/// They have a batch system's daemon start the tasks, which so are not their descendants.
const TASK_STARTERS: [&str; 4] = ["srun", "qrsh", "pbsdsh", "blaunch"];
/// The command of xjob's that follows such a task.
pub const TASK_SUPERVISOR: &str = "step-task";
const FAR_TASKS: &str = "tasks that srun, qrsh, pbsdsh or blaunch started may be in no total; to measure \
    them, submit their command itself with --ranks or --nodes, or use `srun xjob run -- COMMAND`";

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// Of the unit's first process: it was stopped, it went on, it ended.
    Stopped,
    Continued,
    Ended(Exit),
    /// A child that is not of the unit has ended.
    Stranger(Pid, Exit),
    /// No process of the unit is left.
    Empty,
    /// From now on, processes or their costs may be missed, for this reason.
    Caveat(&'static str),
}

pub struct Collector {
    clock: Clock,
    /// The first process, while it is a child that has not been reaped.
    root: Option<Pid>,
    tree: Tree,
    sources: Sources,
    sampler: Sampler,
    memory: Memory,
    gpus: Option<Gpus>,
    /// What `wait4` has returned, added up.
    reaped: Values,
    /// A child keeps the peak of the supervisor that it was forked from, up to this.
    inherited_peak: i64,
    totals: Values,
    /// The sum of the processes' own CPU time at the last sample.
    own_cpu: Option<Nanos>,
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

/// Whether its tasks are followed, if it starts any.
fn follows_tasks(process: &ProcessRecord) -> Option<bool> {
    let is_followed = || process.command.iter().flatten().any(|word| word == TASK_SUPERVISOR);
    TASK_STARTERS.contains(&process.name.as_str()).then(is_followed)
}

impl Collector {
    /// Starts to follow `root`, a child that is held before its `exec` of `command`.
    /// This process must be a subreaper. Adds to `warnings` what cannot be done as asked.
    pub fn attach(
        root: Pid,
        command: Vec<String>,
        options: Options,
        clock: Clock,
        spares: Spares,
        warnings: &mut Vec<String>,
    ) -> Self {
        let (own, started) = (std::process::id(), clock.now());
        let mounted = Proc::mounted();
        if mounted.is_none() {
            warnings.push(
                "/proc is missing or shows another pid namespace, so little can be measured".into(),
            );
        }
        let sources = Sources::open(root, options, mounted.is_some(), spares, warnings);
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
            gpus: Gpus::open(),
            reaped: Values::default(),
            inherited_peak,
            totals: Values::default(),
            own_cpu: None,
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

    /// They are of use only if no process of the unit is left.
    pub fn into_spares(self) -> Spares {
        // A ring that has overflowed would tell the next unit so.
        if self.lost == 0 { self.sources.close() } else { Spares::default() }
    }

    /// The first process will run this program, which is xjob, before or beside the unit's command.
    pub fn hide_wrapper(&mut self, program: &str) {
        self.tree.hide_wrapper(program);
    }

    /// Dates the first process from now, when it is about to be let go.
    pub fn begin(&mut self) -> Nanos {
        let (now, root) = (self.clock.now(), self.tree.get(ROOT));
        root.record.started = now;
        root.threads.values_mut().for_each(|thread| thread.record.started = now);
        now
    }

    /// For a first process that has shared this one's memory until now, and so has its peak.
    pub fn note_own_peak(&mut self) {
        self.inherited_peak =
            getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() << 10);
    }

    /// Instead of [`Self::begin`], for a first process that was running already, and is not a child.
    /// Returns when it started.
    pub fn adopt(&mut self) -> Nanos {
        self.root = None;
        let root = self.tree.get(ROOT);
        if let Some(stat) = self.sampler.proc.stat(root.record.pid) {
            let started = self.sampler.started(&stat);
            (root.record.started, root.record.ppid) = (started, stat.ppid as Pid);
            root.threads.values_mut().for_each(|thread| thread.record.started = started);
        }
        root.record.started
    }

    pub fn tracking(&self) -> Tracking {
        if self.sampler.searching { Tracking::Sampled } else { Tracking::Exact }
    }

    /// The kernel interfaces in use.
    pub fn sources(&self) -> Vec<String> {
        self.sources.names()
    }

    /// Sleeps until `until`, until one of `also` is readable, or until there are events to follow.
    pub fn sleep(&mut self, also: &[BorrowedFd], until: Nanos) {
        let watched = if self.paused_until.is_some() || self.hung_up {
            Vec::new()
        } else {
            self.sources.fds()
        };
        let mut fds: Vec<_> = watched
            .iter()
            .chain(also)
            .copied()
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let now = self.clock.now();
        let unasked = matches!(self.sources.lineage, Lineage::Perf(_))
            .then(|| now + BUSY_PAUSE.max((now - self.last_change) / QUIET_DIVISOR));
        let wait = self.paused_until.or(unasked).unwrap_or(until).min(until) - now;
        let _ = ppoll(&mut fds, Some(Duration::from_nanos(wait.max(0) as u64).into()), None);
        self.hung_up |= fds[..watched.len()]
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
        let is_ours = |(_, change): &(Nanos, Change)| !matches!(change, Change::Fork { pid, .. } if self.sampler.strangers.contains(pid));
        let ours = changes
            .into_iter()
            .filter(is_ours)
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

    fn look(&mut self, now: Nanos) {
        let gone = self.sampler.look(&mut self.tree, now);
        if !gone.is_empty() {
            // All that they did is on record by now, and counts only while they are alive.
            self.drain();
            gone.into_iter().for_each(|id| self.tree.get(id).end(now));
        }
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

    fn caveat(&mut self, reason: &'static str) {
        if !self.caveats.contains(&reason) {
            self.caveats.push(reason);
            self.notices.push(Notice::Caveat(reason));
        }
    }

    /// Stops relying on events.
    fn degrade(&mut self, reason: &'static str) {
        self.caveat(reason);
        if !std::mem::replace(&mut self.sampler.searching, true) {
            self.tree.processes.wake_all().for_each(|process| process.watch.read_again());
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
        if self.tree.processes.count_threads() * counters.metrics().count()
            <= self.sampler.descriptors
        {
            for (process, thread) in new {
                let thread = self
                    .tree
                    .processes
                    .get_mut(process)
                    .and_then(|process| process.threads.get_mut(&thread));
                if let Some(thread) = thread.filter(|thread| thread.is_alive()) {
                    thread.counters = counters.attach(thread.record.tid);
                }
            }
        }
    }

    /// Whether tasks have started, changed or ended that [`Self::flush`] has not given out.
    pub fn has_changes(&self) -> bool {
        self.changed
    }

    /// The records and samples since the last call. `last` holds nothing back. Otherwise no process is
    /// forgotten that ended after `heard`, as the caller may have yet to read what it pushed.
    pub fn flush(&mut self, last: bool, heard: Nanos) -> Vec<Readings> {
        if last {
            self.confirm_exits();
        }
        let starts_far_tasks = |process: &ProcessRecord| follows_tasks(process) == Some(false);
        // A young one may be about to become one that has its tasks followed.
        let is_old = |it: &&Process| it.is_alive() && it.record.started < heard - LINGER;
        let lives =
            self.tree.processes.awake().filter(is_old).any(|it| starts_far_tasks(&it.record));
        let readings = self.tree.flush(if last { Nanos::MAX } else { heard - LINGER });
        self.changed = self.tree.lingers();
        let mut records = readings.iter().flat_map(|it| &it.processes);
        if lives || records.any(|it| it.ended.is_some() && starts_far_tasks(it)) {
            self.caveat(FAR_TASKS);
        }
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
            .processes
            .alive()
            .into_iter()
            .filter(running)
            .map(|process| Leftover { pid: process.record.pid, name: process.record.name.clone() })
            .collect()
    }
}
