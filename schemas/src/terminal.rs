//! What passes between an interactive unit and whoever is attached to it.

use serde::{Deserialize, Serialize};

/// How the submitter's standard streams are, for the unit to have them alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terminal {}

/// From the job's owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalInput {}

/// From the unit's supervisor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalNotice {}
