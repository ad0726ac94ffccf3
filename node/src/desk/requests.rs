//! Does what `xjob metric`, `xjob rule` and `xjob watch` ask.

use xjob_aggregator::watch::{Origin, Slot, is_built_in};
use xjob_expr::{Function, Rule, Threshold};
use xjob_schemas::{Body, MILLISECOND, Nanos, Reply, Request, SECOND, Scope};

use super::{Desk, Order, Unit, inbox, relay};

impl Desk {
    /// What was pushed before the request is taken in before it.
    pub(super) fn answer(&mut self, unit: &mut Unit, request: Request) -> Reply {
        self.pushers.drain(unit, &mut self.watch, false);
        self.record(unit, true);
        let reply = self.carry_out(unit, request).unwrap_or_else(Reply::Refused);
        self.record(unit, true);
        unit.journal.commit(unit.clock.now());
        reply
    }

    fn slot(&self, metric: &str) -> Result<Slot, String> {
        self.watch.intake.find(metric).ok_or_else(|| {
            if is_built_in(metric) {
                format!("{metric} is a built-in metric")
            } else {
                format!("the job has pushed no metric {metric:?}")
            }
        })
    }

    pub(super) fn carry_out(&mut self, unit: &mut Unit, request: Request) -> Result<Reply, String> {
        let now = unit.clock.now();
        match request {
            Request::AddRule { .. }
            | Request::Signal { .. }
            | Request::SignalProcess { .. }
            | Request::Cancel {}
            | Request::Evict { .. }
            | Request::Suspend {}
            | Request::Resume {}
                if self.ended =>
            {
                return Err(crate::HAS_ENDED.into());
            }
            Request::Flush {} | Request::Commit {} => {}
            Request::Evict { signal, grace } => self.orders.push(Order::Evict { signal, grace }),

            Request::Lead { since, fired } => {
                (self.watch.defers, self.heir) = (false, Some((since, fired)));
                self.listen(since, now);
            }
            Request::Cancel {} => self.orders.push(Order::Cancel),
            Request::Suspend {} => self.orders.push(Order::Suspend(true)),
            Request::Resume {} => self.orders.push(Order::Suspend(false)),
            Request::SignalProcess { signal, pid } => {
                let process = unit
                    .collector
                    .process_of(pid, false)
                    .filter(|&id| unit.collector.end_of(id).is_none());
                let process = process.ok_or_else(|| format!("the job has no process {pid}"))?;
                self.orders.push(Order::SignalProcess { signal, process });
            }
            Request::Signal { signal, all, fired } => {
                let delay =
                    self.kin.as_ref().map_or(0, |_| crate::gateway::Kin::DELAY.as_nanos() as i64);
                let last = fired.as_ref().and_then(|(rule, _)| self.signalled.get(rule));
                if !last.zip(fired.as_ref()).is_some_and(|(&(time, by), (_, from))| {
                    by != *from && now - time < relay::TOGETHER + delay
                }) {
                    self.signalled.extend(fired.map(|(rule, from)| (rule, (now, from))));
                    self.orders.push(Order::Signal { signal, all });
                }
            }
            Request::AddMetric(definition) => {
                let scope = definition.scope;
                let slot = self.watch.intake.declare(definition)?;
                (self.watch.intake.definition(slot).scope == scope)
                    .then_some(())
                    .ok_or("the metric has another scope")?;
            }
            Request::RemoveMetric { metric } => self.watch.intake.remove(self.slot(&metric)?),
            Request::SetStep { metric, step } => {
                self.watch.intake.set_step(self.slot(&metric)?, step)
            }
            Request::SetMetric(mut setting) => {
                let known = self
                    .watch
                    .intake
                    .find(&setting.metric)
                    .map(|slot| self.watch.intake.definition(slot).scope);
                setting.pid = setting
                    .pid
                    .or(setting.caller.filter(|_| setting.scope.or(known) == Some(Scope::Process)));
                let process = match setting.pid {
                    Some(pid) => unit
                        .collector
                        .process_of(pid, false)
                        .ok_or_else(|| format!("the job has no process {pid}"))?,
                    None if setting.scope.or(known) == Some(Scope::Process) => {
                        return Err("the metric is of a process: give --pid".into());
                    }
                    None => 0,
                };
                self.watch.set(&setting, Origin { process, pid: setting.pid }, now)?;
            }
            Request::SetInterval { interval } => {
                let interval = interval.clamp(10 * MILLISECOND, 3600 * SECOND);
                self.orders.push(Order::Interval(interval));
                self.watch.events.push(Body::IntervalChanged { interval });
            }
            Request::SetBuffer { buffer, size } => self.watch.buffers.set(buffer, size)?,
            Request::Drain { buffer } => {
                let drained = self.watch.buffers.drain(&buffer)?;
                self.watch.rules.observe_fill(
                    &buffer.metric,
                    now,
                    self.watch.buffers.fill(&buffer.metric).unwrap_or(0.0),
                );
                return Ok(Reply::Drained(drained));
            }
            Request::AddRule { text } => {
                return self.add_rule(
                    unit,
                    text.parse::<Rule>().map_err(|error| error.to_string())?,
                    now,
                );
            }
            Request::RemoveRule { rule } => {
                self.watch
                    .rules
                    .remove(&rule)
                    .then_some(())
                    .ok_or_else(|| format!("the job has no rule {rule:?}"))?;
                self.watch.events.push(Body::RuleRemoved { rule_id: rule });
            }
        }
        Ok(Reply::Done)
    }

    /// To the values of job scope. It has not judged its own before `own_until`.
    fn listen(&self, since: Nanos, own_until: Nanos) {
        let wanted = inbox::Siblings { first_unit: self.first_unit, since, own_until };
        inbox::follow_siblings(self.location.clone(), self.name, wanted, self.mailbox.postman());
    }

    /// Adding a rule that is there changes nothing. It is to see the other units' values from `since`.
    pub(super) fn add_rule(
        &mut self,
        unit: &mut Unit,
        mut rule: Rule,
        since: Nanos,
    ) -> Result<Reply, String> {
        let (now, id, metric) = (unit.clock.now(), rule.id.clone(), rule.metric.clone());
        if let Some(past) = self.watch.rules.past_firings(&id) {
            return Ok(Reply::Rule { id, past });
        }
        if let (Threshold::Fraction(part), "memory", Function::Value) =
            (&rule.threshold, metric.as_str(), rule.function)
        {
            let whole = self
                .memory_limit
                .or_else(xjob_collectors::node_memory)
                .ok_or("the memory limit is not known")?;
            rule.threshold = Threshold::Number(part * whole as f64);
        }
        if !is_built_in(&metric) && std::mem::take(&mut self.deaf) {
            self.listen(since, Nanos::MIN);
        }
        let distribution = unit
            .journal
            .unit
            .state()
            .metrics
            .get(&metric)
            .and_then(|current| current.distribution.clone());
        let past = unit
            .journal
            .job
            .units
            .values()
            .find_map(|unit| unit.rules.get(&id))
            .map_or(0, |rule| rule.firings);
        let added = Body::RuleAdded { rule_id: id.clone(), rule: rule.text.clone() };
        self.watch.add_rule(rule, now, past, distribution)?;
        unit.journal.write(now, added);
        Ok(Reply::Rule { id, past })
    }
}
