//! This process's shared memory, and the socket over which the supervisor learns of it.
//!
//! No descriptor is kept, so a program that closes all of its own breaks nothing.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::board::Board;
use crate::wire::{BELL, HELLO, PARAMS, SOCKET_VARIABLE, Segment};

/// How long a first read of parameters waits for the supervisor, and then for that to read the log.
const ANSWER: Duration = Duration::from_secs(30);
const CATCH_UP: Duration = Duration::from_secs(5);

struct Link {
    segment: &'static Segment,
    door: Door,
}

struct Door {
    address: libc::sockaddr_un,
    address_bytes: libc::socklen_t,
}

static LINK: AtomicPtr<Link> = AtomicPtr::new(null_mut());
static OUTSIDE: AtomicBool = AtomicBool::new(false);
static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
/// Pushes that were lost while the supervisor was too busy to take a connection.
static UNSENT: AtomicU64 = AtomicU64::new(0);
/// Changes in a forked child, whose thread must not go on writing to its parent's lane.
pub(crate) static FORKS: AtomicUsize = AtomicUsize::new(1);

fn link() -> Option<&'static Link> {
    // SAFETY: it is null or points to a link that is never changed or freed.
    unsafe { LINK.load(Ordering::Acquire).as_ref() }
}

pub(crate) fn is_outside() -> bool {
    OUTSIDE.load(Ordering::Relaxed)
}

pub(crate) fn segment() -> Option<&'static Segment> {
    if link().is_none() && !is_outside() {
        connect();
    }
    link().map(|link| link.segment)
}

pub(crate) fn count_unsent() {
    UNSENT.fetch_add(1, Ordering::Relaxed);
}

pub(crate) fn ring() {
    if let Some(link) = link() {
        let _ = link.door.dial().and_then(|socket| send(&socket, BELL, None));
    }
}

extern "C" fn after_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    UNSENT.store(0, Ordering::Relaxed);
    // SAFETY: as in `link`.
    if let Some(parents) = unsafe { LINK.swap(null_mut(), Ordering::AcqRel).as_ref() } {
        unmap(parents.segment);
    }
}

fn unmap(segment: &'static Segment) {
    // SAFETY: the callers have made sure that nothing will use it again.
    unsafe { libc::munmap(std::ptr::from_ref(segment).cast_mut().cast(), size_of::<Segment>()) };
}

/// Threads that race here each make a segment, and all but one throw theirs away unsent.
#[cold]
fn connect() {
    // SAFETY: any contents are a valid segment.
    let both = Door::find().and_then(|door| Some((door, unsafe { create(c"xjob") }?)));
    let Some((door, (memory, segment))) = both else {
        return OUTSIDE.store(true, Ordering::Relaxed);
    };
    let new = Link { segment, door };
    if !WATCHES_FORKS.swap(true, Ordering::AcqRel) {
        // SAFETY: the handler makes one system call and touches only atomics.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    }
    let socket = match new.door.dial() {
        Ok(socket) => socket,
        Err(error) => {
            // A full queue of connections is worth another try at the next push.
            OUTSIDE.fetch_or(error.kind() != ErrorKind::WouldBlock, Ordering::Relaxed);
            return unmap(segment);
        }
    };
    if LINK
        .compare_exchange(
            null_mut(),
            Box::into_raw(Box::new(new)),
            Ordering::AcqRel,
            Ordering::Acquire,
        )
        .is_err()
    {
        return unmap(segment);
    }
    segment.dropped.fetch_add(UNSENT.swap(0, Ordering::Relaxed), Ordering::Relaxed);
    OUTSIDE.fetch_or(send(&socket, HELLO, Some(&memory)).is_err(), Ordering::Relaxed);
}

fn owned(fd: i32) -> io::Result<OwnedFd> {
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the callers pass a descriptor that was just made, and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Only the pages that are written take memory.
///
/// # Safety
/// Any contents are a valid `T`, and they may change at any time.
pub(crate) unsafe fn create<T>(name: &CStr) -> Option<(OwnedFd, &'static T)> {
    let size = size_of::<T>();
    // SAFETY: the mapping has the size of a `T`, and is aligned to a page.
    unsafe {
        // Past a limit on file size, sizing the memory would kill the process.
        let mut limit: libc::rlimit = zeroed();
        if libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) != 0 || limit.rlim_cur < size as _ {
            return None;
        }
        let memory =
            owned(libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING))
                .ok()?;
        let (fd, seals) =
            (memory.as_raw_fd(), libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL);
        if libc::ftruncate(fd, size as _) != 0 || libc::fcntl(fd, libc::F_ADD_SEALS, seals) != 0 {
            return None;
        }
        let start = libc::mmap(
            null_mut(),
            size,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED,
            fd,
            0,
        );
        (start != libc::MAP_FAILED).then(|| (memory, &*start.cast()))
    }
}

impl Door {
    fn find() -> Option<Self> {
        // SAFETY: all zeros is a valid address.
        let mut address: libc::sockaddr_un = unsafe { zeroed() };
        let name = std::env::var_os(SOCKET_VARIABLE)
            .filter(|name| (1..address.sun_path.len()).contains(&name.len()))?;
        address.sun_family = libc::AF_UNIX as _;
        address.sun_path[1..]
            .iter_mut()
            .zip(name.as_bytes())
            .for_each(|(to, &byte)| *to = byte as _);
        let address_bytes = (offset_of!(libc::sockaddr_un, sun_path) + 1 + name.len()) as _;
        Some(Self { address, address_bytes })
    }

    fn dial(&self) -> io::Result<OwnedFd> {
        // SAFETY: the address is valid for its stated length.
        unsafe {
            let socket = owned(libc::socket(
                libc::AF_UNIX,
                libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK,
                0,
            ))?;
            let connected = libc::connect(
                socket.as_raw_fd(),
                (&raw const self.address).cast(),
                self.address_bytes,
            ) == 0;
            if connected { Ok(socket) } else { Err(io::Error::last_os_error()) }
        }
    }
}

fn send(socket: &OwnedFd, mut byte: u8, file: Option<&OwnedFd>) -> io::Result<()> {
    let (mut data, mut control) =
        (libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 }, [0_usize; 4]);
    // SAFETY: the message points to locals, and `control` has room for a header and one descriptor.
    let sent = unsafe {
        let mut message: libc::msghdr = zeroed();
        (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
        if let Some(file) = file {
            (message.msg_control, message.msg_controllen) =
                (control.as_mut_ptr().cast(), libc::CMSG_SPACE(4) as _);
            let header = libc::CMSG_FIRSTHDR(&message);
            ((*header).cmsg_level, (*header).cmsg_type, (*header).cmsg_len) =
                (libc::SOL_SOCKET, libc::SCM_RIGHTS, libc::CMSG_LEN(4) as _);
            libc::CMSG_DATA(header).cast::<i32>().write_unaligned(file.as_raw_fd());
        }
        libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL)
    };
    if sent == 1 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Maps the job's parameters, for good.
#[cold]
pub(crate) fn fetch_board() -> Option<*mut Board> {
    let (door, began) = (Door::find()?, Instant::now());
    let socket = loop {
        match door.dial() {
            Err(error) if error.kind() == ErrorKind::WouldBlock && began.elapsed() < ANSWER => {
                std::thread::sleep(Duration::from_millis(10))
            }
            dialled => break dialled.ok().filter(is_trusted)?,
        }
    };
    send(&socket, PARAMS, None).ok()?;
    await_input(&socket, ANSWER);
    let (memory, size) = (File::from(receive(&socket)?), size_of::<Board>());
    memory.metadata().ok().filter(|memory| memory.len() == size as u64)?;
    await_input(&socket, CATCH_UP);
    // SAFETY: it asks for a new mapping, of memory whose size is sealed.
    let start = unsafe {
        libc::mmap(null_mut(), size, libc::PROT_READ, libc::MAP_SHARED, memory.as_raw_fd(), 0)
    };
    (start != libc::MAP_FAILED).then_some(start.cast())
}

/// Once a supervisor is gone, any account can take its socket's name.
fn is_trusted(socket: &OwnedFd) -> bool {
    let (mut peer, mut size) =
        (libc::ucred { pid: 0, uid: !0, gid: 0 }, size_of::<libc::ucred>() as _);
    // SAFETY: the pointers are to room for the answer and to its size.
    unsafe {
        let answer = (&raw mut peer).cast();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            answer,
            &mut size,
        );
        [0, libc::getuid(), libc::geteuid()].contains(&peer.uid)
    }
}

fn await_input(socket: &OwnedFd, patience: Duration) {
    let began = Instant::now();
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    while let Some(left) = patience.checked_sub(began.elapsed()) {
        // SAFETY: the pointer is to one entry.
        if unsafe { libc::poll(&mut watched, 1, left.as_millis() as _) } >= 0 {
            return;
        }
    }
}

fn receive(socket: &OwnedFd) -> Option<OwnedFd> {
    let (mut byte, mut control) = (0_u8, [0_usize; 4]);
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: as in `send`. A header that the kernel wrote has its descriptor after it.
    unsafe {
        let mut message: libc::msghdr = zeroed();
        (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
        (message.msg_control, message.msg_controllen) =
            (control.as_mut_ptr().cast(), libc::CMSG_SPACE(4) as _);
        let received = libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC);
        let header = libc::CMSG_FIRSTHDR(&message);
        let has_file =
            received == 1 && !header.is_null() && (*header).cmsg_type == libc::SCM_RIGHTS;
        has_file.then(|| owned(libc::CMSG_DATA(header).cast::<i32>().read_unaligned()).ok())?
    }
}
