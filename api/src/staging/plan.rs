//! Makes a job's [`Staging`] of its spec, and stores the submitter's files.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xjob_languages::{IfExists, Spec, Transfer};
use xjob_schemas::{Bytes, Clash, Content, Item, JobSubmitted, Passage, Staging};
use xjob_store::{replace_file, secret};

use super::address::{Address, mentions, stays_inside};
use super::check::survey;
use super::depot::Depot;
use super::gather::item_for;
use super::{MOST_FILES, dialect, has_scratch};
use crate::{Progress, Service};

type Version = (u64, u64, u64, i64, i64);

/// The files that were stored for the jobs before, so that a sweep reads each once.
#[derive(Default)]
pub(crate) struct Stored(HashMap<Version, Content>);

fn version(about: &Metadata) -> Version {
    (about.dev(), about.ino(), about.len(), about.ctime(), about.ctime_nsec())
}

pub(super) fn item(path: &Path, about: &Metadata, content: Option<Content>) -> Item {
    Item { path: OsString::from(path).into(), mode: about.mode() & 0o777, content }
}

fn passage(Transfer { from, to, if_exists }: &Transfer) -> Passage {
    let if_exists = match if_exists {
        None | Some(IfExists::Overwrite) => Clash::Overwrite,
        Some(IfExists::Append) => Clash::Append,
        Some(IfExists::Keep) => Clash::Keep,
    };
    Passage { from: from.clone(), to: to.clone(), if_exists, ..Passage::default() }
}

/// With the files of its output that would otherwise go with its scratch folder.
fn outputs(spec: &Spec) -> Vec<Passage> {
    let mut outputs: Vec<_> = spec.stage_out.iter().flatten().map(passage).collect();
    for path in spec.stdout.iter().chain(&spec.stderr).filter(|_| has_scratch(spec)) {
        let plain = PathBuf::from_iter(Path::new(path).iter().filter(|part| *part != "."));
        let is_sent = outputs.iter().any(|output| item_for(&output.from, &plain).is_some());
        if stays_inside(path) && !path.starts_with("~/") && !is_sent {
            outputs.push(Passage {
                from: path.clone(),
                to: Some(path.clone()),
                ..Passage::default()
            });
        }
    }
    outputs
}

impl Service {
    /// `None` if nothing is to be done around the command. The jobs of its inputs are yet to be filled in.
    pub(crate) fn stage(
        &self,
        spec: &Spec,
        job: &JobSubmitted,
        folder: Option<&Path>,
        stored: &mut Stored,
        progress: Progress,
    ) -> Result<Option<Staging>> {
        let mut staging = Staging {
            scratch: has_scratch(spec),
            dialect: spec.dialect,
            script: spec.script.clone(),
            files: spec.files.clone().unwrap_or_default(),
            stdin: spec.stdin.clone(),
            stdout: spec.stdout.clone(),
            stderr: spec.stderr.clone(),
            prologue: spec.prologue.clone().unwrap_or_default(),
            epilogue: spec.epilogue.clone().unwrap_or_default(),
            inputs: self.store_inputs(spec, job, folder, stored, progress)?,
            outputs: outputs(spec),
            ..Staging::default()
        };
        if staging == Staging::default() {
            return Ok(None);
        }
        (staging.name, staging.user) = (job.name.clone(), job.owner.clone());
        staging.folder = folder.map(|folder| OsString::from(folder).into());
        staging.once = spec.once == Some(true) && job.array.is_none();
        staging.variables = dialect::of_job(spec, job, folder);
        if folder.is_some() && !staging.outputs.is_empty() {
            replace_file(&self.receipt(&staging), &[])?;
        }
        Ok(Some(staging))
    }

    /// It exists if these outputs were asked for from this home. Whoever has a user's token, as
    /// their jobs do, can submit in their name, and must not choose where `fetch` writes.
    pub(super) fn receipt(&self, staging: &Staging) -> PathBuf {
        let texts =
            staging.outputs.iter().flat_map(|output| output.to.iter().chain([&output.from]));
        let has_name = texts.into_iter().any(|text| mentions(text, &["name"]));
        let asked =
            (&staging.outputs, &staging.folder, has_name.then_some(&staging.name), &staging.user);
        let bytes = rmp_serde::to_vec(&asked).expect("it can be encoded");
        self.location().home().join("outputs").join(secret::hash(&bytes))
    }

    fn store_inputs(
        &self,
        spec: &Spec,
        job: &JobSubmitted,
        folder: Option<&Path>,
        Stored(stored): &mut Stored,
        progress: Progress,
    ) -> Result<Vec<Passage>> {
        let (depot, holder, surveyed) =
            (Depot::Log(self.log()), self.holder(), survey(spec, job, folder)?);
        if stored.len() > MOST_FILES {
            stored.clear();
        }
        let files = surveyed.iter().flatten().flat_map(|found| found.files.values());
        let new =
            files.filter(|(_, about)| about.is_file() && !stored.contains_key(&version(about)));
        let sizes: HashMap<_, _> = new.map(|(_, about)| (version(about), about.len())).collect();
        let (mut done, total) = (0, sizes.values().sum::<u64>());
        let mut store = |path: &Path, about: &Metadata| -> Result<Content> {
            if let Some(known) = stored.get(&version(about)) {
                return Ok(known.clone());
            }
            let file = File::open(path)?;
            let content = depot.put(&holder, &file, &mut |bytes| {
                done += bytes;
                progress(done, total.max(done));
                Ok(())
            })?;
            anyhow::ensure!(version(&file.metadata()?) == version(about), "it changed meanwhile");
            Ok(stored.entry(version(about)).or_insert(content).clone())
        };
        let mut inputs: Vec<_> = spec.stage_in.iter().flatten().map(passage).collect();
        for (input, each) in inputs.iter_mut().zip(surveyed) {
            for found in each {
                let items = found.files.iter().map(|(name, (path, about))| {
                    let content = about.is_file().then(|| store(path, about)).transpose();
                    Ok(item(
                        name,
                        about,
                        content.with_context(|| format!("cannot stage in {path:?}"))?,
                    ))
                });
                let items = items.collect::<Result<Vec<_>>>()?;
                input.listings.push(depot.put_listing(&holder, &items)?);
            }
            if let Address::Upload(id) = Address::of(&input.from) {
                let (content, mode) = self.uploaded(id)?;
                let path = Bytes(input.from.clone().into());
                let items = [Item { path, mode, content: Some(content) }];
                input.listings.push(depot.put_listing(&holder, &items.as_slice())?);
            }
        }
        Ok(inputs)
    }
}
