//! What is submitted, as values for a driver's templates and as the steps that its script runs.

use std::time::Duration;

use xjob_schemas::Dialect;

use crate::format::{Format, Pattern, matches};
use crate::template::{Values, quoted};

pub(crate) const RANK: &str = "XJOB_BATCH_RANK";
const MAX_FLAG_BYTES: usize = 4096;
const MAX_WORD_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Request {
    /// The job's name there, never used for another: a letter, then letters, digits, `-`, `_` and `.`.
    pub tag: String,
    /// Its own, which exists. It starts there, and files named `batch.*` are the driver's.
    pub folder: String,
    pub command: Vec<String>,
    /// The command is started for each task, and not once.
    pub gang: bool,
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    /// These three are for each task.
    pub cpus: u32,
    pub memory_bytes: Option<i64>,
    pub gpus: u32,
    pub time_limit: Option<Duration>,
    pub queue: Option<String>,
    pub account: Option<String>,
    /// The administrator's.
    pub cluster_flags: Vec<String>,
    /// The user's. With a dialect that is not the driver's, they are left out.
    pub flags: Vec<String>,
    pub dialect: Option<Dialect>,
    /// Shell commands. If `before` fails, the command does not run; `after` has its exit code in `$code`.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// Such a word means the same as an argument, in a directive and in a query, and is never an option.
pub(crate) fn plain(what: &str, word: &str) -> Result<(), String> {
    let fits = word.len() <= MAX_WORD_BYTES
        && word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:@/+".contains(c));
    match fits {
        true => Ok(()),
        false => Err(format!(
            "the {what} {word:.60?} must begin with a letter or digit, and have at most \
             {MAX_WORD_BYTES} of those and _-.,:@/+"
        )),
    }
}

/// Exits as the last of them that failed. A signal cuts a `wait` short.
fn for_each_task(tasks: u32, launch: &str) -> String {
    format!(
        "trap : TERM\nexport {RANK}=0\npids= code=0\nwhile [ ${RANK} -lt {tasks} ]; do\n(\n{launch}) &\n\
         pids=\"$pids $!\" {RANK}=$(({RANK} + 1))\ndone\nfor pid in $pids; do\n\
         until wait $pid; do code=$?; kill -0 $pid 2> /dev/null || break; done\ndone\nexit $code\n"
    )
}

impl Request {
    /// Where the batch system puts what the script and the system itself print.
    pub fn output(&self) -> String {
        self.file("out")
    }

    pub(crate) fn file(&self, extension: &str) -> String {
        format!("{}/batch.{extension}", self.folder)
    }

    pub(crate) fn task_count(&self) -> u32 {
        let filling = self.nodes.unwrap_or(1).saturating_mul(self.tasks_per_node.unwrap_or(1));
        self.tasks.unwrap_or(filling).max(1)
    }

    /// All but `flags`, which is there and empty.
    pub(crate) fn values(&self) -> Values {
        let (tasks, cpus) = (u64::from(self.task_count()), u64::from(self.cpus.max(1)));
        let each = self.tasks_per_node.map(|each| u64::from(each.max(1)));
        let nodes = self.nodes.map(|nodes| u64::from(nodes.max(1)));
        let nodes = nodes.or(each.map(|each| tasks.div_ceil(each)));
        let node_tasks = each.unwrap_or(tasks.div_ceil(nodes.unwrap_or(1)));
        let gpus = Some(u64::from(self.gpus)).filter(|&gpus| gpus > 0);
        let megabytes = self.memory_bytes.map(|bytes| (bytes.max(1) as u64).div_ceil(1 << 20));
        let seconds = self.time_limit.map(|limit| (limit.as_secs_f64().ceil() as u64).max(1));
        let numbers = [
            ("nodes", nodes),
            ("node_count", nodes.or(Some(1))),
            ("tasks", Some(tasks)),
            ("tasks_per_node", each),
            ("node_tasks", Some(node_tasks)),
            ("cpus", Some(cpus)),
            ("node_cpus", Some(cpus * node_tasks)),
            ("total_cpus", Some(cpus * tasks)),
            ("serial_cpus", Some(cpus).filter(|&cpus| cpus > 1 && tasks == 1)),
            ("parallel_cpus", Some(cpus * tasks).filter(|_| tasks > 1)),
            ("memory_mb", megabytes),
            ("cpu_memory_mb", megabytes.map(|all| all.div_ceil(cpus))),
            ("node_memory_mb", megabytes.map(|each| each.saturating_mul(node_tasks))),
            ("total_memory_mb", megabytes.map(|each| each.saturating_mul(tasks))),
            ("gpus", gpus),
            ("node_gpus", gpus.map(|each| each * node_tasks)),
            ("seconds", seconds),
            ("minutes", seconds.map(|seconds| seconds.div_ceil(60))),
            ("least_minutes", seconds.map(|seconds| (seconds.div_ceil(60) - 1).max(1))),
        ];
        let words = [
            ("tag", Some(self.tag.clone())),
            ("folder", Some(self.folder.clone())),
            ("script", Some(self.file("sh"))),
            ("steps", Some(self.file("steps"))),
            ("description", Some(self.file("job"))),
            ("output", Some(self.output())),
            ("queue", self.queue.clone()),
            ("account", self.account.clone()),
            ("if_parallel", (tasks > 1).then(String::new)),
            ("if_by_node", None),
            ("if_by_cpu", Some(String::new())),
            ("flags", None),
        ];
        let numbers = numbers.map(|(name, number)| (name, number.map(|it| it.to_string())));
        words.into_iter().chain(numbers).map(|(name, word)| (name, Vec::from_iter(word))).collect()
    }

    pub(crate) fn checked_values(&self, format: &Format) -> Result<Values, String> {
        plain("tag", &self.tag)?;
        self.queue.iter().try_for_each(|queue| plain("queue", queue))?;
        self.account.iter().try_for_each(|account| plain("account", account))?;
        if !self.folder.starts_with('/') || self.folder.contains(char::is_control) {
            return Err(format!("the folder {:.200?} is not a plain absolute path", self.folder));
        }
        if format.one_node && self.nodes > Some(1) {
            return Err("this driver cannot ask for more than one node".into());
        }
        let meant = self.dialect.is_none() || self.dialect == format.dialect;
        let flags = [&self.cluster_flags[..], if meant { &self.flags } else { &[] }].concat();
        if flags.iter().map(|flag| flag.len() + 1).sum::<usize>() > MAX_FLAG_BYTES {
            return Err(format!("batch flags may have at most {MAX_FLAG_BYTES} bytes in all"));
        }
        for flag in &flags {
            let allowed = format.flags.allow.as_ref().is_none_or(|allow| allow.0.is_match(flag));
            if !allowed || flag.contains(char::is_control) {
                return Err(format!(
                    "the batch flag {flag:.60?} is not of a form that this system takes"
                ));
            }
            if matches(format.flags.deny.as_ref(), flag) {
                return Err(format!(
                    "the batch flag {flag:.60?} would change what xjob sets itself"
                ));
            }
        }
        let mut values = self.values();
        let has = |kind: &Option<Pattern>| flags.iter().any(|flag| matches(kind.as_ref(), flag));
        // A job can get more CPUs than it asks for, and memory for each of them would be too much.
        // But several tasks that have theirs by the node cannot be started one beside another.
        let is_by_node = match has(&format.flags.whole_nodes) {
            true => self.task_count() == 1 || self.nodes.or(self.tasks_per_node).is_some(),
            false => self.task_count() == 1 && !has(&format.flags.tasks),
        };
        let holds =
            |holds: bool| Vec::from_iter((holds && !has(&format.flags.memory)).then(String::new));
        values.extend([("if_by_node", holds(is_by_node)), ("if_by_cpu", holds(!is_by_node))]);
        values.extend(has(&format.flags.time).then_some(("least_minutes", Vec::new())));
        values.insert("flags", flags);
        Ok(values)
    }

    /// They have a file of their own, since some systems look for directives in every line of a script.
    pub(crate) fn steps(&self, format: &Format, mut values: Values) -> Result<String, String> {
        let word = |text: &String| quoted(std::slice::from_ref(text));
        let mut steps = format!("cd {} || exit\n", word(&self.folder)?);
        if let Some(before) = &self.before {
            steps += &format!("eval {} || exit\n", word(before)?);
        }
        let run = match (&format.gang, self.gang) {
            (_, false) => format!("exec {}\n", quoted(&self.command)?),
            (None, true) => return Err("this driver cannot start the tasks of a gang".into()),
            (Some(gang), true) => {
                values.insert("command", self.command.clone());
                match (&gang.rank, self.task_count()) {
                    (Some(_), _) => gang.launch.script(&values)?,
                    (None, 1) => format!("export {RANK}=0\nexec {}\n", quoted(&self.command)?),
                    (None, tasks) => for_each_task(tasks, &gang.launch.script(&values)?),
                }
            }
        };
        // The shell outlives the signal that ends the command, or the system would kill what is left at once.
        Ok(match &self.after {
            None => steps + &run,
            Some(after) => format!(
                "{steps}trap : INT TERM\n(\n{run})\ncode=$?\n(eval {})\nexit $code\n",
                word(after)?
            ),
        })
    }
}
