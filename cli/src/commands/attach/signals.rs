//! Turns this process's signals into gestures.
//!
//! The log's client may have started threads already, so blocking them would not be enough.

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use xjob_api::terminal::{Gesture, Keys};

const TAKEN: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGWINCH,
    Signal::SIGCONT,
];

static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: i32) {
    let errno = Errno::last_raw();
    // SAFETY: a handler may write, and the buffer has that one byte.
    unsafe { libc::write(PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1) };
    Errno::set_raw(errno);
}

pub(super) fn forward(keys: Keys) -> io::Result<()> {
    let (mut noted, writer) = io::pipe()?;
    PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
    for signal in TAKEN {
        // SAFETY: the handler only writes. What was ignored, as under nohup, stays so.
        unsafe {
            let before = sigaction(signal, &action)?;
            if matches!(before.handler(), SigHandler::SigIgn) {
                sigaction(signal, &before)?;
            }
        }
    }
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut signal = [0];
        while noted.read_exact(&mut signal).is_ok() {
            keys.send(match i32::from(signal[0]) {
                libc::SIGINT => Gesture::Interrupt,
                libc::SIGWINCH | libc::SIGCONT => Gesture::Resize,
                other => Gesture::Leave(128 + other),
            });
        }
    })?;
    // They would cut other threads' requests short. In the background, the terminal is not ours to stop for.
    let others = TAKEN.into_iter().chain([Signal::SIGTTIN, Signal::SIGTTOU]);
    Ok(SigSet::from_iter(others).thread_block()?)
}
