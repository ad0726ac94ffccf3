//! The values of the built-in metrics at one moment. Every sample passes through here several times.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::{Kind, Measure, Metric};

/// At most one value of each metric. What is unknown is absent, never zero.
#[derive(Default, PartialEq, Eq)]
pub struct Values {
    /// A bit for each metric that has a value.
    present: [u64; 2],
    /// In order of metric. Those of a process fit without an allocation.
    values: SmallVec<[i64; 17]>,
}

impl Values {
    /// Times in whole microseconds. Below that they are noise, which would cost a byte each to store.
    pub fn round_times(&mut self) {
        for (metric, value) in Metrics(self.present).zip(&mut self.values) {
            if metric.info().is_some_and(|info| info.measure == Measure::Time) {
                *value -= *value % 1000;
            }
        }
    }

    #[inline]
    pub fn get(&self, metric: Metric) -> Option<i64> {
        let (word, bit) = place(metric)?;
        (self.present[word] & bit != 0).then(|| self.values[self.index(word, bit)])
    }

    #[inline]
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
        *self = self.iter().filter(|&(metric, value)| keep(metric, value)).collect();
    }

    /// In order of metric.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Metric, i64)> + '_ {
        let mut metrics = Metrics(self.present);
        self.values.iter().map(move |&value| (metrics.next().expect("each has a bit"), value))
    }

    #[inline]
    fn index(&self, word: usize, bit: u64) -> usize {
        let before = if word == 0 { 0 } else { self.present[0].count_ones() };
        (before + (self.present[word] & (bit - 1)).count_ones()) as usize
    }

    #[inline]
    fn combine(&mut self, metric: Metric, value: i64, with: impl Fn(i64, i64) -> i64) {
        let Some((word, bit)) = place(metric) else { return };
        if self.present[word] < bit && (word == 1 || self.present[1] == 0) {
            self.values.push(value);
        } else if self.present[word] & bit == 0 {
            self.values.insert(self.index(word, bit), value);
        } else {
            let index = self.index(word, bit);
            self.values[index] = with(self.values[index], value);
        }
        self.present[word] |= bit;
    }
}

/// `None` for a number that no version assigns.
#[inline]
fn place(Metric(number): Metric) -> Option<(usize, u64)> {
    (number < 128).then(|| (number as usize / 64, 1 << (number % 64)))
}

struct Metrics([u64; 2]);

impl Iterator for Metrics {
    type Item = Metric;

    #[inline]
    fn next(&mut self) -> Option<Metric> {
        let word = self.0.iter().position(|&bits| bits != 0)?;
        let number = 64 * word as u32 + self.0[word].trailing_zeros();
        self.0[word] &= self.0[word] - 1;
        Some(Metric(number))
    }
}

/// A derived one would copy the values one by one.
impl Clone for Values {
    fn clone(&self) -> Self {
        Self { present: self.present, values: SmallVec::from_slice(&self.values) }
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_map().entries(self.iter()).finish()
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
        Ok(BTreeMap::<Metric, i64>::deserialize(deserializer)?.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_come_in_any_order_are_found_and_listed_in_order() {
        let numbers = [64, 3, 127, 0, 63, 65, 3, 128, 1].into_iter().chain(10..30);
        let (mut values, mut wanted) = (Values::default(), BTreeMap::new());
        for (number, value) in numbers.zip(1..) {
            values.add(Metric(number), value);
            *wanted.entry(Metric(number)).or_default() += value;
        }
        wanted.remove(&Metric(128));
        assert_eq!(Vec::from_iter(values.iter()), Vec::from_iter(wanted.clone()));
        assert!((0..200).map(Metric).all(|it| values.get(it) == wanted.get(&it).copied()));
    }

    #[test]
    fn an_update_lowers_gauges_but_not_counters_or_peaks() {
        let mut values =
            Values::from([(Metric::CPU, 9), (Metric::RSS, 9), (Metric::PEAK_MEMORY, 9)]);
        values.update(&[(Metric::CPU, 1), (Metric::RSS, 1), (Metric::PEAK_MEMORY, 1)].into());
        assert_eq!(values, [(Metric::CPU, 9), (Metric::RSS, 1), (Metric::PEAK_MEMORY, 9)].into());
    }
}
