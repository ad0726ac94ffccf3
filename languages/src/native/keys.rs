//! The keys of a job file, which reading and writing share.

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    /// A list, or one text alone.
    Texts,
    /// A list, or a text to split as a shell would.
    Words,
    Expression,
    Flag,
    Count,
    Integer,
    Size,
    Duration,
    Choice(&'static [&'static str]),
    /// `wait` is false, and `kill` true.
    Leftover,
    /// The name of a file, for its lines.
    LinesOf,
    /// A table with names of the user's own.
    Named(&'static Kind),
    Tables(&'static [Key]),
    /// Tables, of which one with only `from` can be a text.
    Transfers,
}

/// As the flag is named, and as the spec's field is. A file may use either.
pub(super) type Key = (&'static str, &'static str, Kind);

use Kind::*;

pub(super) const JOB: &[Key] = &[
    ("name", "name", Text),
    ("command", "command", Words),
    ("script", "script", Text),
    ("dialect", "dialect", Choice(&["slurm", "pbs"])),
    ("tag", "tags", Texts),
    ("directory", "directory", Text),
    ("scratch", "scratch", Flag),
    ("cpus", "cpus", Count),
    ("mem", "memory_bytes", Size),
    ("time", "time_limit_s", Duration),
    ("retries", "retries", Count),
    ("gpus", "gpus", Count),
    ("require", "require", Expression),
    ("rank", "rank", Expression),
    ("input", "inputs", Texts),
    ("priority", "priority", Integer),
    ("hold", "hold", Flag),
    ("reservation", "reservation", Text),
    ("while", "condition", Expression),
    ("else", "otherwise", Choice(&["migrate", "vacate"])),
    ("patience", "patience_s", Duration),
    ("warn-signal", "signal", Text),
    ("grace", "grace_s", Duration),
    ("cool-down", "cool_down_s", Duration),
    ("nodes", "nodes", Count),
    ("ranks", "ranks", Count),
    ("once", "once", Flag),
    ("keep-going", "keep_going", Flag),
    ("mpi", "mpi", Choice(&["openmpi", "mpich", "plain"])),
    ("launcher", "launcher", Words),
    ("array", "array", Text),
    ("lines", "lines", Texts),
    ("each-line", "lines", LinesOf),
    ("concurrency", "concurrency", Count),
    ("after", "after", Texts),
    ("after-failure", "after_failure", Texts),
    ("after-any", "after_any", Texts),
    ("on", "rules", Texts),
    ("match", "patterns", Texts),
    ("match-file", "pattern_file", Text),
    ("interval", "interval_s", Duration),
    ("log-limit", "log_limit_bytes", Size),
    ("leftover", "kill_leftovers", Leftover),
    ("tracker", "tracker", Choice(&["auto", "ptrace", "poll"])),
    ("process-counters", "process_counters", Flag),
    ("statsd", "statsd", Text),
    ("interactive", "interactive", Flag),
    ("stdin", "stdin", Text),
    ("stdout", "stdout", Text),
    ("stderr", "stderr", Text),
    ("prologue", "prologue", Words),
    ("epilogue", "epilogue", Words),
    ("cluster", "clusters", Texts),
    ("queue", "queue", Text),
    ("account", "account", Text),
    ("batch-flag", "batch_flags", Texts),
    ("own-batch-job", "own_batch_job", Flag),
    ("expected-wait", "expected_wait_s", Duration),
    ("stage-in", "stage_in", Transfers),
    ("stage-out", "stage_out", Transfers),
    ("env", "env", Named(&Text)),
    ("resource", "resources", Named(&Count)),
    ("ulimit", "ulimits", Named(&Size)),
    ("files", "files", Named(&Text)),
    ("part", "parts", Tables(PART)),
];

/// The fields that a spec has inside `service_level`. The others need the first.
pub(super) const LEVEL: [&str; 6] =
    ["condition", "otherwise", "patience_s", "signal", "grace_s", "cool_down_s"];

const PART: &[Key] = &[
    ("command", "command", Words),
    ("directory", "directory", Text),
    ("nodes", "nodes", Count),
    ("ranks", "ranks", Count),
    ("cpus", "cpus", Count),
    ("mem", "memory_bytes", Size),
    ("gpus", "gpus", Count),
    ("require", "require", Expression),
    ("rank", "rank", Expression),
    ("input", "inputs", Texts),
    ("env", "env", Named(&Text)),
    ("resource", "resources", Named(&Count)),
];

pub(super) const TRANSFER: &[Key] = &[
    ("from", "from", Text),
    ("to", "to", Text),
    ("if-exists", "if_exists", Choice(&["overwrite", "append", "keep"])),
];

fn plain(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().map(|byte| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() })
}

pub(super) fn find(keys: &'static [Key], name: &str) -> Option<&'static Key> {
    keys.iter().find(|(flag, field, _)| plain(name).eq(plain(flag)) || plain(name).eq(plain(field)))
}

/// The key that may have been meant.
pub(super) fn nearest(keys: &[Key], name: &str) -> Option<&'static str> {
    let name: String = plain(name).take(64).map(char::from).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&name, &known.replace('_', "-"));
    let scored =
        keys.iter().rev().map(|(flag, field, _)| (likeness(flag).max(likeness(field)), *flag));
    let (score, flag) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then_some(flag)
}
