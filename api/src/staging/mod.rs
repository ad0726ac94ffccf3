//! Frame.

use anyhow::Result;
use xjob_languages::Spec;
use xjob_schemas::Staging;

use crate::Service;

/// Whether it runs in a new folder, so that the submitter's need not be on its node.
pub fn has_scratch(_spec: &Spec) -> bool {
    false
}

/// Refuses what could never be staged, and stores nothing. `folder` is the submitter's, if they have one here.
pub fn check(_spec: &Spec, _folder: Option<&std::path::Path>) -> Result<()> {
    Ok(())
}

impl Service {
    /// Stores the submitter's files. `None` if nothing is to be done around the command.
    pub fn stage(
        &self,
        _spec: &Spec,
        _folder: Option<&std::path::Path>,
        _progress: crate::Progress,
    ) -> Result<Option<Staging>> {
        Ok(None)
    }
}
