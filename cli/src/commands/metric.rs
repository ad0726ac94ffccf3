//! `xjob metric`

use std::io::Write;

use anyhow::{Context, Result, ensure};
use xjob_api::{Contents, Place};
use xjob_exporters::json;
use xjob_node::warn;
use xjob_schemas::{BufferName, Current, Definition, MetricType, Request, Setting};

use super::{ask, ask_own_unit, enclosing_job, one_job, print_json, service};
use crate::args::{MetricCommand, Target};
use crate::table::{Table, terminal_size};
use crate::{chart, text};

/// For a plot's labels.
const MARGIN: usize = 22;
/// More than a supervisor keeps, so that it is the one to cut a text.
const TEXT_BYTES: usize = 2048;

pub(crate) fn metric(command: MetricCommand, out: &mut dyn Write) -> Result<()> {
    let cut = |text: String| text[..text.floor_char_boundary(TEXT_BYTES)].to_owned();
    let (target, request) = match command {
        MetricCommand::Set { name, value, add, kind, scope, pid, target } => {
            let caller = target.job.is_none().then(std::os::unix::process::parent_id);
            return set(
                target,
                Setting { metric: name.clone(), value: cut(value), add, kind, scope, pid, caller },
            )
            .with_context(|| format!("cannot set {name}"));
        }
        MetricCommand::Get { name, plot, pid, json, target } => {
            return get(target, pid, &name, plot, json, out);
        }
        MetricCommand::List { pid, json, target } => return list(target, pid, json, out),
        MetricCommand::Drain { name, reader, json, target } => {
            return drain(target, BufferName { metric: name, reader }, json, out);
        }
        MetricCommand::Add { name, kind, scope, description, measured_in, step, target } => (
            target,
            Request::AddMetric(Definition {
                name,
                kind,
                scope,
                unit: cut(measured_in),
                description: cut(description),
                step,
            }),
        ),
        MetricCommand::Remove { name, target } => (target, Request::RemoveMetric { metric: name }),
        MetricCommand::Step { name, step, target } => {
            (target, Request::SetStep { metric: name, step: Some(step) })
        }
        MetricCommand::Interval { interval, target } => (target, Request::SetInterval { interval }),
        MetricCommand::Buffer { name, size, off, reader, target } => (
            target,
            Request::SetBuffer {
                buffer: BufferName { metric: name, reader },
                size: (!off).then_some(size),
            },
        ),
    };
    ask(target, &request).map(drop)
}

/// A script that sets metrics must still work outside a job, and must not write to some other job.
fn set(target: Target, setting: Setting) -> Result<()> {
    if target.job.is_none() && enclosing_job().is_none() {
        warn(format_args!(
            "{} is not set, as this is not inside a job; give --job to name one",
            setting.metric
        ));
    } else if ask_own_unit(&target, &Request::SetMetric(setting.clone()))?.is_none() {
        let service = service()?;
        service.set(&one_job(&service, target.job)?, target.unit, setting)?;
    }
    Ok(())
}

fn get(
    target: Target,
    pid: Option<u32>,
    name: &str,
    plot: bool,
    as_json: bool,
    out: &mut dyn Write,
) -> Result<()> {
    let (service, place) = (service()?, Place { unit: target.unit, pid });
    let job = one_job(&service, target.job)?;
    let found =
        service.metrics(&job, place)?.into_iter().find(|metric| metric.definition.name == name);
    let metric = found.with_context(|| {
        format!("job {} has no metric {name:?}; see `xjob metric list`", job.id)
    })?;
    if as_json {
        return print_json(out, &json::current(&metric));
    }
    let (Current { definition, value, distribution, .. }, no_value) =
        (&metric, || format!("{name} has no value in job {}", job.id));
    if plot {
        ensure!(definition.kind != MetricType::Text, "{name} is text, which cannot be plotted");
        let width = terminal_size().map_or(80, |(width, _)| width).saturating_sub(MARGIN).max(10);
        let chart =
            service.history(&job, place, std::slice::from_ref(definition), width, None)?.remove(0);
        ensure!(chart.columns.iter().any(Option::is_some), no_value());
        writeln!(out, "{name}")?;
        return Ok(chart::plot(out, &chart, definition)?);
    }
    if definition.kind == MetricType::Histogram {
        let (all, names) =
            (json::current(&metric), ["count", "min", "mean", "p50", "p90", "p99", "max"]);
        let shown = names[..if distribution.is_some() { names.len() } else { 1 }]
            .iter()
            .map(|&name| format!("{name} {}", text::maybe(all[name].as_f64().map(text::number))));
        return Ok(writeln!(out, "{}", shown.collect::<Vec<_>>().join(", "))?);
    }
    Ok(writeln!(out, "{}", text::value(definition.kind, value.as_ref().with_context(no_value)?))?)
}

fn list(target: Target, pid: Option<u32>, as_json: bool, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let metrics =
        service.metrics(&one_job(&service, target.job)?, Place { unit: target.unit, pid })?;
    if as_json {
        return print_json(out, &metrics.iter().map(json::current).collect::<Vec<_>>());
    }
    let mut table = Table::new(&["NAME", "TYPE", "SCOPE", ">VALUE", "DESCRIPTION"]);
    for metric @ Current { definition, .. } in &metrics {
        table.row([
            definition.name.clone(),
            text::word(definition.kind),
            text::word(definition.scope),
            text::current(metric),
            definition.description.clone(),
        ]);
    }
    Ok(table.write(out)?)
}

fn drain(target: Target, buffer: BufferName, as_json: bool, out: &mut dyn Write) -> Result<()> {
    let (service, mut contents) = (service()?, Contents::default());
    let own_unit = std::env::var("XJOB_UNIT")
        .ok()
        .and_then(|unit| unit.parse().ok())
        .filter(|_| target.job.is_none());
    let outcome = service.drain(
        &one_job(&service, target.job)?,
        target.unit.or(own_unit),
        &buffer,
        &mut contents,
    );
    if as_json && (outcome.is_ok() || !contents.values.is_empty()) {
        print_json(out, &contents.json(&buffer))?;
    } else {
        let Contents { kind, values, overwritten } = contents;
        if overwritten > 0 {
            warn(format_args!(
                "{} overwritten",
                text::count(overwritten as i64, "value was", "values were")
            ));
        }
        values.iter().try_for_each(|(time, _, _, value)| {
            writeln!(out, "{} {}", json::time(*time), text::value(kind, value))
        })?;
    }
    outcome
}
