//! The routes by which users ask to be notified.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_aggregator::State;
use xjob_api::limits::{check_labels, require};
use xjob_schemas::{DirectoryChange, JobId, Subscription, Webhook};
use xjob_store::secret;

use crate::admit::valid;
use crate::http::{Call, Created, Json, NoQuery, refusal};
use crate::notify::allowed_host;

const MOST_SUBSCRIPTIONS: usize = 100;

/// With none of `states`, `firings` and `nodes`, it is for the ends of jobs and for firings.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSubscription {
    /// Where to POST. With none, mail goes to the user's address.
    webhook: Option<String>,
    /// One that the caller may read. With none, all of the caller's own.
    job: Option<String>,
    /// Only jobs with this tag.
    tag: Option<String>,
    /// When a job enters one of these.
    states: Option<Vec<State>>,
    /// When one of its rules fires.
    firings: Option<bool>,
    /// When a rule on nodes turns true. For administrators.
    nodes: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SubscriptionView {
    id: String,
    /// Null for e-mail.
    webhook_host: Option<String>,
    job: Option<JobId>,
    tag: Option<String>,
    states: Vec<String>,
    firings: bool,
    nodes: bool,
    /// How many notifications wait, and why the first of them was not taken.
    pending: i64,
    error: Option<String>,
    /// What a webhook's requests are signed with. It is shown only when the subscription is made.
    secret: Option<String>,
}

fn view(
    call: &Call,
    subscription: Subscription,
    secret: Option<String>,
) -> Result<SubscriptionView> {
    let Subscription { id, job, tag, states, firings, nodes, webhook, .. } = subscription;
    let (pending, error) = call.hub().shared()?.1.standing(&id)?;
    Ok(SubscriptionView {
        id,
        webhook_host: webhook.map(|webhook| webhook.host),
        job,
        tag,
        states,
        firings,
        nodes,
        pending,
        error,
        secret,
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Subscriptions {
    subscriptions: Vec<SubscriptionView>,
}

pub(super) fn list_subscriptions(call: &Call, _: NoQuery, (): ()) -> Result<Json<Subscriptions>> {
    let directory = call.hub().directory();
    let own = directory
        .subscriptions
        .values()
        .filter(|(subscription, _)| subscription.user == call.caller().name);
    Ok(Json(Subscriptions {
        subscriptions: own
            .map(|(subscription, _)| view(call, subscription.clone(), None))
            .collect::<Result<_>>()?,
    }))
}

pub(super) fn subscribe(
    call: &Call,
    _: NoQuery,
    Json(new): Json<NewSubscription>,
) -> Result<Created<SubscriptionView>> {
    let (hub, caller) = (call.hub(), call.caller());
    hub.shared()?;
    let (mut states, mut firings, nodes) =
        (new.states.unwrap_or_default(), new.firings == Some(true), new.nodes == Some(true));
    if states.is_empty() && !firings && !nodes {
        (states, firings) =
            (vec![State::Done, State::Failed, State::Cancelled], new.firings.is_none());
    }
    ensure!(
        !nodes || caller.user.admin,
        refusal(403, "only an administrator is notified of nodes")
    );
    valid(check_labels(None, new.tag.as_slice()))?;
    let job = call.service.find(new.job.as_slice())?.pop().map(|job| job.id);
    let secret = new
        .webhook
        .as_ref()
        .map(|_| format!("whsec_{}", BASE64_STANDARD.encode(secret::random::<24>())));
    let webhook = match &new.webhook {
        Some(url) => Some(Webhook {
            host: allowed_host(&hub.config, url)?,
            blob: hub.log.put(&(url, &secret))?,
        }),
        None => {
            ensure!(
                hub.config.smtp.is_some(),
                "the server sends no mail; its administrator can set [smtp], or give a webhook"
            );
            ensure!(
                caller.user.email.is_some(),
                "{} has no e-mail address; an administrator sets it with `xjob user set`",
                caller.name
            );
            None
        }
    };
    let states =
        State::ALL.into_iter().filter(|state| states.contains(state)).map(State::name).collect();
    let subscription = Subscription {
        id: secret::random::<6>(),
        user: caller.name.clone(),
        job,
        tag: new.tag,
        states,
        firings,
        nodes,
        webhook,
    };
    hub.change(|directory| {
        let count =
            directory.subscriptions.values().filter(|(other, _)| other.user == caller.name).count();
        valid(require(count < MOST_SUBSCRIPTIONS, "a user can have at most 100 subscriptions"))?;
        Ok(DirectoryChange::Subscribed(subscription.clone()))
    })?;
    view(call, subscription, secret).map(Created)
}

pub(super) fn unsubscribe(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().change(|directory| {
        let id = call.part("subscription");
        let is_own = directory
            .subscriptions
            .get(id)
            .is_some_and(|(subscription, _)| subscription.user == call.caller().name);
        ensure!(
            is_own,
            refusal(404, format!("{} has no subscription with that id", call.caller().name))
        );
        Ok(DirectoryChange::Unsubscribed { id: id.into() })
    })
}
