//! What a job cost, in a few lines: the end of `run`, and the heart of `show`.

use xjob_aggregator::{JobState, Reason, State};
use xjob_api::{JobView, Outcome, UnitView};
use xjob_schemas::{MILLISECOND, Metric, SECOND, Tracking};

use crate::text::{self, bytes, cores, count, duration, safe};

const PROGRAMS_SHOWN: usize = 3;
const METRICS_SHOWN: usize = 6;
const FAILED_SHOWN: usize = 80;
const LEFTOVERS_SHOWN: usize = 5;

pub(crate) type Lines = Vec<(&'static str, String)>;

/// Such as `failed (exit code 2)`.
pub(crate) fn state(outcome: &Outcome) -> String {
    let why = match (outcome.reason, outcome.exit_code, outcome.signal) {
        (None, ..) => return text::word(outcome.state),
        (Some(Reason::Exit), Some(code), _) => format!("exit code {code}"),
        (Some(Reason::Signal), _, Some(signal)) => text::signal(signal),
        (Some(Reason::Units), ..) => "waiting for units".into(),
        (Some(reason), ..) => text::word(reason),
    };
    format!("{} ({why})", text::word(outcome.state))
}

pub(crate) fn unit_name(unit: &UnitView) -> String {
    let numbers = [("task", unit.task), ("step", unit.step), ("rank", unit.rank)].into_iter();
    let names = numbers.filter_map(|(word, number)| Some(format!("{word} {}", number?)));
    let name =
        names.reduce(|a, b| format!("{a}, {b}")).unwrap_or_else(|| format!("unit {}", unit.unit));
    if unit.attempt > 1 { format!("{name}, attempt {}", unit.attempt) } else { name }
}

/// Whether the job and its one unit need not be told apart.
pub(crate) fn is_single(job: &JobView) -> bool {
    job.expected_units == Some(1)
        && job.tasks.is_none()
        && job.units.iter().all(|units| units.len() < 2)
}

/// Why a submitted job waits or never ran, and how its tasks stand.
pub(crate) fn progress(job: &JobView) -> Lines {
    let mut lines = Vec::from_iter(job.detail.clone().map(|detail| ("why", detail)));
    if let Some(tasks) = &job.tasks {
        let counts = [
            (tasks.done, "done"),
            (tasks.running, "running"),
            (tasks.waiting, "waiting"),
            (tasks.failed, "failed"),
            (tasks.cancelled, "cancelled"),
        ];
        let counts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, state)| format!("{count} {state}"))
            .collect();
        lines.push(("tasks", format!("{}: {}", tasks.total, counts.join(", "))));
        let failed = crate::table::cut(&tasks.failed_tasks, FAILED_SHOWN);
        let more = if failed.len() < tasks.failed_tasks.len() { "…" } else { "" };
        lines.extend((tasks.failed > 0).then(|| ("failed", failed + more)));
    }
    lines
}

/// Such as `job 0123456789ab (make)`.
pub(crate) fn job_name(job: &JobView) -> String {
    format!("job {} ({})", job.id, safe(&job.name))
}

pub(crate) fn render(heading: &str, lines: &Lines) -> String {
    lines.iter().fold(format!("{heading}\n"), |text, (label, line)| {
        text + &format!("  {label:<10} {}\n", safe(line))
    })
}

pub(crate) fn costs(outcome: &Outcome, units: &[UnitView]) -> Lines {
    let total = |metric| outcome.usage.totals.get(metric);
    let (wall, cpu) = (duration(Some(outcome.usage.wall())), duration(total(Metric::CPU)));
    let modes = total(Metric::USER)
        .map(|user| {
            format!(" ({} user, {} system)", duration(Some(user)), duration(total(Metric::SYSTEM)))
        })
        .unwrap_or_default();
    let mut lines = vec![(
        "time",
        format!("{wall} wall, {cpu} CPU{modes}, {} cores", cores(outcome.usage.cores())),
    )];

    let limit = units.iter().filter_map(|unit| unit.cgroup.memory_limit_bytes).min();
    let limit =
        limit.map(|limit| format!(", under a limit of {}", bytes(Some(limit)))).unwrap_or_default();
    let peak = total(Metric::PEAK_MEMORY).map_or_else(
        || "too brief and small to measure".into(),
        |peak| format!("{} peak", bytes(Some(peak))),
    );
    lines.push(("memory", peak + &limit));
    let [read, written, disk_read, disk_written] =
        [Metric::READ, Metric::WRITTEN, Metric::DISK_READ, Metric::DISK_WRITTEN]
            .map(|metric| bytes(total(metric)));
    lines.push((
        "I/O",
        format!("{read} read, {written} written (disk: {disk_read} read, {disk_written} written)"),
    ));

    let (processes, threads) =
        (total(Metric::PROCESSES).unwrap_or(0), total(Metric::THREADS).unwrap_or(0));
    let threads =
        if threads > processes { format!(", with {threads} threads") } else { String::new() };
    lines.push((
        "processes",
        format!("{processes}{threads}; tracking: {}", text::word(outcome.tracking)),
    ));
    if processes > 1 {
        let programs = outcome.programs.iter().take(PROGRAMS_SHOWN);
        let programs = programs.map(|program| {
            format!("{} {} ({}x)", program.name, duration(Some(program.cpu)), program.processes)
        });
        lines.push(("costliest", programs.collect::<Vec<_>>().join(", ")));
    }
    if let Some(now) = outcome.now.as_ref().filter(|_| outcome.state == State::Running) {
        let processes = count(now.live_processes.unwrap_or(0), "process", "processes");
        lines.push((
            "now",
            format!(
                "{} cores, {} of memory, {processes}",
                cores(now.cores),
                bytes(now.memory_bytes)
            ),
        ));
    }
    if let Some(now) = outcome.now.as_ref().filter(|now| now.gpu_memory_bytes > Some(0)) {
        lines.push((
            "GPU",
            format!(
                "{} in use, {} of memory, {} W",
                cores(now.gpu_use),
                bytes(now.gpu_memory_bytes),
                text::maybe(now.gpu_power_watts.map(f64::round))
            ),
        ));
    }
    lines.extend(
        blind_spots(outcome)
            .into_iter()
            .chain(pushes_and_rules(outcome))
            .chain(units.iter().flat_map(troubles))
            .map(|note| ("note", note)),
    );
    lines.dedup();
    lines
}

/// After [`progress`], whose reason a unit's note may only repeat.
pub(crate) fn add_costs(lines: &mut Lines, job: &JobView, units: &[UnitView]) {
    let is_news = |(_, line): &(_, String)| Some(line) != job.detail.as_ref();
    lines.extend(costs(&job.outcome, units).into_iter().filter(is_news));
}

/// It goes before the notes.
pub(crate) fn add_imbalance(lines: &mut Lines, job: &JobView) {
    let Some(all) = &job.imbalance else { return };
    let time: fn(f64) -> String = |seconds| duration(Some((seconds * SECOND as f64) as i64));
    let figures = [
        ("CPU", &all.cpu_s, time),
        ("wall", &all.wall_s, time),
        ("memory", &all.peak_memory_bytes, |size| bytes(Some(size as i64))),
    ];
    let spreads = figures.into_iter().filter_map(|(name, spread, show)| {
        let it = spread.as_ref()?;
        let [min, mean, max] = [it.min, it.mean, it.max].map(show);
        Some(format!(
            "{name} {:.0}%: {max} in rank {}, {mean} on average, {min} in rank {}",
            it.excess * 100.0,
            it.max_rank,
            it.min_rank
        ))
    });
    let at = lines.partition_point(|(label, _)| *label != "note");
    lines.splice(at..at, std::iter::once("imbalance").chain(std::iter::repeat("")).zip(spreads));
}

/// The first few metrics, and the rules that have fired. They go before the notes.
pub(crate) fn add_pushed(lines: &mut Lines, outcome: &Outcome, job: &JobState) {
    let metrics = &outcome.usage.metrics;
    let mut shown: Vec<_> = metrics
        .iter()
        .take(METRICS_SHOWN)
        .map(|(name, metric)| format!("{name} {}", text::current(metric)))
        .collect();
    shown.extend(
        (metrics.len() > METRICS_SHOWN)
            .then(|| format!("and {} more", metrics.len() - METRICS_SHOWN)),
    );
    let fired = job
        .rules()
        .into_values()
        .filter(|rule| rule.firings > 0)
        .map(|rule| ("fired", format!("{} ({}x)", rule.text, rule.firings)));
    let at = lines.partition_point(|(label, _)| *label != "note");
    lines.splice(
        at..at,
        (!shown.is_empty()).then(|| ("metrics", shown.join(", "))).into_iter().chain(fired),
    );
    lines.extend(failed_actions(job).map(|note| ("note", note)));
}

pub(crate) fn failed_actions(job: &JobState) -> impl Iterator<Item = String> {
    job.rules()
        .into_values()
        .filter_map(|rule| Some(format!("an action failed: {}: {}", rule.text, rule.failure?)))
}

/// What a user must hear of even with `--quiet`.
pub(crate) fn pushes_and_rules(outcome: &Outcome) -> impl Iterator<Item = String> {
    let refused = outcome.usage.refused.iter().map(|(cause, &all)| {
        format!("{} not taken: {cause}", count(all as i64, "value was", "values were"))
    });
    refused.chain(outcome.idle_rules.iter().map(|rule| {
        format!("the metric of this rule never appeared, or not with a value to compare: {rule}")
    }))
}

fn blind_spots(outcome: &Outcome) -> Vec<String> {
    let mut notes = outcome.caveats.clone();
    let unattributed =
        outcome.usage.totals.get(Metric::UNATTRIBUTED_CPU).filter(|&cpu| cpu >= MILLISECOND);
    if outcome.tracking == Tracking::Sampled {
        let cpu = unattributed.map(|cpu| {
            format!(", and {} of CPU could not be given to a process", duration(Some(cpu)))
        });
        notes.push(format!(
            "short processes may be missing{}; see `xjob doctor`",
            cpu.unwrap_or_default()
        ));
    }
    // Even exact tracking gives no process the time that it took to free its memory.
    let notable = outcome.usage.totals.get(Metric::CPU).unwrap_or(0).max(SECOND) / 5;
    if outcome.tracking == Tracking::Exact && unattributed > Some(notable) {
        notes.push(format!("{} of CPU could not be given to a process", duration(unattributed)));
    }
    if outcome.trimmed {
        notes.push("retention has removed samples and processes; the totals are whole".into());
    }
    if outcome.lost_events > 0 {
        notes.push(format!(
            "at least {} lost",
            count(outcome.lost_events as i64, "record was", "records were")
        ));
    }
    notes
}

fn troubles(unit: &UnitView) -> Vec<String> {
    let mut notes = Vec::from_iter(unit.error.clone());
    if let Some(kills @ 1..) = unit.cgroup.oom_kills {
        notes.push(format!(
            "the kernel killed {} in this cgroup for lack of memory (OOM)",
            count(kills, "process", "processes")
        ));
    }
    if let Some(limit) = unit.cgroup.cpu_limit_cores {
        let throttled = unit.cgroup.throttled_s.filter(|&throttled| throttled > 0.0);
        let throttled = throttled.map(|throttled| {
            format!(
                ", and was throttled for {}",
                duration(Some((throttled * SECOND as f64) as i64))
            )
        });
        notes.push(format!(
            "the cgroup is limited to {limit:.2} cores{}",
            throttled.unwrap_or_default()
        ));
    }
    notes.extend(left_behind(unit));
    notes
}

pub(crate) fn left_behind(unit: &UnitView) -> Option<String> {
    let all = unit
        .outcome
        .usage
        .totals
        .get(Metric::LIVE_PROCESSES)
        .filter(|_| !unit.left_behind.is_empty())?;
    let named: Vec<_> = unit
        .left_behind
        .iter()
        .take(LEFTOVERS_SHOWN)
        .map(|process| format!("{} (pid {})", process.name, process.pid))
        .collect();
    let more = if all as usize > named.len() {
        format!(" and {} more", all as usize - named.len())
    } else {
        String::new()
    };
    Some(format!("left behind: {}{more}", named.join(", ")))
}

/// The whole machine at the unit's last sample.
pub(crate) fn node(unit: &UnitView) -> Option<String> {
    let value = |metric| unit.node_metrics.get(metric);
    let [used, available, received, sent, read, written] = [
        Metric::NODE_MEMORY_USED,
        Metric::NODE_MEMORY_AVAILABLE,
        Metric::NODE_NET_RECEIVED,
        Metric::NODE_NET_SENT,
        Metric::NODE_DISK_READ,
        Metric::NODE_DISK_WRITTEN,
    ]
    .map(|metric| bytes(value(metric)));
    let (load, busy) =
        (value(Metric::NODE_LOAD)? as f64 / 1000.0, duration(value(Metric::NODE_CPU_BUSY)));
    Some(format!(
        "load {load:.2}, {used} used, {available} available; since boot: {busy} CPU, network {received} in, {sent} out, disk {read} read, {written} written"
    ))
}
