//! Times the real manager on a simulated cluster, and prints a line of JSON for each case.
//!
//! The manager's time is all that it would spend beside a log: decoding and folding every event and
//! report, deciding, and encoding its decisions. The simulated clock advances by that time.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use fastrand::Rng;
use serde_json::json;
use xjob_control::{Cluster, Manager, Options, Policy, Step};
use xjob_schemas::*;

const NODES: u64 = 10_000;
const CPUS: u32 = 16;
const WAITING: usize = 100_000;
const USERS: u32 = 100;
const TIMEOUT: Nanos = 30 * SECOND;
/// How many placements are timed on the empty cluster, and how many once it is full.
const FILLED: usize = 30_000;
const TIMED: usize = 100_000;
/// So many jobs then end, whenever the last turn has placed fewer than half as many.
const BATCH: usize = 500;

struct Simulation {
    cluster: Cluster,
    manager: Manager,
    random: Rng,
    now: Nanos,
    /// What the manager has yet to read.
    log: Vec<Vec<u8>>,
    reports: u64,
    units: HashMap<JobId, Vec<UnitId>>,
    /// The oldest first.
    running: VecDeque<JobId>,
    placed: usize,
    just_placed: usize,
}

impl Simulation {
    fn new() -> Self {
        let manager = Manager::new(1, Options { policy: Policy::LeastUsed, start_rate: 1e9 }, 0);
        let (cluster, log, units, running) = Default::default();
        let mut new = Self {
            cluster,
            manager,
            random: Rng::with_seed(1),
            now: 0,
            log,
            reports: 0,
            units,
            running,
            placed: 0,
            just_placed: 0,
        };
        for number in 0..NODES {
            let site = ("Site".into(), Attribute::Text(format!("site{}", number % 4)));
            let speed = ("CpuMhz".into(), Attribute::Integer(new.random.i64(2000..4000)));
            let offer = Offer { attributes: [site, speed].into(), ..Offer::default() };
            let name = format!("node{number:05}");
            let spec = NodeJoined {
                name,
                cpus: CPUS,
                memory_bytes: 64 << 30,
                timeout: TIMEOUT,
                offer,
                ..NodeJoined::default()
            };
            new.write(node_id(&spec.name), 0, Body::NodeJoined(spec));
            new.report(number);
        }
        new
    }

    fn write(&mut self, job: JobId, unit: UnitId, body: Body) {
        self.log.push(Message::lone(job, unit, self.random.u64(1..), self.now, body).encode());
    }

    fn report(&mut self, number: u64) {
        let report = NodeReport { load: Some(self.random.f64() * 16.0), ..NodeReport::default() };
        self.write(node_id(&format!("node{number:05}")), 0, Body::NodeReport(report));
    }

    fn submit(&mut self, main: Part) {
        let (job, owner) =
            (JobId::of_job(self.random.u64(..)), format!("user{}", self.random.u32(..USERS)));
        let main = Part { command: vec!["./work".into()], recipe: "0".repeat(64), ..main };
        self.write(
            job,
            0,
            Body::JobSubmitted(JobSubmitted {
                name: "work".into(),
                owner,
                main,
                ..JobSubmitted::default()
            }),
        );
    }

    /// One turn of the manager, and the agents' answers. False if it had nothing to do.
    fn turn(&mut self) -> bool {
        while self.reports < (self.now / (TIMEOUT / 10 / NODES as Nanos)) as u64 {
            self.reports += 1;
            self.report(self.reports % NODES);
        }
        self.just_placed = 0;
        let began = Instant::now();
        for message in self.log.drain(..).flat_map(|bytes| Message::decode(&bytes)) {
            self.manager.overhear(&message, self.now);
            if message.body.stream() == Stream::Events {
                self.cluster.apply(&message, self.now);
            }
        }
        self.cluster.tidy();
        let step = self.manager.step(&self.cluster, self.now);
        if let Step::Decide(claim, then) = &step {
            self.log.extend([&**claim].into_iter().chain(then).map(Message::encode));
        }
        self.now += began.elapsed().as_nanos() as Nanos;
        let Step::Decide(_, decisions) = step else {
            return matches!(step, Step::Wait(until) if until < Nanos::MAX);
        };
        for Message { job, body, .. } in decisions {
            let Body::UnitsPlaced(placement) = body else { continue };
            let (units, unit) = (self.units.entry(job).or_default(), placement.attempts[0].unit);
            if units.is_empty() {
                self.running.push_back(job);
                (self.placed, self.just_placed) = (self.placed + 1, self.just_placed + 1);
            }
            units.push(unit);
            placement.prepare.then(|| self.write(job, unit, Body::UnitPrepared {}));
            self.write(job, unit, Body::UnitStarted(UnitStarted::default()));
        }
        true
    }

    fn end_oldest(&mut self) {
        let job = self.running.pop_front().expect("a job runs");
        for unit in self.units.remove(&job).unwrap_or_default() {
            self.write(job, unit, Body::UnitEnded(UnitEnded::default()));
        }
    }
}

fn alike(_: &mut Rng) -> Part {
    Part {
        count: 1,
        one_per_node: true,
        demand: Demand { cpus: 4, ..Demand::default() },
        ..Part::default()
    }
}

/// Twelve sizes, and one job in fifty on four nodes.
fn mixed(random: &mut Rng) -> Part {
    let (cpus, memory_bytes) = (2 << random.u32(..3), Some(1 << random.u32(30..32)));
    let demand = Demand {
        cpus,
        memory_bytes,
        time_limit: Some((600 << random.u32(..2)) * SECOND),
        retries: 0,
    };
    Part { count: if random.u32(..50) == 0 { 4 } else { 1 }, demand, ..alike(random) }
}

fn matched(random: &mut Rng) -> Part {
    let require = format!("Site != \"site{}\" && Memory >= 4096 && Load < 15", random.u32(..2));
    Part {
        wants: Wants {
            require: Some(require),
            rank: Some("CpuMhz - 100 * Load".into()),
            ..Wants::default()
        },
        ..mixed(random)
    }
}

fn throughput(name: &str, job: fn(&mut Rng) -> Part) {
    let (mut simulation, mut submitted) = (Simulation::new(), 0);
    let mut top_up = |simulation: &mut Simulation| {
        while submitted < simulation.placed + WAITING {
            let part = job(&mut simulation.random);
            simulation.submit(part);
            submitted += 1;
        }
    };
    top_up(&mut simulation);
    simulation.turn();
    let (began, mut filled) = ((simulation.placed, simulation.now), None);
    while simulation.placed < FILLED || simulation.just_placed > 0 {
        top_up(&mut simulation);
        simulation.turn();
        filled =
            filled.or((simulation.placed >= FILLED).then_some((simulation.placed, simulation.now)));
    }
    let rate = |from: (usize, Nanos), to: (usize, Nanos)| {
        ((to.0 - from.0) as f64 / seconds(to.1 - from.1)).round()
    };
    let (full, running) = ((simulation.placed, simulation.now), simulation.running.len());
    while simulation.placed < full.0 + TIMED {
        (0..if simulation.just_placed < BATCH / 2 { BATCH } else { 0 })
            .for_each(|_| simulation.end_oldest());
        top_up(&mut simulation);
        simulation.turn();
    }
    let steady = rate(full, (simulation.placed, simulation.now));
    println!(
        "{}",
        json!({"jobs": name, "running": running, "filling_per_s": filled.map(|filled| rate(began, filled)), "full_per_s": steady})
    );
}

/// From its submission until it is committed. The median of nine.
fn gang(units: u32) {
    let mut simulation = Simulation::new();
    let mut times = [(); 9].map(|()| {
        while simulation.turn() {}
        let began = simulation.now;
        simulation.submit(Part { count: units, ..alike(&mut Rng::new()) });
        while simulation.turn() {}
        let time = simulation.now - began;
        simulation.end_oldest();
        time
    });
    times.sort_unstable();
    println!("{}", json!({"units": units, "ms": seconds(times[4]) * 1e3}));
}

/// An argument names the only kind of jobs to time.
fn main() {
    let only = std::env::args().nth(1);
    for (name, job) in
        [("alike", alike as fn(&mut Rng) -> Part), ("mixed", mixed), ("matched", matched)]
    {
        only.as_ref().is_none_or(|only| only == name).then(|| throughput(name, job));
    }
    [2, 125, 250, 500, 1000].into_iter().for_each(gang);
}
