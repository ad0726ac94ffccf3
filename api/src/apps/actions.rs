//! Carries out a template's actions on its running jobs.

use anyhow::{Result, ensure};
use xjob_aggregator::JobState;
use xjob_languages::template::{Deed, Template, Values};
use xjob_node::{Outage, command_text};
use xjob_schemas::{Ask, Bytes};
use xjob_store::Error;

use super::APP_TAG;
use crate::limits::{self, valid};
use crate::{Recipient, Service};

/// A unit that fails would fail its job.
const FORGIVING: [&str; 3] =
    ["/bin/sh", "-c", r#""$@" || echo "xjob: the action $0 ended with $?" >&2"#];

impl Service {
    /// The template that `job` came from, with only the actions that are for it.
    pub fn app_of(&self, job: &JobState) -> Result<Option<Template>> {
        let Some(spec) = job.spec.as_ref().filter(|_| job.plan.is_some()) else { return Ok(None) };
        let name = spec.tags.iter().find_map(|tag| tag.strip_prefix(APP_TAG));
        match name.map(|name| self.app(name)).transpose() {
            Err(error)
                if matches!(error.downcast_ref(), Some(Error::Refused { status: 404, .. })) =>
            {
                Ok(None)
            }
            found => Ok(found?.map(|template| for_job(template, job))),
        }
    }

    /// The job's own rights decide: a command is for its owner alone.
    pub fn act(&self, job: &JobState, deed: Deed, name: &str) -> Result<()> {
        match deed {
            Deed::Signal { signal, all } => {
                self.signal(job, None, if all { Recipient::All } else { Recipient::First }, signal)
            }
            Deed::Set(values) => values
                .iter()
                .try_for_each(|(name, value)| self.set_param(job.id, name, Some(value))),
            Deed::Command(words) => self.run_beside(job, words, name),
        }
    }

    /// Once on each of its nodes, with its variables.
    fn run_beside(&self, job: &JobState, words: Vec<String>, name: &str) -> Result<()> {
        let (mut part, mut recipe) = self.offshoot(job, true)?;
        part.command = command_text(&Vec::from_iter(words.iter().map(Into::into)));
        part.demand.retries = 0;
        let words = FORGIVING.iter().map(|&word| word.into()).chain([name.into()]).chain(words);
        recipe.command = words.map(|word: String| Bytes(word.into())).collect();
        valid(limits::check_spawn(&part))?;
        part.recipe = Outage::ride(|| self.log().put(&recipe))?;
        self.steer(std::slice::from_ref(job), &Ask::Spawn(part))?.remove(0)
    }

    /// What that action of the template would do to the job.
    pub fn deed(
        &self,
        template: Template,
        job: &JobState,
        name: &str,
        values: &Values,
    ) -> Result<Deed> {
        let template = for_job(template, job);
        let Some(action) = template.actions.iter().find(|action| action.name == name) else {
            let names = Vec::from_iter(template.actions.iter().map(|action| action.name.as_str()));
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            let cause = format!("job {} has no action {name:?}; it has {known}", job.id);
            return Err(Error::refused(404, cause).into());
        };
        let cluster = job.plan.as_ref().and_then(|plan| plan.spec.main.wants.clusters.first());
        let mut sites = self.app_sites(&template.name)?.sites;
        let site = cluster.and_then(|name| sites.remove(name)).map(|site| site.values);
        let deed = template.deed(action, values, &site.unwrap_or_default());
        let deed = deed.map_err(|cause| Error::refused(400, cause))?;
        ensure!(job.live_units().next().is_some(), "job {} is not running", job.id);
        Ok(deed)
    }
}

fn for_job(mut template: Template, job: &JobState) -> Template {
    let name = job.spec.as_ref().map(|spec| &spec.name);
    template.actions.retain(|action| action.job.is_none() || action.job.as_ref() == name);
    template
}
