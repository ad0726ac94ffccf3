//! Files that hold a supervisor's records until the log has them.
//!
//! A spool has one writer, which holds an exclusive lock on it for life. So the file also says
//! whether its supervisor is alive: one that can be locked is abandoned, and whoever finds it
//! delivers it and then removes it.
//!
//! The file is a run of MessagePack arrays `[subject, payload]`. Only its last record can be torn,
//! by a writer that died mid-write, and that record was never acknowledged.

pub(crate) mod intake;
pub(crate) mod shared;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_bytes::{ByteBuf, Bytes};
use xjob_schemas::{JobId, Subject, UnitId, WriterId};

use crate::{At, Log, MAX_PAYLOAD, Record, Result, make_folder};

/// The `1` is the version of the file's layout.
const EXTENSION: &str = "spool1";
const RECORD_BYTES: u64 = MAX_PAYLOAD as u64 + 256;
const PAGE_BYTES: u64 = 1 << 20;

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
        let path = self.file(name);
        Ok(SpoolReader { file: BufReader::new(File::open(&path).at(&path)?), path })
    }

    /// Appends an abandoned spool to the log. Rivals may do the same: readers drop the repeats.
    pub fn deliver(&self, name: SpoolName, log: &dyn Log) -> Result<()> {
        let path = self.file(name);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => SpoolReader { file: BufReader::new(file.at(&path)?), path }.deliver(
                &mut 0,
                u64::MAX,
                log,
            ),
        }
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
        Ok(SpoolReader {
            file: BufReader::new(File::open(&self.path).at(&self.path)?),
            path: self.path.clone(),
        })
    }
}

pub struct SpoolReader {
    path: PathBuf,
    file: BufReader<File>,
}

impl SpoolReader {
    /// Appends the records between two offsets to the log, and advances `from` past what it took.
    pub fn deliver(&mut self, from: &mut u64, to: u64, log: &dyn Log) -> Result<()> {
        self.deliver_some(from, to, log, |_| true)
    }

    /// The same, passing over those that are not `wanted`.
    pub fn deliver_some(
        &mut self,
        from: &mut u64,
        to: u64,
        log: &dyn Log,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<()> {
        loop {
            let (mut records, end) = self.page(*from, to)?;
            if records.is_empty() {
                return Ok(());
            }
            records.retain(&wanted);
            log.append(&records)?;
            *from = end;
        }
    }

    /// The first records that start between two offsets, and where the last one ends.
    pub fn page(&mut self, from: u64, to: u64) -> Result<(Vec<Record>, u64)> {
        let to = to.min(from.saturating_add(PAGE_BYTES));
        use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
        let (mut records, mut end) =
            (Vec::new(), self.file.seek(SeekFrom::Start(from)).at(&self.path)?);
        while end < to {
            // A record that is longer than any can be reads as torn.
            match rmp_serde::from_read::<_, (Subject, ByteBuf)>((&mut self.file).take(RECORD_BYTES))
            {
                Ok((subject, payload)) => {
                    records.push(Record { subject, payload: payload.into_vec() })
                }
                Err(InvalidMarkerRead(error) | InvalidDataRead(error))
                    if error.kind() == io::ErrorKind::UnexpectedEof =>
                {
                    break;
                }
                // What came before the damage is delivered first.
                Err(_) if !records.is_empty() => break,
                Err(error) => {
                    return Err(format!("it is damaged at byte {end}: {error}")).at(&self.path);
                }
            }
            end = self.file.stream_position().at(&self.path)?;
        }
        Ok((records, end))
    }
}
