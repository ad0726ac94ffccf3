//! A job under `xjob run` meets the world that it would meet without.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::world::{
    HOLD, Log, Started, Who, World, assert_within, for_each, list, named, processes, wait_for,
};

fn input_output_and_the_exit_code_pass_through(world: World) {
    let ran = world.sh("printf 'a\\nb' | $RUN --quiet sh -c 'cat; echo oops >&2; exit 42'");
    assert_eq!((ran.code, ran.out.as_str(), ran.err.as_str()), (Some(42), "a\nb", "oops\n"));
    assert_eq!(
        json!([world.last()["state"], world.last()["reason"], world.last()["exit_code"]]),
        json!(["failed", "exit", 42])
    );
    assert_eq!(world.sh("exec $RUN sh -c 'kill -TERM $$'").code, Some(143));
    let job = world.last();
    assert_eq!(
        json!([job["reason"], job["exit_code"], job["signal"]]),
        json!(["signal", null, 15])
    );
}

fn the_job_inherits_what_xjob_did(world: World) {
    let probes = [
        "grep -E '^(Sig[BIC]|Umask|Cpus_allowed:|NoNewPrivs)' /proc/self/status",
        "cat /proc/self/limits",
        "ls /proc/self/fd",
        "env | grep -vE '^XJOB_(JOB|UNIT|NODE|SOCKET)='",
    ];
    for setting in [
        "env",
        "ulimit -Sn 99; umask 027; exec 7</dev/null 0<&-; env --ignore-signal=CHLD,PIPE,HUP --block-signal=USR1 ODD=\"$(printf 'a\\nb=')\"",
    ] {
        for probe in probes {
            let [bare, watched] = ["", "$RUN --quiet"]
                .map(|run| world.sh(&format!("{setting} {run} {probe}")).ok().out);
            assert_eq!(watched, bare, "{setting} {probe}");
        }
    }
    let variables = world.sh("$RUN sh -c 'echo $XJOB_JOB $XJOB_UNIT $XJOB_NODE'").ok().out;
    let job = world.last();
    assert_eq!(
        variables,
        format!(
            "{} 0 {}\n",
            job["id"].as_str().unwrap(),
            job["units"][0]["node"].as_str().unwrap()
        )
    );
}

/// SIGUSR2 is sent after the others, and ends the job: whatever came twice has come by then.
fn rest_of(job: Started) -> String {
    job.signal(Signal::SIGUSR2);
    job.finish().ok().out
}

fn a_signal_reaches_the_job_once_wherever_it_was_aimed(world: World) {
    for signal in [Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGINT, Signal::SIGHUP] {
        for send in [kill::<Signal> as fn(Pid, Signal) -> _, killpg] {
            let mut job = world.hold("$RUN traps signals");
            send(job.pid, signal).unwrap();
            assert_eq!(job.line(), format!("got {}", signal as i32));
            // A higher number than any of those, so that it cannot overtake one.
            job.signal(Signal::SIGPWR);
            assert_eq!(job.line(), format!("got {}", Signal::SIGPWR as i32));
            assert_eq!(rest_of(job), "");
        }
    }
}

fn what_the_command_leaves_behind_is_named_or_awaited_or_killed(world: World) {
    let held = world.start("$RUN sh -c 'exec 3<&0; cat <&3 >/dev/null & echo $!'");
    let job = world.last_when("its end", |job| job["state"] == "done");
    let cat = named(processes(&job), "cat");
    assert_eq!(
        (&job["units"][0]["left_behind"], &cat["state"]),
        (&json!([{"pid": cat["pid"], "name": "cat"}]), &json!("left"))
    );
    assert!(std::path::Path::new(&format!("/proc/{}", cat["pid"])).exists());
    assert!(held.finish().ok().err.contains(&format!("left behind: cat (pid {})", cat["pid"])));

    let job = world.run("--leftover wait sh -c '(setsid known storm 1 300; : >finished) & '");
    assert!(world.path("finished").exists() && list(&job["units"][0]["left_behind"]).is_empty());
    assert_within(&job["totals"]["cpu_s"], 0.3..);

    let pids = world.sh("$RUN --leftover kill sh -c 'sleep 600 & echo $!; trap \"\" TERM; setsid sleep 600 & echo $!'").ok().out;
    assert!(
        pids.lines().count() == 2
            && pids.lines().all(|pid| !std::path::Path::new("/proc").join(pid).exists())
    );
}

/// An interactive bash on a terminal of its own.
struct Terminal {
    shell: Child,
    line: File,
    unread: String,
}

impl Terminal {
    fn open(world: &World) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut shell = world.shell("PS1='prompt> ' exec bash --norc --noediting -i");
        shell
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave);
        // SAFETY: both are system calls that take no pointer.
        unsafe {
            shell.pre_exec(|| {
                if libc::setsid() < 0 || libc::ioctl(0, libc::TIOCSCTTY, 0) < 0 {
                    Err(std::io::Error::last_os_error())
                } else {
                    Ok(())
                }
            })
        };
        let mut terminal =
            Self { shell: shell.spawn().unwrap(), line: pty.master.into(), unread: String::new() };
        nix::fcntl::fcntl(&terminal.line, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))
            .unwrap();
        terminal.answer("", "prompt> ");
        terminal
    }

    /// Types, and returns what is shown up to the expected text.
    fn answer(&mut self, keys: &str, expected: &str) -> String {
        self.line.write_all(keys.as_bytes()).unwrap();
        let end = wait_for(expected, || {
            let mut bytes = Vec::new();
            let _ = self.line.read_to_end(&mut bytes);
            self.unread += &String::from_utf8_lossy(&bytes);
            self.unread.find(expected)
        });
        self.unread.drain(..end + expected.len()).collect()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.shell.id() as i32), Signal::SIGHUP);
        let _ = self.shell.wait();
    }
}

fn the_terminal_and_its_keys_work(world: World) {
    let mut terminal = Terminal::open(&world);
    terminal.answer("$RUN sh -c 'test -t 0 -a -t 1 && echo is$((1+1))a terminal; read word; echo got-$word; exit 3'\n", "is2a terminal");
    assert!(terminal.answer("\x1a", "prompt> ").contains("Stopped"));
    assert_eq!(world.last()["state"], "suspended");
    terminal.answer("fg\n", "exit 3'");
    world.last_when("it to go on", |job| job["state"] == "running");
    terminal.answer("hello\n", "got-hello");
    terminal.answer("", "prompt> ");
    terminal.answer("echo code=$?\n", "code=3");

    // Ctrl-C ends the loop as well as the job, and the job is recorded.
    terminal.answer(
        "for turn in 1 2; do $RUN sh -c \"echo turn-$turn; exec sleep 600\"; done\n",
        "turn-1",
    );
    assert!(terminal.answer("\x03", "prompt> ").contains("failed (SIGINT)"));
    assert!(!terminal.answer("echo code=$?\n", "code=130").contains("turn-2"));

    // A job that catches Ctrl-C gets it once, and goes on.
    terminal.answer("$RUN traps signals\n", "ready");
    terminal.answer("\x03", "got 2");
    let supervisor =
        Pid::from_raw(world.last()["units"][0]["supervisor_pid"].as_i64().unwrap() as i32);
    kill(supervisor, Signal::SIGUSR2).unwrap();
    let rest = terminal.answer("", "prompt> ");
    assert!(rest.contains(": done") && !rest.contains("got"), "{rest}");

    // While xjob waits for leftovers, Ctrl-Z and Ctrl-C are for them.
    terminal.answer("$RUN --leftover wait bash -c '(trap - INT; while kill -0 $$; do :; done 2>&-; echo on$((1+1))wait; exec sleep 600) &'\n", "on2wait");
    assert!(terminal.answer("\x1a", "prompt> ").contains("Stopped"));
    terminal.answer("fg\n", "600) &'");
    world.last_when("it to go on", |job| job["state"] == "running");
    terminal.answer("\x03", "prompt> ");

    // In the background, reading the terminal stops it until it is brought forward.
    terminal.answer("set -b; $RUN sh -c 'read word; echo late-$word' &\n", "Stopped");
    terminal.answer("fg\nriser\n", "late-riser");
}

for_each!([User PerfDenied Ptrace] [Embedded]:
    input_output_and_the_exit_code_pass_through,
    the_job_inherits_what_xjob_did,
    a_signal_reaches_the_job_once_wherever_it_was_aimed,
    what_the_command_leaves_behind_is_named_or_awaited_or_killed,
    the_terminal_and_its_keys_work,
);
for_each!([Root] [JetStream]: the_job_inherits_what_xjob_did_with_nats);

fn the_job_inherits_what_xjob_did_with_nats(world: World) {
    the_job_inherits_what_xjob_did(world);
}

#[test]
fn as_pid_1_it_reaps_orphans_and_passes_signals_on() {
    let Some(world) = World::of(Who::Root, Log::Embedded) else { return };
    let script = format!("(sleep 0.1 &); trap \"exit 9\" TERM; {HOLD}");
    let held = world.hold(&format!(
        "unshare --pid --fork --mount-proc xjob run --interval 50ms sh -c '{script}'"
    ));
    let job = world.last_when("the orphan's end", |job| {
        processes(job).iter().any(|process| process["name"] == "sleep" && process["exit_code"] == 0)
    });
    assert_eq!(json!([job["units"][0]["supervisor_pid"], job["tracking"]]), json!([1, "exact"]));
    let supervisor =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", held.pid)).unwrap();
    kill(Pid::from_raw(supervisor.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
    world.last_when("its end", |job| job["exit_code"] == 9);
    assert_eq!(held.finish().code, Some(9));

    let ran = world.sh("unshare --pid --fork xjob run known storm 5 20").ok();
    assert!(ran.err.contains("/proc is missing or shows another pid namespace"), "{}", ran.err);
    assert_within(&world.last()["totals"]["cpu_s"], 0.1..0.5);
}

#[test]
fn children_from_before_the_job_are_not_part_of_it() {
    let world = World::new(Log::Embedded);
    world.sh("known storm 1 200 & exec xjob run --tracker poll --leftover kill sh -c \"while kill -0 $! 2>/dev/null; do sleep 0.2; done\"").ok();
    let job = world.last();
    assert!(processes(&job).iter().all(|process| process["name"] != "known"));
    assert_within(&job["totals"]["cpu_s"], ..0.15);
}

#[test]
fn once_the_job_is_recorded_a_signal_ends_xjob_itself() {
    let world = World::new(Log::Embedded);
    let stuck = world.start("sh -c 'mkfifo unread; exec xjob run --summary unread true'");
    world.last_when("its end", |job| job["state"] == "done");
    wait_for("xjob's end", || {
        stuck.signal(Signal::SIGTERM);
        std::fs::read_to_string(format!("/proc/{}/stat", stuck.pid))
            .unwrap()
            .contains(") Z ")
            .then_some(())
    });
}
