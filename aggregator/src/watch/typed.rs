//! Values that come as text: from a shell, or matched in a program's output.

use xjob_schemas::{Definition, MetricType, Nanos, Scope, Setting, Value};

use super::{Change, Origin, Watch};

/// Any number is a float, so that a metric which starts at 1 can go on to 0.5.
fn guess(text: &str) -> MetricType {
    match text.trim() {
        "true" | "false" => MetricType::Bool,
        text if text.parse::<f64>().is_ok() => MetricType::Float,
        text if text.parse::<jiff::Timestamp>().is_ok() => MetricType::Timestamp,
        _ => MetricType::Text,
    }
}

fn parse(kind: MetricType, typed: &str, now: Nanos) -> Result<Value, &'static str> {
    let text = typed.trim().to_lowercase();
    match (kind, text.as_str()) {
        (MetricType::Text, _) => Ok(Value::Text(typed.into())),
        (MetricType::Bool, "true" | "yes" | "1") => Ok(Value::Integer(1)),
        (MetricType::Bool, "false" | "no" | "0") => Ok(Value::Integer(0)),
        (MetricType::Bool, _) => Err("the value is not true or false"),
        (MetricType::Timestamp, "now") => Ok(Value::Integer(now)),
        (MetricType::Timestamp, _) => {
            let moment = typed
                .trim()
                .parse::<jiff::Timestamp>()
                .ok()
                .and_then(|moment| moment.as_nanosecond().try_into().ok());
            moment
                .map(Value::Integer)
                .ok_or("the value is not `now` or a time such as 2030-01-31T12:00:00Z")
        }
        (MetricType::Integer, _) => {
            text.parse().map(Value::Integer).map_err(|_| "the value is not a whole number")
        }
        _ => text.parse().map(Value::Float).map_err(|_| "the value is not a number"),
    }
}

impl Watch {
    /// Declares the metric if it is not known, and if the value is good.
    pub fn set(
        &mut self,
        setting: &Setting,
        origin: Origin,
        time: Nanos,
    ) -> Result<(), &'static str> {
        let known = self.intake.find(&setting.metric).map(|slot| self.intake.definition(slot));
        let kind = setting.kind.or(known.map(|known| known.kind)).unwrap_or_else(|| {
            match guess(&setting.value) {
                _ if setting.add => MetricType::Counter,
                // A first value such as N/A must not put the metric out of a rule's reach.
                MetricType::Text if self.rules.want_a_number(&setting.metric) => MetricType::Float,
                kind => kind,
            }
        });
        let scope = setting
            .scope
            .or(known.map(|known| known.scope))
            .unwrap_or(if setting.pid.is_some() { Scope::Process } else { Scope::Unit });
        if known.is_some_and(|known| known.scope != scope)
            || (setting.pid.is_some() && scope != Scope::Process)
        {
            return Err("the metric has another scope");
        }
        let value = parse(kind, &setting.value, time)?;
        if value.number().is_some_and(|number| !number.is_finite()) {
            return Err(super::intake::NOT_FINITE);
        }
        let slot = self.intake.declare(Definition {
            name: setting.metric.clone(),
            kind,
            scope,
            ..Definition::default()
        })?;
        self.push(
            slot,
            origin,
            time,
            if setting.add { Change::Add(value) } else { Change::Set(value) },
        )
    }
}
