//! The processes that push through shared memory, and when their memory is read.
//!
//! While values come, it is read every few milliseconds and a push makes no system call. After a
//! quiet spell the supervisor stops looking, and the next push rings the bell.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;

use xjob_aggregator::watch::{Change, Origin, Slot, Watch};
use xjob_collectors::{Harvest, Segment};
use xjob_schemas::{MILLISECOND, Nanos, Region, TaskId};

use super::Unit;

const LOOK_EVERY: Nanos = 4 * MILLISECOND;
/// A rule is waiting for them.
const LOOK_FOR_RULES: Nanos = 2 * MILLISECOND;
const QUIET_SPELL: Nanos = 250 * MILLISECOND;
const MOST_PUSHERS: usize = 10_000;
/// Enough to empty every lane of a process that has ended.
const LAST_DRAINS: usize = 256;

struct Pusher {
    pid: u32,
    segment: Segment,
    /// By the process's numbers. A metric that was refused has its name and the cause instead.
    metrics: HashMap<usize, Result<Slot, (String, &'static str)>>,
}

pub(super) struct Pushers {
    all: BTreeMap<TaskId, Pusher>,
    started: Nanos,
    last_value: Nanos,
    next_look: Option<Nanos>,
    asleep: bool,
}

impl Pushers {
    pub(super) fn new(started: Nanos) -> Self {
        Self { all: BTreeMap::new(), started, last_value: started, next_look: None, asleep: true }
    }

    pub(super) fn deadline(&self) -> Option<Nanos> {
        self.next_look
    }

    pub(super) fn wake(&mut self) {
        self.next_look = Some(0);
    }

    pub(super) fn admit(
        &mut self,
        unit: &mut Unit,
        watch: &mut Watch,
        pid: u32,
        trusted: bool,
        memory: &OwnedFd,
    ) {
        // Another account's process is let in only if it is of the unit, as after a `su`.
        let Some(process) = unit.collector.process_of(pid, trusted) else {
            return watch.intake.refuse("", "a process that is not of the job tried to push", 1);
        };
        if self.all.len() >= MOST_PUSHERS && !self.all.contains_key(&process) {
            return watch.intake.refuse("", "at most 10,000 living processes can push", 1);
        }
        let Some(segment) = Segment::map(memory) else {
            return watch.intake.refuse("", "a process's shared memory could not be used", 1);
        };
        // After an exec, a process has new memory.
        if let Some(mut old) =
            self.all.insert(process, Pusher { pid, segment, metrics: HashMap::new() })
        {
            old.finish(unit, watch, process, self.started, unit.clock.now());
        }
        (self.last_value, self.asleep) = (unit.clock.now(), false);
        self.wake();
    }

    /// Lets go of the processes that have ended, and with `last` of all.
    pub(super) fn drain(&mut self, unit: &mut Unit, watch: &mut Watch, last: bool) {
        let (now, mut any, mut unfinished) = (unit.clock.now(), false, false);
        self.all.retain(|&process, pusher| {
            match unit.collector.end_of(process).or(last.then_some(now)) {
                Some(ended) => {
                    pusher.finish(unit, watch, process, self.started, ended);
                    false
                }
                None => {
                    let mut harvest = Harvest::default();
                    pusher.segment.drain(&unit.clock, self.started, &mut harvest);
                    (any, unfinished) = (any || harvest.any, unfinished || harvest.unfinished);
                    pusher.hand_over(unit, watch, process, harvest);
                    true
                }
            }
        });
        if any {
            self.last_value = now;
        }
        // A push that missed the flag is found by one more look.
        let quiet = now - self.last_value > QUIET_SPELL;
        if std::mem::replace(&mut self.asleep, quiet) != quiet || !quiet {
            let pause = if watch.rules.is_empty() { LOOK_EVERY } else { LOOK_FOR_RULES };
            self.next_look =
                (!self.all.is_empty()).then_some(if unfinished { now } else { now + pause });
        } else {
            self.next_look.take_if(|&mut due| due <= now);
        }
        self.all.values().for_each(|pusher| pusher.segment.set_asleep(quiet));
    }
}

impl Pusher {
    fn finish(
        &mut self,
        unit: &mut Unit,
        watch: &mut Watch,
        process: TaskId,
        started: Nanos,
        ended: Nanos,
    ) {
        for _ in 0..LAST_DRAINS {
            let mut harvest = Harvest::default();
            self.segment.drain(&unit.clock, started, &mut harvest);
            let finished = !harvest.unfinished;
            if finished {
                self.segment.close(ended, &mut harvest);
            }
            self.hand_over(unit, watch, process, harvest);
            if finished {
                break;
            }
        }
    }

    fn hand_over(&mut self, unit: &mut Unit, watch: &mut Watch, process: TaskId, harvest: Harvest) {
        for (number, definition) in harvest.declared {
            let name = definition.name.clone();
            self.metrics
                .insert(number, watch.intake.declare(definition).map_err(|cause| (name, cause)));
        }
        let origin = Origin { process, pid: Some(self.pid) };
        for (time, number, value) in harvest.values {
            match self.metrics.get(&number) {
                Some(&Ok(slot)) => {
                    if let Err(cause) = watch.push(slot, origin, time, Change::Push(value)) {
                        watch.intake.refuse(&watch.intake.definition(slot).name.clone(), cause, 1);
                    }
                }
                Some(Err((name, cause))) => watch.intake.refuse(name, cause, 1),
                None => {}
            }
        }
        harvest
            .refused
            .into_iter()
            .for_each(|(cause, count)| watch.intake.refuse("", cause, count));
        let mut threads = HashMap::new();
        for span in harvest.spans {
            let thread = *threads
                .entry(span.tid)
                .or_insert_with(|| unit.collector.thread_of(process, span.tid));
            watch.intake.region(Region {
                name: span.name.to_string(),
                process,
                pid: self.pid,
                thread,
                tid: span.tid,
                depth: span.depth,
                started: span.started,
                ended: span.ended,
            });
        }
    }
}
