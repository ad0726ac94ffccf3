//! The operations on a batch system.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use xjob_schemas::Cluster;

use crate::format::{Format, matches};
use crate::request::{RANK, plain};
use crate::template::{Command, Values};
use crate::{Failure, Output, Request, Shell, Status, Ticket};

macro_rules! shipped {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../systems/", $name, ".toml")))),*] };
}
const SHIPPED: &[(&str, &str)] =
    shipped!("slurm" "gridengine" "pbs" "torque" "lsf" "htcondor" "loadleveler" "yarn" "fork");

/// So that a list of them fits in one argument.
const JOBS_IN_A_POLL: usize = 1000;
const MAX_WORDS_CHARS: usize = 500;
const MAX_DETAIL_CHARS: usize = 16_000;

#[derive(Clone, Debug)]
pub struct Driver(Format);

pub(crate) fn one_line(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").chars().filter(|c| !c.is_control()).take(MAX_WORDS_CHARS).collect()
}

impl Ticket {
    fn values(&self) -> Values {
        let all = [("id", &self.id), ("tag", &self.tag), ("folder", &self.folder)];
        all.into_iter().map(|(name, word)| (name, vec![word.clone()])).collect()
    }
}

impl Driver {
    /// Their names and sources.
    pub fn shipped() -> &'static [(&'static str, &'static str)] {
        SHIPPED
    }

    pub fn of(cluster: &Cluster) -> Result<Self, String> {
        cluster.driver_source.as_deref().map_or_else(|| Self::named(&cluster.driver), Self::parse)
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let Some((_, source)) = SHIPPED.iter().find(|(own, _)| *own == name) else {
            let names: Vec<_> = SHIPPED.iter().map(|(name, _)| *name).collect();
            return Err(format!("there is no driver {name:.60?}; xjob has {}", names.join(", ")));
        };
        Self::parse(source)
    }

    pub fn parse(source: &str) -> Result<Self, String> {
        Format::parse(source).map(Self)
    }

    /// The variable that has a task's rank, from 0. None if it cannot start gangs.
    pub fn rank_variable(&self) -> Option<&str> {
        self.0.gang.as_ref().map(|gang| gang.rank.as_deref().unwrap_or(RANK))
    }

    /// How the names begin of the system's variables that a job should get.
    pub fn variables(&self) -> &[String] {
        &self.0.variables
    }

    /// How long a job may be neither in the queue nor yet in the history.
    pub fn history_lag(&self) -> Duration {
        Duration::from_secs(self.0.history_lag_s.into())
    }

    /// Whether `submit` would refuse it without asking the system.
    pub fn check(&self, request: &Request) -> Result<(), String> {
        self.prepare(request).map(drop)
    }

    /// The values, and the files by path, of which the script is the first.
    fn prepare(&self, request: &Request) -> Result<(Values, Vec<(String, String)>), String> {
        let (values, submit) = (request.checked_values(&self.0)?, &self.0.submit);
        let mut files = vec![
            (request.file("sh"), submit.script.script(&values)?),
            (request.file("steps"), request.steps(&self.0, values.clone())?),
        ];
        if let Some(description) = &submit.description {
            files.push((request.file("job"), description.description(&values)?));
        }
        Ok((values, files))
    }

    pub fn submit(&self, shell: &dyn Shell, request: &Request) -> Result<Ticket, Failure> {
        let (values, files) = self.prepare(request).map_err(Failure::Refused)?;
        for (path, text) in &files {
            let failed = |error| Failure::Refused(format!("cannot write {path}: {error}"));
            shell.write(path, text).map_err(failed)?;
        }
        let submit = &self.0.submit;
        let stdin = if submit.stdin { &files[0].1 } else { "" };
        let words = submit.command.words(&values);
        let output = self.run(shell, &words, stdin)?;
        let said = format!("{}\n{}", output.stdout, output.stderr);
        let id = submit.pattern.0.captures(&said).and_then(|found| found.name("id"));
        match id.map(|id| id.as_str()).filter(|id| plain("id", id).is_ok()) {
            Some(id) if output.code == Some(0) => Ok(Ticket {
                id: id.into(),
                tag: request.tag.clone(),
                folder: request.folder.clone(),
            }),
            None if output.code != Some(0) => Err(self.failure(&words[0], &output)),
            _ => Err(Failure::Unknown(one_line(&format!("{} gave no clear id: {said}", words[0])))),
        }
    }

    /// By id. A job that is not there has left the queue, and its `history` may say how.
    pub fn status(
        &self,
        shell: &dyn Shell,
        tickets: &[Ticket],
    ) -> Result<BTreeMap<String, Status>, Failure> {
        self.list(shell, tickets, "if_own")
    }

    /// The same, where some are other accounts'. The system may hide those.
    pub fn survey(
        &self,
        shell: &dyn Shell,
        tickets: &[Ticket],
    ) -> Result<BTreeMap<String, Status>, Failure> {
        self.list(shell, tickets, "if_shared")
    }

    fn list(
        &self,
        shell: &dyn Shell,
        tickets: &[Ticket],
        whose: &'static str,
    ) -> Result<BTreeMap<String, Status>, Failure> {
        let mut statuses = BTreeMap::new();
        for tickets in tickets.chunks(JOBS_IN_A_POLL) {
            let (ids, tags) = tickets.iter().map(|it| (it.id.clone(), it.tag.clone())).unzip();
            let values = Values::from([("ids", ids), ("tags", tags), (whose, vec![String::new()])]);
            let text = self.ask(shell, &self.0.status.command, &values)?;
            let known: BTreeMap<_, _> =
                tickets.iter().flat_map(|it| [(&*it.id, it), (&*it.tag, it)]).collect();
            for record in self.0.status.records(&text) {
                let ticket = record.get("id").or(record.get("tag")).and_then(|key| known.get(key));
                if let Some(ticket) = ticket.filter(|ticket| record.has("tag", &ticket.tag)) {
                    statuses.insert(ticket.id.clone(), record.status(&self.0.states));
                }
            }
        }
        Ok(statuses)
    }

    /// With an exit code where `status` may have none. None if the system does not remember it.
    pub fn history(&self, shell: &dyn Shell, ticket: &Ticket) -> Result<Option<Status>, Failure> {
        let past = first(&self.0.history, |query| {
            let text = self.ask(shell, &query.command, &ticket.values())?;
            let mut records = query.records(&text).into_iter();
            let own = records.rfind(|it| it.has("id", &ticket.id) && it.has("tag", &ticket.tag));
            Ok(own.map(|record| record.status(&self.0.states)))
        })?;
        match past {
            None => Ok(self.status(shell, std::slice::from_ref(ticket))?.remove(&ticket.id)),
            past => Ok(past),
        }
    }

    /// In the queue or the history. None only if each of them answered.
    pub fn find(
        &self,
        shell: &dyn Shell,
        tag: &str,
        folder: &str,
    ) -> Result<Option<Ticket>, Failure> {
        plain("tag", tag).map_err(Failure::Refused)?;
        let ticket = |id: &str| Ticket { id: id.into(), tag: tag.into(), folder: folder.into() };
        first(&self.0.find, |query| {
            let text = self.ask(shell, &query.command, &ticket("").values())?;
            let own = query.records(&text).into_iter().filter(|record| record.has("tag", tag));
            Ok(own.filter_map(|it| it.get("id")).rfind(|id| plain("id", id).is_ok()).map(ticket))
        })
    }

    /// All that the system says of it, for people.
    pub fn detail(&self, shell: &dyn Shell, ticket: &Ticket) -> Result<Option<String>, Failure> {
        first(&self.0.detail, |action| {
            let text = self.ask(shell, &action.command, &ticket.values())?;
            let text: String = text.trim().chars().take(MAX_DETAIL_CHARS).collect();
            Ok(Some(text).filter(|text| !text.is_empty()))
        })
    }

    /// It is no failure if the job is over already.
    pub fn cancel(&self, shell: &dyn Shell, ticket: &Ticket) -> Result<(), Failure> {
        self.ask(shell, &self.0.cancel.command, &ticket.values()).map(drop)
    }

    /// Starts it from the beginning: under its id if the system can, and else as a new job.
    pub fn rerun(
        &self,
        shell: &dyn Shell,
        ticket: &Ticket,
        request: &Request,
    ) -> Result<Ticket, Failure> {
        let requeued = self.0.rerun.iter().try_for_each(|action| {
            let words = action.command.words(&ticket.values());
            let output = self.run(shell, &words, "")?;
            if output.code == Some(0) { Ok(()) } else { Err(self.failure(&words[0], &output)) }
        });
        match requeued {
            Ok(()) if !self.0.rerun.is_empty() => Ok(ticket.clone()),
            Ok(()) | Err(Failure::Refused(_)) => {
                self.cancel(shell, ticket)?;
                self.submit(shell, request)
            }
            Err(failure) => Err(Failure::Outage(failure.to_string())),
        }
    }

    fn run(&self, shell: &dyn Shell, words: &[String], stdin: &str) -> Result<Output, Failure> {
        let timeout = Duration::from_secs(self.0.timeout_s.unwrap_or(60).into());
        shell.run(words, &self.0.unset, stdin.as_bytes(), timeout).map_err(|error| {
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                    Failure::Refused(format!("cannot run {}: {error}", words[0]))
                }
                _ => Failure::Unknown(one_line(&format!("{}: {error}", words[0]))),
            }
        })
    }

    /// What a command prints that can be repeated, so that its outcome is never unknown.
    fn ask(
        &self,
        shell: &dyn Shell,
        command: &Command,
        values: &Values,
    ) -> Result<String, Failure> {
        let (words, failures) = (command.words(values), &self.0.failures);
        let answer = self.run(shell, &words, "").and_then(|output| {
            let absent = |line: &str| matches(failures.absent.as_ref(), line);
            let troubled = [&failures.outage, &failures.unknown]
                .iter()
                .any(|pattern| matches(pattern.as_ref(), &output.stderr));
            match output.code {
                Some(0) if !troubled => Ok(output.stdout),
                Some(_) if !troubled && absent(&output.stderr) => Ok(output.stdout),
                Some(_) if output.stderr.trim().is_empty() && absent(&output.stdout) => {
                    Ok(String::new())
                }
                _ => Err(self.failure(&words[0], &output)),
            }
        });
        answer.map_err(|failure| match failure {
            Failure::Unknown(words) => Failure::Outage(words),
            other => other,
        })
    }

    fn failure(&self, program: &str, output: &Output) -> Failure {
        let said = format!("{}\n{}", output.stderr, output.stdout);
        let words = match (one_line(&said), output.code) {
            (_, None) => return Failure::Unknown(format!("{program} was killed")),
            (words, Some(code)) if words.is_empty() => format!("{program} exited with {code}"),
            (words, _) => words,
        };
        if matches(self.0.failures.unknown.as_ref(), &said) {
            Failure::Unknown(words)
        } else if matches(self.0.failures.outage.as_ref(), &said) {
            Failure::Outage(words)
        } else {
            Failure::Refused(words)
        }
    }
}

/// The first answer. With none, the first failure, as that source might have had one.
fn first<S, T>(
    sources: &[S],
    ask: impl Fn(&S) -> Result<Option<T>, Failure>,
) -> Result<Option<T>, Failure> {
    let mut failed = None;
    for source in sources {
        match ask(source) {
            Ok(Some(answer)) => return Ok(Some(answer)),
            Ok(None) => {}
            Err(failure) => failed = failed.or(Some(failure)),
        }
    }
    failed.map_or(Ok(None), Err)
}
