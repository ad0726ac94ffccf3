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
    service.events(one_job(&service, args.job)?.id, args.follow, |message| {
        let line = if args.json {
            json::event(message).to_string()
        } else {
            let time = text::moment(message.time, "%F %T%.3f");
            safe(
                format!(
                    "{time}  unit {}  {:<17}  {}",
                    message.unit,
                    message.body.kind(),
                    describe(&message.body)
                )
                .trim_end(),
            )
        };
        writeln!(out, "{line}")?;
        Ok(out.flush()?)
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
            (_, None) => format!("its supervisor died after {}", costs(report)),
        },
        _ => String::new(),
    }
}
