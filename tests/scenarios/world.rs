//! A folder, a log and an identity for one test, and ways to run xjob in them.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, geteuid};
use serde_json::Value;
use tempfile::TempDir;

use crate::nats::Nats;
use crate::site::Server;

pub(crate) const MIB: f64 = (1 << 20) as f64;
const NOBODY: u32 = 65534;

/// Who runs xjob, and so what it can see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Who {
    /// Root outside any container: the connector and taskstats.
    Root,
    /// An ordinary user with perf.
    User,
    /// An ordinary user without.
    PerfDenied,
    /// The same, with `--tracker ptrace`.
    Ptrace,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Log {
    Embedded,
    JetStream,
    /// JetStream behind `xjob server`, over TLS.
    Server,
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn open_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    folder
}

/// xjob and the workloads, where an ordinary user can reach them.
pub(crate) static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    extern "C" fn remove() {
        let _ = fs::remove_dir_all(&*PROGRAMS);
    }
    let folder = open_folder().keep();
    let build = r#"chmod 755 . && cp "$0" xjob && cp "$1/gate" . && cc -O2 -pthread "$1/known.c" -o known && cc -O2 -pthread "$1/traps.c" -o traps &&
        cc -shared -fPIC "$1/clock_step.c" -o clock_step.so && cc -shared -fPIC "$1/nvml.c" -o nvml.so &&
        cc -O2 -I "$1/../../sdk/c/include" "$1/pusher.c" "${0%/*}/libxjob.a" -lpthread -ldl -lm -o pusher && chmod 755 *"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", build, env!("CARGO_BIN_EXE_xjob")]).arg(repository().join("tests/workloads"));
    assert!(shell.current_dir(&folder).status().unwrap().success(), "tests/run builds libxjob.a");
    // SAFETY: `remove` does not unwind.
    unsafe { libc::atexit(remove) };
    folder
});

/// Says why a test does not run here. The harness would hide an `eprintln!`.
pub(crate) fn skip<T>(why: &str) -> Option<T> {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("skipped {test}: {why}\n").as_bytes()).unwrap();
    None
}

pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

pub(crate) fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

/// Of a job's first unit.
pub(crate) fn processes(job: &Value) -> &[Value] {
    list(&job["units"][0]["processes"])
}

pub(crate) fn named<'a>(tasks: &'a [Value], name: &str) -> &'a Value {
    tasks
        .iter()
        .find(|task| task["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {tasks:?}"))
}

#[track_caller]
pub(crate) fn assert_within(
    value: &Value,
    range: impl std::ops::RangeBounds<f64> + std::fmt::Debug,
) {
    assert!(range.contains(&number(value)), "{value} is not in {range:?}");
}

pub(crate) struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    /// Nothing was printed but one line that has these words.
    #[track_caller]
    pub(crate) fn says(self, code: i32, words: &str) {
        assert!(
            self.err.starts_with("xjob: ")
                && self.err.contains(words)
                && self.err.lines().count() == 1,
            "{}",
            self.err
        );
        assert_eq!((self.code, self.out.as_str()), (Some(code), ""), "{}", self.err);
    }
}

pub(crate) struct World {
    /// Before the others, so that it ends first.
    pub server: Option<Server>,
    folder: TempDir,
    pub nats: Option<Nats>,
    /// In place of `nats`.
    pub cluster: Vec<Nats>,
    pub who: Who,
    uid: Option<u32>,
}

impl World {
    /// As whoever runs the tests, with whatever this machine allows them.
    pub(crate) fn new(log: Log) -> Self {
        Self::with(Who::User, None, log)
    }

    fn with(who: Who, uid: Option<u32>, log: Log) -> Self {
        let nats = (log != Log::Embedded).then(Nats::start);
        let mut world =
            Self { server: None, folder: open_folder(), nats, cluster: Vec::new(), who, uid };
        world.server = (log == Log::Server).then(|| Server::start(&world, "--tls --no-manager"));
        world
    }

    pub(crate) fn log(&self) -> Log {
        match (&self.server, &self.nats) {
            (Some(_), _) => Log::Server,
            (None, Some(_)) => Log::JetStream,
            (None, None) => Log::Embedded,
        }
    }

    /// The `XJOB_URL` of agents and managers.
    pub(crate) fn whole_log(&self) -> String {
        self.nats.iter().chain(&self.cluster).map(Nats::url).collect::<Vec<_>>().join(",")
    }

    /// How a user reaches the log.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        match &self.server {
            Some(server) => {
                vec![("XJOB_URL", server.url.clone()), ("XJOB_TOKEN", server.token.clone())]
            }
            None if self.whole_log().is_empty() => Vec::new(),
            None => vec![("XJOB_URL", self.whole_log())],
        }
    }

    pub(crate) fn of(who: Who, log: Log) -> Option<Self> {
        let world =
            Self::with(who, (geteuid().is_root() && who != Who::Root).then_some(NOBODY), log);
        let first_namespace = fs::read_link("/proc/self/ns/pid").unwrap() == *"pid:[4026531836]";
        match who {
            Who::Root if !geteuid().is_root() || !first_namespace => {
                skip("it needs root outside a container")
            }
            Who::User if world.sh("traps can-perf").code != Some(0) => {
                skip("this machine refuses perf to ordinary users")
            }
            _ => Some(world),
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// A shell with xjob and the workloads on its `PATH`. `$RUN` is `xjob run` for this identity,
    /// and `$PYTHON` has the SDK and the readers.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let denied = matches!(self.who, Who::PerfDenied | Who::Ptrace);
        let mut command =
            Command::new(if denied { PROGRAMS.join("traps") } else { "/bin/sh".into() });
        command.args(if denied { &["deny-perf", "/bin/sh"][..] } else { &[] }).args(["-c", script]);
        command.current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", format!("{}:/usr/bin:/bin", PROGRAMS.display()))
            .env("HOME", self.folder.path())
            .env("XJOB_HOME", self.path("home"));
        command.env(
            "RUN",
            if self.who == Who::Ptrace { "xjob run --tracker ptrace" } else { "xjob run" },
        );
        command
            .env("SOURCE", repository())
            .env("PYTHON", repository().join("target/venv/bin/python"));
        command.env("BUILT", Path::new(env!("CARGO_BIN_EXE_xjob")).parent().unwrap());
        command.envs(self.variables());
        // Another test may have a terminal open, whose descriptors would stay open across exec.
        // SAFETY: close_range takes no pointer, and is safe to call between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
                Ok(())
            })
        };
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub(crate) fn sh(&self, script: &str) -> Ran {
        self.shell(script).output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.sh(script).ok().out).unwrap()
    }

    /// Of a command that prints JSON Lines.
    #[track_caller]
    pub(crate) fn lines(&self, script: &str) -> Vec<Value> {
        self.sh(script).ok().out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The last job's events of one kind.
    pub(crate) fn events(&self, kind: &str) -> Vec<Value> {
        self.lines("xjob events last --json")
            .into_iter()
            .filter(|event| event["kind"] == kind)
            .collect()
    }

    /// The rows of one metric in the last job's samples, as pyarrow reads them.
    pub(crate) fn samples(&self, metric: &str) -> Vec<Value> {
        self.sh("xjob trace last -o samples.arrow").ok();
        list(&self.read_independently("samples.arrow")["rows"])
            .iter()
            .filter(|row| row["metric"] == metric)
            .cloned()
            .collect()
    }

    #[track_caller]
    pub(crate) fn last(&self) -> Value {
        self.json("xjob show last --json")
    }

    /// The last job, once something is true of it.
    pub(crate) fn last_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            serde_json::from_str(&self.sh("xjob show last --json").out).ok().filter(&holds)
        })
    }

    /// Runs a job that must succeed in silence, and returns it.
    #[track_caller]
    pub(crate) fn run(&self, arguments: &str) -> Value {
        assert_eq!(self.sh(&format!("$RUN --quiet {arguments}")).ok().err, "");
        self.last()
    }

    /// Starts a command in a process group of its own.
    pub(crate) fn start(&self, command: &str) -> Started {
        let mut shell = self.shell(&format!("exec {command}"));
        let mut child = shell
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Started {
            pid: Pid::from_raw(child.id() as i32),
            out: BufReader::new(child.stdout.take().unwrap()),
            child: Some(child),
        }
    }

    /// Starts a command, and waits for it to print `ready`.
    pub(crate) fn hold(&self, command: &str) -> Started {
        let mut started = self.start(command);
        assert_eq!(started.line(), "ready");
        started
    }

    /// What a library of someone else's finds in a file.
    pub(crate) fn read_independently(&self, path: impl AsRef<Path>) -> Value {
        let mut python = Command::new(repository().join("target/venv/bin/python"));
        python.arg(repository().join("tests/readers/read.py")).arg(self.folder.path().join(path));
        serde_json::from_str(
            &Ran::from(python.output().expect("tests/run installs the readers")).ok().out,
        )
        .unwrap()
    }
}

/// A shell script for [`World::hold`]: it goes on when its standard input closes.
pub(crate) const HOLD: &str = "echo ready; read line";

pub(crate) struct Started {
    pub pid: Pid,
    out: BufReader<ChildStdout>,
    child: Option<Child>,
}

impl Started {
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.out.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid, signal).unwrap();
    }

    pub(crate) fn close_input(&mut self) {
        self.child.as_mut().unwrap().stdin.take();
    }

    /// Closes its input, and waits for its end.
    pub(crate) fn finish(mut self) -> Ran {
        self.close_input();
        let mut out = String::new();
        self.out.read_to_string(&mut out).unwrap();
        Ran { out, ..self.child.take().unwrap().wait_with_output().unwrap().into() }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = killpg(self.pid, Signal::SIGKILL);
            let _ = child.wait();
        }
    }
}

/// Makes a test of a function of a [`World`] for each of the two logs, and for a server.
macro_rules! on_every_log {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use crate::world::{Log, World};

            #[test]
            fn embedded() {
                super::$case(World::new(Log::Embedded));
            }

            #[test]
            fn jetstream() {
                super::$case(World::new(Log::JetStream));
            }

            #[test]
            fn server() {
                super::$case(World::new(Log::Server));
            }
        }
    )*};
}

/// The same for each of some identities, on each of some logs.
macro_rules! for_each {
    ($whos:tt $logs:tt: $($case:ident),* $(,)?) => {$(
        mod $case {
            crate::world::for_each!(@who $case $whos $logs);
        }
    )*};
    (@who $case:ident [$($who:ident)*] $logs:tt) => {$(
        #[allow(non_snake_case)]
        mod $who {
            crate::world::for_each!(@log $case $who $logs);
        }
    )*};
    (@log $case:ident $who:ident [$($log:ident)*]) => {$(
        #[test]
        fn $log() {
            use crate::world::{Log, Who, World};
            if let Some(world) = World::of(Who::$who, Log::$log) {
                super::super::$case(world);
            }
        }
    )*};
}

pub(crate) use {for_each, on_every_log};
