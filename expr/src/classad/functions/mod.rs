//! The built-in functions. Which of `undefined` and `error` each gives follows HTCondor's.

mod lists;
mod numbers;
mod patterns;
mod strings;

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use xjob_schemas::Attribute;

use super::evaluate::Budget;
use super::operators::order_in_any_case;
use super::tree::{Binary, Tree};
use super::value::{Datum, Lack};
pub(super) use patterns::Pattern;

type Outcome = Result<Datum<'static>, Lack>;

pub(super) struct Call<'a> {
    /// As many as the function takes.
    pub arguments: &'a [Datum<'a>],
    pub pattern: Option<&'a Pattern>,
    pub budget: &'a Budget,
}

#[derive(Debug)]
pub(super) struct Function {
    name: &'static str,
    arguments: RangeInclusive<usize>,
    body: fn(&Call) -> Outcome,
    /// Where its options are, if its first argument is a pattern.
    options: Option<usize>,
}

const fn plain(
    name: &'static str,
    arguments: RangeInclusive<usize>,
    body: fn(&Call) -> Outcome,
) -> Function {
    Function { name, arguments, body, options: None }
}

const fn matching(name: &'static str, options: usize, body: fn(&Call) -> Outcome) -> Function {
    Function { name, arguments: options..=options + 1, body, options: Some(options) }
}

macro_rules! is {
    ($name:literal, $kind:pat) => {
        plain($name, 1..=1, |call| Ok(Datum::Bool(matches!(call.arguments[0], $kind))))
    };
}

static FUNCTIONS: &[Function] = &[
    is!("isUndefined", Datum::Undefined),
    is!("isError", Datum::Error),
    is!("isBoolean", Datum::Bool(_)),
    is!("isInteger", Datum::Integer(_)),
    is!("isReal", Datum::Real(_)),
    is!("isString", Datum::Text(_)),
    is!("isList", Datum::List(_)),
    is!("isClassAd", Datum::Ad(_)),
    plain("bool", 1..=1, numbers::bool),
    plain("int", 1..=1, numbers::int),
    plain("real", 1..=1, |call| numbers::real(&call.arguments[0]).map(Datum::Real)),
    plain("floor", 1..=1, |call| numbers::rounded(call, f64::floor)),
    plain("ceiling", 1..=1, |call| numbers::rounded(call, f64::ceil)),
    plain("ceil", 1..=1, |call| numbers::rounded(call, f64::ceil)),
    plain("round", 1..=1, |call| numbers::rounded(call, f64::round_ties_even)),
    plain("pow", 2..=2, numbers::pow),
    plain("quantize", 2..=2, numbers::quantize),
    plain("size", 1..=1, lists::size),
    plain("sum", 1..=1, lists::sum),
    plain("avg", 1..=1, lists::average),
    plain("min", 1..=1, |call| lists::extreme(call, Binary::Less)),
    plain("max", 1..=1, |call| lists::extreme(call, Binary::Greater)),
    plain("member", 2..=2, |call| lists::member(call, Binary::Equal)),
    plain("identicalMember", 2..=2, |call| lists::member(call, Binary::Is)),
    plain("anyCompare", 3..=3, |call| lists::compare(call, true)),
    plain("allCompare", 3..=3, |call| lists::compare(call, false)),
    plain("string", 1..=1, strings::concatenate),
    plain("strcat", 0..=usize::MAX, strings::concatenate),
    plain("join", 1..=usize::MAX, strings::join),
    plain("toUpper", 1..=1, |call| strings::recased(call, str::to_ascii_uppercase)),
    plain("toLower", 1..=1, |call| strings::recased(call, str::to_ascii_lowercase)),
    plain("substr", 2..=3, strings::substring),
    plain("split", 1..=2, strings::split),
    plain("strcmp", 2..=2, |call| strings::order(call, str::cmp).map(sign)),
    plain("stricmp", 2..=2, |call| strings::order(call, order_in_any_case).map(sign)),
    plain("versioncmp", 2..=2, |call| strings::order(call, strings::versions).map(sign)),
    plain("versionLT", 2..=2, |call| strings::version_is(call, Ordering::is_lt)),
    plain("versionLE", 2..=2, |call| strings::version_is(call, Ordering::is_le)),
    plain("versionEQ", 2..=2, |call| strings::version_is(call, Ordering::is_eq)),
    plain("versionGE", 2..=2, |call| strings::version_is(call, Ordering::is_ge)),
    plain("versionGT", 2..=2, |call| strings::version_is(call, Ordering::is_gt)),
    plain("version_in_range", 3..=3, strings::version_in_range),
    plain("stringListSize", 1..=2, lists::string_size),
    plain("stringListMember", 2..=3, |call| lists::string_member(call, str::eq)),
    plain("stringListIMember", 2..=3, |call| lists::string_member(call, str::eq_ignore_ascii_case)),
    plain("stringListSubsetMatch", 2..=3, |call| lists::string_subset(call, str::eq)),
    plain("stringListISubsetMatch", 2..=3, |call| {
        lists::string_subset(call, str::eq_ignore_ascii_case)
    }),
    matching("regexp", 2, patterns::matches),
    matching("regexpMember", 2, patterns::member),
    matching("regexps", 3, |call| patterns::substitute(call, "")),
    matching("replace", 3, |call| patterns::substitute(call, "f")),
    matching("replaceAll", 3, |call| patterns::substitute(call, "fg")),
];

fn sign(order: Ordering) -> Datum<'static> {
    Datum::Integer(order as i64)
}

fn text(text: impl Into<String>) -> Datum<'static> {
    Datum::Text(text.into().into())
}

impl Function {
    pub(super) fn find(name: &str, arguments: usize) -> Result<&'static Self, String> {
        let found = FUNCTIONS.iter().find(|function| function.name.eq_ignore_ascii_case(name));
        let function = found
            .ok_or_else(|| format!("unknown function {:.40}", name.escape_debug().to_string()))?;
        let takes = match (*function.arguments.start(), *function.arguments.end()) {
            _ if function.arguments.contains(&arguments) => return Ok(function),
            (1, 1) => "1 argument".to_owned(),
            (least, usize::MAX) => format!("{least} or more arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} or {most} arguments"),
        };
        Err(format!("{} takes {takes}", function.name))
    }

    /// Its pattern, if that and its options are literals.
    pub(super) fn compile(&self, arguments: &[Tree]) -> Result<Option<Pattern>, String> {
        let literal = |at: usize| match arguments.get(at) {
            Some(Tree::Literal(Attribute::Text(text))) => Some(text.as_str()),
            Some(_) => None,
            None => Some(""),
        };
        let both = literal(0).zip(self.options.and_then(literal));
        both.map(|(pattern, options)| Pattern::new(pattern, options)).transpose()
    }

    pub(super) fn apply(&self, call: &Call) -> Datum<'static> {
        call.budget.spend(1).and_then(|()| (self.body)(call)).unwrap_or_else(Datum::from)
    }
}

impl Call<'_> {
    /// For the functions in which `undefined` comes before `error`.
    fn defined(&self) -> Result<(), Lack> {
        if self.arguments.iter().any(Datum::is_undefined) { Err(Lack::Undefined) } else { Ok(()) }
    }

    /// For those in which `error` comes first.
    fn sound(&self) -> Result<(), Lack> {
        let failed = self.arguments.iter().any(|argument| matches!(argument, Datum::Error));
        if failed { Err(Lack::Error) } else { self.defined() }
    }
}
