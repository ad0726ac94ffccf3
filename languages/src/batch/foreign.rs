//! The directives of batch systems whose scripts are not read.

use crate::document::Warnings;

/// Enough of LoadLeveler's to tell its lines from comments such as `# @param`.
const KEYWORDS: &str = "job_name job_type step_name class wall_clock_limit output error input \
    initialdir executable arguments environment node total_tasks tasks_per_node resources \
    requirements notification notify_user account_no dependency shell";

pub(super) fn system(line: &str) -> Option<&'static str> {
    let rest = line.trim().strip_prefix('#')?;
    let has_option = |mark: &str| {
        let option = rest.strip_prefix(mark).and_then(|rest| rest.trim_start().strip_prefix('-'));
        option.is_some_and(|option| option.starts_with(|c: char| c.is_ascii_alphabetic()))
    };
    let is_statement = |text: &str| match text.split_once('=') {
        Some((key, _)) => KEYWORDS.split(' ').any(|known| known.eq_ignore_ascii_case(key.trim())),
        None => text.trim().eq_ignore_ascii_case("queue"),
    };
    if has_option("$") {
        Some("Grid Engine's #$")
    } else if has_option("BSUB") {
        Some("LSF's #BSUB")
    } else {
        rest.trim_start().strip_prefix('@').is_some_and(is_statement).then_some("LoadLeveler's # @")
    }
}

/// At the first line of each system.
pub(super) fn warn(text: &str, warnings: &mut Warnings) {
    let mut seen = Vec::new();
    for (at, line) in super::lines(text) {
        let Some(system) = system(line).filter(|system| !seen.contains(system)) else { continue };
        seen.push(system);
        let what =
            "lines are not read; use xjob's flags, or --batch-flag for a cluster of that system";
        warnings.add(at + line.len() - line.trim_start().len(), format!("{system} {what}"));
    }
}
