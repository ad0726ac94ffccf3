//! Notifications: `news` finds them in the log, `queue` keeps them, and `send` delivers them.
//! `nodes` judges the rules on nodes, and writes their alerts to the log.

mod news;
mod nodes;
mod queue;
mod send;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use xjob_node::Outage;

use crate::hub::Hub;
pub(crate) use nodes::NodeRule;
pub(crate) use queue::Queue;
pub(crate) use send::allowed_host;

const TICK: Duration = Duration::from_secs(1);

/// Calls `work` again a second after it returns, or sooner after it has failed.
pub(crate) fn every_second(
    name: &str,
    hub: &Arc<Hub>,
    mut work: impl FnMut(&Arc<Hub>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (hub, mut outage) = (hub.clone(), Outage::default());
    let repeat = move || {
        loop {
            match work(&hub) {
                Ok(()) => {
                    outage.end();
                    std::thread::sleep(TICK);
                }
                Err(error) => outage.wait_out(&format_args!("{error:#}")),
            }
        }
    };
    std::thread::Builder::new()
        .name(name.into())
        .spawn(repeat)
        .map(drop)
        .context("cannot start a thread")
}

pub(crate) fn start(hub: &Arc<Hub>) -> Result<()> {
    news::begin(hub)?;
    every_second("news", hub, news::follow)?;
    every_second("send", hub, send::dispatch)?;
    every_second("nodes", hub, nodes::judge)
}
