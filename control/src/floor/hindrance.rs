//! Says in a line why units that found no room did not.

use std::hash::{DefaultHasher, Hash, Hasher};

use xjob_schemas::{Amount, Obstacle};

use super::{Floor, Seats, Sight};
use crate::{count, size};

/// Such as `4 CPUs, 1.0 GiB and 1 GPU`.
pub(crate) fn describe(amount: &Amount) -> String {
    let mut words = Vec::from_iter((amount.cpus > 0).then(|| count(amount.cpus, "CPU")));
    words.extend((amount.memory_bytes > 0).then(|| size(amount.memory_bytes)));
    words.extend((amount.gpus > 0).then(|| count(amount.gpus, "GPU")));
    words.extend(amount.others.iter().map(|(name, count)| format!("{count} {name}")));
    match &words[..] {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

impl Seats<'_> {
    /// Such as `2 nodes with 4 CPUs and 1.0 GiB`.
    pub(crate) fn needs(&self) -> String {
        let mut need = Amount::default();
        need.add(&self.seeker.need, self.units().into());
        need.cpus = need.cpus.max(1);
        let seats = match (self.count, self.group) {
            (1, _) => "a node".into(),
            (count, Some(_)) => format!("{count} nodes"),
            (count, None) => format!("{count} slots"),
        };
        let account = self
            .seeker
            .user
            .map(|_| format!(" where {} has an account", self.seeker.taste.job.owner));
        format!(
            "{seats} with {}{}",
            if self.seeker.whole {
                format!("{}, all to itself", describe(&need))
            } else {
                describe(&need)
            },
            account.unwrap_or_default()
        )
    }
}

/// How many seats there are in the rooms that are large enough; that also suit it; that it has not been kept from; and that are up.
#[derive(Default)]
pub(crate) struct Census {
    large: u32,
    pub suited: u32,
    pub untried: u32,
    usable: u32,
}

impl<'a> Floor<'a> {
    /// It stops counting once there are enough.
    pub(crate) fn census(&mut self, seats: &Seats<'a>) -> Census {
        let (seeker, mut census) = (&seats.seeker, Census::default());
        let field = if seeker.confined { self.field(seeker) } else { Vec::new() };
        let field = field.into_iter().chain(0..if seeker.confined { 0 } else { self.rooms.len() });
        for index in field {
            let room = &self.rooms[index];
            let claim = room.node.claims.get(&seeker.reservation).filter(|_| seeker.confined);
            let (all, need) = (
                claim.map_or(&room.node.capacity, |claim| &claim.share),
                seats.need_in(index, room),
            );
            if !(all.covers(&need) && seeker.is_let_in(room)) {
                continue;
            }
            let pairs = [
                (all.cpus, need.cpus),
                (all.memory_bytes, need.memory_bytes),
                (all.gpus, need.gpus),
            ];
            let pairs = pairs
                .into_iter()
                .chain(need.others.iter().map(|(name, &count)| (all.other(name), count)));
            let times = pairs
                .filter_map(|(have, need)| have.checked_div(need))
                .fold(i64::from(seats.count), i64::min) as u32;
            let (times, is_usable) =
                (if seats.group.is_some() { 1 } else { times }, room.is_usable());
            let is_suited = self.score(seeker, index, false).is_some();
            let is_untried = is_suited && !seeker.barred.contains(&index);
            census.large += times;
            census.suited += if is_suited { times } else { 0 };
            census.untried += if is_untried { times } else { 0 };
            census.usable += if is_untried && is_usable { times } else { 0 };
            if census.usable >= seats.count {
                break;
            }
        }
        census
    }

    fn hindrance_of(&mut self, seats: &Seats<'a>) -> Option<(Obstacle, String)> {
        let (Census { large, suited, untried, usable }, needs) =
            (self.census(seats), seats.needs());
        let few = |count, none: &str, some: &str| {
            if count == 0 { none.into() } else { some.replace('N', &format!("{count}")) }
        };
        Some(if large < seats.count {
            let have: String = few(large, "none has that", "there are only N");
            match seats.seeker.confined {
                true => (
                    Obstacle::Reservation,
                    format!("it needs {needs}, and in its reservation {have}"),
                ),
                false => (
                    Obstacle::Unsatisfiable,
                    format!("it can never run on these nodes: it needs {needs}, and {have}"),
                ),
            }
        } else if suited < seats.count {
            let have: String = few(suited, "none", "too few");
            (
                Obstacle::Requirements,
                format!(
                    "it needs {needs}, and its requirements or a policy allow {have} of them; see `xjob why`"
                ),
            )
        } else if untried < seats.count {
            (
                Obstacle::Nodes,
                format!(
                    "it needs {needs}, and not one that it has just left or could not start on"
                ),
            )
        } else if usable < seats.count {
            (Obstacle::Nodes, format!("it needs {needs}, and too few such nodes are up"))
        } else {
            return None;
        })
    }

    fn shape_of_all(&self, parts: &[Seats]) -> u64 {
        let mut hasher = DefaultHasher::new();
        parts.iter().for_each(|seats| {
            (self.shape(&seats.seeker), seats.count, seats.group).hash(&mut hasher)
        });
        hasher.finish()
    }

    /// If the like of them have found no room in this round.
    pub(crate) fn known_hindrance(&self, parts: &[Seats]) -> Option<(Obstacle, String)> {
        self.hindrances.get(&self.shape_of_all(parts)).cloned()
    }

    /// `None` if there was no time to tell.
    pub(crate) fn hindrance(&mut self, parts: &[Seats<'a>]) -> Option<(Obstacle, String)> {
        let needs = || Vec::from_iter(parts.iter().map(Seats::needs)).join(", and ");
        let mut found = match self.outside_hindrance(&parts[0].seeker) {
            Some(found) => Some(found),
            None if self.rooms.is_empty() => Some((Obstacle::Nodes, "no node has joined".into())),
            None => parts.iter().find_map(|seats| self.hindrance_of(seats)),
        };
        if found.is_none() && parts.len() > 1 {
            let mut alone = parts.to_vec();
            alone.iter_mut().for_each(|seats| seats.seeker.sight = Sight::Empty);
            let obstacle = if parts.iter().any(|seats| seats.seeker.taste_key.is_some()) {
                Obstacle::Requirements
            } else {
                Obstacle::Unsatisfiable
            };
            found = self.match_all(&alone).is_none().then(|| {
                (
                    obstacle,
                    format!("its parts do not fit on these nodes together: it needs {}", needs()),
                )
            });
        }
        let found = found
            .unwrap_or_else(|| (Obstacle::Resources, format!("it is in line for {}", needs())));
        if self.undecided {
            return None;
        }
        self.hindrances.insert(self.shape_of_all(parts), found.clone());
        Some(found)
    }
}
