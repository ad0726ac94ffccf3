//! Keeps a copy of the directory up with the log.

use std::sync::Arc;

use xjob_aggregator::Directory;
use xjob_schemas::{Body, Filter, JobId, Stream};
use xjob_store::secret::SiteKey;
use xjob_store::{Log, Position, Result};

use crate::replay;

#[derive(Clone, Default)]
pub struct Roster {
    pub directory: Arc<Directory>,
    /// The directory's, once a server has put one there.
    pub key: Option<SiteKey>,
    /// The last entry that it has taken in.
    last: Option<(Position, Vec<u8>)>,
}

impl Roster {
    /// It changes seldom, so after any change it is read whole, which is also right for a log that was made anew.
    pub fn catch_up(&mut self, log: &dyn Log) -> Result<()> {
        let filter = Filter::unit(Stream::Events, JobId::DIRECTORY, 0);
        let last =
            log.newest(&[filter])?.pop().flatten().map(|entry| (entry.position, entry.payload));
        if last == self.last {
            return Ok(());
        }
        let mut directory = Directory::default();
        replay::surely(log, filter, None, |message, entry| {
            if let Body::DirectoryChanged(change) = message.body {
                directory.apply(change, entry.stored);
            }
        })?;
        let secret = directory.site.as_ref().map(|(_, key)| log.get::<String>(key)).transpose()?;
        *self =
            Self { directory: directory.into(), key: secret.as_deref().map(SiteKey::new), last };
        Ok(())
    }
}
