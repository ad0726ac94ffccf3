//! Interactive jobs, at a real terminal and in pipes.

mod orders;
mod tty;

use nix::sys::signal::Signal;
use xjob_schemas::{Filter, Stream};
use xjob_store::{Location, Position};

use crate::lab::Lab;
use crate::site::{Daemon, Site};
use crate::world::{Log, World, on_every_log, wait_for};
use tty::Tty;

const SHELL: &str = "xjob submit -i --time 3m --env 'PS1=node> ' -- bash --norc";

fn a_shell_has_a_real_terminal(world: World) {
    let site = Site::of_one(world, 1);
    let mut tty = Tty::start(&site, SHELL);
    tty.sees("node> ");
    tty.types("stty size; echo $XJOB_NODE >/dev/tty\r").sees("24 80\r\nn1\r\n");
    tty.types("sh -c 'trap \"stty size; exit\" WINCH; echo a$?; while sleep 0.05; do :; done'\r")
        .sees("a0");
    tty.resize(40, 100);
    tty.sees("40 100");
    tty.types("sh -c 'echo b$?; exec rev'\r").sees("b0");
    tty.types("\x1a").sees("Stopped");
    tty.sees("node> ");
    tty.types("fg\r").sees("fg\r\nsh -c");
    tty.types("one\n").sees("eno\r\n");
    tty.types("\x03").sees("node> ");
    tty.types("read -sp \"d$?\" word; echo e${#word}\r").sees("d0");
    tty.types("hunter2hunter2\r").sees("e14");
    tty.types("yes\r").sees("y\r\ny\r\n");
    tty.types("\x03").sees("node> ");
    tty.types("echo c$?\r").sees("c130");
    // What it has in the background is hung up on, and does not keep the job.
    tty.types("gate never &\rexit 7\r").exits(7);

    let mut location = Location::embedded(&site.path("home")).unwrap();
    if site.log() != Log::Embedded {
        location = location.on_servers(&site.whole_log()).unwrap();
    }
    let log = location.open().unwrap();
    let entries = log.replay(Filter::stream(Stream::Output), Position::START).unwrap();
    let stored: Vec<_> = entries.flat_map(|entry| entry.unwrap().payload).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("e14") && stored.contains("sealed") && !stored.contains("hunter2"));
}

fn pipes_carry_every_byte(world: World) {
    let site = Site::of_one(world, 1);
    let ran =
        site.sh("echo hi | xjob submit -i -- sh -c 'cat; echo there >&2; test -t 0 || exit 3'");
    assert_eq!((ran.code, ran.out.as_str(), ran.err.as_str()), (Some(3), "hi\n", "there\n"));
    let both = site.sh("xjob submit -i -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1").ok();
    assert_eq!(both.out, "1\n2\n3\n");
    site.sh("head -c 6M /dev/urandom >in; xjob submit -i --log-limit 4K -- tee /dev/stderr <in >out 2>err && cmp in out && cmp in err").ok();
    // With nobody reading, the job waits; and it ends when nobody ever will.
    let slow = site.start("sh -c \"xjob submit -i --name slow -- sh -c 'head -c 20M /dev/zero; touch written' | (gate read; wc -c)\"");
    wait_for("output", || {
        site.sh("xjob logs slow | head -c 9 | tr '\\0' x").out.contains("xx").then_some(())
    });
    assert!(!site.path("written").exists());
    site.open("read");
    assert_eq!(slow.finish().ok().out, "20971520\n");
    assert_eq!(site.sh("xjob submit -i -- yes | head -1").ok().out, "y\n");
    site.until("last", "state", "cancelled");
    assert_eq!(site.sh("yes | xjob submit -i -- head -1").ok().out, "y\n");

    let held = site.hold("xjob submit -i -- sh -c 'trap \"exit 9\" INT; echo ready; gate never'");
    held.signal(Signal::SIGINT);
    assert_eq!(held.finish().code, Some(9));
    site.sh("xjob submit -i -- no-such").says(127, "command not found");

    let mut tty = Tty::start(
        &site,
        "xjob submit -i -- sh -c 'test -t 1 || test -t 2 && echo ask >&2; head -1' >answer",
    );
    assert_eq!(tty.sees("ask\r\n"), "");
    tty.types("line\r").exits(0);
    assert_eq!(site.read("answer"), "line\n");
}

fn a_client_returns_and_takes_over(world: World) {
    let mut site = Site::of_one(world, 1);
    let mut first = Tty::start(&site, SHELL);
    first.sees("node> ");
    first.types("x=kept; echo a$?\r").sees("a0");
    drop(first);
    let mut second = Tty::start(&site, "xjob attach");
    second.sees("a0\r\n");
    second.types("echo $x\r").sees("kept\r\n");
    let mut third = Tty::start(&site, "xjob attach last --unit 0");
    second.sees("another client has attached");
    second.exits(125);
    third.types("gate go; seq 200000; echo >counted\r").sees("counted");
    third.types("\x1dd").sees("runs on");
    third.exits(0);

    site.open("go");
    site.sorted("counted", 1);
    site.agents[0].end(Signal::SIGKILL);
    let mut fourth = Tty::start(&site, "xjob attach");
    site.agents[0] = Daemon::start(&site, "xjob agent --allow-root --name n1 --cpus 1 --mem 4GiB");
    assert!(fourth.sees("\n200000\r\n").len() < 40_000);
    fourth.signal(Signal::SIGTERM);
    fourth.exits(143);
    let mut last = Tty::start(&site, "xjob attach");
    last.sees("node> ");
    site.sh("xjob cancel last").ok();
    last.sees("cancelled");
    last.exits(129);
    let late = site.sh("xjob attach");
    assert!(late.code == Some(129) && late.out.contains("200000"));
}

on_every_log!(a_shell_has_a_real_terminal, pipes_carry_every_byte, a_client_returns_and_takes_over);

#[test]
fn the_first_rank_has_the_input_and_all_are_shown() {
    let site = Site::new(World::new(Log::JetStream), "", &["--cpus 1"; 2]);
    site.sh("echo typed | xjob submit -i --nodes 2 -- sh -c 'echo $XJOB_RANK $(cat)' >out").ok();
    assert_eq!(site.sorted("out", 2), ["0 typed", "1"]);
    let mut tty = Tty::start(
        &site,
        "xjob submit -i --nodes 2 -- sh -c 'read x; test -t 1 && echo rank $XJOB_RANK: $x.'",
    );
    tty.sees("rank 1: .\r\n");
    tty.types("hello\r").sees("rank 0: hello.\r\n");
    tty.exits(0);

    let mut tty = Tty::start(
        &site,
        "xjob submit -i --nodes 2 -- sh -c '[ $XJOB_RANK = 0 ] || { echo on; gate never; }'",
    );
    tty.sees("on");
    wait_for("Ctrl-C to reach the rank that is left", || {
        tty.types("\x03");
        (site.sh("xjob status last").out != "running\n").then_some(())
    });
    tty.exits(130);
}

#[test]
fn it_needs_no_set_up() {
    let world = World::new(Log::Embedded);
    assert_eq!(world.sh("echo hi | xjob submit -i -- cat").ok().out, "hi\n");
    world.sh("xjob submit -i --cpus 4000 -- true").says(125, "CPU");
}

#[test]
fn a_client_sits_out_its_server_and_a_job_its_client() {
    let mut lab = Lab::new("", 1);
    lab.sh("head -c 8M /dev/urandom >in").ok();
    let copy = lab.start("xjob submit -i -- sh -c 'head -c 1M; echo >half; gate go; cat' <in >out");
    lab.sorted("half", 1);
    lab.kill_server();
    lab.open("go");
    lab.start_server();
    copy.finish().ok();
    lab.sh("cmp in out").ok();

    drop(lab.hold("xjob submit -i --log-limit 64K -- sh -c 'echo ready; gate on; seq 3000000'"));
    lab.open("on");
    let logs = lab.sh("xjob wait last; xjob logs last").ok();
    assert!(logs.out.ends_with("\n3000000\n") && logs.err.contains("left out"), "{}", logs.err);
}

/// The agent is whoever runs the tests; if that is root, the batch job and its supervisor are not.
#[test]
fn on_a_full_cluster_it_shares_a_batch_jobs_slot_and_no_others() {
    let lab = Lab::new("", 1);
    let is_root = nix::unistd::geteuid().is_root();
    let (ana, step) =
        (lab.add("ana", if is_root { "--account nobody" } else { "" }), orders::step(&lab));
    let slots =
        || ["interactive_slots", "free_interactive_slots"].map(|name| lab.node("n1")[name].clone());
    let batch = ana.out("xjob submit -- nice -n 2 sh -c 'echo $$ >pid; exec gate end'");
    let pid = lab.sorted("pid", 1).remove(0);
    let waiting = ana.out("xjob submit true");
    lab.until(&waiting, "reason", "resources");
    assert_eq!(slots(), [0, 1]);

    let mut first = lab.hold("xjob submit -i -- sh -c 'echo ready; nice; cat'");
    assert_eq!(first.line(), "0");
    orders::until_nice(&pid, 2 + step, 10);
    assert_eq!(slots(), [1, 0]);
    lab.sh("xjob submit -i -- touch never").says(125, "failed");
    first.finish().ok();
    orders::until_nice(&pid, 2, 0);
    assert_eq!(slots(), [0, 1]);
    lab.open("end");
    ana.out(&format!("xjob wait {batch} {waiting}"));
    assert!(!lab.path("never").exists());
}

#[test]
fn a_job_that_does_not_start_now_never_does() {
    let mut site = Site::of_one(World::new(Log::JetStream), 1);
    site.manager.end(Signal::SIGTERM);
    let interrupted = site.start("xjob submit -i --name early -- touch ran");
    wait_for("the job", || (site.sh("xjob status early").code == Some(0)).then_some(()));
    interrupted.signal(Signal::SIGINT);
    interrupted.finish().says(130, "was cancelled before it had started");
    site.sh("xjob submit -i --name late -- touch ran").says(125, "no manager answers");
    site.manager = Daemon::start(&site, "xjob manager");
    site.sh("xjob submit --wait --name batch true; xjob wait early late");
    assert!(!site.path("ran").exists());
    site.sh("xjob attach batch").says(125, "is not interactive");
}

#[test]
fn only_the_owner_attaches() {
    let lab = Lab::new("", 1);
    let (ana, bo) = (lab.add("ana", ""), lab.add("bo", ""));
    let job = ana.sh("xjob submit -i --name mine true; xjob share mine --control bo >&2; xjob status mine --json").ok().out;
    let job: serde_json::Value = serde_json::from_str(&job).unwrap();
    bo.sh(&format!("xjob attach {}", job["id"])).says(125, "only the owner");
}
