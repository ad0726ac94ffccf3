//! What `xjob gc` removes, and what it leaves.

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use xjob_schemas::{Body, Filter, JobId, Message, Stream, Topic};
use xjob_store::{Location, Position, Record};

use crate::site::{Daemon, Site};
use crate::world::*;

on_every_log!(
    a_summary_outlives_its_samples_and_then_goes_too,
    size_takes_the_oldest_and_spares_the_newest,
    what_waits_or_runs_keeps_all_that_it_needs,
    a_cluster_goes_on_without_its_old_bookkeeping,
);

const DAY: u32 = 86_400;

impl World {
    /// As it would go so many seconds from now.
    fn gc(&self, ahead: u32, flags: &str) -> Value {
        let clock = format!("LD_PRELOAD={}/clock_step.so CLOCK_AHEAD={ahead}", PROGRAMS.display());
        self.json(&format!("XJOB_URL={} {clock} xjob gc --json {flags}", self.whole_log()))
    }

    pub(crate) fn open_log(&self) -> Box<dyn xjob_store::Log> {
        let here = Location::embedded(&self.path("home")).unwrap();
        let url = self.whole_log();
        if url.is_empty() { here } else { here.on_servers(&url).unwrap() }.open().unwrap()
    }

    fn stored(&self, filter: Filter) -> usize {
        self.open_log().replay(filter, Position::START).unwrap().count()
    }

    fn blobs(&self) -> usize {
        self.open_log().stock().unwrap().blobs().unwrap().0.len()
    }

    /// With whether each is trimmed.
    fn listed(&self, prefix: &str) -> Value {
        let jobs = self.json(&format!("{prefix} xjob ps --all --json"));
        list(&jobs).iter().map(|job| json!([job["name"], job["trimmed"]])).collect()
    }
}

fn counts(swept: &Value) -> [f64; 3] {
    ["trimmed_jobs", "thinned_jobs", "forgotten_jobs"].map(|field| number(&swept[field]))
}

fn a_summary_outlives_its_samples_and_then_goes_too(world: World) {
    let site = Site::of_one(world, 1);
    let pinned = site.blobs();
    let job = "sh -c 'known storm 5 2; xjob metric set loss 0.5; echo said | tee out; exit 3'";
    assert_eq!(
        site.sh(&format!("xjob submit --wait --name old --stage-out out -- {job}")).code,
        Some(3)
    );
    let before = site.show("old");
    let id: JobId = before["id"].as_str().unwrap().parse().unwrap();
    assert_eq!(counts(&site.gc(89 * DAY, "")), [0.0; 3]);
    assert_eq!((site.show("old"), site.sh("xjob fetch old").code), (before.clone(), Some(0)));

    assert_eq!(counts(&site.gc(91 * DAY, "")), [1.0, 0.0, 0.0]);
    let after = site.show("old");
    for field in ["state", "exit_code", "totals", "programs", "metrics", "lost_events", "ended"] {
        assert_eq!(after[field], before[field], "{field}");
    }
    assert_eq!(
        json!([before["trimmed"], after["trimmed"], processes(&after)]),
        json!([false, true, []])
    );
    assert_eq!(
        [Stream::Samples, Stream::Output].map(|it| site.stored(Filter::job(it, id))),
        [0, 0]
    );
    assert_eq!(site.blobs(), pinned);
    for command in ["logs", "fetch", "rerun", "trace -o old.prv"] {
        site.sh(&format!("xjob {command} old")).says(1, "retention has removed");
    }
    site.sh("xjob trace old -o old.html && xjob trace old -o old.arrow --table events").ok();

    assert_eq!(counts(&site.gc(91 * DAY, "--summary-age 92d")), [0.0; 3]);
    assert_eq!(counts(&site.gc(91 * DAY, "--summary-age 90d")), [0.0, 0.0, 1.0]);
    assert_eq!(site.listed(""), json!([]));
    site.sh(&format!("xjob show {id}")).says(1, "no job has");
    site.gc(200 * DAY, "");
    assert_eq!(site.stored(Filter::job(Stream::Events, id)), 0);
    // By its own clock, a server has only just stored the first job's environment.
    site.sh("LATER=1 xjob submit --wait true").ok();
}

fn size_takes_the_oldest_and_spares_the_newest(world: World) {
    let site = Site::of_one(world, 1);
    for name in ["a", "b", "c"] {
        site.sh(&format!("xjob submit --wait --quiet --name {name} -- head -c 1M /dev/urandom"))
            .ok();
    }
    let spared = site.gc(0, "--size 2.7M");
    assert_eq!(counts(&spared), [0.0; 3]);
    assert_within(&spared["after_bytes"], 3.0 * MIB..);
    assert_within(&site.gc(0, "--size 2.7M --spare 0")["after_bytes"], 2.0 * MIB..2.7 * MIB);
    assert_eq!(site.listed(""), json!([["a", true], ["b", false], ["c", false]]));
    assert_eq!(site.sh("xjob logs b | wc -c").ok().out, "1048576\n");
    if site.log() == Log::Embedded {
        assert_within(&site.json("stat -c %s home/*/log.db"), ..2.7 * MIB);
    }
    assert_eq!(counts(&site.gc(0, "--size 1k --spare 0")), [2.0, 0.0, 3.0]);
    assert_eq!(site.listed(""), json!([]));
}

fn what_waits_or_runs_keeps_all_that_it_needs(world: World) {
    let site = Site::of_one(world, 2);
    site.sh("echo input >in; xjob submit --wait --name first --stage-out made -- sh -c 'echo made >made'").ok();
    site.sh("rm made; xjob submit --wait --name other true").ok();
    site.submit("--name runs -- sh -c 'echo $$ >>ran; echo early; gate go'");
    site.submit("--name waits --after runs --stage-in in --stage-in job:first/made -- cat in made");
    site.sorted("ran", 1);
    site.sh("rm in").ok();
    // The one that runs is thinned if it has had a checkpoint by now.
    let [trimmed, _, forgotten] =
        counts(&site.gc(1000 * DAY, "--age 0 --summary-age 0 --size 1k --spare 0"));
    assert_eq!([trimmed, forgotten], [1.0, 1.0]);
    assert_eq!(site.show("runs")["state"], "running");
    site.sh("touch go; xjob wait runs waits").ok();
    assert_eq!(site.sh("xjob logs runs; xjob logs waits").ok().out, "early\ninput\nmade\n");
    assert_eq!(site.sorted("ran", 1).len(), 1);
}

fn a_cluster_goes_on_without_its_old_bookkeeping(world: World) {
    let mut site = Site::of_one(world, 2);
    site.submit("--name runs -- sh -c 'echo runs >>ran; gate go'");
    site.sh("for turn in 1 2 3 4; do xjob submit --wait true || exit; done").ok();
    site.gc(DAY, "--summary-age 0");
    let events = |topic| site.stored(Filter::stream(Stream::Events).about(topic));
    assert_eq!([Topic::Round, Topic::Order].map(events), [1, 1]);
    site.manager.end(SIGKILL);
    site.manager =
        Daemon::start(&site, "sh -c 'find home -name \"cluster-*\" -delete; exec xjob manager'");
    site.sh("xjob submit --wait -- sh -c 'echo later >>ran'").ok();
    assert_eq!(site.node("n1")["used_cpus"], 1);
    site.sh("touch go; xjob wait runs").ok();
    assert_eq!(site.sorted("ran", 2), ["later", "runs"]);
}

#[test]
fn a_host_that_was_away_learns_what_is_forgotten() {
    let world = World::new(Log::JetStream);
    let held = world.hold(&format!("xjob run --quiet --name old sh -c '{HOLD}'"));
    let [soon, late] = ["XJOB_HOME=$PWD/soon", "XJOB_HOME=$PWD/late"];
    wait_for("the job", || {
        [soon, late].iter().all(|host| world.listed(host) != json!([])).then_some(())
    });
    held.finish();
    world.gc(0, "--summary-age 0");
    assert_eq!(world.listed(soon), json!([]));
    world.gc(31 * DAY, "");
    assert_eq!(world.stored(Filter::stream(Stream::Events).about(Topic::Forgotten)), 0);
    assert_eq!(world.listed(late), json!([]));
}

#[test]
fn a_sweep_that_was_cut_short_is_finished_unless_the_job_has_moved_on() {
    let world = World::new(Log::Embedded);
    for (name, behind) in [("idle", 0), ("moved", 1)] {
        let job =
            world.run(&format!("--name {name} true"))["id"].as_str().unwrap().parse().unwrap();
        let events = world.stored(Filter::job(Stream::Events, job)) as u64 - behind;
        let announcement = Message::lone(job, 0, 7, 0, Body::JobForgotten { events });
        world.open_log().append(&[Record::from(&announcement)]).unwrap();
        world.gc(0, "");
        assert_eq!(world.stored(Filter::job(Stream::Samples, job)).min(1) as u64, behind);
    }
    assert_eq!(world.listed(""), json!([["moved", false]]));
}

#[test]
fn a_running_job_that_fills_the_log_loses_only_old_samples() {
    for log in [Log::Embedded, Log::JetStream] {
        let world = World::new(log);
        let job = "sh -c 'echo ready; until [ -e end ]; do known storm 200 0; done'";
        let held = world.hold(&format!("xjob run --quiet --interval 10ms {job}"));
        let checkpoints = Filter::stream(Stream::Samples).about(Topic::Checkpoint);
        wait_for("checkpoints", || (world.stored(checkpoints) > 1).then_some(()));
        assert_eq!(counts(&world.gc(60, "--size 1k --spare 0")), [0.0, 1.0, 0.0]);
        world.open("end");
        held.finish().ok();
        let job = world.last();
        assert_eq!(
            json!([job["state"], job["trimmed"], job["lost_events"]]),
            json!(["done", true, 0])
        );
        assert_within(&job["totals"]["processes"], processes(&job).len() as f64 + 1.0..);
        assert_eq!(processes(&job)[0]["name"], "sh");
        world.sh("xjob trace -o t.prv").says(0, "retention has removed");
        crate::paraver::Trace::checked(&world, "t");
    }
}

#[test]
fn limits_that_are_saved_first_thing_set_the_next_sweep() {
    let world = World::new(Log::JetStream);
    world.gc(0, "--spare 1m --save");
    world.sh("test $(stat -c %Y home/*/nats-*/sweep-due) -le $(($(date +%s) + 60))").ok();
}

#[test]
fn saved_limits_are_applied_unasked() {
    let world = World::new(Log::Embedded);
    let limits =
        json!({"age_s": 0.0, "summary_age_s": null, "size_bytes": null, "spare_s": 3600.0});
    assert_eq!(world.gc(0, "--age 0 --size none --save")["limits"], limits);
    assert_eq!(world.gc(0, "")["limits"], limits);
    world.run("true");
    assert_eq!(world.listed(""), json!([["true", false]]));
    let later = format!("LD_PRELOAD={}/clock_step.so CLOCK_AHEAD=3601", PROGRAMS.display());
    world.sh(&format!("{later} xjob ps")).ok();
    world.last_when("a sweep", |job| job["trimmed"] == true);
}

#[test]
fn gc_refuses_a_bare_number_and_a_users_login() {
    let world = World::new(Log::Server);
    world.sh("xjob gc --age 30").says(2, "with a unit");
    world.sh("xjob gc --size 10").says(2, "with a unit");
    world.sh("xjob gc").says(1, "join token");
}
