//! Reads the memory that a process shares with its supervisor. `xjob::wire` has the layout.
//!
//! The process can write anything there at any time. So its size must be sealed, every word is
//! read once through an atomic, positions are kept on this side, and what makes no sense is counted.

use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use nix::fcntl::{F_GET_SEALS, SealFlag, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use xjob::wire::{self, LANE_WORDS, LANES, NAME_BYTES, NAMES, PAYLOAD_BYTES, TIME_BITS, Type};
use xjob_schemas::{Definition, MetricType, Nanos, Scope, Value};

use crate::Clock;

/// For one drain of one process, so that a flood cannot keep the supervisor from its other work.
const RECORDS_PER_DRAIN: usize = 1 << 16;
const DEEPEST_REGION: usize = 64;
const GARBLED: &str = "the shared memory was overwritten";
const NO_ROOM: &str =
    "they came faster than they could be read, or the process had too many names or threads";

const TYPES: [(Type, MetricType); 7] = [
    (Type::Bool, MetricType::Bool),
    (Type::Integer, MetricType::Integer),
    (Type::Float, MetricType::Float),
    (Type::Timestamp, MetricType::Timestamp),
    (Type::Text, MetricType::Text),
    (Type::Counter, MetricType::Counter),
    (Type::Histogram, MetricType::Histogram),
];

/// What was found in one drain. Metrics go by the numbers that the process gave them.
#[derive(Default)]
pub struct Harvest {
    /// Before any value of theirs.
    pub declared: Vec<(usize, Definition)>,
    /// In time order.
    pub values: Vec<(Nanos, usize, Value)>,
    pub spans: Vec<Span>,
    pub refused: Vec<(&'static str, u64)>,
    /// There may be more to read right now.
    pub unfinished: bool,
    pub any: bool,
}

/// A region that is over.
pub struct Span {
    pub name: Rc<str>,
    pub tid: u32,
    pub depth: u32,
    pub started: Nanos,
    pub ended: Nanos,
}

#[derive(Clone)]
enum Name {
    Counter,
    Metric,
    Region(Rc<str>),
}

#[derive(Clone, Default)]
struct Lane {
    read: u64,
    tid: u32,
    /// The regions that are open, the innermost last.
    open: Vec<(Rc<str>, u32, Nanos)>,
}

impl Lane {
    fn close(&mut self, from_depth: u64, ended: Nanos, spans: &mut Vec<Span>) {
        while let Some((name, depth, started)) =
            self.open.pop_if(|(_, depth, _)| u64::from(*depth) >= from_depth)
        {
            spans.push(Span { name, tid: self.tid, depth, started, ended: ended.max(started) });
        }
    }
}

pub struct Segment {
    memory: NonNull<wire::Segment>,
    names: std::collections::HashMap<usize, Name>,
    lanes: Vec<Lane>,
    dropped: u64,
}

impl Segment {
    /// `None` unless it is a memfd of the right size that cannot shrink under us.
    pub fn map(file: &OwnedFd) -> Option<Self> {
        let size = NonZero::new(size_of::<wire::Segment>())?;
        let sealed = SealFlag::from_bits_truncate(fcntl(file, F_GET_SEALS).ok()?)
            .contains(SealFlag::F_SEAL_SHRINK);
        // Huge pages can run out, and a read of them would then kill us.
        let ordinary = nix::sys::statfs::fstatfs(file).ok()?.filesystem_type()
            == nix::sys::statfs::TMPFS_MAGIC;
        (sealed
            && ordinary
            && nix::sys::stat::fstat(file).ok()?.st_size == size.get() as libc::off_t)
            .then_some(())?;
        // SAFETY: this is a new mapping, at an address that the kernel picks.
        let memory = unsafe {
            mmap(
                None,
                size,
                ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
                MapFlags::MAP_SHARED,
                file,
                0,
            )
        };
        Some(Self {
            memory: memory.ok()?.cast(),
            names: Default::default(),
            lanes: Vec::new(),
            dropped: 0,
        })
    }

    fn shared<'a>(&self) -> &'a wire::Segment {
        // SAFETY: it is all atomics, for which any contents are valid. No caller keeps it past `self`.
        unsafe { self.memory.as_ref() }
    }

    /// Asks the process to ring the bell at its next push, or takes that back.
    pub fn set_asleep(&self, asleep: bool) {
        // Left alone if it is right, since the process reads it at every push.
        let flag = &self.shared().asleep;
        if flag.load(Relaxed) != u64::from(asleep) {
            flag.store(asleep.into(), SeqCst);
        }
    }

    /// `earliest` bounds the times that are believed, and so does the present.
    pub fn drain(&mut self, clock: &Clock, earliest: Nanos, harvest: &mut Harvest) {
        let shared = self.shared();
        let dropped = shared.dropped.load(Acquire);
        self.lanes.resize(
            (shared.lanes_used.load(Acquire).min(LANES as u64) as usize).max(self.lanes.len()),
            Lane::default(),
        );
        let written: Vec<_> =
            shared.ends[..self.lanes.len()].iter().map(|ends| ends.written.load(Acquire)).collect();
        let now = clock.now();
        let monotonic = clock.monotonic(now);
        let time = |low: u64| {
            // The difference in the low bits, with its sign.
            let age =
                (monotonic.wrapping_sub(low) << (64 - TIME_BITS)) as Nanos >> (64 - TIME_BITS);
            (now - age).clamp(earliest.min(now), now)
        };
        for (lane, &written) in written.iter().enumerate() {
            self.drain_lane(lane, written, &time, harvest);
        }
        // A spilled value is newer than those in the lanes, so it waits for them.
        if dropped != self.dropped && !harvest.unfinished {
            harvest.refused.push((
                NO_ROOM,
                dropped.wrapping_sub(std::mem::replace(&mut self.dropped, dropped)).min(1 << 40),
            ));
            harvest.any = true;
            for (&name, known) in &self.names {
                let spill = &shared.spills[name];
                let (kind, _, low) = wire::split(spill.head.swap(0, AcqRel));
                let word = || {
                    if let Name::Counter = known {
                        spill.value.swap(0, Relaxed)
                    } else {
                        spill.value.load(Relaxed)
                    }
                };
                harvest.values.extend(
                    (kind != 0)
                        .then(|| number(kind, word()))
                        .flatten()
                        .map(|value| (time(low), name, value)),
                );
            }
        }
        harvest.values.sort_by_key(|&(time, ..)| time);
    }

    fn drain_lane(
        &mut self,
        index: usize,
        written: u64,
        time: &impl Fn(u64) -> Nanos,
        harvest: &mut Harvest,
    ) {
        let (shared, budget) = (self.shared(), RECORDS_PER_DRAIN / self.lanes.len());
        let (lane, word) = (&mut self.lanes[index], |at: u64| {
            shared.lanes[index][at as usize % LANE_WORDS].load(Relaxed)
        });
        harvest.any |= lane.read != written;
        for _ in 0..budget {
            let waiting = written.wrapping_sub(lane.read);
            if waiting == 0 {
                break;
            }
            let ((kind, name, low), value) =
                (wire::split(word(lane.read)), word(lane.read.wrapping_add(1)));
            let bytes = if kind == wire::DECLARE || kind == wire::TEXT { value } else { 0 };
            let words = 2 + bytes.div_ceil(8);
            if waiting > LANE_WORDS as u64 || bytes > PAYLOAD_BYTES as u64 || words > waiting {
                harvest.refused.push((GARBLED, 1));
                lane.read = written;
                break;
            }
            let start = lane.read;
            let payload = || {
                (2..words)
                    .flat_map(|at| word(start.wrapping_add(at)).to_ne_bytes())
                    .take(bytes as usize)
                    .collect::<Vec<_>>()
            };
            lane.read = start.wrapping_add(words);
            match (kind, self.names.get(&name)) {
                (wire::FLOAT | wire::INTEGER, Some(Name::Metric | Name::Counter)) => {
                    harvest.values.extend(number(kind, value).map(|value| (time(low), name, value)))
                }
                (wire::TEXT, Some(Name::Metric | Name::Counter)) => harvest.values.push((
                    time(low),
                    name,
                    Value::Text(String::from_utf8_lossy(&payload()).into()),
                )),
                (wire::BEGIN, Some(Name::Region(region))) if value < DEEPEST_REGION as u64 => {
                    lane.close(value, time(low), &mut harvest.spans);
                    lane.open.push((region.clone(), value as u32, time(low)));
                }
                (wire::BEGIN, Some(Name::Region(_))) => {
                    refuse(harvest, "regions can be nested 64 deep")
                }
                (wire::END, _) => lane.close(value, time(low), &mut harvest.spans),
                (wire::THREAD, _) => {
                    lane.close(0, time(low), &mut harvest.spans);
                    lane.tid = value as u32;
                }
                (wire::DECLARE, Some(_)) => {}
                (wire::DECLARE, None) => match declaration(&payload()) {
                    Some((known, definition)) => {
                        self.names.insert(name % NAMES, known);
                        harvest.declared.extend(definition.map(|definition| (name, definition)));
                    }
                    None => refuse(harvest, GARBLED),
                },
                (wire::FLOAT | wire::INTEGER | wire::TEXT | wire::BEGIN, Some(_)) => {
                    refuse(harvest, "the value is of the wrong type")
                }
                _ => refuse(harvest, GARBLED),
            }
        }
        harvest.unfinished |= lane.read != written;
        shared.ends[index].read.store(lane.read, Release);
    }

    /// Ends the regions that the process left open.
    pub fn close(&mut self, ended: Nanos, harvest: &mut Harvest) {
        self.lanes.iter_mut().for_each(|lane| lane.close(0, ended, &mut harvest.spans));
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: it is the mapping that `map` made, and nothing refers to it any more.
        let _ = unsafe { munmap(self.memory.cast(), size_of::<wire::Segment>()) };
    }
}

fn refuse(harvest: &mut Harvest, cause: &'static str) {
    match harvest.refused.last_mut().filter(|(last, _)| *last == cause) {
        Some((_, count)) => *count += 1,
        None => harvest.refused.push((cause, 1)),
    }
}

fn number(kind: u64, word: u64) -> Option<Value> {
    match kind {
        wire::FLOAT => Some(Value::Float(f64::from_bits(word))),
        wire::INTEGER => Some(Value::Integer(word as i64)),
        _ => None,
    }
}

fn declaration(payload: &[u8]) -> Option<(Name, Option<Definition>)> {
    let (&[kind, scope], rest) = payload.split_first_chunk()?;
    let (&step, texts) = rest.split_first_chunk()?;
    let mut texts =
        texts.split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
    let (name, unit, description) = (texts.next()?, texts.next()?, texts.next()?);
    if kind == Type::Region as u8 {
        return Some((Name::Region(name[..name.floor_char_boundary(NAME_BYTES)].into()), None));
    }
    let kind = TYPES.iter().find(|(known, _)| *known as u8 == kind)?.1;
    let scope = *[Scope::Process, Scope::Unit, Scope::Job].get(usize::from(scope))?;
    let known = if kind == MetricType::Counter { Name::Counter } else { Name::Metric };
    Some((
        known,
        Some(Definition {
            name,
            kind,
            scope,
            unit,
            description,
            step: Some(f64::from_ne_bytes(step)),
        }),
    ))
}
