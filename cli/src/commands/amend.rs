//! `xjob spawn` and `xjob update`

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, ensure};
use xjob_api::{Origin, limits};
use xjob_node::warn;
use xjob_schemas::{Ask, Demand, Part, Update, Wants};

use super::{named_job, service};
use crate::args::{DemandArgs, SpawnArgs, UpdateArgs};

pub(crate) fn spawn(args: SpawnArgs) -> Result<()> {
    let service = service()?;
    let job = named_job(&service, args.job)?;
    let (part, recipe) = service.offshoot(&job, args.one_per_node)?;
    let demand = Demand {
        cpus: args.demand.cpus.unwrap_or(part.demand.cpus),
        memory_bytes: args.demand.mem.or(part.demand.memory_bytes),
        time_limit: args.demand.time.or(part.demand.time_limit),
        retries: args.demand.retries.unwrap_or(part.demand.retries),
    };
    let mut part = Part {
        count: args.count.unwrap_or(part.count),
        demand,
        wants: args.wants.or(Wants::default()),
        ..part
    };
    let recipe = xjob_schemas::Recipe { limits: [].into(), ..recipe };
    let ingredients = Origin::here()?.fill(&args.command, None, [], &mut part, recipe)?;
    limits::check_spawn(&part).map_err(anyhow::Error::msg)?;
    service.spawn(&job, part, ingredients)?;
    // Its job may be holding what they wait for, and waiting for them.
    let began = std::time::Instant::now();
    let job = service.wait(job.id, |job| {
        let is_open = job
            .plan
            .as_ref()
            .is_some_and(|plan| !plan.pending.is_empty() && plan.obstacle.is_none());
        if is_open && began.elapsed().as_millis() < 500 { Continue(()) } else { Break(()) }
    })?;
    let obstacle = job.plan.filter(|plan| !plan.pending.is_empty()).and_then(|plan| plan.obstacle);
    obstacle.into_iter().for_each(|(_, detail)| warn(format_args!("the new units wait: {detail}")));
    Ok(())
}

pub(crate) fn update(args: UpdateArgs) -> Result<()> {
    let DemandArgs { cpus, mem: memory_bytes, time: time_limit, retries } = args.demand;
    let (name, nodes, concurrency, tags) =
        (args.name, args.nodes, args.concurrency, Some(args.tags).filter(|tags| !tags.is_empty()));
    let UpdateArgs { priority, gpus, require, rank, .. } = args;
    let update = Update {
        name,
        tags,
        nodes,
        cpus,
        memory_bytes,
        time_limit,
        retries,
        concurrency,
        priority,
        gpus,
        require,
        rank,
    };
    ensure!(update != Update::default(), "say what is to change, such as --cpus 4");
    let service = service()?;
    service.steer(&[named_job(&service, args.job)?], &Ask::Update(update))?.remove(0)
}
