//! What this machine lets xjob see, whether the log works, and how to allow more.

use serde::Serialize;
use xjob_collectors::{Cgroup, Check, Probe};
use xjob_schemas::{JobId, Tracking};
use xjob_store::{Embedded, Engine, Error, Location, SOUND_NATS, SpoolName, is_dated_nats};

use crate::Catalog;

#[derive(Serialize)]
pub struct Diagnosis {
    /// What `xjob run` gets here by default.
    pub tracking: Tracking,
    /// Whether jobs can be recorded.
    pub ok: bool,
    pub checks: Vec<Check>,
    /// Of the enclosing cgroups.
    pub memory_limit_bytes: Option<i64>,
    pub cpu_limit_cores: Option<f64>,
}

pub fn diagnose(location: &Location) -> Diagnosis {
    let (Probe { tracking, mut checks }, cgroup) = (Probe::run(), Cgroup::of(std::process::id()));
    let storage = [log(location), spool(location)];
    let ok = storage.iter().all(|check| check.ok);
    checks.extend(storage);
    checks.extend(ok.then(|| unread_events(location)).flatten());
    Diagnosis {
        tracking,
        ok,
        checks,
        memory_limit_bytes: cgroup.memory_limit_bytes,
        cpu_limit_cores: cgroup.cpu_limit_cores,
    }
}

fn log(location: &Location) -> Check {
    let whole =
        if location.is_embedded() { Embedded::check(&location.companions()) } else { Ok(()) };
    let opened = whole.and_then(|()| location.open()).and_then(|log| log.append(&[]).map(|()| log));
    match opened.and_then(|log| Ok((log.engine(), log.caution()?))) {
        Ok((Engine { name, version }, caution)) => {
            let is_dated = name == "nats-server" && is_dated_nats(&version);
            let works = format!(
                "this version works; for a cluster of servers, or one that others share, use {SOUND_NATS} or later"
            );
            let advice = caution.or(is_dated.then_some(works));
            Check { advice, ..Check::passed("log", format!("{location} ({name} {version})")) }
        }
        Err(error @ Error::Damaged { .. }) => {
            Check::failed("log", error, "jobs of `run` go on, and their records wait")
        }
        Err(error) if location.is_embedded() => {
            Check::failed("log", error, "set XJOB_HOME to a folder that you can write")
        }
        Err(error) => Check::failed(
            "log",
            error,
            "check XJOB_URL and the server; unset XJOB_URL to use the embedded log",
        ),
    }
}

/// A server has its own index, which is not asked.
fn unread_events(location: &Location) -> Option<Check> {
    let log = location.server().is_none().then(|| location.open().ok())??;
    let skipped = Catalog::current(location, &*log).and_then(|it| it.skipped()).ok()?;
    let advice = "they are skipped, so some jobs may lack events";
    (skipped > 0)
        .then(|| Check::failed("events", format!("{skipped} in the log cannot be read"), advice))
}

fn spool(location: &Location) -> Check {
    let (spools, name) = (
        location.spools(),
        SpoolName { job: JobId::from_bits(0), unit: 0, writer: std::process::id().into() },
    );
    match (spools.create(name).and_then(|_held| spools.remove(name)), spools.abandoned().len()) {
        (Ok(()), 0) => Check::passed("spool", "nothing is waiting"),
        (Ok(()), waiting) => Check::passed(
            "spool",
            format!("{waiting} waiting in {}; `xjob ps` delivers them", spools.path().display()),
        ),
        (Err(error), _) => {
            Check::failed("spool", error, "set XJOB_HOME to a folder that you can write")
        }
    }
}
