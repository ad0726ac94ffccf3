//! A file in, its ads and lists out. What is between them stays text, as DIRAC quotes nothing.

use std::cell::Cell;
use std::collections::HashMap;

use super::Ledger;
use crate::batch::Slip;

const DEEPEST: usize = 32;

pub(super) struct Node {
    pub at: usize,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// As in the file, but with blanks for comments.
    Leaf(String),
    List(Vec<Node>),
    Ad(Box<Ad>),
}

#[derive(Default)]
pub(super) struct Ad {
    pub at: usize,
    pub entries: Vec<Entry>,
    /// By name in lower case.
    index: HashMap<String, usize>,
}

pub(super) struct Entry {
    pub at: usize,
    pub name: String,
    pub value: Node,
    pub is_read: Cell<bool>,
}

impl Ad {
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.index.get(&name.to_lowercase()).copied()
    }

    /// It then counts as read.
    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.position(name).map(|at| &self.entries[at]).inspect(|entry| entry.is_read.set(true))
    }

    /// Gives the place of the entry that it replaces.
    pub(super) fn set(&mut self, at: usize, name: &str, value: Node) -> Option<usize> {
        let entry = Entry { at, name: name.into(), value, is_read: false.into() };
        let position = *self.index.entry(name.to_lowercase()).or_insert(self.entries.len());
        match self.entries.get_mut(position) {
            Some(earlier) => Some(std::mem::replace(earlier, entry).at),
            None => {
                self.entries.push(entry);
                None
            }
        }
    }
}

/// The length of the quotation that the text starts with. An apostrophe alone on its line is none.
fn quotation(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        match *text.get(at)? {
            byte if byte == text[0] => return Some(at + 1),
            b'\n' if text[0] == b'\'' => return None,
            b'\\' if text[0] == b'"' => at += 2,
            _ => at += 1,
        }
    }
}

/// Each comment becomes as many blanks, so that offsets hold.
pub(super) fn uncommented(text: &str) -> Result<String, Slip> {
    let (bytes, mut kept, mut at) = (text.as_bytes(), text.as_bytes().to_vec(), 0);
    // The first quotation over several lines is the likely cause of one that never ends.
    let mut suspect = None;
    while at < bytes.len() {
        let before = at.checked_sub(1).map_or(b' ', |before| bytes[before]);
        let is_in_path =
            before.is_ascii_alphabetic() && bytes[at] == b'#' || b":/".contains(&before);
        let comment = match bytes[at..] {
            [b'#', ..] | [b'/', b'/', ..] if !is_in_path => {
                text[at..].find('\n').unwrap_or(text.len() - at)
            }
            [b'/', b'*', ..] => {
                text[at + 2..].find("*/").ok_or((at, "a comment is not closed".to_owned()))? + 4
            }
            [b'"', ..] => {
                let open = || (suspect.unwrap_or(at), "a quotation is not closed".to_owned());
                let length = quotation(&bytes[at..]).ok_or_else(open)?;
                suspect = suspect.or(bytes[at..at + length].contains(&b'\n').then_some(at));
                at += length;
                continue;
            }
            [b'\'', ..] => {
                at += quotation(&bytes[at..]).unwrap_or(1);
                continue;
            }
            _ => 0,
        };
        kept[at..at + comment]
            .iter_mut()
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b' ');
        at += comment.max(1);
    }
    Ok(String::from_utf8_lossy(&kept).into())
}

/// The name that the text starts with, if an `=` that is no comparison follows it.
pub(super) fn assigned(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let value = rest.trim_start().strip_prefix('=').filter(|_| rest.len() < text.len())?;
    let compares = ["=", "?=", "!="].iter().any(|operator| value.starts_with(operator));
    (!compares).then(|| &text[..text.len() - rest.len()])
}

/// Every offset is counted from `base`.
pub(super) fn parse(text: &str, base: usize, ledger: &Ledger) -> Result<Ad, Slip> {
    let text = &uncommented(text).map_err(|(at, cause)| (base + at, cause))?;
    let mut parser = Parser { rest: text, end: base + text.len(), depth: 0, ledger };
    let ad = if parser.peek() == Some('[') { parser.within(Parser::ad)? } else { parser.ad()? };
    parser.takes(';');
    match parser.peek() {
        None => Ok(ad),
        Some(mark @ (']' | '}')) => parser.fail(&format!("this {mark} closes nothing")),
        Some(_) => parser.fail("expected the end of the file after the last ]"),
    }
}

struct Parser<'a> {
    rest: &'a str,
    end: usize,
    depth: usize,
    ledger: &'a Ledger,
}

impl Parser<'_> {
    fn at(&self) -> usize {
        self.end - self.rest.len()
    }

    fn fail<T>(&self, cause: &str) -> Result<T, Slip> {
        Err((self.at(), cause.into()))
    }

    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    fn takes(&mut self, mark: char) -> bool {
        self.peek();
        self.rest.strip_prefix(mark).inspect(|rest| self.rest = rest).is_some()
    }

    /// From a bracket to its match.
    fn within<T>(&mut self, inner: fn(&mut Self) -> Result<T, Slip>) -> Result<T, Slip> {
        if self.depth == DEEPEST {
            return self.fail("at most 32 ads and lists can be open");
        }
        let (at, (open, close)) =
            (self.at(), if self.rest.starts_with('[') { ('[', ']') } else { ('{', '}') });
        self.takes(open);
        self.depth += 1;
        let inner = inner(self)?;
        self.depth -= 1;
        match self.takes(close) {
            true => Ok(inner),
            false => Err((at, format!("this {open} is not closed with {close}"))),
        }
    }

    fn ad(&mut self) -> Result<Ad, Slip> {
        self.peek();
        let mut ad = Ad { at: self.at(), ..Ad::default() };
        loop {
            while self.takes(';') {}
            if let None | Some(']' | '}') = self.peek() {
                return Ok(ad);
            }
            let Some(name) = assigned(self.rest) else { return self.fail("expected NAME = VALUE") };
            let at = self.at();
            self.rest = &self.rest[name.len()..];
            self.takes('=');
            if let Some(earlier) = ad.set(at, name, self.value(false)?) {
                self.ledger.warn(earlier, "this is ignored, as the attribute is given again");
            }
            let end = self.at();
            if !matches!(self.peek(), None | Some(';' | ']' | '}')) {
                self.ledger.warn(end, "a ; is missing here");
                self.takes(',');
            }
        }
    }

    fn list(&mut self) -> Result<Vec<Node>, Slip> {
        let mut items = Vec::new();
        while !matches!(self.peek(), None | Some(';' | ']' | '}')) {
            items.push(self.value(true)?);
            let end = self.at();
            if !self.takes(',') && self.peek() == Some('[') {
                self.ledger.warn(end, "a , is missing here");
            }
        }
        Ok(items)
    }

    fn value(&mut self, is_item: bool) -> Result<Node, Slip> {
        let (next, at) = (self.peek(), self.at());
        let kind = match next {
            Some('[') => Kind::Ad(self.within(Self::ad)?.into()),
            // Tutorials write a DAG's nodes in braces.
            Some('{') if assigned(self.rest[1..].trim_start()).is_some() => {
                Kind::Ad(self.within(Self::ad)?.into())
            }
            Some('{') => Kind::List(self.within(Self::list)?),
            None | Some(';' | ',' | ']' | '}') => return self.fail("expected a value"),
            Some('“' | '”' | '‘' | '’') => {
                return self.fail("this is a typographic quote; type \"");
            }
            Some(_) => Kind::Leaf(self.leaf(is_item)?),
        };
        Ok(Node { at, kind })
    }

    fn leaf(&mut self, is_item: bool) -> Result<String, Slip> {
        let (bytes, mut at, mut open) = (self.rest.as_bytes(), 0, Vec::new());
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b'"' | b'\'' => at += quotation(&bytes[at..]).unwrap_or(1) - 1,
                b'(' | b'[' | b'{' => open.push(at),
                b';' if open.last().is_none_or(|&at| bytes[at] != b'[') => break,
                b']' | b'}' if open.is_empty() => break,
                b',' if open.is_empty() && is_item => break,
                b')' | b']' | b'}' => _ = open.pop(),
                b' ' | b'\t' | b'\n' if open.is_empty() => {
                    let (before, next) = (&self.rest[..at], self.rest[at..].trim_start());
                    let gap = &self.rest[at..self.rest.len() - next.len()];
                    let is_whole = before.ends_with(['"', ')'])
                        || (gap.contains('\n') && !before.ends_with(['&', '|']))
                        || (at < 20
                            && (before.parse::<i64>().is_ok()
                                || before.to_lowercase().parse::<bool>().is_ok()));
                    if is_whole && assigned(next).is_some() {
                        break;
                    }
                    at += gap.len() - 1;
                }
                _ => {}
            }
            at += 1;
        }
        if let Some(&at) = open.last() {
            return Err((self.at() + at, format!("this {} is not closed", char::from(bytes[at]))));
        }
        let leaf = self.rest[..at].trim_end();
        self.rest = &self.rest[leaf.len()..];
        Ok(leaf.into())
    }
}
