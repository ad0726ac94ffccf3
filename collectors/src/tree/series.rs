//! The values of one task over time, written only when they change.

use xjob_schemas::{Metric, Nanos, Row, TaskId, Values};

#[derive(Default)]
pub(crate) struct Series {
    pub values: Values,
    /// `values` as of the last row.
    written: Values,
    rows: Vec<(Nanos, Values)>,
    sampled_at: Nanos,
    cpu_written_at: Nanos,
    busy: bool,
}

impl Series {
    /// Notes what has changed. CPU time is also noted at both ends of an idle stretch, so that a
    /// straight line between any two of its samples is the truth.
    pub(crate) fn sample(&mut self, time: Nanos) {
        let time = time.max(self.sampled_at);
        let previous = std::mem::replace(&mut self.sampled_at, time);
        if self.is_quiet() {
            return;
        }
        let mut changed = self.values.clone();
        changed.retain(|metric, value| self.written.get(metric) != Some(value));
        let was_busy = std::mem::replace(&mut self.busy, changed.get(Metric::CPU).is_some());
        if let Some(cpu) = self.written.get(Metric::CPU) {
            if self.busy && self.cpu_written_at < previous {
                self.rows.push((previous, [(Metric::CPU, cpu)].into()));
            } else if was_busy && !self.busy {
                changed.set(Metric::CPU, cpu);
            }
        }
        if changed.get(Metric::CPU).is_some() {
            self.cpu_written_at = time;
        }
        self.written.clone_from(&self.values);
        self.rows.push((time, changed));
    }

    /// Whether a sample would note nothing.
    pub(super) fn is_quiet(&self) -> bool {
        !self.busy && self.values == self.written
    }

    pub(super) fn take_rows(
        &mut self,
        process: TaskId,
        thread: TaskId,
    ) -> impl Iterator<Item = Row> {
        std::mem::take(&mut self.rows).into_iter().map(move |(time, values)| Row {
            time,
            process,
            thread,
            values,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_stretch_costs_two_samples_however_long_it_is() {
        let mut series = Series::default();
        for (time, cpu) in (1..).zip([5, 6, 6, 6, 6, 6, 9, 9, 10]) {
            series.values.set(Metric::CPU, cpu);
            series.sample(time);
        }
        let rows: Vec<_> = series
            .take_rows(1, 0)
            .map(|row| (row.time, row.values.get(Metric::CPU).unwrap()))
            .collect();
        assert_eq!(rows, [(1, 5), (2, 6), (3, 6), (6, 6), (7, 9), (8, 9), (9, 10)]);
    }
}
