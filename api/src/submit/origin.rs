//! What a job takes from whoever submits it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use xjob_node::command_text;
use xjob_schemas::{Bytes, Environment, Part, Recipe, Terminal};

use super::Ingredients;
use crate::limits::{require, valid};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const UMASK: u32 = 0o022;

pub struct Origin {
    /// The submitter's, if they are on this machine.
    pub folder: Option<PathBuf>,
    environment: Environment,
    umask: u32,
    limits: BTreeMap<String, u64>,
    /// In place of a spec's, as they need not be UTF-8.
    pub command: Option<Vec<OsString>>,
    pub lines: Option<Vec<Bytes>>,
    pub terminal: Option<Terminal>,
}

pub(super) fn bytes(text: &str) -> Result<Bytes> {
    valid(require(!text.contains('\0'), "no argument, path or variable can hold a NUL"))?;
    Ok(Bytes(text.into()))
}

impl Origin {
    /// This process's folder, environment, umask and limits.
    pub fn here() -> Result<Self> {
        let mask = umask(Mode::empty());
        umask(mask);
        let variables = std::env::vars_os().map(|(name, value)| (name.into(), value.into()));
        Ok(Self {
            folder: Some(std::env::current_dir().context("cannot tell which folder this is")?),
            environment: variables.collect(),
            umask: mask.bits(),
            limits: xjob_node::soft_limits(),
            ..Self::request()
        })
    }

    /// For a request over HTTP, which takes nothing of the server's.
    pub fn request() -> Self {
        Self {
            folder: None,
            environment: vec![(Bytes("PATH".into()), Bytes(PATH.into()))],
            umask: UMASK,
            limits: BTreeMap::new(),
            command: None,
            lines: None,
            terminal: None,
        }
    }

    /// Puts the command in both, and its folder if one is known. The recipe's own limits stay.
    pub fn fill<'a>(
        &self,
        command: &[OsString],
        directory: Option<&str>,
        variables: impl IntoIterator<Item = (&'a String, &'a String)>,
        part: &mut Part,
        mut recipe: Recipe,
    ) -> Result<Ingredients> {
        valid(require(!command.is_empty(), "it has no command"))?;
        command.iter().try_for_each(|word| bytes(&word.to_string_lossy()).map(drop))?;
        part.command = command_text(command);
        recipe.command = command.iter().cloned().map(Bytes::from).collect();
        directory.map(bytes).transpose()?;
        let at_home = directory.and_then(|path| std::path::Path::new(path).strip_prefix("~").ok());
        let directory = match (&self.folder, directory) {
            // A recipe's relative folder is in the account's home.
            _ if at_home.is_some() => at_home.map(PathBuf::from),
            (Some(folder), Some(path)) => Some(folder.join(path)),
            (folder, None) => folder.clone(),
            (None, Some(path)) => {
                valid(require(
                    path.starts_with('/'),
                    "directory must be a whole path, or start with ~/",
                ))?;
                Some(path.into())
            }
        };
        if let Some(directory) = directory {
            let shown = std::path::Path::new("~").join(&directory);
            part.directory = shown.to_string_lossy().into();
            recipe.directory = directory.into_os_string().into();
        }
        recipe.umask = self.umask;
        recipe.limits = self.limits.clone().into_iter().chain(recipe.limits).collect();
        let mut environment = self.environment.clone();
        for (name, value) in variables {
            let is_name = !name.is_empty() && !name.contains('=');
            valid(require(is_name, "a variable's name cannot be empty or hold ="))?;
            environment.push((bytes(name)?, bytes(value)?));
        }
        Ok(Ingredients { recipe, environment, lines: Vec::new() })
    }
}
