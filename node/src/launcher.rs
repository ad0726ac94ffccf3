//! What mpirun, mpiexec or srun has told this process about its place in a parallel start.

use std::env;

use crate::{Run, Subject, command_text, program_name};

/// The variables for rank and size, and those that tell one start from another. MPI comes first:
/// inside a Slurm allocation, mpirun's ranks also inherit Slurm's variables, which are not theirs.
const LAUNCHERS: [(&str, &str, &[&str]); 3] = [
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    ),
    ("PMI_RANK", "PMI_SIZE", &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"]),
    (
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"],
    ),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Launch {
    pub rank: u32,
    pub size: u32,
    /// The same for all ranks of one start. Empty if the launcher gives nothing of the kind.
    pub instance: String,
}

impl Launch {
    pub(crate) fn from_env() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse().ok();
        LAUNCHERS.iter().find_map(|&(rank, size, instance)| {
            let instance = instance
                .iter()
                .filter_map(|name| env::var(name).ok())
                .collect::<Vec<_>>()
                .join(" ");
            Some(Self { rank: number(rank)?, size: number(size)?, instance })
                .filter(|launch| launch.rank < launch.size)
        })
    }
}

fn slurm_id(name: &str) -> Option<String> {
    env::var(name).ok().filter(|id| id.parse::<u32>().is_ok())
}

pub(crate) fn is_in_slurm() -> bool {
    slurm_id("SLURM_JOB_ID").is_some()
}

/// Whether the launcher's variables are those of an xjob unit that this process is a part of.
fn is_nested() -> bool {
    let is_task = slurm_id("SLURM_TASK_PID") == Some(std::process::id().to_string());
    env::var_os("XJOB_JOB").is_some_and(|job| !job.is_empty()) && !is_task
}

impl Run {
    /// Inside a Slurm job, the ranks of each start make one job with no key, and its tags are Slurm's ids for it.
    pub fn within_slurm(mut self) -> Self {
        let (Some(job), Subject::Command(command)) = (slurm_id("SLURM_JOB_ID"), &self.subject)
        else {
            return self;
        };
        let mut ids = vec![job];
        if let Some((array, task)) =
            slurm_id("SLURM_ARRAY_JOB_ID").zip(slurm_id("SLURM_ARRAY_TASK_ID"))
        {
            ids.extend([format!("{array}_{task}"), array]);
        }
        if let Some(step) = slurm_id("SLURM_STEP_ID") {
            let steps: Vec<_> = ids.iter().take(2).map(|id| format!("{id}.{step}")).collect();
            ids.extend(steps);
        }
        if self.key.is_none() {
            let launch = Launch::from_env().filter(|_| !is_nested());
            self.name = self.name.or_else(|| Some(program_name(&command_text(command))));
            self.key = Some(format!("slurm:{}", ids[0]));
            self.units = Some(launch.map_or(1, |launch| launch.size));
        }
        for tag in ids.iter().map(|id| format!("slurm:{id}")) {
            if !self.tags.contains(&tag) {
                self.tags.push(tag);
            }
        }
        self
    }
}
