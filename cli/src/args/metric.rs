//! The flags of `metric`, `rule` and `watch`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use serde::de::DeserializeOwned;
use xjob_api::Start;
use xjob_expr::{Rule, is_metric_name, quantity};
use xjob_schemas::{MetricType, Nanos, Scope, UnitId};

use super::{interval, label};

const TYPES: [&str; 7] = ["bool", "integer", "float", "timestamp", "text", "counter", "histogram"];
const SCOPES: [&str; 3] = ["job", "unit", "process"];

#[derive(Args)]
pub(crate) struct Target {
    /// [default: inside a job that one, else last]
    #[arg(long)]
    pub job: Option<String>,
    /// Only this unit of the job
    #[arg(long)]
    pub unit: Option<UnitId>,
}

#[derive(Subcommand)]
pub(crate) enum MetricCommand {
    /// Give a metric a value; one that is not known is declared
    Set {
        #[arg(value_parser = name)]
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
        /// Add to its value; a new metric becomes a counter
        #[arg(long)]
        add: bool,
        /// Of a new metric [default: as the value looks]
        #[arg(long = "type", value_name = "TYPE", value_parser = one_of::<MetricType>(&TYPES))]
        kind: Option<MetricType>,
        /// Of a new metric [default: process with --pid, else unit]
        #[arg(long, value_parser = one_of::<Scope>(&SCOPES))]
        scope: Option<Scope>,
        /// The process whose value it is
        #[arg(long)]
        pid: Option<u32>,
        #[command(flatten)]
        target: Target,
    },
    /// Print a metric's value, or plot it
    Get {
        #[arg(value_parser = name)]
        name: String,
        /// Draw it over the job's life
        #[arg(long, conflicts_with = "json")]
        plot: bool,
        /// Only this process's
        #[arg(long)]
        pid: Option<u32>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: Target,
    },
    /// List the metrics with their values
    List {
        /// Only this process's
        #[arg(long)]
        pid: Option<u32>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Declare a metric
    Add {
        #[arg(value_parser = name)]
        name: String,
        #[arg(long = "type", value_name = "TYPE", default_value = "float", value_parser = one_of::<MetricType>(&TYPES))]
        kind: MetricType,
        #[arg(long, default_value = "unit", value_parser = one_of::<Scope>(&SCOPES))]
        scope: Scope,
        /// What it means
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        description: String,
        /// Its unit of measure, such as ms
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        measured_in: String,
        /// Store a value only when it has moved by this much
        #[arg(long, value_parser = step, allow_hyphen_values = true)]
        step: Option<f64>,
        #[command(flatten)]
        target: Target,
    },
    /// Take a metric out of the job's state; its samples stay in the log
    Remove {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        target: Target,
    },
    /// Store a metric only when it has moved by this much; 0 stores every value
    Step {
        #[arg(value_parser = name)]
        name: String,
        #[arg(value_parser = step, allow_hyphen_values = true)]
        step: f64,
        #[command(flatten)]
        target: Target,
    },
    /// Change the time between samples, from 10ms to 1h
    Interval {
        #[arg(value_name = "DURATION", value_parser = interval, allow_hyphen_values = true)]
        interval: Nanos,
        #[command(flatten)]
        target: Target,
    },
    /// Keep a metric's latest values for a reader to drain
    Buffer {
        #[arg(value_parser = name)]
        name: String,
        /// How many values it holds
        #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        size: u32,
        /// Switch it off
        #[arg(long, conflicts_with = "size")]
        off: bool,
        /// Whose buffer it is
        #[arg(long, default_value = "default", value_parser = label)]
        reader: String,
        #[command(flatten)]
        target: Target,
    },
    /// Print and remove what a buffer holds, the oldest first
    Drain {
        #[arg(value_parser = name)]
        name: String,
        /// Whose buffer it is
        #[arg(long, default_value = "default", value_parser = label)]
        reader: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Subcommand)]
pub(crate) enum RuleCommand {
    /// Add a rule, and print its id
    #[command(allow_missing_positional = true)]
    Add {
        /// [default: inside a job that one, else last]
        job: Option<String>,
        /// Such as 'loss < 0.01 => cancel'
        #[arg(value_parser = |text: &str| text.parse::<Rule>().map(|_| text.to_owned()))]
        rule: String,
        /// Only to this unit of the job
        #[arg(long)]
        unit: Option<UnitId>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List a job's rules, and how often each has fired
    List {
        /// [default: inside a job that one, else last]
        job: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a rule
    #[command(allow_missing_positional = true)]
    Remove {
        /// [default: inside a job that one, else last]
        job: Option<String>,
        /// Its id, or its text
        rule: String,
        /// Only from this unit of the job
        #[arg(long)]
        unit: Option<UnitId>,
    },
}

#[derive(Args)]
pub(crate) struct WatchArgs {
    /// [default: inside a job that one, else last]
    job: Option<String>,
    /// Such as 'loss < 0.01'; it is added to the job [default: all the job's rules]
    rule: Option<String>,
    /// Stop at the first firing, and fail if the job ends without one
    #[arg(long)]
    pub once: bool,
    /// Resume after the firing that had this position
    #[arg(long, value_name = "POSITION")]
    pub after: Option<Start>,
    /// Leave out what is already over
    #[arg(long, conflicts_with = "after")]
    pub new: bool,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

/// With its text, which has the secrets that the rule itself does not show.
type TypedRule = (Rule, String);

impl WatchArgs {
    /// A lone argument is a rule if it has a comparison in it.
    pub(crate) fn job_and_rule(&self) -> Result<(Option<String>, Option<TypedRule>), String> {
        let (job, text) = match (self.job.clone(), self.rule.clone()) {
            (Some(only), None) if only.contains(['<', '>', '=', '(']) => (None, Some(only)),
            both => both,
        };
        let rule = text.map(|text| {
            text.parse().map(|rule| (rule, text)).map_err(|error| format!("invalid rule: {error}"))
        });
        Ok((job, rule.transpose()?))
    }
}

fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    words: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value(word.into()))
}

fn name(text: &str) -> Result<String, &'static str> {
    is_metric_name(text).then(|| text.into()).ok_or(xjob_expr::NAME_RULE)
}

fn step(text: &str) -> Result<f64, &'static str> {
    quantity::number(text).filter(|&step| step >= 0.0).ok_or("it is not a number from 0 up")
}
