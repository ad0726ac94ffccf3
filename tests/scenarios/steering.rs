//! Jobs on several nodes, and acting on them as on one process.

use serde_json::json;

use crate::site::{Site, is_alive};
use crate::world::*;

on_every_log!(
    a_job_has_a_unit_on_each_node,
    processes_are_spawned_from_inside_and_outside,
    signals_go_to_a_job_a_unit_or_a_process,
    a_suspended_job_stands_still,
    a_cancel_leaves_no_process,
    a_queued_job_can_be_changed,
    job_scope_metrics_and_rules_span_nodes,
    job_scope_rules_outlast_the_first_unit,
    rules_follow_a_job_into_later_units_and_old_values_do_not,
);

fn three(world: World) -> Site {
    Site::new(world, "", &["--cpus 2"; 3])
}

fn a_job_has_a_unit_on_each_node(world: World) {
    let site = three(world);
    let unit = "echo $XJOB_NODE >>nodes; echo $XJOB_RANK of $XJOB_RANKS; gate go; exit $((XJOB_RANK == 1 ? 7 : 0))";
    let job = site.submit(&format!("--nodes 3 --cpus 2 -- sh -c '{unit}'"));
    assert_eq!(site.sorted("nodes", 3), ["n1", "n2", "n3"]);
    let node = site.node("n2");
    assert_eq!(json!([node["used_cpus"], node["free_slots"], node["jobs"]]), json!([2, 0, [job]]));
    site.open("go");
    assert_eq!(site.sh("xjob wait last").code, Some(7));
    assert_eq!(column(list(&site.last()["units"]), "rank"), json!([0, 1, 2]));
    // Another home has only the log.
    let elsewhere = if site.nats.is_some() { "XJOB_HOME=$HOME/elsewhere" } else { "" };
    assert_eq!(
        site.sh(&format!("{elsewhere} xjob logs {job} | sort")).ok().out,
        "0 of 3\n1 of 3\n2 of 3\n"
    );
    site.sh("rm nodes; xjob rerun last; xjob wait last");
    assert_eq!(site.sorted("nodes", 3).len(), 3);
    assert_eq!(column(list(&site.last()["units"]), "attempt"), json!([1, 1, 1, 2, 2, 2]));
}

fn processes_are_spawned_from_inside_and_outside(world: World) {
    let site = three(world);
    let job = site.submit("--name host --nodes 2 -- sh -c 'echo $XJOB_NODE >>own; [ $XJOB_RANK = 1 ] || xjob spawn -- touch inside; gate go'");
    let own = site.sorted("own", 2);
    site.sh("xjob spawn host --one-per-node -- sh -c 'echo $XJOB_NODE >>each'").ok();
    assert_eq!(site.sorted("each", 2), own);
    site.submit("--wait -- xjob spawn host --count 3 -- sh -c 'echo $XJOB_JOB >>other; gate last'");
    assert_eq!(site.sorted("other", 3), [&*job; 3]);
    site.open("go");
    wait_for("its own units", || (site.show("host")["units"][0]["state"] == "done").then_some(()));
    assert_eq!(site.sh("xjob status host").out, "running\n");
    site.sh("touch last; xjob wait host && [ -e inside ]").ok();
    assert_eq!(list(&site.show("host")["units"]).len(), 8);
    site.sh("xjob spawn host -- true").says(1, "it has ended");
}

#[test]
fn the_processes_of_many_units_are_listed() {
    let site = Site::of_one(World::new(Log::Embedded), 1);
    site.submit("--interval 10ms -- gate never");
    site.until("last", "state", "running");
    site.sh("xjob spawn last --count 11 -- sh -c 'gate go; xjob metric set rank $XJOB_RANK; exec perl -e \"sleep 1 while -e q($HOME)\"'").ok();
    site.open("go");
    let job = wait_for("all to have moved on", || {
        let job = site.json("xjob ps last --json")[0].clone();
        let has_moved =
            |unit: &&serde_json::Value| column(list(&unit["processes"]), "name") == json!(["perl"]);
        (list(&job["units"]).iter().filter(has_moved).count() == 11).then_some(job)
    });
    assert_eq!(
        (&job["lost_events"], &job["units"][11]["metrics"]["rank"]["value"]),
        (&json!(0), &json!(11))
    );
}

fn signals_go_to_a_job_a_unit_or_a_process(world: World) {
    let site = three(world);
    let script = r#"$| = 1; $who = $ENV{XJOB_RANK} . (fork ? "parent" : "child"); open $out, ">>", "got"; $out->autoflush;
        $SIG{$_} = sub { print $out "$_[0] $who\n" } for qw(HUP USR1 USR2 INT);
        system "echo $who $$ >>up"; select undef, undef, undef, 0.05 while -e $ENV{HOME}"#;
    std::fs::write(site.path("listen.pl"), script).unwrap();
    site.submit("--nodes 2 -- perl listen.pl");
    let up = site.sorted("up", 4);
    wait_for("the helpers to end", || (site.last()["now"]["live_processes"] == 4).then_some(()));
    let child = up[2].strip_prefix("1child ").unwrap();
    site.sh(&format!("xjob signal last HUP && xjob signal last sigusr1 --unit 0 && xjob signal last 12 --pid {child} && xjob signal last INT --first")).ok();
    assert_eq!(
        site.sorted("got", 9),
        [
            "HUP 0child",
            "HUP 0parent",
            "HUP 1child",
            "HUP 1parent",
            "INT 0parent",
            "INT 1parent",
            "USR1 0child",
            "USR1 0parent",
            "USR2 1child"
        ]
    );
    site.sh(&format!("xjob signal last TERM --pid {}", std::process::id())).says(1, "no process");
    site.sh("xjob signal last TERM --unit 9").says(1, "has no unit 9");
    site.sh("xjob signal last NOPE").says(2, "not a signal");
}

fn a_suspended_job_stands_still(world: World) {
    let site = three(world);
    site.submit("--nodes 2 -- sh -c 'gate go & echo $! >>pids; wait'");
    let pids = site.sorted("pids", 2);
    let all_are = |stopped| {
        // A shell whose child was stopped between vfork and exec waits for that, and cannot stop.
        let is = |pid| {
            [") T ", ") D "]
                .iter()
                .any(|state| site.read(&format!("/proc/{pid}/stat")).contains(state))
                == stopped
        };
        pids.iter().all(is).then_some(())
    };
    assert_eq!(site.sh("xjob suspend last && xjob status last").ok().out, "suspended\n");
    wait_for("them to stop", || all_are(true));
    assert_eq!(site.sh("xjob resume last && xjob status last").ok().out, "running\n");
    wait_for("them to go on", || all_are(false));
    site.sh("xjob signal last STOP").ok();
    wait_for("a signal to stop them", || all_are(true));
    site.sh("xjob resume last").ok();
    wait_for("them to go on again", || all_are(false));
    site.sh("xjob suspend last && xjob cancel last").ok();
    assert!(!pids.iter().any(is_alive));
}

fn a_cancel_leaves_no_process(world: World) {
    let site = three(world);
    let deaf = r#"setsid sh -c "trap \"\" TERM; echo \$\$ >>pids; gate never" &"#;
    site.submit(&format!("--retries 3 --nodes 2 -- sh -c 'trap \"echo >>terms; exit 0\" TERM; {deaf} echo $$ >>pids; gate never'"));
    let pids = site.sorted("pids", 4);
    site.sh("xjob cancel last").ok();
    assert!(!pids.iter().any(is_alive));
    assert_eq!(site.read("terms"), "\n\n");
    let job = site.last();
    assert_eq!((&job["state"], list(&job["units"]).len()), (&json!("cancelled"), 2));
    assert!(site.sh("xjob cancel last").ok().err.contains("has ended already"));
}

fn a_queued_job_can_be_changed(world: World) {
    let site = three(world);
    site.submit("--cpus 64 -- sh -c 'echo $XJOB_CPUS >>ran; gate go'");
    let status = site.until("last", "reason", "unsatisfiable");
    assert_eq!(
        status["detail"],
        "it can never run on these nodes: it needs a node with 64 CPUs, and none has that"
    );
    site.sh("xjob suspend last && xjob update last --cpus 2 --nodes 2 --name new --tag t").ok();
    assert_eq!(site.sh("xjob status new").ok().out, "suspended\n");
    site.sh("xjob resume new").ok();
    assert_eq!(site.sorted("ran", 2), ["2", "2"]);
    site.sh("xjob update new --cpus 1").says(1, "it has started");
    site.sh("xjob rerun new").says(1, "it has not ended");
    site.sh("touch go; xjob wait --tag t").ok();
}

fn job_scope_metrics_and_rules_span_nodes(world: World) {
    let site = three(world);
    let unit =
        "xjob metric add items --type counter --scope job; xjob metric set items 4; gate never";
    let ran = site.sh(&format!(
        "timeout 90 xjob submit --wait --nodes 3 --on 'items > 11 => cancel' -- sh -c '{unit}'"
    ));
    let job = site.last();
    assert_eq!(
        json!([job["state"], job["metrics"]["items"]["value"]]),
        json!(["cancelled", 12]),
        "{}",
        ran.err
    );
    assert_eq!(site.events("rule_fired").len(), 1);
}

fn job_scope_rules_outlast_the_first_unit(world: World) {
    let site = three(world);
    let unit = "xjob metric add n --type counter --scope job; xjob metric set n 1; gate go$XJOB_RANK; \
        [ $XJOB_RANK = 1 ] || exit 0; xjob metric set n 1; xjob metric set loss 0 --scope job; gate never";
    site.submit(&format!("--nodes 2 --on 'n > 1' --on 'loss < 1 => cancel' -- sh -c '{unit}'"));
    site.sh("xjob watch last --once && touch go0").ok();
    site.last_when("the first to end", |job| job["units"][0]["state"] == "done");
    site.open("go1");
    site.until("last", "state", "cancelled");
    assert_eq!(column(&site.events("rule_fired"), "rule"), json!(["n > 1", "loss < 1 => cancel"]));
}

fn rules_follow_a_job_into_later_units_and_old_values_do_not(world: World) {
    let site = three(world);
    let attempts = "case $XJOB_ATTEMPT in 1) gate go; exit 1;; 2) xjob metric set loss 0 --scope job;; \
        3) xjob spawn -- xjob metric set loss 7 --scope job;; esac; gate never";
    site.submit(&format!("--retries 1 --on 'loss == 0' -- sh -c '{attempts}'"));
    site.until("last", "state", "running");
    site.sh(
        "xjob rule add last 'loss < 9 => cancel' && xjob rule remove last 'loss == 0' && touch go",
    )
    .ok();
    site.until("last", "state", "cancelled");
    site.sh("xjob rerun last --wait");
    assert_eq!(column(&site.events("rule_fired"), "value"), json!([0, 7]));
}

#[test]
fn spawned_units_share_their_jobs_nodes_and_memory() {
    let site = Site::new(World::new(Log::Embedded), "", &["--cpus 2 --mem 1G"; 3]);
    site.submit("--nodes 2 --mem 700M -- sh -c 'echo $XJOB_NODE >>own; gate never'");
    let own = site.sorted("own", 2);
    let spawn = "xjob spawn last --one-per-node -- sh -c 'echo $XJOB_NODE >>each'";
    assert_eq!(site.sh(&format!("xjob nodes drain {} && {spawn}", own[0])).ok().err, "");
    assert_eq!(site.sorted("each", 2), own);
    let job = site.last_when("all four", |job| list(&job["units"]).len() == 4);
    assert_eq!(job["units"][3]["cgroup"]["memory_limit_bytes"], 700 << 20);
    site.sh("xjob spawn last --cpus 50 -- true").says(0, "can never run");
}
