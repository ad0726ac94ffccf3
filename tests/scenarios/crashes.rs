//! The death of managers, agents, supervisors and servers, under jobs that count their starts.

use std::collections::BTreeSet;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;

use crate::nats::Nats;
use crate::site::{Daemon, Site, is_alive};
use crate::world::*;

on_every_log!(
    a_new_agent_adopts_the_supervisors,
    another_manager_goes_on,
    a_dead_supervisors_attempt_is_lost,
    a_silent_node_loses_its_attempts_and_stops_them_when_it_returns,
);

fn a_new_agent_adopts_the_supervisors(world: World) {
    let mut site = Site::of_one(world, 3);
    for signal in [SIGKILL, SIGTERM] {
        site.sh("rm -f ran go").ok();
        let job = |gate| {
            site.submit(&format!(
                "-- sh -c 'echo $$ >>ran; echo before; gate {gate}; echo after; exit 5'"
            ))
        };
        let (ends_meanwhile, stays) = (job("go"), job("never"));
        let pids = site.sorted("ran", 2);
        site.agents[0].end(signal);
        site.open("go");
        wait_for("one to end", || (!pids.iter().all(is_alive)).then_some(()));
        site.agents[0] = Daemon::start(&site, "xjob agent --allow-root --name n1 --cpus 3");
        assert_eq!(site.sh(&format!("xjob wait {ends_meanwhile}")).code, Some(5));
        assert_eq!(site.sh(&format!("xjob logs {ends_meanwhile}")).ok().out, "before\nafter\n");
        site.until(&stays, "state", "running");
        assert_eq!(site.node("n1")["used_cpus"], 1);
        site.sh(&format!("xjob cancel {stays}")).ok();
        assert_eq!((site.sorted("ran", 2).len(), pids.iter().any(is_alive)), (2, false));
    }
}

fn another_manager_goes_on(world: World) {
    let mut site = Site::of_one(world, 1);
    site.submit("--name first -- sh -c 'echo first >>ran; gate go'");
    site.submit("--name second -- sh -c 'echo second >>ran'");
    site.until("second", "reason", "resources");
    let _other = Daemon::start(&site, "xjob manager");
    site.manager.end(SIGKILL);
    site.sh("touch go; xjob wait first second").ok();
    assert_eq!(site.read("ran"), "first\nsecond\n");
}

fn a_dead_supervisors_attempt_is_lost(world: World) {
    let site = Site::of_one(world, 1);
    let job = "sh -c 'echo $PPID $$ >>ran; [ $XJOB_ATTEMPT = 2 ] || gate never'";
    for (retries, code) in [(0, 125), (1, 0)] {
        site.sh("rm -f ran").ok();
        site.submit(&format!("--retries {retries} -- {job}"));
        let line = site.sorted("ran", 1).remove(0);
        let (supervisor, first) = line.split_once(' ').unwrap();
        site.until("last", "state", "running");
        assert_eq!(site.sh(&format!("kill -9 {supervisor}; xjob wait last")).code, Some(code));
        assert_eq!(site.last()["units"][0]["reason"], "lost");
        wait_for("what it left to end", || (!is_alive(first)).then_some(()));
    }
}

#[test]
fn a_dead_supervisor_leaves_no_process_that_it_had_seen() {
    let site = Site::of_one(World::new(Log::Embedded), 1);
    site.submit("-- sh -c 'setsid env -i sleep 100 & wait'");
    let job = site.last_when("its child", |job| job["units"][0]["processes"][1]["name"] == "sleep");
    site.sh(&format!("kill -9 {}; xjob wait last", job["units"][0]["supervisor_pid"]));
    wait_for("it to end", || (!is_alive(&processes(&job)[1]["pid"])).then_some(()));
}

#[test]
fn a_cancel_names_the_node_that_does_not_answer() {
    let mut site = Site::new(World::new(Log::Embedded), "", &["--timeout 5s"]);
    site.submit("-- gate never");
    site.until("last", "state", "running");
    site.agents[0].end(SIGTERM);
    site.sh("xjob cancel last").says(0, "may still have processes on n1");
}

fn a_silent_node_loses_its_attempts_and_stops_them_when_it_returns(world: World) {
    let site = Site::new(world, "", &["--cpus 2 --timeout 3s", "--cpus 2"]);
    site.sh("xjob nodes drain n2").ok();
    let job = "sh -c 'echo $$ >>$XJOB_NODE; [ $XJOB_NODE = n2 ] || gate never'";
    site.submit(&format!("--name once -- {job}"));
    site.submit(&format!("--name again --retries 1 -- {job}"));
    let pids = site.sorted("n1", 2);
    site.until("once", "state", "running");
    site.until("again", "state", "running");
    site.sh("xjob nodes resume n2").ok();
    // Stopped within a commit, it would keep everyone out of an embedded log.
    wait_for("it to stop between writes", || {
        site.agents[0].signal(SIGCONT);
        site.agents[0].signal(SIGSTOP);
        (site.sh("xjob nodes resume n2").code == Some(0)).then_some(())
    });
    site.sh("xjob wait again").ok();
    assert_eq!(site.until("once", "state", "failed")["reason"], "lost");
    assert_eq!((site.sorted("n2", 1).len(), &site.node("n1")["state"]), (1, &json!("silent")));
    assert!(pids.iter().all(is_alive));

    site.agents[0].signal(SIGCONT);
    wait_for("them to be stopped", || (!pids.iter().any(is_alive)).then_some(()));
    site.sh("timeout 90 xjob nodes --wait 2").ok();
    assert_eq!(site.sh("xjob status once again").ok().out, "failed\ndone\n");
}

#[test]
fn jobs_run_on_and_waits_return_when_nats_is_killed() {
    let mut site = Site::of_one(World::new(Log::JetStream), 1);
    site.submit("--name first -- sh -c 'echo ready; gate go; echo after; echo $$ >ended'");
    site.submit("--name second -- true");
    let (follower, waiter) =
        (site.hold("xjob logs first --follow"), site.start("xjob wait first second"));
    site.world.nats.as_mut().unwrap().kill();
    site.open("go");
    site.sorted("ended", 1);
    site.world.nats.as_mut().unwrap().resume();
    waiter.finish().ok();
    assert_eq!(follower.finish().ok().out, "after\n");
}

#[test]
fn a_log_that_is_made_anew_is_joined_again() {
    let mut site = Site::of_one(World::new(Log::JetStream), 1);
    site.submit("--wait -- sh -c 'echo old >>ran'");
    site.world.nats.as_mut().unwrap().wipe();
    site.submit("--wait -- sh -c 'echo new >>ran'");
    assert_eq!(site.read("ran"), "old\nnew\n");
}

#[test]
fn a_job_runs_that_is_submitted_as_soon_as_the_log_has_gone_back() {
    for manager_restarts in [false, true] {
        let mut site = Site::of_one(World::new(Log::JetStream), 1);
        for (jobs, change) in [(1, "cp -a $1 older"), (3, "rm -r $1/*; cp -a older/* $1")] {
            for _ in 0..jobs {
                let place = || site.sh("find $XJOB_HOME -name cluster-place -exec cksum {} +").out;
                let before = place();
                site.submit("--wait -- true");
                wait_for("the manager to note its place", || (place() != before).then_some(()));
            }
            let nats = site.world.nats.as_mut().unwrap();
            nats.kill();
            let script = format!("set -- {}; {change}", nats.store().display());
            site.sh(&script).ok();
            manager_restarts.then(|| site.manager.end(SIGKILL));
            site.world.nats.as_mut().unwrap().resume();
            if manager_restarts {
                site.manager = Daemon::start(&site.world, "xjob manager");
            }
        }
        site.submit("--wait -- sh -c 'echo new >>ran'");
        assert_eq!(site.read("ran"), "new\n");
    }
}

#[test]
fn an_agent_names_a_running_job_that_the_log_has_lost() {
    let mut site = Site::of_one(World::new(Log::JetStream), 1);
    let job = site.submit("-- gate never");
    site.until(&job, "state", "running");
    site.world.nats.as_mut().unwrap().wipe();
    let said = format!("job {job} runs on");
    let pid: String = wait_for("a warning", || {
        let daemons = site.read("daemons");
        Some(daemons.lines().find(|line| line.contains(&said))?.rsplit(' ').next()?.into())
    });
    site.sh(&format!("kill {pid}")).ok();
    site.submit("--wait -- true");
}

#[test]
fn a_server_and_an_agent_make_a_cluster() {
    let world = World::new(Log::Embedded);
    let start = |listen: &str| {
        let server =
            Daemon::start(&world, &format!("xjob server --listen 0 --nats-listen {listen} >join"));
        (server, world.sorted("join", 2).remove(0))
    };
    let (mut server, export) = start("127.0.0.1:0");
    let (_, address) = export.split_once('@').unwrap();
    assert!(
        export.starts_with("export XJOB_URL=nats://xjob:") && address.starts_with("127.0.0.1:")
    );
    let _agent = Daemon::start(
        &world,
        "env XJOB_HOME=$HOME/node sh -c 'eval \"$(head -1 join)\"; exec $(tail -1 join) --allow-root'",
    );
    let ran = world
        .sh(&format!("{export}; xjob submit --wait -- echo hello >/dev/null && xjob logs last"));
    assert_eq!(ran.ok().out, "hello\n");
    world.sh(&format!("XJOB_URL=nats://{address} xjob ps")).says(1, "authorization");
    world.sh("xjob server --listen 0 --nats-listen 0").says(1, "another `xjob server`");

    world.sh(&format!("{export}; xjob submit --name held -- gate go")).ok();
    server.end(SIGKILL);
    world.sh("rm join; touch go").ok();
    let (_server, again) = start(address);
    assert_eq!(again, export);
    world.sh(&format!("{export}; xjob wait held")).ok();
}

/// Each attempt appends its own name, and each job that was acknowledged leaves its id.
const LOAD: &str = r#"
    while [ ! -e calm ]; do
        job='echo $XJOB_JOB $XJOB_RANK $XJOB_ATTEMPT >>started; sleep 0.3; echo $XJOB_JOB $XJOB_RANK >>finished'
        for shape in "" "--nodes 2" "--array 1-4"; do
            id=$(xjob submit --retries 5 $shape -- sh -c "$job") && echo $id >>acknowledged
        done
        xjob wait $(tail -3 acknowledged) || echo failed >>waits
    done"#;

#[test]
fn every_part_is_killed_in_turn_and_nothing_is_lost_or_repeated() {
    let mut world = World::new(Log::Embedded);
    world.cluster = Nats::cluster();
    let mut site = Site::new(world, "", &["--cpus 2"; 3]);
    let mut standby = Daemon::start(&site, "xjob manager");
    std::fs::write(site.path("load"), LOAD).unwrap();
    let loads = [site.start("sh load 2>>daemons"), site.start("sh load 2>>daemons")];
    let progress = |site: &Site| site.sorted("finished", site.sorted("finished", 0).len() + 8);
    for turn in 0..3 {
        progress(&site);
        site.agents[turn] = {
            site.agents[turn].end(SIGKILL);
            Daemon::start(&site, &format!("xjob agent --allow-root --cpus 2 --name n{}", turn + 1))
        };
        progress(&site);
        std::mem::swap(&mut site.manager, &mut standby);
        standby.end(SIGKILL);
        progress(&site);
        standby = Daemon::start(&site, "xjob manager");
        site.world.cluster[turn].kill();
        progress(&site);
        site.world.cluster[turn].resume();
        site.world.cluster[turn].await_health();
    }
    site.open("calm");
    loads.into_iter().for_each(|load| drop(load.finish().ok()));
    assert!(!site.path("waits").exists());

    let listed = site.sh("xjob wait $(xjob ps --all | awk 'NR > 1 { print $1 }') && XJOB_HOME=$HOME/fresh xjob ps --all --json");
    let jobs: serde_json::Value = serde_json::from_str(&listed.ok().out).unwrap();
    let ids: BTreeSet<_> =
        list(&jobs).iter().map(|job| job["id"].as_str().unwrap().to_owned()).collect();
    assert!(site.sorted("acknowledged", 12).iter().all(|id| ids.contains(id)));
    let (started, finished) = (site.sorted("started", 0), site.sorted("finished", 0));
    assert_eq!(started.windows(2).find(|pair| pair[0] == pair[1]), None);
    let mut ranks = Vec::new();
    for job in list(&jobs) {
        assert_eq!((&job["state"], &job["lost_events"]), (&json!("done"), &json!(0)));
        let id = job["id"].as_str().unwrap();
        ranks.extend((0..number(&job["expected_units"]) as u32).map(|rank| format!("{id} {rank}")));
    }
    ranks.sort();
    assert_eq!(finished, ranks);
}

#[test]
fn an_agent_adopts_its_units_when_the_log_has_a_new_address() {
    let world = World::new(Log::Embedded);
    let start = || {
        world.sh("rm -f join").ok();
        let server = Daemon::start(&world, "xjob server --listen 0 --nats-listen 0 >join");
        let export = world.sorted("join", 2).remove(0);
        (
            server,
            Daemon::start(&world, &format!("sh -c '{export}; exec xjob agent --allow-root'")),
            export,
        )
    };
    let (server, agent, export) = start();
    world.sh(&format!("{export}; xjob submit -- sh -c 'echo >began; gate go; echo end'")).ok();
    world.sorted("began", 1);
    drop(server);
    let (_server, _too_early, export) = start();
    wait_for("the refusal", || {
        world.read("daemons").contains("running here already").then_some(())
    });
    drop(agent);
    let _agent = Daemon::start(&world, &format!("sh -c '{export}; exec xjob agent --allow-root'"));
    assert_eq!(
        world.sh(&format!("{export}; touch go; xjob wait && xjob logs last")).ok().out,
        "end\n"
    );
}
