//! Reads server-sent events, and resumes from the last one when the connection breaks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines};
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::jobs::patiently;
use crate::{Error, Server};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// In RFC 3339.
    pub time: String,
    pub unit: u32,
    pub kind: String,
    /// The other fields of `xjob events --json`.
    #[serde(flatten)]
    pub rest: BTreeMap<String, serde_json::Value>,
}

/// A piece of what a unit wrote.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Output {
    pub unit: u32,
    /// `stdout` or `stderr`.
    pub stream: String,
    pub text: String,
    /// How many bytes were left out before it.
    pub dropped_bytes: u64,
}

enum Piece {
    Item(String),
    /// The server has nothing new, which shows that it is there.
    Quiet,
    End,
}

/// Each call waits for the next item. Dropping it ends the subscription.
pub struct Stream<T> {
    server: Server,
    /// `None` once it has ended.
    path: Option<String>,
    position: Option<String>,
    lines: Option<Lines<BufReader<ureq::BodyReader<'static>>>>,
    items: PhantomData<T>,
}

impl<T> Stream<T> {
    pub(crate) fn new(server: Server, path: String, after: Option<&str>) -> Self {
        Self {
            server,
            path: Some(path),
            position: after.map(String::from),
            lines: None,
            items: PhantomData,
        }
    }

    /// That of the last item, to go on from in a later subscription.
    pub fn position(&self) -> Option<&str> {
        self.position.as_deref()
    }

    fn read(&mut self, path: &str) -> Result<Piece, Error> {
        #[derive(Deserialize)]
        struct Failure {
            error: String,
            status: u16,
        }
        let mut lines = match self.lines.take() {
            Some(lines) => lines,
            None => {
                let resume = Vec::from_iter(self.position().map(|id| ("last-event-id", id)));
                BufReader::new(
                    self.server.send("GET", path, &resume, &[])?.into_body().into_reader(),
                )
                .lines()
            }
        };
        let (mut id, mut kind, mut data) = (None, String::new(), None);
        while let Some(line) = lines.next() {
            let line = line.map_err(|error| self.server.unreachable(error))?;
            match (line.split_once(": "), kind.as_str()) {
                (Some(("id", value)), _) => id = Some(value.to_owned()),
                (Some(("event", value)), _) => kind = value.into(),
                (Some(("data", value)), _) => data = Some(value.to_owned()),
                (Some(("", "quiet")), _) => {
                    self.lines = Some(lines);
                    return Ok(Piece::Quiet);
                }
                _ if !line.is_empty() || data.is_none() => {}
                (_, "end") => return Ok(Piece::End),
                (_, "error") => {
                    let failure = serde_json::from_str(&data.unwrap_or_default());
                    let Failure { error, status } =
                        failure.map_err(|error| self.server.unreachable(error))?;
                    return Err(Error::Refused { status, cause: error });
                }
                _ => {
                    (self.position, self.lines) = (id, Some(lines));
                    return Ok(Piece::Item(data.unwrap_or_default()));
                }
            }
        }
        Err(self.server.unreachable("the stream broke off"))
    }
}

impl<T: DeserializeOwned> Iterator for Stream<T> {
    type Item = Result<T, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let path = self.path.take()?;
        let item = loop {
            match patiently(|| self.read(&path)) {
                Ok(Piece::Quiet) => {}
                Ok(Piece::End) => return None,
                Ok(Piece::Item(data)) => {
                    break serde_json::from_str(&data)
                        .map_err(|error| self.server.unreachable(error));
                }
                Err(error) => break Err(error),
            }
        };
        self.path = item.is_ok().then_some(path);
        Some(item)
    }
}
