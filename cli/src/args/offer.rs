//! The flags that say what a node offers beside its CPUs and memory.

use std::path::{Component, PathBuf};

use clap::{Args, value_parser};
use xjob_expr::classad::{Expression, Value};
use xjob_node::OfferOptions;
use xjob_schemas::{Attribute, Attributes, MOST_GPUS};

const NAME_BYTES: usize = 64;
const MOST_COUNT: u32 = 1_000_000_000;

#[derive(Args)]
pub(crate) struct OfferArgs {
    /// Where the node is, for jobs' expressions
    #[arg(long, value_name = "NAME", value_parser = word)]
    site: Option<String>,
    /// Add to the list Labels; can be repeated, or have commas
    #[arg(long = "label", value_name = "LABEL", value_delimiter = ',', value_parser = word)]
    labels: Vec<String>,
    /// Add to the list Software; can be repeated, or have commas
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = word)]
    software: Vec<String>,
    /// Publish a number, true or false, a {list} or a text; can be repeated
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, Attribute)>,
    /// How many GPUs it offers [default: those that the driver shows, within CUDA_VISIBLE_DEVICES]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MOST_GPUS)))]
    gpus: Option<u32>,
    /// Offer something that is counted out to jobs, such as licences; can be repeated
    #[arg(long = "resource", value_name = "NAME=COUNT", value_parser = resource)]
    resources: Vec<(String, u32)>,
    /// Publish which files are in this folder, for jobs' --input; can be repeated
    #[arg(long, value_name = "FOLDER", value_parser = folder)]
    data: Vec<PathBuf>,
}

impl From<OfferArgs> for OfferOptions {
    fn from(args: OfferArgs) -> Self {
        let OfferArgs { site, labels, software, attributes, gpus, resources, data } = args;
        Self { site, labels, software, attributes, gpus, resources, data }
    }
}

fn word(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_word = (1..=255).contains(&text.len()) && !text.contains(char::is_control);
    is_word.then(|| text.into()).ok_or("it must have 1 to 255 bytes, and no control character")
}

fn named(text: &str) -> Result<(String, &str), String> {
    let (name, value) = text.split_once('=').ok_or("it must be a name, = and a value")?;
    let name = name.trim();
    let is_name = name.len() <= NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let rule = "a name has up to 64 letters, digits and _, and does not start with a digit";
    is_name.then(|| (name.into(), value.trim())).ok_or(rule.into())
}

pub(super) fn attribute(text: &str) -> Result<(String, Attribute), String> {
    let (name, text) = named(text)?;
    if text.contains('"') && text.starts_with(['"', '{']) {
        let expression = text.parse::<Expression>().map_err(|error| error.to_string())?;
        let value = constant(expression.evaluate(&Attributes::new(), &Attributes::new(), &mut 0));
        return Ok((name, value.ok_or("where one text of a list is quoted, all must be")?));
    }
    let Some(list) = text.strip_prefix('{') else { return Ok((name, plain(text))) };
    let items = list.strip_suffix('}').filter(|items| !items.contains(['{', '}']));
    let items = items.ok_or("a list is such as {a, b}")?.split(',').map(str::trim);
    Ok((name, Attribute::List(items.filter(|item| !item.is_empty()).map(plain).collect())))
}

fn plain(text: &str) -> Attribute {
    let real = || text.parse().ok().filter(|real: &f64| real.is_finite()).map(Attribute::Real);
    let truth = || text.to_ascii_lowercase().parse().ok().map(Attribute::Bool);
    let integer = text.parse().ok().map(Attribute::Integer);
    integer.or_else(real).or_else(truth).unwrap_or_else(|| Attribute::Text(text.into()))
}

fn constant(value: Value) -> Option<Attribute> {
    Some(match value {
        Value::Bool(truth) => Attribute::Bool(truth),
        Value::Integer(integer) => Attribute::Integer(integer),
        Value::Real(real) if real.is_finite() => Attribute::Real(real),
        Value::Text(text) => Attribute::Text(text),
        Value::List(items) => {
            Attribute::List(items.into_iter().map(constant).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn resource(text: &str) -> Result<(String, u32), String> {
    let (name, count) = named(text)?;
    let count = count.parse().ok().filter(|&count| count <= MOST_COUNT);
    Ok((name, count.ok_or("a count is a whole number from 0 to 1,000,000,000")?))
}

/// Links are kept as they were typed, since that is how jobs will name the files.
fn folder(text: &str) -> Result<PathBuf, String> {
    let whole = || {
        std::fs::read_dir(text)?;
        let path = std::path::absolute(text)?;
        let climbs = path.components().any(|part| part == Component::ParentDir);
        if climbs { path.canonicalize() } else { Ok(path.components().collect()) }
    };
    let path = whole().map_err(|error| error.to_string())?;
    let has_colon = path.to_string_lossy().contains(':');
    if has_colon { Err("XJOB_DATA cannot hold a folder with a colon".into()) } else { Ok(path) }
}
