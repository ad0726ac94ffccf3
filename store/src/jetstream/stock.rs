//! Removes from JetStream, one message at a time.
//!
//! A 2.9 server cannot be trusted to purge by subject: its readers skip what they have not yet had, and
//! a replica that restarts loses other subjects' messages.

use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::DeleteStatus;
use async_nats::jetstream::{Error, ErrorCode};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use xjob_schemas::{Filter, Nanos, Stream};

use super::{IN_FLIGHT, JetStream, Part, last, streams};
use crate::{Log, Position, Result, Stock};

/// Whether another has deleted it. That can have the same code as a refusal or a failing disk.
fn is_gone(error: &Error) -> bool {
    let says = |words: &&str| error.to_string().contains(*words);
    [ErrorCode::SEQUENCE_NOT_FOUND, ErrorCode::NO_MESSAGE_FOUND].contains(&error.error_code())
        || ["no message found", "deleted message", "stream store EOF"].iter().any(says)
}

#[derive(Serialize)]
struct Deletion {
    seq: u64,
    /// Or the server would write random bytes over it.
    no_erase: bool,
}

impl JetStream {
    async fn delete(&self, stream: &str, Position(seq): Position) -> Result<(), async_nats::Error> {
        let (subject, request) =
            (format!("STREAM.MSG.DELETE.{stream}"), Deletion { seq, no_erase: true });
        match self.context.request::<_, _, Response<DeleteStatus>>(subject, &request).await? {
            Response::Err { error } if !is_gone(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn delete_blob(&self, position: Position) -> Result<()> {
        self.call(self.delete(&streams::name(streams::BLOBS, 0), position))
    }

    fn size<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Result<u64> {
        let size = async |part: &Part| Ok(part.get_info().await?.state.bytes);
        Ok(self.call(try_join_all(parts.into_iter().map(size)))?.into_iter().sum())
    }
}

impl Stock for JetStream {
    fn remove(&self, filter: Filter, before: Position) -> Result<()> {
        let stream = streams::name(filter.stream.name(), filter.shard_among(self.streams.shards));
        let delete = |position| self.delete(&stream, position);
        let mut reader = self.read(filter, Position::START)?;
        loop {
            let page =
                reader.next(std::time::Duration::ZERO)?.into_iter().map(|entry| entry.position);
            let old: Vec<_> = page.filter(|&position| position < before).collect();
            if old.is_empty() {
                return Ok(());
            }
            self.call(
                futures_util::stream::iter(old).map(delete).buffered(IN_FLIGHT).try_collect::<()>(),
            )?;
        }
    }

    fn bytes(&self) -> Result<u64> {
        self.size(self.streams.parts.iter().flatten())
    }

    fn bytes_of(&self, stream: Stream) -> Result<u64> {
        self.size(&self.streams.parts[stream as usize])
    }

    fn blobs(&self) -> Result<(Vec<String>, u64)> {
        let (part, all) = self.blob("*");
        let subjects: Vec<_> =
            self.call(async { Ok(part.info_with_subjects(all).await?.try_collect().await?) })?;
        let id = |(subject, _): (String, _)| Some(subject.rsplit_once('.')?.1.to_owned());
        Ok((subjects.into_iter().filter_map(id).collect(), self.size([part])?))
    }

    fn remove_blob(&self, id: &str, unused_since: Nanos) -> Result<Option<u64>> {
        let found = if crate::blob::is_id(id) { self.call(last(self.blob(id)))? } else { None };
        let Some(old) = found.filter(|entry| entry.stored < unused_since) else { return Ok(None) };
        // A copy that rivals have left is then the last, and goes with the next sweep.
        self.delete_blob(old.position).map(|()| Some(old.payload.len() as u64))
    }
}
