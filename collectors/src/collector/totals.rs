//! Takes a sample of a unit, and works out its totals.
//!
//! Each total has two lower bounds, and the greater is reported. One is the sum of every
//! process's own figures, which misses what was never read. The other is what `wait4` has
//! returned plus what the living have used and waited for, which misses the children of a parent
//! that ignores `SIGCHLD`.

use xjob_schemas::{Metric, Nanos, Values};

use super::Collector;
use crate::node;
use crate::recent::Recent;
use crate::sources::Lineage;
use crate::tree::Sums;

impl Collector {
    /// Reads every living process, and returns all that is known of the unit and its node.
    pub fn sample(&mut self, now: Nanos) -> Values {
        self.drain();
        self.look(now);
        if let Lineage::Netlink(netlink) = &mut self.sources.lineage {
            for exit in
                self.tree.unreported_exits().into_iter().filter_map(|tid| netlink.overdue_exit(tid))
            {
                self.tree.apply(now, exit);
            }
        }
        self.sampler.introduce(&mut self.tree);
        match self.sources.lineage {
            _ if !self.sampler.saw_sigchld_ignored => {}
            Lineage::None => self
                .caveat("a process ignored SIGCHLD, so what its children used may be in no total"),
            Lineage::Perf(_) => self.caveat(
                "a process ignored SIGCHLD, so its children's I/O and memory may be in no total",
            ),
            Lineage::Netlink(_) | Lineage::Ptrace(_) => {}
        }
        self.tree.reveal();
        self.memory.measure(&mut self.tree, &self.sampler.proc, now);
        let gpus = self.gpus.as_ref().map(|gpus| gpus.sample(&mut self.tree)).unwrap_or_default();
        let sums = self.tree.processes.sample(now);
        let memory = sums.memory();
        let Sums { mut own, with_reaped, processes, threads, .. } = sums;
        own.retain(|metric, _| !metric.is_perf());
        let mut waited = self.reaped.clone();
        waited.add_counters(&with_reaped);
        waited.retain(|metric, _| !metric.is_perf());
        let totals = &mut self.totals;
        let is_only_sample = processes == 0 && totals.get(Metric::CPU).is_none();
        waited.update(&own);
        fit_modes(&mut waited, totals);
        totals.update(&waited);
        // To read perf's counts the kernel visits every task, and they stand still while none runs.
        let cpu_before = std::mem::replace(&mut self.own_cpu, own.get(Metric::CPU));
        if self.sampler.searching || processes == 0 || cpu_before != self.own_cpu {
            totals.update(&self.sources.perf_totals());
        }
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
        values.update(&gpus);
        static NODE: Recent<Values> = Recent::new();
        values.update(&if is_only_sample { NODE.get(node::read) } else { node::read() });
        values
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
