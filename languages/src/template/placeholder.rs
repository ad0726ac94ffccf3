//! Replaces the placeholders in one string.
//!
//! A text with no pattern is the only value that users choose freely, and it may stand only where
//! nothing reads it as code.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::code::Reader;
use super::fill::Filler;
use super::{Kind, Node, require};
use crate::document::quoted;
use crate::{FILE_BYTES, Remark};

pub(super) static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{(!?)([^{}\n]*)\}\}").expect("the pattern is valid"));

/// How a string is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Text,
    /// A text in which staging gives braces a meaning.
    Path,
    /// A path that is staged in.
    Source,
    /// Of a command.
    Word(Reader),
    /// The whole of a script or a generated file.
    File(Reader),
    /// A rule, an expression, and whatever else is not known to take any text.
    Code,
}

impl Place {
    fn reader(self) -> Reader {
        match self {
            Self::Word(reader) | Self::File(reader) => reader,
            Self::Code => Reader::Other,
            Self::Text | Self::Path | Self::Source => Reader::Nobody,
        }
    }
}

impl Filler<'_> {
    /// As its author wrote it, but with the values that may choose a program or a file.
    pub(super) fn written(&self, text: &str) -> String {
        let value = |found: &Captures| {
            let name = found[2].split('|').next().unwrap_or_default().trim();
            let mut own = self.parameters.iter().filter(|own| own.name == name);
            let is_fixed =
                own.any(|own| !own.is_free() && !matches!(own.kind, Kind::File | Kind::Boolean));
            let site = name.strip_prefix("site.").and_then(|name| self.site.get(name));
            let value = site.or(self.values.get(name).filter(|_| is_fixed));
            value.map_or("{{}}", |value| &value[..value.floor_char_boundary(255)]).to_owned()
        };
        PLACEHOLDER.replace_all(text, value).into_owned()
    }

    fn value(
        &mut self,
        name: &str,
        place: Place,
        is_quoted: bool,
    ) -> Result<Option<String>, String> {
        if let Some(name) = name.strip_prefix("site.") {
            let value = self.site.get(name).cloned().map(Some);
            return value.ok_or_else(|| format!("[site] gives no default for {}", quoted(name)));
        }
        let parameter = self.parameters.iter().find(|own| own.name == name).ok_or_else(|| {
            format!(
                "there is no parameter {}; for those very characters put ! after the {{{{",
                quoted(name)
            )
        })?;
        let reader = place.reader();
        if parameter.is_free()
            && reader != Reader::Nobody
            && !(is_quoted && reader == Reader::Shell)
        {
            let way = match reader {
                Reader::Shell => format!("write {{{{{name}|shell}}}} if a shell reads it, "),
                _ => String::new(),
            };
            return Err(format!(
                "`{name}` is a user's text, which could be read as code here; {way}pass it in `env`, or give it a `pattern`"
            ));
        } else if (parameter.kind, place) == (Kind::File, Place::Source) {
            return Err(format!("`{name}` is staged in by itself, for each job that mentions it"));
        }
        let Some(value) = self.values.get(name) else {
            // Only while the template is tried out does a required one have none.
            return Ok((parameter.required && matches!(place, Place::Word(_))).then(|| name.into()));
        };
        Ok(match (parameter.kind, &parameter.flag) {
            (Kind::File, _) => {
                let own = parameter.name_of_file(value);
                // An upload has no name but what follows its id.
                let id = value.split_once('/').filter(|_| value.starts_with("upload:"));
                self.files
                    .insert(own.clone(), id.map_or(&**value, |(id, _)| id).replace('{', "{{"));
                Some(own)
            }
            (_, Some(flag)) => (value == "true").then(|| flag.clone()),
            _ if matches!(place, Place::Path | Place::Source) => Some(value.replace('{', "{{")),
            _ => Some(value.clone()),
        })
    }

    /// `before` is the text since the last value that was quoted.
    fn replacement(
        &mut self,
        inside: &str,
        before: &str,
        place: Place,
    ) -> Result<Option<String>, String> {
        let Some((name, filter)) = inside.split_once('|') else {
            return self.value(inside.trim(), place, false);
        };
        if filter.trim() != "shell" {
            return Err(
                "only `shell` can follow the |; for those very characters put ! after the {{"
                    .into(),
            );
        }
        let line = before.rsplit('\n').next().unwrap_or_default();
        // In a comment, the word that is added here would be lost.
        let words = shlex::split(&format!("{line}\u{1}")).filter(|_| !line.ends_with(['\\', '$']));
        if !words.is_some_and(|words| words.last().is_some_and(|word| word.ends_with('\u{1}'))) {
            return Err("|shell adds its own quotes, so it cannot be within others, in a comment, or after \\ or $".into());
        }
        let value = self.value(name.trim(), place, true)?.unwrap_or_default();
        Ok(Some(format!("'{}'", value.replace('\'', r"'\''"))))
    }

    /// `None` if a parameter in it has no value; but in a file or a script that is just left out.
    pub(super) fn text(
        &mut self,
        node: &Node,
        text: &str,
        place: Place,
    ) -> Result<Option<String>, Remark> {
        let (mut filled, mut done, mut last_quoted, mut is_whole) = (String::new(), 0, 0, true);
        for found in PLACEHOLDER.captures_iter(text) {
            let all = found.get(0).expect("a match has a whole");
            filled += &text[done..all.start()];
            done = all.end();
            if &found[1] == "!" {
                filled += &all.as_str().replacen('!', "", 1);
                continue;
            }
            let value = self.replacement(&found[2], &text[last_quoted..all.start()], place);
            let value = value.map_err(|cause| {
                let within = self.source.text[node.span()].find(all.as_str()).unwrap_or(0);
                self.source.remark(node.span().start + within, cause)
            })?;
            if found[2].contains('|') {
                last_quoted = done - 1;
            }
            is_whole &= value.is_some() || matches!(place, Place::File(_));
            self.bytes += value.as_ref().map_or(0, String::len);
            let is_small = self.bytes <= FILE_BYTES;
            require(self.source, node.span(), is_small, "the values make over 4 MiB of the jobs")?;
            filled.extend(value);
        }
        Ok(is_whole.then(|| filled + &text[done..]))
    }
}
