//! What a client says to a job's units, and what it still owes them.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, ensure};
use xjob_aggregator::JobState;
use xjob_node::{Handshake, Seal, now};
use xjob_schemas::{
    Body, JobId, Message, TERMINAL_WINDOW, TerminalInput, TerminalNotice, TerminalSize, UnitId,
};

use super::{Couriers, Target};

const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Peer {
    sent: u64,
    confirmed: u64,
    is_live: bool,
}

/// The unit that gets what is typed.
struct Typing {
    unit: UnitId,
    handshake: Option<Handshake>,
    seal: Option<Seal>,
    sent: u64,
    taken: u64,
    has_end: bool,
}

pub(super) struct Line<'a> {
    pub job: JobId,
    only: Option<UnitId>,
    rejoins: Option<UnitId>,
    couriers: &'a Couriers,
    peers: BTreeMap<UnitId, Peer>,
    typing: Option<Typing>,
    unsent: Vec<u8>,
    /// Waits for room in `unsent`, until this is dropped.
    typist: Option<Sender<()>>,
    is_at_end: bool,
    /// Ctrl-C came before any unit was known.
    owes_interrupt: bool,
}

impl<'a> Line<'a> {
    pub(super) fn new(target: Target, couriers: &'a Couriers) -> Self {
        let (peers, unsent) = Default::default();
        Self {
            job: target.job(),
            only: target.only(),
            rejoins: target.rejoins(),
            couriers,
            peers,
            typing: None,
            unsent,
            typist: None,
            is_at_end: false,
            owes_interrupt: false,
        }
    }

    fn tell(&mut self, unit: UnitId, input: impl FnOnce(u64) -> TerminalInput) {
        let peer = self.peers.entry(unit).or_default();
        peer.sent += 1;
        let (job, writer, seq) = (self.job, self.couriers.client, peer.sent);
        let body = Body::TerminalInput(input(seq));
        self.couriers.send(Message { job, unit, writer, seq, time: now(), body });
    }

    /// `input` is given how far the unit's output has been confirmed.
    pub(super) fn tell_all(&mut self, input: impl Fn(u64) -> TerminalInput) {
        let live = self.peers.iter().filter(|(_, peer)| peer.is_live);
        for (unit, confirmed) in Vec::from_iter(live.map(|(&unit, peer)| (unit, peer.confirmed))) {
            self.tell(unit, |_| input(confirmed));
        }
    }

    pub(super) fn resize(&mut self, size: Option<TerminalSize>) {
        size.into_iter().for_each(|size| self.tell_all(|_| TerminalInput::Resize(size)));
    }

    pub(super) fn interrupt(&mut self) {
        self.owes_interrupt = !self.peers.values().any(|peer| peer.is_live);
        self.tell_all(|_| TerminalInput::Interrupt {});
    }

    pub(super) fn is_unheard(&self) -> bool {
        self.typing.as_ref().is_some_and(|typing| !self.peers[&typing.unit].is_live)
    }

    pub(super) fn was_answered(&self) -> bool {
        self.typing.as_ref().is_some_and(|typing| typing.seal.is_some())
    }

    pub(super) fn detach(&mut self) {
        self.tell_all(|_| TerminalInput::Detach {});
    }

    /// Greets the units that have been placed since. They read that as soon as they start.
    pub(super) fn follow(&mut self, job: &JobState, size: Option<TerminalSize>) -> Result<()> {
        let placed = job.plan.iter().flat_map(|plan| &plan.live);
        let live: BTreeMap<_, _> = placed
            .filter(|&(&unit, _)| self.only.is_none_or(|only| only == unit))
            .map(|(&unit, placed)| (unit, placed.rank))
            .collect();
        self.peers.iter_mut().for_each(|(unit, peer)| peer.is_live &= live.contains_key(unit));
        for (&unit, &rank) in &live {
            if std::mem::replace(&mut self.peers.entry(unit).or_default().is_live, true) {
                continue;
            }
            let again = self.rejoins == Some(unit);
            if rank == 0 || again {
                let (handshake, key) =
                    Handshake::begin().context("this machine gives no random numbers")?;
                self.tell(unit, |_| TerminalInput::Attach { key, again });
                let handshake = Some(handshake);
                self.typing =
                    Some(Typing { unit, handshake, seal: None, sent: 0, taken: 0, has_end: false });
            } else if self.rejoins.is_some() {
                self.tell(unit, |_| TerminalInput::Seen { seq: u64::MAX });
            }
            if let Some(size) = size {
                self.tell(unit, |_| TerminalInput::Resize(size));
            }
        }
        if self.owes_interrupt {
            self.interrupt();
        }
        Ok(())
    }

    pub(super) fn confirm(&mut self, unit: UnitId, seq: u64) {
        let peer = self.peers.entry(unit).or_default();
        if seq >= peer.confirmed + TERMINAL_WINDOW / 2 {
            peer.confirmed = seq;
            self.tell(unit, |_| TerminalInput::Seen { seq });
        }
    }

    pub(super) fn hear(&mut self, unit: UnitId, notice: TerminalNotice) -> Result<()> {
        let Some(typing) = self.typing.as_mut().filter(|typing| typing.unit == unit) else {
            return Ok(());
        };
        match notice {
            TerminalNotice::Attached { client, key, .. } if client == self.couriers.client => {
                let seal = typing.handshake.take().and_then(|own| own.finish(&key));
                typing.seal = Some(seal.context("the job's supervisor has sent a bad key")?);
            }
            TerminalNotice::Attached { .. } => {
                ensure!(typing.seal.is_none(), "another client has attached to job {}", self.job)
            }
            TerminalNotice::Taken { client, count } if client == self.couriers.client => {
                typing.taken = count
            }
            TerminalNotice::Taken { .. } => {}
        }
        self.pump();
        Ok(())
    }

    pub(super) fn type_in(&mut self, bytes: Vec<u8>, answer: Sender<()>) {
        self.unsent.extend(bytes);
        self.typist = Some(answer);
        self.pump();
    }

    pub(super) fn end_input(&mut self) {
        self.is_at_end = true;
        self.pump();
    }

    fn pump(&mut self) {
        if let Some(mut typing) = self.typing.take_if(|typing| typing.seal.is_some()) {
            self.send_input(&mut typing);
            self.typing = Some(typing);
        }
        self.typist.take_if(|_| self.unsent.len() < PIECE_BYTES);
    }

    fn send_input(&mut self, typing: &mut Typing) {
        while let Some(seal) = &typing.seal
            && !self.unsent.is_empty()
            && typing.sent < typing.taken + TERMINAL_WINDOW
        {
            let piece = self.unsent.drain(..self.unsent.len().min(PIECE_BYTES)).collect();
            self.tell(typing.unit, |seq| TerminalInput::Typed { sealed: seal.close(seq, piece) });
            typing.sent += 1;
        }
        if self.is_at_end && self.unsent.is_empty() && !std::mem::replace(&mut typing.has_end, true)
        {
            self.tell(typing.unit, |_| TerminalInput::EndOfInput {});
        }
    }
}
