//! Brings the catalog up to date when asked. Those who ask while that goes on share the next turn.

use std::sync::{Condvar, Mutex, PoisonError};

use tokio::sync::watch;
use xjob_store::{Error, Result};

use crate::hub::lock;

#[derive(Default)]
struct State {
    wanted: u64,
    begun: u64,
    done: u64,
    /// Of the last turn.
    failure: Option<String>,
}

#[derive(Default)]
pub(crate) struct Turns {
    state: Mutex<State>,
    asked: Condvar,
    /// Both say that a turn is done: to threads, and to tasks.
    finished: Condvar,
    done: watch::Sender<u64>,
}

fn outcome(state: &State) -> Result<()> {
    state.failure.clone().map_or(Ok(()), |cause| Err(Error::Server(cause)))
}

impl Turns {
    /// Returns the turn to wait for. While the log is known to be away, no one waits to hear that again.
    fn ask(&self) -> Result<u64> {
        let mut state = lock(&self.state);
        if state.wanted == state.begun {
            state.wanted += 1;
            self.asked.notify_one();
        }
        outcome(&state).map(|()| state.wanted)
    }

    /// Afterwards the catalog has all that the log had when this was called.
    pub(crate) fn wait(&self) -> Result<()> {
        let turn = self.ask()?;
        let state = self.finished.wait_while(lock(&self.state), |state| state.done < turn);
        outcome(&state.unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) async fn wait_async(&self) -> Result<()> {
        let turn = self.ask()?;
        let _ = self.done.subscribe().wait_for(|&done| done >= turn).await;
        outcome(&lock(&self.state))
    }

    pub(crate) fn serve(&self, mut catch_up: impl FnMut() -> Result<()>) -> ! {
        loop {
            let state =
                self.asked.wait_while(lock(&self.state), |state| state.wanted == state.begun);
            state.unwrap_or_else(PoisonError::into_inner).begun += 1;
            let failure =
                match std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut catch_up)) {
                    Ok(outcome) => outcome.err().map(|error| error.to_string()),
                    Err(_) => Some("the server has a fault; its log has more".into()),
                };
            let mut state = lock(&self.state);
            (state.done, state.failure) = (state.begun, failure);
            let done = state.done;
            drop(state);
            self.finished.notify_all();
            self.done.send_replace(done);
        }
    }
}
