//! How unevenly a job's ranks share its work.

use std::collections::BTreeMap;

use serde::Serialize;
use xjob_schemas::{Metric, seconds};

use super::UnitView;

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Imbalance {
    pub cpu_s: Option<Spread>,
    pub wall_s: Option<Spread>,
    pub peak_memory_bytes: Option<Spread>,
}

/// Over the ranks for which the figure is known.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Spread {
    pub min: f64,
    pub min_rank: u32,
    pub mean: f64,
    pub max: f64,
    pub max_rank: u32,
    /// `max / mean - 1`: 0 if all are alike.
    pub excess: f64,
}

impl Spread {
    fn of(figures: impl Iterator<Item = (u32, f64)> + Clone) -> Option<Self> {
        let count = Some(figures.clone().count()).filter(|&count| count > 1)?;
        let mean = figures.clone().map(|(_, figure)| figure).sum::<f64>() / count as f64;
        let (min_rank, min) = figures.clone().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let (max_rank, max) = figures.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let excess = if mean > 0.0 { (max / mean - 1.0).max(0.0) } else { 0.0 };
        Some(Self { min, min_rank, mean, max, max_rank, excess })
    }
}

impl Imbalance {
    /// Of each rank's latest attempt, or of a script's longest step. None with fewer than two ranks.
    pub(super) fn of(units: &[UnitView]) -> Option<Self> {
        let steps = units.iter().filter(|unit| unit.step.is_some());
        let longest = steps.max_by_key(|unit| (unit.attempt, unit.outcome.usage.wall()));
        let is_rank = |unit: &&UnitView| {
            unit.task.is_none()
                && longest.is_none_or(|it| (it.attempt, it.step) == (unit.attempt, unit.step))
        };
        let ranks = units.iter().filter(is_rank);
        let ranks: BTreeMap<_, _> =
            ranks.filter_map(|unit| Some((unit.rank?, &unit.outcome.usage))).collect();
        let spread = |metric, scale: fn(i64) -> f64| {
            let known =
                ranks.iter().filter_map(|(&rank, usage)| Some((rank, usage.totals.get(metric)?)));
            Spread::of(known.map(|(rank, figure)| (rank, scale(figure))))
        };
        (ranks.len() > 1).then(|| Self {
            cpu_s: spread(Metric::CPU, seconds),
            wall_s: Spread::of(ranks.iter().map(|(&rank, usage)| (rank, seconds(usage.wall())))),
            peak_memory_bytes: spread(Metric::PEAK_MEMORY, |bytes| bytes as f64),
        })
    }
}
