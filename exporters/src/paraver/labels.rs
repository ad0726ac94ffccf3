//! What a trace's numbers mean, and the `.pcf` file that says so.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use xjob_schemas::{Definition, Measure, Metric, MetricInfo, MetricType};

pub(super) const PID: u32 = 1000;
pub(super) const TID: u32 = 1001;
pub(super) const PROGRAM: u32 = 1002;
pub(super) const CORES: u32 = 1003;
/// Plus its depth.
pub(super) const REGION: u32 = 5000;
/// Plus its place among the trace's pushed metrics.
pub(super) const PUSHED: u32 = 10_000;

/// Where a number has a customary meaning in Paraver, it keeps it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Running = 1,
    NotCreated = 2,
    Sleeping = 9,
    Io = 12,
    Stopped = 40,
    Ended = 41,
}

const STATES: [(u32, &str, &str); 7] = [
    (0, "Idle", "117,195,255"),
    (State::Running as u32, "Running", "0,0,255"),
    (State::NotCreated as u32, "Not created", "255,255,255"),
    (State::Sleeping as u32, "Sleeping", "0,162,0"),
    (State::Io as u32, "I/O", "172,174,41"),
    (State::Stopped as u32, "Stopped", "255,144,26"),
    (State::Ended as u32, "Ended", "224,224,224"),
];

impl State {
    /// Of a thread that used little CPU, from the scheduler's letter for it.
    pub(super) fn resting(letter: i64) -> Self {
        match letter as u8 {
            b'D' => Self::Io,
            b'T' | b't' => Self::Stopped,
            _ => Self::Sleeping,
        }
    }
}

/// A metric's event type is its number plus that of its scope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    Process = 2000,
    Thread = 3000,
    Unit = 4000,
}

/// The type and value that stand for a sample. Paraver's values are integers.
pub(super) fn event(scope: Scope, metric: Metric, value: i64) -> Option<(u32, i64)> {
    let info = metric.info().filter(|_| metric != Metric::STATE)?;
    Some((
        scope as u32 + metric.0,
        if info.measure == Measure::Time { value / 1000 } else { value },
    ))
}

pub(super) fn metric(code: u32) -> Option<(Scope, &'static MetricInfo)> {
    let scope = [Scope::Unit, Scope::Thread, Scope::Process]
        .into_iter()
        .find(|&scope| code >= scope as u32)?;
    Some((scope, Metric(code - scope as u32).info()?))
}

/// Printable ASCII on one line, and never blank: stricter readers take nothing else.
pub(super) fn label(text: &str) -> String {
    let plain = |c: char| {
        if c == ' ' || c.is_ascii_graphic() {
            c.to_string()
        } else {
            c.escape_default().to_string()
        }
    };
    let label: String = text.trim_matches(' ').chars().map(plain).collect();
    if label.is_empty() { "(blank)".into() } else { label }
}

/// A pushed number as an integer. Its label says what that counts.
pub(super) fn pushed_value(kind: MetricType, number: f64) -> i64 {
    match kind {
        MetricType::Float | MetricType::Histogram => (number * 1e6).round() as i64,
        MetricType::Timestamp => (number / 1e6) as i64,
        _ => number.round() as i64,
    }
}

fn type_label(code: u32, pushed: &[Definition]) -> String {
    if let Some(Definition { name, kind, unit, .. }) =
        code.checked_sub(PUSHED).map(|index| &pushed[index as usize])
    {
        let scale = match kind {
            MetricType::Float | MetricType::Histogram => "(millionths)",
            MetricType::Timestamp => "(milliseconds since 1970)",
            _ => "",
        };
        return label(
            &[name, unit, scale]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(" "),
        );
    } else if let Some(depth) = code.checked_sub(REGION) {
        return format!("Region at depth {depth}");
    }
    let Some((scope, info)) = metric(code) else {
        return match code {
            PID => "Process id",
            TID => "Thread id",
            PROGRAM => "Program",
            _ => "Thread CPU use (millicores)",
        }
        .into();
    };
    match info.measure {
        Measure::Time => format!("{scope:?} {} (microseconds)", info.name.trim_end_matches("_s")),
        Measure::Milli => format!("{scope:?} {} (thousandths)", info.name),
        Measure::Bytes | Measure::Count => format!("{scope:?} {}", info.name),
    }
}

/// `types` has, for each, which of the `names` are among its values. They count from 1.
pub(super) fn write_pcf(
    out: &mut impl Write,
    types: &BTreeMap<u32, BTreeSet<usize>>,
    pushed: &[Definition],
    names: &[String],
) -> io::Result<()> {
    let options = [
        "LEVEL THREAD",
        "UNITS NANOSEC",
        "LOOK_BACK 100",
        "SPEED 1",
        "FLAG_ICONS ENABLED",
        "NUM_OF_STATE_COLORS 1000",
        "YMAX_SCALE 37",
    ];
    writeln!(
        out,
        "DEFAULT_OPTIONS\n\n{}\n\nDEFAULT_SEMANTIC\n\nTHREAD_FUNC State As Is\n\nSTATES",
        options.join("\n")
    )?;
    STATES.iter().try_for_each(|(number, name, _)| writeln!(out, "{number} {name}"))?;
    writeln!(out, "\nSTATES_COLOR")?;
    STATES.iter().try_for_each(|(number, _, colour)| writeln!(out, "{number} {{{colour}}}"))?;
    for (&code, values) in types {
        writeln!(out, "\nEVENT_TYPE\n0 {code} {}", type_label(code, pushed))?;
        if !values.is_empty() {
            writeln!(out, "VALUES\n0 End")?;
            values.iter().try_for_each(|&index| writeln!(out, "{} {}", index + 1, names[index]))?;
        }
    }
    writeln!(out)
}
