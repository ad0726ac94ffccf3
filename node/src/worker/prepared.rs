//! Holds a unit that could start until all of its job's others could too.

use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use xjob_schemas::Request;

use super::Link;
use super::wire::Told;
use crate::signals::{Signals, asks_to_end};

/// With no agent for this long, none is coming that could commit it.
const ORPHANED: Duration = Duration::from_secs(300);
const REQUESTS_KEPT: usize = 256;

/// The error says why the unit is given back.
pub(super) fn await_commit(link: &mut Link, signals: &mut Signals) -> Result<(), &'static str> {
    let (mut later, mut orphaned) = (Vec::new(), None);
    loop {
        while let Some(told) = link.receive() {
            let Told::Request(_, _, request) = &told else { continue };
            match request {
                Request::Commit {} | Request::Resume {} => {
                    link.put_back(later);
                    return Ok(());
                }
                Request::Cancel {} | Request::Suspend {} | Request::Evict { .. } => {
                    return Err("it was called off");
                }
                _ if later.len() < REQUESTS_KEPT => later.push(told),
                _ => {}
            }
        }
        if std::iter::from_fn(|| signals.next(Pid::this())).any(|got| asks_to_end(got.signal)) {
            return Err("its supervisor was stopped");
        }
        orphaned = (!link.has_agent()).then(|| orphaned.unwrap_or_else(Instant::now));
        if orphaned.is_some_and(|since| since.elapsed() > ORPHANED) {
            return Err("its agent did not come back");
        }
        let mut fds = [link.fd(), signals.fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut fds, PollTimeout::from(1000_u16));
        link.send(Vec::new());
    }
}
