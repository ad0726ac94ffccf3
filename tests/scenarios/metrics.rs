//! `xjob metric`, and how pushed metrics combine and are exported.

use serde_json::json;

use crate::paraver::Trace;
use crate::units::MPIRUN;
use crate::world::{HOLD, Log, World, assert_within, column, list, named, on_every_log, processes};

fn metrics_are_added_set_read_and_removed_from_outside(world: World) {
    let held = world.hold(&format!(
        "xjob run --name j sh -c 'xjob metric set own 1 --scope process; {HOLD}; true'"
    ));
    let (pid, get) = (&world.last()["units"][0]["pid"], |name: &str| {
        world.sh(&format!("xjob metric get {name} --job j")).ok().out
    });
    for (name, flags, value, kind) in [
        ("loss", "", "-0.25", "float"),
        ("ready", "", "true", "bool"),
        ("phase", "", "warm é up", "text"),
        ("saved", "", "2030-01-31T12:00:00.000000Z", "timestamp"),
        ("big", "--type integer", "9007199254740993", "integer"),
        ("steps", "--add", "2", "counter"),
    ] {
        world.sh(&format!("xjob metric set {name} '{value}' {flags} --job j")).ok();
        assert_eq!(
            (get(name).trim_end(), &world.json(&format!("xjob metric get {name} --json"))["type"]),
            (value, &json!(kind))
        );
    }
    world
        .sh(&format!(
            "xjob metric set own 5 --pid {pid} --job j && xjob metric set steps 3 --add --job j"
        ))
        .ok();
    assert_eq!(
        [
            get(&format!("own --pid {pid}")),
            get("steps"),
            get("live_processes --unit 0").replace('2', "1")
        ],
        ["5\n", "5\n", "1\n"]
    );

    world.sh("xjob metric add wait --type histogram --measured-in ms --description 'In the queue' && xjob metric set wait 8 --job j").ok();
    let listed = world.json("xjob metric list --json");
    let wait = named(list(&listed), "wait");
    assert_eq!(
        json!([
            wait["unit"],
            wait["description"],
            wait["count"],
            named(list(&listed), "cpu_s")["type"]
        ]),
        json!(["ms", "In the queue", 1, "counter"])
    );
    let table = world.sh("xjob ps j --metrics own,loss,threads").ok().out;
    let rows: Vec<Vec<_>> =
        table.lines().skip(1).map(|line| line.split_whitespace().take(3).collect()).collect();
    assert_eq!(rows, [["PID", "own", "loss"], ["all", "5", "-0.25"], [&pid.to_string(), "5", "-"]]);
    assert!(
        world.sh("xjob ps --metrics j").ok().out.contains("warm é up")
            && world.sh("xjob show").out.contains("loss -0.25")
    );

    for (command, code, words) in [
        ("set loss low", 1, "cannot set loss: the value is not a number"),
        ("set loss nan", 1, "NaN"),
        ("set steps 1", 1, "cannot go back"),
        ("set cpu_s 1", 1, "built-in"),
        ("set own 1 --pid 1", 1, "no process 1"),
        ("set own 1", 1, "give --pid"),
        ("set loss 1 --unit 3", 1, "no unit 3"),
        ("set 'a b' 1", 2, "a name has up to 128 bytes"),
        ("add loss --type text", 1, "another type"),
        ("remove nothing", 1, "no metric \"nothing\""),
        ("get nothing", 1, "no metric \"nothing\""),
    ] {
        world.sh(&format!("xjob metric {command} --job j")).says(code, words);
    }
    world.sh("xjob metric set loss 9").says(0, "not inside a job");
    assert_eq!(get("loss"), "-0.25\n");
    world.sh("xjob metric remove loss && xjob metric get loss").says(1, "no metric");
    held.finish().ok();
    world.sh("xjob metric set steps 1 --job j").says(1, "is not running");
    assert_eq!(
        (get("steps").as_str(), column(&world.samples("phase"), "text")),
        ("5\n", json!(["warm é up"]))
    );
}

fn counters_add_and_histograms_merge_across_units(world: World) {
    world.sh(&format!("{MPIRUN} -np 2 xjob run --job sim sh -c 'pusher crowd; xjob metric set latency 5000 --pid $$; xjob metric set rank $XJOB_UNIT'")).ok();
    let job = world.last();
    assert_eq!(
        json!([
            job["metrics"]["steps"]["value"],
            job["metrics"]["latency"]["count"],
            job["units"][1]["metrics"]["steps"]["value"]
        ]),
        json!([32_000, 32_002, 16_000])
    );
    assert_within(&job["metrics"]["latency"]["p90"], 899.0..902.0);
    assert_within(&job["metrics"]["latency"]["max"], 4995.0..5005.0);
    assert_eq!(
        world.sh("for unit in 0 1; do xjob metric get rank --unit $unit; done").ok().out,
        "0\n1\n"
    );
}

fn a_step_and_the_interval_change_while_the_job_runs(world: World) {
    let script = format!(
        "xjob metric add x --step 1; pusher values x 0 0.4 0.8 1.2 1.3 -1; {HOLD}; pusher values x 0 5 12 13"
    );
    let held = world.hold(&format!("xjob run --interval 1h --on 'x == 0.8' sh -c '{script}'"));
    world.sh("xjob metric step x 10 && xjob metric interval 10ms").ok();
    crate::world::wait_for("many samples", || {
        (world.samples("live_processes").len() > 40).then_some(())
    });
    held.finish().ok();
    // The value that was held back last is stored at the end.
    assert_eq!(column(&world.samples("x"), "value"), json!([0.0, 1.2, -1.0, 12.0, 13.0]));
    assert_eq!(
        [
            column(&world.events("rule_fired"), "value"),
            column(&world.events("interval_changed"), "interval_s")
        ],
        [json!([0.8]), json!([0.01])]
    );
}

on_every_log!(
    metrics_are_added_set_read_and_removed_from_outside,
    counters_add_and_histograms_merge_across_units,
    a_step_and_the_interval_change_while_the_job_runs
);

#[test]
fn paraver_and_perfetto_have_regions_and_pushed_metrics() {
    let world = World::new(Log::Embedded);
    let program = r#"
import xjob
with xjob.region("outer"):
    for value in [2, 0.5]:
        with xjob.region("inner"):
            xjob.gauge("loss").set(value)
xjob.counter("steps", scope="unit").add(3)
"#;
    std::fs::write(world.path("program.py"), program).unwrap();
    let job = world.run(r#"--name py --trace t.pftrace "$PYTHON" program.py"#);
    world.sh("xjob trace -o t.prv").ok();
    let (trace, row) = (Trace::checked(&world, "t"), [1, 1, 1]);
    assert_eq!(
        [trace.values(row, "loss (millionths)"), trace.values(row, "steps")],
        [vec![2_000_000, 500_000], vec![3]]
    );
    let named_in_pcf = |depth: u32| {
        Vec::from_iter(trace.values(row, &format!("Region at depth {depth}")).into_iter().map(
            |value| {
                world
                    .read("t.pcf")
                    .split(&format!("Region at depth {depth}"))
                    .nth(1)
                    .unwrap()
                    .lines()
                    .find_map(|line| line.strip_prefix(&format!("{value} ")))
                    .unwrap()
                    .to_owned()
            },
        ))
    };
    assert_eq!([named_in_pcf(0), named_in_pcf(1)], [vec!["outer"], vec!["inner", "inner"]]);

    let (found, pid) = (world.read_independently("t.pftrace"), &processes(&job)[0]["pid"]);
    let (process, unit) = (
        named(list(&found), "python"),
        named(list(&found), &format!("job py {}", job["id"].as_str().unwrap())),
    );
    assert_eq!(
        json!([process["pid"], process["tracks"]["loss"], unit["tracks"]["steps"]]),
        json!([pid, [2.0, 0.5], [3.0]])
    );
    assert_eq!(list(&unit["tracks"]["cpu_s"]).last(), Some(&job["totals"]["cpu_s"]));
    let regions = list(&process["tracks"][format!("thread {pid} regions")]);
    assert_eq!(
        Vec::from_iter(regions.iter().map(|region| &region[0])),
        ["outer", "inner", "inner"]
    );
    assert!(
        regions[0][2].as_i64() >= regions[2][2].as_i64()
            && regions[1][2].as_i64() <= regions[2][1].as_i64()
    );
}
