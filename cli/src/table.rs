//! Columns of text, lined up. On a terminal, lines are cut at its width, as `ps` cuts them.

use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::text::safe;

pub(crate) struct Table {
    /// Which columns are aligned to the right.
    numeric: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` is of a column of numbers.
    pub(crate) fn new(headings: &[impl AsRef<str>]) -> Self {
        let headings: Vec<_> = headings.iter().map(AsRef::as_ref).collect();
        let numeric = headings.iter().map(|heading| heading.starts_with('>')).collect();
        Self {
            numeric,
            rows: vec![
                headings.iter().map(|heading| safe(heading.trim_start_matches('>'))).collect(),
            ],
        }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| safe(&cell)).collect());
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let widths: Vec<_> = (0..self.numeric.len())
            .map(|column| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
            .collect();
        let limit = terminal_size().map_or(usize::MAX, |(width, _)| width);
        for row in &self.rows {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                match (self.numeric[column], widths[column] - cell.width()) {
                    (true, padding) => " ".repeat(padding) + cell,
                    (false, _) if column + 1 == row.len() => cell.clone(),
                    (false, padding) => cell.clone() + &" ".repeat(padding),
                }
            });
            writeln!(out, "{}", cut(cells.collect::<Vec<_>>().join("  ").trim_end(), limit))?;
        }
        Ok(())
    }
}

pub(crate) fn cut(line: &str, limit: usize) -> String {
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width <= limit
    };
    line.chars().take_while(fits).collect()
}

/// Columns and lines.
pub(crate) fn terminal_size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
    (size.ws_col > 0).then_some((size.ws_col.into(), size.ws_row.into()))
}
