//! The names that this process has declared: a hash table that only grows, and takes no lock,
//! so that a fork at any moment leaves the child a table that it can use.

use std::sync::atomic::{AtomicPtr, Ordering};

use crate::Metric;
use crate::wire::{NAME_BYTES, NAMES, Type};

const UNIT_BYTES: usize = 32;
const DESCRIPTION_BYTES: usize = 200;
/// Past this many occupied slots in a row, the table counts as full.
const PROBES: usize = 256;

pub(crate) struct Entry {
    pub kind: Type,
    name: String,
    /// The payload of its declaration.
    pub payload: Vec<u8>,
}

static TABLE: [AtomicPtr<Entry>; NAMES] = [const { AtomicPtr::new(std::ptr::null_mut()) }; NAMES];

pub(crate) fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

pub(crate) fn hash(name: &str) -> u64 {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

pub(crate) fn entry(slot: usize) -> Option<&'static Entry> {
    // SAFETY: a slot is null or points to an entry that is never changed or freed.
    unsafe { TABLE.get(slot)?.load(Ordering::Acquire).as_ref() }
}

/// The slot of a name and type, or 0 if there is no room. The first description given stays.
pub(crate) fn declare(metric: &Metric, kind: Type) -> usize {
    // A character has up to four bytes, and a name that is too long must stay too long.
    let name = cut(metric.name, NAME_BYTES + 4);
    let hash = hash(name);
    for slot in (0..PROBES)
        .map(|probe| ((hash >> 32) as usize + probe * (probe + 1) / 2) % NAMES)
        .filter(|&slot| slot != 0)
    {
        if entry(slot).is_none() {
            let mut payload =
                [&[kind as u8, metric.scope as u8][..], &metric.step.to_ne_bytes()].concat();
            for text in
                [name, cut(metric.unit, UNIT_BYTES), cut(metric.description, DESCRIPTION_BYTES)]
            {
                payload.extend(
                    text.bytes().map(|byte| if byte == 0 { b' ' } else { byte }).chain([0]),
                );
            }
            let new = Box::into_raw(Box::new(Entry { kind, name: name.into(), payload }));
            if TABLE[slot]
                .compare_exchange(std::ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // SAFETY: it came from a box just above, and was never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        if entry(slot).is_some_and(|entry| entry.kind == kind && entry.name == name) {
            return slot;
        }
    }
    0
}
