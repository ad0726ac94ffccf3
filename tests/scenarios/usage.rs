//! Mistakes get one line that names the cause; and the files that `run` writes.

use serde_json::Value;

use crate::paraver::Trace;
use crate::world::{Log, Who, World, list, on_every_log};

fn ordinary_user() -> World {
    World::of(Who::PerfDenied, Log::Embedded).expect("anyone can go without perf")
}

#[test]
fn a_command_that_cannot_start_gets_a_shells_exit_code() {
    let world = ordinary_user();
    world
        .sh("touch plain; printf '#!/bin/sh\\r\\n' >dos; echo 'echo bare' >bare; chmod +x dos bare")
        .ok();
    world
        .sh("xjob run -- no-such-program")
        .says(127, "cannot run \"no-such-program\": command not found");
    assert_eq!(world.last()["exit_code"], 127);
    world
        .sh("mkdir -m 0 shut; PATH=shut:$PATH xjob run no-such-program")
        .says(126, "command not found, or in a folder of PATH");
    world.sh("xjob run ''").says(127, "command not found");
    world.sh("xjob run ./plain").says(126, "Permission denied");
    world.sh("xjob run /tmp").says(126, "it is a folder");
    world.sh("xjob run ./dos").says(127, "Windows line ending");
    assert_eq!(world.sh("xjob run ./bare").ok().out, "bare\n");
}

#[test]
fn bad_usage_is_refused_before_anything_runs() {
    let world = ordinary_user();
    world.sh("mkdir -m 555 closed; mkdir taken.pcf; install -m 444 /dev/null kept.json").ok();
    for (flags, words) in [
        ("--interval soon", "'soon' for '--interval <DURATION>': it is not a duration"),
        ("--interval 0", "from 10ms to 1h"),
        ("--interval -1s", "from 10ms to 1h"),
        ("--tracker magic", "auto, ptrace, poll"),
        ("--leftover x", "leave, wait, kill"),
        ("--units 2", "--job"),
        ("--job k --units 0", "'0' for '--units <N>'"),
        ("--name ''", "1 to 255 bytes"),
        ("--name last", "means the newest job"),
        ("--intervall 1s", "--interval"),
        ("--trace t.txt", ".prv, .arrow, .parquet, .pftrace or .html"),
        ("--trace closed/t.prv", "cannot write \"closed/t.prv\": Permission denied"),
        ("--trace taken.prv", "taken.pcf\": Is a directory"),
        ("--on 'loss < low => cancel'", "expected a number at column 8: loss < [here]low"),
        ("--on 'loss < 1 => explode'", "=> [here]explode"),
        ("$(seq -f '--on x>%g' 101)", "at most 100 rules"),
        ("--match '(?<x>['", "--match <REGEX>"),
        ("--match 'x=(.*)'", "no named group"),
        ("--match '(?<cpu>.*)'", "built-in"),
        ("--match '(?<x>.*)' --match-file /tmp", "an ordinary file"),
        ("--statsd everywhere", "not a port"),
        ("--summary none/s.json", "No such file or directory"),
        ("--summary kept.json", "Permission denied"),
    ] {
        world.sh(&format!("xjob run {flags} -- touch ran")).says(125, words);
    }
    world.sh("xjob run").says(125, "<COMMAND>");
    world
        .sh("XJOB_URL=ftp://secret@host xjob run touch ran")
        .says(125, "XJOB_URL is not the address of a log");
    assert!(!world.path("ran").exists());

    world.run("--tracker ptrace known storm 2000 0");
    world.sh("xjob ps --level atom").says(2, "job, process, thread, kernel");
    world.sh("xjob shwo").says(2, "show");
    world.sh("xjob trace last").says(2, "--output");
    world.sh("xjob trace -o t.csv").says(2, ".prv, .arrow, .parquet, .pftrace or .html");
    world.sh("xjob trace -o t.prv --table events").says(2, "--table is for");
    world.sh("xjob trace --tag none -o t.prv").says(1, "no job is tagged none");
    world.sh("xjob show >/dev/full").says(1, "No space left");
    for format in ["prv", "arrow", "parquet", "pftrace"] {
        world.sh(&format!("xjob trace -o closed/t.{format}")).says(1, "Permission denied");
        world
            .sh(&format!("echo old >t.{format}; ulimit -f 64; xjob trace -o t.{format}"))
            .says(1, "File too large");
        assert_eq!(
            world.read(&format!("t.{format}")),
            "old\n",
            "a failed export leaves the old file"
        );
    }
    assert_eq!(world.sh("ls -A | grep xjob-").out, "");
}

#[test]
fn odd_and_very_long_arguments_reach_the_job_whole() {
    let world = World::new(Log::Embedded);
    let script = "xjob run -q sh -c 'printf %s \"$*\" | wc -c' --name \"$(printf '\\377')\" $(seq 100000 199999)";
    assert_eq!(world.sh(script).ok().out, "700001\n");
    let job = world.last();
    assert_eq!(job["command"][4], "\u{fffd}");
    assert!(list(&job["command"]).last().unwrap().as_str().unwrap().ends_with('…'));
}

#[test]
fn a_reader_that_stops_reading_ends_the_output_in_silence() {
    let world = World::new(Log::Embedded);
    world.run("known idle 300 300");
    assert_eq!(world.sh("xjob show --json | head -c 1").ok().err, "");
}

fn files_are_written_even_when_the_job_fails(world: World) {
    assert_eq!(
        world.sh("xjob run --summary s.json --trace t.prv sh -c 'ls -A | grep -vxE \"addresses|daemons|server\"; kill -KILL $$'").out,
        "home\n"
    );
    let summary: Value = serde_json::from_str(&world.read("s.json")).unwrap();
    assert_eq!((&summary["signal"], &summary), (&9.into(), &world.last()));
    Trace::checked(&world, "t");
    assert_eq!(
        world.json("xjob run --quiet --summary /dev/stdout --trace t.parquet true")["state"],
        "done"
    );
    assert!(!list(&world.read_independently("t.parquet")["rows"]).is_empty());

    world
        .sh("mkdir gone; xjob run --quiet --summary gone/s.json rmdir gone")
        .says(125, "cannot write \"gone/s.json\"");
    world
        .sh("mkdir gone; xjob run --quiet --summary gone/s.json sh -c 'rmdir gone; exit 3'")
        .says(3, "cannot write");
}

on_every_log!(files_are_written_even_when_the_job_fails);
