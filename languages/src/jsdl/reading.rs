//! Looks things up in a document, and remembers them, so that all the rest gets a warning.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::Fault;
use super::tree::{Node, Space};
use crate::document::{Warnings, quoted};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Ignored,
    Entered,
    Read,
}

pub(super) struct Reading {
    pub nodes: Vec<Node>,
    /// The texts that a sweep gives the job being read.
    pub swept: RefCell<HashMap<usize, String>>,
    pub warnings: RefCell<Warnings>,
    uses: Vec<Cell<Use>>,
}

/// An element or an attribute.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    reading: &'a Reading,
    pub id: usize,
}

impl Reading {
    pub(super) fn new(nodes: Vec<Node>) -> Self {
        let uses = vec![Cell::new(Use::Ignored); nodes.len()];
        Self { nodes, swept: RefCell::default(), warnings: RefCell::default(), uses }
    }

    pub(super) fn item(&self, id: usize) -> Item<'_> {
        Item { reading: self, id }
    }

    pub(super) fn warn_of_the_rest(&self) {
        for (id, node) in self.nodes.iter().enumerate().skip(1) {
            let is_reached = self.uses[node.parent].get() != Use::Ignored || node.parent == 0;
            let what = match self.uses[id].get() {
                Use::Ignored if node.space == Space::Schema || !is_reached => continue,
                Use::Ignored if node.is_attribute => "the attribute ",
                Use::Ignored => "",
                Use::Entered if !node.text.trim().is_empty() => "the text in ",
                _ => continue,
            };
            self.item(id).warn(format!("{what}{} is ignored", quoted(&node.name)));
        }
    }
}

impl<'a> Item<'a> {
    pub(super) fn node(self) -> &'a Node {
        &self.reading.nodes[self.id]
    }

    /// In any letter case and any of JSDL's namespaces, since real files mix them up.
    pub(super) fn all(self, name: &'static str) -> impl Iterator<Item = Self> {
        self.mark(Use::Entered);
        self.named(name)
    }

    fn named(self, name: &'static str) -> impl Iterator<Item = Self> {
        let root = &self.reading.nodes[0].space;
        self.node().children.iter().map(move |&id| Self { id, ..self }).filter(move |child| {
            let Node { name: own, space, .. } = child.node();
            own.eq_ignore_ascii_case(name) && (!matches!(space, Space::Foreign(_)) || space == root)
        })
    }

    pub(super) fn get(self, name: &'static str) -> Option<Self> {
        self.all(name).next()
    }

    pub(super) fn need(self, name: &'static str) -> Result<Self, Fault> {
        self.get(name).ok_or_else(|| self.fault(&format!("has no `{name}`")))
    }

    /// Its text, which does not count as honoured until it is `taken`.
    pub(super) fn peek(self) -> String {
        let swept = self.reading.swept.borrow();
        let text = swept.get(&self.id).unwrap_or(&self.node().text);
        let trimmed = text.trim();
        let is_wrapped = text.matches('\n').count() > trimmed.matches('\n').count();
        if is_wrapped { trimmed } else { text }.into()
    }

    pub(super) fn peek_at(self, name: &'static str) -> Option<String> {
        Some(self.named(name).next()?.peek().trim().into())
    }

    pub(super) fn taken(self) -> Self {
        self.mark(Use::Read);
        self
    }

    /// With its blanks, unless it stands on lines of its own.
    pub(super) fn exact(self) -> String {
        self.taken().peek()
    }

    /// Trimmed, and `None` if that leaves nothing.
    pub(super) fn text(self) -> Option<String> {
        Some(self.exact().trim().to_string()).filter(|text| !text.is_empty())
    }

    pub(super) fn number(self) -> Result<f64, Fault> {
        let text = self.exact();
        let number = xjob_expr::quantity::number(&text).filter(|&number| number >= 0.0);
        number
            .ok_or_else(|| self.fault(&format!("takes a number from 0 up, not {}", quoted(&text))))
    }

    pub(super) fn is_true(self) -> Result<bool, Fault> {
        match self.peek().trim().to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            other => Err(self.fault(&format!("takes true or false, not {}", quoted(other)))),
        }
    }

    /// Whether it has that attribute, as true.
    pub(super) fn flag(self, name: &'static str) -> Result<bool, Fault> {
        self.get(name).map_or(Ok(false), |flag| flag.taken().is_true())
    }

    /// The cause follows its name.
    pub(super) fn fault(self, cause: &str) -> Fault {
        (self.node().at, format!("{} {cause}", quoted(&self.node().name)))
    }

    pub(super) fn warn(self, text: impl Into<String>) {
        self.reading.warnings.borrow_mut().add(self.node().at, text);
    }

    fn mark(self, least: Use) {
        let now = &self.reading.uses[self.id];
        now.set(least.max(now.get()));
    }
}
