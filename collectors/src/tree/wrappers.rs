//! Keeps xjob's own wrappers out of a unit's processes, counts and memory.
//!
//! The first process of such a unit is hidden, and so is what a hidden one forks, until it has another name.

use std::collections::BTreeSet;
use std::ffi::CStr;

use xjob_schemas::TaskId;

use super::{ROOT, Tree, name_of};

/// The name of the process that tells xjob where a signal was aimed.
pub const WITNESS: &CStr = c"signal-witness";

#[derive(Default)]
pub(super) struct Wrappers {
    name: String,
    pub hidden: BTreeSet<TaskId>,
}

impl Tree {
    pub(crate) fn hide_wrapper(&mut self, program: &str) {
        self.wrappers = Wrappers { name: name_of(program), hidden: [ROOT].into() };
        (self.processes_ever, self.threads_ever) = (0, 0);
        let root = self.get(ROOT);
        (root.record.name, root.record.command) = (name_of(program), None);
        (root.is_hidden, root.about_to_exec) = (true, false);
    }

    /// Shows those that have become another program.
    pub(crate) fn reveal(&mut self) {
        for id in std::mem::take(&mut self.wrappers.hidden) {
            let Some(process) = self.processes.get_mut(id) else { continue };
            let name = &process.record.name;
            let is_own = *name == self.wrappers.name || name.as_bytes() == WITNESS.to_bytes();
            if is_own && (process.is_alive() || !process.unnamed) {
                self.wrappers.hidden.insert(id);
                continue;
            }
            process.is_hidden = false;
            self.processes_ever += 1;
            self.threads_ever += process.live_threads.max(1) as i64;
            for child in self.processes.wake_all() {
                child.record.parent =
                    child.record.parent.or(child.hidden_parent.take_if(|parent| *parent == id));
            }
        }
    }
}
