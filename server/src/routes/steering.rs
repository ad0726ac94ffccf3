//! The routes that act on a job as a whole, and share it.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_api::{Recipient, limits};
use xjob_schemas::{Ask, Right, UnitId, Update, nanos};

use crate::admit::valid;
use crate::http::{Call, Json, NoQuery, refusal};

fn steer(call: &Call, ask: Ask) -> Result<()> {
    call.service.steer(std::slice::from_ref(call.job()), &ask)?.remove(0)
}

/// A job that has ended by itself is as good as cancelled.
pub(super) fn cancel(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    let has_ended = |job: &xjob_aggregator::JobState| job.status(xjob_node::now()).has_ended();
    if has_ended(call.job()) {
        return Ok(());
    }
    steer(call, Ask::Cancel {}).or_else(|error| {
        if has_ended(&call.service.by_id(call.job().id)?) { Ok(()) } else { Err(error) }
    })
}

pub(super) fn suspend(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    steer(call, Ask::Suspend {})
}

pub(super) fn resume(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    steer(call, Ask::Resume {})
}

pub(super) fn hold(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    steer(call, Ask::Hold {})
}

pub(super) fn release(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    steer(call, Ask::Release {})
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Migration {
    /// Only this one.
    unit: Option<UnitId>,
}

pub(super) fn migrate(
    call: &Call,
    _: NoQuery,
    Json(Migration { unit }): Json<Migration>,
) -> Result<()> {
    steer(call, Ask::Migrate { unit })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rerun {
    /// Only what did not succeed.
    failed: Option<bool>,
}

pub(super) fn rerun(call: &Call, _: NoQuery, Json(Rerun { failed }): Json<Rerun>) -> Result<()> {
    steer(call, Ask::Rerun { failed: failed == Some(true) })
}

/// What is left out or null stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Changes {
    name: Option<String>,
    tags: Option<Vec<String>>,
    nodes: Option<u32>,
    cpus: Option<u32>,
    memory_bytes: Option<i64>,
    time_limit_s: Option<f64>,
    retries: Option<u32>,
    concurrency: Option<u32>,
    priority: Option<i32>,
    gpus: Option<u32>,
    require: Option<String>,
    rank: Option<String>,
}

pub(super) fn update(call: &Call, _: NoQuery, Json(changes): Json<Changes>) -> Result<()> {
    let Changes {
        name,
        tags,
        nodes,
        cpus,
        memory_bytes,
        time_limit_s,
        retries,
        concurrency,
        priority,
        gpus,
        require,
        rank,
    } = changes;
    let update = Update {
        name,
        tags,
        nodes,
        cpus,
        memory_bytes,
        time_limit: time_limit_s.map(nanos),
        retries,
        concurrency,
        priority,
        gpus,
        require,
        rank,
    };
    valid(limits::check_update(&update))?;
    steer(call, Ask::Update(update))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signal {
    /// A name such as `USR1`, or a number as text.
    signal: String,
    unit: Option<UnitId>,
    /// Only this process.
    pid: Option<u32>,
    /// Only each unit's first process.
    first: Option<bool>,
}

pub(super) fn signal(
    call: &Call,
    _: NoQuery,
    Json(Signal { signal, unit, pid, first }): Json<Signal>,
) -> Result<()> {
    let number = xjob_expr::signal(&signal)
        .ok_or_else(|| refusal(400, "that is not a signal, such as USR1 or 15"))?;
    let to = pid.map_or(
        if first == Some(true) { Recipient::First } else { Recipient::All },
        Recipient::Process,
    );
    call.service.signal(call.job(), unit, to, number)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Grants {
    grants: Vec<Granted>,
}

#[derive(Serialize, JsonSchema)]
struct Granted {
    to: String,
    right: Right,
}

pub(super) fn list_grants(call: &Call, _: NoQuery, (): ()) -> Result<Json<Grants>> {
    Ok(Json(Grants {
        grants: call
            .job()
            .grants
            .iter()
            .map(|(to, &right)| Granted { to: to.clone(), right })
            .collect(),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grant {
    right: Right,
}

pub(super) fn grant(call: &Call, _: NoQuery, Json(Grant { right }): Json<Grant>) -> Result<()> {
    call.service.grant(call.job().id, call.part("to"), Some(right))
}

pub(super) fn revoke_grant(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.service.grant(call.job().id, call.part("to"), None)
}
