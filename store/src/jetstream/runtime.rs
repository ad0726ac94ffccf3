//! Runs the NATS client on whichever thread is waiting for it.
//!
//! A thread of the client's own would cost each request two more wake-ups, a third of its time.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

/// While nobody waits, the client still gets a turn this often, to answer the server's pings.
const TURN: Duration = Duration::from_secs(5);
const TURN_LENGTH: Duration = Duration::from_millis(1);

pub(super) struct Runtime {
    tokio: Arc<tokio::runtime::Runtime>,
    keeper: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    pub(super) fn start() -> std::io::Result<Self> {
        let tokio = Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let ((stop, stopped), shared) = (channel(), tokio.clone());
        let keeper = std::thread::Builder::new().name("nats".into()).spawn(move || {
            while stopped.recv_timeout(TURN) == Err(RecvTimeoutError::Timeout) {
                shared.block_on(async { tokio::time::sleep(TURN_LENGTH).await });
            }
        })?;
        Ok(Self { tokio, keeper: Some((stop, keeper)) })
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
