//! Jobs inside cgroups that the tests make, below the one that they run in.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::world::{Log, MIB, World, assert_within, skip, wait_for};

pub(crate) struct Cgroup {
    folder: PathBuf,
    version_1: bool,
}

impl Cgroup {
    /// `file` is one that the controller has in version 2. `None` without the right or the controller.
    pub(crate) fn new(controller: &str, file: &str) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let path_of = |wanted: &str| {
            let mut lines = memberships.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
            Some(
                lines.find(|fields| fields[1].split(',').any(|name| name == wanted))?[2]
                    .trim_start_matches('/')
                    .to_owned(),
            )
        };
        let (root, version_1) = (Path::new("/sys/fs/cgroup"), path_of(controller));
        let parent = version_1
            .as_ref()
            .map(|path| root.join(controller).join(path))
            .or_else(|| Some(root.join(path_of("")?)))?;
        let folder = tempfile::Builder::new().prefix("xjob-test-").tempdir_in(parent).ok()?.keep();
        let cgroup = Self { folder, version_1: version_1.is_some() };
        (cgroup.version_1 || cgroup.folder.join(file).exists()).then_some(cgroup)
    }

    pub(crate) fn write(&self, file: &str, value: impl ToString) {
        fs::write(self.folder.join(file), value.to_string()).unwrap();
    }

    pub(crate) fn cpu_seconds(&self) -> f64 {
        let (file, unit) = if self.version_1 { ("cpuacct.usage", 1e9) } else { ("cpu.stat", 1e6) };
        let text = fs::read_to_string(self.folder.join(file)).unwrap();
        text.split_whitespace().find_map(|word| word.parse::<f64>().ok()).unwrap() / unit
    }

    fn enter(&self) -> String {
        format!("echo $$ >{}/cgroup.procs", self.folder.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}

#[test]
fn a_memory_limit_and_its_kill_are_reported() {
    let Some(cgroup) =
        Cgroup::new("memory", "memory.max").or_else(|| skip("it needs a memory cgroup of its own"))
    else {
        return;
    };
    let [limit, swap] = if cgroup.version_1 {
        ["memory.limit_in_bytes", "memory.swappiness"]
    } else {
        ["memory.max", "memory.swap.max"]
    };
    cgroup.write(limit, 200 << 20);
    cgroup.write(swap, 0);
    let world = World::new(Log::Embedded);
    let ran = world.sh(&format!("{}; exec xjob run known shared 600 0", cgroup.enter()));
    assert_eq!(ran.code, Some(137));
    assert!(
        ran.err.contains("failed (oom)") && ran.err.contains("limit of 200.0 MiB"),
        "{}",
        ran.err
    );
    let job = world.last();
    assert_eq!(
        json!([job["reason"], job["signal"], job["units"][0]["cgroup"]["oom_kills"]]),
        json!(["oom", 9, 1])
    );
    assert_within(&job["totals"]["peak_memory_bytes"], 100.0 * MIB..210.0 * MIB);

    world.sh(&format!("{}; exec xjob run sh -c 'kill -9 $$'", cgroup.enter()));
    assert_eq!(world.last()["reason"], "signal", "an earlier job's kill is not this one's");
}

#[test]
fn a_cpu_limit_and_its_throttling_are_reported() {
    let Some(cgroup) =
        Cgroup::new("cpu", "cpu.max").or_else(|| skip("it needs a CPU cgroup of its own"))
    else {
        return;
    };
    cgroup.write(if cgroup.version_1 { "cpu.cfs_quota_us" } else { "cpu.max" }, 20_000);
    let world = World::new(Log::Embedded);
    let summary =
        world.sh(&format!("{}; exec xjob run known storm 1 300", cgroup.enter())).ok().err;
    assert!(summary.contains("limited to 0.20 cores, and was throttled for"), "{summary}");
    let job = world.last();
    assert_eq!(job["units"][0]["cgroup"]["cpu_limit_cores"], 0.2);
    assert_within(&job["units"][0]["cgroup"]["throttled_s"], 0.1..);
    assert_within(&job["totals"]["cpu_wait_s"], 0.1..);
}

#[test]
fn a_unit_is_ended_for_its_own_limit_and_not_for_an_ancestors() {
    let outer = Cgroup::new("memory", "memory.max").filter(|cgroup| cgroup.version_1);
    let Some(outer) = outer.or_else(|| skip("it needs a memory cgroup of version 1")) else {
        return;
    };
    outer.write("memory.swappiness", 0);
    let world = World::new(Log::Embedded);
    let submit = |flags: &str, script: &str| {
        world.sh(&format!(
            "{}; timeout 90 xjob submit --wait {flags} -- sh -c '{script}; sleep 1'",
            outer.enter()
        ));
        world.last()["reason"].clone()
    };
    let lower = format!("echo 400M > {}/memory.limit_in_bytes", outer.folder.display());
    assert_eq!(submit("--mem 1G", &format!("{lower} && known spike 600")), json!(null));
    assert_eq!(world.last()["units"][0]["cgroup"]["oom_kills"], 1);
    let below = format!(
        "set -- {}/xjob-$XJOB_JOB-0; mkdir $1/a && echo $$ > $1/a/cgroup.procs",
        outer.folder.display()
    );
    assert_eq!(submit("--mem 50M", &format!("{below} && known spike 100")), "oom");
    let is_left = || fs::read_to_string(outer.folder.join("cgroup.procs")).unwrap().is_empty();
    wait_for("the manager and the agent to leave", || is_left().then_some(()));
    assert!(fs::read_dir(&outer.folder).unwrap().all(|entry| !entry.unwrap().path().is_dir()));
}
