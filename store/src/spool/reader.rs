//! Reads a spool, page by page.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
use serde_bytes::ByteBuf;
use xjob_schemas::{Message, Subject};

use crate::{At, Error, Log, MAX_PAYLOAD, Record, Result};

const RECORD_BYTES: u64 = MAX_PAYLOAD as u64 + 256;
const PAGE_BYTES: u64 = 1 << 20;
/// An array of two, and in it one of four.
const RECORD_START: [u8; 2] = [0x92, 0x94];

pub struct SpoolReader {
    path: PathBuf,
    file: BufReader<File>,
    /// How many bytes it has passed over, if it may.
    passed: Option<u64>,
}

impl SpoolReader {
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { file: BufReader::new(File::open(&path).at(&path)?), path, passed: None })
    }

    /// Damage is then no error, and reading goes on at the next whole record.
    pub fn passing_over_damage(self) -> Self {
        Self { passed: Some(0), ..self }
    }

    /// What it has passed over since the last call.
    pub fn take_damage(&mut self) -> Option<Error> {
        let bytes = self.passed.as_mut().map(std::mem::take).filter(|&bytes| bytes > 0)?;
        let cause = format!("{bytes} bytes of it are damaged, and were left out");
        Some(Error::File { path: self.path.clone(), cause })
    }

    pub(super) fn ends_at(&self, offset: u64) -> Result<bool> {
        Ok(self.file.get_ref().metadata().at(&self.path)?.len() == offset)
    }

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
        mut wanted: impl FnMut(&Record) -> bool,
    ) -> Result<()> {
        loop {
            let (mut records, end) = self.page(*from, to)?;
            if records.is_empty() {
                return Ok(());
            }
            records.retain(&mut wanted);
            log.append(&records)?;
            *from = end;
        }
    }

    /// A record that is longer than any can be reads as torn.
    fn record(&mut self) -> Result<Record, rmp_serde::decode::Error> {
        let (subject, payload): (Subject, ByteBuf) =
            rmp_serde::from_read((&mut self.file).take(RECORD_BYTES))?;
        Ok(Record { subject, payload: payload.into_vec() })
    }

    /// Goes to the first whole record after this offset, or to the end.
    fn pass_damage(&mut self, mut at: u64) -> io::Result<u64> {
        loop {
            at = self.file.seek(SeekFrom::Start(at + 1))?;
            let mut pair = [0; 2];
            let is_start = |byte| {
                pair = [pair[1], byte];
                pair == RECORD_START
            };
            let Some(second) = (&mut self.file).bytes().map_while(Result::ok).position(is_start)
            else {
                return self.file.seek(SeekFrom::End(0));
            };
            at = self.file.seek(SeekFrom::Start(at + second as u64 - 1))?;
            if self.record().is_ok_and(|it| Message::subject_of(&it.payload) == Some(it.subject)) {
                return self.file.seek(SeekFrom::Start(at));
            }
        }
    }

    /// The first records that start between two offsets, and where the last one ends.
    pub fn page(&mut self, from: u64, to: u64) -> Result<(Vec<Record>, u64)> {
        let (mut records, mut end) =
            (Vec::new(), self.file.seek(SeekFrom::Start(from)).at(&self.path)?);
        while end < to && (records.is_empty() || end - from < PAGE_BYTES) {
            match (self.record(), self.passed) {
                (Ok(record), _) => records.push(record),
                (Err(InvalidMarkerRead(error) | InvalidDataRead(error)), _)
                    if error.kind() == io::ErrorKind::UnexpectedEof =>
                {
                    break;
                }
                (Err(_), Some(passed)) => {
                    self.passed =
                        Some(passed + self.pass_damage(end).at(&self.path)?.saturating_sub(end))
                }
                // What came before the damage is delivered first.
                (Err(_), None) if !records.is_empty() => break,
                (Err(_), None) => {
                    let cause = format!("it is damaged at byte {end}");
                    return Err(Error::Damaged { path: self.path.clone(), cause });
                }
            }
            end = self.file.stream_position().at(&self.path)?;
        }
        Ok((records, end))
    }
}
