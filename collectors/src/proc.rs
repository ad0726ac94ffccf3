//! Reads one task's files in `/proc`. Any of them can vanish or be refused: that is `None`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use procfs::FromRead;
use procfs::process::Stat;
use xjob_schemas::{Metric, Nanos, SECOND, Values};

use crate::Pid;
use crate::change::LastWords;

const KIB: i64 = 1024;
/// Longer command lines are cut, and end with an ellipsis.
const COMMAND_BYTES: usize = 4096;
pub(crate) const PF_EXITING: u32 = 0x4;
pub(crate) const PF_FORKNOEXEC: u32 = 0x40;

pub(crate) struct Proc {
    root: PathBuf,
    held: RefCell<Held>,
}

/// A process, its thread if the file is that one's, and the file's name.
type Name = (Pid, Option<Pid>, &'static str);

/// The files that this look and the last have read. Opening one costs more than reading it.
#[derive(Default)]
struct Held {
    /// How many there may be. None is added between looks.
    most: usize,
    files: HashMap<Name, (File, bool)>,
}

/// The memory figures of a `status` file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Resident {
    pub rss: i64,
    pub anonymous: i64,
    pub peak: i64,
}

/// The figures of a `smaps_rollup` file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rollup {
    pub rss: i64,
    pub anonymous: i64,
    pub pss: i64,
    /// The part of `pss` that is not page cache.
    pub share: i64,
}

/// What a thread's own files say. Children that its process has reaped are not in them.
pub(crate) struct ThreadReading {
    pub stat: Stat,
    pub values: Values,
    pub resident: Option<Resident>,
}

pub(crate) fn ticks(count: impl TryInto<i64>) -> Nanos {
    count.try_into().unwrap_or(0) * (SECOND / procfs::ticks_per_second() as i64)
}

/// The number after `key` at the start of a line. The kernel escapes line breaks in names.
pub(crate) fn field(text: &[u8], key: &str) -> Option<i64> {
    let is_first = |&at: &usize| at == 0 || text[at - 1] == b'\n';
    let rest = &text[memchr::memmem::find_iter(text, key).find(is_first)? + key.len()..];
    let rest = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
    str::from_utf8(rest).ok()?.split_whitespace().next()?.parse().ok()
}

fn fields(text: &[u8], keys: &[(Metric, &str)]) -> Values {
    keys.iter().filter_map(|&(metric, key)| Some((metric, field(text, key)?))).collect()
}

/// Reads a file that the kernel makes in one piece, from its start.
fn contents(file: &File) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 4096];
    loop {
        let length = file.read_at(&mut bytes, 0).ok()?;
        if length < bytes.len() {
            bytes.truncate(length);
            return Some(bytes);
        }
        bytes.resize(length * 4, 0);
    }
}

pub(crate) fn io(file: &File) -> Option<Values> {
    let keys = [
        (Metric::READ, "rchar:"),
        (Metric::WRITTEN, "wchar:"),
        (Metric::DISK_READ, "read_bytes:"),
        (Metric::DISK_WRITTEN, "write_bytes:"),
    ];
    Some(fields(&contents(file)?, &keys))
}

/// Of the task or process itself.
pub(crate) fn own_counters(stat: &Stat) -> Values {
    [
        (Metric::USER, ticks(stat.utime)),
        (Metric::SYSTEM, ticks(stat.stime)),
        (Metric::MINOR_FAULTS, stat.minflt as i64),
        (Metric::MAJOR_FAULTS, stat.majflt as i64),
    ]
    .into()
}

/// Of all descendants that the process has waited for.
pub(crate) fn reaped_counters(stat: &Stat) -> Values {
    [
        (Metric::CPU, ticks(stat.cutime + stat.cstime)),
        (Metric::USER, ticks(stat.cutime)),
        (Metric::SYSTEM, ticks(stat.cstime)),
        (Metric::MINOR_FAULTS, stat.cminflt as i64),
        (Metric::MAJOR_FAULTS, stat.cmajflt as i64),
    ]
    .into()
}

impl Proc {
    /// `None` if `/proc` is missing or shows another pid namespace, where our pids are strangers.
    pub(crate) fn mounted() -> Option<Self> {
        (fs::read_link("/proc/self").ok()? == *std::process::id().to_string())
            .then(|| Self::at("/proc"))
    }

    pub(crate) fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), held: RefCell::default() }
    }

    /// Until [`Self::end_look`], files that are read stay open, up to so many.
    pub(crate) fn begin_look(&mut self, most: usize) {
        self.held.get_mut().most = most;
    }

    /// Closes those that it has not read.
    pub(crate) fn end_look(&mut self) {
        let held = self.held.get_mut();
        held.most = 0;
        held.files.retain(|_, (_, was_read)| std::mem::take(was_read));
    }

    fn read_often(&self, name @ (pid, tid, file): Name) -> Option<Vec<u8>> {
        let Held { most, files } = &mut *self.held.borrow_mut();
        // That of a task which has gone gives an error, also if another has its pid.
        if let Some((file, was_read)) = files.get_mut(&name)
            && let Some(bytes) = contents(file)
        {
            *was_read = true;
            return Some(bytes);
        }
        let task = tid.map(|tid| format!("task/{tid}/")).unwrap_or_default();
        let file = self.open(pid, &(task + file))?;
        let bytes = contents(&file);
        if files.len() < *most {
            files.insert(name, (file, true));
        }
        bytes
    }

    pub(crate) fn open(&self, pid: Pid, file: &str) -> Option<File> {
        File::open(self.root.join(format!("{pid}/{file}"))).ok()
    }

    /// Whether its effective user or group is not its real one. A zombie's can still be read.
    pub(crate) fn has_set_id(&self, pid: Pid) -> bool {
        let status = self.read(pid, "status").unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let mut ids =
            status.lines().filter(|line| line.starts_with("Uid:") || line.starts_with("Gid:"));
        ids.any(|line| line.split('\t').nth(1) != line.split('\t').nth(2))
    }

    fn read(&self, pid: Pid, file: &str) -> Option<Vec<u8>> {
        contents(&self.open(pid, file)?)
    }

    /// Of the whole process.
    pub(crate) fn stat(&self, pid: Pid) -> Option<Stat> {
        Stat::from_read(&self.read_often((pid, None, "stat"))?[..]).ok()
    }

    /// The process that a thread belongs to, and that process's parent.
    pub(crate) fn family(&self, tid: Pid) -> Option<(Pid, Pid)> {
        let status = self.read(tid, "status")?;
        Some((field(&status, "Tgid:")? as Pid, field(&status, "PPid:")? as Pid))
    }

    pub(crate) fn name(&self, pid: Pid) -> Option<String> {
        Some(String::from_utf8_lossy(self.read(pid, "comm")?.strip_suffix(b"\n")?).into_owned())
    }

    /// `None` too while it is empty: in the middle of an `exec` or an exit.
    pub(crate) fn command(&self, pid: Pid) -> Option<Vec<String>> {
        let mut bytes = vec![0; COMMAND_BYTES + 1];
        let length =
            self.open(pid, "cmdline")?.read_at(&mut bytes, 0).ok().filter(|&length| length > 0)?;
        let mut text = String::from_utf8_lossy(&bytes[..length.min(COMMAND_BYTES)]).into_owned();
        if length > COMMAND_BYTES {
            text.push('…');
        }
        Some(text.trim_end_matches('\0').split('\0').map(String::from).collect())
    }

    pub(crate) fn threads(&self, pid: Pid) -> Vec<Pid> {
        let tasks =
            fs::read_dir(self.root.join(format!("{pid}/task"))).into_iter().flatten().flatten();
        tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect()
    }

    /// The children that one thread forked or adopted.
    pub(crate) fn children(&self, pid: Pid, tid: Pid) -> Vec<Pid> {
        let list = fs::read_to_string(self.root.join(format!("{pid}/task/{tid}/children")))
            .unwrap_or_default();
        list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
    }

    /// A thread's CPU time, and how long it has waited for a CPU.
    pub(crate) fn schedule(&self, pid: Pid, tid: Pid) -> Values {
        let text = self.read_often((pid, Some(tid), "schedstat")).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        [Metric::CPU, Metric::CPU_WAIT]
            .into_iter()
            .zip(text.split_whitespace().map_while(|word| word.parse().ok()))
            .collect()
    }

    /// All but the thread's [`Self::schedule`] and I/O.
    pub(crate) fn thread(&self, pid: Pid, tid: Pid) -> Option<ThreadReading> {
        let stat = Stat::from_read(&self.read_often((pid, Some(tid), "stat"))?[..]).ok()?;
        let (switches, resident) = self.status(pid, tid)?;
        let mut values = own_counters(&stat);
        values.update(&switches);
        Some(ThreadReading { stat, values, resident })
    }

    /// A thread's context switches, and its process's memory unless the thread has let go of it.
    pub(crate) fn status(&self, pid: Pid, tid: Pid) -> Option<(Values, Option<Resident>)> {
        let status = self.read_often((pid, Some(tid), "status"))?;
        let keys = [
            (Metric::VOLUNTARY_SWITCHES, "voluntary_ctxt_switches:"),
            (Metric::INVOLUNTARY_SWITCHES, "nonvoluntary_ctxt_switches:"),
        ];
        let size = |key| Some(field(&status, key)? * KIB);
        let resident = || {
            Some(Resident {
                rss: size("VmRSS:")?,
                anonymous: size("RssAnon:")?,
                peak: size("VmHWM:")?,
            })
        };
        Some((fields(&status, &keys), resident()))
    }

    pub(crate) fn open_thread_io(&self, pid: Pid, tid: Pid) -> Option<File> {
        self.open(pid, &format!("task/{tid}/io"))
    }

    /// Of a thread that is held at its exit.
    pub(crate) fn last_words(&self, tid: Pid) -> Option<LastWords> {
        let ThreadReading { stat, mut values, resident } = self.thread(tid, tid)?;
        values.update(&self.schedule(tid, tid));
        values
            .update(&self.open_thread_io(tid, tid).and_then(|file| io(&file)).unwrap_or_default());
        values.extend(resident.map(|resident| (Metric::PEAK_MEMORY, resident.peak)));
        Some(LastWords { name: stat.comm, values })
    }

    /// Through any living thread: the main thread's file is empty once that has exited.
    pub(crate) fn rollup(&self, pid: Pid, tid: Pid) -> Option<Rollup> {
        let text = self.read(pid, &format!("task/{tid}/smaps_rollup"))?;
        let size = |key| Some(field(&text, key)? * KIB);
        let pss = size("Pss:")?;
        Some(Rollup {
            rss: size("Rss:")?,
            anonymous: size("Anonymous:")?,
            pss,
            share: pss - size("Pss_File:").unwrap_or(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_file(file: &str, bytes: &[u8]) -> (tempfile::TempDir, Proc) {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        let proc = Proc::at(root.path());
        (root, proc)
    }

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let (_root, proc) =
            with_file("7/stat", &[&b"7 (a) R 1 (\n\xff) S 6"[..], &b" 3".repeat(48)].concat());
        let stat = proc.stat(7).unwrap();
        assert_eq!((stat.comm.as_str(), stat.state, stat.ppid), ("a) R 1 (\n\u{fffd}", 'S', 6));
    }

    #[test]
    fn a_status_without_memory_gives_none_rather_than_zero() {
        let (_root, proc) =
            with_file("7/task/7/status", b"Name:\tVmRSS: 9\xff\nnonvoluntary_ctxt_switches:\t4\n");
        assert_eq!(proc.status(7, 7), Some(([(Metric::INVOLUNTARY_SWITCHES, 4)].into(), None)));
        assert_eq!(proc.status(8, 8), None);
    }

    #[test]
    fn command_lines_keep_empty_arguments_and_are_cut_with_a_mark() {
        assert_eq!(with_file("7/cmdline", b"a\0\0b c\0").1.command(8), None);
        let (_root, proc) = with_file("7/cmdline", b"a\0\0b c\0");
        assert_eq!(proc.command(7).unwrap(), ["a", "", "b c"]);
        let (_root, proc) = with_file("7/cmdline", &[b'x'; 9000]);
        assert_eq!(proc.command(7).unwrap(), ["x".repeat(COMMAND_BYTES) + "…"]);
    }
}
