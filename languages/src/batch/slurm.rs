//! The options of `sbatch`.

use xjob_expr::quantity;
use xjob_schemas::Dialect;

use super::options::{Flag, Takes, items};
use super::{Draft, Per, Slip, count, hint};
use crate::Spec;
use crate::document::quoted;

/// Each has any letter after a comma, and ends in `=` if it takes a value or `?` if it may.
const OPTIONS: &str = "--account,A= --acctg-freq= --array,a= --batch= --bb= --bbf= --begin,b= \
    --chdir,D= --cluster= --cluster-constraint= --clusters,M= --comment= --constraint,C= --container= \
    --contiguous --core-spec,S= --cores-per-socket= --cpu-freq= --cpus-per-gpu= --cpus-per-task,c= \
    --deadline= --delay-boot= --dependency,d= --distribution,m= --error,e= --exclude,x= \
    --exclusive? --export= --export-file= --extra= --extra-node-info,B= --get-user-env? --gid= --gpu-bind= \
    --gpu-freq= --gpus,G= --gpus-per-node= --gpus-per-socket= --gpus-per-task= --gres= \
    --gres-flags= --help,h --hint= --hold,H --ignore-pbs --input,i= --job-name,J= \
    --kill-on-invalid-dep= --licenses,L= --mail-type= --mail-user= --mcs-label= --mem= --mem-bind= \
    --mem-per-cpu= --mem-per-gpu= --mincpus= --network= --nice? --no-kill,k? --no-requeue \
    --nodefile,F= --nodelist,w= --nodes,N= --ntasks,n= --ntasks-per-core= --ntasks-per-gpu= \
    --ntasks-per-node= --ntasks-per-socket= --open-mode= --output,o= --overcommit,O \
    --oversubscribe,s --parsable --partition,p= --power= --prefer= --priority= --profile= \
    --propagate? --qos,q= --quiet,Q --reboot --requeue? --reservation= --signal= \
    --sockets-per-node= --spread-job --switches= --tasks-per-node= --test-only --thread-spec= \
    --threads-per-core= --time,t= --time-min= --tmp= --uid= --usage --use-min-nodes --verbose,v \
    --version,V --wait,W --wait-all-nodes= --wckey= --workdir= --wrap=";

const ONE_MODEL: &str = "GPUs of one model";

struct Known {
    name: &'static str,
    letter: Option<char>,
    takes: Takes,
}

static KNOWN: std::sync::LazyLock<Vec<Known>> = std::sync::LazyLock::new(|| {
    let known = OPTIONS.split(' ').map(|option| {
        let takes = match option.as_bytes() {
            [.., b'='] => Takes::Value,
            [.., b'?'] => Takes::Optional,
            _ => Takes::Nothing,
        };
        let option = option.trim_end_matches(['=', '?']);
        let (name, letter) = option.split_once(',').unwrap_or((option, ""));
        Known { name, letter: letter.chars().next(), takes }
    });
    known.collect()
});

pub(super) fn short(letter: char) -> (String, Takes) {
    let known = KNOWN.iter().find(|known| known.letter == Some(letter));
    known.map_or_else(|| (format!("-{letter}"), Takes::Unknown), |k| (k.name.into(), k.takes))
}

/// It may be shortened. The error is the cause.
pub(super) fn long(typed: &str) -> Result<(String, Takes), String> {
    let name = format!("--{}", typed.to_ascii_lowercase());
    let mut longer = KNOWN.iter().filter(|known| known.name.starts_with(&name));
    match (longer.next(), longer.next()) {
        (Some(one), Some(other)) if one.name != name => {
            Err(format!("{name} could be {} or {}", one.name, other.name))
        }
        (Some(known), _) => Ok((known.name.into(), known.takes)),
        (None, _) => Ok((name, Takes::Unknown)),
    }
}

pub(super) fn read(flags: &[Flag], draft: &mut Draft) -> Result<(), Slip> {
    let mut memory: Option<&Flag> = None;
    for flag in flags {
        if ["--mem", "--mem-per-cpu", "--mem-per-gpu"].contains(&&*flag.name)
            && let Some(other) = memory.replace(flag).filter(|other| other.name != flag.name)
        {
            return Err((flag.at, format!("{} and {} exclude each other", other.name, flag.name)));
        }
        if !allocate(flag, draft)? {
            take(flag, draft)?;
        }
    }
    let last = |name| flags.iter().rfind(|flag| flag.name == name);
    if let Some(flag) = last("--ntasks-per-gpu") {
        let (shape, each) = (&mut draft.shape, flag.count()?);
        match (shape.gpus, shape.tasks) {
            (None, Some(tasks)) => shape.gpus = Some((tasks.div_ceil(each), Per::Job)),
            (Some(_), Some(_)) => {
                draft.warn(flag, "is ignored, as the tasks and the GPUs are given")
            }
            (Some((gpus, Per::Job)), _) => shape.tasks = Some(gpus * each),
            (Some((gpus, Per::Node)), _) => shape.tasks_per_node = Some(gpus * each),
            _ => return Err(flag.expected("--ntasks, --gpus, --gpus-per-node or --gres beside it")),
        }
    }
    let mut path = |name| last(name).map(|flag| pattern(flag, draft));
    let [stdin, stdout, stderr] = ["--input", "--output", "--error"].map(&mut path);
    let spec = &mut draft.spec;
    let usual = if spec.array.is_some() { "slurm-{job}_{task}.out" } else { "slurm-{job}.out" };
    spec.stdin = stdin;
    spec.stdout = stdout.or(spec.stdout.take()).or(Some(usual.into()));
    spec.stderr = stderr.or(spec.stderr.take()).or(spec.stdout.clone());
    last("--signal").map_or(Ok(()), |flag| signal(flag, draft))
}

/// False if it is about something else.
fn allocate(flag: &Flag, draft: &mut Draft) -> Result<bool, Slip> {
    let per = match flag.name.rsplit('-').next() {
        Some("task") => Per::Task,
        Some("cpu") => Per::Cpu,
        Some("gpu") => Per::Gpu,
        Some("gpus") => Per::Job,
        _ => Per::Node,
    };
    match &*flag.name {
        "--nodes" => {
            // Each item is a number or a range, which may have a step.
            let least = |item: &str| {
                let range = item.split(':').next()?;
                let (least, most) = range.split_once('-').unwrap_or((range, range));
                count(least).filter(|&least| count(most) >= Some(least))
            };
            let wrong = || flag.expected("a number of nodes, or MIN-MAX");
            let nodes = flag.value.split(',').map(least).min().flatten().ok_or_else(wrong)?;
            draft.shape.nodes = Some(nodes);
            if flag.value.split(['-', ',']).any(|number| count(number) != Some(nodes)) {
                draft.warn(flag, "gets the least of its range");
            }
        }
        "--ntasks" => draft.shape.tasks = Some(flag.count()?),
        "--ntasks-per-node" | "--tasks-per-node" => {
            draft.shape.tasks_per_node = Some(flag.count()?)
        }
        "--cpus-per-task" | "--cpus-per-gpu" => draft.shape.cpus = Some((flag.count()?, per)),
        "--mem" | "--mem-per-cpu" | "--mem-per-gpu" => {
            let bytes = quantity::number(&flag.value).map(|mib| mib * 1_048_576.0);
            let bytes = bytes.or_else(|| quantity::size(&flag.value)).filter(|&bytes| bytes >= 0.0);
            let bytes = bytes.ok_or_else(|| flag.expected("a size such as 500M or 4G"))? as u64;
            draft.shape.memory_bytes = (bytes > 0).then_some((bytes, per));
            if bytes == 0 {
                pass_on(flag, draft);
            }
        }
        "--gpus" | "--gpus-per-node" | "--gpus-per-task" => gpus(flag, &flag.value, per, draft)?,
        "--gres" => {
            let (mut others, mut has_gpus) = (Vec::new(), false);
            for item in items(&flag.value).iter().filter(|item| !item.eq_ignore_ascii_case("none"))
            {
                let item = item.trim_start_matches("gres/").trim_start_matches("gres:");
                match item.split_once(':').unwrap_or((item, "1")) {
                    (name, rest) if name.eq_ignore_ascii_case("gpu") => {
                        if std::mem::replace(&mut has_gpus, true) {
                            return Err(flag.expected(ONE_MODEL));
                        }
                        gpus(flag, rest, per, draft)?
                    }
                    _ => others.push(item.to_owned()),
                }
            }
            if !others.is_empty() {
                let whole = format!("--gres={}", others.join(","));
                draft.pass_on(Dialect::Slurm, flag.at, &quoted(&whole), whole);
            }
        }
        _ => return Ok(false),
    }
    draft.shape.at = flag.at;
    Ok(true)
}

/// `2`, `a100:2` or `a100`.
fn gpus(flag: &Flag, text: &str, per: Per, draft: &mut Draft) -> Result<(), Slip> {
    if text.contains(',') {
        return Err(flag.expected(ONE_MODEL));
    }
    let is_model = flag.name == "--gres" && text.contains(char::is_alphabetic);
    let (model, number) =
        text.rsplit_once(':').unwrap_or(if is_model { (text, "1") } else { ("", text) });
    let number: u16 = number.parse().map_err(|_| flag.expected("a number of GPUs"))?;
    draft.shape.gpus = (number > 0).then_some((number.into(), per));
    draft.gpu_model = (!model.is_empty()).then(|| model.into());
    if !model.is_empty() {
        draft.warn(flag, "names a model, which is honoured only on a Slurm cluster");
    }
    Ok(())
}

fn take(flag: &Flag, draft: &mut Draft) -> Result<(), Slip> {
    let spec = &mut draft.spec;
    match &*flag.name {
        "--job-name" => spec.name = flag.text()?,
        "--partition" => spec.queue = flag.text()?,
        "--account" => spec.account = flag.text()?,
        "--chdir" | "--workdir" => spec.directory = Some(flag.value.clone()),
        "--hold" => spec.hold = Some(true),
        "--array" => flag.array(spec)?,
        "--time" => {
            let wrong = || flag.expected("minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S");
            let minutes = minutes(&flag.value).ok_or_else(wrong)?;
            spec.time_limit_s = (minutes > 0).then_some(minutes as f64 * 60.0);
        }
        "--dependency" => draft.depend(flag, &flag.value)?,
        "--requeue" | "--no-requeue" => draft.requeue(flag, flag.name == "--requeue"),
        "--export" => {
            draft.export(flag)?;
            if !items(&flag.value).iter().any(|item| item.eq_ignore_ascii_case("all")) {
                draft.warn(flag, "does not keep the submitter's other variables from the job");
            }
        }
        "--test-only" => {
            spec.hold = Some(true);
            draft.warn(flag, "holds the job; --dry-run submits nothing");
        }
        "--input" | "--output" | "--error" | "--signal" | "--ignore-pbs" | "--ntasks-per-gpu" => {}
        "--open-mode" if flag.value.eq_ignore_ascii_case("truncate") => {}
        "--cluster" | "--clusters" | "--export-file" | "--gid" | "--help" | "--open-mode"
        | "--parsable" | "--quiet" | "--uid" | "--usage" | "--verbose" | "--version" | "--wait"
        | "--wrap" => {
            draft.warn(flag, "is not honoured");
        }
        name if KNOWN.iter().any(|known| known.name == name) => pass_on(flag, draft),
        name => match hint(name, KNOWN.iter().map(|known| known.name)) {
            // A site's plugin or a later Slurm may know it.
            hint if hint.is_empty() && name.starts_with("--") => {
                let name = format!("the unknown option {}", quoted(name));
                draft.pass_on(Dialect::Slurm, flag.at, &name, whole(flag));
            }
            hint => draft
                .warnings
                .add(flag.at, format!("the unknown option {} is ignored{hint}", quoted(name))),
        },
    }
    Ok(())
}

fn whole(flag: &Flag) -> String {
    if flag.value.is_empty() { flag.name.clone() } else { format!("{}={}", flag.name, flag.value) }
}

fn pass_on(flag: &Flag, draft: &mut Draft) {
    draft.pass_on(Dialect::Slurm, flag.at, &flag.name, whole(flag));
}

/// 0 is no limit.
fn minutes(text: &str) -> Option<u64> {
    if ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(0);
    }
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let (days, rest) = text.split_once('-').map_or((None, text), |(days, rest)| (Some(days), rest));
    let parts: Vec<_> = rest.split(':').map(number).collect::<Option<_>>()?;
    let units: &[u64] = match parts.len() {
        ..=2 if days.is_none() => &[60, 1],
        ..=3 => &[3600, 60, 1],
        _ => return None,
    };
    let seconds: u64 = parts.iter().zip(units).map(|(part, unit)| part * unit).sum();
    Some(days.map_or(Some(0), number)? * 1440 + seconds.div_ceil(60))
}

fn pattern(flag: &Flag, draft: &mut Draft) -> String {
    let text = flag.value.replace('{', "{{");
    if text.contains('\\') {
        return text.replace('\\', "");
    }
    let is_array = draft.spec.array.is_some();
    let (mut path, mut rest) = (String::new(), &*text);
    while let Some((before, after)) = rest.split_once('%') {
        let letter = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let put = match letter.chars().next() {
            Some('j' | 'J') if is_array => Some("{job}_{task}"),
            Some('j' | 'J' | 'A') => Some("{job}"),
            Some('a') if is_array => Some("{task}"),
            Some('a') => Some("4294967294"),
            Some('x') => Some("{name}"),
            Some('u') => Some("{user}"),
            Some('N') => Some("{node}"),
            Some('n' | 't') => Some("0"),
            Some('s') => Some("batch"),
            Some('%') => Some("%"),
            _ => None,
        };
        match put {
            None => draft.warn(flag, "has an unknown % pattern, which stays as it is"),
            Some(_) if letter.len() < after.len() => draft.warn(flag, "gets no padding with zeros"),
            Some(_) => {}
        }
        path.extend([before, put.unwrap_or("%")]);
        rest = if put.is_some() { &letter[1..] } else { after };
    }
    path + rest
}

/// `[R][B]:SIGNAL[@SECONDS]`.
fn signal(flag: &Flag, draft: &mut Draft) -> Result<(), Slip> {
    let (whom, rest) = flag.value.rsplit_once(':').unwrap_or(("", &flag.value));
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let seconds = xjob_expr::signal(name).and(seconds.parse::<u16>().ok());
    let seconds =
        seconds.ok_or_else(|| flag.expected("a signal and seconds, such as B:USR1@60"))?;
    let all = if whom.contains(['B', 'b']) { "" } else { " all" };
    if !all.is_empty() {
        draft.warn(flag, "without B: goes to every process, so the script's shell must trap it");
    }
    let rule = format!("time_left <= {seconds}s => signal {}{all}", name.to_uppercase());
    draft.spec.rules = Some(vec![rule]);
    Ok(())
}

/// What a real Slurm needs beyond the units. `tasks` and their CPUs are given if a unit is several.
/// `asked` are the GPUs as the script has them.
pub(super) fn refine(
    spec: &mut Spec,
    tasks: Option<(u64, u64)>,
    asked: Option<(u64, Per)>,
    gpu_model: Option<String>,
) {
    let mut flags = Vec::new();
    if let Some((tasks, each)) = tasks {
        let cpus = (u64::from(spec.cpus.unwrap_or(1)) / each).max(1);
        let variables = [("NTASKS", tasks), ("NPROCS", tasks), ("CPUS_PER_TASK", cpus)];
        let variables = variables.map(|(name, n)| (format!("SLURM_{name}"), n.to_string()));
        spec.env.get_or_insert_default().extend(variables);
        let counts = [("ntasks", tasks), ("ntasks-per-node", each), ("cpus-per-task", cpus)];
        flags.extend(counts.map(|(name, n)| format!("--{name}={n}")));
    }
    let model = gpu_model.map(|model| model + ":").unwrap_or_default();
    // GPUs that are asked for by the task are hidden from the other tasks.
    let shared = match (asked, spec.gpus) {
        (_, Some(gpus)) if tasks.is_some() => Some(format!("--gpus-per-node={model}{gpus}")),
        _ if spec.ranks.is_none() => None,
        (Some((gpus, Per::Node)), _) => Some(format!("--gpus-per-node={model}{gpus}")),
        (Some((gpus, Per::Job)), _) => Some(format!("--gpus={model}{gpus}")),
        _ => None,
    };
    match (shared, spec.gpus) {
        (Some(shared), _) => flags.extend(["--gpus-per-task=0".into(), shared]),
        (None, Some(gpus)) if !model.is_empty() => {
            flags.push(format!("--gpus-per-task={model}{gpus}"))
        }
        _ => {}
    }
    flags.into_iter().for_each(|flag| spec.batch_flags.get_or_insert_default().push(flag));
}
