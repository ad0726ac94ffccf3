//! The ways in which Linux misleads a monitor.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::world::{
    HOLD, Log, MIB, PROGRAMS, Who, World, assert_within, for_each, list, named, number, processes,
    wait_for,
};

fn has_memory(job: &Value, index: usize, mib: f64) -> bool {
    processes(job).get(index).and_then(|process| process["rss_bytes"].as_f64()) > Some(mib * MIB)
}

fn a_process_lives_on_after_its_main_thread(world: World) {
    let held = world.hold("$RUN --quiet --interval 50ms traps main-exits");
    let job = world.last_when("its memory", |job| {
        has_memory(job, 0, 64.0) && processes(job)[0]["state"] == "sleeping"
    });
    assert_within(&job["now"]["memory_bytes"], 64.0 * MIB..70.0 * MIB);
    let threads = world.json("xjob ps last --level thread --json");
    assert_within(&named(list(&processes(&threads[0])[0]["threads"]), "worker")["cpu_s"], 0.04..);
    assert_eq!(held.finish().code, Some(7));
    assert_eq!(processes(&world.last())[0]["exit_code"], 7);
}

fn the_child_of_a_worker_thread_is_found(world: World) {
    let _held = world.hold("$RUN --interval 50ms traps thread-forks");
    let job = world.last_when("the child", |job| {
        processes(job).get(1).is_some_and(|child| child["name"] == "of-worker")
    });
    assert_eq!(
        (&processes(&job)[1]["ppid"], &processes(&job)[1]["parent"]),
        (&processes(&job)[0]["pid"], &json!(1))
    );
}

fn an_exec_by_a_worker_thread_is_one_process_that_ends(world: World) {
    assert_eq!(world.sh("$RUN sh -c 'traps thread-execs; exit $?'").code, Some(5));
    let job = world.last();
    assert_eq!(job["units"][0]["left_behind"], json!([]));
    if world.who != Who::PerfDenied {
        assert_eq!(
            json!([job["tracking"], job["totals"]["processes"], job["totals"]["threads"]]),
            json!(["exact", 2, 3])
        );
        assert_eq!(
            json!([processes(&job)[1]["name"], processes(&job)[1]["state"]]),
            json!(["sh", "ended"])
        );
        assert_eq!(
            processes(&job)[1]["exit_code"],
            if world.who == Who::User { json!(null) } else { json!(5) }
        );
    }
}

fn what_an_undumpable_process_hides_is_null_and_the_rest_is_counted(world: World) {
    let _held = world.hold("$RUN --interval 50ms traps undumpable");
    let job = world.last_when("its memory", |job| {
        has_memory(job, 1, 64.0) && processes(job)[1]["state"] == "sleeping"
    });
    let child = &processes(&job)[1];
    assert_within(&child["cpu_s"], 0.04..);
    assert_eq!(
        [&child["pss_bytes"], &child["written_bytes"]].map(Value::is_null),
        [world.who != Who::Root; 2],
        "{child}"
    );
    assert_within(&job["totals"]["peak_memory_bytes"], 64.0 * MIB..70.0 * MIB);
}

fn the_supervisors_own_size_is_not_the_jobs_peak(world: World) {
    let peak = &world.run("true")["totals"]["peak_memory_bytes"];
    assert!(
        peak.as_f64() < Some(2.0 * MIB)
            && (peak.is_number() || matches!(world.who, Who::User | Who::PerfDenied)),
        "{peak}"
    );
}

fn the_totals_of_an_orphan_that_no_sample_saw_are_counted(world: World) {
    let job = world.run(
        "--interval 1h --leftover wait sh -c '(sleep 0.2; exec head -c 8M /dev/zero >/dev/null) &'",
    );
    assert_within(&job["totals"]["written_bytes"], 8.0 * MIB..8.1 * MIB);
}

for_each!([Root User PerfDenied Ptrace] [Embedded]:
    a_process_lives_on_after_its_main_thread,
    the_child_of_a_worker_thread_is_found,
    an_exec_by_a_worker_thread_is_one_process_that_ends,
    what_an_undumpable_process_hides_is_null_and_the_rest_is_counted,
    the_supervisors_own_size_is_not_the_jobs_peak,
    the_totals_of_an_orphan_that_no_sample_saw_are_counted,
);

fn memory_that_is_borrowed_or_page_cache_is_not_counted(world: World) {
    let sampled_twice = |job: &Value, index: usize| {
        processes(job).get(index).is_some_and(|process| process["cores"] == 0.0)
    };
    let held = world.hold("$RUN --interval 50ms traps vfork 64");
    let job = world.last_when("the child", |job| sampled_twice(job, 1));
    assert_within(&job["totals"]["peak_memory_bytes"], 64.0 * MIB..70.0 * MIB);
    held.finish().ok();

    world.sh("head -c 64M /dev/zero >file").ok();
    let _held = world.hold("$RUN --interval 50ms traps page-cache file");
    let job =
        world.last_when("its memory", |job| sampled_twice(job, 0) && has_memory(job, 0, 64.0));
    assert_within(&job["now"]["memory_bytes"], ..2.0 * MIB);
}

fn counts_land_on_the_right_counter_and_process(world: World) {
    let job = world.run("--process-counters traps faults 500");
    assert_within(&job["totals"]["page_faults"], 10_000.0..12_000.0);
    assert_within(&job["totals"]["minor_faults"], 10_000.0..12_000.0);
    assert_within(&job["totals"]["voluntary_switches"], 20.0..);
    assert_within(&processes(&job)[0]["page_faults"], 1.0..500.0);
    assert_eq!(processes(&job).len(), 21);
    processes(&job)[1..]
        .iter()
        .for_each(|child| assert_within(&child["page_faults"], 500.0..600.0));

    let job = world.run("traps faults 500");
    assert_within(&job["totals"]["page_faults"], 10_000.0..12_000.0);
    assert!(
        processes(&job)
            .iter()
            .all(|process| process["page_faults"].is_null() && process["task_clock_s"].is_null())
    );
}

fn the_task_clock_goes_on_after_an_idle_stretch(world: World) {
    let job = "sh -c 'echo ready; read line; known storm 1 200; exec sleep 1h'";
    let mut held = world.hold(&format!("xjob run --interval 10ms {job}"));
    world.last_when("a rest", |job| number(&job["totals"]["wall_s"]) > 0.5);
    held.close_input();
    let job =
        world.last_when("the work", |job| job["totals"]["task_clock_s"].as_f64() > Some(0.19));
    assert_eq!(job["state"], "running");
}

fn the_task_clock_counts_work_on_any_cpu(world: World) {
    let last_cpu = std::thread::available_parallelism().unwrap().get() - 1;
    for flags in ["", "--process-counters"] {
        let job = world.run(&format!("{flags} taskset -c {last_cpu} known storm 20 30"));
        assert_within(&job["totals"]["task_clock_s"], 0.59..number(&job["totals"]["cpu_s"]) * 1.2);
    }
}

fn forks_on_every_cpu_at_once_are_all_seen(world: World) {
    let job = world.run("traps parallel-storm 1500");
    assert_eq!(
        json!([job["tracking"], job["lost_events"], processes(&job).len()]),
        json!(["exact", 0, 6005])
    );
    assert!(
        processes(&job)
            .iter()
            .all(|process| process["state"] == "ended" && number(&process["cpu_s"]) > 0.0)
    );
}

/// Each round has four parents that may fork and end between a sample's reading of the records
/// and its reading of `/proc`.
fn the_last_forks_of_a_parent_that_ends_during_a_sample_are_seen(world: World) {
    let rounds = "for round in $(seq 300); do traps parallel-storm 8; done";
    world.sh(&format!("$RUN --interval 10ms sh -c '{rounds}'")).ok();
    let job = world.last();
    assert_eq!(
        json!([job["tracking"], job["totals"]["processes"]]),
        json!(["exact", 2 + 300 * (1 + 4 + 4 * 8)])
    );
}

fn records_that_the_kernel_drops_are_owned_up_to(world: World) {
    let mut held =
        world.hold(&format!("$RUN sh -c '{HOLD}; traps parallel-storm 5000; echo over'"));
    held.signal(Signal::SIGSTOP);
    held.close_input();
    assert_eq!(held.line(), "over");
    held.signal(Signal::SIGCONT);
    assert!(held.finish().ok().err.contains("the kernel dropped records"));
    let job = world.last();
    assert_eq!(json!([job["tracking"], job["units"][0]["left_behind"]]), json!(["sampled", []]));
    assert_within(&job["lost_events"], 1.0..);
    assert_within(&job["totals"]["unattributed_cpu_s"], 0.1..);
}

for_each!([Root User] [Embedded]:
    memory_that_is_borrowed_or_page_cache_is_not_counted,
    counts_land_on_the_right_counter_and_process,
    the_task_clock_counts_work_on_any_cpu,
    the_task_clock_goes_on_after_an_idle_stretch,
    records_that_the_kernel_drops_are_owned_up_to,
);
for_each!([Root User Ptrace] [Embedded]:
    forks_on_every_cpu_at_once_are_all_seen,
    the_last_forks_of_a_parent_that_ends_during_a_sample_are_seen,
);

fn a_set_uid_exec_makes_perf_tracking_sampled(world: World) {
    let Some(root) = World::of(Who::Root, Log::Embedded) else { return };
    // Owned by the account `daemon`, which has no rights worth taking.
    root.sh("install -o 1 -m 4755 $(command -v known) raised").ok();
    let raised = root.path("raised").display().to_string();
    for command in [
        format!("{raised} storm 20 30"),
        format!("sh -c '{raised} storm 20 30; true'"),
        format!("{raised} storm 0 0"),
    ] {
        let job = world.run(&command);
        assert_eq!(named(processes(&job), "raised")["state"], "ended");
        assert_eq!(
            job["tracking"],
            if world.who == Who::Root { "exact" } else { "sampled" },
            "{command}"
        );
        assert_eq!(job["caveats"].to_string().contains("set-uid"), world.who == Who::User);
        assert_within(
            &job["totals"]["cpu_s"],
            if command.contains("20 30") { 0.6.. } else { 0.0.. },
        );
    }
}

for_each!([Root User] [Embedded]: a_set_uid_exec_makes_perf_tracking_sampled);

/// Choosing a pid takes root. In a pid namespace root has no connector, and so uses perf.
#[test]
fn a_reused_pid_is_another_process_under_every_tracker() {
    let Some(world) = World::of(Who::Root, Log::Embedded) else { return };
    let namespace = "unshare --pid --fork --mount-proc";
    for (prefix, tracker, sources) in [
        ("", "auto", "connector"),
        (namespace, "auto", "perf"),
        (namespace, "ptrace", "ptrace"),
        (namespace, "poll", "proc"),
    ] {
        world
            .sh(&format!("{prefix} xjob run --interval 20ms --tracker {tracker} traps reuse 200"))
            .ok();
        let job = world.last();
        let holders = &processes(&job)[1..];
        assert_eq!(
            json!([job["units"][0]["sources"][0], holders.len(), job["caveats"]]),
            json!([sources, 3, []])
        );
        for (index, holder) in (1..).zip(holders) {
            assert_eq!(
                json!([holder["pid"], holder["name"]]),
                json!([holders[0]["pid"], format!("holder{index}")]),
                "{sources}"
            );
            assert_within(&holder["cpu_s"], 0.2 * index as f64 - 0.15..0.2 * index as f64 + 0.15);
            assert!(holder["exit_code"] == index || ["perf", "proc"].contains(&sources));
        }
    }
}

#[test]
fn a_step_of_the_wall_clock_does_not_show() {
    let world = World::new(Log::Embedded);
    let stepping = format!(
        "env LD_PRELOAD={}/clock_step.so CLOCK_STEP={}",
        PROGRAMS.display(),
        world.path("step").display()
    );
    let clocks = world
        .sh(&format!(
            "{stepping} xjob run --interval 50ms sh -c 'date +%s; : >step; sleep 0.3; date +%s'"
        ))
        .ok()
        .out;
    let clocks: Vec<i64> = clocks.lines().map(|line| line.parse().unwrap()).collect();
    assert!(clocks[1] < clocks[0] - 3500, "the clock did step");
    let job = world.last();
    assert_within(&job["totals"]["wall_s"], 0.3..90.0);
    let (started, ended) = (job["started"].as_str().unwrap(), job["ended"].as_str().unwrap());
    assert!(
        processes(&job)
            .iter()
            .all(|process| (started..=ended).contains(&process["ended"].as_str().unwrap())),
        "{job}"
    );
}

#[test]
fn a_time_namespace_does_not_shift_the_kernels_records() {
    let Some(world) = World::of(Who::Root, Log::Embedded) else { return };
    world.sh("unshare --time --fork --monotonic 86400 --boottime 5000 xjob run sh -c 'sleep 0.1; sleep 0.1'").ok();
    let job = world.last();
    let (sleep, ended) = (&processes(&job)[2], job["ended"].as_str());
    assert!(
        job["started"].as_str() < sleep["started"].as_str()
            && sleep["started"].as_str() < sleep["ended"].as_str()
            && sleep["ended"].as_str() <= ended,
        "{job}"
    );
}

#[test]
fn checkpoints_give_the_same_live_view_as_the_whole_log() {
    let world = World::new(Log::Embedded);
    let _held = world
        .hold(&format!("xjob run --interval 50ms sh -c 'sleep 600 & known storm 3000 0; {HOLD}'"));
    let alive = |job: &Value| {
        processes(job)
            .iter()
            .filter(|process| process["state"] != "ended")
            .cloned()
            .collect::<Vec<_>>()
    };
    wait_for("the two views to agree", || {
        let (whole, live) = (world.last(), world.json("xjob ps last --json"));
        (alive(&whole).len() == 2
            && alive(&whole) == processes(&live[0])
            && whole["programs"] == live[0]["programs"])
            .then_some(())
    });
}
