//! Lowers the CPU priority of the units that give way to interactive jobs, and restores it.
//!
//! A nice value counts only among the threads of one scheduling group, and with autogroups each
//! session is a group with a nice value of its own. So both are raised: a thread's only if the agent
//! could lower it again. What is to be undone is saved before it is done, for the next agent.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{Pid, getsid, gettid};
use serde::{Deserialize, Serialize};
use xjob_schemas::JobId;

use crate::worker::wire::{Key, Premises};

/// It leaves a tenth of a contested CPU, and room for what a job adds with `nice` meanwhile.
const STEP: i32 = 10;
const NICEST: i32 = 19;
/// How often it looks for new sessions; and how soon it goes on with what is not done. The kernel
/// lets ordinary accounts change one autogroup in that time.
const SWEEP: Duration = Duration::from_secs(1);
const AGAIN: Duration = Duration::from_millis(105);
/// Each finds what was forked during the one before.
const PASSES: usize = 4;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Shift {
    own: i32,
    by: i32,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Lowered {
    threads: BTreeMap<i32, Shift>,
    has_begun: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    agent: u64,
    jobs: BTreeSet<JobId>,
    units: BTreeMap<Key, Lowered>,
}

pub(super) struct Yielding {
    path: PathBuf,
    state: Saved,
    written: Saved,
    can_restore: bool,
    due: Instant,
}

struct Thread {
    id: i32,
    /// The thread that forked its process, or its process's first.
    parent: i32,
    is_first: bool,
    nice: i32,
}

fn nice_of(thread: i32) -> Option<i32> {
    Errno::clear();
    // SAFETY: it takes no pointer.
    let nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, thread as u32) };
    (Errno::last_raw() == 0).then_some(nice)
}

fn set_nice(thread: i32, nice: i32) -> bool {
    // SAFETY: it takes no pointer.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread as u32, nice) == 0 }
}

/// All below a supervisor, parents first.
fn threads_below(supervisor: i32) -> Vec<Thread> {
    let (mut threads, mut processes) = (Vec::new(), vec![(supervisor, 0)]);
    while let Some((pid, forker)) = processes.pop() {
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        for id in tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()) {
            if let Some(nice) = nice_of(id).filter(|_| pid != supervisor) {
                let is_first = id == pid;
                threads.push(Thread {
                    id,
                    parent: if is_first { forker } else { pid },
                    is_first,
                    nice,
                });
            }
            let children = std::fs::read_to_string(format!("/proc/{pid}/task/{id}/children"));
            let children = children.iter().flat_map(|pids| pids.split_whitespace());
            processes.extend(children.filter_map(|child| Some((child.parse().ok()?, id))));
        }
    }
    threads
}

/// Changes the autogroups that have one value to the other. False if some are left to do.
fn regroup(threads: &[Thread], supervisor: i32, from: i32, to: i32) -> bool {
    let session = |pid| getsid(Some(Pid::from_raw(pid))).ok();
    let mut seen = BTreeSet::from([session(supervisor)]);
    let is_done = |thread: &Thread| {
        let path = format!("/proc/{}/autogroup", thread.id);
        !std::fs::read_to_string(&path).is_ok_and(|group| group.ends_with(&format!(" {from}\n")))
            || !std::fs::write(&path, to.to_string())
                .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    threads.iter().filter(|thread| thread.is_first && seen.insert(session(thread.id))).all(is_done)
}

impl Lowered {
    /// A thread that came since the last time has its parent's shift already, unless it was forked just before that.
    fn note(&mut self, threads: &[Thread], supervisor: i32) {
        let afresh = |own: i32| Shift { own, by: STEP.min(NICEST - own) };
        let (orphans, mut shifts) = (afresh(nice_of(supervisor).unwrap_or(0)), BTreeMap::new());
        for &Thread { id, parent, nice, .. } in threads {
            let Shift { own, by } = *shifts.get(&parent).unwrap_or(&orphans);
            let shift = match self.threads.get(&id) {
                Some(&known) => known,
                None if self.has_begun && nice >= own + by => Shift { own: nice - by, by },
                None => afresh(nice),
            };
            shifts.insert(id, shift);
        }
        (self.threads, self.has_begun) = (shifts, self.has_begun || !threads.is_empty());
    }

    fn restore(&mut self, supervisor: i32) {
        let mut threads = threads_below(supervisor);
        self.note(&threads, supervisor);
        let mut changes = BTreeMap::new();
        for _ in 0..PASSES {
            threads.retain(|thread| !changes.contains_key(&thread.id));
            for &Thread { id, parent, nice, .. } in &threads {
                let to = match (self.threads.get(&id), changes.get(&parent)) {
                    (Some(shift), _) => (nice - shift.by).max(shift.own).min(nice),
                    (None, Some(&(from, to))) if from == nice => to,
                    _ => nice,
                };
                set_nice(id, to);
                changes.insert(id, (nice, to));
            }
            threads = threads_below(supervisor);
        }
        *self = Self::default();
    }
}

impl Yielding {
    pub(super) fn open(premises: &Premises, agent: u64) -> Self {
        let path = premises.folder.join("yielding1");
        let saved = std::fs::read(&path).ok().and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
        let state = saved.filter(|saved: &Saved| saved.agent == agent);
        let state = state.unwrap_or(Saved { agent, ..Saved::default() });
        let try_it = || {
            let id = gettid().as_raw();
            nice_of(id).is_some_and(|own| set_nice(id, own + 1) && set_nice(id, own))
        };
        let trial = std::thread::Builder::new().spawn(try_it);
        let can_restore = trial.is_ok_and(|trial| trial.join().unwrap_or(false));
        Self { path, written: state.clone(), state, can_restore, due: Instant::now() }
    }

    fn save(&mut self) -> anyhow::Result<()> {
        if self.state != self.written {
            xjob_store::replace_file(&self.path, &rmp_serde::to_vec_named(&self.state)?)?;
            self.written = self.state.clone();
        }
        Ok(())
    }

    pub(super) fn set(&mut self, jobs: impl IntoIterator<Item = JobId>) -> anyhow::Result<()> {
        (self.state.jobs, self.due) = (jobs.into_iter().collect(), Instant::now());
        self.save()
    }

    /// How long until [`Self::sweep`] has something to do.
    pub(super) fn patience(&self) -> Duration {
        match self.state.units.is_empty() {
            true => Duration::MAX,
            false => self.due.saturating_duration_since(Instant::now()),
        }
    }

    /// Takes the units that run, each with its supervisor's pid once that is known.
    pub(super) fn sweep(
        &mut self,
        running: impl Iterator<Item = (Key, Option<i32>)>,
    ) -> anyhow::Result<()> {
        let Saved { jobs, units, .. } = &mut self.state;
        if jobs.is_empty() && units.is_empty() {
            return Ok(());
        }
        let (running, now): (BTreeMap<_, _>, _) = (running.collect(), Instant::now());
        units.retain(|key, _| running.contains_key(key));
        for &key in running.keys().filter(|key| jobs.contains(&key.0)) {
            if !units.entry(key).or_default().has_begun {
                self.due = self.due.min(now + AGAIN);
            }
        }
        if now < self.due {
            return Ok(());
        }
        let (mut is_settled, mut to_lower) = (true, Vec::new());
        units.retain(|key, lowered| {
            let Some(supervisor) = running[key] else {
                is_settled = false;
                return true;
            };
            if jobs.contains(&key.0) {
                let (threads, had_begun) = (threads_below(supervisor), lowered.has_begun);
                lowered.note(&threads, supervisor);
                is_settled &= regroup(&threads, supervisor, 0, STEP) && had_begun;
                let goal = |thread: &Thread| {
                    let Shift { own, by } = lowered.threads[&thread.id];
                    (thread.nice < own + by).then_some((thread.id, own + by))
                };
                to_lower.extend(threads.iter().filter_map(goal));
                return true;
            }
            if self.can_restore && lowered.has_begun {
                lowered.restore(supervisor);
            }
            let is_done = regroup(&threads_below(supervisor), supervisor, STEP, 0);
            is_settled &= is_done;
            !is_done
        });
        self.save()?;
        for (thread, nice) in to_lower.into_iter().filter(|_| self.can_restore) {
            set_nice(thread, nice);
        }
        self.due = Instant::now() + if is_settled { SWEEP } else { AGAIN };
        Ok(())
    }
}
