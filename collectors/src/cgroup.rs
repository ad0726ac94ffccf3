//! The limits of the cgroups that enclose a process, and what they have done. Read-only.
//!
//! A machine can have each controller in either version of cgroups, and a limit on any ancestor.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, MountInfos};
use procfs::{FromBufRead, ProcessCGroups};
use xjob_schemas::{CgroupReport, Nanos};

use crate::proc::field;
use crate::recent::Recent;

/// Version 1 writes "no limit" as a number near 2^63.
const UNLIMITED: i64 = 1 << 62;

#[derive(Clone, Debug, Default)]
pub struct Cgroup {
    pub memory_limit_bytes: Option<i64>,
    pub cpu_limit_cores: Option<f64>,
    /// The nearest cgroup with the memory controller: it counts kills whichever limit caused them.
    memory: Option<PathBuf>,
    /// The cgroup with the lowest CPU limit.
    cpu: Option<PathBuf>,
    at_start: CgroupReport,
}

impl Cgroup {
    pub fn of(pid: u32) -> Self {
        let (memberships, mounts) = lists(&pid.to_string());
        Self::from_lists(&memberships, &mounts)
    }

    /// For a child that is still where this process is. A run of short units shares one look-up.
    pub fn own() -> Self {
        static FOUND: Recent<Cgroup> = Recent::new();
        FOUND.get(|| Self::of(std::process::id())).starting_now()
    }

    fn starting_now(mut self) -> Self {
        self.at_start = CgroupReport::default();
        Self { at_start: self.since_start(), ..self }
    }

    fn from_lists(memberships: &str, mounts: &str) -> Self {
        let Some((memberships, mounts)) = parse(memberships, mounts) else {
            return Self::default();
        };
        let (memory, cpu) =
            (lineage(&memberships, &mounts, "memory"), lineage(&memberships, &mounts, "cpu"));
        let cpu = cpu
            .into_iter()
            .filter_map(|folder| Some((cpu_limit(&folder)?, folder)))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let cgroup = Self {
            memory_limit_bytes: memory.iter().filter_map(|folder| memory_limit(folder)).min(),
            memory: memory.into_iter().find(|folder| oom_kills(folder).is_some()),
            cpu_limit_cores: cpu.as_ref().map(|&(cores, _)| cores),
            cpu: cpu.map(|(_, folder)| folder),
            at_start: CgroupReport::default(),
        };
        cgroup.starting_now()
    }

    pub fn since_start(&self) -> CgroupReport {
        let since = |now: Option<i64>, then: Option<i64>| Some(now? - then.unwrap_or(0));
        CgroupReport {
            throttled: since(self.cpu.as_deref().and_then(throttled), self.at_start.throttled),
            oom_kills: since(self.memory.as_deref().and_then(oom_kills), self.at_start.oom_kills),
        }
    }
}

fn lists(pid: &str) -> (String, String) {
    let read =
        |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    (read(&format!("/proc/{pid}/cgroup")), read("/proc/self/mountinfo"))
}

fn parse(memberships: &str, mounts: &str) -> Option<(ProcessCGroups, MountInfos)> {
    let mounts: String = mounts
        .lines()
        .filter(|line| line.contains(" - cgroup"))
        .flat_map(|line| [line, "\n"])
        .collect();
    ProcessCGroups::from_buf_read(memberships.as_bytes())
        .ok()
        .zip(MountInfos::from_buf_read(mounts.as_bytes()).ok())
}

pub(crate) fn own_memory_cgroup() -> Option<PathBuf> {
    let (memberships, mounts) = lists("self");
    let (memberships, mounts) = parse(&memberships, &mounts)?;
    lineage(&memberships, &mounts, "memory").into_iter().next()
}

/// The folders of our cgroup for a controller and of its ancestors, the nearest first.
fn lineage(memberships: &ProcessCGroups, mounts: &MountInfos, controller: &str) -> Vec<PathBuf> {
    let version_1 =
        memberships.0.iter().find(|group| group.controllers.iter().any(|name| name == controller));
    let Some(group) = version_1.or_else(|| memberships.0.iter().find(|group| group.hierarchy == 0))
    else {
        return Vec::new();
    };
    let serves = |mount: &&MountInfo| {
        if version_1.is_some() {
            mount.super_options.contains_key(controller)
        } else {
            mount.fs_type == "cgroup2"
        }
    };
    let folders = |mount: &MountInfo| {
        // systemd's names have backslashes, which only the list of mounts escapes.
        let root = mount.root.replace(r"\040", " ").replace(r"\134", r"\");
        let inside = Path::new(&group.pathname).strip_prefix(root).ok()?;
        Some(inside.ancestors().map(|ancestor| mount.mount_point.join(ancestor)).collect())
    };
    mounts.iter().filter(serves).find_map(folders).unwrap_or_default()
}

pub(crate) fn number(folder: &Path, file: &str, key: &str) -> Option<i64> {
    field(&fs::read(folder.join(file)).ok()?, key)
}

fn memory_limit(folder: &Path) -> Option<i64> {
    number(folder, "memory.max", "")
        .or_else(|| number(folder, "memory.limit_in_bytes", ""))
        .filter(|&limit| limit < UNLIMITED)
}

fn cpu_limit(folder: &Path) -> Option<f64> {
    let (quota, period) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(text) => text
            .trim()
            .split_once(' ')
            .and_then(|(quota, period)| Some((quota.parse().ok()?, period.parse().ok()?)))?,
        Err(_) => (
            number(folder, "cpu.cfs_quota_us", "").filter(|&quota| quota > 0)?,
            number(folder, "cpu.cfs_period_us", "")?,
        ),
    };
    Some(quota as f64 / period as f64)
}

pub(crate) fn oom_kills(folder: &Path) -> Option<i64> {
    number(folder, "memory.events", "oom_kill ")
        .or_else(|| number(folder, "memory.oom_control", "oom_kill "))
}

fn throttled(folder: &Path) -> Option<Nanos> {
    number(folder, "cpu.stat", "throttled_usec ")
        .map(|micros| micros * 1000)
        .or_else(|| number(folder, "cpu.stat", "throttled_time "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The scenarios use real cgroups, of whichever version the machine has.
    #[test]
    fn version_2_gives_the_lowest_limits_and_only_what_happened_since() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        let write = |file: &str, text: &str| fs::write(root.path().join(file), text).unwrap();
        write("job/memory.max", "1048576\n");
        write("job/step/memory.max", "max\n");
        write("job/step/memory.events", "oom 4\noom_kill 2\noom_group_kill 9\n");
        write("job/cpu.max", "50000 100000\n");
        write("job/step/cpu.max", "max 100000\n");
        write("job/cpu.stat", "nr_throttled 1\nthrottled_usec 10\n");
        let mounts =
            format!("30 20 0:26 /a\\134x2db {} rw - cgroup2 cgroup2 rw\n", root.path().display());
        let cgroup = Cgroup::from_lists("0::/a\\x2db/job/step\n", &mounts);
        assert_eq!((cgroup.memory_limit_bytes, cgroup.cpu_limit_cores), (Some(1 << 20), Some(0.5)));
        write("job/step/memory.events", "oom 4\noom_kill 3\n");
        write("job/cpu.stat", "throttled_usec 17\n");
        assert_eq!(
            cgroup.since_start(),
            CgroupReport { throttled: Some(7000), oom_kills: Some(1) }
        );
    }
}
