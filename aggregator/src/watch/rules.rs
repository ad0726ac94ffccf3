//! Decides when rules fire: when a condition has turned true, and again only after it was false.

use std::collections::{BTreeMap, VecDeque};

use xjob_expr::lua::{Failure, Verdict};
use xjob_expr::{Action, Function, Rule, Threshold};
use xjob_schemas::{
    Body, Distribution, Firing, MILLISECOND, Nanos, SECOND, TaskId, Value, nanos, seconds,
};

use super::Origin;
use super::scripted::{Scripted, Shared};
use super::spread::Spread;

pub const MOST_RULES: usize = 100;
/// For each rule and second. A value that flaps faster must not flood the log.
const MOST_FIRINGS: u32 = 100;
/// How many times in its window a rate is worked out.
const RATE_STEPS: Nanos = 10;

pub struct Fired {
    pub time: Nanos,
    pub firing: Firing,
    pub action: Option<Action>,
}

struct Armed {
    rule: Rule,
    /// The metric has had a value that the rule can be judged by.
    seen: bool,
    /// The processes whose latest value meets the condition, which is true while there are any.
    meeting: BTreeMap<TaskId, (Option<u32>, Value)>,
    true_since: Option<Nanos>,
    has_fired: bool,
    firings: u64,
    suppressed: u64,
    /// The start of a second, and the firings in it.
    burst: (Nanos, u32),
    /// When it last had a value or was armed, and its last number.
    last: (Nanos, Option<f64>),
    history: VecDeque<(Nanos, f64)>,
    spread: Spread,
    /// When its function is next to be worked out.
    due: Option<Nanos>,
    /// A condition in Lua, until it fails.
    script: Option<Box<Scripted>>,
}

impl Armed {
    fn wants_a_number(&self) -> bool {
        !matches!(
            (self.rule.function, &self.rule.threshold),
            (Function::Stale | Function::Buffer | Function::Lua, _) | (_, Threshold::Text(_))
        )
    }

    fn can_judge(&self, value: &Value) -> bool {
        match self.rule.function {
            Function::Stale => true,
            Function::Buffer => false,
            _ => self.wants_a_number() == value.number().is_some(),
        }
    }

    fn judge(&mut self, origin: Origin, time: Nanos, value: &Value, fired: &mut Vec<Fired>) {
        self.settle(self.rule.holds(value), origin, time, value, fired);
    }

    fn settle(
        &mut self,
        holds: bool,
        origin: Origin,
        time: Nanos,
        value: &Value,
        fired: &mut Vec<Fired>,
    ) {
        // It may have lasted long enough before this value ended it.
        self.fire_if_due(time, fired);
        if holds {
            self.meeting.insert(origin.process, (origin.pid, value.clone()));
            self.true_since.get_or_insert(time);
            self.fire_if_due(time, fired);
        } else {
            self.drop_process(origin.process);
        }
    }

    /// Runs `judge`, and counts the condition if it has passed without a firing, as there were too many.
    fn counting(&mut self, time: Nanos, judge: impl FnOnce(&mut Self)) {
        let held_back = !self.has_fired
            && self.burst.1 == MOST_FIRINGS
            && self.true_since.is_some_and(|since| since + self.rule.lasting <= time);
        let firings = self.firings;
        judge(self);
        self.suppressed +=
            u64::from(held_back && self.true_since.is_none() && self.firings == firings);
    }

    /// Judges its condition in Lua, or puts that off. Returns the event that says so if it fails.
    fn run_script(&mut self, lua: &mut Shared, now: Nanos, fired: &mut Vec<Fired>) -> Option<Body> {
        let script = self.script.as_mut()?;
        self.due = lua.resting_until(now);
        let verdict = self.due.is_none().then(|| lua.judge(script, now))?;
        let ((metric, value), holds) = (script.cause.clone(), verdict == Ok(Verdict::True));
        self.seen |= verdict != Ok(Verdict::Waiting);
        self.fire_if_due(now, fired);
        self.rule.metric = metric;
        self.counting(now, |armed| armed.settle(holds, Origin::default(), now, &value, fired));
        verdict.err().map(|failure| self.disarm(&failure))
    }

    /// No firing has the number 0.
    fn disarm(&mut self, failure: &Failure) -> Body {
        (self.script, self.seen) = (None, true);
        let detail = format!("its condition failed, and is no longer judged: {failure}");
        Body::ActionDone { rule_id: self.rule.id.clone(), number: 0, ok: false, detail }
    }

    fn is_about(&self, metric: &str) -> bool {
        match &self.script {
            Some(script) => script.reads(metric),
            None => self.rule.function != Function::Lua && self.rule.metric == metric,
        }
    }

    fn drop_process(&mut self, process: TaskId) {
        if self.meeting.remove(&process).is_some() && self.meeting.is_empty() {
            (self.true_since, self.has_fired) = (None, false);
        }
    }

    fn fires_at(&self) -> Option<Nanos> {
        let due = self.true_since.filter(|_| !self.has_fired)?.saturating_add(self.rule.lasting);
        Some(if self.burst.1 < MOST_FIRINGS { due } else { due.max(self.burst.0 + SECOND) })
    }

    fn fire_if_due(&mut self, time: Nanos, fired: &mut Vec<Fired>) {
        let Some((pid, value)) = self
            .meeting
            .values()
            .next()
            .filter(|_| self.fires_at().is_some_and(|due| due <= time))
            .cloned()
        else {
            return;
        };
        self.burst =
            if time - self.burst.0 < SECOND { (self.burst.0, self.burst.1 + 1) } else { (time, 1) };
        (self.has_fired, self.firings) = (true, self.firings + 1);
        let Rule { id, text, metric, action, .. } = self.rule.clone();
        let firing = Firing {
            rule_id: id,
            rule: text,
            number: self.firings,
            metric,
            value,
            pid,
            suppressed: std::mem::take(&mut self.suppressed),
        };
        fired.push(Fired { time, firing, action });
    }

    fn observe(&mut self, origin: Origin, time: Nanos, value: &Value, fired: &mut Vec<Fired>) {
        self.seen |= self.can_judge(value);
        match self.rule.function {
            Function::Value => self.counting(time, |armed| armed.judge(origin, time, value, fired)),
            Function::Stale => {
                self.work_out(time, fired);
                self.last.0 = self.last.0.max(time);
                self.work_out(self.last.0, fired);
            }
            Function::Rate(_) | Function::Percentile(_) => {
                self.last.1 = value.number();
                if let (Function::Percentile(_), Some(value)) = (self.rule.function, value.number())
                {
                    self.spread.record(value, 1);
                }
                self.due.get_or_insert(time);
            }
            Function::Buffer | Function::Lua => {}
        }
    }

    fn work_out(&mut self, now: Nanos, fired: &mut Vec<Fired>) {
        self.due = None;
        let result = match (self.rule.function, &self.rule.threshold) {
            (Function::Stale, &Threshold::Number(limit)) => {
                let crossing = self.last.0.saturating_add(nanos(limit)).saturating_add(MILLISECOND);
                self.due = Some(crossing).filter(|&crossing| crossing > now);
                Some(seconds(now - self.last.0).max(0.0))
            }
            (Function::Rate(window), _) => self.last.1.and_then(|value| {
                self.due = Some(now + window / RATE_STEPS);
                self.history.push_back((now, value));
                while self.history.get(1).is_some_and(|&(time, _)| now - time >= window) {
                    self.history.pop_front();
                }
                let &(then, before) =
                    self.history.front().filter(|&&(then, _)| now - then >= window)?;
                Some((value - before) / seconds(now - then))
            }),
            (Function::Percentile(percent), _) => self.spread.percentile(percent),
            _ => None,
        };
        result
            .into_iter()
            .for_each(|result| self.judge(Origin::default(), now, &Value::Float(result), fired));
    }
}

#[derive(Default)]
pub struct Rules {
    armed: Vec<Armed>,
    /// For the caller to record and act on.
    pub fired: Vec<Fired>,
    /// The events of conditions that have failed.
    pub(super) failures: Vec<Body>,
    pub(super) lua: Shared,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.armed.is_empty()
    }

    pub(super) fn has_script(&self) -> bool {
        self.armed.iter().any(|armed| armed.script.is_some())
    }

    /// For a rule that is there already: how many of its firings are of conditions that have passed.
    pub fn past_firings(&self, id: &str) -> Option<u64> {
        self.armed
            .iter()
            .find(|armed| armed.rule.id == id)
            .map(|armed| armed.firings - u64::from(armed.has_fired))
    }

    /// The rule starts from the metric's `latest` value and its distribution, where it has them.
    /// Its firings are numbered on from `firings`.
    pub(super) fn add(
        &mut self,
        rule: Rule,
        now: Nanos,
        firings: u64,
        latest: Option<(Origin, Nanos, Value)>,
        distribution: Option<Distribution>,
    ) -> Result<(), &'static str> {
        if self.armed.len() == MOST_RULES {
            return Err("a unit can have at most 100 rules");
        }
        let is_percentile = matches!(rule.function, Function::Percentile(_));
        let mut armed = Armed {
            seen: false,
            meeting: BTreeMap::new(),
            true_since: None,
            has_fired: false,
            firings,
            suppressed: 0,
            burst: (now, 0),
            last: latest.as_ref().map_or((now, None), |(_, time, value)| (*time, value.number())),
            history: VecDeque::new(),
            spread: distribution.filter(|_| is_percentile).map(Spread::from).unwrap_or_default(),
            due: Some(now).filter(|_| rule.function != Function::Lua),
            script: None,
            rule,
        };
        armed.seen = latest.as_ref().is_some_and(|(.., value)| armed.can_judge(value));
        if let (Function::Value, Some((origin, _, value))) = (armed.rule.function, &latest) {
            armed.judge(*origin, now, value, &mut self.fired);
        }
        self.armed.push(armed);
        Ok(())
    }

    /// Sets off the rule that was added last. Only a supervisor does, so no replay runs Lua.
    pub(super) fn start_script(&mut self, now: Nanos) {
        let Some(armed) = self.armed.last_mut() else { return };
        let Threshold::Lua(chunk) = &armed.rule.threshold else { return };
        match Scripted::new(chunk) {
            Ok(script) => armed.script = Some(script.into()),
            Err(failure) => self.failures.push(armed.disarm(&failure)),
        }
        self.failures.extend(armed.run_script(&mut self.lua, now, &mut self.fired));
    }

    pub(super) fn want_a_number(&self, metric: &str) -> bool {
        self.armed.iter().any(|armed| armed.rule.metric == metric && armed.wants_a_number())
    }

    pub fn remove(&mut self, id: &str) -> bool {
        self.armed.extract_if(.., |armed| armed.rule.id == id).count() > 0
    }

    pub fn observe(&mut self, metric: &str, origin: Origin, time: Nanos, value: &Value) {
        if self.has_script() {
            self.lua.note(metric, value);
        }
        for armed in self.armed.iter_mut().filter(|armed| armed.is_about(metric)) {
            let Some(script) = &mut armed.script else {
                armed.observe(origin, time, value, &mut self.fired);
                continue;
            };
            script.cause = (metric.into(), value.clone());
            // One that was put off waits for its turn.
            if armed.due.is_none() {
                self.failures.extend(armed.run_script(&mut self.lua, time, &mut self.fired));
            }
        }
    }

    pub fn observe_fill(&mut self, metric: &str, time: Nanos, fill: f64) {
        for armed in self
            .armed
            .iter_mut()
            .filter(|armed| armed.rule.function == Function::Buffer && armed.rule.metric == metric)
        {
            armed.seen = true;
            armed.judge(Origin::default(), time, &Value::Float(fill), &mut self.fired);
        }
    }

    pub(super) fn leave_to_another(&mut self, metric: &str) {
        for armed in self.armed.iter_mut().filter(|armed| armed.is_about(metric)) {
            (armed.seen, armed.due) = (true, armed.due.filter(|_| armed.script.is_some()));
        }
    }

    pub(super) fn forget(&mut self, process: TaskId) {
        self.armed.iter_mut().for_each(|armed| armed.drop_process(process));
    }

    /// Does what only the passing of time brings.
    pub fn advance(&mut self, now: Nanos) {
        let is_due = |armed: &Armed| armed.due.is_some_and(|due| due <= now);
        let mut put_off = Vec::from_iter(
            self.armed.iter_mut().filter(|armed| is_due(armed) && armed.script.is_some()),
        );
        put_off.sort_by_key(|armed| armed.script.as_ref().map(|script| script.judged));
        for armed in put_off {
            self.failures.extend(armed.run_script(&mut self.lua, now, &mut self.fired));
        }
        for armed in &mut self.armed {
            if is_due(armed) {
                armed.work_out(now, &mut self.fired);
            }
            armed.fire_if_due(now, &mut self.fired);
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Nanos> {
        self.armed.iter().flat_map(|armed| [armed.due, armed.fires_at()]).flatten().min()
    }

    /// The rules whose metric has never had a value.
    pub fn idle(&self) -> impl Iterator<Item = &Rule> {
        self.armed.iter().filter(|armed| !armed.seen).map(|armed| &armed.rule)
    }
}
