//! An agent inside a batch job. It takes its owner's jobs, and leaves when it is idle or its time is up.
//!
//! It says that it has left only if all that it started has ended in the log. So whatever else was
//! placed on it can be placed anew, which a manager sees to.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xjob_schemas::{Body, JobId, Nanos, Outpost, PilotTerms, Role, SECOND, nanos, pilot_node};
use xjob_store::Location;

use super::{Agent, AgentOptions, OfferOptions, capacity, joining};

const TIMEOUT: Nanos = 30 * SECOND;
/// However short its idle time, the work that it came for has this long to reach it.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Pilot {
    pub outpost: Outpost,
    /// On the compute node's own disk, as nothing in it is of use to another.
    pub folder: std::path::PathBuf,
    until: Nanos,
    patience: Duration,
    /// Until when, if no work comes.
    stays: Instant,
    is_closed: bool,
}

pub fn pilot(terms: PilotTerms) -> Result<()> {
    let PilotTerms { cluster, open, owner, attributes, size, host } = terms;
    let job = std::env::var("XJOB_JOB").ok().and_then(|job| job.parse::<JobId>().ok());
    let name =
        pilot_node(&cluster, job.context("a pilot runs only as a job that xjob has submitted")?);
    // A saved login would be the wrong way to a log that the job itself reaches directly.
    let has_token = std::env::var_os("XJOB_TOKEN").is_some();
    let location = if has_token { Location::from_env() } else { Location::of_whole_log() }?;
    if let Some(host) = host {
        ensure!(
            location.node() == host,
            "a pilot on {} cannot reach the embedded log on {host}; use `xjob server`, or `xjob cluster set {cluster} --pilots none`",
            location.node()
        );
    }
    let until = size.working_s().map(|seconds| crate::now() + nanos(seconds));
    let folder = tempfile::Builder::new().prefix("xjob-pilot-").tempdir()?;
    let options = AgentOptions {
        name,
        cpus: size.cpus,
        memory_bytes: size.memory_bytes.unwrap_or_else(|| capacity().1),
        timeout: TIMEOUT,
        // Its gateway has let the owner run as this account.
        allow_root: true,
        disks: vec![folder.path().into()],
        offer: OfferOptions::of_cluster(&attributes),
        on_demand: false,
    };
    let pilot = Pilot {
        outpost: Outpost { cluster, open, role: Role::Pilot { owner, until } },
        folder: folder.path().into(),
        until: until.unwrap_or(Nanos::MAX),
        patience: Duration::try_from_secs_f64(size.patience_s())?,
        stays: Instant::now(),
        is_closed: false,
    };
    joining::join(location, options, Some(pilot), || {})
}

impl Agent {
    /// Whether it is a pilot that is to leave now.
    pub(super) fn is_done(&mut self) -> bool {
        let Some(pilot) = &mut self.pilot else { return false };
        let is_idle = self.ledger.book.held.is_empty();
        if !is_idle {
            pilot.stays = Instant::now() + pilot.patience;
        }
        if crate::now() < pilot.until {
            return is_idle && Instant::now() > pilot.stays;
        }
        if !std::mem::replace(&mut pilot.is_closed, true) {
            self.say(Body::NodeDrained { drained: true });
        }
        self.give_back(|_, _| true, "its pilot is near its time limit");
        is_idle
    }

    pub(super) fn begin_waiting(&mut self) {
        if let Some(pilot) = &mut self.pilot {
            pilot.stays = Instant::now() + pilot.patience.max(FIRST_PATIENCE);
        }
    }
}
