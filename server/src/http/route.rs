//! A route is a function from typed input to typed output. Its types also make the OpenAPI document.

use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Result, bail, ensure};
use hyper::Method;
use hyper::body::Bytes;
use hyper::http::request::Parts;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use xjob_aggregator::JobState;
use xjob_api::Service;
use xjob_schemas::Right;

use super::{Json, Output, Response};
use crate::caller::Caller;
use crate::guard::{Guard, require};
use crate::hub::Hub;

pub(crate) fn refusal(status: u16, cause: impl ToString) -> anyhow::Error {
    xjob_store::Error::refused(status, cause).into()
}

/// Who may call a route. It is checked before the input is looked at.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    User,
    /// A user, and not a job's token.
    Person,
    /// The user that the path names, or an administrator.
    Oneself,
    Admin,
    /// Whoever has this right to the job that the path names.
    Job(Right),
    /// Its owner in person, or an administrator.
    Sharer,
}

/// One request of one caller.
pub(crate) struct Call {
    pub guard: Arc<Guard>,
    pub service: Service,
    head: Parts,
    parameters: Vec<(String, String)>,
    body: Bytes,
    job: OnceLock<JobState>,
}

impl Call {
    pub(super) fn new(
        hub: Arc<Hub>,
        caller: Caller,
        listener: Weak<()>,
        head: Parts,
        parameters: Vec<(String, String)>,
        body: Bytes,
    ) -> Self {
        let (location, guard) = (hub.location.clone(), Arc::new(Guard::new(hub, caller, listener)));
        let service = Service::with(guard.clone(), Some(guard.clone()), location);
        Self { guard, service, head, parameters, body, job: OnceLock::new() }
    }

    pub(crate) fn hub(&self) -> &Hub {
        &self.guard.hub
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.guard.caller
    }

    /// A part of the path.
    pub(crate) fn part(&self, name: &str) -> &str {
        &self.parameters.iter().find(|(other, _)| other == name).expect("the route's path has it").1
    }

    pub(crate) fn header(&self, name: &str) -> Option<&[u8]> {
        self.head.headers.get(name).map(|value| value.as_bytes())
    }

    /// The one that the path names.
    pub(crate) fn job(&self) -> &JobState {
        self.job.get().expect("the route's access is to a job")
    }

    pub(crate) fn require(&self, right: Right) -> Result<()> {
        Ok(require(self.caller(), self.job().id, Some(self.job()), right)?)
    }

    /// The body, if it has this media type.
    pub(crate) fn body(&self, kind: &str) -> Result<&[u8]> {
        let given =
            self.header("content-type").and_then(|value| value.split(|&byte| byte == b';').next());
        let is_right =
            given.is_some_and(|given| given.trim_ascii().eq_ignore_ascii_case(kind.as_bytes()));
        ensure!(is_right, refusal(415, format!("the body must have Content-Type: {kind}")));
        Ok(&self.body)
    }

    fn admit(&self, access: Access) -> Result<()> {
        let caller = self.caller();
        let right = match access {
            Access::Job(right) => Some(right),
            Access::Sharer => Some(if caller.user.admin { Right::Control } else { Right::Own }),
            _ => None,
        };
        if let Some(right) = right {
            let _ = self.job.set(self.service.find(&[self.part("job").into()])?.remove(0));
            self.require(right)?;
        }
        match access {
            Access::User | Access::Job(_) => Ok(()),
            _ if caller.is_job() => bail!(refusal(403, "a job's token cannot do that")),
            Access::Person | Access::Sharer => Ok(()),
            Access::Oneself if self.part("user") == caller.name => Ok(()),
            _ if caller.user.admin => Ok(()),
            _ => bail!(refusal(403, "only an administrator may do that")),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoQuery {}

pub(crate) trait Input: Sized {
    fn read(call: &Call) -> Result<Self>;

    /// As OpenAPI's `content`.
    fn describe(schemas: &mut SchemaGenerator) -> Option<Value>;
}

impl Input for () {
    fn read(_: &Call) -> Result<()> {
        Ok(())
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        None
    }
}

impl<T: DeserializeOwned + JsonSchema> Input for Json<T> {
    fn read(call: &Call) -> Result<Self> {
        let body = call.body("application/json")?;
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        // Or a list would be read as the fields in order.
        ensure!(
            body.trim_ascii_start().starts_with(b"{"),
            refusal(400, "the body must be a JSON object, in UTF-8")
        );
        let mut reader = serde_json::Deserializer::from_slice(body);
        let value =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| error.to_string());
        let value = value.and_then(|value| {
            reader.end().map(|()| Json(value)).map_err(|error| error.to_string())
        });
        value.map_err(|cause| refusal(400, format!("the body cannot be used: {cause}")))
    }

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({"application/json": {"schema": schemas.subschema_for::<T>()}}))
    }
}

type Handler = Box<dyn Fn(Arc<Call>) -> Result<Response> + Send + Sync>;

pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    pub name: &'static str,
    pub summary: &'static str,
    pub(super) query: fn(&mut SchemaGenerator) -> Schema,
    pub(super) input: fn(&mut SchemaGenerator) -> Option<Value>,
    pub(super) output: fn(&mut SchemaGenerator) -> (u16, Option<Value>),
    handler: Handler,
}

impl Route {
    pub(crate) fn new<
        Q: DeserializeOwned + JsonSchema + 'static,
        I: Input + 'static,
        O: Output + 'static,
    >(
        (method, path, access): (Method, &'static str, Access),
        (name, summary): (&'static str, &'static str),
        work: fn(&Call, Q, I) -> Result<O>,
    ) -> Self {
        let handler = move |call: Arc<Call>| {
            let query = serde_html_form::Deserializer::from_bytes(
                call.head.uri.query().unwrap_or_default().as_bytes(),
            );
            let query = serde_path_to_error::deserialize(query)
                .map_err(|error| refusal(400, format!("the query cannot be used: {error}")))?;
            work(&call, query, I::read(&call)?)?.respond(call)
        };
        Self {
            method,
            path,
            access,
            name,
            summary,
            query: Q::json_schema,
            input: I::describe,
            output: O::describe,
            handler: Box::new(handler),
        }
    }

    pub(super) fn serve(&self, call: Call) -> Result<Response> {
        call.admit(self.access)?;
        (self.handler)(call.into())
    }
}
