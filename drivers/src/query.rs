//! Reads what a batch system's commands print about jobs.

use std::collections::BTreeMap;

use crate::format::{Query, States, matches};
use crate::{State, Status};

/// The named groups that matched.
pub(crate) struct Record<'a>(BTreeMap<&'a str, &'a str>);

impl Query {
    pub(crate) fn records<'a>(&'a self, text: &'a str) -> Vec<Record<'a>> {
        let pieces: Vec<_> = match &self.record {
            None => text.lines().collect(),
            Some(start) => {
                let starts = start.0.find_iter(text).map(|found| found.start());
                let bounds: Vec<_> = starts.chain([text.len()]).collect();
                bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
            }
        };
        pieces.into_iter().filter_map(|piece| self.read(piece)).collect()
    }

    fn read<'a>(&'a self, piece: &'a str) -> Option<Record<'a>> {
        let mut groups = BTreeMap::new();
        for (index, pattern) in self.patterns.iter().enumerate() {
            match pattern.0.captures(piece) {
                None if index == 0 => return None,
                None => {}
                Some(found) => groups.extend(
                    (pattern.0.capture_names().flatten())
                        .filter_map(|name| Some((name, found.name(name)?.as_str().trim()))),
                ),
            }
        }
        Some(Record(groups))
    }
}

impl<'a> Record<'a> {
    pub(crate) fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).copied().filter(|text| !text.is_empty())
    }

    /// Or does not say.
    pub(crate) fn has(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_none_or(|own| *own == value)
    }

    pub(crate) fn status(&self, states: &States) -> Status {
        let word = self.get("state").unwrap_or_default();
        let detail = match self.get("reason") {
            Some(reason) => crate::driver::one_line(&format!("{word} ({reason})")),
            None => crate::driver::one_line(word),
        };
        let state = states.of(&detail);
        let ended = matches!(state, State::Ended(_));
        let number = |name| self.get(name).filter(|_| ended)?.parse::<i32>().ok();
        let signal = number("signal").filter(|&signal| signal > 0);
        let exit_code = number("code").filter(|&code| code >= 0 && signal.is_none());
        let exit_code = exit_code.or(matches(states.succeeded.as_ref(), &detail).then_some(0));
        Status { state, detail, exit_code, signal }
    }
}
