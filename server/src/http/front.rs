//! What every request goes through before its route: where it comes from, who it is, and its size.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request};
use percent_encoding::percent_decode_str;
use xjob_api::report;
use xjob_client::is_loopback;

use super::reply::{self, Response, text};
use super::{Call, Route, openapi, refusal};
use crate::caller::{Caller, Proof};
use crate::hub::Hub;
use crate::quota::Hold;

const BODY_BYTES: usize = 2 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
const HEALTH_TIME: Duration = Duration::from_secs(2);
const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) struct Peer {
    pub address: String,
    /// Its hash.
    pub certificate: Option<String>,
}

pub(crate) struct Front {
    pub(super) hub: Arc<Hub>,
    /// Beside those of loopback.
    hosts: Vec<String>,
    scheme: &'static str,
    routes: matchit::Router<Vec<&'static Route>>,
    document: Bytes,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|_| Err(refusal(500, "the server has a fault; its log has more")))
}

fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Front {
    pub(crate) fn new(hub: Arc<Hub>, hosts: Vec<String>, scheme: &'static str) -> Self {
        let (table, mut routes): (&'static [Route], _) =
            (crate::routes::table().leak(), matchit::Router::new());
        for (index, route) in table.iter().enumerate() {
            if table[..index].iter().all(|earlier| earlier.path != route.path) {
                routes
                    .insert(
                        route.path,
                        table.iter().filter(|other| other.path == route.path).collect(),
                    )
                    .expect("paths differ");
            }
        }
        Self { hub, hosts, scheme, routes, document: openapi::document(table).to_string().into() }
    }

    pub(super) async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Response {
        let (began, mut name) = (Instant::now(), "other");
        let mut response = self
            .pass(request, peer, &mut name)
            .await
            .unwrap_or_else(|error| reply::failure(&error));
        for (name, value) in HEADERS {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        self.hub.meters.count(name, response.status().as_u16(), began.elapsed());
        response
    }

    async fn pass(
        &self,
        request: Request<Incoming>,
        peer: &Peer,
        name: &mut &'static str,
    ) -> Result<Response> {
        let (head, body) = request.into_parts();
        self.check_origin(&head)?;
        if let Some(open) = self.open(head.uri.path()) {
            return if head.method == Method::GET {
                open.await
            } else {
                Ok(reply::wrong_method("GET"))
            };
        }
        let found = self
            .routes
            .at(head.uri.path())
            .map_err(|_| refusal(404, "there is no such route; /openapi.json lists them"))?;
        let Some(&route) = found.value.iter().find(|route| route.method == head.method) else {
            return Ok(reply::wrong_method(
                &found
                    .value
                    .iter()
                    .map(|route| route.method.as_str())
                    .collect::<Vec<_>>()
                    .join(", "),
            ));
        };
        *name = route.name;
        let parameters = found.params.iter().map(|(name, value)| {
            (name.into(), percent_decode_str(value).decode_utf8_lossy().into())
        });
        let parameters = parameters.collect();
        let caller = self.authenticate(&head, peer).await?;
        self.hub.quotas.count_request(&caller.name)?;
        if let (Some(job), "status", None) = (found.params.get("job"), route.name, head.uri.query())
            && let Some(status) = crate::routes::quick_status(&self.hub, &caller, job).await?
        {
            return Ok(text("application/json", serde_json::to_vec(&status)?));
        }
        let ticket = self.hub.quotas.hold(Hold::Request, &caller.name)?;
        let (body, listener) = (read(body).await?, Arc::new(()));
        let call =
            Call::new(self.hub.clone(), caller, Arc::downgrade(&listener), head, parameters, body);
        let response = blocking(move || (route.serve(call), ticket).0).await?;
        Ok(response.map(|body| body.map_frame(move |frame| (frame, &listener).0).boxed_unsync()))
    }

    /// What needs no credentials. The page holds no data, and is where users sign in.
    fn open(&self, path: &str) -> Option<impl Future<Output = Result<Response>> + use<>> {
        let (kind, bytes) = match path {
            "/" => ("text/html; charset=utf-8", report::PAGE.into()),
            "/assets/app.css" => ("text/css; charset=utf-8", report::STYLE.into()),
            "/assets/app.js" => ("text/javascript; charset=utf-8", report::SCRIPT.into()),
            "/assets/plotly.js" => ("text/javascript; charset=utf-8", report::PLOTLY.into()),
            "/openapi.json" => ("application/json", self.document.clone()),
            "/healthz" => ("application/json", Bytes::from(r#"{"ok":true}"#)),
            _ => return None,
        };
        let (checked, mut response) =
            ((path == "/healthz").then(|| self.hub.clone()), text(kind, bytes));
        if path == "/assets/plotly.js" {
            response
                .headers_mut()
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=3600"));
        }
        Some(async move {
            if let Some(hub) = checked {
                let synced = tokio::time::timeout(HEALTH_TIME, hub.turns.wait_async()).await;
                ensure!(matches!(synced, Ok(Ok(()))), refusal(503, "the log cannot be read"));
            }
            Ok(response)
        })
    }

    /// A browser sends a client certificate whichever site asks, and a foreign name can be pointed at loopback.
    fn check_origin(&self, head: &Parts) -> Result<()> {
        let host = header(head, "host").unwrap_or_default();
        let name = host
            .parse::<Authority>()
            .map(|host| host.host().trim_matches(['[', ']']).to_lowercase())
            .unwrap_or_default();
        if !is_loopback(&name) && !self.hosts.iter().any(|own| own.eq_ignore_ascii_case(&name)) {
            bail!(refusal(
                421,
                "the server is not known by that name; its administrator can add it to `hosts`"
            ));
        }
        let is_link = head.uri.path() == "/" && header(head, "sec-fetch-mode") == Some("navigate");
        let is_foreign = header(head, "origin")
            .is_some_and(|origin| origin != format!("{}://{host}", self.scheme))
            || header(head, "sec-fetch-site")
                .is_some_and(|site| !["same-origin", "none"].contains(&site) && !is_link);
        if is_foreign { Err(refusal(403, "requests from other sites are refused")) } else { Ok(()) }
    }

    async fn authenticate(&self, head: &Parts, peer: &Peer) -> Result<Caller> {
        let proof = match header(head, "authorization")
            .map(|value| value.split_once(' ').unwrap_or_default())
        {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                Some(self.hub.proof(token.trim()))
            }
            Some(_) => None,
            None => peer.certificate.clone().map(Proof::Credential),
        };
        let proof = proof.ok_or_else(|| {
            refusal(
                401,
                "give a token as `Authorization: Bearer`, or a certificate; see `xjob login`",
            )
        })?;
        if let Some(caller) = self.hub.recognise(&proof) {
            return Ok(caller);
        }
        let (hub, is_unknown) = (self.hub.clone(), matches!(proof, Proof::Credential(_)));
        if is_unknown {
            hub.quotas.count_failure(&peer.address)?;
        }
        blocking(move || {
            // Another server may just have made it; or the job may just have ended.
            if is_unknown { hub.read_directory() } else { hub.sync() }?;
            Ok(hub.identify(&proof)?)
        })
        .await
    }
}

async fn read(body: Incoming) -> Result<Bytes> {
    let too_large = || refusal(413, "the body is over the limit of 2 MiB");
    if body.is_end_stream() {
        return Ok(Bytes::new());
    } else if body.size_hint().lower() > BODY_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIME, Limited::new(body, BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(refusal(400, format!("the body cannot be read: {error}"))),
        Err(_) => Err(refusal(408, "the body did not come within 30 s")),
    }
}
