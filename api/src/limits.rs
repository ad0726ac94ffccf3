//! What a job may ask for. The command line holds its flags to these, and a server all that it is sent.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use regex_lite::{Regex, RegexBuilder};
use xjob_aggregator::watch::is_built_in;
use xjob_expr::classad::Expression;
use xjob_expr::is_metric_name;
use xjob_schemas::{
    BatchRequest, DAY, Demand, Indices, JobSubmitted, MILLISECOND, MOST_GPUS, MOST_PARTS,
    MOST_RESOURCES, Manner, Nanos, Part, SECOND, ServiceLevel, Update, Wants,
};

pub const MOST_TASKS: u64 = 1_000_000;
/// Of a job's units that start together.
pub const MOST_NODES: u32 = 1000;
pub const MOST_CPUS: u32 = 1_000_000;
pub const MOST_RETRIES: u32 = 1000;
pub const MOST_AFTER: usize = 10_000;
pub const MEMORY: RangeInclusive<i64> = 1 << 20..=1 << 50;
/// Once it is compiled.
const PATTERN_BYTES: usize = 256 << 10;
pub const LINE_BYTES: usize = 64 << 10;
pub const TIME: RangeInclusive<Nanos> = MILLISECOND..=10 * 365 * DAY;
pub const INTERVAL: RangeInclusive<Nanos> = 10 * MILLISECOND..=3600 * SECOND;
pub const LABEL_BYTES: usize = 255;
pub const PRIORITY: RangeInclusive<i32> = -1000..=1000;
const MOST_CLUSTERS: usize = 16;
const MOST_FLAGS: usize = 100;
const FLAG_BYTES: usize = 1024;
const MOST_INPUTS: usize = 100;
const INPUTS_BYTES: usize = 16 << 10;
const MOST_TAGS: usize = 64;
const MOST_RANGES: usize = 1000;
/// Of a command and its folder, as events show them.
const SHOWN_BYTES: usize = 64 << 10;

/// The error is the cause.
pub type Checked = Result<(), String>;

pub fn require(holds: bool, cause: &str) -> Checked {
    if holds { Ok(()) } else { Err(cause.into()) }
}

pub fn valid(checked: Checked) -> xjob_store::Result<()> {
    checked.map_err(|cause| xjob_store::Error::refused(400, cause))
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

pub(crate) fn check_demand(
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
    require(bytes <= SHOWN_BYTES, "the command and its folder are too long: they may have 64 KiB")
}

/// The error has the line and the column.
pub fn check_expression(text: &str) -> Checked {
    text.parse::<Expression>()
        .and_then(|expression| expression.check())
        .map_err(|error| error.to_string())
}

/// Of a user, a group or an account.
pub fn check_name(name: &str) -> Checked {
    let is_name = name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    require(
        is_name,
        "a name must be up to 64 letters, digits, dots, @, - and _, and not start with a dot, @ or -",
    )
}

pub(crate) fn check_priority(priority: i32) -> Checked {
    require(PRIORITY.contains(&priority), "a priority must be from -1,000 to 1,000")
}

/// As resources are named in the log.
pub fn lower_case(resources: impl IntoIterator<Item = (String, u32)>) -> BTreeMap<String, u32> {
    resources.into_iter().map(|(name, count)| (name.to_ascii_lowercase(), count)).collect()
}

/// As nodes name their files.
pub(crate) fn input_path(path: &str) -> String {
    let parts = std::path::Path::new(path)
        .components()
        .filter(|part| *part != std::path::Component::CurDir);
    parts.collect::<std::path::PathBuf>().to_string_lossy().into()
}

pub(crate) fn check_wants(
    Wants { gpus, resources, require: must, rank, inputs, clusters, .. }: &Wants,
) -> Checked {
    require(*gpus <= MOST_GPUS, "a unit can have at most 64 GPUs")?;
    let is_name = |name: &str| {
        (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
    };
    require(
        resources.len() <= MOST_RESOURCES
            && resources.iter().all(|(name, &count)| is_name(name) && count > 0),
        "there can be at most 16 resources, each with a count from 1 and a name of up to 64 letters, digits and _",
    )?;
    require(
        inputs.len() <= MOST_INPUTS
            && inputs.iter().map(String::len).sum::<usize>() <= INPUTS_BYTES
            && inputs.iter().all(|path| !path.is_empty()),
        "there can be at most 100 input files, whose names have 16 KiB in all and are not empty",
    )?;
    require(
        clusters.len() <= MOST_CLUSTERS
            && clusters.iter().all(|name| (1..=64).contains(&name.len())),
        "a job can name at most 16 clusters, each with 1 to 64 bytes",
    )?;
    let mut texts = [("require", must), ("rank", rank)].into_iter();
    texts.try_for_each(|(what, text)| {
        text.as_deref().map_or(Ok(()), check_expression).map_err(|cause| format!("{what}: {cause}"))
    })
}

pub(crate) fn check_batch(
    BatchRequest { queue, account, flags, nodes, tasks, .. }: &BatchRequest,
) -> Checked {
    let is_word =
        |text: &String| (1..=FLAG_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    require(
        flags.len() <= MOST_FLAGS && flags.iter().chain(queue).chain(account).all(is_word),
        "a queue, an account and each of up to 100 batch flags must be one line of 1 to 1,024 bytes",
    )?;
    require(
        nodes.iter().chain(tasks).all(|count| (1..=MOST_CPUS).contains(count)),
        "a batch system can be asked for 1 to 1,000,000 nodes or tasks",
    )
}

/// How many units there are and how they are spread: `count`, `one_per_node` and `per_node`.
pub(crate) fn spread(nodes: Option<u32>, ranks: Option<u32>) -> Result<Part, String> {
    let count = ranks.or(nodes).unwrap_or(1);
    check_units(count).and(check_units(nodes.unwrap_or(1)))?;
    require(
        count.is_multiple_of(nodes.unwrap_or(1)),
        "the ranks must divide evenly among the nodes",
    )?;
    let per_node = nodes.map(|nodes| count / nodes).filter(|&each| each > 1);
    Ok(Part { count, one_per_node: nodes.is_some() || count == 1, per_node, ..Part::default() })
}

fn check_part(part: &Part, least_cpus: u32) -> Checked {
    check_command(part).and(check_demand(part.demand, least_cpus))?;
    let is_even = |each: u32| each > 0 && part.one_per_node && part.count.is_multiple_of(each);
    require(part.per_node.is_none_or(is_even), "the ranks must divide evenly among the nodes")?;
    check_wants(&part.wants)
}

pub fn check_spawn(part: &Part) -> Checked {
    check_units(part.count)
        .and(require(part.per_node.is_none(), "spawned units are one to a node, or anywhere"))?;
    check_part(part, 0)
}

/// With the defaults.
pub(crate) fn service_level(condition: String) -> ServiceLevel {
    let otherwise = xjob_schemas::Otherwise::Migrate;
    ServiceLevel {
        condition,
        otherwise,
        patience: 0,
        signal: libc::SIGTERM,
        grace: 30 * SECOND,
        cool_down: 60 * SECOND,
    }
}

fn check_manner(
    Manner { priority, held, interactive, level, expected_wait, .. }: &Manner,
    never_waits: bool,
) -> Checked {
    check_priority(*priority)?;
    require(
        expected_wait.is_none_or(|wait| TIME.contains(&wait)),
        "an expected wait must be from 1ms to ten years",
    )?;
    require(
        !interactive || (never_waits && !held && level.is_none()),
        "an interactive job cannot be an array, be held, come after others or have a service level",
    )?;
    let Some(ServiceLevel { condition, patience, signal, grace, cool_down, .. }) = level else {
        return Ok(());
    };
    require(
        [patience, grace, cool_down].into_iter().all(|time| (0..=DAY).contains(time)),
        "patience, grace and cool-down must be from 0 to 24h",
    )?;
    require((1..=64).contains(signal), "that is no signal")?;
    check_expression(condition).map_err(|cause| format!("condition: {cause}"))
}

pub fn check_update(update: &Update) -> Checked {
    let Update { memory_bytes, time_limit, .. } = *update;
    require(*update != Update::default(), "it changes nothing")?;
    require(update.concurrency != Some(0), "concurrency must be at least 1")?;
    check_labels(update.name.as_deref(), update.tags.as_deref().unwrap_or_default())?;
    check_units(update.nodes.unwrap_or(1)).and(check_priority(update.priority.unwrap_or(0)))?;
    let (gpus, require, rank) =
        (update.gpus.unwrap_or(0), update.require.clone(), update.rank.clone());
    check_wants(&Wants { gpus, require, rank, ..Wants::default() })?;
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
    JobSubmitted { name, tags, main, array, concurrency, after, parts, manner, .. }: &JobSubmitted,
) -> Checked {
    require(
        parts.len() < MOST_PARTS && (parts.is_empty() || array.is_none()),
        "a job can have at most 16 parts, and an array only one",
    )?;
    [main].into_iter().chain(parts).try_for_each(|part| check_part(part, 1))?;
    check_labels(Some(name), tags)
        .and(check_manner(manner, array.is_none() && after.is_empty()))?;
    require(after.len() <= MOST_AFTER, "a job can come after at most 10,000 others")?;
    require(
        concurrency.is_none_or(|most| most > 0 && array.is_some()),
        "concurrency is for an array, and must be at least 1",
    )?;
    let Some(array) = array else {
        parts.iter().chain([main]).try_for_each(|part| check_units(part.count))?;
        return check_units(parts.iter().fold(main.count, |sum, part| sum + part.count));
    };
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
    let pattern = RegexBuilder::new(text)
        .size_limit(PATTERN_BYTES)
        .build()
        .map_err(|error| error.to_string())?;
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
