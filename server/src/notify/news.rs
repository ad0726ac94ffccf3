//! Follows the log for what users have subscribed to.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use xjob_aggregator::{Directory, JobState, State};
use xjob_api::StatusView;
use xjob_exporters::json;
use xjob_node::replay;
use xjob_schemas::{Body, Filter, JobId, Message, Nanos, Stream, Subscription, Topic};
use xjob_store::{Entry, Head, Position, secret};

use super::TICK;
use super::queue::Letter;
use crate::caller::{Caller, Proof};
use crate::hub::Hub;

enum News<'a> {
    State(&'a JobState, State),
    Firing(&'a JobState),
    Node,
}

/// Rights count as they are when the notification is found.
fn is_wanted(directory: &Directory, subscription: &Subscription, news: &News) -> bool {
    let Some(caller) = Caller::of(directory, &subscription.user, Proof::Credential(String::new()))
    else {
        return false;
    };
    let job = match *news {
        News::Node => return subscription.nodes && caller.user.admin,
        News::State(job, state) if subscription.states.contains(&state.name()) => job,
        News::Firing(job) if subscription.firings => job,
        _ => return false,
    };
    let has_tag = |tag| job.spec.as_ref().is_some_and(|spec| spec.tags.contains(tag));
    subscription.tag.as_ref().is_none_or(has_tag)
        && subscription.job.map_or(job.owner.as_ref() == Some(&caller.name), |id| {
            id == job.id && caller.right_to(job).is_some()
        })
}

fn state(job: &JobState, time: Nanos) -> Option<State> {
    job.spec.as_ref().map(|_| job.status(time).state)
}

fn describe(directory: &Directory, job: &JobState) -> Value {
    let (mut view, spec) = (json!(StatusView::new(job)), job.spec.clone().unwrap_or_default());
    let site = directory.site.as_ref().and_then(|(url, _)| url.split('#').next());
    (view["name"], view["owner"], view["tags"]) =
        (spec.name.into(), job.owner.clone().into(), spec.tags.into());
    view["url"] = site.map(|site| format!("{site}/#/jobs/{}", job.id)).into();
    view
}

struct Reporter<'a> {
    hub: &'a Hub,
    cursor: Head,
    /// Those that have not ended.
    jobs: HashMap<JobId, JobState>,
    letters: Vec<Letter>,
}

impl Reporter<'_> {
    fn tell(&mut self, entry: &Entry, news: &News, body: impl Fn(&Directory) -> Value) {
        let directory = self.hub.directory();
        for (subscription, since) in directory.subscriptions.values() {
            if *since <= entry.stored && is_wanted(&directory, subscription, news) {
                let id = secret::hash(
                    format!("{} {} {}", self.cursor.identity, entry.position, subscription.id)
                        .as_bytes(),
                );
                let (subscription, body) = (subscription.id.clone(), body(&directory).to_string());
                self.letters.push(Letter {
                    subscription,
                    id: format!("msg_{}", &id[..24]),
                    body,
                    found: xjob_node::now(),
                    tries: 0,
                });
            }
        }
    }

    fn take_in(&mut self, message: &Message, entry: &Entry) -> Result<()> {
        let time = json::time(message.time);
        match &message.body {
            Body::DirectoryChanged(_) => return Ok(self.hub.read_directory()?),
            Body::NodeAlerted { node, rule, detail } => {
                self.tell(entry, &News::Node, |_| json!({"type": "node.alert", "time": time, "node": node, "rule": rule, "detail": detail}));
                return Ok(());
            }
            _ if message.is_of_cluster() || message.is_of_retention() => return Ok(()),
            _ => {}
        }
        let mut job = match self.jobs.remove(&message.job) {
            Some(job) => job,
            None if matches!(message.body, Body::JobSubmitted(_)) => JobState::new(message.job),
            None => replay::job_until(&*self.hub.log, message.job, self.cursor.last)?,
        };
        let before = state(&job, entry.stored);
        let is_new = job.apply(message, entry.stored);
        job.compact();
        if let (true, Body::RuleFired(firing)) = (is_new, &message.body) {
            let firing = json::firing(job.id, message.unit, message.time, firing);
            self.tell(entry, &News::Firing(&job), |directory| json!({"type": "job.firing", "time": time, "job": describe(directory, &job), "firing": firing}));
        } else if let Some(after) = state(&job, entry.stored).filter(|&after| Some(after) != before)
        {
            let body = |directory: &_| json!({"type": "job.state", "time": time, "job": describe(directory, &job), "previous_state": before});
            self.tell(entry, &News::State(&job, after), body);
        }
        if !job.status(entry.stored).has_ended() {
            self.jobs.insert(job.id, job);
        }
        Ok(())
    }
}

/// A server that has never run notifies of nothing that came before it.
pub(super) fn begin(hub: &Hub) -> Result<()> {
    let (_, queue) = hub.shared()?;
    if queue.cursor()?.is_none() {
        queue.add(&[], &hub.log.head(Stream::Events)?)?;
    }
    Ok(())
}

/// Returns when no one is subscribed.
pub(super) fn follow(hub: &Arc<Hub>) -> Result<()> {
    let ((_, queue), head) = (hub.shared()?, hub.log.head(Stream::Events)?);
    // After the head, so that a subscription which is not seen here comes after it.
    hub.read_directory()?;
    let cursor = match queue.cursor()? {
        Some(cursor) if hub.log.still_has(&cursor, &head)? => Some(cursor),
        _ => None,
    };
    if hub.directory().subscriptions.is_empty() {
        return (cursor.as_ref() != Some(&head))
            .then(|| queue.add(&[], &head))
            .transpose()
            .map(drop);
    }
    let restored = Filter::job(Stream::Events, JobId::UPKEEP).about(Topic::Restored);
    let start = hub.log.newest(&[restored])?.remove(0).map_or(Position::START, |it| it.position);
    let cursor = cursor.unwrap_or(head.at(start));
    let mut reader = hub.log.read(Filter::stream(Stream::Events), cursor.last)?;
    let mut reporter = Reporter { hub, cursor, jobs: HashMap::new(), letters: Vec::new() };
    while !hub.directory().subscriptions.is_empty() {
        let entries = reader.next(5 * TICK)?;
        for entry in &entries {
            Message::decode(&entry.payload)
                .iter()
                .try_for_each(|message| reporter.take_in(message, entry))?;
            reporter.cursor.pass(entry);
        }
        if !entries.is_empty() {
            hub.meters
                .dropped
                .inc_by(queue.add(&std::mem::take(&mut reporter.letters), &reporter.cursor)?);
        } else if hub.log.head(Stream::Events)?.identity != reporter.cursor.identity {
            break;
        }
    }
    Ok(())
}
