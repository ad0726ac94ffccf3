//! A barrier among a job's ranks. Every rank folds the same notes, so all agree on who passed when.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Serialize;
use xjob_schemas::{Note, Rank};

use super::gang::{Gang, Said, Voice, own_node};
use crate::Service;

pub const NAME_BYTES: usize = 255;
pub const VALUE_BYTES: usize = 4096;
/// How many ranks an error lists.
const NAMED: usize = 10;

/// This JSON is public.
#[derive(Debug, Serialize)]
pub struct Arrival {
    pub rank: Rank,
    pub node: String,
    pub site: Option<String>,
    pub value: Option<String>,
}

impl Service {
    /// From inside a unit. Returns once every rank that started with it is there too.
    pub fn barrier(
        &self,
        name: &str,
        value: Option<String>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Arrival>> {
        let (voice, began) = (Voice::here(self)?, Instant::now());
        let mut gang = Gang::join(
            voice,
            |note| matches!(note, Note::Arrived { barrier, .. } | Note::Left { barrier } if barrier == name),
        )?;
        let arrival = voice.say(Note::Arrived { barrier: name.into(), node: own_node(), value })?;
        let mut present = vec![None; gang.units.len()];
        let (mut has_arrived, mut departure) = (false, None);
        while !has_arrived || present.iter().any(Option::is_none) {
            if present.iter().all(Option::is_some) {
                present.fill(None);
            }
            match gang.hear()? {
                Some(Said { id, unit, note: Note::Arrived { node, value, .. } }) => {
                    present[gang.place(unit)] = Some((node, value));
                    has_arrived |= id == arrival;
                }
                Some(Said { id, .. }) if Some(id) == departure => {
                    let absent = (gang.first_rank..).zip(&present).filter(|(_, at)| at.is_none());
                    let mut ranks: Vec<_> = absent.map(|(rank, _)| rank.to_string()).collect();
                    if ranks.len() > NAMED {
                        let others = format!("and {} more", ranks.split_off(NAMED).len());
                        ranks.push(others);
                    }
                    bail!(
                        "the time is up, and these ranks have not reached {name:?}: {}",
                        ranks.join(", ")
                    );
                }
                Some(Said { unit, .. }) => present[gang.place(unit)] = None,
                None => gang.expect(&present, &format!("reaching {name:?}"))?,
            }
            // The last rank may yet come before this note does, and then all pass.
            if departure.is_none() && timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
                departure = Some(voice.say(Note::Left { barrier: name.into() })?);
            }
        }
        let attributes = self.node_attributes()?;
        let arrivals = (gang.first_rank..).zip(present.into_iter().flatten());
        let arrival = |(rank, (node, value)): (_, (String, _))| Arrival {
            rank,
            site: attributes.text(&node, "Site"),
            node,
            value,
        };
        Ok(arrivals.map(arrival).collect())
    }
}
