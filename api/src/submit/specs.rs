//! Submits a spec, or all those of a file.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use xjob_languages::{Document, Spec};
use xjob_schemas::{ANY_CLUSTER, After, JobId, When};
use xjob_store::Error;

use super::{Draft, Origin};
use crate::limits::{self, require, valid};
use crate::staging::{self, Stored, earlier_job};
use crate::{Progress, Service};

/// The jobs of a file that have been submitted, by the names that the file gives them.
type Siblings = HashMap<String, Vec<JobId>>;

/// The jobs of a file or a template, and the flags that come before what it says.
pub struct Jobs<'a> {
    pub document: &'a Document,
    pub flags: &'a Spec,
    pub origin: &'a Origin,
}

/// A job whose files it takes must succeed first, unless it says otherwise.
fn awaited(spec: &Spec) -> Vec<(&str, When)> {
    let lists = [
        (&spec.after, When::Success),
        (&spec.after_failure, When::Failure),
        (&spec.after_any, When::Any),
    ];
    let named = lists
        .into_iter()
        .flat_map(|(names, when)| names.iter().flatten().map(move |name| (name.as_str(), when)));
    let mut all: Vec<_> = named.collect();
    let mut seen: HashSet<_> = all.iter().map(|&(name, _)| name).collect();
    let sources = spec.stage_in.iter().flatten().filter_map(|input| earlier_job(&input.from));
    all.extend(
        sources
            .filter(|(name, _)| !name.is_empty() && seen.insert(name))
            .map(|(name, _)| (name, When::Success)),
    );
    all
}

impl Jobs<'_> {
    /// Each with its name in the file.
    pub fn specs(&self) -> impl Iterator<Item = Result<(Option<String>, Spec)>> {
        self.document.jobs().map(|spec| {
            let spec = spec.map_err(|remark| Error::refused(400, remark))?;
            Ok((spec.name.clone(), self.flags.clone().or(spec)))
        })
    }

    /// Names the job that an error is about, if there are several.
    fn about<T>(&self, number: usize, outcome: Result<T>) -> Result<T> {
        match self.document.count {
            1 => outcome,
            count => outcome.with_context(|| format!("job {} of {count}", number + 1)),
        }
    }
}

impl Service {
    /// With the jobs that each name among those it comes after stands for.
    fn draft(
        &self,
        spec: &Spec,
        origin: &Origin,
        siblings: &Siblings,
        clusters: &mut Option<Vec<String>>,
    ) -> Result<(Draft, Siblings)> {
        let (mut draft, awaited) = (Draft::new(spec, origin)?, awaited(spec));
        let too_many = "a job can come after at most 10,000 others";
        valid(require(awaited.len() <= limits::MOST_AFTER, too_many))?;
        let (mut seen, mut sources) = (HashSet::new(), Siblings::new());
        for (name, _) in spec.stage_in.iter().flatten().filter_map(|input| earlier_job(&input.from))
        {
            if !name.is_empty() && !siblings.contains_key(name) && !sources.contains_key(name) {
                sources.insert(name.into(), vec![self.find(&[name.into()])?[0].id]);
            } else if let Some(ids) = siblings.get(name) {
                sources.insert(name.into(), ids.clone());
            }
        }
        let known = |name: &str| sources.get(name).or(siblings.get(name));
        for when in [When::Success, When::Failure, When::Any] {
            let names =
                awaited.iter().filter(|(_, own)| *own == when).map(|&(name, _)| name.to_owned());
            let (near, far): (Vec<_>, Vec<_>) = names.partition(|name| known(name).is_some());
            let far = self.find(&far)?.into_iter().map(|job| job.id);
            let ids = near.iter().filter_map(|name| known(name)).flatten().copied().chain(far);
            seen.clear();
            draft
                .job
                .after
                .extend(ids.filter(|&id| seen.insert(id)).map(|job| After { job, when }));
        }
        if let Some(name) = &spec.reservation {
            draft.job.manner.reservation = Some(self.usable(&self.reservation(name)?)?);
        }
        valid(limits::check_submission(&draft.job))?;
        self.check_clusters(spec, clusters)?;
        Ok((draft, sources))
    }

    /// Adds which job and key an error is about. The key is the one that has that error alone,
    /// or else together with those before it.
    fn locate<T>(
        &self,
        jobs: &Jobs,
        number: usize,
        siblings: &Siblings,
        outcome: Result<T>,
    ) -> Result<T> {
        let place = |error: anyhow::Error| {
            let Some(pieces) = &jobs.document.pieces else { return error };
            let (pieces, cause) = (pieces(number), format!("{error:#}"));
            let has_it = |spec: &Spec| {
                let spec = jobs.flags.clone().or(spec.clone());
                let checked = self.draft(&spec, jobs.origin, siblings, &mut None).and_then(
                    |(mut draft, _)| {
                        draft.job.owner = self.user();
                        staging::check(&spec, &draft.job, jobs.origin.folder.as_deref())
                    },
                );
                checked.is_err_and(|own| format!("{own:#}") == cause)
            };
            let mut joined = Spec { command: vec!["true".into()], ..Spec::default() };
            if has_it(&joined) {
                return error;
            }
            let found = pieces.iter().find(|(_, piece)| has_it(piece)).or_else(|| {
                pieces.iter().find(|(_, piece)| {
                    joined = piece.clone().or(std::mem::take(&mut joined));
                    has_it(&joined)
                })
            });
            found.into_iter().fold(error, |error, (remark, _)| error.context(remark.to_string()))
        };
        jobs.about(number, outcome.map_err(place))
    }

    /// `known` saves asking for each job of a file.
    fn check_clusters(&self, spec: &Spec, known: &mut Option<Vec<String>>) -> Result<()> {
        let Some(names) = spec.clusters.as_ref().filter(|names| !names.is_empty()) else {
            return Ok(());
        };
        let all = known.take().map_or_else(|| self.cluster_names(), Ok)?;
        let is_known =
            |name: &String| all.contains(name) || (name == ANY_CLUSTER && !all.is_empty());
        let missing = names.iter().find(|name| !is_known(name));
        missing.map_or(Ok(()), |name| Err(crate::clusters::unknown(name)))?;
        *known = Some(all);
        Ok(())
    }

    /// Refuses what [`Self::submit_all`] would, but only tells of the first fault in staging, as files may be elsewhere.
    pub fn rehearse(&self, jobs: &Jobs) -> Result<Option<String>> {
        let first = self.check_all(jobs, true)?;
        Ok(first.map(|error| format!("it could not be submitted from here: {error:#}")))
    }

    /// A rehearsal goes on after a fault in staging, and gives the first.
    fn check_all(&self, jobs: &Jobs, is_rehearsal: bool) -> Result<Option<anyhow::Error>> {
        let mut first = None;
        let (mut siblings, mut clusters, owner) = (Siblings::new(), None, self.user());
        for (number, spec) in jobs.specs().enumerate() {
            let (name, spec) = spec?;
            let drafted = self.draft(&spec, jobs.origin, &siblings, &mut clusters);
            let (Draft { mut job, .. }, _) = self.locate(jobs, number, &siblings, drafted)?;
            job.owner.clone_from(&owner);
            if first.is_none() {
                let staged = staging::check(&spec, &job, jobs.origin.folder.as_deref());
                first = self.locate(jobs, number, &siblings, staged).err();
            }
            first.take_if(|_| !is_rehearsal).map_or(Ok(()), Err)?;
            let stand_in = JobId::of_job(number as u64);
            name.into_iter().for_each(|name| siblings.entry(name).or_default().push(stand_in));
        }
        Ok(first)
    }

    /// Submits none unless all are valid. `new_id` gets each job's number, and `submitted` its id once the log has it.
    pub fn submit_all(
        &self,
        jobs: &Jobs,
        new_id: &mut dyn FnMut(usize) -> Result<JobId>,
        progress: Progress,
        submitted: &mut dyn FnMut(JobId) -> Result<()>,
    ) -> Result<()> {
        if jobs.document.count > 1 {
            self.check_all(jobs, false)?;
        }
        let (mut siblings, folder) = (Siblings::new(), jobs.origin.folder.as_deref());
        let (mut stored, mut clusters, owner) = (Stored::default(), None, self.user());
        for (number, spec) in jobs.specs().enumerate() {
            let ((name, spec), id) = (spec?, new_id(number)?);
            let mut submit = || {
                let (Draft { mut job, mut each }, sources) =
                    self.draft(&spec, jobs.origin, &siblings, &mut clusters)?;
                job.owner.clone_from(&owner);
                let mut staging = self.stage(&spec, &job, folder, &mut stored, progress)?;
                for input in staging.iter_mut().flat_map(|staging| &mut staging.inputs) {
                    let ids = earlier_job(&input.from).and_then(|(name, _)| sources.get(name));
                    input.jobs = ids.cloned().unwrap_or_default();
                }
                each.iter_mut().for_each(|own| own.recipe.staging.clone_from(&staging));
                let main = each.remove(0);
                for (part, ingredients) in job.parts.iter_mut().zip(each) {
                    part.recipe = self.store(ingredients)?;
                }
                self.submit(id, job, main)
            };
            self.locate(jobs, number, &siblings, submit())?;
            name.into_iter().for_each(|name| siblings.entry(name).or_default().push(id));
            submitted(id)?;
        }
        Ok(())
    }

    pub fn submit_spec(&self, id: JobId, spec: Spec, origin: &Origin) -> Result<()> {
        let document = &Document::of(vec![Spec::default()], Vec::new());
        let jobs = Jobs { document, flags: &spec, origin };
        self.submit_all(&jobs, &mut |_| Ok(id), &mut |_, _| {}, &mut |_| Ok(()))
    }
}
