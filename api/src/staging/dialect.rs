//! The variables that a script for Slurm or PBS expects.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use xjob_languages::Spec;
use xjob_schemas::{Bytes, Dialect, Environment, JobSubmitted, Mpi};

use super::address::Place;

/// Several names, with spaces between, have the same value.
type Table = Vec<(&'static str, Option<String>)>;

fn spread(table: Table) -> impl Iterator<Item = (OsString, OsString)> {
    let each = |(names, value): (&'static str, Option<String>)| {
        names.split(' ').filter_map(move |name| Some((name.into(), value.as_ref()?.into())))
    };
    table.into_iter().flat_map(each)
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// The variable by which a job of the real system is known, and how all of its variables start.
pub(super) fn marks(dialect: Dialect) -> (&'static str, &'static str) {
    match dialect {
        Dialect::Slurm => ("SLURM_JOB_ID", "SLURM_"),
        Dialect::Pbs => ("PBS_JOBID", "PBS_"),
    }
}

/// What the real system cannot know, as xjob gives it each task as a job of its own, from elsewhere,
/// and under another name.
pub(super) fn is_beyond_system(name: &str) -> bool {
    name.contains("_ARRAY")
        || ["SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "SLURM_JOB_NAME", "PBS_JOBNAME"].contains(&name)
}

/// Those that describe one job, and so must not be inherited from the job that submitted this one.
pub(super) fn is_of_a_job(name: &str) -> bool {
    let slurm =
        "JOB ARRAY_ STEP SRUN_ MEM_PER_ CPU GPUS NTASKS NPROCS NNODES NODE TASK PROCID LOCALID";
    let pbs = "JOB ARRAY NODE NUM_ NP QUEUE ENVIRONMENT O_";
    let has = |prefix, starts: &str| {
        name.strip_prefix(prefix)
            .is_some_and(|rest: &str| starts.split(' ').any(|start| rest.starts_with(start)))
    };
    has("SLURM_", slurm) || has("PBS_", pbs)
}

/// Those that are known at submission. The spec's own come last, and so win.
pub(super) fn of_job(spec: &Spec, job: &JobSubmitted, folder: Option<&Path>) -> Environment {
    let Some(dialect) = spec.dialect else { return Vec::new() };
    let (demand, ranges) = (&job.main.demand, job.array.iter().flat_map(|array| &array.0));
    let units = job.parts.iter().fold(job.main.count, |sum, part| sum + part.count);
    let tasks = spec.ranks.or(spec.nodes).unwrap_or(if job.array.is_some() { 1 } else { units });
    let host = folder.and(nix::unistd::gethostname().ok()).and_then(|host| host.into_string().ok());
    let inherited = |name| folder.and(std::env::var(name).ok());
    let last = |&(first, last, step): &(u32, u32, u32)| last - (last - first) % step.max(1);
    let queue = text(spec.queue.as_deref().unwrap_or("xjob"));
    let table: Table = match dialect {
        Dialect::Slurm => vec![
            ("SLURM_JOB_NAME", text(&job.name)),
            ("SLURM_JOB_USER", text(&job.owner)),
            ("SLURM_JOB_PARTITION", queue),
            ("SLURM_JOB_ACCOUNT", spec.account.clone()),
            ("SLURM_CLUSTER_NAME", text("xjob")),
            ("SLURM_SUBMIT_HOST", host),
            ("SLURM_CPUS_PER_TASK", text(demand.cpus)),
            ("SLURM_NTASKS SLURM_NPROCS", text(tasks)),
            ("SLURM_GPUS_ON_NODE", spec.gpus.filter(|&gpus| gpus > 0).and_then(text)),
            match demand.memory_bytes.map(|bytes| bytes >> 20) {
                mib if tasks == spec.nodes.unwrap_or(1) => {
                    ("SLURM_MEM_PER_NODE", mib.and_then(text))
                }
                mib => (
                    "SLURM_MEM_PER_CPU",
                    mib.and_then(|mib| text(mib / i64::from(demand.cpus.max(1)))),
                ),
            },
            ("SLURM_ARRAY_TASK_COUNT", job.array.as_ref().and_then(|array| text(array.count()))),
            ("SLURM_ARRAY_TASK_MIN", ranges.clone().map(|range| range.0).min().and_then(text)),
            ("SLURM_ARRAY_TASK_MAX", ranges.clone().map(last).max().and_then(text)),
            ("SLURM_ARRAY_TASK_STEP", ranges.clone().next().and_then(|range| text(range.2))),
            // Or the mpirun that xjob starts would look for srun.
            ("OMPI_MCA_ras", text("^slurm").filter(|_| spec.mpi == Some(Mpi::Openmpi))),
        ],
        Dialect::Pbs => vec![
            ("PBS_JOBNAME", text(&job.name)),
            ("PBS_ENVIRONMENT", text("PBS_BATCH")),
            ("PBS_QUEUE PBS_O_QUEUE", queue),
            ("PBS_O_HOST", host),
            ("PBS_O_LOGNAME", text(&job.owner)),
            ("PBS_O_HOME", inherited("HOME")),
            ("PBS_O_PATH", inherited("PATH")),
            ("PBS_O_SHELL", inherited("SHELL")),
            ("NCPUS", text(demand.cpus)),
            ("PBS_NP", text(u64::from(tasks) * u64::from(demand.cpus))),
        ],
    };
    let is_dialects = |name: &str| name.starts_with(marks(dialect).1) || name == "NCPUS";
    let own = spec.env.iter().flatten().filter(|(name, _)| is_dialects(name));
    let all = spread(table).chain(own.map(|(name, value)| (name.into(), value.into())));
    all.map(|(name, value)| (Bytes::from(name), Bytes::from(value))).collect()
}

/// Those that are known on the node. `hosts` has each rank's, and `private` is a folder for files.
pub(super) fn of_unit(
    dialect: Dialect,
    place: &Place,
    hosts: &[String],
    (submitted_in, private): (&Path, &Path),
) -> Result<Vec<(OsString, OsString)>> {
    let number = |name| std::env::var(name).ok().and_then(|text| text.parse::<usize>().ok());
    let (cpus, job, task) = (number("XJOB_CPUS").unwrap_or(1), &place.job, place.task);
    let rank = if task.is_some() { 0 } else { place.rank as usize };
    let mut nodes: Vec<&str> = Vec::new();
    hosts.iter().for_each(|host| nodes.extend((!nodes.contains(&&**host)).then_some(&**host)));
    let own = hosts.get(rank).unwrap_or(&hosts[0]);
    let tasks_on = |node: &str| hosts.iter().filter(|host| *host == node).count();
    let each = |factor: usize| {
        let counts = nodes.iter().map(|node| (tasks_on(node) * factor).to_string());
        text(Vec::from_iter(counts).join(","))
    };
    let node_number = nodes.iter().position(|node| node == own).and_then(text);
    let (folder_name, table): (_, Table) = match dialect {
        Dialect::Slurm => (
            "SLURM_SUBMIT_DIR",
            vec![
                (
                    "SLURM_JOB_ID SLURM_JOBID",
                    task.map(|task| format!("{job}_{task}")).or(text(job)),
                ),
                ("SLURM_ARRAY_JOB_ID", task.and(text(job))),
                ("SLURM_ARRAY_TASK_ID", task.and_then(text)),
                ("SLURM_JOB_NODELIST SLURM_NODELIST", text(nodes.join(","))),
                ("SLURM_JOB_NUM_NODES SLURM_NNODES", text(nodes.len())),
                ("SLURM_TASKS_PER_NODE", each(1)),
                ("SLURM_JOB_CPUS_PER_NODE", each(cpus)),
                ("SLURM_CPUS_ON_NODE", text(tasks_on(own) * cpus)),
                ("SLURMD_NODENAME", text(own)),
                ("SLURM_NODEID", node_number),
                ("SLURM_PROCID", text(rank)),
                (
                    "SLURM_LOCALID",
                    text(hosts.iter().take(rank).filter(|host| *host == own).count()),
                ),
                (
                    "SLURM_RESTART_COUNT",
                    number("XJOB_ATTEMPT").filter(|&n| n > 1).and_then(|n| text(n - 1)),
                ),
            ],
        ),
        Dialect::Pbs => {
            let file = private.join("nodes");
            let lines = hosts.iter().map(|host| format!("{host}\n").repeat(cpus));
            std::fs::write(&file, String::from_iter(lines))?;
            (
                "PBS_O_WORKDIR",
                vec![
                    ("PBS_JOBID", task.map(|task| format!("{job}[{task}]")).or(text(job))),
                    ("PBS_ARRAY_ID", task.map(|_| format!("{job}[]"))),
                    ("PBS_ARRAY_INDEX PBS_ARRAYID", task.and_then(text)),
                    ("PBS_NODEFILE", text(file.display())),
                    ("PBS_NUM_NODES", text(nodes.len())),
                    ("PBS_NUM_PPN", text(tasks_on(own) * cpus)),
                    ("PBS_NODENUM", node_number),
                ],
            )
        }
    };
    Ok(spread(table).chain([(folder_name.into(), submitted_in.into())]).collect())
}
