//! One ad that stands for a job for each value of `_PARAM_`. Each is made when it is asked for.

use std::collections::HashSet;

use super::scope::{PARAMETER, Scope, word};
use super::syntax::{Ad, Kind, Node};
use super::{Ledger, attributes, compound, job};
use crate::batch::Slip;
use crate::document::check_expansion;
use crate::{Document, Remark, Source, Spec};

enum Values {
    Listed(Vec<String>),
    Counted { start: i128, step: i128, count: usize },
}

impl Values {
    fn read(scope: Scope) -> Result<Self, Slip> {
        let wrong =
            || scope.expected("Parameters", "a list of values, or the number at which they end");
        if let Some(Kind::List(items)) = scope.own.get("Parameters").map(|entry| &entry.value.kind)
        {
            let value = |item: &Node| {
                if let Kind::Leaf(leaf) = &item.kind { Some(word(leaf)) } else { None }
            };
            let values: Option<Vec<_>> = items.iter().map(value).collect();
            return values.filter(|values| !values.is_empty()).map(Self::Listed).ok_or_else(wrong);
        }
        let end = i128::from(scope.integer("Parameters")?.ok_or_else(wrong)?);
        let start = i128::from(scope.integer("ParameterStart")?.unwrap_or(0));
        let step = i128::from(scope.integer("ParameterStep")?.unwrap_or(1));
        if step <= 0 {
            return Err(scope.expected("ParameterStep", "a number from 1"));
        } else if end <= start {
            let what =
                format!("a number above the start, {start}, as it is the end and is left out");
            return Err(scope.expected("Parameters", &what));
        }
        let count = ((end - start + step - 1) / step).try_into().unwrap_or(usize::MAX);
        Ok(Self::Counted { start, step, count })
    }

    fn count(&self) -> usize {
        match self {
            Self::Listed(values) => values.len(),
            Self::Counted { count, .. } => *count,
        }
    }

    fn get(&self, number: usize) -> String {
        match self {
            Self::Listed(values) => values[number].clone(),
            Self::Counted { start, step, .. } => (start + step * number as i128).to_string(),
        }
    }
}

fn named(root: &Ad, value: &str, ledger: &Ledger) -> Result<Spec, Slip> {
    let mut spec = job::read(Scope::new(root, Some(value), ledger))?;
    let name = spec.name.get_or_insert_default();
    let is_own = |leaf: &str| leaf.contains(PARAMETER);
    if !root
        .get("JobName")
        .is_some_and(|entry| matches!(&entry.value.kind, Kind::Leaf(leaf) if is_own(leaf)))
    {
        *name += &format!("-{value}");
    }
    name.truncate(name.floor_char_boundary(255));
    Ok(spec)
}

pub(super) fn document(source: &Source, root: Ad, ledger: &Ledger) -> Result<Document, Slip> {
    let scope = Scope::new(&root, None, ledger);
    let values = Values::read(scope)?;
    let (count, at) = (values.count(), scope.at("Parameters"));
    check_expansion(count, 0).map_err(|cause| (at, cause.into()))?;
    let longest = match &values {
        Values::Listed(all) => (0..count).max_by_key(|&number| all[number].len()).unwrap_or(0),
        Values::Counted { .. } => count - 1,
    };
    let before = ledger.bytes.get();
    let sample = named(&root, &values.get(longest), ledger)?;
    check_expansion(count, ledger.bytes.get() - before).map_err(|cause| (at, cause.into()))?;
    let other = named(&root, &values.get((longest + 1) % count), ledger)?;
    let others: HashSet<_> = other.stage_out.iter().flatten().map(compound::destination).collect();
    let is_shared: Vec<_> = (sample.stage_out.iter().flatten())
        .map(|file| count > 1 && others.contains(&compound::destination(file)))
        .collect();
    attributes::warn_of_unread(&root, ledger);
    let text = source.text.to_owned();
    let job = move |number| {
        let mut spec = named(&root, &values.get(number), &Ledger::default())
            .map_err(|(at, cause)| Remark::after(&text[..text.floor_char_boundary(at)], cause))?;
        compound::set_apart(&mut spec, is_shared.iter().copied());
        Ok(spec)
    };
    Ok(Document { count, job: Box::new(job), warnings: Vec::new(), pieces: None })
}
