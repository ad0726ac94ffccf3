//! Lua in a sandbox: administrators' scripts, users' rule conditions, and the console.
//!
//! Code reaches nothing but what it is handed, and every call ends within its limits.

mod condition;
mod console;
mod datum;
mod meter;
mod pattern;
mod sandbox;
mod script;
mod syntax;
#[cfg(test)]
mod tests;

pub use condition::{Condition, Verdict};
pub(crate) use condition::{check_condition, condition_length};
pub use console::Console;
pub use datum::Datum;
pub use meter::interruption;
pub use sandbox::Failure;
pub use script::{Derived, Policy, Sensor, try_out};
pub use syntax::{SOURCE_BYTES, SyntaxError, check};
