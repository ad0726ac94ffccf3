//! Refuses what could never be staged. Nothing is stored.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xjob_languages::{IfExists, Spec, Transfer};
use xjob_schemas::{Clash, JobSubmitted};
use xjob_store::Error;

use super::address::{Address, Place, Url, in_home, is_own, mentions, shown, stays_inside};
use super::depot::is_digest;
use super::gather::{Found, gather};
use super::spot::{Filled, Spot, target};
use super::{MOST_BYTES, MOST_FILES, has_scratch};

const MOST_TRANSFERS: usize = 1000;
const PATH_BYTES: usize = 4096;
const TEXT_BYTES: usize = 512 << 10;
/// The recipe names each.
const MOST_LISTINGS: usize = 10_000;

/// `folder` is the submitter's, if they have one here.
pub(crate) fn check(spec: &Spec, job: &JobSubmitted, folder: Option<&Path>) -> Result<()> {
    survey(spec, job, folder).map(drop)
}

/// For each input, the submitter's files: one set for all ranks, one for each, or none.
pub(super) fn survey(
    spec: &Spec,
    job: &JobSubmitted,
    folder: Option<&Path>,
) -> Result<Vec<Vec<Found>>> {
    let survey = || -> Result<_> {
        check_texts(spec)?;
        for output in spec.stage_out.iter().flatten() {
            check_output(output, job.array.is_some())
                .with_context(|| format!("cannot stage out {}", shown(&output.from)))?;
        }
        let mut tally = Tally::default();
        let each = |input: &Transfer| {
            check_input(input)
                .and_then(|()| tally.find(&input.from, job, folder))
                .and_then(|found| tally.lay_out(input, &found).map(|()| found))
                .with_context(|| format!("cannot stage in {}", shown(&input.from)))
        };
        spec.stage_in.iter().flatten().map(each).collect()
    };
    Ok(survey().map_err(|error| Error::refused(400, format!("{error:#}")))?)
}

#[derive(Default)]
struct Tally {
    listings: usize,
    files: usize,
    bytes: u64,
    filled: Filled,
}

impl Tally {
    /// As far as it is the same for all ranks. The node checks the rest.
    fn lay_out(&mut self, input: &Transfer, found: &[Found]) -> Result<()> {
        let is_plain = input.if_exists.is_none_or(|own| own == IfExists::Overwrite)
            && !input.to.iter().chain([&input.from]).any(|path| path.contains('{'));
        let files = found.iter().filter(|_| is_plain).flat_map(|found| &found.files);
        for (item, (_, about)) in files.filter(|(_, (_, about))| about.is_file()) {
            let (named, rest) = target(&input.from, input.to.as_deref(), item);
            let source = format!("{} {}", about.dev(), about.ino());
            self.filled.note(
                &Spot::new("".into(), &named.join(rest))?,
                Clash::Overwrite,
                source,
            )?;
        }
        Ok(())
    }

    fn find(
        &mut self,
        from: &str,
        job: &JobSubmitted,
        folder: Option<&Path>,
    ) -> Result<Vec<Found>> {
        let Address::Path(from) = Address::of(from) else { return Ok(Vec::new()) };
        let folder = folder.context("over HTTP an input is an upload, a URL or a job's output")?;
        ensure!(!mentions(from, &["job", "node"]), "{{job}} and {{node}} are not known yet");
        let ranks = job.parts.iter().fold(job.main.count, |sum, part| sum + part.count);
        let ranks = if is_own(from) { ranks } else { 1 };
        self.listings += ranks as usize;
        ensure!(
            self.listings <= MOST_LISTINGS,
            "all tasks together can have 10,000 inputs of their own"
        );
        let mut place =
            Place { name: job.name.clone(), user: job.owner.clone(), ..Place::default() };
        let each = |rank| {
            (place.rank, place.task) = (rank, job.array.as_ref().and_then(|array| array.of(rank)));
            let own = place.fill(from);
            let found = gather(folder, &in_home(&own).to_string_lossy(), None)?;
            if let Some(problem) = found.problems.first() {
                bail!("{problem}");
            }
            let is_there = !found.files.is_empty() || folder.join(&own).is_dir();
            ensure!(is_there, "nothing in {folder:?} matches {own:?}");
            for (path, about) in found.files.values().filter(|(_, about)| about.is_file()) {
                nix::unistd::access(path, nix::unistd::AccessFlags::R_OK)
                    .map_err(|error| anyhow::anyhow!("cannot read {path:?}: {}", error.desc()))?;
                self.bytes += about.len();
            }
            self.files += found.files.len();
            ensure!(self.files <= MOST_FILES, "a job can stage in 100,000 files and folders");
            ensure!(self.bytes <= MOST_BYTES, "a job can stage in 64 GiB; give more by URL");
            Ok(found)
        };
        (0..ranks).map(each).collect()
    }
}

fn check_path(path: &str) -> Result<()> {
    ensure!(!path.is_empty(), "a path is empty");
    ensure!(path.len() <= PATH_BYTES, "a path or URL can have at most 4,096 bytes");
    ensure!(!path.contains('\0'), "no path can hold a NUL");
    Ok(())
}

fn check_inside(path: &str) -> Result<()> {
    check_path(path)?;
    ensure!(
        matches!(Address::of(path), Address::Path(_)) && stays_inside(path),
        "{} is not inside the job's folder",
        shown(path)
    );
    Ok(())
}

fn check_texts(spec: &Spec) -> Result<()> {
    let transfers = spec.stage_in.iter().chain(&spec.stage_out).map(Vec::len).sum::<usize>();
    ensure!(transfers <= MOST_TRANSFERS, "a job can have 1,000 inputs and outputs; name a folder");
    let files = || spec.files.iter().flatten();
    let bytes = files().map(|(name, text)| name.len() + text.len());
    ensure!(
        bytes.chain(spec.script.as_ref().map(String::len)).sum::<usize>() <= TEXT_BYTES,
        "a job's script and the files that it makes can have 512 KiB together; stage more in"
    );
    for (name, _) in files() {
        check_inside(name).context("cannot make a file")?;
        ensure!(
            Path::new(name).file_name().is_some() && !name.ends_with('/'),
            "{name:?} is no file's name"
        );
    }
    for (what, path) in [("stdin", &spec.stdin), ("stdout", &spec.stdout), ("stderr", &spec.stderr)]
    {
        let check = |path: &String| match has_scratch(spec) && !path.starts_with('/') {
            true => check_inside(path),
            false => check_path(path),
        };
        path.iter().try_for_each(check).context(what)?;
    }
    let words = spec.prologue.iter().chain(&spec.epilogue).flatten();
    ensure!(words.into_iter().all(|word| !word.contains('\0')), "no argument can hold a NUL");
    Ok(())
}

fn check_url(url: &Url) -> Result<()> {
    if url.scheme == "file" {
        url.local_path()?;
    } else if url.is_http() {
        let is_valid = Place::default().fill(&url.below("".as_ref())).parse::<ureq::http::Uri>();
        ensure!(
            is_valid.is_ok() && !url.host().is_empty(),
            "it is not a valid URL; write a space as %20, and escape a password too"
        );
    }
    Ok(())
}

fn check_input(Transfer { from, to, .. }: &Transfer) -> Result<()> {
    check_path(from)?;
    to.iter().try_for_each(|to| check_inside(to))?;
    let is_named =
        to.as_deref().is_some_and(|to| !["", "."].contains(&to.rsplit('/').next().unwrap_or("")));
    match Address::of(from) {
        Address::Upload(id) => {
            ensure!(is_digest(id), "that is not an upload's id");
            ensure!(is_named, "an upload needs a file's name as `to`");
        }
        Address::Job(rest) => ensure!(
            !rest.is_empty() && stays_inside(rest),
            "write job:NAME, or job:NAME/PATH with a path that `xjob fetch --list` shows"
        ),
        Address::Url(url) => {
            check_url(&url)?;
            ensure!(
                url.fragment.is_none() || url.sha256().is_some_and(|sum| is_digest(&sum)),
                "after # comes only sha256= and 64 hexadecimal digits"
            );
            ensure!(is_named || url.name().is_some(), "it needs a file's name as `to`");
        }
        Address::Path(_) => {}
    }
    Ok(())
}

fn check_output(Transfer { from, to, if_exists }: &Transfer, is_array: bool) -> Result<()> {
    check_inside(from)?;
    let Some(to) = to else { return Ok(()) };
    check_path(to)?;
    match Address::of(to) {
        Address::Upload(_) => bail!("an upload is only an input"),
        Address::Job(path) => ensure!(stays_inside(path), "{} leads out of the job", shown(to)),
        Address::Url(url) => {
            check_url(&url)?;
            ensure!(url.fragment.is_none(), "a URL to write to has no #; write it as %23");
            let (is_file, appends) = (url.scheme == "file", *if_exists == Some(IfExists::Append));
            ensure!(
                is_file || !appends && (url.is_http() || *if_exists != Some(IfExists::Keep)),
                "that if_exists cannot be had with {} URLs",
                url.scheme
            );
            ensure!(
                !is_array || appends || is_own(to) || is_own(from) && url.path().ends_with('/'),
                "every task would write {}; put {{task}} in it",
                shown(to)
            );
        }
        Address::Path(_) => {}
    }
    Ok(())
}
