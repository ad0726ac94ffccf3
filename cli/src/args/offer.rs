//! The flags that say what a node offers beside its CPUs and memory.

use clap::Args;
use xjob_node::OfferOptions;

#[derive(Args)]
pub(crate) struct OfferArgs {}

impl From<OfferArgs> for OfferOptions {
    fn from(_: OfferArgs) -> Self {
        Self {}
    }
}
