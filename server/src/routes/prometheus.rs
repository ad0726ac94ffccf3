//! `/metrics`. No label holds a job's id or a user's text, so the number of series is bounded.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus::{
    CounterVec, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};
use schemars::SchemaGenerator;
use serde_json::{Value, json};
use xjob_aggregator::State;
use xjob_api::{Catalog, NodeState, NodeView};
use xjob_schemas::{Nanos, Stream};

use crate::http::{Call, NoQuery, Output, Response, text};
use crate::hub::Hub;
use crate::quota::Hold;

/// Past this, nodes count only in the sums.
const MOST_NODES: usize = 1000;
const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What the server counts as it goes.
pub(crate) struct Meters {
    requests: IntCounterVec,
    durations: Histogram,
    pub sent: IntCounter,
    pub failures: IntCounter,
    pub dropped: IntCounter,
}

impl Meters {
    pub(crate) fn new() -> Self {
        let counter = |name, help| IntCounter::new(name, help).expect("the name is valid");
        let requests = Opts::new("xjob_http_requests_total", "Requests that were answered.");
        let durations = HistogramOpts::new(
            "xjob_http_request_duration_seconds",
            "Time until the head of the answer.",
        );
        Self {
            requests: IntCounterVec::new(requests, &["operation", "code"])
                .expect("the names are valid"),
            durations: Histogram::with_opts(
                durations.buckets(vec![0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0]),
            )
            .expect("they rise"),
            sent: counter("xjob_notifications_sent_total", "Notifications that were taken."),
            failures: counter("xjob_notification_failures_total", "Tries to send one that failed."),
            dropped: counter(
                "xjob_notifications_dropped_total",
                "Notifications that were given up, or found their queue full.",
            ),
        }
    }

    pub(crate) fn count(&self, operation: &str, code: u16, took: Duration) {
        self.requests.with_label_values(&[operation, &code.to_string()]).inc();
        self.durations.observe(took.as_secs_f64());
    }
}

/// What is read at each scrape.
struct Sheet(Registry);

impl Sheet {
    /// A name that ends in `_total` is a counter's.
    fn by(
        &self,
        name: &str,
        help: &str,
        label: &[&str],
        rows: impl IntoIterator<Item = (String, f64)>,
    ) -> Result<()> {
        let (opts, rows) = (Opts::new(format!("xjob_{name}"), help), rows.into_iter());
        if name.ends_with("_total") {
            let counters = CounterVec::new(opts, label)?;
            rows.for_each(|(key, value)| {
                counters.with_label_values(&[key][..label.len()]).inc_by(value.max(0.0))
            });
            return Ok(self.0.register(Box::new(counters))?);
        }
        let gauges = GaugeVec::new(opts, label)?;
        rows.for_each(|(key, value)| gauges.with_label_values(&[key][..label.len()]).add(value));
        Ok(self.0.register(Box::new(gauges))?)
    }

    fn one(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.by(name, help, &[], [(String::new(), value)])
    }

    fn of_server(&self, hub: &Hub) -> Result<()> {
        let (cursor, head) = (hub.catalog(Catalog::cursor)?, hub.log.head(Stream::Events)?);
        self.one(
            "catalog_lag_events",
            "Events that the server's catalog had not taken in when it was scraped.",
            head.last.since(cursor.last) as f64,
        )?;
        self.one(
            "open_streams",
            "Streams of server-sent events.",
            hub.quotas.held(Hold::Stream).into(),
        )?;
        if let Ok((_, queue)) = hub.shared() {
            let lag = queue.cursor()?.map_or(0, |cursor| head.last.since(cursor.last));
            self.one(
                "notifier_lag_events",
                "Events that have not been looked at for notifications.",
                lag as f64,
            )?;
            self.one(
                "notifications_pending",
                "Notifications that wait to be sent.",
                queue.len()? as f64,
            )?;
        }
        let Meters { requests, durations, sent, failures, dropped } = &hub.meters;
        self.0
            .register(Box::new(requests.clone()))
            .and(self.0.register(Box::new(durations.clone())))?;
        Ok([sent, failures, dropped]
            .into_iter()
            .try_for_each(|counter| self.0.register(Box::new(counter.clone())))?)
    }

    fn of_jobs(&self, hub: &Hub) -> Result<()> {
        hub.sync()?;
        let tallies = hub.catalog(|catalog| catalog.tallies(Nanos::MIN))?;
        let counts = tallies.iter().map(|tally| (tally.status.clone(), tally.jobs as f64));
        self.by(
            "jobs",
            "Jobs in the log.",
            &["state"],
            counts.chain(State::ALL.map(|state| (state.name(), 0.0))),
        )?;
        self.one(
            "cpu_seconds_total",
            "CPU time of the units that have ended.",
            tallies.iter().map(|tally| tally.costs.cpu_s).sum(),
        )?;
        let lost = tallies.iter().map(|tally| tally.costs.lost_events).sum();
        self.one(
            "dropped_records_total",
            "Kernel records and messages that the supervisors of those units lost.",
            lost,
        )
    }

    fn of_nodes(&self, nodes: &[NodeView]) -> Result<()> {
        let word = |state: NodeState| format!("{state:?}").to_lowercase();
        let none = [
            NodeState::Up,
            NodeState::Draining,
            NodeState::Drained,
            NodeState::Left,
            NodeState::Silent,
        ]
        .map(|state| (word(state), 0.0));
        self.by(
            "nodes",
            "Nodes that have joined.",
            &["state"],
            nodes.iter().map(|node| (word(node.state), 1.0)).chain(none),
        )?;
        let each = |name: &str, help, figure: fn(&NodeView) -> Option<f64>| {
            let rows = nodes
                .iter()
                .take(MOST_NODES)
                .filter_map(|node| Some((node.name.clone(), figure(node)?)));
            self.by(&format!("node_{name}"), help, &["node"], rows)
        };
        each("up", "Whether it takes work.", |node| {
            Some(u8::from(node.state == NodeState::Up).into())
        })?;
        each("cpus", "CPUs that it offers.", |node| Some(node.cpus.into()))?;
        each("used_cpus", "CPUs that are taken.", |node| Some(node.used_cpus.into()))?;
        each("memory_bytes", "Memory that it offers.", |node| Some(node.memory_bytes as f64))?;
        each("used_memory_bytes", "Memory that is taken.", |node| {
            Some(node.used_memory_bytes as f64)
        })?;
        each("load", "Its load over a minute.", |node| node.load)?;
        each("disk_used_ratio", "How full the fullest disk that it watches is.", |node| {
            node.disk_used
        })?;
        each("spool_bytes", "The size of its supervisors' spools.", |node| {
            node.spool_bytes.map(|bytes| bytes as f64)
        })?;
        each("report_age_seconds", "Since the log got its last report.", |node| {
            Some(
                jiff::Timestamp::now()
                    .duration_since(node.heard.as_ref()?.parse().ok()?)
                    .as_secs_f64(),
            )
        })
    }
}

pub(super) struct Exposition(String);

impl Output for Exposition {
    fn respond(self, _: Arc<Call>) -> Result<Response> {
        Ok(text(MEDIA_TYPE, self.0))
    }

    fn describe(_: &mut SchemaGenerator) -> (u16, Option<Value>) {
        (200, Some(json!({"text/plain": {}})))
    }
}

pub(super) fn scrape(call: &Call, _: NoQuery, (): ()) -> Result<Exposition> {
    let (sheet, hub) = (Sheet(Registry::new()), call.hub());
    sheet.of_server(hub)?;
    sheet.of_jobs(hub)?;
    sheet.of_nodes(&hub.trusted.nodes()?)?;
    Ok(Exposition(TextEncoder::new().encode_to_string(&sheet.0.gather())?))
}
