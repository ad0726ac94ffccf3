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
use crate::worker::wire::{self, Account, Key, Premises, Start, Status, Told};

/// How long a supervisor with no unit is kept.
const IDLE: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(20);
/// One that takes nothing in for this long is stopped. It is dialled again.
const PATIENCE: Duration = Duration::from_secs(1);
const STATUS_BYTES: u32 = 4 << 10;
const STACK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Hand {
    line: Option<Arc<UnixStream>>,
    pid: Option<i32>,
    pub unit: Option<(Key, Slot)>,
    /// `None` until its first word.
    pub status: Option<Status>,
    /// Whose units it can take; `None` within is the agent's own. Unknown if it was adopted.
    account: Option<Option<Account>>,
    /// Its uid, if that is not the agent's.
    pub foreign: Option<u32>,
    /// Of its unit, until that has been given a cgroup.
    pub memory_limit: Option<i64>,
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

    fn serves(&self, account: Option<&Account>) -> bool {
        self.account.as_ref().is_some_and(|own| own.as_ref() == account)
    }

    fn is_free(&self) -> bool {
        self.line.is_some()
            && self.unit.is_none()
            && self.status.is_some_and(|status| !status.spent)
    }

    pub(super) fn start(&mut self, mut start: Start) {
        self.unit = Some(((start.job, start.attempt.unit), start.slot));
        self.memory_limit = start.terms.memory_limit_bytes;
        let known = std::mem::replace(&mut self.recipe, start.recipe.clone());
        start.recipe.take_if(|recipe| known.is_some_and(|known| Arc::ptr_eq(&known, recipe)));
        self.tell(&Told::Start(start));
    }

    /// Whose supervisor it was to be, if it never said a word.
    pub(super) fn stillborn(self) -> Option<Option<Account>> {
        self.account.filter(|_| self.status.is_none())
    }

    /// Returns the unit that it no longer has.
    pub(super) fn heard(&mut self, status: Status, line: Option<Arc<UnixStream>>) -> Option<Key> {
        let is_greeting = line.is_some();
        (self.status, self.forwarded) = (Some(status), self.forwarded.max(status.forwarded));
        self.pid = self.pid.or_else(|| Some(wire::credentials(line.as_ref()?)?.pid()));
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

    /// The spool is made here, where its account need not be let in.
    pub(super) fn hire(
        &mut self,
        home: &std::path::Path,
        account: Option<Account>,
    ) -> anyhow::Result<()> {
        let (id, (ours, theirs)) = (fastrand::u64(1..), UnixStream::pair()?);
        let (spools, name) = (self.premises.spools(), self.premises.spool(id));
        let spool = spools.create(name)?.into_file();
        let start = || {
            let mut command = own_program();
            command
                .args(["supervise", &self.premises.name, &id.to_string()])
                .env("XJOB_HOME", home);
            if let Some(account) = &account {
                account.assume(&mut command);
                std::os::unix::fs::fchown(&spool, Some(account.uid), None)?;
            }
            command.stdin(OwnedFd::from(theirs)).stdout(spool).spawn()
        };
        let child = start().inspect_err(|_| _ = spools.remove(name))?;
        Ok(self.listen(
            id,
            Hand { account: Some(account), pid: Some(child.id() as i32), ..Hand::default() },
            Some((ours, child)),
        )?)
    }

    pub(super) fn adopt(&mut self, id: WriterId, unit: Option<(Key, Slot)>) -> std::io::Result<()> {
        self.listen(id, Hand { unit, ..Hand::default() }, None)
    }

    fn listen(
        &mut self,
        id: WriterId,
        mut hand: Hand,
        own: Option<(UnixStream, Child)>,
    ) -> std::io::Result<()> {
        let (premises, events) = (self.premises.clone(), self.events.clone());
        hand.foreign = premises.foreign_account(id);
        let uid = premises.spools().owner(premises.spool(id));
        let listen = move || {
            let (mut line, child) = own.unzip();
            let dial = || {
                UnixStream::connect_addr(&wire::address(id).ok()?)
                    .ok()
                    .filter(|line| wire::peer(line) == uid)
            };
            loop {
                if let Some(line) = line.take().or_else(dial).map(Arc::new) {
                    let _ = line.set_write_timeout(Some(PATIENCE));
                    let mut greeting = Some(line.clone());
                    while let Ok(status) = wire::read(&line, STATUS_BYTES) {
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
    pub(super) fn free(&mut self, account: Option<&Account>) -> Option<(WriterId, &mut Hand)> {
        let free = self.hands.iter_mut().filter(|(_, hand)| hand.is_free() && hand.serves(account));
        free.max_by_key(|(_, hand)| hand.idle_since).map(|(&id, hand)| (id, hand))
    }

    pub(super) fn starting(&self, account: Option<&Account>) -> usize {
        self.hands.values().filter(|hand| hand.serves(account) && hand.status.is_none()).count()
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (Key, Slot)> {
        self.hands.values().filter_map(|hand| hand.unit)
    }

    /// The same units, with the pids of the supervisors that have been heard from.
    pub(super) fn supervisors(&self) -> impl Iterator<Item = (Key, Option<i32>)> {
        self.hands.values().filter_map(|hand| Some((hand.unit?.0, hand.pid)))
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
