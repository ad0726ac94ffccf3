//! Finds the job and the unit number of a supervisor that joins by key.
//!
//! A key names a series of jobs whose ids every supervisor can work out. A unit takes a seat in
//! the newest with a write-once claim. If that job is full or over, the next in the series begins.
//!
//! Inside Slurm with no server, hosts share only a folder, and a seat is a file there.

use std::collections::HashSet;

use anyhow::{Result, bail};
use xjob_schemas::{Body, Filter, JobId, Stream, Topic, UnitId, stable_hash};
use xjob_store::{Claim, Location, Log, Position, Record, SharedSpool};

use crate::launcher::{Launch, is_in_slurm};
use crate::{now, replay, warn};

#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub job: JobId,
    pub unit: UnitId,
    pub rank: Option<u32>,
    /// How many units the job is to have.
    pub units: Option<u32>,
}

impl Seat {
    pub(crate) fn alone() -> Self {
        Self { job: JobId::of_job(fastrand::u64(..)), unit: 0, rank: None, units: Some(1) }
    }

    fn share(self, location: &Location) -> xjob_store::Result<Self> {
        location.shared().take_seat(self.job, self.unit, 1).map(|_| self)
    }

    /// Its file in the shared folder, if it has taken its seat there.
    pub(crate) fn shared_spool(self, location: &Location) -> Option<SharedSpool> {
        (location.is_embedded() && is_in_slurm()).then_some(())?;
        let mut sizes = Launch::from_env().map(|launch| launch.size).into_iter().chain([1]);
        sizes.find_map(|units| location.shared().writer(self.job, self.unit, units))
    }

    /// Fails only if the log was reached and `units` contradicts it.
    pub(crate) fn join(
        location: &Location,
        owner: &str,
        key: &str,
        units: Option<u32>,
    ) -> Result<Self> {
        let launch = Launch::from_env();
        let rank = launch.as_ref().map(|launch| launch.rank);
        // If the job is larger than this start, as with two mpiruns, ranks are only labels.
        let launch = launch.filter(|launch| units.is_none_or(|units| units == launch.size));
        if is_in_slurm() {
            let is_alone = units.or(launch.as_ref().map(|launch| launch.size)) == Some(1);
            let seat = match &launch {
                _ if is_alone && !location.is_embedded() => return Ok(Self::alone()),
                _ if is_alone => Some(Self::alone().share(location)),
                Some(launch) if location.is_embedded() => {
                    let Launch { rank, size, instance } = launch;
                    let series =
                        Series { owner, key, instance, unit: Some(*rank), units: Some(*size) };
                    Some(series.share(location, launch))
                }
                _ => None,
            };
            match seat {
                Some(Ok(seat)) => return Ok(seat),
                Some(Err(error)) => {
                    warn(format_args!("{error}; other hosts will not see this job"))
                }
                None => {}
            }
        }
        let log = location.open();
        let user = log.as_ref().ok().and_then(|log| log.user()).map(String::from);
        let series = Series {
            owner: user.as_deref().unwrap_or(owner),
            key,
            instance: launch.as_ref().map_or("", |launch| &launch.instance),
            unit: launch.as_ref().map(|launch| launch.rank),
            units: units.or(launch.as_ref().map(|launch| launch.size)),
        };
        let (job, unit) = match (log.and_then(|log| series.claim(&*log)), series.unit) {
            (Ok(Ok(seat)), _) => seat,
            (Ok(Err(theirs)), _) => bail!(
                "job {key:?} is running with --units {theirs}, so it cannot be joined with another number"
            ),
            // The ranks of one start agree without the log.
            (Err(_), Some(unit)) if !series.instance.is_empty() => (series.job(0), unit),
            (Err(_), _) => {
                warn(format_args!(
                    "cannot join job {key:?} without the log, so this is a job of its own"
                ));
                return Ok(Self { rank, ..Self::alone() });
            }
        };
        Ok(Self { job, unit, rank, units: series.units })
    }
}

struct Series<'a> {
    owner: &'a str,
    key: &'a str,
    instance: &'a str,
    /// The seat that is ours, if not just the next one.
    unit: Option<UnitId>,
    units: Option<u32>,
}

impl Series<'_> {
    fn job(&self, index: u64) -> JobId {
        JobId::of_job(stable_hash(&[self.owner, self.key, self.instance, &index.to_string()]))
    }

    fn seats_taken(&self, log: &dyn Log, index: u64) -> xjob_store::Result<usize> {
        let seats =
            Filter { topic: Some(Topic::Seat), ..Filter::job(Stream::Events, self.job(index)) };
        // A claim that lost may be stored too.
        let units = replay::messages(log, seats, Position::START)?.map(|found| Ok(found?.0.unit));
        Ok(units.collect::<xjob_store::Result<HashSet<_>>>()?.len())
    }

    /// Found by doubling and halving, as a key may have been used thousands of times.
    fn newest(is_used: impl Fn(u64) -> xjob_store::Result<bool>) -> xjob_store::Result<u64> {
        let (mut used, mut free) = (0, 1);
        while is_used(free)? {
            (used, free) = (free, free * 2);
        }
        while free - used > 1 {
            let middle = used.midpoint(free);
            *if is_used(middle)? { &mut used } else { &mut free } = middle;
        }
        Ok(used)
    }

    /// The ranks need not ask one another: each one's first run is in the first job, and so on.
    fn share(&self, location: &Location, launch: &Launch) -> xjob_store::Result<Seat> {
        let (shared, &Launch { rank, size, .. }) = (location.shared(), launch);
        let mut index =
            Self::newest(|index| Ok(shared.heard(self.job(index), rank, size).is_some()))?;
        while !shared.take_seat(self.job(index), rank, size)? {
            index += 1;
        }
        Ok(Seat { job: self.job(index), unit: rank, rank: Some(rank), units: Some(size) })
    }

    /// A seat; or the size of the job that is open, if that is not the size asked for.
    fn claim(&self, log: &dyn Log) -> xjob_store::Result<Result<(JobId, UnitId), u32>> {
        for index in Self::newest(|index| Ok(self.seats_taken(log, index)? > 0))?.. {
            let job = self.job(index);
            let state = replay::job(log, job)?;
            if state.status(now()).has_ended() {
                continue;
            }
            let size = state.spec.and_then(|spec| spec.units).or(self.units).unwrap_or(UnitId::MAX);
            let seats = match self.unit {
                Some(unit) if Some(size) == self.units => unit..unit + 1,
                Some(_) => continue,
                None => self.seats_taken(log, index)? as UnitId..size,
            };
            if !seats.is_empty() && self.units.is_some_and(|units| units != size) {
                return Ok(Err(size));
            }
            for unit in seats {
                let claim = crate::lone(job, unit, Body::UnitClaimed {});
                if log.claim(&Record::from(&claim))? == Claim::Won {
                    return Ok(Ok((job, unit)));
                }
            }
        }
        unreachable!("a series has no end")
    }
}
