//! The routes of a job's parameters.

use std::collections::BTreeMap;

use anyhow::Result;
use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_schemas::Right::{Control, Read};

use crate::http::Access::Job;
use crate::http::{Call, Json, NoQuery, Route};

pub(super) fn table() -> Vec<Route> {
    super::routes! {
        GET "/v1/jobs/{job}/params" Job(Read) => self::list_params "Its parameters",
        GET "/v1/jobs/{job}/params/{param}" Job(Read) => self::show_param "One of them",
        PUT "/v1/jobs/{job}/params/{param}" Job(Control) => self::set_param "Give its applications a named value",
        DELETE "/v1/jobs/{job}/params/{param}" Job(Control) => self::unset_param "Take one away",
    }
}

#[derive(Serialize, JsonSchema)]
struct Params {
    params: BTreeMap<String, String>,
}

fn list_params(call: &Call, _: NoQuery, (): ()) -> Result<Json<Params>> {
    Ok(Json(Params { params: call.service.params(call.job().id)? }))
}

#[derive(Serialize, JsonSchema)]
struct Param {
    name: String,
    value: String,
}

fn show_param(call: &Call, _: NoQuery, (): ()) -> Result<Json<Param>> {
    let name = call.part("param");
    Ok(Json(Param { name: name.into(), value: call.service.param(call.job().id, name)? }))
}

/// It is kept as text.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number, true, false or a text")]
enum ParamValue {
    Flag(bool),
    Number(serde_json::Number),
    Text(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewParam {
    value: ParamValue,
}

fn set_param(call: &Call, _: NoQuery, Json(NewParam { value }): Json<NewParam>) -> Result<()> {
    let value = match value {
        ParamValue::Flag(flag) => flag.to_string(),
        ParamValue::Number(number) => number.to_string(),
        ParamValue::Text(text) => text,
    };
    call.service.set_param(call.job().id, call.part("param"), Some(&value))
}

fn unset_param(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.service.set_param(call.job().id, call.part("param"), None)
}
