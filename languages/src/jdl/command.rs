//! Programs and their arguments. A shell reads them only where that makes a difference.

use std::collections::BTreeMap;

use super::scope::Scope;
use crate::Transfer;
use crate::batch::{Slip, hint};
use crate::document::quoted;

pub(super) struct Program {
    pub path: String,
    is_staged: bool,
    arguments: String,
    words: Vec<String>,
}

#[derive(Default)]
pub(super) struct Environment {
    pub known: BTreeMap<String, String>,
    /// Shell commands for those that depend on the node's.
    exports: String,
}

pub(super) fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Variables in it are still expanded.
fn in_quotes(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('`', r"\`"))
}

/// Whether a shell would do more than split it into words.
fn needs_shell(text: &str) -> bool {
    let (mut quote, mut chars) = (None, text.chars());
    while let Some(c) = chars.next() {
        match (c, quote) {
            _ if quote == Some(c) => quote = None,
            (_, Some('\'')) => {}
            ('\\', _) => _ = chars.next(),
            ('$' | '`', _) => return true,
            ('"' | '\'', None) => quote = Some(c),
            (_, None) if "*?[~|&;<>()".contains(c) => return true,
            _ => {}
        }
    }
    false
}

fn lands_as(file: &Transfer, name: &str) -> bool {
    let own = last_part(&file.from);
    own == name
        || own
            .split_once('*')
            .is_some_and(|(start, end)| name.starts_with(start) && name.ends_with(end))
}

impl Program {
    /// `holder` has the attribute of the arguments.
    pub(super) fn read(
        scope: Scope,
        name: &str,
        holder: Scope,
        inputs: &[Transfer],
    ) -> Result<Option<Self>, Slip> {
        let Some(path) = scope.text(name)? else { return Ok(None) };
        let name =
            if name == "Executable" { "Arguments".into() } else { format!("{name}Arguments") };
        let arguments = holder.texts(&name)?.join(" ").replace('\n', " ");
        let unclosed = || {
            (
                holder.at(&name),
                format!("a shell reads {name}, and finds a quotation that is not closed"),
            )
        };
        let words = shlex::split(&arguments).ok_or_else(unclosed)?;
        let bare = path.strip_prefix("./").unwrap_or(&path);
        let is_staged = !path.starts_with(['/', '$'])
            && inputs.iter().any(|file| file.from == path || lands_as(file, bare));
        let path = if is_staged { format!("./{}", last_part(bare)) } else { path };
        Ok(Some(Self { path, is_staged, arguments, words }))
    }

    pub(super) fn required(scope: Scope, holder: Scope, inputs: &[Transfer]) -> Result<Self, Slip> {
        Self::read(scope, "Executable", holder, inputs)?.ok_or_else(|| {
            let mut entries = scope.own.entries.iter();
            match entries.find(|entry| !hint(&entry.name, ["Executable"]).is_empty()) {
                Some(entry) if scope.own.position("Executable").is_none() => {
                    (entry.at, format!("it has no Executable, but has {}", quoted(&entry.name)))
                }
                _ => (scope.at("Executable"), "it has no Executable".into()),
            }
        })
    }
}

/// Each program gets the next as its last arguments. True if a shell starts them.
pub(super) fn line(programs: &[&Program], environment: &Environment) -> (Vec<String>, bool) {
    let is_plain = |(number, program): (usize, &&Program)| {
        !program.path.contains('$')
            && !needs_shell(&program.arguments)
            && (number == 0 || !program.is_staged)
    };
    if environment.exports.is_empty() && programs.iter().enumerate().all(is_plain) {
        let words =
            programs.iter().flat_map(|program| [&program.path].into_iter().chain(&program.words));
        return (words.cloned().collect(), false);
    }
    let mut script = environment.exports.clone();
    for program in programs.iter().filter(|program| program.is_staged) {
        script += &format!("chmod +x {}; ", in_quotes(&program.path));
    }
    for program in programs {
        script += &format!("{} {} ", in_quotes(&program.path), program.arguments);
    }
    (vec!["/bin/sh".into(), "-c".into(), script.trim_end().into()], true)
}

impl Environment {
    pub(super) fn read(scope: Scope) -> Result<Self, Slip> {
        let mut environment = Self::default();
        for setting in scope.texts("Environment")? {
            let is_name = |name: &str| {
                name.starts_with(|c: char| !c.is_ascii_digit())
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            match setting.split_once('=').map(|(name, value)| (name.trim(), value)) {
                Some((name, value))
                    if is_name(name)
                        && (value.contains('$') || !environment.exports.is_empty()) =>
                {
                    environment.exports += &format!("export {name}={}; ", in_quotes(value));
                    if !value.contains('$') {
                        environment.known.entry(name.into()).or_insert(value.into());
                    }
                }
                Some((name, value)) if !name.is_empty() => {
                    environment.known.insert(name.into(), value.into());
                }
                _ => {
                    return Err((
                        scope.at("Environment"),
                        "Environment needs strings such as \"NAME=value\"".into(),
                    ));
                }
            }
        }
        environment
            .known
            .extend(scope.parameter.map(|value| ("ParameterValue".into(), value.into())));
        Ok(environment)
    }

    /// `inner` prevails.
    pub(super) fn with(&self, inner: Self) -> Self {
        Self { known: inner.known, exports: self.exports.clone() + &inner.exports }
    }
}
