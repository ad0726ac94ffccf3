//! What a job may ask for. The command line holds its flags to these, and a server all that it is sent.

use std::ops::RangeInclusive;

use regex_lite::Regex;
use xjob_aggregator::watch::is_built_in;
use xjob_expr::is_metric_name;
use xjob_schemas::{Demand, Indices, JobSubmitted, MILLISECOND, Nanos, Part, SECOND, Update};

pub const MOST_TASKS: u64 = 1_000_000;
/// Of a job's units that start together.
pub const MOST_NODES: u32 = 1000;
pub const MOST_CPUS: u32 = 1_000_000;
pub const MOST_RETRIES: u32 = 1000;
pub const MOST_AFTER: usize = 10_000;
pub const MEMORY: RangeInclusive<i64> = 1 << 20..=1 << 50;
pub const TIME: RangeInclusive<Nanos> = MILLISECOND..=10 * 365 * 86_400 * SECOND;
pub const INTERVAL: RangeInclusive<Nanos> = 10 * MILLISECOND..=3600 * SECOND;
pub const LABEL_BYTES: usize = 255;
const MOST_TAGS: usize = 64;
const MOST_RANGES: usize = 1000;
/// Of a command and its folder, as events show them.
const SHOWN_BYTES: usize = 64 << 10;

/// The error is the cause.
pub type Checked = Result<(), String>;

pub fn require(holds: bool, cause: &str) -> Checked {
    if holds { Ok(()) } else { Err(cause.into()) }
}

pub fn check_labels(name: Option<&str>, tags: &[String]) -> Checked {
    let mut labels = name.into_iter().chain(tags.iter().map(String::as_str));
    require(
        labels.all(|label| (1..=LABEL_BYTES).contains(&label.len())),
        "a name or a tag must have 1 to 255 bytes",
    )?;
    require(tags.len() <= MOST_TAGS, "a job can have at most 64 tags")?;
    require(name != Some("last"), "a job cannot be named `last`, which means the newest job")
}

fn check_demand(
    Demand { cpus, memory_bytes, time_limit, retries }: Demand,
    least_cpus: u32,
) -> Checked {
    require((least_cpus..=MOST_CPUS).contains(&cpus), "cpus must be from 1 to 1,000,000")?;
    require(
        memory_bytes.is_none_or(|bytes| MEMORY.contains(&bytes)),
        "memory must be from 1MiB to 1PiB",
    )?;
    require(
        time_limit.is_none_or(|limit| TIME.contains(&limit)),
        "a time limit must be from 1ms to ten years",
    )?;
    require(retries <= MOST_RETRIES, "retries must be at most 1,000")
}

fn check_units(count: u32) -> Checked {
    require(
        (1..=MOST_NODES).contains(&count),
        "the number of nodes or units must be from 1 to 1,000",
    )
}

fn check_command(part: &Part) -> Checked {
    let bytes =
        part.command.iter().map(|word| word.len() + 1).sum::<usize>() + part.directory.len();
    require(!part.command.is_empty(), "it has no command")?;
    require(bytes <= SHOWN_BYTES, "the command and its folder are too long")
}

pub fn check_spawn(part: &Part) -> Checked {
    check_command(part).and(check_units(part.count)).and(check_demand(part.demand, 0))
}

pub fn check_update(update: &Update) -> Checked {
    let Update { memory_bytes, time_limit, .. } = *update;
    require(*update != Update::default(), "it changes nothing")?;
    require(update.concurrency != Some(0), "concurrency must be at least 1")?;
    check_labels(update.name.as_deref(), update.tags.as_deref().unwrap_or_default())?;
    check_units(update.nodes.unwrap_or(1))?;
    check_demand(
        Demand {
            cpus: update.cpus.unwrap_or(1),
            memory_bytes,
            time_limit,
            retries: update.retries.unwrap_or(0),
        },
        1,
    )
}

pub fn check_submission(
    JobSubmitted { name, tags, main, array, concurrency, after, .. }: &JobSubmitted,
) -> Checked {
    check_command(main).and(check_labels(Some(name), tags)).and(check_demand(main.demand, 1))?;
    require(after.len() <= MOST_AFTER, "a job can come after at most 10,000 others")?;
    require(
        concurrency.is_none_or(|most| most > 0 && array.is_some()),
        "concurrency is for an array, and must be at least 1",
    )?;
    let Some(array) = array else { return check_units(main.count) };
    check_array(array)?;
    require(
        main.count > 0 && array.count() == u64::from(main.count) && !main.one_per_node,
        "an array has one unit for each task",
    )
}

/// Such as `1-100`, `0-99:2` or `1,5,7`; and how many may run at once, if it ends in `%N`.
pub fn array(text: &str) -> Result<(Indices, Option<u32>), String> {
    let number = |text: &str| {
        text.trim().parse::<u32>().map_err(|_| {
            format!("{:?} is not a whole number; write such as 1-100, 0-99:2 or 1,5,7", text.trim())
        })
    };
    let (text, limit) =
        text.split_once('%').map_or((text, None), |(text, limit)| (text, Some(limit)));
    let limit = limit.map(number).transpose()?;
    let range = |part: &str| {
        let (part, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (number(first)?, number(last)?, number(step)?) {
            (first, last, _) if first > last => Err(format!("{first}-{last} runs backwards")),
            (.., 0) => Err("a step must be at least 1".into()),
            range => Ok(range),
        }
    };
    let indices = Indices(text.split(',').map(range).collect::<Result<_, String>>()?);
    require(limit != Some(0), "at least 1 task must be allowed to run")?;
    check_array(&indices).map(|()| (indices, limit))
}

fn check_array(indices: &Indices) -> Checked {
    let is_small = indices.0.len() <= MOST_RANGES && indices.count() <= MOST_TASKS;
    require(is_small, "an array can have at most 1,000,000 tasks, in 1,000 ranges")?;
    require(
        indices.0.iter().all(|&(first, last, step)| first <= last && step > 0),
        "an array's ranges must run forwards",
    )?;
    let mut seen = std::collections::HashSet::new();
    let mut numbers =
        indices.0.iter().flat_map(|&(first, last, step)| (first..=last).step_by(step as usize));
    let twice =
        (indices.0.len() > 1).then(|| numbers.find(|&number| !seen.insert(number))).flatten();
    twice.map_or(Ok(()), |twice| Err(format!("it has {twice} twice")))
}

/// Its named groups are metrics.
pub fn pattern(text: &str) -> Result<Regex, String> {
    let pattern = Regex::new(text).map_err(|error| error.to_string())?;
    let names: Vec<_> = pattern.capture_names().flatten().collect();
    match names.iter().find(|name| is_built_in(name) || !is_metric_name(name)) {
        Some(name) => {
            Err(format!("{name} is a built-in metric's name, or not one that a metric can have"))
        }
        None if names.is_empty() => {
            Err(r"it has no named group, such as (?<loss>\S+), to make a metric of".into())
        }
        None => Ok(pattern),
    }
}
