//! The gateway: one for each cluster of another batch system. It joins as a node, and makes a batch
//! job of what managers place there. For each account it has a [`post`], whose line goes to an
//! [`envoy`] on the login host. The batch job runs a [`carrier`].

mod book;
mod carrier;
mod clerk;
mod courier;
mod endings;
mod envoy;
mod folder;
mod line;
mod lookout;
mod packing;
mod post;
mod serving;
mod steps;
mod surroundings;
mod survey;
mod talk;

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::memfd::{MFdFlags, memfd_create};

pub use carrier::carry;
pub use envoy::represent;
pub use serving::{GatewayOptions, is_running, serve};
pub(crate) use steps::Kin;
pub use steps::{run_task, start_step};

const LINE_CHARS: usize = 700;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Of what another account or another system wrote.
fn one_line(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").chars().filter(|letter| !letter.is_control()).take(LINE_CHARS).collect()
}

/// Whether a signal ended the unit that its supervisor had no reason to send.
fn is_by_stranger(report: &xjob_schemas::UnitEnded) -> bool {
    !report.cancelled
        && report.limit.is_none()
        && report.exit.is_some_and(|exit| exit.shell_status() > 128)
}

/// It has no name, and is on this host.
fn scratch_file() -> std::io::Result<File> {
    tempfile::tempfile_in("/tmp")
        .or_else(|_| Ok(memfd_create("xjob", MFdFlags::MFD_CLOEXEC)?.into()))
}

/// It gets no terminal to ask on, and neither our signals nor our mask.
fn set_apart(command: &mut Command) -> &mut Command {
    let prepare = || {
        nix::unistd::setsid()?;
        Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: it makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) }
}
