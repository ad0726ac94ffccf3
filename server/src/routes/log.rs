//! Serves the log's own operations to an `xjob` whose `XJOB_URL` is this server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use schemars::SchemaGenerator;
use serde::Serialize;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};
use xjob_aggregator::SNAPSHOT_VERSION;
use xjob_api::PAGE_JOBS;
use xjob_store::{Call as Operation, Log, Selection};

use crate::http::{Call, Input, NoQuery, Output, Response, refusal, text};
use crate::quota::Hold;

fn content() -> Option<Value> {
    Some(json!({Operation::MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}))
}

impl Input for Operation {
    fn read(call: &Call) -> Result<Self> {
        rmp_serde::from_slice(call.body(Self::MEDIA_TYPE)?)
            .map_err(|error| refusal(400, format!("that is not a call on the log: {error}")))
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        content()
    }
}

pub(super) struct Packed(Vec<u8>);

impl Output for Packed {
    fn respond(self, _: Arc<Call>) -> Result<Response> {
        Ok(text(Operation::MEDIA_TYPE, self.0))
    }

    fn describe(_: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (200, content())
    }
}

fn packed(answer: impl Serialize) -> Result<Packed> {
    Ok(Packed(rmp_serde::to_vec_named(&answer)?))
}

pub(super) fn log(call: &Call, _: NoQuery, operation: Operation) -> Result<Packed> {
    let log = &*call.guard;
    let few = |count| {
        ensure!(
            count <= Operation::MOST_ITEMS,
            refusal(413, "a call can have at most 1,000 items")
        );
        Ok(())
    };
    match operation {
        Operation::Hello => packed((log.user(), log.engine())),
        Operation::Append(records) => {
            few(records.len()).and_then(|()| packed(log.append(&records)?))
        }
        Operation::Claim(record) => packed(log.claim(&record)?),
        Operation::Newest(filters) => {
            few(filters.len()).and_then(|()| packed(log.newest(&filters)?))
        }
        Operation::Read { filter, after, wait_ms } => {
            let _ticket = (wait_ms > 0)
                .then(|| call.hub().quotas.hold(Hold::Wait, &call.caller().name))
                .transpose()?;
            packed(
                log.read(filter, after)?
                    .next(Duration::from_millis(wait_ms).min(Operation::LONGEST_WAIT))?,
            )
        }
        Operation::Head(stream) => packed(log.head(stream)?),
        Operation::PutBlob(id, bytes) => packed(log.put_blob(&id, &bytes)?),
        Operation::GetBlob(id) => packed(log.get_blob(&id)?.map(ByteBuf::from)),
        Operation::Select(SNAPSHOT_VERSION, selection) => {
            let limit = Some(selection.limit.unwrap_or(PAGE_JOBS).min(PAGE_JOBS));
            let (states, position) = log.encoded(Selection { limit, ..selection })?;
            packed((states.into_iter().map(ByteBuf::from).collect::<Vec<_>>(), position))
        }
        Operation::Select(..) => Err(refusal(
            409,
            format!("the server is xjob {}; use that version", env!("CARGO_PKG_VERSION")),
        )),
    }
}
