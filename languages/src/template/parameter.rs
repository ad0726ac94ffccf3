//! Typed parameters, and what users may give them.

use std::collections::BTreeMap;

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Node, each_named, typed};
use crate::{Remark, Source};

const VALUE_BYTES: usize = 64 << 10;
/// Every whole number up to this is exact in JSON.
const LARGEST_INTEGER: u64 = 1 << 53;

/// By name, as users type them.
pub type Values = BTreeMap<String, String>;
/// What is wrong with each, by its name.
pub type Problems = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ParameterType")]
pub enum Kind {
    #[default]
    Text,
    Integer,
    Number,
    Boolean,
    Choice,
    File,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    #[serde(skip_deserializing)]
    pub name: String,
    #[serde(rename = "type", default)]
    pub kind: Kind,
    pub label: Option<String>,
    pub help: Option<String>,
    #[serde(default)]
    pub required: bool,
    /// As a user would type it.
    #[serde(default, deserialize_with = "one_as_text")]
    pub default: Option<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    #[serde(default, deserialize_with = "each_as_text")]
    pub choices: Vec<String>,
    /// A regular expression that all of a text must match.
    pub(crate) pattern: Option<String>,
    #[serde(default)]
    pub(crate) multiline: bool,
    /// What a boolean stands for when it is true. It then has no value when it is false.
    pub(crate) flag: Option<String>,
    /// What a file is called in the job's folder.
    pub(crate) file_name: Option<String>,
}

/// It is read as if it were typed.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "this must be a text, a number, true or false")]
pub enum Scalar {
    Text(String),
    Flag(bool),
    Number(serde_json::Number),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Text(text) => text,
            Scalar::Flag(flag) => flag.to_string(),
            Scalar::Number(number) => number.to_string(),
        }
    }
}

fn one_as_text<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Scalar::deserialize(from)?.into()))
}

fn each_as_text<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<Scalar>::deserialize(from)?.into_iter().map(String::from).collect())
}

pub fn as_texts<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Values, D::Error> {
    let values = BTreeMap::<String, Scalar>::deserialize(from)?;
    Ok(values.into_iter().map(|(name, value)| (name, value.into())).collect())
}

fn is_plain_file_name(name: &str) -> bool {
    name.len() <= 255
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn whole(pattern: &str) -> Result<Regex, String> {
    let regex = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    regex.map_err(|error| format!("its pattern: {error}"))
}

impl Parameter {
    fn check(&self) -> Result<(), String> {
        let is_numeric = matches!(self.kind, Kind::Integer | Kind::Number);
        let misplaced = [
            (self.min.or(self.max).is_some() && !is_numeric, "min and max are for numbers"),
            (
                self.min.into_iter().chain(self.max).any(|bound| !bound.is_finite()),
                "min and max must be finite",
            ),
            (self.min.zip(self.max).is_some_and(|(min, max)| min > max), "min is above max"),
            (
                self.choices.is_empty() == (self.kind == Kind::Choice),
                "`choices` and type = \"choice\" go together",
            ),
            (
                (self.pattern.is_some() || self.multiline) && self.kind != Kind::Text,
                "pattern and multiline are for texts",
            ),
            (self.flag.is_some() && self.kind != Kind::Boolean, "flag is for booleans"),
            (self.file_name.is_some() && self.kind != Kind::File, "file_name is for files"),
            (
                !self.file_name.as_deref().is_none_or(is_plain_file_name),
                "file_name must be of ASCII letters, digits, dots, - and _",
            ),
            (self.default.is_some() && self.kind == Kind::File, "a file has no default"),
        ];
        if let Some((_, cause)) = misplaced.into_iter().find(|(applies, _)| *applies) {
            return Err(cause.into());
        }
        self.pattern.as_deref().map(whole).transpose()?;
        let default = self.default.as_deref().map(|default| self.accept(default)).transpose();
        default.map(drop).map_err(|cause| format!("its default {cause}"))
    }

    /// As it goes into a job.
    fn accept(&self, text: &str) -> Result<String, String> {
        if text.len() > VALUE_BYTES {
            return Err("must be at most 64 KiB".into());
        } else if text.contains('\0') {
            return Err("must hold no NUL".into());
        }
        let word = text.trim();
        match self.kind {
            Kind::File => Ok(text.into()),
            Kind::Text if !self.multiline && text.contains(['\r', '\n']) => {
                Err("must be one line".into())
            }
            Kind::Text => {
                let text = text.replace("\r\n", "\n");
                match &self.pattern {
                    Some(pattern) if !whole(pattern)?.is_match(&text) => {
                        Err(format!("must match {pattern}"))
                    }
                    _ => Ok(text),
                }
            }
            Kind::Integer => {
                let number = word.parse::<i64>().ok();
                let number = number.filter(|number| number.unsigned_abs() <= LARGEST_INTEGER);
                let number = number.ok_or("must be a whole number")?;
                self.bound(number as f64).map(|()| number.to_string())
            }
            Kind::Number => {
                let number = xjob_expr::quantity::number(word);
                let number = number.ok_or("must be a number, such as 0.5 or 1e-3")?;
                self.bound(number).map(|()| word.trim_start_matches('+').into())
            }
            Kind::Boolean => match word.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => Ok("true".into()),
                "false" | "no" | "off" | "0" => Ok("false".into()),
                _ => Err("must be true or false".into()),
            },
            Kind::Choice => {
                let exact = self.choices.iter().find(|choice| *choice == text);
                let loose = || self.choices.iter().find(|choice| choice.eq_ignore_ascii_case(word));
                let found = exact.or_else(loose).cloned();
                found.ok_or_else(|| format!("must be one of {}", self.choices.join(", ")))
            }
        }
    }

    fn bound(&self, number: f64) -> Result<(), String> {
        let is_inside =
            self.min.is_none_or(|min| number >= min) && self.max.is_none_or(|max| number <= max);
        match (self.min, self.max) {
            (Some(min), Some(max)) if !is_inside => Err(format!("must be from {min} to {max}")),
            (Some(min), None) if !is_inside => Err(format!("must be at least {min}")),
            (None, Some(max)) if !is_inside => Err(format!("must be at most {max}")),
            _ => Ok(()),
        }
    }

    /// Whether users can make it any text.
    pub(super) fn is_free(&self) -> bool {
        self.kind == Kind::Text && self.pattern.is_none()
    }

    /// An empty value is none, as an empty field of a form is.
    fn value(&self, given: &Values) -> Result<Option<String>, String> {
        let given = given.get(&self.name).filter(|text| !text.is_empty());
        match given.or(self.default.as_ref()) {
            Some(text) => self.accept(text).map(Some),
            None if self.required => Err("is required".into()),
            None => Ok((self.kind == Kind::Boolean).then(|| "false".into())),
        }
    }

    /// Of the user's name for a file only the extensions are kept, by which programs tell formats.
    pub(super) fn name_of_file(&self, from: &str) -> String {
        let is_url = from.split_once(":/").is_some_and(|(scheme, _)| !scheme.contains('/'));
        let from = from.split(['?', '#']).next().filter(|_| is_url).unwrap_or(from);
        let last = from.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let is_extension = |part: &&str| {
            (1..=8).contains(&part.len()) && part.chars().all(|c| c.is_ascii_alphanumeric())
        };
        let parts = last.split_once('.').into_iter().flat_map(|(_, rest)| rest.rsplit('.'));
        let mut parts: Vec<_> = parts.take_while(is_extension).take(2).collect();
        parts.push(&self.name);
        parts.reverse();
        self.file_name.clone().unwrap_or_else(|| parts.join("."))
    }
}

pub(super) fn read_all(source: &Source, parent: &Node) -> Result<Vec<Parameter>, Remark> {
    each_named(source, parent, "parameters", |name, node| {
        let parameter = Parameter { name, ..typed(source, node)? };
        let checked = parameter.check().map_err(|cause| format!("{}: {cause}", parameter.name));
        checked.map(|()| parameter).map_err(|cause| source.remark(node.span().start, cause))
    })
}

/// Values to try a template out with. A text with no default gets none, as none would suit every key.
pub(super) fn samples(parameters: &[Parameter]) -> Values {
    let sample = |parameter: &Parameter| {
        let (min, max) = (parameter.min.unwrap_or(f64::MIN), parameter.max.unwrap_or(f64::MAX));
        let made_up = || match parameter.kind {
            Kind::Text | Kind::Boolean => None,
            Kind::Integer => Some(1_f64.clamp(min, max).ceil().to_string()),
            Kind::Number => Some(1_f64.clamp(min, max).to_string()),
            Kind::Choice => parameter.choices.first().cloned(),
            Kind::File => Some("file".into()),
        };
        let value = parameter.value(&Values::new()).ok().flatten().or_else(made_up)?;
        Some((parameter.name.clone(), value))
    };
    parameters.iter().filter_map(sample).collect()
}

pub fn problems(parameters: &[Parameter], given: &Values) -> Problems {
    let names = Vec::from_iter(parameters.iter().map(|parameter| parameter.name.as_str()));
    let known = if names.is_empty() {
        "there are none".into()
    } else {
        format!("there are {}", names.join(", "))
    };
    let unknown = given.keys().find(|name| !names.contains(&name.as_str()));
    let wrong =
        parameters.iter().filter_map(|own| Some((own.name.clone(), own.value(given).err()?)));
    wrong.chain(unknown.map(|name| (name.clone(), format!("is no parameter ({known})")))).collect()
}

/// Those that have a value, given or by default.
pub(super) fn settle(parameters: &[Parameter], given: &Values) -> Result<Values, String> {
    let problems = problems(parameters, given);
    if !problems.is_empty() {
        let each = problems.iter().map(|(name, cause)| format!("`{name}` {cause}"));
        return Err(Vec::from_iter(each).join("; "));
    }
    Ok(parameters
        .iter()
        .filter_map(|own| Some((own.name.clone(), own.value(given).ok()??)))
        .collect())
}
