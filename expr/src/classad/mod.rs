//! ClassAd expressions, as HTCondor evaluates them. docs/expressions.md lists the differences.

mod evaluate;
mod functions;
mod lex;
mod operators;
mod parse;
mod tree;
mod value;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::Ad;
pub use lex::{Token, first_token};
use tree::{Binary, Tree};
pub use value::Value;

#[derive(Clone, Debug)]
pub struct Expression {
    tree: Arc<Tree>,
    source: Arc<str>,
    /// A clause shares the source of the whole.
    span: Range<usize>,
    mistake: Option<SyntaxError>,
}

/// Shown as one line, with the line and the column.
#[derive(Clone, Debug, PartialEq)]
pub struct SyntaxError {
    /// In bytes.
    pub at: usize,
    pub cause: String,
    place: String,
}

impl SyntaxError {
    fn new(source: &str, at: usize, what: impl fmt::Display) -> Self {
        const SHOWN: usize = 24;
        let (before, after) = source.split_at(at);
        let line = before.matches('\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
        let column = before.chars().count() + 1;
        let plain = |c: char| if c.is_control() { ' ' } else { c };
        let before: String = before.chars().skip(column.saturating_sub(SHOWN)).map(plain).collect();
        let after = after.lines().next().unwrap_or_default();
        let after: String = after.chars().take(SHOWN).map(plain).collect();
        let place = format!("line {line}, column {column}: {before}[here]{after}");
        Self { at, cause: what.to_string(), place }
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.cause, self.place)
    }
}

impl std::error::Error for SyntaxError {}

impl std::str::FromStr for Expression {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let (tree, mistake) = parse::parse(text)?;
        Ok(Self { tree: Arc::new(tree), source: text.into(), span: 0..text.len(), mistake })
    }
}

impl Expression {
    /// Finds a call that can only give `error`: of an unknown function, with the wrong number of
    /// arguments, or with a bad pattern.
    pub fn check(&self) -> Result<(), SyntaxError> {
        self.mistake.clone().map_or(Ok(()), Err)
    }

    /// `steps` grows by the work that it took: about one for each 20 ns.
    pub fn evaluate(&self, job: &dyn Ad, node: &dyn Ad, steps: &mut u64) -> Value {
        evaluate::evaluate(&self.tree, job, node, steps)
    }

    /// The operands of its outermost `&&`s, each with its text as typed.
    pub fn clauses(&self) -> Vec<(String, Self)> {
        let mut clauses = Vec::new();
        self.split(&self.tree, self.span.clone(), &mut clauses);
        clauses
    }

    fn split(&self, tree: &Tree, span: Range<usize>, clauses: &mut Vec<(String, Self)>) {
        if let Tree::Chain(first, links) = tree {
            let last_other = links.iter().rposition(|link| link.operator != Binary::And);
            let (head, ands) = links.split_at(last_other.map_or(0, |at| at + 1));
            if let Some(and) = ands.first() {
                match head {
                    [] => self.split(first, and.left.clone(), clauses),
                    _ => {
                        let head = Tree::Chain(first.clone(), head.to_vec());
                        self.split(&head, and.left.clone(), clauses);
                    }
                }
                return ands
                    .iter()
                    .for_each(|and| self.split(&and.operand, and.right.clone(), clauses));
            }
        }
        let text = self.source[span.clone()].trim().to_owned();
        let (tree, source) = (Arc::new(tree.clone()), self.source.clone());
        clauses.push((text, Self { tree, source, span, mistake: None }));
    }

    /// The attributes that it may read of a node, as typed.
    pub fn attributes(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.tree.node_attributes(&mut names);
        names
    }
}
