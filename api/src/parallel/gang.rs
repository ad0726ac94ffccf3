//! The units that started together with this one, and the notes that they write in the log.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::ControlFlow::Continue;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use xjob_aggregator::{JobState, State};
use xjob_node::{Outage, now};
use xjob_schemas::{Body, JobId, Message, Note, Rank, UnitId, WriterId};
use xjob_store::{Position, Record};

use crate::Service;
use crate::follow::Follower;

/// How many notes may wait to be heard.
const MOST_NOTES: usize = 200_000;

/// Writes notes in the name of the unit that this process is in.
#[derive(Clone, Copy)]
pub(super) struct Voice<'a> {
    pub service: &'a Service,
    pub job: JobId,
    pub unit: UnitId,
}

pub(super) fn own_node() -> String {
    std::env::var("XJOB_NODE").unwrap_or_default()
}

impl<'a> Voice<'a> {
    pub(super) fn here(service: &'a Service) -> Result<Self> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let place = variable("XJOB_JOB").parse().ok().zip(variable("XJOB_UNIT").parse().ok());
        let (job, unit) = place.context("this command works only inside a job")?;
        Ok(Self { service, job, unit })
    }

    /// Returns the id by which it will be heard.
    pub(super) fn say(&self, note: Note) -> Result<WriterId> {
        let id = fastrand::u64(1..);
        let message = Message::lone(self.job, self.unit, id, now(), Body::UnitNoted(note));
        Outage::ride(|| self.service.log().append(&[Record::from(&message)]))?;
        Ok(id)
    }
}

pub(super) struct Said {
    pub id: WriterId,
    pub unit: UnitId,
    pub note: Note,
}

pub(super) struct Gang<'a> {
    pub voice: Voice<'a>,
    /// In the order of their ranks.
    pub units: Vec<UnitId>,
    pub first_rank: Rank,
    places: HashMap<UnitId, usize>,
    /// Those before it are of an earlier attempt or run.
    first_unit: UnitId,
    latest: BTreeMap<Rank, UnitId>,
    follower: Follower<'a>,
    wanted: Box<dyn Fn(&Note) -> bool + 'a>,
    inbox: VecDeque<Said>,
    seen: HashSet<WriterId>,
}

impl<'a> Gang<'a> {
    /// It hears the wanted notes of this attempt, from the first on.
    pub(super) fn join(voice: Voice<'a>, wanted: impl Fn(&Note) -> bool + 'a) -> Result<Self> {
        let start = || (JobState::new(voice.job), Position::START);
        let mut gang = Self {
            voice,
            units: Vec::new(),
            first_rank: 0,
            places: HashMap::new(),
            first_unit: 0,
            latest: BTreeMap::new(),
            follower: Outage::ride_any(|| Follower::new(voice.service, start(), true))?,
            wanted: Box::new(wanted),
            inbox: VecDeque::new(),
            seen: HashSet::new(),
        };
        gang.read(false)?;
        if gang.follower.job.spec.is_none() {
            // The supervisor of an `xjob run` writes while its command is already running.
            (0..10).try_for_each(|_| gang.read(gang.follower.job.spec.is_none()))?;
        }
        while !gang.find_members()? {
            gang.read(true)?;
        }
        gang.places = gang.units.iter().copied().zip(0..).collect();
        Ok(gang)
    }

    /// False while the log does not have them all.
    fn find_members(&mut self) -> Result<bool> {
        let (job, own) = (&self.follower.job, self.voice.unit);
        let spec = job.spec.as_ref().with_context(|| {
            let location = self.voice.service.location();
            format!("{location} has no job {}, so {}", job.id, super::NO_LOG)
        })?;
        let Some(plan) = &job.plan else {
            let count =
                spec.units.context("the job does not say how many units it has: --units")?;
            ensure!(own < count, "unit {own} is beyond the job's {count}");
            self.units = (0..count).collect();
            return Ok(true);
        };
        ensure!(plan.spec.array.is_none(), "the tasks of an array do not run together");
        let Some(placed) = plan.live.get(&own) else {
            ensure!(own >= plan.next_unit && !plan.is_over(), "unit {own} has ended");
            return Ok(false);
        };
        let submitted: Range<Rank> =
            0..plan.spec.parts.iter().fold(plan.spec.main.count, |sum, part| sum + part.count);
        let ranks = ([submitted].into_iter().chain(plan.parts().map(|(ranks, _)| ranks)))
            .find(|ranks| ranks.contains(&placed.rank))
            .context("the job has no such rank")?;
        (self.first_rank, self.first_unit) = (ranks.start, plan.first_unit);
        self.units = self.latest.range(ranks.clone()).map(|(_, &unit)| unit).collect();
        let is_stale = |(rank, unit)| plan.pending.contains(rank) && unit < plan.first_unit;
        Ok(self.units.len() == ranks.len() && !ranks.zip(self.units.iter().copied()).any(is_stale))
    }

    /// Catches up with the log. With `wait`, that takes a second if nothing has happened.
    pub(super) fn read(&mut self, wait: bool) -> Result<()> {
        let Self { follower, latest, wanted, inbox, seen, .. } = self;
        let read = follower.advance(wait, |message, _, _| {
            match &message.body {
                Body::UnitsPlaced(placement) => {
                    latest.extend(placement.attempts.iter().map(|new| (new.rank, new.unit)))
                }
                Body::UnitNoted(note) if wanted(note) && seen.insert(message.writer) => {
                    ensure!(inbox.len() < MOST_NOTES, "the job has over 200,000 such notes");
                    let (id, unit) = (message.writer, message.unit);
                    inbox.push_back(Said { id, unit, note: note.clone() });
                }
                _ => {}
            }
            Ok(Continue(()))
        });
        read.map(drop)
    }

    /// The next note of a member, in the log's order. `None` only if all that they said before
    /// their ends has been heard.
    pub(super) fn hear(&mut self) -> Result<Option<Said>> {
        if self.inbox.is_empty() {
            self.read(true)?;
        }
        let is_member =
            |said: &Said| said.unit >= self.first_unit && self.places.contains_key(&said.unit);
        Ok(std::iter::from_fn(|| self.inbox.pop_front()).find(is_member))
    }

    /// Where a member is in `units`.
    pub(super) fn place(&self, unit: UnitId) -> usize {
        self.places[&unit]
    }

    pub(super) fn own_place(&self) -> usize {
        self.place(self.voice.unit)
    }

    pub(super) fn has_ended(&self, place: usize) -> bool {
        let (job, unit) = (&self.follower.job, self.units[place]);
        match &job.plan {
            Some(plan) => !plan.live.contains_key(&unit),
            None => job.units.get(&unit).is_some_and(|unit| unit.ending.is_some()),
        }
    }

    /// The place of a member that has ended badly, or without having started.
    pub(super) fn failed(&self) -> Option<usize> {
        let is_done = |unit| {
            self.follower.job.units.get(unit).is_some_and(|unit| unit.status().state == State::Done)
        };
        (0..self.units.len()).find(|&place| self.has_ended(place) && !is_done(&self.units[place]))
    }

    /// Fails if one that is still awaited has ended.
    pub(super) fn expect<T>(&self, heard: &[Option<T>], what: &str) -> Result<()> {
        match (0..heard.len()).find(|&place| heard[place].is_none() && self.has_ended(place)) {
            Some(place) => {
                bail!("rank {} has ended without {what}", self.first_rank + place as Rank)
            }
            None => Ok(()),
        }
    }

    /// Says a note, and waits for one of its kind from each member.
    pub(super) fn exchange<T>(
        &mut self,
        note: Note,
        what: &str,
        pick: impl Fn(Note) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.voice.say(note)?;
        let mut heard: Vec<_> = self.units.iter().map(|_| None).collect();
        while heard.iter().any(Option::is_none) {
            match self.hear()? {
                Some(Said { unit, note, .. }) => {
                    pick(note).into_iter().for_each(|new| heard[self.place(unit)] = Some(new))
                }
                None => self.expect(&heard, what)?,
            }
        }
        Ok(heard.into_iter().flatten().collect())
    }
}
