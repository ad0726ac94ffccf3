//! The routes of a job's metrics and their buffers.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xjob_api::limits::{INTERVAL, require};
use xjob_api::{Contents, Place};
use xjob_exporters::json;
use xjob_schemas::{BufferName, Definition, MetricType, Request, Scope, Setting, UnitId, nanos};

use crate::admit::valid;
use crate::http::{Call, Json};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InUnit {
    /// By default, all of the job's.
    pub unit: Option<UnitId>,
}

fn ask(call: &Call, InUnit { unit }: InUnit, request: Request) -> Result<()> {
    call.service.ask(call.job(), unit, &request).map(drop)
}

fn check_step(step: Option<f64>) -> Result<()> {
    Ok(valid(require(step.is_none_or(|step| step >= 0.0), "a step cannot be negative"))?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InPlace {
    unit: Option<UnitId>,
    pid: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Metrics {
    /// As `xjob metric list --json` gives them.
    metrics: Vec<Value>,
}

pub(super) fn list_metrics(
    call: &Call,
    InPlace { unit, pid }: InPlace,
    (): (),
) -> Result<Json<Metrics>> {
    Ok(Json(Metrics {
        metrics: call
            .service
            .metrics(call.job(), Place { unit, pid })?
            .iter()
            .map(json::current)
            .collect(),
    }))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Declaration {
    #[serde(rename = "type")]
    kind: MetricType,
    scope: Scope,
    /// What it is measured in.
    unit: String,
    description: String,
    step: Option<f64>,
}

pub(super) fn define_metric(
    call: &Call,
    place: InUnit,
    Json(metric): Json<Declaration>,
) -> Result<()> {
    let Declaration { kind, scope, unit, description, step } = metric;
    check_step(step)?;
    ask(
        call,
        place,
        Request::AddMetric(Definition {
            name: call.part("metric").into(),
            kind,
            scope,
            unit,
            description,
            step,
        }),
    )
}

pub(super) fn remove_metric(call: &Call, place: InUnit, (): ()) -> Result<()> {
    ask(call, place, Request::RemoveMetric { metric: call.part("metric").into() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number, true, false or a text")]
enum Plain {
    Flag(bool),
    Number(serde_json::Number),
    Text(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Push {
    /// A text is read as `xjob metric set` reads it.
    value: Plain,
    /// Add it to the number that the metric has.
    add: Option<bool>,
    /// For a metric that is not known yet.
    #[serde(rename = "type")]
    kind: Option<MetricType>,
    scope: Option<Scope>,
}

pub(super) fn push_value(
    call: &Call,
    InPlace { unit, pid }: InPlace,
    Json(Push { value, add, kind, scope }): Json<Push>,
) -> Result<()> {
    let value = match value {
        Plain::Flag(flag) => flag.to_string(),
        Plain::Number(number) => number.to_string(),
        Plain::Text(text) => text,
    };
    call.service.set(
        call.job(),
        unit,
        Setting {
            metric: call.part("metric").into(),
            value,
            add: add == Some(true),
            kind,
            scope,
            pid,
            caller: None,
        },
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    step: f64,
}

pub(super) fn set_step(call: &Call, place: InUnit, Json(Step { step }): Json<Step>) -> Result<()> {
    check_step(Some(step))?;
    ask(call, place, Request::SetStep { metric: call.part("metric").into(), step: Some(step) })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Interval {
    #[schemars(range(min = 0.01, max = 3600))]
    interval_s: f64,
}

pub(super) fn set_interval(
    call: &Call,
    place: InUnit,
    Json(Interval { interval_s }): Json<Interval>,
) -> Result<()> {
    valid(require(INTERVAL.contains(&nanos(interval_s)), "interval_s must be from 0.01 to 3,600"))?;
    ask(call, place, Request::SetInterval { interval: nanos(interval_s) })
}

fn buffer(call: &Call) -> BufferName {
    BufferName { metric: call.part("metric").into(), reader: call.part("reader").into() }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Capacity {
    /// In values.
    size: std::num::NonZeroU32,
}

pub(super) fn set_buffer(
    call: &Call,
    place: InUnit,
    Json(Capacity { size }): Json<Capacity>,
) -> Result<()> {
    ask(call, place, Request::SetBuffer { buffer: buffer(call), size: Some(size.get()) })
}

pub(super) fn remove_buffer(call: &Call, place: InUnit, (): ()) -> Result<()> {
    ask(call, place, Request::SetBuffer { buffer: buffer(call), size: None })
}

/// Values that have left a buffer are given even if another unit's could not be had. Then `error` says why.
pub(super) fn drain_buffer(call: &Call, InUnit { unit }: InUnit, (): ()) -> Result<Json<Value>> {
    let (buffer, mut contents) = (buffer(call), Contents::default());
    let outcome = call.service.drain(call.job(), unit, &buffer, &mut contents);
    let mut drained = contents.json(&buffer);
    match outcome {
        Err(error) if contents.values.is_empty() => return Err(error),
        outcome => drained["error"] = outcome.err().map(|error| format!("{error:#}")).into(),
    }
    Ok(Json(drained))
}
