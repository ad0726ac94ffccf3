//! Metrics from programs that cannot be changed: each named group of a regular expression is a
//! metric, matched against the lines of the job's output or of a file.

use std::fs::{File, Metadata};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, SystemTime};

use regex_lite::Regex;
use xjob_collectors::Clock;
use xjob_schemas::Setting;

use super::mailbox::{Mail, Postman};

/// The rest of a longer line is not matched.
const LINE_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 64 << 10;
const FILE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Lines {
    patterns: Vec<Regex>,
    clock: Clock,
    postman: Postman,
    line: Vec<u8>,
}

impl Lines {
    pub(crate) fn new(patterns: &[Regex], clock: Clock, postman: Postman) -> Self {
        Self { patterns: patterns.into(), clock, postman, line: Vec::new() }
    }

    /// A carriage return ends a line too, since progress bars end theirs so.
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            self.line.extend(part.iter().take(LINE_BYTES.saturating_sub(self.line.len())));
            if part.last().is_some_and(|byte| b"\r\n".contains(byte)) {
                self.end_line();
            }
        }
    }

    pub(crate) fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.line);
        let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        for (pattern, found) in self
            .patterns
            .iter()
            .filter(|_| !line.is_empty())
            .filter_map(|pattern| Some((pattern, pattern.captures(line)?)))
        {
            for (name, value) in
                pattern.capture_names().flatten().filter_map(|name| Some((name, found.name(name)?)))
            {
                self.postman.post(Mail::Match(
                    self.clock.now(),
                    Setting {
                        metric: name.into(),
                        value: value.as_str().into(),
                        ..Setting::default()
                    },
                ));
            }
        }
        self.line.clear();
    }
}

/// How much of what was read last is kept, to tell a file that grew from one that was written over.
const MARK_BYTES: u64 = 256;

/// Which file is being followed, and how far it has been read.
#[derive(Default)]
struct Place {
    inode: u64,
    offset: u64,
    mark: Vec<u8>,
    /// While all of it is from before the job: when that was written.
    old: Option<SystemTime>,
}

impl Place {
    fn end_of(file: &File, found: &Metadata) -> Self {
        Self { inode: found.ino(), offset: found.len(), mark: mark(file, found.len()), old: None }
    }

    fn is_in(&self, file: &File, found: &Metadata) -> bool {
        let is_rewritten = found.len() == self.offset
            && self.old.is_some_and(|old| found.modified().ok() != Some(old));
        found.ino() == self.inode && !is_rewritten && mark(file, self.offset) == self.mark
    }
}

fn mark(file: &File, end: u64) -> Vec<u8> {
    let mut bytes = vec![0; end.min(MARK_BYTES) as usize];
    let length = file.read_at(&mut bytes, end.saturating_sub(MARK_BYTES)).unwrap_or(0);
    bytes[..length].into()
}

fn open(path: &Path) -> Option<(File, Metadata)> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    file.metadata().ok().map(|found| (file, found))
}

enum Source {
    /// The pipes that stand for the job's stdout and stderr.
    Output(Vec<io::PipeReader>),
    File(PathBuf, Place),
}

pub(crate) struct Matcher {
    source: Option<Source>,
    /// Dropping this stops the file's thread; the other is disconnected when all threads have ended.
    running: Option<Sender<()>>,
    ended: Option<Receiver<()>>,
}

impl Matcher {
    /// Before the fork. Also gives the ends that the job is to write to, if its output is matched.
    pub(crate) fn prepare(
        wanted: bool,
        file: Option<&Path>,
    ) -> io::Result<(Self, Option<[PipeWriter; 2]>)> {
        let (source, writers) = match file {
            _ if !wanted => (None, None),
            // What the file has already is of an earlier run.
            Some(path) => (
                Some(Source::File(
                    path.into(),
                    open(path)
                        .map(|(file, found)| Place {
                            old: found.modified().ok(),
                            ..Place::end_of(&file, &found)
                        })
                        .unwrap_or_default(),
                )),
                None,
            ),
            // One pipe keeps the order of what goes to one terminal or file.
            None if identity(io::stdout()) == identity(io::stderr()) => {
                let (both, to_both) = io::pipe()?;
                (Some(Source::Output(vec![both])), Some([to_both.try_clone()?, to_both]))
            }
            None => {
                let ((out, to_out), (err, to_err)) = (io::pipe()?, io::pipe()?);
                (Some(Source::Output(vec![out, err])), Some([to_out, to_err]))
            }
        };
        Ok((Self { source, running: None, ended: None }, writers))
    }

    pub(crate) fn start(&mut self, lines: Lines) -> io::Result<()> {
        let Some(source) = self.source.take() else { return Ok(()) };
        let ((running, stopped), (alive, ended)) = (channel(), channel());
        let spawn = |work: Box<dyn FnOnce() + Send>| {
            let alive = alive.clone();
            std::thread::Builder::new()
                .name("matcher".into())
                .spawn(move || (work(), drop(alive)))
                .map(drop)
        };
        match source {
            Source::File(path, place) => {
                spawn(Box::new(move || follow(&path, place, lines, &stopped)))?
            }
            Source::Output(pipes) => {
                for (pipe, real) in pipes.into_iter().zip([
                    io::stdout().as_fd().try_clone_to_owned()?,
                    io::stderr().as_fd().try_clone_to_owned()?,
                ]) {
                    let lines = lines.clone();
                    spawn(Box::new(move || copy(pipe, real.into(), lines)))?;
                }
            }
        }
        (self.running, self.ended) = (Some(running), Some(ended));
        Ok(())
    }

    /// Waits until all that the job has written has been passed on and matched.
    pub(crate) fn finish(&mut self, patience: Duration) {
        self.running = None;
        self.ended.iter().for_each(|ended| _ = ended.recv_timeout(patience));
    }
}

fn identity(file: impl AsFd) -> Option<(u64, u64)> {
    nix::sys::stat::fstat(file).ok().map(|file| (file.st_dev, file.st_ino))
}

/// When whoever reads our output goes away, the pipe closes, and the job finds that out as usual.
fn copy(mut pipe: io::PipeReader, mut real: File, mut lines: Lines) {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = pipe.read(&mut chunk)
        && real.write_all(&chunk[..length]).is_ok()
    {
        lines.feed(&chunk[..length]);
    }
    lines.end_line();
}

/// Like `tail -F`: a file that is replaced or written over is read from its start.
fn follow(path: &Path, mut place: Place, mut lines: Lines, stopped: &Receiver<()>) {
    let (mut chunk, mut last, mut is_text) = (vec![0; CHUNK_BYTES], false, None);
    while !last {
        last = stopped.recv_timeout(FILE_PAUSE) != Err(RecvTimeoutError::Timeout);
        let Some((file, found)) = open(path) else { continue };
        let start = if place.is_in(&file, &found) { place.offset } else { 0 };
        let mut offset = start;
        while let wanted @ 1.. = found.len().saturating_sub(offset).min(CHUNK_BYTES as u64)
            && let Ok(length @ 1..) = file.read_at(&mut chunk[..wanted as usize], offset)
        {
            is_text.get_or_insert_with(|| !chunk[..length].contains(&0));
            lines.feed(&chunk[..length]);
            offset += length as u64;
        }
        if offset > start || start < place.offset {
            place = Place::end_of(&file, &found);
        }
    }
    lines.end_line();
    match is_text {
        None => {
            crate::warn(format_args!("nothing was written to {path:?}, so nothing was matched"))
        }
        Some(false) => crate::warn(format_args!(
            "{path:?} has NUL bytes; only UTF-8 can be matched, not UTF-16"
        )),
        Some(true) => {}
    }
}
