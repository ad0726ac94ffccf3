//! Ends a call that has used up its steps or its CPU time.
//!
//! Steps are what a script is held to, so that a busy machine fails none. The thread's CPU time
//! catches the few instructions that can be slow, such as joining long strings.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mlua::{Lua, ffi};
use nix::time::{ClockId, clock_gettime};

/// The instructions between two looks at the meter.
const STRIDE: c_int = 32;
const EVENTS: c_int = ffi::LUA_MASKCOUNT | ffi::LUA_MASKCALL;
/// Reading the CPU clock is a system call, which shorter calls are spared.
const UNTIMED: Duration = Duration::from_millis(1);
const NANOS_PER_STEP: u64 = 20;

/// While it is set, whatever Lua runs in this process is stopped. A signal handler may set it.
pub fn interruption() -> &'static AtomicBool {
    static INTERRUPTION: AtomicBool = AtomicBool::new(false);
    &INTERRUPTION
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub steps: u64,
    pub cpu: Duration,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stop {
    Steps,
    Cpu,
    Interrupted,
}

#[derive(Clone, Copy)]
struct Meter {
    limits: Limits,
    steps: u64,
    began: Instant,
    cpu_began: Option<Duration>,
    stop: Option<Stop>,
}

thread_local!(static METER: Cell<Option<Meter>> = const { Cell::new(None) });

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

impl Meter {
    fn cpu(&self) -> Duration {
        self.cpu_began.map_or(Duration::ZERO, |began| cpu_time().saturating_sub(began))
    }

    fn check(&mut self) -> Option<Stop> {
        let elapsed = self.began.elapsed();
        if elapsed > UNTIMED {
            self.cpu_began.get_or_insert_with(cpu_time);
        }
        if self.steps > self.limits.steps {
            Some(Stop::Steps)
        } else if elapsed > self.limits.cpu && self.cpu() > self.limits.cpu {
            Some(Stop::Cpu)
        } else {
            interruption().load(Ordering::Relaxed).then_some(Stop::Interrupted)
        }
    }
}

fn spend(steps: u64) -> Option<Stop> {
    let mut meter = METER.get()?;
    meter.steps = meter.steps.saturating_add(steps);
    meter.stop = meter.stop.or_else(|| meter.check());
    METER.set(Some(meter));
    meter.stop
}

/// For work that is done in Rust on a script's behalf.
pub(super) fn charge(steps: usize) -> mlua::Result<()> {
    spend(steps as u64).map_or(Ok(()), |_| Err(mlua::Error::runtime(STOPPED.to_string_lossy())))
}

const STOPPED: &CStr = c"stopped";

/// Not one of mlua's hooks, which tidy the script's stack before they raise an error, and so
/// may run its `__close` handlers while no hook can fire.
unsafe extern "C-unwind" fn hook(state: *mut ffi::lua_State, event: *mut ffi::lua_Debug) {
    // SAFETY: Lua passes its state and the event, and leaves a hook room on the stack. This frame
    // has nothing to drop when the error jumps out of it.
    unsafe {
        if spend(if (*event).event == ffi::LUA_HOOKCOUNT { STRIDE as u64 } else { 1 }).is_some() {
            // Whatever catches the error fails at its next instruction.
            ffi::lua_sethook(state, Some(hook), EVENTS, 1);
            ffi::lua_pushstring(state, STOPPED.as_ptr());
            ffi::lua_error(state);
        }
    }
}

/// Returns what came of the work, and why it was stopped if it was. `steps` grows by those that it took.
pub(super) fn measure<T>(
    lua: &Lua,
    limits: Limits,
    steps: &mut u64,
    work: impl FnOnce() -> T,
) -> (T, Option<Stop>) {
    // SAFETY: the state lives as long as `lua`, and only this thread uses it now.
    lua.exec_raw_lua(|raw| unsafe { ffi::lua_sethook(raw.state(), Some(hook), EVENTS, STRIDE) });
    let (began, uncounted) = (Instant::now(), STRIDE as u64);
    let fresh = Meter { limits, steps: uncounted, began, cpu_began: None, stop: None };
    let outer = METER.replace(Some(fresh));
    let outcome = work();
    let meter = METER.replace(outer).unwrap_or(fresh);
    *steps = steps.saturating_add(meter.steps.max(meter.cpu().as_nanos() as u64 / NANOS_PER_STEP));
    (outcome, meter.stop)
}
