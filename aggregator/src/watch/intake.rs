//! The metrics that a unit knows, and their values on the way to the log.

use std::collections::{BTreeMap, HashMap};

use xjob_expr::is_metric_name;
use xjob_schemas::{
    Definition, Distribution, MetricType, Nanos, Pushed, Region, Scope, Series, TaskId, Value,
};

use super::{Origin, is_built_in};

const MOST_METRICS: usize = 1000;
/// Pairs of a metric and a living process.
const MOST_SERIES: usize = 20_000;
const MOST_CAUSES: usize = 20;
const TEXT_BYTES: usize = 1024;
const UNIT_BYTES: usize = 32;
const DESCRIPTION_BYTES: usize = 200;
const MESSAGE_BYTES: usize = 200 << 10;
/// Upper bounds of what each thing takes in a message.
const DEFINITION_BYTES: usize = 500;
const REGION_BYTES: usize = 110;
const VALUE_BYTES: usize = 18;

pub(super) const NOT_FINITE: &str = "the value is NaN or infinite";

/// A declared metric. It stays valid when the metric is removed: a push then declares it again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot(usize);

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Set(Value),
    Add(Value),
    /// Adds to a counter, and sets anything else.
    Push(Value),
}

pub(super) struct Taken {
    pub origin: Origin,
    pub value: Value,
    /// Of a counter, over the unit.
    pub total: f64,
}

#[derive(Default)]
struct Known {
    definition: Definition,
    removed: bool,
    total: f64,
    places: BTreeMap<TaskId, Place>,
}

#[derive(Default)]
struct Place {
    pid: Option<u32>,
    latest: Option<(Nanos, Value)>,
    /// The last number that was stored, and whether the step has held back a later one.
    stored: Option<f64>,
    held: bool,
    /// Which message has its series, and where.
    series: Option<(u64, usize)>,
}

/// Values are written straight into the message that will carry them.
#[derive(Default)]
struct Messages {
    full: Vec<Pushed>,
    open: Pushed,
    bytes: usize,
    /// Counts the messages that were closed.
    number: u64,
    defined: HashMap<usize, usize>,
}

impl Messages {
    fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > MESSAGE_BYTES {
            self.close();
        }
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.bytes) > 0 {
            self.full.push(std::mem::take(&mut self.open));
            self.defined.clear();
            self.number += 1;
        }
    }

    fn define(&mut self, slot: usize, definition: &Definition) -> usize {
        let index = *self.defined.entry(slot).or_insert_with(|| {
            self.bytes += DEFINITION_BYTES;
            self.open.definitions.push(Definition::default());
            self.open.definitions.len() - 1
        });
        self.open.definitions[index].clone_from(definition);
        index
    }

    fn store(&mut self, slot: usize, definition: &Definition, process: TaskId, place: &mut Place) {
        let Some((time, value)) = place.latest.clone() else { return };
        let index = place
            .series
            .filter(|&(message, _)| message == self.number)
            .map(|(_, index)| index)
            .unwrap_or_else(|| {
                let metric = self.define(slot, definition);
                self.bytes += REGION_BYTES;
                self.open.series.push(Series {
                    metric,
                    process,
                    pid: place.pid,
                    ..Series::default()
                });
                self.open.series.len() - 1
            });
        (place.series, place.stored, place.held) =
            (Some((self.number, index)), value.number(), false);
        let bytes = VALUE_BYTES + if let Value::Text(text) = &value { text.len() } else { 0 };
        self.open.series[index].times.push(time);
        self.open.series[index].values.push(value);
        self.grow(bytes);
    }
}

#[derive(Default)]
pub struct Intake {
    metrics: Vec<Known>,
    by_name: HashMap<String, usize>,
    series: usize,
    causes: Vec<String>,
    messages: Messages,
}

fn cut(text: &mut String, bytes: usize) {
    text.truncate(text.floor_char_boundary(bytes));
}

/// The value in its type's own form.
fn conform(kind: MetricType, value: Value) -> Result<Value, &'static str> {
    Ok(match (kind, value) {
        (_, Value::Float(number)) if !number.is_finite() => return Err(NOT_FINITE),
        (MetricType::Text, Value::Text(mut text)) => {
            cut(&mut text, TEXT_BYTES);
            Value::Text(text)
        }
        (MetricType::Bool, Value::Integer(flag)) => Value::Integer((flag != 0).into()),
        (MetricType::Integer | MetricType::Timestamp, whole @ Value::Integer(_)) => whole,
        (
            MetricType::Float | MetricType::Counter | MetricType::Histogram,
            Value::Integer(whole),
        ) => Value::Float(whole as f64),
        (
            MetricType::Float | MetricType::Counter | MetricType::Histogram,
            number @ Value::Float(_),
        ) => number,
        _ => return Err("the value is of the wrong type"),
    })
}

impl Intake {
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.by_name.get(name).copied().filter(|&slot| !self.metrics[slot].removed).map(Slot)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub fn definition(&self, slot: Slot) -> &Definition {
        &self.metrics[slot.0].definition
    }

    /// Of a metric that is known, the scope stays, and only what it lacks is filled in.
    pub fn declare(&mut self, mut new: Definition) -> Result<Slot, &'static str> {
        cut(&mut new.unit, UNIT_BYTES);
        cut(&mut new.description, DESCRIPTION_BYTES);
        new.step = new.step.filter(|step| step.is_finite() && *step > 0.0);
        let slot = match self.by_name.get(&new.name) {
            Some(&slot) => slot,
            None if !is_metric_name(&new.name) => return Err(xjob_expr::NAME_RULE),
            None if is_built_in(&new.name) => return Err("that is the name of a built-in metric"),
            None if self.metrics.len() == MOST_METRICS => {
                return Err("a unit can have at most 1,000 metrics");
            }
            None => {
                self.by_name.insert(new.name.clone(), self.metrics.len());
                self.metrics.push(Known { removed: true, ..Known::default() });
                self.metrics.len() - 1
            }
        };
        let Known { definition: old, removed, .. } = &mut self.metrics[slot];
        if !std::mem::take(removed) {
            if old.kind != new.kind {
                return Err("the metric has another type");
            }
            let kept = |old: &String, new: String| if old.is_empty() { new } else { old.clone() };
            new = Definition {
                unit: kept(&old.unit, new.unit),
                description: kept(&old.description, new.description),
                step: old.step.or(new.step),
                ..old.clone()
            };
            if new == *old {
                return Ok(Slot(slot));
            }
        }
        *old = new;
        self.messages.define(slot, old);
        self.messages.grow(0);
        Ok(Slot(slot))
    }

    pub fn remove(&mut self, slot: Slot) {
        let known = &mut self.metrics[slot.0];
        self.series -= std::mem::take(&mut known.places).len();
        (known.removed, known.total) = (true, 0.0);
        // A reader removes first, so this must start a message.
        self.messages.close();
        self.messages.open.removed.push(known.definition.name.clone());
        self.messages.grow(DEFINITION_BYTES);
    }

    pub fn set_step(&mut self, slot: Slot, step: Option<f64>) {
        let definition = &mut self.metrics[slot.0].definition;
        definition.step = step.filter(|&step| step > 0.0);
        self.messages.define(slot.0, definition);
    }

    /// Its newest value; of a counter, the sum.
    pub(crate) fn latest(&self, slot: Slot) -> Option<(Origin, Nanos, Value)> {
        let known = &self.metrics[slot.0];
        let (&process, place) = known
            .places
            .iter()
            .max_by_key(|(_, place)| place.latest.as_ref().map(|&(time, _)| time))?;
        let (time, value) = place.latest.clone()?;
        Some(match known.definition.kind {
            MetricType::Counter => (Origin::default(), time, Value::Float(known.total)),
            _ => (Origin { process, pid: place.pid }, time, value),
        })
    }

    pub(super) fn push(
        &mut self,
        slot: Slot,
        origin: Origin,
        time: Nanos,
        change: Change,
    ) -> Result<Taken, &'static str> {
        let Known { definition, removed, total, places } = &mut self.metrics[slot.0];
        let (kind, origin) = (
            definition.kind,
            if definition.scope == Scope::Process { origin } else { Origin::default() },
        );
        let (adds, value) = match change {
            Change::Set(value) => (false, value),
            Change::Add(value) => (true, value),
            Change::Push(value) => (kind == MetricType::Counter, value),
        };
        let before = places.get(&origin.process).and_then(|place| place.latest.as_ref());
        let (time, before) =
            before.map_or((time, None), |(then, value)| (time.max(*then), Some(value)));
        let number_before = before.and_then(Value::number).unwrap_or(0.0);
        let value = match (adds, kind, conform(kind, value)?, before) {
            (false, _, value, _) | (true, MetricType::Integer, value, None) => value,
            (true, MetricType::Float | MetricType::Counter, Value::Float(more), _) => {
                conform(kind, Value::Float(number_before + more))?
            }
            (true, MetricType::Integer, Value::Integer(more), Some(Value::Integer(before))) => {
                Value::Integer(before.saturating_add(more))
            }
            _ => return Err("only a counter, a float or an integer can be added to"),
        };
        let number = value.number().unwrap_or(0.0);
        if kind == MetricType::Counter && number < number_before {
            return Err("a counter cannot go back");
        } else if kind == MetricType::Histogram && !(0.0..=Distribution::LARGEST).contains(&number)
        {
            return Err("a histogram takes values from 0 to 4e12");
        } else if before.is_none() && self.series == MOST_SERIES {
            return Err("a unit can have at most 20,000 series at once");
        }
        self.series += usize::from(before.is_none());
        (*removed, *total) = (false, *total + number - number_before);
        let place = places.entry(origin.process).or_default();
        (place.pid, place.latest) = (origin.pid, Some((time, value.clone())));
        let step = definition.step.filter(|_| kind != MetricType::Histogram);
        place.held =
            step.zip(place.stored).is_some_and(|(step, stored)| (number - stored).abs() < step);
        if !place.held {
            self.messages.store(slot.0, definition, origin.process, place);
        }
        Ok(Taken { origin, value, total: *total })
    }

    pub fn region(&mut self, region: Region) {
        let bytes = REGION_BYTES + region.name.len();
        self.messages.open.regions.push(region);
        self.messages.grow(bytes);
    }

    /// Counts values that were not taken. Only the first few causes keep the name of their metric.
    pub fn refuse(&mut self, metric: &str, cause: &str, count: u64) {
        let named = format!("{}: {cause}", &metric[..metric.floor_char_boundary(40)]);
        if !metric.is_empty() && self.causes.len() < MOST_CAUSES && !self.causes.contains(&named) {
            self.causes.push(named.clone());
        }
        let cause = if self.causes.contains(&named) { named } else { cause.into() };
        let sum = self.messages.open.refused.entry(cause).or_default();
        *sum = sum.saturating_add(count);
        self.messages.grow(1);
    }

    /// Stores what the step held back of a process that has ended; with `0`, of the unit.
    pub(super) fn forget(&mut self, process: TaskId) {
        for (slot, known) in self.metrics.iter_mut().enumerate() {
            if let Some(mut place) = known.places.remove(&process) {
                self.series -= 1;
                if place.held {
                    self.messages.store(slot, &known.definition, process, &mut place);
                }
            }
        }
    }

    /// The processes that have values.
    pub fn processes(&self) -> std::collections::BTreeSet<TaskId> {
        self.metrics.iter().flat_map(|known| known.places.keys().copied()).collect()
    }

    pub fn has_full_message(&self) -> bool {
        !self.messages.full.is_empty()
    }

    pub fn has_news(&self) -> bool {
        self.messages.bytes > 0 || self.has_full_message()
    }

    pub fn take(&mut self) -> Vec<Pushed> {
        self.messages.close();
        std::mem::take(&mut self.messages.full)
    }
}
