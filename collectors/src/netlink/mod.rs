//! The privileged sources: the process connector for every fork, exec and exit on the machine,
//! and taskstats for each thread's figures as it exits.
//!
//! Both need `CAP_NET_ADMIN` in the initial namespaces. Unlike perf they follow a set-uid `exec`.

mod connector;
mod taskstats;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, NetlinkAddr, bind, recv, send, setsockopt, sockopt};

use crate::change::{Change, Changes};
use crate::{Clock, Pid};
use connector::Connector;
use taskstats::Taskstats;

/// A limit, not an allocation: room for some 30,000 records between two looks.
const QUEUE_BYTES: usize = 16 << 20;
const HEADER_BYTES: usize = 16;

pub(crate) struct Netlink {
    connector: Connector,
    taskstats: Taskstats,
}

impl Netlink {
    pub(crate) fn open() -> io::Result<Self> {
        Ok(Self { connector: Connector::open()?, taskstats: Taskstats::open()? })
    }

    /// As if it had just been opened.
    pub(crate) fn emptied(mut self) -> Self {
        self.connector.socket.drain(|_, _| {});
        self.taskstats.discard();
        self
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.connector.socket.0.as_fd()
    }

    pub(crate) fn drain(&mut self, clock: &Clock, changes: &mut Changes) {
        let first = changes.timed.len();
        self.connector.drain(clock, changes);
        // A thread's figures are sent before its exit, so by now they are here for every exit.
        // Strangers' exits take theirs too, which keeps the pairs right when a pid is reused.
        changes.lost += self.taskstats.drain(clock.now());
        for (_, change) in &mut changes.timed[first..] {
            if let Change::Exit { tid, last, .. } = change {
                *last = self.taskstats.take(*tid).map(|(_, last)| last);
            }
        }
    }

    /// The exit of a thread that is known to have ended. A parent is woken before the connector
    /// reports its child's exit, so the whole job can be over first.
    pub(crate) fn overdue_exit(&mut self, tid: Pid) -> Option<Change> {
        self.taskstats.take(tid).map(|(exit, last)| Change::Exit {
            tid,
            exit: Some(exit),
            last: Some(last),
        })
    }
}

struct Socket(OwnedFd);

impl Socket {
    fn open(protocol: i32, groups: u32) -> io::Result<Self> {
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: socket takes no pointer, and the descriptor that it returns has no other owner.
        let fd = unsafe {
            OwnedFd::from_raw_fd(Errno::result(libc::socket(libc::AF_NETLINK, kind, protocol))?)
        };
        setsockopt(&fd, sockopt::RcvBufForce, &QUEUE_BYTES)?;
        bind(fd.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
        Ok(Self(fd))
    }

    /// The kernel has answered by the time that this returns.
    fn send(&self, kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
        let length = (HEADER_BYTES + body.len()) as u32;
        let message = [
            &length.to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &(flags as u16).to_ne_bytes(),
            &[0; 8],
            body,
        ]
        .concat();
        Ok(send(self.0.as_raw_fd(), &message, MsgFlags::empty()).map(drop)?)
    }

    /// Hands over the kind and body of each message that waits. Returns how often the queue
    /// overflowed: the kernel does not say how much it dropped.
    fn drain(&self, mut each: impl FnMut(u16, &[u8])) -> u64 {
        let (mut buffer, mut overflows) = ([0; 4096], 0);
        loop {
            match recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
                Ok(length) if length >= HEADER_BYTES => {
                    each(u16::from_ne_bytes([buffer[4], buffer[5]]), &buffer[HEADER_BYTES..length])
                }
                Err(Errno::ENOBUFS) => overflows += 1,
                _ => return overflows,
            }
        }
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    bytes_at(bytes, offset).map(u16::from_ne_bytes)
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes_at(bytes, offset).map(u32::from_ne_bytes)
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes_at(bytes, offset).map(u64::from_ne_bytes)
}
