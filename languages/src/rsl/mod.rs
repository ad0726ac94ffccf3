//! Globus RSL, and ARC's xRSL. docs/grid-languages.md lists what is honoured.

mod attributes;
mod expand;
mod files;
mod job;
mod syntax;

use crate::batch::Slip;
use crate::document::Warnings;
use crate::{Document, PartSpec, Remark, Source, Spec};
use expand::Request;
use syntax::Parser;
use xjob_schemas::MOST_PARTS;

const MOST_REQUESTS: usize = 10_000;
const MOST_RELATIONS: usize = 100_000;

pub(crate) fn recognises(text: &str) -> bool {
    Parser::new(text).resembles().unwrap_or(true)
}

pub(crate) fn read(source: &Source) -> Result<Document, Remark> {
    let mut warnings = Warnings::default();
    let jobs = jobs(source, &mut warnings).map_err(|(at, cause)| source.remark(at, cause))?;
    Ok(Document::of(jobs, warnings.remarks(source)))
}

fn jobs(source: &Source, warnings: &mut Warnings) -> Result<Vec<Spec>, Slip> {
    let requests = expand::requests(&Parser::new(source.text).file()?, warnings)?;
    let mut relations = requests.iter().flat_map(|request| &request.relations);
    if let Some(relation) = relations.clone().nth(MOST_RELATIONS) {
        return Err((relation.at, "the requests can have at most 100,000 relations in all".into()));
    }
    let is_arc = source.name.to_lowercase().ends_with(".xrsl")
        || (relations.clone().any(attributes::is_only_arc)
            && !relations.any(|relation| relation.name == "resourcemanagercontact"));
    let (most, cause) = match is_arc {
        true => (MOST_REQUESTS, "a multi-request can have at most 10,000 jobs"),
        false => (MOST_PARTS, "a multi-request can have at most 16 parts"),
    };
    if let Some(request) = requests.get(most) {
        return Err((request.at, cause.into()));
    }
    let jobs = requests.iter().map(|request| job::read(request, is_arc, warnings));
    let jobs = jobs.collect::<Result<Vec<_>, _>>()?;
    // ARC submits the members of a `+` one by one.
    Ok(if is_arc || jobs.len() == 1 { jobs } else { vec![together(&requests, jobs, warnings)] })
}

fn together(requests: &[Request], jobs: Vec<Spec>, warnings: &mut Warnings) -> Spec {
    let (mut whole, mut parts) =
        (Spec { command: jobs[0].command.clone(), ..Spec::default() }, Vec::new());
    for (request, mut job) in requests.iter().zip(jobs) {
        if job.once.take().is_some() {
            warnings.add(request.at, "the one process of this part gets all its CPUs on one node");
            (job.cpus, job.nodes) =
                (job.ranks.take().or(job.nodes).map(|units| units * job.cpus.unwrap_or(1)), None);
        }
        parts.push(PartSpec {
            command: Some(std::mem::take(&mut job.command)),
            ranks: job.ranks.take().or(job.nodes).or(Some(1)),
            nodes: job.nodes.take(),
            cpus: job.cpus.take(),
            memory_bytes: job.memory_bytes.take(),
            require: job.require.take(),
            env: job.env.take(),
            directory: job.directory.take(),
            ..PartSpec::default()
        });
        for (all, own) in
            [(&mut whole.stage_in, &mut job.stage_in), (&mut whole.stage_out, &mut job.stage_out)]
        {
            let known: std::collections::HashSet<_> =
                all.iter().flatten().map(|file| (file.from.clone(), file.to.clone())).collect();
            let new = own
                .take()
                .into_iter()
                .flatten()
                .filter(|file| !known.contains(&(file.from.clone(), file.to.clone())));
            new.for_each(|file| all.get_or_insert_default().push(file));
        }
        if parts.len() > 1 && job.time_limit_s != whole.time_limit_s {
            warnings.add(request.at, "all parts share one time limit, which is the longest");
            whole.time_limit_s =
                whole.time_limit_s.zip(job.time_limit_s.take()).map(|(a, b)| a.max(b));
        }
        let differences = [
            ("stdin", job.stdin != whole.stdin),
            ("stdout", job.stdout != whole.stdout),
            ("stderr", job.stderr != whole.stderr),
            ("queue", job.queue != whole.queue),
            ("project", job.account != whole.account),
            ("job_type", job.mpi != whole.mpi),
            ("max_cpu_time", job.ulimits != whole.ulimits),
        ];
        for (name, _) in differences.into_iter().filter(|&(_, differs)| differs && parts.len() > 1)
        {
            warnings
                .add(request.at, format!("all parts share one {name}, which is the first given"));
        }
        whole = whole.or(job);
    }
    Spec { parts: Some(parts), ..whole }
}
