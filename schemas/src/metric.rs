//! What is measured: each metric's stored number, name, measure and meaning, declared together.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::seconds;

/// A metric, by the number that is stored for it. Numbers are never reassigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Metric(pub u32);

/// How the values of a metric behave over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A sum since the start; it never goes back.
    Counter,
    /// A level at that moment.
    Gauge,
    /// The highest level so far.
    Peak,
}

/// What a stored integer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Nanoseconds, shown as seconds.
    Time,
    Bytes,
    Count,
    /// Thousandths, shown as a fraction.
    Milli,
}

#[derive(Debug)]
pub struct MetricInfo {
    pub metric: Metric,
    pub name: &'static str,
    pub kind: Kind,
    pub measure: Measure,
    pub meaning: &'static str,
}

impl MetricInfo {
    /// A stored value in the unit that the metric's name gives.
    pub fn scale(&self, stored: i64) -> f64 {
        match self.measure {
            Measure::Time => seconds(stored),
            Measure::Milli => stored as f64 / 1000.0,
            Measure::Bytes | Measure::Count => stored as f64,
        }
    }
}

macro_rules! metrics {
    ($($number:literal $constant:ident $name:literal $kind:ident $measure:ident $meaning:literal;)*) => {
        impl Metric {
            $(#[doc = $meaning] pub const $constant: Self = Self($number);)*

            /// In order of their numbers.
            pub const ALL: &'static [MetricInfo] = &[$(MetricInfo {
                metric: Self($number),
                name: $name,
                kind: Kind::$kind,
                measure: Measure::$measure,
                meaning: $meaning,
            }),*];

            /// `None` for a number that a later version assigned.
            #[inline]
            pub fn info(self) -> Option<&'static MetricInfo> {
                match self.0 {
                    $($number => Some(&MetricInfo {
                        metric: Self($number),
                        name: $name,
                        kind: Kind::$kind,
                        measure: Measure::$measure,
                        meaning: $meaning,
                    }),)*
                    _ => None,
                }
            }

            #[inline]
            pub fn kind(self) -> Option<Kind> {
                match self.0 {
                    $($number => Some(Kind::$kind),)*
                    _ => None,
                }
            }
        }
    };
}

metrics! {
    1 CPU "cpu_s" Counter Time "CPU time";
    2 USER "user_s" Counter Time "CPU time in user mode";
    3 SYSTEM "system_s" Counter Time "CPU time in the kernel";
    4 CPU_WAIT "cpu_wait_s" Counter Time "Time spent waiting for a CPU";
    5 READ "read_bytes" Counter Bytes "Passed through read calls";
    6 WRITTEN "written_bytes" Counter Bytes "Passed through write calls";
    7 DISK_READ "disk_read_bytes" Counter Bytes "Fetched from storage";
    8 DISK_WRITTEN "disk_written_bytes" Counter Bytes "Sent to storage";
    9 MINOR_FAULTS "minor_faults" Counter Count "Page faults that needed no I/O";
    10 MAJOR_FAULTS "major_faults" Counter Count "Page faults that needed I/O";
    11 VOLUNTARY_SWITCHES "voluntary_switches" Counter Count "Context switches to wait for something";
    12 INVOLUNTARY_SWITCHES "involuntary_switches" Counter Count "Context switches by preemption";
    13 STATE "state" Gauge Count "Scheduler state, as the character code of its ps letter";
    14 RSS "rss_bytes" Gauge Bytes "Resident memory";
    15 PSS "pss_bytes" Gauge Bytes "Resident memory, each page divided among those who share it";
    16 MEMORY "memory_bytes" Gauge Bytes "Memory in use: shared pages once, no page cache";
    17 PEAK_MEMORY "peak_memory_bytes" Peak Bytes "Highest known memory use";
    18 LIVE_PROCESSES "live_processes" Gauge Count "Processes alive";
    19 LIVE_THREADS "live_threads" Gauge Count "Threads alive";
    20 PROCESSES "processes" Counter Count "Processes that ever lived";
    21 THREADS "threads" Counter Count "Threads that ever lived, main threads included";
    22 UNATTRIBUTED_CPU "unattributed_cpu_s" Gauge Time "CPU time that could not be given to a process";
    23 LOST_EVENTS "lost_events" Counter Count "Kernel records that were lost";
    24 GPU_MEMORY "gpu_memory_bytes" Gauge Bytes "GPU memory held";
    25 GPU_USE "gpu_use" Gauge Milli "How busy the GPUs that the unit is on are, in GPUs";
    26 GPU_POWER "gpu_power_watts" Gauge Milli "Power drawn by the GPUs that the unit is on";
    32 TASK_CLOCK "task_clock_s" Counter Time "perf: time on a CPU";
    33 PAGE_FAULTS "page_faults" Counter Count "perf: page faults in user mode";
    34 CYCLES "cycles" Counter Count "perf: cycles in user mode";
    35 INSTRUCTIONS "instructions" Counter Count "perf: instructions in user mode";
    36 CACHE_MISSES "cache_misses" Counter Count "perf: last-level cache misses in user mode";
    37 BRANCH_MISSES "branch_misses" Counter Count "perf: mispredicted branches in user mode";
    64 NODE_CPU_BUSY "node_cpu_busy_s" Counter Time "Node: CPU time used";
    65 NODE_CPU_IDLE "node_cpu_idle_s" Counter Time "Node: CPU time idle";
    66 NODE_MEMORY_USED "node_memory_used_bytes" Gauge Bytes "Node: memory that is not available";
    67 NODE_MEMORY_AVAILABLE "node_memory_available_bytes" Gauge Bytes "Node: memory available without swapping";
    68 NODE_LOAD "node_load" Gauge Milli "Node: one-minute load average";
    69 NODE_NET_RECEIVED "node_net_received_bytes" Counter Bytes "Node: received, loopback aside";
    70 NODE_NET_SENT "node_net_sent_bytes" Counter Bytes "Node: sent, loopback aside";
    71 NODE_DISK_READ "node_disk_read_bytes" Counter Bytes "Node: read from disks";
    72 NODE_DISK_WRITTEN "node_disk_written_bytes" Counter Bytes "Node: written to disks";
}

impl Metric {
    /// Whether this describes the whole machine, not the job.
    pub fn is_node(self) -> bool {
        (64..96).contains(&self.0)
    }

    pub fn is_perf(self) -> bool {
        (32..64).contains(&self.0)
    }
}

/// At most one value of each metric. What is unknown is absent, never zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(Vec<(Metric, i64)>);

impl Values {
    pub(crate) fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count))
    }

    /// Times in whole microseconds. Below that they are noise, which would cost a byte each to store.
    pub fn round_times(&mut self) {
        for (metric, value) in &mut self.0 {
            if metric.info().is_some_and(|info| info.measure == Measure::Time) {
                *value -= *value % 1000;
            }
        }
    }

    pub fn get(&self, metric: Metric) -> Option<i64> {
        self.find(metric).ok().map(|index| self.0[index].1)
    }

    pub fn set(&mut self, metric: Metric, value: i64) {
        self.combine(metric, value, |_, new| new);
    }

    /// Keeps the greater of the old value and this one.
    pub fn raise(&mut self, metric: Metric, value: i64) {
        self.combine(metric, value, i64::max);
    }

    pub fn add(&mut self, metric: Metric, value: i64) {
        self.combine(metric, value, i64::saturating_add);
    }

    /// Takes in newer readings: gauges are replaced, and counters and peaks never go back.
    pub fn update(&mut self, newer: &Self) {
        for (metric, value) in newer.iter() {
            match metric.kind() {
                Some(Kind::Counter | Kind::Peak) => self.raise(metric, value),
                Some(Kind::Gauge) | None => self.set(metric, value),
            }
        }
    }

    /// Adds the other's counters to these, and ignores its other metrics.
    pub fn add_counters(&mut self, other: &Self) {
        for (metric, value) in other.iter() {
            if metric.kind() == Some(Kind::Counter) {
                self.add(metric, value);
            }
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Metric, i64) -> bool) {
        self.0.retain(|&(metric, value)| keep(metric, value));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In order of metric.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Metric, i64)> + '_ {
        self.0.iter().copied()
    }

    fn find(&self, metric: Metric) -> Result<usize, usize> {
        match self.0.last() {
            Some(&(last, _)) if metric <= last => {
                self.0.binary_search_by_key(&metric, |&(metric, _)| metric)
            }
            _ => Err(self.0.len()),
        }
    }

    fn combine(&mut self, metric: Metric, value: i64, with: impl Fn(i64, i64) -> i64) {
        match self.find(metric) {
            Ok(index) => self.0[index].1 = with(self.0[index].1, value),
            Err(index) => {
                // Most come to hold about so many.
                self.0.reserve(if self.0.capacity() == 0 { 16 } else { 0 });
                self.0.insert(index, (metric, value))
            }
        }
    }
}

impl Extend<(Metric, i64)> for Values {
    fn extend<I: IntoIterator<Item = (Metric, i64)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(metric, value)| self.set(metric, value));
    }
}

impl FromIterator<(Metric, i64)> for Values {
    fn from_iter<I: IntoIterator<Item = (Metric, i64)>>(pairs: I) -> Self {
        let mut values = Self::default();
        values.extend(pairs);
        values
    }
}

impl<const N: usize> From<[(Metric, i64); N]> for Values {
    fn from(pairs: [(Metric, i64); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(BTreeMap::deserialize(deserializer)?.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_metric_is_found_by_its_number() {
        for info in Metric::ALL {
            assert_eq!(info.metric.info().map(|found| found.name), Some(info.name));
        }
    }

    #[test]
    fn an_update_lowers_gauges_but_not_counters_or_peaks() {
        let mut values =
            Values::from([(Metric::CPU, 9), (Metric::RSS, 9), (Metric::PEAK_MEMORY, 9)]);
        values.update(&[(Metric::CPU, 1), (Metric::RSS, 1), (Metric::PEAK_MEMORY, 1)].into());
        assert_eq!(values, [(Metric::CPU, 9), (Metric::RSS, 1), (Metric::PEAK_MEMORY, 9)].into());
    }
}
