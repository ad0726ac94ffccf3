//! News of this process's children and tracees, from `waitid` and `wait4`.

use std::mem::MaybeUninit;

use xjob_schemas::{Exit, Metric, Nanos, SECOND, Values};

use crate::Pid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum News {
    /// It stays a zombie, with its files in `/proc`, until [`reap`].
    Ended(Pid, Exit),
    Stopped(Pid),
    Continued(Pid),
    /// A ptrace stop, with its event and signal.
    Trapped(Pid, i32),
    Nothing,
    Childless,
}

fn wait(kind: libc::idtype_t, id: Pid, flags: i32) -> News {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the pointer is to a zeroed siginfo_t, which waitid fills as a SIGCHLD or leaves.
    let (failed, code, pid, status) = unsafe {
        let failed = libc::waitid(kind, id, info.as_mut_ptr(), flags | libc::WNOHANG) != 0;
        let info = info.assume_init();
        (failed, info.si_code, info.si_pid() as Pid, info.si_status())
    };
    match code {
        _ if failed => News::Childless,
        libc::CLD_EXITED => News::Ended(pid, Exit::Code(status)),
        libc::CLD_KILLED | libc::CLD_DUMPED => News::Ended(pid, Exit::Signal(status)),
        libc::CLD_STOPPED => News::Stopped(pid),
        libc::CLD_CONTINUED => News::Continued(pid),
        libc::CLD_TRAPPED => News::Trapped(pid, status),
        _ => News::Nothing,
    }
}

pub(crate) fn next() -> News {
    let changes = libc::WSTOPPED | libc::WCONTINUED;
    loop {
        match wait(libc::P_ALL, 0, changes | libc::WEXITED | libc::WNOWAIT) {
            News::Stopped(pid) | News::Continued(pid) | News::Trapped(pid, _) => {
                match wait(libc::P_PID, pid, changes) {
                    // It was killed between the two calls.
                    News::Nothing | News::Childless => {}
                    news => return news,
                }
            }
            news => return news,
        }
    }
}

/// Removes a zombie, and returns the totals of it and of all that it had waited for.
pub(crate) fn reap(pid: Pid) -> Values {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a zeroed rusage, which is valid whether or not wait4 fills it.
    let usage = unsafe {
        libc::wait4(pid as i32, std::ptr::null_mut(), libc::WNOHANG, usage.as_mut_ptr());
        usage.assume_init()
    };
    let nanos = |time: libc::timeval| time.tv_sec as Nanos * SECOND + time.tv_usec as Nanos * 1000;
    [
        (Metric::CPU, nanos(usage.ru_utime) + nanos(usage.ru_stime)),
        (Metric::USER, nanos(usage.ru_utime)),
        (Metric::SYSTEM, nanos(usage.ru_stime)),
        (Metric::DISK_READ, usage.ru_inblock as Nanos * 512),
        (Metric::DISK_WRITTEN, usage.ru_oublock as Nanos * 512),
        (Metric::MINOR_FAULTS, usage.ru_minflt as _),
        (Metric::MAJOR_FAULTS, usage.ru_majflt as _),
        (Metric::VOLUNTARY_SWITCHES, usage.ru_nvcsw as _),
        (Metric::INVOLUNTARY_SWITCHES, usage.ru_nivcsw as _),
        (Metric::PEAK_MEMORY, usage.ru_maxrss as Nanos * 1024),
    ]
    .into()
}
