//! Seeded runs of the real decisions among crashes, repeats and delays. `XJOB_SEEDS` asks for more.

mod actors;
mod audit;
mod cases;
mod outposts;

use std::collections::BTreeMap;

use fastrand::Rng;
use xjob_control::{Cluster, Options, Policy};
use xjob_schemas::*;

use actors::{Agent, LONGEST, Log, Shell, TIMEOUT};
use audit::Audit;

const TICK: Nanos = 50 * MILLISECOND;
const STORM: Nanos = 60 * SECOND;
const NODES: [(&str, u32); 3] = [("n1", 2), ("n2", 3), ("n3", 4)];

fn submission(earlier: &[JobId], reservations: &[JobId], random: &mut Rng) -> Body {
    let tasks = (random.u8(..3) == 0).then(|| random.u32(1..30));
    let (time_limit, retries) = (random.bool().then_some(LONGEST), random.u32(..3));
    let has_parts = tasks.is_none() && random.u8(..4) == 0;
    let mut part = || Part {
        count: tasks.unwrap_or(random.u32(1..=if has_parts { 1 } else { 3 })),
        one_per_node: tasks.is_none() && random.bool(),
        demand: Demand {
            cpus: random.u32(1..=2),
            memory_bytes: random.bool().then(|| random.i64(1..70)),
            time_limit,
            retries,
        },
        wants: Wants {
            gpus: random.u32(..2),
            require: (has_parts && random.bool()).then(|| "Site == \"0\"".into()),
            rank: random.bool().then(|| "FreeCpus".into()),
            ..Wants::default()
        },
        ..Part::default()
    };
    let (main, parts) = (part(), Vec::from_iter(has_parts.then(part)));
    let when = random.choice([When::Success, When::Failure, When::Any]).unwrap();
    let after = Vec::from_iter(
        random.choice(earlier).filter(|_| random.u8(..3) == 0).map(|&job| After { job, when }),
    );
    let interactive = tasks.is_none() && after.is_empty() && random.u8(..4) == 0;
    let otherwise = random.choice([Otherwise::Migrate, Otherwise::Vacate]).unwrap();
    let level = ServiceLevel {
        condition: "Load < 1".into(),
        otherwise,
        patience: 0,
        signal: 15,
        grace: 0,
        cool_down: SECOND,
    };
    let manner = Manner {
        expected_wait: None,
        priority: random.i32(-1..=1),
        reservation: reservations.last().copied().filter(|_| random.u8(..5) == 0),
        interactive,
        keep_going: random.u8(..4) == 0,
        level: (!interactive && random.u8(..4) == 0).then_some(level),
        held: false,
    };
    let (array, concurrency) = (
        tasks.map(|count| Indices(vec![(1, count, 1)])),
        tasks.filter(|_| random.bool()).map(|_| random.u32(1..4)),
    );
    Body::JobSubmitted(JobSubmitted {
        owner: "ana".into(),
        main,
        parts,
        array,
        concurrency,
        after,
        manner,
        ..JobSubmitted::default()
    })
}

/// Each has an end, so that the jobs which wait for it have one.
fn about_reservation(
    jobs: &[JobId],
    reservations: &mut Vec<JobId>,
    now: Nanos,
    random: &mut Rng,
) -> Body {
    let by = Resize { nodes: random.u32(..2), cpus: random.u32(..2), ..Resize::default() };
    let known = if random.u8(..3) == 0 { jobs.last() } else { reservations.last() };
    let (reservation, ask) = match (known.copied(), random.u8(..8)) {
        (Some(id), 0..3) => (id, ReservationAsk::Grow(by)),
        (Some(id), 3) => (id, ReservationAsk::Shrink { by, evict: random.bool() }),
        (Some(id), 4) => (id, ReservationAsk::Release { evict: random.bool() }),
        _ => {
            let booking = Booking {
                owner: "ana".into(),
                exclusive: random.bool(),
                cpus: random.u32(1..3),
                ..Booking::default()
            };
            let (from, lasting) =
                (Some(now + random.i64(-5..5) * SECOND), Some(random.i64(1..10) * SECOND));
            reservations.push(JobId::of_job(random.u64(..)));
            (
                reservations[reservations.len() - 1],
                ReservationAsk::Create { booking, nodes: random.u32(1..3), from, lasting },
            )
        }
    };
    Body::ReservationAsked { id: random.u64(..), reservation, ask }
}

fn simulate(seed: u64) -> (Log, Audit) {
    let (random, mut log, mut audit) =
        (&mut Rng::with_seed(seed), Log::default(), Audit::default());
    let policy = random.choice([Policy::LeastUsed, Policy::RoundRobin, Policy::Random]).unwrap();
    let options = Options { policy, start_rate: random.choice([20.0, 5000.0]).unwrap() };
    let mut shells: Vec<_> = (0..3).map(|_| Shell::new(options, &log, 0, random)).collect();
    let mut agents = NODES.map(|(name, cpus)| Agent::boot(name, cpus, &log, random));
    let (mut jobs, mut reservations) = (Vec::new(), Vec::new());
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
            draw @ 12..30 => {
                // Now and then enough to fill the nodes.
                for _ in 0..if draw == 12 { 16 } else { 1 } {
                    let (job, body) =
                        (JobId::of_job(random.u64(..)), submission(&jobs, &reservations, random));
                    log.events.push(Message::lone(job, 0, random.u64(1..), now, body));
                    jobs.push(job);
                }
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
            46..48 => ask(&[Ask::Hold {}, Ask::Release {}], random),
            48..54 => ask(&[Ask::Migrate { unit: None }], random),
            54..70 => {
                let body = about_reservation(&jobs, &mut reservations, now, random);
                log.events.extend(vec![
                    Message::lone(
                        JobId::RESERVATIONS,
                        0,
                        random.u64(1..),
                        now,
                        body
                    );
                    random.usize(1..=2)
                ]);
            }
            _ => {}
        }
        // What these nodes can never hold would wait for ever.
        for (job, id) in audit
            .hopeless()
            .into_iter()
            .filter(|_| now % (5 * SECOND) == 0)
            .zip(random.u64(1..) / 2..)
        {
            log.events.push(Message::lone(
                job,
                0,
                id,
                now,
                Body::JobAsked { id, ask: Ask::Cancel {} },
            ));
        }
        for _ in 0..12 {
            match random.usize(..12) {
                agent @ ..3 => agents[agent]
                    .turn(&mut log, now, random)
                    .into_iter()
                    .for_each(|(job, attempt)| audit.started(&log, job, attempt)),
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
        let Cluster { nodes, accounts, reservations, .. } = &shell.cluster;
        assert!(nodes.values().all(|node| node.holds.is_empty()
            && node.used == Amount::default()
            && node.interactive_cpus == 0));
        let reserved = reservations
            .open
            .values()
            .filter(|open| open.begun)
            .flat_map(|open| &open.shares)
            .map(|(_, share)| share.cpus);
        assert_eq!(
            (accounts.users["ana"].charged_cpus(), &accounts.users["ana"].taken),
            (reserved.sum::<i64>() as f64, &Amount::default())
        );
    }
    (log, audit)
}

#[test]
fn jobs_end_once_whatever_fails() {
    let (seeds, mut counts) = (
        std::env::var("XJOB_SEEDS").map_or(10, |count| count.parse().unwrap()),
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
    for what in [
        "repeated decision",
        "silent node",
        "lost unit",
        "rerun",
        "retry",
        "release",
        "commit",
        "recall",
        "eviction",
        "reservation",
        "shared CPU",
    ] {
        assert!(counts.get(what) > Some(&5), "{what}: {counts:?}");
    }
}

#[test]
fn the_same_events_and_times_give_the_same_decisions() {
    assert_eq!(simulate(7).0.events, simulate(7).0.events);
}
