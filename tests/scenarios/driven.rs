//! Jobs that a gateway drives through a batch system: here plain fork, and in `systems` the real ones.

mod systems;

use std::ops::Deref;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use xjob_schemas::{Body, Message};
use xjob_store::{Record, SpoolFolder, SpoolName};

use crate::site::{Daemon, Site, is_alive};
use crate::world::{Log, World, list, on_every_log, processes, wait_for};

/// The cluster `hpc`, whose shared folder is `shared`, with a gateway that the test starts.
struct Hpc<'a> {
    world: &'a World,
    gateway: Daemon,
}

impl<'a> Hpc<'a> {
    fn add(world: &'a World, flags: &str) -> Self {
        let usual = "--gateway manual --folder $PWD/shared --poll 0.2s";
        world.sh(&format!("mkdir -m 1777 shared && xjob cluster add hpc {usual} {flags}")).ok();
        let gateway = Daemon::start(world, "xjob gateway hpc --allow-root");
        world.sh("timeout 90 xjob nodes --wait 1").ok();
        Self { world, gateway }
    }

    fn restart(&mut self) {
        self.gateway = Daemon::start(self.world, "xjob gateway hpc --allow-root");
    }

    #[track_caller]
    fn send(&self, arguments: &str) -> String {
        self.submit(&format!("--cluster hpc {arguments}"))
    }

    /// The batch system's id, once the gateway says this of it.
    fn until_said(&self, job: &str, words: &str) -> String {
        wait_for(&format!("{job} to be {words:?} there"), || {
            let batch = self.json(&format!("xjob status {job} --json"))["batch"].take();
            batch["state"].as_str().filter(|state| state.contains(words))?;
            Some(batch["id"].as_str().unwrap_or_default().into())
        })
    }

    /// Its state and reason.
    fn ending(&self, job: &str) -> Value {
        self.sh(&format!("timeout 90 xjob wait {job}"));
        let job = self.show(job);
        json!([job["state"], job["reason"]])
    }

    fn logs(&self, job: &str) -> String {
        self.sh(&format!("xjob logs {job}")).ok().out
    }

    fn until_cleared(&self) {
        wait_for("empty folders", || {
            self.sh("find shared -mindepth 2").out.is_empty().then_some(())
        });
    }
}

impl Deref for Hpc<'_> {
    type Target = World;

    fn deref(&self) -> &World {
        self.world
    }
}

fn site(world: World) -> Site {
    Site::new(world, "", &[])
}

/// It is seen and steered as any other while it runs.
fn is_supervised(hpc: &Hpc) {
    let script = "trap 'echo caught; exit 3' USR1; xjob metric set loss 9; echo $XJOB_NODE; gate never & wait";
    std::fs::write(hpc.path("job.sh"), script).unwrap();
    let job = hpc.send("--leftover kill -- sh job.sh");
    hpc.last_when("its processes and its metric", |job| {
        job["units"][0]["processes"].is_array()
            && processes(job).iter().any(|process| process["name"] == "gate")
            && job["metrics"]["loss"] != json!(null)
    });
    wait_for("its output", || (hpc.logs(&job) == "hpc\n").then_some(()));
    hpc.sh(&format!("xjob suspend {job}")).ok();
    hpc.until(&job, "state", "suspended");
    hpc.sh(&format!("xjob resume {job}")).ok();
    hpc.until(&job, "state", "running");
    hpc.sh(&format!(
        "xjob rule add {job} 'loss < 1 => signal USR1' && xjob metric set --job {job} loss 0"
    ))
    .ok();
    assert_eq!(hpc.ending(&job), json!(["failed", "exit"]));
    assert_eq!((&hpc.show(&job)["exit_code"], hpc.logs(&job)), (&json!(3), "hpc\ncaught\n".into()));
}

fn a_driven_job_is_like_any_other(world: World) {
    let site = site(world);
    let steps = r#"--before 'export STEP=before' --after "echo \$code >> $PWD/after""#;
    let hpc = Hpc::add(&site, &format!("--driver fork {steps}"));
    is_supervised(&hpc);
    assert_eq!(hpc.sorted("after", 1), ["1"]);

    let text = "a 'b' \"c\" $(touch d) `e` \\ {{tag}}\n#SBATCH --hold";
    std::fs::write(hpc.path("text"), text).unwrap();
    let job = hpc.send(r#"--env STEP=stale --env "OWN=$(cat text)" -- sh -c 'printf %s "$0$OWN$STEP"' "$(cat text)""#);
    assert_eq!(
        (hpc.ending(&job), hpc.logs(&job)),
        (json!(["done", null]), format!("{text}{text}before"))
    );

    let (cancelled, late) = (hpc.send("gate never"), hpc.send("--time 0.3s gate never"));
    hpc.until(&cancelled, "state", "running");
    hpc.sh(&format!("xjob cancel {cancelled}")).ok();
    assert_eq!(hpc.ending(&cancelled)[0], "cancelled");
    assert_eq!(hpc.ending(&late), json!(["failed", "timeout"]));

    let staged = "--stage-in text --stage-out copy -- sh -c 'cp text copy; [ $PWD != $HOME ]'";
    hpc.sh(&format!("timeout 90 xjob submit --cluster hpc --wait {staged}")).ok();
    assert_eq!(hpc.read("copy"), text);
    let typed = hpc.sh("echo one | timeout 90 xjob submit --cluster hpc -i rev").ok();
    assert_eq!(typed.out, "eno\n");
    hpc.until_cleared();
}

on_every_log!(a_driven_job_is_like_any_other);

#[test]
fn no_ending_is_missed() {
    let site = site(World::new(Log::JetStream));
    let mut hpc = Hpc::add(&site, "--driver fork");
    let start = |hpc: &Hpc, name: &str| {
        let job = hpc.send(&format!(
            "sh -c 'echo $$ $PPID > {name}.pids; gate {name}; seq 2000000; exit 4'"
        ));
        hpc.until(&job, "state", "running");
        let pids = hpc.sorted(&format!("{name}.pids"), 1).remove(0);
        let (own, supervisor) = pids.split_once(' ').unwrap();
        (job, own.to_owned(), supervisor.to_owned())
    };
    for victim in ["supervisor", "carrier"] {
        let (job, own, supervisor) = start(&hpc, victim);
        let carrier = format!("$(cut -d' ' -f4 /proc/{supervisor}/stat)");
        hpc.sh(&format!("kill -9 {}", if victim == "carrier" { carrier } else { supervisor })).ok();
        assert_eq!(hpc.ending(&job), json!(["failed", "lost"]), "{victim}");
        wait_for("its processes to go", || (!is_alive(&own)).then_some(()));
    }

    // Its output fills several spools.
    let (job, _, supervisor) = start(&hpc, "unseen");
    hpc.gateway.end(Signal::SIGKILL);
    hpc.open("unseen");
    wait_for("its end", || (!is_alive(&supervisor)).then_some(()));
    let later = hpc.send("true");
    hpc.restart();
    assert_eq!(
        (hpc.ending(&job), &hpc.show(&job)["exit_code"]),
        (json!(["failed", "exit"]), &json!(4))
    );
    hpc.sh(&format!("xjob logs {job} > got; seq 2000000 | cmp - got")).ok();
    assert_eq!(hpc.ending(&later)[0], "done");
    hpc.until_cleared();
}

#[test]
fn a_gateway_follows_its_cluster_and_a_failed_launch_goes_elsewhere() {
    let site = site(World::new(Log::Embedded));
    let mut hpc = Hpc::add(&site, "--driver fork --program /nowhere/xjob --attribute Speed=2");
    hpc.sh("xjob gateway hpc").says(1, "is running here already");
    hpc.sh("xjob gateway other").says(1, "there is no cluster");
    let failed = hpc.sh("timeout 90 xjob submit --cluster hpc --wait true");
    assert!(
        failed.code == Some(126) && failed.err.contains("/nowhere/xjob: not found"),
        "{}",
        failed.err
    );

    hpc.sh(
        "xjob cluster add spare --driver fork --folder $PWD/shared --poll 0.2s --attribute Speed=1",
    )
    .ok();
    hpc.sh("timeout 90 xjob nodes --wait 2 && timeout 90 xjob submit --cluster any --rank Speed --wait true").ok();
    assert_eq!(hpc.sh("xjob events last | grep unit_sent | grep -o '[a-z]*$'").out, "hpc\nspare\n");

    hpc.sh("xjob cluster set hpc --program none --attribute Speed=3").ok();
    let array = hpc.send("--require 'Speed == 3 && BatchSystem == \"fork\"' --array 1-4 true");
    assert_eq!(hpc.ending(&array)[0], "done");
    let gang = hpc.send("--nodes 3 -- sh -c 'echo $XJOB_RANK >> ranks; gate go'");
    assert_eq!(hpc.sorted("ranks", 3), ["0", "1", "2"]);
    assert_eq!(hpc.events("unit_sent").len(), 1);

    hpc.sh("xjob cluster set hpc --submit-rate 0.001 --attribute Speed=4").ok();
    wait_for("the change", || {
        hpc.sh("xjob nodes show hpc | grep 'Speed.*4'").code.filter(|&code| code == 0)
    });
    let [in_turn, throttled] = [(); 2].map(|()| hpc.send("true"));
    hpc.until_said(&throttled, "rate of submissions is limited");
    assert_eq!(hpc.ending(&in_turn)[0], "done");

    hpc.sh("xjob cluster remove hpc").ok();
    hpc.open("go");
    assert_eq!(hpc.ending(&gang)[0], "done");
    assert_eq!(list(&hpc.show(&gang)["units"]).len(), 3);
    assert!(hpc.events("unit_sent").is_empty());
    hpc.until_cleared();
    wait_for("the gateway to leave", || hpc.sh("xjob gateway hpc").code.filter(|&code| code == 0));
    assert_eq!(hpc.gateway.end(Signal::SIGCONT), Some(0));
}

#[test]
fn a_step_that_fails_is_named_with_its_code() {
    let site = site(World::new(Log::Embedded));
    let hpc = Hpc::add(&site, "--driver fork --before \". $PWD/step # a comment\"");
    for (step, code) in [("false", 1), ("exit 7", 7), ("if", 2)] {
        std::fs::write(hpc.path("step"), step).unwrap();
        let ran = hpc.sh("timeout 90 xjob submit --cluster hpc --wait true");
        let words = [format!("with code {code}: "), format!("the --before step ended with {code}")];
        assert!(words.iter().all(|words| ran.err.contains(words)), "{}", ran.err);
    }
}

#[test]
fn an_administrators_driver_is_heeded_and_a_folder_speaks_only_of_its_own_units() {
    let mut site = site(World::new(Log::JetStream));
    let states = r#"printf '%s\n' "oom = '^oom'" "node_failure = '^node'""#;
    site.sh(&format!("(xjob cluster drivers fork | sed '/^.gang/,/^$/d'; {states}) > own.toml"))
        .ok();
    let step = "if mkdir $PWD/once; then echo node > batch.cause; exit 1; fi";
    let hpc = Hpc::add(&site, &format!("--driver own.toml --before \"{step}\""));
    let rerun = hpc.send("true");
    assert_eq!(hpc.ending(&rerun)[0], "done");
    assert_eq!((hpc.path("once").exists(), hpc.events("unit_sent").len()), (true, 1));
    let oom = hpc.send("sh -c 'cd $XJOB_DEPOT/..; echo oom > batch.cause; kill -TERM -$(cat batch.pid); gate never'");
    assert_eq!(hpc.ending(&oom), json!(["failed", "oom"]));
    let gang = hpc.sh("timeout 90 xjob submit --cluster hpc --wait --nodes 2 true");
    assert!(gang.code == Some(126) && gang.err.contains("cannot start the tasks"), "{}", gang.err);

    let job = hpc.send("sh -c 'gate go; echo late'");
    hpc.until(&job, "state", "running");
    let Hpc { gateway: _gateway, .. } = hpc;
    site.world.nats.as_mut().unwrap().kill();
    site.open("go");
    let folder = site.sh(&format!("printf %s shared/*/xjob-{job}-0")).out;
    let (own, other) = (job.parse().unwrap(), rerun.parse().unwrap());
    let stray = |job, body| Record::from(&Message::lone(job, 0, 7, 0, body));
    let strays = [stray(other, Body::UnitSuspended {}), stray(own, Body::JobCommitted {})];
    wait_for("its end", || site.read(&format!("{folder}/0.trail")).contains("done").then_some(()));
    let mut spool = SpoolFolder::new(site.path(&folder))
        .create(SpoolName { job: own, unit: 0, writer: 1 })
        .unwrap();
    spool.append(&[&strays[..], &[stray(own, Body::UnitResumed {})]].concat()).unwrap();
    site.world.nats.as_mut().unwrap().resume();
    site.until(&job, "state", "done");
    assert_eq!(site.sh(&format!("xjob logs {job}")).out, "late\n");
    let kinds = "grep -o 'unit_suspended\\|job_committed\\|unit_resumed'";
    assert_eq!(
        site.sh(&format!("(xjob events {rerun}; xjob events {job}) | {kinds}")).out,
        "unit_resumed\n"
    );
}
