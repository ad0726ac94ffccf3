//! Submits jobs to a server, asks how they stand, and waits for them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Event, Firing, Output, Server, Stream};

const RETRY: Duration = Duration::from_millis(500);
/// How long a server may be away before that is an error.
const PATIENCE: Duration = Duration::from_secs(30);

/// A job to submit. What is not set has the default of `xjob submit`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Submission {
    pub command: Vec<String>,
    pub name: Option<String>,
    pub tags: Vec<String>,
    /// With none, the account's home.
    pub directory: Option<String>,
    /// The job has no other variables but `PATH`, its account's and xjob's.
    pub env: BTreeMap<String, String>,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub time_limit_s: Option<f64>,
    pub retries: Option<u32>,
    pub gpus: Option<u32>,
    /// ClassAd expressions on the node.
    pub require: Option<String>,
    pub rank: Option<String>,
    pub priority: Option<i32>,
    pub hold: bool,
    pub reservation: Option<String>,
    pub nodes: Option<u32>,
    pub ranks: Option<u32>,
    /// Such as `1-100`.
    pub array: Option<String>,
    /// Jobs that must succeed first.
    pub after: Vec<String>,
    pub rules: Vec<String>,
    /// Any other fields of `POST /v1/jobs`, such as `parts`, `mpi` and `service_level`.
    #[serde(flatten)]
    pub rest: BTreeMap<String, Value>,
    /// Submissions with the same key make one job. With none, one is drawn for each call.
    #[serde(skip)]
    pub idempotency_key: Option<String>,
}

impl Submission {
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    Submitted,
    Running,
    Suspended,
    Done,
    Failed,
    Cancelled,
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Status {
    pub id: String,
    pub state: State,
    /// Why it waits or ended badly: a word, and a sentence.
    pub reason: Option<String>,
    pub detail: Option<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Job {
    pub name: String,
    pub owner: String,
    pub tags: Vec<String>,
    #[serde(flatten)]
    pub status: Status,
    /// By name, such as `cpu_s`. What is unknown is `None`.
    pub totals: BTreeMap<String, Option<f64>>,
    /// The other fields of `xjob show --json`.
    #[serde(flatten)]
    pub rest: BTreeMap<String, Value>,
}

/// Repeats what can be repeated while the server is away or busy.
pub(crate) fn patiently<T>(mut work: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let mut began = None;
    loop {
        match work() {
            Err(error)
                if error.may_pass()
                    && began.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
            {
                std::thread::sleep(RETRY)
            }
            outcome => return outcome,
        }
    }
}

/// As one part of a path, or one value of a query.
#[doc(hidden)]
pub fn escaped(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

fn path(job: &str, rest: &str) -> String {
    format!("/v1/jobs/{}{rest}", escaped(job))
}

/// A job is named by its id, the start of one, its name, or `last`.
impl Server {
    /// Returns the job's id once the log has it. It tries for 30 s, and makes one job at most.
    pub fn submit(&self, job: &Submission) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Submitted {
            id: String,
        }
        let drawn =
            || [0, 1].map(|half| format!("{:x}", RandomState::new().hash_one(half))).concat();
        let key = job.idempotency_key.clone().unwrap_or_else(drawn);
        patiently(|| self.json("POST", "/v1/jobs", &[("idempotency-key", &key)], Some(job)))
            .map(|Submitted { id }| id)
    }

    pub fn status(&self, job: &str) -> Result<Status, Error> {
        self.call("GET", &path(job, "/status"), None)
    }

    pub fn job(&self, job: &str) -> Result<Job, Error> {
        self.call("GET", &path(job, ""), None)
    }

    /// The newest first, fetched a page at a time. Filters are such as `("state", "failed")` and `("tag", "ci")`.
    pub fn jobs(
        &self,
        filters: &[(&str, &str)],
    ) -> impl Iterator<Item = Result<Job, Error>> + use<> {
        #[derive(Deserialize)]
        struct Page {
            jobs: Vec<Job>,
            next: Option<String>,
        }
        let query: String = filters
            .iter()
            .map(|(name, value)| format!("{}={}&", escaped(name), escaped(value)))
            .collect();
        let (server, mut next) = (self.clone(), Some(String::new()));
        let pages = std::iter::from_fn(move || {
            Some(
                match server.call::<Page>("GET", &format!("/v1/jobs?{query}{}", next.take()?), None)
                {
                    Ok(page) => {
                        next = page.next.map(|cursor| format!("cursor={}", escaped(&cursor)));
                        page.jobs.into_iter().map(Ok).collect()
                    }
                    Err(error) => vec![Err(error)],
                },
            )
        });
        pages.flatten()
    }

    /// Returns once the job has ended.
    pub fn wait(&self, job: &str) -> Result<Status, Error> {
        let mut status = patiently(|| self.status(job))?;
        while !status.state.has_ended() {
            status = patiently(|| self.call("GET", &path(&status.id, "/wait"), None))?;
        }
        Ok(status)
    }

    pub fn cancel(&self, job: &str) -> Result<(), Error> {
        self.call("POST", &path(job, "/cancel"), None)
    }

    /// No more of it starts, until it is released.
    pub fn hold(&self, job: &str) -> Result<(), Error> {
        self.call("POST", &path(job, "/hold"), None)
    }

    pub fn release(&self, job: &str) -> Result<(), Error> {
        self.call("POST", &path(job, "/release"), None)
    }

    pub fn params(&self, job: &str) -> Result<BTreeMap<String, String>, Error> {
        #[derive(Deserialize)]
        struct Params {
            params: BTreeMap<String, String>,
        }
        self.call("GET", &path(job, "/params"), None).map(|Params { params }| params)
    }

    /// Gives the job's applications a named value. No value takes it away.
    pub fn set_param(&self, job: &str, name: &str, value: Option<&str>) -> Result<(), Error> {
        let body = value.map(|value| serde_json::json!({"value": value}));
        let method = if body.is_some() { "PUT" } else { "DELETE" };
        self.call(method, &path(job, &format!("/params/{}", escaped(name))), body.as_ref())
    }

    /// From the first, or after a [`Stream::position`], until the job ends.
    pub fn events(&self, job: &str, after: Option<&str>) -> Result<Stream<Event>, Error> {
        self.stream(job, "/events", after)
    }

    pub fn firings(&self, job: &str, after: Option<&str>) -> Result<Stream<Firing>, Error> {
        self.stream(job, "/firings", after)
    }

    pub fn logs(&self, job: &str, after: Option<&str>) -> Result<Stream<Output>, Error> {
        self.stream(job, "/logs", after)
    }

    /// By id, since a name may come to mean another job before the stream is resumed.
    fn stream<T>(&self, job: &str, what: &str, after: Option<&str>) -> Result<Stream<T>, Error> {
        Ok(Stream::new(self.clone(), path(&self.status(job)?.id, what), after))
    }
}
