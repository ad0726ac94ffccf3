//! A cgroup of a unit's own, which holds it to a limit on memory.
//!
//! In version 1 it is made below the supervisor's. Version 2 has controllers only below a cgroup with
//! no processes, so there it is made beside a supervisor that was started in a leaf of a known name.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Pid;
use crate::cgroup::{oom_kills, own_memory_cgroup};

/// systemd starts a service in it when given `DelegateSubgroup=xjob-agent`.
const LEAF: &str = "xjob-agent";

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

    pub fn has_killed(&self) -> bool {
        oom_kills(&self.0) > Some(0)
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
