//! The spec that `submit`'s flags give. What they leave out may come from a job file.

use std::ffi::OsString;

use xjob_api::limits;
use xjob_languages::{LevelSpec, PartSpec, Spec};
use xjob_schemas::{Otherwise, seconds};

use super::wants::{Action, PartArgs, TurnArgs};
use super::{Leftover, SubmitArgs};

fn given<T: Clone>(list: &[T]) -> Option<Vec<T>> {
    (!list.is_empty()).then(|| list.into())
}

fn set(flag: bool) -> Option<bool> {
    flag.then_some(true)
}

pub(crate) fn words(command: &[OsString]) -> Vec<String> {
    command.iter().map(|word| word.to_string_lossy().into()).collect()
}

fn part(PartArgs { cpus, mem, spread, command }: &PartArgs) -> PartSpec {
    PartSpec {
        command: given(&words(command)),
        nodes: spread.nodes,
        ranks: spread.ranks,
        cpus: *cpus,
        memory_bytes: *mem,
        gpus: spread.wants.gpus,
        resources: given(&spread.wants.resources).map(limits::lower_case),
        require: spread.wants.require.clone(),
        rank: spread.wants.rank.clone(),
        inputs: given(&spread.inputs),
        ..PartSpec::default()
    }
}

fn level(turn: &TurnArgs) -> Option<LevelSpec> {
    Some(LevelSpec {
        condition: turn.condition.clone()?,
        otherwise: turn.otherwise.map(|action| match action {
            Action::Migrate => Otherwise::Migrate,
            Action::Vacate => Otherwise::Vacate,
        }),
        patience_s: turn.patience.map(seconds),
        signal: turn.warn_signal.map(|signal| signal.to_string()),
        grace_s: turn.grace.map(seconds),
        cool_down_s: turn.cool_down.map(seconds),
    })
}

impl SubmitArgs {
    /// With no command, and none of `--each-line`'s lines.
    pub(crate) fn spec(&self) -> Spec {
        let Self { common, demand, spread, parallel, turn, files, driven, .. } = self;
        Spec {
            name: common.name.clone(),
            tags: given(&common.tags),
            directory: files.directory.clone(),
            env: given(&self.env).map(FromIterator::from_iter),
            cpus: demand.cpus,
            memory_bytes: demand.mem,
            time_limit_s: demand.time.map(seconds),
            retries: demand.retries,
            gpus: spread.wants.gpus,
            resources: given(&spread.wants.resources).map(limits::lower_case),
            require: spread.wants.require.clone(),
            rank: spread.wants.rank.clone(),
            inputs: given(&spread.inputs),
            priority: turn.priority,
            hold: set(turn.hold),
            reservation: turn.reservation.clone(),
            service_level: level(turn),
            nodes: spread.nodes,
            ranks: spread.ranks,
            parts: given(&parallel.parts.iter().map(part).collect::<Vec<_>>()),
            keep_going: set(parallel.keep_going),
            mpi: parallel.mpi.map(Into::into),
            launcher: parallel.launcher.clone().map(|words| words.0),
            array: self.array.clone(),
            concurrency: self.concurrency,
            after: given(&self.after),
            after_failure: given(&self.after_failure),
            after_any: given(&self.after_any),
            rules: given(&common.rules.iter().map(|(_, typed)| typed.clone()).collect::<Vec<_>>()),
            patterns: given(&common.patterns.iter().map(ToString::to_string).collect::<Vec<_>>()),
            pattern_file: common.match_file.as_ref().map(|path| path.to_string_lossy().into()),
            interval_s: common.interval.map(seconds),
            log_limit_bytes: self.log_limit,
            kill_leftovers: self.leftover.map(|leftover| matches!(leftover, Leftover::Kill)),
            tracker: self.tracker.map(Into::into),
            process_counters: set(self.process_counters),
            statsd: common.statsd.map(|address| address.to_string()),
            interactive: set(self.interactive),
            stdin: files.stdin.clone(),
            stdout: files.stdout.clone(),
            stderr: files.stderr.clone(),
            stage_in: given(&files.stage_in),
            stage_out: given(&files.stage_out),
            scratch: set(files.scratch),
            clusters: given(&driven.clusters),
            queue: driven.queue.clone(),
            account: driven.account.clone(),
            batch_flags: given(&driven.batch_flags),
            own_batch_job: set(driven.own_batch_job),
            expected_wait_s: driven.expected_wait.map(seconds),
            ..Spec::default()
        }
    }
}
