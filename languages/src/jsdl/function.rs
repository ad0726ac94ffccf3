//! The values that a sweep assigns.

use super::Fault;
use super::reading::Item;
use crate::MOST_JOBS;
use crate::document::quoted;

pub(super) enum Function {
    Values(Vec<String>),
    /// In decimal, so that 0.1 three times is 0.3: each number is a count of 10^-`decimals`.
    Loop {
        start: i128,
        step: i128,
        decimals: usize,
        steps: usize,
        skipped: Vec<usize>,
    },
}

const DIGITS: usize = 36;

impl Function {
    pub(super) fn read(assignment: Item) -> Result<Self, Fault> {
        let names = ["Values", "LoopInteger", "LoopDouble"];
        let found = names.into_iter().find_map(|name| Some((name, assignment.get(name)?)));
        let (name, item) = found
            .ok_or_else(|| assignment.fault("has no `Values`, `LoopInteger` or `LoopDouble`"))?;
        let text = |value: Item| match value.node().children.is_empty() {
            true => Ok(value.exact()),
            false => Err(value.fault("has XML inside; only a text can be swept")),
        };
        let function = match name {
            "Values" => Self::Values(item.all("Value").map(text).collect::<Result<_, _>>()?),
            _ => Self::read_loop(item, name == "LoopDouble")?,
        };
        if function.count() == 0 { Err(item.fault("gives no value")) } else { Ok(function) }
    }

    fn read_loop(item: Item, is_double: bool) -> Result<Self, Fault> {
        let plain = |number: Item| {
            let text = number.exact();
            let (plain, wanted) = match is_double {
                true => {
                    (xjob_expr::quantity::number(&text).map(|real| real.to_string()), "a number")
                }
                false => (
                    text.trim().parse::<i128>().ok().map(|whole| whole.to_string()),
                    "a whole number",
                ),
            };
            plain.ok_or_else(|| number.fault(&format!("takes {wanted}, not {}", quoted(&text))))
        };
        let step = if is_double { Some(item.need("step")?) } else { item.get("step") };
        let mut numbers = vec![
            plain(item.need("start")?)?,
            plain(item.need("end")?)?,
            step.map_or(Ok("1".into()), plain)?,
        ];
        for exception in item.all("Exception") {
            numbers.push(plain(exception)?);
        }
        let split = numbers.iter().map(|number| number.split_once('.').unwrap_or((number, "")));
        let decimals =
            split.clone().map(|(_, fraction)| fraction.len()).fold(is_double.into(), usize::max);
        let scaled = split.map(|(whole, fraction)| {
            let fits = whole.len() + decimals <= DIGITS;
            format!("{whole}{fraction:0<decimals$}").parse().ok().filter(|_| fits)
        });
        let scaled: Vec<i128> =
            scaled.collect::<Option<_>>().ok_or_else(|| item.fault("needs more than 36 digits"))?;
        let (start, end, step) = (scaled[0], scaled[1], scaled[2]);
        if step == 0 {
            return Err(item.fault("has a step of 0"));
        }
        let steps =
            if (end - start).signum() == -step.signum() { 0 } else { (end - start) / step + 1 };
        if steps > (MOST_JOBS + scaled.len()) as i128 {
            return Err(item
                .fault("gives more than 100,000 values, the most jobs that a file can stand for"));
        }
        let on_a_step = scaled[3..].iter().filter(|&number| (number - start) % step == 0);
        let indices = on_a_step
            .map(|number| (number - start) / step)
            .filter(|index| (0..steps).contains(index));
        let mut skipped: Vec<_> = indices.map(|index| index as usize).collect();
        skipped.sort_unstable();
        skipped.dedup();
        // Each becomes the number of values that come before it.
        skipped.iter_mut().enumerate().for_each(|(earlier, index)| *index -= earlier);
        Ok(Self::Loop { start, step, decimals, steps: steps as usize, skipped })
    }

    pub(super) fn count(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Loop { steps, skipped, .. } => steps - skipped.len(),
        }
    }

    /// No value has more bytes.
    pub(super) fn longest(&self) -> usize {
        match self {
            Self::Values(values) => values.iter().map(String::len).max().unwrap_or(0),
            Self::Loop { .. } => DIGITS,
        }
    }

    pub(super) fn value(&self, index: usize) -> String {
        let (number, decimals) = match self {
            Self::Values(values) => return values[index].clone(),
            Self::Loop { start, step, decimals, skipped, .. } => {
                let index = index + skipped.partition_point(|&before| before <= index);
                (start + step * index as i128, *decimals)
            }
        };
        if decimals == 0 {
            return number.to_string();
        }
        let digits = format!("{:0>1$}", number.unsigned_abs(), decimals + 1);
        let (whole, fraction) = digits.split_at(digits.len() - decimals);
        format!(
            "{}{whole}.{:0<1}",
            if number < 0 { "-" } else { "" },
            fraction.trim_end_matches('0')
        )
    }
}
