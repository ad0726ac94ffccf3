//! Takes a job apart by its keys, so that a fault that is found later gets its place in the file.

use serde_json::{Value, json};
use toml::de::DeTable;
use xjob_schemas::MOST_PARTS;

use super::keys::{self, JOB, Key, Kind, LEVEL};
use super::values::{Fields, several};
use crate::{Remark, Spec};

pub(super) struct Place {
    key: &'static Key,
    /// The number of the part whose key it is.
    part: Option<usize>,
    at: usize,
    is_bare_size: bool,
}

/// Those of a part's keys come before that of all the parts.
pub(super) fn places(table: &DeTable) -> Vec<Place> {
    of_table(JOB, table, None)
}

fn of_table(keys: &'static [Key], table: &DeTable, part: Option<usize>) -> Vec<Place> {
    let mut places = Vec::new();
    for (name, item) in table {
        let Some(key) = keys::find(keys, name.get_ref()) else { continue };
        if let Kind::Tables(keys) = key.2 {
            let parts = several(item).iter().filter_map(|part| part.get_ref().as_table());
            let parts = parts.take(MOST_PARTS).enumerate();
            places.extend(parts.flat_map(|(number, part)| of_table(keys, part, Some(number))));
        }
        let is_bare = item.get_ref().as_str().is_none_or(|text| text.parse::<u64>().is_ok());
        let is_bare_size = is_bare && matches!(key.2, Kind::Size);
        places.push(Place { key, part, at: item.span().start, is_bare_size });
    }
    places
}

impl Place {
    /// With a job that has only this of the `fields`.
    pub(super) fn piece(&self, fields: &Fields, text: &str) -> Option<(Remark, Spec)> {
        let &(flag, field, _) = self.key;
        let mut own = Fields::from_iter([("command".into(), Value::from(["true"]))]);
        match self.part {
            Some(part) => {
                own.insert("parts".into(), json!([{ field: fields.get("parts")?[part][field] }]))
            }
            None => own.insert(field.into(), fields.get(field)?.clone()),
        };
        if LEVEL.contains(&field) {
            own.insert(LEVEL[0].into(), fields.get(LEVEL[0])?.clone());
        }
        let hint = if self.is_bare_size { ", where a bare number is bytes" } else { "" };
        let remark = Remark::after(text.get(..self.at)?, format!("in `{flag}`{hint}"));
        Some((remark, super::spec(own).ok()?))
    }
}
