//! The functions of `include/xjob.h`, which documents them.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};

use sdk::wire::Type;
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
