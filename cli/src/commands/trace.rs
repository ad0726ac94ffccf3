//! `xjob trace`

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use xjob_api::Progress;
use xjob_exporters::Table;

use super::{one_job, service};
use crate::args::{self, TraceArgs};

/// An export that is over by then shows no bar.
const QUIET_TIME: Duration = Duration::from_millis(300);

pub(crate) fn trace(args: TraceArgs) -> Result<()> {
    let service = service()?;
    let mut jobs = if args.jobs.is_empty() && args.tags.is_empty() {
        vec![one_job(&service, None)?]
    } else {
        service.find(&args.jobs)?
    };
    if !args.tags.is_empty() {
        let mut tagged = service.list(true, &args.tags)?;
        ensure!(!tagged.is_empty(), "no job is tagged {}", args.tags.join(" and "));
        tagged.retain(|job| jobs.iter().all(|named| named.id != job.id));
        jobs.extend(tagged);
    }
    let table = match args.table {
        None | Some(args::Table::Samples) => Table::Samples,
        Some(args::Table::Processes) => Table::Processes,
        Some(args::Table::Regions) => Table::Regions,
        Some(args::Table::Events) => Table::Events,
    };
    with_progress(|progress| service.export(&jobs, &args.output, table, progress))
}

/// Draws a bar on standard error, if that is a terminal and the work takes long.
pub(super) fn with_progress<T>(work: impl FnOnce(Progress) -> T) -> T {
    let (began, mut bar) = (Instant::now(), None);
    let outcome = work(&mut |done, total| {
        if began.elapsed() > QUIET_TIME {
            let bar = bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(
                    "xjob: exporting {wide_bar} {percent:>3}%, {elapsed}",
                )
                .expect("the template is valid");
                let bar = ProgressBar::new(total).with_style(style).with_elapsed(began.elapsed());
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
