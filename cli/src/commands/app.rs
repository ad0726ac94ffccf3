//! `xjob app`

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xjob_api::apps::{AppView, NO_APP};
use xjob_api::{Jobs, Origin, RunFiles, Service, new_job_id};
use xjob_languages::Spec;
use xjob_languages::template::{Kind, Parameter, TEMPLATE_BYTES, Template, Values, is_name};
use xjob_node::warn;

use super::{one_job, print_json, service, submit};
use crate::args::app::{AppCommand, AppCommands, AppRunArgs};
use crate::table::Table;
use crate::text::{self, safe};

/// Returns the exit code.
pub(crate) fn run(AppCommands::App(command): AppCommands, out: &mut dyn Write) -> Result<i32> {
    let service = &service()?;
    match command {
        AppCommand::Run(args) => return run_app(service, args, out),
        AppCommand::List { json: true } => print_json(out, &service.apps()?)?,
        AppCommand::List { json: false } => {
            let mut table = Table::new(&["NAME", "VERSION", "TITLE"]);
            for app in service.apps()? {
                table.row([
                    app.name,
                    text::maybe(app.version),
                    text::maybe(app.title.or(app.summary)),
                ]);
            }
            table.write(out)?;
        }
        AppCommand::Show { app, json } => {
            let view = service.app_view(find(service, &app)?)?;
            if json { print_json(out, &view)? } else { show(&view, out)? }
        }
        AppCommand::Import { file, json } => {
            let app = service.import_app(&read(&file)?.0)?;
            if json { print_json(out, &app)? } else { writeln!(out, "{}", app.name)? }
        }
        AppCommand::Export { name, json } => match service.export_app(&name)? {
            file if json => print_json(out, &file)?,
            file if io::stdout().is_terminal() => write_lines(&file.source, out)?,
            file => out.write_all(file.source.as_bytes())?,
        },
        AppCommand::Remove { name } => service.remove_app(&name)?,
        AppCommand::Action { job, action, values, template } => {
            let job = &one_job(service, Some(job))?;
            let template = match template {
                Some(path) => read(&path)?.1,
                None => {
                    service.app_of(job)?.with_context(|| format!("{NO_APP}; give --template"))?
                }
            };
            let deed = service.deed(template, job, &action, &distinct(values)?)?;
            service.act(job, deed, &action)?;
        }
    }
    Ok(0)
}

/// With the file's very text.
fn read(path: &Path) -> Result<(String, Template)> {
    let bytes = super::read_up_to(path, TEMPLATE_BYTES as u64)
        .with_context(|| format!("cannot read {path:?}"))?;
    let template = Template::read(&bytes).with_context(|| path.display().to_string())?;
    template
        .warnings
        .iter()
        .for_each(|remark| warn(safe(&format!("{}: {remark}", path.display()))));
    Ok((String::from_utf8(bytes)?, template))
}

/// No name has a dot or a slash.
fn find(service: &Service, app: &str) -> Result<Template> {
    if is_name(app) { service.app(app) } else { Ok(read(app.as_ref())?.1) }
}

fn distinct(pairs: Vec<(String, String)>) -> Result<Values> {
    let mut values = Values::new();
    for (name, value) in pairs {
        ensure!(values.insert(name.clone(), value).is_none(), "`{name}` is given twice");
    }
    Ok(values)
}

fn run_app(service: &Service, args: AppRunArgs, out: &mut dyn Write) -> Result<i32> {
    let (template, values) = (find(service, &args.app)?, distinct(args.values)?);
    let document = &service.app_jobs(&template, &values, args.cluster.as_deref(), new_job_id())?;
    let flags = &Spec { tags: Some(args.tags), ..Spec::default() };
    let jobs = Jobs { document, flags, origin: &Origin::here()? };
    if args.dry_run {
        return submit::describe(service, &jobs, args.json, None, out)
            .map(|()| 0)
            .context(args.app);
    }
    let ids = submit::submit_all(service, &jobs, args.json, out).context(args.app)?;
    let files = RunFiles { summary: None, trace: None };
    if args.wait { submit::see_out(service, &ids, args.quiet, &files) } else { Ok(0) }
}

fn write_lines(text: &str, out: &mut dyn Write) -> io::Result<()> {
    text.lines().try_for_each(|line| writeln!(out, "{}", safe(&line.replace('\t', "    "))))
}

fn takes(parameter: &Parameter) -> String {
    let kind = text::word(parameter.kind);
    match (parameter.min, parameter.max) {
        _ if parameter.kind == Kind::Choice => parameter.choices.join("|"),
        (Some(min), Some(max)) => format!("{kind}, {min} to {max}"),
        (Some(min), None) => format!("{kind}, from {min}"),
        (None, Some(max)) => format!("{kind}, up to {max}"),
        (None, None) => kind,
    }
}

fn meaning(label: &Option<String>, help: &Option<String>) -> String {
    let parts =
        label.iter().chain(help).map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    Vec::from_iter(parts).join(": ")
}

fn show(app: &AppView, out: &mut dyn Write) -> io::Result<()> {
    let about = &app.about;
    let version = about.version.iter().map(|version| format!(" {version}"));
    let title = about.title.iter().map(|title| format!(": {title}"));
    write_lines(&(about.name.clone() + &String::from_iter(version.chain(title))), out)?;
    app.help.iter().try_for_each(|help| write_lines(&format!("\n{}", help.trim()), out))?;
    let mut parameters = Table::new(&["PARAMETER", "TAKES", "DEFAULT", "MEANING"]);
    for own in &app.parameters {
        let default = own.default.clone().or(own.required.then(|| "(required)".into()));
        parameters.row([
            own.name.clone(),
            takes(own),
            text::maybe(default),
            meaning(&own.label, &own.help),
        ]);
    }
    let mut actions = Table::new(&["ACTION", "PARAMETERS", "MEANING"]);
    for own in &app.actions {
        let each = own.parameters.iter().map(|own| format!("{}=<{}>", own.name, takes(own)));
        actions.row([
            own.name.clone(),
            Vec::from_iter(each).join(" "),
            meaning(&own.label, &own.help),
        ]);
    }
    let mut site = Table::new(&["SITE VALUE", "CLUSTER", "IS"]);
    for (name, usual) in &app.site {
        site.row([name.clone(), "(default)".into(), usual.clone()]);
        for (cluster, values) in app.clusters.iter().filter(|(_, values)| values.contains_key(name))
        {
            site.row([name.clone(), cluster.clone(), values[name].clone()]);
        }
    }
    let mut rows = app.site.len();
    for (cluster, values) in &app.clusters {
        for (name, value) in values.iter().filter(|(name, _)| !app.site.contains_key(*name)) {
            let value = format!("{value} (the template has no such value, so it cannot run there)");
            site.row([name.clone(), cluster.clone(), value]);
            rows += 1;
        }
    }
    let tables = [(parameters, app.parameters.len()), (actions, app.actions.len()), (site, rows)];
    let mut filled = tables.into_iter().filter(|&(_, rows)| rows > 0);
    filled.try_for_each(|(table, _)| writeln!(out).and_then(|()| table.write(out)))
}
