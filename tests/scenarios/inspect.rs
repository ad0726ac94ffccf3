//! Looking at jobs: `ps`, `show`, `events` and `doctor`.

use std::fs;

use serde_json::{Value, json};

use crate::world::{
    HOLD, Log, Who, World, assert_within, for_each, list, named, on_every_log, processes,
};

fn names(jobs: &Value) -> Vec<&str> {
    list(jobs).iter().map(|job| job["name"].as_str().unwrap()).collect()
}

fn a_second_terminal_sees_the_processes_of_a_running_job(world: World) {
    assert_eq!(world.json("xjob ps --json"), json!([]));
    world.run("--name earlier --tag a true");
    let held = world.hold(&format!("xjob run --name busy --tag a --tag b --interval 50ms sh -c 'known threads 1 600000 & {HOLD}; kill $!'"));
    let job = world.last_when("a rate", |job| {
        processes(job).get(1).is_some_and(|known| known["cpu_s"].as_f64() > Some(0.2))
    });
    let known = named(processes(&job), "known");
    assert_eq!(
        json!([known["state"], known["command"], known["live_threads"]]),
        json!(["running", ["known", "threads", "1", "600000"], 2])
    );
    assert_within(&known["cores"], 0.01..1.5);

    let running = world.json("xjob ps --json");
    assert_eq!((names(&running), running[0].get("units")), (vec!["busy"], None));
    assert_eq!(
        json!([running[0]["state"], running[0]["ended"], running[0]["now"]["live_processes"]]),
        json!(["running", null, 2])
    );
    assert_within(&running[0]["now"]["cores"], 0.01..1.5);
    assert_eq!(names(&world.json("xjob ps --all --tag a --json")), ["earlier", "busy"]);
    assert_eq!(names(&world.json("xjob ps --all --tag a --tag b --json")), ["busy"]);

    let lines = |level: &str| {
        world
            .sh(&format!("xjob ps --level {level}"))
            .ok()
            .out
            .lines()
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert!(lines("job")[1].starts_with(job["id"].as_str().unwrap()));
    let tree = lines("process");
    assert_eq!(
        tree[3].find("known threads 1 600000"),
        tree[1].find("COMMAND").map(|column| column + 2),
        "{tree:?}"
    );
    assert_eq!((tree.len(), lines("thread").len(), lines("kernel").len()), (4, 5, 6));
    held.finish().ok();
    assert_eq!(world.json("xjob ps --json"), json!([]));
}

fn a_job_is_found_by_id_prefix_name_or_from_inside(world: World) {
    world.sh("xjob show").says(1, "there are no jobs yet");
    let ids: Vec<_> = ["one", "two", "one"]
        .map(|name| world.run(&format!("--name {name} true"))["id"].as_str().unwrap().to_owned())
        .into();
    for (name, index) in [(&ids[0][..], 0), (&ids[1][..7], 1), ("one", 2), ("last", 2), ("", 2)] {
        assert_eq!(world.json(&format!("xjob show {name} --json"))["id"], ids[index], "{name}");
    }
    let inside =
        world.json("xjob run --quiet --name outer sh -c 'xjob run --quiet true; xjob show --json'");
    assert_eq!(json!([inside["name"], inside["state"]]), json!(["outer", "running"]));
    for command in ["show", "ps", "events", "trace -o t.prv"] {
        world
            .sh(&format!("xjob {command} 'no%such'"))
            .says(1, "no job has the id or name \"no%such\"");
    }
}

fn following_gives_every_event_and_ends_with_the_job(world: World) {
    let held = world.hold(&format!("xjob run sh -c '{HOLD}; exit 3'"));
    let mut follower = world.start("xjob events --follow --json");
    let mut next = || serde_json::from_str::<Value>(&follower.line()).unwrap();
    assert_eq!([&next()["kind"], &next()["kind"]], ["job_created", "unit_started"]);
    held.finish();
    let (ended, job) = (next(), world.last());
    assert_eq!(
        json!([ended["kind"], ended["exit_code"], ended["job"], ended["time"]]),
        json!(["unit_ended", 3, job["id"], job["ended"]])
    );
    assert_eq!(follower.finish().ok().out, "");
    assert_eq!(world.sh("xjob events --follow").ok().out.lines().count(), 3);
}

fn snapshots_are_a_cache_that_can_be_lost_or_damaged(world: World) {
    for turn in 0..3 {
        world.sh(&format!("xjob run --name job{turn} sh -c 'exit {turn}'; xjob ps"));
    }
    let before = world.json("xjob ps --all --json");
    assert_eq!(names(&before), ["job0", "job1", "job2"]);
    let files = world.sh("find home -name 'snapshots-*.db*'").ok().out;
    assert!(files.lines().count() > 0);
    files.lines().for_each(|file| fs::write(world.path(file), "not a database").unwrap());
    assert_eq!(world.json("xjob ps --all --json"), before);
    files.lines().for_each(|file| fs::remove_file(world.path(file)).unwrap());
    assert_eq!(world.json("xjob ps --all --json"), before);
}

for_each!([PerfDenied] [Embedded JetStream]: snapshots_are_a_cache_that_can_be_lost_or_damaged);
on_every_log!(
    a_second_terminal_sees_the_processes_of_a_running_job,
    a_job_is_found_by_id_prefix_name_or_from_inside,
    following_gives_every_event_and_ends_with_the_job,
);

#[test]
fn listing_reads_only_the_events_since_the_snapshots() {
    let world = World::new(Log::Embedded);
    world.run("--name old true");
    let log = world.sh("find home -name log.db").ok().out;
    rusqlite::Connection::open(world.path(log.trim()))
        .unwrap()
        .execute("UPDATE events SET payload = x'c1'", [])
        .unwrap();
    world.run("--name new true");
    assert_eq!(names(&world.json("xjob ps --all --json")), ["old", "new"]);
}

#[test]
fn snapshots_do_not_outlive_their_log() {
    let mut world = World::new(Log::JetStream);
    world.run("--name old true");
    world.nats.as_mut().unwrap().wipe();
    world.sh("xjob run --name a true && xjob run --name b true").ok();
    assert_eq!(names(&world.json("xjob ps --all --json")), ["a", "b"]);
}

#[test]
fn a_prefix_of_several_ids_is_refused() {
    let world = World::new(Log::Embedded);
    world.sh("for turn in $(seq 33); do xjob run --quiet true; done").ok();
    let jobs = world.json("xjob ps --all --json");
    let mut initials: Vec<_> =
        list(&jobs).iter().map(|job| &job["id"].as_str().unwrap()[..1]).collect();
    initials.sort();
    let shared =
        initials.windows(2).find(|pair| pair[0] == pair[1]).expect("ids have 32 digits")[0];
    world.sh(&format!("xjob show {shared}")).says(1, "is the start of several job ids");
}

fn the_doctor_says_what_a_run_gets(world: World) {
    let (report, text) = (world.json("xjob doctor --json"), world.sh("xjob doctor").ok().out);
    assert_eq!(report["tracking"], world.run("true")["tracking"]);
    let check = |name| named(list(&report["checks"]), name);
    assert_eq!(check("connector and taskstats")["ok"], world.who == Who::Root);
    assert_eq!([&check("ptrace")["ok"], &check("log")["ok"]], [true, true]);
    if world.who == Who::PerfDenied {
        assert!(
            ["tracking: sampled", "perf_event_paranoid", "seccomp", "--tracker ptrace"]
                .iter()
                .all(|words| text.contains(words)),
            "{text}"
        );
    }
}

for_each!([Root User PerfDenied] [Embedded JetStream Server]: the_doctor_says_what_a_run_gets);

fn a_real_build_is_summed_up(world: World) {
    let rules = "all: a.o b.o c.o d.o\n%.o: %.c\n\tcc -O2 -c $<\n";
    fs::write(world.path("Makefile"), rules).unwrap();
    ["a", "b", "c", "d"].iter().for_each(|name| {
        fs::write(world.path(&format!("{name}.c")), include_str!("../workloads/known.c")).unwrap()
    });
    let summary = world.sh("$RUN -- make -j2").ok().err;
    let job = world.last();
    assert_eq!(
        json!([job["name"], job["programs"][0]["name"], job["programs"][0]["processes"]]),
        json!(["make", "cc1", 4])
    );
    assert_eq!(processes(&job).iter().filter(|process| process["name"] == "as").count(), 4);
    let labels: Vec<_> =
        summary.lines().map(|line| line.split_whitespace().next().unwrap()).collect();
    assert_eq!(labels, ["xjob:", "time", "memory", "I/O", "processes", "costliest"], "{summary}");
    assert!(
        summary.contains("13; tracking: exact") && summary.contains("costliest  cc1 "),
        "{summary}"
    );
}

for_each!([Root User Ptrace] [Embedded JetStream Server]: a_real_build_is_summed_up);

#[test]
fn ended_processes_show_their_wall_time_and_no_folder() {
    let world = World::new(Log::Embedded);
    world.run("/bin/sleep 1");
    let shown = world.sh("xjob ps last").ok().out;
    let rows: Vec<Vec<_>> = shown.lines().map(|line| line.split_whitespace().collect()).collect();
    let [.., head, row] = &rows[..] else { panic!("{shown}") };
    assert_eq!(head[..5], ["PID", "STATE", "WALL", "CPU", "PEAK"]);
    assert!(row[3].trim_end_matches('s').parse::<f64>().unwrap() >= 1.0, "{shown}");
    assert_eq!(row[row.len() - 2..], ["sleep", "1"]);
}
