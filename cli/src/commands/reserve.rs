//! `xjob reserve`

use std::io::Write;

use anyhow::{Context, Result};
use xjob_api::{NewReservation, ReservationView, Resizing, Service};
use xjob_schemas::{JobId, Wants, seconds};

use super::{enclosing_job, print_json, service};
use crate::args::{ReserveCommand, ResizeArgs};
use crate::table::Table;
use crate::text;

const SHOWN: usize = 4;

fn named(service: &Service, name: Option<String>) -> Result<JobId> {
    Ok(service
        .reservation(&name.or_else(enclosing_job).context("name a reservation, or a job")?)?
        .id)
}

pub(crate) fn reserve(command: ReserveCommand, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    match command {
        ReserveCommand::Create(args) => {
            let Wants { gpus, resources, require, rank, .. } = args.wants.or(Wants::default());
            let made = service.reserve(NewReservation {
                name: args.name,
                user: args.user,
                nodes: args.nodes,
                exclusive: Some(args.exclusive),
                cpus: args.cpus,
                memory_bytes: args.mem,
                gpus: Some(gpus),
                resources: Some(resources),
                require,
                rank,
                start: args.start.map(|start| start.to_string()),
                duration_s: args.time.map(seconds),
            });
            let made = made.context("cannot reserve")?;
            if args.json { print_json(out, &made) } else { Ok(writeln!(out, "{}", made.id)?) }
        }
        ReserveCommand::Grow(by) => resize(&service, true, by, false, out),
        ReserveCommand::Shrink { by, evict } => resize(&service, false, by, evict, out),
        ReserveCommand::List { json: true } => print_json(out, &service.reservations()?),
        ReserveCommand::List { json: false } => Ok(table(&service.reservations()?).write(out)?),
        ReserveCommand::Release { reservation, evict } => {
            service.release_reservation(named(&service, reservation)?, evict)
        }
    }
}

fn resize(
    service: &Service,
    grows: bool,
    args: ResizeArgs,
    evict: bool,
    out: &mut dyn Write,
) -> Result<()> {
    let ResizeArgs { reservation, nodes, node_names, cpus, time, json } = args;
    let by = Resizing {
        nodes,
        node_names: Some(node_names),
        cpus,
        duration_s: time.map(seconds),
        evict: Some(evict),
    };
    let id = named(service, reservation)?;
    let resized = service.resize_reservation(id, grows, by).with_context(|| {
        format!("reservation {id} cannot {}", if grows { "grow" } else { "shrink" })
    })?;
    if json {
        return print_json(out, &resized);
    }
    Ok(resized.added.iter().chain(&resized.removed).try_for_each(|node| writeln!(out, "{node}"))?)
}

fn table(all: &[ReservationView]) -> Table {
    let mut table = Table::new(&[
        "RESERVATION",
        "NAME",
        "OWNER",
        "STATE",
        "KIND",
        "START",
        "END",
        ">CPUS",
        "NODES",
        "JOBS",
    ]);
    for view in all {
        let kind = match (view.of_job, view.exclusive) {
            (true, _) => "job",
            (_, true) => "exclusive",
            _ => "shared",
        };
        let (used, all) = view
            .nodes
            .iter()
            .fold((0, 0), |(used, all), node| (used + node.used_cpus, all + node.cpus));
        table.row([
            view.id.to_string(),
            text::maybe(view.name.as_ref()),
            view.owner.clone(),
            text::word(view.state),
            kind.into(),
            text::local_time(&view.start),
            text::maybe(view.end.as_deref().map(text::local_time)),
            format!("{used} / {all}"),
            text::some_of(view.nodes.iter().map(|node| &node.name), view.nodes.len(), SHOWN),
            text::some_of(view.jobs.iter(), view.jobs.len(), SHOWN),
        ]);
    }
    table
}
