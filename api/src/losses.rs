//! Counts what a reader of units' samples or output does not get.

use xjob_aggregator::Sequence;
use xjob_schemas::{Message, WriterId};

/// For one stream.
#[derive(Default)]
pub(crate) struct Losses {
    sequence: Sequence,
    unreadable: u64,
}

impl Losses {
    /// The message, unless it is a repeat or cannot be read.
    pub(crate) fn admit(&mut self, payload: &[u8]) -> Option<Message> {
        let message = Message::decode_known(payload);
        self.unreadable += u64::from(message.is_none());
        message.filter(|message| self.sequence.admit(message))
    }

    /// `ends` has the number of the last message of each writer that has ended.
    pub(crate) fn count(&self, ends: impl IntoIterator<Item = (WriterId, u64)>) -> u64 {
        let short = |(writer, last): (_, u64)| last.saturating_sub(self.sequence.highest(writer));
        // An unreadable one also leaves a gap, unless it is a running unit's last.
        (self.sequence.missing() + ends.into_iter().map(short).sum::<u64>()).max(self.unreadable)
    }
}
