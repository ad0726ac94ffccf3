//! Spools in a home folder that several hosts share, where neither locks nor SQLite can be trusted.
//!
//! A job has a folder, in which each unit takes its seat by making `UNIT.UNITS.spool` exclusively, and then only
//! appends to it. Last it makes `UNIT.UNITS.end`, with the events that a summary needs. Nothing is ever changed, and
//! only retention removes a folder, so each host reads at its own pace.
//!
//! Both files are runs of frames: a length of 4 bytes, little-endian; the first 8 bytes of the SHA-256 of what
//! follows; and that many bytes of a MessagePack list of records. Over NFS the end of a growing file can read as
//! zeros for a moment, so a reader stops at a frame that does not check, and tries it again later.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use xjob_schemas::{JobId, Nanos, SECOND, Stream, Topic, UnitId};

use crate::{At, MAX_PAYLOAD, Record, Result, make_folder, replace_file};

const FRAME_BYTES: usize = 4 * MAX_PAYLOAD;
const PAGE_BYTES: u64 = 1 << 20;
const CLOSING_EVENTS: usize = 100;
/// Other hosts see only what was synced, and each sync is a request to the file server.
const SYNC: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct SharedFolder(pub PathBuf);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seat {
    pub unit: UnitId,
    pub units: u32,
    pub has_ended: bool,
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    *ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().first_chunk().expect("it has 32")
}

fn frames(mut records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !records.is_empty() {
        let mut size = 0;
        let fits = records.iter().take_while(|record| {
            size += record.payload.len() + 100;
            size < FRAME_BYTES
        });
        let (some, rest) = records.split_at(fits.count().max(1));
        let body = rmp_serde::to_vec(some).expect("records can be encoded");
        bytes.extend((body.len() as u32).to_le_bytes());
        bytes.extend(checksum(&body));
        bytes.extend(body);
        records = rest;
    }
    bytes
}

/// Its records and its size, if it is whole.
fn read_frame(file: &mut impl Read) -> Option<(Vec<Record>, u64)> {
    let (mut length, mut sum) = ([0; 4], [0; 8]);
    file.read_exact(&mut length).and_then(|()| file.read_exact(&mut sum)).ok()?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|&it| it <= FRAME_BYTES)?;
    let mut body = vec![0; length];
    file.read_exact(&mut body).ok().filter(|()| checksum(&body) == sum)?;
    Some((rmp_serde::from_slice(&body).ok()?, 12 + length as u64))
}

/// Opening it makes an NFS client ask the server, which a `stat` does not.
pub(super) fn modified(path: &Path) -> Option<Nanos> {
    let found = File::open(path).ok()?.metadata().ok()?;
    Some(found.mtime().saturating_mul(SECOND).saturating_add(found.mtime_nsec()))
}

impl SharedFolder {
    pub(super) fn folder(&self, job: JobId) -> PathBuf {
        self.0.join(job.to_string())
    }

    pub(super) fn file(&self, job: JobId, unit: UnitId, units: u32, extension: &str) -> PathBuf {
        self.folder(job).join(format!("{unit}.{units}.{extension}"))
    }

    /// By unit.
    pub(super) fn seats(&self, job: JobId) -> Vec<Seat> {
        let parse = |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
            [unit, units, kind @ ("spool" | "end")] => Some(Seat {
                unit: unit.parse().ok()?,
                units: units.parse().ok()?,
                has_ended: kind == "end",
            }),
            _ => None,
        };
        let files = fs::read_dir(self.folder(job)).into_iter().flatten().flatten();
        let mut seats: Vec<_> =
            files.filter_map(|file| parse(file.file_name().to_str()?)).collect();
        seats.sort_by_key(|seat| (seat.unit, !seat.has_ended));
        seats.dedup_by_key(|seat| seat.unit);
        seats
    }

    pub(super) fn closing_events(&self, job: JobId, seat: Seat) -> Option<Vec<Record>> {
        let mut file =
            BufReader::new(File::open(self.file(job, seat.unit, seat.units, "end")).ok()?);
        Some(std::iter::from_fn(|| read_frame(&mut file)).flat_map(|frame| frame.0).collect())
    }

    /// The seats that are taken, each with whether its unit has ended.
    pub fn units(&self, job: JobId) -> impl Iterator<Item = (UnitId, bool)> + use<> {
        self.seats(job).into_iter().map(|seat| (seat.unit, seat.has_ended))
    }

    /// The first whole frames from an offset on, where they end, and the size of the file.
    pub fn page(
        &self,
        job: JobId,
        unit: UnitId,
        units: u32,
        from: u64,
    ) -> Option<(Vec<Record>, u64, u64)> {
        let mut file = BufReader::new(File::open(self.file(job, unit, units, "spool")).ok()?);
        let size = file.seek(SeekFrom::End(0)).ok()?;
        let (mut records, mut end) = (Vec::new(), file.seek(SeekFrom::Start(from)).ok()?);
        while end - from < PAGE_BYTES
            && let Some((more, bytes)) = read_frame(&mut file)
        {
            records.extend(more);
            end += bytes;
        }
        Some((records, end, size))
    }

    /// Removes the jobs whose units have all ended before the first time, or been silent since the second.
    pub fn remove_old(&self, ended: Nanos, silent: Nanos) -> Result<()> {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        for job in folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()) {
            let is_old = |seat: &Seat| {
                self.heard(job, seat.unit, seat.units)
                    < Some(if seat.has_ended { ended } else { silent })
            };
            let (folder, seats) = (self.folder(job), self.seats(job));
            let is_full = seats.first().is_some_and(|seat| seats.len() == seat.units as usize);
            if seats.iter().all(is_old)
                && modified(&folder) < Some(if is_full { ended } else { silent })
            {
                fs::remove_dir_all(&folder).at(&folder)?;
            }
        }
        Ok(())
    }

    /// False if another has it.
    pub fn take_seat(&self, job: JobId, unit: UnitId, units: u32) -> Result<bool> {
        make_folder(&self.folder(job))?;
        let path = self.file(job, unit, units, "spool");
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|_| true).at(&path),
        }
    }

    /// When the unit last wrote, by the file server's clock. None if its seat is free.
    pub fn heard(&self, job: JobId, unit: UnitId, units: u32) -> Option<Nanos> {
        modified(&self.file(job, unit, units, "spool"))
    }

    /// For the one who took the seat.
    pub fn writer(&self, job: JobId, unit: UnitId, units: u32) -> Option<SharedSpool> {
        let path = self.file(job, unit, units, "spool");
        let file = File::options().write(true).open(&path).ok()?;
        Some(SharedSpool { path, file, len: 0, synced: Instant::now(), closing: Vec::new() })
    }

    /// The units' closing events, once all have ended, and then for only one caller.
    pub fn claim_summary(&self, job: JobId) -> Option<Vec<Record>> {
        let seats = self.seats(job);
        let ended = seats.iter().filter(|seat| seat.has_ended).count();
        (ended == seats.first()?.units as usize).then_some(())?;
        File::create_new(self.folder(job).join("summed")).ok()?;
        let events = seats.iter().map(|&seat| self.closing_events(job, seat));
        Some(events.collect::<Option<Vec<_>>>()?.concat())
    }
}

pub struct SharedSpool {
    path: PathBuf,
    file: File,
    len: u64,
    synced: Instant,
    closing: Vec<Record>,
}

impl SharedSpool {
    pub fn size(&self) -> u64 {
        self.len
    }

    /// After an error, give the same records first again: a reader may have seen some.
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        let events = records.iter().filter(|record| record.subject.stream == Stream::Events);
        let bytes = frames(records);
        self.file.write_all_at(&bytes, self.len).at(&self.path)?;
        if events.clone().next().is_some() || self.synced.elapsed() >= SYNC {
            self.file.sync_data().at(&self.path)?;
            self.synced = Instant::now();
        }
        self.len += bytes.len() as u64;
        for event in events.filter(|event| matches!(event.subject.topic, Topic::Job | Topic::Unit))
        {
            self.closing.truncate(CLOSING_EVENTS - 1);
            self.closing.push(event.clone());
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.file.sync_data().at(&self.path)?;
        replace_file(&self.path.with_extension("end"), &frames(&self.closing))
    }
}
