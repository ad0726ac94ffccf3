//! Finds the log's JetStream streams, and makes those that are missing.

use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, GetStreamError, GetStreamErrorKind,
};
use async_nats::jetstream::{Context, ErrorCode, stream};
use futures_util::TryStreamExt;
use futures_util::future::{try_join, try_join_all};
use xjob_schemas::{FORMAT_VERSION, Stream};

use super::replicas;
use crate::Error;

type Result<T> = std::result::Result<T, async_nats::Error>;

const MOST_SHARDS: u32 = 64;
/// The stream that holds them, each under a subject of its own.
pub(super) const BLOBS: &str = "blobs";
/// Starts the description of a stream that xjob made, and a random word follows. That tells it
/// from an earlier one better than the time of its creation, on which replicas disagree.
pub(super) const MARK: &str = "xjob ";
/// A word in the description of the events stream. It is there, and nowhere else, so that all agree on it.
const SHARDS: &str = "shards=";
/// Another word there, which a release that changes the log's format puts in. Without it, that is 1.
const FORMAT: &str = "format=";

pub(super) struct Streams {
    pub shards: u32,
    /// By [`Stream`], and then by shard.
    pub parts: Vec<Vec<stream::Stream<()>>>,
    pub blobs: stream::Stream<()>,
    /// Whether the events have one replica.
    pub is_single: bool,
}

pub(super) fn is_clustered(context: &Context) -> bool {
    context.client().server_info().cluster.is_some()
}

pub(super) fn name(token: &str, shard: u32) -> String {
    format!("XJOB_{}_{shard}", token.to_uppercase())
}

fn count(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|count| (1..=MOST_SHARDS).contains(count))
}

/// From `XJOB_SHARDS`, for a log that is yet to be made.
pub(super) fn wanted_shards() -> crate::Result<Option<u32>> {
    let text = std::env::var("XJOB_SHARDS").ok().filter(|text| !text.is_empty());
    let wrong = || Error::Setting(format!("XJOB_SHARDS must be a number from 1 to {MOST_SHARDS}"));
    text.map(|text| count(&text).ok_or_else(wrong)).transpose()
}

async fn ensure(context: &Context, token: &str, shard: u32, note: &str) -> Result<stream::Stream> {
    let name = name(token, shard);
    match context.get_stream(&name).await {
        Err(error) if is_missing(&error) => {}
        found => return found.map_err(|error| format!("{name}: {error}").into()),
    }
    let word = context.client().new_inbox();
    let config = stream::Config {
        name: name.clone(),
        description: Some(format!("{MARK}{}{note}", word.trim_start_matches("_INBOX."))),
        subjects: vec![format!("xjob.{token}.{shard}.>")],
        num_replicas: replicas::wanted(&context.client().server_info()),
        // Each agent and each running unit has one, and by default a 2.15 server allows 1,000.
        max_consumers: i32::MAX,
        ..Default::default()
    };
    let made = match context.create_stream(config.clone()).await {
        // A leaf node names a cluster even if it is alone.
        Err(error) if is_alone(&error) => {
            context.create_stream(stream::Config { num_replicas: 1, ..config }).await
        }
        made => made,
    };
    match made {
        Ok(stream) => Ok(stream),
        // A rival may have made it meanwhile.
        Err(error) => context.get_stream(&name).await.map_err(|_| error.into()),
    }
}

fn is_missing(error: &GetStreamError) -> bool {
    matches!(error.kind(), GetStreamErrorKind::JetStream(refusal)
        if refusal.error_code() == ErrorCode::STREAM_NOT_FOUND)
}

fn is_alone(error: &CreateStreamError) -> bool {
    matches!(error.kind(), CreateStreamErrorKind::JetStream(refusal)
        if refusal.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED)
}

impl Streams {
    /// One round trip, however many shards there are.
    pub(super) async fn find(context: &Context, wanted: Option<u32>) -> Result<Self> {
        let note = wanted.map(|count| format!(" {SHARDS}{count}")).unwrap_or_default();
        let names = async { Ok(context.stream_names().try_collect::<Vec<_>>().await?) };
        let (events, names) =
            try_join(ensure(context, Stream::Events.name(), 0, &note), names).await?;
        let description = events.cached_info().config.description.as_deref().unwrap_or_default();
        let setting = |key| description.split(' ').find_map(|word| word.strip_prefix(key));
        if let Some(format) = setting(FORMAT).filter(|&format| format != FORMAT_VERSION.to_string())
        {
            return Err(Error::Setting(format!(
                "the log in NATS has format {format}, and this xjob reads {FORMAT_VERSION}; use the newer xjob that wrote it"
            )).into());
        }
        if !names.contains(&name(BLOBS, 0)) {
            ensure(context, BLOBS, 0, "").await?;
        }
        let shards = setting(SHARDS).map_or(Some(1), count);
        let shards =
            shards.ok_or("the description of XJOB_EVENTS_0 has no valid number after shards=")?;
        let part = async |stream: Stream, shard| -> Result<_> {
            let name = name(stream.name(), shard);
            if !names.contains(&name) {
                ensure(context, stream.name(), shard, &note).await?;
            }
            Ok(context.get_stream_no_info(name).await?)
        };
        let parts = |stream: Stream| {
            try_join_all((0..stream.shards(shards)).map(move |shard| part(stream, shard)))
        };
        Ok(Self {
            shards,
            parts: try_join_all(Stream::ALL.map(parts)).await?,
            blobs: context.get_stream_no_info(name(BLOBS, 0)).await?,
            is_single: events.cached_info().config.num_replicas == 1,
        })
    }
}
