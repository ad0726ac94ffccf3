//! `xjob script`

mod console;
mod functions;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use xjob_api::scripts::ScriptView;
use xjob_expr::lua;

use super::{print_json, service};
use crate::args::script::{self as args, ScriptCommand, ScriptCommands};
use crate::table::Table;
use crate::text::{self, safe};

/// Returns the exit code.
pub(crate) fn run(command: ScriptCommands, out: &mut dyn Write) -> Result<i32> {
    match command {
        ScriptCommands::Script(command) => script(command, out).map(|()| 0),
        ScriptCommands::Console(args) => console::console(args, out),
    }
}

fn read_source(path: &Path) -> Result<String> {
    let bytes = super::read_up_to(path, lua::SOURCE_BYTES as u64)?;
    ensure!(bytes.len() <= lua::SOURCE_BYTES, "a script can have at most 64 KiB");
    String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        anyhow!(
            "line {} is not UTF-8; save the file as that",
            before.split(|&byte| byte == b'\n').count()
        )
    })
}

fn script(command: ScriptCommand, out: &mut dyn Write) -> Result<()> {
    match command {
        ScriptCommand::Load { kind, file, name, json } => {
            let checked = read_source(&file).and_then(|source| {
                lua::check(&source)?;
                lua::try_out(kind.into(), &source)?;
                Ok(source)
            });
            let source = checked.with_context(|| format!("cannot load {}", file.display()))?;
            let name = name.map_or_else(
                || args::name(&file.file_stem().unwrap_or_default().to_string_lossy()),
                Ok,
            )?;
            let loaded = service()?
                .load_script(&name, kind.into(), &source, &xjob_node::account())
                .with_context(|| format!("cannot load {} as {name:?}", file.display()))?;
            if json {
                return print_json(out, &loaded);
            }
            Ok(writeln!(
                out,
                "{} {name}, version {}",
                text::word(loaded.kind),
                loaded.about.version
            )?)
        }
        ScriptCommand::List { json: true } => print_json(out, &service()?.scripts()?),
        ScriptCommand::List { json: false } => Ok(table(service()?.scripts()?).write(out)?),
        ScriptCommand::Show { name, version, json } => {
            let script = service()?.script(&name, version)?;
            if json {
                print_json(out, &script)
            } else if io::stdout().is_terminal() {
                Ok(script.source.lines().try_for_each(|line| write_line(out, line))?)
            } else {
                Ok(out.write_all(script.source.as_bytes())?)
            }
        }
        ScriptCommand::Remove { name } => service()?.remove_script(&name),
    }
}

/// Harmless to a terminal, but with its tabs.
fn write_line(out: &mut dyn Write, line: &str) -> io::Result<()> {
    writeln!(out, "{}", Vec::from_iter(line.split('\t').map(safe)).join("\t"))
}

fn table(scripts: Vec<ScriptView>) -> Table {
    let mut table = Table::new(&["NAME", "KIND", ">VERSION", "LOADED", "BY", "STATE"]);
    for script in scripts {
        for version in script.versions {
            let loaded = version.loaded.parse::<jiff::Timestamp>().ok();
            table.row([
                script.name.clone(),
                text::word(script.kind),
                version.version.to_string(),
                text::maybe(loaded.map(|time| text::moment(time.as_nanosecond() as i64, "%F %T"))),
                version.loaded_by,
                match version.failure {
                    Some(failure) => {
                        let place = failure.node.map(|node| format!(" on {node}"));
                        format!("failed{}: {}", place.unwrap_or_default(), failure.cause)
                    }
                    None if script.version == Some(version.version) => "in use".into(),
                    None => "replaced".into(),
                },
            ]);
        }
    }
    table
}
