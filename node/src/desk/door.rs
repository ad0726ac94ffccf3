//! The socket on which a supervisor gets shared memory from its job, and requests from its host.
//!
//! Each connection carries one message, whose first byte says what it is. The socket is abstract,
//! so anyone on the host can connect, and the kernel's word on the peer decides what is taken.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag,
    SockType, UnixAddr, sockopt,
};
use nix::sys::time::TimeVal;
use xjob::wire::{BELL, HELLO, PARAMS};
use xjob_schemas::{Reply, Request, socket_name};
use xjob_store::SpoolName;

use crate::outlet::Waiter;

const REQUEST: u8 = 0x80;
const MESSAGE_BYTES: usize = 128 << 10;
/// Connections that have said nothing yet. The oldest makes room.
const MOST_SILENT: usize = 256;
const ACCEPTS_PER_TURN: usize = 4096;
const REPLY_PATIENCE_S: i64 = 10;

pub(super) enum Visitor {
    Bell,
    /// `trusted`: it has our own account, or is root.
    Hello {
        pid: u32,
        trusted: bool,
        memory: OwnedFd,
    },
    Params {
        pid: u32,
        trusted: bool,
        caller: Caller,
    },
    Request {
        request: Request,
        caller: Caller,
    },
}

pub(super) struct Caller(OwnedFd);

impl Caller {
    /// So that the caller, who may read the log next, finds there what it asked for.
    pub(super) fn reply_when_stored(self, reply: Reply, waiter: Waiter) {
        let _ = std::thread::Builder::new().spawn(move || {
            waiter.settle(Duration::from_millis(500));
            self.reply(&reply);
        });
    }

    pub(super) fn hand(&self, memory: &OwnedFd) {
        let (data, files) = ([IoSlice::new(&[PARAMS])], [memory.as_raw_fd()]);
        let control = [ControlMessage::ScmRights(&files)];
        let _ = socket::sendmsg::<()>(
            self.0.as_raw_fd(),
            &data,
            &control,
            MsgFlags::MSG_NOSIGNAL,
            None,
        );
    }

    fn reply(&self, reply: &Reply) {
        let _ = rmp_serde::to_vec_named(reply)
            .map(|bytes| socket::send(self.0.as_raw_fd(), &bytes, MsgFlags::MSG_NOSIGNAL));
    }
}

pub(super) struct Door {
    pub name: String,
    listener: OwnedFd,
    silent: Vec<OwnedFd>,
    ready: Epoll,
}

fn new_socket(flags: SockFlag) -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags | SockFlag::SOCK_CLOEXEC, None)
}

impl Door {
    pub(super) fn open(SpoolName { job, unit, writer }: SpoolName) -> nix::Result<Self> {
        let (name, listener) =
            (socket_name(job, unit, writer), new_socket(SockFlag::SOCK_NONBLOCK)?);
        socket::bind(listener.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
        socket::listen(&listener, Backlog::MAXCONN)?;
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        ready.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { name, listener, silent: Vec::new(), ready })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.ready.0.as_fd()
    }

    pub(super) fn visitors(&mut self) -> Vec<Visitor> {
        let accept = || {
            socket::accept4(&self.listener, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK).ok()
        };
        let new = std::iter::from_fn(accept).take(ACCEPTS_PER_TURN);
        let (mut visitors, mut silent, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        let waiting = std::mem::take(&mut self.silent)
            .into_iter()
            .inspect(|connection| _ = self.ready.delete(connection));
        for connection in waiting.chain(new) {
            buffer.resize(MESSAGE_BYTES, 0);
            match receive(&connection, &mut buffer) {
                Err(Errno::EAGAIN) => silent.push(connection),
                Ok((length, memory)) => {
                    visitors.extend(visitor(connection, &buffer[..length], memory))
                }
                Err(_) => {}
            }
        }
        self.silent = silent.split_off(silent.len().saturating_sub(MOST_SILENT));
        self.silent.retain(|connection| {
            self.ready.add(connection, EpollEvent::new(EpollFlags::EPOLLIN, 0)).is_ok()
        });
        visitors
    }
}

fn receive(connection: &OwnedFd, buffer: &mut [u8]) -> nix::Result<(usize, Option<OwnedFd>)> {
    // Room for as many descriptors as a message can have, so that every one is closed again.
    let (mut parts, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!([i32; 253]));
    let message = socket::recvmsg::<()>(
        connection.as_raw_fd(),
        &mut parts,
        Some(&mut control),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    let fds = message.cmsgs()?.flat_map(|part| {
        if let ControlMessageOwned::ScmRights(fds) = part { fds } else { Vec::new() }
    });
    // SAFETY: the kernel has just made these descriptors for us.
    Ok((message.bytes, fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).last()))
}

fn visitor(connection: OwnedFd, message: &[u8], memory: Option<OwnedFd>) -> Option<Visitor> {
    let peer = socket::getsockopt(&connection, sockopt::PeerCredentials).ok()?;
    let (trusted, caller) =
        ([0, nix::unistd::geteuid().as_raw()].contains(&peer.uid()), Caller(connection));
    match message.split_first()? {
        (&BELL, _) => Some(Visitor::Bell),
        (&HELLO, _) => Some(Visitor::Hello { pid: peer.pid() as u32, trusted, memory: memory? }),
        (&PARAMS, _) => Some(Visitor::Params { pid: peer.pid() as u32, trusted, caller }),
        (&REQUEST, request) => {
            let request = if trusted {
                rmp_serde::from_slice(request)
                    .map_err(|_| "the supervisor does not know this request")
            } else {
                Err(crate::IS_ANOTHERS)
            };
            let request =
                request.inspect_err(|&cause| caller.reply(&Reply::Refused(cause.into()))).ok()?;
            Some(Visitor::Request { request, caller })
        }
        _ => None,
    }
}

/// Asks the supervisor that has this socket. `None` if there is none on this host.
pub fn ask(name: &str, request: &Request) -> io::Result<Option<Reply>> {
    let connection = new_socket(SockFlag::empty())?;
    match socket::connect(connection.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?) {
        Err(Errno::ECONNREFUSED) => return Ok(None),
        connected => connected?,
    }
    socket::setsockopt(
        &connection,
        sockopt::ReceiveTimeout,
        &TimeVal::new(REPLY_PATIENCE_S as _, 0),
    )?;
    let message =
        [vec![REQUEST], rmp_serde::to_vec_named(request).map_err(io::Error::other)?].concat();
    let mut buffer = vec![0; MESSAGE_BYTES];
    let length = socket::send(connection.as_raw_fd(), &message, MsgFlags::MSG_NOSIGNAL)
        .and_then(|_| socket::recv(connection.as_raw_fd(), &mut buffer, MsgFlags::empty()));
    match length {
        Ok(0) | Err(Errno::ECONNRESET | Errno::EPIPE) => Ok(None),
        Err(Errno::EAGAIN) => {
            Err(io::Error::other("the job's supervisor does not answer; it may be suspended"))
        }
        length => rmp_serde::from_slice(&buffer[..length?]).map(Some).map_err(io::Error::other),
    }
}
