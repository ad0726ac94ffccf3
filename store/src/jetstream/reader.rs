//! Reads a JetStream stream from a cursor of our own.
//!
//! The client's ordered consumer can forget its start and takes a minute to notice a dead server.
//! This one pulls from a throwaway consumer, and at any doubt (silence, a gap in the consumer's
//! numbering, an odd status) makes another that starts after the cursor.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::pull::{BatchConfig, Config};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer};
use async_nats::{StatusCode, jetstream};
use futures_util::StreamExt;

use super::{ELECTION, ELECTION_PAUSE, JetStream, Part, REQUEST_TIMEOUT};
use crate::{Entry, Error, Position, Reader, Result};

const PAGE_ENTRIES: usize = 512;
const PAGE_BYTES: usize = 4 << 20;
/// The longest that one pull waits, which bounds how long a dead server goes unnoticed.
const LONGEST_PULL: Duration = Duration::from_secs(10);
/// One that waits less may expire before it is served.
const SHORTEST_PULL: Duration = Duration::from_millis(100);
const CONSUMER_IDLE: Duration = Duration::from_secs(30);
/// A 2.9 server now and then holds a pull that was not to wait. A new consumer is quicker than its answer.
const FIRST_PATIENCE: Duration = Duration::from_millis(300);
const TRIES: usize = 3;
/// After a partition, a server may say that a consumer is made some seconds before it has a route to it.
const NO_ROUTE: &str = "the servers have no route to the reader's consumer";

pub(super) struct Cursor<'a> {
    log: &'a JetStream,
    part: &'a Part,
    subject: String,
    after: Position,
    consumer: Option<PullConsumer>,
    /// How many messages that consumer has delivered.
    delivered: u64,
    /// When the last message came, if it said that none was behind it.
    caught_up: Option<Instant>,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(
        log: &'a JetStream,
        (part, subject): (&'a Part, String),
        after: Position,
    ) -> Self {
        Self { log, part, subject, after, consumer: None, delivered: 0, caught_up: None }
    }

    /// Adds to `entries` what one request brings. They are good even if this then fails.
    async fn pull(
        &mut self,
        wait: Duration,
        patience: Duration,
        entries: &mut Vec<Entry>,
    ) -> Result<(), async_nats::Error> {
        let consumer = match &self.consumer {
            Some(consumer) => consumer,
            None => {
                let config = Config {
                    deliver_policy: DeliverPolicy::ByStartSequence {
                        start_sequence: self.after.0 + 1,
                    },
                    filter_subject: self.subject.clone(),
                    ack_policy: AckPolicy::None,
                    inactive_threshold: CONSUMER_IDLE,
                    memory_storage: true,
                    num_replicas: 1,
                    ..Default::default()
                };
                self.delivered = 0;
                self.consumer.insert(self.part.create_consumer(config).await?)
            }
        };
        // A request that waits returns only when it is full, so it asks for one message.
        let (batch, expires) = if wait.is_zero() { (PAGE_ENTRIES, None) } else { (1, Some(wait)) };
        let request = BatchConfig {
            batch,
            expires,
            no_wait: expires.is_none(),
            max_bytes: PAGE_BYTES,
            ..Default::default()
        };
        let client = self.log.context.client();
        let inbox = client.new_inbox();
        let mut replies = client.subscribe(inbox.clone()).await?;
        consumer.request_batch(request, inbox.into()).await?;
        let mut pending = 0;
        for _ in 0..batch {
            let reply = tokio::time::timeout(wait + patience, replies.next()).await;
            let message =
                reply.map_err(|_| "the server did not answer")?.ok_or("the connection closed")?;
            match message.status {
                None => {}
                // A 2.9 consumer that was made during writes may count messages that it does not
                // have, and then holds each pull until one comes.
                Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) if pending > 0 => {
                    self.consumer = None;
                    break;
                }
                Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => break,
                // The page is full in bytes; had it been anything else, the next pull will tell.
                Some(StatusCode::REQUEST_TERMINATED) if !entries.is_empty() => break,
                Some(StatusCode::NO_RESPONDERS) => return Err(NO_ROUTE.into()),
                Some(status) => {
                    return Err(format!(
                        "status {status} {}",
                        message.description.unwrap_or_default()
                    )
                    .into());
                }
            }
            let message = jetstream::Message { message, context: self.log.context.clone() };
            let info = message.info()?;
            (self.delivered, pending) = (self.delivered + 1, info.pending);
            self.caught_up = (pending == 0).then(Instant::now);
            if info.consumer_sequence != self.delivered {
                return Err("a message was lost on its way from the server".into());
            }
            let (position, stored) =
                (Position(info.stream_sequence), info.published.unix_timestamp_nanos() as i64);
            if position > self.after {
                self.after = position;
                entries.push(Entry { position, stored, payload: message.message.payload.into() });
            }
        }
        Ok(())
    }

    fn page(&mut self, wait: Duration) -> Result<Vec<Entry>> {
        let (log, mut entries, mut tries) = (self.log, Vec::new(), 0);
        let patience = |tries| if tries == 0 { FIRST_PATIENCE } else { REQUEST_TIMEOUT };
        let deadline = Instant::now() + wait + ELECTION;
        while let Err(error) = log.call(self.pull(wait, patience(tries), &mut entries)) {
            self.consumer = None;
            tries += 1;
            if !entries.is_empty() {
                break;
            } else if tries < TRIES {
                continue;
            }
            match &error {
                Error::Nats { cause, .. } if cause == NO_ROUTE && Instant::now() < deadline => {
                    std::thread::sleep(ELECTION_PAUSE)
                }
                _ => return Err(error),
            }
        }
        Ok(entries)
    }
}

impl Reader for Cursor<'_> {
    fn next(&mut self, wait: Duration) -> Result<Vec<Entry>> {
        let deadline = Instant::now() + wait;
        // A consumer that was not heard of just now may be gone, which a short pull finds out soonest.
        let is_current = self.caught_up.take().is_some_and(|at| at.elapsed() < FIRST_PATIENCE)
            && wait >= SHORTEST_PULL;
        let mut entries =
            self.page(if is_current { wait.min(LONGEST_PULL) } else { Duration::ZERO })?;
        while entries.is_empty() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                break;
            }
            entries = self.page(left.min(LONGEST_PULL))?;
        }
        Ok(entries)
    }
}

impl Drop for Cursor<'_> {
    /// Does not wait for the answer: the server also removes a consumer that stays idle.
    fn drop(&mut self) {
        if let Some(info) = self.consumer.as_ref().map(PullConsumer::cached_info) {
            let client = self.log.context.client();
            let subject = format!("$JS.API.CONSUMER.DELETE.{}.{}", info.stream_name, info.name);
            let _ = self.log.runtime.block_on(client.publish_with_reply(
                subject,
                client.new_inbox(),
                Vec::new().into(),
            ));
        }
    }
}
