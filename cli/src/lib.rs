//! Internal to xjob: the command line. Arguments in, tables out.

mod args;
mod chart;
mod commands;
mod listing;
mod screen;
mod summary;
mod table;
mod text;

use std::io::{self, Write};

use clap::Parser;
use clap::error::ErrorKind;
use xjob_node::Inherited;
use xjob_schemas::Ask;

use args::{Cli, Command};

const FAILURE: i32 = 1;
const BAD_USAGE: i32 = 2;
/// `run` keeps the lower codes for the job, as `env` and `timeout` do.
const RUN_FAILURE: i32 = 125;
const BROKEN_PIPE: i32 = 128 + libc::SIGPIPE;

/// Returns the exit code.
pub fn main() -> i32 {
    let inherited = Inherited::take_over();
    // The HTTP client has none of its own.
    let _ = std::sync::Arc::unwrap_or_clone(xjob_store::secret::tls_provider()).install_default();
    let is_run = passes_on_exit_code();
    let command = match Cli::try_parse().and_then(Cli::checked) {
        Ok(command) => command,
        Err(error) if !error.use_stderr() => {
            return error.print().and_then(|()| io::stdout().flush()).map_or(FAILURE, |()| 0);
        }
        Err(error) if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            let _ = error.print();
            return BAD_USAGE;
        }
        Err(error) => {
            complain(&args::one_line(&error));
            return if is_run { RUN_FAILURE } else { BAD_USAGE };
        }
    };
    let out = &mut io::BufWriter::new(io::stdout().lock());
    let outcome = match command {
        Command::Run(args) => commands::run(args, &inherited),
        Command::Monitor(args) => commands::monitor(args, &inherited).map(|()| 0),
        Command::Submit(args) => commands::submit(*args, out),
        Command::Wait(args) => commands::wait(args, out),
        Command::Status(args) => commands::status(args, out).map(|()| 0),
        Command::Logs(args) => commands::logs(args, out).map(|()| 0),
        Command::Cancel(jobs) => commands::steer(jobs, Ask::Cancel {}).map(|()| 0),
        Command::Suspend(jobs) => commands::steer(jobs, Ask::Suspend {}).map(|()| 0),
        Command::Resume(jobs) => commands::steer(jobs, Ask::Resume {}).map(|()| 0),
        Command::Signal(args) => commands::signal(args).map(|()| 0),
        Command::Hold(jobs) => commands::steer(jobs, Ask::Hold {}).map(|()| 0),
        Command::Release(jobs) => commands::steer(jobs, Ask::Release {}).map(|()| 0),
        Command::Migrate { job, unit } => {
            let jobs = args::Selection { jobs: job.into_iter().collect(), ..Default::default() };
            commands::steer(jobs, Ask::Migrate { unit }).map(|()| 0)
        }
        Command::Why { job, json } => commands::why(job, json, out).map(|()| 0),
        Command::Reserve(command) => commands::reserve(command, out).map(|()| 0),
        Command::Limits(args) => commands::limits(args, out).map(|()| 0),
        Command::Rerun(args) => commands::rerun(args),
        Command::Update(args) => commands::update(args).map(|()| 0),
        Command::Spawn(args) => commands::spawn(args).map(|()| 0),
        Command::Ui(args) => commands::ui(args, out).map(|()| 0),
        Command::Login(args) => commands::login(args).map(|()| 0),
        Command::Logout => commands::logout().map(|()| 0),
        Command::Whoami { json } => commands::whoami(json, out).map(|()| 0),
        Command::Share(args) => commands::share(args, out).map(|()| 0),
        Command::Notify(args) => commands::notify(args, out).map(|()| 0),
        Command::Usage(args) => commands::usage(args, out).map(|()| 0),
        Command::Credential(args) => commands::credential(args, out).map(|()| 0),
        Command::User(command) => commands::user(command, out).map(|()| 0),
        Command::Server(args) => commands::server(args, out).map(|()| 0),
        Command::Manager(args) => commands::manager(args).map(|()| 0),
        Command::Agent(args) => commands::agent(args).map(|()| 0),
        Command::Nodes(args) => commands::nodes(args, out).map(|()| 0),
        Command::Supervise { node, id } => commands::supervise(node, id).map(|()| 0),
        Command::Top { job } => commands::top(job, out).map(|()| 0),
        Command::Metric(command) => commands::metric(command, out).map(|()| 0),
        Command::Rule(command) => commands::rule(command, out).map(|()| 0),
        Command::Watch(args) => commands::watch(args, out).map(|()| 0),
        Command::Compare(args) => commands::compare(args, out).map(|()| 0),
        Command::Ps(args) => commands::ps(args, out).map(|()| 0),
        Command::Show(args) => commands::show(args, out).map(|()| 0),
        Command::Events(args) => commands::events(args, out).map(|()| 0),
        Command::Trace(args) => commands::trace(args).map(|()| 0),
        Command::Upkeep(command) => commands::upkeep::run(command, out).map(|()| 0),
        Command::Doctor { repair: true, json } => commands::repair(json, out).map(|()| 0),
        Command::Doctor { json, .. } => {
            commands::doctor(json, out).map(|ok| if ok { 0 } else { FAILURE })
        }
        Command::Param(command) => commands::param::run(command, out),
        Command::Script(command) => commands::script::run(command, out),
        Command::Attach(command) => commands::attach::run(command, out),
        Command::Parallel(command) => commands::parallel::run(command, out),
        Command::App(command) => commands::app::run(command, out),
        Command::Batch(command) => commands::batch::run(command, out),
        Command::Gateway(command) => commands::gateway::run(command, &inherited),
        Command::Staging(command) => commands::staging::run(command, out),
        Command::Completions { shell } => commands::completions(shell, out).map(|()| 0),
        Command::ManPages { folder } => commands::man_pages(&folder).map(|()| 0),
        Command::Forward => commands::forward().map(|()| 0),
    };
    match outcome.and_then(|code| Ok(out.flush().map(|()| code)?)) {
        Ok(code) => code,
        // Whoever was reading has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            BROKEN_PIPE
        }
        Err(error) => {
            let _ = out.flush();
            complain(&format!("{error:#}"));
            if is_run { RUN_FAILURE } else { FAILURE }
        }
    }
}

/// Whether the command exits with a job's code. Its flags may be too wrong to parse.
fn passes_on_exit_code() -> bool {
    let mut words = std::env::args_os().skip(1).take_while(|word| word != "--");
    match words.next().as_ref().and_then(|command| command.to_str()) {
        Some("run" | "wait" | "attach") => true,
        Some("submit" | "rerun" | "app") => words
            .any(|word| ["--wait", "-w", "--interactive", "-i"].iter().any(|flag| word == *flag)),
        _ => false,
    }
}

fn complain(cause: &str) {
    let _ = io::stderr().write_all(format!("xjob: {}\n", text::safe(cause)).as_bytes());
}
