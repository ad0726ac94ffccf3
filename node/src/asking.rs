//! Takes a request to a unit's supervisor: over its socket on this host, and else through the log.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use xjob_aggregator::{JobState, UnitState};
use xjob_expr::{Action, Rule};
use xjob_schemas::{
    Body, Filter, Message, Reply, Request, Stream, Subject, Topic, UnitId, node_id, socket_name,
};
use xjob_store::{Location, Log, Record};

const PATIENCE: Duration = Duration::from_secs(10);

/// `None` if the supervisor is gone.
pub fn ask_unit(
    location: &Location,
    log: &dyn Log,
    job: &JobState,
    (unit, state): (UnitId, &UnitState),
    request: &Request,
) -> Result<Option<Reply>> {
    let (agent, job) = (job.node_of(unit), job.id);
    if state.spec.node == location.node() && !location.node().is_empty() {
        let reply = crate::ask(&socket_name(job, unit, state.writer), request)?;
        // The log may know of a right that the kernel does not.
        let is_answer =
            reply.as_ref().is_some_and(|reply| *reply != Reply::Refused(crate::IS_ANOTHERS.into()));
        if is_answer || location.is_embedded() {
            return Ok(reply);
        }
    }
    let is_webhook = |text: &str| {
        text.parse().is_ok_and(|rule: Rule| matches!(rule.action, Some(Action::Webhook(_))))
    };
    if matches!(request, Request::AddRule { text } if is_webhook(text)) {
        let here = format!("add this rule on {:?}, where unit {unit} runs", state.spec.node);
        bail!(
            "a webhook's address is kept out of the log, so {}",
            if agent.is_some() { "give this rule to `submit --on`" } else { &here }
        );
    }
    let ends = |payload: &[u8]| {
        Message::decode(payload)
            .is_ok_and(|message| matches!(message.body, Body::UnitEnded(_) | Body::UnitLost(_)))
    };
    let mut reader =
        log.read(Filter::unit(Stream::Events, job, unit), log.head(Stream::Events)?.last)?;
    if log
        .last(Subject { stream: Stream::Events, job, unit, topic: Topic::Unit })?
        .is_some_and(|entry| ends(&entry.payload))
    {
        return Ok(None);
    }
    let (ours, deadline) = (fastrand::u64(..), Instant::now() + PATIENCE);
    let (id, request) = (ours, request.clone());
    let (to, body) = if let Some(node) = agent {
        ((node_id(node), 0), Body::UnitRequested { job, unit, id, request })
    } else {
        ((job, unit), Body::Requested { id, request })
    };
    log.append(&[Record::from(&Message::lone(to.0, to.1, ours, crate::now(), body))])?;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        for entry in reader.next(left)? {
            match Message::decode(&entry.payload).map(|message| message.body) {
                Ok(Body::Answered { id, reply }) if id == ours => return Ok(Some(reply)),
                Ok(Body::UnitEnded(_) | Body::UnitLost(_)) => return Ok(None),
                _ => {}
            }
        }
    }
    bail!(
        "unit {unit} on {:?} does not answer; it will do what was asked if it comes back",
        state.spec.node
    )
}
