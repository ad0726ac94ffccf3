//! Sets two jobs' figures side by side, and holds the second to budgets.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xjob_expr::quantity;

use crate::JobView;

const ALIASES: [(&str, &str); 3] =
    [("wall", "wall_s"), ("cpu", "cpu_s"), ("memory", "peak_memory_bytes")];

/// What is compared of a job: a part of what `show --json` prints.
#[derive(Deserialize, Serialize, schemars::JsonSchema)]
#[serde(expecting = "the summary of one job")]
pub struct Side {
    pub id: String,
    pub name: String,
    pub state: String,
    #[serde(skip_serializing)]
    totals: serde_json::Map<String, Value>,
    #[serde(default, skip_serializing)]
    metrics: BTreeMap<String, Value>,
}

impl Side {
    pub fn of_job(job: &JobView) -> Result<Self> {
        Ok(serde_json::from_value(serde_json::to_value(job)?)?)
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let mut file = BufReader::new(File::open(path)?);
            if file.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
                file.consume(3);
            }
            serde_json::from_reader(file)
                .context("it is not the UTF-8 JSON that `xjob run --summary` writes")
        };
        read().with_context(|| format!("cannot read {path:?}"))
    }

    /// A histogram gives its mean under its own name, and percentiles as rules name them.
    fn figures(&self) -> Vec<(String, Option<f64>)> {
        let mut figures: Vec<_> =
            self.totals.iter().map(|(name, value)| (name.clone(), value.as_f64())).collect();
        for (name, metric) in &self.metrics {
            figures.push((name.clone(), metric["mean"].as_f64().or(metric["value"].as_f64())));
            figures.extend(
                ["p50", "p90", "p99"].map(|percentile| {
                    (format!("{percentile}({name})"), metric[percentile].as_f64())
                }),
            );
        }
        figures.retain(|(_, value)| value.is_some());
        figures
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Limit {
    AtMost(f64),
    /// A part of the first job's figure, and an amount.
    Rise(f64, f64),
    Fall(f64, f64),
}

/// `FIGURE=+10%`, `FIGURE=-2%`, `FIGURE=+5s` or `FIGURE=2GiB`.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    figure: String,
    text: String,
    limit: Limit,
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, text) = text
            .split_once('=')
            .map(|(name, text)| (name.trim(), text.trim()))
            .ok_or("it is not such as cpu=+10%, memory=2GiB or accuracy=-2%")?;
        let figure =
            ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, figure)| figure);
        let size = text.strip_prefix(['+', '-']).unwrap_or(text);
        let change = if text.starts_with('-') { Limit::Fall } else { Limit::Rise };
        let limit = match size.strip_suffix('%') {
            Some(percent) => quantity::number(percent)
                .map(|percent| change(percent / 100.0, 0.0))
                .ok_or("a percentage such as +10%"),
            None if size == text => quantity::of_metric(figure, size).map(Limit::AtMost),
            None => quantity::of_metric(figure, size).map(|amount| change(0.0, amount)),
        };
        Ok(Self {
            figure: figure.into(),
            text: text.into(),
            limit: limit.map_err(|expected| format!("expected {expected}"))?,
        })
    }
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Figure {
    pub name: String,
    pub first: Option<f64>,
    pub second: Option<f64>,
    pub change_percent: Option<f64>,
    pub budgets: Vec<String>,
    pub over_budget: bool,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Comparison {
    pub first: Side,
    pub second: Side,
    pub ok: bool,
    pub figures: Vec<Figure>,
}

impl Comparison {
    /// A budget on a figure that is unknown is an error, so that it cannot pass unnoticed.
    pub fn new(first: Side, second: Side, budgets: &[Budget]) -> Result<Self> {
        let (before, after) = (first.figures(), second.figures());
        let find = |figures: &[(String, Option<f64>)], name: &str| {
            figures.iter().find(|(other, _)| other == name)?.1
        };
        let names =
            before.iter().chain(after.iter().filter(|(name, _)| find(&before, name).is_none()));
        let figure = |(name, _): &(String, _)| {
            let (first, second) = (find(&before, name), find(&after, name));
            let change = first.zip(second).map(|(first, second)| {
                if first == second { 0.0 } else { (second - first) / first.abs() * 100.0 }
            });
            Figure {
                name: name.clone(),
                first,
                second,
                change_percent: change.filter(|change| change.is_finite()),
                budgets: Vec::new(),
                over_budget: false,
            }
        };
        let mut figures: Vec<_> = names.map(figure).collect();
        for Budget { figure: name, text, limit } in budgets {
            let lacks =
                |side: &Side| format!("job {} has no figure {name:?} to hold to a budget", side.id);
            let figure = figures
                .iter_mut()
                .find(|figure| figure.name == *name)
                .with_context(|| lacks(&second))?;
            let value = figure.second.with_context(|| lacks(&second))?;
            ensure!(figure.first.is_some() || matches!(limit, Limit::AtMost(_)), lacks(&first));
            let base = figure.first.unwrap_or(0.0);
            figure.budgets.push(text.clone());
            figure.over_budget |= match *limit {
                Limit::AtMost(most) => value > most,
                Limit::Rise(part, amount) => value > base + part * base.abs() + amount,
                Limit::Fall(part, amount) => value < base - part * base.abs() - amount,
            };
        }
        // A job that crashed early is within most budgets.
        let broke = !budgets.is_empty() && first.state == "done" && second.state == "failed";
        Ok(Self {
            first,
            second,
            ok: !broke && figures.iter().all(|figure| !figure.over_budget),
            figures,
        })
    }
}
