//! Follows a process tree with ptrace, which needs no privilege and no perf.
//!
//! Tasks stop only at a fork, an exec, an exit or a signal, and each signal is passed on as it
//! came. A traced job cannot be debugged, and its set-uid programs gain nothing.

use std::collections::HashSet;
use std::io;

use xjob_schemas::Exit;

use crate::Pid;
use crate::change::Change;
use crate::proc::Proc;

const OPTIONS: i32 = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT;

macro_rules! request {
    ($request:ident, $tid:expr, $data:expr) => {
        // SAFETY: only GETEVENTMSG takes a pointer, and its caller passes room for the answer.
        unsafe { libc::ptrace(libc::$request, $tid as libc::pid_t, 0_usize, $data as usize) }
    };
}

fn seize(pid: Pid, options: i32) -> io::Result<()> {
    if request!(PTRACE_SEIZE, pid, options) == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Traces a child without asking for any stop, to see whether that is allowed.
pub(crate) fn try_on(child: Pid) -> io::Result<()> {
    seize(child, 0)
}

pub(crate) struct Ptrace {
    known: HashSet<Pid>,
    /// Tasks whose own first stop came before their maker's report of them.
    early: HashSet<Pid>,
}

impl Ptrace {
    pub(crate) fn seize(root: Pid) -> io::Result<Self> {
        seize(root, OPTIONS)?;
        Ok(Self { known: [root].into(), early: HashSet::new() })
    }

    /// Reads what a stopped task has to tell, and lets it go on. If it stopped for job control it
    /// stays stopped, and this returns true.
    pub(crate) fn resume(
        &mut self,
        tid: Pid,
        status: i32,
        proc: &Proc,
        changes: &mut Vec<Change>,
    ) -> bool {
        let (signal, event) = (status & 0xff, status >> 8);
        let mut message: libc::c_ulong = 0;
        let told = event != 0 && request!(PTRACE_GETEVENTMSG, tid, &raw mut message) == 0;
        // A new task and its maker stop in either order, and the first stop announces it.
        if self.known.insert(tid)
            && let Some((pid, parent)) = proc.family(tid)
        {
            self.early.insert(tid);
            // `/proc` lists a child under the thread that made it.
            let ptid = proc
                .threads(parent)
                .into_iter()
                .find(|&thread| thread != parent && proc.children(parent, thread).contains(&tid));
            changes.push(Change::Fork { pid, tid, ppid: parent, ptid: ptid.unwrap_or(parent) });
        }
        match event {
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE
                if told =>
            {
                let child = message as Pid;
                if !self.early.remove(&child)
                    && let Some(((pid, _), (ppid, _))) = proc.family(child).zip(proc.family(tid))
                {
                    self.known.insert(child);
                    changes.push(Change::Fork { pid, tid: child, ppid, ptid: tid });
                }
            }
            libc::PTRACE_EVENT_EXEC => {
                // A thread that execs takes over its process's id, and its own vanishes.
                if told && message as Pid != tid {
                    self.known.remove(&(message as Pid));
                }
                changes.push(Change::Exec {
                    pid: tid,
                    name: proc.name(tid),
                    command: proc.command(tid),
                });
            }
            libc::PTRACE_EVENT_EXIT => {
                let exit = told.then(|| Exit::from_wait_status(message as i32));
                changes.push(Change::Exit { tid, exit, last: proc.last_words(tid) });
            }
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                request!(PTRACE_LISTEN, tid, 0);
                return true;
            }
            _ => {}
        }
        request!(PTRACE_CONT, tid, if event == 0 { signal } else { 0 });
        false
    }

    pub(crate) fn forget(&mut self, tid: Pid) {
        self.known.remove(&tid);
    }
}
