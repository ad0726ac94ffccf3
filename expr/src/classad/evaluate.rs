//! Walks a tree, within a budget.
//!
//! A value is paid for by its size when it is made or read, and is used once. So only work that is
//! more than linear in its operands needs a charge of its own.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use xjob_schemas::Attribute;

use super::functions::{Call, Function, Pattern};
use super::operators::{binary, logic, spreading, unary};
use super::tree::{Binary, Link, Tree, Whose};
use super::value::{Datum, Lack, Scope, Value};
use crate::Ad;

const MOST_STEPS: u64 = 50_000;
const MOST_TEXT_BYTES: usize = 64 << 10;
const BYTES_PER_STEP: usize = 16;
/// Each of the parser's levels is at most three of the tree's. Only references within nested ads
/// can go deeper.
const DEEPEST: usize = 3 * super::parse::DEEPEST;

/// Once it has run out, the whole expression is `error`, whatever tests for that within it.
#[derive(Default)]
pub(super) struct Budget {
    spent: Cell<u64>,
    overrun: Cell<bool>,
}

impl Budget {
    fn require(&self, within: bool) -> Result<(), Lack> {
        self.overrun.set(self.overrun.get() || !within);
        if self.overrun.get() { Err(Lack::Error) } else { Ok(()) }
    }

    /// Before the work, which is not counted if it is refused.
    pub(super) fn spend(&self, steps: usize) -> Result<(), Lack> {
        let spent = self.spent.get().saturating_add(steps as u64);
        self.require(spent <= MOST_STEPS).map(|()| self.spent.set(spent))
    }

    pub(super) fn append(&self, text: &mut String, more: &str) -> Result<(), Lack> {
        self.require(text.len() + more.len() <= MOST_TEXT_BYTES)?;
        self.spend(2 + more.len() / BYTES_PER_STEP).map(|()| text.push_str(more))
    }
}

fn weight(attribute: &Attribute) -> usize {
    match attribute {
        Attribute::Text(text) => text.len() / BYTES_PER_STEP,
        Attribute::List(items) => items.iter().map(|item| 1 + weight(item)).sum(),
        _ => 0,
    }
}

pub(super) fn evaluate(tree: &Tree, job: &dyn Ad, node: &dyn Ad, steps: &mut u64) -> Value {
    let (budget, depth, reading) = Default::default();
    let evaluation = Evaluation { job, node, budget, depth, reading };
    let value = evaluation.finish(evaluation.value(tree, None));
    *steps += evaluation.budget.spent.get();
    if evaluation.budget.overrun.get() { Value::Error } else { value }
}

type Within<'s, 'a> = Option<&'s Rc<Scope<'a>>>;

struct Evaluation<'a> {
    job: &'a dyn Ad,
    node: &'a dyn Ad,
    budget: Budget,
    depth: Cell<usize>,
    /// The fields being evaluated, by which a circle is known.
    reading: RefCell<Vec<&'a Tree>>,
}

impl<'a> Evaluation<'a> {
    fn enters(&self) -> bool {
        let enters =
            self.budget.require(self.depth.get() < DEEPEST).and(self.budget.spend(1)).is_ok();
        self.depth.set(self.depth.get() + usize::from(enters));
        enters
    }

    fn leave(&self) {
        self.depth.set(self.depth.get() - 1);
    }

    fn value(&self, tree: &'a Tree, scope: Within<'_, 'a>) -> Datum<'a> {
        if !self.enters() {
            return Datum::Error;
        }
        let value = match tree {
            Tree::Undefined => Datum::Undefined,
            Tree::Error => Datum::Error,
            Tree::Literal(literal) => self.load(Some(Cow::Borrowed(literal))),
            Tree::Reference(whose, name) => self.reference(*whose, &name.lower, scope),
            Tree::List(items) => self.values(items, scope).into_iter().collect(),
            Tree::Ad(fields) => Datum::Ad(Rc::new(Scope { fields, outer: scope.cloned() })),
            Tree::Unary(operator, operand) => unary(*operator, &self.value(operand, scope)),
            Tree::Chain(first, links) => {
                let mut value = self.value(first, scope);
                for link in links {
                    value = self.link(value, link, scope);
                }
                value
            }
            Tree::Choice(parts) => match self.value(&parts[0], scope).truth() {
                Ok(truth) => self.value(&parts[if truth { 1 } else { 2 }], scope),
                Err(lack) => lack.into(),
            },
            Tree::Call(function, arguments, pattern) => {
                self.call(function, arguments, pattern.as_deref(), scope)
            }
        };
        self.leave();
        value
    }

    fn values(&self, trees: &'a [Tree], scope: Within<'_, 'a>) -> Vec<Datum<'a>> {
        let mut values = Vec::with_capacity(trees.len());
        for tree in trees {
            values.push(self.value(tree, scope));
        }
        values
    }

    fn load(&self, attribute: Option<Cow<'a, Attribute>>) -> Datum<'a> {
        match attribute {
            None => Datum::Undefined,
            Some(attribute) if self.budget.spend(weight(&attribute)).is_err() => Datum::Error,
            Some(Cow::Borrowed(attribute)) => attribute.into(),
            Some(Cow::Owned(attribute)) => attribute.into(),
        }
    }

    fn reference(&self, whose: Whose, name: &str, scope: Within<'_, 'a>) -> Datum<'a> {
        let scope = match (whose, scope) {
            (Whose::Node, _) => return self.load(self.node.get(name)),
            (Whose::Job, _) => return self.load(self.job.get(name)),
            (Whose::Parent, None) => return Datum::Undefined,
            (Whose::Parent, Some(scope)) => scope.outer.as_ref(),
            (Whose::Nearest, scope) => scope,
        };
        match self.nearest_field(scope, name) {
            Some(value) => value,
            None => self.load(self.node.get(name).or_else(|| self.job.get(name))),
        }
    }

    fn nearest_field(&self, mut scope: Within<'_, 'a>, name: &str) -> Option<Datum<'a>> {
        loop {
            if let Some(value) = self.field(scope?, name) {
                return Some(value);
            }
            scope = scope?.outer.as_ref();
        }
    }

    fn field(&self, scope: &Rc<Scope<'a>>, name: &str) -> Option<Datum<'a>> {
        if self.budget.spend(1 + scope.fields.len() / 4).is_err() {
            return Some(Datum::Error);
        }
        let (_, tree) =
            scope.fields.iter().find(|(own, _)| own.lower.eq_ignore_ascii_case(name))?;
        if self.reading.borrow().iter().any(|&other| std::ptr::eq(other, tree)) {
            return Some(Datum::Undefined);
        }
        self.reading.borrow_mut().push(tree);
        let value = self.value(tree, Some(scope));
        self.reading.borrow_mut().pop();
        Some(value)
    }

    fn link(&self, left: Datum<'a>, link: &'a Link, scope: Within<'_, 'a>) -> Datum<'a> {
        let right = || self.value(&link.operand, scope);
        match link.operator {
            _ if self.budget.spend(1).is_err() => Datum::Error,
            Binary::Or | Binary::And => {
                logic(link.operator == Binary::Or, &left, || right().truth())
            }
            Binary::Elvis if left.is_undefined() => right(),
            Binary::Elvis => left,
            Binary::Subscript => self.subscript(&left, &right()),
            Binary::Select => self.select(&left, right().text().unwrap_or_default()),
            operator => binary(operator, &left, &right()),
        }
    }

    fn subscript(&self, whole: &Datum<'a>, index: &Datum) -> Datum<'a> {
        match (whole, index) {
            (Datum::List(list), &Datum::Integer(index)) => usize::try_from(index)
                .ok()
                .and_then(|index| list.get(index))
                .unwrap_or(Datum::Error),
            (Datum::Ad(scope), Datum::Text(name)) => self.field(scope, name).unwrap_or_default(),
            _ => spreading(whole, index).unwrap_or(Lack::Error).into(),
        }
    }

    fn select(&self, whole: &Datum<'a>, name: &str) -> Datum<'a> {
        if !self.enters() {
            return Datum::Error;
        }
        let value = match whole {
            Datum::Ad(scope) => match self.nearest_field(Some(scope), name) {
                Some(value) => value,
                None => self.load(self.job.get(name)),
            },
            Datum::List(list) => {
                let mut values = Vec::new();
                for item in list.iter() {
                    values.push(self.select(&item, name));
                }
                values.into_iter().collect()
            }
            _ => whole.lack().into(),
        };
        self.leave();
        value
    }

    fn call(
        &self,
        function: &Function,
        trees: &'a [Tree],
        pattern: Option<&Pattern>,
        scope: Within<'_, 'a>,
    ) -> Datum<'a> {
        let apply = |arguments: &[Datum<'a>]| {
            function.apply(&Call { arguments, pattern, budget: &self.budget })
        };
        match trees {
            [only] => apply(&[self.value(only, scope)]),
            [first, second] => apply(&[self.value(first, scope), self.value(second, scope)]),
            _ => apply(&self.values(trees, scope)),
        }
    }

    fn finish(&self, datum: Datum<'a>) -> Value {
        match datum {
            Datum::Undefined => Value::Undefined,
            Datum::Error => Value::Error,
            Datum::Bool(truth) => Value::Bool(truth),
            Datum::Integer(integer) => Value::Integer(integer),
            Datum::Real(real) => Value::Real(real),
            Datum::Text(text) => Value::Text(text.into_owned()),
            Datum::List(_) | Datum::Ad(_) if !self.enters() => Value::Error,
            Datum::List(list) => {
                let mut items = Vec::new();
                for item in list.iter() {
                    items.push(self.finish(item));
                }
                self.leave();
                Value::List(items)
            }
            Datum::Ad(scope) => {
                let mut fields = Vec::new();
                for (name, _) in scope.fields {
                    let value = self.field(&scope, &name.lower).unwrap_or_default();
                    fields.push((name.typed.clone(), self.finish(value)));
                }
                self.leave();
                Value::Ad(fields)
            }
        }
    }
}
