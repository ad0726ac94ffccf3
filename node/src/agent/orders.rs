//! The agent's thread that reads what the log says to its node, and fetches what launches need.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use xjob_schemas::{
    BlobId, Body, Bytes, Environment, Filter, JobId, Launch, MANAGER, Message, Recipe, Request,
    Stream, Verb, WriterId,
};
use xjob_store::{Error, Head, Location, Log, Position, Result};

use super::Event;
use super::accounts::{Policy, own_pass};
use super::surroundings::Surroundings;
use crate::worker::wire::{Key, Start};
use crate::{Outage, Roster};

/// A read that ends with nothing is followed by a check that the log is still the same.
const WAIT: Duration = Duration::from_secs(5);
const CACHED: usize = 16;

pub(crate) enum Order {
    Start(Start),
    Unstartable(Key, String),
    Job(JobId, Verb),
    Request(Key, u64, Request),
    /// All the jobs that are to give way to interactive ones.
    Yield(Vec<JobId>),
    /// The managers have given away all that the node had.
    Forfeit,
}

/// All that there was to read, so that a node which returns sees what it has forfeited before it starts any of it.
pub(crate) struct Batch {
    pub cursor: Head,
    pub through: u64,
    pub orders: Vec<Order>,
}

pub(crate) struct Orders {
    pub location: Location,
    pub node: JobId,
    pub policy: Policy,
    pub agent: u64,
    /// Of this process's own events.
    pub writer: WriterId,
    pub cursor: Head,
    pub through: u64,
    pub events: Sender<Event>,
}

#[derive(Default)]
struct Blobs {
    recipes: HashMap<BlobId, Arc<(Recipe, Environment)>>,
    lines: HashMap<BlobId, Arc<Vec<Bytes>>>,
    roster: Roster,
}

fn cached<T>(
    cache: &mut HashMap<BlobId, Arc<T>>,
    id: &str,
    get: impl FnOnce() -> Result<T>,
) -> Result<Arc<T>> {
    if !cache.contains_key(id) {
        if cache.len() == CACHED {
            cache.clear();
        }
        cache.insert(id.into(), Arc::new(get()?));
    }
    Ok(cache[id].clone())
}

impl Blobs {
    fn starts(&mut self, log: &dyn Log, launch: &Launch, policy: &Policy) -> Result<Vec<Order>> {
        let blobs = cached(&mut self.recipes, &launch.recipe, || {
            let recipe: Recipe = log.get(&launch.recipe)?;
            let mut environment = log.get(&recipe.environment)?;
            Surroundings::of_pilot().inspect(|around| around.cover(&mut environment));
            Ok((recipe, environment))
        })?;
        let pass = match &blobs.0.user {
            None => policy.admit_trusted().map(|()| None),
            Some(_) if log.user().is_some() => own_pass().map(|pass| Some(Arc::new(pass))),
            Some(user) => {
                self.roster.catch_up(log)?;
                policy.admit(&self.roster, user, launch).map(|pass| Some(Arc::new(pass)))
            }
        };
        let (pass, mut starts) = (pass.map_err(|cause| Error::refused(403, cause))?, Vec::new());
        for &attempt in &launch.placement.attempts {
            let line = match blobs.0.lines.iter().rfind(|(first, _)| *first <= attempt.rank) {
                Some((first, page)) => cached(&mut self.lines, page, || log.get(page))?
                    .get((attempt.rank - first) as usize)
                    .cloned(),
                None => None,
            };
            let (job, slot, terms) = (launch.job, launch.placement.slot, launch.terms.clone());
            let recipe = Some(blobs.clone());
            starts.push(Order::Start(Start {
                job,
                attempt,
                slot,
                terms,
                line,
                recipe,
                pass: pass.clone(),
                variables: Vec::new(),
                steps: None,
            }));
        }
        Ok(starts)
    }
}

impl Orders {
    pub(crate) fn run(mut self, mut log: Arc<dyn Log>) {
        let (mut outage, mut blobs, mut has_joined) = (Outage::default(), Blobs::default(), false);
        while let Err(error) = self.follow(&*log, &mut outage, &mut blobs, &mut has_joined) {
            crate::local::note_damage(&self.location, &error);
            outage.wait_out(&error);
            log = self.location.open().map_or(log, Arc::from);
        }
    }

    /// True if the log has lost events, so that all must be read again. Orders are numbered on from
    /// the last that was taken in, even in a new log, so none can be obeyed twice.
    fn has_changed(&mut self, log: &dyn Log, place: Head) -> Result<bool> {
        let head = log.head(Stream::Events)?;
        let has_changed = !log.still_has(&place, &head)?;
        if has_changed {
            self.cursor = head.at(Position::START);
            self.send(Vec::new());
        }
        Ok(has_changed)
    }

    fn send(&self, orders: Vec<Order>) {
        let _ = self.events.send(Event::Orders(Batch {
            cursor: self.cursor.clone(),
            through: self.through,
            orders,
        }));
    }

    /// Returns when another agent has taken the node's name.
    fn follow(
        &mut self,
        log: &dyn Log,
        outage: &mut Outage,
        blobs: &mut Blobs,
        has_joined: &mut bool,
    ) -> Result<()> {
        loop {
            if self.has_changed(log, self.cursor.clone())? | outage.end() {
                let _ = self.events.send(Event::Rejoin);
            }
            let mut reader = log.read(Filter::job(Stream::Events, self.node), self.cursor.last)?;
            loop {
                let mut entries = reader.next(WAIT)?;
                let mut is_more = !entries.is_empty();
                while is_more {
                    let more = reader.next(Duration::ZERO)?;
                    is_more = !more.is_empty();
                    entries.extend(more);
                }
                let Some(last) = entries.last() else {
                    // While the log answers, its head is enough to ask for.
                    if self.has_changed(log, self.cursor.at(self.cursor.last))? {
                        let _ = self.events.send(Event::Rejoin);
                        break;
                    }
                    continue;
                };
                let (mut orders, mut through, mut is_replaced) = (Vec::new(), self.through, false);
                for message in entries.iter().flat_map(|entry| Message::decode(&entry.payload)) {
                    if message.writer == MANAGER && message.seq <= through {
                        continue;
                    } else if message.writer == MANAGER {
                        through = message.seq;
                    }
                    if let Body::NodeJoined(joined) = &message.body {
                        *has_joined |= message.writer == self.writer;
                        is_replaced = *has_joined && joined.agent != self.agent;
                    }
                    orders.extend(self.interpret(log, blobs, message.body)?);
                }
                if is_replaced {
                    let _ = self.events.send(Event::Replaced);
                    return Ok(());
                }
                self.cursor.pass(last);
                self.through = through;
                self.send(orders);
            }
        }
    }

    fn interpret(&self, log: &dyn Log, blobs: &mut Blobs, body: Body) -> Result<Vec<Order>> {
        Ok(match body {
            Body::LaunchOrdered(launch) if launch.placement.agent == self.agent => match blobs
                .starts(log, &launch, &self.policy)
            {
                Err(
                    error @ (Error::Blob(_)
                    | Error::File { .. }
                    | Error::Damaged { .. }
                    | Error::Refused { .. }),
                ) => {
                    let keys =
                        launch.placement.attempts.iter().map(|attempt| (launch.job, attempt.unit));
                    keys.map(|key| Order::Unstartable(key, error.to_string())).collect()
                }
                starts => starts?,
            },
            Body::JobOrdered { job, verb } => vec![Order::Job(job, verb)],
            Body::UnitRequested { job, unit, id, request } => {
                vec![Order::Request((job, unit), id, request)]
            }
            Body::YieldOrdered { jobs } => {
                vec![Order::Yield(jobs.into_iter().map(|(job, _)| job).collect())]
            }
            Body::NodeSilent {} => vec![Order::Forfeit],
            _ => Vec::new(),
        })
    }
}
