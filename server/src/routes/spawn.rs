//! The route that adds units to a running job.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use xjob_api::Origin;
use xjob_api::limits::{self};
use xjob_schemas::{Demand, Wants, nanos};

use crate::admit::valid;
use crate::http::{Call, Json, NoQuery};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Spawn {
    #[schemars(length(min = 1))]
    command: Vec<String>,
    /// The job's by default.
    directory: Option<String>,
    /// As for a submission.
    env: Option<BTreeMap<String, String>>,
    /// 1 by default, or with `one_per_node` one for each node that the job is on.
    count: Option<u32>,
    one_per_node: Option<bool>,
    /// By default they share the job's.
    cpus: Option<u32>,
    memory_bytes: Option<i64>,
    time_limit_s: Option<f64>,
    retries: Option<u32>,
    gpus: Option<u32>,
    resources: Option<BTreeMap<String, u32>>,
    require: Option<String>,
    rank: Option<String>,
}

pub(super) fn spawn(call: &Call, _: NoQuery, Json(units): Json<Spawn>) -> Result<()> {
    let (mut part, recipe) = call.service.offshoot(call.job(), units.one_per_node == Some(true))?;
    let command: Vec<_> = units.command.into_iter().map(Into::into).collect();
    let (directory, variables) = (units.directory.as_deref(), units.env.iter().flatten());
    let ingredients = Origin::request().fill(&command, directory, variables, &mut part, recipe)?;
    part.count = units.count.unwrap_or(part.count);
    part.demand = Demand {
        cpus: units.cpus.unwrap_or(0),
        memory_bytes: units.memory_bytes,
        time_limit: units.time_limit_s.map(nanos).or(part.demand.time_limit),
        retries: units.retries.unwrap_or(part.demand.retries),
    };
    let (gpus, resources) =
        (units.gpus.unwrap_or(0), limits::lower_case(units.resources.unwrap_or_default()));
    part.wants =
        Wants { gpus, resources, require: units.require, rank: units.rank, ..Wants::default() };
    valid(limits::check_spawn(&part))?;
    call.service.spawn(call.job(), part, ingredients)
}
