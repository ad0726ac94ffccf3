//! Rules and their actions.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::units::MPIRUN;
use crate::world::{
    HOLD, Log, MIB, World, assert_within, column, list, number, on_every_log, skip, wait_for,
};

fn results(world: &World) -> Value {
    world.events("action_done").iter().map(|done| json!([done["ok"], done["detail"]])).collect()
}

fn each_spike_fires_and_acts_once_whatever_is_replayed(mut world: World) {
    world.run(r#"--interval 1h --on 'x > 10 => exec sh -c "echo $XJOB_METRIC $XJOB_VALUE >>acted"' pusher values x 1 99 98 1 2 77 3"#);
    assert_eq!(column(&world.events("rule_fired"), "value"), json!([99, 77]));
    if let Some(nats) = &mut world.nats {
        nats.kill();
        nats.resume();
    }
    world.sh("find home -name 'snapshots*' -delete; xjob show && xjob watch last && xjob watch last 'x > 10 => exec touch again'").ok();
    assert_eq!(world.sh("sort acted; ls again").out, "x 77\nx 99\n");
    assert_eq!(results(&world), json!([[true, "exit code 0"], [true, "exit code 0"]]));
    assert_eq!(world.last()["totals"]["processes"], 1, "actions are no part of the job");
}

fn conditions_that_take_time_fire(world: World) {
    let rules = [
        "x > 1 for 200ms",
        "x > 5 for 1h",
        "rate(steps, 200ms) < 1",
        "stale(x) > 300ms",
        "p99(latency) > 900",
        "p50(latency) > 900",
        "state == running",
    ];
    let flags: String = rules.map(|rule| format!("--on '{rule}' ")).concat();
    let held = world
        .hold(&format!("xjob run {flags} sh -c 'xjob metric set x 9; pusher crowd; {HOLD}; true'"));
    let fired = || {
        let listed = world.json("xjob rule list --json");
        rules.map(|rule| {
            list(&listed).iter().any(|listed| listed["rule"] == rule && listed["firings"] != 0)
        })
    };
    wait_for("the firings", || {
        (fired() == [true, false, true, true, true, false, true]).then_some(())
    });
    held.finish().ok();
}

fn rules_come_and_go_while_the_job_runs(world: World) {
    let job = world.hold(r#"xjob run --name j sh -c 'trap "echo got; exit 3" USR1; xjob metric set x 5; echo ready; while :; do sleep 0.05; done'"#);
    let id = world.sh("xjob rule add j 'x > 7 => cancel'").ok().out;
    assert_eq!(
        world.json("xjob rule list j --json"),
        json!([{"rule_id": id.trim(), "rule": "x > 7 => cancel", "firings": 0}])
    );
    world.sh(&format!("xjob rule remove j {} && xjob metric set x 8 --job j", id.trim())).ok();
    world.sh("xjob rule remove j 'x > 7 => cancel'").says(1, "has no rule");
    world.sh("xjob rule add j 'x >'").says(2, "x >[here]");
    world.sh("xjob rule add 'lsos < 1' && xjob rule add 'x > 7 => signal USR1'").ok();
    let ran = job.finish();
    assert_eq!((ran.code, ran.out.as_str()), (Some(3), "got\n"));
    assert!(ran.err.contains("with a value to compare: lsos < 1"), "{}", ran.err);
    assert_eq!(world.last()["idle_rules"], json!(["lsos < 1"]));
    world.sh("xjob rule add j 'x > 1'").says(1, "is not running");
}

fn a_signal_and_a_cancel_reach_every_unit(world: World) {
    let script =
        r#"trap "echo got >>signals" USR1; touch up$XJOB_UNIT; while :; do sleep 0.05; done"#;
    let job = world.start(&format!("{MPIRUN} -np 3 xjob run --job sim --on 'x > 0 => signal USR1' --on 'steps >= 6 => cancel' sh -c '{script}'"));
    wait_for("the ranks", || {
        ["up0", "up1", "up2"].iter().all(|name| world.path(name).exists()).then_some(())
    });
    world.sh("xjob metric set x 1 --job sim").says(1, "give --unit");
    world.sh("xjob metric set x 1 --job sim --unit 2").ok();
    wait_for("three signals", || (world.sh("cat signals").out == "got\n".repeat(3)).then_some(()));
    // No unit's own sum meets the rule.
    world.sh("for unit in 0 1 2; do xjob metric set steps 2 --add --scope job --job sim --unit $unit; done").ok();
    job.finish();
    let job = world.last();
    assert_eq!(
        json!([job["state"], column(list(&job["units"]), "state"), job["idle_rules"]]),
        json!(["cancelled", ["cancelled", "cancelled", "cancelled"], []])
    );
    assert_eq!(
        (column(&world.events("rule_fired"), "value"), world.read("signals").len()),
        (json!([1, 6]), 12)
    );
}

fn a_training_loop_is_stopped_by_its_loss(world: World) {
    assert_eq!(
        world
            .sh(r#"xjob run --on 'loss < 0.01 => cancel' "$PYTHON" "$SOURCE/examples/train.py""#)
            .code,
        Some(143)
    );
    assert_eq!(world.last()["state"], "cancelled");
    let first_below =
        world.samples("loss").into_iter().find(|row| number(&row["value"]) < 0.01).unwrap();
    assert_eq!(column(&world.events("rule_fired"), "value"), json!([first_below["value"]]));
}

fn a_program_checkpoints_on_its_memory(world: World) {
    world.run(r#"--interval 100ms --on 'memory > 50MiB => signal USR1' "$PYTHON" "$SOURCE/examples/checkpoint.py""#);
    assert_within(
        &serde_json::from_str::<Value>(&world.read("checkpoint.json")).unwrap()["held_mib"],
        30.0..,
    );
    assert_within(&world.events("rule_fired")[0]["value"], 50.0 * MIB..);
}

on_every_log!(
    each_spike_fires_and_acts_once_whatever_is_replayed,
    conditions_that_take_time_fire,
    rules_come_and_go_while_the_job_runs,
    a_signal_and_a_cancel_reach_every_unit,
    a_training_loop_is_stopped_by_its_loss,
    a_program_checkpoints_on_its_memory,
);

#[test]
fn a_value_reaches_an_action_as_text_in_its_environment() {
    let world = World::new(Log::Embedded);
    let rules = r#"--on 'phase != ok => exec printenv XJOB_VALUE' --on 'phase != ok => exec echo $XJOB_VALUE' --on 'phase != ok => exec ./missing' --on 'state == done => exec false'"#;
    let said = world
        .sh(&format!("xjob run --quiet {rules} xjob metric set phase '$(touch pwned); `id`'"))
        .ok()
        .err;
    assert!(
        said.contains("$(touch pwned); `id`\n")
            && said.contains("$XJOB_VALUE\n")
            && !world.path("pwned").exists(),
        "{said}"
    );
    assert!(said.contains("an action failed: phase != ok => exec ./missing: cannot run"), "{said}");
    assert!(list(&results(&world)).contains(&json!([false, "exit code 1"])));
}

#[test]
fn signal_all_reaches_every_process() {
    let world = World::new(Log::Embedded);
    let script = "sleep 600 & trap : TERM; xjob metric set go true; while kill -0 $!; do wait $!; done; echo alone";
    assert_eq!(
        world
            .sh(&format!("xjob run --on 'go == true => signal TERM all' sh -c '{script}'"))
            .ok()
            .out,
        "alone\n"
    );
}

#[test]
fn a_webhook_gets_the_firing_and_its_address_stays_out_of_the_log() {
    let (world, server) = (World::new(Log::Embedded), TcpListener::bind("127.0.0.1:0").unwrap());
    for (status, ok) in [("204 No Content", true), ("500 Internal Server Error", false)] {
        let job = world.start(&format!(
            "env ALL_PROXY=http://127.0.0.1:1 xjob run --on 'state == failed => webhook http://{}/s3cret' false",
            server.local_addr().unwrap()
        ));
        let mut request = BufReader::new(server.accept().unwrap().0);
        let head: Vec<_> = request
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let mut body = vec![
            0;
            head.iter()
                .find_map(|line| line.strip_prefix("content-length: "))
                .unwrap()
                .parse()
                .unwrap()
        ];
        request.read_exact(&mut body).unwrap();
        write!(request.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").unwrap();
        assert_eq!((job.finish().code, head[0].as_str()), (Some(1), "POST /s3cret HTTP/1.1"));
        let body: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(
            json!([body["job"], body["metric"], body["value"]]),
            json!([world.last()["id"], "state", "failed"])
        );
        assert_eq!(results(&world), json!([[ok, format!("HTTP {status}")]]));
    }
    assert_eq!(world.sh("grep -r s3cret home").code, Some(1));
}

#[test]
fn a_unit_on_another_host_is_asked_through_the_log() {
    let world = World::new(Log::JetStream);
    if world.sh("unshare --uts hostname far").code != Some(0) {
        return skip("it needs a namespace for the host's name").unwrap_or(());
    }
    std::fs::write(
        world.path("job"),
        format!("hostname far; exec xjob run --name j sh -c '{HOLD}'"),
    )
    .unwrap();
    let mut job = world.hold("unshare --uts sh job");
    assert_eq!(world.last()["units"][0]["node"], "far");
    world.sh("xjob metric buffer x && xjob metric set x 4 --job j").ok();
    assert_eq!(world.json("xjob metric drain x --json")["values"][0]["value"], 4);
    world.sh("xjob metric set x low --job j").says(1, "not a number");
    world
        .sh("xjob rule add 'x > 9 => webhook http://127.0.0.1:9/s3cret'")
        .says(1, "add this rule on \"far\"");
    world.sh("xjob rule add 'x > 1 => cancel'").ok();
    assert_eq!(
        (job.line().as_str(), job.finish().code, world.events("answered").len()),
        ("", Some(143), 5)
    );
}

#[test]
fn a_rule_is_not_put_off_by_odd_values() {
    let world = World::new(Log::Embedded);
    let fired = || column(&world.events("rule_fired"), "rule");
    let ran = world.sh(r"xjob run --match 'loss=(?<loss>\S+)' --on 'loss < 0.01' -- printf 'loss=N/A\nloss=0.001\n'").ok();
    assert!(
        ran.err.contains("1 value was not taken: loss: the value is not a number"),
        "{}",
        ran.err
    );
    assert_eq!(fired(), json!(["loss < 0.01"]));
    world.run("--on 'p50(gain) < -1' --on 'p50(gain) >= 0' --on 'p50(error) < 1e-9' sh -c 'xjob metric set gain -5; xjob metric set error 1e-7; xjob metric list'");
    assert_eq!(fired(), json!(["p50(gain) < -1"]));
    let ran = world.sh("xjob run -q --on 'buffer(loss) > 80%' xjob metric set loss 1").ok();
    assert!(ran.err.contains("never appeared"), "{}", ran.err);
}

#[test]
fn an_action_that_cannot_start_is_no_part_of_the_job() {
    let world = World::new(Log::Embedded);
    world.sh("xjob run --on 'state == running => exec ./missing' true").ok();
    assert_eq!(world.last()["totals"]["processes"], 1);
}

#[test]
fn a_file_that_is_written_over_is_matched_from_its_start() {
    let world = World::new(Log::Embedded);
    for text in ["r 1", "r 1", "r 500\\nr 2\\nr 3"] {
        world.run(&format!(
            r#"--match 'r (?<r>\d+)' --match-file log --on 'r > 0' sh -c 'printf "{text}\n" >log'"#
        ));
        assert_eq!(world.events("rule_fired")[0]["value"], if text == "r 1" { 1 } else { 500 });
    }
    let ran = world.sh("xjob run -q --match '(?<r>1)' --match-file typo true").ok();
    assert!(ran.err.contains("nothing was written to \"typo\""), "{}", ran.err);
}

#[test]
fn a_subscriber_resumes_among_replayed_firings() {
    let world = World::new(Log::Embedded);
    world.run("sh -c 'for v in 7 0 8 0 9; do xjob metric set v $v; done'");
    let first = world.lines("xjob watch last 'v > 5' --once --json").remove(0);
    let rest =
        world.lines(&format!("xjob watch last 'v > 5' --json --after {}", first["position"]));
    assert_eq!(json!([first["value"], column(&rest, "value")]), json!([7, [8, 9]]));
}

#[test]
fn only_a_rule_that_no_unit_could_judge_is_pointed_out() {
    let world = World::new(Log::Embedded);
    let unit = |command| {
        world
            .sh(&format!("xjob run -q --job z --units 2 --on 'a > 0' --on 'b > 0' {command}"))
            .ok()
            .err
    };
    assert_eq!(unit("xjob metric set a 1"), "");
    let last = unit("true");
    assert!(last.contains("b > 0") && !last.contains("a > 0"), "{last}");
}
