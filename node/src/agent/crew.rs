//! An agent's supervisors: starts them, finds those of the agent before, and listens to each.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use xjob_schemas::{Environment, Recipe, Slot, WriterId};

use super::Event;
use crate::local::own_program;
use crate::worker::wire::{self, Key, Premises, Start, Status, Told};

/// How long a supervisor with no unit is kept.
const IDLE: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(20);
/// One that takes nothing in for this long is stopped. It is dialled again.
const PATIENCE: Duration = Duration::from_secs(1);
const STACK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Hand {
    line: Option<Arc<UnixStream>>,
    pub unit: Option<(Key, Slot)>,
    /// `None` until its first word.
    pub status: Option<Status>,
    /// This agent started it.
    pub is_new: bool,
    pub forwarded: u64,
    recipe: Option<Arc<(Recipe, Environment)>>,
    idle_since: Option<Instant>,
}

impl Hand {
    pub(super) fn tell(&mut self, told: &Told) {
        if self.line.as_ref().is_some_and(|line| wire::write(line, told).is_err()) {
            self.hang_up();
        }
    }

    fn hang_up(&mut self) {
        let _ = self.line.take().map(|line| line.shutdown(std::net::Shutdown::Both));
    }

    fn is_free(&self) -> bool {
        self.line.is_some()
            && self.unit.is_none()
            && self.status.is_some_and(|status| !status.spent)
    }

    pub(super) fn start(&mut self, mut start: Start) {
        self.unit = Some(((start.job, start.attempt.unit), start.slot));
        let known = std::mem::replace(&mut self.recipe, start.recipe.clone());
        start.recipe.take_if(|recipe| known.is_some_and(|known| Arc::ptr_eq(&known, recipe)));
        self.tell(&Told::Start(start));
    }

    /// Returns the unit that it no longer has.
    pub(super) fn heard(&mut self, status: Status, line: Option<Arc<UnixStream>>) -> Option<Key> {
        let is_greeting = line.is_some();
        (self.status, self.forwarded) = (Some(status), self.forwarded.max(status.forwarded));
        self.line = line.or(self.line.take());
        let key = self.unit.map(|(key, _)| key);
        if status.running.is_some() || !(is_greeting || status.finished == key) {
            self.unit = status.running.or(self.unit);
            return None;
        }
        (self.unit, self.idle_since) = (None, Some(Instant::now()));
        key
    }
}

pub(super) struct Crew {
    premises: Premises,
    events: Sender<Event>,
    pub hands: BTreeMap<WriterId, Hand>,
}

impl Crew {
    pub(super) fn new(premises: Premises, events: Sender<Event>) -> Self {
        Self { premises, events, hands: BTreeMap::new() }
    }

    pub(super) fn hire(&mut self, home: &std::path::Path) -> std::io::Result<()> {
        let (id, (ours, theirs)) = (fastrand::u64(1..), UnixStream::pair()?);
        let mut command = own_program();
        command.args(["supervise", &self.premises.name, &id.to_string()]).env("XJOB_HOME", home);
        let child = command.stdin(OwnedFd::from(theirs)).spawn()?;
        self.listen(id, Hand { is_new: true, ..Hand::default() }, Some((ours, child)))
    }

    pub(super) fn adopt(&mut self, id: WriterId, unit: Option<(Key, Slot)>) -> std::io::Result<()> {
        self.listen(id, Hand { unit, ..Hand::default() }, None)
    }

    fn listen(
        &mut self,
        id: WriterId,
        hand: Hand,
        own: Option<(UnixStream, Child)>,
    ) -> std::io::Result<()> {
        let (premises, events) = (self.premises.clone(), self.events.clone());
        let listen = move || {
            let (mut line, child) = own.unzip();
            let dial = || {
                UnixStream::connect_addr(&wire::address(id).ok()?).ok().filter(wire::is_own_account)
            };
            loop {
                if let Some(line) = line.take().or_else(dial).map(Arc::new) {
                    let _ = line.set_write_timeout(Some(PATIENCE));
                    let mut greeting = Some(line.clone());
                    while let Ok(status) = wire::read(&line) {
                        let _ = events.send(Event::Status(id, status, greeting.take()));
                    }
                }
                if premises.spools().is_held(premises.spool(id)) != Some(true) {
                    break;
                }
                std::thread::sleep(RECONNECT);
            }
            let _ = child.map(|mut child| child.wait());
            let _ = events.send(Event::Gone(id));
        };
        std::thread::Builder::new()
            .name("listener".into())
            .stack_size(STACK_BYTES)
            .spawn(listen)?;
        self.hands.insert(id, hand);
        Ok(())
    }

    /// The one that has been free for the shortest time, so that the others can leave.
    pub(super) fn free(&mut self) -> Option<(WriterId, &mut Hand)> {
        let free = self.hands.iter_mut().filter(|(_, hand)| hand.is_free());
        free.max_by_key(|(_, hand)| hand.idle_since).map(|(&id, hand)| (id, hand))
    }

    pub(super) fn starting(&self) -> usize {
        self.hands.values().filter(|hand| hand.is_new && hand.status.is_none()).count()
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (Key, Slot)> {
        self.hands.values().filter_map(|hand| hand.unit)
    }

    /// A supervisor with no unit leaves when its line closes.
    pub(super) fn dismiss_idle(&mut self) {
        for hand in self.hands.values_mut().filter(|hand| hand.unit.is_none()) {
            let is_due = hand.idle_since.is_some_and(|since| since.elapsed() > IDLE);
            if hand
                .status
                .is_some_and(|status| (status.spent || is_due) && hand.forwarded >= status.end)
            {
                hand.hang_up();
            }
        }
    }
}
