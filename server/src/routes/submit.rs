//! The routes that queue jobs.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_api::limits::require;
use xjob_api::{Jobs, Origin, new_job_id};
use xjob_languages::{Language, Spec};
use xjob_schemas::JobId;
use xjob_store::secret::SiteKey;

use crate::admit::valid;
use crate::http::{Call, Created, Json, NoQuery, refusal};
use crate::hub::lock;

const KEY_BYTES: usize = 255;
/// So that one request holds a thread for seconds at most.
const MOST_JOBS: usize = 10_000;
/// Of the specs that one answer shows.
const SHOWN_BYTES: usize = 32 << 20;

#[derive(Serialize, JsonSchema)]
pub(super) struct Submitted {
    id: JobId,
}

/// For the job of that number in the request.
pub(super) fn new_id(call: &Call, number: usize) -> Result<JobId> {
    let id = match call.header("idempotency-key") {
        None => new_job_id(),
        Some(key) => {
            let is_key = (1..=KEY_BYTES).contains(&key.len());
            valid(require(is_key, "an idempotency key must have 1 to 255 bytes"))?;
            // No header has a line break.
            let own = if number == 0 { String::new() } else { format!("\n{number}") };
            // With no server there is no other user to hide it from.
            let site = call.hub().key().unwrap_or_else(|| SiteKey::new(""));
            site.keyed_job(&call.caller().name, &[key, own.as_bytes()].concat())
        }
    };
    lock(&call.guard.new_jobs).push(id);
    Ok(id)
}

pub(super) fn submit(call: &Call, _: NoQuery, Json(job): Json<Spec>) -> Result<Created<Submitted>> {
    let id = new_id(call, 0)?;
    call.service.submit_spec(id, job, &Origin::request())?;
    Ok(Created(Submitted { id }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct JobFile {
    text: String,
    /// The file's, which a script's job is named after.
    name: Option<String>,
    /// By default it is told by the text.
    language: Option<Language>,
    /// The text of other files that it names, by name.
    includes: Option<BTreeMap<String, String>>,
    /// It comes before what the file says.
    with: Option<Spec>,
    /// Submit nothing, and show the specs.
    dry_run: Option<bool>,
    /// With `dry_run`: also write them as `toml` or `jsdl`.
    write_as: Option<Language>,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct FileRead {
    /// Of the jobs that were submitted, in the file's order.
    ids: Vec<JobId>,
    /// With `dry_run`.
    specs: Vec<Spec>,
    written: Option<String>,
    /// What is not honoured.
    warnings: Vec<String>,
}

pub(super) fn submit_file(
    call: &Call,
    _: NoQuery,
    Json(file): Json<JobFile>,
) -> Result<Json<FileRead>> {
    let (includes, is_dry) = (file.includes.unwrap_or_default(), file.dry_run == Some(true));
    valid(require(is_dry || file.write_as.is_none(), "write_as needs dry_run"))?;
    let include = |name: &str| {
        includes.get(name).map(|text| text.clone().into()).ok_or("it is not in includes".into())
    };
    let name = file.name.as_deref().unwrap_or("job");
    let document = &xjob_languages::read(name, file.text.as_bytes(), file.language, &include)
        .map_err(|remark| refusal(400, remark.to_string()))?
        .ok_or_else(|| refusal(400, xjob_api::NO_JOB_FILE))?;
    valid(require(document.count <= MOST_JOBS, "over HTTP a file can have at most 10,000 jobs"))?;
    let jobs = Jobs { document, flags: &file.with.unwrap_or_default(), origin: &Origin::request() };
    let warnings = document.warnings.iter().map(ToString::to_string).collect();
    let mut read = FileRead { warnings, ..FileRead::default() };
    if !is_dry {
        let submitted = &mut |id| {
            read.ids.push(id);
            Ok(())
        };
        call.service.submit_all(&jobs, &mut |at| new_id(call, at), &mut |_, _| {}, submitted)?;
        return Ok(Json(read));
    }
    read.warnings.extend(call.service.rehearse(&jobs)?);
    let mut bytes = 0;
    for spec in jobs.specs() {
        let (_, spec) = spec?;
        bytes += serde_json::to_vec(&spec)?.len();
        valid(require(bytes <= SHOWN_BYTES, "its specs are larger than 32 MiB"))?;
        read.specs.push(spec);
    }
    if let Some(language) = file.write_as {
        let (text, warnings) =
            xjob_languages::write(&read.specs, language).map_err(|cause| refusal(400, cause))?;
        read.written = Some(text);
        read.warnings.extend(warnings);
    }
    Ok(Json(read))
}
