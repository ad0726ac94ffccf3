//! The routes that read jobs.

use std::fs::File;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Instant;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_aggregator::State;
use xjob_api::limits::require;
use xjob_api::{
    Advice, Budget, Charts, Comparison, Detail, JobView, PAGE_JOBS, Side, StatusView, Timeline,
    tag_link,
};
use xjob_exporters::Table;
use xjob_schemas::Right;
use xjob_store::Selection;

use crate::admit::valid;
use crate::caller::Caller;
use crate::http::{Call, Download, Json, NoQuery, refusal};
use crate::hub::Hub;
use crate::quota::Hold;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    /// A part of the id, the name, the owner or a tag.
    q: Option<String>,
    state: Option<State>,
    owner: Option<String>,
    tag: Option<String>,
    /// Only jobs that have not ended.
    open: Option<bool>,
    /// 50 by default.
    #[schemars(range(min = 1, max = 500))]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct JobPage {
    jobs: Vec<JobView>,
    /// Null on the last page.
    next: Option<String>,
}

pub(super) fn list_jobs(call: &Call, search: Search, (): ()) -> Result<Json<JobPage>> {
    let limit = search.limit.unwrap_or(50);
    valid(require((1..=PAGE_JOBS).contains(&limit), "limit must be from 1 to 500"))?;
    let before = search.cursor.map(|cursor| {
        let place = cursor
            .split_once('.')
            .and_then(|(created, id)| Some((created.parse().ok()?, id.parse().ok()?)));
        place.ok_or_else(|| refusal(400, "that is not a cursor which the server gave"))
    });
    let mut jobs = call.service.search(Selection {
        search: search.q.map(|text| text.trim().into()),
        status: search.state.map(State::name),
        owner: search.owner,
        link: search.tag.as_deref().map(tag_link),
        open: search.open == Some(true),
        before: before.transpose()?,
        limit: Some(limit + 1),
        ..Selection::default()
    })?;
    let has_more = jobs.len() > limit as usize;
    jobs.truncate(limit as usize);
    let next = jobs.last().filter(|_| has_more).map(|last| format!("{}.{}", last.created, last.id));
    Ok(Json(JobPage {
        jobs: jobs
            .iter()
            .map(|job| call.service.view(job, Detail::Totals))
            .collect::<Result<_>>()?,
        next,
    }))
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Depth {
    Live,
    Whole,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Show {
    /// Adds `units`, with the processes that are alive or with all that there were.
    detail: Option<Depth>,
    /// Adds their threads.
    threads: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Job {
    #[serde(flatten)]
    view: JobView,
    /// The caller's.
    right: Option<Right>,
}

pub(super) fn show(call: &Call, Show { detail, threads }: Show, (): ()) -> Result<Json<Job>> {
    let threads = threads == Some(true);
    let depth = if detail == Some(Depth::Whole) {
        Detail::Whole { threads }
    } else {
        Detail::Live { threads }
    };
    let mut view = call.service.view(call.job(), depth)?;
    view.units.take_if(|_| detail.is_none());
    Ok(Json(Job { view, right: call.caller().right_to(call.job()) }))
}

pub(super) fn status(call: &Call, _: NoQuery, (): ()) -> Result<Json<StatusView>> {
    Ok(Json(StatusView::new(call.job())))
}

/// The same with no thread of its own, for the request that programs repeat most. `None` if the catalog alone does not tell.
pub(crate) async fn quick_status(
    hub: &Hub,
    caller: &Caller,
    job: &str,
) -> Result<Option<StatusView>> {
    let (Ok(id), false) = (job.parse(), hub.location.is_embedded()) else { return Ok(None) };
    hub.turns.wait_async().await?;
    let job = hub.catalog(|catalog| catalog.get(id))?.filter(|job| caller.right_to(job).is_some());
    Ok(job
        .filter(|job| job.plan.is_some() || job.status(xjob_node::now()).has_ended())
        .as_ref()
        .map(StatusView::new))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Patience {
    /// 30 by default. It may be overrun by a second.
    #[schemars(range(min = 0, max = 60))]
    timeout_s: Option<f64>,
}

pub(super) fn wait(
    call: &Call,
    Patience { timeout_s }: Patience,
    (): (),
) -> Result<Json<StatusView>> {
    let (timeout, began) = (timeout_s.unwrap_or(30.0), Instant::now());
    valid(require((0.0..=60.0).contains(&timeout), "timeout_s must be from 0 to 60"))?;
    let _ticket = call.hub().quotas.hold(Hold::Wait, &call.caller().name)?;
    let in_time =
        |_: &_| if began.elapsed().as_secs_f64() < timeout { Continue(()) } else { Break(()) };
    Ok(Json(StatusView::new(&call.service.wait(call.job().id, in_time)?)))
}

pub(super) fn timeline(call: &Call, _: NoQuery, (): ()) -> Result<Json<Timeline>> {
    call.service.timeline(call.job()).map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Window {
    /// How many columns; 600 by default.
    #[schemars(range(min = 1, max = 4000))]
    width: Option<usize>,
    /// Seconds since the job started.
    from_s: Option<f64>,
    to_s: Option<f64>,
}

pub(super) fn charts(
    call: &Call,
    Window { width, from_s, to_s }: Window,
    (): (),
) -> Result<Json<Charts>> {
    let width = width.unwrap_or(600);
    valid(require((1..=4000).contains(&width), "width must be from 1 to 4,000"))?;
    valid(require(
        from_s.iter().chain(&to_s).all(|edge| edge.abs() < 1e9),
        "from_s and to_s must be within 30 years",
    ))?;
    call.service.charts(call.job(), width, from_s, to_s).map(Json)
}

pub(super) fn advice(call: &Call, _: NoQuery, (): ()) -> Result<Json<Advice>> {
    call.service.advice(call.job()).map(Json)
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Arrow,
    Parquet,
    Pftrace,
    Paraver,
    Html,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Rows {
    Samples,
    Processes,
    Events,
    Regions,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Export {
    /// `arrow` by default. `paraver` is a tar archive of its three files.
    format: Option<Format>,
    /// Of Arrow and Parquet; `samples` by default.
    table: Option<Rows>,
}

pub(super) fn trace(call: &Call, Export { format, table }: Export, (): ()) -> Result<Download> {
    let (format, job) = (format.unwrap_or_default(), call.job());
    valid(require(
        table.is_none() || matches!(format, Format::Arrow | Format::Parquet),
        "table is for arrow and parquet",
    ))?;
    let table = match table {
        None | Some(Rows::Samples) => Table::Samples,
        Some(Rows::Processes) => Table::Processes,
        Some(Rows::Events) => Table::Events,
        Some(Rows::Regions) => Table::Regions,
    };
    let extension = match format {
        Format::Arrow => "arrow",
        Format::Parquet => "parquet",
        Format::Pftrace => "pftrace",
        Format::Paraver => "prv",
        Format::Html => "html",
    };
    let ticket = call.hub().quotas.hold(Hold::Export, &call.caller().name)?;
    let (folder, named) = (tempfile::tempdir_in(call.hub().location.companions())?, |extension| {
        format!("{}.{extension}", job.id)
    });
    let mut name = named(extension);
    call.service.export(
        std::slice::from_ref(job),
        &folder.path().join(&name),
        table,
        &mut |_, _| {},
    )?;
    if format == Format::Paraver {
        name = named("tar");
        let mut archive = tar::Builder::new(File::create(folder.path().join(&name))?);
        for part in ["prv", "pcf", "row"].map(named) {
            archive.append_path_with_name(folder.path().join(&part), part)?;
        }
        archive.finish()?;
    }
    Ok(Download { file: File::open(folder.path().join(&name))?, name, ticket })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pair {
    /// The baseline.
    first: String,
    second: String,
    /// Such as `cpu=+10%`.
    #[serde(default)]
    budget: Vec<String>,
}

pub(super) fn compare(
    call: &Call,
    Pair { first, second, budget }: Pair,
    (): (),
) -> Result<Json<Comparison>> {
    let budgets: Vec<Budget> = budget
        .iter()
        .map(|text| text.parse().map_err(|cause| refusal(400, cause)))
        .collect::<Result<_>>()?;
    let side = |name| {
        Side::of_job(
            &call.service.view(&call.service.find(&[name])?[0], Detail::Live { threads: false })?,
        )
    };
    Comparison::new(side(first)?, side(second)?, &budgets).map(Json)
}
