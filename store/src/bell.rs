//! Wakes the followers of the embedded log: a futex for each stream, in a file that all map.
//!
//! SQLite's own files change before a commit shows. And inotify would do, but that closing an
//! instance takes several milliseconds, and that a user has only so many.

use std::fs::File;
use std::num::NonZero;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::time::TimeSpec;
use xjob_schemas::Stream;

type Counts = [AtomicU32; Stream::ALL.len()];
const BYTES: NonZero<usize> = NonZero::new(size_of::<Counts>()).unwrap();

pub(crate) struct Bell(NonNull<Counts>);

// SAFETY: it points to atomics, which stay mapped as long as it lives.
unsafe impl Send for Bell {}
// SAFETY: as above.
unsafe impl Sync for Bell {}

impl Bell {
    pub(crate) fn open(path: &Path) -> Option<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.ok()?;
        if file.metadata().ok()?.len() < BYTES.get() as u64 {
            // With real blocks, or a ring on a full disk would raise SIGBUS.
            nix::fcntl::posix_fallocate(&file, 0, BYTES.get() as _).ok()?;
        }
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks the address, and the file is long enough.
        let memory = unsafe { mmap(None, BYTES, access, MapFlags::MAP_SHARED, &file, 0) };
        Some(Self(memory.ok()?.cast()))
    }

    fn count(&self, stream: Stream) -> &AtomicU32 {
        // SAFETY: any bytes are valid counts, and they are mapped.
        unsafe { &self.0.as_ref()[stream as usize] }
    }

    pub(crate) fn rings(&self, stream: Stream) -> u32 {
        self.count(stream).load(Ordering::SeqCst)
    }

    pub(crate) fn ring(&self, stream: Stream) {
        self.count(stream).fetch_add(1, Ordering::SeqCst);
        // SAFETY: the word is mapped.
        unsafe { libc::syscall(libc::SYS_futex, self.count(stream), libc::FUTEX_WAKE, i32::MAX) };
    }

    /// Returns at once if it has rung since it had this many `rings`.
    pub(crate) fn wait(&self, stream: Stream, rings: u32, patience: Duration) {
        let (word, patience) = (self.count(stream), TimeSpec::from(patience));
        // SAFETY: the word is mapped, and the timeout outlives the call.
        unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, rings, patience.as_ref()) };
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the mapping any more.
        let _ = unsafe { munmap(self.0.cast(), BYTES.get()) };
    }
}
