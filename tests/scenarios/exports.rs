//! `xjob trace`, read back by pyarrow and ptd.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::paraver::Trace;
use crate::world::{
    HOLD, Log, World, assert_within, for_each, list, named, number, on_every_log, processes,
    repository,
};

const RUNNING: i64 = 1;
const NOT_CREATED: i64 = 2;
const SLEEPING: i64 = 9;

fn tables_agree_with_show(world: World) {
    let job = world.run("--interval 50ms sh -c 'known threads 2 200; sleep 0.3'");
    world.sh("for table in samples processes events; do for format in arrow parquet; do xjob trace last --table $table -o $table.$format || exit; done; done").ok();
    let [samples, listed, events] = ["samples", "processes", "events"].map(|table| {
        let found = world.read_independently(format!("{table}.arrow"));
        assert_eq!(found["rows"], world.read_independently(format!("{table}.parquet"))["rows"]);
        found
    });
    assert_eq!(
        json!([samples["types"]["time"], samples["types"]["value"]]),
        json!(["timestamp[ns, tz=UTC]", "double"])
    );

    let mut series = BTreeMap::<_, Vec<_>>::new();
    for row in list(&samples["rows"]) {
        assert_eq!((&row["job"], &row["node"]), (&job["id"], &job["units"][0]["node"]));
        let key = (row["pid"].as_u64(), row["tid"].as_u64(), row["metric"].as_str().unwrap());
        series.entry(key).or_default().push((row["time"].as_i64().unwrap(), number(&row["value"])));
    }
    for ((.., metric), samples) in &series {
        assert!(samples.is_sorted_by(|a, b| a.0 <= b.0), "{metric}");
        assert!(*metric != "cpu_s" || samples.is_sorted_by(|a, b| a.1 <= b.1));
    }
    let last_cpu = |pid| series[&(pid, None, "cpu_s")].last().unwrap().1;
    assert_eq!(last_cpu(None), number(&job["totals"]["cpu_s"]));
    assert!(
        series[&(None, None, "cpu_s")].is_sorted_by(|a, b| a.0 < b.0),
        "no sample of the unit comes twice"
    );
    let known = named(processes(&job), "known");
    assert_eq!(last_cpu(known["pid"].as_u64()), number(&known["cpu_s"]));
    let metrics = |pid: Option<u64>| {
        series.keys().filter(|key| key.0 == pid).map(|key| key.2).collect::<BTreeSet<_>>()
    };
    let of_node = ["node_cpu_busy_s", "node_memory_used_bytes", "node_load", "memory_bytes"];
    assert!(metrics(None).is_superset(&of_node.into()), "{:?}", metrics(None));
    let of_process = [
        "state",
        "user_s",
        "system_s",
        "rss_bytes",
        "pss_bytes",
        "read_bytes",
        "minor_faults",
        "voluntary_switches",
        "cpu_wait_s",
    ];
    assert!(metrics(known["pid"].as_u64()).is_superset(&of_process.into()));
    assert_eq!(series.keys().filter(|key| key.1.is_some() && key.2 == "cpu_s").count(), 3);

    assert_eq!(list(&listed["rows"]).len(), processes(&job).len());
    let row = named(list(&listed["rows"]), "known");
    ["pid", "ppid", "parent", "command", "cpu_s", "exit_code", "peak_memory_bytes"]
        .iter()
        .for_each(|field| assert_eq!(row[field], known[field], "{field}"));

    let kinds: Vec<_> = list(&events["rows"]).iter().map(|row| &row["kind"]).collect();
    assert_eq!(kinds, ["job_created", "unit_started", "unit_ended"]);
    assert_eq!(
        serde_json::from_str::<Value>(events["rows"][2]["details"].as_str().unwrap()).unwrap()["totals"],
        job["totals"]
    );
}

fn a_running_job_and_several_jobs_can_be_exported(world: World) {
    let first = world.run("--name first --tag both true");
    world.run("--name other true");
    let running = world.hold(&format!("xjob run --name second --tag both sh -c '{HOLD}'"));
    let second = world.last_when("a sample", |job| processes(job)[0]["rss_bytes"].is_number());
    world
        .sh("xjob trace first second first -o named.prv && xjob trace --tag both -o tagged.arrow")
        .ok();
    let trace = Trace::checked(&world, "named");
    assert_eq!(
        trace.names["APPL"],
        [&first, &second].map(|job| format!(
            "{} {}",
            job["name"].as_str().unwrap(),
            job["id"].as_str().unwrap()
        ))
    );
    assert_eq!(
        trace.values([2, 1, 1], "Process id"),
        [second["units"][0]["pid"].as_i64().unwrap()]
    );
    assert!(trace.seconds_in([2, 1, 1], NOT_CREATED) > 0.0);
    let table = world.read_independently("tagged.arrow");
    let jobs: BTreeSet<_> = list(&table["rows"]).iter().map(|row| row["job"].as_str()).collect();
    assert_eq!(jobs, [first["id"].as_str(), second["id"].as_str()].into());
    drop(running);
}

on_every_log!(tables_agree_with_show, a_running_job_and_several_jobs_can_be_exported);

fn paraver_shows_tasks_threads_states_counters_and_forks(world: World) {
    let job = world
        .run("--interval 50ms sh -c 'sleep 0.5; known threads 2 300; traps thread-forks; true'");
    world.sh("xjob trace -o t.prv").ok();
    let trace = Trace::checked(&world, "t");
    assert_eq!(trace.applications, [[1, 1, 3, 2, 1]]);
    let [shell, sleep, known, worker] = [[1, 1, 1], [1, 2, 1], [1, 3, 1], [1, 3, 2]];
    assert_eq!(
        trace.forks,
        [(shell, sleep), (shell, known), (shell, [1, 4, 1]), ([1, 4, 2], [1, 5, 1])]
    );
    assert!(trace.seconds_in(sleep, SLEEPING) > 0.4 && trace.seconds_in(known, NOT_CREATED) >= 0.5);
    assert!(trace.seconds_in(worker, RUNNING) > 0.25 && trace.seconds_in(known, RUNNING) < 0.2);
    let cpu = number(&named(processes(&job), "known")["cpu_s"]) * 1e6;
    assert_within(
        &json!(trace.values(known, "Process cpu (microseconds)").last()),
        cpu - 2.0..cpu + 2.0,
    );
    assert_eq!(
        trace.events[&(sleep, "Process rss_bytes".into())].last().unwrap()[1],
        0,
        "a gauge ends with its process"
    );
    assert_eq!(trace.values(shell, "Unit processes").last(), Some(&5));
}

fn past_65535_rows_those_of_ended_processes_are_reused(world: World) {
    // An unoptimized supervisor only just keeps up with four workers that have its own priority.
    let job = world.json("$RUN --quiet nice traps parallel-storm 16500 && xjob trace -o t.prv && xjob ps last --level job --json");
    assert_eq!(
        json!([job[0]["totals"]["processes"], job[0]["tracking"]]),
        json!([66_005, "exact"])
    );
    let trace = Trace::checked(&world, "t");
    let lives: usize = trace.states.keys().map(|&row| trace.values(row, "Process id").len()).sum();
    assert_eq!((lives, trace.forks.len()), (66_005, 66_004));
}

for_each!([User Ptrace] [Embedded]: paraver_shows_tasks_threads_states_counters_and_forks);
for_each!([User] [Embedded]: past_65535_rows_those_of_ended_processes_are_reused);

#[test]
fn a_plain_messagepack_reader_finds_the_documented_layout() {
    let world = World::new(Log::Embedded);
    let message = world
        .read_independently(repository().join("schemas/tests/golden/v1-process_samples.msgpack"));
    let time = 1_800_000_000_000_000_000_i64;
    assert_eq!(list(&message)[..6], *list(&json!([1, "0123456789ab", 2, 77, 3, time])));
    let body = &message[6]["process_samples"];
    assert_eq!(body["processes"][0]["exit"], json!({"code": 0}));
    assert_eq!(
        body["samples"],
        json!([[time, 2, 3, {"1": 1000}], [time, 2, 0, {"1": 1020, "14": 4096}]])
    );
}
