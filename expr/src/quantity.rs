//! Sizes and durations as people type them.

use jiff::{SignedDuration, Span, SpanRelativeTo};
use xjob_schemas::{Nanos, seconds};

/// `90s`, `1h30m`, `0.5 s`, `01:30:00`, `2d`, or a number of seconds.
pub fn duration(text: &str) -> Option<Nanos> {
    let text = text.trim().to_lowercase();
    let with_units = |_| text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours());
    let duration = text.parse().map_or_else(with_units, SignedDuration::try_from_secs_f64);
    duration.ok()?.as_nanos().try_into().ok()
}

pub fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// `2G`, `2 GiB`, `512mb`, or a number of bytes. Every prefix is a power of 1,024, as for memory.
pub fn size(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[digits.len()..];
    let prefix = unit
        .strip_suffix("ib")
        .filter(|prefix| !prefix.is_empty())
        .or(unit.strip_suffix('b'))
        .unwrap_or(unit);
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|&known| known == prefix)?;
    Some(number(digits)? * 1024_f64.powi(power as i32))
}

/// A value of the metric of this name, in bytes or seconds if it is written with a unit.
pub fn of_metric(metric: &str, text: &str) -> Result<f64, &'static str> {
    let time = || duration(text).map(seconds);
    if metric == "memory" || metric.ends_with("_bytes") {
        return size(text).ok_or("a size such as 2GiB");
    } else if metric == "time_left" || metric.ends_with("_s") {
        return time().ok_or("a duration such as 90s");
    }
    match (number(text), size(text), time()) {
        (None, Some(_), Some(_)) => Err("MiB or min, since m alone could be either"),
        (number, size, time) => number.or(size).or(time).ok_or("a number"),
    }
}

#[cfg(test)]
mod tests {
    use xjob_schemas::{MILLISECOND, SECOND};

    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        for text in
            ["90s", "90", "1m30s", "1m 30s", "1.5m", "1.5 min", "00:01:30", "90000ms", " 90 S "]
        {
            assert_eq!(duration(text), Some(90 * SECOND), "{text}");
        }
        assert_eq!(["14d", "2 weeks", "13d24h"].map(duration), [Some(14 * 86_400 * SECOND); 3]);
        assert_eq!(duration("0.25"), Some(250 * MILLISECOND));
        for text in ["", "soon", "nan", "inf", "1e30", "5 parsecs"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["2G", "2 GiB", "2gb", "2048M", "2048 mib", "2147483648", "2147483648B"] {
            assert_eq!(size(text), Some(2147483648.0), "{text}");
        }
        for text in ["", "G", "2X", "2ib", "inf", "2,5G"] {
            assert_eq!(size(text), None, "{text}");
        }
    }
}
