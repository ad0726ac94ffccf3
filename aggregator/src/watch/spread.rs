//! Percentiles of any numbers, to three significant digits. A histogram's range is too narrow for a
//! rule, which may be on a metric that is negative or tiny.

use std::collections::BTreeMap;

use xjob_schemas::Distribution;

/// Of a float's 52 bits of fraction, the first ten choose its bucket.
const IGNORED_BITS: u32 = 42;

/// Each bucket with its count and its highest value.
#[derive(Default)]
pub(super) struct Spread(BTreeMap<i64, (u64, f64)>);

impl Spread {
    pub(super) fn record(&mut self, value: f64, count: u64) {
        let size = (value.abs().to_bits() >> IGNORED_BITS) as i64;
        let bucket = self.0.entry(if value < 0.0 { -size } else { size }).or_insert((0, value));
        *bucket = (bucket.0 + count, bucket.1.max(value));
    }

    pub(super) fn percentile(&self, percent: f64) -> Option<f64> {
        let all: u64 = self.0.values().map(|(count, _)| count).sum();
        let (rank, mut below) = ((percent / 100.0 * all as f64).ceil() as u64, 0);
        let reaches = |&&(count, _): &&(u64, f64)| {
            below += count;
            below >= rank
        };
        self.0.values().find(reaches).map(|&(_, value)| value)
    }
}

impl From<Distribution> for Spread {
    fn from(distribution: Distribution) -> Self {
        let mut spread = Self::default();
        distribution.values().for_each(|(value, count)| spread.record(value, count));
        spread
    }
}
