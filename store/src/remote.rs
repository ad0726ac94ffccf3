//! The log behind an `xjob server`, which lets each user reach only their part of it.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xjob_client::Server;
use xjob_schemas::{Filter, Stream};

use crate::{
    Claim, Engine, Entry, Error, Head, Log, MAX_PAYLOAD, Position, Reader, Record, Result,
    Selection,
};

const TURN: Duration = Duration::from_millis(200);

/// The body of `POST /v1/log`, in MessagePack. The answer is what the method of that name returns.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// For the user's name and the engine.
    Hello,
    Append(Vec<Record>),
    Claim(Record),
    Newest(Vec<Filter>),
    Read {
        filter: Filter,
        after: Position,
        wait_ms: u64,
    },
    Head(Stream),
    PutBlob(String, ByteBuf),
    GetBlob(String),
    /// For the server's snapshots, if they have this version.
    Select(u32, Selection),
}

impl Call {
    pub const MEDIA_TYPE: &str = "application/msgpack";
    pub const LONGEST_WAIT: Duration = Duration::from_secs(10);
    /// Of records or filters.
    pub const MOST_ITEMS: usize = 1000;

    pub fn send<T: DeserializeOwned>(&self, server: &Server) -> Result<T> {
        let body = rmp_serde::to_vec_named(self).expect("a call can be encoded");
        let (send, began) = (
            || server.bytes("POST", "/v1/log", &[("content-type", Self::MEDIA_TYPE)], &body),
            Instant::now(),
        );
        let answer = loop {
            match send() {
                // It is over its rate, and nothing was done.
                Err(xjob_client::Error::Refused { status: 429, .. })
                    if began.elapsed() < Self::LONGEST_WAIT =>
                {
                    std::thread::sleep(TURN)
                }
                answer => break answer?,
            }
        };
        rmp_serde::from_slice(&answer).map_err(|_| {
            Error::Setting(format!("{} is not an xjob server of this version", server.address()))
        })
    }
}

impl From<xjob_client::Error> for Error {
    fn from(error: xjob_client::Error) -> Self {
        match error {
            _ if error.may_pass() => Self::Server(error.to_string()),
            xjob_client::Error::Refused { status, cause } => Self::Refused { status, cause },
            _ => Self::Setting(error.to_string()),
        }
    }
}

pub(crate) struct Remote {
    server: Server,
    user: Option<String>,
    engine: Engine,
}

impl Remote {
    pub(crate) fn connect(server: Server) -> Result<Self> {
        let (user, engine) = Call::Hello.send(&server)?;
        Ok(Self { server, user, engine })
    }
}

impl Log for Remote {
    fn append(&self, mut records: &[Record]) -> Result<()> {
        records.iter().try_for_each(Record::check_size)?;
        while !records.is_empty() {
            let mut bytes = 0;
            let fits = records.iter().take(Call::MOST_ITEMS).take_while(|record| {
                bytes += record.payload.len();
                bytes <= MAX_PAYLOAD
            });
            let (page, rest) = records.split_at(fits.count());
            Call::Append(page.into()).send::<()>(&self.server)?;
            records = rest;
        }
        Ok(())
    }

    fn claim(&self, record: &Record) -> Result<Claim> {
        record.check_size()?;
        Call::Claim(record.clone()).send(&self.server)
    }

    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>> {
        let pages = filters
            .chunks(Call::MOST_ITEMS)
            .map(|page| Call::Newest(page.into()).send(&self.server));
        Ok(pages.collect::<Result<Vec<Vec<_>>>>()?.concat())
    }

    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        Ok(Box::new(Cursor { server: &self.server, filter, after }))
    }

    fn head(&self, stream: Stream) -> Result<Head> {
        Call::Head(stream).send(&self.server)
    }

    fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        Call::PutBlob(id.into(), bytes.to_vec().into()).send(&self.server)
    }

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(Call::GetBlob(id.into()).send::<Option<ByteBuf>>(&self.server)?.map(ByteBuf::into_vec))
    }

    fn engine(&self) -> Engine {
        self.engine.clone()
    }

    fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }
}

struct Cursor<'a> {
    server: &'a Server,
    filter: Filter,
    after: Position,
}

impl Reader for Cursor<'_> {
    fn next(&mut self, wait: Duration) -> Result<Vec<Entry>> {
        let began = Instant::now();
        loop {
            let wait_ms = wait
                .saturating_sub(began.elapsed())
                .min(Call::LONGEST_WAIT)
                .as_micros()
                .div_ceil(1000) as u64;
            let entries: Vec<Entry> =
                Call::Read { filter: self.filter, after: self.after, wait_ms }.send(self.server)?;
            self.after = entries.last().map_or(self.after, |last| last.position);
            if !entries.is_empty() || began.elapsed() >= wait {
                return Ok(entries);
            }
        }
    }
}
