//! The console's functions. Each gives what its command prints with `--json`.

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;
use xjob_api::{Detail, Place, Recipient, Service, StatusView};
use xjob_exporters::json;
use xjob_expr::lua::{Datum, interruption};
use xjob_schemas::Ask;

/// How soon a `sleep` notices Ctrl-C.
const NAP: Duration = Duration::from_millis(50);

const HELP: [(&str, &str); 16] = [
    ("nodes()", "The nodes"),
    ("jobs([all])", "The jobs that have not ended; with true, all"),
    ("job(JOB)", "A job, with its units and processes"),
    ("status(JOB)", "How a job stands"),
    ("metrics(JOB)", "A job's metrics"),
    ("metric(JOB, NAME)", "One of them; its value is in .value"),
    ("scripts()", "The sensors, derived metrics and policies"),
    ("cancel(JOB)", "End a job"),
    ("suspend(JOB)", "Stop its processes"),
    ("resume(JOB)", "Let it go on"),
    ("signal(JOB, SIGNAL)", "Signal its processes"),
    ("drain(NODE [, drained])", "Give a node no new work; with false, work again"),
    ("xjob(WORD, ...)", "Run any xjob command, and return its output: as a table if it is JSON"),
    ("json(VALUE)", "A value as JSON text"),
    ("sleep(SECONDS)", "Wait"),
    ("help()", "This list"),
];

fn name_in(usage: &str) -> &str {
    usage.split('(').next().unwrap_or(usage)
}

pub(super) fn names() -> Vec<&'static str> {
    HELP.iter().map(|(usage, _)| name_in(usage)).collect()
}

pub(super) fn to_json(datum: &Datum) -> Value {
    match datum {
        Datum::Nil => Value::Null,
        Datum::Bool(flag) => (*flag).into(),
        Datum::Integer(whole) => (*whole).into(),
        Datum::Real(number) => (*number).into(),
        Datum::Text(text) => text.as_str().into(),
        Datum::List(items) => items.iter().map(to_json).collect(),
        Datum::Record(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), to_json(value))).collect()
        }
    }
}

fn from_json(value: Value) -> Datum {
    match value {
        Value::Null => Datum::Nil,
        Value::Bool(flag) => Datum::Bool(flag),
        Value::Number(number) => number
            .as_i64()
            .map(Datum::Integer)
            .or(number.as_f64().map(Datum::Real))
            .unwrap_or(Datum::Nil),
        Value::String(text) => Datum::Text(text),
        Value::Array(items) => Datum::List(items.into_iter().map(from_json).collect()),
        Value::Object(fields) => Datum::Record(
            fields.into_iter().map(|(name, value)| (name, from_json(value))).collect(),
        ),
    }
}

fn data(value: impl Serialize) -> Result<Datum> {
    Ok(from_json(serde_json::to_value(value)?))
}

/// A job or a node may be given as its table.
fn word(datum: &Datum) -> Option<String> {
    match datum {
        Datum::Text(text) => Some(text.clone()),
        Datum::Integer(_) | Datum::Real(_) => Some(to_json(datum).to_string()),
        Datum::Record(fields) => ["id", "name"]
            .iter()
            .find_map(|key| word(&fields.iter().find(|(name, _)| name == key)?.1)),
        _ => None,
    }
}

fn run_xjob(words: &[String]) -> Result<Datum> {
    let ran = Command::new(std::env::current_exe()?).args(words).stdin(Stdio::null()).output()?;
    let (out, complaint) =
        (String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    let cause = complaint.lines().last().map(|line| line.trim_start_matches("xjob: ").to_owned());
    ensure!(
        ran.status.success(),
        cause.unwrap_or_else(|| format!("xjob ended with {}", ran.status))
    );
    // An id of digits is no number.
    let table = serde_json::from_str(&out)
        .ok()
        .filter(|value: &Value| value.is_array() || value.is_object());
    Ok(match (table, out.trim_end()) {
        (Some(table), _) => from_json(table),
        (None, "") => Datum::Nil,
        (None, text) => Datum::Text(text.into()),
    })
}

fn sleep(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time && !interruption().load(Ordering::Relaxed) {
        std::thread::sleep(time.saturating_sub(began.elapsed()).min(NAP));
    }
}

pub(super) fn call(service: &Service, name: &str, given: &[Datum]) -> Result<Datum> {
    let usage = || {
        format!(
            "use it as {}",
            HELP.iter().find(|(usage, _)| name_in(usage) == name).map_or(name, |help| help.0)
        )
    };
    let text = |at: usize| given.get(at).and_then(word).with_context(usage);
    let flag = |at: usize, usual: bool| match given.get(at) {
        None | Some(Datum::Nil) => Ok(usual),
        Some(Datum::Bool(flag)) => Ok(*flag),
        _ => bail!(usage()),
    };
    let job = || anyhow::Ok(service.find(&[text(0)?])?.remove(0));
    let metrics = || service.metrics(&job()?, Place { unit: None, pid: None });
    let steer = |ask| data(service.steer(&[job()?], &ask)?.remove(0)?);
    match name {
        "nodes" => data(service.nodes()?),
        "jobs" => {
            let mut views = Vec::new();
            for job in service.list(flag(0, false)?, &[])? {
                views.push(service.view(&job, Detail::Totals)?);
            }
            views.iter_mut().for_each(|view| view.units = None);
            data(views)
        }
        "job" => data(service.view(&job()?, Detail::Whole { threads: false })?),
        "status" => data(StatusView::new(&job()?)),
        "metrics" => data(Vec::from_iter(metrics()?.iter().map(json::current))),
        "metric" => {
            let wanted = text(1)?;
            data(
                metrics()?
                    .iter()
                    .find(|metric| metric.definition.name == wanted)
                    .map(json::current),
            )
        }
        "scripts" => data(service.scripts()?),
        "cancel" => steer(Ask::Cancel {}),
        "suspend" => steer(Ask::Suspend {}),
        "resume" => steer(Ask::Resume {}),
        "signal" => {
            let signal = xjob_expr::signal(&text(1)?).context("a signal is such as \"USR1\"")?;
            data(service.signal(&job()?, None, Recipient::All, signal)?)
        }
        "drain" => data(service.drain_nodes(&[text(0)?], flag(1, true)?)?),
        "xjob" => run_xjob(&(0..given.len()).map(text).collect::<Result<Vec<_>>>()?),
        "json" => data(to_json(given.first().with_context(usage)?).to_string()),
        "sleep" => {
            let time =
                text(0)?.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            sleep(time.with_context(usage)?);
            Ok(Datum::Nil)
        }
        _ => data(HELP.map(|(usage, meaning)| format!("{usage:25}{meaning}")).join("\n")),
    }
}
