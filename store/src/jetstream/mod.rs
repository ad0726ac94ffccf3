//! The log in NATS JetStream, for many machines. It works with nats-server 2.9.10 and later.
//!
//! Each stream is a JetStream stream, and a position is its sequence number. A claim belongs to the
//! first message of its subject.

mod reader;

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, LastRawMessageErrorKind};
use async_nats::jetstream::{self, context::GetStreamErrorKind};
use async_nats::rustls::{ClientConfig, RootCertStore};
use async_nats::{ConnectOptions, ServerAddr};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use xjob_schemas::{Filter, SHARD, Stream};

use crate::{Claim, Engine, Entry, Error, Head, Log, Position, Reader, Record, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const OFF: &str = "JetStream is off; start nats-server with --jetstream";
/// Servers that are choosing a leader answer late or not at all.
const ELECTION: Duration = Duration::from_secs(15);
const ELECTION_PAUSE: Duration = Duration::from_millis(200);
const READS_IN_FLIGHT: usize = 128;
/// The stream that holds them, each under a subject of its own.
const BLOBS: &str = "blobs";
/// Starts the description of a stream that xjob made, and a random word follows. That tells it
/// from an earlier one better than the time of its creation, on which replicas disagree.
const MARK: &str = "xjob ";
/// On a cluster of servers.
const REPLICAS: usize = 3;

/// The servers in a URL or a comma-separated list of them, and the certificate after any `#ca=`.
#[derive(Clone)]
pub(crate) struct Servers(Vec<ServerAddr>, Option<Arc<RootCertStore>>);

fn authority(text: &str) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    let added = URL_SAFE_NO_PAD.decode(text.trim()).ok().and_then(|der| roots.add(der.into()).ok());
    added.map(|()| roots.into()).ok_or_else(|| "what follows #ca= is damaged".into())
}

impl Servers {
    pub(crate) fn parse(urls: &str) -> Result<Self> {
        let parse = |url: &str| {
            if !url.starts_with("nats://") && !url.starts_with("tls://") {
                return Err("it must start with nats://, tls:// or https://".to_owned());
            }
            let server = url.parse::<ServerAddr>().map_err(|error| error.to_string())?;
            if server.clone().into_inner().has_host() {
                Ok(server)
            } else {
                Err("it names no host".to_owned())
            }
        };
        // The text may hold a password, so the error does not repeat it.
        let (urls, trusted) =
            urls.split_once("#ca=").map_or((urls, None), |(urls, ca)| (urls, Some(ca)));
        let servers: Result<_, String> = urls.split(',').map(str::trim).map(parse).collect();
        servers.and_then(|servers| Ok(Self(servers, trusted.map(authority).transpose()?))).map_err(
            |cause| Error::Setting(format!("XJOB_URL is not the address of a log: {cause}")),
        )
    }

    /// Without credentials.
    pub(crate) fn address(&self) -> String {
        let address = |server: &ServerAddr| format!("{}:{}", server.host(), server.port());
        self.0.iter().map(address).collect::<Vec<_>>().join(",")
    }

    pub(crate) fn is_exposed(&self) -> bool {
        !self.0.iter().any(ServerAddr::tls_required)
            && !self.0.iter().all(|server| xjob_client::is_loopback(server.host()))
    }

    /// The client ignores credentials in a URL, so they are passed on here.
    fn options(&self) -> ConnectOptions {
        let text = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let options = match (self.0[0].username(), self.0[0].password()) {
            (Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(text(user), text(password))
            }
            (Some(token), None) => ConnectOptions::with_token(text(token)),
            _ => ConnectOptions::new(),
        };
        let options = self.1.iter().fold(options, |options, roots| {
            let config = ClientConfig::builder_with_provider(crate::secret::tls_provider())
                .with_safe_default_protocol_versions()
                .expect("ring has them");
            options.tls_client_config(
                config.with_root_certificates(roots.clone()).with_no_client_auth(),
            )
        });
        // For the client's own configuration, which trusts the host's authorities.
        let _ = Arc::unwrap_or_clone(crate::secret::tls_provider()).install_default();
        options.name("xjob").require_tls(self.0.iter().any(ServerAddr::tls_required))
    }

    fn error(&self, cause: impl Display) -> Error {
        Error::Nats { address: self.address(), cause: cause.to_string() }
    }
}

pub struct JetStream {
    servers: Servers,
    context: jetstream::Context,
    /// In the order of [`Stream::ALL`], and then that of the blobs.
    streams: Vec<stream::Stream>,
    runtime: Runtime,
}

impl JetStream {
    /// Connects, and makes the streams that do not exist. Those that do are used as they are.
    pub fn connect(urls: &str) -> Result<Self> {
        Self::connect_to(Servers::parse(urls)?)
    }

    pub(crate) fn connect_to(servers: Servers) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(|error| servers.error(error))?;
        let (context, streams) = runtime.block_on(async {
            let connecting =
                servers.options().connection_timeout(CONNECT_TIMEOUT).connect(&servers.0[..]);
            let client = connecting.await.map_err(|error| servers.error(error))?;
            if !client.server_info().jetstream {
                return Err(servers.error(OFF));
            }
            let context = jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client);
            let (names, began) =
                (Stream::ALL.map(Stream::name).into_iter().chain([BLOBS]), Instant::now());
            loop {
                match try_join_all(names.clone().map(|name| ensure(&context, name))).await {
                    Err(_) if is_clustered(&context) && began.elapsed() < ELECTION => {
                        tokio::time::sleep(ELECTION_PAUSE).await
                    }
                    streams => {
                        return Ok((context, streams.map_err(|error| servers.error(error))?));
                    }
                }
            }
        })?;
        Ok(Self { servers, context, streams, runtime })
    }

    fn stream(&self, stream: Stream) -> &stream::Stream {
        &self.streams[stream as usize]
    }

    fn call<T>(&self, request: impl Future<Output = Result<T, async_nats::Error>>) -> Result<T> {
        self.runtime.block_on(request).map_err(|error| self.servers.error(error))
    }

    fn publish(&self, subject: &str, payload: &[u8], message: PublishMessage) -> Result<()> {
        let message = message.payload(payload.to_vec().into());
        self.call(async {
            Ok(self.context.send_publish(subject.to_owned(), message).await?.await.map(drop)?)
        })
    }

    fn claim_subject(
        &self,
        stream: &stream::Stream,
        subject: &str,
        payload: &[u8],
    ) -> Result<Claim> {
        let holder = || {
            self.call(async { found(stream.get_first_raw_message_by_subject(subject, 1).await) })
        };
        let first = if stream.cached_info().config.num_replicas == 1 {
            let guard = PublishMessage::build().expected_last_subject_sequence(0);
            let Err(error) = self.publish(subject, payload, guard) else { return Ok(Claim::Won) };
            // Refusals and lost acknowledgements differ by version, so the subject says who won.
            holder()?.ok_or(error)?
        } else if let Some(first) = holder()? {
            first
        } else {
            // A 2.9 replica that has refused a write can lose acknowledged ones after its next
            // crash. So there is no guard here: rivals are all stored, and then read who was first.
            self.publish(subject, payload, PublishMessage::build())?;
            holder()?.ok_or(Error::Lagging)?
        };
        Ok(if first.payload == payload { Claim::Won } else { Claim::Lost(first) })
    }

    fn blob(&self, id: &str) -> (&stream::Stream, String) {
        (&self.streams[Stream::ALL.len()], format!("xjob.{BLOBS}.{SHARD}.{id}"))
    }
}

/// Asks the stream's leader: a direct get may be answered by a replica that lags.
async fn last(
    stream: &stream::Stream,
    subject: String,
) -> Result<Option<Entry>, async_nats::Error> {
    found(stream.get_last_raw_message_by_subject(&subject).await)
}

fn found(
    answer: Result<jetstream::message::StreamMessage, stream::RawMessageError>,
) -> Result<Option<Entry>, async_nats::Error> {
    match answer {
        Ok(message) => Ok(Some(Entry {
            position: Position(message.sequence),
            stored: message.time.unix_timestamp_nanos() as i64,
            payload: message.payload.into(),
        })),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn is_clustered(context: &jetstream::Context) -> bool {
    context.client().server_info().cluster.is_some()
}

async fn ensure(
    context: &jetstream::Context,
    token: &str,
) -> Result<stream::Stream, async_nats::Error> {
    let name = format!("XJOB_{}_{SHARD}", token.to_uppercase());
    match context.get_stream(&name).await {
        Err(error) if matches!(error.kind(), GetStreamErrorKind::JetStream(_)) => {}
        found => return Ok(found?),
    }
    let config = stream::Config {
        name: name.clone(),
        description: Some(format!(
            "{MARK}{}",
            context.client().new_inbox().trim_start_matches("_INBOX.")
        )),
        subjects: vec![format!("xjob.{token}.{SHARD}.>")],
        num_replicas: if is_clustered(context) { REPLICAS } else { 1 },
        ..Default::default()
    };
    match context.create_stream(config).await {
        Ok(stream) => Ok(stream),
        // A rival may have made it meanwhile.
        Err(error) => context.get_stream(&name).await.map_err(|_| error.into()),
    }
}

impl Log for JetStream {
    /// Awaits each acknowledgement. With several in flight a later one could be stored and an
    /// earlier one not, and readers would take the earlier one's second try for a repeat.
    fn append(&self, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(Record::check_size)?;
        records.iter().try_for_each(|Record { subject, payload }| {
            self.publish(&subject.to_string(), payload, PublishMessage::build())
        })
    }

    fn claim(&self, record: &Record) -> Result<Claim> {
        record.check_size()?;
        let Record { subject, payload } = record;
        self.claim_subject(self.stream(subject.stream), &subject.to_string(), payload)
    }

    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>> {
        let reads =
            filters.iter().map(|filter| last(self.stream(filter.stream), filter.to_string()));
        self.call(futures_util::stream::iter(reads).buffered(READS_IN_FLIGHT).try_collect())
    }

    fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        let (stream, subject) = self.blob(id);
        self.claim_subject(stream, &subject, bytes).map(drop)
    }

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let (stream, subject) = self.blob(id);
        Ok(self.call(last(stream, subject))?.map(|entry| entry.payload))
    }

    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        Ok(Box::new(reader::Cursor::new(self, filter, after)))
    }

    fn head(&self, stream: Stream) -> Result<Head> {
        let info = self.call(async { Ok(self.stream(stream).get_info().await?) })?;
        let mark = info.config.description.filter(|text| text.starts_with(MARK));
        Ok(Head {
            identity: mark.unwrap_or_else(|| info.created.unix_timestamp_nanos().to_string()),
            last: Position(info.state.last_sequence),
        })
    }

    fn engine(&self) -> Engine {
        Engine { name: "nats-server".into(), version: self.context.client().server_info().version }
    }
}

impl Drop for JetStream {
    /// Lets the requests that delete finished consumers leave.
    fn drop(&mut self) {
        let client = self.context.client();
        let _ = self.runtime.block_on(async {
            tokio::time::timeout(Duration::from_millis(100), client.flush()).await
        });
    }
}
