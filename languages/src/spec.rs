//! The one description of a job, which flags, files, templates and requests all become.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_schemas::{Dialect, Mpi, Otherwise, Tracker};

/// What is left out or null has the default of `xjob submit`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The program and its arguments. No shell reads them.
    #[serde(default)]
    pub command: Vec<String>,
    pub name: Option<String>,
    pub tags: Option<Vec<String>>,
    /// By default the submitter's; over HTTP the account's home; and a scratch folder if files are staged.
    pub directory: Option<String>,
    /// Added to the submitter's. Over HTTP the job has no others but `PATH`, its account's and xjob's.
    pub env: Option<BTreeMap<String, String>>,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    pub time_limit_s: Option<f64>,
    pub retries: Option<u32>,
    pub gpus: Option<u32>,
    pub resources: Option<BTreeMap<String, u32>>,
    /// ClassAd expressions on the node.
    pub require: Option<String>,
    pub rank: Option<String>,
    /// Files; nodes that hold them are preferred.
    pub inputs: Option<Vec<String>>,
    pub priority: Option<i32>,
    pub hold: Option<bool>,
    pub reservation: Option<String>,
    pub service_level: Option<LevelSpec>,
    pub nodes: Option<u32>,
    pub ranks: Option<u32>,
    /// They start together. What one leaves out is the job's.
    pub parts: Option<Vec<PartSpec>>,
    pub keep_going: Option<bool>,
    pub mpi: Option<Mpi>,
    pub launcher: Option<Vec<String>>,
    /// Such as `1-100`.
    pub array: Option<String>,
    /// One task for each, which gets it in `XJOB_LINE` and for any argument `{}`.
    pub lines: Option<Vec<String>>,
    pub concurrency: Option<u32>,
    /// Jobs that must succeed first. In a file of several, a name is first looked for among those before it.
    pub after: Option<Vec<String>>,
    pub after_failure: Option<Vec<String>>,
    pub after_any: Option<Vec<String>>,
    pub rules: Option<Vec<String>>,
    /// Regular expressions whose named groups are metrics, matched in the output or in `pattern_file`.
    pub patterns: Option<Vec<String>>,
    pub pattern_file: Option<String>,
    pub interval_s: Option<f64>,
    pub log_limit_bytes: Option<u64>,
    pub kill_leftovers: Option<bool>,
    pub tracker: Option<Tracker>,
    pub process_counters: Option<bool>,
    /// Where StatsD lines are taken, such as `127.0.0.1:8125`. Not over HTTP.
    pub statsd: Option<String>,
    /// It starts now or fails now, on the submitter's terminal. Not over HTTP.
    pub interactive: Option<bool>,
    /// Soft limits, by the names `as`, `core`, `cpu`, `data`, `fsize`, `nofile` and `stack`; in bytes, seconds or files.
    pub ulimits: Option<BTreeMap<String, u64>>,
    /// It is saved on the node, and its path replaces any argument `{script}`.
    pub script: Option<String>,
    /// The job gets that batch system's variables.
    pub dialect: Option<Dialect>,
    /// The command runs once, on the first node, and starts its own processes on all that `nodes` and `ranks` allocate.
    pub once: Option<bool>,
    /// Files in the job's folder. `{job}`, `{name}`, `{task}`, `{rank}`, `{node}` and `{user}` in them are replaced, and `{{` is a brace.
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    /// Commands that run before and after it, in its folder.
    pub prologue: Option<Vec<String>>,
    pub epilogue: Option<Vec<String>>,
    /// The text of files that are made in its folder, by name.
    pub files: Option<BTreeMap<String, String>>,
    /// `from` is a file, folder or glob of the submitter's, or a URL; `to` is in the job's folder.
    pub stage_in: Option<Vec<Transfer>>,
    /// `from` is a file, folder or glob in the job's folder; `to` is a path of the submitter's, or a URL.
    pub stage_out: Option<Vec<Transfer>>,
    /// It runs in a new folder, which is removed afterwards. By default if files are made or staged, and no `directory` is given.
    pub scratch: Option<bool>,
    /// It runs only on these clusters of other batch systems; `any` is all.
    pub clusters: Option<Vec<String>>,
    /// These three are for that batch system.
    pub queue: Option<String>,
    pub account: Option<String>,
    pub batch_flags: Option<Vec<String>>,
    /// It gets a batch job of its own even if it would fit in a pilot.
    pub own_batch_job: Option<bool>,
    /// If it has not started by then, an event says so, and an interactive job moves elsewhere.
    pub expected_wait_s: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PartSpec {
    pub command: Option<Vec<String>>,
    pub nodes: Option<u32>,
    pub ranks: Option<u32>,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    pub gpus: Option<u32>,
    pub resources: Option<BTreeMap<String, u32>>,
    pub require: Option<String>,
    pub rank: Option<String>,
    pub inputs: Option<Vec<String>>,
    /// Added to the job's.
    pub env: Option<BTreeMap<String, String>>,
    pub directory: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LevelSpec {
    pub condition: String,
    pub otherwise: Option<Otherwise>,
    pub patience_s: Option<f64>,
    /// A name such as `USR1`, or a number as text.
    pub signal: Option<String>,
    pub grace_s: Option<f64>,
    pub cool_down_s: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    pub from: String,
    /// By default its last part. One that ends in `/` is a folder to put it in.
    pub to: Option<String>,
    /// What to do if it is there already; by default `overwrite`.
    pub if_exists: Option<IfExists>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfExists {
    Overwrite,
    Append,
    Keep,
}

impl Spec {
    /// What it leaves out comes from `other`. Variables, tags, rules, dependencies and staged files are joined.
    pub fn or(mut self, mut other: Self) -> Self {
        macro_rules! join {
            ($($list:ident)*) => {
                $(if let (Some(own), Some(first)) = (&mut self.$list, other.$list.as_mut()) {
                    own.splice(..0, first.drain(..));
                })*
            };
        }
        join!(tags rules after after_failure after_any stage_in stage_out);
        let mut env = other.env;
        self.env.into_iter().for_each(|own| env.get_or_insert_default().extend(own));
        let command = if self.command.is_empty() { other.command } else { self.command };
        macro_rules! each {
            ($($field:ident)*) => { Self { command, env, $($field: self.$field.or(other.$field)),* } };
        }
        each! {
            name tags directory cpus memory_bytes time_limit_s retries gpus resources require rank
            inputs priority hold reservation service_level nodes ranks parts keep_going mpi launcher
            array lines concurrency after after_failure after_any rules patterns pattern_file
            interval_s log_limit_bytes kill_leftovers tracker process_counters statsd interactive
            ulimits script dialect once stdin stdout stderr prologue epilogue files stage_in
            stage_out scratch clusters queue account batch_flags own_batch_job expected_wait_s
        }
    }
}
