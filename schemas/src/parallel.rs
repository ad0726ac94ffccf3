//! How the units of a parallel job are started as one program, and what they tell each other.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Pipe, UnitId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mpi {
    Openmpi,
    Mpich,
    Plain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launcher {
    pub mpi: Mpi,
    /// The user's own, with its arguments. If empty, the usual one.
    pub command: Vec<Bytes>,
}

/// From a command inside a unit, for those inside the job's others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// Each rank of a job with a launcher says this first.
    Hello(Hello),
    /// With the status that a shell would give. Its unit ends after those that said so earlier.
    Exited {
        status: i32,
    },
    /// MPICH has reached a barrier, and has published these since the last.
    Fence {
        pairs: Vec<(String, String)>,
    },
    /// Open MPI wants its daemon started in that unit.
    Daemon {
        unit: UnitId,
        command: Vec<String>,
    },
    /// `xjob rsh` wants a shell's command run in that unit; what it wrote; and how it ended.
    Run {
        id: u64,
        unit: UnitId,
        script: Bytes,
    },
    Wrote {
        id: u64,
        pipe: Pipe,
        bytes: Bytes,
    },
    Ran {
        id: u64,
        status: i32,
    },
    Arrived {
        barrier: String,
        node: String,
        value: Option<String>,
    },
    /// It waits there no longer.
    Left {
        barrier: String,
    },
}

impl Note {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Hello(_) => "hello",
            Self::Exited { .. } => "exited",
            Self::Fence { .. } => "fence",
            Self::Daemon { .. } => "daemon",
            Self::Run { .. } => "run",
            Self::Wrote { .. } => "wrote",
            Self::Ran { .. } => "ran",
            Self::Arrived { .. } => "arrived",
            Self::Left { .. } => "left",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub node: String,
    pub host: String,
    /// Equal for those that share a loopback interface.
    pub network: u64,
    /// Names the socket on which it waits for Open MPI.
    pub door: u64,
    /// One that was free on rank 0's host.
    pub port: Option<u16>,
    /// Whether it runs commands for `xjob rsh`.
    pub serves: bool,
}
