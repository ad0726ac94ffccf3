//! The administrators' Lua scripts. This JSON is public.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xjob_aggregator::{Script, ScriptVersion, Scripts};
use xjob_exporters::json::time;
use xjob_node::Outage;
use xjob_schemas::{Body, Filter, JobId, Message, ScriptChange, ScriptKind, Stream};
use xjob_store::{Error, Position, Record};

use crate::Service;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ScriptList {
    pub scripts: Vec<ScriptView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ScriptView {
    pub name: String,
    pub kind: ScriptKind,
    /// The one in use: the newest that has not failed.
    pub version: Option<u32>,
    /// Those that are kept, the oldest first.
    pub versions: Vec<VersionView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct VersionView {
    pub version: u32,
    pub loaded: String,
    pub loaded_by: String,
    pub failure: Option<FailureView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FailureView {
    pub time: String,
    /// Null if it was in a manager.
    pub node: Option<String>,
    pub cause: String,
}

/// One version of a script.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SourceView {
    pub name: String,
    pub kind: ScriptKind,
    #[serde(flatten)]
    pub about: VersionView,
    pub source: String,
}

impl From<&ScriptVersion> for VersionView {
    fn from(version: &ScriptVersion) -> Self {
        let failure = version.failure.clone();
        Self {
            version: version.number,
            loaded: time(version.loaded),
            loaded_by: version.by.clone(),
            failure: failure.map(|failure| FailureView {
                time: time(failure.time),
                node: failure.node,
                cause: failure.cause,
            }),
        }
    }
}

fn source_view(name: &str, script: &Script, version: &ScriptVersion) -> SourceView {
    SourceView {
        name: name.into(),
        kind: script.kind,
        about: version.into(),
        source: version.source.to_string(),
    }
}

fn unknown(name: &str) -> Error {
    Error::refused(404, format!("no script is named {name:?}; see `xjob script list`"))
}

/// A name that could not be in a path is no script's.
fn path_of(name: &str) -> Result<String, Error> {
    let is_name = Scripts::default().refusal(name, ScriptKind::Sensor).is_none();
    is_name.then(|| format!("/v1/scripts/{name}")).ok_or_else(|| unknown(name))
}

impl Service {
    /// `None` if there is no server to ask.
    fn on_server<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<serde_json::Value>,
    ) -> Result<Option<T>, Error> {
        let server = self.location().server();
        Ok(server.map(|server| server.call(method, path, body.as_ref())).transpose()?)
    }

    /// Up to the change that `is_last`, or else all that the log had when this was called.
    fn fold_scripts(&self, is_last: impl Fn(&ScriptChange) -> bool) -> Result<Scripts, Error> {
        let filter = Filter::job(Stream::Events, JobId::SCRIPTS);
        Outage::ride(|| {
            let newest = self.log().newest(&[filter])?.pop().flatten().map(|entry| entry.position);
            let (mut scripts, mut read) = (Scripts::default(), None);
            for entry in self.log().replay(filter, Position::START)? {
                let entry = entry?;
                read = Some(entry.position);
                if let Ok(Message { body: Body::ScriptChanged(change), .. }) =
                    Message::decode(&entry.payload)
                {
                    scripts.apply(&change, entry.stored);
                    if is_last(&change) {
                        return Ok(scripts);
                    }
                }
            }
            if read < newest { Err(Error::Lagging) } else { Ok(scripts) }
        })
    }

    fn change_scripts(&self, change: ScriptChange) -> Result<(), Error> {
        let message = xjob_node::lone(JobId::SCRIPTS, 0, Body::ScriptChanged(change));
        Outage::ride(|| self.log().append(&[Record::from(&message)]))
    }

    /// In order of their names.
    pub fn scripts(&self) -> Result<Vec<ScriptView>> {
        if let Some(ScriptList { scripts }) = self.on_server("GET", "/v1/scripts", None)? {
            return Ok(scripts);
        }
        let view = |(name, script): (String, Script)| ScriptView {
            name,
            kind: script.kind,
            version: script.usable().next_back().map(|version| version.number),
            versions: script.versions.iter().map(VersionView::from).collect(),
        };
        Ok(self.fold_scripts(|_| false)?.by_name.into_iter().map(view).collect())
    }

    /// With no `version`, the one in use, or the newest if all have failed.
    pub fn script(&self, name: &str, version: Option<u32>) -> Result<SourceView> {
        let query = version.map(|version| format!("?version={version}")).unwrap_or_default();
        if let Some(view) = self.on_server("GET", &(path_of(name)? + &query), None)? {
            return Ok(view);
        }
        let scripts = self.fold_scripts(|_| false)?;
        let script = scripts.by_name.get(name).ok_or_else(|| unknown(name))?;
        let found = match version {
            Some(number) => script.versions.iter().find(|version| version.number == number),
            None => script.usable().next_back().or(script.versions.last()),
        };
        let kept = Vec::from_iter(script.versions.iter().map(|version| version.number.to_string()));
        let missing = format!("that version of {name} is not kept; these are: {}", kept.join(", "));
        Ok(source_view(name, script, found.ok_or_else(|| Error::refused(404, missing))?))
    }

    /// It is compiled, and none of it is run. A server puts its caller in place of `by`.
    pub fn load_script(
        &self,
        name: &str,
        kind: ScriptKind,
        source: &str,
        by: &str,
    ) -> Result<SourceView> {
        let check = |scripts: &Scripts| {
            scripts.refusal(name, kind).map_or(Ok(()), |cause| Err(Error::refused(400, cause)))
        };
        check(&Scripts::default())?;
        xjob_expr::lua::check(source).map_err(|error| Error::refused(400, error))?;
        if let Some(view) =
            self.on_server("PUT", &path_of(name)?, Some(json!({"kind": kind, "source": source})))?
        {
            return Ok(view);
        }
        check(&self.fold_scripts(|_| false)?)?;
        let id = fastrand::u64(1..);
        let change = ScriptChange::Loaded {
            id,
            name: name.into(),
            kind,
            source: source.into(),
            by: by.into(),
        };
        self.change_scripts(change.clone())?;
        // Only the log's order tells its number, and whether another load has stood in its way.
        let scripts = self.fold_scripts(|read| *read == change)?;
        check(&scripts)?;
        let script = scripts.by_name.get(name);
        let Some((script, version)) = script.zip(script.and_then(|script| script.versions.last()))
        else {
            bail!("the log has lost the script; load it again");
        };
        Ok(source_view(name, script, version))
    }

    /// With all its versions.
    pub fn remove_script(&self, name: &str) -> Result<()> {
        if let Some(()) = self.on_server("DELETE", &path_of(name)?, None)? {
            return Ok(());
        }
        self.fold_scripts(|_| false)?.by_name.get(name).ok_or_else(|| unknown(name))?;
        Ok(self
            .change_scripts(ScriptChange::Removed { id: fastrand::u64(1..), name: name.into() })?)
    }
}
