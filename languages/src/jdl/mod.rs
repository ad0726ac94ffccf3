//! The JDL of EDG, gLite, CREAM, DIRAC and CrossBroker. docs/grid-languages.md lists what is honoured.

mod attributes;
mod command;
mod compound;
mod expression;
mod graph;
mod job;
mod parametric;
mod scope;
mod syntax;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use crate::batch::Slip;
use crate::document::{MOST_WARNINGS, Warnings};
use crate::{Document, Remark, Source};
use compound::Included;
use scope::Scope;

const MOST_BYTES: usize = 32 << 20;

/// What a reading has cost, and what it has to say.
#[derive(Default)]
struct Ledger {
    bytes: Cell<usize>,
    warnings: RefCell<BTreeSet<Slip>>,
}

impl Ledger {
    fn spend(&self, at: usize, bytes: usize) -> Result<(), Slip> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        let is_small = self.bytes.get() <= MOST_BYTES;
        is_small.then_some(()).ok_or_else(|| (at, "the values would take more than 32 MiB".into()))
    }

    fn warn(&self, at: usize, what: &str) {
        self.warnings.borrow_mut().insert((at, what.into()));
    }
}

pub(crate) fn recognises(text: &str) -> bool {
    let text = syntax::uncommented(text).unwrap_or_else(|_| text.into());
    let is_ad = text.contains(';') || text.trim_start().starts_with('[');
    let names =
        text.split(['[', ';', '\n']).filter_map(|entry| syntax::assigned(entry.trim_start()));
    names.map(str::to_lowercase).any(|name| match &*name {
        "executable" => is_ad || syntax::assigned(text.trim_start()).is_some(),
        "nodes" | "subjobs" | "jobtype" | "stdoutput" | "inputsandbox" | "outputsandbox" => is_ad,
        _ => false,
    })
}

pub(crate) fn read(source: &Source) -> Result<Document, Remark> {
    let (ledger, mut included) = (Ledger::default(), Included::new(source));
    let document = document(source, &ledger, &mut included);
    let mut document = document
        .map_err(|slip| included.locate(slip))
        .map_err(|(at, cause)| source.remark(at, cause))?;
    let mut warnings = Warnings::default();
    for (number, slip) in ledger.warnings.into_inner().into_iter().enumerate() {
        // The rest are only counted.
        let (at, what) = if number < MOST_WARNINGS { included.locate(slip) } else { slip };
        warnings.add(at, what);
    }
    document.warnings = warnings.remarks(source);
    Ok(document)
}

fn document(source: &Source, ledger: &Ledger, included: &mut Included) -> Result<Document, Slip> {
    let mut root = syntax::parse(source.text, 0, ledger)?;
    included.splice(&mut root, ledger)?;
    let scope = Scope::new(&root, None, ledger);
    let jobs = match scope.text("Type")?.map(|kind| kind.to_lowercase()).as_deref() {
        Some("dag" | "collection") => compound::jobs(scope)?,
        None if root.position("Nodes").is_some() && root.position("Executable").is_none() => {
            compound::jobs(scope)?
        }
        None | Some("job") if job::has_type(scope, "parametric")? => {
            return parametric::document(source, root, ledger);
        }
        None | Some("job") => vec![job::read(scope)?],
        Some(_) => return Err(scope.expected("Type", "job, collection or dag")),
    };
    attributes::warn_of_unread(&root, ledger);
    Ok(Document::of(jobs, Vec::new()))
}
