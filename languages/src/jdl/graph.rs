//! Which nodes of a DAG wait for which.

use std::collections::{BTreeSet, HashMap};

use super::Ledger;
use super::scope::word;
use super::syntax::{Kind, Node};
use crate::batch::{Slip, hint};
use crate::document::quoted;

#[derive(Default)]
pub(super) struct Graph {
    pub names: Vec<String>,
    /// By name in lower case.
    numbers: HashMap<String, usize>,
    pub parents: Vec<BTreeSet<usize>>,
}

impl Graph {
    pub(super) fn add(&mut self, at: usize, name: &str) -> Result<(), Slip> {
        if name.len() > 255 {
            return Err((at, "a node's name has at most 255 bytes".into()));
        } else if self.numbers.insert(name.to_lowercase(), self.names.len()).is_some() {
            return Err((at, format!("two nodes are named {}", quoted(name))));
        }
        self.names.push(name.into());
        self.parents.push(BTreeSet::new());
        Ok(())
    }

    fn side(&self, node: &Node) -> Result<Vec<usize>, Slip> {
        match &node.kind {
            Kind::Leaf(leaf) => {
                let name = word(leaf);
                let number = self.numbers.get(&name.to_lowercase()).ok_or_else(|| {
                    let hint = if name.len() < 256 {
                        hint(&name, self.names.iter().map(String::as_str))
                    } else {
                        String::new()
                    };
                    (node.at, format!("no node is named {}{hint}", quoted(&name)))
                });
                Ok(vec![*number?])
            }
            Kind::List(items) => Ok(items
                .iter()
                .map(|item| self.side(item))
                .collect::<Result<Vec<_>, _>>()?
                .concat()),
            Kind::Ad(_) => Err((node.at, "expected a node's name".into())),
        }
    }

    pub(super) fn connect(&mut self, list: &Node, ledger: &Ledger) -> Result<(), Slip> {
        let wrong = |node: &Node| {
            (node.at, "Dependencies needs pairs, as in {{parent, child}, {a, {b, c}}}".to_owned())
        };
        let Kind::List(pairs) = &list.kind else { return Err(wrong(list)) };
        for pair in pairs {
            let Kind::List(sides) = &pair.kind else { return Err(wrong(pair)) };
            let [parents, children] = &sides[..] else { return Err(wrong(pair)) };
            let (parents, children) = (self.side(parents)?, self.side(children)?);
            let bytes: usize = parents.iter().map(|&parent| self.names[parent].len() + 24).sum();
            ledger.spend(pair.at, bytes.saturating_mul(children.len()))?;
            children.into_iter().for_each(|child| self.parents[child].extend(&parents));
        }
        Ok(())
    }

    /// The error is the cause.
    pub(super) fn order(&self) -> Result<Vec<usize>, String> {
        let mut waits: Vec<_> = self.parents.iter().map(BTreeSet::len).collect();
        let mut children = vec![Vec::new(); waits.len()];
        for (child, parents) in self.parents.iter().enumerate() {
            parents.iter().for_each(|&parent| children[parent].push(child));
        }
        let mut ready: BTreeSet<_> = (0..waits.len()).filter(|&node| waits[node] == 0).collect();
        let mut order = Vec::new();
        while let Some(node) = ready.pop_first() {
            order.push(node);
            for &child in &children[node] {
                waits[child] -= 1;
                ready.extend((waits[child] == 0).then_some(child));
            }
        }
        let Some(mut node) = waits.iter().position(|&count| count > 0) else { return Ok(order) };
        let parent = |node: usize| {
            self.parents[node].iter().copied().find(|&parent| waits[parent] > 0).unwrap_or(node)
        };
        let mut seen = BTreeSet::new();
        while seen.insert(node) {
            node = parent(node);
        }
        let [child, parent] = [node, parent(node)].map(|node| quoted(&self.names[node]));
        Err(format!(
            "the dependencies have a cycle: {child} waits for {parent}, which cannot start before it"
        ))
    }
}
