//! The route that queues a job.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_aggregator::watch::MOST_RULES;
use xjob_api::limits::{self, nanos, require};
use xjob_api::{Ingredients, new_job_id, output_share};
use xjob_expr::Rule;
use xjob_node::{command_text, program_name};
use xjob_schemas::{
    After, Bytes, Demand, Environment, Indices, JobId, JobSubmitted, Launcher, Manner, Mpi,
    Otherwise, Part, Recipe, SECOND, ServiceLevel, Tracker, Wants, When,
};
use xjob_store::secret::SiteKey;

use crate::admit::valid;
use crate::http::{Call, Created, Json, NoQuery, refusal};
use crate::hub::lock;

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const UMASK: u32 = 0o022;
const LOG_BYTES: u64 = 64 << 20;
const KEY_BYTES: usize = 255;

/// What is left out or null has the default of `xjob submit`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Submission {
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    command: Vec<String>,
    name: Option<String>,
    tags: Option<Vec<String>>,
    /// A whole path; the account's home by default.
    directory: Option<String>,
    /// The job has no other variables but `PATH`, its account's and xjob's.
    env: Option<BTreeMap<String, String>>,
    cpus: Option<u32>,
    memory_bytes: Option<i64>,
    time_limit_s: Option<f64>,
    retries: Option<u32>,
    gpus: Option<u32>,
    resources: Option<BTreeMap<String, u32>>,
    /// ClassAd expressions on the node.
    require: Option<String>,
    rank: Option<String>,
    /// Files; nodes that hold them are preferred.
    inputs: Option<Vec<String>>,
    priority: Option<i32>,
    hold: Option<bool>,
    reservation: Option<String>,
    service_level: Option<Level>,
    nodes: Option<u32>,
    ranks: Option<u32>,
    /// They start together. What one leaves out is the job's.
    parts: Option<Vec<PartForm>>,
    keep_going: Option<bool>,
    mpi: Option<Mpi>,
    launcher: Option<Vec<String>>,
    /// Such as `1-100`.
    array: Option<String>,
    /// One task for each, which gets it in `XJOB_LINE` and for any argument `{}`.
    lines: Option<Vec<String>>,
    concurrency: Option<u32>,
    /// Jobs that must succeed first.
    after: Option<Vec<String>>,
    after_failure: Option<Vec<String>>,
    after_any: Option<Vec<String>>,
    rules: Option<Vec<String>>,
    /// Regular expressions whose named groups are metrics, matched in the output or in `pattern_file`.
    patterns: Option<Vec<String>>,
    pattern_file: Option<String>,
    interval_s: Option<f64>,
    log_limit_bytes: Option<u64>,
    kill_leftovers: Option<bool>,
    tracker: Option<Tracker>,
    process_counters: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PartForm {
    command: Option<Vec<String>>,
    nodes: Option<u32>,
    ranks: Option<u32>,
    cpus: Option<u32>,
    memory_bytes: Option<i64>,
    gpus: Option<u32>,
    resources: Option<BTreeMap<String, u32>>,
    require: Option<String>,
    rank: Option<String>,
    inputs: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Level {
    condition: String,
    otherwise: Option<Otherwise>,
    patience_s: Option<f64>,
    /// A name such as `USR1`, or a number as text.
    signal: Option<String>,
    grace_s: Option<f64>,
    cool_down_s: Option<f64>,
}

impl From<Level> for ServiceLevel {
    fn from(level: Level) -> Self {
        let usual = limits::service_level(level.condition);
        Self {
            otherwise: level.otherwise.unwrap_or(usual.otherwise),
            patience: level.patience_s.map_or(usual.patience, nanos),
            signal: level.signal.map_or(usual.signal, |name| xjob_expr::signal(&name).unwrap_or(0)),
            grace: level.grace_s.map_or(usual.grace, nanos),
            cool_down: level.cool_down_s.map_or(usual.cool_down, nanos),
            ..usual
        }
    }
}

impl Submission {
    /// All but its command.
    fn part(&self, own: &PartForm) -> Result<Part> {
        let (nodes, ranks) = if own.nodes.or(own.ranks).is_some() {
            (own.nodes, own.ranks)
        } else {
            (self.nodes, self.ranks)
        };
        let demand = Demand {
            cpus: own.cpus.or(self.cpus).unwrap_or(1),
            memory_bytes: own.memory_bytes.or(self.memory_bytes),
            time_limit: self.time_limit_s.map(nanos),
            retries: self.retries.unwrap_or(0),
        };
        let wants = Wants {
            gpus: own.gpus.or(self.gpus).unwrap_or(0),
            resources: limits::lower_case(
                own.resources.clone().or(self.resources.clone()).unwrap_or_default(),
            ),
            require: own.require.clone().or(self.require.clone()),
            rank: own.rank.clone().or(self.rank.clone()),
            inputs: own
                .inputs
                .as_ref()
                .or(self.inputs.as_ref())
                .into_iter()
                .flatten()
                .map(|path| limits::input_path(path))
                .collect(),
            ..Wants::default()
        };
        Ok(Part {
            demand,
            wants,
            ..limits::spread(nodes, ranks).map_err(|cause| refusal(400, cause))?
        })
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Submitted {
    id: JobId,
}

fn bytes(text: String) -> Result<Bytes> {
    valid(require(!text.contains('\0'), "no argument, path or variable can hold a NUL"))?;
    Ok(Bytes(text.into()))
}

pub(super) fn environment(mut variables: BTreeMap<String, String>) -> Result<Environment> {
    valid(require(
        variables.keys().all(|name| !name.is_empty() && !name.contains('=')),
        "a variable's name cannot be empty or hold =",
    ))?;
    variables.entry("PATH".into()).or_insert_with(|| PATH.into());
    variables.into_iter().map(|(name, value)| Ok((bytes(name)?, bytes(value)?))).collect()
}

/// Puts the command and its folder in both.
pub(super) fn place(
    command: Vec<String>,
    directory: Option<String>,
    part: &mut Part,
    recipe: &mut Recipe,
) -> Result<()> {
    valid(require(!command.is_empty(), "it has no command"))?;
    part.command = command_text(&command.iter().map(OsString::from).collect::<Vec<_>>());
    recipe.command = command.into_iter().map(bytes).collect::<Result<_>>()?;
    if let Some(directory) = directory {
        valid(require(directory.starts_with('/'), "directory must be a whole path"))?;
        (part.directory, recipe.directory) = (directory.clone(), bytes(directory)?);
    }
    Ok(())
}

/// How it is to be watched.
fn watching(job: &mut Submission) -> Result<Recipe> {
    let (rules, patterns) =
        (job.rules.take().unwrap_or_default(), job.patterns.take().unwrap_or_default());
    let interval = job.interval_s.map_or(SECOND, nanos);
    valid(require(limits::INTERVAL.contains(&interval), "interval_s must be from 0.01 to 3,600"))?;
    valid(require(
        rules.len() <= MOST_RULES && patterns.len() <= MOST_RULES,
        &format!("a job can have at most {MOST_RULES} rules, and as many patterns"),
    ))?;
    valid(
        rules
            .iter()
            .try_for_each(|rule| rule.parse::<Rule>().map(drop).map_err(|error| error.to_string())),
    )?;
    valid(patterns.iter().try_for_each(|text| limits::pattern(text).map(drop)))?;
    Ok(Recipe {
        umask: UMASK,
        interval,
        kill_leftovers: job.kill_leftovers == Some(true),
        tracker: job.tracker.unwrap_or_default(),
        process_counters: job.process_counters == Some(true),
        rules,
        patterns,
        pattern_file: job.pattern_file.take().map(bytes).transpose()?,
        ..Recipe::default()
    })
}

fn own_reservation(call: &Call, name: &str) -> Result<JobId> {
    let view = super::scheduling::named(call, name)?;
    call.service.usable(&view)
}

fn id(call: &Call) -> Result<JobId> {
    let Some(key) = call.header("idempotency-key") else { return Ok(new_job_id()) };
    valid(require(
        (1..=KEY_BYTES).contains(&key.len()),
        "an idempotency key must have 1 to 255 bytes",
    ))?;
    // With no server there is no other user to hide it from.
    Ok(call.hub().key().unwrap_or_else(|| SiteKey::new("")).keyed_job(&call.caller().name, key))
}

pub(super) fn submit(
    call: &Call,
    _: NoQuery,
    Json(mut job): Json<Submission>,
) -> Result<Created<Submitted>> {
    let is_parallel = job.nodes.or(job.ranks).is_some()
        || job.parts.as_ref().is_some_and(|parts| !parts.is_empty())
        || job.mpi.is_some();
    let shapes = [is_parallel, job.array.is_some(), job.lines.is_some()];
    valid(require(
        shapes.into_iter().filter(|&given| given).count() < 2,
        "array, lines, and the fields of a parallel job exclude each other",
    ))?;
    valid(require(job.lines.as_ref().is_none_or(|lines| !lines.is_empty()), "lines is empty"))?;
    let (id, mut recipe) = (id(call)?, watching(&mut job)?);
    let array = job
        .array
        .as_deref()
        .map(limits::array)
        .transpose()
        .map_err(|cause| refusal(400, format!("array: {cause}")))?;
    let (array, concurrency) = array.unzip();
    recipe.array =
        array.or(job.lines.as_ref().map(|lines| Indices(vec![(1, lines.len() as u32, 1)])));
    valid(require(job.launcher.is_none() || job.mpi.is_some(), "launcher needs mpi"))?;
    let launcher = job.launcher.take().into_iter().flatten().map(bytes).collect::<Result<_>>()?;
    recipe.launcher = job.mpi.map(|mpi| Launcher { mpi, command: launcher });
    let forms = job
        .parts
        .take()
        .filter(|parts| !parts.is_empty())
        .unwrap_or_else(|| vec![PartForm::default()]);
    valid(require(forms.len() <= limits::MOST_PARTS, "a job can have at most 16 parts"))?;
    let mut parts = forms.iter().map(|form| job.part(form)).collect::<Result<Vec<_>>>()?;
    if let Some(array) = &recipe.array {
        (parts[0].count, parts[0].one_per_node) = (array.count() as u32, false);
    }
    recipe.output_bytes = output_share(job.log_limit_bytes.unwrap_or(LOG_BYTES), &parts);
    let (mut each, environment) = (Vec::new(), environment(job.env.unwrap_or_default())?);
    for (part, form) in parts.iter_mut().zip(forms) {
        let mut recipe = recipe.clone();
        place(
            form.command.unwrap_or_else(|| job.command.clone()),
            job.directory.clone(),
            part,
            &mut recipe,
        )?;
        each.push(Ingredients { recipe, environment: environment.clone(), lines: Vec::new() });
    }
    let manner = Manner {
        priority: job.priority.unwrap_or(0),
        held: job.hold == Some(true),
        reservation: job.reservation.map(|name| own_reservation(call, &name)).transpose()?,
        interactive: false,
        keep_going: job.keep_going == Some(true),
        level: job.service_level.map(ServiceLevel::from),
        expected_wait: None,
    };
    let main = parts.remove(0);
    let mut spec = JobSubmitted {
        name: job.name.unwrap_or_else(|| program_name(&main.command)),
        tags: job.tags.unwrap_or_default(),
        array: recipe.array.clone(),
        concurrency: job.concurrency.or(concurrency.flatten()),
        main,
        parts,
        manner,
        ..JobSubmitted::default()
    };
    for (names, when) in
        [(job.after, When::Success), (job.after_failure, When::Failure), (job.after_any, When::Any)]
    {
        let names = names.unwrap_or_default();
        ensure!(
            names.len() <= limits::MOST_AFTER,
            refusal(400, "a job can come after at most 10,000 others")
        );
        spec.after
            .extend(call.service.find(&names)?.into_iter().map(|job| After { job: job.id, when }));
    }
    valid(limits::check_submission(&spec))?;
    let mut first = each.remove(0);
    first.lines = job.lines.into_iter().flatten().map(bytes).collect::<Result<_>>()?;
    for (part, ingredients) in spec.parts.iter_mut().zip(each) {
        part.recipe = call.service.store(ingredients)?;
    }
    lock(&call.guard.new_jobs).push(id);
    call.service.submit(id, spec, first)?;
    Ok(Created(Submitted { id }))
}
