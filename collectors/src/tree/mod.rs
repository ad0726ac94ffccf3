//! The one place where the sources are reconciled into a unit's processes and threads.
//!
//! A pid only finds the task that holds it now; tasks are known by ids that are never reused.
//! A task that has ended lingers briefly, because its figures come from several sources in no
//! fixed order. Nothing here does I/O.

mod flush;
mod roster;
mod series;
mod task;
#[cfg(test)]
mod tests;
mod wrappers;

use std::collections::HashMap;

use xjob_schemas::{Exit, Metric, Nanos, ProcessRecord, TaskId, ThreadRecord};

use roster::Roster;
pub(crate) use roster::Sums;
pub(crate) use series::Series;
pub(crate) use task::{Process, Thread};
pub use wrappers::WITNESS;

use crate::Pid;
use crate::change::{Change, LastWords, Tally};

/// The unit's first process.
pub(crate) const ROOT: TaskId = 1;

#[derive(Default)]
pub(crate) struct Tree {
    pub processes: Roster,
    by_pid: HashMap<Pid, TaskId>,
    /// A thread's process, and the thread.
    by_tid: HashMap<Pid, (TaskId, TaskId)>,
    supervisor: Pid,
    last_id: TaskId,
    /// Whether perf's counts are kept for each task, beyond giving its CPU time.
    pub process_counters: bool,
    pub processes_ever: i64,
    pub threads_ever: i64,
    /// For the collector to take: processes whose command line is to be read, new threads with
    /// their processes, and processes whose exit was just reported.
    pub unread: Vec<TaskId>,
    pub new_threads: Vec<(TaskId, TaskId)>,
    pub exited: Vec<TaskId>,
    wrappers: wrappers::Wrappers,
}

/// What the kernel calls a process that runs it.
fn name_of(program: &str) -> String {
    program.rsplit('/').next().unwrap_or_default().chars().take(15).collect()
}

impl Tree {
    pub(crate) fn new(supervisor: Pid, root: Pid, command: Vec<String>, time: Nanos) -> Self {
        let mut tree = Self { supervisor, ..Self::default() };
        let process = tree.add_process(root, supervisor, supervisor, time);
        process.record.name = name_of(&command[0]);
        process.record.command = Some(command);
        process.about_to_exec = true;
        tree.unread.clear();
        tree
    }

    /// The process that has this pid, or had it until just now.
    pub(crate) fn find(&mut self, pid: Pid) -> Option<&mut Process> {
        self.processes.get_mut(*self.by_pid.get(&pid)?)
    }

    /// A process that is known to be in the tree.
    pub(crate) fn get(&mut self, id: TaskId) -> &mut Process {
        self.processes.get_mut(id).expect("only a flush removes processes")
    }

    /// The pid of a process, unless a later one has it.
    pub(crate) fn pid_held_by(&self, id: TaskId) -> Option<Pid> {
        Some(self.processes.get(id)?.record.pid).filter(|pid| self.by_pid.get(pid) == Some(&id))
    }

    fn find_alive(&mut self, pid: Pid) -> Option<&mut Process> {
        self.find(pid).filter(|process| process.is_alive())
    }

    fn find_thread(&mut self, tid: Pid) -> Option<(&mut Process, TaskId)> {
        let &(process, thread) = self.by_tid.get(&tid)?;
        Some((self.processes.get_mut(process)?, thread))
    }

    /// The threads that were seen to have ended, and whose exit no source has reported.
    pub(crate) fn unreported_exits(&self) -> Vec<Pid> {
        let threads = self.processes.awake().flat_map(|process| process.threads.values());
        threads
            .filter(|thread| !thread.is_alive() && !thread.reported)
            .map(|thread| thread.record.tid)
            .collect()
    }

    /// False if the change is not about this unit, as most are from a machine-wide source.
    pub(crate) fn apply(&mut self, time: Nanos, change: Change) -> bool {
        match change {
            Change::Fork { pid, tid, ppid, ptid } if pid == tid => self.fork(pid, ppid, ptid, time),
            Change::Fork { pid, tid, .. } => self.add_thread(pid, tid, time),
            Change::Exec { pid, name, command } => self.exec(pid, name, command, time),
            Change::Rename { tid, name } => self.rename(tid, name),
            Change::Exit { tid, exit, last } => self.exit(tid, exit, last, time),
            Change::Count { tid, metric, tally } => self.count(tid, metric, tally),
        }
        .is_some()
    }

    fn fork(&mut self, pid: Pid, ppid: Pid, ptid: Pid, time: Nanos) -> Option<()> {
        // The first process can give us a child by asking for a sibling.
        if ppid != self.supervisor {
            self.find_alive(ppid)?;
        }
        if let Some(earlier) = self.find(pid) {
            if std::mem::take(&mut earlier.discovered) && earlier.is_alive() {
                return Some(());
            }
            earlier.in_doubt = false;
            earlier.end(time);
        }
        self.add_process(pid, ppid, ptid, time);
        Some(())
    }

    /// Adds a process that was found without any event.
    pub(crate) fn discover(&mut self, pid: Pid, ppid: Pid, started: Nanos) -> &mut Process {
        let process = self.add_process(pid, ppid, ppid, started);
        process.discovered = true;
        process.record.command = None;
        process
    }

    fn add_process(&mut self, pid: Pid, ppid: Pid, ptid: Pid, started: Nanos) -> &mut Process {
        self.last_id += 1;
        let mut record =
            ProcessRecord { id: self.last_id, pid, ppid, started, ..ProcessRecord::default() };
        let (mut unnamed, mut hidden_parent) = (false, None);
        let forker = self.by_tid.get(&ptid).map(|&(_, thread)| thread);
        if let Some(parent) = self.find(ppid) {
            let thread =
                forker.and_then(|thread| parent.threads.get(&thread)).map(|thread| &thread.record);
            record.parent = Some(parent.record.id);
            record.parent_thread =
                thread.map(|thread| thread.id).filter(|&thread| thread != parent.record.id);
            record.name.clone_from(&parent.record.name);
            unnamed = parent.unnamed;
            record.command.clone_from(&parent.record.command);
            record.started = started.max(parent.record.started);
            if parent.is_hidden {
                (hidden_parent, record.parent_thread) = (record.parent.take(), None);
            }
        }
        let id = record.id;
        let is_hidden = hidden_parent.is_some();
        self.processes_ever += i64::from(!is_hidden);
        self.wrappers.hidden.extend(is_hidden.then_some(id));
        self.by_pid.insert(pid, id);
        self.unread.push(id);
        self.processes.insert(Process {
            record,
            unnamed,
            is_hidden,
            hidden_parent,
            ..Process::default()
        });
        self.insert_thread(id, id, pid, started)
    }

    /// Does nothing to a thread that is known.
    pub(crate) fn add_thread(&mut self, pid: Pid, tid: Pid, time: Nanos) -> Option<()> {
        let process = self.find_alive(pid)?;
        process.record.threaded = true;
        let id = process.record.id;
        if !self.find_thread(tid).is_some_and(|(process, thread)| {
            process.record.id == id && process.threads[&thread].is_alive()
        }) {
            self.last_id += 1;
            self.insert_thread(id, self.last_id, tid, time);
        }
        Some(())
    }

    pub(crate) fn thread_of(&self, process: TaskId, tid: Pid) -> Option<TaskId> {
        self.by_tid.get(&tid).filter(|(owner, _)| *owner == process).map(|&(_, thread)| thread)
    }

    pub(crate) fn knows_process(&self, pid: Pid) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub(crate) fn knows_thread(&self, tid: Pid) -> bool {
        self.by_tid.contains_key(&tid)
    }

    fn insert_thread(
        &mut self,
        process_id: TaskId,
        id: TaskId,
        tid: Pid,
        started: Nanos,
    ) -> &mut Process {
        let process = self.processes.get_mut(process_id).expect("the caller has found it");
        let (name, started) = (process.record.name.clone(), started.max(process.record.started));
        let record = ThreadRecord { id, process: process_id, tid, name, started, ended: None };
        process.threads.insert(id, Thread::new(record, self.process_counters));
        process.live_threads += 1;
        self.threads_ever += i64::from(!process.is_hidden);
        self.by_tid.insert(tid, (process_id, id));
        self.new_threads.push((process_id, id));
        process
    }

    fn exec(
        &mut self,
        pid: Pid,
        name: Option<String>,
        command: Option<Vec<String>>,
        time: Nanos,
    ) -> Option<()> {
        // One thread survives an exec, and if it was not the main one it takes over that one's tid.
        let process = self.find_alive(pid)?;
        let id = process.record.id;
        let alive: Vec<_> = process
            .threads
            .values()
            .filter(|thread| thread.is_alive())
            .map(|thread| thread.record.id)
            .collect();
        let (&survivor, others) = alive.split_first()?;
        others.iter().for_each(|&thread| process.end_thread(thread, time));
        let old_tid = std::mem::replace(&mut process.threads.get_mut(&survivor)?.record.tid, pid);
        process.record.exit = None;
        process.watch.forget_memory();
        process.unnamed = name.is_none();
        if let Some(name) = name {
            process.rename(survivor, name);
        }
        if !std::mem::take(&mut process.about_to_exec) {
            process.record.command = command;
        }
        self.by_tid.remove(&old_tid);
        self.by_tid.insert(pid, (id, survivor));
        self.unread.push(id);
        Some(())
    }

    pub(crate) fn rename(&mut self, tid: Pid, name: String) -> Option<()> {
        let (process, thread) = self.find_thread(tid)?;
        process.rename(thread, name);
        Some(())
    }

    fn exit(
        &mut self,
        tid: Pid,
        exit: Option<Exit>,
        last: Option<LastWords>,
        time: Nanos,
    ) -> Option<()> {
        let (process, thread) = self.find_thread(tid)?;
        // A second exit is a stranger's, who has been given the same pid.
        if std::mem::replace(&mut process.threads.get_mut(&thread)?.reported, true) {
            return None;
        }
        // Threads that leave early report 0, and all the others how the process ended.
        if !process.reaped
            && exit.is_some()
            && process.record.exit.is_none_or(|known| known == Exit::Code(0))
        {
            process.record.exit = exit;
        }
        last.into_iter().for_each(|last| process.hear(thread, last));
        process.end_thread(thread, time);
        let ended = (!process.is_alive()).then_some(process.record.id);
        self.exited.extend(ended);
        Some(())
    }

    fn count(&mut self, tid: Pid, metric: Metric, part: Tally) -> Option<()> {
        let (process, thread) = self.find_thread(tid)?;
        process.threads_changed = true;
        process.threads.get_mut(&thread)?.tallies.entry(metric).or_default().add(part);
        Some(())
    }

    /// Takes back an exit that was only perf letting go, as it does at a set-uid `exec`.
    pub(crate) fn revive(&mut self, id: TaskId) {
        let Some(process) = self.processes.get_mut(id).filter(|process| !process.reaped) else {
            return;
        };
        let Some(thread) = process.threads.values_mut().max_by_key(|thread| thread.record.ended)
        else {
            return;
        };
        (thread.record.ended, thread.record.tid, process.record.ended) =
            (None, process.record.pid, None);
        process.live_threads = 1;
        process.record.command = None;
        process.watch.forget_memory();
        self.by_tid.insert(process.record.pid, (id, thread.record.id));
        self.unread.push(id);
    }
}
