//! Functions of lists, and of strings that are lists of words.

use super::super::operators::binary;
use super::super::value::List;
use super::{Binary, Call, Datum, Lack, Outcome};

pub(super) fn list<'a>(value: &'a Datum) -> Result<&'a List<'a>, Lack> {
    if let Datum::List(list) = value { Ok(list) } else { Err(value.lack()) }
}

pub(super) fn size(call: &Call) -> Outcome {
    let size = match &call.arguments[0] {
        Datum::Text(text) => text.len(),
        Datum::Ad(scope) => scope.fields.len(),
        value => list(value)?.len(),
    };
    Ok(Datum::Integer(size as i64))
}

/// Folds the numbers in a list, and counts them. It passes over `undefined`.
fn reduce(
    call: &Call,
    combine: impl Fn(&Datum, &Datum) -> Datum<'static>,
) -> Result<Option<(Datum<'static>, usize)>, Lack> {
    let mut reduced = None;
    for item in list(&call.arguments[0])?.iter().filter(|item| !item.is_undefined()) {
        let number = match item {
            Datum::Bool(truth) => Datum::Bool(truth),
            Datum::Integer(integer) => Datum::Integer(integer),
            Datum::Real(real) => Datum::Real(real),
            _ => return Err(Lack::Error),
        };
        reduced = Some(match reduced {
            None => (number, 1),
            Some((so_far, count)) => (combine(&so_far, &number), count + 1),
        });
    }
    Ok(reduced)
}

pub(super) fn sum(call: &Call) -> Outcome {
    let sum = reduce(call, |sum, number| binary(Binary::Add, sum, number))?;
    Ok(sum.map_or(Datum::Integer(0), |(sum, _)| sum))
}

pub(super) fn average(call: &Call) -> Outcome {
    Ok(match reduce(call, |sum, number| binary(Binary::Add, sum, number))? {
        Some((sum, count)) => binary(Binary::Divide, &sum, &Datum::Real(count as f64)),
        None => Datum::Integer(0),
    })
}

pub(super) fn extreme(call: &Call, beats: Binary) -> Outcome {
    let best = reduce(call, |best, number| {
        let winner = if holds(beats, number, best) { number } else { best };
        match best.integer().and(number.integer()).and(winner.integer()) {
            Some(integer) => Datum::Integer(integer),
            None => winner.real().map_or(Datum::Error, Datum::Real),
        }
    });
    best?.map(|(best, _)| best).ok_or(Lack::Undefined)
}

fn holds(operator: Binary, left: &Datum, right: &Datum) -> bool {
    matches!(binary(operator, left, right), Datum::Bool(true))
}

pub(super) fn member(call: &Call, same: Binary) -> Outcome {
    let wanted = &call.arguments[0];
    if same == Binary::Equal {
        call.defined().and(call.sound())?;
    }
    let list = list(&call.arguments[1])?;
    match wanted {
        Datum::List(_) | Datum::Ad(_) => Err(Lack::Error),
        _ => Ok(Datum::Bool(list.iter().any(|item| holds(same, &item, wanted)))),
    }
}

/// `anyCompare` if an item that holds decides it, `allCompare` if one that does not.
pub(super) fn compare(call: &Call, decides: bool) -> Outcome {
    let symbol = call.arguments[0].text()?;
    let known = ["<", "<=", "==", "!=", ">=", ">", "is", "isnt"].contains(&symbol);
    let (operator, _) = Binary::infix(symbol).filter(|_| known).ok_or(Lack::Error)?;
    for item in list(&call.arguments[1])?.iter() {
        match binary(operator, &item, &call.arguments[2]).truth() {
            Err(Lack::Error) => return Err(Lack::Error),
            Err(Lack::Undefined) => return Ok(Datum::Bool(false)),
            Ok(truth) if truth == decides => return Ok(Datum::Bool(decides)),
            _ => {}
        }
    }
    Ok(Datum::Bool(!decides))
}

fn words<'a>(
    budget: &super::Budget,
    text: &'a str,
    separators: &'a str,
) -> Result<impl Iterator<Item = &'a str>, Lack> {
    budget.spend(text.len() * (1 + separators.len() / 64) / 2)?;
    Ok(text.split(|c| separators.contains(c)).map(str::trim_ascii).filter(|word| !word.is_empty()))
}

pub(super) fn string_size(call: &Call) -> Outcome {
    call.defined().map_err(|_| Lack::Error)?;
    let separators = call.arguments.get(1).map_or(Ok(", "), Datum::text)?;
    Ok(Datum::Integer(words(call.budget, call.arguments[0].text()?, separators)?.count() as i64))
}

/// Two strings and the separators. One of the two may be undefined, and is then empty.
fn strings<'a>(call: &Call<'a>) -> Result<[&'a str; 3], Lack> {
    let or = |at: usize, default| match call.arguments.get(at) {
        None | Some(Datum::Undefined) => Ok(default),
        Some(value) => value.text(),
    };
    let strings = [or(0, "")?, or(1, "")?, or(2, ", ")?];
    if call.arguments[..2].iter().all(Datum::is_undefined) {
        Err(Lack::Undefined)
    } else {
        Ok(strings)
    }
}

pub(super) fn string_member(call: &Call, same: fn(&str, &str) -> bool) -> Outcome {
    let [wanted, text, separators] = strings(call)?;
    Ok(Datum::Bool(words(call.budget, text, separators)?.any(|word| same(word, wanted))))
}

pub(super) fn string_subset(call: &Call, same: fn(&str, &str) -> bool) -> Outcome {
    let [some, all, separators] = strings(call)?;
    for wanted in words(call.budget, some, separators)? {
        if !words(call.budget, all, separators)?.any(|word| same(word, wanted)) {
            return Ok(Datum::Bool(false));
        }
    }
    Ok(Datum::Bool(true))
}
