//! The conditions of a unit's rules that are in Lua, and the values that they see.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use xjob_expr::is_metric_name;
use xjob_expr::lua::{Condition, Failure, Verdict};
use xjob_schemas::{Attribute, MILLISECOND, MetricType, Nanos, SECOND, Value};

/// How many of each metric's numbers `recent` can give.
const RECENT: usize = 256;
/// Ten times what a step takes, so that Lua has a tenth of the supervisor's time.
const NANOS_PER_STEP: u64 = 200;
/// How far ahead of that share it may get, and how soon after it goes on.
const BURST: Nanos = SECOND;
const PAUSE: Nanos = 10 * MILLISECOND;

pub(super) struct Scripted {
    condition: Condition,
    /// The metrics that it asked for last time. No others can change its mind.
    reads: BTreeSet<String>,
    /// The metric that had a value last, and that value.
    pub cause: (String, Value),
    pub judged: Nanos,
}

impl Scripted {
    pub(super) fn new(chunk: &str) -> Result<Self, Failure> {
        let cause = ("lua".into(), Value::Integer(1));
        Ok(Self { condition: Condition::new(chunk)?, reads: BTreeSet::new(), cause, judged: 0 })
    }

    pub(super) fn reads(&self, metric: &str) -> bool {
        self.reads.contains(metric)
    }
}

/// What the conditions share. It takes in values only while there are some.
#[derive(Default)]
pub(super) struct Shared {
    metrics: HashMap<String, (Value, VecDeque<f64>)>,
    /// The metrics whose 0 and 1 are false and true.
    flags: HashSet<String>,
    /// Until when the steps so far have used up Lua's share.
    spent: Nanos,
}

impl Shared {
    pub(super) fn note_kind(&mut self, metric: &str, kind: MetricType) {
        if kind == MetricType::Bool && !self.flags.contains(metric) {
            self.flags.insert(metric.into());
        }
    }

    pub(super) fn note(&mut self, metric: &str, value: &Value) {
        let (latest, numbers) = match self.metrics.get_mut(metric) {
            Some(known) => known,
            None => self.metrics.entry(metric.into()).or_insert((value.clone(), VecDeque::new())),
        };
        latest.clone_from(value);
        if numbers.len() == RECENT {
            numbers.pop_front();
        }
        numbers.extend(value.number());
    }

    pub(super) fn forget_values(&mut self) {
        self.metrics.clear();
    }

    /// When conditions can be judged again, if they cannot now.
    pub(super) fn resting_until(&self, now: Nanos) -> Option<Nanos> {
        (self.spent > now + BURST).then(|| self.spent - BURST + PAUSE)
    }

    fn latest(&self, metric: &str) -> Option<Attribute> {
        Some(match &self.metrics.get(metric)?.0 {
            Value::Integer(flag) if self.flags.contains(metric) => Attribute::Bool(*flag != 0),
            Value::Integer(whole) => Attribute::Integer(*whole),
            Value::Float(number) => Attribute::Real(*number),
            Value::Text(text) => Attribute::Text(text.clone()),
        })
    }

    fn recent(&self, metric: &str) -> Option<Attribute> {
        let numbers = &self.metrics.get(metric)?.1;
        Some(Attribute::List(numbers.iter().copied().map(Attribute::Real).collect()))
    }

    pub(super) fn judge(&mut self, script: &mut Scripted, now: Nanos) -> Result<Verdict, Failure> {
        let (reads, mut steps) = (RefCell::new(BTreeSet::new()), 0);
        let note = |metric: &str| {
            is_metric_name(metric).then(|| reads.borrow_mut().insert(metric.to_owned()))
        };
        let verdict = script.condition.judge(
            |metric| note(metric).and(self.latest(metric)),
            |metric| note(metric).and(self.recent(metric)),
            &mut steps,
        );
        (script.reads, script.judged) = (reads.into_inner(), now);
        self.spent =
            self.spent.max(now).saturating_add_unsigned(steps.saturating_mul(NANOS_PER_STEP));
        if script.cause.0 == "lua" {
            let known = script.reads.iter().find_map(|metric| self.metrics.get_key_value(metric));
            script.cause = known.map_or(script.cause.clone(), |(metric, (value, _))| {
                (metric.clone(), value.clone())
            });
        }
        verdict
    }
}
