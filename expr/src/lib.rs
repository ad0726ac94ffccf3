//! Internal to xjob: the language of rules, and of sizes and durations as people type them.
//!
//! It does not know where values come from.

mod ad;
pub mod classad;
pub mod lua;
mod parse;
pub mod quantity;

use std::cmp::Ordering;

use xjob_schemas::{Nanos, Value, stable_hash};

pub use ad::Ad;
pub use parse::{NAME_RULE, RuleError, is_metric_name, signal};

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The same wherever the same text is added.
    pub id: String,
    /// As typed, but without the secret parts of a webhook's address.
    pub text: String,
    pub metric: String,
    pub function: Function,
    pub(crate) comparison: Comparison,
    pub threshold: Threshold,
    /// How long the comparison must hold.
    pub lasting: Nanos,
    pub action: Option<Action>,
}

/// What is made of the metric before it is compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Value,
    /// Change per second, over this long.
    Rate(Nanos),
    Percentile(f64),
    /// Seconds since its last value.
    Stale,
    /// How full its fullest buffer is, from 0 to 1.
    Buffer,
    /// The rule is about no one metric, and its threshold is code.
    Lua,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Greater,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Threshold {
    Number(f64),
    /// Written as a percentage.
    Fraction(f64),
    Text(String),
    /// The chunk of a [`lua::Condition`], which decides in place of a comparison.
    Lua(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Signal { signal: i32, all: bool },
    Cancel,
    Exec(Vec<String>),
    Webhook(String),
}

impl Rule {
    /// A number is never equal to a text, nor less, nor greater.
    pub fn holds(&self, value: &Value) -> bool {
        let order = match (value, &self.threshold) {
            (Value::Text(value), Threshold::Text(threshold)) => Some(value.cmp(threshold)),
            (_, Threshold::Number(threshold) | Threshold::Fraction(threshold)) => {
                value.number().and_then(|value| value.partial_cmp(threshold))
            }
            _ => None,
        };
        match self.comparison {
            Comparison::Less => order.is_some_and(Ordering::is_lt),
            Comparison::AtMost => order.is_some_and(Ordering::is_le),
            Comparison::Equal => order.is_some_and(Ordering::is_eq),
            Comparison::Unequal => !order.is_some_and(Ordering::is_eq),
            Comparison::AtLeast => order.is_some_and(Ordering::is_ge),
            Comparison::Greater => order.is_some_and(Ordering::is_gt),
        }
    }
}

fn id_of(text: &str) -> String {
    format!("{:08x}", stable_hash(&[text]) as u32)
}
