//! What passes between an interactive unit and whoever is attached to it.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Pipe, WriterId};

/// How many messages either side sends beyond those that the other has confirmed. It confirms each half.
pub const TERMINAL_WINDOW: u64 = 16;
/// How much of a unit's output is shown again to a client that returns.
pub const TERMINAL_RECENT_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// How the submitter's standard streams are, for the unit to have them alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terminal {
    /// The output that is a terminal: stdout if both are.
    pub screen: Option<Pipe>,
    /// Input comes from that too, key by key, and it is the unit's controlling terminal.
    pub keyboard: bool,
    /// Stderr goes where stdout does.
    pub merged: bool,
    pub size: TerminalSize,
}

/// From the job's owner. A client is known by its writer, and numbers its messages for each unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalInput {
    /// It takes over, with an X25519 key of this one use. With `again` it has missed earlier output.
    Attach {
        key: Bytes,
        again: bool,
    },
    /// Sealed, with the message's `seq` as the nonce.
    Typed {
        sealed: Bytes,
    },
    EndOfInput {},
    Resize(TerminalSize),
    Interrupt {},
    /// It has shown the unit's output up to this `seq`, and is still there.
    Seen {
        seq: u64,
    },
    Detach {},
}

/// From the unit's supervisor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalNotice {
    /// `recent` is the end of the output so far, if the client has missed it.
    Attached { client: WriterId, key: Bytes, recent: Vec<(Pipe, Bytes)> },
    /// The unit has been given so many of the client's `typed` messages.
    Taken { client: WriterId, count: u64 },
}
