//! The values of attributes, with references followed and `_PARAM_` replaced.

use std::ops::Range;

use xjob_expr::classad::{Expression, Token, Value, first_token};
use xjob_schemas::Attributes;

use super::Ledger;
use super::syntax::{Ad, Entry, Kind, Node};
use crate::batch::{Slip, count};
use crate::document::quoted;

pub(super) const PARAMETER: &str = "_PARAM_";
const DEEPEST: usize = 64;

pub(super) type Lexeme = (Token, Range<usize>);

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub own: &'a Ad,
    pub root: &'a Ad,
    pub parameter: Option<&'a str>,
    pub ledger: &'a Ledger,
    /// Of lists and references.
    depth: usize,
}

/// What a reference leads to, and how many tokens it has.
pub(super) struct Found<'a> {
    pub scope: Scope<'a>,
    pub node: &'a Node,
    pub length: usize,
    /// The DAG's node, if it is in that one's output sandbox.
    maker: Option<&'a str>,
}

pub(super) fn lexemes(at: usize, leaf: &str) -> Result<Vec<Lexeme>, Slip> {
    let (mut lexemes, mut rest) = (Vec::new(), leaf);
    while !rest.is_empty() {
        let start = leaf.len() - rest.len();
        let (token, length) = first_token(rest).map_err(|cause| (at + start, cause.into()))?;
        lexemes.push((token, start..start + length));
        rest = rest[length..].trim_start();
    }
    Ok(lexemes)
}

/// A leaf that is only quotations, or else as it is written.
pub(super) fn word(leaf: &str) -> String {
    let lexemes = lexemes(0, leaf).ok();
    lexemes.as_deref().and_then(literal).unwrap_or_else(|| leaf.into())
}

fn literal(lexemes: &[Lexeme]) -> Option<String> {
    let texts = lexemes
        .iter()
        .map(|(token, _)| if let Token::Text(text) = token { Some(&**text) } else { None });
    texts.collect()
}

impl Entry {
    pub(super) fn expected(&self, what: &str) -> Slip {
        let given = match &self.value.kind {
            Kind::Leaf(leaf) => format!(", not {}", quoted(&word(leaf))),
            _ => String::new(),
        };
        (self.value.at, format!("{} needs {what}{given}", self.name))
    }
}

impl<'a> Scope<'a> {
    pub(super) fn new(root: &'a Ad, parameter: Option<&'a str>, ledger: &'a Ledger) -> Self {
        Self { own: root, root, parameter, ledger, depth: 0 }
    }

    pub(super) fn within(self, own: &'a Ad) -> Self {
        Self { own, ..self }
    }

    pub(super) fn is_root(self) -> bool {
        std::ptr::eq(self.own, self.root)
    }

    /// The scope that has it: this one, or else that of the whole file.
    pub(super) fn holder(self, name: &str) -> Self {
        let outer = self.root.get(name).filter(|_| self.own.position(name).is_none());
        if outer.is_some() { self.within(self.root) } else { self }
    }

    pub(super) fn deeper(self, node: &Node) -> Result<Self, Slip> {
        let bytes = if let Kind::Leaf(leaf) = &node.kind { leaf.len() } else { 0 };
        self.ledger.spend(node.at, bytes + 32)?;
        if self.depth == DEEPEST {
            return Err((node.at, "this refers to itself, or through 64 others".into()));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    pub(super) fn filled(self, at: usize, text: &str) -> Result<String, Slip> {
        let Some(value) = self.parameter else { return Ok(text.into()) };
        self.ledger.spend(at, text.matches(PARAMETER).count() * value.len())?;
        Ok(text.replace(PARAMETER, value))
    }

    /// Such as `Name`, `root.InputSandbox[0]` or `root.nodes.a.description.OutputSandbox`.
    pub(super) fn follow(self, lexemes: &[Lexeme]) -> Option<Found<'a>> {
        let (mut scope, mut rest) = match lexemes {
            [(Token::Name(first), _), (Token::Symbol("."), _), rest @ ..] => {
                match &*first.to_lowercase() {
                    "root" | "toplevel" | "parent" => (self.within(self.root), rest),
                    "self" | "my" => (self, rest),
                    _ => (self, lexemes),
                }
            }
            _ => (self, lexemes),
        };
        let [(Token::Name(name), _), ..] = rest else { return None };
        scope = scope.holder(name);
        let mut path = vec![scope.own.get(name)?];
        let mut node = &path[0].value;
        rest = &rest[1..];
        loop {
            match (&node.kind, rest) {
                (Kind::Ad(ad), [(Token::Symbol("."), _), (Token::Name(name), _), after @ ..]) => {
                    let entry = ad.get(name)?;
                    path.push(entry);
                    (scope, node, rest) = (scope.within(ad), &entry.value, after);
                }
                (
                    kind,
                    [
                        (Token::Symbol("["), _),
                        (Token::Integer(index), _),
                        (Token::Symbol("]"), _),
                        after @ ..,
                    ],
                ) => {
                    match kind {
                        Kind::List(items) => node = items.get(usize::try_from(*index).ok()?)?,
                        Kind::Leaf(leaf) if *index == 0 && leaf.starts_with('"') => {}
                        _ => break,
                    }
                    rest = after;
                }
                _ => break,
            }
        }
        let is_output = path.len() == 4 && path[3].name.eq_ignore_ascii_case("OutputSandbox");
        let maker = is_output.then(|| &*path[1].name);
        Some(Found { scope, node, length: lexemes.len() - rest.len(), maker })
    }

    fn gather(self, node: &Node, texts: &mut Vec<String>) -> Result<(), Slip> {
        let scope = self.deeper(node)?;
        let leaf = match &node.kind {
            Kind::Leaf(leaf) => leaf,
            Kind::List(items) => {
                return items.iter().try_for_each(|item| scope.gather(item, texts));
            }
            Kind::Ad(_) => return Err((node.at, "expected a string, not an ad".into())),
        };
        let lexemes = match lexemes(node.at, leaf) {
            Err(slip) if leaf.contains('"') => return Err(slip),
            lexemes => lexemes.unwrap_or_default(),
        };
        let found = scope
            .follow(&lexemes)
            .filter(|found| found.length == lexemes.len() && !std::ptr::eq(found.node, node));
        let text = match (&lexemes[..], literal(&lexemes), found) {
            ([_, ..], Some(text), _) => text,
            ([(Token::Name(text), _)], ..) if leaf.starts_with('\'') => text.clone(),
            (_, _, Some(found)) => {
                let known = texts.len();
                found.scope.gather(found.node, texts)?;
                if let Some(maker) = found.maker {
                    self.ledger.spend(node.at, maker.len() * (texts.len() - known))?;
                    texts[known..]
                        .iter_mut()
                        .for_each(|file| *file = format!("job:{maker}/{file}"));
                }
                return Ok(());
            }
            ([(Token::Name(first), _), (Token::Symbol("."), _), ..], ..)
                if first.eq_ignore_ascii_case("root") =>
            {
                return Err((node.at, format!("{} names nothing in this file", quoted(leaf))));
            }
            ([(Token::Name(_), _), (Token::Symbol("("), _), ..], ..) => {
                return scope.compute(node, texts);
            }
            _ if leaf.contains('"') => return scope.compute(node, texts),
            _ => leaf.clone(),
        };
        texts.push(scope.filled(node.at, &text)?);
        Ok(())
    }

    fn compute(self, node: &Node, texts: &mut Vec<String>) -> Result<(), Slip> {
        let expression = self.expression(node)?.parse::<Expression>();
        let (nothing, mut steps) = (Attributes::default(), 0);
        let value =
            expression.map_or(Value::Error, |it| it.evaluate(&nothing, &nothing, &mut steps));
        let values = if let Value::List(values) = value { values } else { vec![value] };
        self.ledger.spend(node.at, steps as usize)?;
        for value in values {
            let text = match value {
                Value::Text(text) => text,
                Value::Undefined | Value::Error => {
                    return Err((
                        node.at,
                        format!("this expression gives {value}; is a quote or a comma missing?"),
                    ));
                }
                value => value.to_string(),
            };
            self.ledger.spend(node.at, text.len())?;
            texts.push(text);
        }
        Ok(())
    }

    /// One string stands for a list, lists are flattened, and empty strings are left out.
    pub(super) fn texts(self, name: &str) -> Result<Vec<String>, Slip> {
        let mut texts = Vec::new();
        self.own.get(name).map_or(Ok(()), |entry| self.gather(&entry.value, &mut texts))?;
        texts.retain(|text| !text.is_empty());
        Ok(texts)
    }

    pub(super) fn text(self, name: &str) -> Result<Option<String>, Slip> {
        let mut texts = self.texts(name)?;
        if texts.len() > 1 { Err(self.expected(name, "one string")) } else { Ok(texts.pop()) }
    }

    /// DIRAC quotes its numbers, and a ClassAd may work them out.
    pub(super) fn integer(self, name: &str) -> Result<Option<i64>, Slip> {
        let (Some(text), Some(entry)) = (self.text(name)?, self.own.get(name)) else {
            return Ok(None);
        };
        let computed = || {
            let mut texts = Vec::new();
            self.compute(&entry.value, &mut texts).ok()?;
            texts.pop()?.trim_end_matches(".0").parse().ok()
        };
        let integer = text.trim().parse().ok().or_else(computed);
        integer.map(Some).ok_or_else(|| entry.expected("a whole number"))
    }

    pub(super) fn count(self, name: &str) -> Result<Option<u64>, Slip> {
        let wrong = || self.expected(name, "a number from 1 to 1,000,000");
        self.integer(name)?.map(|number| count(&number.to_string()).ok_or_else(wrong)).transpose()
    }

    pub(super) fn is_true(self, name: &str) -> Result<bool, Slip> {
        let truth = self.text(name)?.map_or(Ok(false), |text| text.to_lowercase().parse());
        truth.map_err(|_| self.expected(name, "true or false"))
    }

    /// Of the attribute, or else of the ad.
    pub(super) fn at(self, name: &str) -> usize {
        self.own.position(name).map_or(self.own.at, |position| self.own.entries[position].at)
    }

    pub(super) fn expected(self, name: &str, what: &str) -> Slip {
        let missing = || (self.own.at, format!("{name} is missing; it needs {what}"));
        self.own.get(name).map_or_else(missing, |entry| entry.expected(what))
    }

    pub(super) fn warn(self, name: &str, what: &str) {
        self.ledger.warn(self.at(name), &format!("{name} {what}"));
    }
}
