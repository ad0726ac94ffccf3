//! Folds the versions of administrators' scripts.

use serde::{Deserialize, Serialize};
use xjob_schemas::{Nanos, ScriptChange};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scripts {}

impl Scripts {
    /// Any change may come twice.
    pub fn apply(&mut self, _change: &ScriptChange, _stored: Nanos) {}
}
