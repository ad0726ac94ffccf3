//! Runs a manager: feeds it the log and the clock, and writes what it decides.

use std::time::{Duration, Instant};

use anyhow::Result;
use xjob_collectors::Clock;
use xjob_node::local::{self, Presence, Role};
use xjob_node::{Outage, recover};
use xjob_schemas::{Filter, MILLISECOND, Message, Nanos, SECOND, Stream, Topic};
use xjob_store::{Location, Log, Reader, Record};

use crate::gateways::Gateways;
use crate::pilots::Harbour;
use crate::{Manager, Options, Replica, Step};

/// How often the nodes' reports are read.
const TICK: Nanos = 100 * MILLISECOND;
/// With no events it rests this many times as long as its last turn took.
const REST: Nanos = 50;
/// How often it checks that the log is still the one that was folded.
const CHECK: Nanos = 5 * SECOND;
/// A longer gap between two turns means that the manager or the log was held up.
const HELD_UP: Nanos = 2 * SECOND;
/// After a longer gap it reads the log before it decides, since retention may have freed old rounds' claims.
const OUT_OF_TOUCH: Nanos = 60 * SECOND;
/// How long a manager that `submit` started stays with nothing to do.
const LINGER: Nanos = 10 * SECOND;
/// The longest wait for agents to notice that the log has gone back, and to say how far their orders are numbered.
/// Until then they would take a new order for one that they have had.
const REJOINING: Duration = Duration::from_secs(30);

struct Shell<'a> {
    location: &'a Location,
    /// It was started on demand: it sees to it that there is an agent, and leaves when idle.
    local: bool,
    options: Options,
    clock: Clock,
    replica: Replica,
    manager: Manager,
    gateways: Gateways,
    harbour: Harbour,
}

/// Returns only if `local`, once there is nothing to do. Outages of the log are waited out.
pub fn manage(location: &Location, options: Options, local: bool) -> Result<()> {
    let Some(presence) = Presence::take(location, Role::Manager, local)? else { return Ok(()) };
    let (clock, mut outage) = (Clock::start(), Outage::default());
    let manager = Manager::new(fastrand::u64(1..), options, clock.now());
    let mut shell = Shell {
        location,
        local,
        options,
        clock,
        replica: Replica::load(location),
        manager,
        gateways: Gateways::default(),
        harbour: Harbour::default(),
    };
    let mut log = Outage::open(location)?;
    log.caution().into_iter().flatten().for_each(xjob_node::warn);
    while let Err(error) = shell.serve(&*log, &mut outage) {
        // A repair needs the log to itself.
        let is_damaged = local::note_damage(location, &error);
        anyhow::ensure!(!local || (outage.is_brief() && !is_damaged), error);
        outage.wait_out(&error);
        log = location.open().unwrap_or(log);
    }
    shell.replica.save();
    // Whoever submitted while the lock was held counted on this manager.
    drop(presence);
    if log.head(Stream::Events)? != shell.replica.cursor {
        local::summon(location, Role::Manager)?;
    }
    Ok(())
}

impl Shell<'_> {
    fn serve(&mut self, log: &dyn Log, outage: &mut Outage) -> xjob_store::Result<()> {
        let mut beats = Vec::new();
        for (shard, end) in (0..).zip(log.ends(Stream::Samples)?) {
            for topic in [Topic::Node, Topic::Files] {
                beats.push(
                    log.read(
                        Filter { shard, ..Filter::stream(Stream::Samples).about(topic) },
                        end,
                    )?,
                );
            }
        }
        if !self.local
            && let Some(lost) = self.replica.went_back(log)?
        {
            self.await_agents(log, lost)?;
        }
        // The second time finds the word of a sweep that removed events during the first.
        (0..2).try_for_each(|_| self.replica.catch_up(log))?;
        self.manager.forget_scores();
        self.replica.brief(log, &mut self.manager, self.clock.now())?;
        let mut events = log.read(Filter::stream(Stream::Events), self.replica.cursor.last)?;
        let mut now = self.clock.now();
        let (mut ticked, mut tended, mut checked, mut busy) = (0, 0, now, now);
        let mut stepped = now;
        self.manager.excuse(now);
        outage.end();
        loop {
            if now - ticked >= TICK {
                ticked = now;
                self.tick(log, &mut beats)?;
            }
            if now - checked >= CHECK {
                checked = now;
                // Reservations go by the wall clock.
                if (xjob_node::now() - self.clock.now()).abs() > HELD_UP {
                    self.clock = Clock::start();
                    self.manager = Manager::new(fastrand::u64(1..), self.options, self.clock.now());
                    return Err(xjob_store::Error::Setting("the clock has jumped".into()));
                }
                if !log.still_has(&self.replica.cursor, &log.head(Stream::Events)?)? {
                    return Err(xjob_store::Error::Setting(
                        "the log has lost events that it had".into(),
                    ));
                }
                local::sweep_if_due(self.location);
            }
            let before = std::mem::replace(&mut now, self.clock.now());
            if now - std::mem::replace(&mut stepped, now) > OUT_OF_TOUCH
                || self.replica.cluster.is_void
            {
                return Err(xjob_store::Error::Setting(
                    "the manager has fallen behind the log".into(),
                ));
            }
            if now - before > HELD_UP {
                self.manager.excuse(now);
            }
            let until = self.step(log, now)?;
            if until == Nanos::MAX && now - tended >= TICK {
                tended = now;
                self.harbour.tend(&self.replica.cluster, self.location, log, now)?;
            }
            if until != Nanos::MAX || self.replica.cluster.has_work() {
                busy = now;
            } else if self.local && now - busy > LINGER {
                return Ok(());
            }
            // A turn takes longer the more nodes and kinds of job there are, and with no news most find nothing to do.
            let rest = (REST * (self.clock.now() - now)).clamp(TICK, 10 * TICK);
            let pause = if busy == now { rest } else { 5 * TICK };
            let entries =
                events.next(Duration::from_nanos((until - now).clamp(0, pause) as u64))?;
            let heard = self.clock.now();
            self.replica.take_in(&entries, |message| self.manager.overhear(message, heard));
            self.replica.recall(log)?;
            if heard - now > HELD_UP {
                self.manager.excuse(heard);
            }
            now = heard;
        }
    }

    fn await_agents(&mut self, log: &dyn Log, lost: Nanos) -> xjob_store::Result<()> {
        let began = Instant::now();
        self.replica.catch_up(log)?;
        while !self.replica.all_joined_after(log, lost)? && began.elapsed() < REJOINING {
            self.gateways.tend(&self.replica.cluster, self.location, self.local);
            std::thread::sleep(Duration::from_nanos(TICK as u64));
        }
        Ok(())
    }

    fn tick(
        &mut self,
        log: &dyn Log,
        beats: &mut [Box<dyn Reader + '_>],
    ) -> xjob_store::Result<()> {
        for beats in beats {
            while let entries = beats.next(Duration::ZERO)?
                && !entries.is_empty()
            {
                for message in entries.iter().flat_map(|entry| Message::decode(&entry.payload)) {
                    self.manager.overhear(&message, self.clock.now());
                }
            }
        }
        if self.local && !self.location.companions().exists() {
            return Err(xjob_store::Error::Setting("the log has been deleted".into()));
        }
        if self.local && self.replica.cluster.has_work() {
            local::check_damage(self.location)?;
            let _ = local::summon(self.location, Role::Agent);
        }
        if !self.local {
            self.replica.mark();
        }
        self.gateways.tend(&self.replica.cluster, self.location, self.local);
        if self.replica.cluster.awaits_a_run() {
            let _ = recover(&self.location.spools(), log);
        }
        Ok(())
    }

    /// Returns when the next step is due, if no event comes first.
    fn step(&mut self, log: &dyn Log, now: Nanos) -> xjob_store::Result<Nanos> {
        let records =
            |messages: Vec<Message>| messages.iter().map(Record::from).collect::<Vec<_>>();
        match self.manager.step(&self.replica.cluster, now) {
            Step::Wait(until) => return Ok(until),
            Step::Decide(round, then) => {
                _ = log.claim_and_append(&Record::from(&*round), &records(then))?
            }
            Step::Finish(messages) => log.append(&records(messages))?,
        }
        Ok(now + TICK)
    }
}
