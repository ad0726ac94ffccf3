//! Finds the rows in a damaged SQLite file, page by page.
//!
//! SQLite reaches a row only through the file's header and the pages above it, so to SQLite one bad
//! block can hide all that follows. The layout is that of <https://sqlite.org/fileformat.html>.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use xjob_schemas::Nanos;

use crate::{Entry, MAX_PAYLOAD, Position};

const PAGE: usize = 4096;
const TABLE_LEAF: u8 = 13;
/// The most and the least of a row that its own page has, if the rest overflows.
const MOST_LOCAL: usize = PAGE - 35;
const LEAST_LOCAL: usize = (PAGE - 12) * 32 / 255 - 23;
const WAL_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
const FRAME: usize = FRAME_HEADER + PAGE;

pub(super) struct Pages {
    file: File,
    wal: Option<File>,
    /// Where the WAL has the latest of a page.
    newer: HashMap<u32, u64>,
}

fn read<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_at(&mut bytes, offset).ok().filter(|&length| length > 0).map(|_| bytes)
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Of up to 56 bits, which is enough for any size or position.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(8).position(|&byte| byte < 0x80)? + 1;
    Some(
        bytes
            .split_off(..length)?
            .iter()
            .fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)),
    )
}

/// Where the WAL has the latest of each page. Frames that break its running checksum, or come
/// after its last commit, are left from before a checkpoint or from a writer that was killed.
fn committed(wal: &File) -> HashMap<u32, u64> {
    let (mut pages, mut open) = (HashMap::new(), Vec::new());
    let header = read::<WAL_HEADER>(wal, 0).unwrap_or_default();
    let word = if header[3] & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let add = |sums, bytes: &[u8]| {
        bytes.as_chunks().0.chunks(2).fold(sums, |[first, second]: [u32; 2], words| {
            let first = first.wrapping_add(word(words[0])).wrapping_add(second);
            [first, second.wrapping_add(word(words[1])).wrapping_add(first)]
        })
    };
    let mut sums = add([0, 0], &header[..24]);
    let offsets = (WAL_HEADER as u64..).step_by(FRAME);
    for (at, frame) in offsets.map_while(|at| Some((at, read::<FRAME>(wal, at)?))) {
        sums = add(add(sums, &frame[..8]), &frame[FRAME_HEADER..]);
        if sums.map(u32::to_be_bytes).as_flattened() != &frame[16..FRAME_HEADER] {
            break;
        }
        open.push((big_endian(&frame[..4]) as u32, at + FRAME_HEADER as u64));
        if frame[4..8] != [0; 4] {
            pages.extend(open.drain(..));
        }
    }
    pages
}

impl Pages {
    pub(super) fn new(file: File, wal: Option<File>) -> Self {
        Self { newer: wal.as_ref().map(committed).unwrap_or_default(), file, wal }
    }

    fn page(&self, number: u32) -> Option<[u8; PAGE]> {
        match self.newer.get(&number) {
            Some(&offset) => read(self.wal.as_ref()?, offset),
            None => read(&self.file, u64::from(number.checked_sub(1)?) * PAGE as u64),
        }
    }

    /// The rows that look like a stream's, in no order. Some may come twice.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        let in_file =
            self.file.metadata().map_or(0, |file| file.len().div_ceil(PAGE as u64)) as u32;
        let beyond = self.newer.keys().copied().filter(move |&number| number > in_file);
        let pages = (1..=in_file).chain(beyond).filter_map(|number| self.page(number));
        pages.filter(|page| page[0] == TABLE_LEAF).flat_map(|page| {
            let cells = page[8..].chunks(2).take(big_endian(&page[3..5]) as usize);
            Vec::from_iter(cells.filter_map(|at| self.entry(page.get(big_endian(at) as usize..)?)))
        })
    }

    fn entry(&self, mut cell: &[u8]) -> Option<Entry> {
        let size = Some(varint(&mut cell)? as usize).filter(|&size| size < MAX_PAYLOAD + PAGE)?;
        let position = Position(varint(&mut cell)?);
        let row = self.row(cell, size)?;
        // The types of the columns follow the header's size. The last two are the time and the payload.
        let mut header = &row[..];
        let kind = std::iter::from_fn(|| varint(&mut header)).nth(6)?;
        let start = row.len().checked_sub(kind.checked_sub(12)? as usize / 2)?;
        let stored = big_endian(row[..start].last_chunk::<8>()?) as Nanos;
        Some(Entry { position, stored, payload: row[start..].into() })
    }

    fn row(&self, cell: &[u8], size: usize) -> Option<Vec<u8>> {
        if size <= MOST_LOCAL {
            return Some(cell.get(..size)?.into());
        }
        let local = Some(LEAST_LOCAL + (size - LEAST_LOCAL) % (PAGE - 4));
        let (own, rest) =
            cell.split_at_checked(local.filter(|&it| it <= MOST_LOCAL).unwrap_or(LEAST_LOCAL))?;
        let (mut row, mut next) = (own.to_vec(), big_endian(rest.get(..4)?));
        while row.len() < size {
            let page = self.page(next as u32)?;
            row.extend(&page[4..]);
            next = big_endian(&page[..4]);
        }
        row.truncate(size);
        Some(row)
    }
}
