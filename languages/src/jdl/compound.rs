//! Collections and DAGs.

use std::collections::{BTreeSet, HashMap};

use super::command::last_part;
use super::scope::{Scope, word};
use super::syntax::{self, Ad, Kind, Node};
use super::{Ledger, job};
use crate::batch::{Slip, hint};
use crate::document::{clean, quoted};
use crate::{Remark, Source, Spec, Transfer};

const MOST_NODES: usize = 10_000;
const INCLUDED_BYTES: usize = 8 << 20;

/// The files that nodes name. Their offsets follow those of the file itself.
pub(super) struct Included<'a> {
    source: &'a Source<'a>,
    files: Vec<File>,
    next: usize,
}

struct File {
    base: usize,
    named_at: usize,
    name: String,
    text: String,
}

impl<'a> Included<'a> {
    pub(super) fn new(source: &'a Source) -> Self {
        Self { source, files: Vec::new(), next: source.text.len() + 1 }
    }

    /// What is in such a file is told where the file is named.
    pub(super) fn locate(&self, (at, what): Slip) -> Slip {
        let Some(file) = self.files.iter().rfind(|file| file.base <= at) else { return (at, what) };
        let remark =
            Remark::after(&file.text[..file.text.floor_char_boundary(at - file.base)], what);
        (file.named_at, format!("in {}, {remark}", file.name))
    }

    /// Gives each node that has a `File` that file as its `Description`. Those include nothing.
    pub(super) fn splice(&mut self, root: &mut Ad, ledger: &Ledger) -> Result<(), Slip> {
        let Some(entry) = root.position("Nodes").map(|position| &mut root.entries[position]) else {
            return Ok(());
        };
        let nodes: Vec<_> = match &mut entry.value.kind {
            Kind::List(items) => items.iter_mut().collect(),
            Kind::Ad(ad) => ad.entries.iter_mut().map(|entry| &mut entry.value).collect(),
            Kind::Leaf(_) => Vec::new(),
        };
        let ads = nodes
            .into_iter()
            .filter_map(|node| if let Kind::Ad(ad) = &mut node.kind { Some(ad) } else { None });
        for (number, node) in ads.enumerate() {
            if number == MOST_NODES {
                return Err((node.at, "there can be at most 10,000 nodes".into()));
            }
            let scope = Scope::new(node, None, ledger);
            let (Some(path), at) = (scope.text("File")?, scope.at("File")) else { continue };
            let ad = self.read(at, path.strip_prefix("file://").unwrap_or(&path), ledger)?;
            if node.set(at, "Description", Node { at, kind: Kind::Ad(ad.into()) }).is_some() {
                return Err((at, "a node has either a File or a Description".into()));
            }
        }
        Ok(())
    }

    fn read(&mut self, at: usize, path: &str, ledger: &Ledger) -> Result<Ad, Slip> {
        let name = quoted(path);
        let bytes = (self.source.include)(path)
            .map_err(|cause| (at, format!("{name} cannot be read: {cause}")))?;
        let text = clean(&bytes).map_err(|remark| (at, format!("in {name}, {remark}")))?;
        let base = self.next;
        self.next += text.len() + 1;
        if self.next - self.source.text.len() > INCLUDED_BYTES {
            return Err((at, "the nodes' files have more than 8 MiB in all".into()));
        }
        let ad = syntax::parse(&text, base, ledger);
        self.files.push(File { base, named_at: at, name, text });
        ad
    }
}

/// Each after all that it depends on, and otherwise in the order of the file.
pub(super) fn jobs(root: Scope) -> Result<Vec<Spec>, Slip> {
    let wrong = || root.expected("Nodes", "a list of ads, or an ad of them");
    let mut edges = Vec::from_iter(root.own.get("Dependencies"));
    let nodes: Vec<_> = match &root.own.get("Nodes").ok_or_else(wrong)?.value.kind {
        Kind::List(items) => items.iter().map(|item| (None, item)).collect(),
        Kind::Ad(ad) => {
            edges.extend(ad.get("Dependencies"));
            let nodes = ad.entries.iter().filter(|entry| matches!(entry.value.kind, Kind::Ad(_)));
            nodes
                .inspect(|entry| entry.is_read.set(true))
                .map(|entry| (Some(&entry.name), &entry.value))
                .collect()
        }
        Kind::Leaf(_) => Vec::new(),
    };
    let (mut jobs, mut graph) = (Vec::new(), Graph::default());
    for (number, (name, node)) in nodes.into_iter().enumerate() {
        let Kind::Ad(ad) = &node.kind else {
            return Err((node.at, "a node is an ad, in [ ]".into()));
        };
        let outer = root.within(ad);
        let inner = match ad.get("Description").map(|entry| &entry.value.kind) {
            Some(Kind::Ad(ad)) => root.within(ad),
            Some(_) => return Err(outer.expected("Description", "an ad")),
            None => outer,
        };
        if inner.text("Type")?.is_some_and(|kind| !kind.eq_ignore_ascii_case("job")) {
            return Err(inner.expected("Type", "to be job in a node"));
        }
        ad.get("node_type");
        let mut job = job::read(inner)?;
        job.retries = outer
            .integer("NodeRetryCount")?
            .map(|count| count.clamp(0, 1000) as u32)
            .or(job.retries);
        let name = match name {
            Some(name) => name.clone(),
            None => outer
                .text("NodeName")?
                .or(inner.text("NodeName")?)
                .unwrap_or(format!("Node_{number}")),
        };
        graph.add(node.at, &name)?;
        jobs.push(Spec { name: Some(name), ..job });
    }
    if jobs.is_empty() {
        return Err(wrong());
    }
    edges.iter().try_for_each(|entry| graph.connect(&entry.value, root.ledger))?;
    let mut uses: HashMap<_, usize> = HashMap::new();
    jobs.iter()
        .flat_map(|job| job.stage_out.iter().flatten())
        .for_each(|file| *uses.entry(destination(file)).or_default() += 1);
    for (job, parents) in jobs.iter_mut().zip(&graph.parents) {
        let is_shared: Vec<_> =
            job.stage_out.iter().flatten().map(|file| uses[&destination(file)] > 1).collect();
        set_apart(job, is_shared.into_iter());
        job.after = (!parents.is_empty())
            .then(|| parents.iter().map(|&parent| graph.names[parent].clone()).collect());
    }
    let order =
        graph.order().map_err(|cause| (edges.first().map_or(0, |entry| entry.at), cause))?;
    Ok(order.into_iter().map(|number| std::mem::take(&mut jobs[number])).collect())
}

pub(super) fn destination(file: &Transfer) -> (Option<String>, String) {
    (file.to.clone(), last_part(&file.from).into())
}

/// Outputs that other jobs bring back under the same name go to a folder named like the job.
pub(super) fn set_apart(job: &mut Spec, is_shared: impl Iterator<Item = bool>) {
    let folder = job.name.as_deref().unwrap_or_default().replace(['/', ':'], "_");
    let folder = if folder.starts_with(['.', '~']) { format!("_{folder}/") } else { folder + "/" };
    for (file, is_shared) in job.stage_out.iter_mut().flatten().zip(is_shared) {
        if is_shared && file.to.as_ref().is_none_or(|to| to.ends_with('/')) {
            *file.to.get_or_insert_default() += &folder;
        }
    }
}

#[derive(Default)]
struct Graph {
    names: Vec<String>,
    /// By name in lower case.
    numbers: HashMap<String, usize>,
    parents: Vec<BTreeSet<usize>>,
}

impl Graph {
    fn add(&mut self, at: usize, name: &str) -> Result<(), Slip> {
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

    fn connect(&mut self, list: &Node, ledger: &Ledger) -> Result<(), Slip> {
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
    fn order(&self) -> Result<Vec<usize>, String> {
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
