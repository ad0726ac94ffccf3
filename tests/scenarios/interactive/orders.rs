//! What an agent makes of each order, with the test as its manager.

use std::cell::Cell;
use std::fs;

use nix::sys::signal::Signal;
use xjob_schemas::*;
use xjob_store::{Location, Position, Record};

use crate::site::{Daemon, Site, is_alive};
use crate::world::{Log, World, wait_for};

const AGENT: &str =
    "sh -c 'echo $$ >agent; exec xjob agent --allow-root --name n1 --cpus 2 --mem 4G --gpus 3'";

struct Desk {
    agent: Daemon,
    log: Box<dyn xjob_store::Log>,
    orders: Cell<u64>,
    world: World,
}

impl Desk {
    fn new(world: World) -> Self {
        let agent = Daemon::start(&world, AGENT);
        world.sh("timeout 90 xjob nodes --wait 1").ok();
        let location = Location::embedded(&world.path("own")).unwrap();
        let log = location.on_servers(&world.whole_log()).unwrap().open().unwrap();
        Self { agent, log, orders: Cell::new(0), world }
    }

    fn events(&self, job: JobId) -> Vec<Body> {
        let entries = self.log.replay(Filter::job(Stream::Events, job), Position::START).unwrap();
        entries.map(|entry| Message::decode(&entry.unwrap().payload).unwrap().body).collect()
    }

    fn first<T>(&self, job: JobId, pick: impl Fn(Body) -> Option<T>) -> T {
        wait_for("an event", || self.events(job).into_iter().find_map(&pick))
    }

    fn until(&self, job: JobId, kind: &str) -> Body {
        self.first(job, |body| (body.kind() == kind).then_some(body))
    }

    fn order(&self, body: Body) {
        self.orders.update(|last| last + 1);
        let message = Message::lone(node_id("n1"), 0, MANAGER, 0, body);
        self.log.append(&[Record::from(&Message { seq: self.orders.get(), ..message })]).unwrap();
    }

    fn launch(&self, command: &str, slot: Slot, prepare: bool) -> JobId {
        let job = self.world.submit(&format!("-- {command}")).parse().unwrap();
        let Body::JobSubmitted(spec) = self.until(job, "job_submitted") else { unreachable!() };
        let Body::NodeJoined(node) = self.until(node_id("n1"), "node_joined") else {
            unreachable!()
        };
        let attempts = vec![Attempt { unit: 0, rank: 0, number: 1 }];
        let placement = Placement { agent: node.agent, slot, attempts, ..Placement::default() };
        let terms = Terms { ranks: 1, prepare, gpus: slot.gpus, ..Terms::default() };
        self.order(Body::LaunchOrdered(Launch { job, placement, recipe: spec.main.recipe, terms }));
        job
    }

    fn prepared(&self, command: &str) -> JobId {
        let job = self.launch(command, Slot::default(), true);
        self.until(job, "unit_prepared");
        job
    }

    fn refusal(&self, job: JobId) -> (String, bool) {
        let Body::UnitRefused { cause, again, .. } = self.until(job, "unit_refused") else {
            unreachable!()
        };
        (cause, again)
    }

    fn evict(&self, job: JobId, signal: i32, grace: Nanos) {
        let (id, request) = (self.orders.get(), Request::Evict { signal, grace });
        self.order(Body::UnitRequested { job, unit: 0, id, request });
    }

    fn cancelled_with(&self, job: JobId) -> Option<Exit> {
        let Body::UnitEnded(ended) = self.until(job, "unit_ended") else { unreachable!() };
        assert!(ended.cancelled && ended.left_behind.is_empty());
        ended.exit
    }

    fn restart_around(&mut self, meanwhile: Body) {
        self.agent.end(Signal::SIGKILL);
        self.order(meanwhile);
        self.agent = Daemon::start(&self.world, AGENT);
    }
}

#[test]
fn a_prepared_unit_starts_once_and_only_when_it_is_committed() {
    let mut desk = Desk::new(World::new(Log::JetStream));
    let [job, cancelled, suspended] =
        ["sh -c 'echo started >>starts; gate go'", "touch never", "touch never"]
            .map(|it| desk.prepared(it));
    for (job, verb) in [(cancelled, Verb::Cancel), (suspended, Verb::Suspend)] {
        desk.order(Body::JobOrdered { job, verb });
        desk.order(Body::JobOrdered { job, verb: Verb::Commit });
        assert_eq!(desk.refusal(job), ("it was called off".into(), true));
    }
    assert!(!desk.world.path("starts").exists());
    desk.restart_around(Body::JobOrdered { job, verb: Verb::Commit });
    desk.world.sorted("starts", 1);
    desk.restart_around(Body::JobOrdered { job, verb: Verb::Commit });
    desk.world.open("go");
    desk.until(job, "unit_ended");
    assert!(desk.world.read("starts") == "started\n" && !desk.world.path("never").exists());
}

#[test]
fn a_unit_that_could_not_start_is_not_prepared_and_one_whose_supervisor_dies_is_closed() {
    let desk = Desk::new(World::new(Log::JetStream));
    desk.world.sh(r"printf '#!/bin/sh\r\n' >dos; chmod +x dos; touch plain").ok();
    for program in ["no-such", "./dos", "./plain", "/tmp"] {
        let (cause, again) = desk.refusal(desk.launch(program, Slot::default(), true));
        let started = desk.until(desk.launch(program, Slot::default(), false), "unit_ended");
        assert!(matches!(started, Body::UnitEnded(ended) if ended.error == Some(cause) && !again));
    }
    let job = desk.prepared("touch never");
    // Of the agent's children, only that one is in the job's folder.
    desk.world.sh(
        "for pid in $(pgrep -P $(cat agent)); do [ /proc/$pid/cwd -ef . ] && kill -9 $pid; done",
    );
    desk.until(job, "unit_lost");
}

#[test]
fn an_evicted_unit_is_warned_and_then_killed() {
    let desk = Desk::new(World::new(Log::JetStream));
    let start = |name: &str, script: &str| {
        let job = desk.launch(&format!("sh -c '{script}; gate never & echo $! >{name}; while :; do wait; [ -e $HOME ] || exit; done'"), Slot::default(), false);
        (job, desk.world.sorted(name, 1).remove(0))
    };
    let (saves, _) = start("a", r#"trap "kill \$!; exit 0" USR1"#);
    desk.order(Body::JobOrdered { job: saves, verb: Verb::Suspend });
    desk.until(saves, "unit_suspended");
    desk.evict(saves, libc::SIGUSR1, 3600 * SECOND);
    assert_eq!(desk.cancelled_with(saves), Some(Exit::Code(0)));

    let (stays, child) = start("b", r#"trap "" TERM"#);
    desk.evict(stays, libc::SIGTERM, 200 * MILLISECOND);
    assert!(desk.cancelled_with(stays) == Some(Exit::Signal(libc::SIGKILL)) && !is_alive(child));

    let (slow, child) = start("c", r#"trap "echo >warned" USR2"#);
    desk.evict(slow, libc::SIGUSR2, 3600 * SECOND);
    desk.world.sorted("warned", 1);
    assert!(is_alive(child));
    desk.order(Body::JobOrdered { job: slow, verb: Verb::Cancel });
    assert_eq!(desk.cancelled_with(slow), Some(Exit::Signal(libc::SIGTERM)));
}

#[test]
fn a_warning_reaches_the_command_under_a_launcher() {
    let site = Site::new(World::new(Log::JetStream), "", &["--cpus 1"; 2]);
    let script = r#"trap "echo >warned; exit" USR1; echo >>starts; until [ -e warned -o ! -e $HOME ]; do sleep 0.05; done"#;
    site.submit(&format!(
        "--mpi plain --while true --warn-signal USR1 --grace 1h -- sh -c '{script}'"
    ));
    site.sorted("starts", 1);
    site.sh("xjob migrate last && timeout 80 xjob wait last").ok();
    assert!(site.path("warned").exists() && site.read("starts") == "\n\n");
}

#[test]
fn each_kind_of_slot_may_fill_the_node_and_no_gpu_is_given_twice() {
    let desk = Desk::new(World::new(Log::JetStream));
    let slot = |cpus, gpus, interactive| Slot { cpus, gpus, interactive, ..Slot::default() };
    for slot in [slot(2, 0b101, false), slot(2, 0, true), slot(0, 0b10, false)] {
        desk.launch("sh -c 'echo =${CUDA_VISIBLE_DEVICES-unset} >>gpus; gate never'", slot, false);
    }
    assert_eq!(desk.world.sorted("gpus", 3), ["=", "=0,2", "=1"]);
    for job in [slot(1, 0, false), slot(1, 0, true), slot(0, 0b110, false)]
        .map(|slot| desk.launch("true", slot, false))
    {
        assert_eq!(desk.refusal(job), ("its slot was not free in time".into(), true));
    }
}

/// Of each of a process's threads, and of its session if the kernel has autogroups.
fn niceness(pid: &str) -> (Vec<i32>, Option<i32>) {
    let field = |path: std::path::PathBuf, from_end: bool| {
        let text = fs::read_to_string(path).ok()?;
        let mut words = text.rsplit(')').next()?.split_whitespace();
        if from_end { words.last() } else { words.nth(16) }?.parse().ok()
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let mut nice: Vec<_> =
        threads.filter_map(|thread| field(thread.path().join("stat"), false)).collect();
    nice.dedup();
    (nice, field(format!("/proc/{pid}/autogroup").into(), true))
}

pub(super) fn until_nice(pid: &str, threads: i32, session: i32) {
    wait_for(&format!("nice {threads} in a session of nice {session}"), || {
        let (own, of_session) = niceness(pid);
        (own == [threads] && of_session.is_none_or(|nice| nice == session)).then_some(())
    })
}

/// An agent that could not take it back leaves the threads' own values alone.
pub(super) fn step(world: &World) -> i32 {
    if world.sh("nice -n 1 nice -n -1 true").err.is_empty() { 10 } else { 0 }
}

fn a_job_gives_way_and_gets_its_own_priority_back(world: World) {
    let mut desk = Desk::new(world);
    let step = step(&desk.world);
    let script = r#"run() { name=$1; shift; "$@" sh -c "echo \$\$ >$name; exec gate end" & }
        run plain; run meek nice -n 15; run apart setsid
        python3 -c "import os, threading; threading.Thread(target=os.system, args=[f'echo {os.getpid()} >threads; gate end']).start()" &
        gate later; run later-on nice -n 3; wait"#;
    fs::write(desk.world.path("script"), script).unwrap();
    let (job, other) = (
        desk.launch("sh script", Slot::default(), false),
        desk.prepared("sh -c 'echo $$ >other; gate end'"),
    );
    let pid = |desk: &Desk, name: &str| desk.world.sorted(name, 1).remove(0);
    let own = [("plain", 0), ("meek", 15), ("apart", 0), ("threads", 0), ("later-on", 3)];
    own[..4].iter().for_each(|&(name, nice)| until_nice(&pid(&desk, name), nice, 0));

    desk.order(Body::YieldOrdered { jobs: vec![(job, 1), (other, 1)] });
    until_nice(&pid(&desk, "plain"), step, 10);
    desk.restart_around(Body::JobOrdered { job: other, verb: Verb::Commit });
    desk.world.open("later");
    for (name, nice) in own.into_iter().chain([("other", 0)]) {
        until_nice(&pid(&desk, name), (nice + step).min(19), 10);
    }
    desk.restart_around(Body::YieldOrdered { jobs: vec![(other, 1)] });
    own.into_iter().for_each(|(name, nice)| until_nice(&pid(&desk, name), nice, 0));
    assert_eq!(niceness(&pid(&desk, "other")).0, [step]);
}

crate::world::for_each!([Root PerfDenied] [JetStream]: a_job_gives_way_and_gets_its_own_priority_back);
