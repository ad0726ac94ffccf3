//! ClassAd expressions, as HTCondor evaluates them.

use crate::Ad;

#[derive(Clone, Debug)]
pub struct Expression(String);

/// Shown as one line, with the line and the column.
pub type SyntaxError = String;

impl std::str::FromStr for Expression {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        Ok(Self(text.into()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Undefined,
}

impl Value {
    /// As a requirement.
    pub fn is_true(&self) -> bool {
        false
    }

    /// As a rank: 1 or 0 for a boolean, and `None` for what is no number.
    pub fn number(&self) -> Option<f64> {
        None
    }
}

/// As it would be written.
impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("undefined")
    }
}

impl Expression {
    /// `steps` grows by the work that it took.
    pub fn evaluate(&self, _job: &dyn Ad, _node: &dyn Ad, _steps: &mut u64) -> Value {
        Value::Undefined
    }

    /// The operands of its outermost `&&`s, each with its text as typed.
    pub fn clauses(&self) -> Vec<(String, Self)> {
        vec![(self.0.clone(), self.clone())]
    }

    /// The attributes that it may read of a node, as typed.
    pub fn attributes(&self) -> Vec<String> {
        Vec::new()
    }
}
