//! The files that `xjob run` writes at the end of a job, whatever became of the job or the log.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xjob_aggregator::JobState;
use xjob_exporters::{Output, Table};
use xjob_node::{Finished, now};
use xjob_store::Location;

use crate::{Detail, Progress, Service};

pub struct RunFiles {
    /// What `xjob show --json` prints.
    pub summary: Option<PathBuf>,
    pub trace: Option<PathBuf>,
}

impl RunFiles {
    pub fn are_wanted(&self) -> bool {
        self.summary.is_some() || self.trace.is_some()
    }

    /// So that a bad path is found before the job runs, not after.
    pub fn check(&self) -> Result<()> {
        self.summary.iter().try_for_each(|path| Output::check(path))?;
        self.trace.iter().try_for_each(|path| xjob_exporters::check(path))
    }

    pub fn write(
        &self,
        location: &Location,
        finished: &Finished,
        progress: Progress,
    ) -> Result<()> {
        if !self.are_wanted() {
            return Ok(());
        }
        let id = finished.job.id;
        if finished.outbox.is_delivered()
            && let Ok(service) = Service::open(location.clone())
            && let Ok(job) = service.by_id(id)
        {
            self.write_from(&service, &job, progress)?;
            // All ranks write the same files, and ours may just have replaced the last rank's.
            if !job.status(now()).has_ended()
                && let job = service.by_id(id)?
                && job.status(now()).has_ended()
            {
                self.write_from(&service, &job, progress)?;
            }
            return Ok(());
        }
        let scratch = tempfile::tempdir()
            .context("cannot make a scratch folder to write the job's files from")?;
        let service = Service::open(Location::embedded(scratch.path())?)?;
        finished.outbox.copy_to(service.log())?;
        self.write_from(&service, &finished.job, progress)
    }

    /// One file's failure does not cost the other.
    pub fn write_from(&self, service: &Service, job: &JobState, progress: Progress) -> Result<()> {
        let summary = self.summary.iter().try_for_each(|path| {
            let mut file = Output::create(path)?;
            serde_json::to_writer_pretty(
                &mut file,
                &service.view(job, Detail::Whole { threads: false })?,
            )?;
            writeln!(file)?;
            file.finish()
        });
        let trace = self.trace.iter().try_for_each(|path| {
            service.export(std::slice::from_ref(job), path, Table::Samples, progress)
        });
        summary.and(trace)
    }
}
