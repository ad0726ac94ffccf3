//! Subscribes to firings through the `xjob` program, which works on any log and needs no server.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Lines, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Deserialize;

/// Reaches the log through the `xjob` program, and so as `XJOB_HOME` and `XJOB_URL` say.
#[derive(Clone, Debug)]
pub struct Client {
    program: OsString,
    variables: Vec<(OsString, OsString)>,
}

/// A rule's condition turned true.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Firing {
    /// In RFC 3339.
    pub time: String,
    pub job: String,
    pub unit: u32,
    pub rule: String,
    pub metric: String,
    pub value: Value,
    /// Give this to [`Client::firings`] to go on after this firing.
    pub position: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Value {
    Number(f64),
    Text(String),
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    /// With the `xjob` on `PATH`, and this process's environment.
    pub fn new() -> Self {
        Self { program: "xjob".into(), variables: Vec::new() }
    }

    /// With this `xjob` instead.
    pub fn program(self, path: impl Into<OsString>) -> Self {
        Self { program: path.into(), ..self }
    }

    /// Sets a variable such as `XJOB_URL` for this client alone.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Every firing of a job's rules, from the first or after a position, until the job ends.
    pub fn firings(&self, job: &str, after: Option<&str>) -> io::Result<Firings> {
        let mut command = Command::new(&self.program);
        command
            .envs(self.variables.iter().cloned())
            .args(["watch", "--json"])
            .args(after.map(|after| format!("--after={after}")));
        let mut child = command
            .args(["--", job])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        Ok(Firings { lines: child.stdout.take().map(|out| BufReader::new(out).lines()), child })
    }
}

/// Each call waits for the next firing. Dropping it ends the subscription.
#[derive(Debug)]
pub struct Firings {
    child: Child,
    lines: Option<Lines<BufReader<ChildStdout>>>,
}

impl Firings {
    fn outcome(&mut self) -> io::Result<()> {
        let mut complaint = String::new();
        self.child
            .stderr
            .take()
            .map(|mut errors| errors.read_to_string(&mut complaint))
            .transpose()?;
        if self.child.wait()?.success() {
            Ok(())
        } else {
            Err(io::Error::other(complaint.trim_end()))
        }
    }
}

impl Iterator for Firings {
    type Item = io::Result<Firing>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(line) = self.lines.as_mut()?.next() else {
            self.lines = None;
            return self.outcome().err().map(Err);
        };
        Some(line.and_then(|line| Ok(serde_json::from_str(&line)?)))
    }
}

impl Drop for Firings {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
