//! Tries each source, and says what stands in the way of those that do not work.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use xjob_schemas::{Metric, Tracking};

use crate::netlink::Netlink;
use crate::perf::{JobCounters, SideBand};
use crate::proc::{Proc, field};

#[derive(serde::Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
    /// What would allow more.
    pub advice: Option<String>,
}

impl Check {
    pub fn passed(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, ok: true, detail: detail.into(), advice: None }
    }

    pub fn failed(name: &'static str, detail: impl ToString, advice: impl Into<String>) -> Self {
        Self { name, ok: false, detail: detail.to_string(), advice: Some(advice.into()) }
    }
}

pub struct Probe {
    /// What `--tracker auto` gets here.
    pub tracking: Tracking,
    pub checks: Vec<Check>,
}

impl Probe {
    pub fn run() -> Self {
        let (own, spare) = (std::process::id(), &mut Default::default());
        let counters = JobCounters::open(own, false, spare)
            .and_then(|counters| SideBand::open(own, spare).map(|_| counters));
        let perf = match &counters {
            Ok(_) => Check::passed("perf", "every process and thread, with its CPU time"),
            Err(error) => Check::failed(
                "perf",
                error,
                perf_advice(setting("kernel/perf_event_paranoid"), is_filtered()),
            ),
        };
        let hardware = match counters
            .map(|counters| counters.metrics().any(|metric| metric == Metric::CYCLES))
        {
            Ok(true) => {
                Check::passed("hardware counters", "cycles, instructions, cache and branch misses")
            }
            Ok(false) => Check::failed(
                "hardware counters",
                "this machine has none",
                "in a virtual machine, the host can pass its PMU through",
            ),
            Err(_) => Check::failed("hardware counters", "they need perf", "allow perf, as above"),
        };
        let netlink = match Netlink::open() {
            Ok(_) => Check::passed(
                "connector and taskstats",
                "every process's exit code, I/O and peak memory",
            ),
            Err(error) => Check::failed(
                "connector and taskstats",
                error,
                "they need root (CAP_NET_ADMIN) outside a container; --tracker ptrace gives the same figures",
            ),
        };
        let tracking = if perf.ok || netlink.ok { Tracking::Exact } else { Tracking::Sampled };
        Self { tracking, checks: vec![perf, hardware, netlink, ptrace(), proc_files()] }
    }
}

fn setting(name: &str) -> Option<i64> {
    field(&fs::read(Path::new("/proc/sys").join(name)).ok()?, "")
}

fn is_filtered() -> bool {
    fs::read("/proc/self/status").is_ok_and(|status| field(&status, "Seccomp:") == Some(2))
}

fn perf_advice(paranoid: Option<i64>, filtered: bool) -> String {
    let filter =
        "a seccomp filter is on and may refuse perf_event_open: give Docker --cap-add PERFMON";
    let advice = match (paranoid, filtered) {
        (None, _) => "this kernel is built without perf events".to_owned(),
        (Some(level @ 3..), _) => {
            let also = if filtered { format!("; also, {filter}") } else { String::new() };
            format!(
                "kernel.perf_event_paranoid is {level}: as root, run `sysctl kernel.perf_event_paranoid=2`{also}"
            )
        }
        (Some(level), true) => {
            format!("kernel.perf_event_paranoid is {level}, which is enough, but {filter}")
        }
        (Some(level), false) => format!(
            "kernel.perf_event_paranoid is {level}, which is enough: check `ulimit -l` and any SELinux or AppArmor policy"
        ),
    };
    format!("{advice}; or use --tracker ptrace")
}

fn ptrace() -> Check {
    let seized = Command::new("/bin/sh").stdin(Stdio::piped()).spawn().and_then(|mut child| {
        let seized = crate::ptrace::try_on(child.id());
        child.kill()?;
        child.wait()?;
        seized
    });
    match (seized, setting("kernel/yama/ptrace_scope")) {
        (Ok(_), _) => Check::passed("ptrace", "exact tracking on request, with --tracker ptrace"),
        (Err(error), Some(scope @ 2..)) => Check::failed(
            "ptrace",
            error,
            format!("kernel.yama.ptrace_scope is {scope}, and must be at most 1"),
        ),
        (Err(error), _) => {
            Check::failed("ptrace", error, "a seccomp filter or another tracer is in the way")
        }
    }
}

fn proc_files() -> Check {
    if Proc::mounted().is_none() {
        return Check::failed(
            "/proc",
            "it is missing or shows another pid namespace",
            "mount it, as `unshare --mount-proc` does",
        );
    }
    let needs = [
        ("children", "CONFIG_PROC_CHILDREN"),
        ("schedstat", "CONFIG_SCHED_INFO"),
        ("io", "CONFIG_TASK_IO_ACCOUNTING"),
        ("smaps_rollup", "CONFIG_PROC_PAGE_MONITOR"),
    ];
    let (files, options): (Vec<_>, Vec<_>) = needs
        .into_iter()
        .filter(|(file, _)| !Path::new("/proc/thread-self").join(file).exists())
        .unzip();
    if files.is_empty() {
        Check::passed("/proc", "state, memory, I/O and waiting time of living processes")
    } else {
        Check::failed(
            "/proc",
            format!("it has no {}", files.join(", ")),
            format!("use a kernel built with {}", options.join(", ")),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::perf_advice;

    #[test]
    fn advice_names_what_is_in_the_way() {
        assert!(perf_advice(Some(4), false).contains("sysctl kernel.perf_event_paranoid=2"));
        assert!(!perf_advice(Some(4), false).contains("seccomp"));
        assert!(perf_advice(Some(2), true).contains("seccomp"));
        assert!(!perf_advice(Some(2), true).contains("sysctl"));
    }
}
