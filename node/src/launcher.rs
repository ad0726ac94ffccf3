//! What mpirun, mpiexec or srun has told this process about its place in a parallel start.

use std::env;

/// The variables for rank and size, and those that tell one start from another. MPI comes first:
/// inside a Slurm allocation, mpirun's ranks also inherit Slurm's variables, which are not theirs.
const LAUNCHERS: [(&str, &str, &[&str]); 3] = [
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    ),
    ("PMI_RANK", "PMI_SIZE", &["SLURM_JOB_ID", "SLURM_STEP_ID"]),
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
