//! Lua's string patterns, matched with a count of steps. Lua's own matcher cannot be stopped, and
//! takes for ever over some short patterns.

use std::ops::Range;

use mlua::{Error, Lua, LuaString, MultiValue, Result, Value};

use super::meter::charge;

const MOST_CAPTURES: usize = 32;
/// Each is a level of recursion.
const MOST_REPEATS: usize = 200;
const TESTS_PER_STEP: usize = 4;
const TESTS_PER_CHARGE: usize = 1024;

#[derive(Clone, Copy)]
enum Class<'a> {
    Any,
    Byte(u8),
    /// What follows a `%`.
    Escaped(u8),
    /// What is between the brackets.
    Set(&'a [u8]),
}

fn is_of_kind(kind: u8, byte: u8) -> bool {
    let is = match kind.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        _ => return kind == byte,
    };
    is != kind.is_ascii_uppercase()
}

fn is_in_set(mut set: &[u8], byte: u8) -> bool {
    loop {
        let (is, rest) = match set {
            [] => return false,
            [b'%', kind, rest @ ..] => (is_of_kind(*kind, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [one, rest @ ..] => (*one == byte, rest),
        };
        if is {
            return true;
        }
        set = rest;
    }
}

#[derive(Clone, Copy)]
enum Item<'a> {
    One(Class<'a>),
    /// With `*`, `+`, `-` or `?`.
    Repeat(Class<'a>, u8),
    Open(usize),
    Close(usize),
    Again(usize),
    Balanced(u8, u8),
    Frontier(Class<'a>),
    End,
}

fn malformed(cause: &str) -> Error {
    Error::runtime(format!("malformed pattern ({cause})"))
}

fn class(pattern: &[u8]) -> Result<(Class<'_>, &[u8])> {
    Ok(match pattern {
        [] | [b'%'] => return Err(malformed("ends with '%'")),
        [b'.', rest @ ..] => (Class::Any, rest),
        [b'%', kind, rest @ ..] => (Class::Escaped(*kind), rest),
        [b'[', set @ ..] => {
            let first = usize::from(set.first() == Some(&b'^'));
            let mut at = first;
            loop {
                match set.get(at).ok_or_else(|| malformed("missing ']'"))? {
                    b']' if at > first => break (Class::Set(&set[..at]), &set[at + 1..]),
                    b'%' => at += 2,
                    _ => at += 1,
                }
            }
        }
        [byte, rest @ ..] => (Class::Byte(*byte), rest),
    })
}

/// The items, and for each capture whether it is of a position.
fn compile(mut pattern: &[u8]) -> Result<(Vec<Item<'_>>, Vec<bool>)> {
    let (mut items, mut captures, mut open) = (Vec::new(), Vec::new(), Vec::new());
    while !pattern.is_empty() {
        let (item, rest) = match pattern {
            [b'(', rest @ ..] => {
                open.push(captures.len());
                captures.push(rest.first() == Some(&b')'));
                (Item::Open(captures.len() - 1), rest)
            }
            [b')', rest @ ..] => {
                (Item::Close(open.pop().ok_or_else(|| malformed("missing '('"))?), rest)
            }
            [b'$'] => (Item::End, &[][..]),
            [b'%', b'b', first, last, rest @ ..] => (Item::Balanced(*first, *last), rest),
            [b'%', b'b', ..] => return Err(malformed("missing arguments to '%b'")),
            [b'%', b'f', b'[', ..] => {
                class(&pattern[2..]).map(|(set, rest)| (Item::Frontier(set), rest))?
            }
            [b'%', b'f', ..] => return Err(malformed("missing '[' after '%f'")),
            [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                let index = usize::from(digit.wrapping_sub(b'1'));
                if index >= captures.len() || open.contains(&index) {
                    return Err(malformed("invalid capture index"));
                }
                (Item::Again(index), rest)
            }
            _ => match class(pattern)? {
                (class, [mark @ (b'*' | b'+' | b'-' | b'?'), rest @ ..]) => {
                    (Item::Repeat(class, *mark), rest)
                }
                (class, rest) => (Item::One(class), rest),
            },
        };
        items.push(item);
        pattern = rest;
    }
    let repeats = items.iter().filter(|item| matches!(item, Item::Repeat(..))).count();
    if repeats > MOST_REPEATS || captures.len() > MOST_CAPTURES {
        return Err(Error::runtime("pattern too complex"));
    }
    if open.is_empty() { Ok((items, captures)) } else { Err(malformed("missing ')'")) }
}

struct Matcher<'a> {
    subject: &'a [u8],
    is_position: Vec<bool>,
    captures: Vec<Range<usize>>,
    /// Those that have not been charged yet.
    tests: usize,
}

impl Matcher<'_> {
    fn count(&mut self, tests: usize) -> Result<()> {
        self.tests += tests;
        if self.tests < TESTS_PER_CHARGE { Ok(()) } else { self.settle() }
    }

    fn settle(&mut self) -> Result<()> {
        charge(std::mem::take(&mut self.tests) / TESTS_PER_STEP)
    }

    fn is_in(&mut self, class: Class, byte: u8) -> Result<bool> {
        self.count(if let Class::Set(set) = class { set.len() } else { 1 })?;
        Ok(match class {
            Class::Any => true,
            Class::Byte(own) => own == byte,
            Class::Escaped(kind) => is_of_kind(kind, byte),
            Class::Set([b'^', set @ ..]) => !is_in_set(set, byte),
            Class::Set(set) => is_in_set(set, byte),
        })
    }

    fn has(&mut self, class: Class, at: usize) -> Result<bool> {
        self.subject.get(at).map_or(Ok(false), |&byte| self.is_in(class, byte))
    }

    fn balanced(&mut self, first: u8, last: u8, at: usize) -> Result<Option<usize>> {
        let Some(rest) = self.subject[at..].strip_prefix(&[first]) else { return Ok(None) };
        let mut depth = 1;
        let end = rest.iter().position(|&byte| {
            depth += if byte == last { -1 } else { i64::from(byte == first) };
            depth == 0
        });
        self.count(end.unwrap_or(rest.len()))?;
        Ok(end.map(|end| at + end + 2))
    }

    fn repeat(
        &mut self,
        class: Class,
        mark: u8,
        at: usize,
        then: &[Item],
    ) -> Result<Option<usize>> {
        let mut reach = at;
        loop {
            if mark == b'-'
                && let Some(end) = self.end_of(then, reach)?
            {
                return Ok(Some(end));
            } else if (mark == b'?' && reach > at) || !self.has(class, reach)? {
                break;
            }
            reach += 1;
        }
        for from in (at + usize::from(mark == b'+')..=reach).rev().take_while(|_| mark != b'-') {
            if let Some(end) = self.end_of(then, from)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    /// Of a match that starts there.
    fn end_of(&mut self, items: &[Item], mut at: usize) -> Result<Option<usize>> {
        let subject = self.subject;
        for (index, &item) in items.iter().enumerate() {
            self.count(1)?;
            let next = match item {
                Item::One(class) => self.has(class, at)?.then_some(at + 1),
                Item::Repeat(class, mark) => {
                    return self.repeat(class, mark, at, &items[index + 1..]);
                }
                Item::Open(capture) => {
                    self.captures[capture].start = at;
                    Some(at)
                }
                Item::Close(capture) => {
                    self.captures[capture].end = at;
                    Some(at)
                }
                Item::Again(capture) => {
                    let text = &subject[self.captures[capture].clone()];
                    self.count(text.len() / 8)?;
                    let is_there = !self.is_position[capture] && subject[at..].starts_with(text);
                    is_there.then_some(at + text.len())
                }
                Item::Balanced(first, last) => self.balanced(first, last, at)?,
                Item::Frontier(set) => {
                    let byte = |at: usize| subject.get(at).copied().unwrap_or(0);
                    (!self.is_in(set, byte(at.wrapping_sub(1)))? && self.is_in(set, byte(at))?)
                        .then_some(at)
                }
                Item::End => (at == subject.len()).then_some(at),
            };
            let Some(next) = next else { return Ok(None) };
            at = next;
        }
        Ok(Some(at))
    }
}

/// The subject, the pattern, where to start, whether the pattern is plain text, whether a `^`
/// anchors it, and the end of the match before, at which no other may end.
type Search = (LuaString, LuaString, i64, bool, bool, Option<usize>);

/// Returns what `string.find` does.
pub(super) fn search(lua: &Lua, search: Search) -> Result<MultiValue> {
    let (subject, pattern, from, is_plain, may_anchor, before) = search;
    let (subject, pattern) = (&*subject.as_bytes(), &*pattern.as_bytes());
    charge(pattern.len())?;
    let anchored = pattern.strip_prefix(b"^").filter(|_| may_anchor && !is_plain);
    let (items, is_position) = if is_plain {
        (pattern.iter().map(|&byte| Item::One(Class::Byte(byte))).collect(), Vec::new())
    } else {
        compile(anchored.unwrap_or(pattern))?
    };
    let captures = vec![0..0; is_position.len()];
    let mut matcher = Matcher { subject, is_position, captures, tests: 0 };
    let from = if from < 0 { from + subject.len() as i64 } else { from - 1 }.max(0) as usize;
    for start in (from..=subject.len()).take(if anchored.is_some() { 1 } else { usize::MAX }) {
        let Some(end) = matcher.end_of(&items, start)?.filter(|&end| Some(end) != before) else {
            continue;
        };
        matcher.settle()?;
        let capture = |(range, is_position): (Range<usize>, bool)| match is_position {
            true => Ok(Value::Integer(range.start as i64 + 1)),
            false => lua.create_string(&subject[range]).map(Value::String),
        };
        let ends = [start + 1, end].map(|at| Ok(Value::Integer(at as i64)));
        let captures = matcher.captures.into_iter().zip(matcher.is_position).map(capture);
        return ends.into_iter().chain(captures).collect();
    }
    matcher.settle().map(|()| MultiValue::from_iter([Value::Nil]))
}
