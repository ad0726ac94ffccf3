//! The options of `qsub`, in Torque and in PBS Pro.

use xjob_expr::quantity;
use xjob_schemas::Dialect;

use super::options::{Flag, Takes, items};
use super::{Draft, Per, Slip, count, hint};
use crate::document::quoted;

const RESOURCES: [&str; 10] =
    ["walltime", "nodes", "select", "ncpus", "ngpus", "procs", "mem", "pmem", "vmem", "place"];

pub(super) fn short(letter: char) -> (String, Takes) {
    let takes = match letter {
        _ if "fGhInVxXz".contains(letter) => Takes::Nothing,
        _ if "aAbcCdDeFijJkKlLmMNopPqrRStTuvwW".contains(letter) => Takes::Value,
        _ => Takes::Unknown,
    };
    (format!("-{letter}"), takes)
}

/// Gives the shell for a script that names none.
pub(super) fn read(flags: &[Flag], script: &str, draft: &mut Draft) -> Result<String, Slip> {
    let mut shell = "/bin/sh";
    let mut asked = Vec::new();
    for flag in flags {
        let spec = &mut draft.spec;
        match &*flag.name {
            "-N" => spec.name = flag.text()?,
            "-q" => spec.queue = flag.text()?,
            "-A" => spec.account = flag.text()?,
            "-d" | "-w" => spec.directory = Some(flag.value.clone()),
            "-h" => spec.hold = Some(true),
            "-J" | "-t" => {
                let most_at_once = spec.concurrency;
                flag.array(spec)?;
                spec.concurrency = spec.concurrency.or(most_at_once);
            }
            "-p" => {
                let priority = flag.value.parse().ok().filter(|p| (-1024..=1023).contains(p));
                let priority: i32 = priority.ok_or_else(|| flag.expected("-1024 to 1023"))?;
                spec.priority = Some(priority.clamp(-1000, 1000));
            }
            "-S" => shell = flag.value.split(['@', ',']).next().unwrap_or(shell),
            "-r" => draft.requeue(flag, flag.value.starts_with(['y', 'Y'])),
            "-v" => draft.export(flag)?,
            "-l" => asked.extend(items(&flag.value).iter().map(|item| setting(flag, item))),
            "-W" => attribute(flag, draft)?,
            "-V" | "-o" | "-e" | "-j" => {}
            "-a" | "-c" | "-L" | "-m" | "-M" | "-n" | "-P" | "-T" => {
                draft.pass_on(Dialect::Pbs, flag.at, &flag.name, flag.name.clone() + &flag.value);
            }
            _ => draft.warn(flag, "is not honoured"),
        }
    }
    let place = asked.iter().rfind(|resource| resource.name == "place");
    let place = place.map(|place| place.value.to_lowercase()).unwrap_or_default();
    asked.iter().try_for_each(|asked| resource(asked, &place, draft))?;
    outputs(flags, draft)?;
    let knows_folder = draft.spec.directory.is_some()
        || script.contains("PBS_O_WORKDIR")
        || asked.iter().any(|resource| resource.name == "wd");
    if let Some(flag) = flags.first().filter(|_| draft.dialect == Dialect::Pbs && !knows_folder) {
        draft.warnings.add(flag.at, "the job starts in the folder that it is submitted from, not in the home folder as under PBS");
    }
    Ok(shell.into())
}

/// `NAME=VALUE`, as a flag of its own.
fn setting(flag: &Flag, item: &str) -> Flag {
    let (name, value) = item.split_once('=').unwrap_or((item, ""));
    Flag { at: flag.at, name: name.to_lowercase(), value: value.into() }
}

fn attribute(flag: &Flag, draft: &mut Draft) -> Result<(), Slip> {
    let attribute = setting(flag, &flag.value);
    match &*attribute.name {
        "depend" => draft.depend(&attribute, &attribute.value)?,
        "max_run_subjobs" => draft.spec.concurrency = Some(attribute.count()? as u32),
        "block" | "interactive" | "sandbox" => draft.warn(&attribute, "is not honoured"),
        name => {
            let name = format!("-W {}", quoted(name));
            draft.pass_on(Dialect::Pbs, flag.at, &name, format!("-W{}", flag.value));
        }
    }
    Ok(())
}

fn resource(asked: &Flag, place: &str, draft: &mut Draft) -> Result<(), Slip> {
    let mut limit = |name: &str, most: u64| {
        draft.spec.ulimits.get_or_insert_default().insert(name.into(), most)
    };
    match &*asked.name {
        "walltime" => draft.spec.time_limit_s = Some(seconds(asked)?).filter(|&limit| limit > 0.0),
        "pcput" => _ = limit("cpu", seconds(asked)?.ceil() as u64),
        "pvmem" => _ = limit("as", memory(asked)?),
        "wd" => {}
        "place" if ["free", "pack", "scatter"].contains(&place) => {}
        "nodes" => nodes(asked, draft)?,
        "select" => select(asked, place, draft)?,
        "procs" | "mpiprocs" => draft.shape.tasks = Some(asked.count()?),
        "ncpus" => draft.shape.cpus = Some((asked.count()?, Per::Job)),
        "ngpus" | "gpus" => draft.shape.gpus = gpus(asked)?.map(|gpus| (gpus, Per::Job)),
        "mem" => draft.shape.memory_bytes = Some((memory(asked)?, Per::Job)),
        "pmem" => draft.shape.memory_bytes = Some((memory(asked)?, Per::Task)),
        name => {
            let hint = hint(name, RESOURCES);
            let shown = format!("the resource {}", quoted(name));
            if !hint.is_empty() && !RESOURCES.contains(&name) {
                draft.warnings.add(asked.at, format!("{shown} is unknown{hint}"));
            }
            let equals = if asked.value.is_empty() { "" } else { "=" };
            draft.pass_on(
                Dialect::Pbs,
                asked.at,
                &shown,
                format!("-l{name}{equals}{}", asked.value),
            );
            return Ok(());
        }
    }
    if asked.name != "walltime" {
        draft.shape.at = asked.at;
    }
    Ok(())
}

/// What `nodes` or `select` asks for. Of kinds joined by `+`, each gets the most that any has.
#[derive(Default)]
struct Chunks {
    count: u64,
    cpus: Option<u64>,
    tasks: Option<u64>,
    threads: Option<u64>,
    gpus: Option<u64>,
    memory_bytes: Option<u64>,
}

fn chunks(asked: &Flag, draft: &mut Draft) -> Result<Chunks, Slip> {
    let (mut chunks, mut is_whole) = (Chunks::default(), !asked.value.contains('+'));
    if !is_whole {
        draft.warn(asked, "has several kinds of node; each gets the most that any asks for");
    }
    for (index, kind) in asked.value.split('+').enumerate() {
        let mut threads = None;
        let mut parts = kind.split(':').peekable();
        let number = parts.next_if(|first| !first.starts_with(char::is_alphabetic));
        chunks.count +=
            number.map_or(Some(1), count).ok_or_else(|| asked.expected("a number from 1 first"))?;
        for part in parts.map(|part| setting(asked, part)) {
            match &*part.name {
                "ppn" | "mpiprocs" => chunks.tasks = chunks.tasks.max(Some(part.count()?)),
                "ncpus" => chunks.cpus = chunks.cpus.max(Some(part.count()?)),
                "gpus" | "ngpus" => chunks.gpus = chunks.gpus.max(gpus(&part)?),
                "mem" => chunks.memory_bytes = chunks.memory_bytes.max(Some(memory(&part)?)),
                "ompthreads" => threads = Some(part.count()?),
                name => {
                    let hint =
                        hint(name, ["ppn", "mpiprocs", "ncpus", "ngpus", "mem", "ompthreads"]);
                    draft.warn(
                        asked,
                        &format!("has {}, which xjob's own nodes do not heed{hint}", quoted(name)),
                    );
                    is_whole = false;
                }
            }
        }
        // The script runs in the first chunk.
        if index == 0 {
            let has_default = asked.name == "select" && draft.dialect == Dialect::Pbs;
            chunks.threads = threads.or(chunks.cpus.filter(|_| has_default));
        }
    }
    if !is_whole {
        let name = format!("the whole of {}", asked.name);
        draft.pass_on(Dialect::Pbs, asked.at, &name, format!("-l{}={}", asked.name, asked.value));
    }
    if chunks.count > 1_000_000 {
        return Err(asked.expected("at most 1,000,000 in all"));
    }
    Ok(chunks)
}

impl Chunks {
    fn put(self, per: Per, draft: &mut Draft) {
        let (shape, each) = (&mut draft.shape, |amount: Option<u64>| amount.map(|n| (n, per)));
        shape.cpus = each(self.cpus).or(shape.cpus);
        shape.gpus = each(self.gpus).or(shape.gpus);
        shape.memory_bytes = each(self.memory_bytes).or(shape.memory_bytes);
        if let Some(threads) = self.threads {
            let variables = draft.spec.env.get_or_insert_default();
            variables.insert("OMP_NUM_THREADS".into(), threads.to_string());
        }
    }
}

fn nodes(asked: &Flag, draft: &mut Draft) -> Result<(), Slip> {
    let chunks = chunks(asked, draft)?;
    (draft.shape.nodes, draft.shape.tasks_per_node) = (Some(chunks.count), chunks.tasks);
    chunks.put(Per::Node, draft);
    Ok(())
}

/// Chunks may share a host, and so may units, unless a chunk is several of them.
fn select(asked: &Flag, place: &str, draft: &mut Draft) -> Result<(), Slip> {
    let chunks = chunks(asked, draft)?;
    if chunks.tasks > Some(1) {
        (draft.shape.nodes, draft.shape.tasks_per_node) = (Some(chunks.count), chunks.tasks);
        if chunks.count > 1 && place.contains("pack") {
            draft.warn(asked, "gets a node for each chunk, in spite of place=pack");
        }
        chunks.put(Per::Node, draft);
    } else {
        let nodes = [("scatter", chunks.count), ("pack", 1)]
            .into_iter()
            .find(|(how, _)| place.contains(how));
        (draft.shape.nodes, draft.shape.tasks) =
            (nodes.map(|(_, nodes)| nodes), Some(chunks.count));
        chunks.put(Per::Task, draft);
    }
    Ok(())
}

fn gpus(asked: &Flag) -> Result<Option<u64>, Slip> {
    if asked.value == "0" { Ok(None) } else { asked.count().map(Some) }
}

fn seconds(asked: &Flag) -> Result<f64, Slip> {
    let mut units = [1.0, 60.0, 3600.0, 86_400.0].into_iter();
    let part = |part: &str| {
        Some(quantity::number(part).filter(|n| (0.0..1e10).contains(n))? * units.next()?)
    };
    let seconds: Option<f64> = asked.value.rsplit(':').map(part).sum();
    seconds.ok_or_else(|| asked.expected("seconds, M:S or H:M:S"))
}

fn memory(asked: &Flag) -> Result<u64, Slip> {
    let bytes = match asked.value.strip_suffix(['w', 'W']) {
        Some(words) => quantity::size(words).map(|words| words * 8.0),
        None => quantity::size(&asked.value),
    };
    let bytes = bytes.filter(|&bytes| bytes >= 1_048_576.0).map(|bytes| bytes as u64);
    bytes.ok_or_else(|| asked.expected("a size from 1mb, such as 4gb (a bare number is bytes)"))
}

fn outputs(flags: &[Flag], draft: &mut Draft) -> Result<(), Slip> {
    let last = |name| flags.iter().rfind(|flag| flag.name == name);
    let torque_task = last("-t").map_or("", |_| "-{task}");
    let task = last("-J").map_or(torque_task, |_| ".{task}");
    let [mut stdout, mut stderr] = [("-o", 'o'), ("-e", 'e')].map(|(name, letter)| {
        let usual = format!("{{name}}.{letter}{{job}}{task}");
        let Some(flag) = last(name) else {
            return (draft.dialect == Dialect::Pbs).then_some(usual);
        };
        let path = match flag.value.split_once(':') {
            Some((host, path)) if !host.contains('/') => {
                draft.warn(flag, "is written where the job runs, not on the host that it names");
                path
            }
            _ => &flag.value,
        };
        let mut path = path.replace('{', "{{").replace("^array_index^", "{task}");
        let variables = [
            ("PBS_JOBID", "{job}"),
            ("PBS_JOBNAME", "{name}"),
            ("PBS_ARRAYID", "{task}"),
            ("USER", "{user}"),
            ("PBS_O_WORKDIR", "."),
            ("HOME", "~"),
        ];
        for (name, put) in variables {
            path = path.replace(&format!("${{{{{name}}}"), put).replace(&format!("${name}"), put);
        }
        Some(match path.rsplit('/').next() {
            Some("") => path + &usual,
            Some("." | "..") => path + "/" + &usual,
            _ => path + torque_task,
        })
    });
    if let Some(flag) = last("-j") {
        match &*flag.value.to_lowercase() {
            "oe" => stderr = stdout.clone(),
            "eo" => stdout = stderr.clone(),
            "n" => {}
            _ => return Err(flag.expected("oe, eo or n")),
        }
    }
    (draft.spec.stdout, draft.spec.stderr) = (stdout, stderr);
    Ok(())
}
