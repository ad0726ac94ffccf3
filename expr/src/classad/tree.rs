//! A parsed expression.

use std::ops::Range;
use std::sync::Arc;

use xjob_schemas::Attribute;

use super::functions::{Function, Pattern};

#[derive(Clone, Debug)]
pub(super) enum Tree {
    Undefined,
    Error,
    Literal(Attribute),
    Reference(Whose, Box<Name>),
    List(Vec<Tree>),
    /// No two fields have one name.
    Ad(Vec<(Name, Tree)>),
    Unary(Unary, Box<Tree>),
    /// Applied from left to right, so a long `a || b || …` is not a deep tree.
    Chain(Box<Tree>, Vec<Link>),
    /// The condition, then the two branches.
    Choice(Box<[Tree; 3]>),
    /// With the first argument compiled, if it is a literal pattern.
    Call(&'static Function, Vec<Tree>, Option<Arc<Pattern>>),
}

#[derive(Clone, Debug)]
pub(super) struct Name {
    pub typed: String,
    pub lower: String,
}

/// Where a name is looked up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Whose {
    /// The nested ads around it, then the node, then the job.
    Nearest,
    /// The same, without the innermost ad.
    Parent,
    Node,
    Job,
}

#[derive(Clone, Debug)]
pub(super) struct Link {
    pub operator: Binary,
    pub operand: Tree,
    /// Where the two operands are in the source.
    pub left: Range<usize>,
    pub right: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Unary {
    Plus,
    Minus,
    Not,
    Complement,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Binary {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    Unequal,
    Is,
    Isnt,
    Less,
    AtMost,
    AtLeast,
    Greater,
    ShiftLeft,
    ShiftRight,
    ShiftUnsigned,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Elvis,
    Subscript,
    /// Its operand is the name, as a literal.
    Select,
}

impl Binary {
    /// With its precedence.
    pub(super) fn infix(symbol: &str) -> Option<(Self, u8)> {
        Some(match symbol {
            "||" => (Self::Or, 1),
            "&&" => (Self::And, 2),
            "|" => (Self::BitOr, 3),
            "^" => (Self::BitXor, 4),
            "&" => (Self::BitAnd, 5),
            "==" => (Self::Equal, 6),
            "!=" => (Self::Unequal, 6),
            "=?=" | "is" => (Self::Is, 6),
            "=!=" | "isnt" => (Self::Isnt, 6),
            "<" => (Self::Less, 7),
            "<=" => (Self::AtMost, 7),
            ">=" => (Self::AtLeast, 7),
            ">" => (Self::Greater, 7),
            "<<" => (Self::ShiftLeft, 8),
            ">>" => (Self::ShiftRight, 8),
            ">>>" => (Self::ShiftUnsigned, 8),
            "+" => (Self::Add, 9),
            "-" => (Self::Subtract, 9),
            "*" => (Self::Multiply, 10),
            "/" => (Self::Divide, 10),
            "%" => (Self::Remainder, 10),
            _ => return None,
        })
    }
}

impl Tree {
    pub(super) fn node_attributes(&self, names: &mut Vec<String>) {
        let mut visit = |tree: &Self| tree.node_attributes(names);
        match self {
            Self::Undefined | Self::Error | Self::Literal(_) | Self::Reference(Whose::Job, _) => {}
            Self::Reference(_, name) => {
                if !names.iter().any(|known| known.eq_ignore_ascii_case(&name.typed)) {
                    names.push(name.typed.clone());
                }
            }
            Self::List(items) | Self::Call(_, items, _) => items.iter().for_each(visit),
            Self::Ad(fields) => fields.iter().for_each(|(_, field)| visit(field)),
            Self::Unary(_, operand) => visit(operand),
            Self::Chain(first, links) => {
                visit(first);
                links.iter().for_each(|link| visit(&link.operand));
            }
            Self::Choice(parts) => parts.iter().for_each(visit),
        }
    }
}
