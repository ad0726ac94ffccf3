//! Gives each process a Paraver task, and each thread a row of that task.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Result, ensure};
use xjob_schemas::Nanos;

use super::{Life, UnitLives};

/// Paraver holds object numbers in 16 bits.
pub(super) const MOST_ROWS: usize = 65_535;

pub(super) struct Task {
    /// An index in the trace's units.
    pub unit: usize,
    /// The lives on each row, in time order. The first row has the main threads.
    pub rows: Vec<Vec<u32>>,
}

/// Hands out places to spans that come in order of their starts.
struct Pool {
    reuse: bool,
    size: usize,
    free_from: BinaryHeap<Reverse<(Nanos, usize)>>,
}

impl Pool {
    fn new(reuse: bool) -> Self {
        Self { reuse, size: 0, free_from: BinaryHeap::new() }
    }

    fn take(&mut self, start: Nanos, end: Nanos) -> usize {
        let place = match self.free_from.peek() {
            Some(&Reverse((free, place))) if self.reuse && free < start => {
                self.free_from.pop();
                place
            }
            _ => {
                self.size += 1;
                self.size - 1
            }
        };
        self.free_from.push(Reverse((end, place)));
        place
    }
}

/// Every thread gets its own row if there are at most `most`. Otherwise a process takes over the
/// task of one that has ended, and a thread the row of one that has.
pub(super) fn assign(units: &[UnitLives], lives: &[Life], most: usize) -> Result<Vec<Task>> {
    let (reuse, life) = (lives.len() > most, |index: u32| &lives[index as usize]);
    let mut tasks = Vec::new();
    for (unit, UnitLives { processes, .. }) in units.iter().enumerate() {
        let span = |threads: &Vec<u32>| {
            (
                life(threads[0]).start,
                threads.iter().map(|&thread| life(thread).last_record).max().unwrap_or(0),
            )
        };
        let mut processes: Vec<_> =
            processes.iter().map(|threads| (span(threads), threads)).collect();
        processes.sort_by_key(|&((start, _), threads)| (start, life(threads[0]).id));
        let (first, mut pool) = (tasks.len(), Pool::new(reuse));
        for ((start, end), threads) in processes {
            // The first process's row also carries the unit's own figures, to the end.
            let task = first + pool.take(start, if pool.size == 0 { Nanos::MAX } else { end });
            if task == tasks.len() {
                tasks.push(Task { unit, rows: Vec::new() });
            }
            let (rows, mut row_pool, mut others) =
                (&mut tasks[task].rows, Pool::new(reuse), threads[1..].to_vec());
            others.sort_by_key(|&thread| life(thread).start);
            for thread in [threads[0]].into_iter().chain(others) {
                let row = row_pool.take(
                    life(thread).start,
                    if thread == threads[0] { end } else { life(thread).last_record },
                );
                rows.resize_with(rows.len().max(row + 1), Vec::new);
                rows[row].push(thread);
            }
        }
    }
    let rows: usize = tasks.iter().map(|task| task.rows.len()).sum();
    ensure!(
        rows <= most,
        "this trace needs {rows} rows even with reuse, and Paraver holds {most}; export fewer jobs, or use .parquet"
    );
    Ok(tasks)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process is a list of its threads' spans. Gives the starts of the lives on each row.
    fn layout(processes: &[&[(Nanos, Nanos)]], most: usize) -> Result<Vec<Vec<Vec<Nanos>>>> {
        let (mut lives, mut unit) = (Vec::new(), UnitLives::default());
        for threads in processes {
            unit.processes.push((lives.len() as u32..).take(threads.len()).collect());
            lives.extend(threads.iter().map(|&(start, last_record)| Life {
                start,
                last_record,
                ..Life::default()
            }));
        }
        let starts = |row: &Vec<u32>| row.iter().map(|&life| lives[life as usize].start).collect();
        Ok(assign(&[unit], &lives, most)?
            .iter()
            .map(|task| task.rows.iter().map(starts).collect())
            .collect())
    }

    const PROCESSES: &[&[(Nanos, Nanos)]] =
        &[&[(0, 5)], &[(10, 11), (12, 13), (14, 19)], &[(15, 16)], &[(20, 30)], &[(21, 22)]];

    #[test]
    fn rows_are_reused_only_past_the_limit() {
        assert_eq!(
            layout(PROCESSES, 7).unwrap().iter().map(Vec::len).collect::<Vec<_>>(),
            [1, 3, 1, 1, 1]
        );
        assert_eq!(
            layout(PROCESSES, 6).unwrap(),
            [vec![vec![0]], vec![vec![10, 21], vec![12, 14]], vec![vec![15, 20]]]
        );
    }

    #[test]
    fn too_many_at_once_is_an_error() {
        assert!(layout(PROCESSES, 3).unwrap_err().to_string().contains("needs 4 rows"));
    }
}
