//! What the slots that run have taken of a node.

use xjob_schemas::Slot;

use super::AgentOptions;

#[derive(Clone, Copy, Default)]
pub(super) struct Taken {
    /// By batch slots and by interactive ones. Each kind may fill the node.
    cpus: [u32; 2],
    memory_bytes: i64,
    gpus: u64,
}

impl Taken {
    pub(super) fn and(mut self, slot: Slot) -> Self {
        self.cpus[usize::from(slot.interactive)] += slot.cpus;
        self.memory_bytes += slot.memory_bytes.unwrap_or(0);
        self.gpus |= slot.gpus;
        self
    }

    pub(super) fn has_room_for(self, slot: Slot, node: &AgentOptions) -> bool {
        let then = self.and(slot);
        self.gpus & slot.gpus == 0
            && then.cpus[usize::from(slot.interactive)] <= node.cpus
            && then.memory_bytes <= node.memory_bytes
    }
}
