//! How the supervisor's other threads hand things to the main one.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use nix::sys::eventfd::{EfdFlags, EventFd};
use xjob_schemas::{Definition, Nanos, Request, Setting, UnitId, Value};

const MOST_VALUES: usize = 50_000;

pub(crate) enum Mail {
    Match(Nanos, Setting),
    /// From another host. One with an id is answered in the log.
    Request(Option<u64>, Request),
    /// Values of job scope from another unit.
    Overheard(UnitId, Definition, Vec<(Nanos, Value)>),
    ActionDone(u64, Result<String, String>),
}

struct Shared {
    bell: EventFd,
    /// With the number of values that found no room.
    waiting: Mutex<(Vec<Mail>, u64)>,
}

pub(super) struct Mailbox(Arc<Shared>);

#[derive(Clone)]
pub(crate) struct Postman(Arc<Shared>);

impl Mailbox {
    pub(super) fn new() -> nix::Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new(Shared { bell, waiting: Mutex::default() })))
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.0.bell.as_fd()
    }

    pub(super) fn postman(&self) -> Postman {
        Postman(self.0.clone())
    }

    pub(super) fn take(&self) -> (Vec<Mail>, u64) {
        let _ = self.0.bell.read();
        self.0.waiting.lock().map(|mut waiting| std::mem::take(&mut *waiting)).unwrap_or_default()
    }
}

impl Postman {
    pub(crate) fn post(&self, mail: Mail) {
        let Ok(mut waiting) = self.0.waiting.lock() else { return };
        match waiting.0.len() {
            MOST_VALUES.. if matches!(mail, Mail::Match(..) | Mail::Overheard(..)) => {
                waiting.1 += 1;
                return;
            }
            0 => _ = self.0.bell.write(1),
            _ => {}
        }
        waiting.0.push(mail);
    }
}
