//! The routes of the clusters that other batch systems run.

use anyhow::Result;
use hyper::Method;
use serde_json::Value;
use xjob_api::clusters::{ClusterView, Clusters};
use xjob_schemas::Cluster;

use super::clusters;
use crate::http::Access::{Admin, User};
use crate::http::{Call, Input, Json, NoQuery, Route, refusal};

pub(super) fn table() -> Vec<Route> {
    super::routes! {
        GET "/v1/clusters" User => clusters::list_clusters "The clusters of other batch systems; for others than administrators, without how they are reached",
        GET "/v1/clusters/{cluster}" User => clusters::show_cluster "One of them",
        PUT "/v1/clusters/{cluster}" Admin => clusters::set_cluster "Add a cluster, or replace its settings",
        DELETE "/v1/clusters/{cluster}" Admin => clusters::remove_cluster "Remove a cluster; what was sent there runs to its end",
    }
}

fn shown(call: &Call, mut view: ClusterView) -> ClusterView {
    if !call.caller().user.admin {
        view.limit_to(&call.caller().name);
    }
    view
}

fn list_clusters(call: &Call, _: NoQuery, (): ()) -> Result<Json<Clusters>> {
    let clusters = call.hub().trusted.clusters()?;
    Ok(Json(Clusters { clusters: clusters.into_iter().map(|view| shown(call, view)).collect() }))
}

fn show_cluster(call: &Call, _: NoQuery, (): ()) -> Result<Json<ClusterView>> {
    Ok(Json(shown(call, call.hub().trusted.cluster(call.part("cluster"))?)))
}

/// The type itself skips such fields, so that what a later version has stored can be read.
fn unknown_field(given: &Value, known: &Value) -> Option<String> {
    given.as_object()?.iter().find_map(|(name, inner)| match known.get(name) {
        Some(known) => unknown_field(inner, known).map(|field| format!("{name}.{field}")),
        None => Some(name.clone()),
    })
}

fn set_cluster(
    call: &Call,
    _: NoQuery,
    Json(settings): Json<Cluster>,
) -> Result<Json<ClusterView>> {
    let Json(given) = Json::<Value>::read(call)?;
    if let Some(field) = unknown_field(&given, &serde_json::to_value(&settings)?) {
        return Err(refusal(400, format!("the body cannot be used: unknown field {field:?}")));
    }
    let view = call.hub().trusted.set_cluster(call.part("cluster"), settings)?;
    Ok(call.hub().read_directory().map(|()| Json(view))?)
}

fn remove_cluster(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().trusted.remove_cluster(call.part("cluster"))?;
    Ok(call.hub().read_directory()?)
}
