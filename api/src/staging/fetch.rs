//! Lists a job's outputs, and writes them on this machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Serialize;
use xjob_aggregator::JobState;
use xjob_node::now;
use xjob_schemas::{Content, Holder, JobId, Rank, Recipe, Staging};
use xjob_store::Error;

use super::address::Place;
use super::depot::Depot;
use super::harvest::{Asked, Crop, Field, Harvest, label};
use crate::{Progress, Service};

/// This JSON is public.
#[derive(Default, Serialize, JsonSchema)]
pub struct Outputs {
    pub files: Vec<OutputFile>,
    /// What is missing, was left out or could not be sent.
    pub problems: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct OutputFile {
    pub path: String,
    pub bytes: u64,
    pub(crate) sha256: Option<String>,
    pub task: Option<u32>,
    pub rank: Rank,
}

impl OutputFile {
    fn of(crop: &Crop) -> Option<Self> {
        let Content { bytes, sha256, .. } = crop.item.content.as_ref()?;
        let (path, sha256) = (crop.spot.path().to_string_lossy().into(), sha256.clone());
        Some(Self { path, bytes: *bytes, sha256, task: crop.task, rank: crop.rank })
    }
}

/// One of a job's outputs, which may be the parts that several units appended.
pub struct Download {
    job: JobId,
    parts: Vec<Content>,
}

impl Download {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    pub fn write(&self, service: &Service, sink: &mut dyn Write) -> io::Result<()> {
        let (depot, holder) = (Depot::Log(service.log()), Holder::Job(self.job));
        self.parts
            .iter()
            .try_for_each(|part| io::copy(&mut depot.open(&holder, part), sink).map(drop))
    }
}

struct Counted<'a, R>(R, &'a mut dyn FnMut(u64));

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&bytes| self.1(bytes as u64))
    }
}

impl Service {
    /// `None` also if its recipe is another user's.
    fn staging(&self, job: &JobState) -> Result<Option<Staging>> {
        let Some(plan) = &job.plan else { return Ok(None) };
        match self.log().get::<Recipe>(&plan.spec.main.recipe) {
            Err(Error::Refused { .. } | Error::Blob(_)) => Ok(None),
            recipe => Ok(recipe?.staging),
        }
    }

    /// The submitter's folder, if the job's outputs were asked for from this home.
    fn own_folder(&self, staging: &Staging) -> Option<PathBuf> {
        let folder = staging.folder.as_ref().filter(|_| self.receipt(staging).exists());
        folder.map(|folder| OsString::from(folder).into())
    }

    /// For a submitter who has waited for the job: writes its outputs, and returns what went wrong in staging.
    pub fn bring_back(&self, job: &JobState, progress: Progress) -> Result<Vec<String>> {
        match self.staging(job)?.filter(Staging::returns_files) {
            None => Ok(Vec::new()),
            Some(staging) if self.own_folder(&staging).is_some() => {
                Ok(self.fetch(job, None, progress)?.problems)
            }
            Some(staging) => {
                let (has_outputs, id) = (!staging.outputs.is_empty(), job.id);
                let advice = format!("it was submitted from elsewhere, so use `xjob fetch {id}`");
                Ok(self
                    .outputs(job)?
                    .problems
                    .into_iter()
                    .chain(has_outputs.then_some(advice))
                    .collect())
            }
        }
    }

    fn harvest(&self, job: &JobState, staging: Option<&Staging>, field: &Field) -> Result<Harvest> {
        Self::check_untrimmed(job)?;
        let (job, mut sent) = (self.whole(job)?, self.log().staged(job.id)?);
        let latest =
            job.placed_units().map(|(unit, state)| (state.spec.task.or(state.spec.rank), unit));
        let latest: BTreeMap<_, _> = latest.collect();
        // While the job runs, a unit can have sent its outputs since the job's state was read.
        let has_ended = job.status(now()).has_ended();
        sent.retain(|(unit, _)| {
            job.units
                .get(unit)
                .map_or(has_ended, |state| latest[&state.spec.task.or(state.spec.rank)] == *unit)
        });
        let ranks: BTreeMap<_, _> =
            sent.iter().map(|(unit, staged)| (*unit, staged.rank)).collect();
        let asked = |unit, output: usize| {
            let (staging, started) = (staging?, &job.units.get(&unit)?.spec);
            let place = Place {
                job: job.id.to_string(),
                node: started.node.clone(),
                task: started.task,
                rank: started.task.map(|_| ranks[&unit]).or(started.rank).unwrap_or(0),
                ..Place::of(staging)
            };
            Some(place.passage(staging.outputs.get(output)?))
        };
        let asked = staging.map(|_| &asked as Asked);
        let mut harvest = Harvest::new(&Depot::Log(self.log()), job.id, &sent, asked, field)?;
        if staging.is_some_and(|staging| !staging.outputs.is_empty()) {
            let silent = latest
                .values()
                .filter(|unit| !ranks.contains_key(unit))
                .map(|unit| &job.units[unit]);
            for state in silent.filter(|state| state.ending.is_some() && state.spec.task.is_some())
            {
                harvest.complain(
                    label(0, state.spec.task, true)
                        + "it ended before it could send back its outputs",
                );
            }
            if !has_ended {
                harvest.complain("the job has not ended, so more may come".into());
            } else if sent.is_empty() && harvest.problems.is_empty() {
                harvest.complain("the job ended before it could send back its outputs".into());
            }
        }
        Ok(harvest)
    }

    /// With the paths that they have below the folder of a [`Self::fetch`].
    pub fn outputs(&self, job: &JobState) -> Result<Outputs> {
        let Harvest { crops, problems } =
            self.harvest(job, self.staging(job)?.as_ref(), &Field::Inside("".as_ref()))?;
        Ok(Outputs { files: crops.iter().filter_map(OutputFile::of).collect(), problems })
    }

    pub fn output_file(&self, job: &JobState, path: &str) -> Result<Download> {
        let crops =
            self.harvest(job, self.staging(job)?.as_ref(), &Field::Inside("".as_ref()))?.crops;
        let own = crops.into_iter().filter(|crop| crop.spot.path().to_string_lossy() == path);
        let parts: Vec<_> = own.filter_map(|crop| crop.item.content).collect();
        let missing = || Error::refused(404, format!("job {} has no output of that path", job.id));
        Ok((!parts.is_empty()).then_some(Download { job: job.id, parts }).ok_or_else(missing)?)
    }

    /// Writes them below `folder`; or where the spec said, if that was submitted from this home;
    /// or else in a folder named by the job's id. Returns those that it wrote.
    pub fn fetch(
        &self,
        job: &JobState,
        folder: Option<&Path>,
        progress: Progress,
    ) -> Result<Outputs> {
        let (staging, by_id) = (self.staging(job)?, PathBuf::from(job.id.to_string()));
        let own = staging.as_ref().and_then(|staging| self.own_folder(staging));
        let field = match (folder, &own) {
            (None, Some(own)) => Field::Own(own),
            (folder, _) => Field::Inside(folder.unwrap_or(&by_id)),
        };
        let Harvest { crops, problems } = self.harvest(job, staging.as_ref(), &field)?;
        let (depot, holder) = (Depot::Log(self.log()), Holder::Job(job.id));
        let total = crops.iter().flat_map(|crop| &crop.item.content).map(|file| file.bytes).sum();
        let (mut outputs, mut done, mut failure) =
            (Outputs { files: Vec::new(), problems }, 0, None);
        let mut count = |bytes| {
            done += bytes;
            progress(done, total)
        };
        for crop @ Crop { spot, item, clash, .. } in
            crops.iter().filter(|crop| !crop.spot.is_kept(crop.clash))
        {
            let written = match &item.content {
                Some(content) => spot.write(
                    &mut Counted(depot.open(&holder, content), &mut count),
                    Some(item.mode),
                    *clash,
                ),
                None => spot.make_folder(item.mode),
            };
            match written {
                Ok(()) => outputs.files.extend(OutputFile::of(crop)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let still_there = || {
            format!("not all outputs of job {} were fetched, and the log still has them", job.id)
        };
        failure.map_or(Ok(outputs), Err).with_context(still_there)
    }
}
