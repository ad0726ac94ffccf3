//! One request's relations in, a spec out.

use std::collections::{BTreeMap, HashMap};

use xjob_expr::classad::Value;
use xjob_schemas::Mpi;

use super::expand::{Relation, Request, SCRATCH};
use super::files::Files;
use crate::Spec;
use crate::batch::{Per, Shape, Slip, count};
use crate::document::{MOST_WARNINGS, Warnings};

/// Where these are repeated, all count. Of any other, the last does.
const ADDITIVE: [&str; 9] = [
    "environment",
    "filestagein",
    "filestageinshared",
    "filestageout",
    "inputfiles",
    "outputfiles",
    "executables",
    "runtimeenvironment",
    "librarypath",
];

/// Whatever is not taken from it gets a warning.
pub(super) struct Relations<'a> {
    by_name: HashMap<&'a str, Vec<&'a Relation<'a>>>,
    pub warnings: &'a mut Warnings,
}

impl<'a> Relations<'a> {
    fn new(request: &'a Request, warnings: &'a mut Warnings) -> Self {
        let mut by_name: HashMap<_, Vec<&Relation>> = HashMap::new();
        for relation in &request.relations {
            match relation.operator {
                "=" => {}
                ">=" if ["memory", "minmemory"].contains(&&*relation.name) => {}
                ">=" | "<=" => {
                    warnings.add(relation.at, format!("{} is read as =", relation.operator))
                }
                operator => {
                    warnings
                        .add(relation.at, format!("a relation with {operator} is not honoured"));
                    continue;
                }
            }
            let all = by_name.entry(&*relation.name).or_default();
            if !ADDITIVE.contains(&&*relation.name)
                && let Some(earlier) = all.pop().filter(|earlier| earlier.depth == relation.depth)
            {
                warnings.add(earlier.at, "this is ignored, as the attribute is given again");
            }
            all.push(relation);
        }
        Self { by_name, warnings }
    }

    pub(super) fn all(&mut self, name: &str) -> Vec<&'a Relation<'a>> {
        self.by_name.remove(name).unwrap_or_default()
    }

    pub(super) fn take(&mut self, name: &str) -> Option<&'a Relation<'a>> {
        self.all(name).pop()
    }

    /// Of these synonyms, the first that is there.
    fn first(&mut self, names: &[&str]) -> Option<&'a Relation<'a>> {
        names.iter().find_map(|name| self.take(name))
    }

    fn label(&mut self, names: &[&str]) -> Result<Option<String>, Slip> {
        let Some(relation) = self.first(names) else { return Ok(None) };
        let text = Some(relation.text()?).filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| relation.expected("a text with no predefined variable"))?;
        Ok((!text.is_empty()).then(|| text.into()))
    }
}

pub(super) fn read(request: &Request, is_arc: bool, warnings: &mut Warnings) -> Result<Spec, Slip> {
    let mut given = Relations::new(request, warnings);
    let mut spec = Spec {
        name: given.label(&["jobname", "name"])?,
        queue: given.label(&["queue"])?,
        account: given.label(&["project"])?,
        ..Spec::default()
    };
    let Some(executable) = given.take("executable") else {
        let typo =
            request.relations.iter().find(|relation| relation.unheeded().ends_with("executable?"));
        return Err(typo.map_or((request.at, "it has no executable".into()), |typo| {
            (typo.at, format!("it has no executable: {}", typo.unheeded()))
        }));
    };
    let program = Files::read(executable, is_arc, &mut given, &mut spec)?;
    command(program, &mut given, &mut spec)?;
    limits(&mut given, &mut spec)?;
    processes(is_arc, &mut given, &mut spec)?;
    let mut rest: Vec<_> = given.by_name.into_values().flatten().collect();
    rest.sort_by_key(|relation| relation.at);
    for (number, relation) in rest.into_iter().enumerate() {
        // The later ones are only counted, and a hint is slow.
        let what = if number < MOST_WARNINGS {
            relation.unheeded()
        } else {
            "this is not honoured".into()
        };
        given.warnings.add(relation.at, what);
    }
    Ok(spec)
}

/// What is known only on the node is left to a shell there.
fn command(program: String, given: &mut Relations, spec: &mut Spec) -> Result<(), Slip> {
    let mut words = vec![program];
    let mut variables = BTreeMap::new();
    for relation in given.take("arguments").into_iter().chain(given.all("environment")) {
        if relation
            .texts()
            .iter()
            .any(|text| text.split('\0').skip(1).step_by(2).any(str::is_empty))
        {
            return Err((
                relation.at,
                "$(GLOBUSRUN_GASS_URL) can only name a file to be staged".into(),
            ));
        } else if relation.name == "arguments" {
            words.extend(relation.texts().into_iter().map(|text| text.replace(SCRATCH, ".")));
            continue;
        }
        for [name, value] in relation.pairs("(NAME value)")? {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(relation.expected("names that are not empty and have no ="));
            }
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    let libraries: Vec<_> =
        given.all("librarypath").into_iter().flat_map(Relation::texts).collect();
    if !libraries.is_empty() {
        let own = variables.remove("LD_LIBRARY_PATH");
        let folders: Vec<_> = libraries.into_iter().chain(own.as_deref()).collect();
        variables.insert("LD_LIBRARY_PATH".into(), folders.join(":"));
    }
    let (late, known): (BTreeMap<_, _>, _) =
        variables.into_iter().partition(|(_, value)| value.contains('\0'));
    spec.env = (!known.is_empty()).then_some(known);
    if late.is_empty() && !words.iter().any(|word| word.contains('\0')) {
        spec.command = words;
        return Ok(());
    }
    let name = words[0].rsplit(['/', '\0']).next().filter(|name| !name.is_empty());
    spec.name = spec.name.take().or(name.map(Into::into));
    let exports = late
        .iter()
        .map(|(name, value)| format!("export {}={}; ", for_shell(name), for_shell(value)));
    let is_staged =
        spec.stage_in.iter().flatten().any(|file| {
            file.to.as_deref().is_some_and(|to| words[0].strip_prefix("./") == Some(to))
        });
    let chmod = is_staged.then(|| format!("chmod +x {}; ", for_shell(&words[0])));
    let words: Vec<_> = words.iter().map(|word| for_shell(word)).collect();
    let script = exports.chain(chmod).collect::<String>() + "exec " + &words.join(" ");
    spec.command = vec!["/bin/sh".into(), "-c".into(), script];
    Ok(())
}

fn for_shell(text: &str) -> String {
    let pieces = text.split('\0').enumerate().map(|(number, piece)| match piece {
        "" if !text.is_empty() => String::new(),
        _ if number % 2 == 1 => format!("\"${piece}\""),
        _ => shlex::try_quote(piece).unwrap_or_default().into(),
    });
    pieces.collect()
}

fn limits(given: &mut Relations, spec: &mut Spec) -> Result<(), Slip> {
    let mut seconds = |names| given.first(names).map_or(Ok(None), Relation::seconds);
    spec.time_limit_s = seconds(&["maxwalltime", "walltime", "maxtime"])?;
    spec.ulimits =
        seconds(&["maxcputime", "cputime"])?.map(|cpu| [("cpu".into(), cpu.ceil() as u64)].into());
    let mib = given.first(&["maxmemory", "memory"]).map(megabytes).transpose()?;
    spec.memory_bytes = mib.filter(|&mib| mib > 0).map(|mib| i64::from(mib) << 20);
    let mut clauses = Vec::new();
    clauses.extend(
        given.take("minmemory").map(megabytes).transpose()?.map(|mib| format!("Memory >= {mib}")),
    );
    clauses.extend(
        given.label(&["architecture"])?.map(|arch| format!("Arch == {}", Value::Text(arch))),
    );
    let software = given.all("runtimeenvironment").into_iter().filter_map(|relation| {
        let texts = relation.texts();
        if texts.len() > 1 {
            given.warnings.add(relation.at, "a run-time environment's arguments are not honoured");
        }
        texts.first().map(|&name| format!("member({}, Software)", Value::Text(name.into())))
    });
    clauses.extend(software);
    spec.require = (!clauses.is_empty()).then(|| clauses.join(" && "));
    if let Some(relation) = given.take("priority") {
        let priority = relation.count().ok().filter(|&priority| priority <= 100);
        spec.priority = Some(priority.ok_or_else(|| relation.expected("1 to 100"))? as i32 - 50);
    }
    if let Some(relation) = given.take("dryrun")
        && relation.is_yes()?
    {
        spec.hold = Some(true);
        given
            .warnings
            .add(relation.at, "a dry run is submitted, but held; --dry-run submits nothing");
    }
    Ok(())
}

fn megabytes(relation: &Relation) -> Result<u32, Slip> {
    relation.text()?.trim().parse().map_err(|_| relation.expected("a whole number of MB"))
}

fn processes(is_arc: bool, given: &mut Relations, spec: &mut Spec) -> Result<(), Slip> {
    let mut shape = Shape::default();
    if let Some(relation) = given.take("hostcount") {
        let (hosts, kind) = relation.text()?.split_once(':').unwrap_or((relation.text()?, ""));
        shape.nodes = Some(count(hosts).ok_or_else(|| relation.expected("a number of hosts"))?);
        shape.at = relation.at;
        if !kind.is_empty() {
            given.warnings.add(relation.at, "the kind of host is not honoured");
        }
    }
    for (name, field) in [("countpernode", &mut shape.tasks_per_node), ("count", &mut shape.tasks)]
    {
        if let Some(relation) = given.take(name) {
            (*field, shape.at) = (Some(relation.count()?), relation.at);
        }
    }
    let mut is_once = is_arc;
    if let Some(relation) = given.take("jobtype") {
        match &*relation.text()?.to_lowercase() {
            "single" => is_once = true,
            "multiple" | "condor" => is_once = false,
            "mpi" => {
                (is_once, spec.mpi) = (false, Some(Mpi::Openmpi));
                given.warnings.add(
                    relation.at,
                    "it is started as an Open MPI program; --mpi names another kind",
                );
            }
            _ => return Err(relation.expected("single, multiple, mpi or condor")),
        }
    }
    if is_once {
        shape.memory_bytes = spec.memory_bytes.map(|bytes| (bytes as u64, Per::Task));
        return shape.apply(spec, &mut |at, what| given.warnings.add(at, what)).map(drop);
    }
    let copies = shape.tasks.or(shape.nodes).unwrap_or(1);
    if copies > 1000 {
        return Err((shape.at, "at most 1,000 processes can start together".into()));
    }
    let nodes = shape.nodes.or(shape.tasks_per_node.map(|each| copies.div_ceil(each)));
    if nodes.is_some_and(|nodes| copies % nodes != 0) {
        given.warnings.add(
            shape.at,
            "the processes do not divide evenly among the hosts, so they go anywhere",
        );
    }
    spec.nodes = nodes.filter(|nodes| copies > 1 && copies % nodes == 0).map(|nodes| nodes as u32);
    spec.ranks = (copies > 1).then_some(copies as u32);
    Ok(())
}
