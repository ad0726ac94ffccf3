//! Jobs in a file on another machine, and a log that is put back from its backup.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::json;

use crate::site::{Daemon, Site};
use crate::world::*;

on_every_log!(an_archive_reads_elsewhere_as_the_job_did);

fn an_archive_reads_elsewhere_as_the_job_did(world: World) {
    let site = Site::of_one(world, 1);
    site.sh("xjob run --quiet --name other true").ok();
    site.sh("KEY=swordfish xjob submit --wait --name kept -- sh -c 'known storm 3 1; echo said'")
        .ok();
    site.submit("--name open -- gate never");
    site.sh("xjob archive open -o 'a job.xjob'").says(1, "has not ended");
    site.sh("xjob archive kept -o 'a job.xjob'").ok();
    assert_eq!(site.sh("grep -c swordfish 'a job.xjob'").out, "0\n");

    let elsewhere = World::new(Log::Embedded);
    std::fs::copy(site.path("a job.xjob"), elsewhere.path("a job.xjob")).unwrap();
    for command in
        ["show kept --json", "logs kept", "events kept", "trace kept -o t.arrow && cksum t.arrow"]
    {
        let read = elsewhere.sh(&format!("xjob open 'a job.xjob' {command}")).ok();
        assert_eq!(
            (read.out, read.err),
            (site.sh(&format!("xjob {command}")).ok().out, String::new())
        );
    }
    assert!(elsewhere.sh("xjob open 'a job.xjob'").ok().out.contains("(kept): done"));
    assert_eq!(elsewhere.sh("ls -A").out, "a job.xjob\nt.arrow\n");
    assert_eq!(elsewhere.read_independently("t.arrow")["rows"][0]["job"], site.show("kept")["id"]);
    site.sh("xjob cancel open").ok();
}

#[test]
fn what_is_no_archive_is_named() {
    let world = World::new(Log::Embedded);
    world.run("known storm 300 0");
    world.sh("xjob archive last -o nowhere/a.xjob").says(1, "No such file");
    world.sh("xjob archive last -o .").says(1, "not a plain file");
    world
        .sh("xjob archive last -o a.xjob; head -c 30000 a.xjob >cut; echo text >text; : >empty")
        .ok();
    world.sh("xjob open missing").says(1, "No such file");
    for file in ["cut", "text", "empty", "home/*/log.db"] {
        world.sh(&format!("xjob open {file}")).says(1, "no file from `xjob archive`");
    }
    world.sh("xjob open a.xjob cancel").says(2, "possible values");
    world
        .sh("cp a.xjob later; printf '\\2' | dd of=later bs=1 seek=63 conv=notrunc 2>/dev/null")
        .ok();
    world.sh("xjob open later").says(1, "use the newer xjob");
}

#[test]
fn a_backup_moves_a_log_with_its_queue_to_either_kind() {
    for (from, to) in [(Log::Embedded, Log::JetStream), (Log::JetStream, Log::Embedded)] {
        let mut old = Site::of_one(World::new(from), 1);
        old.sh("xjob submit --wait --name trimmed true; xjob gc --age 0; xjob gc --age 7d --save")
            .ok();
        old.sh("xjob submit --wait --name done -- sh -c 'known storm 3 1; echo said | tee -a ran'")
            .ok();
        old.sh("WORD=kept xjob submit --name held --hold -- printenv WORD").ok();
        let views = |world: &World| {
            json!([world.show("trimmed"), world.show("done"), world.sh("xjob logs done").out])
        };
        let before = views(&old);
        old.sh("xjob backup -o all.xjob").ok();
        old.sh("xjob restore all.xjob").says(1, "only into an empty log");
        old.manager.end(SIGKILL);

        let new = World::new(to);
        new.sh(&format!("xjob restore {}", old.path("all.xjob").display())).ok();
        let new = Site::of_one(new, 1);
        assert_eq!(views(&new), before);
        assert_eq!(new.json("xjob gc --json")["limits"]["age_s"], 7.0 * 86_400.0);
        assert_eq!(new.sh("xjob release held; xjob wait held >&2; xjob logs held").out, "kept\n");
        assert_eq!(old.read("ran"), "said\n");
    }
}

#[test]
fn a_server_is_restored_under_an_agent_that_has_had_later_orders() {
    let world = World::new(Log::Embedded);
    let start = |home: &str, listen: &str| {
        let flags = format!("--json --listen 0 --nats-listen {listen} >{home}.json");
        let server =
            Daemon::start(&world, &format!("env XJOB_HOME=$HOME/{home} xjob server {flags}"));
        world.sorted(&format!("{home}.json"), 1);
        server
    };
    let mut old = start("old", "127.0.0.1:0");
    let token = world.read("old/server/join-token");
    let joined = |script: &str| world.sh(&format!("export XJOB_URL={token}{script}")).ok().out;
    let agent = format!("env XJOB_URL={} xjob agent --allow-root", token.trim());
    let agent = Daemon::start(&world, &agent);
    joined("xjob submit --wait --name early echo said && xjob backup -o log.xjob");
    joined("for job in 1 2 3; do xjob submit --wait true; done");
    let restore = |home| world.sh(&format!("XJOB_HOME=$HOME/{home} xjob server restore log.xjob"));
    restore("old").says(1, "another `xjob server`");
    agent.signal(SIGSTOP);
    old.end(SIGKILL);

    restore("new").says(1, "put the server's files back");
    world.sh("mkdir new; cp -a old/server new; rm -r new/server/jetstream").ok();
    restore("new").ok();
    restore("new").says(1, "only into an empty log");
    let _new = start("new", token.trim().split_once('@').unwrap().1);
    assert_eq!(joined("xjob logs early; xjob nodes --json | jq -r .[].state"), "said\nleft\n");
    joined("xjob submit --name late echo ran");
    agent.signal(SIGCONT);
    assert_eq!(joined("xjob wait late && xjob logs late"), "ran\n");
}

#[test]
fn a_log_that_was_put_back_is_noticed() {
    let world = World::new(Log::Embedded);
    world.run("--name early true");
    world.sh("mkdir copy; cp home/*/log.db* copy").ok();
    world.run("--name late true");
    world.sh("cp copy/* home/*/; xjob ps --all >listed").says(0, "has lost the latest events");
    assert!(world.read("listed").contains("early") && !world.read("listed").contains("late"));
    world.sh("rm home/*/log.db*; xjob ps --all >listed").says(0, "not the one that was last read");
    assert!(!world.read("listed").contains("early"));
}
