//! Conversions to numbers, and rounding.

use super::super::lex::number_length;
use super::{Call, Datum, Lack, Outcome};

/// Of a string, the number that it starts with.
pub(super) fn real(value: &Datum) -> Result<f64, Lack> {
    let Datum::Text(text) = value else { return value.real().ok_or(value.lack()) };
    let text = text.trim_ascii_start();
    let sign = usize::from(text.starts_with(['+', '-']));
    // Failing digits, `inf` or `nan`.
    let length = Some(number_length(&text[sign..])).filter(|&length| length > 0).unwrap_or(3);
    text.get(..sign + length).and_then(|number| number.parse().ok()).ok_or(Lack::Error)
}

fn required(value: &Datum) -> Result<f64, Lack> {
    real(value).map_err(|_| Lack::Error)
}

/// What does not fit is the least integer, as in HTCondor on x86-64.
fn whole(real: f64) -> Datum<'static> {
    Datum::Integer(if real.abs() < i64::MAX as f64 { real as i64 } else { i64::MIN })
}

pub(super) fn bool(call: &Call) -> Outcome {
    match &call.arguments[0] {
        Datum::Text(text) if text.eq_ignore_ascii_case("true") => Ok(true),
        Datum::Text(text) if text.eq_ignore_ascii_case("false") => Ok(false),
        Datum::Text(_) => Err(Lack::Undefined),
        value => value.truth(),
    }
    .map(Datum::Bool)
}

pub(super) fn int(call: &Call) -> Outcome {
    call.defined().and_then(|()| rounded(call, f64::trunc))
}

pub(super) fn rounded(call: &Call, round: fn(f64) -> f64) -> Outcome {
    match &call.arguments[0] {
        &Datum::Integer(integer) => Ok(Datum::Integer(integer)),
        value => Ok(whole(round(required(value)?))),
    }
}

pub(super) fn pow(call: &Call) -> Outcome {
    Ok(match call.arguments {
        &[Datum::Integer(base), Datum::Integer(power @ 0..)] => {
            let exact = u32::try_from(power).ok().and_then(|power| base.checked_pow(power));
            exact.map_or_else(|| whole((base as f64).powf(power as f64)), Datum::Integer)
        }
        both => Datum::Real(required(&both[0])?.powf(required(&both[1])?)),
    })
}

/// The least multiple of the step that is no less than the value. Of a list of steps, the first
/// that is no less, or else a multiple of the last.
pub(super) fn quantize(call: &Call) -> Outcome {
    let (value, mut step) = (&call.arguments[0], call.arguments[1].clone());
    let least = required(value)?;
    let same = |value: &Datum| match *value {
        Datum::Integer(integer) => Ok(Datum::Integer(integer)),
        _ => required(value).map(Datum::Real),
    };
    if let Datum::List(steps) = &call.arguments[1] {
        step = Datum::Integer(0);
        for next in steps.iter() {
            if required(&next)? >= least {
                return same(&next);
            }
            step = next;
        }
    }
    let size = required(&step)?.abs();
    let multiple = (least / size).ceil() * size;
    match (value, step) {
        _ if size < 1e-8 => same(value),
        (Datum::Integer(_), Datum::Integer(_)) => Ok(whole(multiple)),
        _ => Ok(Datum::Real(multiple)),
    }
}
