//! A file that appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

pub struct Output {
    /// As the user gave it.
    path: PathBuf,
    file: BufWriter<File>,
    /// The draft, and the file that it replaces. Devices and pipes are written in place.
    draft: Option<(TempPath, PathBuf)>,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

/// `/dev/stdout` and its kind are ways to write to a descriptor, whatever that leads to.
fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|name| path.starts_with(name))
        || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let open = || -> io::Result<_> {
            if is_stream(path) {
                return Ok((File::options().append(true).open(path)?, None));
            }
            // Through a link, it is the target that is replaced; and only if it may be written.
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            if target.exists() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
                File::options().append(true).open(&target)?;
            }
            let mut drafts = tempfile::Builder::new();
            let create = |draft: &Path| File::options().write(true).create_new(true).open(draft);
            let (file, draft) =
                drafts.prefix(".xjob-").make_in(folder(&target), create)?.into_parts();
            if let Ok(old) = target.metadata() {
                file.set_permissions(Permissions::from_mode(old.permissions().mode()))?;
            }
            Ok((file, Some((draft, target))))
        };
        let (file, draft) = open().with_context(|| cannot_write(path))?;
        Ok(Self { path: path.to_owned(), file: BufWriter::with_capacity(1 << 16, file), draft })
    }

    /// Finds out now what would make [`Self::create`] fail later, and leaves nothing behind.
    pub fn check(path: &Path) -> Result<()> {
        // Opening a pipe would wait for its reader, and closing it would end that reader's input.
        if is_stream(path) {
            path.metadata().map(drop).with_context(|| cannot_write(path))
        } else {
            Self::create(path).map(drop)
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.draft
            .map_or(Ok(()), |(draft, target)| {
                draft.persist(target).map_err(|failure| failure.error)
            })
            .with_context(|| cannot_write(&self.path))
    }

    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", cannot_write(&self.path)))
    }
}

pub(crate) fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(|error| self.named(error))
    }
}
