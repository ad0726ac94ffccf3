//! The process connector. Its messages are laid out in `linux/connector.h` and `linux/cn_proc.h`.

use std::io;

use xjob_schemas::Exit;

use super::{Socket, u32_at, u64_at};
use crate::Clock;
use crate::change::{self, Change, Changes};

/// Where `struct proc_event` starts in `struct cn_msg`, and its data in that.
const EVENT: usize = 20;
const DATA: usize = EVENT + 16;

pub(super) struct Connector {
    pub socket: Socket,
}

impl Connector {
    pub(super) fn open() -> io::Result<Self> {
        let socket = Socket::open(libc::NETLINK_CONNECTOR, libc::CN_IDX_PROC)?;
        request(&socket, libc::PROC_CN_MCAST_LISTEN)?;
        let mut accepted = false;
        socket.drain(|_, body| {
            accepted |=
                u32_at(body, EVENT) == Some(libc::PROC_EVENT_NONE) && u32_at(body, DATA) == Some(0)
        });
        // From inside a namespace the request is ignored without a word.
        if accepted {
            Ok(Self { socket })
        } else {
            Err(io::Error::other("the process connector did not answer"))
        }
    }

    pub(super) fn drain(&self, clock: &Clock, changes: &mut Changes) {
        let timed = |body: &[u8]| Some((clock.of_record(u64_at(body, EVENT + 8)?), parse(body)?));
        changes.lost += self.socket.drain(|_, body| changes.timed.extend(timed(body)));
    }
}

impl Drop for Connector {
    /// Older kernels go on making events for a listener that only closed its socket.
    fn drop(&mut self) {
        let _ = request(&self.socket, libc::PROC_CN_MCAST_IGNORE);
    }
}

fn request(socket: &Socket, operation: u32) -> io::Result<()> {
    let address = [libc::CN_IDX_PROC, libc::CN_VAL_PROC, 0, 0].map(u32::to_ne_bytes).concat();
    socket.send(
        libc::NLMSG_DONE as u16,
        0,
        &[&address[..], &4_u16.to_ne_bytes(), &[0; 2], &operation.to_ne_bytes()].concat(),
    )
}

fn parse(body: &[u8]) -> Option<Change> {
    let word = |index: usize| u32_at(body, DATA + 4 * index);
    Some(match u32_at(body, EVENT)? {
        libc::PROC_EVENT_FORK => {
            Change::Fork { ptid: word(0)?, ppid: word(1)?, tid: word(2)?, pid: word(3)? }
        }
        libc::PROC_EVENT_EXEC => Change::Exec { pid: word(1)?, name: None, command: None },
        libc::PROC_EVENT_COMM => {
            Change::Rename { tid: word(0)?, name: change::name(body.get(DATA + 8..)?) }
        }
        libc::PROC_EVENT_EXIT => Change::Exit {
            tid: word(0)?,
            exit: Some(Exit::from_wait_status(word(2)? as i32)),
            last: None,
        },
        _ => return None,
    })
}
