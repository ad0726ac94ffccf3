//! Works out where each file that a job's units have sent back belongs. Nothing that they say is trusted.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xjob_schemas::{Clash, Holder, Item, JobId, Passage, Rank, Returned, Staged, UnitId};

use super::MOST_BYTES;
use super::address::{Address, in_home, shown, stays_inside};
use super::depot::Depot;
use super::gather::{admits, is_named_outright};
use super::spot::{Spot, target};

const MOST_CROPS: usize = 1_000_000;
const PROBLEMS_NAMED: usize = 100;

pub(super) struct Crop {
    pub spot: Spot,
    pub item: Item,
    pub clash: Clash,
    pub rank: Rank,
    pub task: Option<u32>,
    /// Its name is the same in every task.
    is_shared: bool,
}

/// What the job's own recipe says of a unit's output.
pub(super) type Asked<'a> = &'a dyn Fn(UnitId, usize) -> Option<Passage>;

pub(super) enum Field<'a> {
    /// Where the spec said, from the submitter's folder.
    Own(&'a Path),
    /// All inside this folder.
    Inside(&'a Path),
}

#[derive(Default)]
pub(super) struct Harvest {
    /// In the order of their paths, and then of their ranks.
    pub crops: Vec<Crop>,
    pub problems: Vec<String>,
}

pub(super) fn label(rank: Rank, task: Option<u32>, is_alone: bool) -> String {
    match task {
        Some(task) => format!("task {task}: "),
        None if is_alone => String::new(),
        None => format!("rank {rank}: "),
    }
}

impl Field<'_> {
    /// `None` if it is to stay in the log.
    fn spot(&self, passage: &Passage, item: &Item) -> Result<Option<Spot>> {
        let path = PathBuf::from(OsString::from(&item.path));
        let is_plain = stays_inside(&path) && path.file_name().is_some();
        ensure!(is_plain && admits(&passage.from, &path), "it was not asked for");
        let to = match (passage.to.as_deref().map(Address::of), self) {
            (None, _) => None,
            (Some(Address::Job(_)), Self::Own(_)) => return Ok(None),
            (Some(Address::Path(to) | Address::Job(to)), _) => Some(to),
            _ => anyhow::bail!("it was not asked for"),
        };
        let (named, rest) = target(&passage.from, to, &path);
        let spot = match self {
            Self::Own(_) if to.is_some_and(|to| to.starts_with("~/")) => {
                Spot::new(in_home(&named.to_string_lossy()), &rest)
            }
            Self::Own(folder) => Spot::new(folder.join(named), &rest),
            Self::Inside(folder) if stays_inside(&named) && !named.starts_with("~") => {
                Spot::new(folder.into(), &named.join(rest))
            }
            Self::Inside(folder) => Spot::new(
                folder.into(),
                &Path::new(named.file_name().unwrap_or_default()).join(rest),
            ),
        };
        spot.map(Some)
    }
}

impl Harvest {
    pub(super) fn in_folder(
        depot: &Depot,
        job: JobId,
        sent: &[(UnitId, Staged)],
        folder: &Path,
    ) -> Result<Self> {
        Self::new(depot, job, sent, None, &Field::Inside(folder))
    }

    pub(super) fn complain(&mut self, problem: String) {
        match self.problems.len() {
            ..PROBLEMS_NAMED => {
                self.problems.push(problem[..problem.floor_char_boundary(1000)].into())
            }
            PROBLEMS_NAMED => self.problems.push("and more".into()),
            _ => {}
        }
    }

    /// Without `asked` it goes by what the units say was asked for, and so needs [`Field::Inside`].
    pub(super) fn new(
        depot: &Depot,
        job: JobId,
        sent: &[(UnitId, Staged)],
        asked: Option<Asked>,
        field: &Field,
    ) -> Result<Self> {
        let (mut harvest, mut by_path, mut count) =
            (Self::default(), BTreeMap::<_, Vec<_>>::new(), 0);
        let mut missing = BTreeMap::new();
        for &(unit, Staged { rank, task, ref listing }) in sent {
            let (who, mut bytes) = (label(rank, task, sent.len() == 1), 0_u64);
            let listing = depot.listing::<Returned>(&Holder::Job(job), listing);
            for returned in
                listing.with_context(|| format!("{who}cannot read what it sent back"))?
            {
                let Returned { output, passage, is_shared, is_missing, items, problems } = returned;
                problems.iter().for_each(|problem| harvest.complain(format!("{who}{problem}")));
                *missing.entry((task, shown(&passage.from))).or_insert(true) &= is_missing;
                let passage = asked.map_or(Some(passage), |asked| asked(unit, output));
                for item in items {
                    let size = item.content.as_ref().map_or(0, |content| content.bytes);
                    (count, bytes) = (count + 1, bytes.saturating_add(size));
                    ensure!(count <= MOST_CROPS, "the job has sent back over 1,000,000 files");
                    ensure!(bytes <= MOST_BYTES, "{who}it has sent back over 64 GiB");
                    let (name, own) = (OsString::from(&item.path), passage.as_ref());
                    let placed = own
                        .context("it was not asked for")
                        .and_then(|own| Ok((own, field.spot(own, &item)?)));
                    match placed {
                        Ok((own, Some(spot))) => {
                            let is_shared = is_shared
                                && is_named_outright(&own.from, name.as_ref())
                                && Path::new(&name).iter().count() == 1;
                            let crop =
                                Crop { spot, item, clash: own.if_exists, rank, task, is_shared };
                            by_path.entry(crop.spot.path()).or_default().push(crop);
                        }
                        Ok((_, None)) => {}
                        Err(error) => {
                            harvest.complain(format!("{who}{name:?} is refused: {error}"))
                        }
                    }
                }
            }
        }
        for ((task, from), _) in missing.into_iter().filter(|&(_, is_missing)| is_missing) {
            harvest.complain(format!("{}the output {from} is missing", label(0, task, true)));
        }
        by_path.into_values().for_each(|rivals| harvest.settle(rivals));
        Ok(harvest)
    }

    /// Files for one path each get their task's or rank's number, unless they are appended.
    fn settle(&mut self, rivals: Vec<Crop>) {
        let (mut files, folders): (Vec<_>, Vec<_>) =
            rivals.into_iter().partition(|crop| crop.item.content.is_some());
        self.crops.extend(folders.into_iter().next());
        if files.iter().all(|crop| crop.clash == Clash::Append) {
            return self.crops.extend(files);
        }
        files.dedup_by(|a, b| {
            a.item.content == b.item.content
                && a.task == b.task
                && (a.task.is_some() || a.rank == b.rank)
        });
        if files
            .iter()
            .all(|crop| crop.task.is_none() && crop.item.content == files[0].item.content)
        {
            files.truncate(1);
        }
        let is_contested = files.iter().any(|crop| crop.is_shared || crop.rank != files[0].rank);
        let mut counts = BTreeMap::<Rank, u32>::new();
        for mut crop in files {
            if is_contested {
                crop.spot.add_suffix(crop.task.unwrap_or(crop.rank));
            }
            let (count, wanted) = (counts.entry(crop.rank).or_default(), crop.spot.path());
            *count += 1;
            if *count > 1 {
                crop.spot.add_suffix(format_args!("other{count}"));
                self.complain(format!(
                    "two outputs are for {wanted:?}, so one is {:?}",
                    crop.spot.path()
                ));
            }
            self.crops.push(crop);
        }
    }
}
