//! Runs the administrators' placement policies, and falls back when one fails.

use xjob_aggregator::Scripts;
use xjob_expr::Ad;
use xjob_schemas::ScriptChange;

#[derive(Default)]
pub(crate) struct Policies {}

impl Policies {
    /// Before each round. It costs next to nothing if no policy has changed.
    pub(crate) fn follow(&mut self, _scripts: &Scripts) {}

    /// 0 if there is none. It changes whenever scores may, so that they can be kept until then.
    pub(crate) fn stamp(&self) -> u64 {
        0
    }

    /// Higher is better, and `None` rules the node out. `steps` grows by the work that it took, about one for 20 ns.
    pub(crate) fn score(&mut self, _job: &dyn Ad, _node: &dyn Ad, _steps: &mut u64) -> Option<f64> {
        Some(0.0)
    }

    /// Those that it has met and that the log does not have yet, for the round to record.
    pub(crate) fn failures(&self, _scripts: &Scripts) -> Vec<ScriptChange> {
        Vec::new()
    }
}
