//! Replaces the placeholders in a job's table.

use std::collections::BTreeMap;

use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::code::{Command, Job};
use super::placeholder::{PLACEHOLDER, Place};
use super::{Node, Parameter, Values, plain, require};
use crate::{Remark, Source};

fn place_of(key: &str) -> Place {
    match key {
        "name" | "tag" | "tags" | "directory" | "env" | "input" | "inputs" | "array" | "lines"
        | "reservation" | "after" | "after_failure" | "after_any" | "queue" | "account" | "mem"
        | "memory_bytes" | "time" | "time_limit_s" | "set" => Place::Text,
        "stdin" | "stdout" | "stderr" | "stage_out" => Place::Path,
        "stage_in" => Place::Source,
        _ => Place::Code,
    }
}

const COMMANDS: [&str; 3] = ["command", "prologue", "epilogue"];

pub(super) struct Filler<'a> {
    pub source: &'a Source<'a>,
    pub parameters: &'a [Parameter],
    pub values: &'a Values,
    pub site: &'a Values,
    /// Those that were mentioned, by their names in the job's folder.
    pub files: BTreeMap<String, String>,
    pub bytes: usize,
}

impl<'a> Filler<'a> {
    pub(super) fn new(
        source: &'a Source<'a>,
        parameters: &'a [Parameter],
        values: &'a Values,
        site: &'a Values,
    ) -> Self {
        Self { source, parameters, values, site, files: BTreeMap::new(), bytes: 0 }
    }

    fn node<'t>(&mut self, node: &Node<'t>, place: Place) -> Result<Option<Node<'t>>, Remark> {
        let value = match node.get_ref() {
            DeValue::String(text) => {
                self.text(node, text, place)?.map(|text| DeValue::String(text.into()))
            }
            DeValue::Array(items) => {
                let items = items.iter().filter_map(|item| self.node(item, place).transpose());
                Some(DeValue::Array(items.collect::<Result<_, _>>()?))
            }
            DeValue::Table(table) => {
                let filled = self.entries(table, |own, _, node| own.node(node, place))?;
                let has_lost_source =
                    find(table, "from").is_some() && find(&filled, "from").is_none();
                (!has_lost_source).then_some(DeValue::Table(filled))
            }
            other => Some(other.clone()),
        };
        Ok(value.map(|value| Spanned::new(node.span(), value)))
    }

    fn entries<'t>(
        &mut self,
        table: &DeTable<'t>,
        fill: impl Fn(&mut Self, &str, &Node<'t>) -> Result<Option<Node<'t>>, Remark>,
    ) -> Result<DeTable<'t>, Remark> {
        let mut filled = DeTable::new();
        for (key, node) in table {
            let is_plain = !PLACEHOLDER.is_match(key.get_ref());
            require(self.source, key.span(), is_plain, "a key cannot have a placeholder")?;
            if let Some(node) = fill(self, key.get_ref(), node)? {
                filled.insert(key.clone(), node);
            }
        }
        Ok(filled)
    }

    fn words(&self, command: &Node) -> Vec<String> {
        groups(command).flatten().map(|word| self.written(text_of(word))).collect()
    }

    fn survey(&self, job: &DeTable) -> Job {
        let parts =
            ["part", "parts"].into_iter().filter_map(|key| find(job, key)).flat_map(several);
        let tables = parts.filter_map(|part| part.get_ref().as_table()).chain([job]);
        let keys = || COMMANDS.into_iter().chain(["launcher"]);
        let commands = tables.flat_map(|table| keys().filter_map(|key| find(table, key)));
        let commands = Vec::from_iter(commands.map(|command| self.words(command)));
        let files = find(job, "files").and_then(|files| files.get_ref().as_table());
        let files =
            files.into_iter().flatten().map(|(name, text)| (&**name.get_ref(), text_of(text)));
        let naming =
            job.iter().filter(|(key, _)| !["name", "stage_out"].contains(&&*plain(key.get_ref())));
        let (mut left, mut texts) = (Vec::from_iter(naming.map(|(_, node)| node)), Vec::new());
        while let Some(node) = left.pop() {
            match node.get_ref() {
                DeValue::Array(items) => left.extend(items.iter()),
                DeValue::Table(table) => left.extend(table.values()),
                _ => texts.push(self.written(text_of(node))),
            }
        }
        Job::of(&commands, find(job, "script").map(text_of), &Vec::from_iter(files), &texts)
    }

    /// A list within it is of words that are left out together.
    fn command<'t>(&mut self, node: &Node<'t>, job: &DeTable) -> Result<Node<'t>, Remark> {
        let is_list = node.get_ref().is_array();
        require(self.source, node.span(), is_list, "in a template a command is a list of words")?;
        let code = Command::of(&self.words(node));
        let (mut words, mut at) = (DeArray::new(), 0);
        for group in groups(node) {
            // The next word would take the place of the last that is code.
            let is_needed =
                code.last_code.is_some_and(|last| (at..at + group.len()).contains(&last));
            let mut filled = Vec::new();
            for item in group {
                let word = self.node(item, Place::Word(code.readers[at]))?;
                let cause =
                    "a program or its code cannot depend on a parameter that may have no value";
                require(self.source, item.span(), word.is_some() || !is_needed, cause)?;
                let text = word.as_ref().and_then(|word| word.get_ref().as_str());
                let is_special = |(special, key)| text == Some(special) && find(job, key).is_some();
                let is_plain = text == item.get_ref().as_str()
                    || ![("{}", "lines"), ("{script}", "script")].into_iter().any(is_special);
                require(self.source, item.span(), is_plain, "this value cannot be {} or {script}")?;
                filled.push(word);
                at += 1;
            }
            Option::<Vec<_>>::from_iter(filled)
                .into_iter()
                .flatten()
                .for_each(|word| words.push(word));
        }
        Ok(Spanned::new(node.span(), DeValue::Array(words)))
    }

    /// With the users' files that it mentions among what it stages in.
    pub(super) fn job<'t>(&mut self, node: &Node<'t>) -> Result<Node<'t>, Remark> {
        let mut job = self.table(node)?;
        let files = std::mem::take(&mut self.files);
        let (DeValue::Table(table), false) = (job.get_mut(), files.is_empty()) else {
            return Ok(job);
        };
        let (key, value) = (
            |key: &'t str| Spanned::new(node.span(), key.into()),
            |value| Spanned::new(node.span(), value),
        );
        let transfer = |(to, from): (String, String)| {
            let ends = [("from", from), ("to", to)];
            let ends = ends.map(|(end, path)| (key(end), value(DeValue::String(path.into()))));
            value(DeValue::Table(ends.into_iter().collect()))
        };
        let own = find(table, "stage_in").map(several).unwrap_or_default().iter().cloned();
        let all = own.chain(files.into_iter().map(transfer)).collect();
        let spelled = table.keys().find(|key| plain(key.get_ref()) == "stage_in").cloned();
        table.insert(spelled.unwrap_or(key("stage_in")), value(DeValue::Array(all)));
        Ok(job)
    }

    /// Of a job, one of its parts, or an action.
    pub(super) fn table<'t>(&mut self, node: &Node<'t>) -> Result<Node<'t>, Remark> {
        let misshapen = || self.source.remark(node.span().start, "this must be a table");
        let job = node.get_ref().as_table().ok_or_else(misshapen)?;
        let run = self.survey(job);
        let filled = self.entries(job, |own, key, node| {
            let key = &*plain(key);
            let value = match (key, node.get_ref()) {
                _ if COMMANDS.contains(&key) => return own.command(node, job).map(Some),
                ("cluster" | "clusters", _) => {
                    let cause = "a template names no clusters: whoever runs it chooses one";
                    return Err(own.source.remark(node.span().start, cause));
                }
                ("parts" | "part", DeValue::Table(_)) => return own.table(node).map(Some),
                ("parts" | "part", DeValue::Array(parts)) => DeValue::Array(
                    parts.iter().map(|part| own.table(part)).collect::<Result<_, _>>()?,
                ),
                ("files", DeValue::Table(files)) => {
                    DeValue::Table(own.entries(files, |own, name, node| {
                        own.node(node, Place::File(run.file(name, text_of(node))))
                    })?)
                }
                ("script", _) => return own.node(node, Place::File(run.script(text_of(node)))),
                ("lines", _) if run.runs_lines => return own.node(node, Place::Code),
                _ => return own.node(node, place_of(key)),
            };
            Ok(Some(Spanned::new(node.span(), value)))
        })?;
        Ok(Spanned::new(node.span(), DeValue::Table(filled)))
    }
}

fn text_of<'n>(node: &'n Node) -> &'n str {
    node.get_ref().as_str().unwrap_or_default()
}

fn find<'n, 't>(table: &'n DeTable<'t>, key: &str) -> Option<&'n Node<'t>> {
    table.iter().find(|(own, _)| plain(own.get_ref()) == key).map(|(_, node)| node)
}

pub(super) fn several<'n, 't>(node: &'n Node<'t>) -> &'n [Node<'t>] {
    node.get_ref().as_array().map_or(std::slice::from_ref(node), |items| items)
}

fn groups<'n, 't>(command: &'n Node<'t>) -> impl Iterator<Item = &'n [Node<'t>]> {
    several(command).iter().map(several)
}
