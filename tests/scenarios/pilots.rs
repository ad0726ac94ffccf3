//! Pilots: agents that xjob submits to a batch system for the jobs that wait.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use xjob_schemas::*;
use xjob_store::{Location, Position, Record};

use crate::batch_systems::Slurm;
use crate::lab::Lab;
use crate::site::{Daemon, Site, is_alive};
use crate::world::{Log, World, column, list, on_every_log, wait_for};

const FORK: &str =
    "xjob cluster add c --driver fork --allow-root --cpus 8 --poll 200ms --env TMPDIR=$PWD";

on_every_log!(
    a_task_has_the_variables_of_a_batch_job_of_its_own,
    small_jobs_run_in_pilots_that_then_leave,
    the_work_of_a_killed_pilot_is_retried
);

fn pilots(world: &World) -> Vec<Value> {
    list(&world.json("xjob ps --all --tag xjob-pilot --json")).into()
}

fn until_all_have_left(world: &World) {
    world.cluster_when("c", |cluster| cluster["queued"] == 0 && cluster["running"] == 0);
    world.until_nodes_are(json!(["c"]));
}

fn add_slurm(world: &World, slurm: &Slurm, flags: &str) {
    let conf = &slurm.env()["SLURM_CONF"];
    let add = "xjob cluster add c --driver slurm --allow-root --cpus 64 --poll 500ms --folder $PWD/shared";
    world.sh(&format!("{add} --env SLURM_CONF={conf} {flags}")).ok();
}

fn small_jobs_run_in_pilots_that_then_leave(world: World) {
    let site = Site::new(world, "", &[]);
    let _rival = Daemon::start(&site, "xjob manager");
    site.sh(&format!(
        "{FORK} --attribute Disk=7 --pilots 2 --pilot-cpus 2 --pilot-idle 5s; seq 20 >lines"
    ))
    .ok();
    let job = site.submit(
        r#"--cluster c --require 'Disk == 7' --env WORD=w --each-line lines -- sh -c 'echo $XJOB_NODE >>nodes; gate go; echo $WORD$0' {}"#,
    );
    let mut nodes = site.sorted("nodes", 4);
    nodes.dedup();
    let mut expected =
        Vec::from_iter(pilots(&site).iter().map(|it| format!("c-{}", it["id"].as_str().unwrap())));
    expected.sort();
    assert_eq!((nodes.len(), nodes), (2, expected));
    assert_eq!(site.last()["id"], *job);
    site.open("go");
    site.sh(&format!("timeout 90 xjob wait {job}")).ok();
    assert_eq!(site.sh(&format!("xjob logs {job} | grep -c 'w[0-9]'")).out, "20\n");

    let place = |flags: &str| {
        let submit =
            format!("timeout 90 xjob submit --cluster c --wait {flags} -- printenv XJOB_NODE");
        site.sh(&format!("{submit} >/dev/null && xjob logs last")).ok().out
    };
    assert_eq!(
        ["--cpus 3", "--time 2h", "--own-batch-job", "--mem 100G", "--queue q"].map(place),
        ["c\n"; 5]
    );
    until_all_have_left(&site);
    assert_eq!(column(&pilots(&site), "state"), json!(["done", "done"]));

    let typed = site.sh("echo hello | timeout 90 xjob submit --cluster c --interactive -- sh -c 'cat; printenv XJOB_NODE'");
    assert!(typed.out.starts_with("hello\nc-"), "{}{}", typed.out, typed.err);
    site.sh("xjob cancel --tag xjob-pilot");
    until_all_have_left(&site);
}

fn a_task_has_the_variables_of_a_batch_job_of_its_own(world: World) {
    let site = Site::new(world, "", &[]);
    let before = "export MOD=loaded NEW=new XJOB_SCRATCH=$PWD/fast";
    site.sh(&format!(r#"mkdir fast; {FORK} --env OWN=theirs --pilots 1 --pilot-mem 1G --pilot-idle 1s --before "{before}""#)).ok();
    let task = "echo ${XJOB_NODE%%[0-9a-z][0-9a-z]*} $MOD $NEW $OWN $XJOB_SURROUNDINGS $(pwd | grep -c /fast/)";
    for (flags, node) in [("--own-batch-job", "c"), ("--mem 500M", "c-")] {
        let submit = format!(
            "MOD=mine OWN=mine timeout 90 xjob submit --cluster c --wait --scratch {flags}"
        );
        let said = site.sh(&format!("{submit} -- sh -c '{task}' >&2 && xjob logs last")).ok().out;
        assert_eq!(said, format!("{node} loaded new mine 1\n"));
    }
    until_all_have_left(&site);
}

fn the_work_of_a_killed_pilot_is_retried(world: World) {
    let site = Site::new(world, "", &[]);
    site.sh(&format!("{FORK} --pilots 1 --pilot-idle 1s")).ok();
    let task =
        r#"echo $$ $(cut -d" " -f4 /proc/$PPID/stat) >>pids; [ $XJOB_ATTEMPT = 2 ] || gate never"#;
    let job = site.submit(&format!("--cluster c --retries 1 -- sh -c '{task}'"));
    let pids = site.sorted("pids", 1).remove(0);
    let (task, pilot) = pids.split_once(' ').unwrap();
    kill(Pid::from_raw(pilot.parse().unwrap()), Signal::SIGKILL).unwrap();
    site.sh(&format!("timeout 90 xjob wait {job}")).ok();
    assert!(!is_alive(task));
    until_all_have_left(&site);
    assert_eq!(column(&pilots(&site), "state"), json!(["failed", "done"]));
}

#[test]
fn each_task_runs_once_while_pilots_reach_their_limit() {
    let site = Site::new(World::new(Log::JetStream), "", &[]);
    site.sh(&format!("{FORK} --pilots 1 --pilot-time 30s --pilot-idle 1s")).ok();
    // The tasks are short, so that some are sent ahead, and go on until a second pilot has had one.
    let task = "echo $XJOB_TASK $XJOB_NODE >>ran; sleep 0.02";
    let job = site.submit(&format!("--cluster c --array 1-100000 -- sh -c '{task}'"));
    let ran = || site.sh("cut -d' ' -f2 ran | uniq | wc -l").out;
    wait_for("a second pilot", || (ran() == "2\n").then_some(()));
    site.sh(&format!("xjob hold {job}")).ok();
    until_all_have_left(&site);
    assert_eq!(site.sh("cut -d' ' -f1 ran | sort | uniq -d").out, "");
    let tasks = &site.show(&job)["tasks"];
    assert_eq!(
        (&tasks["failed"], &tasks["done"]),
        (&json!(0), &json!(site.read("ran").lines().count()))
    );
    assert_eq!(pilots(&site)[0]["state"], "done");
    site.sh(&format!("xjob cancel {job}")).ok();
}

#[test]
fn only_pilots_reach_slurm_and_those_not_needed_are_cancelled() {
    let Some(slurm) = Slurm::start() else { return };
    let site = Site::new(World::new(Log::Server), "", &[]);
    add_slurm(&site, &slurm, "--pilots 3 --pilot-cpus 4 --pilot-idle 10s");
    // Slurm has room for two.
    let task = "echo $XJOB_TASK >>began; gate go; echo $XJOB_TASK >>ran";
    let job = site.submit(&format!("--cluster c --array 1-1000 -- sh -c '{task}'"));
    site.sorted("began", 8);
    site.cluster_when("c", |cluster| cluster["running"] == 2 && cluster["queued"] == 1);
    site.sh(&format!("xjob hold {job}")).ok();
    site.cluster_when("c", |cluster| cluster["queued"] == 0);
    site.sh(&format!("xjob cluster set c --pilots 2 && touch go && xjob release {job} && timeout 200 xjob wait {job}")).ok();
    assert_eq!(site.sh("sort -n ran").out, site.sh("seq 1000").out);
    until_all_have_left(&site);
    let states = site.sh("xjob ps --all --tag xjob-pilot | grep -ow 'done\\|cancelled' | sort").out;
    assert_eq!(states, "cancelled\ndone\ndone\n");
    assert_eq!(slurm.sh("squeue -ht all -o %C").out, "4\n4\n4\n");
}

#[test]
fn a_pilot_that_cannot_reach_the_log_says_so_and_is_tried_ever_more_seldom() {
    let Some(slurm) = Slurm::start() else { return };
    let site = Site::new(World::new(Log::Embedded), "", &[]);
    add_slurm(&site, &slurm, "--pilots 1");
    let job = site.submit("--cluster c -- true");
    site.cluster_when("c", |cluster| cluster["pilots"][0]["failures"]["count"] == 2);
    let listed = site.sh("xjob cluster list").ok().out;
    assert!(listed.contains("cannot reach the embedded log on"), "{listed}");
    site.sh(&format!("xjob cluster set c --pilots none && timeout 90 xjob wait {job}")).ok();
}

#[test]
fn a_pilots_token_is_good_for_its_own_node_and_units_alone() {
    let lab = Lab::new("", 1);
    let (ana, bo) = (lab.add("ana", ""), lab.add("bo", ""));
    lab.sh(&format!("{FORK} --pilots 1 --pilot-idle 1s")).ok();
    let start = |who: &crate::lab::Person, flags: &str, file: &str| -> (JobId, String, String) {
        let script = format!("echo $XJOB_NODE $XJOB_TOKEN >{file}; gate go");
        let job = who.out(&format!("xjob submit {flags} -- sh -c '{script}'"));
        let line = lab.sorted(file, 1).remove(0);
        let (node, token) = line.split_once(' ').unwrap();
        (job.parse().unwrap(), node.into(), token.into())
    };
    let (hers, her_node, _) = start(&ana, "--cluster c", "a");
    let (his, name, token) = start(&bo, "--cluster c", "b");
    let (elsewhere, _, false_token) = start(&bo, "--tag xjob-pilot", "f");
    assert_ne!(her_node, name);
    ana.out(&format!("xjob share {hers} --control bo"));
    let open = |token: &str| {
        Location::embedded(&lab.path("home"))
            .unwrap()
            .through(&lab.login(token))
            .unwrap()
            .open()
            .unwrap()
    };
    let (log, node) = (open(&token), node_id(&name));
    fn status<T>(outcome: xjob_store::Result<T>) -> u16 {
        match outcome {
            Err(xjob_store::Error::Refused { status, .. }) => status,
            outcome => outcome.map(|_| 200).unwrap(),
        }
    }
    let first = |job| {
        let mut entries = log.replay(Filter::job(Stream::Events, job), Position::START).unwrap();
        Message::decode(&entries.next().unwrap().unwrap().payload).unwrap().body
    };
    let (Body::NodeJoined(joined), Body::JobSubmitted(spec)) = (first(node), first(hers)) else {
        panic!("those are not their first events")
    };
    assert_eq!(status(log.get_blob(&spec.main.recipe)), 403);
    for other in [node_id(&her_node), node_id("n1"), node_id("c"), JobId::DIRECTORY, JobId::SCRIPTS]
    {
        assert_eq!(status(log.newest(&[Filter::job(Stream::Events, other)])), 403);
    }

    let joining = |change: &dyn Fn(&mut NodeJoined)| {
        let mut joined = joined.clone();
        change(&mut joined);
        Body::NodeJoined(joined)
    };
    let role = |role: Role| joining(&|it| it.offer.outpost.as_mut().unwrap().role = role.clone());
    let record = |job, body| Record::from(&Message::lone(job, 0, 7, xjob_node::now(), body));
    let said = Body::Output { pipe: Pipe::Stdout, dropped: 0, bytes: Bytes("said".into()) };
    for (job, body, expected) in [
        (his, said.clone(), 200),
        (hers, said.clone(), 403),
        (elsewhere, said, 403),
        (node, Body::NodeReport(NodeReport::default()), 200),
        (node_id(&her_node), Body::NodeReport(NodeReport::default()), 403),
        (node_id("n1"), Body::NodeLeft { agent: 0 }, 403),
        (node_id("n1"), joining(&|it| it.name = "n1".into()), 403),
        (node, joining(&|it| it.name = "n1".into()), 403),
        (node, joining(&|it| it.cpus = 100), 403),
        (node, joining(&|it| it.offer.outpost = None), 403),
        (node, role(Role::Pilot { owner: "ana".into(), until: None }), 403),
        (node, role(Role::Gateway { pilots: None }), 403),
        (node, Body::NodeDrained { drained: false }, 403),
        (node, Body::JobOrdered { job: hers, verb: Verb::Cancel }, 403),
    ] {
        assert_eq!(status(log.append(&[record(job, body.clone())])), expected, "{body:?}");
    }
    for job in [hers, elsewhere] {
        assert_eq!(status(log.claim(&record(job, Body::UnitLost(UnitEnded::default())))), 403);
    }
    let false_name = pilot_node("c", elsewhere);
    let as_false = record(node_id(&false_name), joining(&|it| it.name.clone_from(&false_name)));
    assert_eq!(status(open(&false_token).append(&[as_false])), 403);

    lab.open("go");
    lab.sh(&format!("timeout 90 xjob wait {hers} {his} {elsewhere}")).ok();
    lab.until_nodes_are(json!(["c", "n1"]));
    assert_eq!(status(log.newest(&[Filter::job(Stream::Events, node)])), 401);
}
