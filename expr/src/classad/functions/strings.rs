//! Functions of strings. Offsets count bytes.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::{Call, Datum, Lack, Outcome, text};

/// Formatting a number is slow beside its size.
fn written<'a>(call: &Call, value: &'a Datum) -> Result<Cow<'a, str>, Lack> {
    let text = value.to_text()?;
    if let Cow::Owned(text) = &text {
        call.budget.spend(text.len())?;
    }
    Ok(text)
}

pub(super) fn concatenate(call: &Call) -> Outcome {
    let mut whole = String::new();
    for argument in call.arguments {
        call.budget.append(&mut whole, &written(call, argument)?)?;
    }
    Ok(text(whole))
}

/// It passes over `undefined`, unless there is nothing else, and over empty strings at the start.
pub(super) fn join(call: &Call) -> Outcome {
    let (separator, items): (_, Vec<_>) = match call.arguments {
        [Datum::List(list)] => (&Datum::Undefined, list.iter().collect()),
        [Datum::Undefined] => return Err(Lack::Undefined),
        [separator, Datum::List(list)] => (separator, list.iter().collect()),
        all => (&all[0], all[1..].to_vec()),
    };
    let separator = if separator.is_undefined() { "".into() } else { written(call, separator)? };
    if !items.is_empty() && items.iter().all(Datum::is_undefined) {
        return Err(Lack::Undefined);
    }
    let mut whole = String::new();
    for item in items.iter().filter(|item| !item.is_undefined()) {
        let separator = if whole.is_empty() { "" } else { &separator };
        call.budget.append(&mut whole, separator)?;
        call.budget.append(&mut whole, &written(call, item)?)?;
    }
    Ok(text(whole))
}

pub(super) fn recased(call: &Call, recase: fn(&str) -> String) -> Outcome {
    let original = written(call, &call.arguments[0])?;
    call.budget.spend(2 + original.len() / 16)?;
    Ok(text(recase(&original)))
}

/// A negative offset counts from the end, and a negative length is how much to leave there.
pub(super) fn substring(call: &Call) -> Outcome {
    call.defined()?;
    let whole = call.arguments[0].text()?.as_bytes();
    let size = whole.len() as i64;
    let integer = |at: usize| match call.arguments.get(at) {
        Some(&Datum::Integer(integer)) => Ok(integer),
        Some(_) => Err(Lack::Error),
        None => Ok(size),
    };
    let (offset, length) = (integer(1)?, integer(2)?);
    let start = if offset < 0 { size + offset } else { offset }.clamp(0, size);
    let end =
        if length < 0 { size + length } else { start.saturating_add(length) }.clamp(start, size);
    call.budget.spend(2 + whole.len() / 16)?;
    Ok(text(String::from_utf8_lossy(&whole[start as usize..end as usize])))
}

/// A run of separators is one, but a separator other than white space that comes twice in a row
/// has an empty string between.
pub(super) fn split(call: &Call) -> Outcome {
    call.defined().map_err(|_| Lack::Error)?;
    let whole = call.arguments[0].text()?;
    let separators = call.arguments.get(1).map_or(Ok(", \t"), Datum::text)?;
    call.budget.spend(4 + whole.len() * (2 + separators.len() / 64))?;
    let (mut parts, mut start, mut last) = (Vec::new(), 0, None);
    for (at, separator) in whole.match_indices(|c| separators.contains(c)) {
        if at > start {
            parts.push(&whole[start..at]);
            last = None;
        }
        if !separator.trim_ascii().is_empty() && last.replace(separator) == Some(separator) {
            parts.push("");
        }
        start = at + separator.len();
    }
    parts.extend(Some(&whole[start..]).filter(|rest| !rest.is_empty()));
    Ok(parts.into_iter().map(text).collect())
}

pub(super) fn order(call: &Call, compare: fn(&str, &str) -> Ordering) -> Result<Ordering, Lack> {
    call.defined()?;
    Ok(compare(&written(call, &call.arguments[0])?, &written(call, &call.arguments[1])?))
}

/// Runs of digits compare as numbers, and as fractions if they have leading zeros.
pub(super) fn versions(left: &str, right: &str) -> Ordering {
    let (left, right) = (left.as_bytes(), right.as_bytes());
    let same = left.iter().zip(right).take_while(|(left, right)| left == right).count();
    let start = same - left[..same].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let number = |text: &[u8]| {
        let digits = text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let zeros = text[start..start + digits].iter().take_while(|&&byte| byte == b'0').count();
        (digits > 0).then(|| (zeros.min(digits - 1), digits))
    };
    let by_number = match (number(left), number(right)) {
        (Some((0, digits)), Some((0, other_digits))) => digits.cmp(&other_digits),
        (Some((zeros, _)), Some((other_zeros, _))) => other_zeros.cmp(&zeros),
        _ => Ordering::Equal,
    };
    by_number.then(left[same..].cmp(&right[same..]))
}

pub(super) fn version_is(call: &Call, holds: fn(Ordering) -> bool) -> Outcome {
    order(call, versions).map(holds).map(Datum::Bool)
}

pub(super) fn version_in_range(call: &Call) -> Outcome {
    if call.arguments[1..].iter().any(Datum::is_undefined) {
        return Err(Lack::Undefined);
    }
    let version = |at: usize| written(call, &call.arguments[at]).map_err(|_| Lack::Error);
    let (version, least, most) = (version(0)?, version(1)?, version(2)?);
    Ok(Datum::Bool(versions(&least, &version).is_le() && versions(&version, &most).is_le()))
}
