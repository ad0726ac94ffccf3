//! The SDKs: every example, and what a push survives.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::world::{
    Log, World, assert_within, column, for_each, list, number, on_every_log, processes, wait_for,
};

/// How many values were refused for a cause that has these words.
fn refused(job: &Value, words: &str) -> f64 {
    job["refused"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(cause, _)| cause.contains(words))
        .map(|(_, count)| number(count))
        .sum()
}

fn regions(world: &World) -> Vec<Value> {
    world.sh("xjob trace last --table regions -o regions.parquet").ok();
    list(&world.read_independently("regions.parquet")["rows"]).to_vec()
}

fn every_example_pushes_in_a_job_and_does_nothing_outside(world: World) {
    world.sh(r#"cc -Wall -Werror -I"$SOURCE/sdk/c/include" "$SOURCE/examples/push.c" "$BUILT/libxjob.a" -lpthread -ldl -lm -o c &&
        c++ -I"$SOURCE/sdk/c/include" -x c++ "$SOURCE/examples/push.c" -L"$BUILT" -Wl,-rpath,"$BUILT" -lxjob -o shared &&
        gfortran "$SOURCE/sdk/c/xjob.f90" "$SOURCE/examples/push.f90" "$BUILT/libxjob.a" -lpthread -ldl -o fortran"#).ok();
    for program in [
        "./c",
        "./shared",
        "./fortran",
        r#""$BUILT/push""#,
        r#""$PYTHON" "$SOURCE/examples/push.py""#,
        r#"sh "$SOURCE/examples/push.sh""#,
    ] {
        let steps = &world.run(program)["metrics"]["steps"];
        assert_eq!(json!([steps["type"], steps["value"]]), json!(["counter", 3]), "{program}");
        assert_eq!(column(&world.samples("loss"), "value"), json!([1.0, 0.5, 0.25]), "{program}");
        let outside = world.sh(program).ok();
        if !program.ends_with(".sh\"") {
            assert_eq!(
                column(&regions(&world), "name"),
                json!(["epoch", "epoch", "epoch"]),
                "{program}"
            );
            assert_eq!(
                (steps["description"].as_str(), outside.out + &outside.err),
                (Some("Batches done"), String::new())
            );
        }
    }
    world.run(r#""$BUILT/spans""#);
    let lengths: Vec<_> = regions(&world)
        .iter()
        .map(|region| number(&region["ended"]) - number(&region["started"]))
        .collect();
    assert!(lengths.len() == 3 && lengths.iter().all(|&length| length >= 1e7), "{lengths:?}");
}

on_every_log!(every_example_pushes_in_a_job_and_does_nothing_outside);

fn values_outlive_a_kill_and_a_segfault(world: World) {
    for signal in [libc::SIGKILL, libc::SIGSEGV] {
        assert_eq!(
            world.sh(&format!("$RUN --quiet sh -c 'pusher die {signal}; exit $?'")).code,
            Some(128 + signal)
        );
        assert_eq!(
            column(&world.samples("x"), "value"),
            Value::from_iter((1..=1000).map(f64::from))
        );
        assert_eq!(column(&regions(&world), "name"), json!(["open"]));
    }
}

fn threads_and_forks_add_up(world: World) {
    let job = world.run("pusher crowd");
    let latency = &job["metrics"]["latency"];
    assert_eq!(
        json!([job["metrics"]["steps"]["value"], latency["count"], job["refused"]]),
        json!([16_000, 16_000, {}])
    );
    assert_within(&latency["p50"], 499.0..501.0);
    assert_within(&latency["p99"], 989.0..991.0);
    assert_eq!(processes(&job).len(), 4);
    for process in processes(&job) {
        assert_eq!(
            process["metrics"],
            json!({"latency": 4000, "pid": process["pid"], "steps": 4000})
        );
    }
    let threads: std::collections::BTreeSet<_> =
        regions(&world).iter().map(|region| region["tid"].as_i64()).collect();
    assert_eq!(threads.len(), 16);
}

for_each!([Root User PerfDenied Ptrace] [Embedded]: values_outlive_a_kill_and_a_segfault, threads_and_forks_add_up);

#[test]
fn python_has_every_type_and_its_workers_push() {
    let world = World::new(Log::Embedded);
    let program = r#"
import multiprocessing, xjob

def work(steps):
    steps.add(2)

if __name__ == "__main__":
    for method in ["fork", "spawn", "forkserver"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            pool.map(work, [xjob.counter("steps")] * 50)
    xjob.flag("ready").set(True)
    xjob.integer("big").set(2**62 + 1)
    xjob.text("phase").set("é" * 1000)
    xjob.timestamp("saved").set(1893456000)
    xjob.histogram("latency", unit="ms").record(4)
    try:
        xjob.gauge("loss").set("low")
    except TypeError:
        xjob.flag("caught").set(True)
"#;
    std::fs::write(world.path("program.py"), program).unwrap();
    let job =
        world.json(r#"xjob run --quiet --leftover wait "$PYTHON" program.py && xjob show --json"#);
    assert_eq!(
        json!(
            ["steps", "ready", "big", "phase", "saved", "latency", "caught"]
                .map(|name| &job["metrics"][name]["value"])
        ),
        json!([
            300,
            true,
            (1_i64 << 62) + 1,
            "é".repeat(512),
            "2030-01-01T00:00:00.000000Z",
            4,
            true
        ])
    );
}

#[test]
fn bad_values_are_counted_with_their_cause() {
    let world = World::new(Log::Embedded);
    let said = world.sh("xjob run --quiet pusher bad").ok().err;
    assert!(said.contains("2 values were not taken: loss: the value is NaN or infinite"), "{said}");
    let job = world.last();
    let causes =
        ["NaN", "wrong type", "another type", "go back", "built-in", "128 bytes", "1,000 metrics"];
    assert_eq!(
        causes.map(|cause| refused(&job, cause)),
        [2.0, 1.0, 1.0, 1.0, 1.0, 1.0, 102.0],
        "{}",
        job["refused"]
    );
    assert_eq!(
        (&job["metrics"]["loss"]["value"], job["metrics"].as_object().unwrap().len()),
        (&json!(0.5), 1000)
    );

    let held = world.hold("xjob run --quiet pusher series");
    assert_eq!(world.sh("xjob metric get many1").ok().out, "1\n");
    wait_for("the refusals", || {
        (refused(&world.json("xjob ps last --metrics --level job --json")[0], "20,000 series")
            == 2500.0)
            .then_some(())
    });
    held.finish().ok();
}

#[test]
fn memory_that_is_overwritten_harms_no_other_process() {
    let world = World::new(Log::Embedded);
    world.sh("xjob run sh -c 'for seed in 1 2 3; do pusher scribble $seed || exit; done; pusher values after 7'").ok();
    let job = world.last();
    assert!(refused(&job, "overwritten") > 0.0);
    assert_eq!(json!([job["state"], job["metrics"]["after"]["value"]]), json!(["done", 7]));
}

#[test]
fn a_push_needs_no_system_call_and_never_waits_for_the_supervisor() {
    let world = World::new(Log::Embedded);
    let mut job = world.hold("xjob run --quiet pusher flood");
    job.signal(Signal::SIGSTOP);
    wait_for("the stop", || {
        std::fs::read_to_string(format!("/proc/{}/stat", job.pid))
            .unwrap()
            .contains(") T ")
            .then_some(())
    });
    job.close_input();
    let dropped: f64 = job.line().parse().expect("the pusher was not killed for a system call");
    job.signal(Signal::SIGCONT);
    job.finish().ok();
    let job = world.last();
    assert!(dropped > 100_000.0 && refused(&job, "faster than") == dropped);
    let [steps, loss] = ["steps", "loss"].map(|name| &job["metrics"][name]);
    assert_eq!(json!([steps["value"], loss["value"]]), json!([100_000, 100_000]));
    // Each metric's last value comes besides those that found room.
    assert_eq!(number(&steps["count"]) + number(&loss["count"]) + dropped, 200_002.0 + 2.0);
}
