//! Keeps a reading for a moment, for a supervisor that runs hundreds of units a second.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const FRESH: Duration = Duration::from_millis(100);

pub(crate) struct Recent<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> Recent<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(crate) fn get(&self, read: impl FnOnce() -> T) -> T {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|(when, _)| when.elapsed() > FRESH);
        kept.get_or_insert_with(|| (Instant::now(), read())).1.clone()
    }
}
