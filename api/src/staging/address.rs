//! What the text of a `from` or a `to` means.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use xjob_schemas::{Passage, Staging};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Schemes that grid users write with no slash.
const NAMES: [&str; 7] = ["gsiftp", "guid", "lfn", "mailto", "rns", "srm", "urn"];

pub(super) enum Address<'a> {
    Path(&'a str),
    Upload(&'a str),
    /// What follows `job:`.
    Job(&'a str),
    Url(Url<'a>),
}

impl<'a> Address<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        let is_scheme = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphabetic())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        match text.split_once(':') {
            Some(("upload", id)) => Self::Upload(id),
            Some(("job", rest)) => Self::Job(rest),
            Some((scheme, rest))
                if is_scheme(scheme) && rest.starts_with('/')
                    || NAMES.contains(&&*scheme.to_ascii_lowercase()) =>
            {
                Self::Url(Url::new(scheme, rest))
            }
            _ => Self::Path(text),
        }
    }
}

/// For `job:NAME/PATH`: the name, and the path, which may be empty.
pub(crate) fn earlier_job(from: &str) -> Option<(&str, &str)> {
    let Address::Job(rest) = Address::of(from) else { return None };
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

/// For a message: short, and with no password or query.
pub(super) fn shown(text: &str) -> String {
    let text = match Address::of(text) {
        Address::Url(url) => url.to_string(),
        _ => text.into(),
    };
    format!("{:?}", &text[..text.floor_char_boundary(200)])
}

pub(super) struct Url<'a> {
    /// In lower case.
    pub scheme: String,
    /// Empty if it has no authority.
    slashes: &'a str,
    authority: &'a str,
    path: &'a str,
    /// With its `?`.
    query: &'a str,
    pub fragment: Option<&'a str>,
    /// An `@` after the host may be the end of a password that was not escaped.
    is_unclear: bool,
}

impl<'a> Url<'a> {
    fn new(scheme: &str, whole: &'a str) -> Self {
        let (rest, fragment) = whole.split_once('#').map_or((whole, None), |(a, b)| (a, Some(b)));
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let slashes = if rest.starts_with("//") { "//" } else { "" };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        let is_unclear = authority.contains(':') && !authority.contains('@') && whole.contains('@');
        Self {
            scheme: scheme.to_ascii_lowercase(),
            slashes,
            authority,
            path,
            query,
            fragment,
            is_unclear,
        }
    }

    pub(super) fn host(&self) -> &str {
        self.authority.rsplit('@').next().unwrap_or_default()
    }

    pub(super) fn is_http(&self) -> bool {
        self.scheme == "http" || self.scheme == "https"
    }

    pub(super) fn sha256(&self) -> Option<String> {
        Some(self.fragment?.strip_prefix("sha256=")?.to_ascii_lowercase())
    }

    /// As it is written.
    pub(super) fn path(&self) -> &str {
        self.path
    }

    /// Of a `file:` URL.
    pub(super) fn local_path(&self) -> Result<String> {
        ensure!(
            ["", "localhost"].contains(&self.authority),
            "a file URL is a path on the node, such as file:///data/x, and has no host"
        );
        let path = percent_decode_str(self.path).decode_utf8().context("its path is not UTF-8")?;
        ensure!(!path.is_empty() && !path.contains('\0'), "it has no path");
        Ok(path.into_owned() + self.query)
    }

    /// Its last part, if a file can be called that.
    pub(super) fn name(&self) -> Option<String> {
        let last = self.path.trim_end_matches('/').rsplit('/').next()?;
        let name = percent_decode_str(last).decode_utf8().ok()?;
        (!["", ".", ".."].contains(&&*name) && !name.contains(['/', '\0'])).then(|| name.into())
    }

    /// With its secrets, and these further parts.
    pub(super) fn below(&self, parts: &Path) -> String {
        let mut path = self.path.to_owned();
        for part in parts {
            path += if path.ends_with('/') { "" } else { "/" };
            path.extend(percent_encode(part.as_encoded_bytes(), RESERVED));
        }
        format!("{}:{}{}{path}{}", self.scheme, self.slashes, self.authority, self.query)
    }
}

impl std::fmt::Display for Url<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.is_unclear {
            true => write!(f, "{}://…", self.scheme),
            false => write!(f, "{}:{}{}{}", self.scheme, self.slashes, self.host(), self.path),
        }
    }
}

/// With no `..` and no root.
pub(super) fn stays_inside(path: impl AsRef<Path>) -> bool {
    path.as_ref().components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// `None` for `.` and `folder/.`, which stand for what is in the folder.
pub(super) fn last_part(from: &str) -> Option<&OsStr> {
    Path::new(from).file_name().filter(|_| !from.trim_end_matches('/').ends_with("/."))
}

pub(super) fn in_home(path: &str) -> PathBuf {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => path.into(),
    }
}

/// The values of the placeholders.
#[derive(Clone, Default)]
pub(super) struct Place {
    pub job: String,
    pub name: String,
    pub user: String,
    pub node: String,
    pub task: Option<u32>,
    pub rank: u32,
}

impl Place {
    pub(super) fn of(staging: &Staging) -> Self {
        Self { name: staging.name.clone(), user: staging.user.clone(), ..Self::default() }
    }

    /// No value adds a part to a path, or takes one away.
    pub(super) fn fill(&self, text: &str) -> String {
        let is_url = matches!(Address::of(text), Address::Url(_));
        replace(text, |word| {
            let value = match word {
                "job" => self.job.clone(),
                "name" => self.name.clone(),
                "user" => self.user.clone(),
                "node" => self.node.clone(),
                "task" => self.task.unwrap_or(0).to_string(),
                "rank" => self.rank.to_string(),
                _ => return None,
            };
            let is_dots = value.bytes().all(|byte| byte == b'.');
            let value = value.replace(if is_dots { ['.', '.'] } else { ['/', ':'] }, "_");
            Some(if is_url { percent_encode(value.as_bytes(), RESERVED).collect() } else { value })
        })
    }

    pub(super) fn passage(&self, passage: &Passage) -> Passage {
        let to = passage.to.as_deref().map(|to| self.fill(to));
        Passage { from: self.fill(&passage.from), to, ..passage.clone() }
    }
}

fn replace(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('{') {
        let known = after.split_once('}').and_then(|(word, after)| Some((value(word)?, after)));
        let (value, after) =
            known.unwrap_or_else(|| ("{".into(), after.strip_prefix('{').unwrap_or(after)));
        filled.extend([before, &value]);
        rest = after;
    }
    filled + rest
}

pub(super) fn mentions(text: &str, words: &[&str]) -> bool {
    let mut found = false;
    replace(text, |word| {
        found |= words.contains(&word);
        None
    });
    found
}

/// Whether it is another for each unit.
pub(super) fn is_own(text: &str) -> bool {
    mentions(text, &["task", "rank"])
}

pub(super) fn is_own_passage(passage: &Passage) -> bool {
    is_own(&passage.from) || passage.to.as_deref().is_some_and(is_own)
}
