//! Keeps a gateway running for each cluster that has its own on this host.

use std::collections::BTreeMap;
use std::process::Child;
use std::time::{Duration, Instant};

use xjob_node::{gateway, local, warn};
use xjob_store::Location;

use crate::Cluster;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Gateways(BTreeMap<String, Gateway>);

struct Gateway {
    child: Option<Child>,
    /// No other is started within `pause` of then.
    started: Instant,
    pause: Duration,
    allows_root: bool,
}

impl Gateways {
    pub(crate) fn tend(&mut self, cluster: &Cluster, location: &Location, on_demand: bool) {
        self.0.retain(|name, gateway| {
            gateway.child.take_if(|child| !matches!(child.try_wait(), Ok(None)));
            gateway.child.is_some() || cluster.outposts.clusters.contains_key(name)
        });
        for (name, known) in &cluster.outposts.clusters {
            let is_ours = known.settings.gateway.as_deref() == Some(location.node());
            let is_needed = !known.removed
                || cluster.nodes.get(name).is_some_and(|node| !node.left || !node.holds.is_empty());
            let (allows_root, last) = (known.settings.allow_root, self.0.get(name));
            if let Some(Gateway { child: Some(child), allows_root: allowed, .. }) = last {
                if !is_ours || *allowed != allows_root {
                    let pid = nix::unistd::Pid::from_raw(child.id() as i32);
                    let _ = nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM);
                }
                continue;
            }
            let pause = match last {
                _ if !(is_ours && is_needed) => continue,
                Some(last) if last.started.elapsed() < last.pause => continue,
                _ if gateway::is_running(location, name) => continue,
                Some(last) if last.started.elapsed() < 2 * LAST_PAUSE => {
                    LAST_PAUSE.min(2 * last.pause)
                }
                _ => FIRST_PAUSE,
            };
            let child =
                local::start_gateway(location, name, on_demand, allows_root).inspect_err(|error| {
                    warn(format_args!("cannot start the gateway of {name}: {error}"))
                });
            let gateway =
                Gateway { child: child.ok(), started: Instant::now(), pause, allows_root };
            self.0.insert(name.clone(), gateway);
        }
    }
}
