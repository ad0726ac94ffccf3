//! The dashboard's files, and a job's page as one file that needs no other.

use std::io::Write;
use std::ops::ControlFlow::Continue;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;
use xjob_aggregator::JobState;
use xjob_exporters::{Output, json};
use xjob_schemas::Body;

use crate::{Chunk, Detail, Service};

pub const PAGE: &str = include_str!("../web/index.html");
pub const STYLE: &str = include_str!("../web/app.css");
pub const SCRIPT: &str = include_str!(concat!(env!("OUT_DIR"), "/app.js"));
pub const PLOTLY: &str = include_str!(concat!(env!("OUT_DIR"), "/plotly.js"));

const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:";
const COLUMNS: usize = 1500;
const LOG_BYTES: usize = 256 << 10;
const MOST_FIRINGS: usize = 10_000;

impl Service {
    pub(crate) fn write_report(&self, jobs: &[JobState], path: &Path) -> Result<()> {
        let [job] = jobs else { bail!("a report is of one job, and {} are named", jobs.len()) };
        let (mut file, mut firings) = (Output::create(path)?, Vec::new());
        self.events(job.id, false, |message, _, _| {
            if let (Body::RuleFired(firing), ..MOST_FIRINGS) = (&message.body, firings.len()) {
                firings.push(json::firing(job.id, message.unit, message.time, firing));
            }
            Ok(Continue(()))
        })?;
        let logs = (job.plan.is_some() && !job.trimmed)
            .then(|| self.output_tail(job, None, LOG_BYTES))
            .transpose()?;
        let mut view = self.view(job, Detail::Live { threads: false })?;
        view.units = None;
        let data = json!({
            "job": view, "timeline": self.timeline(job)?, "charts": self.charts(job, COLUMNS, None, None)?,
            "advice": self.advice(job)?, "firings": firings, "logs": logs.iter().flatten().map(Chunk::json).collect::<Vec<_>>(),
        });
        // JSON has this character only in strings, and without it none can end the element.
        let data = data.to_string().replace('<', "\\u003c");
        let parts = [
            (
                r#"<link rel="stylesheet" href="assets/app.css">"#,
                format!(
                    r#"<meta http-equiv="Content-Security-Policy" content="{POLICY}"><style>{STYLE}</style>"#
                ),
            ),
            (
                r#"<script src="assets/plotly.js" defer></script>"#,
                format!("<script>{PLOTLY}</script>"),
            ),
            (
                r#"<script src="assets/app.js" defer></script>"#,
                format!(
                    r#"<script type="application/json" id="report">{data}</script><script>{SCRIPT}</script>"#
                ),
            ),
        ];
        let page = parts
            .iter()
            .fold(PAGE.to_owned(), |page, (tag, content)| page.replacen(tag, content, 1));
        file.write_all(page.as_bytes())?;
        file.finish()
    }
}
