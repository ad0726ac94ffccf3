//! Text in, tokens out.

use std::ops::Range;

use super::SyntaxError;

/// The longer before those that they start with.
const SYMBOLS: [&str; 34] = [
    ">>>", "=?=", "=!=", "||", "&&", "==", "!=", "<=", ">=", "<<", ">>", "|", "^", "&", "<", ">",
    "+", "-", "*", "/", "%", "!", "~", "?", ":", "(", ")", "[", "]", "{", "}", ",", ";", "=",
];
const KEYWORDS: [&str; 6] = ["true", "false", "undefined", "error", "is", "isnt"];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// Its sign is a token of its own.
    Integer(u64),
    Real(f64),
    Text(String),
    Name(String),
    /// Or a keyword, in lower case.
    Symbol(&'static str),
    End,
}

/// The last is always [`Token::End`].
pub(super) fn tokens(source: &str) -> Result<Vec<(Token, Range<usize>)>, SyntaxError> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    loop {
        let rest = source[at..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        at = source.len() - rest.len();
        let fail = |what| SyntaxError::new(source, at, what);
        if rest.starts_with("//") {
            at += rest.find('\n').unwrap_or(rest.len());
        } else if let Some(comment) = rest.strip_prefix("/*") {
            at += comment.find("*/").ok_or_else(|| fail("a comment is not closed"))? + 4;
        } else if rest.is_empty() {
            tokens.push((Token::End, at..at));
            return Ok(tokens);
        } else {
            let (token, length) = first_token(rest).map_err(fail)?;
            tokens.push((token, at..at + length));
            at += length;
        }
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// With its length. The error is the cause.
pub fn first_token(rest: &str) -> Result<(Token, usize), &'static str> {
    match rest.as_bytes() {
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest),
        [b'.', ..] => Ok((Token::Symbol("."), 1)),
        [b'"', ..] => quoted(rest, b'"').map(|(text, length)| (Token::Text(text), length)),
        [b'\'', ..] => quoted(rest, b'\'').map(|(name, length)| (Token::Name(name), length)),
        _ if rest.starts_with(is_word) => {
            let word = &rest[..rest.find(|c| !is_word(c)).unwrap_or(rest.len())];
            let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
            Ok((keyword.map_or_else(|| Token::Name(word.into()), Token::Symbol), word.len()))
        }
        _ => (SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)))
            .map(|symbol| (Token::Symbol(symbol), symbol.len()))
            .ok_or("unexpected character"),
    }
}

/// The length of the unsigned decimal number that the text starts with, or 0.
pub(super) fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let digits =
        |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    let mut end = digits(0);
    if let [b'.', b'0'..=b'9', ..] = bytes[end..] {
        end = digits(end + 1);
    }
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] if end > 0 => {
            digits(end + 2)
        }
        _ => end,
    }
}

fn number(rest: &str) -> Result<(Token, usize), &'static str> {
    let (number, after) = rest.split_at(number_length(rest));
    if after.starts_with(is_word) {
        return Err("expected a decimal number with no unit");
    }
    let token = match number.contains(['.', 'e', 'E']) {
        true => number.parse().ok().map(Token::Real),
        false => number.parse().ok().map(Token::Integer),
    };
    Ok((token.ok_or("a number is too large")?, number.len()))
}

fn quoted(rest: &str, quote: u8) -> Result<(String, usize), &'static str> {
    const OPEN: &str = "a quotation is not closed";
    let (bytes, mut text, mut at) = (rest.as_bytes(), Vec::new(), 1);
    while *bytes.get(at).ok_or(OPEN)? != quote {
        let (byte, length) = match bytes[at..] {
            [b'\\', first @ b'0'..=b'7', ..] => {
                let most = if first <= b'3' { 3 } else { 2 };
                let digits =
                    bytes[at + 1..].iter().take(most).take_while(|b| matches!(b, b'0'..=b'7'));
                digits.fold((0, 1), |(byte, length), digit| (byte * 8 + (digit - b'0'), length + 1))
            }
            [b'\\', escaped, ..] => match b"abtnvfr".iter().position(|&letter| letter == escaped) {
                Some(offset) => (b'\x07' + offset as u8, 2),
                None => (escaped, 2),
            },
            _ => (bytes[at], 1),
        };
        text.push(byte);
        at += length;
    }
    let text = String::from_utf8(text).ok().filter(|text| !text.contains('\0'));
    Ok((text.ok_or("a quotation holds a zero byte or is not UTF-8")?, at + 1))
}
