//! The stored format: golden files, and what readers do with messages that they do not expect.

#[path = "format/driven.rs"]
mod driven;
#[path = "format/scheduling.rs"]
mod scheduling;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xjob_schemas::*;

const T0: Nanos = 1_800_000_000 * SECOND;

fn message(body: Body) -> Message {
    Message { job: "0123456789ab".parse().unwrap(), unit: 2, writer: 77, seq: 3, time: T0, body }
}

fn unit_examples() -> Vec<Body> {
    let totals = Values::from([(Metric::CPU, 5 * SECOND), (Metric::PROCESSES, 412)]);
    let program = Program {
        name: "cc1".into(),
        processes: 9,
        cpu: 4 * SECOND,
        peak_memory_bytes: Some(1 << 26),
    };
    let ended = UnitEnded {
        exit: Some(Exit::Signal(15)),
        error: None,
        wall: 3 * SECOND,
        totals: totals.clone(),
        programs: vec![program.clone()],
        left_behind: vec![Leftover { pid: 44, name: "sleep".into() }],
        cgroup: CgroupReport { throttled: Some(MILLISECOND), oom_kills: Some(0) },
        last_samples: 8,
        ..UnitEnded::default()
    };
    let process = ProcessRecord {
        id: 2,
        pid: 41,
        ppid: 40,
        parent: Some(1),
        parent_thread: None,
        name: "cc1".into(),
        command: Some(vec!["cc1".into(), "é.c".into()]),
        started: T0,
        ended: Some(T0 + SECOND),
        exit: Some(Exit::Code(0)),
        threaded: true,
        complete: true,
    };
    let thread = ThreadRecord {
        id: 3,
        process: 2,
        tid: 42,
        name: "worker".into(),
        started: T0,
        ended: None,
    };
    let row = |time, process, thread, values| Row { time, process, thread, values };
    let latest = Latest { values: totals.clone(), cpu_read_at: Some(T0), cores: Some(1.5) };
    let buffer = BufferName { metric: "loss".into(), reader: "plot".into() };
    vec![
        Body::UnitClaimed {},
        Body::JobCreated(JobCreated {
            name: "build".into(),
            owner: "ana".into(),
            tags: vec!["ci".into()],
            units: Some(4),
        }),
        Body::UnitStarted(UnitStarted {
            step: None,
            node: "n1".into(),
            node_cpus: 2,
            attempt: 1,
            rank: Some(2),
            task: None,
            command: vec!["make".into(), "-j2".into()],
            directory: Some("/src".into()),
            pid: 40,
            supervisor_pid: 39,
            interval: SECOND,
            tracking: Tracking::Exact,
            sources: vec!["perf".into()],
            memory_limit_bytes: Some(1 << 30),
            cpu_limit_cores: Some(0.5),
        }),
        Body::TrackingDegraded { reason: "records were lost".into(), sampled: true },
        Body::UnitSuspended {},
        Body::UnitResumed {},
        Body::UnitLost(UnitEnded { exit: None, ..ended.clone() }),
        Body::UnitEnded(ended),
        Body::UnitSamples(Samples(vec![
            row(T0 - SECOND, 0, 0, [(Metric::CPU, 4 * SECOND)].into()),
            row(T0, 0, 0, totals),
        ])),
        Body::ProcessSamples(Readings {
            processes: vec![process.clone()],
            threads: vec![thread.clone()],
            samples: Samples(vec![
                row(T0, 2, 3, [(Metric::CPU, 1000)].into()),
                row(T0, 2, 0, [(Metric::CPU, 1020), (Metric::RSS, 4096)].into()),
            ]),
        }),
        Body::Checkpoint(Checkpoint {
            unit: latest.clone(),
            processes: [(
                2,
                LiveProcess {
                    record: ProcessRecord { ended: None, exit: None, complete: false, ..process },
                    latest: latest.clone(),
                    ..Default::default()
                },
            )]
            .into(),
            threads: [(3, LiveThread { record: thread, latest })].into(),
            programs: [("cc1".into(), program)].into(),
            ..Default::default()
        }),
        Body::Requested {
            id: 9,
            request: Request::SetMetric(Setting {
                metric: "loss".into(),
                value: "0.25".into(),
                ..Default::default()
            }),
        },
        Body::Answered { id: 9, reply: Reply::Refused("the value is not a number".into()) },
        Body::IntervalChanged { interval: SECOND },
        Body::RuleAdded { rule_id: "0a1b2c3d".into(), rule: "loss < 1".into() },
        Body::RuleRemoved { rule_id: "0a1b2c3d".into() },
        Body::RuleFired(Firing {
            rule_id: "0a1b2c3d".into(),
            rule: "loss < 1".into(),
            number: 1,
            metric: "loss".into(),
            value: Value::Float(0.25),
            pid: Some(41),
            suppressed: 0,
        }),
        Body::ActionDone {
            rule_id: "0a1b2c3d".into(),
            number: 1,
            ok: true,
            detail: "exit code 0".into(),
        },
        Body::BufferAlmostFull { buffer: buffer.clone(), held: 8, size: 10 },
        Body::BufferLeft {
            buffer: buffer.clone(),
            drained: Drained {
                values: vec![(T0, Some(41), Value::Float(1.0))],
                overwritten: 2,
                ..Default::default()
            },
        },
        Body::BufferTaken { buffer },
        Body::MetricSamples(Pushed {
            removed: vec!["old".into()],
            definitions: vec![Definition {
                name: "loss".into(),
                scope: Scope::Process,
                step: Some(0.5),
                ..Default::default()
            }],
            series: vec![Series {
                metric: 0,
                process: 2,
                pid: Some(41),
                times: vec![T0, T0 + 5],
                values: vec![Value::Float(1.0), Value::Float(0.25)],
            }],
            regions: vec![Region {
                name: "epoch".into(),
                process: 2,
                pid: 41,
                thread: 3,
                tid: 42,
                depth: 0,
                started: T0,
                ended: T0 + 9,
            }],
            refused: [("loss: the value is NaN or infinite".into(), 1)].into(),
        }),
    ]
}

fn control_examples() -> Vec<Body> {
    let job = message(Body::NodeSilent {}).job;
    let demand =
        Demand { cpus: 2, memory_bytes: Some(1 << 30), time_limit: Some(SECOND), retries: 1 };
    let main = Part {
        command: vec!["make".into()],
        directory: "/src".into(),
        recipe: "ab12".into(),
        count: 5,
        demand,
        ..Part::default()
    };
    let placement = Placement {
        node: "n1".into(),
        agent: 5,
        order: 6,
        slot: Slot { id: 2, cpus: 2, memory_bytes: Some(1 << 30), ..Slot::default() },
        time_limit: None,
        prepare: false,
        attempts: vec![Attempt { unit: 2, rank: 1, number: 1 }],
        leads: true,
    };
    let placed = Body::UnitsPlaced(placement.clone());
    vec![
        Body::JobSubmitted(JobSubmitted {
            name: "build".into(),
            owner: "ana".into(),
            tags: vec!["ci".into()],
            main,
            array: Some(Indices(vec![(1, 9, 2)])),
            concurrency: Some(2),
            after: vec![After { job, when: When::Any }],
            ..JobSubmitted::default()
        }),
        Body::JobAsked { id: 9, ask: Ask::Update(Update { cpus: Some(4), ..Update::default() }) },
        Body::RoundDecided {
            number: 4,
            decisions: vec![Decision { job, unit: 0, seq: 1, body: placed.clone() }],
        },
        Body::JobAnswered { id: 9, refusal: Some("it has started".into()) },
        Body::JobReleased { failure: None },
        Body::JobWaiting { obstacle: Obstacle::StartRate, detail: "it is in line".into() },
        placed,
        Body::UnitLeads {},
        Body::UnitRefused {
            cause: "its agent was restarted".into(),
            again: true,
            not_found: false,
        },
        Body::NodeJoined(NodeJoined {
            name: "n1".into(),
            agent: 5,
            cpus: 8,
            memory_bytes: 1 << 34,
            timeout: 30 * SECOND,
            through: 6,
            holding: vec![(job, 2)],
            offer: Offer::default(),
        }),
        Body::NodeLeft { agent: 5 },
        Body::NodeDrained { drained: true },
        Body::NodeSilent {},
        Body::LaunchOrdered(Launch {
            job,
            placement,
            recipe: "ab12".into(),
            terms: Terms {
                time_limit: Some(SECOND),
                ranks: 5,
                memory_limit_bytes: Some(1 << 30),
                first_unit: 2,
                rules: [("0a1b2c3d".into(), Some("loss < 1".into()))].into(),
                ..Terms::default()
            },
        }),
        Body::JobOrdered { job, verb: Verb::Cancel },
        Body::UnitRequested {
            job,
            unit: 2,
            id: 9,
            request: Request::SignalProcess { signal: 10, pid: 41 },
        },
        Body::NodeReport(NodeReport {
            agent: 5,
            load: Some(0.5),
            memory_available_bytes: Some(1 << 33),
            ..NodeReport::default()
        }),
        Body::Output { pipe: Pipe::Stderr, dropped: 7, bytes: Bytes(b"caf\xe9\n".into()) },
    ]
}

fn access_examples() -> Vec<Body> {
    vec![
        Body::JobOwned { owner: "ana".into() },
        Body::JobGranted { to: "group:lab".into(), right: Some(Right::Control) },
        Body::DirectoryChanged(DirectoryChange::UserRemoved { name: "ana".into() }),
        Body::NodeAlerted {
            node: "n1".into(),
            rule: "silent => notify".into(),
            detail: "it is silent".into(),
        },
    ]
}

fn retention_examples() -> Vec<Body> {
    vec![
        Body::RetentionSet(Retention { age: Some(9), summary_age: None, bytes: Some(8), spare: 7 }),
        Body::LogSwept { done: 9, horizon: 4 },
        Body::LogRestored {},
        Body::JobTrimmed { events: 3 },
        Body::JobForgotten { events: 3 },
        Body::JobThinned { before: T0 },
    ]
}

fn examples() -> Vec<Body> {
    [
        unit_examples(),
        control_examples(),
        access_examples(),
        scheduling::examples(),
        driven::examples(),
        retention_examples(),
    ]
    .concat()
}

#[test]
fn every_kind_has_an_example() {
    // Serde lists them all when it meets another.
    let other = serde::de::value::StrDeserializer::<serde::de::value::Error>::new("?");
    let refusal = <Body as serde::Deserialize>::deserialize(other).unwrap_err().to_string();
    let (examples, kinds) = (examples(), refusal.split('`').skip(3).step_by(2));
    assert_eq!(BTreeSet::from_iter(kinds), examples.iter().map(Body::kind).collect());
}

#[test]
fn stored_changes_of_the_directory_read_unchanged() {
    let (id, name) = (String::from("0a1b"), String::from("ana"));
    let user = User {
        admin: true,
        groups: ["lab".into()].into(),
        email: Some("ana@example.org".into()),
        accounts: [("*".into(), "ana".into())].into(),
    };
    let changes = vec![
        DirectoryChange::Site { url: "https://head:7427".into(), key: "ab12".into() },
        DirectoryChange::UserSet { name: name.clone(), user },
        DirectoryChange::CredentialAdded(Credential {
            id: id.clone(),
            user: name.clone(),
            kind: CredentialKind::Certificate,
            label: "laptop".into(),
            hash: "cd34".into(),
        }),
        DirectoryChange::CredentialRevoked { id: id.clone() },
        DirectoryChange::Subscribed(Subscription {
            id: id.clone(),
            user: name,
            job: Some(JobId::of_job(7)),
            tag: Some("ci".into()),
            states: vec!["failed".into()],
            firings: true,
            nodes: false,
            webhook: Some(Webhook { host: "example.org".into(), blob: "ef56".into() }),
        }),
        DirectoryChange::Unsubscribed { id: id.clone() },
        DirectoryChange::NodeRuleAdded { id: id.clone(), rule: "silent => drain".into() },
        DirectoryChange::NodeRuleRemoved { id },
    ];
    let golden = golden("directory", &rmp_serde::to_vec_named(&changes).unwrap());
    assert_eq!(rmp_serde::from_slice::<Vec<DirectoryChange>>(&golden).unwrap(), changes);
}

#[test]
fn a_stored_recipe_reads_unchanged() {
    let recipe = Recipe {
        command: vec![Bytes(b"caf\xe9".into())],
        directory: Bytes(b"/src".into()),
        environment: "ab12".into(),
        umask: 0o22,
        limits: [("nofile".into(), 1024)].into(),
        lines: vec![(0, "cd34".into())],
        output_bytes: 4096,
        interval: SECOND,
        rules: vec!["loss < 1".into()],
        ..Recipe::default()
    };
    let golden = golden("recipe", &rmp_serde::to_vec_named(&recipe).unwrap());
    assert_eq!(rmp_serde::from_slice::<Recipe>(&golden).unwrap(), recipe);
}

/// `XJOB_WRITE_GOLDEN=1` writes the file of a kind that has none. Existing files never change.
fn golden(kind: &str, bytes: &[u8]) -> Vec<u8> {
    let name = format!("tests/golden/v{FORMAT_VERSION}-{kind}.msgpack");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
    if std::env::var_os("XJOB_WRITE_GOLDEN").is_some() && !path.exists() {
        fs::write(&path, bytes).unwrap();
    }
    fs::read(&path).expect(&name)
}

#[test]
fn golden_files_read_and_write_unchanged() {
    for message in examples().into_iter().map(message) {
        let golden = golden(message.body.kind(), &message.encode());
        assert_eq!(Message::decode(&golden).as_ref(), Ok(&message));
        assert_eq!(message.encode(), golden, "{}", message.body.kind());
    }
}

#[test]
fn subjects_carry_shard_job_unit_and_scope() {
    let subject = message(Body::ProcessSamples(Readings::default())).subject();
    assert_eq!(
        [1, 2].map(|shards| Filter::from(subject).pattern(shards)),
        ["xjob.samples.0.0123456789ab.2.process", "xjob.samples.1.0123456789ab.2.process"]
    );
    assert_eq!(
        Filter::job(Stream::Events, subject.job).pattern(2),
        "xjob.events.0.0123456789ab.*.*"
    );
}

#[test]
fn ids_derived_from_keys_do_not_change() {
    assert_eq!(JobId::from_bits(stable_hash(&["ana", "sim"])).to_string(), "38ersd8c1pm2");
}

fn foreign(version: u32, kind: &str, body: impl serde::Serialize) -> Result<Message, DecodeError> {
    let body = std::collections::BTreeMap::from([(kind, body)]);
    Message::decode(&rmp_serde::to_vec(&(version, "0123456789ab", 2, 77, 3, T0, body)).unwrap())
}

#[test]
fn later_kinds_and_fields_are_tolerated() {
    assert_eq!(foreign(1, "later", [1, 2]), Ok(message(Body::Unknown("later".into()))));
    let fields = std::collections::BTreeMap::from([("later", "y")]);
    assert_eq!(foreign(1, "unit_resumed", fields), Ok(message(Body::UnitResumed {})));
}

#[test]
fn a_later_version_is_told_from_damage() {
    assert_eq!(foreign(2, "later", 0), Err(DecodeError::Version(2)));
    assert_eq!(
        Message::decode(&rmp_serde::to_vec(&(2, "other shape")).unwrap()),
        Err(DecodeError::Version(2))
    );
    assert!(matches!(foreign(1, "unit_ended", 0), Err(DecodeError::Damaged(_))));
    let many_rows = Bytes([&[0, 0, 0x80, 0, 0, 0][..], &[0xff; 1000]].concat());
    assert!(matches!(foreign(1, "unit_samples", many_rows), Err(DecodeError::Damaged(_))));
}

#[test]
fn the_manual_lists_every_metric_and_kind() {
    let manual =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/formats.md"))
            .unwrap();
    for info in Metric::ALL {
        let row = format!("| {} | `{}` |", info.metric.0, info.name);
        assert!(manual.contains(&row), "{row}");
    }
    for body in examples() {
        assert!(manual.contains(&format!("`{}`", body.kind())), "{}", body.kind());
    }
}

fn number() -> impl Strategy<Value = i64> {
    let unit = prop::sample::select(&[1, 1000, 4096, 10_000_000][..]);
    prop_oneof![
        any::<i64>(),
        Just(i64::MIN),
        (-9..9_i64, unit).prop_map(|(count, unit)| count * unit)
    ]
}

fn pushed_values() -> impl Strategy<Value = Vec<Value>> {
    let kinds = [
        number().prop_map(Value::Integer).boxed(),
        (-9999..9999).prop_map(|cents| Value::Float(f64::from(cents) / 100.0)).boxed(),
        any::<f32>().prop_map(|float| Value::Float(float.into())).boxed(),
        any::<f64>().prop_map(Value::Float).boxed(),
        prop_oneof![
            Just(Value::Float(-0.0)),
            Just(Value::Integer(1)),
            Just(Value::Text("a".into()))
        ]
        .boxed(),
    ];
    prop::strategy::Union::new(kinds.map(|kind| prop::collection::vec(kind, 0..9)))
}

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let values = prop::collection::vec(((0..6_u32).prop_map(Metric), number()), 0..6);
    let row = (any::<i64>(), any::<u32>(), any::<u32>(), values).prop_map(
        |(time, process, thread, values)| Row {
            time,
            process,
            thread,
            values: values.into_iter().collect(),
        },
    );
    prop::collection::vec(row, 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_batch_survives_its_columns(rows in rows()) {
        let sent = message(Body::UnitSamples(Samples(rows)));
        prop_assert_eq!(Message::decode(&sent.encode()), Ok(sent));
    }

    #[test]
    fn any_series_survives_to_the_last_bit(values in pushed_values(), times in prop::collection::vec(number(), 9)) {
        let series = Series { times: times[..values.len()].into(), values, ..Series::default() };
        let sent = message(Body::MetricSamples(Pushed { series: vec![series], ..Pushed::default() }));
        prop_assert_eq!(format!("{:?}", Message::decode(&sent.encode()).unwrap()), format!("{sent:?}"));
    }

    #[test]
    fn a_changed_bit_is_refused_or_reads_as_some_batch(rows in rows(), at in any::<prop::sample::Index>(), bit in 0..8_u8) {
        let mut bytes = rmp_serde::to_vec(&Samples(rows)).unwrap();
        *at.get_mut(&mut bytes) ^= 1_u8 << bit;
        if let Ok(read) = rmp_serde::from_slice::<Samples>(&bytes) {
            prop_assert_eq!(rmp_serde::from_slice::<Samples>(&rmp_serde::to_vec(&read).unwrap()).unwrap(), read);
        }
    }

    #[test]
    fn a_message_cut_short_is_damaged(example in 0..examples().len(), cut in any::<prop::sample::Index>()) {
        let bytes = message(examples().swap_remove(example)).encode();
        let result = Message::decode(&bytes[..cut.index(bytes.len())]);
        prop_assert!(matches!(result, Err(DecodeError::Damaged(_))));
    }
}
