//! The log, real managers behind unreliable shells, and model agents.

use std::collections::{BTreeMap, HashSet, VecDeque};

use fastrand::Rng;
use xjob_aggregator::JobState;
use xjob_control::{Cluster, Manager, Options, Step};
use xjob_schemas::*;

pub(crate) const TIMEOUT: Nanos = 8 * SECOND;
/// Of a unit.
pub(crate) const LONGEST: Nanos = 4 * SECOND;

#[derive(Default)]
pub(crate) struct Log {
    pub events: Vec<Message>,
    rounds: HashSet<xjob_schemas::Subject>,
    pub reports: Vec<Message>,
}

impl Log {
    pub(crate) fn job(&self, id: JobId, until: usize) -> JobState {
        let mut job = JobState::new(id);
        for message in self.events[..until].iter().filter(|message| message.job == id) {
            job.apply(message, message.time);
        }
        job
    }
}

/// Sends in order and at least once.
#[derive(Default)]
pub(crate) struct Outbox(VecDeque<Message>);

impl Outbox {
    pub(crate) fn send(&mut self, log: &mut Log, random: &mut Rng) {
        let count = random.usize(..=self.0.len() * 2).min(self.0.len());
        log.events.extend(self.0.iter().take(count).cloned());
        // Otherwise the acknowledgement was lost.
        if random.u8(..8) > 0 {
            self.0.drain(..count);
        }
    }
}

pub(crate) struct Shell {
    manager: Manager,
    pub cluster: Cluster,
    pub read: usize,
    heard: usize,
    claim: Option<(Box<Message>, Vec<Message>)>,
    outbox: Outbox,
    pub paused_until: Nanos,
}

impl Shell {
    pub(crate) fn new(options: Options, log: &Log, now: Nanos, random: &mut Rng) -> Self {
        let (manager, heard) = (Manager::new(random.u64(1..), options, now), log.reports.len());
        Self {
            manager,
            cluster: Cluster::default(),
            read: 0,
            heard,
            claim: None,
            outbox: Outbox::default(),
            paused_until: 0,
        }
    }

    /// As a manager does that starts from another's checkpoint.
    pub(crate) fn restore(&mut self, other: &Self) {
        let checkpoint = rmp_serde::to_vec_named(&other.cluster).unwrap();
        (self.cluster, self.read) = (rmp_serde::from_slice(&checkpoint).unwrap(), other.read);
    }

    pub(crate) fn read_until(&mut self, log: &Log, end: usize) {
        log.events[self.read..end]
            .iter()
            .for_each(|message| self.cluster.apply(message, message.time));
        self.read = end;
        while let Some(job) = self.cluster.tidy().pop() {
            self.cluster.admit(log.job(job, end));
        }
    }

    /// One thing at a time, so that a crash or a pause can come between any two. It decides on
    /// what it has read, which need not be all.
    pub(crate) fn turn(&mut self, log: &mut Log, now: Nanos, random: &mut Rng) {
        if now < self.paused_until {
            self.manager.excuse(self.paused_until);
        } else if let Some((claim, then)) = self.claim.take() {
            if log.rounds.insert(claim.subject()) {
                log.events.push(*claim);
                self.outbox.0.extend(then);
            }
        } else if !self.outbox.0.is_empty() {
            self.outbox.send(log, random);
        } else {
            let lag = if random.bool() { random.usize(..=log.events.len() - self.read) } else { 0 };
            self.read_until(log, log.events.len() - lag);
            log.reports[self.heard..].iter().for_each(|report| self.manager.overhear(report, now));
            self.heard = log.reports.len();
            match self.manager.step(&self.cluster, now) {
                Step::Wait(_) => {}
                Step::Decide(claim, then) => self.claim = Some((claim, then)),
                Step::Finish(messages) => self.outbox.0.extend(messages),
            }
        }
    }
}

pub(crate) struct Agent {
    pub spec: NodeJoined,
    read: usize,
    /// With the writer of each, and when it will end.
    running: BTreeMap<(JobId, UnitId), (WriterId, Nanos, bool)>,
    prepared: Vec<(JobId, Attempt)>,
    load: f64,
    outbox: Outbox,
    pub paused_until: Nanos,
}

impl Agent {
    /// After a boot it has a new identity, and nothing of what it had.
    pub(crate) fn boot(name: &str, cpus: u32, log: &Log, random: &mut Rng) -> Self {
        let spec = NodeJoined {
            name: name.into(),
            agent: random.u64(1..),
            cpus,
            memory_bytes: 100,
            timeout: TIMEOUT,
            offer: Offer {
                gpus: 2,
                attributes: [("Site".into(), Attribute::Text((cpus % 2).to_string()))].into(),
                ..Offer::default()
            },
            ..NodeJoined::default()
        };
        let mut agent = Self {
            spec,
            read: log.events.len(),
            running: BTreeMap::new(),
            prepared: Vec::new(),
            load: 0.0,
            outbox: Outbox::default(),
            paused_until: 0,
        };
        agent.join(random);
        agent
    }

    pub(crate) fn join(&mut self, random: &mut Rng) {
        let joined = NodeJoined {
            holding: self
                .running
                .keys()
                .copied()
                .chain(self.prepared.iter().map(|(job, attempt)| (*job, attempt.unit)))
                .collect(),
            ..self.spec.clone()
        };
        self.outbox.0.push_back(Message::lone(
            node_id(&self.spec.name),
            0,
            random.u64(1..),
            0,
            Body::NodeJoined(joined),
        ));
    }

    fn say(
        &mut self,
        job: JobId,
        unit: UnitId,
        now: Nanos,
        body: Body,
        random: &mut Rng,
    ) -> WriterId {
        let writer = random.u64(1..);
        self.outbox.0.push_back(Message::lone(job, unit, writer, now, body));
        writer
    }

    fn start(&mut self, job: JobId, unit: UnitId, now: Nanos, random: &mut Rng) {
        let writer = self.say(job, unit, now, Body::UnitStarted(UnitStarted::default()), random);
        self.running
            .insert((job, unit), (writer, now + random.i64(0..LONGEST) / random.i64(1..20), false));
    }

    fn cancel(&mut self, which: impl Fn(JobId, UnitId) -> bool, now: Nanos, random: &mut Rng) {
        let units = self.running.iter_mut().filter(|((job, unit), _)| which(*job, *unit));
        units.for_each(|(_, (_, end, cancelled))| (*end, *cancelled) = (0, true));
        for (job, attempt) in
            Vec::from_iter(self.prepared.extract_if(.., |(job, attempt)| which(*job, attempt.unit)))
        {
            self.say(
                job,
                attempt.unit,
                now,
                Body::UnitRefused { cause: String::new(), again: true, not_found: false },
                random,
            );
        }
    }

    /// Returns the attempts that it has started.
    pub(crate) fn turn(
        &mut self,
        log: &mut Log,
        now: Nanos,
        random: &mut Rng,
    ) -> Vec<(JobId, Attempt)> {
        let (node, mut started) = (node_id(&self.spec.name), Vec::new());
        if now < self.paused_until {
            return started;
        }
        self.load = if random.u16(..400) == 0 { 3.0 - self.load } else { self.load };
        log.reports.push(Message::lone(
            node,
            0,
            1,
            now,
            Body::NodeReport(NodeReport { load: Some(self.load), ..NodeReport::default() }),
        ));
        for order in &log.events[std::mem::replace(&mut self.read, log.events.len())..] {
            if (order.job, order.writer) != (node, MANAGER) || order.seq <= self.spec.through {
                continue;
            }
            self.spec.through = order.seq;
            match &order.body {
                Body::LaunchOrdered(Launch { job, placement, .. })
                    if placement.agent == self.spec.agent =>
                {
                    for &attempt in &placement.attempts {
                        if random.u8(..20) == 0 {
                            let body = Body::UnitRefused {
                                cause: String::new(),
                                again: random.u8(..4) > 0,
                                not_found: false,
                            };
                            self.say(*job, attempt.unit, now, body, random);
                        } else if placement.prepare {
                            self.say(*job, attempt.unit, now, Body::UnitPrepared {}, random);
                            self.prepared.push((*job, attempt));
                        } else {
                            self.start(*job, attempt.unit, now, random);
                            started.push((*job, attempt));
                        }
                    }
                }
                Body::JobOrdered { job, verb: Verb::Commit } => {
                    for (job, attempt) in
                        Vec::from_iter(self.prepared.extract_if(.., |(other, _)| other == job))
                    {
                        self.start(job, attempt.unit, now, random);
                        started.push((job, attempt));
                    }
                }
                Body::JobOrdered { job, verb: Verb::Cancel } => {
                    self.cancel(|other, _| other == *job, now, random)
                }
                Body::UnitRequested { job, unit, request: Request::Evict { .. }, .. } => {
                    self.cancel(|other, own| (other, own) == (*job, *unit), now, random)
                }
                Body::NodeSilent {} => {
                    self.cancel(|_, _| true, now, random);
                    self.join(random);
                }
                _ => {}
            }
        }
        for ((job, unit), (writer, _, cancelled)) in
            self.running.extract_if(.., |_, (_, end, _)| *end <= now)
        {
            let exit = Some(Exit::Code((random.u8(..6) == 0).into()));
            let body = Body::UnitEnded(UnitEnded {
                exit,
                cancelled,
                wall: 10 * MILLISECOND,
                ..UnitEnded::default()
            });
            self.outbox.0.push_back(Message { job, unit, writer, seq: 2, time: now, body });
        }
        self.outbox.send(log, random);
        started
    }
}
