//! `xjob gateway`, `envoy` and `carry`

use xjob_node::gateway::{self, GatewayOptions};
use xjob_store::Location;

use crate::args::gateway::GatewayCommands;

/// Returns the exit code.
pub(crate) fn run(command: GatewayCommands, _out: &mut dyn std::io::Write) -> anyhow::Result<i32> {
    match command {
        GatewayCommands::Gateway { cluster, allow_root, on_demand } => {
            let location = Location::of_whole_log()?;
            let greeting = format!("cluster {cluster} has joined {location}");
            let joined = || _ = (!on_demand).then(|| crate::complain(&greeting));
            gateway::serve(location, GatewayOptions { cluster, allow_root, on_demand }, joined)
                .map(|()| 0)
        }
        GatewayCommands::Envoy => gateway::represent().map(|()| 0),
        GatewayCommands::Carry { folder } => {
            gateway::carry(folder).map(|succeeded| if succeeded { 0 } else { crate::FAILURE })
        }
    }
}
