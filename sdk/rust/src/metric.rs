//! Declaring metrics, and a handle for each type.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::raw;
use crate::wire::Type;

/// What a metric's values belong to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Each process has a value of its own.
    #[default]
    Process,
    Unit,
    Job,
}

/// A metric's description, which ends by choosing its type. Declaring it again gives the same metric.
#[derive(Clone, Debug)]
#[must_use]
pub struct Metric<'a> {
    pub(crate) name: &'a str,
    pub(crate) description: &'a str,
    pub(crate) unit: &'a str,
    pub(crate) scope: Scope,
    pub(crate) step: f64,
}

impl<'a> Metric<'a> {
    /// A name has up to 128 bytes of letters, digits and `_ . - / :`, and starts with a letter or `_`.
    pub fn named(name: &'a str) -> Self {
        Self { name, description: "", unit: "", scope: Scope::Process, step: 0.0 }
    }

    pub fn description(self, description: &'a str) -> Self {
        Self { description, ..self }
    }

    pub fn unit(self, unit: &'a str) -> Self {
        Self { unit, ..self }
    }

    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Stores a value only when it has moved by this much. Rules still see every one.
    pub fn step(self, step: f64) -> Self {
        Self { step, ..self }
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $handle:ident $declare:ident $kind:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $handle(u32);

        impl Metric<'_> {
            $(#[$doc])*
            pub fn $declare(self) -> $handle {
                $handle(raw::declare(&self, Type::$kind))
            }
        }
    )*};
}

handles! {
    /// A floating-point number. NaN and infinities are refused and counted.
    Gauge gauge Float;
    /// A whole number.
    Integer integer Integer;
    /// True or false.
    Flag flag Bool;
    /// A moment.
    Timestamp timestamp Timestamp;
    /// Text, which is cut at 1,024 bytes.
    Text text Text;
    /// A sum that only grows.
    Counter counter Counter;
    /// A distribution of numbers that are not negative.
    Histogram histogram Histogram;
}

impl Gauge {
    #[inline]
    pub fn set(self, value: f64) {
        raw::float(self.0, value);
    }
}

impl Integer {
    #[inline]
    pub fn set(self, value: i64) {
        raw::integer(self.0, value);
    }
}

impl Flag {
    #[inline]
    pub fn set(self, value: bool) {
        raw::integer(self.0, value.into());
    }
}

impl Timestamp {
    pub fn set(self, value: SystemTime) {
        let nanos = value.duration_since(UNIX_EPOCH).map_or_else(
            |early| -(early.duration().as_nanos() as i128),
            |since| since.as_nanos() as i128,
        );
        raw::integer(self.0, nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
    }
}

impl Text {
    pub fn set(self, value: &str) {
        raw::text(self.0, value);
    }
}

impl Counter {
    #[inline]
    pub fn add(self, amount: u64) {
        raw::float(self.0, amount as f64);
    }
}

impl Histogram {
    #[inline]
    pub fn record(self, value: f64) {
        raw::float(self.0, value);
    }
}
