//! What a process inherits that bounds it: its limits, its niceness and its CPUs.

use std::collections::BTreeMap;

use nix::sys::resource::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

/// Those that are about a job, and not about the machine or the account.
const LIMITS: [(&str, Resource); 7] = [
    ("as", Resource::RLIMIT_AS),
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("stack", Resource::RLIMIT_STACK),
];

fn limits(pick: fn((u64, u64)) -> u64) -> BTreeMap<String, u64> {
    LIMITS
        .iter()
        .filter_map(|&(name, limit)| Some((name.into(), pick(getrlimit(limit).ok()?))))
        .collect()
}

/// This process's, for a job that it submits.
pub fn soft_limits() -> BTreeMap<String, u64> {
    limits(|(soft, _)| soft)
}

/// A resource, its soft limit and its hard one.
pub(crate) type Limit = (Resource, u64, u64);

/// The changes that give a child these soft limits, as far as this process's hard ones allow.
pub(crate) fn soft_limits_from(wanted: &BTreeMap<String, u64>) -> Vec<Limit> {
    let change = |&(name, limit): &(&str, Resource)| {
        let (_, hard) = getrlimit(limit).ok()?;
        Some((limit, hard.min(*wanted.get(name)?), hard))
    };
    LIMITS.iter().filter_map(change).collect()
}

/// What no descendant can widen, or should.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bounds {
    hard: BTreeMap<String, u64>,
    nice: i32,
    cpus: u32,
}

impl Bounds {
    pub(crate) fn own() -> Self {
        // SAFETY: the set is plain bits, and as long as is said.
        let (nice, cpus) = unsafe {
            let mut cpus = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&cpus), &mut cpus);
            (libc::getpriority(libc::PRIO_PROCESS, 0), libc::CPU_COUNT(&cpus) as u32)
        };
        Self { hard: limits(|(_, hard)| hard), nice, cpus }
    }

    /// In words, where these would hold back a job of this process.
    pub(crate) fn tighter_than_own(&self) -> Vec<String> {
        let (own, soft) = (Self::own(), soft_limits());
        let limits = self.hard.iter().filter(|&(name, limit)| soft.get(name) > Some(limit));
        let nice = (self.nice > own.nice).then(|| format!("niceness {}", self.nice));
        let cpus = (self.cpus < own.cpus).then(|| format!("only {} of the CPUs", self.cpus));
        limits
            .map(|(name, limit)| format!("a {name} limit of {limit}"))
            .chain(nice)
            .chain(cpus)
            .collect()
    }
}
