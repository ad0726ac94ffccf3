//! taskstats, over generic netlink. Its messages are laid out in `linux/taskstats.h`.

use std::collections::{HashMap, VecDeque};
use std::{fs, io};

use xjob_schemas::{Exit, Metric, Nanos, SECOND};

use super::{Socket, u16_at, u32_at, u64_at};
use crate::Pid;
use crate::change::{self, LastWords};

const CMD_GET: u8 = 1;
const ATTR_REGISTER_CPUMASK: u16 = 3;
const ATTR_DEREGISTER_CPUMASK: u16 = 4;
const TYPE_STATS: u16 = 3;
const TYPE_AGGR_PID: u16 = 4;
const GENERIC_HEADER_BYTES: usize = 4;

/// Offsets in `struct taskstats`, and the factor to our units. Versions only add fields at the
/// end, except for number 15, which moved them all.
const FIELDS: [(usize, Metric, i64); 13] = [
    (24, Metric::CPU_WAIT, 1),
    (72, Metric::CPU, 1),
    (152, Metric::USER, 1000),
    (160, Metric::SYSTEM, 1000),
    (168, Metric::MINOR_FAULTS, 1),
    (176, Metric::MAJOR_FAULTS, 1),
    (200, Metric::PEAK_MEMORY, 1024),
    (216, Metric::READ, 1),
    (224, Metric::WRITTEN, 1),
    (248, Metric::DISK_READ, 1),
    (256, Metric::DISK_WRITTEN, 1),
    (272, Metric::VOLUNTARY_SWITCHES, 1),
    (280, Metric::INVOLUNTARY_SWITCHES, 1),
];
const NAME: std::ops::Range<usize> = 80..112;
const STATUS: usize = 4;
const TIMES_RUN: usize = 16;
const TID: usize = 128;
const MISLAID_VERSION: u16 = 15;

/// Freeing a large process's memory can keep its exit this long behind its figures.
const KEEP_UNCLAIMED: Nanos = 60 * SECOND;

pub(super) type Report = (Exit, LastWords);

pub(super) struct Taskstats {
    socket: Socket,
    family: u16,
    cpus: Vec<u8>,
    unclaimed: HashMap<Pid, VecDeque<(Nanos, Report)>>,
}

impl Taskstats {
    pub(super) fn open() -> io::Result<Self> {
        let socket = Socket::open(libc::NETLINK_GENERIC, 0)?;
        let (command, attribute) =
            (libc::CTRL_CMD_GETFAMILY as u8, libc::CTRL_ATTR_FAMILY_NAME as u16);
        let reply = request(&socket, libc::GENL_ID_CTRL as u16, command, attribute, b"TASKSTATS")?;
        let family = reply
            .get(GENERIC_HEADER_BYTES..)
            .and_then(|reply| u16_at(find(reply, libc::CTRL_ATTR_FAMILY_ID as u16)?, 0));
        let family = family.ok_or_else(|| io::Error::other("the kernel has no taskstats"))?;
        let cpus = fs::read("/sys/devices/system/cpu/possible")?.trim_ascii().to_vec();
        request(&socket, family, CMD_GET, ATTR_REGISTER_CPUMASK, &cpus)?;
        Ok(Self { socket, family, cpus, unclaimed: HashMap::new() })
    }

    /// Returns how often the queue overflowed.
    pub(super) fn drain(&mut self, now: Nanos) -> u64 {
        self.unclaimed
            .retain(|_, queue| queue.back().is_some_and(|&(time, _)| now - time < KEEP_UNCLAIMED));
        self.socket.drain(|kind, body| {
            if let Some((tid, last)) = parse(body).filter(|_| kind == self.family) {
                self.unclaimed.entry(tid).or_default().push_back((now, last));
            }
        })
    }

    pub(super) fn discard(&mut self) {
        self.unclaimed.clear();
        self.socket.drain(|_, _| {});
    }

    pub(super) fn take(&mut self, tid: Pid) -> Option<Report> {
        Some(self.unclaimed.get_mut(&tid)?.pop_front()?.1)
    }
}

impl Drop for Taskstats {
    fn drop(&mut self) {
        let _ = request(&self.socket, self.family, CMD_GET, ATTR_DEREGISTER_CPUMASK, &self.cpus);
    }
}

/// Sends a command with one text attribute, and returns the body of the reply, if there is one.
fn request(
    socket: &Socket,
    family: u16,
    command: u8,
    attribute: u16,
    text: &[u8],
) -> io::Result<Vec<u8>> {
    let length = 4 + text.len() as u16 + 1;
    let mut body =
        [&[command, 1, 0, 0][..], &length.to_ne_bytes(), &attribute.to_ne_bytes(), text, &[0]]
            .concat();
    body.resize(body.len().next_multiple_of(4), 0);
    socket.send(family, libc::NLM_F_REQUEST | libc::NLM_F_ACK, &body)?;
    let (mut reply, mut error) = (Vec::new(), libc::EIO);
    socket.drain(|kind, body| match i32::from(kind) {
        libc::NLMSG_ERROR => error = u32_at(body, 0).map_or(error, |code| -(code as i32)),
        _ => reply = body.to_vec(),
    });
    if error == 0 { Ok(reply) } else { Err(io::Error::from_raw_os_error(error)) }
}

/// The value of the first attribute of a kind.
fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16_at(attributes, 0)?);
        let value = attributes.get(4..length)?;
        if u16_at(attributes, 2)? & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn parse(body: &[u8]) -> Option<(Pid, Report)> {
    let stats = find(find(body.get(GENERIC_HEADER_BYTES..)?, TYPE_AGGR_PID)?, TYPE_STATS)?;
    u16_at(stats, 0).filter(|&version| version != MISLAID_VERSION)?;
    let value = |(offset, metric, factor)| {
        Some((metric, (u64_at(stats, offset)? as i64).saturating_mul(factor)))
    };
    // A kernel without delay accounting leaves the scheduler's figures at zero.
    let fields = &FIELDS[if u64_at(stats, TIMES_RUN)? == 0 { 2 } else { 0 }..];
    let last = LastWords {
        name: change::name(stats.get(NAME)?),
        values: fields.iter().copied().filter_map(value).collect(),
    };
    Some((u32_at(stats, TID)?, (Exit::from_wait_status(u32_at(stats, STATUS)? as i32), last)))
}
