//! The memory in which a supervisor shows its job's parameters. Not for applications.
//!
//! It has one writer, and readers never wait for it: they copy an entry, and copy again if the
//! writer has moved on. So a writer that is stopped or killed halfway holds up nobody.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use crate::wire::{NAME_BYTES, TEXT_BYTES};

pub const SLOTS: usize = 256;
const KEPT: u64 = 1024;
const BYTES: usize = NAME_BYTES + TEXT_BYTES;
const UNSET: u32 = u32::MAX;

/// All zeros is its empty state, and any contents are valid.
#[repr(C, align(4096))]
pub(crate) struct Board {
    /// How many changes there have been. Change n is in `changes[n % KEPT]`.
    count: AtomicU64,
    /// Its low half, to wait on.
    bell: AtomicU32,
    /// No slot from this one on has been used.
    used: AtomicU32,
    /// The hash of each slot's name.
    keys: [AtomicU32; SLOTS],
    slots: [Slot; SLOTS],
    changes: [Entry; KEPT as usize],
}

#[repr(C)]
struct Slot {
    /// Its lowest bit says which entry holds. The writer fills the other.
    turn: AtomicU64,
    entries: [Entry; 2],
}

#[repr(C)]
struct Entry {
    number: AtomicU64,
    name_bytes: AtomicU32,
    value_bytes: AtomicU32,
    /// The name, and then the value.
    words: [AtomicU64; BYTES / 8],
}

/// A reader's copy of an entry.
pub(crate) struct Copied {
    pub number: u64,
    name_bytes: usize,
    value_bytes: Option<usize>,
    bytes: [[u8; 8]; BYTES / 8],
}

impl Copied {
    pub(crate) const EMPTY: Self =
        Self { number: 0, name_bytes: 0, value_bytes: None, bytes: [[0; 8]; BYTES / 8] };

    pub(crate) fn name(&self) -> &[u8] {
        &self.bytes.as_flattened()[..self.name_bytes]
    }

    pub(crate) fn value(&self) -> Option<&str> {
        str::from_utf8(&self.bytes.as_flattened()[self.name_bytes..][..self.value_bytes?]).ok()
    }
}

impl Entry {
    fn read(&self, copy: &mut Copied) {
        let value_bytes = Some(self.value_bytes.load(Relaxed) as usize);
        copy.number = self.number.load(Relaxed);
        copy.name_bytes = NAME_BYTES.min(self.name_bytes.load(Relaxed) as usize);
        copy.value_bytes = value_bytes.filter(|&bytes| bytes <= TEXT_BYTES);
        let words = (copy.name_bytes + copy.value_bytes.unwrap_or(0)).div_ceil(8);
        for (to, from) in copy.bytes[..words].iter_mut().zip(&self.words) {
            *to = from.load(Relaxed).to_ne_bytes();
        }
        fence(Acquire);
    }

    fn write(&self, number: u64, name: &str, value: Option<&str>) {
        fence(Release);
        self.number.store(number, Relaxed);
        self.name_bytes.store(name.len() as u32, Relaxed);
        self.value_bytes.store(value.map_or(UNSET, |value| value.len() as u32), Relaxed);
        let bytes = [name.as_bytes(), value.unwrap_or_default().as_bytes(), &[0; 7]].concat();
        for (to, from) in self.words.iter().zip(bytes.as_chunks().0) {
            to.store(u64::from_ne_bytes(*from), Relaxed);
        }
    }
}

fn key(name: &str) -> u32 {
    (crate::registry::hash(name) >> 32) as u32
}

impl Board {
    pub(crate) fn count(&self) -> u64 {
        self.count.load(Acquire)
    }

    pub(crate) fn used(&self) -> usize {
        SLOTS.min(self.used.load(Acquire) as usize)
    }

    pub(crate) fn read_slot(&self, slot: usize, copy: &mut Copied) {
        let Slot { turn, entries } = &self.slots[slot];
        loop {
            let before = turn.load(Acquire);
            entries[before as usize % 2].read(copy);
            if turn.load(Relaxed) == before {
                return;
            }
        }
    }

    pub(crate) fn find(&self, name: &str, copy: &mut Copied) -> bool {
        let key = key(name);
        (0..self.used()).filter(|&slot| self.keys[slot].load(Acquire) == key).any(|slot| {
            self.read_slot(slot, copy);
            copy.name() == name.as_bytes() && copy.value_bytes.is_some()
        })
    }

    /// False if that change is no longer kept.
    pub(crate) fn read_change(&self, number: u64, copy: &mut Copied) -> bool {
        self.changes[(number % KEPT) as usize].read(copy);
        self.count().wrapping_sub(number) < KEPT
    }

    /// Until the count is another, the time is up or a signal comes.
    pub(crate) fn wait(&self, count: u64, time: Duration) {
        let time = libc::timespec {
            tv_sec: time.as_secs().min(3600) as _,
            tv_nsec: time.subsec_nanos() as _,
        };
        // SAFETY: both pointers are valid for the length of the call.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.bell.as_ptr(),
                libc::FUTEX_WAIT,
                count as u32,
                &time,
            )
        };
    }
}

/// The supervisor's side. It keeps its own books, so nothing that is written to the memory misleads it.
pub struct Writer {
    board: &'static Board,
    count: u64,
    /// The name in each slot that has a value.
    names: Vec<Option<String>>,
}

impl Writer {
    /// With the memory, for readers to map. It is never unmapped.
    pub fn new() -> Option<(Self, OwnedFd)> {
        // SAFETY: any contents are a valid board.
        let (memory, board) = unsafe { crate::link::create(c"xjob-params") }?;
        Some((Self { board, count: 0, names: Vec::new() }, memory))
    }

    /// What does not fit is left out.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        let Self { board, count, names } = self;
        let own = names.iter().position(|other| other.as_deref() == Some(name));
        let index = own.or_else(|| names.iter().position(Option::is_none)).unwrap_or(names.len());
        if index == SLOTS
            || name.len() > NAME_BYTES
            || value.is_some_and(|it| it.len() > TEXT_BYTES)
        {
            return;
        }
        names.resize(names.len().max(index + 1), None);
        names[index] = value.map(|_| name.into());
        board.changes[(*count % KEPT) as usize].write(*count, name, value);
        let Slot { turn, entries } = &board.slots[index];
        let next = turn.load(Relaxed).wrapping_add(1);
        entries[next as usize % 2].write(*count, name, value);
        turn.store(next, Release);
        board.keys[index].store(key(name), Release);
        board.used.store(names.len() as u32, Release);
        *count += 1;
        board.count.store(*count, Release);
        board.bell.store(*count as u32, Release);
        // SAFETY: the pointer is to the mapping.
        unsafe { libc::syscall(libc::SYS_futex, board.bell.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
    }

    #[cfg(test)]
    pub(crate) fn board(&self) -> &'static Board {
        self.board
    }
}
