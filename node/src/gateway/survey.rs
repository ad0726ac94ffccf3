//! One poll for all of a cluster's batch jobs, made by whichever account is due first.
//!
//! That account may not be shown the others' jobs, or may lie about them. So another takes from a survey only
//! that nothing has changed, and asks for itself if anything has, and now and then in any case.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use xjob_drivers::{Failure, Status, Ticket};

use super::book::Stage;
use super::line::{Line, Login};
use super::lock;
use super::post::Site;

/// The longest that an account goes by the others' word.
const TRUST: Duration = Duration::from_secs(300);

pub(super) type Statuses = BTreeMap<String, Status>;

/// When it was asked for, and the answer once that has come.
pub(super) type Survey = Option<(Instant, Option<Statuses>)>;

impl Site {
    /// How an account's jobs stand, as of no more than `fresh` ago. `own` is the last answer that it had itself.
    /// None while another's survey is under way.
    pub(super) fn statuses(
        &self,
        line: &Line,
        tickets: &[Ticket],
        own: &mut Option<(Instant, Statuses)>,
        fresh: Duration,
    ) -> Result<Option<Statuses>, Failure> {
        let (login, asked) = (Login(line, None), Instant::now());
        let pick = |all: &Statuses| {
            let each = tickets.iter().map(|it| Some((it.id.clone(), all.get(&it.id)?.clone())));
            each.collect::<Option<Statuses>>()
        };
        let sent: Vec<_> = lock(&self.consignments)
            .values()
            .filter_map(|it| it.ticket.clone().filter(|_| it.stage == Stage::Sent))
            .collect();
        let mut survey = lock(&self.survey);
        let recent = survey.as_ref().filter(|(when, _)| when.elapsed() < fresh);
        if let Some(((when, answer), (then, before))) = recent.zip(own.as_ref())
            && then < when
            && then.elapsed() < TRUST
        {
            let Some(answer) = answer else { return Ok(None) };
            if pick(answer).as_ref() == Some(before) {
                return Ok(Some(before.clone()));
            }
        }
        let leads = recent.is_none() && sent.len() > tickets.len();
        if leads {
            *survey = Some((asked, None));
        }
        drop(survey);
        // A system may refuse all of a question that names a job which it hides.
        let all = leads.then(|| self.driver.survey(&login, &sent).unwrap_or_default());
        let found = all.as_ref().and_then(pick);
        if all.is_some() {
            *lock(&self.survey) = Some((asked, all));
        }
        let statuses = found.map_or_else(|| self.driver.status(&login, tickets), Ok)?;
        Ok(Some(own.insert((asked, statuses)).1.clone()))
    }
}
