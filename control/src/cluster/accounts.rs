//! What each user has, has lately used, and may have.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::LN_2;

use serde::{Deserialize, Serialize};
use xjob_schemas::{Amount, JobId, Limits, Nanos, seconds};

/// Use counts half after this long.
const HALF_LIFE_S: f64 = 86_400.0;

#[derive(Default, Serialize, Deserialize)]
pub struct Accounts {
    pub defaults: Limits,
    pub users: BTreeMap<String, Account>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub limits: Limits,
    /// By its jobs outside of reservations.
    pub taken: Amount,
    pub running: BTreeSet<JobId>,
    /// The rate at which it is charged, in halves of a CPU.
    pub(super) halves: i64,
    /// In CPU seconds, as of then.
    used: (f64, Nanos),
}

impl Account {
    /// The CPU seconds that it was charged, the older ones for less.
    pub fn recent_use(&self, now: Nanos) -> f64 {
        let kept = (-seconds((now - self.used.1).max(0)) / HALF_LIFE_S).exp2();
        self.used.0 * kept + self.charged_cpus() * HALF_LIFE_S / LN_2 * (1.0 - kept)
    }

    pub fn charged_cpus(&self) -> f64 {
        self.halves as f64 / 2.0
    }
}

impl Accounts {
    pub fn limits_of(&self, user: &str) -> Limits {
        self.users.get(user).map_or(self.defaults, |account| account.limits.or(self.defaults))
    }

    fn of(&mut self, user: &str) -> &mut Account {
        if !self.users.contains_key(user) {
            self.users.insert(user.into(), Account::default());
        }
        self.users.get_mut(user).expect("it was just added")
    }

    /// With its use brought up to then, so that its rate may change.
    pub(super) fn at(&mut self, user: &str, time: Nanos) -> &mut Account {
        let account = self.of(user);
        account.used = (account.recent_use(time), time.max(account.used.1));
        account
    }

    pub(super) fn set_limits(&mut self, user: Option<&str>, limits: Limits) {
        match user {
            Some(user) => self.of(user).limits = limits,
            None => self.defaults = limits,
        }
    }

    pub(super) fn set_running(&mut self, user: &str, job: JobId, is_running: bool) {
        super::include(&mut self.of(user).running, job, is_running);
    }
}
