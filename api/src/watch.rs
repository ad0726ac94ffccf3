//! Subscriptions: the firings of a job's rules, from a position in the log until the job ends.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow::{self, Continue};

use anyhow::Result;
use xjob_aggregator::watch::{Fired, Origin, Replay};
use xjob_aggregator::{JobState, Sequence, UnitState};
use xjob_expr::{Function, Rule, Threshold};
use xjob_node::{replay, warn};
use xjob_schemas::{
    Body, Filter, Firing, JobId, MILLISECOND, Nanos, Reply, Request, Stream, UnitId, Value,
};
use xjob_store::Position;

use crate::{Service, accepted};

/// How late a rule that was just added may be in noticing a condition that holds.
const SLACK: Nanos = 200 * MILLISECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// A rule is run over the samples from before it was added, and this many of those firings are passed over.
    Replayed(usize),
    After(Position),
    /// Conditions that hold now, or come later.
    Now,
}

impl Start {
    pub const BEGINNING: Self = Self::Replayed(0);
}

/// As text, it is a token that users hand back.
impl std::fmt::Display for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Replayed(count) => write!(f, "r{count}"),
            Self::After(position) => position.fmt(f),
            Self::Now => f.write_str("now"),
        }
    }
}

impl std::str::FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let replayed = text.strip_prefix('r').and_then(|count| count.parse().ok());
        replayed.map_or_else(|| text.parse().map(Self::After), |count| Ok(Self::Replayed(count)))
    }
}

/// What a rule would have done in a unit before it was added.
struct Past {
    fired: Vec<Fired>,
    /// If the last one's condition still held then: by when the rule will have fired for it again.
    repeat_until: Option<Nanos>,
    had_values: bool,
}

pub struct Notice {
    pub job: JobId,
    pub unit: UnitId,
    pub time: Nanos,
    pub firing: Firing,
    /// Where to go on after it. If that is `Replayed`, it is not in the log.
    pub resume: Start,
}

impl Notice {
    pub fn json(&self) -> serde_json::Value {
        let mut line = xjob_exporters::json::firing(self.job, self.unit, self.time, &self.firing);
        line["position"] = self.resume.to_string().into();
        line["replayed"] = matches!(self.resume, Start::Replayed(_)).into();
        line
    }
}

impl Service {
    /// A rule, given with its text, is added to the job and stays. Without one, all rules count.
    pub fn watch(
        &self,
        job: &JobState,
        rule: Option<(&Rule, &str)>,
        start: Start,
        mut each: impl FnMut(Notice) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let after = match start {
            Start::After(position) => position,
            Start::Now if rule.is_none() => self.log().head(Stream::Events)?.last,
            _ => Position::START,
        };
        // For each unit: its firings that are old, and until when its first new one is a repeat.
        let (mut old, mut repeats) = (HashMap::new(), HashMap::new());
        let mut seen = start != Start::BEGINNING;
        if let Some((rule, text)) = rule {
            for (&unit, state) in &job.units {
                let past = self.arm(job, (unit, state), text)?;
                old.insert(unit, if start == Start::Now { past } else { 0 });
            }
            // Lua runs only in supervisors.
            if let Start::Replayed(passed) = start
                && rule.function != Function::Lua
            {
                let mut earlier = Vec::new();
                for (unit, past) in self.replay(job.id, rule)? {
                    earlier.extend(past.fired.into_iter().map(|fired| (unit, fired)));
                    repeats.extend(past.repeat_until.map(|until| (unit, until)));
                    seen |= past.had_values;
                }
                earlier.sort_by_key(|(_, fired)| fired.time);
                for (index, (unit, Fired { time, firing, .. })) in
                    earlier.into_iter().enumerate().skip(passed)
                {
                    let notice = Notice {
                        job: job.id,
                        unit,
                        time,
                        firing,
                        resume: Start::Replayed(index + 1),
                    };
                    if each(notice)?.is_break() {
                        return Ok(());
                    }
                }
            }
        }
        let mut stopped = false;
        self.events(job.id, true, |message, position, state| {
            let unit = message.unit;
            match (&message.body, rule) {
                (Body::UnitStarted(_), Some((_, text))) if !old.contains_key(&unit) => {
                    self.arm(state, (unit, &state.units[&unit]), text)?;
                }
                (Body::UnitEnded(report), Some((rule, _))) => {
                    seen |= state
                        .units
                        .get(&unit)
                        .is_some_and(|unit| unit.rules.contains_key(&rule.id))
                        && !report.idle_rules.contains(&rule.text);
                }
                (Body::ActionDone { rule_id, number: 0, detail, .. }, _)
                    if position > after && rule.is_none_or(|(rule, _)| rule.id == *rule_id) =>
                {
                    warn(format_args!("rule {rule_id}: {}", detail.replace(char::is_control, " ")));
                }
                (Body::RuleFired(firing), _)
                    if rule.is_none_or(|(rule, _)| rule.id == firing.rule_id) =>
                {
                    let is_repeat =
                        repeats.remove(&unit).is_some_and(|until| message.time <= until);
                    if position > after
                        && !is_repeat
                        && old.get(&unit).is_none_or(|&past| firing.number > past)
                    {
                        seen = true;
                        let flow = each(Notice {
                            job: job.id,
                            unit,
                            time: message.time,
                            firing: firing.clone(),
                            resume: Start::After(position),
                        })?;
                        stopped = flow.is_break();
                        return Ok(flow);
                    }
                }
                _ => {}
            }
            Ok(Continue(()))
        })?;
        match rule.filter(|_| !seen && !stopped) {
            Some((rule, _)) if rule.function == Function::Lua => warn(
                "the job had no values for the condition since it was added, and Lua is not run over earlier ones",
            ),
            Some((rule, _)) => warn(format_args!("the job never had a value of {}", rule.metric)),
            None => {}
        }
        Ok(())
    }

    /// Returns how many of the rule's firings are over.
    fn arm(&self, job: &JobState, unit: (UnitId, &UnitState), text: &str) -> Result<u64> {
        match self.ask_one(job, unit, &Request::AddRule { text: text.into() })? {
            Some(Reply::Rule { past, .. }) => return Ok(past),
            Some(Reply::Refused(cause)) if cause == xjob_node::HAS_ENDED => {}
            Some(other) => _ = accepted(other)?,
            None => self.await_end(job, unit.0)?,
        }
        Ok(u64::MAX)
    }

    fn replay(&self, job: JobId, rule: &Rule) -> Result<BTreeMap<UnitId, Past>> {
        let (mut added, mut states, mut last) =
            (HashMap::new(), HashMap::<_, Vec<_>>::new(), JobState::new(job));
        self.events(job, false, |message, _, state| {
            match &message.body {
                Body::RuleAdded { rule_id, .. } if *rule_id == rule.id => {
                    _ = added.entry(message.unit).or_insert(message.time)
                }
                Body::UnitStarted(_)
                | Body::UnitSuspended {}
                | Body::UnitResumed {}
                | Body::UnitEnded(_)
                | Body::UnitLost(_) => {
                    if let Some(unit) = state.units.get(&message.unit) {
                        states
                            .entry(message.unit)
                            .or_default()
                            .push((unit.ended().unwrap_or(message.time), unit.status().state));
                        last.units.insert(message.unit, unit.clone());
                    }
                }
                _ => {}
            }
            Ok(Continue(()))
        })?;
        let mut found = BTreeMap::new();
        for (&id, unit) in &last.units {
            let (until, mut rule) = (
                added.get(&id).copied().or(unit.ended()).unwrap_or_else(xjob_node::now),
                rule.clone(),
            );
            if let (Threshold::Fraction(part), "memory") = (&rule.threshold, rule.metric.as_str()) {
                rule.threshold = Threshold::Number(
                    unit.spec
                        .memory_limit_bytes
                        .or_else(xjob_collectors::node_memory)
                        .map_or(f64::INFINITY, |whole| part * whole as f64),
                );
            }
            let window = if let Function::Rate(window) = rule.function { 2 * window } else { 0 };
            let repeat_until = until
                .saturating_add(rule.lasting)
                .saturating_add(window + unit.spec.interval + SLACK);
            let (mut replay, mut sequence) =
                (Replay::new(rule.clone(), unit.started, until), Sequence::default());
            for (time, state) in states[&id].iter().filter(|_| rule.metric == "state") {
                replay.observe(Origin::default(), *time, &Value::Text(state.name()));
            }
            for entry in replay::messages(
                self.log(),
                Filter::unit(Stream::Samples, job, id),
                Position::START,
            )? {
                let (message, _) = entry?;
                if message.time > until.saturating_add(unit.spec.interval + SLACK) {
                    break;
                } else if message.writer == unit.writer && sequence.admit(&message) {
                    replay.read(&message.body);
                }
            }
            let (fired, holds, had_values) = replay.finish();
            found.insert(
                id,
                Past { fired, repeat_until: holds.then_some(repeat_until), had_values },
            );
        }
        Ok(found)
    }
}
