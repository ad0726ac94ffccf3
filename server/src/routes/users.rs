//! The routes of users and their credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_aggregator::Directory;
use xjob_api::limits::check_name;
use xjob_api::limits::{Checked, LABEL_BYTES, require};
use xjob_exporters::json;
use xjob_schemas::{Credential, CredentialKind, DirectoryChange, JobId, Nanos, User};
use xjob_store::secret;

use crate::admit::valid;
use crate::caller::Proof;
use crate::http::{Call, Created, Json, NoQuery, refusal};

const PAGE_USERS: usize = 500;
const MOST_GROUPS: usize = 100;
const MOST_MAPPINGS: usize = 1000;
const MOST_CREDENTIALS: usize = 100;

#[derive(Serialize, JsonSchema)]
pub(super) struct NamedUser {
    name: String,
    #[serde(flatten)]
    user: User,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Me {
    #[serde(flatten)]
    user: NamedUser,
    /// The job whose token this is.
    job: Option<JobId>,
    /// This is `xjob ui`, which has no other user.
    local: bool,
}

pub(super) fn me(call: &Call, _: NoQuery, (): ()) -> Result<Json<Me>> {
    let caller = call.caller().clone();
    let job = if let Proof::Job(job, _) = caller.proof { Some(job) } else { None };
    Ok(Json(Me {
        job,
        local: caller.proof == Proof::Local,
        user: NamedUser { name: caller.name, user: caller.user },
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct From {
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct UserPage {
    users: Vec<NamedUser>,
    /// Null on the last page.
    next: Option<String>,
}

pub(super) fn list_users(call: &Call, From { cursor }: From, (): ()) -> Result<Json<UserPage>> {
    let directory = call.hub().directory();
    let mut rest = directory.users.range((cursor.map_or(Unbounded, Excluded), Unbounded));
    let users: Vec<_> = rest
        .by_ref()
        .take(PAGE_USERS)
        .map(|(name, user)| NamedUser { name: name.clone(), user: user.clone() })
        .collect();
    Ok(Json(UserPage { next: rest.next().and(users.last()).map(|last| last.name.clone()), users }))
}

fn named<'a>(call: &Call, directory: &'a Directory) -> Result<&'a User> {
    directory
        .users
        .get(call.part("user"))
        .ok_or_else(|| refusal(404, format!("there is no user {:?}", call.part("user"))))
}

pub(super) fn show_user(call: &Call, _: NoQuery, (): ()) -> Result<Json<NamedUser>> {
    Ok(Json(NamedUser {
        name: call.part("user").into(),
        user: named(call, &call.hub().directory())?.clone(),
    }))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Particulars {
    admin: bool,
    groups: BTreeSet<String>,
    email: Option<String>,
    /// The local account by node: a node's name, a prefix such as `gpu-*`, or `*`.
    accounts: BTreeMap<String, String>,
}

fn check(name: &str, user: &User) -> Checked {
    require(
        user.groups.len() <= MOST_GROUPS && user.accounts.len() <= MOST_MAPPINGS,
        "a user can have at most 100 groups and 1,000 mappings",
    )?;
    let nodes = user
        .accounts
        .keys()
        .filter(|nodes| *nodes != "*")
        .map(|nodes| nodes.strip_suffix('*').unwrap_or(nodes));
    for name in user
        .groups
        .iter()
        .chain(user.accounts.values())
        .map(String::as_str)
        .chain(nodes)
        .chain([name])
    {
        check_name(name).map_err(|cause| {
            format!("{:?}: {cause}", &name[..name.floor_char_boundary(LABEL_BYTES)])
        })?;
    }
    require(
        user.email.iter().all(|email| email.parse::<lettre::Address>().is_ok()),
        "email is not an address such as name@example.org",
    )
}

fn keep_an_admin(directory: &Directory, other_than: &str) -> Result<()> {
    ensure!(
        directory.users.iter().any(|(name, user)| user.admin && name != other_than),
        "{other_than} is the last administrator"
    );
    Ok(())
}

pub(super) fn set_user(call: &Call, _: NoQuery, Json(given): Json<Particulars>) -> Result<()> {
    let Particulars { admin, groups, email, accounts } = given;
    let (name, user) = (call.part("user"), User { admin, groups, email, accounts });
    valid(check(name, &user))?;
    call.hub().change(|directory| {
        (!admin).then(|| keep_an_admin(directory, name)).transpose()?;
        Ok(DirectoryChange::UserSet { name: name.into(), user })
    })
}

pub(super) fn remove_user(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().change(|directory| {
        named(call, directory)?;
        keep_an_admin(directory, call.part("user"))?;
        Ok(DirectoryChange::UserRemoved { name: call.part("user").into() })
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Credentials {
    credentials: Vec<CredentialView>,
}

#[derive(Serialize, JsonSchema)]
struct CredentialView {
    id: String,
    kind: CredentialKind,
    label: String,
    created: String,
}

fn view((credential, created): &(Credential, Nanos)) -> CredentialView {
    let Credential { id, kind, label, .. } = credential.clone();
    CredentialView { id, kind, label, created: json::time(*created) }
}

fn credentials<'a>(
    call: &'a Call,
    directory: &'a Directory,
) -> Result<impl Iterator<Item = &'a (Credential, Nanos)>> {
    named(call, directory)?;
    Ok(directory
        .credentials
        .values()
        .filter(|(credential, _)| credential.user == call.part("user")))
}

pub(super) fn list_credentials(call: &Call, _: NoQuery, (): ()) -> Result<Json<Credentials>> {
    let mut credentials: Vec<_> = credentials(call, &call.hub().directory())?.map(view).collect();
    credentials.sort_by(|a, b| a.created.cmp(&b.created));
    Ok(Json(Credentials { credentials }))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NewCredential {
    kind: CredentialKind,
    /// To know it by, such as `laptop`.
    label: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Issued {
    #[serde(flatten)]
    credential: CredentialView,
    /// The token; or a PEM file with the certificate and its key. The server keeps only a hash.
    secret: String,
}

pub(crate) fn new_token() -> String {
    format!("xjob_{}", secret::random::<24>())
}

pub(super) fn add_credential(
    call: &Call,
    _: NoQuery,
    Json(NewCredential { kind, label }): Json<NewCredential>,
) -> Result<Created<Issued>> {
    valid(require(label.len() <= LABEL_BYTES, "a label can have at most 255 bytes"))?;
    let (user, token) = (call.part("user"), new_token());
    named(call, &call.hub().directory())?;
    let (secret, hash) = match kind {
        CredentialKind::Token => (token.clone(), secret::hash(token.as_bytes())),
        CredentialKind::Certificate => call.hub().shared()?.0.for_user(user)?,
    };
    let made = (
        Credential { id: secret::random::<6>(), user: user.into(), kind, label, hash },
        xjob_node::now(),
    );
    call.hub().change(|directory| {
        ensure!(
            credentials(call, directory)?.count() < MOST_CREDENTIALS,
            "a user can have at most 100 credentials"
        );
        Ok(DirectoryChange::CredentialAdded(made.0.clone()))
    })?;
    Ok(Created(Issued { credential: view(&made), secret }))
}

pub(super) fn revoke_credential(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().change(|directory| {
        let id = call.part("credential");
        ensure!(
            credentials(call, directory)?.any(|(credential, _)| credential.id == id),
            refusal(404, "the user has no credential with that id")
        );
        Ok(DirectoryChange::CredentialRevoked { id: id.into() })
    })
}
