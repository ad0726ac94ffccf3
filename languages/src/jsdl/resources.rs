//! `Resources` and SPMD's counts as a spec's demands and its requirement.

use xjob_schemas::Mpi;

use super::Fault;
use super::job::{among, last_part};
use super::reading::Item;
use crate::Spec;

/// A `RangeValue`, in whole numbers. It has at least one bound.
#[derive(Clone, Copy)]
struct Range {
    least: Option<u64>,
    most: Option<u64>,
}

impl Range {
    /// Any one part of a union satisfies it. The others are left to be warned of.
    fn read(item: Item) -> Result<Self, Fault> {
        let exact = item.get("Exact");
        if let Some(exact) = exact.or(Some(item).filter(|bare| !bare.peek().trim().is_empty())) {
            exact.get("epsilon").map(Item::taken);
            let number = Some(exact.number()?.ceil() as u64);
            return Ok(Self { least: number, most: number });
        }
        let (lower, upper) = match item.get("Range") {
            Some(range) => (range.get("LowerBound"), range.get("UpperBound")),
            None => (item.get("LowerBoundedRange"), item.get("UpperBoundedRange")),
        };
        let is_union = item.get("Range").is_none();
        let bound = |bound: Option<Item>, inward: f64| {
            let Some(bound) = bound else { return Ok(None) };
            let number = bound.number()? * inward;
            let whole =
                if bound.flag("exclusiveBound")? { number.floor() + 1.0 } else { number.ceil() };
            Ok::<_, Fault>(Some((whole * inward) as u64))
        };
        match (bound(lower, 1.0)?, bound(upper, -1.0)?) {
            (None, None) => Err(item.fault("has no `Exact`, `Range` or bound")),
            (Some(least), Some(most)) if least > most && is_union => {
                item.warn("of these two open ranges, only `UpperBoundedRange` is taken");
                Ok(Self { least: None, most: Some(most) })
            }
            (Some(least), Some(most)) if least > most => Err(item.fault("admits no value")),
            (least, most) => {
                if is_union && least.and(most).is_some() {
                    item.warn(
                        "in JSDL two open ranges admit any value; they are read as one `Range`",
                    );
                }
                Ok(Self { least, most })
            }
        }
    }

    /// Files give an upper bound alone to mean "this many".
    fn amount(self) -> u64 {
        self.least.or(self.most).unwrap_or_default()
    }
}

/// `places` are the elements that may have resources.
pub(super) fn read(places: &[Item], spmd: Option<Item>, spec: &mut Spec) -> Result<(), Fault> {
    let range = |name| among(places, name).map(Range::read).transpose();
    let count = |name| {
        let Some(item) = among(places, name) else { return Ok(None) };
        let range = Range::read(item)?;
        let least = if range.most == Some(0) { 0 } else { range.amount().max(1) };
        whole(item, least as f64).map(Some)
    };
    let (per_host, total) = (count("IndividualCPUCount")?, count("TotalCPUCount")?);
    let filled = total.zip(per_host).map(|(total, each)| total.div_ceil(each));
    let hosts = count("TotalResourceCount")?.or(filled);
    match spmd {
        Some(spmd) => spread(spmd, hosts, per_host, total, spec)?,
        None => {
            spec.nodes = hosts.filter(|&hosts| hosts > 1);
            spec.once = spec.nodes.map(|_| true);
            spec.cpus = per_host.or(total.map(|total| total.div_ceil(hosts.unwrap_or(1))));
        }
    }
    let mut require = machine(places)?;
    let units = spec.ranks.or(spec.nodes).unwrap_or(1);
    let hosts = spec.nodes.or((units == 1).then_some(1));
    let shares = [
        ("IndividualPhysicalMemory", hosts.map(|hosts| units / hosts), 1),
        ("TotalPhysicalMemory", Some(units), hosts.unwrap_or(units)),
    ];
    for (name, units, hosts) in shares {
        let Some(bytes) = range(name)? else { continue };
        // A unit is killed past its memory, so "at least" must not become that.
        match bytes.most.zip(units).filter(|_| spec.memory_bytes.is_none()) {
            Some((most, units)) => {
                spec.memory_bytes = Some((most / u64::from(units)).min(i64::MAX as u64) as i64)
            }
            None => require.push(format!(
                "Memory >= {}",
                (bytes.amount() / u64::from(hosts)).div_ceil(1 << 20)
            )),
        }
    }
    if let Some(Range { least, most }) = range("IndividualCPUSpeed")? {
        require.extend(least.map(|hertz| format!("CpuMhz >= {}", hertz / 1_000_000)));
        let most = most.filter(|&most| Some(most) != least);
        require.extend(most.map(|hertz| format!("CpuMhz <= {}", hertz.div_ceil(1_000_000))));
    }
    for item in
        ["IndividualCPUTime", "TotalCPUTime"].into_iter().filter_map(|name| among(places, name))
    {
        let Some(seconds) = Range::read(item)?.most else { continue };
        item.warn("this CPU time limits each process, and not their sum or the wall time");
        let limit = spec.ulimits.get_or_insert_default().entry("cpu".into()).or_insert(seconds);
        *limit = seconds.min(*limit);
    }
    spec.require = Some(require.join(" && ")).filter(|all| !all.is_empty());
    Ok(())
}

fn whole(item: Item, number: f64) -> Result<u32, Fault> {
    let is_count = number.fract() == 0.0 && (1.0..=1e6).contains(&number);
    is_count
        .then_some(number as u32)
        .ok_or_else(|| item.fault("takes a whole number from 1 to 1,000,000"))
}

fn spread(
    spmd: Item,
    hosts: Option<u32>,
    cpus_per_host: Option<u32>,
    total_cpus: Option<u32>,
    spec: &mut Spec,
) -> Result<(), Fault> {
    let count = |name, deferring: Option<(&'static str, Option<u32>)>| {
        let Some(item) = spmd.get(name) else { return Ok(None) };
        match deferring {
            Some((flag, actual)) if item.flag(flag)? => Ok(actual),
            _ if item.text().is_none() => Ok(None),
            _ => whole(item, item.number()?).map(Some),
        }
    };
    let product = |a: Option<u32>, b: Option<u32>| Some(a?.saturating_mul(b?));
    let total_cpus = total_cpus.or(product(hosts, cpus_per_host));
    let per_host = count("ProcessesPerHost", None)?;
    let threads = count("ThreadsPerProcess", Some(("actualIndividualCPUCount", cpus_per_host)))?;
    let ranks = count("NumberOfProcesses", Some(("actualTotalCPUCount", total_cpus)))?
        .or(product(hosts, per_host))
        .or(total_cpus.map(|total| total.div_ceil(threads.unwrap_or(1))))
        .or(hosts.or(per_host))
        .unwrap_or(1);
    let fitting = cpus_per_host.map(|cpus| (cpus / threads.unwrap_or(1)).max(1));
    let filled = |each: Option<u32>| each.map(|each| ranks.div_ceil(each));
    let nodes = filled(per_host).or(hosts).or(filled(fitting));
    spec.ranks = Some(ranks);
    spec.nodes = nodes.filter(|&nodes| ranks.is_multiple_of(nodes));
    if spec.nodes != nodes {
        spmd.warn(
            "the processes do not divide evenly among the hosts, so they are placed anywhere",
        );
    } else if hosts.is_some() && hosts != nodes {
        spmd.warn("the number of hosts comes from `ProcessesPerHost`, and not from `Resources`");
    }
    let share = cpus_per_host.zip(spec.nodes).map(|(cpus, nodes)| cpus / (ranks / nodes));
    spec.cpus = share.or(total_cpus.map(|total| total / ranks)).or(threads).map(|cpus| cpus.max(1));
    if let Some(threads) = threads {
        spec.env
            .get_or_insert_default()
            .entry("OMP_NUM_THREADS".into())
            .or_insert(threads.to_string());
    }
    let variation = spmd.get("SPMDVariation");
    let uri = variation.and_then(Item::text).unwrap_or_default().to_ascii_lowercase();
    spec.mpi = Some(match last_part(&uri) {
        "mpi" | "openmpi" => Mpi::Openmpi,
        "mpich" | "mpich2" | "mvapich2" | "intelmpi" => Mpi::Mpich,
        super::PLAIN => Mpi::Plain,
        _ => {
            let text = "`SPMDVariation` names no MPI that xjob knows, so each process is only told the hosts";
            variation.unwrap_or(spmd).warn(text);
            Mpi::Plain
        }
    });
    Ok(())
}

/// The terms of a requirement on the kind of node.
fn machine(places: &[Item]) -> Result<Vec<String>, Fault> {
    let literal = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let stated = |item: Option<Item>| {
        let is_vague = |name: &str| ["other", "unknown"].contains(&name.trim());
        item.filter(|item| !is_vague(&item.peek().to_ascii_lowercase()))?.text()
    };
    let mut terms = Vec::new();
    let hosts = among(places, "CandidateHosts").or(among(places, "CandidateHost"));
    let names = hosts.into_iter().flat_map(|hosts| hosts.all("HostName")).filter_map(Item::text);
    let (patterns, names): (Vec<_>, Vec<_>) = names.partition(|name| name.contains('*'));
    let list = names.iter().map(|name| literal(name)).collect::<Vec<_>>().join(", ");
    let mut choices: Vec<_> = ["Name", "Host"]
        .iter()
        .filter(|_| !names.is_empty())
        .map(|key| format!("member({key}, {{{list}}})"))
        .collect();
    for pattern in patterns {
        let pattern = format!("^{}$", regex_lite::escape(&pattern).replace(r"\*", ".*"));
        choices.push(format!("regexp({}, Host, \"i\")", literal(&pattern)));
    }
    terms.extend((!choices.is_empty()).then(|| format!("({})", choices.join(" || "))));
    if let Some(system) = among(places, "OperatingSystem") {
        let name =
            system.get("OperatingSystemType").and_then(|kind| kind.get("OperatingSystemName"));
        terms.extend(stated(name).map(|name| format!("OpSys == {}", literal(&name))));
        let version = stated(system.get("OperatingSystemVersion")).map(|version| literal(&version));
        terms.extend(version.map(|version| format!("member({version}, {{OpSysVersion, Kernel}})")));
    }
    let architecture =
        among(places, "CPUArchitecture").and_then(|cpu| cpu.get("CPUArchitectureName"));
    terms.extend(stated(architecture).map(|name| match name.to_ascii_lowercase().as_str() {
        "x86" => r#"regexp("^(x86|i.86)", Arch)"#.into(),
        "x86_32" => r#"regexp("^(x86|i.86)$", Arch)"#.into(),
        "arm" => r#"regexp("^(arm|aarch64)", Arch)"#.into(),
        "powerpc" => r#"regexp("^(ppc|powerpc)", Arch)"#.into(),
        family @ ("sparc" | "mips") => format!(r#"regexp("^{family}", Arch)"#),
        other => format!("Arch == {}", literal(other)),
    }));
    if let Some(exclusive) = among(places, "ExclusiveExecution")
        && !exclusive.is_true()?
    {
        exclusive.taken();
    }
    Ok(terms)
}
