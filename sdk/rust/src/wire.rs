//! The layout of the memory that a process shares with its supervisor. Not for applications.
//!
//! A process makes one size-sealed memfd, and sends it with [`HELLO`] over the abstract
//! `SOCK_SEQPACKET` socket that [`SOCKET_VARIABLE`] names. Each pushing thread owns one lane of it,
//! a ring with one writer and one reader. A record is two words, and any payload after them:
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | From the top: 4 bits of kind, 12 of name, and the low 48 of the monotonic clock |
//! | 1 | The value, or the payload's length in bytes |

use std::sync::atomic::AtomicU64;

pub const SOCKET_VARIABLE: &str = "XJOB_SOCKET";
/// The first byte of a connection's one message. A new layout gets a new hello.
pub const HELLO: u8 = 1;
/// Wakes a supervisor that has set [`Segment::asleep`].
pub const BELL: u8 = 0;
/// Asks for the job's parameters. The answer brings their memory, and the supervisor hangs up once
/// that has all that was set before. A new layout gets a new byte.
pub const PARAMS: u8 = 2;

/// Metrics and regions together. Name 0 stands for any past the limit.
pub const NAMES: usize = 1 << 12;
pub const LANES: usize = 128;
pub const LANE_WORDS: usize = 1 << 17;
pub const TIME_BITS: u32 = 48;
/// Longer texts are cut. A name is cut one byte later, so that the supervisor can refuse it.
pub const NAME_BYTES: usize = 128;
pub const TEXT_BYTES: usize = 1024;
pub const PAYLOAD_BYTES: usize = 2048;

/// The lane has a new owner, whose thread id is the value.
pub const THREAD: u64 = 1;
/// Payload: type, scope, eight bytes of step (0 for none), then name, unit and description,
/// each ended by a zero byte. It comes before the name's first use in each lane.
pub const DECLARE: u64 = 2;
pub const FLOAT: u64 = 3;
pub const INTEGER: u64 = 4;
/// Payload: UTF-8.
pub const TEXT: u64 = 5;
/// The value of both is the number of regions around this one.
pub const BEGIN: u64 = 6;
pub const END: u64 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Type {
    Bool,
    Integer,
    Float,
    Timestamp,
    Text,
    Counter,
    Histogram,
    Region,
}

/// All zeros is its empty state, and any contents are valid.
#[repr(C, align(4096))]
pub struct Segment {
    /// The supervisor has stopped looking. Whoever clears this rings the bell.
    pub asleep: AtomicU64,
    /// No lane from this one on has been used.
    pub lanes_used: AtomicU64,
    /// Counted after any spill.
    pub dropped: AtomicU64,
    pub ends: [Ends; LANES],
    pub spills: [Spill; NAMES],
    pub lanes: [[AtomicU64; LANE_WORDS]; LANES],
}

/// Both count words from the lane's first use, and have a cache line each.
#[repr(C, align(128))]
pub struct Ends {
    pub written: AtomicU64,
    pub owned: AtomicU64,
    _apart: [AtomicU64; 14],
    pub read: AtomicU64,
}

/// What is left of the numbers that found no room.
#[repr(C)]
pub struct Spill {
    /// Word 0 of the last one's record, or 0 once it has been read.
    pub head: AtomicU64,
    /// Its word 1; for a counter, the sum of all that have not been read.
    pub value: AtomicU64,
}

pub const fn head(kind: u64, name: usize, time: u64) -> u64 {
    kind << 60 | (name as u64) << TIME_BITS | time & ((1 << TIME_BITS) - 1)
}

/// Kind, name, and the low bits of the time.
pub const fn split(head: u64) -> (u64, usize, u64) {
    (head >> 60, (head >> TIME_BITS) as usize % NAMES, head & ((1 << TIME_BITS) - 1))
}
