//! Circular buffers of a metric's values, one for each reader.

use std::collections::{BTreeMap, VecDeque};

use xjob_schemas::{Body, BufferName, Drained, MetricType, Nanos, Value};

/// Of all buffers of a unit together.
const MOST_VALUES: usize = 1_000_000;
const MOST_BUFFERS: usize = 100;
const ALMOST_FULL: f64 = 0.8;
/// What one answer holds.
const PAGE_BYTES: usize = 64 << 10;

type Sample = (Nanos, Option<u32>, Value);

#[derive(Default)]
struct Buffer {
    size: usize,
    kind: MetricType,
    samples: VecDeque<Sample>,
    overwritten: u64,
}

impl Buffer {
    fn fill(&self) -> f64 {
        self.samples.len() as f64 / self.size as f64
    }

    fn trim(&mut self) {
        let excess = self.samples.len().saturating_sub(self.size);
        self.overwritten += self.samples.drain(..excess).count() as u64;
    }

    fn page(&mut self) -> Drained {
        let mut bytes = 0;
        let fits = |(.., value): &&Sample| {
            bytes += 28 + if let Value::Text(text) = value { text.len() } else { 0 };
            bytes <= PAGE_BYTES
        };
        let values = self.samples.drain(..self.samples.iter().take_while(fits).count()).collect();
        Drained {
            kind: self.kind,
            values,
            overwritten: std::mem::take(&mut self.overwritten),
            left: self.samples.len() as u64,
        }
    }
}

#[derive(Default)]
pub struct Buffers(BTreeMap<BufferName, Buffer>);

impl Buffers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Switches a buffer on, resizes it, or with no size switches it off.
    pub fn set(&mut self, name: BufferName, size: Option<u32>) -> Result<(), &'static str> {
        let Some(size) = size.filter(|&size| size > 0).map(|size| size as usize) else {
            return self.0.remove(&name).map(drop).ok_or("that reader has no buffer of the metric");
        };
        let others =
            self.0.iter().filter(|(other, _)| **other != name).map(|(_, buffer)| buffer.size);
        if others.clone().count() >= MOST_BUFFERS || others.sum::<usize>() + size > MOST_VALUES {
            return Err("a unit can have 100 buffers, with 1,000,000 values in all");
        }
        let buffer = self.0.entry(name).or_default();
        buffer.size = size;
        buffer.trim();
        Ok(())
    }

    /// Returns how full the metric's fullest buffer now is, if it has any.
    pub(super) fn keep(
        &mut self,
        metric: &str,
        kind: MetricType,
        sample: Sample,
        events: &mut Vec<Body>,
    ) -> Option<f64> {
        for (name, buffer) in self.0.iter_mut().filter(|(name, _)| name.metric == metric) {
            let had_room = buffer.fill() < ALMOST_FULL;
            buffer.kind = kind;
            buffer.samples.push_back(sample.clone());
            buffer.trim();
            if had_room && buffer.fill() >= ALMOST_FULL {
                events.push(Body::BufferAlmostFull {
                    buffer: name.clone(),
                    held: buffer.samples.len() as u32,
                    size: buffer.size as u32,
                });
            }
        }
        self.fill(metric)
    }

    pub fn fill(&self, metric: &str) -> Option<f64> {
        self.0
            .iter()
            .filter(|(name, _)| name.metric == metric)
            .map(|(_, buffer)| buffer.fill())
            .reduce(f64::max)
    }

    pub fn drain(&mut self, name: &BufferName) -> Result<Drained, &'static str> {
        self.0
            .get_mut(name)
            .map(Buffer::page)
            .ok_or("that reader has no buffer of the metric; see `xjob metric buffer`")
    }

    /// What is left in the buffers, as events, so that it can be drained after the unit's end.
    pub fn close(&mut self) -> Vec<Body> {
        let mut events = Vec::new();
        for (name, mut buffer) in std::mem::take(&mut self.0) {
            loop {
                events.push(Body::BufferLeft { buffer: name.clone(), drained: buffer.page() });
                if buffer.samples.is_empty() {
                    break;
                }
            }
        }
        events
    }
}
