//! Tells what in a job something may run as code. What is in doubt counts as code.

use std::collections::HashSet;

const SHELLS: &str = "sh ash bash rbash dash ksh mksh zsh";
/// They hand their arguments to a shell.
const JOINERS: &str = "ssh rsh watch parallel su runuser flock script";
/// Given a file and no option, they leave the other arguments to that.
const INTERPRETERS: &str = "csh tcsh fish python pypy perl ruby node nodejs php Rscript julia lua \
    luajit tclsh awk gawk mawk nawk";
/// Any of their arguments may be code or a program.
const OPAQUE: &str = "R octave matlab gnuplot expect pwsh deno sed make find sqlite psql mysql gdb \
    chroot docker podman singularity apptainer conda mamba micromamba uv";
/// They take options, numbers and variables, and then a command.
const RUNNERS: &str = "env timeout time nice ionice nohup setsid stdbuf sudo doas xargs busybox \
    taskset numactl chrt prlimit unshare strace valgrind mpirun mpiexec srun";
const EXTENSIONS: &str = "py pl pm rb js php R r jl lua tcl awk csh mk";

/// Who may run a text as code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reader {
    Nobody,
    Shell,
    Other,
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn program(word: &str) -> &str {
    last_part(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn reader(word: &str) -> Reader {
    match program(word) {
        name if is_among(SHELLS, name) || is_among(JOINERS, name) => Reader::Shell,
        name if is_among(INTERPRETERS, name) || is_among(OPAQUE, name) => Reader::Other,
        _ => Reader::Nobody,
    }
}

fn is_option(word: &str) -> bool {
    word.starts_with(['-', '+'])
}

/// Where the interpreter that is the first word has its script or code, if that is plain to see.
fn code(words: &[String]) -> Option<usize> {
    let letters = match program(&words[0]) {
        name if is_among(SHELLS, name) => "celouvx",
        "python" | "pypy" => "cmuBEIOsS",
        name if is_among(INTERPRETERS, name) => "",
        _ => return None,
    };
    let mut at = 1;
    while is_option(words.get(at)?) {
        let option = &words[at][1..];
        if option.is_empty() || !option.chars().all(|letter| letters.contains(letter)) {
            return None;
        }
        at += 1 + option.matches('o').count();
    }
    (!words[at].starts_with("{{")).then_some(at)
}

/// Where the program is, after any that only run it.
fn runs(words: &[String]) -> Option<usize> {
    let is_program = |at: usize| {
        let (before, word) = (&words[at - 1], &words[at]);
        (before == "--" || !is_option(before) || before.contains('='))
            && !word.starts_with(|c: char| c.is_ascii_digit() || "-+{".contains(c))
            && !word.contains('=')
    };
    let mut at = 0;
    while is_among(RUNNERS, program(words.get(at)?)) {
        at = (at + 1..words.len()).find(|&at| is_program(at))?;
    }
    Some(at)
}

pub(super) struct Command {
    /// Of each word.
    pub readers: Vec<Reader>,
    /// The word after which come only arguments.
    pub last_code: Option<usize>,
    interpreter: Reader,
}

impl Command {
    pub(super) fn of(words: &[String]) -> Self {
        let own = runs(words);
        // A program that is not known may run an interpreter too, but the rest are common words.
        let is_interpreter = |at: usize| match program(&words[at]) {
            name if is_among(SHELLS, name) || is_among(INTERPRETERS, name) || name == "ssh" => true,
            _ => own.is_none_or(|own| at <= own) && reader(&words[at]) != Reader::Nobody,
        };
        let first = (0..words.len()).find(|&at| is_interpreter(at));
        let interpreter = first.map_or(Reader::Nobody, |at| reader(&words[at]));
        let last_code = first.map_or(own, |at| Some(at + code(&words[at..])?));
        let reader = |at: usize| match first {
            _ if last_code.is_some_and(|last| at > last) => Reader::Nobody,
            Some(first) if at > first => interpreter,
            _ => Reader::Other,
        };
        Self { readers: (0..words.len()).map(reader).collect(), last_code, interpreter }
    }
}

/// Who runs a file, by its `#!` line or its name.
fn declared(name: &str, text: &str) -> Option<Reader> {
    if let Some(line) = text.trim_start().lines().next().and_then(|line| line.strip_prefix("#!")) {
        let is_shell = line.split_whitespace().any(|word| is_among(SHELLS, program(word)));
        return Some(if is_shell { Reader::Shell } else { Reader::Other });
    }
    match last_part(name).rsplit_once('.') {
        Some((_, extension)) if is_among(SHELLS, extension) => Some(Reader::Shell),
        Some((_, extension)) => is_among(EXTENSIONS, extension).then_some(Reader::Other),
        None => name.to_lowercase().ends_with("makefile").then_some(Reader::Other),
    }
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"._".contains(c)).filter(|word| !word.is_empty())
}

/// What a job runs, as far as its generated files go.
pub(super) struct Job {
    reader: Reader,
    mentioned: HashSet<String>,
    /// Each of its `lines` is code.
    pub runs_lines: bool,
}

impl Job {
    /// `files` has names and texts, and `texts` all that could name a file.
    pub(super) fn of(
        commands: &[Vec<String>],
        script: Option<&str>,
        files: &[(&str, &str)],
        texts: &[String],
    ) -> Self {
        let (mut reader, mut run) = (Reader::Nobody, HashSet::new());
        for words in commands {
            let command = Command::of(words);
            reader = reader.max(command.interpreter);
            let code = words.iter().zip(command.readers).filter(|(_, own)| *own != Reader::Nobody);
            run.extend(code.map(|(word, _)| last_part(word)));
        }
        let of_script = script.map(|text| declared("", text).unwrap_or(Reader::Shell));
        let of_files = files.iter().filter_map(|(name, text)| {
            declared(name, text).or(run.contains(last_part(name)).then_some(Reader::Shell))
        });
        Self {
            reader: of_files.chain(of_script).fold(reader, Reader::max),
            mentioned: texts.iter().flat_map(|text| tokens(text)).map(String::from).collect(),
            runs_lines: run.contains("{}"),
        }
    }

    pub(super) fn script(&self, text: &str) -> Reader {
        declared("", text).unwrap_or(self.reader.max(Reader::Shell))
    }

    pub(super) fn file(&self, name: &str, text: &str) -> Reader {
        let is_named = tokens(last_part(name)).all(|word| self.mentioned.contains(word));
        declared(name, text).unwrap_or(if is_named { self.reader } else { Reader::Nobody })
    }
}
