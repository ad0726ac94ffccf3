//! `TERM COMPARISON THRESHOLD [for DURATION] [=> ACTION]`, or with `lua(CODE)` for the first three.

use std::fmt;
use std::str::FromStr;

use nix::sys::signal::Signal;
use xjob_schemas::{MILLISECOND, SECOND, seconds};

use crate::{Action, Comparison, Function, Rule, Threshold, id_of, lua, quantity};

const RULE_BYTES: usize = 4096;
const NAME_BYTES: usize = 128;
const STATES: [&str; 5] = ["running", "suspended", "done", "failed", "cancelled"];
const COMPARISONS: [(&str, Comparison); 6] = [
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("==", Comparison::Equal),
    ("!=", Comparison::Unequal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

/// Shown as one line, with a mark at the place.
#[derive(Debug, PartialEq)]
pub struct RuleError {
    before: String,
    after: String,
    expected: String,
    /// Code may have several lines.
    is_in_code: bool,
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { before, after, expected, is_in_code } = self;
        let (line, after) = (before.matches('\n').count() + 1, after.lines().next().unwrap_or(""));
        let before = before.rsplit('\n').next().unwrap_or_default();
        let line = if *is_in_code || line > 1 { format!("line {line}, ") } else { String::new() };
        let column = before.chars().count() + 1;
        write!(f, "expected {expected} at {line}column {column}: {before}[here]{after}")
    }
}

impl std::error::Error for RuleError {}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || "_.-/:".contains(c)
}

pub const NAME_RULE: &str =
    "a name has up to 128 bytes of letters, digits and _.-/: and starts with a letter or _";

pub fn is_metric_name(name: &str) -> bool {
    name.len() <= NAME_BYTES
        && name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(is_name_character)
}

struct Parser<'a> {
    text: &'a str,
    /// What is left. It never starts with white space.
    rest: &'a str,
}

type Parsed<T> = Result<T, RuleError>;

impl<'a> Parser<'a> {
    fn error(&self, expected: &str) -> RuleError {
        let before = &self.text[..self.text.len() - self.rest.len()];
        RuleError {
            before: before.into(),
            after: self.rest.chars().take(40).collect(),
            expected: expected.into(),
            is_in_code: false,
        }
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    /// Reads the first `length` bytes, or says what was expected in their place.
    fn take<T>(
        &mut self,
        length: usize,
        read: impl FnOnce(&'a str) -> Result<T, &'a str>,
    ) -> Parsed<T> {
        let value =
            read(self.rest[..length].trim_end()).map_err(|expected| self.error(expected))?;
        self.rest = self.rest[length..].trim_start();
        Ok(value)
    }

    fn until(&self, ends: impl Fn(char) -> bool) -> usize {
        self.rest.find(ends).unwrap_or(self.rest.len())
    }

    fn word<T>(&mut self, read: impl FnOnce(&'a str) -> Result<T, &'a str>) -> Parsed<T> {
        self.take(self.until(char::is_whitespace), read)
    }

    /// The length of a value that may have spaces in it: up to `for`, `=>` or the end.
    fn phrase(&self) -> usize {
        let phrase = self.rest.split("=>").next().unwrap_or_default();
        let is_for = |&(at, _): &(usize, char)| {
            phrase[at..]
                .split_whitespace()
                .next()
                .is_some_and(|word| word.eq_ignore_ascii_case("for"))
        };
        phrase
            .char_indices()
            .filter(|(_, c)| c.is_whitespace())
            .find(is_for)
            .map_or(phrase.len(), |(at, _)| at)
    }

    fn name(&mut self) -> Parsed<&'a str> {
        self.take(self.until(|c| !is_name_character(c)), |name| {
            is_metric_name(name).then_some(name).ok_or("a metric's name")
        })
    }

    /// The chunk, if the condition is `lua(CODE)`.
    fn code(&mut self) -> Parsed<Option<String>> {
        let mut ahead = Self { ..*self };
        if !(ahead.name().is_ok_and(|name| name.eq_ignore_ascii_case("lua")) && ahead.eat("(")) {
            return Ok(None);
        }
        let wrong = |at: usize, expected: &str| RuleError {
            is_in_code: true,
            ..Self { rest: &ahead.rest[at..], ..ahead }.error(expected)
        };
        let length = lua::condition_length(ahead.rest)
            .ok_or_else(|| wrong(ahead.rest.len(), "the `)` that closes `lua(`"))?;
        let chunk = lua::check_condition(&ahead.rest[..length])
            .map_err(|error| wrong(error.offset, &format!("a Lua condition ({})", error.cause)))?;
        self.rest = ahead.rest[length + 1..].trim_start();
        Ok(Some(chunk))
    }

    fn condition(&mut self) -> Parsed<(Function, &'a str, Comparison, Threshold)> {
        if let Some(chunk) = self.code()? {
            return Ok((Function::Lua, "lua", Comparison::Equal, Threshold::Lua(chunk)));
        }
        let (function, metric) = self.term()?;
        let comparison = COMPARISONS
            .iter()
            .find(|(symbol, _)| self.eat(symbol))
            .ok_or_else(|| self.error("<, <=, ==, !=, >= or >"))?
            .1;
        Ok((function, metric, comparison, self.threshold(function, metric, comparison)?))
    }

    fn term(&mut self) -> Parsed<(Function, &'a str)> {
        let (start, name) = (self.rest, self.name()?);
        if !self.eat("(") {
            return Ok((Function::Value, name));
        }
        let percent = name
            .strip_prefix(['p', 'P'])
            .and_then(quantity::number)
            .filter(|percent| (0.0..=100.0).contains(percent));
        let mut function = match (name.to_lowercase().as_str(), percent) {
            ("rate", _) => Function::Rate(SECOND),
            ("stale", _) => Function::Stale,
            ("buffer", _) => Function::Buffer,
            (_, Some(percent)) => Function::Percentile(percent),
            _ => {
                return Err(Self { rest: start, ..*self }
                    .error("rate, stale, buffer, lua, or a percentile such as p99"));
            }
        };
        let metric = self.name()?;
        if matches!(function, Function::Rate(_)) && self.eat(",") {
            let window = |text| {
                quantity::duration(text)
                    .filter(|window| (100 * MILLISECOND..=3600 * SECOND).contains(window))
            };
            function = Function::Rate(self.take(self.until(|c| c == ')'), |text| {
                window(text).ok_or("a duration from 100ms to 1h")
            })?);
        }
        if self.eat(")") { Ok((function, metric)) } else { Err(self.error("`)`")) }
    }

    fn threshold(
        &mut self,
        function: Function,
        metric: &str,
        comparison: Comparison,
    ) -> Parsed<Threshold> {
        let takes_text = function == Function::Value
            && matches!(comparison, Comparison::Equal | Comparison::Unequal);
        let quoted = self.rest.chars().next().filter(|quote| takes_text && "\"'".contains(*quote));
        let length = match quoted {
            Some(quote) => {
                self.rest[1..]
                    .find(quote)
                    .ok_or_else(|| self.error("a text with its closing quote"))?
                    + 2
            }
            None => self.phrase(),
        };
        self.take(length, |text| {
            let text = if quoted.is_some() { &text[1..text.len() - 1] } else { text };
            if metric == "state" {
                let state =
                    STATES.iter().find(|state| takes_text && state.eq_ignore_ascii_case(text));
                return state
                    .map(|&state| Threshold::Text(state.into()))
                    .ok_or("== or != and running, suspended, done, failed or cancelled");
            } else if quoted.is_some() {
                return Ok(Threshold::Text(text.into()));
            } else if let Some(percent) = text
                .strip_suffix('%')
                .and_then(quantity::number)
                .filter(|_| function != Function::Stale)
            {
                return Ok(Threshold::Fraction(percent / 100.0));
            }
            match (function, text.to_lowercase().parse::<bool>()) {
                (Function::Stale, _) => {
                    quantity::duration(text).map(seconds).ok_or("a duration such as 60s")
                }
                (Function::Buffer, _) => Err("a percentage such as 80%"),
                (_, Ok(flag)) => Ok(f64::from(u8::from(flag))),
                _ if takes_text && is_metric_name(text) => return Ok(Threshold::Text(text.into())),
                _ => quantity::of_metric(metric, text),
            }
            .map(Threshold::Number)
        })
    }

    fn action(&mut self) -> Parsed<Action> {
        let known = |word: &str| {
            ["signal", "cancel", "exec", "webhook"]
                .into_iter()
                .find(|name| name.eq_ignore_ascii_case(word))
        };
        Ok(match self.word(|word| known(word).ok_or("signal, cancel, exec or webhook"))? {
            "signal" => Action::Signal {
                signal: self.word(|word| signal(word).ok_or("a signal such as USR1"))?,
                all: self.eat("all"),
            },
            "cancel" => Action::Cancel,
            "exec" => Action::Exec(self.take(self.rest.len(), |line| {
                shlex::split(line)
                    .filter(|words| !words.is_empty())
                    .ok_or("a command, with its quotes closed")
            })?),
            _ => Action::Webhook(self.word(|url| {
                public_part(url).map(|_| url.into()).ok_or("an http:// or https:// address")
            })?),
        })
    }
}

/// By its name, with or without `SIG`, or by its number.
pub fn signal(word: &str) -> Option<i32> {
    let name = format!("SIG{}", word.to_uppercase().trim_start_matches("SIG"));
    name.parse::<Signal>()
        .map(|signal| signal as i32)
        .ok()
        .or_else(|| word.parse().ok().filter(|number| (1..=64).contains(number)))
}

/// The scheme and host. The rest of an address often is its password.
fn public_part(url: &str) -> Option<String> {
    let (scheme, rest) =
        url.split_once("://").filter(|(scheme, _)| ["http", "https"].contains(scheme))?;
    let host =
        rest.split(['/', '?', '#']).next()?.rsplit('@').next().filter(|host| !host.is_empty())?;
    Some(format!("{scheme}://{host}/…"))
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Parsed<Self> {
        let text = text.trim();
        if text.len() > RULE_BYTES {
            return Err(Parser { text, rest: text }.error("a rule of at most 4,096 bytes"));
        }
        let mut parser = Parser { text, rest: text };
        let (function, metric, comparison, threshold) = parser.condition()?;
        let mut lasting = 0;
        if parser.rest.get(..3).is_some_and(|word| word.eq_ignore_ascii_case("for")) {
            parser.take(3, Ok)?;
            lasting = parser.take(parser.phrase(), |text| {
                quantity::duration(text).filter(|&time| time >= 0).ok_or("a duration such as 10s")
            })?;
        }
        let action = if parser.eat("=>") { Some(parser.action()?) } else { None };
        if !parser.rest.is_empty() {
            return Err(parser.error("the end of the rule"));
        }
        let shown = match &action {
            Some(Action::Webhook(url)) => text.replace(url, &public_part(url).unwrap_or_default()),
            _ => text.into(),
        };
        Ok(Self {
            id: id_of(text),
            text: shown,
            metric: metric.into(),
            function,
            comparison,
            threshold,
            lasting,
            action,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn rules_read_as_written() {
        let usr1 = |all| Some(Action::Signal { signal: Signal::SIGUSR1 as i32, all });
        let exec = Some(Action::Exec(vec!["./page me".into(), "a=>b".into()]));
        for (text, function, threshold, lasting, action) in [
            (
                "memory > 2GiB for 10s => signal USR1",
                Function::Value,
                Threshold::Number(2147483648.0),
                10,
                usr1(false),
            ),
            (
                " memory>=2 g  FOR 1m 5s=>SIGNAL sigusr1 all\r\n",
                Function::Value,
                Threshold::Number(2147483648.0),
                65,
                usr1(true),
            ),
            (
                "train/loss<1e-2 => cancel",
                Function::Value,
                Threshold::Number(0.01),
                0,
                Some(Action::Cancel),
            ),
            (
                "rate(steps) < 1 for 5m => exec './page me' a=>b",
                Function::Rate(SECOND),
                Threshold::Number(1.0),
                300,
                exec,
            ),
            (
                "rate( steps , 1m ) < -1",
                Function::Rate(60 * SECOND),
                Threshold::Number(-1.0),
                0,
                None,
            ),
            (
                "p99.9(latency) > 250ms",
                Function::Percentile(99.9),
                Threshold::Number(0.25),
                0,
                None,
            ),
            ("stale(heartbeat) > 5m", Function::Stale, Threshold::Number(300.0), 0, None),
            ("buffer(loss) > 80%", Function::Buffer, Threshold::Fraction(0.8), 0, None),
            (
                "phase == 'wait for => é'",
                Function::Value,
                Threshold::Text("wait for => é".into()),
                0,
                None,
            ),
            (
                r#"lua(f(")=>\"", [[)]]) --[=[)]=]) for 5s => cancel"#,
                Function::Lua,
                Threshold::Lua(r#"return f(")=>\"", [[)]]) --[=[)]=]"#.into()),
                5,
                Some(Action::Cancel),
            ),
            ("lua > 1", Function::Value, Threshold::Number(1.0), 0, None),
            ("ready != true", Function::Value, Threshold::Number(1.0), 0, None),
        ] {
            let rule: Rule = text.parse().unwrap();
            assert_eq!(
                (rule.function, rule.threshold, rule.lasting / SECOND, rule.action),
                (function, threshold, lasting, action),
                "{text}"
            );
        }
    }

    #[test]
    fn a_webhooks_secrets_are_not_in_its_text() {
        let rule: Rule =
            "state == failed => webhook https://me:pw@hooks.example/T0/key?k=v".parse().unwrap();
        assert_eq!(rule.text, "state == failed => webhook https://hooks.example/…");
    }

    #[test]
    fn mistakes_are_marked_where_they_are() {
        for marked in [
            "[here]> 1",
            "loss [here]= 1",
            "loss <[here]",
            "loss < [here]low",
            "loss < [here]0,5",
            "loss < [here]nan",
            "loss < [here]5m",
            "memory > [here]2X => cancel",
            "[here]avg(loss) < 1",
            "rate(loss [here]< 1",
            "state == [here]crashed",
            "é < 1 for [here]ever",
            "lua(loss [here]= 1)",
            "lua(local x = [here]* 2 return x) => cancel",
            "lua([here])",
            "lua(loss < (1) => cancel[here]",
            "lua(loss) [here]< 1",
            "loss < 1 => [here]explode",
            "loss < 1 => signal [here]NOPE",
            "loss < 1 => cancel [here]now",
            "loss < 1 => exec [here]'open",
            "loss < 1 => webhook [here]file:///x",
        ] {
            let error = marked.replace("[here]", "").parse::<Rule>().unwrap_err().to_string();
            assert!(error.ends_with(&format!(": {marked}")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_a_rule_or_has_a_marked_place(text in "(x|é|lua\\(|--|\\[|rate|p9|state|[(),'\"%]| |\u{a0}|<|==|=>|for|1|m|exec|signal){0,12}") {
            match text.parse::<Rule>() {
                Ok(rule) => prop_assert_eq!(rule.text.parse(), Ok(rule.clone())),
                Err(error) => prop_assert!(text.trim().starts_with(&(error.before + &error.after))),
            }
        }
    }
}
