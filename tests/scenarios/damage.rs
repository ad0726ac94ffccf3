//! Files that are cut short or have blocks of zeros, and messages that cannot be read.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use xjob_schemas::{Stream, Subject, Topic};
use xjob_store::Record;

use crate::site::Site;
use crate::world::*;

const PAGE: usize = 4096;

fn file(world: &World, pattern: &str) -> std::path::PathBuf {
    world.path(world.sh(&format!("ls {pattern}")).ok().out.trim_end())
}

/// Eight jobs, with all but the last in `log.db` itself, and no process that has it open.
fn eight_jobs() -> (World, Vec<Value>) {
    let world = World::new(Log::Embedded);
    let run = |number| world.run(&format!("--name job{number} --tracker ptrace known storm 300 0"));
    let mut jobs: Vec<_> = (0..7).map(run).collect();
    world.sh("xjob gc; rm home/*/log.db-*").ok();
    jobs.push(run(7));
    (world, jobs)
}

#[test]
fn each_job_in_a_damaged_log_is_saved_whole_or_named() {
    let (world, jobs) = eight_jobs();
    world.sh("cp -a home whole").ok();
    let whole = fs::read(file(&world, "home/*/log.db")).unwrap();
    let (pages, mut random, mut harmed) = (whole.len() / PAGE, fastrand::Rng::with_seed(1), 0);
    let zeroed = |from: usize, to: usize| {
        let mut bytes = whole.clone();
        bytes[from * PAGE..to.min(pages) * PAGE].fill(0);
        bytes
    };
    let mut damages = vec![zeroed(0, 14), whole[..whole.len() * 2 / 3].to_vec()];
    damages
        .extend((0..3).map(|_| random.usize(14..pages - 9)).map(|first| zeroed(first, first + 9)));
    for (turn, bytes) in damages.into_iter().enumerate() {
        world.sh("rm -r home; cp -a whole home").ok();
        fs::write(file(&world, "home/*/log.db"), &bytes).unwrap();
        assert_eq!(world.sh("xjob run --quiet --name meanwhile sh -c 'exit 3'").code, Some(3));
        let doctor = world.sh("xjob doctor");
        assert!(
            doctor.code == Some(1)
                && doctor.out.contains("log.db")
                && doctor.out.contains("doctor --repair"),
            "{turn}: {}",
            doctor.out
        );

        let repairs = world.json("xjob doctor --repair --json");
        assert!(fs::exists(repairs["files"][0]["copy"].as_str().unwrap()).unwrap());
        let mut named = 0;
        for job in &jobs {
            let now = world.sh(&format!("xjob show {} --json", job["id"].as_str().unwrap()));
            let is_whole = serde_json::from_str::<Value>(&now.out).is_ok_and(|now| now == *job);
            let loss = list(&repairs["jobs"]).iter().find(|loss| loss["id"] == job["id"]);
            assert!(
                is_whole || loss.is_some_and(|loss| loss["gone"] == (now.code != Some(0))),
                "{turn}: {} {repairs}",
                job["name"]
            );
            named += usize::from(loss.is_some());
        }
        assert!(named < jobs.len(), "{turn}: {repairs}");
        harmed += named;
        assert_eq!(world.show("meanwhile")["exit_code"], 3);
        assert_eq!(world.sh("xjob doctor --repair").ok().out, "nothing is damaged\n");
    }
    assert!(harmed > 0);
}

#[test]
fn a_log_that_has_lost_only_its_header_is_saved_whole() {
    let world = World::new(Log::Embedded);
    let job = world.run("--tracker ptrace known storm 2000 0");
    world.sh("xjob gc; rm home/*/log.db-*; dd if=/dev/zero of=$(ls home/*/log.db) bs=4096 count=1 conv=notrunc").ok();
    world.sh("xjob ps").says(1, "log.db: file is not a database; `xjob doctor --repair`");
    assert!(
        world
            .sh("xjob doctor --repair")
            .ok()
            .out
            .ends_with("no job that is known lacks anything\n")
    );
    assert_eq!(world.last(), job);
}

#[test]
fn a_log_that_is_cut_to_nothing_keeps_its_wal_for_the_repair() {
    for length in [0, 1] {
        let world = World::new(Log::Embedded);
        let job = world.run("true");
        world.sh(&format!("truncate -s {length} home/*/log.db")).ok();
        world.sh("xjob ps").says(1, "log.db: it is cut short; `xjob doctor --repair`");
        world.sh("xjob doctor --repair").ok();
        assert_eq!(world.last(), job);
    }
}

#[test]
fn damage_that_only_the_local_manager_or_agent_meets_ends_a_wait() {
    for table in ["samples", "output"] {
        let world = World::new(Log::Embedded);
        world.sh("xjob run --quiet true; xjob gc").ok();
        let root = format!(
            "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT rootpage - 1 FROM sqlite_schema WHERE name = ?', ['{table}']).fetchone())"
        );
        world.sh(&format!("log=$(ls home/*/log.db); page=$($PYTHON -c \"{root}\" $log); dd if=/dev/zero of=$log bs=4096 seek=$page count=1 conv=notrunc")).ok();
        let waited = world.sh("timeout 90 xjob submit --wait echo said");
        assert!(waited.code != Some(0) && waited.err.contains("doctor --repair"), "{}", waited.err);
        wait_for("the repair", || (world.sh("xjob doctor --repair").code == Some(0)).then_some(()));
        world.sh("xjob submit --wait true").ok();
    }
}

#[test]
fn a_repair_waits_for_others_and_holds_what_may_have_run() {
    let mut site = Site::new(World::new(Log::Embedded), "", &[]);
    let id = site.submit("-- true");
    site.until(&id, "reason", "nodes");
    site.sh("xjob gc").ok();
    site.manager.signal(Signal::SIGSTOP);
    site.sh("dd if=/dev/zero of=$(ls home/*/log.db) bs=4096 seek=10 count=3 conv=notrunc").ok();
    site.sh("xjob doctor --repair").says(1, "has it open");
    site.manager.end(Signal::SIGKILL);
    site.sh("rm home/*/log.db-*").ok();
    assert_eq!(site.json("xjob doctor --repair --json")["held"], json!([id]));
    site.until(&id, "reason", "held");
    site.sh(&format!("xjob cancel {id}")).ok();
}

/// A job that has succeeded, and that the log has nothing of. The lock keeps a forwarder from delivering it.
fn spooled(harm: impl FnOnce(&mut Vec<u8>)) -> (World, fs::File) {
    let mut world = World::new(Log::JetStream);
    world.nats.as_mut().unwrap().kill();
    world.sh("xjob doctor");
    let lock = fs::File::create(file(&world, "-d home/*/nats-*/spool").join("forwarder.lock"));
    let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).unwrap();
    world.sh("xjob run --quiet --interval 10ms known storm 100 5").ok();
    let spool = file(&world, "home/*/nats-*/spool/*.spool1");
    let mut bytes = fs::read(&spool).unwrap();
    harm(&mut bytes);
    fs::write(&spool, bytes).unwrap();
    world.nats.as_mut().unwrap().resume();
    (world, lock)
}

#[test]
fn a_spool_that_has_lost_its_end_is_named_with_its_job() {
    let cut = |bytes: &mut Vec<u8>| _ = bytes.pop();
    spooled(cut).0.sh("xjob ps >/dev/null").says(0, ".spool1 is cut short, so job ");
    let zero = |bytes: &mut Vec<u8>| bytes.iter_mut().rev().take(512).for_each(|byte| *byte = 0);
    for (world, _lock) in [spooled(cut), spooled(zero)] {
        let (repairs, job) = (world.json("xjob doctor --repair --json"), world.last());
        assert_eq!(
            json!([job["reason"], job["id"]]),
            json!(["lost", repairs["jobs"][0]["id"]]),
            "{repairs}"
        );
    }
}

#[test]
fn a_spool_with_zeros_in_a_message_is_named_as_it_is_delivered() {
    let (world, _lock) = spooled(|bytes| {
        let is_end = |bytes: &[u8]| bytes == b"unit_ended";
        let at = bytes.windows(10).rposition(is_end).unwrap();
        bytes[at..at + 10].fill(0);
    });
    world.sh("xjob ps >/dev/null").says(0, ".spool1 is damaged, so job ");
}

#[test]
fn output_that_has_lost_its_end_is_said_to() {
    let world = World::new(Log::Embedded);
    assert_eq!(world.sh("xjob submit --wait --quiet echo said && xjob logs").ok().err, "");
    let remove = "import sqlite3, sys; sqlite3.connect(sys.argv[1], isolation_level=None).execute('DELETE FROM output')";
    world.sh(&format!("$PYTHON -c \"{remove}\" home/*/log.db")).ok();
    world.sh("xjob logs").says(0, "the output lacks 1 of its pieces");
}

#[test]
fn a_damaged_spool_is_named_and_what_follows_the_damage_is_saved() {
    let (world, _lock) = spooled(|bytes| bytes[PAGE..2 * PAGE].fill(0));
    world.sh("xjob ps >/dev/null").says(0, ".spool1: it is damaged at byte");
    let repairs = world.json("xjob doctor --repair --json");
    let job = world.last();
    assert_eq!(json!([job["state"], job["id"]]), json!(["done", repairs["jobs"][0]["id"]]));
    assert_within(&job["lost_events"], 1.0..);
    assert_eq!(job["lost_events"], repairs["jobs"][0]["lost_messages"]);
    assert_eq!(world.sh("xjob ps").ok().err, "");
}

#[test]
fn a_damaged_index_or_blob_is_made_anew() {
    let site = Site::of_one(World::new(Log::Embedded), 1);
    site.sh("xjob submit --wait true; xjob ps --all").ok();
    site.sh(
        "for blob in home/*/blobs/*; do dd if=/dev/zero of=$blob bs=9 count=1 conv=notrunc; done",
    )
    .ok();
    site.sh(&format!("echo >home/$(ls home)/blobs/{}", xjob_store::secret::hash(b"other"))).ok();
    site.sh("rm home/*/snapshots-*.db-*; yes | head -c 9999 | tee home/*/snapshots-*.db").ok();
    site.sh("xjob submit --wait true").ok();
    let said = site.sh("xjob doctor --repair").ok().out;
    let counts = [".db: removed", "damaged, and removed"].map(|words| said.matches(words).count());
    assert_eq!(counts, [1, 1], "{said}");
    assert_eq!(list(&site.json("xjob ps --all --json")).len(), 2);
}

fn a_message_that_cannot_be_read_is_skipped_and_counted(world: World) {
    let site = Site::of_one(world, 1);
    let job = site.submit("-- gate go").parse().unwrap();
    let subjects = Stream::ALL.map(|stream| Subject { stream, job, unit: 0, topic: Topic::Unit });
    site.open_log()
        .append(&subjects.map(|subject| Record { subject, payload: vec![0; 9] }))
        .unwrap();
    site.sh("touch go; xjob wait last").ok();
    site.sh("xjob logs").says(0, "the output lacks 1 of its pieces");
    site.sh("xjob trace -o t.prv").says(0, "1 messages that are missing or cannot be read");
    site.sh("xjob submit --wait true").ok();
    let doctor = site.sh(&format!("XJOB_URL={} xjob doctor", site.whole_log())).ok().out;
    assert!(doctor.contains("events: 1 in the log cannot be read"), "{doctor}");
}

on_every_log!(a_message_that_cannot_be_read_is_skipped_and_counted);

#[test]
fn a_log_of_a_newer_version_is_refused_untouched() {
    let world = World::new(Log::Embedded);
    world.run("true");
    let raise =
        "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA user_version = 2')";
    let sum =
        world.sh(&format!("$PYTHON -c \"{raise}\" home/*/log.db; cksum home/*/log.db")).ok().out;
    for command in ["ps", "gc", "submit true", "doctor --repair", "backup -o all"] {
        world
            .sh(&format!("xjob {command}"))
            .says(1, "format version 2, and this xjob reads version 1; use the newer");
    }
    assert_eq!(world.sh("xjob run --quiet sh -c 'exit 3'").code, Some(3));
    assert_eq!(world.sh("cksum home/*/log.db").out, sum);
}

#[test]
fn a_log_that_went_back_and_has_grown_again_is_noticed() {
    for later in [&["next"][..], &["next", "newest"]] {
        let world = World::new(Log::Embedded);
        world.run("--name early true");
        world.sh("mkdir copy; cp home/*/log.db* copy").ok();
        world.run("--name lost true");
        world.sh("cp copy/* home/*/").ok();
        later.iter().for_each(|name| _ = world.sh(&format!("xjob run --name {name} true")).ok());
        world.sh("xjob ps --all --json >listed").says(0, "has lost the latest events");
        assert_eq!(
            column(list(&world.json("cat listed")), "name"),
            json!([&["early"], later].concat())
        );
    }
}
