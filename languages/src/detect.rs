//! Tells a file's language by its content.

use crate::{Document, Remark, Spec};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Toml,
    Jsdl,
    Rsl,
    Jdl,
    Slurm,
    Pbs,
}

/// `None` if no `language` is given and it is no job file, but may be a program.
pub fn read(
    _name: &str,
    _bytes: &[u8],
    _language: Option<Language>,
    _include: &dyn Fn(&str) -> Result<Vec<u8>, String>,
) -> Result<Option<Document>, Remark> {
    Ok(None)
}

/// As TOML or JSDL, with a warning for each thing that the language cannot say. The error is the cause.
pub fn write(_jobs: &[Spec], _language: Language) -> Result<(String, Vec<String>), String> {
    Err("unwritten".into())
}
