//! `xjob cluster` and `xjob pilot`

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xjob_api::clusters::ClusterView;
use xjob_api::pilots::{PilotFailures, PilotsView};
use xjob_drivers::Driver;
use xjob_schemas::{Attribute, Cluster, JobId, Nanos, Pilots, seconds};

use super::{print_json, service};
use crate::args::Setting;
use crate::args::batch::{BatchCommands, ClusterArgs, ClusterCommand};
use crate::table::Table;
use crate::text;

const DRIVER_BYTES: u64 = 64 << 10;

/// Returns the exit code.
pub(crate) fn run(command: BatchCommands, out: &mut dyn Write) -> Result<i32> {
    match command {
        BatchCommands::Cluster(command) => cluster(command, out),
        BatchCommands::Pilot { terms } => xjob_node::local::pilot(serde_json::from_str(&terms)?),
    }
    .map(|()| 0)
}

fn cluster(command: ClusterCommand, out: &mut dyn Write) -> Result<()> {
    match command {
        ClusterCommand::Add(args) => change(*args, true, out),
        ClusterCommand::Set(args) => change(*args, false, out),
        ClusterCommand::Remove { name } => service()?.remove_cluster(&name),
        ClusterCommand::List { json: true } => print_json(out, &service()?.clusters()?),
        ClusterCommand::List { json: false } => list(&service()?.clusters()?, out),
        ClusterCommand::Show { name, json: true } => print_json(out, &service()?.cluster(&name)?),
        ClusterCommand::Show { name, json: false } => show(&service()?.cluster(&name)?, out),
        ClusterCommand::Drivers { name, json } => drivers(name, json, out),
    }
}

fn change(args: ClusterArgs, is_new: bool, out: &mut dyn Write) -> Result<()> {
    let (service, name, json) = (service()?, args.name.clone(), args.json);
    let old = if is_new {
        let exists = service.clusters()?.iter().any(|view| view.name == name);
        ensure!(!exists, "a cluster is named {name} already; change it with `xjob cluster set`");
        Cluster::default()
    } else {
        service.cluster(&name)?.settings
    };
    let view = service.set_cluster(&name, changed(old, args)?)?;
    if json { print_json(out, &view) } else { Ok(()) }
}

fn set<T>(field: &mut Option<T>, new: Option<Setting<T>>) {
    if let Some(Setting(new)) = new {
        *field = new;
    }
}

fn set_seconds(field: &mut Option<f64>, new: Option<Setting<Nanos>>) {
    set(field, new.map(|Setting(time)| Setting(time.map(seconds))));
}

fn changed(mut cluster: Cluster, args: ClusterArgs) -> Result<Cluster> {
    match args.driver {
        Some(path) if path.contains(['/', '.']) => {
            cluster.driver_source = Some(read_driver(&path)?);
            cluster.driver = Path::new(&path).file_stem().unwrap_or_default().display().to_string();
        }
        Some(name) => (cluster.driver, cluster.driver_source) = (name, None),
        None => {}
    }
    if matches!(args.ssh, Some(Setting(None))) {
        cluster.ssh_flags.clear();
    }
    for (field, new) in [
        (&mut cluster.ssh, args.ssh),
        (&mut cluster.gateway, args.gateway),
        (&mut cluster.folder, args.folder),
        (&mut cluster.program, args.program),
        (&mut cluster.queue, args.queue),
        (&mut cluster.account, args.account),
        (&mut cluster.before, args.before),
        (&mut cluster.after, args.after),
    ] {
        set(field, new);
    }
    for (field, new) in [(&mut cluster.ssh_flags, args.ssh_flags), (&mut cluster.flags, args.flags)]
    {
        if !new.is_empty() {
            *field = if new == ["none"] { Vec::new() } else { new };
        }
    }
    set(&mut cluster.cpus, args.cpus);
    set(&mut cluster.gpus, args.gpus);
    set(&mut cluster.submissions_per_s, args.submit_rate);
    set_seconds(&mut cluster.poll_s, args.poll);
    cluster.open = args.open.unwrap_or(cluster.open);
    cluster.allow_root = args.allow_root.unwrap_or(cluster.allow_root);
    for (name, value) in args.env {
        cluster.env.remove(&name);
        cluster.env.extend((!value.is_empty()).then_some((name, value)));
    }
    for (name, value) in args.attributes {
        cluster.attributes.retain(|other, _| !other.eq_ignore_ascii_case(&name));
        cluster
            .attributes
            .extend((value != Attribute::Text(String::new())).then_some((name, value)));
    }
    for (app, name, value) in args.apps {
        let values = cluster.apps.entry(app).or_default();
        values.remove(&name);
        values.extend((!value.is_empty()).then_some((name, value)));
    }
    cluster.apps.retain(|_, values| !values.is_empty());
    if let Some(Setting(most)) = args.pilots {
        let old = cluster.pilots.unwrap_or(Pilots { cpus: 1, ..Pilots::default() });
        cluster.pilots = most.filter(|&most| most > 0).map(|most| Pilots { most, ..old });
    }
    let Some(pilots) = &mut cluster.pilots else {
        let is_sized = args.pilot_cpus.is_some() || args.pilot_mem.is_some();
        let is_timed = args.pilot_time.or(args.pilot_idle).is_some();
        ensure!(!is_sized && !is_timed, "the cluster has no pilots; give --pilots N too");
        return Ok(cluster);
    };
    pilots.cpus = args.pilot_cpus.unwrap_or(pilots.cpus);
    set(&mut pilots.memory_bytes, args.pilot_mem);
    set_seconds(&mut pilots.time_limit_s, args.pilot_time);
    set_seconds(&mut pilots.idle_s, args.pilot_idle);
    Ok(cluster)
}

fn read_driver(path: &str) -> Result<String> {
    let bytes = super::read_up_to(path.as_ref(), DRIVER_BYTES)
        .with_context(|| format!("cannot read {path}"))?;
    ensure!(bytes.len() as u64 <= DRIVER_BYTES, "{path} is larger than 64 KiB");
    let source = String::from_utf8(bytes).ok().with_context(|| format!("{path} is not UTF-8"))?;
    Ok(source.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn drivers(name: Option<String>, json: bool, out: &mut dyn Write) -> Result<()> {
    let mut shipped = Driver::shipped().iter();
    let Some(name) = name else {
        let names: Vec<_> = shipped.map(|(name, _)| name.to_string()).collect();
        return if json {
            print_json(out, &names)
        } else {
            Ok(writeln!(out, "{}", names.join("\n"))?)
        };
    };
    let (_, source) = shipped.find(|(other, _)| **other == *name).with_context(|| {
        format!("xjob ships no driver named {name:?}; see `xjob cluster drivers`")
    })?;
    if json {
        print_json(out, &json!({"name": name, "source": source}))
    } else {
        Ok(out.write_all(source.as_bytes())?)
    }
}

/// In lines of their own, as a table's are cut.
fn troubles(view: &ClusterView, out: &mut dyn Write) -> Result<()> {
    let failed = view.pilots.iter().filter_map(|pilots| {
        let PilotFailures { count, job, cause, next_try } = pilots.failures.as_ref()?;
        let (owner, next_try) = (&pilots.owner, text::local_time(next_try));
        Some(format!(
            "{owner}'s pilot {job} failed ({count} in a row; no other before {next_try}): {cause}"
        ))
    });
    let mut lines = view.trouble.iter().cloned().chain(failed);
    Ok(lines.try_for_each(|line| writeln!(out, "{}: {}", view.name, text::safe(&line)))?)
}

fn pilot_counts(view: &ClusterView) -> String {
    let count = |jobs: fn(&PilotsView) -> &[JobId]| view.pilots.iter().flat_map(jobs).count();
    let (queued, running) = (count(|pilots| &pilots.queued), count(|pilots| &pilots.running));
    let has_any = view.settings.pilots.is_some() || queued + running > 0;
    text::maybe(has_any.then(|| format!("{queued} queued, {running} running")))
}

fn states(views: &[ClusterView]) -> Table {
    let mut table = Table::new(&["CLUSTER", "STATE", "DRIVER", ">QUEUED", ">RUNNING", "PILOTS"]);
    for view in views {
        table.row([
            view.name.clone(),
            text::word(view.state),
            view.settings.driver.clone(),
            view.queued.to_string(),
            view.running.to_string(),
            pilot_counts(view),
        ]);
    }
    table
}

fn list(views: &[ClusterView], out: &mut dyn Write) -> Result<()> {
    states(views).write(out)?;
    views.iter().try_for_each(|view| troubles(view, out))
}

fn add_settings(table: &mut Table, name: &str, value: &Value) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(field, value)| {
            add_settings(table, format!("{name}.{field}").trim_start_matches('.'), value)
        }),
        Value::Null => {}
        Value::Array(items) if items.is_empty() => {}
        Value::String(source) if name == "driver_source" => {
            table.row([name.into(), format!("{} lines; see --json", source.lines().count())])
        }
        Value::String(text) => table.row([name.into(), text.clone()]),
        other => table.row([name.into(), other.to_string()]),
    }
}

fn show(view: &ClusterView, out: &mut dyn Write) -> Result<()> {
    list(std::slice::from_ref(view), out)?;
    let mut table = Table::new(&["SETTING", "VALUE"]);
    add_settings(&mut table, "", &serde_json::to_value(&view.settings)?);
    writeln!(out)?;
    Ok(table.write(out)?)
}
