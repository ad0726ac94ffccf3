//! The operators, on values that are already known.

use std::cmp::Ordering;
use std::mem::discriminant;

use super::tree::{Binary, Unary};
use super::value::{Datum, Lack};

pub(super) fn unary(operator: Unary, operand: &Datum) -> Datum<'static> {
    match (operator, operand) {
        (Unary::Not, _) => operand.truth().map_or_else(Datum::from, |truth| Datum::Bool(!truth)),
        (Unary::Plus, &Datum::Integer(integer)) => Datum::Integer(integer),
        (Unary::Plus, &Datum::Real(real)) => Datum::Real(real),
        (Unary::Minus, Datum::Integer(integer)) => Datum::Integer(integer.wrapping_neg()),
        (Unary::Minus, Datum::Real(real)) => Datum::Real(-real),
        (Unary::Complement, Datum::Integer(integer)) => Datum::Integer(!integer),
        _ => operand.lack().into(),
    }
}

/// `||` if true decides it, `&&` if false does.
pub(super) fn logic(
    decides: bool,
    left: &Datum,
    right: impl FnOnce() -> Result<bool, Lack>,
) -> Datum<'static> {
    let truth = match left.truth() {
        Ok(left) if left != decides => right(),
        Err(Lack::Undefined) => match right() {
            Ok(right) if right != decides => Err(Lack::Undefined),
            right => right,
        },
        left => left,
    };
    truth.map_or_else(Datum::from, Datum::Bool)
}

/// An error in either operand spreads, and failing that `undefined`.
pub(super) fn spreading(left: &Datum, right: &Datum) -> Option<Lack> {
    match (left, right) {
        (Datum::Error, _) | (_, Datum::Error) => Some(Lack::Error),
        (Datum::Undefined, _) | (_, Datum::Undefined) => Some(Lack::Undefined),
        _ => None,
    }
}

/// The operators that need both operands, and no scope.
pub(super) fn binary(operator: Binary, left: &Datum, right: &Datum) -> Datum<'static> {
    use Binary::*;
    let ordered =
        |holds: fn(Ordering) -> bool| Some(Datum::Bool(order(left, right)?.is_some_and(holds)));
    let result = match operator {
        Is | Isnt => identical(left, right).map(|same| Datum::Bool(same == (operator == Is))),
        Equal => ordered(Ordering::is_eq),
        Unequal => order(left, right).map(|order| Datum::Bool(order != Some(Ordering::Equal))),
        Less => ordered(Ordering::is_lt),
        AtMost => ordered(Ordering::is_le),
        AtLeast => ordered(Ordering::is_ge),
        Greater => ordered(Ordering::is_gt),
        Add | Subtract | Multiply | Divide | Remainder => arithmetic(operator, left, right),
        _ => bits(operator, left, right).map(Datum::Integer),
    };
    result.unwrap_or_else(|| spreading(left, right).unwrap_or(Lack::Error).into())
}

pub(super) fn order_in_any_case(left: &str, right: &str) -> Ordering {
    let lower = |byte: u8| byte.to_ascii_lowercase();
    left.bytes().map(lower).cmp(right.bytes().map(lower))
}

/// `None` if the types cannot be compared, and `Some(None)` beside a NaN.
fn order(left: &Datum, right: &Datum) -> Option<Option<Ordering>> {
    Some(match (left, right) {
        (Datum::Text(left), Datum::Text(right)) => Some(order_in_any_case(left, right)),
        (Datum::Real(_), _) | (_, Datum::Real(_)) => left.real()?.partial_cmp(&right.real()?),
        _ => Some(left.integer()?.cmp(&right.integer()?)),
    })
}

fn identical(left: &Datum, right: &Datum) -> Option<bool> {
    match (left, right) {
        _ if discriminant(left) != discriminant(right) => Some(false),
        (Datum::Undefined | Datum::Error, _) => Some(true),
        (Datum::Text(left), Datum::Text(right)) => Some(left == right),
        _ => order(left, right).map(|order| order == Some(Ordering::Equal)),
    }
}

fn arithmetic(operator: Binary, left: &Datum, right: &Datum) -> Option<Datum<'static>> {
    if let (Some(left), Some(right)) = (left.integer(), right.integer()) {
        return Some(Datum::Integer(match operator {
            Binary::Add => left.wrapping_add(right),
            Binary::Subtract => left.wrapping_sub(right),
            Binary::Multiply => left.wrapping_mul(right),
            _ if right == 0 => return None,
            Binary::Divide => left.saturating_div(right),
            _ => left.wrapping_rem(right),
        }));
    }
    let (left, right) = (left.real()?, right.real()?);
    let real = match operator {
        Binary::Add => left + right,
        Binary::Subtract => left - right,
        Binary::Multiply => left * right,
        Binary::Divide => left / right,
        _ => return None,
    };
    // HTCondor takes only this infinity for an overflow.
    (real != f64::INFINITY).then_some(Datum::Real(real))
}

fn bits(operator: Binary, left: &Datum, right: &Datum) -> Option<i64> {
    let (&Datum::Integer(left), &Datum::Integer(right)) = (left, right) else { return None };
    match operator {
        Binary::BitOr => Some(left | right),
        Binary::BitXor => Some(left ^ right),
        Binary::BitAnd => Some(left & right),
        Binary::ShiftLeft => Some(left.wrapping_shl(right as u32)),
        Binary::ShiftRight => Some(left.wrapping_shr(right as u32)),
        Binary::ShiftUnsigned => Some((left as u64).wrapping_shr(right as u32) as i64),
        _ => None,
    }
}
