//! Lays out a unit's files before its command starts.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xjob_schemas::{Clash, Holder, Item, Passage, Staging};

use super::address::{Address, Url, earlier_job, shown};
use super::depot::{Depot, Summed};
use super::gather::{gather, item_for};
use super::harvest::Harvest;
use super::remote::{self, Helper};
use super::spot::{Spot, target};
use super::wrapper::Unit;

impl Unit {
    pub(super) fn bring_in(&self) -> Result<()> {
        let Staging { inputs, files, .. } = &self.cue.staging;
        let each = |depot: Option<&Depot>| {
            inputs.iter().map(|input| self.place.passage(input)).try_for_each(|input| {
                self.bring(&input, depot)
                    .with_context(|| format!("cannot stage in {}", shown(&input.from)))
            })
        };
        match inputs.iter().all(|input| matches!(Address::of(&input.from), Address::Url(_))) {
            true => each(None)?,
            false => self.with_depot(|depot| each(Some(depot)))?,
        }
        for (name, text) in files {
            let (spot, mode) = (
                Spot::new(self.folder.clone(), name.as_ref())?,
                text.starts_with("#!").then_some(0o755),
            );
            spot.write(&mut text.as_bytes(), self.mode_at(&spot, mode), Clash::Overwrite)?;
        }
        Ok(())
    }

    /// A file that the unit is to run is made executable.
    fn mode_at(&self, spot: &Spot, mode: Option<u32>) -> Option<u32> {
        let Staging { prologue, epilogue, .. } = &self.cue.staging;
        let others = prologue.first().into_iter().chain(epilogue.first()).map(OsString::from);
        let is_run = others.chain([(&self.cue.program).into()]).any(|program| {
            program.as_encoded_bytes().contains(&b'/') && self.folder.join(program) == spot.path()
        });
        if is_run { Some(mode.unwrap_or(0o644) | 0o100) } else { mode }
    }

    fn spot(&self, from: &str, input: &Passage, item: &Path) -> Result<Spot> {
        let (named, rest) = target(from, input.to.as_deref(), item);
        Spot::new(self.folder.clone(), &named.join(rest))
    }

    fn write<R: Read>(
        &self,
        (spot, clash): (&Spot, Clash),
        mode: Option<u32>,
        source: String,
        open: impl FnOnce() -> Result<R>,
    ) -> Result<()> {
        self.filled.borrow_mut().note(spot, clash, source)?;
        match spot.is_kept(clash) {
            true => Ok(()),
            false => spot.write(&mut open()?, self.mode_at(spot, mode), clash),
        }
    }

    fn unpack(
        &self,
        place: (&Spot, Clash),
        item: &Item,
        depot: &Depot,
        holder: &Holder,
    ) -> Result<()> {
        match &item.content {
            Some(content) => self.write(place, Some(item.mode), content.pieces.concat(), || {
                Ok(depot.open(holder, content))
            }),
            None => place.0.make_folder(item.mode),
        }
    }

    fn bring(&self, input: &Passage, depot: Option<&Depot>) -> Result<()> {
        let depot = match (Address::of(&input.from), depot) {
            (Address::Url(url), _) => return self.download(&url, input),
            (_, depot) => depot.expect("it was opened for this input"),
        };
        if let Some((_, path)) = earlier_job(&input.from) {
            return self.take_over(if path.is_empty() { "." } else { path }, input, depot);
        }
        let holder = Holder::User(self.cue.user.clone());
        let listing = input.listings.first().context("it was not stored for this rank")?;
        for item in depot.listing::<Item>(&holder, listing)? {
            let spot = self.spot(&input.from, input, OsString::from(&item.path).as_ref())?;
            self.unpack((&spot, input.if_exists), &item, depot, &holder)?;
        }
        Ok(())
    }

    /// Of the outputs of earlier jobs.
    fn take_over(&self, from: &str, input: &Passage, depot: &Depot) -> Result<()> {
        let mut taken = HashSet::new();
        for &job in &input.jobs {
            let harvest =
                Harvest::in_folder(depot, job, &depot.staged(job, self.id)?, "".as_ref())?;
            let mut own = HashSet::new();
            for crop in &harvest.crops {
                let Some(item) = item_for(from, &crop.spot.path()) else { continue };
                let mut spot = self.spot(from, input, &item)?;
                let clash = if crop.clash == Clash::Append && own.contains(&spot.path()) {
                    crop.clash
                } else {
                    input.if_exists
                };
                if crop.item.content.is_some()
                    && clash != Clash::Append
                    && taken.contains(&spot.path())
                {
                    spot.add_suffix(job);
                }
                self.unpack((&spot, clash), &crop.item, depot, &Holder::Job(job))?;
                own.insert(spot.path());
            }
            ensure!(!own.is_empty(), "job {job} has sent back nothing that matches");
            taken.extend(own);
        }
        Ok(())
    }

    fn download(&self, url: &Url, input: &Passage) -> Result<()> {
        if url.scheme == "file" {
            return self.copy(&url.local_path()?, url.sha256(), input);
        }
        let name = url.name().unwrap_or_else(|| "file".into());
        let spot = self.spot(&name, input, name.as_ref())?;
        if url.is_http() {
            return self.write((&spot, input.if_exists), None, url.below("".as_ref()), || {
                remote::get(url)
            });
        }
        let (helper, folder) = (Helper::of(url, &self.cue)?, tempfile::tempdir_in(&self.private)?);
        let path: PathBuf = folder.path().join(name);
        helper.copy(url.below("".as_ref()), &path)?;
        ensure!(path.exists(), "its command has written nothing to $XJOB_TO");
        self.copy(&path.to_string_lossy(), url.sha256(), input)
    }

    /// From a path on this node.
    fn copy(&self, from: &str, sha256: Option<String>, input: &Passage) -> Result<()> {
        let found = gather("/".as_ref(), from, None)?;
        if let Some(problem) = found.problems.first() {
            bail!("{problem}");
        }
        ensure!(!found.files.is_empty(), "there is no such file on {}", self.place.node);
        for (item, (path, about)) in &found.files {
            let spot = self.spot(from, input, item)?;
            let open = || {
                let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
                Ok(Summed::new(file).expecting(sha256.clone(), None))
            };
            match about.is_dir() {
                true => spot.make_folder(about.mode())?,
                false => self.write(
                    (&spot, input.if_exists),
                    Some(about.mode()),
                    path.display().to_string(),
                    open,
                )?,
            }
        }
        Ok(())
    }
}
