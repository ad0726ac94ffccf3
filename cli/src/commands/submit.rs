//! `xjob submit`

mod files;

use std::io::Write;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, ensure};
use serde_json::json;
use xjob_aggregator::Reason;
use xjob_api::{Draft, Jobs, Origin, RunFiles, Service, StatusView, new_job_id};
use xjob_languages::{Document, Language, Spec};
use xjob_node::warn;
use xjob_schemas::{JobId, Part};

use super::trace::{with_bar, with_progress};
use super::wait::{exit_code, follow, summarise};
use super::{print_json, service};
use crate::args::{SubmitArgs, words};
use crate::text::{self, safe};

/// Gives the jobs of the file that it names, or else the one of its command; all of its flags; and the file's path.
fn gather(
    mut args: SubmitArgs,
    origin: &mut Origin,
) -> Result<(Document, SubmitArgs, Option<String>)> {
    // Standard input can be read only once, so its language must be known by then.
    let later = args.file().filter(|path| *path == "-").map(|_| args.without_file()).transpose()?;
    let language = later.map_or(args.language, |later| later.language).map(Into::into);
    let found = args.file().map(|path| files::read_job_file(path, language)).transpose()?;
    let Some(mut document) = found.flatten() else {
        ensure!(language.is_none(), "--language is for a job file, with no -- before it");
        args.clash().map_or(Ok(()), |problem| Err(anyhow::anyhow!(problem)))?;
        let spec = Spec { command: words(&args.command), ..Spec::default() };
        origin.command = Some(std::mem::take(&mut args.command));
        return Ok((Document::of(vec![spec], Vec::new()), args, None));
    };
    let path = args.command[0].to_string_lossy().into_owned();
    args = args.without_file()?;
    if let Some(language) = args.language.filter(|_| language.is_none()) {
        document = files::read_job_file(path.as_ref(), Some(language.into()))?.unwrap_or(document);
    }
    document.warnings.iter().for_each(|remark| warn(safe(&format!("{path}: {remark}"))));
    ensure!(args.command.iter().all(|word| word.to_str().is_some()), "an argument is not UTF-8");
    let (job, arguments) = (document.job, words(&args.command));
    document.job = Box::new(move |number| {
        job(number).map(|spec| Spec { command: [spec.command, arguments.clone()].concat(), ..spec })
    });
    Ok((document, args, Some(path)))
}

/// For `--dry-run`.
pub(super) fn describe(
    service: &Service,
    jobs: &Jobs,
    json: bool,
    write_as: Option<Language>,
    out: &mut dyn Write,
) -> Result<()> {
    service.rehearse(jobs)?.iter().for_each(|cause| warn(safe(cause)));
    let lines = jobs.origin.lines.as_ref().map(|lines| {
        lines.iter().map(|line| String::from_utf8_lossy(&line.0).into()).collect::<Vec<_>>()
    });
    let specs = jobs
        .specs()
        .map(|found| found.map(|(_, spec)| Spec { lines: lines.clone().or(spec.lines), ..spec }));
    if let Some(language) = write_as {
        let written = xjob_languages::write(&specs.collect::<Result<Vec<_>>>()?, language);
        let (text, warnings) = written.map_err(anyhow::Error::msg)?;
        warnings.iter().for_each(|cause| warn(safe(cause)));
        return Ok(out.write_all(text.as_bytes())?);
    }
    for (number, spec) in specs.enumerate() {
        let (spec, first) = (spec?, number == 0);
        let job = Draft::new(&spec, jobs.origin)?.job;
        if json {
            let usual = Spec { name: Some(job.name), env: Some([].into()), ..Spec::default() };
            writeln!(out, "{}", if first { "[" } else { "," })?;
            print_json(out, &spec.or(usual))?;
            continue;
        }
        for Part { command, directory, count, .. } in [&job.main].into_iter().chain(&job.parts) {
            let units = text::count((*count).into(), "unit", "units");
            let folder = if directory.is_empty() { "a scratch folder" } else { directory };
            let line = format!("{}: {units} in {folder}: {}", job.name, text::command(command));
            writeln!(out, "{}", safe(&line))?;
        }
        let fields = serde_json::to_value(Spec { name: None, ..spec })?;
        let is_news = |(name, value): &(&String, &serde_json::Value)| {
            !value.is_null() && !["command", "script", "lines"].contains(&name.as_str())
        };
        for (name, value) in fields.as_object().into_iter().flatten().filter(is_news) {
            writeln!(out, "  {}", safe(&format!("{name}: {value}")))?;
        }
    }
    Ok(json.then(|| writeln!(out, "]")).transpose().map(drop)?)
}

/// Whether a machine may well be too small for it.
fn may_not_fit(spec: &Spec) -> bool {
    let Spec { cpus, memory_bytes, gpus, resources, require, nodes, ranks, parts, .. } = spec;
    let is_plain = cpus.unwrap_or(1) == 1
        && memory_bytes.is_none()
        && gpus.or(*nodes).or(*ranks).is_none()
        && (resources, require, parts, &spec.service_level) == (&None, &None, &None, &None);
    !is_plain && spec.hold != Some(true)
}

/// Returns the exit code.
pub(crate) fn submit(args: SubmitArgs, out: &mut dyn Write) -> Result<i32> {
    let mut origin = Origin::here()?;
    let (document, args, path) = gather(args, &mut origin)?;
    let named = |error: anyhow::Error| path.iter().cloned().fold(error, anyhow::Error::context);
    let files = RunFiles { summary: args.common.summary.clone(), trace: args.common.trace.clone() };
    files.check()?;
    let is_lone = document.count == 1;
    ensure!(
        is_lone || (files.summary.is_none() && files.trace.is_none()),
        "--summary and --trace are for one job, and the file has {}",
        document.count
    );
    origin.lines = args.each_line.as_deref().map(files::read_lines).transpose()?;
    let (flags, service) = (args.spec(), service()?);
    let first = flags.clone().or((document.job)(0).map_err(|remark| named(remark.into()))?);
    let is_interactive = first.interactive == Some(true);
    origin.terminal = is_interactive.then(super::attach::terminal).transpose()?;
    let jobs = Jobs { document: &document, flags: &flags, origin: &origin };
    if args.dry_run {
        return describe(&service, &jobs, args.json, args.write_as.map(Into::into), out)
            .map(|()| 0)
            .map_err(named);
    } else if let Some(terminal) = &origin.terminal {
        ensure!(is_lone, "an interactive job must be the only one in its file");
        let submit = |id| {
            service
                .submit_all(&jobs, &mut |_| Ok(id), &mut |_, _| {}, &mut |_| Ok(()))
                .map_err(named)
        };
        return super::attach::submit_and_attach(&service, submit, terminal, args.common.quiet);
    }
    let ids = submit_all(&service, &jobs, args.json, out).map_err(named)?;
    if !args.wait {
        (is_lone && may_not_fit(&first)).then(|| warn_if_too_large(&service, ids[0]));
        return Ok(0);
    }
    see_out(&service, &ids, args.common.quiet, &files)
}

/// Prints each id once the log has its job.
pub(super) fn submit_all(
    service: &Service,
    jobs: &Jobs,
    json: bool,
    out: &mut dyn Write,
) -> Result<Vec<JobId>> {
    let mut ids = Vec::new();
    let submitted = &mut |id| {
        ids.push(id);
        if json { writeln!(out, "{}", json!({"id": id})) } else { writeln!(out, "{id}") }?;
        Ok(out.flush()?)
    };
    with_bar("staging", |progress| {
        service.submit_all(jobs, &mut |_| Ok(new_job_id()), progress, submitted)
    })?;
    Ok(ids)
}

/// Brings back the files of a job that has ended with that code, and returns the code for both.
pub(super) fn with_outputs(service: &Service, job: &xjob_aggregator::JobState, code: i32) -> i32 {
    let Err(error) = super::staging::bring_back(service, job) else { return code };
    crate::complain(&format!("{error:#}"));
    if code == 0 { crate::RUN_FAILURE } else { code }
}

/// Waits for all, and returns the exit code of the first that did not succeed.
pub(super) fn see_out(
    service: &Service,
    ids: &[JobId],
    quiet: bool,
    files: &RunFiles,
) -> Result<i32> {
    let mut code = 0;
    for &id in ids {
        let job = follow(service, id, quiet)?;
        summarise(&job, quiet);
        with_progress(|progress| files.write_from(service, &job, progress))?;
        let own = with_outputs(service, &job, exit_code(&job));
        code = if code == 0 { own } else { code };
    }
    Ok(code)
}

/// If a manager says so at once.
fn warn_if_too_large(service: &Service, id: JobId) {
    let began = std::time::Instant::now();
    let _ = service.wait(id, |job| match StatusView::new(job) {
        StatusView {
            reason: Some(Reason::Unsatisfiable | Reason::Requirements),
            detail: Some(detail),
            ..
        } => {
            warn(detail);
            Break(())
        }
        StatusView { reason: Some(Reason::Manager), .. } if began.elapsed().as_millis() < 500 => {
            Continue(())
        }
        // On a first use, the local agent has yet to say what the machine has.
        StatusView { reason: Some(Reason::Nodes), .. }
            if service.is_local() && began.elapsed().as_millis() < 500 =>
        {
            Continue(())
        }
        _ => Break(()),
    });
}
