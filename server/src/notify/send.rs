//! Delivers notifications by webhook and by e-mail. A receiver that is slow holds up only its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use lettre::message::header::ContentType;
use lettre::{SmtpTransport, Transport};
use ring::hmac;
use serde_json::Value;
use ureq::http::Uri;
use xjob_client::is_loopback;
use xjob_node::{now, warn};
use xjob_schemas::{DAY, Nanos, SECOND, Webhook};

use super::TICK;
use super::queue::Letter;
use crate::config::{Config, Security};
use crate::http::refusal;
use crate::hub::{Hub, lock};

const MOST_SENDERS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);
/// The pause after a failure doubles from a second to this.
const LONGEST_PAUSE: Nanos = 900 * SECOND;
const GIVE_UP: Nanos = 3 * DAY;
const URL_BYTES: usize = 2048;

/// The host of a webhook's address, if the administrator allows it. An entry with no port is for the usual one.
pub(crate) fn allowed_host(config: &Config, url: &str) -> Result<String> {
    let uri = url.parse::<Uri>().ok().filter(|uri| {
        url.len() <= URL_BYTES && uri.authority().is_some_and(|host| !host.as_str().contains('@'))
    });
    let uri = uri.ok_or_else(|| {
        refusal(400, "a webhook must be a URL of up to 2,048 bytes, with no user in it")
    })?;
    let (host, scheme) = (uri.host().unwrap_or_default().to_lowercase(), uri.scheme_str());
    ensure!(
        scheme == Some("https") || (scheme == Some("http") && is_loopback(&host)),
        refusal(400, "a webhook must start with https://, or on loopback with http://")
    );
    let usual = if scheme == Some("https") { 443 } else { 80 };
    let place = format!("{host}:{}", uri.port_u16().unwrap_or(usual));
    let allows = |entry: &String| {
        let forms = [entry.to_lowercase(), format!("{}:{usual}", entry.to_lowercase())];
        forms
            .iter()
            .any(|form| form.strip_prefix('*').map_or(*form == place, |end| place.ends_with(end)))
    };
    ensure!(
        config.webhook_hosts.iter().any(allows),
        refusal(403, format!("the administrator has not put {place} in webhook_hosts"))
    );
    Ok(host)
}

/// Signed as the Standard Webhooks specification says.
fn post(hub: &Hub, webhook: &Webhook, letter: &Letter) -> Result<()> {
    let (url, secret): (String, String) = hub.log.get(&webhook.blob)?;
    allowed_host(&hub.config, &url)?;
    let (key, time) = (
        hmac::Key::new(
            hmac::HMAC_SHA256,
            &BASE64_STANDARD.decode(secret.trim_start_matches("whsec_"))?,
        ),
        now() / SECOND,
    );
    let signature = BASE64_STANDARD
        .encode(hmac::sign(&key, format!("{}.{time}.{}", letter.id, letter.body).as_bytes()));
    let settings =
        xjob_client::outside_settings(&webhook.host, true).timeout_global(Some(PATIENCE));
    let request = settings
        .build()
        .new_agent()
        .post(url)
        .header("webhook-id", &letter.id)
        .header("webhook-timestamp", time)
        .header("webhook-signature", format!("v1,{signature}"));
    let status = request.content_type("application/json").send(&letter.body)?.status();
    ensure!(status.is_success(), "HTTP {status}");
    Ok(())
}

/// The subject and the text. No user's text can start a line of either, or an encoded word in the subject.
fn prose(body: &Value) -> (String, String) {
    let word = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
            .replace(char::is_control, " ")
    };
    let (job, firing) = (&body["job"], &body["firing"]);
    let name = format!("job {} ({})", word(&job["id"]), word(&job["name"]));
    let subject = match body["type"].as_str() {
        Some("job.state") => format!("{name}: {}", word(&job["state"])),
        Some("job.firing") => format!("{name}: {}", word(&firing["rule"])),
        _ => format!("node {}: {}", word(&body["node"]), word(&body["detail"])),
    };
    let facts = [
        ("Time", &body["time"]),
        ("Reason", &job["reason"]),
        ("Detail", &job["detail"]),
        ("Exit code", &job["exit_code"]),
        ("Signal", &job["signal"]),
        ("Value", &firing["value"]),
        ("Rule", &body["rule"]),
        ("Page", &job["url"]),
    ];
    let lines: String = facts
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(label, value)| format!("{label}: {}\n", word(value)))
        .collect();
    (format!("[xjob] {}", subject.replace("=?", "= ?")), format!("{subject}\n\n{lines}"))
}

fn mail(config: &Config, address: Option<&str>, letter: &Letter) -> Result<()> {
    let smtp = config.smtp.as_ref().context("the server has no [smtp]")?;
    let (subject, text) = prose(&serde_json::from_str(&letter.body)?);
    let message = lettre::Message::builder()
        .from(smtp.from.parse()?)
        .to(address.context("the user has no e-mail address")?.parse()?);
    let message = message
        .subject(subject)
        .message_id(Some(format!("<{}@xjob>", letter.id)))
        .header(ContentType::TEXT_PLAIN)
        .body(text)?;
    let relay = match smtp.security {
        Security::Starttls => SmtpTransport::starttls_relay(&smtp.host)?,
        Security::Tls => SmtpTransport::relay(&smtp.host)?,
        Security::None => SmtpTransport::builder_dangerous(&smtp.host),
    };
    let relay =
        smtp.port.into_iter().fold(relay.timeout(Some(PATIENCE)), |relay, port| relay.port(port));
    let relay = smtp
        .user
        .clone()
        .zip(smtp.password.clone())
        .into_iter()
        .fold(relay, |relay, login| relay.credentials(login.into()));
    relay.build().send(&message).map(drop).map_err(|error| anyhow!("{error}"))
}

/// Until it has no letter that is due.
fn serve(hub: &Hub, id: &str) -> Result<()> {
    let (_, queue) = hub.shared()?;
    while let Some(letter) = queue.first(id)? {
        let directory = hub.directory();
        let Some((subscription, _)) = directory.subscriptions.get(id) else {
            queue.remove_first(id)?;
            continue;
        };
        let address =
            directory.users.get(&subscription.user).and_then(|user| user.email.as_deref());
        match subscription.webhook.as_ref().map_or_else(
            || mail(&hub.config, address, &letter),
            |webhook| post(hub, webhook, &letter),
        ) {
            Ok(()) => hub.meters.sent.inc(),
            Err(error) if now() - letter.found > GIVE_UP => {
                hub.meters.dropped.inc();
                warn(format_args!(
                    "a notification for {} was given up: {error}",
                    subscription.user
                ));
            }
            Err(error) => {
                hub.meters.failures.inc();
                return queue.put_off_first(
                    id,
                    now() + LONGEST_PAUSE.min(SECOND << letter.tries.min(20)),
                    &error.to_string(),
                );
            }
        }
        queue.remove_first(id)?;
    }
    Ok(())
}

/// Returns only with an error.
pub(super) fn dispatch(hub: &Arc<Hub>) -> Result<()> {
    let (_, queue) = hub.shared()?;
    loop {
        for id in queue.waiting(TICK)? {
            let mut busy = lock(&queue.busy);
            if busy.len() < MOST_SENDERS && !busy.contains(&id) {
                let (hub, own) = (hub.clone(), id.clone());
                std::thread::Builder::new().name("letters".into()).spawn(move || {
                    let _ = serve(&hub, &own).inspect_err(|error| warn(error));
                    hub.shared().iter().for_each(|(_, queue)| _ = lock(&queue.busy).remove(&own));
                })?;
                busy.insert(id);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_goes_only_where_the_administrator_allows() {
        let webhook_hosts =
            ["Hooks.example.org", "*.lab.example", "localhost:8080"].map(String::from).into();
        let config = Config { webhook_hosts, ..Config::default() };
        let is_allowed = |url| allowed_host(&config, url).is_ok();
        for url in [
            "https://hooks.example.org/a?b",
            "https://HOOKS.example.org:443",
            "https://a.b.lab.example/",
            "http://localhost:8080/",
        ] {
            assert!(is_allowed(url), "{url}");
        }
        for url in [
            "http://hooks.example.org/",
            "https://hooks.example.org:8443/",
            "https://hooks.example.org.other.example/",
            "https://hooks.example.org@other.example/",
            "https://other.example/hooks.example.org",
            "https://otherlab.example/",
            "http://localhost/",
            "http://localhost:8081/",
            "hooks.example.org",
        ] {
            assert!(!is_allowed(url), "{url}");
        }
    }
}
