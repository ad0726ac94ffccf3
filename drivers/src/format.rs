//! A driver's file, and what is checked as it is read.

use regex_lite::Regex;
use serde::Deserialize;
use xjob_schemas::Dialect;

use crate::request::Request;
use crate::template::{Command, Text};
use crate::{Cause, State};

const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Format {
    pub dialect: Option<Dialect>,
    #[serde(default)]
    pub variables: Vec<String>,
    #[serde(default)]
    pub unset: Vec<String>,
    pub timeout_s: Option<u16>,
    #[serde(default)]
    pub history_lag_s: u16,
    /// It cannot give a job several nodes.
    #[serde(default)]
    pub one_node: bool,
    pub submit: Submit,
    pub gang: Option<Gang>,
    #[serde(default)]
    pub flags: Flags,
    pub status: Query,
    #[serde(default)]
    pub history: Vec<Query>,
    pub find: Vec<Query>,
    #[serde(default)]
    pub detail: Vec<Action>,
    pub cancel: Action,
    #[serde(default)]
    pub rerun: Vec<Action>,
    pub states: States,
    #[serde(default)]
    pub failures: Failures,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Submit {
    pub command: Command,
    pub script: Text,
    pub description: Option<Text>,
    /// The command reads the script from there.
    #[serde(default)]
    pub stdin: bool,
    pub pattern: Pattern,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Gang {
    pub launch: Text,
    /// With none, `launch` starts one task, and is run for each.
    pub rank: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Flags {
    pub allow: Option<Pattern>,
    pub deny: Option<Pattern>,
    pub whole_nodes: Option<Pattern>,
    pub tasks: Option<Pattern>,
    pub memory: Option<Pattern>,
    pub time: Option<Pattern>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Query {
    pub command: Command,
    /// Where a job's record begins; by default each line is one.
    pub record: Option<Pattern>,
    /// The first must match a record, and the others may.
    pub patterns: Vec<Pattern>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Action {
    pub command: Command,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Failures {
    pub unknown: Option<Pattern>,
    pub outage: Option<Pattern>,
    /// A line of errors that only says that there is no such job.
    pub absent: Option<Pattern>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct States {
    timeout: Option<Pattern>,
    oom: Option<Pattern>,
    node_failure: Option<Pattern>,
    preempted: Option<Pattern>,
    cancelled: Option<Pattern>,
    broken: Option<Pattern>,
    /// For a system that gives no exit code if it was 0.
    pub succeeded: Option<Pattern>,
    exited: Option<Pattern>,
    held: Option<Pattern>,
    suspended: Option<Pattern>,
    running: Pattern,
}

impl States {
    pub(crate) fn of(&self, words: &str) -> State {
        let in_order = [
            (self.timeout.as_ref(), State::Ended(Cause::Timeout)),
            (self.oom.as_ref(), State::Ended(Cause::Oom)),
            (self.node_failure.as_ref(), State::Ended(Cause::NodeFailure)),
            (self.preempted.as_ref(), State::Ended(Cause::Preempted)),
            (self.cancelled.as_ref(), State::Ended(Cause::Cancelled)),
            (self.broken.as_ref(), State::Ended(Cause::Broken)),
            (self.succeeded.as_ref(), State::Ended(Cause::Exit)),
            (self.exited.as_ref(), State::Ended(Cause::Exit)),
            (self.held.as_ref(), State::Held),
            (self.suspended.as_ref(), State::Suspended),
            (Some(&self.running), State::Running),
        ];
        let found = in_order.into_iter().find(|(pattern, _)| matches(*pattern, words));
        found.map_or(State::Queued, |(_, state)| state)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.is_empty() {
            return Err("an empty pattern would match everything; leave it out, or write ^".into());
        }
        let built =
            regex_lite::RegexBuilder::new(&text).multi_line(true).size_limit(1 << 18).build();
        built.map(Self).map_err(|error| format!("not a regular expression: {error}"))
    }
}

pub(crate) fn matches(pattern: Option<&Pattern>, text: &str) -> bool {
    pattern.is_some_and(|pattern| pattern.0.is_match(text))
}

fn known<'a>(
    key: &str,
    mut names: impl Iterator<Item = &'a str>,
    all: &[&str],
) -> Result<(), String> {
    match names.find(|name| !all.contains(name)) {
        Some(name) => Err(format!("{key}: there is no `{name}` here, only {}", all.join(", "))),
        None => Ok(()),
    }
}

fn groups(key: &str, patterns: &[Pattern], needed: &[&str]) -> Result<(), String> {
    let names = || patterns.iter().flat_map(|pattern| pattern.0.capture_names().flatten());
    known(key, names(), &["id", "tag", "state", "reason", "code", "signal"])?;
    match needed.iter().find(|needed| names().all(|name| name != **needed)) {
        Some(name) => Err(format!("{key}: a group (?<{name}>...) is needed")),
        None => Ok(()),
    }
}

fn located(source: &str, at: usize, cause: &str) -> String {
    let before = source.get(..at).unwrap_or_default();
    let (line, column) = (before.split('\n'), before.chars().rev().take_while(|&c| c != '\n'));
    format!("line {}, column {}: {cause}", line.count(), column.count() + 1)
}

impl Format {
    pub(crate) fn parse(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("a driver may have at most {} KiB", MAX_BYTES >> 10));
        }
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if source.trim().is_empty() {
            return Err("the file is empty".into());
        }
        // It would pass for a blank, in a command that then fails on the cluster.
        if let Some(at) = source.find('\u{A0}') {
            return Err(located(&source, at, "this is a no-break space; type a plain one"));
        }
        let format: Self = toml::from_str(&source).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let before = source.get(..at).unwrap_or_default();
            match before.rsplit('\n').next().is_some_and(|line| line.starts_with("```")) {
                true => located(&source, at, "this line is a Markdown fence"),
                false => located(&source, at, error.message()),
            }
        })?;
        format.check().map(|()| format)
    }

    fn check(&self) -> Result<(), String> {
        let Submit { command, script, description, pattern, .. } = &self.submit;
        let mut all: Vec<_> = Request::default().values().into_keys().collect();
        known("submit.command", command.names(), &all)?;
        known("submit.script", script.names(), &all)?;
        known("submit.description", description.iter().flat_map(Text::names), &all)?;
        all.push("command");
        known("gang.launch", self.gang.iter().flat_map(|gang| gang.launch.names()), &all)?;
        groups("submit.pattern", std::slice::from_ref(pattern), &["id"])?;
        if script.names().all(|name| name != "steps") {
            return Err("submit.script: it must run {{steps}}".into());
        }
        if let Some(Gang { launch, rank }) = &self.gang {
            if launch.names().all(|name| name != "command") {
                return Err("gang.launch: it must run {{command}}".into());
            }
            if rank.as_ref().is_some_and(String::is_empty) {
                return Err("gang.rank: name a variable, or leave it out".into());
            }
        }
        if self.find.is_empty() {
            return Err("find: without one, a job could be sent twice after a crash".into());
        }

        let one = ["id", "tag", "folder"];
        let queries = |key: &str, queries: &[Query], values: &[&str], needed: &[&str]| {
            queries.iter().try_for_each(|query| {
                known(&format!("{key}.command"), query.command.names(), values)?;
                groups(&format!("{key}.patterns"), &query.patterns, needed)
            })
        };
        queries(
            "status",
            std::slice::from_ref(&self.status),
            &["ids", "tags", "if_own", "if_shared"],
            &["state"],
        )?;
        let names = |name| groups("status.patterns", &self.status.patterns, &[name]);
        names("tag").or(names("id"))?;
        queries("history", &self.history, &one, &["state"])?;
        queries("find", &self.find, &["tag", "folder"], &["id"])?;
        known("cancel.command", self.cancel.command.names(), &one)?;
        known("detail.command", self.detail.iter().flat_map(|it| it.command.names()), &one)?;
        known("rerun.command", self.rerun.iter().flat_map(|it| it.command.names()), &one)
    }
}
