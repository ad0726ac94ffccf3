//! `xjob user`, `credential`, `share`, `notify`, `usage` and `nodes rule`: each is a route or two of a server.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use xjob_client::{Error, Server, escaped};
use xjob_schemas::{DAY, Right, SECOND, User};

use super::{named_job, print_json, service};
use crate::args::{
    CredentialArgs, CredentialCommand, NodeRuleCommand, NotifyArgs, NotifyCommand, Occasion,
    ShareArgs, UsageArgs, UserCommand,
};
use crate::table::Table;
use crate::text;

fn cell(field: &str, value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::Number(seconds) if field.ends_with("_s") => {
            text::duration(seconds.as_f64().map(|seconds| (seconds * SECOND as f64) as i64))
        }
        Value::Number(number) => number.to_string(),
        Value::Array(items) => {
            items.iter().map(|item| cell("", item)).collect::<Vec<_>>().join(",")
        }
        Value::Object(pairs) => pairs
            .iter()
            .map(|(key, value)| format!("{key}={}", cell("", value)))
            .collect::<Vec<_>>()
            .join(" "),
    }
}

/// Each column is a heading and a field.
fn print_list<const N: usize>(
    out: &mut dyn Write,
    json: bool,
    rows: &Value,
    columns: [(&'static str, &str); N],
) -> Result<()> {
    if json {
        return print_json(out, rows);
    }
    let mut table = Table::new(&columns.map(|(heading, _)| heading));
    rows.as_array()
        .into_iter()
        .flatten()
        .for_each(|row| table.row(columns.map(|(_, field)| cell(field, &row[field]))));
    Ok(table.write(out)?)
}

pub(crate) fn user(command: UserCommand, out: &mut dyn Write) -> Result<()> {
    let (server, path) = (Server::from_env()?, |name: &str| format!("/v1/users/{}", escaped(name)));
    match command {
        UserCommand::List { json } => {
            let (mut users, mut cursor) = (Vec::new(), Some(String::new()));
            while let Some(after) = cursor {
                let mut page: Value =
                    server.call("GET", &format!("/v1/users?cursor={}", escaped(&after)), None)?;
                users.extend(serde_json::from_value::<Vec<Value>>(page["users"].take())?);
                cursor = page["next"].as_str().map(String::from);
            }
            print_list(
                out,
                json,
                &users.into(),
                [
                    ("USER", "name"),
                    ("ADMIN", "admin"),
                    ("GROUPS", "groups"),
                    ("E-MAIL", "email"),
                    ("ACCOUNTS", "accounts"),
                ],
            )
        }
        UserCommand::Set { name, accounts, groups, email, admin } => {
            let mut user: User = match server.call("GET", &path(&name), None) {
                Err(Error::Refused { status: 404, .. }) => User::default(),
                user => user?,
            };
            for mapping in &accounts {
                let (nodes, account) = mapping.split_once('=').unwrap_or(("*", mapping));
                user.accounts.insert(nodes.trim().into(), account.trim().into());
            }
            user.accounts.retain(|_, account| !account.is_empty());
            user.groups = groups.map_or(user.groups, |groups| {
                groups
                    .iter()
                    .map(|group| group.trim())
                    .filter(|group| !group.is_empty())
                    .map(String::from)
                    .collect()
            });
            user.email = email.or(user.email).filter(|email| !email.is_empty());
            user.admin = admin.unwrap_or(user.admin);
            Ok(server.call("PUT", &path(&name), Some(&json!(user)))?)
        }
        UserCommand::Remove { name } => Ok(server.call("DELETE", &path(&name), None)?),
    }
}

pub(crate) fn credential(
    CredentialArgs { command, user, json }: CredentialArgs,
    out: &mut dyn Write,
) -> Result<()> {
    let server = Server::from_env()?;
    let user = user.map_or_else(
        || server.call("GET", "/v1/me", None).map(|me: Value| cell("", &me["name"])),
        Ok,
    )?;
    let path = format!("/v1/users/{}/credentials", escaped(&user));
    match command {
        CredentialCommand::Create { certificate, label } => {
            let made: Value = server.call("POST", &path, Some(&json!({"kind": if certificate { "certificate" } else { "token" }, "label": label})))?;
            if json {
                print_json(out, &made)
            } else {
                Ok(writeln!(out, "{}", cell("", &made["secret"]).trim_end())?)
            }
        }
        CredentialCommand::List => {
            let columns =
                [("ID", "id"), ("KIND", "kind"), ("CREATED", "created"), ("LABEL", "label")];
            print_list(
                out,
                json,
                &server.call::<Value>("GET", &path, None)?["credentials"],
                columns,
            )
        }
        CredentialCommand::Revoke { id } => {
            Ok(server.call("DELETE", &format!("{path}/{}", escaped(&id)), None)?)
        }
    }
}

pub(crate) fn share(args: ShareArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let job = named_job(&service, Some(args.job))?;
    let changes =
        [(args.revoke, None), (args.read, Some(Right::Read)), (args.control, Some(Right::Control))];
    if changes.iter().all(|(names, _)| names.is_empty()) {
        let grants =
            job.grants.iter().map(|(to, right)| json!({"to": to, "right": right})).collect();
        return print_list(out, args.json, &grants, [("TO", "to"), ("RIGHT", "right")]);
    }
    for (names, right) in changes {
        names.into_iter().try_for_each(|name| {
            service.grant(
                job.id,
                &if name.contains(':') { name } else { format!("user:{name}") },
                right,
            )
        })?;
    }
    Ok(())
}

pub(crate) fn notify(NotifyArgs { command, json }: NotifyArgs, out: &mut dyn Write) -> Result<()> {
    let (server, path) = (Server::from_env()?, "/v1/subscriptions");
    match command {
        NotifyCommand::Add { webhook, mut on, job, tag } => {
            let [firings, nodes] = [Occasion::Firings, Occasion::Nodes]
                .map(|other| (on.extract_if(.., |one| *one == other).count() > 0).then_some(true));
            let body = json!({"webhook": webhook, "job": job, "tag": tag, "states": on, "firings": firings, "nodes": nodes});
            let made: Value = server.call("POST", path, Some(&body))?;
            if json {
                return print_json(out, &made);
            }
            Ok([&made["id"], &made["secret"]]
                .into_iter()
                .filter_map(Value::as_str)
                .try_for_each(|line| writeln!(out, "{line}"))?)
        }
        NotifyCommand::List => {
            let columns = [
                ("ID", "id"),
                ("WEBHOOK", "webhook_host"),
                ("JOB", "job"),
                ("TAG", "tag"),
                ("STATES", "states"),
                ("FIRINGS", "firings"),
                ("NODES", "nodes"),
                (">PENDING", "pending"),
                ("ERROR", "error"),
            ];
            print_list(
                out,
                json,
                &server.call::<Value>("GET", path, None)?["subscriptions"],
                columns,
            )
        }
        NotifyCommand::Remove { id } => {
            Ok(server.call("DELETE", &format!("{path}/{}", escaped(&id)), None)?)
        }
    }
}

pub(super) fn node_rule(command: NodeRuleCommand, out: &mut dyn Write) -> Result<()> {
    let (server, path) = (Server::from_env()?, "/v1/node-rules");
    match command {
        NodeRuleCommand::Add { rule } => Ok(writeln!(
            out,
            "{}",
            cell("", &server.call::<Value>("POST", path, Some(&json!({"rule": rule})))?["id"])
        )?),
        NodeRuleCommand::List { json } => print_list(
            out,
            json,
            &server.call::<Value>("GET", path, None)?["rules"],
            [("ID", "id"), ("RULE", "rule")],
        ),
        NodeRuleCommand::Remove { id } => {
            Ok(server.call("DELETE", &format!("{path}/{}", escaped(&id)), None)?)
        }
    }
}

pub(crate) fn usage(UsageArgs { days, json }: UsageArgs, out: &mut dyn Write) -> Result<()> {
    let since =
        days.map(|days| xjob_exporters::json::time(xjob_node::now() - i64::from(days) * DAY));
    let query = since.map(|since| format!("?since={since}")).unwrap_or_default();
    let columns = [
        ("USER", "user"),
        (">JOBS", "jobs"),
        (">OPEN", "open_jobs"),
        (">FAILED", "failed_jobs"),
        (">CPU", "cpu_s"),
        (">REQUESTED", "requested_cpu_s"),
        (">WALL", "wall_s"),
    ];
    print_list(
        out,
        json,
        &Server::from_env()?.call::<Value>("GET", &format!("/v1/usage{query}"), None)?["users"],
        columns,
    )
}
