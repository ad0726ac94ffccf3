//! The whole machine's CPU, memory, load, network and disks.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use xjob_schemas::{Metric, Values};

use crate::proc::{field, ticks};

const SECTOR_BYTES: i64 = 512;
/// Enough for the first lines, where only those are wanted.
const HEAD: usize = 256;

/// It is opened once, since that costs as much as reading it.
struct Source(&'static str, OnceLock<File>);

static STAT: Source = Source("/proc/stat", OnceLock::new());
static MEMORY: Source = Source("/proc/meminfo", OnceLock::new());
static LOAD: Source = Source("/proc/loadavg", OnceLock::new());
static NETWORK: Source = Source("/proc/net/dev", OnceLock::new());
static DISKS: Source = Source("/proc/diskstats", OnceLock::new());

impl Source {
    fn read_at(&self, bytes: &mut [u8], offset: usize) -> Option<usize> {
        if self.1.get().is_none() {
            let _ = self.1.set(File::open(self.0).ok()?);
        }
        self.1.get()?.read_at(bytes, offset as u64).ok()
    }

    fn head(&self) -> Option<String> {
        let mut bytes = [0; HEAD];
        let length = self.read_at(&mut bytes, 0)?;
        Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    /// The kernel gives a table a page at a time.
    fn table(&self) -> String {
        let (mut bytes, mut page) = (Vec::new(), [0; 4096]);
        while let Some(length @ 1..) = self.read_at(&mut page, bytes.len()) {
            bytes.extend_from_slice(&page[..length]);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn numbers<const N: usize>(text: &str) -> Option<[i64; N]> {
    let (mut words, mut numbers) = (text.split_ascii_whitespace(), [0; N]);
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    Some(numbers)
}

/// Counters count from boot. What cannot be read is left out.
pub(crate) fn read() -> Values {
    let mut values = Values::default();
    values.extend(cpu().into_iter().flatten());
    values.extend(memory().into_iter().flatten());
    values.extend(load().map(|load| (Metric::NODE_LOAD, (load * 1000.0).round() as i64)));
    for [received, .., sent] in NETWORK.table().lines().filter_map(interface) {
        values.add(Metric::NODE_NET_RECEIVED, received);
        values.add(Metric::NODE_NET_SENT, sent);
    }
    for [_, _, read, .., written] in DISKS.table().lines().filter_map(disk) {
        values.add(Metric::NODE_DISK_READ, read * SECTOR_BYTES);
        values.add(Metric::NODE_DISK_WRITTEN, written * SECTOR_BYTES);
    }
    values
}

fn interface(line: &str) -> Option<[i64; 9]> {
    numbers(line.rsplit_once(':').filter(|(name, _)| name.trim() != "lo")?.1)
}

/// Partitions, and devices that are made of others, would count the same bytes again.
fn disk(line: &str) -> Option<[i64; 7]> {
    static IS_HARDWARE: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let (name, rest) = line.trim_start_matches(|c: char| !c.is_alphabetic()).split_once(' ')?;
    let counts = numbers::<7>(rest).filter(|counts| counts[0] + counts[4] > 0)?;
    let look = || {
        // NVMe lists a disk once for each path to it, and once as a whole.
        let device = Path::new("/sys/block").join(name).join("device").canonicalize();
        device.is_ok_and(|device| !device.iter().any(|part| part == "nvme-subsystem"))
    };
    let mut known = IS_HARDWARE.lock().unwrap_or_else(PoisonError::into_inner);
    known.entry(name.into()).or_insert_with(look).then_some(counts)
}

fn load() -> Option<f64> {
    LOAD.head()?.split(' ').next()?.parse().ok()
}

pub(crate) fn cpu() -> Option<[(Metric, i64); 2]> {
    let [user, nice, system, idle, iowait, irq, softirq] =
        numbers(STAT.head()?.strip_prefix("cpu")?)?;
    Some([
        (Metric::NODE_CPU_BUSY, ticks(user + nice + system + irq + softirq)),
        (Metric::NODE_CPU_IDLE, ticks(idle + iowait)),
    ])
}

fn memory() -> Option<[(Metric, i64); 2]> {
    let text = MEMORY.head()?.into_bytes();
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
    (load(), memory().map(|[_, (_, available)]| available))
}

#[cfg(test)]
mod tests {
    use procfs::Current;

    use super::*;

    #[test]
    fn counters_are_between_two_readings_by_another_parser() {
        let theirs = || {
            let devices = procfs::net::dev_status().unwrap().into_values();
            let (received, sent) = devices
                .filter(|it| it.name != "lo")
                .fold((0, 0), |sum, it| (sum.0 + it.recv_bytes, sum.1 + it.sent_bytes));
            let disks = procfs::diskstats().unwrap().into_iter();
            let (read, written) = disks
                .filter(|it| Path::new(&format!("/sys/block/{}/device", it.name)).exists())
                .fold((0, 0), |sum, it| (sum.0 + it.sectors_read, sum.1 + it.sectors_written));
            [received, sent, 512 * read, 512 * written]
        };
        // The second reading is of files that are open already.
        read();
        let (before, ours, after) = (theirs(), read(), theirs());
        for (index, number) in
            (Metric::NODE_NET_RECEIVED.0..=Metric::NODE_DISK_WRITTEN.0).enumerate()
        {
            let value = ours.get(Metric(number)).unwrap_or(0) as u64;
            assert!((before[index]..=after[index]).contains(&value), "{number}: {value}");
        }
        assert_eq!(total_memory(), Some(procfs::Meminfo::current().unwrap().mem_total as i64));
    }
}
