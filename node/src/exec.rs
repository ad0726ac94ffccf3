//! What a unit's first process does between its creation and its `exec`.
//!
//! It allocates nothing, so it can run in its parent's memory. That spares a supervisor which is used
//! again and again the page faults that follow each `fork`: a fifth of the cost of a short task.

use std::env;
use std::ffi::{CString, NulError, OsStr, OsString, c_char, c_int, c_void};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid, fork};

use crate::Inherited;
use crate::setting::Limit;

/// Beside room for a copy of the argument list, which a script without `#!` needs.
const STACK_BYTES: usize = 64 << 10;

/// A list of strings as `exec` takes it.
struct Strings {
    _owners: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn new(items: impl Iterator<Item = Vec<u8>>) -> Result<Self, NulError> {
        let owners = items.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owners.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { _owners: owners, pointers })
    }
}

pub(crate) struct Exec {
    arguments: Strings,
    environment: Strings,
    inherited: Inherited,
    /// The parent's end of a socket and the child's. The child waits until the first is shut down,
    /// and answers with the error if there is one.
    gate: [RawFd; 2],
    pub streams: [Option<RawFd>; 3],
    pub takes_terminal: bool,
    pub own_session: bool,
    pub limits: Vec<Limit>,
    stack: Vec<u128>,
}

impl Exec {
    pub(crate) fn new(
        command: &[OsString],
        variables: &[(impl AsRef<OsStr>, OsString)],
        inherited: Inherited,
        gate: [RawFd; 2],
    ) -> Result<Box<Self>, NulError> {
        let kept = env::vars_os()
            .filter(|(name, _)| variables.iter().all(|(ours, _)| name != ours.as_ref()));
        let environment = kept
            .chain(variables.iter().map(|(name, value)| (name.into(), value.into())))
            .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        Ok(Box::new(Self {
            arguments: Strings::new(command.iter().map(|word| word.as_bytes().into()))?,
            environment: Strings::new(environment)?,
            inherited,
            gate,
            streams: [None; 3],
            takes_terminal: false,
            own_session: false,
            limits: Vec::new(),
            stack: Vec::with_capacity(STACK_BYTES / size_of::<u128>() + command.len()),
        }))
    }

    /// This process must have no other threads.
    pub(crate) fn fork(&self) -> nix::Result<Pid> {
        // SAFETY: with one thread, the child can do all that the parent can.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(child),
            ForkResult::Child => self.run(),
        }
    }

    /// # Safety
    ///
    /// `self` must stay as it is until the child's end of the gate has closed. From opening the gate
    /// until then, this thread must not use `errno`, which the child shares.
    pub(crate) unsafe fn share_memory(&mut self) -> nix::Result<Pid> {
        extern "C" fn start(exec: *mut c_void) -> c_int {
            // SAFETY: it is the pointer from below, which the caller keeps valid.
            unsafe { &*exec.cast::<Exec>() }.run()
        }
        let top = self.stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
        // SAFETY: the stack is the child's alone, aligned, and large enough for `run`.
        let pid = unsafe {
            libc::clone(start, top, libc::CLONE_VM | libc::SIGCHLD, std::ptr::from_mut(self).cast())
        };
        Errno::result(pid).map(Pid::from_raw)
    }

    fn run(&self) -> ! {
        let ([theirs, ours], arguments) = (self.gate, &self.arguments.pointers);
        // SAFETY: both lists end with a null pointer, and the buffers are as long as is said.
        unsafe {
            libc::close(theirs);
            while libc::recv(ours, [0_u8].as_mut_ptr().cast(), 1, 0) < 0
                && Errno::last() == Errno::EINTR
            {}
            for (number, stream) in (0..).zip(self.streams) {
                if let Some(stream) = stream {
                    libc::dup2(stream, number);
                }
            }
            if self.own_session {
                libc::setsid();
            }
            if self.takes_terminal {
                libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY, 0);
            }
            for &(resource, soft, hard) in &self.limits {
                let _ = nix::sys::resource::setrlimit(resource, soft, hard);
            }
            self.inherited.restore();
            libc::execvpe(arguments[0], arguments.as_ptr(), self.environment.pointers.as_ptr());
            let error = Errno::last_raw();
            libc::send(ours, (&raw const error).cast(), size_of_val(&error), libc::MSG_NOSIGNAL);
            libc::_exit(if error == libc::ENOENT { 127 } else { 126 })
        }
    }
}
