//! Chooses the event sources that the machine allows, and merges their records in time order.

use std::os::fd::BorrowedFd;

use xjob_schemas::{Nanos, Tracker, Values};

use crate::change::{Change, Changes};
use crate::netlink::Netlink;
use crate::perf::{JobCounters, SideBand, SpareRings};
use crate::ptrace::Ptrace;
use crate::{Clock, Pid};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub tracker: Tracker,
    /// Keep perf counters for each process and thread, not only for the unit.
    pub process_counters: bool,
}

/// Where forks, execs and exits come from. There is only ever one such source.
pub(crate) enum Lineage {
    Netlink(Netlink),
    Perf(SideBand),
    /// It reports through `wait`, not through [`Sources::drain`].
    Ptrace(Ptrace),
    None,
}

/// What a unit's sources leave to those of its supervisor's next unit, which then need not make it.
#[derive(Default)]
pub struct Spares {
    netlink: Option<Netlink>,
    rings: SpareRings,
}

impl Spares {
    /// For when no unit follows at once, as the sockets hear of every process on the machine.
    pub fn stop_listening(&mut self) {
        self.netlink = None;
    }
}

pub(crate) struct Sources {
    pub lineage: Lineage,
    pub counters: Option<JobCounters>,
    held: Changes,
}

impl Sources {
    /// Adds to `warnings` what was asked for and cannot be had.
    pub(crate) fn open(
        root: Pid,
        options: Options,
        has_proc: bool,
        Spares { netlink, mut rings }: Spares,
        warnings: &mut Vec<String>,
    ) -> Self {
        let counters = match options.tracker {
            Tracker::Poll => Err("--tracker poll does not use perf".to_owned()),
            _ => JobCounters::open(root, options.process_counters, &mut rings)
                .map_err(|error| format!("perf is refused ({error}); see `xjob doctor`")),
        };
        if let (Err(cause), true) = (&counters, options.process_counters) {
            warnings.push(format!("there will be no process counters: {cause}"));
        }
        let best = || {
            // perf's side band gives no CPU times, so it is no use without the counters.
            let perf = || {
                counters
                    .as_ref()
                    .ok()
                    .and_then(|_| SideBand::open(root, &mut rings).ok())
                    .map(Lineage::Perf)
            };
            let netlink = netlink.map(Netlink::emptied).or_else(|| Netlink::open().ok());
            netlink.map(Lineage::Netlink).or_else(perf).unwrap_or(Lineage::None)
        };
        let lineage = match options.tracker {
            Tracker::Auto => best(),
            Tracker::Poll => Lineage::None,
            Tracker::Ptrace => match if has_proc {
                Ptrace::seize(root)
            } else {
                Err(std::io::Error::other("it needs /proc"))
            } {
                Ok(ptrace) => Lineage::Ptrace(ptrace),
                Err(error) => {
                    warnings.push(format!(
                        "cannot use ptrace ({error}); tracking as with --tracker auto"
                    ));
                    best()
                }
            },
        };
        let mut counters = counters.ok();
        if let (Lineage::Perf(_), Some(counters)) = (&lineage, &mut counters) {
            counters.leave_faults_to_side_band();
        }
        Self { lineage, counters, held: Changes::default() }
    }

    pub(crate) fn close(self) -> Spares {
        let mut spares = Spares::default();
        self.counters.into_iter().for_each(|counters| counters.close(&mut spares.rings));
        match self.lineage {
            Lineage::Netlink(netlink) => spares.netlink = Some(netlink),
            Lineage::Perf(side_band) => side_band.close(&mut spares.rings),
            Lineage::Ptrace(_) | Lineage::None => {}
        }
        spares
    }

    pub(crate) fn perf_totals(&mut self) -> Values {
        let mut totals = self.counters.as_mut().map(JobCounters::totals).unwrap_or_default();
        if let Lineage::Perf(side_band) = &mut self.lineage {
            totals.update(&side_band.counts());
        }
        totals
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let lineage: &[&str] = match self.lineage {
            Lineage::Netlink(_) => &["connector", "taskstats"],
            Lineage::Ptrace(_) => &["ptrace"],
            Lineage::Perf(_) | Lineage::None => &[],
        };
        let perf = self.counters.as_ref().map(|_| "perf");
        lineage.iter().copied().chain(perf).chain(["proc"]).map(String::from).collect()
    }

    /// They become readable when there is something to drain.
    pub(crate) fn fds(&self) -> Vec<BorrowedFd<'_>> {
        match &self.lineage {
            Lineage::Netlink(netlink) => vec![netlink.fd()],
            Lineage::Perf(side_band) => side_band.fds().collect(),
            Lineage::Ptrace(_) | Lineage::None => Vec::new(),
        }
    }

    /// Returns the changes up to now, oldest first, and how many records were lost.
    ///
    /// Later ones are held for the next call. The record that caused one of them may have been
    /// written to a ring just after that ring was read.
    pub(crate) fn drain(&mut self, clock: &Clock) -> (Vec<(Nanos, Change)>, u64) {
        let now = clock.now();
        match &mut self.lineage {
            Lineage::Netlink(netlink) => netlink.drain(clock, &mut self.held),
            Lineage::Perf(side_band) => side_band.drain(clock, &mut self.held),
            Lineage::Ptrace(_) | Lineage::None => {}
        }
        if let Some(counters) = &mut self.counters {
            counters.drain(clock, &mut self.held);
        }
        let timed = &mut self.held.timed;
        timed.sort_by_key(|&(time, _)| time);
        let later = timed.split_off(timed.partition_point(|&(time, _)| time <= now));
        (std::mem::replace(timed, later), std::mem::take(&mut self.held.lost))
    }

    pub(crate) fn holds_changes(&self) -> bool {
        !self.held.timed.is_empty()
    }
}
