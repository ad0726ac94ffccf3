//! The names of jobs, units, writers and tasks.

use std::fmt;
use std::hash::Hasher;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A unit's number within its job, from 0.
pub type UnitId = u32;

/// Units from here on are not placed by a manager: each is a task that another unit has had `srun` start.
pub const FIRST_STEP_UNIT: UnitId = 1_000_000_000;
const STEP_UNITS: u32 = 10_000;

/// The numbers for the tasks that this unit starts. None are left for a unit past 329,495.
pub fn step_units(starter: UnitId) -> std::ops::Range<UnitId> {
    let first = starter.checked_mul(STEP_UNITS).and_then(|it| it.checked_add(FIRST_STEP_UNIT));
    first.and_then(|first| Some(first..first.checked_add(STEP_UNITS)?)).unwrap_or(0..0)
}

/// The unit that has started this one, or else itself.
pub fn placed_unit(unit: UnitId) -> UnitId {
    unit.checked_sub(FIRST_STEP_UNIT).map_or(unit, |number| number / STEP_UNITS)
}

/// Drawn at random by whoever starts numbering messages.
pub type WriterId = u64;

/// A process or thread, numbered from 1 within its unit. Unlike a pid it is never reused.
/// A process and its main thread share one.
pub type TaskId = u32;

/// Lower-case Crockford base 32: nothing that can be misread, or that a subject or path minds.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const LENGTH: usize = 12;
/// The ids below it, which start with `0`, are those of nodes, rounds and the directory.
const FIRST_JOB: u64 = 1 << (5 * (LENGTH - 1));

/// Sixty bits, written as twelve characters.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct JobId(u64);

impl JobId {
    /// What the directory's messages have in place of a job's id.
    pub const DIRECTORY: Self = Self(FIRST_JOB - 1);

    /// The same for those of reservations, and of scripts.
    pub const RESERVATIONS: Self = Self(FIRST_JOB - 2);
    pub const SCRIPTS: Self = Self(FIRST_JOB - 3);

    /// And for those of retention.
    pub const UPKEEP: Self = Self(FIRST_JOB - 4);

    /// Makes a job's id of any bits.
    pub fn of_job(bits: u64) -> Self {
        Self(FIRST_JOB + bits % (31 * FIRST_JOB))
    }

    pub(crate) fn of_node(bits: u64) -> Self {
        Self(bits % Self::DIRECTORY.0)
    }

    pub fn is_of_job(self) -> bool {
        self.0 >= FIRST_JOB
    }

    pub fn from_bits(bits: u64) -> Self {
        Self(bits & ((1 << (5 * LENGTH)) - 1))
    }

    pub fn bits(self) -> u64 {
        self.0
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |place: usize| ALPHABET[(self.0 >> (5 * place)) as usize % 32] as char;
        f.pad(&(0..LENGTH).rev().map(digit).collect::<String>())
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let push =
            |bits: u64, byte| Some(bits << 5 | ALPHABET.iter().position(|&a| a == byte)? as u64);
        let bits = text.bytes().try_fold(0, push).filter(|_| text.len() == LENGTH);
        bits.map(Self).ok_or_else(|| format!("{text:?} is not a job id"))
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for JobId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A hash that every machine and every version of xjob agrees on.
pub fn stable_hash(parts: &[&str]) -> u64 {
    let mut hasher = siphasher::sip::SipHasher24::new();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write(&[0xff]);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_ids_survive_text() {
        for bits in [0, 31, 32, 0x0123_4567_89ab_cdef, u64::MAX] {
            let id = JobId::from_bits(bits);
            assert_eq!(id.to_string().parse(), Ok(id));
        }
        assert_eq!(JobId::from_bits(33).to_string(), "000000000011");
    }

    #[test]
    fn no_job_has_the_id_of_a_node_or_of_the_directory() {
        for bits in [0, FIRST_JOB - 1, FIRST_JOB, 31 * FIRST_JOB, u64::MAX] {
            let (job, node) = (JobId::of_job(bits), JobId::of_node(bits));
            assert!(job.is_of_job() && !node.is_of_job() && node != JobId::DIRECTORY);
            assert_eq!(job.to_string().parse(), Ok(job));
        }
    }

    #[test]
    fn a_step_unit_names_its_starter() {
        for starter in [0, 7, 329_495] {
            let units = step_units(starter);
            assert_eq!([starter, units.start, units.end - 1].map(placed_unit), [starter; 3]);
        }
        assert!([329_496, FIRST_STEP_UNIT].map(step_units).iter().all(|units| units.is_empty()));
    }

    #[test]
    fn other_text_is_not_a_job_id() {
        for text in ["", "abc", "0000000000000", "00000000000*", "00000000000u"] {
            assert!(text.parse::<JobId>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_hash_tells_where_parts_end() {
        assert_ne!(stable_hash(&["ab", "c"]), stable_hash(&["a", "bc"]));
    }
}
