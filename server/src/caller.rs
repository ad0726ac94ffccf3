//! Who is asking, and what right that gives them to a job.

use xjob_aggregator::{Directory, JobState};
use xjob_schemas::{JobId, Right, UnitId, User};

#[derive(Clone, PartialEq)]
pub(crate) enum Proof {
    /// The hash of a token or a certificate.
    Credential(String),
    /// A job's token, which is good while the run that began with this unit lasts.
    Job(JobId, UnitId),
    /// The token of `xjob ui`, whose holder has the whole log.
    Local,
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub name: String,
    pub user: User,
    pub proof: Proof,
}

impl Caller {
    pub(crate) fn of(directory: &Directory, name: &str, proof: Proof) -> Option<Self> {
        let mut user = directory.users.get(name)?.clone();
        user.admin &= !matches!(proof, Proof::Job(..));
        Some(Self { name: name.into(), user, proof })
    }

    /// What grants know them by.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.user
            .groups
            .iter()
            .map(|group| format!("group:{group}"))
            .chain([format!("user:{}", self.name)])
    }

    pub(crate) fn right_to(&self, job: &JobState) -> Option<Right> {
        if self.proof == Proof::Local || *job.owner.as_ref()? == self.name {
            return Some(Right::Own);
        }
        let granted = self.names().filter_map(|name| job.grants.get(&name).copied()).max();
        // A job's token acts on no one else's job.
        let most = if self.is_job() { Right::Read } else { Right::Control };
        granted.max(self.user.admin.then_some(most)).map(|right| right.min(most))
    }

    pub(crate) fn is_job(&self) -> bool {
        matches!(self.proof, Proof::Job(..))
    }
}
