//! Drops repeated messages and counts missing ones, by writer and sequence number.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xjob_schemas::{Message, WriterId};

/// For one stream. Writers send in order, so the highest number seen is all there is to keep.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    highest: BTreeMap<WriterId, u64>,
    missing: u64,
}

impl Sequence {
    /// Whether the message is new.
    pub fn admit(&mut self, message: &Message) -> bool {
        let highest = self.highest.entry(message.writer).or_default();
        let Some(skipped) = message.seq.checked_sub(*highest).and_then(|step| step.checked_sub(1))
        else {
            return false;
        };
        self.missing = self.missing.saturating_add(skipped);
        *highest = message.seq;
        true
    }

    /// The messages before this one were left out on purpose, and are not missing.
    pub(crate) fn skip_to(&mut self, message: &Message) {
        let highest = self.highest.entry(message.writer).or_default();
        *highest = message.seq.saturating_sub(1).max(*highest);
    }

    pub(crate) fn forget(&mut self, writer: WriterId) {
        self.highest.remove(&writer);
    }

    pub fn highest(&self, writer: WriterId) -> u64 {
        self.highest.get(&writer).copied().unwrap_or(0)
    }

    pub fn missing(&self) -> u64 {
        self.missing
    }
}
