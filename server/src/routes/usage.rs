//! The route that adds up what jobs have used.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_aggregator::State;
use xjob_schemas::Nanos;

use crate::http::{Call, Json, refusal};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Period {
    /// Count the jobs that were created since this time, in RFC 3339.
    since: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Usages {
    users: Vec<Usage>,
}

/// The times are sums over the units that have ended.
#[derive(Default, Serialize, JsonSchema)]
struct Usage {
    user: String,
    jobs: i64,
    open_jobs: i64,
    failed_jobs: i64,
    cpu_s: f64,
    /// The CPUs that they had asked for, times how long they ran.
    requested_cpu_s: f64,
    wall_s: f64,
}

pub(super) fn usage(call: &Call, Period { since }: Period, (): ()) -> Result<Json<Usages>> {
    let since = since.map(|text| text.parse::<jiff::Timestamp>()).transpose();
    ensure!(since.is_ok(), refusal(400, "since must be such as 2030-01-31T00:00:00Z"));
    let since = since?.map_or(Nanos::MIN, |since| {
        since.as_nanosecond().clamp(Nanos::MIN.into(), Nanos::MAX.into()) as Nanos
    });
    call.hub().sync()?;
    let (caller, mut users) = (call.caller(), BTreeMap::<_, Usage>::new());
    for tally in call.hub().catalog(|catalog| catalog.tallies(since))? {
        if caller.user.admin || tally.owner == caller.name {
            let sum = users.entry(tally.owner).or_default();
            let of = |states: &[State]| {
                if states.iter().any(|state| state.name() == tally.status) { tally.jobs } else { 0 }
            };
            sum.jobs += tally.jobs;
            sum.open_jobs += of(&[State::Submitted, State::Running, State::Suspended]);
            sum.failed_jobs += of(&[State::Failed]);
            sum.cpu_s += tally.costs.cpu_s;
            sum.requested_cpu_s += tally.costs.requested_cpu_s;
            sum.wall_s += tally.costs.wall_s;
        }
    }
    Ok(Json(Usages { users: users.into_iter().map(|(user, sum)| Usage { user, ..sum }).collect() }))
}
