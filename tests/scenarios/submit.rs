//! One submitted job: what it inherits, how it ends, its limits and its output.

use serde_json::json;

use crate::site::{Site, is_alive};
use crate::world::*;

on_every_log!(
    a_job_keeps_its_folder_and_environment_and_the_log_has_no_values,
    exit_codes_come_back,
    a_job_lasts_until_its_last_process_ends,
    retries_are_counted_attempts,
    time_is_limited,
    output_is_followed_and_bounded,
    rules_and_matches_work_under_an_agent,
);
for_each!([Root User] [Embedded JetStream Server]: a_kill_for_memory_says_oom, every_process_is_seen);

/// The pids of the manager and the agent that hold this log's locks.
fn residents(world: &World) -> Vec<String> {
    let find = r#"for p in /proc/[0-9]*; do ls -l $p/fd | grep -qE "$XJOB_HOME/.*(manager|agent).lock" && echo ${p#/proc/}; done"#;
    world.sh(find).out.lines().map(String::from).collect()
}

#[test]
fn with_no_set_up_a_manager_and_an_agent_come_and_go() {
    let world = World::new(Log::Embedded);
    let ran = world.sh("xjob submit --wait -- sh -c 'echo hello; exit 3'");
    assert_eq!((ran.code, ran.out.trim().len()), (Some(3), 12), "{}", ran.err);
    assert_eq!(world.sh("xjob logs last; xjob status last").ok().out, "hello\nfailed\n");
    wait_for("both", || (residents(&world).len() == 2).then_some(()));
    wait_for("both to leave", || residents(&world).is_empty().then_some(()));
    world.submit("--wait --quiet -- true");
}

#[test]
fn a_local_queue_goes_on_after_its_manager_and_agent_are_killed() {
    let world = World::new(Log::Embedded);
    let first = world.submit("-- sh -c 'echo first >>ran; gate go'");
    let second = world.submit(&format!("--after {first} -- sh -c 'echo second >>ran'"));
    world.until(&first, "state", "running");
    world.sh(&format!("kill -9 {}", residents(&world).join(" "))).ok();
    world.open("go");
    world.sh(&format!("xjob wait {second}")).ok();
    assert_eq!(world.read("ran"), "first\nsecond\n");
}

#[test]
fn a_job_has_its_submitters_soft_limits_and_hears_of_an_earlier_ones_bounds() {
    let world = World::new(Log::Embedded);
    world.sh("ulimit -Sn 99; ulimit -t 500; nice -n 5 xjob submit --wait -q -- true").ok();
    let ran = world.sh("ulimit -Sn 321; xjob submit --wait -q -- sh -c 'ulimit -Sn >seen'").ok();
    assert_eq!(world.read("seen"), "321\n");
    assert!(ran.err.contains("will have a cpu limit of 500, niceness "), "{}", ran.err);
}

#[test]
fn submissions_at_once_to_a_new_log_all_run_once() {
    let world = World::new(Log::Embedded);
    world.sh(r#"for i in $(seq 10 39); do xjob submit --tag t -- sh -c "echo $i >>ran" & done; wait"#).ok();
    world.sh("xjob wait --tag t").ok();
    assert_eq!(world.sorted("ran", 30), (10..40).map(|i| i.to_string()).collect::<Vec<_>>());
}

fn a_job_keeps_its_folder_and_environment_and_the_log_has_no_values(world: World) {
    let site = Site::of_one(world, 1);
    let job = r#"sh -c 'printf "%s\n" "${PWD##*/}" "$SECRET" "$ADDED" $(umask) $XJOB_NODE "$1" "${OTHER-unset}" >seen; cat' - 'a  $b'"#;
    site.submit("--wait --quiet --env OTHER=1 -- true");
    site.sh(&format!("mkdir 'a b' && cd 'a b' && umask 027 && SECRET=hunter$((1+1)) xjob submit --wait --env ADDED=hunter3 -- {job}")).ok();
    assert_eq!(site.read("a b/seen"), "a b\nhunter2\nhunter3\n0027\nn1\na  $b\nunset\n");
    site.sh("xjob show last --json >out1; xjob events last --json >out2; xjob trace last -o out.prv; xjob trace last --table events -o out.arrow").ok();
    assert_eq!(site.sh("grep -l hunter out* home/*/*.db*").out, "");
}

fn exit_codes_come_back(world: World) {
    let site = Site::of_one(world, 2);
    for (command, code, state, reason) in [
        ("true", 0, "done", json!(null)),
        ("sh -c 'exit 42'", 42, "failed", json!("exit")),
        ("sh -c 'kill -USR1 $$'", 138, "failed", json!("signal")),
        ("no-such-program", 127, "failed", json!("exit")),
        ("/etc/passwd", 126, "failed", json!("exit")),
    ] {
        assert_eq!(site.sh(&format!("xjob submit --wait -- {command}")).code, Some(code));
        assert_eq!(site.sh("xjob wait last").code, Some(code), "{command}");
        let status = site.json("xjob status last --json");
        assert_eq!((&status["state"], &status["reason"]), (&json!(state), &reason), "{command}");
    }
    let held = site.submit("-- gate go");
    site.sh(&format!(
        "mkdir gone && (cd gone && xjob submit --after {held} -- true) && rmdir gone"
    ))
    .ok();
    site.open("go");
    site.sh("xjob wait last").says(126, "cannot enter");
}

fn a_job_lasts_until_its_last_process_ends(world: World) {
    let site = Site::of_one(world, 1);
    let job = site.submit("-- sh -c 'setsid sh -c \"gate go; echo late\" & echo $$ >first'");
    wait_for("the first to end", || (!is_alive(&site.sorted("first", 1)[0])).then_some(()));
    site.until(&job, "state", "running");
    site.open("go");
    assert_eq!(site.sh("xjob wait last && xjob logs last").ok().out, "late\n");
}

fn retries_are_counted_attempts(world: World) {
    let site = Site::of_one(world, 1);
    site.submit("--wait --retries 5 -- sh -c '[ $XJOB_ATTEMPT = 3 ]'");
    let job = site.last();
    assert_eq!(job["state"], "done");
    assert_eq!(column(list(&job["units"]), "attempt"), json!([1, 2, 3]));
    assert_eq!(column(list(&job["units"]), "state"), json!(["failed", "failed", "done"]));
    assert_eq!(
        site.sh("xjob submit --wait --retries 1 -- sh -c 'echo >>tries; exit 4'").code,
        Some(4)
    );
    assert_eq!(site.read("tries"), "\n\n");
}

fn time_is_limited(world: World) {
    let site = Site::of_one(world, 1);
    let ran = site.sh("xjob submit --wait --time 1s -- sh -c 'gate never & echo $! >child; wait'");
    assert_eq!((ran.code, &site.last()["reason"]), (Some(143), &json!("timeout")));
    assert!(!is_alive(site.read("child").trim()));
    // It is told in time, and has still failed if it is there at the limit.
    let job = "--time 2s --on 'time_left < 1s => signal USR1' -- sh -c 'trap \"echo saved\" USR1; trap \"exit 0\" TERM; while :; do sleep 0.05; done'";
    assert_eq!(site.sh(&format!("xjob submit --wait --interval 100ms {job}")).code, Some(125));
    assert_eq!(site.sh("xjob logs last").out, "saved\n");
}

/// Root has a cgroup, and the user is watched.
fn a_kill_for_memory_says_oom(world: World) {
    let site = Site::of_one(world, 1);
    let hog = r#"perl -e '$x = "x" x ($ARGV[0] << 20); sleep $ARGV[1]'"#;
    let ran = site.sh(&format!("xjob submit --wait --mem 100M -- {hog} 300 60"));
    assert_eq!((ran.code, &site.last()["reason"]), (Some(137), &json!("oom")), "{}", ran.err);
    site.submit(&format!("--wait --mem 100M -- {hog} 20 1"));
    assert_eq!(site.last()["request"]["memory_bytes"], 100 << 20);
}

fn every_process_is_seen(world: World) {
    let site = Site::of_one(world, 1);
    // The second has the supervisor of the first.
    for children in [200, 50] {
        site.submit(&format!("--wait -- known storm {children} 0"));
        let job = site.last();
        assert_eq!(
            (&job["tracking"], &job["totals"]["processes"]),
            (&json!("exact"), &json!(children + 1))
        );
        assert_eq!(processes(&job).len(), children + 1);
    }
    // Until its exec the first process has the supervisor's memory, which is not the job's.
    site.submit("--wait -- true");
    assert!(site.last()["totals"]["peak_memory_bytes"].as_f64() < Some(3.0 * MIB));
    site.submit("--wait -- known spike 100");
    assert_within(&site.last()["totals"]["peak_memory_bytes"], 100.0 * MIB..105.0 * MIB);
}

fn output_is_followed_and_bounded(world: World) {
    let site = Site::of_one(world, 1);
    site.submit(r#"-- sh -c 'echo one; gate go; echo two >&2; printf "thr\377e"'"#);
    let mut follower = site.start("sh -c 'xjob logs last --follow | tr \"\\377\" e'");
    site.open("go");
    let ran = follower.finish().ok();
    assert_eq!((ran.out.as_str(), ran.err.as_str()), ("one\nthree", "two\n"));
    site.submit("-- sh -c 'echo ready; gate again'");
    follower = site.hold("xjob logs last --follow");
    site.open("again");
    follower.finish().ok();

    site.submit("--wait --log-limit 40KiB -- seq 1000000");
    let ran = site.sh("xjob logs last").ok();
    assert!(ran.out.starts_with("1\n2\n") && ran.out.ends_with("\n999999\n1000000\n"));
    assert_eq!(ran.out.len(), 40 << 10);
    assert!(ran.err.contains("6.5 MiB of unit 0's output were left out"), "{}", ran.err);
    site.submit("--wait -- seq 1000000");
    site.sh("seq 1000000 >all; xjob logs last | cmp - all").ok();
}

fn rules_and_matches_work_under_an_agent(world: World) {
    let site = Site::of_one(world, 1);
    let job = "--match 'loss=(?<loss>\\S+)' --on 'loss < 1 => cancel' -- sh -c 'echo loss=2; echo loss=0.5; gate never'";
    assert_eq!(site.sh(&format!("xjob submit --wait --summary job.json {job}")).code, Some(143));
    let job = site.json("cat job.json");
    assert_eq!(
        (&job["state"], &job["metrics"]["loss"]["value"]),
        (&json!("cancelled"), &json!(0.5))
    );
}

#[test]
fn bad_submissions_are_refused_and_queue_nothing() {
    let world = World::new(Log::Embedded);
    for (flags, code, words) in [
        ("--cpus 0", 2, "--cpus"),
        ("--mem 2", 2, "a bare number is bytes"),
        ("--mem lots", 2, "not a size"),
        ("--time -1s", 2, "--time"),
        ("--array 9-1", 2, "runs backwards"),
        ("--array 1-3,2", 2, "has 2 twice"),
        ("--array 1-4000000000", 2, "at most 1,000,000"),
        ("--array 1-3 --nodes 2", 2, "cannot be used with"),
        ("--concurrency 2", 2, "--array"),
        ("--env NOVALUE", 2, "NAME=VALUE"),
        ("--on 'x >'", 2, "x >[here]"),
        ("--after nothing", 1, "no job has the id or name \"nothing\""),
        ("--each-line absent", 1, "cannot read \"absent\""),
        ("--each-line /dev/null", 1, "has no lines"),
        ("--each-line /dev/zero", 1, "larger than 256 MiB"),
        ("--wait --cpus 0", 125, "--cpus"),
    ] {
        world.sh(&format!("xjob submit {flags} -- true")).says(code, words);
    }
    let specs = world.json("xjob submit --dry-run --json --time 1h30m --env A=b -- echo 'a b'");
    let spec = &list(&specs)[0];
    assert_eq!(
        json!([spec["command"], spec["env"], spec["time_limit_s"]]),
        json!([["echo", "a b"], {"A": "b"}, 5400.0])
    );
    assert_eq!(world.json("xjob ps --all --json"), json!([]));
}

#[test]
fn the_manager_and_the_agent_that_a_submission_starts_leave_for_good() {
    let world = World::new(Log::Embedded);
    world.sh("xjob submit --wait true").ok();
    world.sh("for lock in home/*/manager.lock home/*/agent.lock; do flock -w 90 $lock true || exit; done").ok();
    world.sh("flock -n home/*/manager.lock true").ok();
}
