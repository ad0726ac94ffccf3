//! Each user's limits, and the use by which their jobs take turns. This JSON is public.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_control::Replica;
use xjob_node::now;
use xjob_schemas::{Body, DirectoryChange, JobId, Limits, nanos, seconds};
use xjob_store::{Error, Record};

use crate::Service;
use crate::limits::{self, require};
use crate::nodes::NO_BODY;

/// What is null is not limited; or for one user, is as for all.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsView {
    /// At one time, in jobs and reservations together.
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    /// That run at one time.
    pub jobs: Option<u32>,
    /// Of a unit or a reservation.
    pub time_limit_s: Option<f64>,
    /// The highest that counts against other users' jobs.
    pub priority: Option<i32>,
    pub default_time_limit_s: Option<f64>,
    pub default_memory_bytes: Option<i64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UserShare {
    pub name: String,
    /// Their own, and those that hold for them.
    pub limits: LimitsView,
    pub effective_limits: LimitsView,
    pub running_jobs: u32,
    /// In jobs and reservations. One that is shared with an interactive job counts half.
    pub charged_cpus: f64,
    /// What they have been charged, halved for each day since.
    pub recent_use_cpu_s: f64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Shares {
    pub defaults: LimitsView,
    pub users: Vec<UserShare>,
}

impl From<Limits> for LimitsView {
    fn from(
        Limits {
            cpus,
            gpus,
            memory_bytes,
            jobs,
            time,
            priority,
            default_time,
            default_memory_bytes,
        }: Limits,
    ) -> Self {
        let [time_limit_s, default_time_limit_s] =
            [time, default_time].map(|time| time.map(seconds));
        Self {
            cpus,
            gpus,
            memory_bytes,
            jobs,
            time_limit_s,
            priority,
            default_time_limit_s,
            default_memory_bytes,
        }
    }
}

impl TryFrom<LimitsView> for Limits {
    type Error = String;

    fn try_from(view: LimitsView) -> Result<Self, String> {
        let LimitsView { cpus, gpus, memory_bytes, jobs, priority, default_memory_bytes, .. } =
            view;
        let [time, default_time] =
            [view.time_limit_s, view.default_time_limit_s].map(|time| time.map(nanos));
        for (time_limit, memory_bytes) in
            [(time, memory_bytes), (default_time, default_memory_bytes)]
        {
            limits::check_demand(
                xjob_schemas::Demand { time_limit, memory_bytes, ..Default::default() },
                0,
            )?;
        }
        require(
            time.is_none() || default_time <= time,
            "the default time is longer than the limit on time",
        )?;
        limits::check_priority(priority.unwrap_or(0))?;
        Ok(Self {
            cpus,
            gpus,
            memory_bytes,
            jobs,
            time,
            priority,
            default_time,
            default_memory_bytes,
        })
    }
}

impl Service {
    pub fn shares(&self) -> Result<Shares> {
        if let Some(shares) = self.remotely("GET", "/v1/limits", NO_BODY)? {
            return Ok(shares);
        }
        self.with_replica(|Replica { cluster, .. }| {
            let share = |(name, account): (&String, &xjob_control::Account)| UserShare {
                name: name.clone(),
                limits: account.limits.into(),
                effective_limits: cluster.accounts.limits_of(name).into(),
                running_jobs: account.running.len() as u32,
                charged_cpus: account.charged_cpus(),
                recent_use_cpu_s: account.recent_use(now()),
            };
            Ok(Shares {
                defaults: cluster.accounts.defaults.into(),
                users: cluster.accounts.users.iter().map(share).collect(),
            })
        })
    }

    /// With no user, for all. They replace those before.
    pub fn set_limits(&self, user: Option<&str>, view: LimitsView) -> Result<()> {
        let checked = user.map_or(Ok(()), limits::check_name).and_then(|()| view.try_into());
        let limits = checked.map_err(|cause| Error::refused(400, cause))?;
        let path = user.map_or("/v1/limits".into(), |user| format!("/v1/users/{user}/limits"));
        if let Some(()) = self.remotely("PUT", &path, Some(&view))? {
            return Ok(());
        }
        let body = Body::DirectoryChanged(DirectoryChange::LimitsSet {
            user: user.map(String::from),
            limits,
        });
        self.log().append(&[Record::from(&xjob_node::lone(JobId::DIRECTORY, 0, body))])?;
        self.wake()
    }
}
