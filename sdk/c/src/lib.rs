//! The functions of `include/xjob.h`, which documents them.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::time::Duration;

use sdk::wire::{NAME_BYTES, TEXT_BYTES, Type};
use sdk::{Metric, Scope, raw};

/// Both are in the order of the header's constants, which start at 1 and at 0.
const TYPES: [Type; 7] = [
    Type::Float,
    Type::Counter,
    Type::Histogram,
    Type::Integer,
    Type::Bool,
    Type::Timestamp,
    Type::Text,
];
const SCOPES: [Scope; 3] = [Scope::Process, Scope::Unit, Scope::Job];

#[repr(C)]
pub struct Handle {
    id: u32,
}

/// # Safety
/// `text` is null, or points to a C string that outlives the result.
unsafe fn string<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() {
        return Cow::Borrowed("");
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy()
}

/// # Safety
/// Each pointer is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_declare(
    name: *const c_char,
    kind: c_int,
    description: *const c_char,
    unit: *const c_char,
    scope: c_int,
    step: f64,
) -> Handle {
    let (Some(&kind), Some(&scope)) =
        (TYPES.get((kind as usize).wrapping_sub(1)), SCOPES.get(scope as usize))
    else {
        return Handle { id: 0 };
    };
    // SAFETY: the caller's promise.
    let (name, description, unit) = unsafe { (string(name), string(description), string(unit)) };
    let metric = Metric::named(&name).description(&description).unit(&unit).scope(scope).step(step);
    Handle { id: raw::declare(&metric, kind) }
}

#[unsafe(no_mangle)]
pub extern "C" fn xjob_push(metric: Handle, value: f64) {
    raw::float(metric.id, value);
}

#[unsafe(no_mangle)]
pub extern "C" fn xjob_push_integer(metric: Handle, value: i64) {
    raw::integer(metric.id, value);
}

/// # Safety
/// `value` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_push_text(metric: Handle, value: *const c_char) {
    // SAFETY: the caller's promise.
    raw::text(metric.id, &unsafe { string(value) });
}

/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_region_begin(name: *const c_char) {
    // SAFETY: the caller's promise.
    raw::begin(raw::region(&unsafe { string(name) }));
}

#[unsafe(no_mangle)]
pub extern "C" fn xjob_region_end() {
    raw::end_innermost();
}

#[unsafe(no_mangle)]
pub extern "C" fn xjob_in_job() -> bool {
    sdk::in_job()
}

#[unsafe(no_mangle)]
pub extern "C" fn xjob_dropped() -> u64 {
    sdk::dropped()
}

/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_param(name: *const c_char, otherwise: f64) -> f64 {
    // SAFETY: the caller's promise.
    sdk::param(&unsafe { string(name) }).unwrap_or(otherwise)
}

/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_param_integer(name: *const c_char, otherwise: i64) -> i64 {
    // SAFETY: the caller's promise.
    sdk::param(&unsafe { string(name) }).unwrap_or(otherwise)
}

/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_param_flag(name: *const c_char, otherwise: bool) -> bool {
    // SAFETY: the caller's promise.
    raw::param(&unsafe { string(name) }, raw::truth).unwrap_or(otherwise)
}

/// # Safety
/// `to` has room for `size` bytes, and that is not 0.
unsafe fn copy(text: &str, to: *mut c_char, size: usize) {
    let length = text.floor_char_boundary(size - 1);
    // SAFETY: the caller's promise.
    unsafe {
        to.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        to.add(length).write(0);
    }
}

/// # Safety
/// `name` is null or a C string, and `value` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_param_text(
    name: *const c_char,
    value: *mut c_char,
    size: usize,
) -> bool {
    let give = |text: &str| {
        if !value.is_null() && size > 0 {
            // SAFETY: the caller's promise.
            unsafe { copy(text, value, size) };
        }
        Some(())
    };
    // SAFETY: the caller's promise.
    raw::param(&unsafe { string(name) }, give).is_some()
}

#[repr(C)]
pub struct Change {
    name: [c_char; NAME_BYTES + 1],
    value: [c_char; TEXT_BYTES + 1],
    is_set: bool,
}

thread_local! {
    static CHANGES: RefCell<sdk::Changes> = RefCell::new(sdk::changes());
}

/// # Safety
/// `change` is null or has room for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xjob_next_change(change: *mut Change, timeout_s: f64) -> bool {
    let timeout = Duration::try_from_secs_f64(timeout_s).unwrap_or(Duration::MAX);
    let next = CHANGES.try_with(|changes| changes.borrow_mut().wait(timeout));
    let Ok(Some(next)) = next else { return false };
    if !change.is_null() {
        // SAFETY: the caller's promise.
        unsafe {
            copy(&next.name, (&raw mut (*change).name).cast(), NAME_BYTES + 1);
            let value = next.value.as_deref().unwrap_or_default();
            copy(value, (&raw mut (*change).value).cast(), TEXT_BYTES + 1);
            (*change).is_set = next.value.is_some();
        }
    }
    true
}
