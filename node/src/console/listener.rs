//! The threads that bring an interactive unit its input. One follows the log, and another writes to
//! the job, so that a job which does not read holds up nothing else that its user says.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::EventFd;
use xjob_aggregator::Sequence;
use xjob_schemas::{
    Body, Bytes, Filter, Message, Stream, TERMINAL_WINDOW, TerminalInput, Topic, WriterId,
};
use xjob_store::{Location, Position, Result, SpoolName};

use super::pty::Pty;
use super::{Handshake, Seal};

const RETRY: Duration = Duration::from_millis(500);
const WAIT: Duration = Duration::from_secs(3600);
/// Room for what a few clients have left. Past that the log is read no further for now.
pub(super) const QUEUED: usize = 4 * TERMINAL_WINDOW as usize;

/// For the supervisor's main thread.
pub(super) enum News {
    Attached { client: WriterId, key: Bytes, again: bool },
    Taken { client: WriterId, count: u64 },
    Seen(u64),
    Interrupt,
    Detached,
}

#[derive(Clone)]
pub(super) struct Herald {
    pub news: SyncSender<News>,
    pub bell: Arc<EventFd>,
}

impl Herald {
    fn tell(&self, news: News) {
        let _ = self.news.send(news).map(|()| self.bell.write(1));
    }
}

/// A client, how many it has sent with this one, and the bytes.
type Piece = (WriterId, u64, Vec<u8>);

pub(super) struct Listener {
    herald: Herald,
    pty: Option<Arc<Pty>>,
    /// `None` ends the input.
    pieces: SyncSender<Option<Piece>>,
    keyboard: bool,
    /// The one that may type, and how many pieces it has sent.
    client: Option<(WriterId, Seal, u64)>,
    sequence: Sequence,
}

pub(super) struct Ends {
    pub herald: Herald,
    pub pty: Option<Arc<Pty>>,
    pub input: Option<File>,
    pub keyboard: bool,
}

impl Ends {
    pub(super) fn listen(self, location: Location, unit: SpoolName) -> std::io::Result<()> {
        let (Self { herald, pty, input, keyboard }, (pieces, to_feed)) =
            (self, sync_channel(QUEUED));
        let (feeder, sequence) = (herald.clone(), Sequence::default());
        let mut listener = Listener { herald, pty, pieces, keyboard, client: None, sequence };
        let filter = Filter::unit(Stream::Output, unit.job, unit.unit).about(Topic::Input);
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        thread("feeder").spawn(move || feed(input, &to_feed, &feeder))?;
        thread("listener").spawn(move || {
            let mut after = Position::START;
            while listener.follow(&location, filter, &mut after).is_err() {
                std::thread::sleep(RETRY);
            }
        })?;
        Ok(())
    }
}

impl Listener {
    fn follow(&mut self, location: &Location, filter: Filter, after: &mut Position) -> Result<()> {
        let log = location.open()?;
        let mut reader = log.read(filter, *after)?;
        loop {
            for entry in reader.next(WAIT)? {
                *after = entry.position;
                if let Ok(message) = Message::decode(&entry.payload)
                    && self.sequence.admit(&message)
                    && let Body::TerminalInput(input) = message.body
                {
                    self.take(message.writer, message.seq, input);
                }
            }
        }
    }

    fn take(&mut self, client: WriterId, seq: u64, input: TerminalInput) {
        let is_other = self.client.as_ref().is_some_and(|&(typist, ..)| typist != client);
        match input {
            TerminalInput::Attach { key: theirs, again } => {
                let agreed =
                    Handshake::begin().and_then(|(own, key)| Some((own.finish(&theirs)?, key)));
                let Some((seal, key)) = agreed else { return };
                self.client = Some((client, seal, 0));
                self.herald.tell(News::Attached { client, key, again });
            }
            TerminalInput::Seen { seq } => self.herald.tell(News::Seen(seq)),
            TerminalInput::Interrupt {} => self.herald.tell(News::Interrupt),
            _ if is_other => {}
            TerminalInput::Typed { sealed } => {
                let Some((_, seal, count)) = &mut self.client else { return };
                *count += 1;
                let bytes = seal.open(seq, sealed).unwrap_or_default();
                let _ = self.pieces.send(Some((client, *count, bytes)));
            }
            // A terminal has no end, only a key for it.
            TerminalInput::EndOfInput {} if self.keyboard => {}
            TerminalInput::EndOfInput {} => _ = self.pieces.send(None),
            TerminalInput::Resize(size) => self.pty.iter().for_each(|pty| pty.resize(size)),
            TerminalInput::Detach {} => self.herald.tell(News::Detached),
        }
    }
}

/// What comes for a job that has closed its input is thrown away.
fn feed(mut input: Option<File>, pieces: &Receiver<Option<Piece>>, herald: &Herald) {
    for piece in pieces {
        let Some((client, count, bytes)) = piece else {
            input = None;
            continue;
        };
        input.take_if(|input| write_waiting(input, &bytes).is_err());
        if count % (TERMINAL_WINDOW / 2) == 0 {
            herald.tell(News::Taken { client, count });
        }
    }
}

/// Writes it all, also to a file that does not block.
pub fn write_waiting(mut file: &File, mut bytes: &[u8]) -> std::io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let _ =
                    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
