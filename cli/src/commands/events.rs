//! `xjob events`

use std::io::Write;

use anyhow::Result;
use xjob_exporters::json;
use xjob_schemas::{Body, Exit, Metric, UnitEnded};

use super::{one_job, service};
use crate::args::EventsArgs;
use crate::text::{self, duration, safe};

pub(crate) fn events(args: EventsArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    service.events(one_job(&service, args.job)?.id, args.follow, |message, _, _| {
        let line = if args.json {
            json::event(message).to_string()
        } else {
            let time = text::moment(message.time, "%F %T%.3f");
            safe(
                format!(
                    "{time}  unit {}  {:<18}  {}",
                    message.unit,
                    message.body.kind(),
                    describe(&message.body)
                )
                .trim_end(),
            )
        };
        writeln!(out, "{line}")?;
        out.flush()?;
        Ok(std::ops::ControlFlow::Continue(()))
    })
}

fn describe(body: &Body) -> String {
    let costs = |report: &UnitEnded| {
        format!(
            "{} wall, {} CPU",
            duration(Some(report.wall)),
            duration(report.totals.get(Metric::CPU))
        )
    };
    match body {
        Body::JobCreated(job) => format!("{}, by {}", job.name, job.owner),
        Body::UnitStarted(unit) => {
            format!("pid {} on {}: {}", unit.pid, unit.node, text::command(&unit.command))
        }
        Body::TrackingDegraded { reason, .. } => reason.clone(),
        Body::UnitEnded(report) | Body::UnitLost(report) => match (&report.error, report.exit) {
            (Some(error), _) => error.clone(),
            (_, Some(Exit::Code(code))) => format!("exit code {code}, {}", costs(report)),
            (_, Some(Exit::Signal(signal))) => {
                format!("{}, {}", text::signal(signal), costs(report))
            }
            (_, None) if matches!(body, Body::UnitEnded(_)) => costs(report),
            (_, None) if report.wall == 0 => "its node no longer has it".into(),
            (_, None) => format!("its supervisor died after {}", costs(report)),
        },
        Body::IntervalChanged { interval } => duration(Some(*interval)),
        Body::RuleAdded { rule_id, rule } => format!("{rule_id}: {rule}"),
        Body::RuleRemoved { rule_id } => rule_id.clone(),
        Body::RuleFired(firing) => super::watch::describe(firing),
        Body::ActionDone { rule_id, number, ok, detail } => {
            format!("firing {number} of {rule_id}: {}{detail}", if *ok { "" } else { "failed: " })
        }
        Body::BufferAlmostFull { buffer, held, size } => {
            format!("{} for {}: {held} of {size}", buffer.metric, buffer.reader)
        }
        Body::BufferLeft { buffer, .. } | Body::BufferTaken { buffer } => {
            format!("{} for {}", buffer.metric, buffer.reader)
        }
        Body::JobSubmitted(job) => {
            format!("{}, by {}: {}", job.name, job.owner, text::command(&job.main.command))
        }
        Body::JobGranted { to, right } => {
            format!("{to}: {}", right.map_or("none".into(), text::word))
        }
        Body::JobAsked { ask, .. } => ask.name().into(),
        Body::JobAnswered { refusal: cause, .. } | Body::JobReleased { failure: cause } => {
            cause.clone().unwrap_or_default()
        }
        Body::JobWaiting { detail: cause, .. }
        | Body::JobAbandoned { detail: cause, .. }
        | Body::UnitRefused { cause, .. }
        | Body::JobOverdue { detail: cause }
        | Body::UnitSent { cluster: cause }
        | Body::JobRecalled { cause }
        | Body::UnitEvicted { cause, .. } => cause.clone(),
        Body::UnitDriven(driven) => match &driven.id {
            Some(id) => format!("job {id}: {}", driven.detail),
            None => driven.detail.clone(),
        },
        Body::UnitNoted(note) => note.name().into(),
        Body::CpusLent { node, cpus } => {
            format!("{} on {node}", text::count((*cpus).into(), "CPU", "CPUs"))
        }
        Body::ParamSet { name, value } => {
            value.as_ref().map_or(name.clone(), |value| format!("{name} = {value}"))
        }
        Body::UnitsPlaced(placement) => format!(
            "{} on {}",
            text::count(placement.attempts.len() as i64, "unit", "units"),
            placement.node
        ),
        _ => String::new(),
    }
}
