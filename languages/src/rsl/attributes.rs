//! The attributes that exist, and the kinds of value that they have.

use xjob_expr::quantity;

use super::expand::{Relation, Value};
use crate::batch::{Slip, count, hint};
use crate::document::quoted;

const GLOBUS: &str = "arguments count directory dry_run environment executable expiration \
    file_clean_up file_stage_in file_stage_in_shared file_stage_out gass_cache gram_my_job \
    host_count job_type label library_path max_cpu_time max_memory max_time max_wall_time \
    min_memory name project proxy_timeout queue remote_io_url resourceManagerContact restart \
    rsl_substitution save_job_description save_state scratch_dir stderr stderr_position stdin \
    stdout stdout_position subjobCommsType subjobStartType two_phase username";
const ARC: &str = "acl architecture benchmarks cache cluster countPerNode cpuTime \
    credentialServer disk exclusiveExecution executables ftpThreads gmlog gridTime inputFiles \
    jobName jobReport join lifeTime memory middleware nodeAccess notify opsys outputFiles \
    priority rerun runTimeEnvironment startTime wallTime";

fn has(names: &str, relation: &Relation) -> bool {
    let is_same = |name: &str| {
        name.bytes()
            .filter(|&b| b != b'_')
            .map(|b| b.to_ascii_lowercase())
            .eq(relation.name.bytes())
    };
    names.split(' ').any(is_same)
}

/// Globus sites have added `jobname` too.
pub(super) fn is_only_arc(relation: &Relation) -> bool {
    relation.name != "jobname" && has(ARC, relation)
}

impl Relation<'_> {
    pub(super) fn unheeded(&self) -> String {
        if has(GLOBUS, self) || has(ARC, self) {
            return format!("{} is not honoured", quoted(self.typed));
        }
        let hint = hint(self.typed, GLOBUS.split(' ').chain(ARC.split(' ')));
        format!("the unknown attribute {} is ignored{hint}", quoted(self.typed))
    }

    pub(super) fn expected(&self, what: &str) -> Slip {
        let given = match &self.values[..] {
            [Value::Text(text)] => format!(", not {}", quoted(text)),
            _ => String::new(),
        };
        (self.at, format!("{} needs {what}{given}", quoted(self.typed)))
    }

    pub(super) fn text(&self) -> Result<&str, Slip> {
        match &self.values[..] {
            [Value::Text(text)] => Ok(text),
            _ => Err(self.expected("one value; quote one that has blanks")),
        }
    }

    /// Nested lists are flattened.
    pub(super) fn texts(&self) -> Vec<&str> {
        flat(&self.values)
    }

    /// Lists of two values or more.
    pub(super) fn rows(&self, example: &str) -> Result<Vec<Vec<&str>>, Slip> {
        let rows = self
            .values
            .iter()
            .map(|value| Some(flat(std::slice::from_ref(value))).filter(|row| row.len() > 1));
        rows.collect::<Option<_>>()
            .ok_or_else(|| self.expected(&format!("pairs such as {example}")))
    }

    pub(super) fn pairs(&self, example: &str) -> Result<Vec<[&str; 2]>, Slip> {
        let pairs = self.rows(example)?.into_iter().map(<[&str; 2]>::try_from);
        pairs
            .collect::<Result<_, _>>()
            .map_err(|_| self.expected(&format!("pairs such as {example}")))
    }

    pub(super) fn count(&self) -> Result<u64, Slip> {
        count(self.text()?).ok_or_else(|| self.expected("a whole number from 1 to 1,000,000"))
    }

    pub(super) fn is_yes(&self) -> Result<bool, Slip> {
        match &*self.text()?.to_lowercase() {
            "yes" | "true" => Ok(true),
            "no" | "false" => Ok(false),
            _ => Err(self.expected("yes or no")),
        }
    }

    /// Written in minutes, or such as `1 day, 12 hours`. 0 is no limit.
    pub(super) fn seconds(&self) -> Result<Option<f64>, Slip> {
        let text = self.texts().join(" ").to_lowercase();
        let seconds =
            quantity::number(&text).map(|minutes| minutes * 60.0).or_else(|| period(&text));
        let seconds = seconds.filter(|seconds| (0.0..1e12).contains(seconds));
        let seconds = seconds.ok_or_else(|| self.expected("a number of minutes"))?;
        Ok((seconds > 0.0).then_some(seconds))
    }
}

fn flat(values: &[Value]) -> Vec<&str> {
    let texts = values.iter().flat_map(|value| match value {
        Value::Text(text) => vec![&**text],
        Value::List(values) => flat(values),
    });
    texts.collect()
}

fn period(mut text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 5] = [
        ("weeks", 604_800.0),
        ("days", 86_400.0),
        ("hours", 3600.0),
        ("minutes", 60.0),
        ("seconds", 1.0),
    ];
    let mut seconds = None;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
        text = rest.trim_start_matches(char::is_alphabetic);
        let (_, unit) =
            UNITS.iter().find(|(name, _)| name.starts_with(&rest[..rest.len() - text.len()]))?;
        *seconds.get_or_insert(0.0) += quantity::number(number)? * unit;
        text = text.trim_start_matches([',', ' ']);
    }
    seconds
}
