//! A thread's end of its ring.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::link::{self, FORKS};
use crate::registry;
use crate::wire::{self, DECLARE, FLOAT, INTEGER, LANE_WORDS, NAMES, Segment, THREAD, Type};

/// Values leave this much room, so that a full lane can still take declarations.
const RESERVED_WORDS: u64 = 4096;

struct Writer {
    /// The value of `FORKS` for which the rest holds.
    forks: Cell<usize>,
    lane: Cell<Option<(&'static Segment, usize)>>,
    /// A value of the reader's position that is old, and so safe.
    read: Cell<u64>,
    declared: [Cell<u64>; NAMES / 64],
}

thread_local! {
    static WRITER: Writer = const { Writer { forks: Cell::new(0), lane: Cell::new(None), read: Cell::new(0), declared: [const { Cell::new(0) }; NAMES / 64] } };
}

fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// `value` is the length of the payload, if the kind has one.
#[inline]
pub(crate) fn push(kind: u64, name: usize, value: u64, payload: &[u8]) {
    if link::is_outside() {
        return;
    }
    let head = wire::head(kind, name, now());
    if WRITER.try_with(|writer| writer.push(head, value, payload)) != Ok(Some(())) {
        spill(head, value);
    }
}

#[cold]
fn spill(head: u64, value: u64) {
    let Some(segment) = link::segment() else { return link::count_unsent() };
    let (kind, name, _) = wire::split(head);
    let spill = &segment.spills[name];
    match registry::entry(name).map(|entry| entry.kind) {
        Some(Type::Counter)
            if kind == FLOAT && (0.0..f64::INFINITY).contains(&f64::from_bits(value)) =>
        {
            let _ = spill.value.fetch_update(Relaxed, Relaxed, |sum| {
                Some((f64::from_bits(sum) + f64::from_bits(value)).to_bits())
            });
            spill.head.store(head, Release);
        }
        Some(Type::Bool | Type::Integer | Type::Float | Type::Timestamp)
            if kind == FLOAT || kind == INTEGER =>
        {
            spill.value.store(value, Relaxed);
            spill.head.store(head, Release);
        }
        _ => {}
    }
    segment.dropped.fetch_add(1, Release);
    wake(segment);
}

/// The supervisor looks once more a little after it sets the flag, so no fence is needed here.
#[inline]
fn wake(segment: &Segment) {
    if segment.asleep.load(Relaxed) != 0 && segment.asleep.swap(0, AcqRel) != 0 {
        link::ring();
    }
}

impl Writer {
    #[inline]
    fn push(&self, head: u64, value: u64, payload: &[u8]) -> Option<()> {
        let (segment, lane) = self
            .lane
            .get()
            .filter(|_| self.forks.get() == FORKS.load(Relaxed))
            .or_else(|| self.take_lane())?;
        let (kind, name, time) = wire::split(head);
        let (declared, bit) = (&self.declared[name / 64], 1 << (name % 64));
        if declared.get() & bit == 0 && kind != wire::END {
            let declaration = &registry::entry(name)?.payload;
            self.write(
                segment,
                lane,
                wire::head(DECLARE, name, time),
                declaration.len() as u64,
                declaration,
                0,
            )?;
            declared.set(declared.get() | bit);
        }
        self.write(segment, lane, head, value, payload, RESERVED_WORDS)?;
        wake(segment);
        Some(())
    }

    #[cold]
    fn take_lane(&self) -> Option<(&'static Segment, usize)> {
        self.lane.set(None);
        let segment = link::segment()?;
        self.declared.iter().for_each(|word| word.set(0));
        // SAFETY: gettid takes no argument.
        let tid = unsafe { libc::syscall(libc::SYS_gettid) } as u64;
        for (lane, ends) in segment.ends.iter().enumerate() {
            if ends.owned.load(Relaxed) == 0 && ends.owned.swap(1, Acquire) == 0 {
                segment.lanes_used.fetch_max(lane as u64 + 1, Release);
                self.read.set(ends.read.load(Acquire));
                if self
                    .write(segment, lane, wire::head(THREAD, 0, now()), tid, &[], RESERVED_WORDS)
                    .is_some()
                {
                    self.forks.set(FORKS.load(Relaxed));
                    self.lane.set(Some((segment, lane)));
                    break;
                }
                ends.owned.store(0, Release);
            }
        }
        self.lane.get()
    }

    #[inline]
    fn write(
        &self,
        segment: &Segment,
        lane: usize,
        head: u64,
        value: u64,
        payload: &[u8],
        keep_free: u64,
    ) -> Option<()> {
        let (ends, words) = (&segment.ends[lane], &segment.lanes[lane]);
        let start = ends.written.load(Relaxed);
        let end = start + 2 + payload.len().div_ceil(8) as u64;
        let fits = || (end + keep_free).wrapping_sub(self.read.get()) <= LANE_WORDS as u64;
        if !fits() {
            self.read.set(ends.read.load(Acquire));
            fits().then_some(())?;
        }
        let store = |offset: usize, word| {
            words[(start as usize).wrapping_add(offset) % LANE_WORDS].store(word, Relaxed)
        };
        store(0, head);
        store(1, value);
        for (index, chunk) in payload.chunks(8).enumerate() {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            store(2 + index, u64::from_ne_bytes(word));
        }
        ends.written.store(end, Release);
        Some(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((segment, lane)) =
            self.lane.get().filter(|_| self.forks.get() == FORKS.load(Relaxed))
        {
            segment.ends[lane].owned.store(0, Release);
        }
    }
}
