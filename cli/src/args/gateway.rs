//! The flags of `xjob gateway`, and of what it has started on a cluster.

use std::path::PathBuf;

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum GatewayCommands {
    /// Submit to a cluster's batch system what managers place there; they start this themselves
    Gateway {
        cluster: String,
        /// Let jobs run as root
        #[arg(long)]
        allow_root: bool,
        #[arg(long, hide = true)]
        on_demand: bool,
    },
    /// Act for a gateway on a cluster's login host
    #[command(hide = true)]
    Envoy,
    /// Run a unit inside a batch job
    #[command(hide = true)]
    Carry { folder: PathBuf },
}
