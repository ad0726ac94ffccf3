//! Writes specs as JSDL. The standard elements are read back, and whatever then differs from the spec
//! goes in an extension of ours.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::Regex;
use serde_json::{Map, Value};
use xjob_schemas::Mpi;

use super::element::{Element, NAMESPACES, branch, document, is_xml, leaf};
use super::job::{ULIMITS, last_part};
use super::sweep::MOST_PARAMETERS;
use crate::{IfExists, Source, Spec, Transfer, native};

const IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'*');

static URL: LazyLock<Regex> = LazyLock::new(|| {
    let host = r"//([\w.~:-]*@)?[\w.-]*(:\d{1,5})?";
    Regex::new(&format!(r"^[a-z][a-z0-9+.-]*:{host}([/?]([\w.~:@/?&=+,;*-]|%[0-9A-F]{{2}})*)?$"))
        .expect("it is a pattern")
});

pub(crate) fn write(jobs: &[Spec]) -> Result<(String, Vec<String>), String> {
    let mut warnings = Vec::new();
    let (mut descriptions, mut keys) = described(jobs, standard)?;
    let sweep = match sweep_of(&descriptions) {
        Some(sweep) => sweep,
        None => {
            warnings.push("the jobs are too unlike each other for a JSDL sweep".into());
            (descriptions, keys) = described(jobs, |_| branch("jsdl:JobDescription", []))?;
            sweep_of(&descriptions).expect("only the extensions differ")
        }
    };
    if !keys.is_empty() {
        let keys = Vec::from_iter(keys).join(", ");
        warnings.push(format!("these are written in an extension that only xjob reads: {keys}"));
    }
    Ok((document([descriptions.swap_remove(0)].into_iter().chain(sweep)), warnings))
}

/// With the keys that the extensions have.
fn described(
    jobs: &[Spec],
    standard: fn(&Spec) -> Element,
) -> Result<(Vec<Element>, BTreeSet<String>), String> {
    let (mut all, mut keys, mut is_extended) = (Vec::new(), BTreeSet::new(), false);
    for job in jobs {
        let mut description = standard(job);
        description.children.push(branch("xjob:Extension", []));
        let text = document([description.clone()]);
        let source = Source { name: "", text: &text, include: &|_| Err(String::new()) };
        let back = super::read(&source)
            .and_then(|document| (document.job)(0))
            .map_err(|error| error.text)?;
        let (own, back) = (serde_json::json!(job), serde_json::json!(back));
        let differing =
            own.as_object().into_iter().flatten().filter(|(name, value)| back[name] != **value);
        let (unset, set): (Vec<_>, Vec<_>) = differing.partition(|(_, value)| value.is_null());
        let set: Map<_, _> =
            set.into_iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let set: Spec =
            serde_json::from_value(Value::Object(set)).map_err(|error| error.to_string())?;
        let mut table = native::job_table(&set);
        table.retain(|key, _| key != "command" || !set.command.is_empty());
        let (unset, toml) =
            (Vec::from_iter(unset.iter().map(|(name, _)| name.as_str())), table.to_string());
        if !toml.chars().all(is_xml) {
            return Err("a text has U+FFFE or U+FFFF, which XML cannot hold".into());
        }
        is_extended |= !(unset.is_empty() && table.is_empty()) || job.command.is_empty();
        keys.extend(table.keys().cloned());
        description.children.pop();
        let parts = [leaf("xjob:Unset", unset.join(" ")), leaf("xjob:Keys", format!("\n{toml}"))];
        all.push((description, branch("xjob:Extension", parts)));
    }
    let finished = all.into_iter().map(|(mut description, extension)| {
        description.children.extend(is_extended.then_some(extension));
        description
    });
    Ok((finished.collect(), keys))
}

fn standard(job: &Spec) -> Element {
    let names = job.name.iter().map(|name| leaf("jsdl:JobName", name));
    let tags = job.tags.iter().flatten().map(|tag| leaf("jsdl:JobAnnotation", tag));
    let account = job.account.iter().map(|account| leaf("jsdl:JobProject", account));
    let units = job.ranks.or(job.nodes).unwrap_or(1);
    let is_even = (1..=1000).contains(&units) && units.is_multiple_of(job.nodes.unwrap_or(1));
    let is_spmd = is_even && job.once != Some(true) && (units > 1 || job.mpi.is_some());
    let nodes = job.nodes.filter(|_| is_even);
    let exact = |name, each: Option<i64>, times: u32, most: i64| {
        let amount =
            each?.checked_mul(times.into()).filter(|amount| (1..=most).contains(amount))?;
        Some(branch(name, [leaf("jsdl:Exact", amount)]))
    };
    let (cpus, memory) = (job.cpus.map(i64::from), job.memory_bytes);
    let resources = match (nodes, is_even) {
        (None, true) if units > 1 => [
            exact("jsdl:TotalCPUCount", cpus, units, 1_000_000),
            exact("jsdl:TotalPhysicalMemory", memory, units, i64::MAX),
            None,
        ],
        _ => {
            let per_node = nodes.map_or(1, |nodes| units / nodes);
            [
                exact("jsdl:IndividualCPUCount", cpus, per_node, 1_000_000),
                exact("jsdl:IndividualPhysicalMemory", memory, per_node, i64::MAX),
                exact("jsdl:TotalResourceCount", nodes.map(i64::from), 1, 1000),
            ]
        }
    };
    let parts = [
        branch("jsdl:JobIdentification", names.chain(tags).chain(account)),
        branch(
            "jsdl:Application",
            (!job.command.is_empty()).then(|| program(job, is_spmd.then_some(units))),
        ),
        branch("jsdl:Resources", resources.into_iter().flatten()),
    ];
    let inputs = job.stage_in.iter().flatten().filter_map(|input| staging(input, true));
    let outputs = job.stage_out.iter().flatten().filter_map(|output| staging(output, false));
    branch(
        "jsdl:JobDescription",
        parts.into_iter().filter(|part| !part.children.is_empty()).chain(inputs).chain(outputs),
    )
}

fn program(job: &Spec, processes: Option<u32>) -> Element {
    let mut all = vec![leaf("posix:Executable", &job.command[0])];
    all.extend(job.command[1..].iter().map(|word| leaf("posix:Argument", word)));
    let files =
        [("posix:Input", &job.stdin), ("posix:Output", &job.stdout), ("posix:Error", &job.stderr)];
    all.extend(
        files
            .into_iter()
            .filter_map(|(name, path)| Some(leaf(name, path.as_ref()?.replace("{{", "{")))),
    );
    all.extend(job.directory.iter().map(|path| leaf("posix:WorkingDirectory", path)));
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    for (name, value) in job.env.iter().flatten().filter(|(name, _)| is_name(name)) {
        all.push(Element {
            attributes: vec![("name", name.clone())],
            ..leaf("posix:Environment", value)
        });
    }
    if let Some(processes) = processes {
        all.push(leaf("spmd:NumberOfProcesses", processes));
        all.extend(job.nodes.map(|nodes| leaf("spmd:ProcessesPerHost", processes / nodes)));
        let variation = match job.mpi {
            Some(Mpi::Openmpi) => "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/OpenMPI",
            Some(Mpi::Mpich) => "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/MPICH2",
            Some(Mpi::Plain) | None => super::PLAIN,
        };
        all.push(leaf("spmd:SPMDVariation", variation));
    }
    all.extend(job.time_limit_s.map(|seconds| leaf("posix:WallTimeLimit", seconds.ceil() as u64)));
    for (element, name) in ULIMITS {
        let most = job.ulimits.as_ref().and_then(|limits| limits.get(name));
        all.extend(most.map(|most| leaf(&format!("posix:{element}"), most)));
    }
    branch(if processes.is_some() { "spmd:SPMDApplication" } else { "posix:POSIXApplication" }, all)
}

fn staging(Transfer { from, to, if_exists }: &Transfer, is_input: bool) -> Option<Element> {
    let to = match to {
        Some(to) if !to.ends_with('/') => to.clone(),
        folder => format!("{}{}", folder.as_deref().unwrap_or_default(), last_part(from)),
    };
    let [from, to] = [from, &to].map(|name| name.replace("{{", "{"));
    let (name, far, end) =
        if is_input { (to, from, "jsdl:Source") } else { (from, to, "jsdl:Target") };
    let uri =
        if URL.is_match(&far) { far } else { utf8_percent_encode(&far, IN_PATHS).to_string() };
    let flag = match if_exists {
        Some(IfExists::Append) => "append",
        Some(IfExists::Keep) => "dontOverwrite",
        Some(IfExists::Overwrite) | None => "overwrite",
    };
    let parts = [
        leaf("jsdl:FileName", &name),
        leaf("jsdl:CreationFlag", flag),
        branch(end, [leaf("jsdl:URI", uri)]),
    ];
    (!name.trim().is_empty()).then(|| branch("jsdl:DataStaging", parts))
}

/// `None` if they differ in more than some texts; the inner one if there is only one.
fn sweep_of(descriptions: &[Element]) -> Option<Option<Element>> {
    if descriptions.len() == 1 {
        return Some(None);
    }
    let mut texts = Vec::new();
    columns(
        &descriptions.iter().collect::<Vec<_>>(),
        "/jsdl:JobDefinition/jsdl:JobDescription",
        &mut texts,
    )?;
    let differs = |values: &[&str]| values.iter().any(|value| *value != values[0]);
    // Jobs that are all alike still need a parameter to repeat.
    let are_alike = !texts.iter().any(|(_, values)| differs(values));
    texts.retain(|(_, values)| are_alike || differs(values));
    texts.truncate(if are_alike { 1 } else { usize::MAX });
    let assignments = texts.iter().map(|(path, values)| {
        let used = NAMESPACES.iter().filter(|(prefix, _)| path.contains(&format!("/{prefix}:")));
        let bindings = used.map(|&(prefix, uri)| Element {
            attributes: vec![("ns", uri.into()), ("prefix", prefix.into())],
            ..branch("sweep:NamespaceBinding", [])
        });
        let parameter = branch("sweep:DocumentNode", bindings.chain([leaf("sweep:Match", path)]));
        let values = branch("func:Values", values.iter().map(|value| leaf("func:Value", value)));
        branch("sweep:Assignment", [parameter, values])
    });
    (texts.len() <= MOST_PARAMETERS).then(|| Some(branch("sweep:Sweep", assignments)))
}

/// The path of each text, and what it is in each job.
fn columns<'a>(
    elements: &[&'a Element],
    path: &str,
    texts: &mut Vec<(String, Vec<&'a str>)>,
) -> Option<()> {
    let shape = |element: &'a Element| (&element.name, &element.attributes, element.children.len());
    elements.iter().all(|element| shape(element) == shape(elements[0])).then_some(())?;
    let own: Option<_> = elements.iter().map(|element| element.text.as_deref()).collect();
    texts.extend(own.map(|own| (path.into(), own)));
    let mut seen = HashMap::new();
    for (index, Element { name, .. }) in elements[0].children.iter().enumerate() {
        let position = seen.entry(name).and_modify(|count| *count += 1).or_insert(1);
        let children: Vec<_> = elements.iter().map(|element| &element.children[index]).collect();
        columns(&children, &format!("{path}/{name}[{position}]"), texts)?;
    }
    Some(())
}
