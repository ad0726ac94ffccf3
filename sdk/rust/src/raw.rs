//! Pushing by number and without types, for the fronts in other languages. Not for applications.
//!
//! Any number is safe to pass. The supervisor refuses, and counts, what does not suit a metric.

use std::cell::Cell;

use crate::lane::push;
use crate::wire::{self, NAMES, TEXT_BYTES, Type};
use crate::{Metric, registry};

thread_local! {
    /// How many regions are open.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Gives 0 if the process has too many names. Pushes to that are counted as dropped.
pub fn declare(metric: &Metric, kind: Type) -> u32 {
    registry::declare(metric, kind) as u32
}

pub fn region(name: &str) -> u32 {
    declare(&Metric::named(name), Type::Region)
}

#[inline]
fn slot(name: u32) -> usize {
    if (name as usize) < NAMES { name as usize } else { 0 }
}

/// Sets a number, adds to a counter, or records in a histogram.
#[inline]
pub fn float(name: u32, value: f64) {
    push(wire::FLOAT, slot(name), value.to_bits(), &[]);
}

/// Sets an integer, a bool (0 or 1), or a timestamp in nanoseconds since the Unix epoch.
#[inline]
pub fn integer(name: u32, value: i64) {
    push(wire::INTEGER, slot(name), value as u64, &[]);
}

pub fn text(name: u32, value: &str) {
    let value = registry::cut(value, TEXT_BYTES);
    push(wire::TEXT, slot(name), value.len() as u64, value.as_bytes());
}

/// Returns what to give to [`end`].
pub fn begin(region: u32) -> u32 {
    let depth = DEPTH.replace(DEPTH.get().saturating_add(1));
    push(wire::BEGIN, slot(region), depth.into(), &[]);
    depth
}

/// Ends the region that [`begin`] returned this for, and those inside it, unless it has ended.
pub fn end(depth: u32) {
    if depth < DEPTH.get() {
        DEPTH.set(depth);
        push(wire::END, 0, depth.into(), &[]);
    }
}

/// Ends the innermost region of this thread, if there is one.
pub fn end_innermost() {
    end(DEPTH.get().wrapping_sub(1));
}

/// Gives a parameter's value to a function, with no allocation.
pub fn param<T>(name: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    crate::params::with_value(name, read)
}

/// Whether a supervisor shows this process parameters. `None` before the first read, which may block.
pub fn params_reached() -> Option<bool> {
    crate::params::has_asked().then(|| crate::params::board().is_some())
}

/// As the fronts in other languages read a truth value.
pub fn truth(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let truth = is_among(["true", "yes", "on", "1"]);
    (truth || is_among(["false", "no", "off", "0"])).then_some(truth)
}
