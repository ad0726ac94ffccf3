//! Application templates: typed parameters in, job specs out.
//!
//! Placeholders are replaced in the strings of the parsed file, never in its text, so no value can
//! change a job's shape, and an error still has its place in the template.

mod action;
mod code;
mod fill;
mod parameter;
mod picture;
mod placeholder;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

pub use action::{Action, Deed};
pub use parameter::{Kind, Parameter, Problems, Scalar, Values, as_texts, problems};
pub use picture::Picture;

use crate::{Remark, Source, Spec};
use fill::Filler;

pub const TEMPLATE_BYTES: usize = 768 << 10;
const MOST_PICTURES: usize = 8;
/// Of parameters, of actions, of a site's values, and of jobs.
const MOST: usize = 100;
const NAME_BYTES: usize = 64;
const LABEL_BYTES: usize = 255;

type Node<'a> = Spanned<DeValue<'a>>;

#[derive(Clone, Debug)]
pub struct Template {
    pub name: String,
    pub version: Option<String>,
    pub title: Option<String>,
    pub help: Option<String>,
    pub pictures: Vec<Picture>,
    pub parameters: Vec<Parameter>,
    /// What holds where a cluster gives no value of its own.
    pub site: Values,
    pub actions: Vec<Action>,
    pub warnings: Vec<Remark>,
    text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Head {
    name: Spanned<String>,
    version: Option<Spanned<String>>,
    title: Option<Spanned<String>>,
    help: Option<String>,
    #[serde(default)]
    picture: Vec<Spanned<picture::Embedded>>,
    #[serde(default)]
    site: BTreeMap<Spanned<String>, Scalar>,
    #[serde(default, rename = "parameters")]
    _parameters: serde::de::IgnoredAny,
    #[serde(default, rename = "actions")]
    _actions: serde::de::IgnoredAny,
    #[serde(rename = "job")]
    _job: serde::de::IgnoredAny,
}

/// Of an application, a parameter, an action or a site's value.
pub fn is_name(name: &str) -> bool {
    name.len() <= NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn source(text: &str) -> Source<'_> {
    Source { name: "", text, include: &|_| Err("a template is one file".into()) }
}

fn require(source: &Source, at: Range<usize>, holds: bool, cause: &str) -> Result<(), Remark> {
    if holds { Ok(()) } else { Err(source.remark(at.start, cause)) }
}

fn check_name(source: &Source, name: &Spanned<impl AsRef<str>>) -> Result<(), Remark> {
    let cause = "a name has up to 64 ASCII letters, digits, - and _, and starts with a letter";
    require(source, name.span(), is_name(name.get_ref().as_ref()), cause)
}

fn typed<T: DeserializeOwned>(source: &Source, node: &Node) -> Result<T, Remark> {
    T::deserialize(ValueDeserializer::from(node.clone()))
        .map_err(|error| source.remark(error.span().unwrap_or(node.span()).start, error.message()))
}

fn tree<'a>(source: &Source<'a>) -> Result<Node<'a>, Remark> {
    let table = crate::native::parse(source)?;
    respelled(source, &Spanned::new(table.span(), DeValue::Table(table.into_inner())), false)
}

/// A key has several spellings, as in a job file.
fn plain(key: &str) -> String {
    key.to_ascii_lowercase().replace('-', "_")
}

/// With the template's own keys in their plain spelling. `has_names` if this table's are the author's.
fn respelled<'a>(source: &Source, node: &Node<'a>, has_names: bool) -> Result<Node<'a>, Remark> {
    let value = match node.get_ref() {
        DeValue::Array(items) => {
            let items = items.iter().map(|item| respelled(source, item, false));
            DeValue::Array(items.collect::<Result<_, _>>()?)
        }
        DeValue::Table(table) => {
            let mut own = DeTable::new();
            for (key, node) in table {
                let name = if has_names { key.to_string() } else { plain(key.get_ref()) };
                let node = match (&*name, node.get_ref()) {
                    _ if has_names || name == "picture" => respelled(source, node, false)?,
                    ("parameters" | "actions", _) => respelled(source, node, true)?,
                    ("type", DeValue::String(kind)) => {
                        Spanned::new(node.span(), DeValue::String(plain(kind).into()))
                    }
                    _ => node.clone(),
                };
                let is_new = own.insert(Spanned::new(key.span(), name.into()), node).is_none();
                require(source, key.span(), is_new, "this key is given twice")?;
            }
            DeValue::Table(own)
        }
        other => other.clone(),
    };
    Ok(Spanned::new(node.span(), value))
}

/// The tables such as `[parameters.NAME]`, in the file's order.
fn each_named<T>(
    source: &Source,
    parent: &Node,
    key: &str,
    read: impl Fn(String, &Node) -> Result<T, Remark>,
) -> Result<Vec<T>, Remark> {
    let Some(node) = parent.get_ref().get(key) else { return Ok(Vec::new()) };
    let misshapen = || source.remark(node.span().start, format!("write each as [{key}.NAME]"));
    let table = node.get_ref().as_table().ok_or_else(misshapen)?;
    require(source, node.span(), table.len() <= MOST, &format!("there can be at most 100 {key}"))?;
    table
        .iter()
        .map(|(name, node)| check_name(source, name).and_then(|()| read(name.to_string(), node)))
        .collect()
}

impl Template {
    /// Its jobs are tried out with the parameters' defaults.
    pub fn read(bytes: &[u8]) -> Result<Self, Remark> {
        let is_small = bytes.len() <= TEMPLATE_BYTES;
        require(&source(""), 0..0, is_small, "a template can have at most 768 KiB")?;
        let text = crate::document::clean(bytes)?;
        let source = &source(&text);
        let root = tree(source)?;
        let head: Head = typed(source, &root)?;
        check_name(source, &head.name)?;
        for label in head.version.iter().chain(&head.title) {
            let is_short = label.get_ref().len() <= LABEL_BYTES;
            require(source, label.span(), is_short, "this can have at most 255 bytes")?;
        }
        if let Some(extra) = head.picture.get(MOST_PICTURES) {
            return Err(source.remark(extra.span().start, "there can be at most 8 pictures"));
        }
        let pictures = head.picture.into_iter().map(|picture| {
            let at = picture.span().start;
            picture.into_inner().decode().map_err(|cause| source.remark(at, cause))
        });
        for (count, name) in head.site.keys().enumerate() {
            check_name(source, name)?;
            require(source, name.span(), count < MOST, "a site can have at most 100 values")?;
        }
        let site =
            head.site.into_iter().map(|(name, value)| (name.into_inner(), value.into())).collect();
        let mut template = Self {
            name: head.name.into_inner(),
            version: head.version.map(Spanned::into_inner),
            title: head.title.map(Spanned::into_inner),
            help: head.help,
            pictures: pictures.collect::<Result<_, _>>()?,
            parameters: parameter::read_all(source, &root)?,
            site,
            actions: Vec::new(),
            warnings: Vec::new(),
            text: text.clone(),
        };
        let (jobs, warnings) =
            template.jobs(&parameter::samples(&template.parameters), &Values::new())?;
        template.warnings = warnings;
        template.actions = each_named(source, &root, "actions", |name, node| {
            Action::read(source, name, node, &template.site, &jobs)
        })?;
        Ok(template)
    }

    /// A file parameter's value is what `stage_in` takes it from. `site` is a cluster's values.
    pub fn render(&self, given: &Values, site: &Values) -> Result<Vec<Spec>, String> {
        let values = parameter::settle(&self.parameters, given)?;
        self.jobs(&values, site)
            .map(|(jobs, _)| jobs)
            .map_err(|remark| format!("with these values, {remark}"))
    }

    /// What one of its actions does with these values.
    pub fn deed(&self, action: &Action, given: &Values, site: &Values) -> Result<Deed, String> {
        let values = parameter::settle(&action.parameters, given)?;
        let source = &source(&self.text);
        let deed = tree(source).and_then(|root| {
            let node = &root.get_ref()["actions"].get_ref()[action.name.as_str()];
            action.deed(source, node, &values, &self.at(site))
        });
        deed.map_err(|remark| remark.to_string())
    }

    fn at(&self, site: &Values) -> Values {
        let value =
            |(name, usual): (&String, _)| (name.clone(), site.get(name).unwrap_or(usual).clone());
        self.site.iter().map(value).collect()
    }

    fn jobs(&self, values: &Values, site: &Values) -> Result<(Vec<Spec>, Vec<Remark>), Remark> {
        let (source, site) = (&source(&self.text), self.at(site));
        let root = tree(source)?;
        let node = &root.get_ref()["job"];
        let tables = fill::several(node);
        require(
            source,
            node.span(),
            (1..=MOST).contains(&tables.len()),
            "a template has 1 to 100 jobs",
        )?;
        let mut filler = Filler::new(source, &self.parameters, values, &site);
        let jobs =
            DeValue::Array(tables.iter().map(|job| filler.job(job)).collect::<Result<_, _>>()?);
        let file = [(Spanned::new(node.span(), "job".into()), Spanned::new(node.span(), jobs))];
        let document =
            crate::native::jobs(source, Spanned::new(node.span(), file.into_iter().collect()))?;
        let named = |job: Spec| Spec { name: job.name.or_else(|| Some(self.name.clone())), ..job };
        let jobs = document.jobs().map(|job| job.map(named)).collect::<Result<_, _>>()?;
        Ok((jobs, document.warnings))
    }
}
