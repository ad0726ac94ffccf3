//! Files that hold a supervisor's records until the log has them.
//!
//! A spool has one writer, which holds an exclusive lock on it for life. So the file also says
//! whether its supervisor is alive: one that can be locked is abandoned, and whoever finds it
//! delivers it and then removes it.
//!
//! The file is a run of MessagePack arrays `[subject, payload]`. Only its last record can be torn,
//! by a writer that died mid-write, and that record was never acknowledged.

pub(crate) mod intake;
mod reader;
pub(crate) mod shared;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_bytes::Bytes;
use xjob_schemas::{JobId, Message, UnitId, WriterId};

use crate::embedded::aside;
use crate::{At, Log, Record, Result, Salvage, make_folder};
pub use reader::SpoolReader;

/// The `1` is the version of the file's layout.
const EXTENSION: &str = "spool1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpoolName {
    pub job: JobId,
    pub unit: UnitId,
    pub writer: WriterId,
}

impl SpoolName {
    fn parse(file: &str) -> Option<Self> {
        let [job, unit, writer, EXTENSION] = file.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            job: job.parse().ok()?,
            unit: unit.parse().ok()?,
            writer: writer.parse().ok()?,
        })
    }
}

#[derive(Clone)]
pub struct SpoolFolder(PathBuf);

/// Zeros within a message leave its record whole.
fn is_readable(record: &Record) -> bool {
    Message::decode_known(&record.payload).is_some()
}

impl SpoolFolder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, SpoolName { job, unit, writer }: SpoolName) -> PathBuf {
        self.0.join(format!("{job}.{unit}.{writer}.{EXTENSION}"))
    }

    pub fn create(&self, name: SpoolName) -> Result<Spool> {
        make_folder(&self.0)?;
        // It gets its name only once it is locked, or it would look abandoned for a moment.
        let (path, draft) = (self.file(name), self.file(name).with_extension("new"));
        let file = File::create_new(&draft).at(&self.0)?;
        file.lock().and_then(|()| fs::rename(&draft, &path)).at(&path)?;
        Ok(Spool { path, file, len: 0 })
    }

    /// Whether this spool's supervisor is alive. `None` if this folder has no such spool.
    pub fn is_held(&self, name: SpoolName) -> Option<bool> {
        // A shared lock, so that those who only look or deliver are not taken for the supervisor.
        Some(File::open(self.file(name)).ok()?.try_lock_shared().is_err())
    }

    /// The account that writes it.
    pub fn owner(&self, name: SpoolName) -> Option<u32> {
        Some(self.file(name).metadata().ok()?.uid())
    }

    pub fn bytes(&self) -> u64 {
        self.names().flat_map(|name| self.file(name).metadata()).map(|file| file.len()).sum()
    }

    pub fn names(&self) -> impl Iterator<Item = SpoolName> + use<> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        files.filter_map(|file| SpoolName::parse(file.file_name().to_str()?))
    }

    /// The spools whose supervisors are gone.
    pub fn abandoned(&self) -> Vec<SpoolName> {
        self.names().filter(|&name| self.is_held(name) == Some(false)).collect()
    }

    pub fn reader(&self, name: SpoolName) -> Result<SpoolReader> {
        SpoolReader::open(self.file(name))
    }

    /// Appends an abandoned spool to the log. Rivals may do the same: readers drop the repeats.
    /// Returns whether it ends with a whole record, and how many of its messages cannot be read.
    pub fn deliver(&self, name: SpoolName, log: &dyn Log) -> Result<(bool, u64)> {
        let mut reader = match self.reader(name) {
            Err(_) if !self.file(name).exists() => return Ok((true, 0)),
            reader => reader?,
        };
        let (mut end, mut unreadable) = (0, 0);
        reader.deliver_some(&mut end, u64::MAX, log, |record| {
            unreadable += u64::from(!is_readable(record));
            true
        })?;
        Ok((reader.ends_at(end)?, unreadable))
    }

    /// If an abandoned spool is damaged or ends within a record, leaves in it only the records that can be read.
    pub fn repair(&self, name: SpoolName) -> Result<Option<Salvage>> {
        let (path, mut reader) = (self.file(name), self.reader(name)?.passing_over_damage());
        let mut draft = tempfile::NamedTempFile::new_in(&self.0).at(&self.0)?;
        let (mut from, mut messages, mut is_whole) = (0, 0, true);
        while let (records, end) = reader.page(from, u64::MAX)?
            && !records.is_empty()
        {
            draft.write_all(&Spool::encode(&records)).at(&path)?;
            let read = records.iter().filter(|record| is_readable(record)).count();
            is_whole &= read == records.len();
            (from, messages) = (end, messages + read as u64);
        }
        if is_whole && reader.take_damage().is_none() && reader.ends_at(from)? {
            return Ok(None);
        }
        let copy = aside(&path);
        fs::copy(&path, &copy).at(&copy)?;
        draft.persist(&path).at(&path)?;
        Ok(Some(Salvage { path, copy, messages }))
    }

    pub fn remove(&self, name: SpoolName) -> Result<()> {
        match fs::remove_file(self.file(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.at(&self.file(name)),
        }
    }
}

/// The writing end.
pub struct Spool {
    path: PathBuf,
    file: File,
    len: u64,
}

impl Spool {
    /// With its lock, to hand to the process that is to write it.
    pub fn into_file(self) -> File {
        self.file
    }

    pub fn inherit(file: File) -> Self {
        Self { path: "the spool".into(), file, len: 0 }
    }

    /// The bytes of whole records in the file.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// As a spool has them.
    pub fn encode(records: &[Record]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for record in records {
            rmp_serde::encode::write(&mut bytes, &(record.subject, Bytes::new(&record.payload)))
                .expect("records can be encoded");
        }
        bytes
    }

    /// Adds all of the records or none.
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(Record::check_size)?;
        let bytes = Self::encode(records);
        if let Err(error) = self.file.write_all_at(&bytes, self.len) {
            let _ = self.file.set_len(self.len);
            return Err(error).at(&self.path);
        }
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// Empties the file, once the log has all of it.
    pub fn clear(&mut self) -> Result<()> {
        self.file.set_len(0).at(&self.path)?;
        self.len = 0;
        Ok(())
    }

    /// Lets go of the lock, so that others deliver what is left.
    pub fn abandon(&self) {
        let _ = self.file.unlock();
    }

    pub fn reader(&self) -> Result<SpoolReader> {
        SpoolReader::open(self.path.clone())
    }
}
