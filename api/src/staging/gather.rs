//! Finds the files that a `from` names.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};

use super::MOST_FILES;
use super::address::last_part;

const DEEPEST: usize = 64;
const AS_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

#[derive(Default)]
pub(super) struct Found {
    /// By the paths of their items, so a folder comes before what is in it.
    pub files: BTreeMap<PathBuf, (PathBuf, Metadata)>,
    /// Why each thing was left out.
    pub problems: Vec<String>,
    looked_at: usize,
}

/// What comes before its first part that is a pattern, and the rest. `None` if it is no glob.
fn split(from: &str) -> Option<(PathBuf, PathBuf)> {
    let parts = || Path::new(from).components();
    let is_pattern = |part: Component| part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
    let first = parts().position(is_pattern)?;
    Some((parts().take(first).collect(), parts().skip(first).collect()))
}

pub(super) fn matches(pattern: &Path, path: &Path) -> bool {
    let Ok(pattern) = Pattern::new(&pattern.to_string_lossy()) else { return false };
    pattern.matches_with(&path.to_string_lossy(), AS_A_SHELL)
}

pub(super) fn is_named_outright(from: &str, item: &Path) -> bool {
    last_part(from).is_some_and(|name| item.starts_with(name))
}

/// Whether [`gather`] could have found an item of that path.
pub(super) fn admits(from: &str, item: &Path) -> bool {
    let is_matched = |(_, pattern): (_, PathBuf)| {
        item.ancestors().any(|path| path != Path::new("") && matches(&pattern, path))
    };
    is_named_outright(from, item) || split(from).map_or(last_part(from).is_none(), is_matched)
}

/// The path of the item that it would find for a file at this path.
pub(super) fn item_for(from: &str, path: &Path) -> Option<PathBuf> {
    let plain = |path: &Path| PathBuf::from_iter(path.iter().filter(|part| *part != "."));
    let whole = plain(from.as_ref());
    let base = match (path.starts_with(&whole), last_part(from)) {
        (true, Some(_)) => whole.parent()?.into(),
        (true, None) => whole,
        (false, _) => plain(&split(from)?.0),
    };
    path.strip_prefix(base).ok().filter(|item| admits(from, item)).map(PathBuf::from)
}

/// Links are followed: with a `fence` only within it, and otherwise only within the folder that
/// was named. A name that exists is no pattern.
pub(super) fn gather(folder: &Path, from: &str, fence: Option<&Path>) -> Result<Found> {
    let (mut found, mut tops, whole) = (Found::default(), Vec::new(), folder.join(from));
    match (whole.symlink_metadata(), split(from)) {
        (Ok(_), _) => tops.push((whole, last_part(from).unwrap_or_default().into())),
        (Err(_), Some((base, pattern))) => {
            Pattern::new(&pattern.to_string_lossy()).context("it is not a valid pattern")?;
            found.expand(&folder.join(base), PathBuf::new(), &pattern, &mut tops)?
        }
        (Err(error), None) if error.kind() == std::io::ErrorKind::NotFound => {}
        (Err(error), None) => return Err(error.into()),
    }
    for (path, item) in tops {
        let own = path.canonicalize().unwrap_or_default();
        found.add(&path, item, fence.unwrap_or(&own), &mut Vec::new())?;
    }
    Ok(found)
}

impl Found {
    fn names(&mut self, folder: &Path) -> Result<Vec<std::ffi::OsString>> {
        let entries = fs::read_dir(folder).with_context(|| format!("cannot read {folder:?}"))?;
        let names = entries.map(|entry| {
            self.looked_at += 1;
            ensure!(self.looked_at <= 20 * MOST_FILES, "over 2,000,000 names were looked at");
            Ok(entry?.file_name())
        });
        names.collect()
    }

    /// The glob crate's own walk would leave out names that are not UTF-8, and follow loops.
    fn expand(
        &mut self,
        base: &Path,
        item: PathBuf,
        pattern: &Path,
        tops: &mut Vec<(PathBuf, PathBuf)>,
    ) -> Result<()> {
        let (here, mut parts) = (base.join(&item), pattern.components());
        let Some(first) = parts.next() else {
            tops.push((here, item));
            return Ok(());
        };
        if !here.is_dir() {
            return Ok(());
        }
        let is_deep = first.as_os_str() == "**" && parts.clone().next().is_some();
        if is_deep {
            self.expand(base, item.clone(), parts.as_path(), tops)?;
        }
        let first = if first.as_os_str() == "**" { "*".as_ref() } else { first.as_ref() };
        for name in self.names(&here)?.iter().filter(|name| matches(first, name.as_ref())) {
            if !is_deep {
                self.expand(base, item.join(name), parts.as_path(), tops)?;
            } else if !here.join(name).is_symlink() {
                self.expand(base, item.join(name), pattern, tops)?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        path: &Path,
        item: PathBuf,
        fence: &Path,
        above: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let known = path.canonicalize().and_then(|real| Ok((real.metadata()?, real)));
        let problem = match known {
            Err(_) if path.is_symlink() => "is a link to nothing".into(),
            Err(error) => format!("cannot be read: {}", error.kind()),
            Ok((_, real)) if !real.starts_with(fence) => {
                "is reached by a link that leads out of the folder".into()
            }
            Ok((_, real)) if above.contains(&real) => "is a link to a folder that it is in".into(),
            Ok((about, _)) if !about.is_file() && !about.is_dir() => {
                "is neither a file nor a folder".into()
            }
            Ok((about, real)) => {
                let names = if about.is_dir() { self.names(&real)? } else { Vec::new() };
                if item != Path::new("") {
                    self.files.insert(item.clone(), (real.clone(), about));
                }
                ensure!(self.files.len() <= MOST_FILES, "it has over 100,000 files and folders");
                ensure!(above.len() < DEEPEST, "a path in it has over 64 parts");
                above.push(real.clone());
                for name in names {
                    self.add(&real.join(&name), item.join(&name), fence, above)?;
                }
                above.pop();
                return Ok(());
            }
        };
        self.problems.push(format!("{item:?} {problem}"));
        Ok(())
    }
}
