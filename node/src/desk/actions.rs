//! Runs the actions of rules that take time, beside the job and without waiting for them.
//!
//! Only a firing in the supervisor starts one. No reader of the log does, so a replay cannot.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use xjob_collectors::Collector;
use xjob_exporters::json;
use xjob_schemas::{Body, Exit, Firing, Nanos, SECOND, Value};
use xjob_store::SpoolName;

use super::mailbox::{Mail, Postman};
use crate::Inherited;

const MOST_RUNNING: usize = 16;
const EXEC_LIMIT: Nanos = 60 * SECOND;
const WEBHOOK_LIMIT: Duration = Duration::from_secs(10);

struct Running {
    firing: Firing,
    until: Nanos,
    child: Option<u32>,
    overdue: bool,
}

pub(super) struct Actions {
    unit: SpoolName,
    inherited: Inherited,
    postman: Postman,
    running: BTreeMap<u64, Running>,
    last_id: u64,
}

pub(super) fn result(firing: &Firing, outcome: Result<String, String>) -> Body {
    Body::ActionDone {
        rule_id: firing.rule_id.clone(),
        number: firing.number,
        ok: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|detail| detail),
    }
}

impl Actions {
    pub(super) fn new(unit: SpoolName, inherited: Inherited, postman: Postman) -> Self {
        Self { unit, inherited, postman, running: BTreeMap::new(), last_id: 0 }
    }

    /// `start` gets the action's id, and returns its process if it has one.
    fn start(
        &mut self,
        time: Nanos,
        firing: &Firing,
        start: impl FnOnce(u64) -> Result<Option<u32>, String>,
    ) -> Result<(), String> {
        if self.running.len() == MOST_RUNNING {
            return Err(format!("not run, as {MOST_RUNNING} actions were still running"));
        }
        self.last_id += 1;
        let running = Running {
            child: start(self.last_id)?,
            firing: firing.clone(),
            until: time + EXEC_LIMIT,
            overdue: false,
        };
        self.running.insert(self.last_id, running);
        Ok(())
    }

    /// No shell is involved, and the firing reaches the command only through its environment.
    pub(super) fn exec(
        &mut self,
        collector: &mut Collector,
        words: &[String],
        time: Nanos,
        firing: &Firing,
    ) -> Result<(), String> {
        let value = match &firing.value {
            Value::Text(text) => text.replace('\0', " "),
            number => json::plain(number).to_string(),
        };
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .process_group(0)
            .env_remove(xjob::wire::SOCKET_VARIABLE);
        command
            .env("XJOB_JOB", self.unit.job.to_string())
            .env("XJOB_UNIT", self.unit.unit.to_string())
            .env("XJOB_TIME", json::time(time));
        command
            .env("XJOB_RULE", &firing.rule)
            .env("XJOB_METRIC", &firing.metric)
            .env("XJOB_VALUE", value);
        command.envs(firing.pid.map(|pid| ("XJOB_PID", pid.to_string())));
        let inherited = self.inherited;
        let (mut pids, own_pid) = std::io::pipe().map_err(|error| error.to_string())?;
        let prepare = move || {
            inherited.restore();
            (&own_pid).write_all(&std::process::id().to_ne_bytes())
        };
        // SAFETY: it makes only system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(prepare) };
        self.start(time, firing, move |_| {
            let (spawned, mut pid) = (command.spawn().map(|child| child.id()), [0; 4]);
            drop(command);
            // A child whose exec failed has been reaped already, but its fork is still on record.
            if pids.read_exact(&mut pid).is_ok() {
                collector.exclude(u32::from_ne_bytes(pid), spawned.is_ok());
            }
            spawned.map(Some).map_err(|error| format!("cannot run {:?}: {error}", words[0]))
        })
    }

    /// One POST, with the firing as `xjob watch --json` prints it.
    pub(super) fn webhook(
        &mut self,
        url: String,
        time: Nanos,
        firing: &Firing,
    ) -> Result<(), String> {
        let body = json::firing(self.unit.job, self.unit.unit, time, firing).to_string();
        let post = move || {
            let address = url.parse::<ureq::http::Uri>().unwrap_or_default();
            let settings = xjob_client::outside_settings(
                address.host().unwrap_or_default(),
                address.scheme_str() == Some("https"),
            );
            let request =
                settings.timeout_global(Some(WEBHOOK_LIMIT)).build().new_agent().post(url);
            let status = match request.content_type("application/json").send(body) {
                Ok(response) => response.status(),
                // These would repeat the address, which stays out of the log.
                Err(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
                    return Err("the address is not valid".into());
                }
                Err(ureq::Error::Timeout(_)) => return Err("it gave no answer in 10 s".into()),
                Err(error) => return Err(error.to_string()),
            };
            if status.is_success() {
                Ok(format!("HTTP {status}"))
            } else {
                Err(format!("HTTP {status}"))
            }
        };
        self.on_a_thread(time, firing, post)
    }

    pub(super) fn on_a_thread(
        &mut self,
        time: Nanos,
        firing: &Firing,
        work: impl FnOnce() -> Result<String, String> + Send + 'static,
    ) -> Result<(), String> {
        let postman = self.postman.clone();
        self.start(time, firing, |id| {
            let thread = std::thread::Builder::new()
                .spawn(move || postman.post(Mail::ActionDone(id, work())));
            thread.map(|_| None).map_err(|error| format!("cannot start a thread: {error}"))
        })
    }

    pub(super) fn done(&mut self, id: u64, outcome: Result<String, String>) -> Option<Body> {
        Some(result(&self.running.remove(&id)?.firing, outcome))
    }

    pub(super) fn exited(&mut self, pid: u32, exit: Exit) -> Option<Body> {
        let (&id, running) = self.running.iter().find(|(_, running)| running.child == Some(pid))?;
        let outcome = match exit {
            _ if running.overdue => Err("killed after 60 s".into()),
            Exit::Code(0) => Ok("exit code 0".into()),
            Exit::Code(code) => Err(format!("exit code {code}")),
            Exit::Signal(signal) => Err(format!("ended by signal {signal}")),
        };
        self.done(id, outcome)
    }

    pub(super) fn deadline(&self) -> Option<Nanos> {
        self.running.values().map(|running| running.until).min()
    }

    pub(super) fn end_overdue(&mut self, now: Nanos) {
        for running in self.running.values_mut().filter(|running| running.until <= now) {
            // The child is not reaped, so its group is still its own.
            running
                .child
                .into_iter()
                .for_each(|child| _ = killpg(Pid::from_raw(child as i32), Signal::SIGKILL));
            (running.overdue, running.until) = (true, now + EXEC_LIMIT);
        }
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Body> + use<> {
        std::mem::take(&mut self.running)
            .into_values()
            .map(|running| result(&running.firing, Err("still running when xjob ended".into())))
    }
}
