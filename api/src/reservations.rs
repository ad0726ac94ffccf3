//! Makes, resizes, lists and releases reservations. This JSON is public.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_control::{Cluster, MOST_RESERVED_NODES, Replica};
use xjob_exporters::json;
use xjob_node::{Outage, now};
use xjob_schemas::{
    Body, Booking, Demand, Filter, JobId, Message, Nanos, Reservation, ReservationAsk, Resize,
    SECOND, Stream, Wants, nanos,
};
use xjob_store::{Error, Record};

use crate::limits::{self, require, valid};
use crate::nodes::NO_BODY;
use crate::{Service, new_job_id};

/// A manager refuses what is somewhat younger than this, so nothing is granted to a caller who has left.
const ANSWER: Duration = Duration::from_secs(20);
/// A start that lies further back was a slip, and not a slow clock.
const LATE: Nanos = 300 * SECOND;

/// What is left out or null has the default of `xjob reserve create`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    pub name: Option<String>,
    /// Whose it is to be. Only an administrator can name another than the caller.
    pub user: Option<String>,
    pub nodes: Option<u32>,
    /// Whole nodes, which have at least what is asked of each.
    pub exclusive: Option<bool>,
    /// Of each node.
    pub cpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    pub gpus: Option<u32>,
    pub resources: Option<BTreeMap<String, u32>>,
    pub require: Option<String>,
    pub rank: Option<String>,
    /// RFC 3339.
    pub start: Option<String>,
    pub duration_s: Option<f64>,
}

/// By how much.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resizing {
    pub nodes: Option<u32>,
    pub node_names: Option<Vec<String>>,
    /// On each of its nodes.
    pub cpus: Option<u32>,
    pub duration_s: Option<f64>,
    /// When it shrinks: end its units on the nodes that it gives up.
    pub evict: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReservationState {
    Future,
    Active,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReservationView {
    pub id: JobId,
    pub name: Option<String>,
    pub owner: String,
    pub state: ReservationState,
    /// It is the own one of the job that has the same id, and goes when that ends.
    pub of_job: bool,
    pub exclusive: bool,
    pub start: String,
    pub end: Option<String>,
    pub nodes: Vec<ShareView>,
    /// Those that run in it.
    pub jobs: BTreeSet<JobId>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShareView {
    pub name: String,
    pub cpus: i64,
    pub used_cpus: i64,
    pub memory_bytes: i64,
    pub gpus: i64,
    pub resources: BTreeMap<String, i64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reservations {
    pub reservations: Vec<ReservationView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Resized {
    #[serde(flatten)]
    pub reservation: ReservationView,
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

fn duration(seconds: Option<f64>) -> Result<Option<Nanos>> {
    let time = seconds.map(nanos);
    valid(require(
        time.is_none_or(|time| limits::TIME.contains(&time)),
        "a duration must be from 1ms to ten years",
    ))?;
    Ok(time)
}

impl NewReservation {
    fn ask(self, owner: String) -> Result<ReservationAsk> {
        let Self { name, memory_bytes, require: must, rank, .. } = self;
        let wants = Wants {
            clusters: Vec::new(),
            own_batch_job: false,
            gpus: self.gpus.unwrap_or(0),
            resources: limits::lower_case(self.resources.unwrap_or_default()),
            require: must,
            rank,
            inputs: Vec::new(),
        };
        let (nodes, cpus) = (self.nodes.unwrap_or(1), self.cpus.unwrap_or(1));
        valid(
            limits::check_demand(Demand { cpus, memory_bytes, ..Demand::default() }, 1)
                .and(limits::check_wants(&wants)),
        )?;
        valid(require(
            (1..=MOST_RESERVED_NODES).contains(&nodes),
            "a reservation must have from 1 to 1,000 nodes",
        ))?;
        valid(limits::check_labels(name.as_deref(), &[]))?;
        let start = self.start.map(|text| text.parse::<jiff::Timestamp>()).transpose();
        let start = start
            .map_err(|error| Error::refused(400, format!("start: {error}")))?
            .map(jiff::Timestamp::as_nanosecond);
        let allowed = i128::from(now() - LATE)..i128::from(now() + limits::TIME.end());
        valid(require(
            start.is_none_or(|start| allowed.contains(&start)),
            "its start must be from now to ten years from now",
        ))?;
        let booking = Booking {
            name,
            owner,
            exclusive: self.exclusive == Some(true),
            cpus,
            memory_bytes,
            wants,
        };
        Ok(ReservationAsk::Create {
            booking,
            nodes,
            from: start.map(|start| start as Nanos),
            lasting: duration(self.duration_s)?,
        })
    }
}

impl Resizing {
    fn ask(self, grows: bool) -> Result<ReservationAsk> {
        let (nodes, cpus, named) =
            (self.nodes.unwrap_or(0), self.cpus.unwrap_or(0), self.node_names.unwrap_or_default());
        let by = Resize { nodes, named, cpus, time: duration(self.duration_s)?.unwrap_or(0) };
        valid(require(by != Resize::default(), "say by how much, such as one node"))?;
        let is_small = by.named.len() as u64 + u64::from(nodes) <= MOST_RESERVED_NODES.into()
            && by.named.iter().all(|name| name.len() <= 64);
        valid(require(
            is_small,
            "a reservation can have at most 1,000 nodes, whose names have up to 64 bytes",
        ))?;
        valid(require(cpus <= limits::MOST_CPUS, "cpus must be at most 1,000,000"))?;
        Ok(if grows {
            ReservationAsk::Grow(by)
        } else {
            ReservationAsk::Shrink { by, evict: self.evict == Some(true) }
        })
    }
}

fn view(cluster: &Cluster, id: JobId, reservation: &Reservation) -> ReservationView {
    let holds = |name: &String| {
        cluster
            .nodes
            .get(name)
            .into_iter()
            .flat_map(|node| &node.holds)
            .filter(|(_, hold)| hold.reservation == id)
    };
    let share = |(name, share): &(String, xjob_schemas::Amount)| ShareView {
        name: name.clone(),
        cpus: share.cpus,
        used_cpus: holds(name).map(|(_, hold)| hold.amount.cpus).sum(),
        memory_bytes: share.memory_bytes,
        gpus: share.gpus,
        resources: share.others.clone(),
    };
    ReservationView {
        id,
        name: reservation.booking.name.clone(),
        owner: reservation.booking.owner.clone(),
        state: if reservation.begun || reservation.from <= now() {
            ReservationState::Active
        } else {
            ReservationState::Future
        },
        of_job: reservation.of_job,
        exclusive: reservation.booking.exclusive,
        start: json::time(reservation.from),
        end: reservation.until.map(json::time),
        nodes: reservation.shares.iter().map(share).collect(),
        jobs: reservation
            .shares
            .iter()
            .flat_map(|(name, _)| holds(name))
            .map(|(&job, _)| job)
            .collect(),
    }
}

/// Also what a running job has for itself.
fn standing(cluster: &Cluster, id: JobId) -> Option<Reservation> {
    let plan = cluster.job(id).and_then(|job| job.plan.as_ref());
    let plan = plan.filter(|plan| !plan.live.is_empty() && plan.spec.manner.reservation.is_none());
    cluster.reservations.open.get(&id).cloned().or_else(|| Some(cluster.own_reservation(id, plan?)))
}

impl Service {
    /// By their starts.
    pub fn reservations(&self) -> Result<Vec<ReservationView>> {
        if let Some(visible) = self.index.as_ref().and_then(|index| index.reservations()) {
            return visible;
        }
        if let Some(Reservations { reservations }) =
            self.remotely("GET", "/v1/reservations", NO_BODY)?
        {
            return Ok(reservations);
        }
        self.with_replica(|Replica { cluster, .. }| {
            let running = cluster.accounts.users.values().flat_map(|account| &account.running);
            let ids: BTreeSet<_> = cluster.reservations.open.keys().chain(running).collect();
            let mut all: Vec<_> =
                ids.into_iter().filter_map(|&id| Some((id, standing(cluster, id)?))).collect();
            all.sort_by_key(|(_, reservation)| reservation.from);
            Ok(all.iter().map(|(id, reservation)| view(cluster, *id, reservation)).collect())
        })
    }

    /// Of these, by an id, the start of one or a name; or else the one that a job of that name is in.
    fn pick_reservation(
        &self,
        mut all: Vec<ReservationView>,
        name: &str,
    ) -> Result<ReservationView> {
        let user = self.user();
        let only = |holds: &dyn Fn(&ReservationView) -> bool| {
            let mut places = (0..all.len()).filter(|&place| holds(&all[place]));
            places.next().filter(|_| places.next().is_none())
        };
        let is_named = |view: &ReservationView| view.name.as_deref() == Some(name);
        let of_job = || {
            let job = self.find(&[name.into()]).ok()?.remove(0);
            let id = job.plan?.spec.manner.reservation.unwrap_or(job.id);
            only(&|view| view.id == id)
        };
        let place = only(&|view| view.id.to_string() == name)
            .or_else(|| only(&|view| is_named(view) && view.owner == user))
            .or_else(|| only(&is_named))
            .or_else(of_job)
            .or_else(|| only(&|view| name.len() > 1 && view.id.to_string().starts_with(name)));
        let place = place.ok_or_else(|| Error::refused(404, format!("no reservation or running job has the id or name {name:?}; see `xjob reserve list`")))?;
        Ok(all.swap_remove(place))
    }

    /// Its id, if this user's jobs can be submitted to it.
    pub(crate) fn usable(&self, view: &ReservationView) -> Result<JobId> {
        let user = self.user();
        ensure!(
            view.owner == user,
            Error::refused(403, format!("that reservation is {}'s", view.owner))
        );
        ensure!(
            !view.of_job,
            Error::refused(409, "that is what a job has for itself; `xjob spawn` adds to the job")
        );
        Ok(view.id)
    }

    pub fn reservation(&self, name: &str) -> Result<ReservationView> {
        self.pick_reservation(self.reservations()?, name)
    }

    /// Returns it as it was, and as it is.
    fn ask_manager(&self, id: JobId, ask: ReservationAsk) -> Result<[Option<Reservation>; 2]> {
        let (log, ours) = (self.log(), fastrand::u64(1..));
        let mut reader = log.read(
            Filter::unit(Stream::Events, JobId::RESERVATIONS, 0),
            log.head(Stream::Events)?.last,
        )?;
        let mut before = self.with_replica(|replica| Ok(standing(&replica.cluster, id)))?;
        let body = Body::ReservationAsked { id: ours, reservation: id, ask };
        let record = [Record::from(&Message::lone(JobId::RESERVATIONS, 0, ours, now(), body))];
        Outage::ride(|| log.append(&record))?;
        let began = Instant::now();
        while began.elapsed() < ANSWER {
            self.wake()?;
            for message in reader
                .next(Duration::from_secs(1))?
                .iter()
                .flat_map(|entry| Message::decode(&entry.payload))
            {
                let Body::ReservationDecided(decided) = message.body else { continue };
                match (decided.ask == Some(ours), decided.refusal) {
                    (true, Some(cause)) => bail!(Error::refused(409, cause)),
                    (true, None) => return Ok([before, decided.state]),
                    (false, None) if decided.reservation == id => before = decided.state,
                    _ => {}
                }
            }
        }
        bail!(Error::refused(503, "no manager answers"))
    }

    fn view_of(&self, id: JobId, state: Option<Reservation>) -> Result<ReservationView> {
        let Some(state) = state else { bail!(Error::refused(409, "it is over")) };
        self.with_replica(|replica| Ok(view(&replica.cluster, id, &state)))
    }

    pub fn reserve(&self, mut new: NewReservation) -> Result<ReservationView> {
        if let Some(made) = self.remotely("POST", "/v1/reservations", Some(&new))? {
            return Ok(made);
        }
        let (id, owner) = (new_job_id(), new.user.take().unwrap_or_else(xjob_node::account));
        ensure!(
            (1..=limits::LABEL_BYTES).contains(&owner.len()),
            Error::refused(400, "that is no user's name")
        );
        let [_, made] = self.ask_manager(id, new.ask(owner)?)?;
        self.view_of(id, made)
    }

    pub fn resize_reservation(&self, id: JobId, grows: bool, by: Resizing) -> Result<Resized> {
        let path = format!("/v1/reservations/{id}/{}", if grows { "grow" } else { "shrink" });
        if let Some(resized) = self.remotely("POST", &path, Some(&by))? {
            return Ok(resized);
        }
        let [before, after] = self.ask_manager(id, by.ask(grows)?)?;
        let names = |state: &Option<Reservation>| {
            Vec::from_iter(
                state.iter().flat_map(|state| &state.shares).map(|(name, _)| name.clone()),
            )
        };
        let (old, new) = (names(&before), names(&after));
        let only_in = |one: &[String], other: &[String]| {
            one.iter().filter(|name| !other.contains(name)).cloned().collect()
        };
        Ok(Resized {
            reservation: self.view_of(id, after)?,
            added: only_in(&new, &old),
            removed: only_in(&old, &new),
        })
    }

    pub fn release_reservation(&self, id: JobId, evict: bool) -> Result<()> {
        match self.remotely("DELETE", &format!("/v1/reservations/{id}?evict={evict}"), NO_BODY)? {
            Some(()) => Ok(()),
            None => self.ask_manager(id, ReservationAsk::Release { evict }).map(drop),
        }
    }
}
