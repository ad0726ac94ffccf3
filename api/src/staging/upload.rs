//! A file that comes in slices over HTTP. Each is stored with a link to the one before.

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_schemas::{BlobId, Content, Holder};
use xjob_store::Error;

use super::MOST_BYTES;
use super::depot::Depot;
use crate::Service;

const MOST_SLICES: u32 = 65_536;

/// This JSON is public.
#[derive(Serialize, JsonSchema)]
pub struct Upload {
    /// A spec stages it in as `upload:ID`.
    pub id: String,
    /// Of all its slices.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Slice {
    after: Option<BlobId>,
    /// These two count the slices before it too.
    number: u32,
    bytes: u64,
    executable: bool,
    pieces: Vec<BlobId>,
}

impl Service {
    pub(super) fn holder(&self) -> Holder {
        Holder::User(self.log().user().map(String::from))
    }

    fn slice(&self, id: &str) -> Result<Slice> {
        match Depot::Log(self.log()).piece(&self.holder(), id) {
            Err(error) if error.downcast_ref().is_some_and(Error::is_outage) => Err(error),
            piece => Ok(piece.ok().and_then(|bytes| rmp_serde::from_slice(&bytes).ok()).ok_or(
                Error::refused(404, format!("{} has no upload with that id", self.user())),
            )?),
        }
    }

    pub fn upload(&self, bytes: &[u8], after: Option<String>, executable: bool) -> Result<Upload> {
        let (depot, holder) = (Depot::Log(self.log()), self.holder());
        let before = after.as_deref().map(|id| self.slice(id)).transpose()?;
        let (number, size, was_executable) =
            before.map_or((0, 0, false), |slice| (slice.number, slice.bytes, slice.executable));
        let size = size.saturating_add(bytes.len() as u64);
        ensure!(
            number < MOST_SLICES && size <= MOST_BYTES,
            Error::refused(413, "an upload can have at most 64 GiB, in 65,536 slices")
        );
        let slice = Slice {
            after,
            number: number + 1,
            bytes: size,
            executable: executable || was_executable,
            pieces: depot.put(&holder, bytes, &mut |_| Ok(()))?.pieces,
        };
        Ok(Upload { id: depot.put_piece(&holder, &rmp_serde::to_vec_named(&slice)?)?, bytes: size })
    }

    /// With its mode.
    pub(super) fn uploaded(&self, id: &str) -> Result<(Content, u32)> {
        let mut slice = self.slice(id)?;
        let (bytes, mode) = (slice.bytes, if slice.executable { 0o755 } else { 0o644 });
        let mut pieces = Vec::new();
        for _ in 0..MOST_SLICES {
            pieces.extend(slice.pieces.into_iter().rev());
            ensure!(pieces.len() <= 3 * MOST_SLICES as usize, "the upload has too many pieces");
            let Some(id) = slice.after else {
                pieces.reverse();
                return Ok((Content { bytes, sha256: None, pieces }, mode));
            };
            slice = self.slice(&id)?;
        }
        bail!("the upload has over 65,536 slices")
    }
}
