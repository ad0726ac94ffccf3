//! Regular expressions. A search takes at most the pattern's size times the text's, and is charged
//! for that before it starts.

use std::borrow::Cow;

use regex_lite::{Regex, RegexBuilder};

use super::lists::list;
use super::{Call, Datum, Lack, Outcome, text};

/// The library tells a compiled size only by refusing it, so each of these is tried in turn.
const SIZES_BYTES: [usize; 4] = [512, 2 << 10, 8 << 10, 32 << 10];
const COMPILED_BYTES_PER_STEP: usize = 128;
const MOST_GROUPS: usize = 32;
const DEEPEST: u32 = 16;

#[derive(Clone, Debug)]
pub(in super::super) struct Pattern {
    regex: Regex,
    steps_per_byte: usize,
}

fn has(options: &str, letter: char) -> bool {
    options.contains([letter, letter.to_ascii_uppercase()])
}

impl Pattern {
    pub(super) fn new(pattern: &str, options: &str) -> Result<Self, String> {
        let mut builder = RegexBuilder::new(pattern);
        builder
            .case_insensitive(has(options, 'i'))
            .multi_line(has(options, 'm'))
            .dot_matches_new_line(has(options, 's'))
            .ignore_whitespace(has(options, 'x'))
            .nest_limit(DEEPEST);
        let mut why = String::new();
        for size in SIZES_BYTES {
            match builder.size_limit(size).build() {
                Ok(regex) if regex.captures_len() > MOST_GROUPS + 1 => {
                    return Err(format!("a pattern has more than {MOST_GROUPS} groups"));
                }
                Ok(regex) => {
                    return Ok(Self { regex, steps_per_byte: size / COMPILED_BYTES_PER_STEP });
                }
                Err(error) => why = format!("a bad pattern ({error})"),
            }
        }
        Err(why)
    }

    fn of<'a>(call: &Call<'a>, options: usize) -> Result<(Cow<'a, Self>, &'a str), Lack> {
        call.sound()?;
        let options = call.arguments.get(options).map_or(Ok(""), Datum::text)?;
        if let Some(pattern) = call.pattern {
            return Ok((Cow::Borrowed(pattern), options));
        }
        let source = call.arguments[0].text()?;
        call.budget.spend(100 + 20 * source.len())?;
        let pattern = Self::new(source, options);
        call.budget.spend(pattern.as_ref().map_or(2000, |pattern| 8 * pattern.steps_per_byte))?;
        Ok((Cow::Owned(pattern.map_err(|_| Lack::Error)?), options))
    }

    fn pay(&self, call: &Call, bytes: usize) -> Result<(), Lack> {
        call.budget.spend((bytes + 1) * self.steps_per_byte)
    }

    fn is_in(&self, call: &Call, text: &str) -> Result<bool, Lack> {
        self.pay(call, text.len()).map(|()| self.regex.is_match(text))
    }
}

pub(super) fn matches(call: &Call) -> Outcome {
    let (pattern, _) = Pattern::of(call, 2)?;
    pattern.is_in(call, call.arguments[1].text()?).map(Datum::Bool)
}

pub(super) fn member(call: &Call) -> Outcome {
    let (pattern, _) = Pattern::of(call, 2)?;
    let mut otherwise = Ok(Datum::Bool(false));
    for item in list(&call.arguments[1])?.iter() {
        if item.is_undefined() {
            otherwise = Err(Lack::Undefined);
        } else if pattern.is_in(call, item.text()?)? {
            return Ok(Datum::Bool(true));
        }
    }
    otherwise
}

/// Option `f` keeps the text around the matches, and `g` takes every match.
pub(super) fn substitute(call: &Call, implied: &str) -> Outcome {
    let (pattern, options) = Pattern::of(call, 3)?;
    let (target, template) = (call.arguments[1].text()?, call.arguments[2].text()?);
    let [keeps, every] = ['f', 'g'].map(|letter| has(options, letter) || has(implied, letter));
    let (mut result, mut end) = (String::new(), 0);
    let mut matches = pattern.regex.captures_iter(target);
    loop {
        pattern.pay(call, (target.len() - end) * (2 + pattern.regex.captures_len() / 4))?;
        let Some(groups) = matches.next() else { break };
        let found = groups.get(0).ok_or(Lack::Error)?;
        call.budget.append(&mut result, if keeps { &target[end..found.start()] } else { "" })?;
        end = found.end();
        for (index, piece) in template.split('\\').enumerate() {
            let (first, rest) = match piece.bytes().next() {
                _ if index == 0 => ("", piece),
                Some(digit @ b'0'..=b'9') => match usize::from(digit - b'0') {
                    group if group >= groups.len() => return Err(Lack::Error),
                    group => (groups.get(group).map_or("", |group| group.as_str()), &piece[1..]),
                },
                _ => ("\\", piece),
            };
            call.budget.append(&mut result, first).and(call.budget.append(&mut result, rest))?;
        }
        if !every {
            break;
        }
    }
    call.budget.append(&mut result, if keeps { &target[end..] } else { "" })?;
    Ok(text(result))
}
