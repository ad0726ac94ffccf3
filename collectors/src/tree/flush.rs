//! Takes what is new out of the tree, as the bodies of messages of a bounded size.

use std::collections::HashMap;

use xjob_schemas::{Kind, Metric, Nanos, ProcessRecord, Readings, Row};

use super::{Process, Series, Thread, Tree};
use crate::Pid;

const MESSAGE_BYTES: usize = 200 << 10;
/// Upper bounds of what each thing takes in a message.
const RECORD_BYTES: usize = 200;
const VALUE_BYTES: usize = 12;

#[derive(Default)]
struct Messages {
    full: Vec<Readings>,
    open: Readings,
    bytes: usize,
}

impl Messages {
    fn add_rows(&mut self, rows: impl Iterator<Item = Row>) {
        for row in rows {
            self.bytes += VALUE_BYTES * (2 + row.values.iter().count());
            self.open.samples.0.push(row);
        }
    }

    fn add_record(&mut self, record: ProcessRecord) {
        self.bytes += RECORD_BYTES
            + record.command.iter().flatten().map(|word| word.len() + 3).sum::<usize>();
        self.open.processes.push(record);
    }

    fn add_thread(&mut self, thread: &mut Thread) {
        if thread.written.as_ref() != Some(&thread.record) {
            self.bytes += RECORD_BYTES;
            self.open.threads.push(thread.written.insert(thread.record.clone()).clone());
        }
        self.add_rows(thread.series.take_rows(thread.record.process, thread.record.id));
    }

    fn add_process(&mut self, process: &mut Process, mut settled: Vec<Thread>) {
        // The figures of a process that has never had a second thread stand for its thread too.
        if process.record.threaded {
            settled.iter_mut().for_each(|thread| close(&mut thread.series, thread.record.ended));
            for thread in settled
                .iter_mut()
                .chain(process.threads.values_mut().filter(|thread| thread.is_alive()))
            {
                self.add_thread(thread);
                if self.bytes > MESSAGE_BYTES {
                    // A reader must know the process by the time it meets the threads.
                    self.add_record(ProcessRecord {
                        ended: None,
                        exit: None,
                        ..process.record.clone()
                    });
                    self.close();
                }
            }
        }
        // Until it ends, `exit` is only what its threads have said so far.
        if process.written.as_ref() != Some(&process.record) {
            process.written = Some(process.record.clone());
            self.add_record(ProcessRecord {
                exit: process.record.exit.filter(|_| !process.is_alive()),
                ..process.record.clone()
            });
        }
        self.add_rows(process.series.take_rows(process.record.id, 0));
        if self.bytes > MESSAGE_BYTES {
            self.close();
        }
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.bytes) > 0 {
            self.full.push(std::mem::take(&mut self.open));
        }
    }
}

/// Takes the last sample of a task, unless it is alive.
fn close(series: &mut Series, ended: Option<Nanos>) {
    if let Some(ended) = ended {
        series.values.retain(|metric: Metric, _| metric.kind() != Some(Kind::Gauge));
        series.sample(ended);
    }
}

/// Unless the pid has been given to another task since.
fn release<T: PartialEq>(holders: &mut HashMap<Pid, T>, pid: Pid, task: T) {
    if holders.get(&pid) == Some(&task) {
        holders.remove(&pid);
    }
}

impl Tree {
    /// Tasks that ended before `settled` are written for the last time, and forgotten.
    /// Those that ended since are held back.
    pub(crate) fn flush(&mut self, settled: Nanos) -> Vec<Readings> {
        self.reveal();
        let mut messages = Messages::default();
        self.processes.settle(settled, |process| {
            let id = process.record.id;
            let threads = process.settle_threads(settled);
            threads.iter().for_each(|thread| {
                release(&mut self.by_tid, thread.record.tid, (id, thread.record.id))
            });
            if !process.is_alive() {
                process.record.complete |= !process.incomplete;
                close(&mut process.series, process.record.ended);
                release(&mut self.by_pid, process.record.pid, id);
            }
            if !process.is_hidden {
                messages.add_process(process, threads);
            }
        });
        messages.close();
        messages.full
    }

    /// Whether some task has ended and is not yet forgotten.
    pub(crate) fn lingers(&self) -> bool {
        self.processes.awake().any(|process| process.threads.len() > process.live_threads)
    }
}
