//! Values from programs that cannot be changed, from trees that are running already, and from GPUs.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::world::{
    HOLD, Log, MIB, PROGRAMS, World, assert_within, column, for_each, named, on_every_log,
    processes,
};

#[test]
fn output_is_matched_and_passed_on_unchanged() {
    let world = World::new(Log::Embedded);
    let script = r"printf 'epoch 1 loss=0.5\r\n\377noise\n'; echo epoch 2 loss=nan >&2; seq 50000; printf 'epoch 3 loss=1e-3'";
    std::fs::write(world.path("job"), script).unwrap();
    world.sh(r"xjob run --match 'epoch (?<epoch>\d+) loss=(?<loss>\S+)' sh job 2>err >out && sh job 2>/dev/null | cmp - out").ok();
    assert!(
        world.read("err").starts_with("epoch 2 loss=nan\n")
            && world.read("err").contains("loss: the value is NaN")
    );
    assert_eq!(
        (column(&world.samples("loss"), "value"), world.samples("epoch").len()),
        (json!([0.5, 0.001]), 3)
    );
    world
        .sh(r"sh job >plain 2>&1; xjob run --quiet --match '^(?<n>5)$' sh job 2>&1 | cmp - plain")
        .ok();
}

#[test]
fn a_file_is_matched_from_where_it_stood_and_again_when_replaced() {
    let world = World::new(Log::Embedded);
    let script = r#"echo r=2 >>log; xjob watch "r == 2" --once >/dev/null; printf "\357\273\277r=3\r\n" >new; mv new log"#;
    world.sh("echo r=1 >log").ok();
    world.run(&format!("--match '^r=(?<r>.*)$' --match-file log sh -c '{script}'"));
    assert_eq!(column(&world.samples("r"), "value"), json!([2.0, 3.0]));
}

#[test]
fn a_real_statsd_client_is_heard() {
    let world = World::new(Log::Embedded);
    let program = r#"
import os, statsd
host, port = os.environ["XJOB_STATSD"].split(":")
assert host == "127.0.0.1"
client = statsd.StatsClient(host, int(port), prefix="app")
client.gauge("level", -4)
client.gauge("level", 1, delta=True)
client.set("users", "someone")
with client.pipeline() as batch:
    for value in range(1, 101):
        batch.incr("steps", 2)
        batch.timing("wait", value)
"#;
    std::fs::write(world.path("program.py"), program).unwrap();
    assert!(
        world
            .sh(r#"xjob run --statsd 0 "$PYTHON" program.py"#)
            .ok()
            .err
            .contains("1 value was not taken: a StatsD line")
    );
    let metrics = &world.last()["metrics"];
    assert_eq!(
        json!([
            metrics["app.level"]["value"],
            metrics["app.steps"]["value"],
            metrics["app.wait"]["count"],
            metrics["app.wait"]["unit"]
        ]),
        json!([-3, 200, 100, "ms"])
    );
    assert_eq!(world.sh("xjob run sh -c 'echo ${XJOB_STATSD-off}'").out, "off\n");
}

fn a_running_tree_is_adopted_and_outlives_its_monitor(world: World) {
    let tree = world.hold(&format!("sh -c 'sleep 600 & {HOLD}; known threads 1 400; kill $!'"));
    let monitor = || {
        let started = world.start(&format!(
            "xjob monitor --pid {} --interval 20ms --on 'processes > 2'",
            tree.pid
        ));
        world.last_when("the tree", |job| {
            job["state"] == "running" && job["totals"]["processes"] == 2
        });
        started
    };
    let first = monitor();
    first.signal(Signal::SIGINT);
    assert!(first.finish().ok().err.contains("left behind: sh"));
    let second = monitor();
    tree.finish().ok();
    second.finish().ok();
    let job = world.last();
    assert_eq!(
        json!([job["state"], job["exit_code"], job["tracking"], column(processes(&job), "name")]),
        json!(["done", null, "sampled", ["sh", "sleep", "known"]])
    );
    assert_within(&job["totals"]["cpu_s"], 0.2..0.6);
    assert_eq!(world.events("rule_fired").len(), 1);
    world.sh("xjob monitor --pid 2147483647").says(1, "no running process");
}

on_every_log!(a_running_tree_is_adopted_and_outlives_its_monitor);

fn gpus_are_read_through_nvml(world: World) {
    let held = world.hold(&format!("env XJOB_NVML={} $RUN --interval 20ms sh -c 'sleep 600 & echo $! >on-gpu; {HOLD}; kill $!; wait'", PROGRAMS.join("nvml.so").display()));
    let job = world.last_when("a reading", |job| {
        job["now"]["gpu_use"] == 0.75
            && processes(job).len() == 2
            && !processes(job)[1]["gpu_memory_bytes"].is_null()
    });
    assert_eq!(
        json!([
            job["now"]["gpu_memory_bytes"],
            job["now"]["gpu_power_watts"],
            named(processes(&job), "sleep")["gpu_memory_bytes"]
        ]),
        json!([512 << 20, 120.5, 512 << 20])
    );
    assert_within(
        &world.json("xjob watch 'gpu_memory_bytes > 500MiB' --once --json")["value"],
        512.0 * MIB..=512.0 * MIB,
    );
    held.finish().ok();
    let said = world.sh("XJOB_NVML=/no/such.so $RUN --interval 10ms sleep 0.2").ok().err;
    assert!(world.samples("gpu_use").is_empty(), "{said}");
}

for_each!([User PerfDenied] [Embedded]: gpus_are_read_through_nvml);
