//! Runs the administrators' sensors and derived metrics on a node.

use xjob_schemas::{NodeReport, Offer};
use xjob_store::Location;

pub(super) struct Sensors {}

impl Sensors {
    pub(super) fn start(_location: &Location, _node: &str, _offer: &Offer) -> anyhow::Result<Self> {
        Ok(Self {})
    }

    /// Notes the report's own values, and adds the latest of the scripts. It never blocks.
    pub(super) fn add_to(&self, _report: &mut NodeReport) {}
}
