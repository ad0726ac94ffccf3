//! What all requests share: the whole log, the catalog of jobs and the directory of users.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use xjob_aggregator::{Directory, JobState};
use xjob_api::{Catalog, Service};
use xjob_node::Roster;
use xjob_schemas::{Body, DirectoryChange, JobId, Nanos, User};
use xjob_store::secret::{SiteKey, hash};
use xjob_store::{Error, Location, Log, Record, Result};

use crate::authority::Authority;
use crate::caller::{Caller, Proof};
use crate::config::Config;
use crate::notify::Queue;
use crate::quota::Quotas;
use crate::routes::Meters;
use crate::turns::Turns;

const IDLE_CATALOGS: usize = 16;
const BLOBS_KNOWN: usize = 10_000;
const PILOTS_KNOWN: usize = 10_000;

/// What a request that panics leaves behind is still whole.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) enum Mode {
    Shared {
        authority: Box<Authority>,
        queue: Queue,
    },
    /// For `xjob ui`, with the hash of its one token.
    Alone(String),
}

pub(crate) struct Hub {
    pub log: Arc<dyn Log>,
    pub location: Location,
    /// With no limit on its rights.
    pub trusted: Service,
    pub config: Config,
    pub mode: Mode,
    pub quotas: Quotas,
    pub meters: Meters,
    roster: Mutex<Roster>,
    /// Held while the directory is read, or checked and changed.
    reading: Mutex<()>,
    changing: Mutex<()>,
    catalogs: Mutex<Vec<Catalog>>,
    pub turns: Turns,
    /// With the identity of the log that has them, and when each was put.
    blobs: Mutex<(String, HashMap<String, Nanos>)>,
    /// By a job whose token was used: its cluster, if it is a pilot.
    pilots: Mutex<HashMap<JobId, Option<String>>>,
}

impl Hub {
    pub(crate) fn new(
        location: Location,
        log: Arc<dyn Log>,
        config: Config,
        mode: Mode,
    ) -> Result<Arc<Self>> {
        let hub = Self {
            trusted: Service::with(log.clone(), None, location.clone()),
            quotas: Quotas::new(&config),
            meters: Meters::new(),
            log,
            location,
            config,
            mode,
            roster: Mutex::default(),
            reading: Mutex::default(),
            changing: Mutex::default(),
            catalogs: Mutex::default(),
            turns: Default::default(),
            blobs: Mutex::default(),
            pilots: Mutex::default(),
        };
        let hub = Arc::new(hub);
        let own = hub.clone();
        let follow = move || {
            let mut reader = None;
            own.turns.serve(|| own.catalog(|catalog| catalog.catch_up(&*own.log, &mut reader)))
        };
        std::thread::Builder::new()
            .name("catalog".into())
            .spawn(follow)
            .map_err(|error| Error::Setting(format!("cannot start a thread: {error}")))?;
        hub.sync().and_then(|()| hub.read_directory()).map(|()| hub)
    }

    pub(crate) fn catalog<T>(&self, work: impl FnOnce(&Catalog) -> anyhow::Result<T>) -> Result<T> {
        let idle = lock(&self.catalogs).pop();
        let done = idle.map_or_else(|| Catalog::open(&self.location), Ok).and_then(|catalog| {
            let done = work(&catalog)?;
            let mut idle = lock(&self.catalogs);
            idle.push(catalog);
            idle.truncate(IDLE_CATALOGS);
            Ok(done)
        });
        done.map_err(|error| Error::Server(format!("{error:#}")))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.turns.wait()
    }

    /// As the catalog has it, if that is `enough`; else as the log has it.
    pub(crate) fn job(
        &self,
        id: JobId,
        enough: impl Fn(&JobState) -> bool,
    ) -> Result<Option<JobState>> {
        match self.catalog(|catalog| catalog.get(id))? {
            Some(job) if enough(&job) => Ok(Some(job)),
            _ => self.sync().and_then(|()| self.catalog(|catalog| catalog.get(id))),
        }
    }

    /// The jobs of one shell share an environment, and those of one loop a recipe too.
    pub(crate) fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        if lock(&self.blobs)
            .1
            .get(id)
            .is_some_and(|put| xjob_node::now() - put < xjob_store::BLOB_REFRESH)
        {
            return Ok(());
        }
        self.log.put_blob(id, bytes)?;
        let known = &mut lock(&self.blobs).1;
        if known.len() == BLOBS_KNOWN {
            known.clear();
        }
        known.insert(id.into(), xjob_node::now());
        Ok(())
    }

    /// Anyone can give a job the tag, so the managers' fold has the last word.
    pub(crate) fn cluster_of_pilot(&self, id: JobId) -> Result<Option<String>> {
        if let Some(known) = lock(&self.pilots).get(&id) {
            return Ok(known.clone());
        }
        let plan = self.job(id, |_| true)?.and_then(|job| job.plan);
        let cluster = match plan.filter(|plan| plan.spec.tags == [xjob_schemas::PILOT_TAG]) {
            Some(_) => self.trusted.cluster_of_pilot(id),
            None => Ok(None),
        };
        let cluster = cluster.map_err(|error| Error::Server(format!("{error:#}")))?;
        let mut known = lock(&self.pilots);
        if known.len() == PILOTS_KNOWN {
            known.clear();
        }
        known.insert(id, cluster.clone());
        Ok(cluster)
    }

    /// Takes in what has not come through this server.
    pub(crate) fn refresh(&self) -> Result<()> {
        self.sync()?;
        let identity = self.catalog(Catalog::cursor)?.identity;
        if lock(&self.blobs).0 != identity {
            *lock(&self.blobs) = (identity, HashMap::new());
        }
        self.read_directory()
    }

    pub(crate) fn directory(&self) -> Arc<Directory> {
        lock(&self.roster).directory.clone()
    }

    pub(crate) fn key(&self) -> Option<SiteKey> {
        lock(&self.roster).key.clone()
    }

    pub(crate) fn read_directory(&self) -> Result<()> {
        let _turn = lock(&self.reading);
        let mut roster = lock(&self.roster).clone();
        roster.catch_up(&*self.log)?;
        *lock(&self.roster) = roster;
        Ok(())
    }

    pub(crate) fn shared(&self) -> Result<(&Authority, &Queue)> {
        match &self.mode {
            Mode::Shared { authority, queue } => Ok((authority, queue)),
            Mode::Alone(_) => Err(Error::refused(
                403,
                "`xjob ui` has no users or notifications; `xjob server` has",
            )),
        }
    }

    /// `decide` sees every earlier change. This one is in force when the call returns.
    pub(crate) fn change(
        &self,
        decide: impl FnOnce(&Directory) -> anyhow::Result<DirectoryChange>,
    ) -> anyhow::Result<()> {
        let _turn = lock(&self.changing);
        self.shared()?;
        self.read_directory()?;
        let body = Body::DirectoryChanged(decide(&self.directory())?);
        self.log.append(&[Record::from(&xjob_node::lone(JobId::DIRECTORY, 0, body))])?;
        Ok(self.read_directory()?)
    }

    pub(crate) fn proof(&self, token: &str) -> Proof {
        let hash = hash(token.as_bytes());
        match &self.mode {
            Mode::Alone(own) if *own == hash => Proof::Local,
            _ => self
                .key()
                .and_then(|key| key.run_of(token))
                .map_or(Proof::Credential(hash), |(job, unit)| Proof::Job(job, unit)),
        }
    }

    /// Without waiting for anything. `None` may only mean that [`Self::identify`] is needed.
    pub(crate) fn recognise(&self, proof: &Proof) -> Option<Caller> {
        match (proof, &self.mode) {
            (Proof::Local, _) => Some(Caller {
                name: self.config.admin.clone(),
                user: User { admin: true, ..User::default() },
                proof: Proof::Local,
            }),
            (Proof::Credential(hash), Mode::Shared { .. }) => {
                let directory = self.directory();
                Caller::of(&directory, &directory.credentials.get(hash)?.0.user, proof.clone())
            }
            _ => None,
        }
    }

    pub(crate) fn identify(&self, proof: &Proof) -> Result<Caller> {
        if let (&Proof::Job(id, first_unit), Mode::Shared { .. }) = (proof, &self.mode) {
            let is_open = |job: &JobState| {
                job.plan
                    .as_ref()
                    .is_some_and(|plan| plan.first_unit == first_unit && !plan.live.is_empty())
            };
            let owner = self.job(id, is_open)?.filter(is_open).and_then(|job| job.owner);
            let caller =
                owner.and_then(|owner| Caller::of(&self.directory(), &owner, proof.clone()));
            return caller.ok_or_else(|| {
                Error::refused(401, format!("this token was good only while job {id} ran"))
            });
        }
        self.recognise(proof).ok_or_else(|| {
            Error::refused(401, "the token or certificate is not known, or was revoked")
        })
    }
}
