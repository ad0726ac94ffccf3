//! Submits, queries and follows xjob's jobs.
//!
//! ```no_run
//! use xjob_client::{Server, Submission};
//!
//! # fn main() -> Result<(), xjob_client::Error> {
//! let server = Server::from_env()?;
//! let mut job = Submission::new(["./train"]);
//! job.rules.push("loss < 0.01".into());
//! let id = server.submit(&job)?;
//! for firing in server.firings(&id, None)? {
//!     println!("{}", firing?.rule);
//! }
//! println!("{:?}", server.wait(&id)?.state);
//! # Ok(())
//! # }
//! ```
//!
//! [`Server`] speaks to an `xjob server`. Where there is none, [`Client`] still gives firings.

mod connection;
mod jobs;
mod login;
mod program;
mod reservations;
mod stream;

pub use connection::{Error, Server};
#[doc(hidden)]
pub use connection::{is_loopback, outside_settings};
#[doc(hidden)]
pub use jobs::escaped;
pub use jobs::{Job, State, Status, Submission};
pub use login::Login;
#[doc(hidden)]
pub use login::home;
pub use program::{Client, Firing, Firings, Value};
pub use reservations::{Booking, Reservation, Resized, Resizing, Share};
pub use stream::{Event, Output, Stream};
