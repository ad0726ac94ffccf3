//! Seeded runs of the real decisions among crashes, repeats and delays. `XJOB_SEEDS` asks for more.

mod actors;
mod audit;

use std::collections::BTreeMap;

use fastrand::Rng;
use xjob_control::{Options, Policy};
use xjob_schemas::*;

use actors::{Agent, Log, Shell, TIMEOUT};
use audit::Audit;

const TICK: Nanos = 50 * MILLISECOND;
const STORM: Nanos = 60 * SECOND;
const NODES: [(&str, u32); 3] = [("n1", 2), ("n2", 3), ("n3", 4)];

fn submission(earlier: &[JobId], random: &mut Rng) -> Body {
    let tasks = (random.u8(..3) == 0).then(|| random.u32(1..30));
    let demand = Demand {
        cpus: random.u32(1..=2),
        memory_bytes: random.bool().then(|| random.i64(1..70)),
        time_limit: None,
        retries: random.u32(..3),
    };
    let when = random.choice([When::Success, When::Failure, When::Any]).unwrap();
    Body::JobSubmitted(JobSubmitted {
        main: Part {
            count: tasks.unwrap_or(random.u32(1..=3)),
            one_per_node: tasks.is_none(),
            demand,
            ..Part::default()
        },
        array: tasks.map(|count| Indices(vec![(1, count, 1)])),
        concurrency: tasks.filter(|_| random.bool()).map(|_| random.u32(1..4)),
        after: random
            .choice(earlier)
            .filter(|_| random.u8(..3) == 0)
            .map(|&job| After { job, when })
            .into_iter()
            .collect(),
        ..JobSubmitted::default()
    })
}

fn simulate(seed: u64) -> (Log, Audit) {
    let (random, mut log, mut audit) =
        (&mut Rng::with_seed(seed), Log::default(), Audit::default());
    let policy = random.choice([Policy::LeastUsed, Policy::RoundRobin, Policy::Random]).unwrap();
    let options = Options { policy, start_rate: random.choice([20.0, 5000.0]).unwrap() };
    let mut shells: Vec<_> = (0..3).map(|_| Shell::new(options, &log, 0, random)).collect();
    let mut agents = NODES.map(|(name, cpus)| Agent::boot(name, cpus, &log, random));
    let mut jobs = Vec::new();
    for now in (1..).map(|tick| tick * TICK) {
        let (one, until) = (random.usize(..3), now + random.i64(0..2 * TIMEOUT));
        let mut ask = |asks: &[Ask], random: &mut Rng| {
            let (id, job) = (random.u64(1..), random.choice(&jobs));
            for (job, (ask, id)) in job.into_iter().cycle().zip(asks.iter().cloned().zip(id / 2..))
            {
                let message = Message::lone(*job, 0, id, now, Body::JobAsked { id, ask });
                log.events.extend(vec![message; random.usize(1..=2)]);
            }
        };
        match if now < STORM { random.u32(..600) } else { u32::MAX } {
            0..3 => ask(&[Ask::Cancel {}], random),
            3..6 => ask(&[Ask::Suspend {}, Ask::Resume {}], random),
            6..12 => ask(&[Ask::Rerun { failed: random.bool() }], random),
            12..30 => {
                let (job, body) = (JobId::from_bits(random.u64(..)), submission(&jobs, random));
                log.events.push(Message::lone(job, 0, random.u64(1..), now, body));
                jobs.push(job);
            }
            30..36 => {
                let mut shell = Shell::new(options, &log, now, random);
                random.bool().then(|| shell.restore(&shells[one]));
                shells[one] = shell;
            }
            36..40 => shells[one].paused_until = until,
            40..42 => agents[one].paused_until = until,
            42..45 => agents[one].join(random),
            45 => agents[one] = Agent::boot(NODES[one].0, NODES[one].1, &log, random),
            _ => {}
        }
        for _ in 0..12 {
            match random.usize(..12) {
                agent @ ..3 => agents[agent]
                    .turn(&mut log, now, random)
                    .into_iter()
                    .for_each(|(job, attempt)| audit.started(job, attempt)),
                shell => shells[shell % 3].turn(&mut log, now, random),
            }
        }
        log.events[audit.seen..].iter().for_each(|message| audit.take(message));
        if now > STORM + 2 * TIMEOUT && audit.is_settled() {
            break;
        }
        assert!(
            now < 10 * STORM,
            "a job never ends: {:#?}",
            audit.jobs.values().find(|job| !job.status(0).has_ended()).map(|job| &job.plan)
        );
    }
    audit.close();
    for shell in &mut shells {
        shell.read_until(&log, log.events.len());
        assert!(shell.cluster.uses().is_empty());
    }
    (log, audit)
}

#[test]
fn jobs_end_once_whatever_fails() {
    let (seeds, mut counts) = (
        std::env::var("XJOB_SEEDS").map_or(15, |count| count.parse().unwrap()),
        BTreeMap::<_, u32>::new(),
    );
    for seed in 0..seeds {
        println!("seed {seed}");
        simulate(seed)
            .1
            .counts
            .into_iter()
            .for_each(|(what, count)| *counts.entry(what).or_default() += count);
    }
    for what in ["repeated decision", "silent node", "lost unit", "rerun", "retry", "release"] {
        assert!(counts.get(what) > Some(&10), "{what}: {counts:?}");
    }
}

#[test]
fn the_same_events_and_times_give_the_same_decisions() {
    assert_eq!(simulate(7).0.events, simulate(7).0.events);
}
