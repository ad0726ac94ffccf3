//! Runs the NATS client on whichever thread is waiting for it.
//!
//! A thread of the client's own would cost each request two more wake-ups, a third of its time.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;

/// While nobody waits, the client still gets a turn this often, to answer the server's pings.
const TURN: Duration = Duration::from_secs(5);
const TURN_LENGTH: Duration = Duration::from_millis(1);
/// Connecting again takes several exchanges, so then one turn follows another.
const TURN_WHILE_AWAY: Duration = Duration::from_millis(20);

pub(super) struct Runtime {
    tokio: Arc<tokio::runtime::Runtime>,
    keeper: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    pub(super) fn start() -> std::io::Result<Self> {
        let tokio = Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        Ok(Self { tokio, keeper: None })
    }

    pub(super) fn keep_connected(&mut self, client: Client) -> std::io::Result<()> {
        let ((stop, stopped), tokio) = (channel(), self.tokio.clone());
        let keeper = std::thread::Builder::new().name("nats".into()).spawn(move || {
            let mut pause = TURN;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                tokio.block_on(async { tokio::time::sleep(TURN_LENGTH).await });
                pause = if client.connection_state() == State::Connected {
                    TURN
                } else {
                    TURN_WHILE_AWAY
                };
            }
        })?;
        self.keeper = Some((stop, keeper));
        Ok(())
    }

    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.tokio.block_on(work)
    }
}

impl Drop for Runtime {
    /// A supervisor must have no other thread when it forks.
    fn drop(&mut self) {
        if let Some((stop, keeper)) = self.keeper.take() {
            drop(stop);
            let _ = keeper.join();
        }
    }
}
