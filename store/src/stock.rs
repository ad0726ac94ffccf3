//! What retention needs of a log, beyond reading and appending.

use xjob_schemas::{Filter, Nanos, SECOND, Stream};

use crate::{Position, Result};

/// A blob that is put again counts as new from then on, but for at most this much.
pub const BLOB_REFRESH: Nanos = 60 * SECOND;

pub trait Stock {
    /// Removes the matching entries that come before a position, the oldest first. No position is used again.
    fn remove(&self, filter: Filter, before: Position) -> Result<()>;

    /// What all streams take, without the blobs.
    fn bytes(&self) -> Result<u64>;

    /// About what one takes. It may read all of that stream.
    fn bytes_of(&self, stream: Stream) -> Result<u64>;

    /// The ids of all blobs, and what they take together.
    fn blobs(&self) -> Result<(Vec<String>, u64)>;

    /// Unless it has been put since that time. Returns its size, if it was removed.
    fn remove_blob(&self, id: &str, unused_since: Nanos) -> Result<Option<u64>>;

    /// Gives the disk what was freed.
    fn shrink(&self) -> Result<()> {
        Ok(())
    }
}
