//! xjob's own job file, in TOML. `docs/job-files.md` describes it.

mod keys;
mod order;
mod values;
mod write;

use serde_json::Value;
use toml::Spanned;
use toml::de::DeTable;

use self::keys::{JOB, LEVEL};
use self::values::{Fields, Reader, several};
pub(crate) use self::write::{job_table, write};
use crate::document::{Warnings, check_expansion};
use crate::{Document, Remark, Source, Spec};

/// It has a line that no other language has, and that is no assignment of a shell's.
pub(crate) fn recognises(text: &str) -> bool {
    text.lines().map(str::trim).any(|line| {
        let is =
            |word: &str, known: [&str; 2]| known.iter().any(|key| key.eq_ignore_ascii_case(word));
        let sets_command = line.split_once('=').is_some_and(|(key, value)| {
            is(key.trim_end(), ["command", "script"])
                && (key.ends_with([' ', '\t']) || value.starts_with('['))
                && !value.ends_with(';')
        });
        sets_command || is(line, ["[[job]]", "[[part]]"])
    })
}

/// It is TOML and no shell script, and has one of our keys.
pub(crate) fn resembles(text: &str) -> bool {
    let is_ours = |key: &str| key == "job" || keys::find(JOB, key).is_some();
    text.contains(" = ")
        && DeTable::parse(text)
            .is_ok_and(|table| table.get_ref().keys().any(|key| is_ours(key.get_ref())))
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
    let Some(listed) = listed else {
        let job = spec(defaults).map_err(|cause| source.remark(start, cause))?;
        return Ok(Document::of(vec![job], reader.warnings.remarks(source)));
    };
    let tables = several(&listed);
    check_expansion(tables.len(), Value::from(defaults.clone()).to_string().len())
        .map_err(|cause| source.remark(listed.span().start, cause))?;
    let fail = |job: usize, cause: String| source.remark(tables[job].span().start, cause);
    let mut jobs = Vec::new();
    for (job, table) in tables.iter().enumerate() {
        let table = table.get_ref().as_table();
        let table =
            table.ok_or_else(|| fail(job, "write each job as a table, under [[job]]".into()))?;
        jobs.push(reader.table(JOB, table)?);
        spec(joined(&jobs[job], &defaults)).map_err(|cause| fail(job, cause))?;
    }
    let order = order::order(&jobs, &defaults).map_err(|(job, cause)| fail(job, cause))?;
    Ok(Document {
        count: jobs.len(),
        job: Box::new(move |number| {
            spec(joined(&jobs[order[number]], &defaults)).map_err(|cause| Remark::after("", cause))
        }),
        warnings: reader.warnings.remarks(source),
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
        Some(script) => {
            let first = script.lines().next().and_then(|line| line.strip_prefix("#!"));
            let words = first
                .unwrap_or("/bin/sh")
                .trim()
                .splitn(2, [' ', '\t'])
                .map(str::trim)
                .chain(["{script}"]);
            spec.command = words.map(String::from).collect();
        }
        None if spec.parts.is_some() => {}
        None => return Err("the job has no `command` or `script`".into()),
    }
    Ok(spec)
}
