//! What a unit does with each value as it comes: checks it, shows it to the rules and buffers, and
//! keeps it for the log. It runs in the supervisor, next to the source, and is handed the time.

mod buffers;
mod intake;
mod rules;
mod scripted;
mod spread;
mod stored;
mod typed;

use std::collections::BTreeMap;

use xjob_expr::{Function, Rule};
use xjob_schemas::{
    Body, Definition, Distribution, Metric, MetricType, Nanos, Scope, TaskId, UnitId, Value, Values,
};

use buffers::Buffers;
pub use intake::{Change, Intake, Slot};
pub use rules::{Fired, MOST_RULES, Rules};
pub use stored::{Replay, Stored};

/// The process that a value is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// 0, with no pid, for the unit as a whole.
    pub process: TaskId,
    pub pid: Option<u32>,
}

/// The names that rules and buffers know beside those of [`Metric::ALL`].
const DERIVED: [&str; 3] = ["memory", "cpu", "time_left"];

pub fn is_built_in(name: &str) -> bool {
    DERIVED.contains(&name) || Metric::ALL.iter().any(|info| info.name == name)
}

#[derive(Default)]
pub struct Watch {
    pub intake: Intake,
    pub rules: Rules,
    pub buffers: Buffers,
    /// For the caller to write.
    pub events: Vec<Body>,
    /// Another unit judges the metrics of job scope.
    pub defers: bool,
    /// What the other units have added to each counter of job scope.
    shares: BTreeMap<String, BTreeMap<UnitId, f64>>,
}

/// Rules see a timestamp in seconds.
fn for_rules(kind: MetricType, value: &Value) -> Value {
    match (kind, value) {
        (MetricType::Timestamp, &Value::Integer(moment)) => {
            Value::Float(xjob_schemas::seconds(moment))
        }
        _ => value.clone(),
    }
}

impl Watch {
    pub fn push(
        &mut self,
        slot: Slot,
        origin: Origin,
        time: Nanos,
        change: Change,
    ) -> Result<(), &'static str> {
        let taken = self.intake.push(slot, origin, time, change)?;
        let Definition { name, kind, scope, .. } = self.intake.definition(slot);
        self.rules.lua.note_kind(name, *kind);
        match kind {
            _ if self.defers && *scope == Scope::Job => self.rules.leave_to_another(name),
            MetricType::Counter => self.rules.observe(
                name,
                Origin::default(),
                time,
                &Value::Float(taken.total + self.others(name)),
            ),
            _ => self.rules.observe(name, taken.origin, time, &for_rules(*kind, &taken.value)),
        }
        if let Some(fill) =
            self.buffers.keep(name, *kind, (time, taken.origin.pid, taken.value), &mut self.events)
        {
            self.rules.observe_fill(name, time, fill);
        }
        self.events.append(&mut self.rules.failures);
        Ok(())
    }

    fn others(&self, counter: &str) -> f64 {
        self.shares.get(counter).map_or(0.0, |shares| shares.values().sum())
    }

    /// Shows the rules a value of job scope that another unit has stored.
    pub fn overhear(
        &mut self,
        unit: UnitId,
        Definition { name, kind, .. }: &Definition,
        time: Nanos,
        value: &Value,
    ) {
        let mut value = for_rules(*kind, value);
        self.rules.lua.note_kind(name, *kind);
        if *kind == MetricType::Counter {
            self.shares
                .entry(name.clone())
                .or_default()
                .insert(unit, value.number().unwrap_or(0.0));
            let own = self.intake.find(name).and_then(|slot| self.intake.latest(slot)?.2.number());
            value = Value::Float(own.unwrap_or(0.0) + self.others(name));
        }
        self.rules.observe(name, Origin::default(), time, &value);
    }

    fn is_deferred(&self, metric: &str) -> bool {
        self.defers
            && self
                .intake
                .find(metric)
                .is_some_and(|slot| self.intake.definition(slot).scope == Scope::Job)
    }

    /// As rules see it.
    fn latest(&self, metric: &str, now: Nanos) -> Option<(Origin, Nanos, Value)> {
        let Some(slot) = self.intake.find(metric).filter(|_| !self.is_deferred(metric)) else {
            return (metric == "state")
                .then(|| (Origin::default(), now, Value::Text("running".into())));
        };
        let (origin, time, value) = self.intake.latest(slot)?;
        let value = match self.intake.definition(slot).kind {
            MetricType::Counter => {
                Value::Float(value.number().unwrap_or(0.0) + self.others(metric))
            }
            kind => for_rules(kind, &value),
        };
        Some((origin, time, value))
    }

    /// Which metrics a condition in Lua is about shows only as it runs, so it starts from all.
    fn add_script(&mut self, rule: Rule, now: Nanos, firings: u64) -> Result<(), &'static str> {
        if !self.rules.has_script() {
            self.rules.lua.forget_values();
            for metric in self.intake.names().chain(["state"]) {
                if let Some((.., value)) = self.latest(metric, now) {
                    self.rules.lua.note(metric, &value);
                }
            }
        }
        self.rules.add(rule, now, firings, None, None)?;
        self.rules.start_script(now);
        self.events.append(&mut self.rules.failures);
        Ok(())
    }

    /// The rule starts from its metric's latest value, or from the unit's state.
    pub fn add_rule(
        &mut self,
        rule: Rule,
        now: Nanos,
        firings: u64,
        distribution: Option<Distribution>,
    ) -> Result<(), &'static str> {
        if rule.function == Function::Lua {
            return self.add_script(rule, now, firings);
        }
        let metric = rule.metric.clone();
        self.rules.add(rule, now, firings, self.latest(&metric, now), distribution)?;
        if self.is_deferred(&metric) {
            self.rules.leave_to_another(&metric);
        }
        self.buffers
            .fill(&metric)
            .into_iter()
            .for_each(|fill| self.rules.observe_fill(&metric, now, fill));
        Ok(())
    }

    /// Takes in a sample of the unit's built-in metrics.
    pub fn sample(
        &mut self,
        time: Nanos,
        values: &Values,
        cores: Option<f64>,
        time_left: Option<f64>,
    ) {
        if self.rules.is_empty() && self.buffers.is_empty() {
            return;
        }
        let named = values.iter().filter_map(|(metric, value)| {
            metric.info().map(|info| (info.name, Some(info.scale(value))))
        });
        let derived = DERIVED.into_iter().zip([
            values.get(Metric::MEMORY).map(|bytes| bytes as f64),
            cores,
            time_left,
        ]);
        for (name, value) in
            named.chain(derived).filter_map(|(name, value)| Some((name, Value::Float(value?))))
        {
            self.rules.observe(name, Origin::default(), time, &value);
            if let Some(fill) =
                self.buffers.keep(name, MetricType::Float, (time, None, value), &mut self.events)
            {
                self.rules.observe_fill(name, time, fill);
            }
        }
        self.events.append(&mut self.rules.failures);
    }

    pub fn forget(&mut self, process: TaskId) {
        self.intake.forget(process);
        self.rules.forget(process);
        self.events.append(&mut self.rules.failures);
    }
}
