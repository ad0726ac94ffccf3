//! `xjob trace`

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use xjob_api::Progress;
use xjob_exporters::Table;

use super::{enclosing_job, select, service};
use crate::args::{self, Selection, TraceArgs};

/// An export that is over by then shows no bar.
const QUIET_TIME: Duration = Duration::from_millis(300);

pub(crate) fn trace(args: TraceArgs) -> Result<()> {
    let service = service()?;
    let is_unnamed =
        args.jobs.is_empty() && args.links.tags.is_empty() && enclosing_job().is_none();
    let jobs = if is_unnamed { vec!["last".into()] } else { args.jobs };
    let jobs = select(&service, &Selection { jobs, links: args.links })?;
    let table = match args.table {
        None | Some(args::Table::Samples) => Table::Samples,
        Some(args::Table::Processes) => Table::Processes,
        Some(args::Table::Regions) => Table::Regions,
        Some(args::Table::Events) => Table::Events,
    };
    with_progress(|progress| service.export(&jobs, &args.output, table, progress))
}

pub(super) fn with_progress<T>(work: impl FnOnce(Progress) -> T) -> T {
    with_bar("exporting", work)
}

/// Draws a bar on standard error, if that is a terminal and the work takes long.
pub(super) fn with_bar<T>(doing: &'static str, work: impl FnOnce(Progress) -> T) -> T {
    let (began, mut bar) = (Instant::now(), None);
    let outcome = work(&mut |done, total| {
        if began.elapsed() > QUIET_TIME {
            let bar = bar.get_or_insert_with(|| {
                let style =
                    ProgressStyle::with_template("xjob: {msg} {wide_bar} {percent:>3}%, {elapsed}")
                        .expect("the template is valid");
                let bar = ProgressBar::new(total)
                    .with_style(style)
                    .with_message(doing)
                    .with_elapsed(began.elapsed());
                bar.enable_steady_tick(QUIET_TIME);
                bar
            });
            bar.set_length(total);
            bar.set_position(done);
        }
    });
    bar.iter().for_each(ProgressBar::finish_and_clear);
    outcome
}
