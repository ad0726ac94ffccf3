//! Adds up what units have used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xjob_schemas::{Current, Kind, Metric, Nanos, Program, Values};

use crate::custom::add_metric;
use crate::unit::{add_program, costliest};

/// What a unit or a job has used between two times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub from: Nanos,
    pub to: Nanos,
    pub totals: Values,
    /// The costliest first.
    pub programs: Vec<Program>,
    pub metrics: BTreeMap<String, Current>,
    pub refused: BTreeMap<String, u64>,
}

impl Usage {
    /// Counters and gauges add up. Peaks add up over units that ran at the same time.
    pub fn of_units(units: &[Self]) -> Self {
        Self::sum(units, true)
    }

    /// Of an array, whose peak is its largest task's: the figure to size its request by.
    pub fn of_tasks(units: &[Self]) -> Self {
        Self::sum(units, false)
    }

    fn sum(units: &[Self], peaks_add_up: bool) -> Self {
        let (mut totals, mut programs) = (Values::default(), BTreeMap::new());
        let (mut edges, mut metrics, mut refused) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for unit in units {
            for (metric, value) in unit.totals.iter().filter(|(metric, _)| !metric.is_node()) {
                if metric.kind() == Some(Kind::Peak) && !peaks_add_up {
                    totals.raise(metric, value);
                } else if metric.kind() == Some(Kind::Peak) {
                    edges.extend([
                        (metric, unit.from, false, value),
                        (metric, unit.to, true, -value),
                    ]);
                } else {
                    totals.add(metric, value);
                }
            }
            unit.metrics.values().for_each(|metric| add_metric(&mut metrics, metric));
            unit.refused
                .iter()
                .for_each(|(cause, count)| *refused.entry(cause.clone()).or_default() += count);
            unit.programs.iter().for_each(|program| add_program(&mut programs, program));
        }
        edges.sort_unstable();
        let mut level = 0_i64;
        for (metric, _, _, step) in edges {
            level = level.saturating_add(step);
            totals.raise(metric, level);
        }
        Self {
            from: units.iter().map(|unit| unit.from).min().unwrap_or(0),
            to: units.iter().map(|unit| unit.to).max().unwrap_or(0),
            totals,
            programs: costliest(programs),
            metrics,
            refused,
        }
    }

    pub fn wall(&self) -> Nanos {
        self.to - self.from
    }

    /// On average.
    pub fn cores(&self) -> Option<f64> {
        Some(self.totals.get(Metric::CPU)? as f64 / self.wall() as f64)
            .filter(|cores| cores.is_finite())
    }
}
