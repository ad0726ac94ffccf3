//! Private files and folders.

use std::path::Path;

use crate::{At, Result};

/// Readers see the old file or the new one, never a part. Only this user can read it.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().expect("a file is in a folder");
    make_folder(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder).at(folder)?;
    std::io::Write::write_all(&mut draft, bytes).at(path)?;
    draft.persist(path).map(drop).at(path)
}

/// Makes a folder and its parents, private to this user.
pub fn make_folder(path: &Path) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}
