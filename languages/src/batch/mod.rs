//! Scripts with `#SBATCH` or `#PBS` lines. docs/grid-languages.md lists what is honoured.

mod foreign;
mod options;
mod pbs;
mod shape;
mod slurm;

use xjob_schemas::Dialect;

use crate::document::{Warnings, clean};
use crate::{Document, Remark, Source, Spec};
use options::{Flag, Line};
pub(crate) use options::{Slip, count, hint};
pub(crate) use shape::{Per, Shape};

/// What the directives have said so far.
struct Draft {
    dialect: Dialect,
    spec: Spec,
    shape: Shape,
    gpu_model: Option<String>,
    warnings: Warnings,
}

impl Draft {
    /// For what only the batch system itself can do. `whole` is the flag as one word.
    fn pass_on(&mut self, whose: Dialect, at: usize, name: &str, whole: String) {
        if whose != self.dialect {
            return self.warnings.add(at, format!("{name} is ignored, as this is a Slurm script"));
        }
        let system = if whose == Dialect::Slurm { "Slurm" } else { "PBS" };
        self.warnings
            .add(at, format!("{name} is honoured only on a {system} cluster, which gets it"));
        self.spec.batch_flags.get_or_insert_default().push(whole);
    }

    fn requeue(&mut self, flag: &Flag, may: bool) {
        self.spec.retries = Some(may.into());
        if may {
            self.warn(flag, "gives one retry, which a job that fails by itself gets too");
        }
    }

    fn warn(&mut self, flag: &Flag, what: &str) {
        self.warnings.add(flag.at, format!("{} {what}", flag.name));
    }

    /// Such as `afterok:1:2,afterany:3`.
    fn depend(&mut self, flag: &Flag, list: &str) -> Result<(), Slip> {
        if list.contains('?') {
            self.warn(flag, "waits for all the jobs that it names, not for any one of them");
        }
        for item in list.split([',', '?']) {
            let (kind, jobs) = item.split_once(':').unwrap_or(match item {
                _ if item.starts_with(|c: char| c.is_ascii_digit()) => ("afterany", item),
                _ => (item, ""),
            });
            let kind = kind.to_ascii_lowercase();
            if ["after", "afterstartarray", "aftercorr", "afterburstbuffer"].contains(&&*kind) {
                self.warn(flag, &format!("with {kind} waits until the whole job has ended"));
            }
            let names = match kind.trim_end_matches("array") {
                "afterok" | "aftercorr" => &mut self.spec.after,
                "afternotok" => &mut self.spec.after_failure,
                "afterany" | "after" | "afterstart" | "afterburstbuffer" => {
                    &mut self.spec.after_any
                }
                "singleton" | "runone" | "on" | "before" | "beforeok" | "beforenotok"
                | "beforeany" | "syncwith" | "synccount" => {
                    self.warn(flag, &format!("with {kind} is not honoured"));
                    continue;
                }
                _ => return Err(flag.expected("afterok:JOB, afternotok:JOB or afterany:JOB")),
            };
            for job in jobs.split(':') {
                match job.split(['+', '[']).next().unwrap_or_default() {
                    "" => return Err(flag.expected(&format!("a job after {kind}:"))),
                    job => names.get_or_insert_default().push(job.into()),
                }
            }
        }
        Ok(())
    }

    /// A name with no value is the submitter's, which the job has anyway.
    fn export(&mut self, flag: &Flag) -> Result<(), Slip> {
        for item in options::items(&flag.value) {
            match item.split_once('=') {
                Some(("", _)) => return Err(flag.expected("NAME=VALUE")),
                Some((name, value)) => {
                    self.spec
                        .env
                        .get_or_insert_default()
                        .insert(name.into(), value.replace(options::KEPT_COMMA, ","));
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// With the offset of each.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split('\n').scan(0, |next, line| {
        let at = std::mem::replace(next, *next + line.len() + 1);
        Some((at, line))
    })
}

/// As `lines`, but for `qsub` a directive that ends in a backslash has the next line too.
fn statements(text: &str, dialect: Dialect) -> impl Iterator<Item = (usize, &str)> {
    let (mut lines, mut has_begun) = (lines(text).peekable(), false);
    std::iter::from_fn(move || {
        let (at, mut line) = lines.next()?;
        has_begun |= is_command(line);
        let may_go_on = dialect == Dialect::Pbs
            && !has_begun
            && directive(at, line).is_some_and(|line| line.dialect == Dialect::Pbs);
        while may_go_on
            && line.trim_end().ends_with('\\')
            && let Some((start, next)) = lines.next_if(|(_, next)| directive(0, next).is_none())
        {
            line = &text[at..start + next.len()];
            if next.trim().is_empty() {
                break;
            }
        }
        Some((at, line))
    })
}

/// With each directive on one line, or the shell would run the rest of it.
fn joined(text: &str, dialect: Dialect) -> String {
    let one_line = |(_, statement): (usize, &str)| {
        let part = |part| match str::strip_suffix(part, '\n') {
            Some(line) => line.trim_end().strip_suffix('\\').unwrap_or(line),
            None => part,
        };
        statement.split_inclusive('\n').map(part).collect::<String>()
    };
    statements(text, dialect).map(one_line).collect::<Vec<_>>().join("\n")
}

fn is_command(line: &str) -> bool {
    !matches!(line.trim().as_bytes(), [] | [b'#', ..] | [b':'])
}

fn directive(at: usize, line: &str) -> Option<Line<'_>> {
    let text = line.trim_start();
    [("#SBATCH", Dialect::Slurm), ("#PBS", Dialect::Pbs)].into_iter().find_map(|(mark, dialect)| {
        let (written, rest) = text.split_at_checked(mark.len())?;
        let (is_capital, is_indented) = (written == mark, text.len() < line.len());
        let start = at + line.len() - text.len();
        let found = Line { dialect, start, at: start + mark.len(), rest, is_capital, is_indented };
        let is_one = match is_capital {
            true => !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'),
            // Such as `#sbatch --hold job.sh` only tells people how to submit it.
            false => {
                written.eq_ignore_ascii_case(mark) && found.flags().is_ok_and(|f| !f.is_empty())
            }
        };
        is_one.then_some(found)
    })
}

pub(crate) fn recognises(text: &str) -> bool {
    let is_script = text.trim_start().starts_with("#!");
    let mut candidates = lines(text).take_while(|(_, line)| is_script || !is_command(line));
    candidates.any(|(at, line)| directive(at, line).is_some() || foreign::system(line).is_some())
}

pub(crate) fn read(source: &Source) -> Result<Document, Remark> {
    let has = |dialect| {
        lines(source.text)
            .filter_map(|(at, line)| directive(at, line))
            .any(|l| l.dialect == dialect)
    };
    match [Dialect::Slurm, Dialect::Pbs].into_iter().find(|&dialect| has(dialect)) {
        Some(dialect) => read_as(source, dialect),
        None => Ok(plain(source.name, source.text)),
    }
}

/// One with a `#!` line and no directives, which is run as it now is.
pub fn plain_script(name: &str, bytes: &[u8]) -> Option<Document> {
    clean(bytes).ok().filter(|text| text.starts_with("#!")).map(|text| plain(name, &text))
}

fn plain(name: &str, text: &str) -> Document {
    let mut warnings = Warnings::default();
    foreign::warn(text, &mut warnings);
    let spec = Spec {
        name: (!name.is_empty()).then(|| name.into()),
        command: command(text, "/bin/sh"),
        script: Some(text.into()),
        ..Spec::default()
    };
    Document::of(vec![spec], warnings.remarks(&Source { name, text, include: &|_| Ok(Vec::new()) }))
}

pub(crate) fn read_as(source: &Source, dialect: Dialect) -> Result<Document, Remark> {
    let (spec, warnings) = job(source, dialect).map_err(|(at, cause)| source.remark(at, cause))?;
    Ok(Document::of(vec![spec], warnings.remarks(source)))
}

/// Those of Slurm, and those of PBS.
fn flags(text: &str, draft: &mut Draft) -> Result<[Vec<Flag>; 2], Slip> {
    let (mut flags, mut has_begun) = ([Vec::new(), Vec::new()], false);
    for (at, line) in statements(text, draft.dialect) {
        has_begun |= is_command(line);
        let Some(line) = directive(at, line) else { continue };
        let ignored = match line.dialect {
            _ if has_begun => "it comes after the first command",
            Dialect::Slurm if draft.dialect == Dialect::Pbs => "the script is read as one for PBS",
            Dialect::Slurm if line.is_indented => "it does not start in column 1",
            dialect => {
                if !line.is_capital {
                    let what =
                        "this is read as a directive, though the batch system needs capitals";
                    draft.warnings.add(line.start, what);
                }
                let flags = &mut flags[usize::from(dialect == Dialect::Pbs)];
                flags.extend(line.flags()?);
                options::check_number(flags)?;
                continue;
            }
        };
        draft.warnings.add(line.start, format!("this directive is ignored, as {ignored}"));
    }
    Ok(flags)
}

fn job(source: &Source, dialect: Dialect) -> Result<(Spec, Warnings), Slip> {
    let script = Some(joined(source.text, dialect));
    let spec = Spec { dialect: Some(dialect), script, ..Spec::default() };
    let mut draft = Draft {
        dialect,
        spec,
        shape: Shape::default(),
        gpu_model: None,
        warnings: Warnings::default(),
    };
    let [of_slurm, mut of_pbs] = flags(source.text, &mut draft)?;
    if of_slurm.iter().any(|flag| flag.name == "--ignore-pbs") {
        of_pbs.clear();
    }
    let shell = pbs::read(&of_pbs, source.text, &mut draft)?;
    if dialect == Dialect::Slurm {
        slurm::read(&of_slurm, &mut draft)?;
    }
    let Draft { mut spec, shape, gpu_model, mut warnings, .. } = draft;
    let gpus = shape.gpus;
    let merged = shape.apply(&mut spec, &mut |at, what| warnings.add(at, what))?;
    if dialect == Dialect::Slurm {
        slurm::refine(&mut spec, merged, gpus, gpu_model);
    }
    spec.command = command(source.text, &shell);
    foreign::warn(source.text, &mut warnings);
    spec.name = spec.name.or_else(|| (!source.name.is_empty()).then(|| source.name.into()));
    for (program, system) in [("srun", "Slurm"), ("pbsdsh", "PBS")] {
        if let Some(at) = call(source.text, program) {
            warnings.add(
                at,
                format!("the script calls {program}, which works only on a {system} cluster"),
            );
        }
    }
    Ok((spec, warnings))
}

/// That runs a script. As the kernel reads `#!`, all that follows the program is one argument.
pub(crate) fn command(text: &str, shell: &str) -> Vec<String> {
    let line = text.trim_start().lines().next().and_then(|line| line.strip_prefix("#!"));
    let words = match line.map(str::trim).filter(|line| !line.is_empty()) {
        Some(line) => line.splitn(2, char::is_whitespace).map(str::trim).collect(),
        None => vec![shell],
    };
    words.into_iter().chain(["{script}"]).map(String::from).collect()
}

fn call(text: &str, program: &str) -> Option<usize> {
    let is_edge = |c: char| !c.is_alphanumeric() && !"_-.".contains(c);
    lines(text).filter(|(_, line)| is_command(line)).find_map(|(at, line)| {
        let stands_alone = |&start: &usize| {
            let around =
                [line[..start].chars().next_back(), line[start + program.len()..].chars().next()];
            around.into_iter().flatten().all(is_edge)
        };
        line.match_indices(program)
            .map(|(start, _)| start)
            .find(stands_alone)
            .map(|start| at + start)
    })
}
