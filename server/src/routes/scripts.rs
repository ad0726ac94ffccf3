//! The routes of the administrators' Lua scripts.

use anyhow::Result;
use hyper::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use xjob_api::scripts::{ScriptList, SourceView};
use xjob_schemas::ScriptKind;

use super::scripts;
use crate::http::Access::Admin;
use crate::http::{Call, Json, NoQuery, Route};

pub(super) fn table() -> Vec<Route> {
    super::routes! {
        GET "/v1/scripts" Admin => scripts::list_scripts "The sensors, derived metrics and placement policies",
        GET "/v1/scripts/{script}" Admin => scripts::show_script "The source of one version",
        PUT "/v1/scripts/{script}" Admin => scripts::load_script "Load a new version",
        DELETE "/v1/scripts/{script}" Admin => scripts::remove_script "Remove a script, with all its versions",
    }
}

fn list_scripts(call: &Call, _: NoQuery, (): ()) -> Result<Json<ScriptList>> {
    Ok(Json(ScriptList { scripts: call.hub().trusted.scripts()? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WhichVersion {
    /// By default the one in use.
    version: Option<u32>,
}

fn show_script(
    call: &Call,
    WhichVersion { version }: WhichVersion,
    (): (),
) -> Result<Json<SourceView>> {
    call.hub().trusted.script(call.part("script"), version).map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewScript {
    kind: ScriptKind,
    /// Lua 5.5, up to 64 KiB.
    source: String,
}

fn load_script(
    call: &Call,
    _: NoQuery,
    Json(NewScript { kind, source }): Json<NewScript>,
) -> Result<Json<SourceView>> {
    call.hub()
        .trusted
        .load_script(call.part("script"), kind, &source, &call.caller().name)
        .map(Json)
}

fn remove_script(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().trusted.remove_script(call.part("script"))
}
