//! Text with `{{name}}` in it. A word, a group of words or a line is left out if one of its values is missing.

use std::collections::BTreeMap;

use serde::Deserialize;

/// A value is a list of words, most often of one. An empty one is missing.
pub(crate) type Values = BTreeMap<&'static str, Vec<String>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Text(String);

impl TryFrom<String> for Text {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let closed = |rest: &str| rest.lines().next().is_some_and(|line| line.contains("}}"));
        match text.split("{{").skip(1).all(closed) {
            true => Ok(Self(text)),
            false => Err("a `{{` has no `}}` on its line".into()),
        }
    }
}

/// Each name, with the text that follows it.
fn slots(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("{{").skip(1).filter_map(|rest| rest.split_once("}}"))
}

/// In `{{:mem=|memory_mb|mb}}`, only these three go missing with the value.
fn parts(slot: &str) -> (&str, &str, &str) {
    match slot.split('|').collect::<Vec<_>>()[..] {
        [before, name, after] => (before, name, after),
        _ => ("", slot, ""),
    }
}

fn fill(
    text: &str,
    values: &Values,
    write: impl Fn(&str, &[String]) -> Result<String, String>,
) -> Result<Option<String>, String> {
    let is_missing = |name| values.get(name).is_none_or(Vec::is_empty);
    if slots(text).any(|(slot, _)| !slot.contains('|') && is_missing(slot)) {
        return Ok(None);
    }
    let mut filled = text.split("{{").next().unwrap_or_default().to_owned();
    for (slot, following) in slots(text) {
        let (before, name, after) = parts(slot);
        if !is_missing(name) {
            filled.extend([before, &write(name, &values[name])?, after]);
        }
        filled += following;
    }
    Ok(Some(filled))
}

pub(crate) fn quoted(words: &[String]) -> Result<String, String> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(|_| "an argument has a NUL".into())
}

/// No two systems read escapes in directives alike, so what would need one is refused.
fn unescaped<'a>(name: &str, word: &'a str) -> Result<&'a str, String> {
    match word.chars().find(|&c| c.is_control() || "\"'\\$`#".contains(c)) {
        Some(c) => Err(format!("{name} cannot have {c:?} in a directive: {word:?}")),
        None => Ok(word),
    }
}

fn in_directive(name: &str, words: &[String]) -> Result<String, String> {
    let word = |word: &String| match unescaped(name, word)? {
        word if word.contains(' ') => Ok(format!("\"{word}\"")),
        word => Ok(word.to_owned()),
    };
    Ok(words.iter().map(word).collect::<Result<Vec<_>, String>>()?.join(" "))
}

impl Text {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        slots(&self.0).map(|(slot, _)| parts(slot).1)
    }

    /// Values are quoted for the shell, or on a line that begins with `#` for the batch system.
    pub(crate) fn script(&self, values: &Values) -> Result<String, String> {
        let mut script = String::new();
        for line in self.0.lines() {
            let filled = match line.starts_with('#') {
                true => fill(line, values, in_directive)?,
                false => fill(line, values, |_, words| quoted(words))?,
            };
            script.extend(filled.map(|line| line + "\n"));
        }
        Ok(script)
    }

    /// Values are as they are, and the line with `{{flags}}` comes once for each.
    pub(crate) fn description(&self, values: &Values) -> Result<String, String> {
        let mut description = String::new();
        for line in self.0.lines() {
            let times = if line.contains("{{flags}}") {
                values.get("flags").map_or(0, Vec::len)
            } else {
                1
            };
            for time in 0..times {
                let word = |name: &str, words: &[String]| {
                    unescaped(name, &words[if name == "flags" { time } else { 0 }]).map(Into::into)
                };
                description.extend(fill(line, values, word)?.map(|line| line + "\n"));
            }
        }
        Ok(description)
    }

    /// A list that is the whole word gives an argument for each item. Within a word, commas join them.
    fn words(&self, values: &Values) -> Option<Vec<String>> {
        let whole = self.0.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        match whole.and_then(|name| values.get(name)) {
            Some(words) => Some(words.clone()).filter(|words| !words.is_empty()),
            None => Some(vec![fill(&self.0, values, |_, words| Ok(words.join(","))).ok()??]),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a word or a list of words, in which each `{{` is closed")]
enum Group {
    One(Text),
    Several(Vec<Text>),
}

impl Group {
    fn texts(&self) -> &[Text] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<Group>")]
pub(crate) struct Command(Vec<Group>);

impl TryFrom<Vec<Group>> for Command {
    type Error = &'static str;

    fn try_from(groups: Vec<Group>) -> Result<Self, Self::Error> {
        match groups.first() {
            Some(Group::One(program)) if program.names().next().is_none() => Ok(Self(groups)),
            _ => Err("a command begins with the name of a program"),
        }
    }
}

impl Command {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(Group::texts).flat_map(Text::names)
    }

    pub(crate) fn words(&self, values: &Values) -> Vec<String> {
        let words = |group: &Group| -> Option<Vec<_>> {
            group.texts().iter().map(|text| text.words(values)).collect()
        };
        self.0.iter().filter_map(words).flatten().flatten().collect()
    }
}
