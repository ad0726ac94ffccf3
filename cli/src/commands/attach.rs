//! `xjob attach`, and the terminal of `xjob submit --interactive`

mod console;
mod signals;

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use anyhow::{Result, ensure};
use xjob_aggregator::{JobState, Reason, State};
use xjob_api::terminal::{Parting, Session, Target};
use xjob_api::{JobView, Service};
use xjob_schemas::{JobId, Pipe, Terminal};

use crate::args::attach::{AttachArgs, AttachCommands};
use crate::{complain, summary};
use console::Console;

/// Returns the exit code.
pub(crate) fn run(command: AttachCommands, _out: &mut dyn Write) -> Result<i32> {
    let (AttachCommands::Attach(AttachArgs { job, unit }), service) = (command, super::service()?);
    let job = service.find(&[job.unwrap_or_else(|| "last".into())])?.remove(0);
    let terminal = service.terminal_of(&job)?;
    ensure!(super::enclosing_job() != Some(job.id.to_string()), "a job cannot attach to itself");
    let has_unit = |unit| job.plan.as_ref().is_some_and(|plan| plan.live.contains_key(&unit));
    ensure!(unit.is_none_or(has_unit), "job {} has no such unit running", job.id);
    let session = Session::default();
    signals::forward(session.keys())?;
    stay(&service, session, Target::Running(&job, unit), terminal.keyboard, false)
}

/// Of this process, for the recipe of an interactive job.
pub(super) fn terminal() -> Result<Terminal> {
    let (out, err) = (io::stdout(), io::stderr());
    let identity = |fd| nix::sys::stat::fstat(fd).map(|file| (file.st_dev, file.st_ino));
    Ok(Terminal {
        screen: out
            .is_terminal()
            .then_some(Pipe::Stdout)
            .or(err.is_terminal().then_some(Pipe::Stderr)),
        keyboard: console::has_keyboard(),
        merged: (out.is_terminal() && err.is_terminal())
            || identity(out.as_fd())? == identity(err.as_fd())?,
        size: console::size().unwrap_or_default(),
    })
}

/// Submits the job, and stays with it. Returns the exit code.
pub(super) fn submit_and_attach(
    service: &Service,
    submit: impl FnOnce(JobId) -> Result<()>,
    terminal: &Terminal,
    quiet: bool,
) -> Result<i32> {
    let (id, keyboard) = (xjob_api::new_job_id(), terminal.keyboard);
    let session = Session::default();
    // From here on, a signal cancels the job or leaves it in good order.
    signals::forward(session.keys())?;
    submit(id)?;
    stay(service, session, Target::New(id), keyboard, quiet)
}

fn stay(
    service: &Service,
    session: Session,
    target: Target,
    keyboard: bool,
    quiet: bool,
) -> Result<i32> {
    let (console, restorer) = Console::open(session.keys(), keyboard)?;
    let (id, parting) = (target.job(), session.run(service, target, console.clone()));
    let is_cut = !keyboard
        && matches!(target, Target::New(_))
        && console.has_missed.load(std::sync::atomic::Ordering::Relaxed);
    drop(restorer);
    Ok(match parting? {
        Parting::Ended(job) => {
            match super::submit::with_outputs(service, &job, conclude(&job, quiet)) {
                0 if is_cut => crate::RUN_FAILURE,
                code => code,
            }
        }
        Parting::Left(code) => {
            complain(&format!("job {id} runs on; `xjob attach {id}` returns to it"));
            code
        }
        Parting::CalledOff(code) => {
            complain(&format!("job {id} was cancelled before it had started"));
            code
        }
    })
}

/// Says nothing of a job whose exit code says it all.
fn conclude(job: &JobState, quiet: bool) -> i32 {
    let (status, view) = (job.status(xjob_node::now()), JobView::of_events(job));
    let is_plain =
        status.state == State::Done || matches!(status.reason, Some(Reason::Exit | Reason::Signal));
    // A supervisor says that on the job's stderr.
    let mut errors = view.units.iter().flatten().flat_map(|unit| &unit.error);
    let is_news = view.detail.as_ref().is_some_and(|detail| !errors.any(|error| error == detail));
    if is_news || !(is_plain || quiet) {
        let detail = view.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        complain(&format!(
            "{}: {}{detail}",
            summary::job_name(&view),
            summary::state(&view.outcome)
        ));
    }
    super::wait::exit_code(job)
}
