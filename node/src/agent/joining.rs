//! How an agent starts: it takes its name, picks up what the one before left, and joins.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use xjob_schemas::{Body, Filter, Message, Nanos, Stream, Topic};
use xjob_store::{Location, Log, make_folder};

use super::accounts::Policy;
use super::crew::Crew;
use super::forwarder::{Errand, Forwarder, is_about};
use super::ledger::{Book, Ledger};
use super::orders::Orders;
use super::pilot::Pilot;
use super::{Agent, Event};
use crate::Outage;
use crate::local::{Presence, Role};
use crate::worker::wire::Premises;

pub struct AgentOptions {
    pub name: String,
    pub cpus: u32,
    pub memory_bytes: i64,
    /// How long the node may be silent before its units are reported lost.
    pub timeout: Nanos,
    /// Whether jobs may run as root. On an embedded log, which only its owner can write, they always may.
    pub allow_root: bool,
    /// It reports how full the fullest of their file systems is.
    pub disks: Vec<std::path::PathBuf>,
    pub offer: super::OfferOptions,
    /// A manager started it, and it leaves after that manager.
    pub on_demand: bool,
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new()
        .name(name.into())
        .spawn(work)
        .map(drop)
        .context("cannot start a thread")
}

/// Returns at `SIGTERM` or `SIGINT`. `joined` is called once it takes work.
pub fn serve(location: Location, options: AgentOptions, joined: impl FnOnce()) -> Result<()> {
    match Presence::take(&location, Role::Agent, options.on_demand)? {
        Some(_presence) => join(location, options, None, joined),
        None => Ok(()),
    }
}

pub(super) fn join(
    location: Location,
    options: AgentOptions,
    pilot: Option<Pilot>,
    joined: impl FnOnce(),
) -> Result<()> {
    let mut premises = Premises::new(&location, &options.name);
    pilot.iter().for_each(|pilot| premises.folder.clone_from(&pilot.folder));
    let outpost = pilot.as_ref().map(|pilot| pilot.outpost.clone());
    let head = Outage::open(&location).and_then(|log| Outage::ride(|| log.head(Stream::Events)))?;
    let taken =
        format!("an agent named {:?} is running here already; give another --name", options.name);
    ensure!(move_in(&location, &premises, &head.identity), taken);
    make_folder(&premises.folder)?;
    let lock = File::create(premises.folder.join("lock"))?;
    ensure!(lock.try_lock().is_ok(), taken);
    // Before any thread that stays, as threads inherit it.
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop.thread_block()?;
    let mut offering = super::offer::Offering::new(&options)?;
    offering.offer.outpost.clone_from(&outpost);
    let log: Arc<dyn Log> = Outage::open(&location)?.into();
    let sensors =
        super::sensors::Sensors::start(log.clone(), &location, &options.name, &offering.offer)?;
    // After a boot these ends must be in the log before the new identity is.
    let (spools, before) = (premises.spools(), Book::saved(&premises).unwrap_or_default());
    for name in spools.abandoned() {
        let allowed = premises.foreign_account(name.writer).map(|_| before.units_of(name.writer));
        let wanted = |record: &_| allowed.as_ref().is_none_or(|units| is_about(record, units));
        let deliver = || {
            let mut reader = spools.reader(name)?.passing_over_damage();
            reader.deliver_some(&mut 0, u64::MAX, &*log, wanted)?;
            reader.take_damage().map_or(Ok(()), Err)
        };
        match Outage::ride(deliver) {
            Err(error @ xjob_store::Error::File { .. }) => crate::warn(error),
            delivered => delivered?,
        }
        // That of a unit which may have left processes is kept until they are gone, as it names their account.
        if !before.last_handed.contains_key(&name.writer) || allowed.is_none() {
            spools.remove(name)?;
        }
    }
    let ledger = Ledger::open(&premises, head)?;
    if !options.on_demand {
        check_name(&*log, &premises, ledger.book.agent, options.timeout)?;
    }

    let ((events, inbox), (errands, to_do)) = (channel(), channel());
    let forwarder = Forwarder::new(location.clone(), premises.clone(), log.clone(), events.clone());
    spawn("forwarder", move || forwarder.run(&to_do))?;
    let mut crew = Crew::new(premises.clone(), events.clone());
    let mut units: BTreeMap<_, _> = spools.names().map(|name| (name.writer, None)).collect();
    let (mut unstarted, mut ended) = (Vec::new(), Vec::new());
    for (&key, held) in &ledger.book.held {
        match held.worker {
            None => unstarted.push(key),
            Some(worker) if ledger.book.last_handed.get(&worker) == Some(&key) => {
                _ = units.insert(worker, Some((key, held.slot)))
            }
            Some(worker) => ended.push((worker, key)),
        }
    }
    // Those are closed once the spool that has their ends is in the log.
    for &(worker, key) in &ended {
        units.entry(worker).or_default();
        errands.send(Errand::Expect(worker, key))?;
    }
    for (worker, unit) in units {
        if premises.foreign_account(worker).is_some() {
            for key in ledger.book.units_of(worker) {
                errands.send(Errand::Handed(worker, key))?;
            }
        }
        crew.adopt(worker, unit)?;
    }
    let orders = Orders {
        location: location.clone(),
        node: premises.node,
        policy: Policy {
            node: outpost.map_or_else(|| options.name.clone(), |outpost| outpost.cluster),
            allows_root: options.allow_root || location.is_embedded(),
            is_remote: false,
        },
        agent: ledger.book.agent,
        writer: fastrand::u64(1..),
        cursor: ledger.book.cursor.clone(),
        through: ledger.book.through,
        events: events.clone(),
    };
    let (writer, queues, requests) = (orders.writer, BTreeMap::new(), VecDeque::new());
    let yielding = super::yielding::Yielding::open(&premises, ledger.book.agent);
    let mut agent = Agent {
        location,
        premises,
        options,
        writer,
        ledger,
        crew,
        errands,
        queues,
        requests,
        offering,
        sensors,
        yielding,
        pilot,
    };
    unstarted.into_iter().for_each(|key| agent.refuse(key, "its agent was restarted", true));
    agent.join();
    spawn("orders", move || orders.run(log))?;
    spawn("signals", move || _ = stop.wait().map(|_| _ = events.send(Event::Stop)))?;
    let _perf = xjob_collectors::WarmPerf::hold();
    agent.begin_waiting();
    joined();
    agent.run(&inbox).map(|()| agent.leave())
}

/// An agent's folder goes by the log's address. If only that has changed, the folder is moved, with the units that it knows of.
/// False if an agent is still using it.
fn move_in(location: &Location, premises: &Premises, identity: &str) -> bool {
    if location.is_embedded() || premises.folder.exists() {
        return true;
    }
    let others =
        std::fs::read_dir(location.companions().with_file_name("")).into_iter().flatten().flatten();
    let mut folders = others.map(|other| Premises {
        folder: other.path().join("agents").join(&premises.name),
        ..premises.clone()
    });
    let Some(old) =
        folders.find(|old| Book::saved(old).is_some_and(|book| book.cursor.identity == identity))
    else {
        return true;
    };
    let is_free = File::open(old.folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok());
    if is_free {
        let _ =
            make_folder(&premises.folder).map(|()| std::fs::rename(&old.folder, &premises.folder));
    }
    is_free
}

/// Two agents of one name would each take the other's units for lost.
fn check_name(log: &dyn Log, premises: &Premises, own: u64, timeout: Nanos) -> Result<()> {
    let last = |stream| {
        Outage::ride(|| log.newest(&[Filter::unit(stream, premises.node, 0).about(Topic::Node)]))
    };
    let body = |entry: &xjob_store::Entry| {
        Message::decode(&entry.payload).ok().map(|message| message.body)
    };
    let (Some(report), Some(event)) =
        (last(Stream::Samples)?.pop().flatten(), last(Stream::Events)?.pop().flatten())
    else {
        return Ok(());
    };
    let timeout = match (body(&report), body(&event)) {
        (Some(Body::NodeReport(report)), _) if report.agent == own => return Ok(()),
        (_, Some(Body::NodeLeft { .. })) => return Ok(()),
        (_, Some(Body::NodeJoined(joined))) => joined.timeout,
        _ => timeout,
    };
    let patience = (timeout / 4 - (crate::now() - report.stored).max(0)).max(0);
    let filter = Filter::unit(Stream::Samples, premises.node, 0);
    let news = Outage::ride(|| {
        log.read(filter, report.position)?.next(Duration::from_nanos(patience as u64))
    })?;
    ensure!(
        news.is_empty(),
        "another agent is running as {:?}; give another --name",
        premises.name
    );
    Ok(())
}

/// The CPUs and the memory that this process may use.
pub fn capacity() -> (u32, i64) {
    let limit = xjob_collectors::Cgroup::of(std::process::id()).memory_limit_bytes;
    let memory = limit.into_iter().chain(xjob_collectors::node_memory()).min();
    (std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32), memory.unwrap_or(0))
}
