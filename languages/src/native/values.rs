//! Turns a TOML table into the fields of a spec, with the place of whatever is wrong.

use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use xjob_expr::classad::Expression;
use xjob_expr::quantity;

use super::keys::{self, Key, Kind, TRANSFER};
use crate::document::{Warnings, quoted, with_line_feeds};
use crate::{Remark, Source};

pub(super) type Fields = Map<String, Value>;
type Item<'a> = Spanned<DeValue<'a>>;

const SHELL_OPERATORS: [&str; 10] = ["|", "||", "&&", "&", ";", "<", ">", ">>", "2>", "2>&1"];

pub(super) struct Reader<'a> {
    pub source: &'a Source<'a>,
    pub warnings: Warnings,
}

impl Reader<'_> {
    pub(super) fn table(
        &mut self,
        keys: &'static [Key],
        table: &DeTable,
    ) -> Result<Fields, Remark> {
        let mut fields = Fields::new();
        for (name, item) in table {
            let (at, name) = (name.span().start, name.get_ref());
            let Some(&(flag, field, kind)) = keys::find(keys, name) else {
                let advice =
                    keys::nearest(keys, name).map(|key| format!("; did you mean `{key}`?"));
                let cause = format!("unknown key {}{}", quoted(name), advice.unwrap_or_default());
                return Err(self.source.remark(at, cause));
            };
            if fields.insert(field.into(), self.value(flag, kind, item)?).is_some() {
                return Err(self.source.remark(at, format!("`{field}` is given twice")));
            }
        }
        Ok(fields)
    }

    fn value(&mut self, key: &str, kind: Kind, item: &Item) -> Result<Value, Remark> {
        let (source, at, value) = (self.source, item.span().start, item.get_ref());
        let fail = |cause: String| source.remark(at, cause);
        let read = match (kind, value) {
            (Kind::Texts | Kind::Words, DeValue::Array(_)) | (Kind::Texts, _) => {
                let each = several(item).iter().map(|item| self.value(key, Kind::Text, item));
                Some(each.collect::<Result<_, _>>()?)
            }
            (Kind::Words, DeValue::String(line)) => {
                let words = shlex::split(line)
                    .ok_or_else(|| fail(format!("a quote in `{key}` is not closed")))?;
                let mut bare =
                    line.split_whitespace().filter(|word| SHELL_OPERATORS.contains(word));
                if let Some(sign) = bare.next().filter(|sign| words.iter().any(|word| word == sign))
                {
                    let text = format!(
                        "no shell reads `{key}`, so `{sign}` is an argument; use `script` or `sh -c`"
                    );
                    self.warnings.add(at, text);
                }
                Some(words.into())
            }
            (Kind::Named(&each), DeValue::Table(table)) => {
                let entries = table.iter().map(|(name, item)| {
                    Ok((name.get_ref().to_string(), self.value(key, each, item)?))
                });
                Some(Value::Object(entries.collect::<Result<_, Remark>>()?))
            }
            (Kind::Tables(_) | Kind::Transfers, _) => {
                let each = several(item).iter().map(|item| self.entry(key, kind, item));
                Some(each.collect::<Result<_, _>>()?)
            }
            (Kind::LinesOf, DeValue::String(path)) => {
                let text = (source.include)(path)
                    .and_then(|bytes| {
                        String::from_utf8(bytes).map_err(|_| "it is not UTF-8".into())
                    })
                    .map_err(|cause| fail(format!("cannot read {}: {cause}", quoted(path))))?;
                Some(
                    with_line_feeds(&text).lines().filter(|line| !line.trim().is_empty()).collect(),
                )
            }
            (Kind::Expression, _) => {
                let text = text(value);
                let parsed = text.as_deref().map(|text| text.parse::<Expression>()?.check());
                parsed.transpose().map_err(|error| fail(format!("in `{key}`, {error}")))?;
                text.map(Value::from)
            }
            _ => text(value).and_then(|text| scalar(kind, text)),
        };
        read.ok_or_else(|| self.mismatch(key, kind, item))
    }

    fn entry(&mut self, key: &str, kind: Kind, item: &Item) -> Result<Value, Remark> {
        match (kind, item.get_ref()) {
            (Kind::Tables(keys), DeValue::Table(table)) => Ok(self.table(keys, table)?.into()),
            (Kind::Transfers, DeValue::String(from)) => Ok(serde_json::json!({ "from": from })),
            (Kind::Transfers, DeValue::Table(table)) => {
                let fields = self.table(TRANSFER, table)?;
                let lacking =
                    || self.source.remark(item.span().start, format!("`{key}` needs `from`"));
                fields.contains_key("from").then(|| fields.into()).ok_or_else(lacking)
            }
            _ => Err(self.mismatch(key, kind, item)),
        }
    }

    fn mismatch(&self, key: &str, kind: Kind, item: &Item) -> Remark {
        let wanted = match kind {
            Kind::Text | Kind::Texts | Kind::Expression | Kind::LinesOf => "text",
            Kind::Words => "a list of words, or a text",
            Kind::Flag => "true or false",
            Kind::Count => "a whole number from 0 to 4,294,967,295",
            Kind::Integer => "a whole number",
            Kind::Size => "a size such as \"512M\" or \"2GiB\"",
            Kind::Duration => "a duration such as \"90s\", \"1h30m\" or \"01:30:00\"",
            Kind::Choice(choices) => &format!("one of {}", choices.join(", ")),
            Kind::Leftover => "wait or kill",
            Kind::Named(_) => "a table, such as { NAME = 1 }",
            Kind::Tables(_) => "tables",
            Kind::Transfers => "paths, or tables with `from` and `to`",
        };
        let found = match item.get_ref() {
            DeValue::Array(_) => "a list".into(),
            value => text(value).map_or("a table".into(), |text| quoted(&text)),
        };
        self.source.remark(item.span().start, format!("`{key}` takes {wanted}, not {found}"))
    }
}

pub(super) fn several<'a, 'b>(item: &'a Item<'b>) -> &'a [Item<'b>] {
    item.get_ref().as_array().map_or(std::slice::from_ref(item), |items| items)
}

/// Quotes around a number make no difference, as on a command line.
fn text(value: &DeValue) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).ok()?.to_string()
        }
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => return None,
    })
}

fn scalar(kind: Kind, text: String) -> Option<Value> {
    let word = text.trim();
    let choice =
        |choices: &[&str]| choices.iter().position(|known| known.eq_ignore_ascii_case(word));
    Some(match kind {
        Kind::Text => text.into(),
        Kind::Flag => (choice(&["false", "true"])? == 1).into(),
        Kind::Leftover => (choice(&["wait", "kill", "false", "true"])? % 2 == 1).into(),
        Kind::Choice(choices) => choices[choice(choices)?].into(),
        Kind::Count => word.parse::<u32>().ok()?.into(),
        Kind::Integer => word.parse::<i32>().ok()?.into(),
        Kind::Size => {
            let with_unit =
                || quantity::size(word).filter(|bytes| (0.0..u64::MAX as f64).contains(bytes));
            word.parse::<u64>().ok().or_else(|| Some(with_unit()? as u64))?.into()
        }
        Kind::Duration => {
            let with_unit = || quantity::duration(word).map(xjob_schemas::seconds);
            quantity::number(word).or_else(with_unit).filter(|&seconds| seconds >= 0.0)?.into()
        }
        _ => return None,
    })
}
