//! Takes connections, with or without TLS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use xjob_store::secret;

use super::front::{Front, Peer};
use crate::quota::Hold;

/// For a handshake, and for the head of each request. So also how long a connection may be idle.
const GREETING: Duration = Duration::from_secs(20);
/// A peer that takes nothing in for this long is hung up on.
const STALL_MS: u32 = 60_000;
const HEAD_BYTES: usize = 32 << 10;
const THREADS: usize = 8192;

/// Serves on threads of its own, for as long as the process lives.
pub(crate) fn listen(
    socket: std::net::TcpListener,
    tls: Option<Arc<ServerConfig>>,
    front: Front,
) -> Result<()> {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(THREADS)
        .enable_all()
        .build();
    let runtime = Box::leak(Box::new(runtime.context("cannot start threads")?));
    let _inside = runtime.enter();
    let (socket, tls, front) =
        (TcpListener::from_std(socket)?, tls.map(TlsAcceptor::from), Arc::new(front));
    runtime.spawn(async move {
        loop {
            match socket.accept().await {
                Ok((line, from)) => drop(tokio::spawn(greet(
                    line,
                    from.ip().to_string(),
                    tls.clone(),
                    front.clone(),
                ))),
                // It has no descriptor left, until a connection ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    });
    Ok(())
}

async fn greet(line: TcpStream, address: String, tls: Option<TlsAcceptor>, front: Arc<Front>) {
    let Ok(_ticket) = front.hub.quotas.hold(Hold::Connection, &address) else { return };
    let _ = (line.set_nodelay(true), setsockopt(&line, sockopt::TcpUserTimeout, &STALL_MS));
    let Some(tls) = tls else {
        return converse(line, Peer { address, certificate: None }, &front).await;
    };
    if let Ok(Ok(line)) = tokio::time::timeout(GREETING, tls.accept(line)).await {
        let certificate = line
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first)
            .map(|first| secret::hash(first));
        converse(line, Peer { address, certificate }, &front).await;
    }
}

async fn converse(line: impl AsyncRead + AsyncWrite + Unpin, peer: Peer, front: &Front) {
    let answer = |request| async { Ok::<_, Infallible>(front.answer(request, &peer).await) };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(GREETING).max_buf_size(HEAD_BYTES);
    let _ = http.serve_connection(TokioIo::new(line), service_fn(answer)).await;
}
