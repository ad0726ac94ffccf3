//! Sorts a trace's records by time in bounded memory: sorted runs on disk, then one merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::PathBuf;

use bytemuck::{Pod, Zeroable};
use xjob_schemas::Nanos;

/// 32 MiB of records.
const RUN: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    pub time: Nanos,
    /// A state's end, or an event's value.
    pub value: i64,
    /// Which thread's life this is part of.
    pub life: u32,
    /// Paraver's record type.
    pub kind: u32,
    /// A state, an event's type, or the life that a fork begins.
    pub code: u64,
}

pub(super) struct Sorter {
    /// Beside the output: there must be room for the trace there, and /tmp may be memory.
    folder: PathBuf,
    run_length: usize,
    runs: Vec<File>,
    records: Vec<Record>,
}

impl Sorter {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, run_length: RUN, runs: Vec::new(), records: Vec::new() }
    }

    pub(super) fn push(&mut self, record: Record) -> io::Result<()> {
        self.records.push(record);
        if self.records.len() >= self.run_length {
            self.records.sort_by_key(|record| record.time);
            let spill = || {
                let mut run = tempfile::tempfile_in(&self.folder)?;
                run.write_all(bytemuck::cast_slice(&self.records))?;
                run.rewind().map(|()| run)
            };
            self.runs.push(spill().map_err(|error| {
                io::Error::new(error.kind(), format!("cannot write in {:?}: {error}", self.folder))
            })?);
            self.records.clear();
        }
        Ok(())
    }

    /// Records of one time keep the order in which they were pushed.
    pub(super) fn drain(
        mut self,
        mut each: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<()> {
        self.records.sort_by_key(|record| record.time);
        let mut runs: Vec<Box<dyn Read>> = self
            .runs
            .into_iter()
            .map(|run| Box::new(BufReader::with_capacity(1 << 16, run)) as _)
            .collect();
        runs.push(Box::new(bytemuck::cast_slice::<_, u8>(&self.records)));
        let (mut heads, mut order) = (vec![Record::zeroed(); runs.len()], BinaryHeap::new());
        let mut advance = |run: usize, head: &mut Record, order: &mut BinaryHeap<_>| match runs[run]
            .read_exact(bytemuck::bytes_of_mut(head))
        {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read.map(|()| order.push(Reverse((head.time, run)))),
        };
        heads.iter_mut().enumerate().try_for_each(|(run, head)| advance(run, head, &mut order))?;
        while let Some(Reverse((_, run))) = order.pop() {
            each(heads[run])?;
            advance(run, &mut heads[run], &mut order)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn merging_runs_is_a_stable_sort(times in prop::collection::vec(0..20_i64, 0..60)) {
            let mut records: Vec<_> = (0..).zip(times).map(|(value, time)| Record { time, value, ..Record::zeroed() }).collect();
            let (mut sorter, mut merged) = (Sorter { run_length: 7, ..Sorter::new(std::env::temp_dir()) }, Vec::new());
            records.iter().try_for_each(|&record| sorter.push(record)).unwrap();
            sorter.drain(|record| { merged.push(record); Ok(()) }).unwrap();
            records.sort_by_key(|record| record.time);
            prop_assert_eq!(merged, records);
        }
    }
}
