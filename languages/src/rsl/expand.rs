//! A tree in; out, the relations of each request, with their variables replaced.

use std::collections::HashMap;

use super::syntax::{Piece, Term, Tree};
use crate::batch::{Slip, hint};
use crate::document::{Warnings, quoted};

const MOST_BYTES: usize = 16 << 20;
/// What a value takes beside its text.
const OVERHEAD: usize = 8;

/// These stand for what is not known yet. No file holds a zero byte.
pub(super) const HOME: &str = "\0HOME\0";
pub(super) const SCRATCH: &str = "\0PWD\0";
pub(super) const SUBMITTER: &str = "\0\0";
const PREDEFINED: [(&str, &str); 4] = [
    ("HOME", HOME),
    ("LOGNAME", "\0{LOGNAME:-$(id -un)}\0"),
    ("SCRATCH_DIRECTORY", SCRATCH),
    ("GLOBUSRUN_GASS_URL", SUBMITTER),
];

#[derive(Clone)]
pub(super) enum Value {
    Text(String),
    List(Vec<Value>),
}

#[derive(Clone)]
pub(super) struct Relation<'a> {
    pub at: usize,
    pub typed: &'a str,
    /// In lower case, without underscores.
    pub name: String,
    pub operator: &'static str,
    pub values: Vec<Value>,
    /// In how many `+` it is.
    pub depth: usize,
}

pub(super) struct Request<'a> {
    pub at: usize,
    pub relations: Vec<Relation<'a>>,
}

pub(super) fn requests<'a>(
    tree: &Tree<'a>,
    warnings: &mut Warnings,
) -> Result<Vec<Request<'a>>, Slip> {
    let scopes = vec![PREDEFINED.map(|(name, value)| (name.into(), value.into())).into()];
    let mut expander =
        Expander { scopes, bytes: 0, warnings, relations: Vec::new(), requests: Vec::new() };
    expander.scope(tree, 0)?;
    Ok(expander.requests)
}

struct Expander<'a, 'w> {
    scopes: Vec<HashMap<String, String>>,
    bytes: usize,
    warnings: &'w mut Warnings,
    /// Of this scope and those around it.
    relations: Vec<Relation<'a>>,
    requests: Vec<Request<'a>>,
}

impl<'a> Expander<'a, '_> {
    fn spend(&mut self, at: usize, bytes: usize) -> Result<(), Slip> {
        self.bytes += bytes;
        let is_small = self.bytes <= MOST_BYTES;
        is_small.then_some(()).ok_or_else(|| (at, "the values would take more than 16 MiB".into()))
    }

    fn scope(&mut self, tree: &Tree<'a>, inherited_bytes: usize) -> Result<(), Slip> {
        let (&Tree::Group(_, at, _) | &Tree::Relation { at, .. }) = tree;
        let (outer, before, mut branches) = (self.relations.len(), self.bytes, Vec::new());
        self.scopes.push(HashMap::new());
        self.gather(tree, &mut branches)?;
        let bytes = inherited_bytes + self.bytes - before;
        if branches.is_empty() {
            self.spend(at, inherited_bytes)?;
            self.requests.push(Request { at, relations: self.relations.clone() });
        }
        branches.into_iter().try_for_each(|branch| self.scope(branch, bytes))?;
        self.relations.truncate(outer);
        self.scopes.pop();
        Ok(())
    }

    fn gather<'t>(
        &mut self,
        tree: &'t Tree<'a>,
        branches: &mut Vec<&'t Tree<'a>>,
    ) -> Result<(), Slip> {
        match tree {
            Tree::Group('+', _, members) => branches.extend(members),
            Tree::Group('|', at, members) if members.len() > 1 => {
                self.warnings.add(*at, "of these alternatives, only the first is taken");
                self.gather(&members[0], branches)?;
            }
            Tree::Group(_, _, members) => {
                members.iter().try_for_each(|member| self.gather(member, branches))?;
            }
            &Tree::Relation { at, name: typed, operator, ref terms } => {
                let name = typed.replace('_', "").to_lowercase();
                self.spend(at, name.len() + OVERHEAD)?;
                if name == "rslsubstitution" {
                    return terms.iter().try_for_each(|term| self.define(at, term));
                }
                let (values, depth) = (self.values(at, terms)?, self.scopes.len());
                self.relations.push(Relation { at, typed, name, operator, values, depth });
            }
        }
        Ok(())
    }

    fn define(&mut self, at: usize, term: &Term) -> Result<(), Slip> {
        let pair = if let Term::List(pair) = term { self.values(at, pair)? } else { Vec::new() };
        let Ok([Value::Text(name), Value::Text(value)]) = <[Value; 2]>::try_from(pair) else {
            return Err((at, "rsl_substitution needs pairs such as (NAME value)".into()));
        };
        self.scopes.last_mut().map(|scope| scope.insert(name, value));
        Ok(())
    }

    fn values(&mut self, at: usize, terms: &[Term]) -> Result<Vec<Value>, Slip> {
        self.spend(at, terms.len() * OVERHEAD)?;
        let value = |term: &Term| match term {
            Term::Joined(pieces) => self.joined(at, pieces).map(Value::Text),
            Term::List(terms) => self.values(at, terms).map(Value::List),
        };
        terms.iter().map(value).collect()
    }

    fn joined(&mut self, at: usize, pieces: &[Piece]) -> Result<String, Slip> {
        let mut joined = String::new();
        for piece in pieces {
            let text = match piece {
                Piece::Text(text) => text.clone(),
                Piece::Word(word) => (*word).into(),
                Piece::Variable { at, name, default } => {
                    match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
                        Some(value) => value.clone(),
                        None if default.is_empty() => {
                            let hint = hint(name, PREDEFINED.map(|(name, _)| name));
                            let what = format!(
                                "the variable {} is not defined, so it is empty{hint}",
                                quoted(name)
                            );
                            self.warnings.add(*at, what);
                            continue;
                        }
                        None => self.joined(*at, default)?,
                    }
                }
            };
            self.spend(at, text.len())?;
            joined += &text;
        }
        Ok(joined)
    }
}
