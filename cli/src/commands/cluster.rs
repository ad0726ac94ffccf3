//! `xjob manager`, `agent` and `nodes`

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use xjob_api::{NodeState, NodeView};
use xjob_control::{Options, Policy};
use xjob_node::{AgentOptions, Outage};
use xjob_store::Location;

use super::{print_json, service};
use crate::args::{self, AgentArgs, ManagerArgs, NodesArgs, NodesCommand, PolicyArgs};
use crate::table::Table;
use crate::text::{self, bytes, cores};

const JOBS_SHOWN: usize = 4;
const NODES_PAUSE: Duration = Duration::from_millis(100);

impl From<PolicyArgs> for Options {
    fn from(args: PolicyArgs) -> Self {
        let policy = match args.policy {
            args::Policy::LeastUsed => Policy::LeastUsed,
            args::Policy::RoundRobin => Policy::RoundRobin,
            args::Policy::Random => Policy::Random,
        };
        Self { policy, start_rate: args.start_rate }
    }
}

pub(crate) fn manager(args: ManagerArgs) -> Result<()> {
    let location = Location::of_whole_log()?;
    if !args.on_demand {
        drop(Outage::open(&location)?);
        crate::complain(&format!("managing {location}"));
    }
    xjob_control::manage(&location, args.policy.into(), args.on_demand)
}

pub(crate) fn agent(args: AgentArgs) -> Result<()> {
    let (location, (cpus, memory_bytes)) = (Location::of_whole_log()?, xjob_node::capacity());
    let options = AgentOptions {
        name: args.name.unwrap_or_else(|| location.node().replace('/', "_")),
        cpus: args.cpus.unwrap_or(cpus),
        memory_bytes: args.mem.unwrap_or(memory_bytes),
        timeout: args.timeout,
        allow_root: args.allow_root,
        disks: if args.disks.is_empty() {
            vec![location.home().into(), std::env::temp_dir()]
        } else {
            args.disks
        },
        offer: args.offer.into(),
        on_demand: args.on_demand,
    };
    if location.is_exposed() {
        xjob_node::warn(format_args!("the link to {location} is not encrypted; tls:// would be"));
    }
    let offer = format!(
        "{} and {}",
        text::count(options.cpus.into(), "CPU", "CPUs"),
        bytes(Some(options.memory_bytes))
    );
    let alone = "; it serves only this machine's queue, as XJOB_URL has no cluster's join token";
    let alone = if location.is_embedded() { alone } else { "" };
    let greeting = format!("node {} has joined {location} with {offer}{alone}", options.name);
    xjob_node::serve(location, options, || {
        _ = (!args.on_demand).then(|| crate::complain(&greeting))
    })
}

pub(crate) fn nodes(args: NodesArgs, out: &mut dyn Write) -> Result<()> {
    if let Some(NodesCommand::Rule(command)) = args.change {
        return super::users::node_rule(command, out);
    }
    let service = if args.wait.is_some() { Outage::ride_any(service) } else { service() }?;
    match args.change {
        Some(NodesCommand::Drain { names }) => return service.drain_nodes(&names, true),
        Some(NodesCommand::Resume { names }) => return service.drain_nodes(&names, false),
        Some(NodesCommand::Show { name, json }) => {
            return show_node(&service.nodes()?, &name, json, out);
        }
        _ => {}
    }
    let mut nodes = service.nodes()?;
    while Some(nodes.iter().filter(|node| node.state == NodeState::Up).count()) < args.wait {
        std::thread::sleep(NODES_PAUSE);
        nodes = Outage::ride_any(|| service.nodes())?;
    }
    if args.json { print_json(out, &nodes) } else { Ok(node_table(&nodes).write(out)?) }
}

fn show_node(nodes: &[NodeView], name: &str, json: bool, out: &mut dyn Write) -> Result<()> {
    let node = nodes
        .iter()
        .find(|node| node.name == name)
        .with_context(|| format!("no node is named {name:?}; see `xjob nodes`"))?;
    if json {
        return print_json(out, node);
    }
    let mut table = Table::new(&["ATTRIBUTE", "VALUE"]);
    for (name, value) in &node.attributes {
        table.row([name.clone(), serde_json::to_string(value)?]);
    }
    Ok(table.write(out)?)
}

fn node_table(nodes: &[NodeView]) -> Table {
    let mut table = Table::new(&[
        "NODE",
        "STATE",
        ">CPUS",
        ">MEMORY",
        ">AVAILABLE",
        ">LOAD",
        ">GPUS",
        ">SLOTS",
        ">INTERACTIVE",
        "JOBS",
    ]);
    for node in nodes {
        table.row([
            node.name.clone(),
            text::word(node.state),
            format!("{} / {}", node.used_cpus, node.cpus),
            format!("{} / {}", bytes(Some(node.used_memory_bytes)), bytes(Some(node.memory_bytes))),
            bytes(node.available_memory_bytes),
            cores(node.load),
            text::maybe((node.gpus > 0).then(|| format!("{} / {}", node.used_gpus, node.gpus))),
            format!("{} used, {} free", node.used_slots, node.free_slots),
            format!("{} used, {} free", node.interactive_slots, node.free_interactive_slots),
            text::some_of(node.jobs.iter(), node.jobs.len(), JOBS_SHOWN),
        ]);
    }
    table
}
