//! The supervisor of one task of a step.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xjob_schemas::step_units;
use xjob_store::{Location, SharedSpool};

use super::{Kin, seats, starter};
use crate::limits::Limits;
use crate::run::Berth;
use crate::seat::Seat;
use crate::{Finished, Inherited, LeftoverPolicy, Run};

fn number(name: &str) -> Result<u32> {
    let number = std::env::var(name).ok().and_then(|text| text.parse().ok());
    number.with_context(|| format!("{name} is not set"))
}

/// `taken` seats had gone when the step began. If the task cannot be followed, this process becomes its command.
pub fn run_task(
    folder: PathBuf,
    taken: u32,
    mut command: Vec<OsString>,
    inherited: &Inherited,
) -> Result<Finished> {
    // After the path, Slurm looks in the working folder.
    let here = Path::new(".").join(&command[0]);
    if crate::program::check(&command[0]).is_err() && here.is_file() {
        command[0] = here.into();
    }
    match seat(&folder, taken, command.clone()) {
        Ok((run, berth, spool, location)) => {
            run.stand_alone(berth, Some(spool), &location, inherited)
        }
        Err(error) => {
            crate::warn(format_args!("this task is in no total: {error:#}"));
            Err(inherited.exec(Command::new(&command[0]).args(&command[1..])))
                .with_context(|| format!("cannot run {:?}", command[0]))
        }
    }
}

fn seat(
    folder: &Path,
    taken: u32,
    command: Vec<OsString>,
) -> Result<(Run, Berth, SharedSpool, Location)> {
    let (rank, size, step) =
        (number("SLURM_PROCID")?, number("SLURM_STEP_NUM_TASKS")?, number("SLURM_STEP_ID")?);
    let (start, seats) = (starter(folder)?, seats(folder));
    let (job, script, recipe) =
        (start.job, start.attempt.unit, &start.recipe.context("it has no recipe")?.0);
    // The script has the tasks' output too, and its StatsD port.
    let run = Run {
        leftover: LeftoverPolicy::Leave,
        patterns: Vec::new(),
        pattern_file: None,
        statsd: None,
        ..crate::worker::plan(recipe, command, &start.terms.rules)?
    };
    let location = Location::from_env()?.for_one_job();
    // Steps that start together pass over each other's seats.
    let mut wanted =
        step_units(script).skip(taken as usize + rank as usize).step_by(size.max(1) as usize);
    let unit = loop {
        let unit = wanted.next().context("a script can have 10,000 units")?;
        if seats.take_seat(job, unit, 0)? {
            break unit;
        }
    };
    let berth = Berth {
        seat: Seat { job, unit, rank: Some(rank), units: None },
        owner: None,
        has_agent: false,
        spares: Default::default(),
        wrapper: Vec::new(),
        node: location.node().into(),
        attempt: start.attempt.number,
        task: recipe.array.as_ref().and_then(|array| array.of(start.attempt.rank)),
        step: Some(step),
        kin: Some(Kin { folder: folder.into(), unit }),
        shared: recipe.array.is_none(),
        leads: false,
        first_unit: start.terms.first_unit,
        soft_limits: Vec::new(),
        variables: [("XJOB_RANK", rank), ("XJOB_RANKS", size)]
            .map(|(name, number)| (name.into(), number.to_string().into()))
            .into(),
        output_bytes: None,
        terminal: None,
        limits: Limits::default(),
    };
    Ok((run, berth, seats.writer(job, unit, 0).context("its spool is gone")?, location))
}
