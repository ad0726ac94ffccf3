//! A directive's words, as `getopt` reads them, and the values that both systems write alike.

use xjob_schemas::Dialect;

use super::{pbs, slurm};
use crate::Spec;
use crate::document::quoted;

/// An offset in the file, and what is wrong there.
pub(crate) type Slip = (usize, String);

/// In a list of variables, a comma that is part of a value. No file has this character.
pub(super) const KEPT_COMMA: char = '\0';
const MOST: u64 = 1_000_000;
const MOST_FLAGS: usize = 1000;

pub(super) struct Line<'a> {
    pub dialect: Dialect,
    /// Of its `#`, and of the rest.
    pub start: usize,
    pub at: usize,
    pub rest: &'a str,
    pub is_capital: bool,
    pub is_indented: bool,
}

pub(super) struct Flag {
    pub at: usize,
    /// With its dashes; of Slurm, the whole long one.
    pub name: String,
    pub value: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Nothing,
    Value,
    /// Only in the same word.
    Optional,
    /// The next word, unless that is a flag.
    Unknown,
}

impl Line<'_> {
    fn words(&self) -> Result<Vec<(usize, String)>, Slip> {
        let (mut words, mut word, mut quote) = (Vec::new(), None::<(usize, String)>, None);
        let mut chars = self.rest.char_indices().map(|(at, c)| (self.at + at, c));
        let mut quotes_value = false;
        while let Some((at, c)) = chars.next() {
            let variables = variables(words.last(), word.as_ref());
            let kept = match (c, quote) {
                ('#', None) if word.is_none() || self.dialect == Dialect::Slurm => break,
                (_, None) if c.is_whitespace() => {
                    words.extend(word.take());
                    continue;
                }
                ('\\', _) if self.goes_on_after(at) => {
                    chars.find(|&(_, c)| c == '\n');
                    continue;
                }
                ('\\', _) => match chars.next() {
                    Some((_, ',')) if variables.is_some() => Some(KEPT_COMMA),
                    next => next.map(|(_, c)| c),
                },
                ('"' | '\'', None) => {
                    quotes_value = variables.is_some_and(|list| list.ends_with('='));
                    quote.replace((at, c)).and(None)
                }
                (',', Some(_)) if quotes_value => Some(KEPT_COMMA),
                (_, Some((_, open))) if c == open => quote.take().and(None),
                _ => Some(c),
            };
            word.get_or_insert((at, String::new())).1.extend(kept);
        }
        words.extend(word);
        quote.map_or(Ok(words), |(at, _)| Err((at, "a quotation is not closed".into())))
    }

    /// Whether only blanks are between that backslash and a further line.
    fn goes_on_after(&self, at: usize) -> bool {
        let after = &self.rest[at - self.at + 1..];
        after.trim_start_matches(|c: char| c != '\n' && c.is_whitespace()).starts_with('\n')
    }

    pub(super) fn flags(&self) -> Result<Vec<Flag>, Slip> {
        let (mut words, mut flags) = (self.words()?.into_iter().peekable(), Vec::new());
        while let Some((at, word)) = words.next() {
            let mut rest = word
                .strip_prefix('-')
                .filter(|rest| !rest.is_empty())
                .ok_or_else(|| stray(at, &word))?;
            while let Some(letter) = rest.chars().next() {
                let (name, takes, attached);
                if letter == '-' && self.dialect == Dialect::Slurm {
                    let (typed, value) =
                        rest[1..].split_once('=').map_or((&rest[1..], None), |(n, v)| (n, Some(v)));
                    (name, takes) = slurm::long(typed).map_err(|cause| (at, cause))?;
                    (attached, rest) = (value, "");
                } else {
                    (name, takes) = match self.dialect {
                        Dialect::Slurm => slurm::short(letter),
                        Dialect::Pbs => pbs::short(letter),
                    };
                    rest = &rest[letter.len_utf8()..];
                    attached = (takes != Takes::Nothing)
                        .then(|| std::mem::take(&mut rest))
                        .filter(|value| !value.is_empty());
                }
                let value = match (attached, takes) {
                    (Some(_), Takes::Nothing) => {
                        return Err((at, format!("{name} takes no value")));
                    }
                    (Some(value), _) => Some((at, value.into())),
                    (None, Takes::Value) => {
                        Some(words.next().ok_or_else(|| (at, format!("{name} needs a value")))?)
                    }
                    (None, Takes::Unknown) => words.next_if(|(_, word)| !word.starts_with('-')),
                    (None, _) => None,
                };
                let value = value.unwrap_or_default().1;
                if value == "=" {
                    return Err((at, format!("{name} can have no blank before its =")));
                }
                flags.push(Flag { at, name, value });
                check_number(&flags)?;
            }
        }
        Ok(flags)
    }
}

/// What there is so far of a list of variables, if the word is one.
fn variables<'a>(
    before: Option<&(usize, String)>,
    word: Option<&'a (usize, String)>,
) -> Option<&'a str> {
    let word = word?.1.as_str();
    match before {
        Some((_, flag)) if (flag == "-v" || flag == "--export") && !word.starts_with('-') => {
            Some(word)
        }
        _ => word.strip_prefix("--export=").or(word.strip_prefix("-v")),
    }
}

pub(super) fn check_number(flags: &[Flag]) -> Result<(), Slip> {
    let cause = "a script can have at most 1,000 options";
    flags.get(MOST_FLAGS).map_or(Ok(()), |flag| Err((flag.at, cause.into())))
}

fn stray(at: usize, word: &str) -> Slip {
    let cause = match word {
        "hetjob" | "packjob" => {
            "heterogeneous jobs are not read; a job file can have `parts`".into()
        }
        _ if word.starts_with(['–', '—', '−']) => "this is a typographic dash; type -".into(),
        _ => format!("expected an option, not {}; quote a value that has blanks", quoted(word)),
    };
    (at, cause)
}

impl Flag {
    pub(super) fn expected(&self, what: &str) -> Slip {
        let note = if self.value.contains('$') { "; variables are not expanded here" } else { "" };
        (self.at, format!("{} needs {what}, not {}{note}", self.name, quoted(&self.value)))
    }

    pub(super) fn count(&self) -> Result<u64, Slip> {
        count(&self.value).ok_or_else(|| self.expected("a whole number from 1 to 1,000,000"))
    }

    pub(super) fn text(&self) -> Result<Option<String>, Slip> {
        let is_label = (1..=255).contains(&self.value.len());
        is_label.then(|| Some(self.value.clone())).ok_or_else(|| self.expected("1 to 255 bytes"))
    }

    /// Such as `0,6,16-32:4%2`.
    pub(super) fn array(&self, spec: &mut Spec) -> Result<(), Slip> {
        let (ranges, limit) =
            self.value.split_once('%').map_or((&*self.value, None), |(r, l)| (r, Some(l)));
        let tasks = |range: &str| {
            let (range, step) = range.split_once(':').unwrap_or((range, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let span = last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?;
            Some(u64::from(span) / count(step)? + 1)
        };
        let wrong = || self.expected("numbers such as 1-100, 0-15:4 or 1,5,7, then any %LIMIT");
        if ranges.split(',').map(tasks).sum::<Option<u64>>().ok_or_else(wrong)? > MOST {
            return Err(self.expected("at most 1,000,000 tasks"));
        }
        spec.concurrency = limit
            .map(|limit| count(limit).ok_or_else(wrong))
            .transpose()?
            .map(|limit| limit as u32);
        spec.array = Some(ranges.into());
        Ok(())
    }
}

/// From 1 to 1,000,000.
pub(crate) fn count(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|count| (1..=MOST).contains(count))
}

/// Split at the commas that are not quoted, and without the quotes.
pub(super) fn items(list: &str) -> Vec<String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    for c in list.chars() {
        match c {
            ',' if quote.is_none() => items.push(std::mem::take(&mut item)),
            '"' | '\'' if quote.is_none() && item.ends_with('=') => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ if item.is_empty() && c.is_whitespace() => {}
            _ => item.push(c),
        }
    }
    items.push(item);
    items.retain(|item| !item.is_empty());
    items
}

/// The end of a message: the known name that is one or two slips of the keys away, if any is.
pub(crate) fn hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let most = if typed.len() < 6 { 1 } else { 2 };
    let near = known.into_iter().filter(|name| name.len().abs_diff(typed.len()) <= most);
    let nearest = near.map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name)).min();
    let nearest = nearest.filter(|&(distance, _)| distance <= most);
    nearest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}
