//! Values as people read them. What is unknown is a dash.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use xjob_aggregator::watch::is_built_in;
use xjob_exporters::json;
use xjob_schemas::{
    Current, Definition, Measure, Metric, MetricType, Nanos, SECOND, Value, nanos, seconds,
};

pub(crate) const UNKNOWN: &str = "-";
const TEXT_SHOWN: usize = 40;

/// Text from a job, made harmless to a terminal: nothing in it moves the cursor or reorders the line.
pub(crate) fn safe(text: &str) -> String {
    let is_harmful =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .flat_map(|c| if is_harmful(c) { c.escape_default().collect() } else { vec![c] })
        .collect()
}

/// Quoted as for a shell.
pub(crate) fn command(words: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%…".contains(c))
    };
    let quoted = |word: &String| {
        if is_plain(word) {
            word.clone()
        } else {
            shlex::try_quote(word).unwrap_or(word.into()).into_owned()
        }
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

pub(crate) fn maybe(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.into(), |value| value.to_string())
}

pub(crate) fn bytes(size: Option<i64>) -> String {
    maybe(size.map(|size| bytesize::ByteSize(size.max(0) as u64).display().iec()))
}

pub(crate) fn duration(time: Option<Nanos>) -> String {
    maybe(time.map(|time| match time / SECOND {
        0 if time < SECOND / 10 => format!("{:.3}s", seconds(time)),
        ..60 => format!("{:.2}s", seconds(time)),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }))
}

/// In the way that suits what the metric measures.
pub(crate) fn metric(metric: Metric, value: Option<i64>) -> String {
    match metric.info().map(|info| info.measure) {
        Some(Measure::Time) => duration(value),
        Some(Measure::Bytes) => bytes(value),
        _ => maybe(value),
    }
}

/// Whole numbers in full, and others to five digits.
pub(crate) fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.4e}").parse().unwrap_or(value);
    match value.abs() {
        0.0 | 1e-4..1e5 => rounded.to_string(),
        1e5..1e15 => format!("{value:.0}"),
        _ => format!("{rounded:e}"),
    }
}

/// A number of this metric, with its unit.
pub(crate) fn quantity(definition: &Definition, value: f64) -> String {
    match definition.unit.as_str() {
        _ if definition.kind == MetricType::Timestamp => moment(nanos(value), "%F %T"),
        "bytes" if value >= 0.0 => bytes(Some(value as i64)),
        "s" if is_built_in(&definition.name) => duration(Some(nanos(value))),
        "cores" => cores(Some(value)),
        unit => format!("{} {unit}", number(value)).trim_end().into(),
    }
}

/// Exactly, for scripts.
pub(crate) fn value(kind: MetricType, value: &Value) -> String {
    let typed = json::typed(kind, value);
    typed.as_str().map_or_else(|| typed.to_string(), safe)
}

pub(crate) fn current(Current { definition, value, count, distribution, .. }: &Current) -> String {
    let percentile = |percent| {
        distribution.as_ref()?.percentile(percent).map(|value| quantity(definition, value))
    };
    match (definition.kind, value) {
        (MetricType::Histogram, _) if *count > 0 => {
            percentile(50.0).zip(percentile(99.0)).map_or_else(
                || format!("({count} values)"),
                |(median, high)| format!("p50 {median} / p99 {high}"),
            )
        }
        (_, None) => UNKNOWN.into(),
        (MetricType::Timestamp, Some(Value::Integer(time))) => moment(*time, "%F %T"),
        (_, Some(Value::Text(text))) if text.chars().count() > TEXT_SHOWN => {
            text.chars().take(TEXT_SHOWN).chain(['…']).collect()
        }
        (MetricType::Bool | MetricType::Text, Some(other)) => self::value(definition.kind, other),
        (_, Some(other)) => maybe(other.number().map(|number| quantity(definition, number))),
    }
}

pub(crate) fn cores(cores: Option<f64>) -> String {
    maybe(cores.map(|cores| format!("{cores:.2}")))
}

pub(crate) fn count(count: i64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// In this machine's time zone.
pub(crate) fn moment(time: Nanos, format: &str) -> String {
    maybe(
        Timestamp::from_nanosecond(time.into())
            .ok()
            .map(|time| time.to_zoned_datetime(TimeZone::system()).strftime(format)),
    )
}

/// Of a time as JSON has it.
pub(crate) fn local_time(time: &str) -> String {
    time.parse().map_or_else(
        |_| time.into(),
        |time: Timestamp| moment(time.as_nanosecond() as Nanos, "%F %T"),
    )
}

/// The first few of `all`, and how many more there are.
pub(crate) fn some_of(
    names: impl Iterator<Item = impl ToString>,
    all: usize,
    most: usize,
) -> String {
    let more = (all > most).then(|| format!("and {} more", all - most));
    names.take(most).map(|name| name.to_string()).chain(more).collect::<Vec<_>>().join(" ")
}

pub(crate) fn signal(number: i32) -> String {
    nix::sys::signal::Signal::try_from(number)
        .map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
}

/// The word that JSON has for a state or the like.
pub(crate) fn word(value: impl Serialize) -> String {
    maybe(serde_json::to_value(value).ok().as_ref().and_then(|value| value.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_accents_are_not() {
        assert_eq!(safe("é\n\u{1b}[31m\u{9b}\u{202e}"), r"é\n\u{1b}[31m\u{9b}\u{202e}");
    }

    #[test]
    fn numbers_keep_five_digits_or_all_whole_ones() {
        assert_eq!(
            [0.0, 0.123456, -2.5, 1234567.0, 1.5e-7, 3e20].map(number),
            ["0", "0.12346", "-2.5", "1234567", "1.5e-7", "3e20"]
        );
    }

    #[test]
    fn durations_keep_about_three_digits() {
        let shown =
            [2_000_000, 1_234_000_000, 61 * SECOND, 7260 * SECOND].map(|time| duration(Some(time)));
        assert_eq!(shown, ["0.002s", "1.23s", "1m01s", "2h01m"]);
    }
}
