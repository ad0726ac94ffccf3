//! Reading the job's parameters, and receiving their changes.

use std::collections::{BTreeSet, VecDeque};
use std::ptr::null_mut;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use crate::board::{Board, Copied};
use crate::link;

/// A forked child keeps the mapping, and with it these.
static BOARD: AtomicPtr<Board> = AtomicPtr::new(null_mut());
static ASKED: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_asked() -> bool {
    ASKED.load(Ordering::Acquire)
}

/// Threads that race here each get a mapping, and all but one go unused.
pub(crate) fn board() -> Option<&'static Board> {
    if !has_asked() {
        link::fetch_board().into_iter().for_each(|board| BOARD.store(board, Ordering::Release));
        ASKED.store(true, Ordering::Release);
    }
    // SAFETY: it is null or points to a board that is never unmapped.
    unsafe { BOARD.load(Ordering::Acquire).as_ref() }
}

pub(crate) fn with_value<T>(name: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let (board, mut copy) = (board()?, Copied::EMPTY);
    board.find(name, &mut copy).then(|| read(copy.value()?))?
}

/// The value that `xjob param set` last gave a name in this job. `None` if it has none, if it does
/// not parse, and outside a job.
///
/// ```
/// let rate = xjob::param("rate").unwrap_or(0.01);
/// # assert_eq!(rate, 0.01);
/// ```
///
/// A process's first read waits for its supervisor to read the log. Later ones only read memory.
pub fn param<T: FromStr>(name: &str) -> Option<T> {
    with_value(name, |value| value.parse().ok())
}

/// A parameter was set, or with no value unset.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    pub name: String,
    pub value: Option<String>,
}

/// Gives the parameters that are set already, and then each change in order.
pub fn changes() -> Changes {
    Changes::of(board())
}

/// One reader's place among the changes. As an iterator it waits for each, and ends only outside a job.
///
/// A reader that falls 1,024 changes behind skips to the present values.
pub struct Changes {
    board: Option<&'static Board>,
    next: u64,
    due: VecDeque<Change>,
    /// The names that have a value, as far as it has told.
    told: BTreeSet<String>,
}

fn change(copy: &Copied) -> Change {
    Change {
        name: String::from_utf8_lossy(copy.name()).into(),
        value: copy.value().map(Into::into),
    }
}

impl Changes {
    fn of(board: Option<&'static Board>) -> Self {
        let mut changes = Self { board, next: 0, due: VecDeque::new(), told: BTreeSet::new() };
        board.into_iter().for_each(|board| changes.skip_to_present(board));
        changes
    }

    fn skip_to_present(&mut self, board: &Board) {
        let (mut copy, mut present, mut gone) = (Copied::EMPTY, Vec::new(), self.told.clone());
        self.next = board.count();
        for slot in 0..board.used() {
            board.read_slot(slot, &mut copy);
            let change = change(&copy);
            if change.value.is_some() {
                gone.remove(&change.name);
                // A newer one comes in its turn.
                present.extend((copy.number < self.next).then_some((copy.number, change)));
            }
        }
        present.sort_by_key(|&(number, _)| number);
        self.due.extend(gone.into_iter().map(|name| Change { name, value: None }));
        self.due.extend(present.into_iter().map(|(_, change)| change));
    }

    /// The next change, if there is one already. It makes no system call.
    pub fn poll(&mut self) -> Option<Change> {
        let board = self.board?;
        while self.due.is_empty() && self.next < board.count() {
            let mut copy = Copied::EMPTY;
            if board.read_change(self.next, &mut copy) {
                self.due.push_back(change(&copy));
                self.next += 1;
            } else {
                self.skip_to_present(board);
            }
        }
        let change = self.due.pop_front()?;
        match change.value {
            Some(_) => self.told.insert(change.name.clone()),
            None => self.told.remove(&change.name),
        };
        Some(change)
    }

    /// The next change, if one comes in time. Outside a job the time passes all the same.
    pub fn wait(&mut self, timeout: Duration) -> Option<Change> {
        let began = Instant::now();
        loop {
            let (change, left) = (self.poll(), timeout.saturating_sub(began.elapsed()));
            match self.board {
                _ if change.is_some() || left.is_zero() => return change,
                Some(board) => board.wait(self.next, left),
                None => std::thread::sleep(left),
            }
        }
    }
}

impl Iterator for Changes {
    type Item = Change;

    fn next(&mut self) -> Option<Change> {
        self.board.and_then(|_| self.wait(Duration::MAX))
    }
}

impl std::fmt::Debug for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Changes").field("next", &self.next).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::board::Writer;

    fn drain(changes: &mut Changes) -> Vec<String> {
        let shown = |Change { name, value }| format!("{name}={}", value.as_deref().unwrap_or("-"));
        std::iter::from_fn(|| changes.poll()).map(shown).collect()
    }

    #[test]
    fn a_reader_begins_at_the_present_and_returns_there_when_left_behind() {
        let (mut writer, _memory) = Writer::new().unwrap();
        ["a", "b", "c", "a"]
            .iter()
            .zip(1..)
            .for_each(|(name, n)| writer.set(name, Some(&n.to_string())));
        writer.set("c", None);
        let mut changes = Changes::of(Some(writer.board()));
        writer.set("a", Some(""));
        assert_eq!(drain(&mut changes), ["b=2", "a=4", "a="]);
        (0..1023).for_each(|n| writer.set("a", Some(&n.to_string())));
        assert_eq!(drain(&mut changes).len(), 1023);
        writer.set("b", None);
        (0..1023).for_each(|n| writer.set("d", Some(&n.to_string())));
        assert_eq!(drain(&mut changes), ["b=-", "a=1022", "d=1022"]);
    }

    #[test]
    fn no_value_is_torn_or_out_of_order() {
        const LAST: usize = 20_000;
        let (mut writer, _memory) = Writer::new().unwrap();
        let value = |n: usize| format!("{n:08}").repeat(1 + n % 128);
        writer.set("a", Some(&value(0)));
        let board = writer.board();
        let check = |before: usize, text: &str| {
            let n = text[..8].parse().unwrap();
            assert!(n >= before && text == value(n));
            n
        };
        std::thread::scope(|scope| {
            scope.spawn(|| (1..=LAST).for_each(|n| writer.set("a", Some(&value(n)))));
            scope.spawn(|| {
                let (mut changes, mut n) = (Changes::of(Some(board)), 0);
                while n < LAST {
                    n = check(n, &changes.next().unwrap().value.unwrap());
                }
            });
            let (mut copy, mut n) = (Copied::EMPTY, 0);
            while n < LAST {
                assert!(board.find("a", &mut copy));
                n = check(n, copy.value().unwrap());
            }
        });
    }
}
