//! StatsD over UDP: lines of `NAME:VALUE|TYPE[|@RATE]`. Nothing says who sent one.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use xjob_aggregator::watch::{Change, Origin, Watch};
use xjob_schemas::{Definition, MetricType, Nanos, Value};

const DATAGRAMS_PER_TURN: usize = 10_000;
const MALFORMED: &str = "a StatsD line was not NAME:NUMBER|c, g, ms, h or d";

pub(crate) struct Statsd(UdpSocket);

impl Statsd {
    pub(super) fn bind(address: SocketAddr) -> Result<Self> {
        let socket = UdpSocket::bind(address)
            .with_context(|| format!("cannot listen for StatsD on {address}"))?;
        socket.set_nonblocking(true)?;
        setsockopt(&socket, sockopt::RcvBuf, &(4 << 20))?;
        Ok(Self(socket))
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub(super) fn address(&self) -> Option<String> {
        Some(self.0.local_addr().ok()?.to_string())
    }

    pub(super) fn drain(&self, watch: &mut Watch, now: Nanos) {
        let mut buffer = vec![0; 1 << 16];
        for _ in 0..DATAGRAMS_PER_TURN {
            let Ok(length) = self.0.recv(&mut buffer) else { break };
            for line in String::from_utf8_lossy(&buffer[..length])
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
            {
                let Some((definition, change)) = parse(line) else {
                    watch.intake.refuse("", MALFORMED, 1);
                    continue;
                };
                let name = definition.name.clone();
                if let Err(cause) = watch
                    .intake
                    .declare(definition)
                    .and_then(|slot| watch.push(slot, Origin::default(), now, change))
                {
                    watch.intake.refuse(&name, cause, 1);
                }
            }
        }
    }
}

fn parse(line: &str) -> Option<(Definition, Change)> {
    let mut fields = line.split('|');
    let ((name, text), letters) = (fields.next()?.rsplit_once(':')?, fields.next()?);
    let rate = fields
        .find_map(|field| field.strip_prefix('@'))
        .map_or(Some(1.0), |rate| rate.parse().ok())?;
    let number: f64 = text.parse().ok()?;
    let (kind, change) = match letters {
        "c" => (MetricType::Counter, Change::Add(Value::Float(number / rate))),
        "g" if text.starts_with(['+', '-']) => {
            (MetricType::Float, Change::Add(Value::Float(number)))
        }
        "g" => (MetricType::Float, Change::Set(Value::Float(number))),
        "ms" | "h" | "d" => (MetricType::Histogram, Change::Set(Value::Float(number))),
        _ => return None,
    };
    Some((
        Definition {
            name: name.into(),
            kind,
            unit: if letters == "ms" { "ms" } else { "" }.into(),
            ..Definition::default()
        },
        change,
    ))
}
