//! What can be done to an application's running job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fill::Filler;
use super::{Kind, Node, Parameter, Values, parameter, require, typed};
use crate::{Remark, Source, Spec};

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "AppAction")]
pub struct Action {
    pub name: String,
    pub label: Option<String>,
    pub help: Option<String>,
    /// The name of the template's job that it is for; with none, it is for each.
    pub job: Option<String>,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    /// To each unit's first process, or to all.
    Signal {
        signal: i32,
        all: bool,
    },
    /// The job's parameters.
    Set(Values),
    Command(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    label: Option<String>,
    help: Option<String>,
    job: Option<String>,
    signal: Option<String>,
    #[serde(default)]
    all: bool,
    set: Option<serde::de::IgnoredAny>,
    command: Option<Vec<serde::de::IgnoredAny>>,
    #[serde(default, rename = "parameters")]
    _parameters: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
struct Filled {
    signal: Option<String>,
    #[serde(default)]
    all: bool,
    #[serde(default, deserialize_with = "parameter::as_texts")]
    set: Values,
    command: Option<Vec<String>>,
}

impl Action {
    pub(super) fn read(
        source: &Source,
        name: String,
        node: &Node,
        site: &Values,
        jobs: &[Spec],
    ) -> Result<Self, Remark> {
        let written: Written = typed(source, node)?;
        let require = |holds, cause| require(source, node.span(), holds, cause);
        let deeds = [written.signal.is_some(), written.set.is_some(), written.command.is_some()];
        let is_one = deeds.into_iter().filter(|&given| given).count() == 1;
        require(is_one, "an action has one of `signal`, `set` and `command`")?;
        require(!written.all || written.signal.is_some(), "`all` is for a signal")?;
        require(
            written.command.as_ref().is_none_or(|words| !words.is_empty()),
            "its command is empty",
        )?;
        let mut own = jobs.iter().filter(|job| written.job.is_none() || job.name == written.job);
        require(own.clone().next().is_some(), "none of the template's jobs has the name in `job`")?;
        let has_array = own.any(|job| job.array.is_some() || job.lines.is_some());
        require(
            !has_array || written.command.is_none(),
            "no command can be run in an array; name another `job`",
        )?;
        let parameters = parameter::read_all(source, node)?;
        require(parameters.iter().all(|own| own.kind != Kind::File), "an action takes no files")?;
        let action =
            Self { name, label: written.label, help: written.help, job: written.job, parameters };
        action.deed(source, node, &parameter::samples(&action.parameters), site).map(|_| action)
    }

    pub(super) fn deed(
        &self,
        source: &Source,
        node: &Node,
        values: &Values,
        site: &Values,
    ) -> Result<Deed, Remark> {
        let mut node = node.clone();
        if let toml::de::DeValue::Table(table) = node.get_mut() {
            ["label", "help", "job", "parameters"]
                .into_iter()
                .for_each(|key| _ = table.remove(key));
        }
        let filled = Filler::new(source, &self.parameters, values, site).table(&node)?;
        let Filled { signal, all, set, command } = typed(source, &filled)?;
        if node.get_ref().get("signal").is_none() {
            return Ok(command.map_or(Deed::Set(set), Deed::Command));
        }
        let signal = signal.as_deref().and_then(xjob_expr::signal);
        let unknown = || source.remark(node.span().start, "its signal is not one such as USR1");
        Ok(Deed::Signal { signal: signal.ok_or_else(unknown)?, all })
    }
}
