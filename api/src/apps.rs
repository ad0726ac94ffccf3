//! Applications: the templates that the directory names, their jobs and their actions. This JSON is public.

mod actions;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xjob_aggregator::Directory;
use xjob_languages::template::{Action, Parameter, Picture, Template, Values, is_name};
use xjob_languages::{Document, Spec};
use xjob_node::{Outage, Roster};
use xjob_schemas::{ANY_CLUSTER, Body, DirectoryChange, JobId};
use xjob_store::{Error, Record};

use crate::Service;
use crate::limits::{require, valid};
use crate::nodes::NO_BODY;

pub const NO_APP: &str = "the job is not from an application that has been imported";
const MOST_APPS: usize = 200;
/// With the application's name, on each of its jobs.
const APP_TAG: &str = "app:";
/// With an id, on jobs that were submitted together.
const RUN_TAG: &str = "run:";

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AppList {
    pub apps: Vec<AppSummary>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AppSummary {
    pub name: String,
    pub version: Option<String>,
    pub title: Option<String>,
    /// The first paragraph of its help.
    pub summary: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct AppView {
    #[serde(flatten)]
    pub about: AppSummary,
    pub help: Option<String>,
    pub(crate) pictures: Vec<Picture>,
    pub parameters: Vec<Parameter>,
    /// The values for xjob's own nodes.
    pub site: Values,
    /// Every cluster, with the values that it has in their place.
    pub clusters: BTreeMap<String, Values>,
    pub actions: Vec<Action>,
}

/// A template's file, as it was imported.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AppFile {
    /// TOML, up to 768 KiB.
    pub source: String,
}

/// What a cluster gives an application.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct AppSite {
    pub values: Values,
    /// It also takes jobs that name no cluster.
    pub open: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AppSites {
    /// By cluster.
    pub(crate) sites: BTreeMap<String, AppSite>,
}

fn unknown(name: &str) -> Error {
    Error::refused(404, format!("no application is named {name:?}; see `xjob app list`"))
}

/// A name that could not be in a path is no application's.
fn path_of(name: &str) -> Result<String, Error> {
    is_name(name).then(|| format!("/v1/apps/{name}")).ok_or_else(|| unknown(name))
}

fn read(source: &str) -> Result<Template, Error> {
    Template::read(source.as_bytes()).map_err(|remark| Error::refused(400, remark))
}

impl From<&Template> for AppSummary {
    fn from(template: &Template) -> Self {
        let first = template.help.as_ref().and_then(|help| help.trim().split("\n\n").next());
        let summary = first.map(|text| Vec::from_iter(text.split_whitespace().take(100)).join(" "));
        let Template { name, version, title, .. } = template.clone();
        Self { name, version, title, summary }
    }
}

impl Service {
    fn app_directory(&self) -> Result<Arc<Directory>, Error> {
        let mut roster = Roster::default();
        Outage::ride(|| roster.catch_up(self.log())).map(|()| roster.directory)
    }

    fn set_app(&self, name: &str, source: Option<&str>) -> Result<()> {
        let template = source.map(|source| Outage::ride(|| self.log().put(&source))).transpose()?;
        let body = Body::DirectoryChanged(DirectoryChange::AppSet { name: name.into(), template });
        let message = xjob_node::lone(JobId::DIRECTORY, 0, body);
        Ok(Outage::ride(|| self.log().append(&[Record::from(&message)]))?)
    }

    /// In order of their names. One that cannot be read says why in its summary.
    pub fn apps(&self) -> Result<Vec<AppSummary>> {
        if let Some(AppList { apps }) = self.remotely("GET", "/v1/apps", NO_BODY)? {
            return Ok(apps);
        }
        let summary = |(name, blob): (&String, &String)| match self
            .log()
            .get::<String>(blob)
            .and_then(|source| read(&source))
        {
            Ok(template) => AppSummary::from(&template),
            Err(error) => AppSummary {
                name: name.clone(),
                version: None,
                title: None,
                summary: Some(format!("Its template cannot be read: {error}")),
            },
        };
        Ok(self.app_directory()?.apps.iter().map(summary).collect())
    }

    pub fn export_app(&self, name: &str) -> Result<AppFile> {
        if let Some(file) = self.remotely("GET", &(path_of(name)? + "/template"), NO_BODY)? {
            return Ok(file);
        }
        let directory = self.app_directory()?;
        let blob = directory.apps.get(name).ok_or_else(|| unknown(name))?;
        Ok(AppFile { source: self.log().get(blob)? })
    }

    pub fn app(&self, name: &str) -> Result<Template> {
        Ok(read(&self.export_app(name)?.source)?)
    }

    /// It replaces one of the same name.
    pub fn import_app(&self, source: &str) -> Result<AppSummary> {
        let template = read(source)?;
        if let Some(app) = self.remotely("POST", "/v1/apps", Some(&json!({"source": source})))? {
            return Ok(app);
        }
        let apps = &self.app_directory()?.apps;
        let has_room = apps.len() < MOST_APPS || apps.contains_key(&template.name);
        valid(require(has_room, "there can be at most 200 applications"))?;
        self.set_app(&template.name, Some(source)).map(|()| AppSummary::from(&template))
    }

    pub fn remove_app(&self, name: &str) -> Result<()> {
        if let Some(()) = self.remotely("DELETE", &path_of(name)?, NO_BODY)? {
            return Ok(());
        }
        self.app_directory()?.apps.get(name).ok_or_else(|| unknown(name))?;
        self.set_app(name, None)
    }

    /// It need not have been imported.
    pub fn app_sites(&self, name: &str) -> Result<AppSites> {
        if let Some(sites) = self.remotely("GET", &(path_of(name)? + "/sites"), NO_BODY)? {
            return Ok(sites);
        }
        let site = |(own, cluster): (&String, &xjob_schemas::Cluster)| {
            let values = cluster.apps.get(name).cloned().unwrap_or_default();
            (own.clone(), AppSite { values, open: cluster.open })
        };
        Ok(AppSites { sites: self.app_directory()?.clusters.iter().map(site).collect() })
    }

    pub fn app_view(&self, template: Template) -> Result<AppView> {
        let sites = self.app_sites(&template.name)?.sites.into_iter();
        let clusters = sites.map(|(name, site)| (name, site.values)).collect();
        let about = AppSummary::from(&template);
        let Template { help, pictures, parameters, site, actions, .. } = template;
        Ok(AppView { about, help, pictures, parameters, site, clusters, actions })
    }

    /// With no cluster they have the template's own paths, and so keep off the clusters that have others.
    /// Several are tagged with `run`.
    pub fn app_jobs(
        &self,
        template: &Template,
        values: &Values,
        cluster: Option<&str>,
        run: JobId,
    ) -> Result<Document> {
        let (sites, usual) = (self.app_sites(&template.name)?.sites, Values::new());
        let mut differing = sites.iter().filter(|(_, site)| !site.values.is_empty());
        let site = match cluster.map(|name| (name, sites.get(name))) {
            None => &usual,
            Some((_, Some(site))) => &site.values,
            Some((ANY_CLUSTER, None)) if differing.next().is_none() => &usual,
            Some((ANY_CLUSTER, None)) => {
                let cause =
                    format!("clusters have their own paths for {}, so name one", template.name);
                bail!(Error::refused(400, cause))
            }
            Some((name, None)) => {
                bail!(Error::refused(
                    404,
                    format!("no cluster is named {name:?}; see `xjob cluster list`")
                ))
            }
        };
        if let Some(name) = site.keys().find(|name| !template.site.contains_key(*name)) {
            let (cluster, app) = (cluster.unwrap_or_default(), &template.name);
            let cause = format!(
                "the cluster {cluster} sets {app}.{name}, which the template's [site] does not have; see `xjob app show`"
            );
            bail!(Error::refused(400, cause))
        }
        let jobs = template.render(values, site).map_err(|cause| Error::refused(400, cause))?;
        let avoided = differing.filter(|(_, site)| site.open && cluster.is_none());
        let elsewhere: Vec<_> = avoided.map(|(name, _)| format!("Cluster isnt {name:?}")).collect();
        let run = (jobs.len() > 1).then(|| format!("{RUN_TAG}{run}"));
        let tags = Vec::from_iter([format!("{APP_TAG}{}", template.name)].into_iter().chain(run));
        let finish = |job: Spec| {
            let own = job.require.iter().map(|own| format!("({own})"));
            let all = Vec::from_iter(own.chain(elsewhere.iter().cloned())).join(" && ");
            Spec {
                require: if elsewhere.is_empty() { job.require.clone() } else { Some(all) },
                tags: Some([tags.clone(), job.tags.unwrap_or_default()].concat()),
                clusters: cluster.map(|name| vec![name.into()]),
                ..job
            }
        };
        Ok(Document::of(jobs.into_iter().map(finish).collect(), Vec::new()))
    }
}
