//! Tells `srun`'s own options from its command.
//!
//! Those that change what the command means or where it runs (`--multi-prog`, `--bcast`, `--container`, `--pty`,
//! `--uid`) are in no list, and nor are a plugin's.

use std::ffi::OsString;

/// Each takes a value, which may be the next word.
const LONG_VALUED: &str = "accel-bind account acctg-freq bb bbf begin chdir cluster-constraint comment \
    constraint core-spec cores-per-socket cpu-bind cpu_bind cpu-freq cpus-per-gpu cpus-per-task deadline \
    delay-boot dependency distribution epilog error exclude export extra-node-info gpu-bind gpu-freq gpus \
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group hint input job-name licenses \
    mail-type mail-user mcs-label mem mem-bind mem_bind mem-per-cpu mem-per-gpu mincpus mpi msg-timeout network \
    nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode \
    output partition power prefer priority profile prolog qos relative reservation signal slurmd-debug \
    sockets-per-node switches task-epilog task-prolog tasks-per-node thread-spec threads threads-per-core time \
    time-min tmp tres-bind tres-per-task wait wckey";
/// Each has no value, or one after `=`.
const LONG_PLAIN: &str = "contiguous disable-status exact exclusive external-launcher hold immediate \
    kill-on-bad-exit label nice no-kill overcommit overlap oversubscribe preserve-env propagate quiet \
    quit-on-interrupt resv-ports spread-job unbuffered use-min-nodes verbose x11";
const SHORT_VALUED: &str = "ABCDFGJLNSTWbcdeimnopqrtwx";
/// The rest of the word, if any, is the value.
const SHORT_OPTIONAL: &str = "IKk";
const SHORT_PLAIN: &str = "EHOQXlsuv";

/// How many words the option takes up.
fn length(option: &str) -> Option<usize> {
    if let Some(long) = option.strip_prefix("--") {
        let (name, has_value) =
            long.split_once('=').map_or((long, false), |(name, _)| (name, true));
        let is_in = |list: &str| list.split(' ').any(|known| known == name);
        return match is_in(LONG_VALUED) {
            true => Some(if has_value { 1 } else { 2 }),
            false => is_in(LONG_PLAIN).then_some(1),
        };
    }
    let mut rest = option[1..].trim_start_matches(|letter| SHORT_PLAIN.contains(letter)).chars();
    match rest.next() {
        Some(letter) if SHORT_VALUED.contains(letter) => {
            Some(if rest.next().is_some() { 1 } else { 2 })
        }
        letter => letter.is_none_or(|letter| SHORT_OPTIONAL.contains(letter)).then_some(1),
    }
}

/// The index of the command's first word. None if there is any doubt, or more than one command.
pub(super) fn command_at(words: &[OsString]) -> Option<usize> {
    let mut at = 0;
    loop {
        match &*words.get(at)?.to_string_lossy() {
            "--" => break at += 1,
            option if option.len() > 1 && option.starts_with('-') => at += length(option)?,
            _ => break,
        }
    }
    (at < words.len() && words.iter().all(|word| word != ":")).then_some(at)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_is_found_or_left_alone() {
        for (line, command) in [
            ("app -n 2", Some("app")),
            ("-n 2 -N2 -lc 4 -vv --cpu-bind cores --mpi=pmi2 app", Some("app")),
            ("-K --exclusive --kill-on-bad-exit=1 -K0 app x", Some("app")),
            ("-J --pty -- -app", Some("-app")),
            ("--multi-prog list", None),
            ("--container-image=x app", None),
            ("--ntas 2 app", None),
            ("-n1 one : -n1 two", None),
            ("-h app", None),
            ("-n 2", None),
            ("--", None),
        ] {
            let words: Vec<_> = line.split(' ').map(Into::into).collect();
            let found = super::command_at(&words).and_then(|at| words[at].to_str());
            assert_eq!(found, command, "{line}");
        }
    }
}
