//! Values: the result of an expression, and the borrowed kind that evaluation works on.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::rc::Rc;

use xjob_schemas::Attribute;

use super::tree::{Name, Tree};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Undefined,
    Error,
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    List(Vec<Value>),
    Ad(Vec<(String, Value)>),
}

impl Value {
    /// As a requirement: true, or a number other than 0.
    pub fn is_true(&self) -> bool {
        self.number().is_some_and(|number| number != 0.0)
    }

    /// As a rank: 1 or 0 for a boolean, and `None` for what is no number.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Bool(truth) => Some(truth.into()),
            Self::Integer(integer) => Some(integer as f64),
            Self::Real(real) if !real.is_nan() => Some(real),
            _ => None,
        }
    }
}

/// As it would be written.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Undefined => f.write_str("undefined"),
            Self::Error => f.write_str("error"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Real(real) if real.is_finite() => write!(f, "{real:?}"),
            Self::Real(real) => f.write_str(&real_text(*real)),
            Self::Text(text) => quote(f, text),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(f, "{{{}}}", items.join(", "))
            }
            Self::Ad(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|(name, value)| format!("{name} = {value}")).collect();
                write!(f, "[{}]", fields.join("; "))
            }
        }
    }
}

fn quote(out: &mut impl Write, text: &str) -> fmt::Result {
    out.write_char('"')?;
    for c in text.chars() {
        match c {
            '"' | '\\' => write!(out, "\\{c}")?,
            '\x07'..='\r' => write!(out, "\\{}", char::from(b"abtnvfr"[c as usize - 7]))?,
            _ if c.is_ascii_control() => write!(out, "\\{:03o}", c as u32)?,
            _ => out.write_char(c)?,
        }
    }
    out.write_char('"')
}

/// What HTCondor makes of a real where a string is wanted.
fn real_text(real: f64) -> String {
    match format!("{real:.15E}").split_once('E') {
        _ if real == 0.0 => format!("{real:?}"),
        Some((digits, power)) => format!("{digits}E{:+03}", power.parse::<i32>().unwrap_or(0)),
        None => format!("real(\"{}\")", real.to_string().replace("inf", "INF")),
    }
}

#[derive(Clone, Default)]
pub(super) enum Datum<'a> {
    #[default]
    Undefined,
    Error,
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    List(List<'a>),
    Ad(Rc<Scope<'a>>),
}

#[derive(Clone)]
pub(super) enum List<'a> {
    Stored(&'a [Attribute]),
    Made(Rc<[Datum<'a>]>),
}

/// A nested ad. Its fields are evaluated when they are read.
pub(super) struct Scope<'a> {
    pub fields: &'a [(Name, Tree)],
    pub outer: Option<Rc<Scope<'a>>>,
}

impl<'a> List<'a> {
    pub(super) fn get(&self, index: usize) -> Option<Datum<'a>> {
        match self {
            Self::Stored(items) => items.get(index).map(Datum::from),
            Self::Made(items) => items.get(index).cloned(),
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Stored(items) => items.len(),
            Self::Made(items) => items.len(),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Datum<'a>> {
        (0..).map_while(|index| self.get(index))
    }
}

impl<'a> From<&'a Attribute> for Datum<'a> {
    fn from(attribute: &'a Attribute) -> Self {
        match attribute {
            Attribute::Bool(truth) => Self::Bool(*truth),
            Attribute::Integer(integer) => Self::Integer(*integer),
            Attribute::Real(real) => Self::Real(*real),
            Attribute::Text(text) => Self::Text(Cow::Borrowed(text)),
            Attribute::List(items) => Self::List(List::Stored(items)),
        }
    }
}

impl From<Attribute> for Datum<'_> {
    fn from(attribute: Attribute) -> Self {
        match attribute {
            Attribute::Bool(truth) => Self::Bool(truth),
            Attribute::Integer(integer) => Self::Integer(integer),
            Attribute::Real(real) => Self::Real(real),
            Attribute::Text(text) => Self::Text(Cow::Owned(text)),
            Attribute::List(items) => items.into_iter().map(Self::from).collect(),
        }
    }
}

impl FromIterator<Self> for Datum<'_> {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::List(List::Made(items.into_iter().collect()))
    }
}

/// What an operation gives in place of a value.
#[derive(Clone, Copy)]
pub(super) enum Lack {
    Undefined,
    Error,
}

impl From<Lack> for Datum<'_> {
    fn from(lack: Lack) -> Self {
        match lack {
            Lack::Undefined => Self::Undefined,
            Lack::Error => Self::Error,
        }
    }
}

impl Datum<'_> {
    pub(super) fn is_undefined(&self) -> bool {
        matches!(self, Self::Undefined)
    }

    /// What comes of using it where another type is wanted.
    pub(super) fn lack(&self) -> Lack {
        if self.is_undefined() { Lack::Undefined } else { Lack::Error }
    }

    pub(super) fn integer(&self) -> Option<i64> {
        match *self {
            Self::Bool(truth) => Some(truth.into()),
            Self::Integer(integer) => Some(integer),
            _ => None,
        }
    }

    pub(super) fn real(&self) -> Option<f64> {
        match *self {
            Self::Real(real) => Some(real),
            _ => self.integer().map(|integer| integer as f64),
        }
    }

    pub(super) fn truth(&self) -> Result<bool, Lack> {
        match *self {
            Self::Bool(truth) => Ok(truth),
            _ => self.real().map(|real| real != 0.0).ok_or(self.lack()),
        }
    }

    pub(super) fn text(&self) -> Result<&str, Lack> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.lack()) }
    }

    /// As `string()` gives it.
    pub(super) fn to_text(&self) -> Result<Cow<'_, str>, Lack> {
        Ok(match self {
            Self::Undefined | Self::Error | Self::Ad(_) => return Err(self.lack()),
            Self::Bool(truth) => if *truth { "true" } else { "false" }.into(),
            Self::Integer(integer) => integer.to_string().into(),
            Self::Real(real) => real_text(*real).into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::List(list) => {
                let mut written = String::from("{ ");
                for (index, item) in list.iter().enumerate() {
                    written += if index > 0 { "," } else { "" };
                    match item {
                        Self::Undefined => written += "undefined",
                        Self::Error => written += "error",
                        Self::Text(text) => quote(&mut written, &text).map_err(|_| Lack::Error)?,
                        _ => written += &item.to_text()?,
                    }
                }
                (written + " }").into()
            }
        })
    }
}
