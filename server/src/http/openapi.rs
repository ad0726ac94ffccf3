//! Makes the OpenAPI document of the table of routes.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use xjob_schemas::Right;

use super::{Access, Route};

fn who(access: Access) -> &'static str {
    match access {
        Access::User => "For any user.",
        Access::Person => "For any user, but not for a job's token.",
        Access::Oneself => "For that user, and for administrators.",
        Access::Admin => "For administrators.",
        Access::Job(Right::Read) => "For whoever may read the job.",
        Access::Job(Right::Control) => "For whoever may control the job.",
        Access::Job(Right::Own) => "For the job's owner alone.",
        Access::Sharer => "For the job's owner, and for administrators.",
    }
}

/// A query has no null: a parameter is left out instead.
fn without_null(mut schema: Value) -> Value {
    if let Some([kind, _]) = schema["type"].as_array().map(Vec::as_slice) {
        schema["type"] = kind.clone();
    }
    match schema.as_object_mut().and_then(|schema| schema.remove("anyOf")) {
        Some(choices) => choices[0].clone(),
        None => schema,
    }
}

fn parameters(route: &Route, inputs: &mut SchemaGenerator, streams: bool) -> Vec<Value> {
    let named = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = named.map(|name| {
        let meaning = if name == "job" { "An id, the start of one, a name, or `last`." } else { "" };
        json!({"name": name, "in": "path", "required": true, "description": meaning, "schema": {"type": "string", "minLength": 1}})
    });
    let query = (route.query)(inputs).to_value();
    let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let required = query["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let meaning = schema["description"].as_str().unwrap_or_default();
        json!({"name": name, "in": "query", "required": required, "description": meaning, "schema": without_null(schema.clone())})
    });
    let headers = [
        (streams, "Last-Event-ID", "Go on after the event with this id."),
        (
            ["submit", "submit_file", "run_app"].contains(&route.name),
            "Idempotency-Key",
            "Up to 255 bytes. A user's submissions with one key make one job.",
        ),
    ];
    let in_head = headers.into_iter().filter(|(applies, ..)| *applies);
    let in_head = in_head.map(|(_, name, meaning)| json!({"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}));
    in_path.chain(in_query).chain(in_head).collect()
}

pub(super) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut inputs, mut outputs) =
        (settings.clone().into_generator(), settings.for_serialize().into_generator());
    let refused = json!({"$ref": "#/components/responses/Refused"});
    let mut paths = json!({"/healthz": {"get": {
        "operationId": "health", "summary": "Whether the server can read its log", "security": [],
        "responses": {"200": {"description": "It can."}, "default": refused},
    }}});
    for route in routes {
        let (status, content) = (route.output)(&mut outputs);
        let streams =
            content.as_ref().is_some_and(|content| content.get("text/event-stream").is_some());
        let mut success = json!({"description": "Done."});
        content.into_iter().for_each(|content| success["content"] = content);
        let mut operation = json!({
            "operationId": route.name, "summary": route.summary, "description": who(route.access),
            "parameters": parameters(route, &mut inputs, streams),
            "responses": {status.to_string(): success, "default": refused},
        });
        if let Some(content) = (route.input)(&mut inputs) {
            operation["requestBody"] = json!({"required": true, "content": content});
        }
        paths[route.path][route.method.as_str().to_lowercase()] = operation;
    }
    let schemas: Map<_, _> =
        [outputs, inputs].iter_mut().flat_map(|schemas| schemas.take_definitions(true)).collect();
    let error = json!({"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "xjob", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}, {"certificate": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {"Refused": {"description": "The cause, in a sentence.", "content": {"application/json": {"schema": error}}}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}, "certificate": {"type": "mutualTLS"}},
        },
    })
}
