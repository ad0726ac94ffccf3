//! Writes specs as a job file that reads back to the same.

use serde_json::Value as Json;
use toml::{Table, Value};

use super::keys::{JOB, Key, Kind, TRANSFER};
use crate::Spec;

pub(crate) fn write(jobs: &[Spec]) -> String {
    match jobs {
        [job] => job_table(job).to_string(),
        _ => {
            let jobs = jobs.iter().map(|job| job_table(job).into()).collect();
            Table::from_iter([("job".into(), Value::Array(jobs))]).to_string()
        }
    }
}

pub(crate) fn job_table(job: &Spec) -> Table {
    let mut fields = serde_json::json!(job);
    if let Json::Object(level) = fields["service_level"].take() {
        level.into_iter().for_each(|(name, value)| fields[name] = value);
    }
    table(JOB, &fields)
}

fn table(keys: &[Key], fields: &Json) -> Table {
    let entry = |&(flag, field, kind): &Key| Some((flag.into(), value(kind, &fields[field])?));
    keys.iter().filter_map(entry).collect()
}

fn value(kind: Kind, field: &Json) -> Option<Value> {
    let tables =
        |keys| Some(field.as_array()?.iter().map(|each| table(keys, each)).collect::<Vec<_>>());
    Some(match kind {
        Kind::LinesOf => return None,
        Kind::Leftover => if field.as_bool()? { "kill" } else { "wait" }.into(),
        Kind::Size => size(field)?,
        Kind::Duration => duration(field.as_f64()?),
        Kind::Named(&each) => {
            let entries = field.as_object()?.iter();
            Value::Table(
                entries
                    .filter_map(|(name, field)| Some((name.clone(), value(each, field)?)))
                    .collect(),
            )
        }
        Kind::Tables(keys) => tables(keys)?.into(),
        Kind::Transfers => tables(TRANSFER)?.into(),
        _ => Value::try_from(field).ok()?,
    })
}

fn size(field: &Json) -> Option<Value> {
    let bytes = field.as_number()?.as_i128()?;
    let is_whole = |shift: u32| (1..1 << 53).contains(&bytes) && bytes.trailing_zeros() >= shift;
    Some(match [(40, "TiB"), (30, "GiB"), (20, "MiB")].into_iter().find(|unit| is_whole(unit.0)) {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift).into(),
        None => i64::try_from(bytes).map_or_else(|_| bytes.to_string().into(), Value::from),
    })
}

fn duration(seconds: f64) -> Value {
    if seconds.fract() != 0.0 || !(1.0..1e9).contains(&seconds) {
        return seconds.into();
    }
    let whole = seconds as u64;
    let parts = [(whole / 3600, 'h'), (whole / 60 % 60, 'm'), (whole % 60, 's')].into_iter();
    parts
        .filter(|part| part.0 > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect::<String>()
        .into()
}
