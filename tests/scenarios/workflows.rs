//! Many jobs and tasks: arrays, lines, tags and dependencies.

use serde_json::json;

use crate::site::Site;
use crate::world::*;

on_every_log!(
    an_array_runs_each_task_once_and_reruns_only_failures,
    a_huge_array_is_lazy_and_keeps_its_concurrency,
    each_line_is_text,
    jobs_come_after_success_failure_or_either,
    tags_and_dependents_select_jobs,
);

fn an_array_runs_each_task_once_and_reruns_only_failures(world: World) {
    let site = Site::new(world, "", &["--cpus 2", "--cpus 1"]);
    let task = "echo $XJOB_TASK >>ran; echo out $XJOB_TASK; [ -e fixed ] || [ $((XJOB_TASK % 100)) -gt 1 ]";
    assert_eq!(
        site.sh(&format!("xjob submit --wait --array 100-399 -- sh -c '{task}'")).code,
        Some(1)
    );
    assert_eq!(site.sorted("ran", 300), (100..400).map(|i| i.to_string()).collect::<Vec<_>>());
    let job = site.last();
    assert_eq!(
        job["tasks"],
        json!({"total": 300, "waiting": 0, "running": 0, "done": 294, "failed": 6, "cancelled": 0, "failed_tasks": "100-101,200-201,300-301"})
    );
    assert_eq!((list(&job["units"]).len(), &job["totals"]["processes"]), (300, &json!(300)));
    assert_eq!(site.json("xjob ps --all --json")[0]["totals"]["processes"], 300);
    assert_eq!(site.sh("xjob logs last --task 250 --label").ok().out, "task 250: out 250\n");

    site.sh("rm ran; touch fixed; xjob rerun last --failed --wait").ok();
    assert_eq!(site.sorted("ran", 6), ["100", "101", "200", "201", "300", "301"]);
    assert_eq!(site.last()["tasks"]["done"], 300);
    site.sh("xjob rerun last --failed").says(1, "nothing in it failed");
}

fn a_huge_array_is_lazy_and_keeps_its_concurrency(world: World) {
    let site = Site::of_one(world, 8);
    let job = site.submit("--array 1-1000000%2 -- sh -c 'echo $XJOB_TASK >>ran; gate never'");
    site.until(&job, "reason", "concurrency");
    assert_eq!(site.sorted("ran", 2), ["1", "2"]);
    assert_eq!(site.node("n1")["used_cpus"], 2);
    site.sh("xjob update last --concurrency 3").ok();
    assert_eq!(site.sorted("ran", 3), ["1", "2", "3"]);
    site.sh("xjob cancel last").ok();
    let status = site.json("xjob status last --json");
    assert_eq!(
        (&status["state"], &status["tasks"]["cancelled"]),
        (&json!("cancelled"), &json!(1_000_000))
    );
    assert!(site.lines("xjob events last --json").len() < 40);
}

fn each_line_is_text(world: World) {
    let site = Site::of_one(world, 2);
    std::fs::write(site.path("lines"), "\u{feff}a b\r\n\r\n$(touch x); *\r\n-n 'é\"").unwrap();
    site.submit(r#"--wait --each-line lines -- sh -c 'printf "%s|%s|%s\n" $XJOB_TASK "$1" "$XJOB_LINE" >>ran' - {}"#);
    assert_eq!(
        site.sorted("ran", 3),
        ["1|a b|a b", "2|$(touch x); *|$(touch x); *", "3|-n 'é\"|-n 'é\""]
    );
    // Lines that fill several blobs.
    site.sh(r#"seq -f '%020000.0f' 40 | xjob submit --wait --each-line - -- sh -c '[ $(expr $XJOB_LINE + 0) = $XJOB_TASK ]'"#).ok();
}

#[test]
fn an_array_has_a_progress_bar_on_a_terminal() {
    let site = Site::of_one(World::new(Log::Embedded), 1);
    let submit = "xjob submit --wait --array 1-3 -- sh -c \"[ \\$XJOB_TASK -lt 3 ] || gate go\"";
    let terminal =
        site.start(&format!("env TERM=xterm script -qfec 'stty cols 80; {submit}' screen"));
    wait_for("the bar", || {
        site.sh("cat screen").out.contains("2/3 tasks, 1 running, 0 failed").then_some(())
    });
    site.open("go");
    terminal.finish().ok();
}

fn jobs_come_after_success_failure_or_either(world: World) {
    let site = Site::of_one(world, 4);
    site.submit("--name good -- gate go");
    site.submit("--name bad -- sh -c 'gate go; [ -e fixed ]'");
    for first in ["good", "bad"] {
        for flag in ["after", "after-failure", "after-any"] {
            site.submit(&format!("--tag second --name {flag}-{first} --{flag} {first} -- sh -c 'echo {flag}-{first} >>ran'"));
        }
    }
    site.submit(
        "--tag second --name third --after after-bad --after good -- sh -c 'echo third >>ran'",
    );
    assert!(
        site.until("third", "reason", "dependency")["detail"].to_string().contains("has not ended")
    );
    assert!(!site.path("ran").exists());
    site.open("go");
    assert_eq!(site.sh("xjob wait --tag second").code, Some(125));
    assert_eq!(
        site.sorted("ran", 4),
        ["after-any-bad", "after-any-good", "after-failure-bad", "after-good"]
    );
    assert_eq!(site.until("third", "state", "failed")["reason"], "dependency");

    site.sh("rm ran; touch fixed; xjob rerun bad --dependents --failed --wait").ok();
    assert_eq!(site.read("ran"), "after-bad\nthird\n");
    // What it comes after may have ended long ago, and need not have been submitted.
    site.run("--name plain -- true");
    site.submit("--wait --after plain --after good -- true");
}

fn tags_and_dependents_select_jobs(world: World) {
    let site = Site::of_one(world, 4);
    let job = |name| {
        format!(
            "--name {name} -- sh -c 'trap \"echo {name} >>got\" USR1; echo >>up; while [ -e $HOME ]; do sleep 0.05; done'"
        )
    };
    site.submit(&format!("--tag x {}", job("a")));
    site.submit(&format!("--tag x --tag y {}", job("b")));
    site.submit(&job("other"));
    site.submit("--name c --after-any a -- touch leaked");
    site.submit("--name d --after-any c -- touch leaked");
    site.sorted("up", 3);
    let names = |flags: &str| column(list(&site.json(&format!("xjob ps --json {flags}"))), "name");
    assert_eq!((names("--tag x"), names("--tag x --tag y")), (json!(["a", "b"]), json!(["b"])));
    assert_eq!(names("--tag x --dependents"), json!(["a", "b", "c", "d"]));
    site.sh("xjob signal --tag x --first USR1").ok();
    assert_eq!(site.sorted("got", 2), ["a", "b"]);
    site.sh("xjob cancel --tag x --dependents").ok();
    assert_eq!(names(""), json!(["other"]));
    let ended = site.sh("xjob wait --tag x --dependents --json");
    assert_eq!((ended.code, ended.out.matches("\"cancelled\"").count()), (Some(143), 4));
    assert!(!site.path("leaked").exists());
    site.sh("xjob trace --tag x --dependents -o all.arrow").ok();
    let rows = site.read_independently("all.arrow");
    let jobs: std::collections::HashSet<_> =
        list(&rows["rows"]).iter().map(|row| &row["job"]).collect();
    assert_eq!(jobs.len(), 2);
    site.sh("xjob cancel --tag z").says(1, "no job is tagged z");
}
