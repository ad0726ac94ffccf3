//! What a machine is made of, and what it runs.

use std::fs;

use procfs::{CpuInfo, Current};

/// What cannot be read is `None`.
pub struct Platform {
    pub kernel: Option<String>,
    /// `NAME` and `VERSION_ID` of os-release(5).
    pub system: Option<String>,
    pub system_version: Option<String>,
    pub cpu_model: Option<String>,
    /// The highest if the kernel knows it, else the present.
    pub cpu_mhz: Option<i64>,
    pub cpu_flags: Option<Vec<String>>,
}

impl Platform {
    pub fn read() -> Self {
        let line = |path: &str| Some(fs::read_to_string(path).ok()?.trim().to_owned());
        let release = line("/etc/os-release").or_else(|| line("/usr/lib/os-release"));
        let released = |key: &str| {
            let value = release.as_ref()?.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.trim_matches(['"', '\'']).to_owned())
        };
        let cpus = CpuInfo::current().ok();
        let cpu = |field| cpus.as_ref()?.get_field(0, field);
        let highest_khz = line("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
        let highest_mhz = highest_khz.and_then(|khz| Some(khz.parse::<f64>().ok()? / 1000.0));
        Self {
            kernel: line("/proc/sys/kernel/osrelease"),
            system: released("NAME="),
            system_version: released("VERSION_ID="),
            cpu_model: cpu("model name").map(Into::into),
            cpu_mhz: highest_mhz.or_else(|| cpu("cpu MHz")?.parse().ok()).map(|mhz| mhz as i64),
            cpu_flags: (cpu("flags").or_else(|| cpu("Features")))
                .map(|flags| flags.split_whitespace().map(Into::into).collect()),
        }
    }
}
