//! xjob's own job file, in TOML. `docs/job-files.md` describes it.

mod keys;
mod order;
mod pieces;
mod values;
mod write;

use std::rc::Rc;

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::keys::{JOB, LEVEL};
use self::pieces::places;
use self::values::{Fields, Reader, several};
pub(crate) use self::write::{job_table, write};
use crate::document::{Warnings, check_expansion};
use crate::{Document, Remark, Source, Spec};

/// Of a line that sets `command` or `script`: whether no shell would take it for an assignment.
fn sets_command(line: &str) -> Option<bool> {
    let (key, value) = line.trim().split_once('=')?;
    let is_ours = ["command", "script"].iter().any(|own| own.eq_ignore_ascii_case(key.trim_end()));
    (is_ours && !value.ends_with(';')).then(|| key.ends_with([' ', '\t']) || value.starts_with('['))
}

/// It has a line that no other language has, and is no shell script.
pub(crate) fn recognises(text: &str) -> bool {
    let is_table =
        |line: &str| ["[[job]]", "[[part]]"].iter().any(|own| own.eq_ignore_ascii_case(line));
    text.lines().any(|line| is_table(line.trim()) || sets_command(line) == Some(true))
        || (text.lines().any(|line| sets_command(line).is_some()) && resembles(text))
}

/// It is TOML, or only sets values, and has one of our keys.
pub(crate) fn resembles(text: &str) -> bool {
    let is_ours = |key: &str| key.eq_ignore_ascii_case("job") || keys::find(JOB, key).is_some();
    if let Ok(table) = DeTable::parse(text) {
        return table.get_ref().keys().any(|key| is_ours(key.get_ref()));
    }
    let only_sets = |line: &str| match line.split_once('=') {
        _ if line.is_empty() || line.starts_with('#') => true,
        Some((key, value)) => !key.trim_end().contains(' ') && !value.contains([';', '$', '`']),
        None => line.starts_with('[') && line.ends_with(']'),
    };
    text.lines().map(str::trim).all(only_sets)
        && text.lines().any(|line| sets_command(line).is_some())
}

pub(crate) fn read(source: &Source) -> Result<Document, Remark> {
    jobs(source, parse(source)?)
}

pub(crate) fn parse<'a>(source: &Source<'a>) -> Result<Spanned<DeTable<'a>>, Remark> {
    DeTable::parse(source.text).map_err(|error| {
        let cause = match error.message() {
            cause if cause.contains("recurs") => "it is nested more than 80 deep".into(),
            cause => format!("not TOML: {}", cause.replace('\n', "; ")),
        };
        source.remark(error.span().map_or(0, |span| span.start), cause)
    })
}

/// Of a table that is one job, or has them in `job` beside their defaults.
pub(crate) fn jobs(source: &Source, table: Spanned<DeTable>) -> Result<Document, Remark> {
    let (start, mut table) = (table.span().start, table.into_inner());
    let is_list = |key: &str| ["job", "jobs"].iter().any(|name| name.eq_ignore_ascii_case(key));
    let key = table.keys().find(|key| is_list(key.get_ref())).cloned();
    let listed = key.and_then(|key| table.remove(&key));
    let mut reader = Reader { source, warnings: Warnings::default() };
    let defaults = reader.table(JOB, &table)?;
    let is_lone = listed.is_none();
    let listed = listed.unwrap_or(Spanned::new(start..start, DeValue::Table(DeTable::new())));
    let (tables, common) = (several(&listed), places(&table));
    check_expansion(tables.len(), Value::from(defaults.clone()).to_string().len())
        .map_err(|cause| source.remark(listed.span().start, cause))?;
    let fail = |job: usize, cause: String| source.remark(tables[job].span().start, cause);
    let (mut jobs, mut own) = (Vec::new(), Vec::new());
    for (job, table) in tables.iter().enumerate() {
        let table = table.get_ref().as_table();
        let table =
            table.ok_or_else(|| fail(job, "write each job as a table, under [[job]]".into()))?;
        jobs.push(reader.table(JOB, table)?);
        own.push(places(table));
        spec(joined(&jobs[job], &defaults)).map_err(|cause| fail(job, cause))?;
    }
    // A lone job that comes after its own name means an earlier one.
    let order = if is_lone { Ok(vec![0]) } else { order::order(&jobs, &defaults) };
    let order = order.map_err(|(job, cause)| fail(job, cause))?;
    let (count, text) = (jobs.len(), source.text.to_owned());
    let fields =
        Rc::new(move |number: usize| (order[number], joined(&jobs[order[number]], &defaults)));
    let same = fields.clone();
    Ok(Document {
        count,
        job: Box::new(move |number| spec(same(number).1).map_err(|cause| Remark::after("", cause))),
        warnings: reader.warnings.remarks(source),
        pieces: Some(Box::new(move |number| {
            let (job, fields) = fields(number);
            own[job].iter().chain(&common).filter_map(|place| place.piece(&fields, &text)).collect()
        })),
    })
}

/// The keys of one job, which need not be complete.
pub(crate) fn fragment(text: &str) -> Result<Spec, Remark> {
    let source = Source { name: "", text, include: &|_| Err("no file can be named here".into()) };
    let mut reader = Reader { source: &source, warnings: Warnings::default() };
    let mut fields = reader.table(JOB, parse(&source)?.get_ref())?;
    fields.entry("command").or_insert(Value::Array(Vec::new()));
    spec(fields).map_err(|cause| source.remark(0, cause))
}

fn joined(own: &Fields, defaults: &Fields) -> Fields {
    let mut fields = defaults.clone();
    for (name, value) in own {
        match (fields.get_mut(name), value) {
            (Some(Value::Object(all)), Value::Object(more)) => all.extend(more.clone()),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
    fields
}

fn spec(mut fields: Fields) -> Result<Spec, String> {
    let level: Fields = LEVEL.iter().filter_map(|&name| fields.remove_entry(name)).collect();
    if level.contains_key(LEVEL[0]) {
        fields.insert("service_level".into(), level.into());
    } else if !level.is_empty() {
        return Err(
            "`else`, `patience`, `warn-signal`, `grace` and `cool-down` need `while`".into()
        );
    }
    let has_command = fields.contains_key("command");
    let mut spec: Spec =
        serde_json::from_value(fields.into()).map_err(|error| error.to_string())?;
    match &spec.script {
        _ if has_command => {}
        Some(script) => spec.command = crate::batch::command(script, "/bin/sh"),
        None if spec.parts.is_some() => {}
        None => return Err("the job has no `command` or `script`".into()),
    }
    Ok(spec)
}
