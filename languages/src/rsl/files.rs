//! A request's folder, its standard streams, and the files that it stages.

use super::expand::{HOME, Relation, SCRATCH, SUBMITTER};
use super::job::Relations;
use crate::batch::Slip;
use crate::document::quoted;
use crate::{Spec, Transfer};

const CACHE: &str = "x-gass-cache:";

pub(super) struct Files<'a, 'g> {
    given: &'g mut Relations<'a>,
    spec: &'g mut Spec,
    is_arc: bool,
    /// As the request has it.
    directory: Option<&'a str>,
}

fn is_remote(path: &str) -> bool {
    path.starts_with(SUBMITTER) || path.contains("://")
}

fn last_part(path: &str) -> &str {
    let path = path.split('?').next().unwrap_or_default();
    path.rsplit('/').next().unwrap_or_default()
}

/// With `~` for the home folder. No other variable can stay.
fn plain(relation: &Relation, path: &str) -> Result<String, Slip> {
    let path = path.strip_prefix(HOME).map_or_else(|| path.into(), |rest| format!("~{rest}"));
    let cause = "a predefined variable can stand only at the start of a path";
    if path.contains('\0') { Err((relation.at, cause.into())) } else { Ok(path) }
}

/// A URL, or a path of the submitter's. To GASS, one that starts with `/./` is relative.
fn remote(relation: &Relation, url: &str) -> Result<String, Slip> {
    let path = url.strip_prefix(SUBMITTER).map(|path| path.strip_prefix("/./").unwrap_or(path));
    plain(relation, path.unwrap_or(url))
}

impl<'a, 'g> Files<'a, 'g> {
    /// Gives the program as the command names it.
    pub(super) fn read(
        executable: &Relation,
        is_arc: bool,
        given: &'g mut Relations<'a>,
        spec: &'g mut Spec,
    ) -> Result<String, Slip> {
        let mut files = Self { given, spec, is_arc, directory: None };
        files.folder()?;
        files.transfers()?;
        files.streams()?;
        if executable.text()?.is_empty() {
            return Err(executable.expected("a program"));
        }
        let program = files.input(executable)?;
        let is_staged = files.is_staged_in(&program);
        let is_here =
            is_staged || (!program.contains(['/', '\0']) && files.spec.directory.is_some());
        Ok(if is_here { format!("./{program}") } else { program })
    }

    fn folder(&mut self) -> Result<(), Slip> {
        let scratch = self.given.take("scratchdir");
        if let Some(relation) =
            self.given.take("directory").filter(|relation| relation.texts() != [SCRATCH])
        {
            self.directory = Some(relation.text()?.trim_end_matches('/'));
            self.spec.directory = Some(plain(relation, relation.text()?)?);
        }
        if let Some(scratch) = scratch {
            self.spec.scratch = self.directory.is_none().then_some(true);
            let what = match self.directory {
                Some(_) => "there is no scratch folder beside `directory`, which stands for it",
                None => "the job runs in a scratch folder, but where the node keeps those",
            };
            self.given.warnings.add(scratch.at, what);
        }
        Ok(())
    }

    /// Relative, if it is in the job's folder.
    fn local<'p>(&self, path: &'p str) -> &'p str {
        let mut folders = [SCRATCH, "."].into_iter().chain(self.directory);
        folders.find_map(|folder| path.strip_prefix(folder)?.strip_prefix('/')).unwrap_or(path)
    }

    fn inside(&self, relation: &Relation, path: &str) -> Result<String, Slip> {
        let path = plain(relation, self.local(path))?;
        if path.is_empty()
            || path.starts_with(['/', '~'])
            || path.split('/').any(|part| part == "..")
        {
            let cause =
                format!("{} is not in the job's folder, so it cannot be staged", quoted(&path));
            return Err((relation.at, cause));
        }
        Ok(path)
    }

    fn is_staged_in(&self, path: &str) -> bool {
        self.spec.stage_in.iter().flatten().any(|file| file.to.as_deref() == Some(path))
    }

    fn stage_in(&mut self, relation: &Relation, from: &str, to: &str) -> Result<(), Slip> {
        let (from, to) = (remote(relation, from)?, Some(self.inside(relation, to)?));
        self.spec.stage_in.get_or_insert_default().push(Transfer { from, to, if_exists: None });
        Ok(())
    }

    /// An empty `to` is the same name in the submitter's folder.
    fn stage_out(&mut self, relation: &Relation, from: &str, to: &str) -> Result<(), Slip> {
        if from.starts_with(CACHE) || to.starts_with(CACHE) {
            self.given
                .warnings
                .add(relation.at, "there is no GASS cache, so what goes through it is left out");
            return Ok(());
        }
        let (from, mut to) = (self.inside(relation, from)?, remote(relation, to)?);
        if ["", "/dev/stdout", "/dev/stderr"].contains(&&*to) {
            if !to.is_empty() {
                let what = format!("{} comes back as a file, not on the terminal", quoted(&from));
                self.given.warnings.add(relation.at, what);
            }
            to.clone_from(&from);
        }
        let transfer = Transfer { from, to: Some(to), if_exists: None };
        self.spec.stage_out.get_or_insert_default().push(transfer);
        Ok(())
    }

    fn transfers(&mut self) -> Result<(), Slip> {
        for relation in
            [self.given.all("filestagein"), self.given.all("filestageinshared")].concat()
        {
            for [from, to] in relation.pairs("(url file)")? {
                self.stage_in(relation, from, to)?;
            }
        }
        for relation in self.given.all("filestageout") {
            for [from, to] in relation.pairs("(file url)")? {
                self.stage_out(relation, from, to)?;
            }
        }
        for relation in [self.given.all("inputfiles"), self.given.all("outputfiles")].concat() {
            for row in relation.rows("(file url) or (file \"\")")? {
                let (file, url) = (row[0], row[1]);
                if row.len() > 2 {
                    self.given.warnings.add(relation.at, "a URL's options are not honoured");
                }
                match (&*relation.name, file) {
                    ("inputfiles", _) => {
                        self.stage_in(relation, if url.is_empty() { file } else { url }, file)?
                    }
                    (_, "/") => {
                        let all = Transfer {
                            from: "*".into(),
                            to: Some(remote(relation, url)? + "/").filter(|to| to != "/"),
                            if_exists: None,
                        };
                        self.spec.stage_out.get_or_insert_default().push(all);
                    }
                    _ => self.stage_out(relation, file.trim_end_matches('/'), url)?,
                }
            }
        }
        Ok(())
    }

    /// A URL is fetched, and ARC uploads a relative path by itself.
    fn input(&mut self, relation: &Relation) -> Result<String, Slip> {
        let path = relation.text()?;
        let name = if is_remote(path) { last_part(path) } else { self.local(path) };
        let is_uploaded =
            self.is_arc && !name.starts_with(['/', '$', '\0']) && !self.is_staged_in(name);
        if is_remote(path) || is_uploaded {
            self.stage_in(relation, path, name)?;
        }
        Ok(if self.is_staged_in(name) { name.into() } else { path.replace(SCRATCH, ".") })
    }

    fn streams(&mut self) -> Result<(), Slip> {
        if let Some(relation) = self.given.take("stdin") {
            self.spec.stdin = Some(plain(relation, &self.input(relation)?)?.replace('{', "{{"));
        }
        self.spec.stdout = self.output("stdout")?;
        self.spec.stderr = self.output("stderr")?;
        if let Some(relation) = self.given.take("join")
            && relation.is_yes()?
        {
            if self.spec.stderr.is_some() && self.spec.stderr != self.spec.stdout {
                return Err((
                    relation.at,
                    "join and a stderr of its own exclude each other".into(),
                ));
            }
            self.spec.stderr.clone_from(&self.spec.stdout);
        }
        Ok(())
    }

    /// It is written to its first local destination, and staged out to the remote ones.
    fn output(&mut self, stream: &str) -> Result<Option<String>, Slip> {
        let Some(relation) = self.given.take(stream) else { return Ok(None) };
        let (urls, files): (Vec<_>, Vec<_>) = relation
            .texts()
            .into_iter()
            .filter(|path| !path.is_empty())
            .partition(|path| is_remote(path));
        if files.len() > 1 {
            self.given.warnings.add(relation.at, "of its local files, only the first is written");
        }
        let is_terminal = |url: &&str| {
            url.strip_prefix(SUBMITTER).is_some_and(|path| path.starts_with("/dev/std"))
        };
        let file = match files.first() {
            Some(file) => self.local(file),
            None if urls.iter().all(is_terminal) => return Ok(None),
            None => stream,
        };
        urls.into_iter().try_for_each(|url| self.stage_out(relation, file, url))?;
        Ok(Some(plain(relation, file)?.replace('{', "{{")))
    }
}
