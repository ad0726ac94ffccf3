//! The whole machine's CPU, memory, load, network and disks.

use std::fs;
use std::path::Path;

use procfs::{Current, LoadAverage};
use xjob_schemas::{Metric, Values};

use crate::proc::{field, ticks};

const SECTOR_BYTES: i64 = 512;

/// Counters count from boot. What cannot be read is left out.
pub(crate) fn read() -> Values {
    let mut values = Values::default();
    values.extend(cpu().into_iter().flatten());
    values.extend(memory().into_iter().flatten());
    values.extend(
        LoadAverage::current().map(|load| (Metric::NODE_LOAD, (load.one * 1000.0).round() as i64)),
    );
    for (_, device) in
        procfs::net::dev_status().into_iter().flatten().filter(|(name, _)| name != "lo")
    {
        values.add(Metric::NODE_NET_RECEIVED, device.recv_bytes as i64);
        values.add(Metric::NODE_NET_SENT, device.sent_bytes as i64);
    }
    // Partitions, and devices that are made of others, would count the same bytes again.
    let is_hardware = |name: &str| Path::new("/sys/block").join(name).join("device").exists();
    for disk in procfs::diskstats()
        .into_iter()
        .flatten()
        .filter(|disk| disk.reads + disk.writes > 0 && is_hardware(&disk.name))
    {
        values.add(Metric::NODE_DISK_READ, disk.sectors_read as i64 * SECTOR_BYTES);
        values.add(Metric::NODE_DISK_WRITTEN, disk.sectors_written as i64 * SECTOR_BYTES);
    }
    values
}

pub(crate) fn cpu() -> Option<[(Metric, i64); 2]> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let times: Vec<u64> =
        stat.lines().next()?.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let &[user, nice, system, idle, iowait, irq, softirq] = times.first_chunk()?;
    Some([
        (Metric::NODE_CPU_BUSY, ticks(user + nice + system + irq + softirq)),
        (Metric::NODE_CPU_IDLE, ticks(idle + iowait)),
    ])
}

fn memory() -> Option<[(Metric, i64); 2]> {
    let text = fs::read("/proc/meminfo").ok()?;
    let (total, available) =
        (field(&text, "MemTotal:")? * 1024, field(&text, "MemAvailable:")? * 1024);
    Some([
        (Metric::NODE_MEMORY_USED, total - available),
        (Metric::NODE_MEMORY_AVAILABLE, available),
    ])
}

pub fn total_memory() -> Option<i64> {
    Some(memory()?.iter().map(|(_, bytes)| bytes).sum())
}

/// The load over a minute, and the memory that is available.
pub fn pressure() -> (Option<f64>, Option<i64>) {
    let load =
        LoadAverage::current().ok().map(|load| (f64::from(load.one) * 100.0).round() / 100.0);
    (load, memory().map(|[_, (_, available)]| available))
}
