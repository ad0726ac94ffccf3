//! The flags of the commands that need a server: its users, their rights and their notifications.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Args)]
pub(crate) struct LoginArgs {
    /// As the administrator gave it [default: XJOB_URL]. The token is XJOB_TOKEN, or is read from stdin
    pub url: Option<String>,
    /// Use this PEM file, with a certificate and its key, in place of a token
    #[arg(long, value_name = "FILE")]
    pub certificate: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum UserCommand {
    /// List the users
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a user, or change what the flags name
    Set {
        name: String,
        /// Run their jobs as this local account: on all nodes, or such as n7=ana or 'gpu-*=ana'; with no account, remove that mapping
        #[arg(long = "account", value_name = "[NODES=]ACCOUNT")]
        accounts: Vec<String>,
        /// Replace their groups with these, with commas between
        #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
        groups: Option<Vec<String>>,
        /// Where their notifications are mailed; empty for nowhere
        #[arg(long, value_name = "ADDRESS")]
        email: Option<String>,
        /// Make them an administrator, or with --admin=false no longer
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        admin: Option<bool>,
    },
    /// Remove a user, with their credentials and subscriptions
    Remove { name: String },
}

#[derive(Args)]
pub(crate) struct CredentialArgs {
    #[command(subcommand)]
    pub command: CredentialCommand,
    /// Whose; for administrators [default: your own]
    #[arg(long, global = true, value_name = "NAME")]
    pub user: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum CredentialCommand {
    /// Make a token, and print it this once
    Create {
        /// Make a certificate instead, and print it with its key
        #[arg(long)]
        certificate: bool,
        /// To know it by, such as laptop
        #[arg(long, default_value = "", hide_default_value = true)]
        label: String,
    },
    /// List tokens and certificates
    List,
    /// Revoke one
    Revoke { id: String },
}

#[derive(Args)]
pub(crate) struct ShareArgs {
    /// With no flag, its grants are listed
    pub job: String,
    /// Let this user, or group:NAME, see it; can be repeated
    #[arg(long, value_name = "WHO")]
    pub read: Vec<String>,
    /// Let them also cancel, signal and push to it
    #[arg(long, value_name = "WHO")]
    pub control: Vec<String>,
    /// Take their grant back
    #[arg(long, value_name = "WHO")]
    pub revoke: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct NotifyArgs {
    #[command(subcommand)]
    pub command: NotifyCommand,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum NotifyCommand {
    /// Subscribe; prints the subscription's id, and the secret that a webhook is signed with
    Add {
        /// POST to this address [default: mail to yours]
        #[arg(long, value_name = "URL")]
        webhook: Option<String>,
        /// What to be told of, with commas between [default: done,failed,cancelled,firings]
        #[arg(long, value_enum, value_name = "WHAT", value_delimiter = ',')]
        on: Vec<Occasion>,
        /// Only this job, which may be one that is shared with you [default: all of your own]
        #[arg(long)]
        job: Option<String>,
        /// Only jobs with this tag
        #[arg(long)]
        tag: Option<String>,
    },
    /// List your subscriptions, and what waits to be sent
    List,
    /// End one
    Remove { id: String },
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Occasion {
    Submitted,
    Running,
    Suspended,
    Done,
    Failed,
    Cancelled,
    /// Of a job's rules
    Firings,
    /// The rules on nodes; for administrators
    Nodes,
}

#[derive(Subcommand)]
pub(crate) enum NodeRuleCommand {
    /// Add one, such as 'silent => notify' or 'disk > 90% => drain', and print its id
    Add { rule: String },
    /// List them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove one
    Remove { id: String },
}

#[derive(Args)]
pub(crate) struct UsageArgs {
    /// Count only the jobs of this many days back
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub days: Option<u16>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
