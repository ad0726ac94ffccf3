//! A [`World`] with a manager and agents, and ways to look at what was submitted to them.

use std::fs;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::world::{World, list, wait_for};

/// A manager, an agent or a server. It ends with its test.
pub(crate) struct Daemon(Child);

impl Daemon {
    /// What it says goes to the file `daemons`.
    pub(crate) fn start(world: &World, command: &str) -> Self {
        // It can be read from now on, whenever the daemon gets to run.
        world.sh(": >>daemons").ok();
        let mut shell = world.shell(&format!("exec >>daemons 2>&1; exec {command}"));
        shell.env("XJOB_URL", world.whole_log()).env_remove("XJOB_TOKEN");
        // SAFETY: prctl is safe to call between fork and exec.
        unsafe { shell.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        Self(shell.spawn().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Returns its exit code.
    pub(crate) fn end(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.0.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An `xjob server` of a world's log, and its administrator's token.
pub(crate) struct Server {
    pub daemon: Daemon,
    pub url: String,
    pub token: String,
}

impl Server {
    pub(crate) fn start(world: &World, flags: &str) -> Self {
        let port = if flags.contains("--listen") { "" } else { "--listen 0" };
        let _ = fs::remove_file(world.path("addresses"));
        let daemon = Daemon::start(
            world,
            &format!("env XJOB_HOME=$HOME/server xjob server --json {port} {flags} >addresses"),
        );
        let addresses: Value = serde_json::from_str(&world.sorted("addresses", 1)[0]).unwrap();
        let token = fs::read_to_string(addresses["admin_token_file"].as_str().unwrap()).unwrap();
        Self { daemon, url: addresses["url"].as_str().unwrap().into(), token: token.trim().into() }
    }
}

pub(crate) struct Site {
    pub manager: Daemon,
    pub agents: Vec<Daemon>,
    pub world: World,
}

impl Site {
    /// One node with this many CPUs.
    pub(crate) fn of_one(world: World, cpus: u32) -> Self {
        Self::new(world, "", &[&format!("--cpus {cpus} --mem 4GiB")])
    }

    /// The nodes are `n1`, `n2` and so on, each with its flags.
    pub(crate) fn new(world: World, manager: &str, agents: &[&str]) -> Self {
        let start = |(flags, number): (_, u32)| {
            Daemon::start(&world, &format!("xjob agent --allow-root --name n{number} {flags}"))
        };
        let agents: Vec<_> = agents.iter().zip(1..).map(start).collect();
        world.sh(&format!("timeout 90 xjob nodes --wait {}", agents.len())).ok();
        let manager = Daemon::start(&world, &format!("xjob manager {manager}"));
        wait_for("the manager", || world.read("daemons").contains("managing").then_some(()));
        Self { manager, agents, world }
    }
}

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.read("daemons"), self.sh("timeout 10 xjob ps --all").out);
        }
    }
}

impl World {
    /// Returns the id.
    #[track_caller]
    pub(crate) fn submit(&self, arguments: &str) -> String {
        self.sh(&format!("xjob submit {arguments}")).ok().out.trim_end().into()
    }

    /// Lets the commands `gate NAME` go on.
    pub(crate) fn open(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    #[track_caller]
    pub(crate) fn show(&self, job: &str) -> Value {
        self.json(&format!("xjob show {job} --json"))
    }

    /// Its status, once a field of it has this value.
    pub(crate) fn until(&self, job: &str, field: &str, value: &str) -> Value {
        wait_for(&format!("{job}'s {field} to be {value}"), || {
            Some(self.json(&format!("xjob status {job} --json"))).filter(|job| job[field] == value)
        })
    }

    /// The lines of a file, in order of the alphabet, once there are this many.
    pub(crate) fn sorted(&self, file: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{count} lines in {file}"), || {
            let text = fs::read_to_string(self.path(file)).unwrap_or_default();
            let mut lines: Vec<_> = text.lines().map(String::from).collect();
            lines.sort();
            (lines.len() >= count).then_some(lines)
        })
    }

    pub(crate) fn node(&self, name: &str) -> Value {
        crate::world::named(list(&self.json("xjob nodes --json")), name).clone()
    }
}

/// A zombie counts as gone.
pub(crate) fn is_alive(pid: impl std::fmt::Display) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
