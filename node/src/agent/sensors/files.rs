//! What a sensor may read. An agent may be root, and every user sees what a sensor returns.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

const FILE_BYTES: u64 = 256 << 10;

/// Whether it is a file of the kernel's that every account may read, and not about a process.
fn is_public(path: &Path) -> bool {
    let is_open = |path: &Path| {
        fs::metadata(path)
            .is_ok_and(|file| file.mode() & if file.is_dir() { 0o001 } else { 0o004 } != 0)
    };
    let is_of_node = path.strip_prefix("/proc").map_or(path.starts_with("/sys"), |rest| {
        let mut parts = rest.iter().map(|part| part.to_string_lossy());
        // `/proc/net` leads to the reader's own folder.
        parts.next().is_some_and(|first| first.parse::<u32>().is_err())
            || parts.next().is_some_and(|second| second == "net")
    });
    is_of_node && path.ancestors().all(is_open)
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let (flags, mut bytes) = (libc::O_NONBLOCK | libc::O_NOFOLLOW | libc::O_NOCTTY, Vec::new());
    File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)?
        .take(FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A relative name is in the `folder`. `None` if this node lacks the file, or it has nothing to give now.
pub(super) fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>, String> {
    let Ok(path) = folder.join(name).canonicalize() else { return Ok(None) };
    let is_fed = folder.canonicalize().is_ok_and(|folder| path.starts_with(folder));
    if !is_fed && !is_public(&path) {
        return Err(format!(
            "cannot read {name:?}: a sensor reads what anyone may in /proc and /sys, and the agent's folder `sensors`"
        ));
    }
    match path.is_file().then(|| contents(&path).ok()).flatten() {
        Some(bytes) if bytes.len() as u64 > FILE_BYTES => {
            Err(format!("{name:?} has more than 256 KiB"))
        }
        bytes => {
            Ok(bytes
                .map(|bytes| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_public_files_are_public() {
        let is = |path: &str| is_public(&Path::new(path).canonicalize().unwrap());
        assert!(["/proc/loadavg", "/proc/net/dev"].into_iter().all(is));
        assert!(
            !["/proc/self/environ", "/proc/self/status", "/proc/self/root/etc/passwd"]
                .into_iter()
                .any(is)
        );
    }
}
