//! How the units of a parallel job are started as one program, and what they tell each other.

use serde::{Deserialize, Serialize};

use crate::Bytes;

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
pub struct Note {}
