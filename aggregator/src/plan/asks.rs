//! What a user may ask of a job as it stands, and what that changes.

use xjob_schemas::{Ask, JobSubmitted, Nanos, Update};

use super::{Gang, MOST_RANKS, Plan};

impl Plan {
    pub fn refusal(&self, ask: &Ask) -> Option<&'static str> {
        let is_array = self.spec.array.is_some();
        Some(match ask {
            Ask::Rerun { .. } if self.spec.manner.interactive => "it is interactive",
            Ask::Rerun { .. } if !self.is_over() => "it has not ended",
            Ask::Rerun { failed: true } if self.failed.is_empty() && self.dropped.is_empty() => {
                "nothing in it failed"
            }
            Ask::Rerun { .. } => return None,
            _ if self.is_over() => "it has ended",
            Ask::Cancel {} => return None,
            _ if self.cancelled => "it is being cancelled",
            Ask::Hold {} | Ask::Migrate { .. } if self.spec.manner.interactive => {
                "it is interactive"
            }
            Ask::Release {} if !self.held => "it is not held",
            Ask::Hold {} if self.pending.is_empty() => "nothing of it waits",
            Ask::Spawn(_) | Ask::Migrate { .. }
                if !matches!(self.gang, None | Some(Gang::Running)) =>
            {
                "its units are starting or being ended"
            }
            Ask::Migrate { unit: None } if self.live.is_empty() => "it is not running",
            Ask::Migrate { unit: Some(unit) } if !self.live.contains_key(unit) => {
                "it has no such unit running"
            }
            Ask::Spawn(_) if is_array => "it is an array",
            Ask::Spawn(_) if self.live.is_empty() => "it is not running",
            Ask::Spawn(part) if self.ranks().saturating_add(part.count) > MOST_RANKS => {
                "it would have more than 10,000 units"
            }
            Ask::Update(Update { concurrency: Some(_), .. }) if !is_array => "it is no array",
            Ask::Update(Update { nodes: Some(_), .. }) if is_array => "it is an array",
            Ask::Update(Update { nodes, cpus, memory_bytes, gpus, require, rank, .. })
                if !self.spec.parts.is_empty()
                    && (nodes.or(*cpus).or(*gpus).is_some()
                        || memory_bytes.is_some()
                        || require.is_some()
                        || rank.is_some()) =>
            {
                "it has several parts"
            }
            Ask::Update(Update { nodes: Some(_), .. })
                if self.pending.len() < self.ranks().into() || !self.spawned.is_empty() =>
            {
                "it has started"
            }
            Ask::Update(Update { cpus, memory_bytes, time_limit, gpus, .. })
                if self.pending.is_empty()
                    && (cpus.or(*gpus).is_some() || memory_bytes.or(*time_limit).is_some()) =>
            {
                "it has started"
            }
            _ => return None,
        })
    }

    pub(super) fn grant(&mut self, ask: Ask, time: Nanos) {
        match ask {
            Ask::Cancel {} => {
                self.cancelled = true;
                self.dropped |= std::mem::take(&mut self.pending);
            }
            Ask::Hold {} => self.held = true,
            Ask::Release {} => self.held = false,
            // The manager evicts its units.
            Ask::Migrate { .. } => {}
            Ask::Suspend {} => self.suspended = true,
            Ask::Resume {} => self.suspended = false,
            Ask::Rerun { failed } => self.queue(failed && !self.is_bound(), time),
            Ask::Spawn(part) => {
                self.pending.insert_range(self.ranks()..self.ranks() + part.count);
                self.spawned.push(part);
            }
            Ask::Update(update) => {
                let JobSubmitted { name, tags, main, parts, concurrency, manner, .. } =
                    &mut self.spec;
                update.name.into_iter().for_each(|new| *name = new);
                update.tags.into_iter().for_each(|new| *tags = new);
                *concurrency = update.concurrency.or(*concurrency);
                manner.priority = update.priority.unwrap_or(manner.priority);
                main.demand.cpus = update.cpus.unwrap_or(main.demand.cpus);
                main.demand.memory_bytes = update.memory_bytes.or(main.demand.memory_bytes);
                main.wants.gpus = update.gpus.unwrap_or(main.wants.gpus);
                main.wants.require = update.require.or(main.wants.require.take());
                main.wants.rank = update.rank.or(main.wants.rank.take());
                if let Some(nodes) = update.nodes {
                    (main.count, main.one_per_node, main.per_node) = (nodes, true, None);
                    self.pending = (0..nodes).collect();
                }
                for part in parts.iter_mut().chain([main]) {
                    part.demand.time_limit = update.time_limit.or(part.demand.time_limit);
                    part.demand.retries = update.retries.unwrap_or(part.demand.retries);
                }
            }
        }
    }
}
