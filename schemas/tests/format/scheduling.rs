//! The kinds and fields of reservations, matchmaking, parallel and interactive jobs, and scripts.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xjob_schemas::*;

use super::{T0, golden};

fn wants() -> Wants {
    Wants {
        clusters: Vec::new(),
        own_batch_job: false,
        gpus: 2,
        resources: [("licence".into(), 1)].into(),
        require: Some("Cpus > 4".into()),
        rank: Some("-LoadAvg".into()),
        inputs: vec!["/data/a".into()],
    }
}

fn booking() -> Booking {
    let (name, owner) = (Some("demo".into()), "ana".into());
    Booking { name, owner, exclusive: true, cpus: 2, memory_bytes: Some(1 << 30), wants: wants() }
}

fn bytes(text: &[u8]) -> Bytes {
    Bytes(text.into())
}

pub(super) fn examples() -> Vec<Body> {
    let (job, size) = (JobId::of_job(7), TerminalSize { rows: 24, columns: 80 });
    let others = [("licence".into(), 1)].into();
    let state = Reservation {
        booking: booking(),
        of_job: false,
        from: T0,
        until: Some(T0 + SECOND),
        begun: true,
        shares: vec![("n1".into(), Amount { cpus: 8, memory_bytes: 1 << 34, gpus: 2, others })],
    };
    vec![
        Body::UnitPrepared {},
        Body::JobCommitted {},
        Body::JobRecalled { cause: "rank 1 has failed".into() },
        Body::JobAbandoned { obstacle: Obstacle::Requirements, detail: "no node meets it".into() },
        Body::UnitEvicted { cause: "its condition has failed".into(), fate: Fate::Elsewhere },
        Body::CpusLent { node: "n1".into(), cpus: 1 },
        Body::YieldOrdered { jobs: vec![(job, 1)] },
        Body::ParamSet { name: "rate".into(), value: Some("0.5".into()) },
        Body::UnitNoted(Note::Hello(Hello {
            node: "n1".into(),
            host: "n1.example.org".into(),
            network: 5,
            door: 6,
            port: Some(40_000),
            serves: true,
        })),
        Body::ReservationAsked {
            id: 9,
            reservation: job,
            ask: ReservationAsk::Create {
                booking: booking(),
                nodes: 1,
                from: Some(T0),
                lasting: Some(SECOND),
            },
        },
        Body::ReservationDecided(ReservationDecided {
            reservation: job,
            ask: Some(9),
            refusal: None,
            state: Some(state),
            evict: false,
        }),
        Body::ScriptChanged(ScriptChange::Loaded {
            id: 7,
            name: "heat".into(),
            kind: ScriptKind::Sensor,
            source: "function sense() end".into(),
            by: "ana".into(),
        }),
        Body::NodeFiles(Holdings { files: vec![(file_key("/data/a"), 4096)] }),
        Body::TerminalInput(TerminalInput::Resize(size)),
        Body::TerminalNotice(TerminalNotice::Attached {
            client: 77,
            key: Bytes(vec![1; 32]),
            recent: vec![(Pipe::Stdout, bytes(b"caf\xe9\n"))],
        }),
    ]
}

#[track_caller]
pub(super) fn reads_unchanged<T: Debug + PartialEq + Serialize + DeserializeOwned>(
    name: &str,
    value: T,
) {
    let golden = golden(name, &rmp_serde::to_vec_named(&value).unwrap());
    assert_eq!(rmp_serde::from_slice::<T>(&golden).unwrap(), value);
}

#[test]
fn stored_optional_fields_read_unchanged() {
    let job = JobId::of_job(7);
    let part =
        Part { count: 4, one_per_node: true, per_node: Some(2), wants: wants(), ..Part::default() };
    let level = ServiceLevel {
        condition: "LoadAvg < 2".into(),
        otherwise: Otherwise::Vacate,
        patience: SECOND,
        signal: 10,
        grace: 2 * SECOND,
        cool_down: 3 * SECOND,
    };
    let manner = Manner {
        expected_wait: None,
        priority: -5,
        held: true,
        reservation: Some(job),
        interactive: true,
        keep_going: true,
        level: Some(level),
    };
    let Wants { require, rank, resources, .. } = wants();
    let update = Update { priority: Some(5), gpus: Some(1), require, rank, ..Update::default() };
    let placement = Placement {
        slot: Slot { gpus: 0b101, interactive: true, ..Slot::default() },
        time_limit: Some(SECOND),
        prepare: true,
        ..Placement::default()
    };
    let terms = Terms { prepare: true, gpus: 0b101, ..Terms::default() };
    let attributes = Attributes::from([
        ("Cpus".into(), Attribute::Integer(8)),
        ("Idle".into(), Attribute::Bool(true)),
        ("LoadAvg".into(), Attribute::Real(2.0)),
        ("Software".into(), Attribute::List(vec![Attribute::Text("gcc".into())])),
    ]);
    let offer = Offer { gpus: 2, resources, attributes: attributes.clone(), outpost: None };
    let (parts, main) = (vec![part.clone()], part);
    let bodies = vec![
        Body::JobSubmitted(JobSubmitted { main, parts, manner, ..JobSubmitted::default() }),
        Body::JobAsked { id: 9, ask: Ask::Update(update) },
        Body::LaunchOrdered(Launch { job, placement, recipe: "ab12".into(), terms }),
        Body::NodeJoined(NodeJoined { offer, ..NodeJoined::default() }),
        Body::NodeReport(NodeReport { attributes, ..NodeReport::default() }),
    ];
    reads_unchanged("scheduling-fields", bodies);

    let size = TerminalSize { rows: 24, columns: 80 };
    let recipe = Recipe {
        launcher: Some(Launcher { mpi: Mpi::Openmpi, command: vec![bytes(b"mpirun")] }),
        terminal: Some(Terminal { screen: Some(Pipe::Stdout), keyboard: true, merged: true, size }),
        ..Recipe::default()
    };
    reads_unchanged("scheduling-recipe", recipe);
}

/// Those that no kind's own example has.
#[test]
fn stored_variants_read_unchanged() {
    let (job, name) = (JobId::of_job(7), || String::from("heat"));
    let by = Resize { nodes: 1, named: vec!["n2".into()], cpus: 2, time: SECOND };
    let limits = Limits {
        cpus: Some(8),
        gpus: Some(2),
        memory_bytes: Some(1 << 34),
        jobs: Some(4),
        time: Some(2 * SECOND),
        priority: Some(5),
        default_time: Some(SECOND),
        default_memory_bytes: Some(1 << 30),
    };
    let variants = (
        [Ask::Hold {}, Ask::Release {}, Ask::Migrate { unit: Some(2) }],
        [Request::Commit {}, Request::Evict { signal: 15, grace: SECOND }],
        Body::JobOrdered { job, verb: Verb::Commit },
        [Obstacle::Limit, Obstacle::Reservation],
        [Fate::Again, Fate::Done, Fate::Timeout],
        (Otherwise::Migrate, [Mpi::Mpich, Mpi::Plain], [ScriptKind::Metric, ScriptKind::Policy]),
        DirectoryChange::LimitsSet { user: Some("ana".into()), limits },
        [
            ReservationAsk::Grow(by.clone()),
            ReservationAsk::Shrink { by, evict: true },
            ReservationAsk::Release { evict: true },
        ],
        [
            ScriptChange::Removed { id: 8, name: name() },
            ScriptChange::Failed { id: 7, name: name(), node: Some("n1".into()), cause: name() },
        ],
        [
            Note::Exited { status: 3 },
            Note::Fence { pairs: vec![("key".into(), "value".into())] },
            Note::Daemon { unit: 1, command: vec!["orted".into()] },
            Note::Run { id: 9, unit: 1, script: bytes(b"hostname") },
            Note::Wrote { id: 9, pipe: Pipe::Stdout, bytes: bytes(b"n2\n") },
            Note::Ran { id: 9, status: 0 },
            Note::Arrived { barrier: "up".into(), node: "n1".into(), value: Some("80".into()) },
            Note::Left { barrier: "up".into() },
        ],
        [
            TerminalInput::Attach { key: Bytes(vec![2; 32]), again: true },
            TerminalInput::Typed { sealed: bytes(b"\x00\xff") },
            TerminalInput::EndOfInput {},
            TerminalInput::Interrupt {},
            TerminalInput::Seen { seq: 4 },
            TerminalInput::Detach {},
        ],
        TerminalNotice::Taken { client: 77, count: 8 },
    );
    reads_unchanged("scheduling-variants", variants);
}
