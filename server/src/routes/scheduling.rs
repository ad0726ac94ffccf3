//! The routes of reservations and of users' limits, and the one that says why a job waits.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use xjob_api::{
    LimitsView, NewReservation, ReservationView, Reservations, Resized, Resizing, Shares, Why,
};
use xjob_schemas::JobId;

use crate::http::{Call, Created, Json, NoQuery, refusal};

fn controlled(call: &Call) -> Result<JobId> {
    let (view, caller) = (call.service.reservation(call.part("reservation"))?, call.caller());
    ensure!(
        caller.user.admin || view.owner == caller.name,
        refusal(403, format!("that reservation is {}'s", view.owner))
    );
    Ok(view.id)
}

fn check_user(call: &Call, name: &str) -> Result<()> {
    let is_known =
        call.guard.caller.name == name || call.hub().directory().users.contains_key(name);
    ensure!(is_known, refusal(404, format!("there is no user {name:?}")));
    Ok(())
}

pub(super) fn list_reservations(call: &Call, _: NoQuery, (): ()) -> Result<Json<Reservations>> {
    Ok(Json(Reservations { reservations: call.service.reservations()? }))
}

pub(super) fn show_reservation(call: &Call, _: NoQuery, (): ()) -> Result<Json<ReservationView>> {
    call.service.reservation(call.part("reservation")).map(Json)
}

pub(super) fn reserve(
    call: &Call,
    _: NoQuery,
    Json(mut new): Json<NewReservation>,
) -> Result<Created<ReservationView>> {
    let caller = call.caller();
    let owner = new.user.get_or_insert_with(|| caller.name.clone());
    ensure!(
        *owner == caller.name || caller.user.admin,
        refusal(403, "only an administrator may reserve for another")
    );
    ensure!(
        caller.user.admin || !caller.user.accounts.is_empty(),
        refusal(
            403,
            format!(
                "{owner} has no account to run jobs as; an administrator maps one with `xjob user set`"
            )
        )
    );
    check_user(call, owner)?;
    call.hub().trusted.reserve(new).map(Created)
}

pub(super) fn grow_reservation(
    call: &Call,
    _: NoQuery,
    Json(by): Json<Resizing>,
) -> Result<Json<Resized>> {
    call.hub().trusted.resize_reservation(controlled(call)?, true, by).map(Json)
}

pub(super) fn shrink_reservation(
    call: &Call,
    _: NoQuery,
    Json(by): Json<Resizing>,
) -> Result<Json<Resized>> {
    call.hub().trusted.resize_reservation(controlled(call)?, false, by).map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Releasing {
    /// End the units that run in it.
    evict: Option<bool>,
}

pub(super) fn release_reservation(
    call: &Call,
    Releasing { evict }: Releasing,
    (): (),
) -> Result<()> {
    call.hub().trusted.release_reservation(controlled(call)?, evict == Some(true))
}

pub(super) fn why(call: &Call, _: NoQuery, (): ()) -> Result<Json<Why>> {
    call.hub().trusted.why(call.job()).map(Json)
}

pub(super) fn list_limits(call: &Call, _: NoQuery, (): ()) -> Result<Json<Shares>> {
    let (mut shares, caller) = (call.hub().trusted.shares()?, call.caller());
    shares.users.retain(|user| caller.user.admin || user.name == caller.name);
    Ok(Json(shares))
}

pub(super) fn set_default_limits(
    call: &Call,
    _: NoQuery,
    Json(limits): Json<LimitsView>,
) -> Result<()> {
    call.hub().trusted.set_limits(None, limits)
}

pub(super) fn set_limits(call: &Call, _: NoQuery, Json(limits): Json<LimitsView>) -> Result<()> {
    check_user(call, call.part("user"))?;
    call.hub().trusted.set_limits(Some(call.part("user")), limits)
}
