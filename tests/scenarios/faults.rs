//! Dead servers, dead supervisors, and disks that take nothing.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::nats::Nats;
use crate::paraver::Trace;
use crate::world::{
    HOLD, Log, Ran, Who, World, assert_within, for_each, list, named, on_every_log, processes,
    wait_for,
};

/// The job ran, kept its exit code, and the first thing said was a warning with these words.
#[track_caller]
fn ran_with_a_warning(ran: Ran, words: &str) {
    let warning = ran.err.lines().next().unwrap_or_default();
    assert!(
        warning.starts_with("xjob: warning: ")
            && warning.contains(words)
            && ran.err.contains("failed (exit code 3)"),
        "{}",
        ran.err
    );
    assert_eq!((ran.code, ran.out.as_str()), (Some(3), "ran\n"));
}

const JOB: &str = "sh -c 'known storm 1 20; echo ran; exit 3'";

fn spools(world: &World) -> usize {
    world.sh("find home -name '*.spool1'").out.lines().count()
}

/// What a reader on another host finds: it has no spool to deliver and no lock to look at.
fn from_afar(world: &World) -> Option<Value> {
    serde_json::from_str(&world.sh("XJOB_HOME=$PWD/elsewhere xjob show last --json").out).ok()
}

fn twenty_runs_at_once_share_a_new_store(world: World) {
    assert_eq!(world.sh("for turn in $(seq 20); do xjob run --quiet --name job$turn known storm 20 1 & done; wait").ok().err, "");
    let jobs = world.json("xjob ps --all --level process --json");
    assert_eq!(list(&jobs).len(), 20);
    for job in list(&jobs) {
        assert_eq!(json!([job["state"], job["lost_events"]]), json!(["done", 0]));
        assert!(job["tracking"] == "sampled" || processes(job).len() == 21);
    }
    assert_eq!(spools(&world), 0);
}

fn a_killed_supervisors_job_is_lost_with_its_samples(world: World) {
    let mut held = world.hold(&format!(
        "xjob run --interval 50ms sh -c 'known storm 1 200; {HOLD}; echo survived'"
    ));
    world.last_when("samples", |job| {
        job["totals"]["cpu_s"].as_f64() > Some(0.19) && processes(job)[1]["state"] == "ended"
    });
    let follower = world.start("xjob events --follow");
    held.signal(Signal::SIGKILL);
    let events = follower.finish().ok().out;
    assert!(events.lines().count() == 3 && events.contains("unit_lost"), "{events}");
    held.close_input();
    assert_eq!(held.line(), "survived");

    let job = world.last();
    assert_eq!(
        json!([job["state"], job["reason"], job["exit_code"], job["lost_events"]]),
        json!(["failed", "lost", null, 0])
    );
    assert_within(&job["totals"]["cpu_s"], 0.19..0.4);
    assert_within(&named(processes(&job), "known")["cpu_s"], 0.0..0.4);
    assert_eq!((world.json("xjob ps --json"), spools(&world)), (json!([]), 0));
    assert_eq!(world.sh("xjob trace -o t.prv").ok().err, "");
    Trace::checked(&world, "t");
}

fn the_first_reader_after_a_kill_sees_it(world: World) {
    let held = world.hold(&format!("xjob run sh -c '{HOLD}'"));
    held.signal(Signal::SIGKILL);
    held.finish();
    assert_eq!(world.last()["reason"], "lost");
}

on_every_log!(
    twenty_runs_at_once_share_a_new_store,
    a_killed_supervisors_job_is_lost_with_its_samples,
    the_first_reader_after_a_kill_sees_it
);

#[test]
fn from_another_host_a_silent_unit_is_lost_and_an_idle_one_is_not() {
    let world = World::new(Log::JetStream);
    let _idle = world.hold(&format!("xjob run --name idle --interval 1h sh -c '{HOLD}'"));
    let killed = world.hold(&format!("xjob run sh -c '{HOLD}'"));
    killed.signal(Signal::SIGKILL);
    assert_eq!(from_afar(&world).unwrap()["state"], "running");
    assert!(
        world
            .sh("XJOB_HOME=$PWD/elsewhere xjob events --follow")
            .ok()
            .err
            .contains("fallen silent")
    );
    assert_eq!(from_afar(&world).unwrap()["reason"], "lost");
    assert_eq!(world.json("XJOB_HOME=$PWD/elsewhere xjob show idle --json")["state"], "running");
}

#[test]
fn a_job_that_ends_while_nats_is_away_is_delivered_afterwards() {
    let mut world = World::new(Log::JetStream);
    world.nats.as_mut().unwrap().kill();
    ran_with_a_warning(
        world.sh(&format!("xjob run --summary s.json --trace t.prv {JOB}")),
        "cannot use NATS at 127.",
    );
    Trace::checked(&world, "t");
    world.sh("xjob ps").says(1, "cannot use NATS");
    assert_eq!(world.sh("xjob doctor").code, Some(1));
    world.nats.as_mut().unwrap().resume();
    let job =
        wait_for("the forwarder", || from_afar(&world).filter(|job| job["state"] == "failed"));
    assert_eq!(job, serde_json::from_str::<Value>(&world.read("s.json")).unwrap());
    wait_for("the spool's removal", || (spools(&world) == 0).then_some(()));
    wait_for("the forwarder's end", || {
        (world.sh("flock --nonblock home/*/nats-*/spool/forwarder.lock true").code == Some(0))
            .then_some(())
    });
}

#[test]
fn an_outage_in_the_middle_of_a_job_loses_nothing() {
    let mut world = World::new(Log::JetStream);
    let mut held = world.hold(&format!("xjob run --interval 50ms sh -c '{HOLD}; known storm 200 1; echo over; until [ -e end ]; do sleep 0.1; done'"));
    let mut follower = world.start("xjob events --follow");
    assert!(follower.line().contains("job_created"));
    world.nats.as_mut().unwrap().kill();
    held.close_input();
    assert_eq!(held.line(), "over");
    world.nats.as_mut().unwrap().resume();
    wait_for("the backlog", || {
        from_afar(&world).filter(|job| job["totals"]["cpu_s"].as_f64() > Some(0.2))
    });
    world.sh(": >end");
    held.finish().ok();
    let job = world.last();
    assert_eq!(
        json!([job["state"], job["lost_events"], job["totals"]["processes"]]),
        json!(["done", 0, processes(&job).len()])
    );
    assert_eq!(follower.finish().ok().out.lines().count(), 2);
}

#[test]
fn a_supervisor_killed_while_nats_is_away_leaves_its_samples() {
    let mut world = World::new(Log::JetStream);
    world.nats.as_mut().unwrap().kill();
    let held = world.hold(&format!("xjob run --interval 50ms sh -c 'known storm 1 200; {HOLD}'"));
    wait_for("samples in the spool", || {
        (world.sh("find home -name '*.spool1' -size +8k").out.lines().count() == 1).then_some(())
    });
    held.signal(Signal::SIGKILL);
    held.finish();
    world.nats.as_mut().unwrap().resume();
    let job = world.last();
    assert_eq!(job["reason"], "lost");
    assert_within(&job["totals"]["cpu_s"], 0.01..);
}

#[test]
fn a_server_that_does_not_answer_or_has_no_jetstream_does_not_stop_the_job() {
    let mut world = World::new(Log::Embedded);
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    ran_with_a_warning(world.sh(&format!("XJOB_URL=nats://{} xjob run {JOB} 2>err; code=$?; rm -r home; grep warning err >&2; cat err >&2; exit $code", mute.local_addr().unwrap())), "NATS at 127.0.0.1");
    world.nats = Some(Nats::start_with(&[]));
    ran_with_a_warning(world.sh(&format!("xjob run {JOB}")), "JetStream is off");
}

fn a_read_only_home_gives_a_warning_and_the_files_are_still_written(world: World) {
    world.sh("mkdir -m 555 home").ok();
    ran_with_a_warning(
        world.sh(&format!("xjob run --summary s.json --trace t.prv {JOB}")),
        "Permission denied",
    );
    let summary: Value = serde_json::from_str(&world.read("s.json")).unwrap();
    assert_eq!(
        json!([summary["exit_code"], summary["lost_events"], processes(&summary)[0]["name"]]),
        json!([3, 0, "sh"])
    );
    Trace::checked(&world, "t");
    match world.nats {
        Some(_) => assert_eq!(world.last(), summary),
        None => world.sh("xjob ps").says(1, "Permission denied"),
    }
}

for_each!([PerfDenied] [Embedded JetStream]: a_read_only_home_gives_a_warning_and_the_files_are_still_written);

#[test]
fn a_full_home_gives_a_warning_and_what_it_held_can_be_read() {
    let Some(world) = World::of(Who::Root, Log::Embedded) else { return };
    let on_small_disk = |script: &str| {
        std::fs::write(
            world.path("script"),
            format!("mkdir -p home; mount -t tmpfs -o size=1m none home; {script}"),
        )
        .unwrap();
        world.sh("unshare --mount sh script")
    };
    let fill = "cat /dev/zero >home/filler 2>/dev/null";
    ran_with_a_warning(on_small_disk(&format!("{fill}; xjob run {JOB}")), "cannot use");
    ran_with_a_warning(
        on_small_disk(&format!(
            "xjob run -q --name before true; {fill}; xjob run {JOB}; code=$?; xjob ps --all >listed; exit $code"
        )),
        "cannot use",
    );
    assert!(world.read("listed").contains("before"));
    ran_with_a_warning(
        on_small_disk(&format!(
            "xjob run -q --name before true; mount -o remount,ro home; xjob run {JOB}; code=$?; xjob ps --all >listed; exit $code"
        )),
        "Read-only",
    );
    assert!(world.read("listed").contains("before"));
}

#[test]
fn a_damaged_log_does_not_stop_the_job_and_its_records_wait() {
    let world = World::new(Log::Embedded);
    world.run("true");
    world.sh("rm home/*/log.db-*; yes | head -c 9999 | tee home/*/log.db").ok();
    ran_with_a_warning(world.sh(&format!("xjob run {JOB}")), "log.db: file is not a database");
    world.sh("rm home/*/log.db").ok();
    assert_eq!(world.last()["exit_code"], 3);
}
