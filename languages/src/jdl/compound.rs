//! Collections and DAGs.

use std::collections::HashMap;

use super::command::last_part;
use super::graph::Graph;
use super::scope::Scope;
use super::syntax::{self, Ad, Kind, Node};
use super::{Ledger, job};
use crate::batch::Slip;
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
    pass_files(root, &mut jobs, &mut graph)?;
    for (job, parents) in jobs.iter_mut().zip(&graph.parents) {
        let names = parents.iter().map(|&parent| graph.names[parent].clone());
        job.after = (!parents.is_empty()).then(|| names.collect());
    }
    let order =
        graph.order().map_err(|cause| (edges.first().map_or(0, |entry| entry.at), cause))?;
    Ok(order.into_iter().map(|number| std::mem::take(&mut jobs[number])).collect())
}

/// A node that takes another's output waits for it, and asks for it by the place that it went to.
fn pass_files(root: Scope, jobs: &mut [Spec], graph: &mut Graph) -> Result<(), Slip> {
    let mut uses: HashMap<_, usize> = HashMap::new();
    for file in jobs.iter().flat_map(|job| job.stage_out.iter().flatten()) {
        *uses.entry(destination(file)).or_default() += 1;
    }
    let mut outputs = HashMap::new();
    for (maker, job) in jobs.iter_mut().enumerate() {
        let is_shared = job.stage_out.iter().flatten().map(|file| uses[&destination(file)] > 1);
        let is_shared: Vec<_> = is_shared.collect();
        set_apart(job, is_shared.into_iter());
        for file in job.stage_out.iter().flatten() {
            let (prefix, name) = (format!("job:{}/", graph.names[maker]), last_part(&file.from));
            let place = match file.to.as_deref().unwrap_or(name) {
                folder if folder.ends_with('/') => format!("{folder}{name}"),
                place => place.into(),
            };
            let to = (last_part(&place) != name).then(|| name.to_owned());
            let from = if place.contains("://") { place } else { prefix.clone() + &place };
            outputs.insert(prefix + &file.from, (maker, Transfer { from, to, if_exists: None }));
        }
    }
    for (job, parents) in jobs.iter_mut().zip(&mut graph.parents) {
        for file in job.stage_in.iter_mut().flatten() {
            if let Some((maker, output)) = outputs.get(&file.from) {
                root.ledger.spend(root.at("Nodes"), output.from.len())?;
                parents.insert(*maker);
                file.clone_from(output);
            }
        }
    }
    Ok(())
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
