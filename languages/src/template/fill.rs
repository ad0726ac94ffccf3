//! Replaces the placeholders in a job's table.
//!
//! A text parameter is the only value that users choose freely, and it may stand only where nothing
//! reads it as code. Every other is a number, or words of the template's author or an administrator.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::{Kind, Node, Parameter, Values, code, require};
use crate::{FILE_BYTES, Remark, Source};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{(!?) *([A-Za-z][\w.-]*) *\}\}").expect("the pattern is valid")
});

/// How a string is read.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Text,
    /// A text in which braces have a meaning.
    Redirection,
    /// The whole of a generated file.
    File,
    Script,
    /// What is staged in.
    Source,
    /// A program, a rule, an expression, and whatever else is not known to take any text.
    Code,
}

/// A job file has several spellings of each key.
fn plain(key: &str) -> String {
    key.to_ascii_lowercase().replace('-', "_")
}

fn place_of(key: &str) -> Place {
    match key {
        "name" | "tag" | "tags" | "directory" | "env" | "input" | "inputs" | "array" | "lines"
        | "reservation" | "after" | "after_failure" | "after_any" | "stage_out" | "queue"
        | "account" | "mem" | "memory_bytes" | "time" | "time_limit_s" | "set" => Place::Text,
        "stdin" | "stdout" | "stderr" => Place::Redirection,
        "stage_in" => Place::Source,
        "script" => Place::Script,
        _ => Place::Code,
    }
}

const COMMANDS: [&str; 3] = ["command", "prologue", "epilogue"];

pub(super) struct Filler<'a> {
    source: &'a Source<'a>,
    parameters: &'a [Parameter],
    values: &'a Values,
    site: &'a Values,
    /// Those that were mentioned, by their names in the job's folder.
    files: BTreeMap<String, String>,
    bytes: usize,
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

    fn parameter(&self, name: &str) -> Option<&'a Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }

    fn value(&mut self, name: &str, place: Place) -> Result<Option<String>, String> {
        if let Some(name) = name.strip_prefix("site.") {
            let value = self.site.get(name).cloned().map(Some);
            return value.ok_or_else(|| format!("[site] gives no default for `{name}`"));
        }
        let parameter = self.parameter(name).ok_or_else(|| {
            format!(
                "there is no parameter `{name}`; for those very characters write {{{{!{name}}}}}"
            )
        })?;
        match (parameter.kind, place) {
            (Kind::Text, Place::Script | Place::Code) => Err(format!(
                "`{name}` is a user's text, which could be read as code here; pass it in `env` or as an argument, or give it another type"
            )),
            (Kind::File, Place::Source) => {
                Err(format!("`{name}` is staged in by itself, for each job that mentions it"))
            }
            _ => Ok(()),
        }?;
        let Some(value) = self.values.get(name) else { return Ok(None) };
        Ok(match (parameter.kind, &parameter.flag) {
            (Kind::File, _) => {
                let own = parameter.name_of_file(value);
                // An upload has no name but what follows its id.
                let id = value.split_once('/').filter(|_| value.starts_with("upload:"));
                self.files.insert(own.clone(), id.map_or(&**value, |(id, _)| id).into());
                Some(own)
            }
            (_, Some(flag)) => (value == "true").then(|| flag.clone()),
            _ if place == Place::Redirection => Some(value.replace('{', "{{")),
            _ => Some(value.clone()),
        })
    }

    /// `None` if a parameter in it has no value; but in a file or a script that is just left out.
    fn text(&mut self, node: &Node, text: &str, place: Place) -> Result<Option<String>, Remark> {
        let (mut filled, mut done, mut is_whole) = (String::new(), 0, true);
        for found in PLACEHOLDER.captures_iter(text) {
            let all = found.get(0).expect("a match has a whole");
            filled += &text[done..all.start()];
            done = all.end();
            if &found[1] == "!" {
                filled += &all.as_str().replacen('!', "", 1);
                continue;
            }
            let value = self.value(&found[2], place).map_err(|cause| {
                let within = self.source.text[node.span()].find(all.as_str()).unwrap_or(0);
                self.source.remark(node.span().start + within, cause)
            })?;
            is_whole &= value.is_some() || matches!(place, Place::File | Place::Script);
            self.bytes += value.as_ref().map_or(0, String::len);
            let is_small = self.bytes <= FILE_BYTES;
            require(self.source, node.span(), is_small, "the values make over 4 MiB of the jobs")?;
            filled.extend(value);
        }
        Ok(is_whole.then(|| filled + &text[done..]))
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

    /// A command's words as its author wrote them, but with the site's programs.
    fn written(&self, node: &Node) -> Vec<String> {
        let word = |item: &Node| {
            let site = |found: &regex_lite::Captures| {
                let value = found[2].strip_prefix("site.").and_then(|name| self.site.get(name));
                value.map_or(&found[0], |value| value).to_owned()
            };
            PLACEHOLDER.replace_all(item.get_ref().as_str().unwrap_or_default(), site).into_owned()
        };
        groups(node).flatten().map(word).collect()
    }

    /// A list within it is of words that are left out together.
    fn command<'t>(&mut self, node: &Node<'t>, job: &DeTable) -> Result<Node<'t>, Remark> {
        let is_list = node.get_ref().is_array();
        require(self.source, node.span(), is_list, "in a template a command is a list of words")?;
        let code = code::interpreted(&self.written(node));
        let (mut words, mut at) = (DeArray::new(), 0);
        for group in groups(node) {
            let mut filled = Vec::new();
            for item in group {
                let is_code = at == 0 || code.contains(&at);
                let word = self.node(item, if is_code { Place::Code } else { Place::Text })?;
                // The next word would take its place.
                let is_needed = at == 0 || at + 1 == code.end;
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
        let mut run = Vec::new();
        for words in
            COMMANDS.iter().filter_map(|&key| find(job, key)).map(|node| self.written(node))
        {
            run.extend(words.first().into_iter().chain(&words[code::interpreted(&words)]).cloned());
        }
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
                        let text = node.get_ref().as_str().unwrap_or_default();
                        let is_script = code::is_script(name, text, &run);
                        own.node(node, if is_script { Place::Script } else { Place::File })
                    })?)
                }
                _ => return own.node(node, place_of(key)),
            };
            Ok(Some(Spanned::new(node.span(), value)))
        })?;
        Ok(Spanned::new(node.span(), DeValue::Table(filled)))
    }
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
