//! The routes of applications: their templates, jobs and actions.

use anyhow::Result;
use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_api::apps::{AppFile, AppList, AppSites, AppSummary, AppView};
use xjob_api::{Jobs, Origin};
use xjob_languages::Spec;
use xjob_languages::template::{Action, Deed, Problems, Values, as_texts, problems};
use xjob_schemas::JobId;
use xjob_schemas::Right::{Control, Own, Read};

use super::submit::new_id;
use crate::http::Access::{Admin, Job, User};
use crate::http::{Call, Created, Json, NoQuery, Route, refusal};

pub(super) fn table() -> Vec<Route> {
    super::routes! {
        GET "/v1/apps" User => self::list_apps "The applications",
        POST "/v1/apps" Admin => self::import_app "Add an application's template, or replace the one of its name",
        GET "/v1/apps/{app}" User => self::show_app "Its help, pictures, parameters and actions",
        DELETE "/v1/apps/{app}" Admin => self::remove_app "Remove it; its jobs go on",
        GET "/v1/apps/{app}/template" User => self::export_app "Its template, as it was imported",
        GET "/v1/apps/{app}/sites" User => self::list_app_sites "What each cluster gives an application of that name",
        POST "/v1/apps/{app}/check" User => self::check_app_values "What is wrong with each value",
        POST "/v1/apps/{app}/jobs" User => self::run_app "Queue its jobs with these values",
        GET "/v1/jobs/{job}/actions" Job(Read) => self::list_actions "What its application's template can do to it",
        POST "/v1/jobs/{job}/actions/{action}" Job(Control) => self::act "Do one of those; one that runs a command is for the owner alone",
    }
}

fn list_apps(call: &Call, _: NoQuery, (): ()) -> Result<Json<AppList>> {
    Ok(Json(AppList { apps: call.hub().trusted.apps()? }))
}

fn import_app(call: &Call, _: NoQuery, Json(file): Json<AppFile>) -> Result<Created<AppSummary>> {
    call.hub().trusted.import_app(&file.source).map(Created)
}

fn show_app(call: &Call, _: NoQuery, (): ()) -> Result<Json<AppView>> {
    let trusted = &call.hub().trusted;
    trusted.app_view(trusted.app(call.part("app"))?).map(Json)
}

fn remove_app(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().trusted.remove_app(call.part("app"))
}

fn export_app(call: &Call, _: NoQuery, (): ()) -> Result<Json<AppFile>> {
    call.hub().trusted.export_app(call.part("app")).map(Json)
}

fn list_app_sites(call: &Call, _: NoQuery, (): ()) -> Result<Json<AppSites>> {
    call.hub().trusted.app_sites(call.part("app")).map(Json)
}

/// By parameter. A file's is `upload:ID` or a URL.
#[derive(Default, Deserialize, JsonSchema)]
struct AppValues(
    #[serde(deserialize_with = "as_texts")]
    #[schemars(with = "std::collections::BTreeMap<String, xjob_languages::template::Scalar>")]
    Values,
);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AppCheck {
    #[serde(default)]
    values: AppValues,
    /// They are for this action, and not for a run.
    action: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct AppProblems {
    /// By parameter, such as `must be from 1 to 8`.
    problems: Problems,
}

fn check_app_values(
    call: &Call,
    _: NoQuery,
    Json(check): Json<AppCheck>,
) -> Result<Json<AppProblems>> {
    let template = call.hub().trusted.app(call.part("app"))?;
    let action = |name| {
        let found = template.actions.iter().find(|action| action.name == name);
        found.map(|action| &action.parameters).ok_or_else(|| refusal(404, "it has no such action"))
    };
    let parameters = check.action.map_or(Ok(&template.parameters), action)?;
    Ok(Json(AppProblems { problems: problems(parameters, &check.values.0) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AppRun {
    #[serde(default)]
    values: AppValues,
    /// By default they run on xjob's own nodes.
    cluster: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct AppJobs {
    /// Each comes after those that it waits for.
    ids: Vec<JobId>,
}

fn run_app(call: &Call, _: NoQuery, Json(run): Json<AppRun>) -> Result<Created<AppJobs>> {
    let (trusted, mut ids) = (&call.hub().trusted, Vec::new());
    let template = trusted.app(call.part("app"))?;
    let first = new_id(call, 0)?;
    let document = &trusted.app_jobs(&template, &run.values.0, run.cluster.as_deref(), first)?;
    let jobs = Jobs { document, flags: &Spec::default(), origin: &Origin::request() };
    let id = &mut |number| if number == 0 { Ok(first) } else { new_id(call, number) };
    let submitted = &mut |id| {
        ids.push(id);
        Ok(())
    };
    call.service.submit_all(&jobs, id, &mut |_, _| {}, submitted)?;
    Ok(Created(AppJobs { ids }))
}

#[derive(Serialize, JsonSchema)]
struct AppActions {
    /// Null if it is not from an application that is there now.
    app: Option<String>,
    actions: Vec<Action>,
}

fn list_actions(call: &Call, _: NoQuery, (): ()) -> Result<Json<AppActions>> {
    let (app, actions) =
        call.hub().trusted.app_of(call.job())?.map(|app| (app.name, app.actions)).unzip();
    Ok(Json(AppActions { app, actions: actions.unwrap_or_default() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AppActing {
    #[serde(default)]
    values: AppValues,
}

fn act(call: &Call, _: NoQuery, Json(acting): Json<AppActing>) -> Result<()> {
    let (trusted, job, name) = (&call.hub().trusted, call.job(), call.part("action"));
    let template = trusted.app_of(job)?.ok_or_else(|| refusal(404, xjob_api::apps::NO_APP))?;
    let deed = trusted.deed(template, job, name, &acting.values.0)?;
    if matches!(deed, Deed::Command(_)) {
        call.require(Own)?;
    }
    call.service.act(job, deed, name)
}
