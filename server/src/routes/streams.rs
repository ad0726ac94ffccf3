//! The routes that send server-sent events. An event's id is its position in the log.

use std::ops::ControlFlow::Continue;
use std::str::FromStr;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use xjob_api::{Chunk, Start};
use xjob_exporters::json;
use xjob_expr::Rule;
use xjob_schemas::{Body, Right, UnitId};
use xjob_store::Position;

use crate::http::{Call, Events, refusal};

const TAIL_BYTES: usize = 16 << 20;

/// The header comes first, as a browser that reconnects sends it with the query that it began with.
fn resumed<T: FromStr>(call: &Call, after: Option<String>) -> Result<Option<T>> {
    let id = call.header("last-event-id").map(|id| String::from_utf8_lossy(id).into()).or(after);
    id.map(|id| {
        id.parse().map_err(|_| refusal(400, "that is not the id of an event which the server gave"))
    })
    .transpose()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Span {
    /// As `Last-Event-ID`.
    after: Option<String>,
    /// With false, it ends with what there is.
    follow: Option<bool>,
}

pub(super) fn events(call: &Call, Span { after, follow }: Span, (): ()) -> Result<Events> {
    let after: Position = resumed(call, after)?.unwrap_or_default();
    Ok(Events::new(move |call, sink| {
        call.service.events(call.job().id, follow != Some(false), |message, position, _| {
            (position > after)
                .then(|| sink.send(position, &json::event(message)))
                .transpose()
                .map(|_| Continue(()))
        })
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Watch {
    /// As `Last-Event-ID`.
    after: Option<String>,
    /// With false, it ends with what there is.
    follow: Option<bool>,
    /// Only this condition's, also those that it would have had. It is added to a job that runs, which takes control of that.
    rule: Option<String>,
}

pub(super) fn firings(
    call: &Call,
    Watch { after, follow, rule: text }: Watch,
    (): (),
) -> Result<Events> {
    let start = resumed(call, after)?.unwrap_or(Start::BEGINNING);
    let rule =
        text.as_deref().map(Rule::from_str).transpose().map_err(|error| refusal(400, error))?;
    if let Some(rule) = &rule {
        ensure!(
            rule.action.is_none() && follow != Some(false),
            refusal(400, "a rule here has no action, and is followed")
        );
        call.job().live_units().next().map(|_| call.require(Right::Control)).transpose()?;
    }
    Ok(Events::new(move |call, sink| {
        let send =
            |notice: xjob_api::Notice| sink.send(notice.resume, &notice.json()).map(Continue);
        if follow != Some(false) {
            return call.service.watch(call.job(), rule.as_ref().zip(text.as_deref()), start, send);
        }
        call.service.events(call.job().id, false, |message, position, _| {
            match (&message.body, start) {
                (_, Start::After(after)) if position <= after => Ok(Continue(())),
                (Body::RuleFired(firing), _) => {
                    let (job, unit, time) = (message.job, message.unit, message.time);
                    send(xjob_api::Notice {
                        job,
                        unit,
                        time,
                        firing: firing.clone(),
                        resume: Start::After(position),
                    })
                }
                _ => Ok(Continue(())),
            }
        })
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Tail {
    /// As `Last-Event-ID`.
    after: Option<String>,
    /// With false, it ends with what there is.
    follow: Option<bool>,
    unit: Option<UnitId>,
    /// Start about this far before the end.
    #[schemars(range(max = 16_777_216))]
    tail_bytes: Option<usize>,
}

pub(super) fn logs(
    call: &Call,
    Tail { after, follow, unit, tail_bytes }: Tail,
    (): (),
) -> Result<Events> {
    let after: Option<Position> = resumed(call, after)?;
    ensure!(tail_bytes <= Some(TAIL_BYTES), refusal(400, "tail_bytes must be at most 16 MiB"));
    ensure!(
        call.job().plan.is_some(),
        "job {} was not submitted, so its output went where `run` had its own",
        call.job().id
    );
    Ok(Events::new(move |call, sink| {
        let (send, mut after) = (|chunk: &Chunk| sink.send(chunk.position, &chunk.json()), after);
        if let (None, Some(bytes)) = (after, tail_bytes) {
            for chunk in call.service.output_tail(call.job(), unit, bytes)? {
                after = send(&chunk).map(|()| Some(chunk.position))?;
            }
        }
        call.service.output(call.job(), unit, follow != Some(false), |chunk| {
            if Some(chunk.position) > after { send(&chunk) } else { Ok(()) }
        })
    }))
}
