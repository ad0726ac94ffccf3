//! What is measured: each metric's stored number, name, measure and meaning, declared together.

use serde::{Deserialize, Serialize};

use crate::seconds;

/// A metric, by the number that is stored for it. Numbers are below 128, and are never reassigned.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_metric_is_found_by_its_number() {
        for info in Metric::ALL {
            assert_eq!(info.metric.info().map(|found| found.name), Some(info.name));
        }
    }
}
