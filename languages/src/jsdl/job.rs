//! A `JobDescription` as a spec: its name, its program and its files.

use std::cell::OnceCell;
use std::collections::HashMap;

use percent_encoding::percent_decode_str;

use super::reading::Item;
use super::tree::Space;
use super::{Fault, resources};
use crate::document::quoted;
use crate::{IfExists, Spec, Transfer, native};

/// In the schema's order.
pub(super) const ULIMITS: [(&str, &str); 7] = [
    ("FileSizeLimit", "fsize"),
    ("CoreDumpLimit", "core"),
    ("DataSegmentLimit", "data"),
    ("OpenDescriptorsLimit", "nofile"),
    ("StackSizeLimit", "stack"),
    ("CPUTimeLimit", "cpu"),
    ("VirtualMemoryLimit", "as"),
];
const APPLICATIONS: [&str; 3] = ["SPMDApplication", "POSIXApplication", "HPCProfileApplication"];
/// Every argument could repeat it.
const MOUNT_BYTES: usize = 1024;
/// GridWay's.
const JOB_ID: &str = "${JOB_ID}";

/// The first that any of those has.
pub(super) fn among<'a>(parents: &[Item<'a>], name: &'static str) -> Option<Item<'a>> {
    parents.iter().find_map(|parent| parent.get(name))
}

pub(super) fn read(description: Item) -> Result<Spec, Fault> {
    let mut spec = Spec::default();
    if let Some(identity) = description.get("JobIdentification") {
        spec.name = identity.get("JobName").and_then(Item::text);
        spec.account = identity.get("JobProject").and_then(Item::text);
        let short = identity.all("JobAnnotation").filter(|tag| tag.peek().len() <= 255);
        short
            .filter_map(Item::text)
            .take(64)
            .for_each(|tag| spec.tags.get_or_insert_default().push(tag));
    }
    let (application, wants) = (description.get("Application"), description.get("Resources"));
    let programs: Vec<_> = APPLICATIONS.iter().filter_map(|name| application?.get(name)).collect();
    let systems = wants.into_iter().flat_map(|wants| wants.all("FileSystem"));
    let systems = Systems(
        systems
            .filter_map(|system| Some((system.peek_at("name")?, (system, OnceCell::new()))))
            .collect(),
    );
    read_program(&programs, &systems, &mut spec)?;
    // Grisu has resources under Application.
    let places: Vec<_> = wants.into_iter().chain(application).collect();
    resources::read(&places, application.and_then(|all| all.get(APPLICATIONS[0])), &mut spec)?;
    for staging in description.all("DataStaging") {
        read_staging(staging, &systems, &mut spec)?;
    }
    let mut staged = spec.stage_in.iter().flatten().map(place_of);
    if let Some(program) = spec.command.first_mut()
        && !program.contains('/')
        && staged.any(|name| name == program)
    {
        program.insert_str(0, "./");
    }
    let extension = description.get("Extension").filter(|own| own.node().space == Space::Xjob);
    if let Some(extension) = extension {
        return extended(spec, extension);
    }
    if among(&programs, "Executable").and_then(Item::text).is_none() {
        let name = application.and_then(|all| all.get("ApplicationName"));
        let (name, program) =
            name.and_then(|name| Some((name, name.text()?))).ok_or_else(|| {
                application.unwrap_or(description).fault("has no `Executable` or `ApplicationName`")
            })?;
        name.warn(format!(
            "there is no `Executable`, so the `ApplicationName` {} is looked for in PATH",
            quoted(&program)
        ));
        spec.command.insert(0, program);
    }
    Ok(spec)
}

/// Each file system, with its mount point once something has asked for that.
struct Systems<'a>(HashMap<String, (Item<'a>, OnceCell<Option<String>>)>);

impl Systems<'_> {
    /// `~` is the account's home.
    fn mount(&self, name: &str) -> Option<String> {
        let read = |system: &Item| {
            system.get("name").map(Item::taken);
            system.get("MountPoint").filter(|mount| mount.peek().len() <= MOUNT_BYTES)?.text()
        };
        let stated =
            self.0.get(name).and_then(|(system, mount)| mount.get_or_init(|| read(system)).clone());
        let known = [("HOME", "~"), ("ROOT", "/"), ("TMP", "/tmp")];
        stated.or(known.iter().find(|known| known.0 == name).map(|known| known.1.into()))
    }

    /// `text` is that of `item`. Only a redirection and the folder can start at `~`.
    fn resolve(&self, item: Item, text: String, may_be_home: bool) -> String {
        let Some(system) = item.get("filesystemName") else { return text };
        match self.mount(system.exact().trim()).filter(|mount| may_be_home || mount != "~") {
            Some(mount) if text.is_empty() => mount,
            Some(mount) => {
                format!("{}/{}", mount.trim_end_matches('/'), text.trim_start_matches('/'))
            }
            None => {
                system.warn("`filesystemName` is ignored, as that file system has no `MountPoint`");
                text
            }
        }
    }
}

fn read_program(programs: &[Item], systems: &Systems, spec: &mut Spec) -> Result<(), Fault> {
    let path = |name, may_be_home| {
        let item = among(programs, name)?;
        let path = systems.resolve(item, item.text().unwrap_or_default(), may_be_home);
        Some(path).filter(|path| !path.is_empty())
    };
    spec.command.extend(path("Executable", false));
    spec.directory = path("WorkingDirectory", true);
    [spec.stdin, spec.stdout, spec.stderr] =
        ["Input", "Output", "Error"].map(|name| path(name, true).as_deref().map(pattern));
    let with_arguments = programs.iter().find(|program| program.get("Argument").is_some());
    for argument in with_arguments.into_iter().flat_map(|program| program.all("Argument")) {
        let text = systems.resolve(argument, argument.exact(), false);
        let is_code = spec
            .command
            .last()
            .is_some_and(|last| last.starts_with('-') && last.ends_with(['c', 'e']));
        if !is_code && text.contains(' ') && (text.starts_with('-') || text.contains('>')) {
            argument.warn(
                "an `Argument` is one word: it is not split at blanks, and > redirects nothing",
            );
        } else if text.contains(JOB_ID) {
            argument.warn("${JOB_ID} is replaced only in the names of files; the job has XJOB_JOB");
        }
        spec.command.push(text);
    }
    for variable in programs.iter().flat_map(|program| program.all("Environment")) {
        let name = variable.need("name")?.text().ok_or_else(|| variable.fault("has no `name`"))?;
        let value = systems.resolve(variable, variable.exact(), false);
        if spec.env.get_or_insert_default().insert(name, value).is_some() {
            variable.warn("this variable is set twice; the last value holds");
        }
    }
    let limit = |name| among(programs, name).map(Item::number).transpose();
    spec.time_limit_s = limit("WallTimeLimit")?;
    spec.memory_bytes = limit("MemoryLimit")?.map(|bytes| bytes as i64);
    for (element, name) in ULIMITS {
        if let Some(most) = limit(element)? {
            spec.ulimits.get_or_insert_default().insert(name.into(), most as u64);
        }
    }
    Ok(())
}

/// A name as a spec has it, where braces mean something.
pub(super) fn pattern(name: &str) -> String {
    let parts: Vec<_> = name.split(JOB_ID).map(|part| part.replace('{', "{{")).collect();
    parts.join("{job}")
}

/// An input's name in the job's folder.
pub(super) fn place_of(input: &Transfer) -> &str {
    input.to.as_deref().unwrap_or_else(|| last_part(&input.from))
}

pub(super) fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The submitter's file that a URI with no scheme names.
pub(super) fn local_path(uri: &str) -> Option<String> {
    let has_scheme = uri.split('/').next().is_some_and(|first| first.contains(':'));
    (!has_scheme).then(|| percent_decode_str(uri).decode_utf8_lossy().into())
}

fn read_staging(staging: Item, systems: &Systems, spec: &mut Spec) -> Result<(), Fault> {
    let (source, target) = (staging.get("Source"), staging.get("Target"));
    let name = staging.need("FileName")?;
    let name = pattern(&name.text().ok_or_else(|| name.fault("is empty"))?);
    if source.or(target).is_none() {
        staging.warn("`DataStaging` has no `Source` or `Target`, so nothing is staged");
    }
    if let Some(system) = staging.get("FilesystemName") {
        let mount = systems.mount(system.exact().trim());
        if mount.is_none() || mount != spec.directory {
            system.warn("`FilesystemName` is ignored: files are staged in the job's folder");
        }
    }
    let if_exists = match staging.get("CreationFlag") {
        Some(flag) => match flag.exact().trim().to_ascii_lowercase().as_str() {
            "overwrite" => None,
            "append" => Some(IfExists::Append),
            "dontoverwrite" => Some(IfExists::Keep),
            _ => return Err(flag.fault("takes overwrite, append or dontOverwrite")),
        },
        None => {
            staging.warn("`DataStaging` has no `CreationFlag`, so it overwrites");
            None
        }
    };
    // A scratch folder is removed, and nothing is removed from any other.
    if let Some(delete) = staging.get("DeleteOnTermination")
        && delete.is_true()? == spec.directory.is_none()
    {
        delete.taken();
    }
    // With no URI it is the submitter's file of that name.
    let far = |end: Item| match end.get("URI").and_then(Item::text) {
        Some(uri) => pattern(&local_path(&uri).unwrap_or(uri)),
        None => name.clone(),
    };
    let transfer = |from: String, to: String| Transfer {
        to: Some(to).filter(|to| to != last_part(&from)),
        from,
        if_exists,
    };
    if let Some(source) = source {
        spec.stage_in.get_or_insert_default().push(transfer(far(source), name.clone()));
    }
    if let Some(target) = target {
        spec.stage_out.get_or_insert_default().push(transfer(name.clone(), far(target)));
    }
    Ok(())
}

/// With what `write` could not say in JSDL.
fn extended(spec: Spec, extension: Item) -> Result<Spec, Fault> {
    let mut fields = serde_json::json!(spec);
    let unset = extension.get("Unset").map(Item::exact).unwrap_or_default();
    for name in unset.split_whitespace() {
        let field = fields.get_mut(name).filter(|_| name != "command");
        field.ok_or_else(|| extension.fault(&format!("cannot unset {}", quoted(name))))?.take();
    }
    if let Some(keys) = extension.get("Keys") {
        let own = native::fragment(&keys.exact())
            .map_err(|error| keys.fault(&format!("has, at its {error}")))?;
        let command = if own.command.is_empty() { spec.command } else { own.command.clone() };
        let own = serde_json::json!(Spec { command, ..own });
        for (name, value) in
            own.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            fields[name] = value.clone();
        }
    }
    serde_json::from_value(fields).map_err(|error| extension.fault(&error.to_string()))
}
