//! Charts in text: a plot of several lines, and a sparkline of one.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;
use xjob_api::Chart;
use xjob_schemas::Definition;

use crate::text::{duration, quantity, safe};

const LINES: usize = 12;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub(crate) type Columns = [Option<(f64, f64)>];

fn range(columns: &Columns) -> Option<(f64, f64)> {
    columns
        .iter()
        .flatten()
        .copied()
        .reduce(|(low, high), column| (low.min(column.0), high.max(column.1)))
}

/// Which of so many equal steps between the two a value is in. Halves keep the span finite.
fn step(value: f64, (low, high): (f64, f64), steps: usize) -> usize {
    (((value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0) * steps as f64) as usize).min(steps - 1)
}

/// Of each column's highest value. With `from_zero`, noise in a level does not look like a swing.
pub(crate) fn sparkline(columns: &Columns, from_zero: bool) -> String {
    let (low, high) = range(columns).unwrap_or_default();
    let range = (if from_zero { 0.0 } else { low }, high);
    columns
        .iter()
        .map(|column| column.map_or(' ', |(_, value)| BARS[step(value, range, BARS.len())]))
        .collect()
}

/// Each column is filled from its lowest value to its highest, so no spike is lost.
pub(crate) fn plot(out: &mut dyn Write, chart: &Chart, definition: &Definition) -> io::Result<()> {
    let Some(range @ (low, high)) = range(&chart.columns) else { return Ok(()) };
    let lines = if low == high { 1 } else { LINES };
    let [low, high] = [low, high].map(|value| safe(&quantity(definition, value)));
    let margin = low.width().max(high.width());
    for line in (0..lines).rev() {
        let cell = |column: &Option<(f64, f64)>| {
            let halves =
                column.map(|(from, to)| step(from, range, 2 * lines)..=step(to, range, 2 * lines));
            match [2 * line, 2 * line + 1]
                .map(|half| halves.as_ref().is_some_and(|halves| halves.contains(&half)))
            {
                [true, true] => '█',
                [true, false] => '▄',
                [false, true] => '▀',
                [false, false] => ' ',
            }
        };
        let label = if line == 0 {
            &low
        } else if line == lines - 1 {
            &high
        } else {
            ""
        };
        writeln!(
            out,
            "{label:>margin$} │{}",
            chart.columns.iter().map(cell).collect::<String>().trim_end()
        )?;
    }
    let width = chart.columns.len();
    writeln!(out, "{:margin$} └{}", "", "─".repeat(width))?;
    writeln!(
        out,
        "{:margin$} 0s{:>rest$}",
        "",
        duration(Some(chart.to - chart.from)),
        rest = width - 1
    )
}
