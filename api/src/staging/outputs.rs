//! Sends back a unit's files once its command has ended.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xjob_schemas::{Clash, Holder, Item, Passage, Returned, Staged};

use super::address::{Address, Url, is_own, is_own_passage, shown};
use super::child::say;
use super::depot::Depot;
use super::gather::{Found, gather};
use super::plan::item;
use super::remote::{self, Helper};
use super::spot::{Spot, target};
use super::wrapper::Unit;
use super::{MOST_BYTES, MOST_FILES};

/// Of each output.
const PROBLEMS_NAMED: usize = 20;

fn url_of(output: &Passage) -> Option<Url<'_>> {
    if let Address::Url(url) = Address::of(output.to.as_deref()?) { Some(url) } else { None }
}

/// What is left of a unit's limits.
struct Room {
    files: usize,
    bytes: u64,
}

impl Unit {
    /// Before the command, whose work would otherwise be lost.
    pub(super) fn check_outputs(&self) -> Result<()> {
        for url in self.cue.staging.outputs.iter().filter_map(url_of) {
            if url.scheme != "file" && !url.is_http() {
                Helper::of(&url, &self.cue)
                    .with_context(|| format!("cannot stage out to {url}"))?;
            }
        }
        Ok(())
    }

    /// So that a submitter who waits is told why, and not only the job's output.
    pub(super) fn give_up(&self, error: &anyhow::Error) {
        let cause = Returned { problems: vec![format!("{error:#}")], ..Returned::default() };
        let _ = self.with_depot(|depot| self.announce(depot, &[cause]));
    }

    fn announce(&self, depot: &Depot, all: &[Returned]) -> Result<()> {
        let listing = depot.put_listing(&Holder::Job(self.id.0), &all)?;
        depot.announce(self.id, Staged { rank: self.place.rank, task: self.place.task, listing })
    }

    /// One that fails does not keep the others back. One that is missing is no failure.
    pub(super) fn send_back(&self) -> Result<()> {
        let outputs = &self.cue.staging.outputs;
        if outputs.is_empty() {
            return Ok(());
        }
        let (mut room, mut failures) = (Room { files: MOST_FILES, bytes: MOST_BYTES }, 0);
        let send = |depot: &Depot| {
            let mut all = Vec::new();
            for (output, asked) in outputs.iter().enumerate() {
                let is_one_for_all = url_of(asked).is_some_and(|url| {
                    let is_apart = asked.to.as_deref().is_some_and(is_own)
                        || is_own(&asked.from) && url.path().ends_with('/');
                    !is_apart && asked.if_exists != Clash::Append
                });
                if self.has_peers && self.place.rank > 0 && is_one_for_all {
                    continue;
                }
                let is_shared = self.place.task.is_some() && !is_own_passage(asked);
                let mut returned = Returned {
                    output,
                    passage: self.place.passage(asked),
                    is_shared,
                    ..Returned::default()
                };
                let from = shown(&returned.passage.from);
                if let Err(error) = self.send(&mut returned, depot, &mut room) {
                    returned.problems.push(format!("cannot stage out {from}: {error:#}"));
                    failures += 1;
                }
                returned.problems.iter().for_each(say);
                // It is enough if one rank of several has it.
                if returned.is_missing && (!self.has_peers || is_own_passage(asked)) {
                    say(format_args!("warning: the job has left no {from} to stage out"));
                }
                if let Some(url) = url_of(&returned.passage).map(|url| url.to_string()) {
                    returned.passage.to = Some(url);
                }
                all.push(returned);
            }
            self.announce(depot, &all)
        };
        self.with_depot(send).context("cannot send the outputs back")?;
        ensure!(failures == 0, "{failures} of the job's outputs could not be sent");
        Ok(())
    }

    fn send(&self, returned: &mut Returned, depot: &Depot, room: &mut Room) -> Result<()> {
        let found = gather(&self.folder, &returned.passage.from, Some(&self.folder))?;
        returned.is_missing = found.files.is_empty() && found.problems.is_empty();
        let left_out = found.problems.iter().take(PROBLEMS_NAMED);
        returned.problems.extend(left_out.map(|problem| format!("{problem}, so it was left out")));
        match url_of(&returned.passage) {
            Some(url) => {
                self.upload(&found, &returned.passage, &url).with_context(|| url.to_string())
            }
            None => self.store(&found, &mut returned.items, depot, room),
        }
    }

    fn store(
        &self,
        found: &Found,
        items: &mut Vec<Item>,
        depot: &Depot,
        room: &mut Room,
    ) -> Result<()> {
        let too_much = "a unit can send back 100,000 files and 64 GiB; send more to a URL";
        let sizes =
            found.files.values().filter(|(_, about)| about.is_file()).map(|(_, about)| about.len());
        ensure!(sizes.fold(0, u64::saturating_add) <= room.bytes, too_much);
        room.files = room.files.checked_sub(found.files.len()).context(too_much)?;
        for (name, (path, about)) in &found.files {
            let mut store = || {
                depot.put(&Holder::Job(self.id.0), File::open(path)?, &mut |bytes| {
                    room.bytes = room.bytes.checked_sub(bytes).context(too_much)?;
                    Ok(())
                })
            };
            let content = about.is_file().then(&mut store).transpose();
            items.push(item(name, about, content.with_context(|| format!("{name:?}"))?));
        }
        Ok(())
    }

    fn upload(&self, found: &Found, output: &Passage, url: &Url) -> Result<()> {
        let Passage { from, if_exists: clash, .. } = output;
        for (name, (path, about)) in &found.files {
            if url.scheme == "file" {
                let (named, rest) = target(from, Some(&url.local_path()?), name);
                let spot = Spot::new(named, &rest)?;
                if about.is_dir() {
                    spot.make_folder(about.mode())?;
                } else if !spot.is_kept(*clash) {
                    spot.write(&mut File::open(path)?, Some(about.mode()), *clash)?;
                }
            } else if about.is_file() {
                let is_folder = url.path().is_empty() || url.path().ends_with('/');
                let below: &Path =
                    &if is_folder { name.clone() } else { target(from, None, name).1 };
                match url.is_http() {
                    true => remote::put(url, below, path, *clash)?,
                    false => Helper::of(url, &self.cue)?.copy(path, url.below(below))?,
                }
            }
        }
        Ok(())
    }
}
