//! How much memory a unit holds: shared pages once, and no page cache.
//!
//! Only `smaps_rollup` says how pages are shared, and it walks the page tables under the
//! process's memory lock. So it is read in passes over the whole unit, within a CPU budget. A
//! pass counts only once it is complete, since a fork changes the share of every relative.
//! Between passes, a process's share follows its anonymous resident memory.

use xjob_schemas::{MILLISECOND, Metric, Nanos, SECOND, TaskId};

use crate::Pid;
use crate::clock::own_cpu;
use crate::proc::{Proc, Resident};
use crate::tree::Tree;

/// Passes may take this part of one core: a two-hundredth.
const BUDGET_DIVISOR: Nanos = 200;
/// How much unspent budget is saved up, and the most that one look spends.
const SAVINGS: Nanos = 50 * MILLISECOND;
/// Others can change an idle process's memory, by sharing it or by pushing it out.
const REFRESH: Nanos = 60 * SECOND;
/// One reading cannot be cut short, and past this size it would stall the process noticeably.
const LARGEST_WALKED: i64 = 16 << 30;

/// A process's part of the unit's memory, and its anonymous resident memory at that time.
#[derive(Clone, Copy)]
struct Base {
    share: i64,
    anonymous: i64,
}

#[derive(Default)]
pub(crate) struct Share {
    pub resident: Option<Resident>,
    /// A thread that has not let go of the memory.
    through: Pid,
    base: Option<Base>,
    /// From the pass that is under way.
    staged: Option<Base>,
    faults: u64,
    /// Since a pass last came to it.
    pub changed: bool,
    /// It has an address space of its own, unlike a child between `vfork` and `exec`.
    separate: bool,
    forked: bool,
}

impl Share {
    /// To be called before the memory is read: a child can stop borrowing, but never start.
    /// Where the kernel will not say, as in Docker, a `young` process is taken to borrow.
    pub(crate) fn check_borrowing(&mut self, pid: Pid, parent: Pid, young: bool) -> bool {
        const KCMP_VM: i32 = 1;
        if !self.separate {
            // SAFETY: kcmp takes no pointer for this kind of comparison.
            let order = unsafe { libc::syscall(libc::SYS_kcmp, pid, parent, KCMP_VM, 0, 0) };
            self.separate = order > 0 || (order < 0 && !young);
        }
        !self.separate
    }

    pub(crate) fn set_resident(&mut self, read: Option<(Pid, Resident)>) {
        let resident = read.map(|(_, resident)| resident).filter(|_| self.separate);
        self.changed |= self.resident != resident;
        (self.resident, self.through) = (resident, read.map_or(0, |(tid, _)| tid));
    }

    /// `forked`: it has not called `exec`, so it began by sharing all that it had.
    pub(crate) fn note(&mut self, faults: u64, forked: bool) {
        // Copying a shared page on a write is a fault that leaves the resident size as it was.
        self.changed |= std::mem::replace(&mut self.faults, faults) != faults;
        if std::mem::replace(&mut self.forked, forked) != forked {
            (self.base, self.staged) = (None, None);
        }
        if let Some(resident) = self.resident {
            self.base.get_or_insert(Base {
                share: 0,
                anonymous: if forked { resident.anonymous } else { 0 },
            });
        }
    }

    pub(crate) fn estimate(&self) -> Option<i64> {
        let (resident, base) = (self.resident?, self.base?);
        Some((base.share + resident.anonymous - base.anonymous).clamp(0, resident.rss))
    }
}

pub(crate) struct Memory {
    budget: Nanos,
    paid_until: Nanos,
    /// What is left of the pass that is under way, the next last.
    queue: Vec<TaskId>,
    last_pass: Nanos,
    processes_then: usize,
}

impl Memory {
    pub(crate) fn new(now: Nanos) -> Self {
        Self {
            budget: SAVINGS,
            paid_until: now,
            queue: Vec::new(),
            last_pass: now,
            processes_then: 0,
        }
    }

    /// Goes on with a pass, or begins one if it is due.
    pub(crate) fn measure(&mut self, tree: &mut Tree, proc: &Proc, now: Nanos) {
        self.budget = SAVINGS.min(self.budget + (now - self.paid_until) / BUDGET_DIVISOR);
        self.paid_until = now;
        let alive = tree.processes.count_alive();
        let due = alive != self.processes_then
            || now - self.last_pass > REFRESH
            || tree.processes.awake().any(|it| it.is_alive() && it.watch.memory.changed);
        if self.queue.is_empty() && self.budget > 0 && due {
            (self.last_pass, self.processes_then) = (now, alive);
            self.queue = tree.processes.alive().iter().rev().map(|it| it.record.id).collect();
        }
        if !self.queue.is_empty() {
            self.advance(tree, proc);
        }
    }

    /// A pass that has begun is finished on credit, which delays the next.
    fn advance(&mut self, tree: &mut Tree, proc: &Proc) {
        let began = own_cpu();
        while own_cpu() - began < SAVINGS
            && let Some(id) = self.queue.pop()
        {
            let Some(process) = tree.processes.get_mut(id).filter(|process| process.is_alive())
            else {
                continue;
            };
            let memory = &mut process.watch.memory;
            memory.changed = false;
            if let Some(resident) =
                memory.resident.as_mut().filter(|resident| resident.rss <= LARGEST_WALKED)
                && let Some(rollup) = proc.rollup(process.record.pid, memory.through)
            {
                (resident.rss, resident.anonymous) = (rollup.rss, rollup.anonymous);
                memory.staged = Some(Base { share: rollup.share, anonymous: rollup.anonymous });
                process.series.values.update(
                    &[
                        (Metric::RSS, rollup.rss),
                        (Metric::PSS, rollup.pss),
                        (Metric::PEAK_MEMORY, rollup.rss),
                    ]
                    .into(),
                );
            }
        }
        self.budget -= own_cpu() - began;
        if self.queue.is_empty() {
            for memory in tree.processes.wake_all().map(|process| &mut process.watch.memory) {
                memory.base = memory.staged.take().or(memory.base);
            }
        }
    }
}
