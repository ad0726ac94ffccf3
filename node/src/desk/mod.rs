//! The supervisor's dealings with values and requests: where they come in, and what they set off.
//!
//! A job that pushes nothing and has no rules gives it nothing to wake up for.

mod actions;
mod door;
mod inbox;
mod mailbox;
pub(crate) mod matcher;
mod params;
mod pushers;
mod relay;
mod requests;
pub(crate) mod statsd;

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use xjob_aggregator::State;
use xjob_aggregator::watch::{Fired, Origin, Watch};
use xjob_collectors::{Clock, Collector};
use xjob_expr::Action;
use xjob_schemas::{
    Body, Exit, Firing, MILLISECOND, Nanos, Request, SECOND, TaskId, UnitId, Value, Values,
};
use xjob_store::{Location, SpoolName};

use crate::gateway::Kin;
use crate::journal::Journal;
use crate::run::Berth;
use crate::{Inherited, Run};
use actions::Actions;
pub use door::ask;
use door::{Door, Visitor};
use mailbox::Mailbox;
pub(crate) use mailbox::{Mail, Postman};
use pushers::Pushers;
use statsd::Statsd;

/// How soon pushed values are written. A firing is written at once.
const FLUSH: Nanos = 100 * MILLISECOND;
/// A job that is over by then never follows the log for requests from other hosts.
const INBOX_DELAY: Nanos = SECOND;

/// What only the supervisor can do.
pub(crate) enum Order {
    Signal { signal: i32, all: bool },
    SignalProcess { signal: i32, process: TaskId },
    Cancel,
    Suspend(bool),
    Interval(Nanos),
    Evict { signal: i32, grace: Nanos },
}

/// The supervisor's parts that the desk works with.
pub(crate) struct Unit<'a> {
    pub clock: Clock,
    pub collector: &'a mut Collector,
    pub journal: &'a mut Journal,
}

pub(crate) struct Desk {
    watch: Watch,
    /// Readable when the door, the mailbox or the StatsD socket is.
    ready: Epoll,
    door: Option<Door>,
    mailbox: Mailbox,
    statsd: Option<Statsd>,
    pushers: Pushers,
    params: Option<params::Showcase>,
    actions: Actions,
    name: SpoolName,
    location: Location,
    /// When to begin following the log for requests.
    inbox: Option<Nanos>,
    /// The job may have other units.
    shared: bool,
    /// Those that it reaches without the log.
    pub kin: Option<Kin>,
    /// It leads such a job, and has yet to follow the others' values.
    deaf: bool,
    first_unit: UnitId,
    /// If it has taken the lead over: from when, and which rules had fired by then.
    heir: Option<(Nanos, Vec<String>)>,
    /// For each rule that has sent a signal: when, and which unit's firing it was.
    signalled: HashMap<String, (Nanos, UnitId)>,
    /// What `memory > 80%` is a part of.
    memory_limit: Option<i64>,
    /// When the batch system will end the job, in seconds since the epoch.
    time_limit: Option<f64>,
    flush_at: Option<Nanos>,
    orders: Vec<Order>,
    ended: bool,
}

impl Desk {
    /// Starts no thread, so it can come before the fork.
    pub(crate) fn open(
        run: &Run,
        name: SpoolName,
        berth: &Berth,
        location: &Location,
        inherited: Inherited,
        now: Nanos,
    ) -> Result<Self> {
        let (ready, mailbox) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Mailbox::new()?);
        let door = Door::open(name)
            .inspect_err(|error| crate::warn(format_args!("the job cannot push metrics: {error}")))
            .ok();
        let statsd = run.statsd.map(Statsd::bind).transpose()?;
        for fd in [Some(mailbox.fd()), door.as_ref().map(Door::fd), statsd.as_ref().map(Statsd::fd)]
            .into_iter()
            .flatten()
        {
            ready.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        let mut watch = Watch::default();
        watch.defers = !berth.leads;
        Ok(Self {
            watch,
            name,
            shared: berth.shared,
            kin: berth.kin.clone(),
            deaf: berth.shared && berth.leads,
            first_unit: berth.first_unit,
            heir: None,
            location: location.clone(),
            signalled: HashMap::new(),
            actions: Actions::new(name, inherited, mailbox.postman()),
            ready,
            door,
            mailbox,
            statsd,
            pushers: Pushers::new(now),
            params: None,
            inbox: (!location.is_embedded() && berth.owner.is_some()).then_some(now + INBOX_DELAY),
            memory_limit: None,
            time_limit: std::env::var("SLURM_JOB_END_TIME").ok().and_then(|time| time.parse().ok()),
            flush_at: None,
            orders: Vec::new(),
            ended: false,
        })
    }

    /// What the job needs in its environment to reach the desk.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let socket = (
            xjob::wire::SOCKET_VARIABLE,
            self.door.as_ref().map(|door| door.name.clone()).unwrap_or_default(),
        );
        self.statsd
            .as_ref()
            .and_then(Statsd::address)
            .map(|address| ("XJOB_STATSD", address))
            .into_iter()
            .chain([socket])
    }

    pub(crate) fn postman(&self) -> Postman {
        self.mailbox.postman()
    }

    /// Has the tasks of a script's steps end as it does. Their `srun` would kill them with no warning.
    pub(crate) fn evict_steps(&self, signal: i32, grace: Nanos) {
        if let Some(kin) = self.kin.clone().filter(Kin::is_script) {
            let tell = move || kin.tell("end", &Request::Evict { signal, grace });
            let _ = std::thread::Builder::new().spawn(tell);
        }
    }

    /// Arms the rules that the unit starts with.
    pub(crate) fn begin(&mut self, unit: &mut Unit, run: &Run, memory_limit: Option<i64>) {
        self.memory_limit = memory_limit;
        self.set_state(unit, State::Running);
        for rule in &run.rules {
            if let Err(cause) = self.add_rule(unit, rule.clone(), 0) {
                crate::warn(cause);
            }
        }
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.ready.0.as_fd()
    }

    pub(crate) fn deadline(&self) -> Option<Nanos> {
        let orders = (!self.orders.is_empty()).then_some(0);
        [
            self.pushers.deadline(),
            self.watch.rules.deadline(),
            self.actions.deadline(),
            self.flush_at,
            self.inbox,
            orders,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Takes in whatever has come, and does what is due.
    pub(crate) fn serve(&mut self, unit: &mut Unit) -> Vec<Order> {
        if self.inbox.take_if(|&mut time| time <= unit.clock.now()).is_some() {
            inbox::follow_requests(self.location.clone(), self.name, self.mailbox.postman());
        }
        if self.ready.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO) == Ok(1) {
            self.receive(unit);
        }
        // Rules may take time to have passed only up to a moment whose values they have all seen.
        let now = unit.clock.now();
        let rules_due = self.watch.rules.deadline().is_some_and(|due| due <= now);
        if rules_due || self.pushers.deadline().is_some_and(|due| due <= now) {
            self.pushers.drain(unit, &mut self.watch, false);
        }
        if !self.ended {
            self.watch.rules.advance(now);
        }
        self.actions.end_overdue(now);
        self.record(unit, false);
        std::mem::take(&mut self.orders)
    }

    fn receive(&mut self, unit: &mut Unit) {
        for visitor in self.door.as_mut().map(Door::visitors).unwrap_or_default() {
            match visitor {
                Visitor::Bell => self.pushers.wake(),
                Visitor::Hello { pid, trusted, memory } => {
                    self.pushers.admit(unit, &mut self.watch, pid, trusted, &memory)
                }
                Visitor::Params { pid, trusted, caller } => {
                    if trusted || unit.collector.process_of(pid, false).is_some() {
                        let open = || params::Showcase::open(&self.location, self.name.job);
                        self.params = self.params.take().or_else(open);
                        if let Some(params) = &self.params {
                            params.show(caller);
                        }
                    }
                }
                Visitor::Request { request, caller } => {
                    let reply = self.answer(unit, request);
                    caller.reply_when_stored(reply, unit.journal.outlet.waiter());
                }
            }
        }
        if let Some(statsd) = &self.statsd {
            statsd.drain(&mut self.watch, unit.clock.now());
        }
        let (mail, lost) = self.mailbox.take();
        if lost > 0 {
            self.watch.intake.refuse("", "they came faster than they could be read", lost);
        }
        for mail in mail {
            match mail {
                Mail::Match(time, setting) => {
                    if let Err(cause) = self.watch.set(&setting, Origin::default(), time) {
                        self.watch.intake.refuse(&setting.metric, cause, 1);
                    }
                }
                Mail::Request(id, request) => self.answer_in_log(unit, id, request),
                Mail::Overheard(from, definition, values) => {
                    values.iter().for_each(|(time, value)| {
                        self.watch.overhear(from, &definition, *time, value)
                    });
                    if let Some((since, before)) = &self.heir {
                        self.watch.rules.fired.retain(|fired| {
                            fired.time >= *since || !before.contains(&fired.firing.rule_id)
                        });
                    }
                }
                Mail::ActionDone(id, outcome) => {
                    self.watch.events.extend(self.actions.done(id, outcome))
                }
            }
        }
    }

    /// For a request from another host. One with no id is an order, and gets no answer.
    pub(crate) fn answer_in_log(&mut self, unit: &mut Unit, id: Option<u64>, request: Request) {
        let reply = self.answer(unit, request);
        self.watch.events.extend(id.map(|id| Body::Answered { id, reply }));
    }

    /// Acts on the firings, and writes what is due to the journal.
    fn record(&mut self, unit: &mut Unit, everything: bool) {
        let now = unit.clock.now();
        let urgent =
            everything || !self.watch.events.is_empty() || !self.watch.rules.fired.is_empty();
        if urgent
            || self.watch.intake.has_full_message()
            || self.flush_at.is_some_and(|due| due <= now)
        {
            self.watch
                .intake
                .take()
                .into_iter()
                .for_each(|pushed| _ = unit.journal.write(now, Body::MetricSamples(pushed)));
        }
        self.flush_at = self.watch.intake.has_news().then(|| self.flush_at.unwrap_or(now + FLUSH));
        for Fired { time, firing, action } in std::mem::take(&mut self.watch.rules.fired) {
            unit.journal.write(time, Body::RuleFired(firing.clone()));
            let outcome = action.and_then(|action| self.act(unit, time, &firing, action));
            self.watch.events.extend(outcome.map(|outcome| actions::result(&firing, outcome)));
        }
        self.watch.events.drain(..).for_each(|event| _ = unit.journal.write(now, event));
    }

    /// The result, unless it comes later.
    fn act(
        &mut self,
        unit: &mut Unit,
        time: Nanos,
        firing: &Firing,
        action: Action,
    ) -> Option<Result<String, String>> {
        let (request, done) = match action {
            Action::Exec(command) => {
                return self.actions.exec(unit.collector, &command, time, firing).err().map(Err);
            }
            Action::Webhook(url) => return self.actions.webhook(url, time, firing).err().map(Err),
            _ if self.ended && !self.shared => return Some(Err("the job had ended".into())),
            Action::Signal { signal, all } => (
                Request::Signal {
                    signal,
                    all,
                    fired: Some((firing.rule_id.clone(), self.name.unit)),
                },
                format!("sent signal {signal}"),
            ),
            Action::Cancel => (Request::Cancel {}, "cancelled".into()),
        };
        let done = if self.carry_out(unit, request.clone()).is_ok() {
            done
        } else {
            "the unit had ended".into()
        };
        if let Some(kin) = self.kin.clone() {
            // Ranks tend to meet a rule together.
            let matter = format!("{} {} {}", firing.rule_id, firing.number, time / relay::TOGETHER);
            let tell = move || match kin.tell(&matter, &request) {
                Ok(()) => Ok(format!("{done}; told the script's other units")),
                Err(error) => Err(format!("{done}; but of the other units: {error}")),
            };
            return self.actions.on_a_thread(time, firing, tell).err().map(Err);
        } else if !self.shared {
            return Some(Ok(done));
        }
        unit.journal.commit(time);
        let (location, name, waiter, fired) =
            (self.location.clone(), self.name, unit.journal.outlet.waiter(), firing.clone());
        let relay = move || match relay::relay(&location, name, &waiter, &fired, &request) {
            Ok(others) => Ok(format!("{done}; {others}")),
            Err(error) => Err(format!("{done}; but of the other units: {error}")),
        };
        self.actions.on_a_thread(time, firing, relay).err().map(Err)
    }

    /// Writes all that was pushed, so that a process's values come before the record of its end.
    pub(crate) fn flush(&mut self, unit: &mut Unit, last: bool) {
        if last {
            self.receive(unit);
        }
        self.pushers.drain(unit, &mut self.watch, last);
        for process in self.watch.intake.processes() {
            if last || (process != 0 && unit.collector.end_of(process).is_some()) {
                self.watch.forget(process);
            }
        }
        self.record(unit, true);
    }

    /// Shows the rules and buffers a sample of the unit.
    pub(crate) fn sample(
        &mut self,
        unit: &mut Unit,
        time: Nanos,
        values: &Values,
        time_left: Option<Nanos>,
    ) {
        let of_batch_system = self.time_limit.map(|limit| limit - xjob_schemas::seconds(time));
        let time_left = time_left.map(xjob_schemas::seconds).or(of_batch_system);
        self.watch.sample(time, values, unit.journal.unit.state().unit.cores, time_left);
        self.record(unit, false);
    }

    pub(crate) fn set_state(&mut self, unit: &mut Unit, state: State) {
        self.ended = !matches!(state, State::Running | State::Suspended);
        self.watch.rules.observe(
            "state",
            Origin::default(),
            unit.clock.now(),
            &Value::Text(state.name()),
        );
        self.record(unit, false);
    }

    pub(crate) fn child_ended(&mut self, pid: u32, exit: Exit) {
        self.watch.events.extend(self.actions.exited(pid, exit));
    }

    pub(crate) fn is_acting(&self) -> bool {
        self.actions.deadline().is_some()
    }

    /// Writes what is left in the buffers, and returns the rules whose metric never had a value.
    pub(crate) fn close(&mut self, unit: &mut Unit) -> Vec<String> {
        (self.door, self.statsd) = (None, None);
        self.watch.events.extend(self.actions.abandon().chain(self.watch.buffers.close()));
        self.record(unit, true);
        self.watch.rules.idle().map(|rule| rule.text.clone()).collect()
    }
}
