//! One job's ad in, a spec out.

use xjob_expr::classad::Value;
use xjob_schemas::{MOST_PARTS, Mpi};

use super::command::{Environment, Program, last_part, line};
use super::scope::Scope;
use super::syntax::Kind;
use crate::batch::{Per, Shape, Slip};
use crate::document::quoted;
use crate::{PartSpec, Spec, Transfer};

const MOST_RANKS: u64 = 1000;

fn some<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

pub(super) fn has_type(scope: Scope, kind: &str) -> Result<bool, Slip> {
    Ok(scope.texts("JobType")?.iter().any(|own| own.eq_ignore_ascii_case(kind)))
}

pub(super) fn read(scope: Scope) -> Result<Spec, Slip> {
    let mut inputs = input_sandbox(scope.holder("InputSandbox"))?;
    let stream = |name| scope.text(name).map(|path| path.map(|path| path.replace('{', "{{")));
    let mut spec = Spec {
        name: scope.text("JobName")?,
        tags: some(tags(scope)?),
        queue: scope.holder("QueueName").text("QueueName")?,
        require: requirements(scope)?,
        rank: expression(scope.holder("Rank"), "Rank")?,
        retries: retries(scope)?,
        priority: scope.integer("Priority")?.map(|priority| priority.clamp(-1000, 1000) as i32),
        interactive: (scope.is_true("Interactive")? | has_type(scope, "interactive")?)
            .then_some(true),
        stdin: stream("StdInput")?,
        stdout: stream("StdOutput")?,
        stderr: stream("StdError")?,
        stage_out: some(output_sandbox(scope)?),
        ..Spec::default()
    };
    let environment = Environment::read(scope)?;
    let agent = Program::read(scope, "InteractiveAgent", scope, &inputs)?;
    spec.parts = some(parts(scope, &spec, &environment, agent.as_ref(), &mut inputs)?);
    let first = spec.parts.iter().flatten().next().and_then(|part| part.command.clone());
    match first.filter(|_| scope.own.position("Executable").is_none()) {
        Some(command) => spec.command = command,
        None => {
            let program = Program::required(scope, scope, &inputs)?;
            let programs: Vec<_> = agent.iter().chain([&program]).collect();
            let is_wrapped;
            (spec.command, is_wrapped) = line(&programs, &environment);
            if is_wrapped || agent.is_some() || scope.parameter.is_some() {
                spec.name.get_or_insert(last_part(&program.path).into());
            }
        }
    }
    let step = |name| {
        Program::read(scope, name, scope, &inputs)
            .map(|step| step.map(|step| line(&[&step], &environment).0))
    };
    (spec.prologue, spec.epilogue) = (step("Prologue")?, step("Epilogue")?);
    processes(scope, &inputs, &mut spec)?;
    spec.env = (!environment.known.is_empty()).then_some(environment.known);
    spec.stage_in = some(inputs);
    Ok(spec)
}

fn expression(scope: Scope, name: &str) -> Result<Option<String>, Slip> {
    let Some(entry) = scope.own.get(name) else { return Ok(None) };
    let text = scope.expression(&entry.value)?;
    if matches!(&entry.value.kind, Kind::Leaf(leaf) if leaf.starts_with('"') && super::scope::word(leaf) != *leaf)
    {
        return Err((
            entry.value.at,
            format!("{name} needs an expression, with no quotes around it"),
        ));
    }
    Ok(Some(text))
}

fn all_of(mut clauses: Vec<String>) -> Option<String> {
    if clauses.len() > 1 { Some(format!("({})", clauses.join(") && ("))) } else { clauses.pop() }
}

/// DIRAC has attributes of its own for them.
fn requirements(scope: Scope) -> Result<Option<String>, Slip> {
    let mut clauses = Vec::from_iter(expression(scope.holder("Requirements"), "Requirements")?);
    let list = |texts: Vec<String>| Value::List(texts.into_iter().map(Value::Text).collect());
    let sites = scope.texts("Site")?;
    if !sites.is_empty() && !sites.iter().any(|site| site.eq_ignore_ascii_case("any")) {
        clauses.push(format!("member(other.Site, {})", list(sites)));
    }
    let banned = some(scope.texts("BannedSites")?);
    clauses.extend(banned.map(|sites| format!("member(other.Site, {}) isnt true", list(sites))));
    let labels = scope.texts("Tags")?.into_iter().map(Value::Text);
    clauses.extend(labels.map(|label| format!("member({label}, other.Labels)")));
    let minutes = scope.integer("CPUTime")?.map(|seconds| seconds.unsigned_abs().div_ceil(60));
    clauses.extend(minutes.map(|minutes| format!("other.GlueCEPolicyMaxCPUTime >= {minutes}")));
    Ok(all_of(clauses))
}

fn retries(scope: Scope) -> Result<Option<u32>, Slip> {
    let usual = if scope.is_root() {
        None
    } else {
        scope.within(scope.root).integer("DefaultNodeRetryCount")?
    };
    let own = scope.holder("RetryCount").integer("RetryCount")?;
    Ok(own.or(usual).map(|count| count.clamp(0, 1000) as u32))
}

fn tags(scope: Scope) -> Result<Vec<String>, Slip> {
    let mut tags = scope.texts("JobGroup")?;
    let scope = scope.holder("UserTags");
    match scope.own.get("UserTags").map(|entry| &entry.value.kind) {
        Some(Kind::Ad(ad)) => {
            for entry in &ad.entries {
                let value = scope.within(ad).text(&entry.name)?.unwrap_or_default();
                scope.ledger.spend(entry.at, entry.name.len())?;
                tags.push(format!("{}={value}", entry.name));
            }
        }
        Some(_) => return Err(scope.expected("UserTags", "an ad, such as [group = \"a\"]")),
        None => {}
    }
    Ok(tags)
}

/// To gLite, a `file:` URL is a file of the submitter's.
fn input_sandbox(scope: Scope) -> Result<Vec<Transfer>, Slip> {
    let base = scope.holder("InputSandboxBaseURI").text("InputSandboxBaseURI")?;
    let files = scope.texts("InputSandbox")?.into_iter().map(|file| {
        if file.contains('$') {
            scope.warn("InputSandbox", "has a variable, which is not expanded");
        }
        let from = match (&base, file.strip_prefix("file://")) {
            (_, Some(path)) => path.into(),
            (Some(base), _) if !file.contains(':') => {
                scope.ledger.spend(scope.at("InputSandbox"), base.len())?;
                format!("{}/{}", base.trim_end_matches('/'), file.trim_start_matches('/'))
            }
            _ => file,
        };
        Ok(Transfer { from, ..Transfer::default() })
    });
    files.collect()
}

fn output_sandbox(scope: Scope) -> Result<Vec<Transfer>, Slip> {
    let (files, places) = (scope.texts("OutputSandbox")?, scope.texts("OutputSandboxDestURI")?);
    if !places.is_empty() && places.len() != files.len() {
        return Err(
            scope.expected("OutputSandboxDestURI", "one URL for each file of OutputSandbox")
        );
    }
    let base = scope.holder("OutputSandboxBaseDestURI").text("OutputSandboxBaseDestURI")?;
    // To CREAM this one means that the submitter will fetch them.
    let base = base.filter(|base| base.trim_end_matches('/') != "gsiftp://localhost");
    let folder = base.map(|base| format!("{}/", base.trim_end_matches('/')));
    scope.ledger.spend(
        scope.at("OutputSandbox"),
        folder.as_ref().map_or(0, String::len).saturating_mul(files.len()),
    )?;
    let mut places = places.into_iter();
    let transfer =
        |from| Transfer { from, to: places.next().or_else(|| folder.clone()), if_exists: None };
    Ok(files.into_iter().map(transfer).collect())
}

fn ranks(scope: Scope, name: &str) -> Result<Option<u32>, Slip> {
    match scope.count(name)? {
        Some(ranks) if ranks > MOST_RANKS => Err(scope.expected(name, "at most 1,000")),
        ranks => Ok(ranks.map(|ranks| ranks as u32)),
    }
}

/// CrossBroker's `SubJobs`.
fn parts(
    scope: Scope,
    job: &Spec,
    environment: &Environment,
    agent: Option<&Program>,
    inputs: &mut Vec<Transfer>,
) -> Result<Vec<PartSpec>, Slip> {
    let wrong = || scope.expected("SubJobs", "a list of 1 to 16 ads");
    let items = match scope.own.get("SubJobs").map(|entry| &entry.value.kind) {
        Some(Kind::List(items)) if (1..=MOST_PARTS).contains(&items.len()) => items,
        Some(_) => return Err(wrong()),
        None => return Ok(Vec::new()),
    };
    let part = |kind: &Kind| {
        let Kind::Ad(ad) = kind else { return Err(wrong()) };
        let own = scope.within(ad);
        let added = input_sandbox(own)?;
        let known: std::collections::HashSet<_> =
            inputs.iter().map(|file| file.from.clone()).collect();
        inputs.extend(added.into_iter().filter(|file| !known.contains(&file.from)));
        let holder = |name| if ad.position(name).is_some() { own } else { scope };
        let environment = environment.with(Environment::read(own)?);
        let program = Program::required(holder("Executable"), holder("Arguments"), inputs)?;
        let require = expression(own, "Requirements")?;
        Ok(PartSpec {
            command: Some(
                line(&agent.into_iter().chain([&program]).collect::<Vec<_>>(), &environment).0,
            ),
            ranks: ranks(own, "NodeNumber")?.or(Some(1)),
            require: require
                .and_then(|own| all_of(job.require.iter().cloned().chain([own]).collect())),
            rank: expression(own, "Rank")?,
            env: (!environment.known.is_empty()).then_some(environment.known),
            ..PartSpec::default()
        })
    };
    items.iter().map(|item| &item.kind).map(part).collect()
}

fn mpi(scope: Scope) -> Result<Option<Mpi>, Slip> {
    let mut mpi = None;
    for kind in scope.texts("JobType")? {
        match &*kind.to_lowercase() {
            "mpich" => mpi = Some(Mpi::Mpich),
            "parallel" => mpi = Some(Mpi::Plain),
            "parametric" if scope.parameter.is_none() => {
                return Err((scope.at("JobType"), "a node cannot be a parametric job".into()));
            }
            "normal" | "interactive" | "parametric" => {}
            _ => scope.warn("JobType", &format!("{} is run as Normal", quoted(&kind))),
        }
    }
    let Some(kind) = scope.text("SubJobType")?.map(|kind| kind.to_lowercase()) else {
        return Ok(mpi);
    };
    let (mpi, stand_in) = match &*kind {
        "openmpi" => (Mpi::Openmpi, None),
        "mpich" => (Mpi::Mpich, None),
        "plain" => (Mpi::Plain, None),
        "pacx-mpi" => (Mpi::Openmpi, Some("Open MPI")),
        "mpich-g2" => (Mpi::Mpich, Some("MPICH")),
        _ => {
            return Err(scope.expected("SubJobType", "openmpi, mpich, pacx-mpi, mpich-g2 or plain"));
        }
    };
    stand_in.inspect(|name| {
        scope.warn("SubJobType", &format!("{kind} is started as one {name} program"))
    });
    Ok(Some(mpi))
}

fn processes(scope: Scope, inputs: &[Transfer], spec: &mut Spec) -> Result<(), Slip> {
    let launcher = Program::read(scope, "ApplicationLauncher", scope, inputs)?;
    if let Some(launcher) = launcher {
        let (mut words, is_wrapped) = line(&[&launcher], &Environment::default());
        if is_wrapped {
            words[2] += " \"$@\"";
            words.push("sh".into());
        }
        spec.launcher = Some(words);
    }
    spec.mpi = mpi(scope)?.or(spec.launcher.as_ref().map(|_| Mpi::Plain));
    let number = if scope.own.position("CpuNumber").is_some() { "CpuNumber" } else { "NodeNumber" };
    if let Some(parts) = &spec.parts {
        if ranks(scope, number)?
            .is_some_and(|all| all != parts.iter().filter_map(|part| part.ranks).sum::<u32>())
        {
            scope.warn(number, "is not the sum of those of the SubJobs, which prevail");
        }
        return Ok(());
    }
    if scope.is_true("WholeNodes")? {
        scope.warn("WholeNodes", "is not honoured: the job gets the CPUs that it counts");
    }
    let shape = Shape {
        at: scope.at(number),
        nodes: scope.count("HostNumber")?,
        tasks: scope.count(number)?,
        tasks_per_node: scope.count("SMPGranularity")?,
        cpus: scope.count("NumberOfProcessors")?.map(|cpus| (cpus, Per::Task)),
        gpus: scope.count("GPUNumber")?.map(|gpus| (gpus, Per::Node)),
        memory_bytes: None,
    };
    let merged = shape.apply(spec, &mut |at, what| scope.ledger.warn(at, &what))?;
    if spec.mpi.is_some() {
        spec.once = None;
        if merged.is_some() {
            let cause = "a parallel job has at most 1,000 processes, which divide evenly among its hosts and GPUs";
            return Err((scope.at(number), cause.into()));
        }
    }
    Ok(())
}
