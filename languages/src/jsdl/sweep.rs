//! Parameter sweeps. Each parameter is resolved once, to places in the untouched texts.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::function::Function;
use super::job::{self, local_path, pattern, place_of};
use super::reading::{Item, Reading};
use super::tree::Space;
use super::{Fault, xpath};
use crate::document::{check_expansion, clean, quoted};
use crate::{Source, Spec};

pub(super) const MOST_PARAMETERS: usize = 100;
const MOST_PLACES: usize = 10_000;
/// Of all templates.
const TEMPLATE_BYTES: usize = 512 << 10;
/// What a node counts for in a job's size, beside its text.
const NODE_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Text {
    Node(usize),
    Template(usize),
}

type Place = (Text, Range<usize>);

struct Sweep {
    /// They advance together.
    assignments: Vec<(Vec<Place>, Function)>,
    inner: Vec<Sweep>,
    /// For each of its own values.
    jobs_each: usize,
    jobs: usize,
}

#[derive(Default)]
pub(super) struct Sweeps {
    description: usize,
    sweeps: Vec<Sweep>,
    /// Names and texts.
    templates: Vec<(String, String)>,
    /// For tokens in the jobs that assign them nothing.
    defaults: Vec<(Vec<Place>, String)>,
    parameters: usize,
    places: usize,
    added_bytes: usize,
}

fn jobs(sweeps: &[Sweep]) -> usize {
    sweeps.iter().fold(0_usize, |sum, sweep| sum.saturating_add(sweep.jobs)).max(1)
}

impl Sweeps {
    pub(super) fn read(
        reading: &Reading,
        description: Item,
        source: &Source,
    ) -> Result<Self, Fault> {
        let mut all = Self { description: description.id, ..Self::default() };
        all.sweeps = all.read_inside(reading, reading.item(0), source)?;
        let nodes = &reading.nodes[description.id..description.node().end];
        let bytes = nodes.iter().map(|node| NODE_BYTES + node.text.len()).sum::<usize>();
        let at = reading.item(0).get("Sweep").unwrap_or(description).node().at;
        check_expansion(all.count(), bytes + all.added_bytes)
            .map_err(|cause| (at, cause.into()))?;
        Ok(all)
    }

    pub(super) fn count(&self) -> usize {
        jobs(&self.sweeps)
    }

    fn read_inside(
        &mut self,
        reading: &Reading,
        parent: Item,
        source: &Source,
    ) -> Result<Vec<Sweep>, Fault> {
        let read = |sweep: Item| {
            sweep.need("Assignment")?;
            let mut assignments = Vec::<(_, Function)>::new();
            for assignment in sweep.all("Assignment") {
                let function = Function::read(assignment)?;
                let (own, first) =
                    (function.count(), assignments.first().map(|first| first.1.count()));
                if let Some(first) = first.filter(|&first| first != own) {
                    return Err(assignment.fault(&format!(
                        "has {own} values, but the first of its `Sweep` has {first}"
                    )));
                }
                let places = self.read_parameters(reading, assignment, source)?;
                self.added_bytes += places.len() * function.longest();
                assignments.push((places, function));
            }
            let inner = self.read_inside(reading, sweep, source)?;
            let jobs_each = jobs(&inner);
            Ok(Sweep {
                jobs: assignments[0].1.count().saturating_mul(jobs_each),
                assignments,
                inner,
                jobs_each,
            })
        };
        parent.all("Sweep").map(read).collect()
    }

    fn read_parameters(
        &mut self,
        reading: &Reading,
        assignment: Item,
        source: &Source,
    ) -> Result<Vec<Place>, Fault> {
        let (mut places, before) = (Vec::new(), self.parameters);
        for parameter in assignment.all("DocumentNode") {
            self.count_in(parameter, 1)?;
            let binding = |item: Item| {
                Ok((item.need("prefix")?.exact(), Space::of(&item.need("ns")?.exact())))
            };
            let bindings: Vec<_> =
                parameter.all("NamespaceBinding").map(binding).collect::<Result<_, Fault>>()?;
            let (path, within) =
                (parameter.need("Match")?, self.description..reading.nodes[self.description].end);
            let (id, range) = xpath::select(&reading.nodes, within, &bindings, path.exact().trim())
                .map_err(|cause| path.fault(&cause))?;
            places.push((Text::Node(id), range));
        }
        for parameter in assignment.all("FileSweep") {
            parameter.need("TemplateFile").and(parameter.need("FileToken"))?;
            let files =
                parameter.all("TemplateFile").map(|file| self.template(reading, file, source));
            let files: std::collections::BTreeSet<_> = files.collect::<Result<_, _>>()?;
            for token in parameter.all("FileToken") {
                let word = token.need("value")?.text().ok_or_else(|| token.fault("is empty"))?;
                let found = files.iter().flat_map(|&file| {
                    let starts = self.templates[file].1.match_indices(&word);
                    starts
                        .map(move |(start, word)| (Text::Template(file), start..start + word.len()))
                });
                let found: Vec<_> = found.take(MOST_PLACES + 1).collect();
                self.count_in(token, found.len())?;
                if found.is_empty() {
                    token.warn(format!("{} is in none of its template files", quoted(&word)));
                }
                if let Some(default) = token.get("assignDefault").map(Item::exact) {
                    self.added_bytes += found.len() * default.len();
                    self.defaults.push((found.clone(), default));
                }
                places.extend(found);
            }
        }
        if self.parameters == before {
            return Err(assignment.fault("has no `DocumentNode` or `FileSweep`"));
        }
        Ok(places)
    }

    fn count_in(&mut self, parameter: Item, places: usize) -> Result<(), Fault> {
        (self.parameters, self.places) = (self.parameters + 1, self.places + places);
        if self.parameters > MOST_PARAMETERS || self.places > MOST_PLACES {
            return Err(parameter.fault("is past the limit of 100 parameters, in 10,000 places"));
        }
        Ok(())
    }

    /// It is read here, from where it would have been staged in.
    fn template(&mut self, reading: &Reading, file: Item, source: &Source) -> Result<usize, Fault> {
        let name = file.need("FileName")?.text().ok_or_else(|| file.fault("has no `FileName`"))?;
        if let Some(known) = self.templates.iter().position(|known| known.0 == name) {
            return Ok(known);
        }
        let mut stagings = reading.item(self.description).all("DataStaging");
        let staging = stagings.find(|staging| staging.peek_at("FileName").as_ref() == Some(&name));
        let path = match staging.and_then(|staging| staging.get("Source")?.get("URI")?.text()) {
            Some(uri) => {
                local_path(uri.strip_prefix("file://").unwrap_or(&uri)).ok_or_else(|| {
                    file.fault(&format!("must be a file of the submitter's, not {}", quoted(&uri)))
                })?
            }
            None => name.clone(),
        };
        let text = (source.include)(&path)
            .and_then(|bytes| clean(&bytes).map_err(|error| error.to_string()))
            .map_err(|cause| file.fault(&format!("{} cannot be read: {cause}", quoted(&path))))?;
        self.added_bytes += text.len();
        self.templates.push((name, text));
        let bytes: usize = self.templates.iter().map(|(_, text)| text.len()).sum();
        if bytes > TEMPLATE_BYTES || self.templates.len() > MOST_PARAMETERS {
            return Err(file.fault("is past the limit of 100 templates, with 512 KiB in all"));
        }
        Ok(self.templates.len() - 1)
    }

    pub(super) fn job(&self, reading: &Reading, mut number: usize) -> Result<Spec, Fault> {
        let mut values = Vec::new();
        let mut level = self.sweeps.iter();
        while let Some(sweep) = level.next() {
            if number >= sweep.jobs {
                number -= sweep.jobs;
                continue;
            }
            let index = number / sweep.jobs_each;
            values.extend(
                sweep.assignments.iter().map(|(places, function)| (places, function.value(index))),
            );
            (number, level) = (number % sweep.jobs_each, sweep.inner.iter());
        }
        values.extend(self.defaults.iter().map(|(places, default)| (places, default.clone())));
        let mut edits = BTreeMap::<_, Vec<_>>::new();
        for (places, value) in &values {
            places.iter().for_each(|(text, range)| {
                edits.entry(*text).or_default().push((range.clone(), value.as_str()))
            });
        }
        let (mut swept, mut files) = (HashMap::new(), self.templates.clone());
        for (text, edits) in edits {
            match text {
                Text::Template(file) => files[file].1 = edited(&files[file].1, edits).0,
                Text::Node(id) => match edited(&reading.nodes[id].text, edits) {
                    (text, 0) => drop(swept.insert(id, text)),
                    _ => {
                        return Err(reading
                            .item(id)
                            .fault("is given two values at once by the sweep"));
                    }
                },
            }
        }
        reading.swept.replace(swept);
        let mut spec = job::read(reading.item(self.description))?;
        for (name, text) in files {
            let staged = pattern(&name);
            spec.stage_in
                .iter_mut()
                .for_each(|inputs| inputs.retain(|input| place_of(input) != staged));
            spec.stage_in.take_if(|inputs| inputs.is_empty());
            spec.files.get_or_insert_default().insert(name, text);
        }
        Ok(spec)
    }
}

/// Of edits that overlap, the earliest and longest is made. The number is of those that were not.
fn edited(text: &str, mut edits: Vec<(Range<usize>, &str)>) -> (String, usize) {
    edits.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let (mut result, mut done, mut left_out) = (String::new(), 0, 0);
    for (range, value) in edits {
        if range.start < done {
            left_out += 1;
        } else {
            result.extend([&text[done..range.start], value]);
            done = range.end;
        }
    }
    (result + &text[done..], left_out)
}
