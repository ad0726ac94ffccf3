//! The routes of staged files: uploads, and a job's outputs.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::Result;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::{Method, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use xjob_api::staging::{Download, Outputs, Upload};
use xjob_schemas::Right::Read;

use crate::http::Access::{Job, User};
use crate::http::{Call, Created, Input, Json, NoQuery, Output, Response, Route};
use crate::quota::Hold;

const BINARY: &str = "application/octet-stream";
const FRAME_BYTES: usize = 256 << 10;
/// How many frames wait for a slow reader.
const BACKLOG: usize = 4;

pub(super) fn table() -> Vec<Route> {
    super::routes! {
        POST "/v1/uploads" User => self::upload "Store a file, or the next slice of one, for a spec to stage in as `upload:ID`",
        GET "/v1/jobs/{job}/outputs" Job(Read) => self::list_outputs "The files that it has staged out",
        GET "/v1/jobs/{job}/output" Job(Read) => self::download_output "One of them",
    }
}

fn binary() -> Option<Value> {
    Some(json!({BINARY: {"schema": {"type": "string", "format": "binary"}}}))
}

struct Slice(Vec<u8>);

impl Input for Slice {
    fn read(call: &Call) -> Result<Self> {
        Ok(Self(call.body(BINARY)?.into()))
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        binary()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UploadQuery {
    /// The id that the slice before was given. A slice has at most 2 MiB.
    after: Option<String>,
    executable: Option<bool>,
}

fn upload(call: &Call, query: UploadQuery, Slice(bytes): Slice) -> Result<Created<Upload>> {
    Ok(Created(call.service.upload(&bytes, query.after, query.executable == Some(true))?))
}

fn list_outputs(call: &Call, _: NoQuery, (): ()) -> Result<Json<Outputs>> {
    Ok(Json(call.service.outputs(call.job())?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OutputQuery {
    /// As the list has it.
    path: String,
}

struct Attachment(Download, String);

fn download_output(call: &Call, OutputQuery { path }: OutputQuery, (): ()) -> Result<Attachment> {
    Ok(Attachment(call.service.output_file(call.job(), &path)?, path))
}

struct Frames(mpsc::Sender<Bytes>);

impl Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for Attachment {
    /// If a piece cannot be read, the answer ends short of its length.
    fn respond(self, call: Arc<Call>) -> Result<Response> {
        let (Self(file, path), (sender, receiver)) = (self, mpsc::channel(BACKLOG));
        let (ticket, length) =
            (call.hub().quotas.hold(Hold::Stream, &call.caller().name)?, file.bytes());
        std::thread::Builder::new().name("download".into()).spawn(move || {
            let (_ticket, mut sink) =
                (ticket, BufWriter::with_capacity(FRAME_BYTES, Frames(sender)));
            match file.write(&call.service, &mut sink) {
                Ok(()) => drop(sink.flush()),
                Err(_) => drop(sink.into_parts()),
            }
        })?;
        let frames = futures_util::stream::unfold(receiver, |mut receiver| async {
            Some((Ok(Frame::data(receiver.recv().await?)), receiver))
        });
        let name =
            utf8_percent_encode(path.rsplit('/').next().unwrap_or_default(), NON_ALPHANUMERIC);
        let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
        response.headers_mut().extend([
            (header::CONTENT_TYPE, BINARY.parse()?),
            (header::CONTENT_LENGTH, length.into()),
            (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}").parse()?),
        ]);
        Ok(response)
    }

    fn describe(_: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (200, Some(json!({BINARY: {}})))
    }
}
