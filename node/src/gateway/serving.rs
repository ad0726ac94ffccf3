//! How a gateway starts, follows its cluster's description, and leaves.

mod obeying;

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use xjob_drivers::Driver;
use xjob_schemas::{
    Attribute, Body, DAY, MOST_GPUS, Message, Nanos, NodeJoined, NodeReport, Offer, Outpost,
    Stream, WriterId, node_id,
};
use xjob_store::{Location, Log, Record, make_folder};

use super::book::{Book, Shelf};
use super::lock;
use super::post::{Post, Site};
use crate::agent::Event;
use crate::agent::accounts::Policy;
use crate::agent::orders::Orders;
use crate::local::Role;
use crate::worker::wire::Premises;
use crate::{Outage, Roster};

/// Its batch jobs go on without it, so they are not lost when it is silent.
const TIMEOUT: Nanos = 30 * DAY;
const REPORT: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(250);
const LAST_WORDS: Duration = Duration::from_secs(3);
/// How long an account with no batch job keeps its line.
const IDLE: Duration = Duration::from_secs(60);
const CPUS: u32 = 1000;
const MEMORY_BYTES: i64 = 1 << 50;

pub struct GatewayOptions {
    pub cluster: String,
    /// Whether jobs may run as root. On an embedded log they always may.
    pub allow_root: bool,
    /// A manager started it, and it leaves after that manager.
    pub on_demand: bool,
}

struct Gateway {
    site: Arc<Site>,
    book: Book,
    writer: WriterId,
    /// With when each last had a batch job.
    posts: Vec<(Arc<Post>, Instant)>,
    roster: Roster,
    is_removed: bool,
    on_demand: bool,
}

enum Leaving {
    ForGood,
    /// The cluster's description has changed.
    ToReturn,
}

fn premises(location: &Location, name: &str) -> Premises {
    let folder = location.companions().join("gateways").join(name);
    Premises { name: name.into(), node: node_id(name), folder }
}

/// Whether this host has the cluster's gateway.
pub fn is_running(location: &Location, cluster: &str) -> bool {
    File::open(premises(location, cluster).folder.join("lock"))
        .is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// Returns at `SIGTERM` or `SIGINT`, or when the cluster has been removed and has no jobs left.
pub fn serve(location: Location, options: GatewayOptions, joined: impl FnOnce()) -> Result<()> {
    let GatewayOptions { cluster: name, allow_root, on_demand } = options;
    // Before any thread, as threads inherit it.
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop.thread_block()?;
    let (events, inbox) = channel();
    let stopper = events.clone();
    std::thread::spawn(move || {
        let _ = stop.wait().map(|_| _ = stopper.send(Event::Stop));
        std::thread::sleep(2 * LAST_WORDS);
        std::process::exit(0)
    });
    let log: Arc<dyn Log> = Outage::open(&location)?.into();
    let (mut roster, premises) = (Roster::default(), premises(&location, &name));
    Outage::ride(|| roster.catch_up(&*log))?;
    let (shelf, described) =
        (Shelf(premises.folder.clone()), roster.directory.clusters.get(&name).cloned());
    let is_removed = described.is_none();
    let cluster = described.or_else(|| Some(shelf.book()?.cluster));
    let cluster = cluster
        .with_context(|| format!("there is no cluster {name:?}; see `xjob cluster list`"))?;
    make_folder(&premises.folder)?;
    let held = File::create(premises.folder.join("lock"))?;
    // Whoever asks whether one is running holds it for a moment.
    if !(0..5).any(|_| held.try_lock().inspect_err(|_| std::thread::sleep(TICK / 10)).is_ok()) {
        ensure!(on_demand, "the gateway of {name} is running here already");
        return Ok(());
    }
    let cursor = Outage::ride(|| log.head(Stream::Events))?;
    let new = || Book { agent: fastrand::u64(1..), cursor, through: 0, cluster: cluster.clone() };
    let book = Book { cluster: cluster.clone(), ..shelf.book().unwrap_or_else(new) };
    if !location.is_embedded() {
        check_alone(&*log, &premises, book.agent)?;
    }
    shelf.save_book(&book)?;
    let orders = Orders {
        location: location.clone(),
        node: premises.node,
        policy: Policy {
            node: name.clone(),
            allows_root: allow_root || location.is_embedded(),
            is_remote: cluster.ssh.is_some(),
        },
        agent: book.agent,
        writer: fastrand::u64(1..),
        cursor: book.cursor.clone(),
        through: book.through,
        events,
    };
    let site = Arc::new(Site {
        driver: Driver::of(&cluster).map_err(|cause| anyhow!("cluster {name}: {cause}"))?,
        name,
        cluster,
        location,
        log: Mutex::new(log.clone()),
        consignments: Mutex::new(shelf.consignments()),
        shelf,
        turn: Mutex::new(Instant::now()),
        survey: Mutex::default(),
    });
    let mut gateway = Gateway {
        site,
        book,
        writer: orders.writer,
        posts: Vec::new(),
        roster,
        is_removed,
        on_demand,
    };
    gateway.join();
    std::thread::Builder::new().name("orders".into()).spawn(move || orders.run(log))?;
    joined();
    let leaving = gateway.run(&inbox)?;
    gateway.close_posts();
    match leaving {
        Leaving::ForGood => Ok(gateway.site.log().append(&[gateway.farewell()])?),
        Leaving::ToReturn => {
            let mut again = std::process::Command::new(crate::local::own_program().get_program());
            Err(again.arg0("xjob").args(std::env::args_os().skip(1)).exec())
                .context("cannot start again")
        }
    }
}

/// Another's batch jobs are in that one's files, so its place is taken only when it has left.
fn check_alone(log: &dyn Log, premises: &Premises, own: u64) -> Result<()> {
    let filter = xjob_schemas::Filter::unit(Stream::Samples, premises.node, 0)
        .about(xjob_schemas::Topic::Node);
    let Some(last) = Outage::ride(|| log.newest(&[filter]))?.pop().flatten() else { return Ok(()) };
    let is_own =
        |message: Message| matches!(message.body, Body::NodeReport(report) if report.agent == own);
    if Message::decode(&last.payload).is_ok_and(is_own) {
        return Ok(());
    }
    let silence = Duration::from_nanos((crate::now() - last.stored).max(0) as u64);
    let news = Outage::ride(|| {
        log.read(filter, last.position)?.next((3 * REPORT).saturating_sub(silence))
    })?;
    ensure!(
        news.is_empty(),
        "a gateway or an agent named {} is running on another host",
        premises.name
    );
    Ok(())
}

impl Gateway {
    fn run(&mut self, events: &Receiver<Event>) -> Result<Leaving> {
        let (mut reported, mut trouble) = (Instant::now(), None);
        loop {
            self.staff_posts()?;
            let event = events.recv_timeout(TICK).ok();
            if let Some(Event::Stop) = event {
                return Ok(Leaving::ForGood);
            }
            if self.roster.catch_up(&*self.site.log()).is_err() {
                self.site.reopen();
            }
            match self.roster.directory.clusters.get(&self.site.name) {
                Some(cluster) if self.is_removed || *cluster != self.site.cluster => {
                    return Ok(Leaving::ToReturn);
                }
                None if !std::mem::replace(&mut self.is_removed, true) => self.join(),
                _ => {}
            }
            match event {
                Some(Event::Orders(batch)) => self.take_orders(batch)?,
                Some(Event::Rejoin) => self.join(),
                Some(Event::Replaced) => {
                    bail!("another gateway or an agent has joined as {:?}", self.site.name)
                }

                None if !self.is_needed() => return Ok(Leaving::ForGood),
                _ => {}
            }
            if self.is_removed {
                self.give_up_unsent();
            }
            self.say_prepared()?;
            if reported.elapsed() >= REPORT || self.trouble() != trouble {
                (reported, trouble) = (Instant::now(), self.trouble());
                let _ = self.site.log().append(&[self.report()]);
            }
        }
    }

    fn is_needed(&self) -> bool {
        let is_managed =
            || !self.on_demand || Role::Manager.is_taken(&self.site.location).unwrap_or(false);
        self.site.shelf.0.exists()
            && (!lock(&self.site.consignments).is_empty() || !self.is_removed && is_managed())
    }

    fn staff_posts(&mut self) -> Result<()> {
        for account in lock(&self.site.consignments).values().map(|it| &it.account) {
            match self.posts.iter_mut().find(|(post, _)| post.account == *account) {
                Some((_, used)) => *used = Instant::now(),
                None => self
                    .posts
                    .push((Post::open(self.site.clone(), account.clone())?, Instant::now())),
            }
        }
        self.posts
            .extract_if(.., |(_, used)| used.elapsed() > IDLE)
            .for_each(|(post, _)| post.close());
        Ok(())
    }

    /// Gives a submission that is under way a moment to finish.
    fn close_posts(&mut self) {
        self.posts.iter().for_each(|(post, _)| post.close());
        let began = Instant::now();
        while !self.posts.is_empty() && began.elapsed() < LAST_WORDS {
            self.posts.retain(|(post, _)| Arc::strong_count(post) > 1);
            std::thread::sleep(TICK / 10);
        }
    }

    fn record(&self, body: Body) -> Record {
        Record::from(&Message::lone(node_id(&self.site.name), 0, self.writer, crate::now(), body))
    }

    fn farewell(&self) -> Record {
        self.record(Body::NodeLeft { agent: self.book.agent })
    }

    fn trouble(&self) -> Option<String> {
        self.posts.iter().find_map(|(post, _)| lock(&post.trouble).clone())
    }

    fn report(&self) -> Record {
        let attributes = self
            .trouble()
            .map(|text| ("Trouble".into(), Attribute::Text(text)))
            .into_iter()
            .collect();
        self.record(Body::NodeReport(NodeReport {
            agent: self.book.agent,
            attributes,
            ..NodeReport::default()
        }))
    }

    /// The node of a cluster that was removed leaves at once, so that it gets no more.
    fn join(&self) {
        let Site { name, cluster, consignments, .. } = &*self.site;
        let mut attributes = cluster.attributes.clone();
        for (attribute, value) in [("Cluster", name), ("BatchSystem", &cluster.driver)] {
            attributes.retain(|other, _| !other.eq_ignore_ascii_case(attribute));
            attributes.insert(attribute.into(), Attribute::Text(value.clone()));
        }
        let role = xjob_schemas::Role::Gateway { pilots: cluster.pilots.clone() };
        let outpost = Some(Outpost { cluster: name.clone(), open: cluster.open, role });
        let holding = lock(consignments)
            .values()
            .flat_map(|it| it.units.keys().map(|&unit| (it.job, unit)))
            .collect();
        let joined = self.record(Body::NodeJoined(NodeJoined {
            name: name.clone(),
            agent: self.book.agent,
            cpus: cluster.cpus.unwrap_or(CPUS),
            memory_bytes: MEMORY_BYTES,
            timeout: TIMEOUT,
            through: self.book.through,
            holding,
            offer: Offer {
                gpus: cluster.gpus.unwrap_or(0).min(MOST_GPUS),
                attributes,
                outpost,
                ..Offer::default()
            },
        }));
        self.site.append(
            [self.report(), joined]
                .into_iter()
                .chain(self.is_removed.then(|| self.farewell()))
                .collect(),
        );
    }
}
