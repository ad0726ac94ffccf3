//! The kinds of answer: JSON, server-sent events, files and errors.

use std::convert::Infallible;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::{Bytes, Frame};
use hyper::header::{self, HeaderValue};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use xjob_store::Error;

use super::{Call, refusal};
use crate::quota::{Hold, Ticket};

/// How many pieces wait for a slow reader. Then only the thread that serves that reader waits.
const BACKLOG: usize = 8;
const PIECE_BYTES: u64 = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(crate) trait Output {
    fn respond(self, call: Arc<Call>) -> Result<Response>;

    /// Its status, and OpenAPI's `content`.
    fn describe(schemas: &mut SchemaGenerator) -> (u16, Option<Value>);
}

fn typed(kind: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub(crate) fn text(kind: &'static str, bytes: impl Into<Bytes>) -> Response {
    typed(kind, Full::new(bytes.into()).boxed_unsync())
}

fn with_status(status: u16, mut response: Response) -> Response {
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

/// The service's own errors are about the state of a job, such as that it has ended.
fn status_of(error: &anyhow::Error) -> u16 {
    match error.downcast_ref() {
        Some(&Error::Refused { status, .. }) => status,
        Some(Error::TooLarge(_)) => 413,
        Some(_) => 503,
        None if error.is::<std::io::Error>() => 503,
        None => 409,
    }
}

pub(super) fn failure(error: &anyhow::Error) -> Response {
    let status = status_of(error);
    let mut response = with_status(
        status,
        text("application/json", json!({"error": format!("{error:#}")}).to_string()),
    );
    let advice = match status {
        401 => Some((header::WWW_AUTHENTICATE, "Bearer")),
        429 | 503 => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    response
        .headers_mut()
        .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub(super) fn wrong_method(allowed: &str) -> Response {
    let mut response = failure(&refusal(405, format!("this route takes {allowed}")));
    response.headers_mut().extend(allowed.parse().ok().map(|allowed| (header::ALLOW, allowed)));
    response
}

impl Output for () {
    fn respond(self, _: Arc<Call>) -> Result<Response> {
        Ok(with_status(204, Response::default()))
    }

    fn describe(_: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (204, None)
    }
}

pub(crate) struct Json<T>(pub T);

impl<T: Serialize + JsonSchema> Output for Json<T> {
    fn respond(self, _: Arc<Call>) -> Result<Response> {
        Ok(text("application/json", serde_json::to_vec(&self.0)?))
    }

    fn describe(schemas: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (200, Some(json!({"application/json": {"schema": schemas.subschema_for::<T>()}})))
    }
}

pub(crate) struct Created<T>(pub T);

impl<T: Serialize + JsonSchema> Output for Created<T> {
    fn respond(self, call: Arc<Call>) -> Result<Response> {
        Ok(with_status(201, Json(self.0).respond(call)?))
    }

    fn describe(schemas: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (201, Json::<T>::describe(schemas).1)
    }
}

/// Where the thread that makes a long answer puts it.
pub(crate) struct Sink(mpsc::Sender<Vec<u8>>);

impl Sink {
    fn write(&self, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.0.blocking_send(bytes.into()).ok().context("the caller has gone")
    }

    /// JSON has no line break, so a user's text cannot start a field of its own.
    pub(crate) fn send(&self, id: impl Display, data: &Value) -> Result<()> {
        self.write(format!("id: {id}\ndata: {data}\n\n"))
    }
}

/// `filler` is sent whenever `work` has been quiet for a while.
fn flowing(
    kind: &'static str,
    filler: &'static str,
    work: impl FnOnce(Sink) + Send + 'static,
) -> Result<Response> {
    let (sender, receiver) = mpsc::channel(BACKLOG);
    std::thread::Builder::new().name("stream".into()).spawn(move || work(Sink(sender)))?;
    let pieces = futures_util::stream::unfold(receiver, move |mut receiver| async move {
        let mut pieces = Vec::new();
        let bytes = match tokio::time::timeout(KEEP_ALIVE, receiver.recv_many(&mut pieces, BACKLOG))
            .await
        {
            Ok(0) => return None,
            Ok(_) => pieces.concat().into(),
            Err(_) => Bytes::from(filler),
        };
        Some((Ok(Frame::data(bytes)), receiver))
    });
    Ok(typed(kind, StreamBody::new(pieces).boxed_unsync()))
}

type Producer = Box<dyn FnOnce(&Call, &Sink) -> Result<()> + Send>;

pub(crate) struct Events(Producer);

impl Events {
    pub(crate) fn new(work: impl FnOnce(&Call, &Sink) -> Result<()> + Send + 'static) -> Self {
        Self(Box::new(work))
    }
}

impl Output for Events {
    fn respond(self, call: Arc<Call>) -> Result<Response> {
        let ticket = call.hub().quotas.hold(Hold::Stream, &call.caller().name)?;
        flowing("text/event-stream", ": quiet\n\n", move |sink| {
            let last = match sink.write(":\n\n").and_then(|()| self.0(&call, &sink)) {
                Ok(()) => "event: end\ndata: {}\n\n".into(),
                Err(error) => format!(
                    "event: error\ndata: {}\n\n",
                    json!({"error": format!("{error:#}"), "status": status_of(&error)})
                ),
            };
            drop(ticket);
            let _ = sink.write(last);
        })
    }

    fn describe(_: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (200, Some(json!({"text/event-stream": {}})))
    }
}

pub(crate) struct Download {
    pub file: File,
    /// Of xjob's making, with nothing in it that a header minds.
    pub name: String,
    pub ticket: Ticket,
}

impl Output for Download {
    fn respond(self, _: Arc<Call>) -> Result<Response> {
        let (length, disposition) =
            (self.file.metadata()?.len(), format!("attachment; filename=\"{}\"", self.name));
        let mut response = flowing("application/octet-stream", "", move |sink| {
            let (_ticket, mut piece) = (self.ticket, Vec::new());
            while (&self.file)
                .take(PIECE_BYTES)
                .read_to_end(&mut piece)
                .is_ok_and(|bytes| bytes > 0)
                && sink.write(std::mem::take(&mut piece)).is_ok()
            {}
        })?;
        response.headers_mut().extend([
            (header::CONTENT_LENGTH, length.into()),
            (header::CONTENT_DISPOSITION, disposition.parse()?),
        ]);
        Ok(response)
    }

    fn describe(_: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (200, Some(json!({"application/octet-stream": {}})))
    }
}
