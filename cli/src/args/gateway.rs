//! The flags of `xjob gateway`, and of what it has started on a cluster.

use std::ffi::OsString;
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
    /// Be the `srun` of a batch script
    #[command(hide = true)]
    Step {
        folder: PathBuf,
        #[arg(last = true)]
        words: Vec<OsString>,
    },
    /// Run one of the tasks that such an `srun` starts
    #[command(hide = true, name = xjob_node::TASK_SUPERVISOR)]
    Task {
        folder: PathBuf,
        taken: u32,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}
