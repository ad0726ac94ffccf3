//! Sets what a job's units used against what each asked for, and suggests what to ask for next time.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use xjob_aggregator::{JobState, Reason, State};
use xjob_schemas::{Metric, seconds};

use crate::{Detail, Service};

const MIB: f64 = (1 << 20) as f64;
const MEMORY_MARGIN: f64 = 1.2;
/// A limit also counts the kernel's memory for the job, which its peak does not.
const LEAST_MIB: f64 = 64.0;
const TIME_MARGIN: f64 = 1.5;
/// Of a core, which does not call for another.
const CORE_SLACK: f64 = 0.1;

/// Each figure is of one unit: the one that used most.
#[derive(Serialize, JsonSchema)]
pub struct Advice {
    /// Of a submitted job.
    requested: Option<Request>,
    used: Used,
    /// Once it has ended.
    suggested: Option<Suggestion>,
    note: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
struct Request {
    cpus: u32,
    memory_bytes: Option<i64>,
    time_limit_s: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Used {
    /// On average.
    cores: Option<f64>,
    peak_memory_bytes: Option<i64>,
    wall_s: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Suggestion {
    #[serde(flatten)]
    request: Request,
    /// For `xjob submit`.
    flags: String,
}

/// Up to two digits, as people would ask.
fn round_up(number: f64) -> f64 {
    let step = 10_f64.powf((number.log10().floor() - 1.0).max(0.0));
    ((number / step).ceil() * step).max(1.0)
}

/// A unit that met a limit would have needed more than it shows, so that limit is doubled.
fn suggest(used: &Used, requested: Option<&Request>, reason: Option<Reason>) -> Option<Suggestion> {
    let margin = |limit, usual| if reason == Some(limit) { 2.0 } else { usual };
    let limit =
        requested.and_then(|asked| asked.memory_bytes).filter(|_| reason == Some(Reason::Oom));
    let mebibytes = used.peak_memory_bytes.max(limit).map(|peak| {
        round_up(peak as f64 / MIB * margin(Reason::Oom, MEMORY_MARGIN)).max(LEAST_MIB)
    });
    let minutes = round_up(used.wall_s? / 60.0 * margin(Reason::Timeout, TIME_MARGIN));
    let cpus = (used.cores? - CORE_SLACK).ceil().max(1.0) as u32;
    let memory = mebibytes.map(|mebibytes| format!(" --mem {mebibytes}MiB")).unwrap_or_default();
    Some(Suggestion {
        request: Request {
            cpus,
            memory_bytes: mebibytes.map(|mebibytes| (mebibytes * MIB) as i64),
            time_limit_s: Some(minutes * 60.0),
        },
        flags: format!("--cpus {cpus}{memory} --time {minutes}m"),
    })
}

impl Service {
    pub fn advice(&self, job: &JobState) -> Result<Advice> {
        let view = self.view(&*self.whole(job)?, Detail::Live { threads: false })?;
        let usages = || view.units.iter().flatten().map(|unit| &unit.outcome.usage);
        let used = Used {
            cores: usages().filter_map(|usage| usage.cores()).reduce(f64::max),
            peak_memory_bytes: usages()
                .filter_map(|usage| usage.totals.get(Metric::PEAK_MEMORY))
                .max(),
            wall_s: usages().map(|usage| usage.wall()).max().map(seconds),
        };
        let requested = view.request.as_ref().map(|asked| Request {
            cpus: asked.cpus,
            memory_bytes: asked.memory_bytes,
            time_limit_s: asked.time_limit_s,
        });
        let note = match (view.outcome.state, view.outcome.reason) {
            (State::Done, _) => None,
            (_, Some(Reason::Oom)) => {
                Some("It ran out of memory, so what it needs is not known. This doubles its limit.")
            }
            (_, Some(Reason::Timeout)) => {
                Some("It ran out of time, so what it needs is not known. This doubles its limit.")
            }
            (State::Failed | State::Cancelled, _) => {
                Some("It did not finish its work, so it may need more.")
            }
            _ => Some("A request is suggested once it has ended."),
        };
        let suggested = view
            .outcome
            .ended
            .and_then(|_| suggest(&used, requested.as_ref(), view.outcome.reason));
        Ok(Advice { requested, used, suggested, note })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggestion_has_a_margin_and_doubles_a_limit_that_was_met() {
        let used =
            Used { cores: Some(2.05), peak_memory_bytes: Some(1001 << 20), wall_s: Some(400.0) };
        let asked = Request { cpus: 8, memory_bytes: Some(1100 << 20), time_limit_s: None };
        let flags = |reason| suggest(&used, Some(&asked), reason).unwrap().flags;
        assert_eq!(flags(None), "--cpus 2 --mem 1300MiB --time 10m");
        assert_eq!(flags(Some(Reason::Oom)), "--cpus 2 --mem 2200MiB --time 10m");
        assert_eq!(flags(Some(Reason::Timeout)), "--cpus 2 --mem 1300MiB --time 14m");
    }
}
