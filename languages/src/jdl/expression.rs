//! Expressions as a node can judge them: with the job's own attributes written into them.

use xjob_expr::classad::{Expression, Token, Value};

use super::scope::{Lexeme, Scope, lexemes};
use super::syntax::{Kind, Node};
use crate::batch::Slip;

const MOST_BYTES: usize = 4096;

#[derive(Default)]
struct Written {
    text: String,
    /// Where each piece starts in the text, and where in the file it is from.
    origins: Vec<(usize, usize)>,
}

impl Written {
    fn push(&mut self, at: usize, piece: &str) -> Result<(), Slip> {
        if self.text.len() + piece.len() > MOST_BYTES {
            return Err((
                at,
                "an expression has at most 4,096 bytes, with all that it refers to".into(),
            ));
        }
        self.origins.push((self.text.len(), at));
        self.text += piece;
        Ok(())
    }
}

/// As in `Member(OpenGL, other.Tags)`, where the word is meant as a string.
fn is_bare_member(before: &[Lexeme], after: &[Lexeme]) -> bool {
    let is =
        |token: &Token, word| matches!(token, Token::Name(name) if name.eq_ignore_ascii_case(word));
    matches!(before, [.., (call, _), (Token::Symbol("("), _)] if is(call, "member"))
        && matches!(after, [(Token::Symbol(","), _), (whose, _), ..] if is(whose, "other"))
}

impl Scope<'_> {
    pub(super) fn expression(self, node: &Node) -> Result<String, Slip> {
        let mut written = Written::default();
        self.write(node, &mut written)?;
        written.text.parse::<Expression>().and_then(|expression| expression.check()).map_err(
            |error| {
                let origin = written.origins.iter().rfind(|&&(start, _)| start <= error.at);
                (origin.map_or(node.at, |&(_, at)| at), error.cause)
            },
        )?;
        Ok(written.text)
    }

    fn write(self, node: &Node, out: &mut Written) -> Result<(), Slip> {
        let scope = self.deeper(node)?;
        match &node.kind {
            Kind::Leaf(leaf) => scope.write_leaf(node.at, leaf, out),
            Kind::List(items) => {
                out.push(node.at, "{")?;
                for (number, item) in items.iter().enumerate() {
                    out.push(item.at, if number == 0 { "" } else { ", " })?;
                    scope.write(item, out)?;
                }
                out.push(node.at, "}")
            }
            Kind::Ad(ad) => {
                out.push(node.at, "[")?;
                for entry in &ad.entries {
                    entry.is_read.set(true);
                    out.push(entry.at, &format!("{} = ", entry.name))?;
                    scope.within(ad).write(&entry.value, out)?;
                    out.push(entry.at, ";")?;
                }
                out.push(node.at, "]")
            }
        }
    }

    fn write_leaf(self, start: usize, leaf: &str, out: &mut Written) -> Result<(), Slip> {
        let (lexemes, mut next) = (lexemes(start, leaf)?, 0);
        while let Some((token, span)) = lexemes.get(next) {
            let (before, after, at) = (&lexemes[..next], &lexemes[next + 1..], start + span.start);
            if before.last().is_some_and(|(_, last)| last.end < span.start) {
                out.push(at, " ")?;
            }
            let is_reference = !matches!(before, [.., (Token::Symbol("."), _)])
                && !matches!(after, [(Token::Symbol("(" | "="), _), ..]);
            if let Some(found) = is_reference.then(|| self.follow(&lexemes[next..])).flatten() {
                let is_compound = matches!(&found.node.kind, Kind::Leaf(leaf) if !matches!(super::scope::lexemes(0, leaf).as_deref(), Ok([_])));
                out.push(at, if is_compound { "(" } else { "" })?;
                found.scope.write(found.node, out)?;
                out.push(at, if is_compound { ")" } else { "" })?;
                next += found.length;
                continue;
            }
            let piece = match token {
                Token::Text(text) => Value::Text(self.filled(at, text)?).to_string(),
                Token::Name(name) if is_bare_member(before, after) => {
                    self.ledger.warn(at, "this word has no quotes, but is read as a string");
                    Value::Text(self.filled(at, name)?).to_string()
                }
                _ => self.filled(at, &leaf[span.clone()])?,
            };
            out.push(at, &piece)?;
            next += 1;
        }
        Ok(())
    }
}
