//! Where an item goes, and writing it there.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xjob_schemas::Clash;

use super::address::stays_inside;
use super::gather::is_named_outright;

const BUFFER_BYTES: usize = 256 << 10;

/// The part of an item's new path that `from` and `to` spell out, and the part that they do not.
pub(super) fn target(from: &str, to: Option<&str>, item: &Path) -> (PathBuf, PathBuf) {
    let (to, mut parts) = (to.unwrap_or_default(), item.components());
    if !is_named_outright(from, item) {
        return (to.into(), item.into());
    }
    let name = parts.next().expect("it starts with its name");
    let is_folder = ["", ".", ".."].contains(&to.rsplit('/').next().unwrap_or_default());
    (if is_folder { Path::new(to).join(name) } else { to.into() }, parts.as_path().into())
}

/// What each path of a job's folder is filled from, so that no input silently replaces another.
#[derive(Default)]
pub(super) struct Filled(HashMap<PathBuf, String>);

impl Filled {
    pub(super) fn note(&mut self, spot: &Spot, clash: Clash, source: String) -> Result<()> {
        let first = self.0.entry(spot.path()).or_insert_with(|| source.clone());
        ensure!(
            clash != Clash::Overwrite || *first == source,
            "another input is {:?} too; give one of them a name of its own as its `to`",
            spot.rest
        );
        Ok(())
    }
}

/// A place below a folder, which it cannot leave.
#[derive(Clone)]
pub(super) struct Spot {
    root: PathBuf,
    rest: PathBuf,
}

impl Spot {
    /// Links in `root` are followed, as a user chose it, and none in `rest`.
    pub(super) fn new(root: PathBuf, rest: &Path) -> Result<Self> {
        ensure!(stays_inside(rest), "{rest:?} leads out of the folder");
        Ok(Self { root, rest: rest.iter().filter(|part| *part != ".").collect() })
    }

    pub(super) fn path(&self) -> PathBuf {
        self.root.components().chain(self.rest.components()).collect()
    }

    pub(super) fn add_suffix(&mut self, suffix: impl std::fmt::Display) {
        let last = if self.rest == Path::new("") { &mut self.root } else { &mut self.rest };
        last.as_mut_os_string().push(format!(".{suffix}"));
    }

    /// Whether the last of them is new.
    fn make_folders(root: &Path, rest: &Path) -> Result<bool> {
        let (mut path, mut is_new) = (root.to_owned(), !root.exists());
        fs::create_dir_all(root).with_context(|| format!("cannot make the folder {root:?}"))?;
        for part in rest {
            path.push(part);
            is_new = match fs::create_dir(&path) {
                Err(_) if path.symlink_metadata().is_ok() => false,
                made => made.map(|()| true).with_context(|| format!("cannot make {path:?}"))?,
            };
            ensure!(!path.is_symlink(), "{path:?} is a link, and staging writes through none");
            ensure!(path.is_dir(), "{path:?} is in the way of a folder");
        }
        Ok(is_new)
    }

    pub(super) fn make_folder(&self, mode: u32) -> Result<()> {
        if Self::make_folders(&self.root, &self.rest)? {
            fs::set_permissions(self.path(), Permissions::from_mode(mode & 0o777 | 0o700))?;
        }
        Ok(())
    }

    pub(super) fn is_kept(&self, clash: Clash) -> bool {
        clash == Clash::Keep && self.path().symlink_metadata().is_ok()
    }

    /// Nothing changes unless all of `source` can be read. With no mode it gets the usual one.
    pub(super) fn write(
        &self,
        source: &mut dyn Read,
        mode: Option<u32>,
        clash: Clash,
    ) -> Result<()> {
        let path = self.path();
        ensure!(path.is_symlink() || !path.is_dir(), "{path:?} is a folder; end `to` with a /");
        let folder = path.parent().context("it has no name")?;
        match self.rest.parent() {
            Some(rest) => Self::make_folders(&self.root, rest)?,
            None => Self::make_folders(folder, "".as_ref())?,
        };
        let mut write = || -> io::Result<()> {
            let first = Permissions::from_mode(if mode.is_some() { 0o600 } else { 0o666 });
            let mut draft = (tempfile::Builder::new().prefix(".xjob-").permissions(first))
                .tempfile_in(folder)
                .map_err(|error| error.kind())?;
            let mut sink = BufWriter::with_capacity(BUFFER_BYTES, draft.as_file());
            io::copy(source, &mut sink).and_then(|_| sink.flush())?;
            drop(sink);
            if clash == Clash::Append {
                let mut file = (File::options().append(true).create(true))
                    .mode(mode.unwrap_or(0o666) & 0o777 | 0o200)
                    .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                    .open(&path)?;
                let _ = file.lock();
                return draft.rewind().and_then(|()| io::copy(&mut draft, &mut file)).map(drop);
            }
            if let Some(mode) = mode {
                draft.as_file().set_permissions(Permissions::from_mode(mode & 0o777))?;
            }
            draft.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        write().with_context(|| format!("cannot write {path:?}"))
    }
}
