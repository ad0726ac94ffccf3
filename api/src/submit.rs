//! Puts a job in the queue.

use anyhow::{Context, Result};
use xjob_aggregator::JobState;
use xjob_node::{Outage, now};
use xjob_schemas::{BlobId, Body, Bytes, Environment, JobId, JobSubmitted, Message, Recipe};
use xjob_store::{Error, Position, Record};

use crate::Service;

const PAGE_BYTES: usize = 256 << 10;

/// A command with all that it is started with. None of this goes in an event.
pub struct Ingredients {
    /// The blobs that it names are filled in here.
    pub recipe: Recipe,
    pub environment: Environment,
    pub lines: Vec<Bytes>,
}

impl Service {
    pub(crate) fn store(
        &self,
        Ingredients { mut recipe, environment, lines }: Ingredients,
    ) -> Result<BlobId> {
        let log = self.log();
        let named = |what: &str, outcome| match outcome {
            Err(Error::TooLarge(_)) => anyhow::bail!("the {what} is larger than 1,000 KiB"),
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

    pub fn recipe(&self, part: &xjob_schemas::Part) -> Result<Recipe> {
        Ok(self.log().get(&part.recipe)?)
    }

    /// Returns once the log has it.
    pub fn submit(&self, mut spec: JobSubmitted, ingredients: Ingredients) -> Result<JobId> {
        spec.main.recipe = self.store(ingredients)?;
        let job = JobId::from_bits(fastrand::u64(..));
        let message = Message::lone(job, 0, fastrand::u64(1..), now(), Body::JobSubmitted(spec));
        Outage::ride(|| self.log().claim(&Record::from(&message)))
            .with_context(|| format!("job {job} was not acknowledged"))?;
        let mut state = JobState::new(job);
        state.apply(&message, message.time);
        let _ = self.submitted.lock().map(|mut last| *last = Some((state, Position::START)));
        if let confined @ [_, ..] = &xjob_node::local::confinement(self.location())[..] {
            xjob_node::warn(format_args!(
                "the job will have {}, like the command that started this machine's queue; that lasts until the queue has been idle for 10 s",
                confined.join(", ")
            ));
        }
        if let Err(error) = self.wake() {
            xjob_node::warn(format_args!("the job is queued, but {error:#}"));
        }
        Ok(job)
    }
}
