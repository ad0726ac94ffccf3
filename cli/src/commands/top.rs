//! `xjob top`

use std::collections::{HashMap, VecDeque};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use xjob_api::{Detail, JobView, Place, Service};
use xjob_schemas::{Current, MetricType};

use super::{enclosing_job, service};
use crate::chart::sparkline;
use crate::screen::Screen;
use crate::table::{Table, terminal_size};
use crate::text::{self, safe};
use crate::{listing, summary};

const PAUSE: Duration = Duration::from_millis(500);
const CHARTS: usize = 10;
/// For a chart's name and value.
const MARGIN: usize = 44;

type History = HashMap<String, VecDeque<Option<(f64, f64)>>>;

/// Where there is no terminal, or once the job has ended, it prints one frame of the job's whole life.
pub(crate) fn top(job: Option<String>, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let id = job
        .or_else(enclosing_job)
        .map(|name| service.find(&[name]))
        .transpose()?
        .map(|jobs| jobs[0].id.to_string());
    if io::stdout().is_terminal() && !live(&service, id.as_ref(), out)? {
        return Ok(());
    }
    let Some(id) = id else { return jobs(&service, out) };
    let job = service.find(&[id])?.remove(0);
    let ended = job.status(xjob_node::now()).has_ended();
    let view = service.view(
        &job,
        if ended { Detail::Whole { threads: false } } else { Detail::Live { threads: false } },
    )?;
    let definitions: Vec<_> = charted(&view).into_iter().map(|metric| metric.definition).collect();
    let charts = service.history(&job, Place::default(), &definitions, chart_width(), None)?;
    frame(
        &view,
        &definitions
            .into_iter()
            .zip(charts)
            .map(|(definition, chart)| (definition.name, chart.columns.into()))
            .collect(),
        out,
    )
}

/// True if the job has ended, and false if the user has quit.
fn live(service: &Service, id: Option<&String>, out: &mut dyn Write) -> Result<bool> {
    let (mut screen, mut history, mut due) = (Screen::enter()?, History::new(), Instant::now());
    loop {
        let (mut page, is_due) = (Vec::new(), Instant::now() >= due);
        if let Some(id) = id {
            let view = service.view(
                &service.find(std::slice::from_ref(id))?[0],
                Detail::Live { threads: false },
            )?;
            if view.outcome.ended.is_some() {
                return Ok(true);
            }
            for Current { definition, value, .. } in charted(&view).into_iter().filter(|_| is_due) {
                let columns = history.entry(definition.name).or_default();
                columns
                    .push_back(value.and_then(|value| value.number()).map(|value| (value, value)));
                columns.drain(..columns.len().saturating_sub(chart_width()));
            }
            frame(&view, &history, &mut page)?;
        } else {
            jobs(service, &mut page)?;
        }
        screen.draw(&String::from_utf8_lossy(&page), out)?;
        due = if is_due { Instant::now() + PAUSE } else { due };
        if !screen.wait(due.saturating_duration_since(Instant::now()))? {
            return Ok(false);
        }
    }
}

fn jobs(service: &Service, out: &mut dyn Write) -> Result<()> {
    let views = service
        .list(false, &[])?
        .iter()
        .map(|job| service.view(job, Detail::Totals))
        .collect::<Result<Vec<_>>>()?;
    Ok(listing::job_table(&views).write(out)?)
}

fn chart_width() -> usize {
    terminal_size().map_or(80, |(width, _)| width).saturating_sub(MARGIN).clamp(10, 120)
}

fn charted(job: &JobView) -> Vec<Current> {
    let gpu = ["gpu_use", "gpu_memory_bytes"]
        .into_iter()
        .filter(|name| job.metric(name).is_some_and(|metric| metric.value.is_some()));
    ["cpu", "memory"]
        .into_iter()
        .chain(gpu)
        .chain(job.outcome.usage.metrics.keys().map(String::as_str))
        .filter_map(|name| job.metric(name))
        .take(CHARTS)
        .collect()
}

fn frame(job: &JobView, history: &History, out: &mut dyn Write) -> Result<()> {
    writeln!(
        out,
        "{}: {}, {}\n",
        summary::job_name(job),
        summary::state(&job.outcome),
        text::duration(Some(job.outcome.usage.wall()))
    )?;
    let mut charts = Table::new(&["METRIC", ">VALUE", ""]);
    for metric @ Current { definition, .. } in &charted(job) {
        let columns = history
            .get(&definition.name)
            .filter(|_| definition.kind != MetricType::Text)
            .map(|columns| Vec::from(columns.clone()));
        let is_level = !job.outcome.usage.metrics.contains_key(&definition.name);
        charts.row([
            definition.name.clone(),
            text::current(metric),
            sparkline(&columns.unwrap_or_default(), is_level),
        ]);
    }
    charts.write(out)?;
    for unit in job.units.iter().flatten() {
        writeln!(out)?;
        if !summary::is_single(job) {
            writeln!(
                out,
                "{} on {}: {}",
                summary::unit_name(unit),
                safe(&unit.node),
                summary::state(&unit.outcome)
            )?;
        }
        listing::process_table(unit).write(out)?;
    }
    Ok(())
}
