//! Puts a job in the queue.

mod draft;
mod origin;
mod specs;

use anyhow::{Context, Result, bail};
use xjob_aggregator::JobState;
use xjob_node::Outage;
use xjob_schemas::{BlobId, Body, Bytes, Environment, JobId, JobSubmitted, Message, Recipe};
use xjob_store::{Claim, Error, Position, Record};

use crate::Service;
pub use draft::Draft;
pub use origin::Origin;
pub use specs::Jobs;

pub const NO_JOB_FILE: &str =
    "it is not TOML, JSDL, RSL, JDL, or a script with #SBATCH or #PBS lines";

/// A job is given its own way to the log.
const CREDENTIALS: [&str; 3] = ["XJOB_URL", "XJOB_TOKEN", "XJOB_CERTIFICATE"];

const PAGE_BYTES: usize = 256 << 10;

/// A command with all that it is started with. None of this goes in an event.
#[derive(Clone)]
pub struct Ingredients {
    /// The blobs that it names are filled in here.
    pub(crate) recipe: Recipe,
    pub(crate) environment: Environment,
    pub(crate) lines: Vec<Bytes>,
}

pub fn new_job_id() -> JobId {
    JobId::of_job(fastrand::u64(..))
}

impl Service {
    /// Returns the recipe's id.
    pub(crate) fn store(
        &self,
        Ingredients { mut recipe, mut environment, lines }: Ingredients,
    ) -> Result<BlobId> {
        let log = self.log();
        recipe.user = log.user().map(String::from);
        environment.retain(|(name, _)| !CREDENTIALS.iter().any(|own| name.0 == own.as_bytes()));
        let named = |what: &str, outcome| match outcome {
            Err(Error::TooLarge(_)) => {
                bail!(Error::refused(413, format!("the {what} is larger than 1,000 KiB")))
            }
            outcome => Ok(outcome?),
        };
        recipe.environment = named("environment", Outage::ride(|| log.put(&environment)))?;
        let mut first = 0;
        while first < lines.len() {
            let mut bytes = 0;
            let page = lines[first..].iter().take_while(|line| {
                let has_room = bytes < PAGE_BYTES;
                bytes += line.0.len() + 5;
                has_room
            });
            let page: Vec<_> = page.collect();
            recipe.lines.push((first as u32, Outage::ride(|| log.put(&page))?));
            first += page.len();
        }
        named("command", Outage::ride(|| log.put(&recipe)))
    }

    /// The ingredients are the main part's; the others have been stored. Returns once the log has it. If the log has the same job under this id, that is no error.
    pub(crate) fn submit(
        &self,
        job: JobId,
        mut spec: JobSubmitted,
        ingredients: Ingredients,
    ) -> Result<()> {
        spec.main.recipe = self.store(ingredients)?;
        spec.owner = self.user();
        let message = xjob_node::lone(job, 0, Body::JobSubmitted(spec));
        match Outage::ride(|| self.log().claim(&Record::from(&message))) {
            Ok(Claim::Won) => {}
            Ok(Claim::Lost(first))
                if Message::decode(&first.payload)
                    .is_ok_and(|first| first.body == message.body) =>
            {
                return Ok(());
            }
            Ok(Claim::Lost(_)) => bail!(Error::refused(
                422,
                format!("that key was used for job {job}, which differs from this one")
            )),
            Err(error @ Error::Refused { .. }) => bail!(error),
            Err(error) => {
                return Err(error).with_context(|| format!("job {job} was not acknowledged"));
            }
        }
        let mut state = JobState::new(job);
        state.apply(&message, message.time);
        let _ = self.submitted.lock().map(|mut last| *last = Some((state, Position::START)));
        if !self.is_local() {
            return Ok(());
        }
        if let confined @ [_, ..] = &xjob_node::local::confinement(self.location())[..] {
            xjob_node::warn(format_args!(
                "the job will have {}, like the command that started this machine's queue; that lasts until the queue has been idle for 10 s",
                confined.join(", ")
            ));
        }
        if let Err(error) = self.wake() {
            xjob_node::warn(format_args!("the job is queued, but {error:#}"));
        }
        Ok(())
    }
}
