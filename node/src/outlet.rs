//! Where a supervisor's records go: to the log by its own threads, or to its agent.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use xjob_store::Record;

use crate::Outbox;
use crate::worker::Link;

pub(crate) enum Outlet {
    Own(Outbox),
    Agent(Rc<RefCell<Link>>),
}

/// Lets another thread wait until the log has what was sent.
pub(crate) struct Waiter(pub Option<Arc<dyn Settle>>);

pub(crate) trait Settle: Send + Sync {
    fn settle(&self, patience: Duration) -> bool;
}

impl Waiter {
    /// Gives the log a moment to take what was sent, unless it is known to fail.
    pub(crate) fn settle(&self, patience: Duration) -> bool {
        self.0.as_ref().is_some_and(|outlet| outlet.settle(patience))
    }
}

impl Outlet {
    pub(crate) fn send(&self, records: Vec<Record>) {
        match self {
            Self::Own(outbox) => outbox.send(records),
            Self::Agent(link) => link.borrow_mut().send(records),
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        match self {
            Self::Own(outbox) => outbox.dropped(),
            Self::Agent(link) => link.borrow().dropped,
        }
    }

    pub(crate) fn waiter(&self) -> Waiter {
        match self {
            Self::Own(outbox) => outbox.waiter(),
            Self::Agent(link) => link.borrow().waiter(),
        }
    }

    pub(crate) fn link(&self) -> Option<Rc<RefCell<Link>>> {
        if let Self::Agent(link) = self { Some(link.clone()) } else { None }
    }
}
