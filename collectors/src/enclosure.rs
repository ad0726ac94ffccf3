//! A cgroup of a unit's own, which holds it to a limit on memory.
//!
//! In version 1 it is made below the supervisor's. Version 2 has controllers only below a cgroup with
//! no processes, so there it is made beside a supervisor that was started in a leaf of a known name.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Pid;
use crate::cgroup::{number, oom_kills, own_memory_cgroup};

/// systemd starts a service in it when given `DelegateSubgroup=xjob-agent`.
const LEAF: &str = "xjob-agent";

/// A cgroup is full if this much more does not fit.
const LARGEST_CHARGE: i64 = 2 << 20;

pub struct Enclosure(PathBuf);

fn folder(name: &str) -> Option<PathBuf> {
    let own = own_memory_cgroup()?;
    let beside = own.ends_with(LEAF) && own.join("cgroup.controllers").exists();
    Some(if beside { own.with_file_name(name) } else { own.join(name) })
}

impl Enclosure {
    /// Moves the process into it. `None` where that is not allowed.
    pub fn around(pid: Pid, name: &str, memory_bytes: i64) -> Option<Self> {
        let folder = folder(name)?;
        let write = |path: &Path, text: &str| {
            fs::File::options()
                .write(true)
                .open(path)
                .and_then(|mut file| std::io::Write::write_all(&mut file, text.as_bytes()))
                .ok()
        };
        if folder.with_file_name(LEAF).exists() {
            write(&folder.with_file_name("cgroup.subtree_control"), "+memory");
        }
        fs::create_dir(&folder).ok()?;
        let enclosure = Self(folder);
        let (set, limit) =
            (|file, text: &str| write(&enclosure.0.join(file), text), memory_bytes.to_string());
        set("memory.max", &limit).or_else(|| set("memory.limit_in_bytes", &limit))?;
        // Past its limit a unit is to end, not to crawl through swap.
        set("memory.swap.max", "0").or_else(|| set("memory.memsw.limit_in_bytes", &limit));
        set("cgroup.procs", &pid.to_string())?;
        Some(enclosure)
    }

    /// One that another process has made.
    pub fn named(name: &str) -> Option<Self> {
        folder(name).map(Self)
    }

    /// For its own limit. The kernel also counts kills for an ancestor's, and for the machine's.
    pub fn has_killed(&self) -> bool {
        let read = |file, key| number(&self.0, file, key);
        match read("memory.events", "oom ") {
            Some(times_full) => times_full > 0 && oom_kills(&self.0) > Some(0),
            // Version 1 counts a kill only in the victim's own cgroup.
            None => {
                read("memory.max_usage_in_bytes", "").map(|peak| peak + LARGEST_CHARGE)
                    >= read("memory.limit_in_bytes", "")
                    && subtree(&self.0).iter().any(|folder| oom_kills(folder) > Some(0))
            }
        }
    }
}

/// With the cgroups that the job has made below it, each before its parent.
fn subtree(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    below.flat_map(|entry| subtree(&entry.path())).chain([folder.to_owned()]).collect()
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        subtree(&self.0).iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}
