//! What a node publishes of itself for matchmaking.

use xjob_schemas::{Attributes, Holdings, Offer};

/// What the agent was told to offer.
#[derive(Clone, Default)]
pub struct OfferOptions {}

pub(super) struct Offering {
    /// For `node_joined`.
    pub offer: Offer,
    /// What `CUDA_VISIBLE_DEVICES` calls each GPU, in the order of a slot's bits.
    pub devices: Vec<String>,
    /// For the environment of every unit.
    pub variables: Vec<(String, String)>,
}

impl Offering {
    pub(super) fn new(_options: &super::AgentOptions) -> anyhow::Result<Self> {
        Ok(Self { offer: Offer::default(), devices: Vec::new(), variables: Vec::new() })
    }

    /// For each report. It never blocks.
    pub(super) fn changing(&mut self) -> Attributes {
        Attributes::new()
    }

    /// If they are to be published now, as they are after a join. It never blocks.
    pub(super) fn holdings(&mut self, _joins: bool) -> Option<Holdings> {
        None
    }
}
