//! Files and listings as pieces: in the log, or in a folder that stands in for it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ring::digest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xjob_node::Outage;
use xjob_schemas::{
    BlobId, Body, Content, Deposit, Holder, JobId, MOST_LISTING_PIECES, PIECE_BYTES, Parcel,
    Staged, UnitId, staged_file,
};
use xjob_store::{Log, Record, replace_file, secret};

pub(super) enum Depot<'a> {
    Log(&'a dyn Log),
    /// With the blobs that have been put in it.
    Folder(&'a Path, RefCell<BTreeSet<BlobId>>),
}

impl Depot<'_> {
    fn file(&self, name: &str) -> Result<Vec<u8>> {
        match self {
            Self::Log(log) => Ok(Outage::ride(|| log.depot_file(name))?),
            Self::Folder(folder, _) => std::fs::read(folder.join(name))
                .with_context(|| format!("cannot read {name} in {folder:?}")),
        }
    }

    pub(super) fn put_piece(&self, holder: &Holder, bytes: &[u8]) -> Result<BlobId> {
        let blob = Parcel { holder: holder.clone(), bytes }.encode();
        let id = secret::hash(&blob);
        match self {
            Self::Log(log) => Outage::ride(|| log.put_blob(&id, &blob))?,
            Self::Folder(folder, new) if new.borrow_mut().insert(id.clone()) => {
                replace_file(&folder.join(&id), &blob)?
            }
            Self::Folder(..) => {}
        }
        Ok(id)
    }

    pub(super) fn piece(&self, holder: &Holder, id: &str) -> Result<Vec<u8>> {
        ensure!(is_digest(id), "a listing of files is damaged");
        let blob = self.file(id)?;
        let is_whole = matches!(self, Self::Log(_)) || secret::hash(&blob) == id;
        let parcel = Parcel::decode(&blob).filter(|parcel| is_whole && parcel.holder == *holder);
        Ok(parcel.with_context(|| format!("blob {id} is damaged, or another's"))?.bytes.into())
    }

    /// `stored` gets the size of each piece, and may refuse to go on.
    pub(super) fn put(
        &self,
        holder: &Holder,
        source: impl Read,
        stored: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<Content> {
        let (mut source, mut piece, mut pieces) = (Summed::new(source), Vec::new(), Vec::new());
        while let length @ 1.. = source.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)? {
            stored(length as u64)?;
            pieces.push(self.put_piece(holder, &piece)?);
            piece.clear();
        }
        Ok(Content { bytes: source.bytes, sha256: Some(source.hex()), pieces })
    }

    /// Reading fails unless all of it comes, and as it was stored.
    pub(super) fn open<'a>(&'a self, holder: &'a Holder, content: &'a Content) -> impl Read + 'a {
        let pieces = content.pieces.iter().map(|id| self.piece(holder, id));
        Summed::new(Joined(pieces, Cursor::default()))
            .expecting(content.sha256.clone(), Some(content.bytes))
    }

    pub(super) fn put_listing(
        &self,
        holder: &Holder,
        list: &impl Serialize,
    ) -> Result<Vec<BlobId>> {
        let bytes = rmp_serde::to_vec_named(list)?;
        ensure!(
            bytes.len() <= MOST_LISTING_PIECES * PIECE_BYTES,
            "the list of files is over 60 MiB"
        );
        bytes.chunks(PIECE_BYTES).map(|piece| self.put_piece(holder, piece)).collect()
    }

    pub(super) fn listing<T: DeserializeOwned>(
        &self,
        holder: &Holder,
        pieces: &[BlobId],
    ) -> Result<Vec<T>> {
        let each = pieces.iter().take(MOST_LISTING_PIECES).map(|id| self.piece(holder, id));
        let bytes = each.collect::<Result<Vec<_>>>()?.concat();
        rmp_serde::from_slice(&bytes).ok().context("a listing of files is damaged")
    }

    /// What an earlier job has sent back, for this unit.
    pub(super) fn staged(
        &self,
        earlier: JobId,
        (job, unit): (JobId, UnitId),
    ) -> Result<Vec<(UnitId, Staged)>> {
        Ok(rmp_serde::from_slice(&self.file(&staged_file(earlier, job, unit))?)?)
    }

    pub(super) fn announce(&self, (job, unit): (JobId, UnitId), staged: Staged) -> Result<()> {
        match self {
            Self::Log(log) => {
                let body = Body::UnitStaged(staged);
                let message = xjob_node::lone(job, unit, body);
                Ok(Outage::ride(|| log.append(&[Record::from(&message)]))?)
            }
            Self::Folder(folder, new) => {
                let deposit = Deposit { blobs: new.take().into_iter().collect(), staged };
                let bytes = rmp_serde::to_vec_named(&deposit)?;
                Ok(replace_file(&folder.join(Deposit::file(job, unit)), &bytes)?)
            }
        }
    }
}

pub(super) fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

struct Joined<I>(I, Cursor<Vec<u8>>);

impl<I: Iterator<Item = Result<Vec<u8>>>> Read for Joined<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().len() as u64 {
            let Some(piece) = self.0.next() else { return Ok(0) };
            self.1 = Cursor::new(piece.map_err(|error| io::Error::other(format!("{error:#}")))?);
        }
        self.1.read(buffer)
    }
}

/// Hashes what is read through it.
pub(super) struct Summed<R> {
    source: R,
    sum: digest::Context,
    bytes: u64,
    expected: (Option<String>, Option<u64>),
}

impl<R> Summed<R> {
    pub(super) fn new(source: R) -> Self {
        let sum = digest::Context::new(&digest::SHA256);
        Self { source, sum, bytes: 0, expected: (None, None) }
    }

    pub(super) fn expecting(self, sha256: Option<String>, bytes: Option<u64>) -> Self {
        Self { expected: (sha256, bytes), ..self }
    }

    pub(super) fn digest(&self) -> digest::Digest {
        self.sum.clone().finish()
    }

    fn hex(&self) -> String {
        hex::encode(self.digest())
    }
}

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.sum.update(&buffer[..length]);
        self.bytes += length as u64;
        let is_over = length == 0 && !buffer.is_empty();
        match &self.expected {
            (_, Some(bytes)) if self.bytes > *bytes || is_over && self.bytes < *bytes => {
                Err(io::Error::other(format!("it does not have the {bytes} bytes that it should")))
            }
            (Some(sha256), _) if is_over && self.hex() != *sha256 => Err(io::Error::other(
                format!("its sha256 is {}, and not the one given", self.hex()),
            )),
            _ => Ok(length),
        }
    }
}
