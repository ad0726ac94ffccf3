//! Metrics from programs that cannot be changed: each named group of a regular expression is a
//! metric, matched against the lines of the job's output or of a file.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use regex_lite::Regex;
use xjob_collectors::Clock;
use xjob_schemas::Setting;

use super::mailbox::{Mail, Postman};

/// The rest of a longer line is not matched.
const LINE_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 64 << 10;
const FILE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct Lines {
    patterns: Vec<Regex>,
    clock: Clock,
    postman: Postman,
    line: Vec<u8>,
}

impl Lines {
    /// A carriage return ends a line too, since progress bars end theirs so.
    fn feed(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            self.line.extend(part.iter().take(LINE_BYTES.saturating_sub(self.line.len())));
            if part.last().is_some_and(|byte| b"\r\n".contains(byte)) {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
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

/// Which file is being followed, and how far it has been read.
type Place = (u64, u64);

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
                    path.metadata().map_or((0, 0), |file| (file.ino(), file.len())),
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

    pub(crate) fn start(
        &mut self,
        patterns: &[Regex],
        clock: Clock,
        postman: Postman,
    ) -> io::Result<()> {
        let Some(source) = self.source.take() else { return Ok(()) };
        let (lines, (running, stopped), (alive, ended)) = (
            Lines { patterns: patterns.into(), clock, postman, line: Vec::new() },
            channel(),
            channel(),
        );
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

/// Like `tail -F`: a file that is replaced or cut short is read from its start.
fn follow(path: &Path, (mut inode, mut offset): Place, mut lines: Lines, stopped: &Receiver<()>) {
    let (mut chunk, mut last) = (vec![0; CHUNK_BYTES], false);
    while !last {
        last = stopped.recv_timeout(FILE_PAUSE) != Err(RecvTimeoutError::Timeout);
        let Some((found, file)) = path
            .metadata()
            .ok()
            .filter(|found| found.is_file())
            .and_then(|found| Some((found, File::open(path).ok()?)))
        else {
            continue;
        };
        if std::mem::replace(&mut inode, found.ino()) != found.ino() || found.len() < offset {
            offset = 0;
        }
        while let Ok(length @ 1..) = file.read_at(&mut chunk, offset) {
            lines.feed(&chunk[..length]);
            offset += length as u64;
        }
    }
    lines.end_line();
}
