//! Tells which words of a command something will run as code.

use std::ops::Range;

const INTERPRETERS: [&str; 19] = [
    "sh", "ash", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish", "python", "perl", "ruby",
    "node", "Rscript", "julia", "lua", "awk", "gawk", "mawk",
];
/// They join their arguments, and hand them to a shell.
const JOINERS: [&str; 3] = ["ssh", "watch", "parallel"];

fn program(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// From the first interpreter in it to that one's script or code. What follows are only arguments.
pub(super) fn interpreted(words: &[String]) -> Range<usize> {
    let runs_code = |name| INTERPRETERS.contains(&name) || JOINERS.contains(&name);
    let Some(first) = words.iter().position(|word| runs_code(program(word))) else { return 0..0 };
    if JOINERS.contains(&program(&words[first])) {
        return first..words.len();
    }
    let is_option = |word: &String| word.starts_with(['-', '+']);
    let takes_value = |word: &String| {
        is_option(word)
            && (word.ends_with(['o', 'O']) || ["-v", "-F", "-W", "-X"].contains(&word.as_str()))
    };
    let code =
        (first + 1..words.len()).find(|&at| !is_option(&words[at]) && !takes_value(&words[at - 1]));
    first..code.map_or(words.len(), |at| at + 1)
}

/// Whether a generated file is a script. `run` has the words of the job's commands that are code.
pub(super) fn is_script(name: &str, text: &str, run: &[String]) -> bool {
    let name = name.trim_start_matches("./");
    text.starts_with("#!")
        || [".sh", ".bash", ".py", ".pl"].iter().any(|extension| name.ends_with(extension))
        || run.iter().any(|word| word.trim_start_matches("./") == name)
}
