//! `xjob gateway`, and what it has started on a cluster

use xjob_node::gateway::{self, GatewayOptions};
use xjob_store::Location;

use crate::args::gateway::GatewayCommands;

/// Returns the exit code.
pub(crate) fn run(
    command: GatewayCommands,
    inherited: &xjob_node::Inherited,
) -> anyhow::Result<i32> {
    match command {
        GatewayCommands::Gateway { cluster, allow_root, on_demand } => {
            let location = Location::of_whole_log()?;
            let greeting = format!("cluster {cluster} has joined {location}");
            let joined = || _ = (!on_demand).then(|| crate::complain(&greeting));
            gateway::serve(location, GatewayOptions { cluster, allow_root, on_demand }, joined)
                .map(|()| 0)
        }
        GatewayCommands::Step { folder, words } => {
            Err(gateway::start_step(folder, words, inherited))
        }
        GatewayCommands::Task { folder, taken, command } => {
            let finished = gateway::run_task(folder, taken, command, inherited)?;
            let reports = finished.job.units.values().flat_map(|unit| &unit.ending);
            reports.flat_map(|ending| &ending.report.error).for_each(|it| crate::complain(it));
            Ok(finished.exit.map_or(crate::RUN_FAILURE, xjob_api::end_as))
        }
        GatewayCommands::Envoy => gateway::represent().map(|()| 0),
        GatewayCommands::Carry { folder } => {
            gateway::carry(folder).map(|succeeded| if succeeded { 0 } else { crate::FAILURE })
        }
    }
}
