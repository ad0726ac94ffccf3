//! Where a job's ranks are: for users, and for the ranks themselves.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::Serialize;
use xjob_aggregator::JobState;
use xjob_schemas::{Attribute, Attributes, Hello, Note, Rank, UnitId, stable_hash};

use super::gang::{Gang, own_node};
use crate::Service;

/// Above those that scripts pick by number.
const HOSTFILE_DESCRIPTOR: i32 = 63;

/// This JSON is public.
#[derive(Debug, Serialize)]
pub struct Host {
    pub rank: Rank,
    pub unit: UnitId,
    pub node: String,
    pub host: Option<String>,
    pub site: Option<String>,
}

pub(super) struct NodeAttributes(HashMap<String, Attributes>);

impl NodeAttributes {
    pub(super) fn text(&self, node: &str, name: &str) -> Option<String> {
        let Attribute::Text(text) = self.0.get(node)?.get(name)? else { return None };
        Some(text.clone())
    }
}

impl Service {
    pub(super) fn node_attributes(&self) -> Result<NodeAttributes> {
        let nodes = self.nodes()?.into_iter();
        Ok(NodeAttributes(nodes.map(|node| (node.name, node.attributes)).collect()))
    }

    /// Where each rank runs, or last ran.
    pub fn hosts(&self, job: &JobState) -> Result<Vec<Host>> {
        let job = self.whole(job)?;
        let started = job.placed_units().map(|(unit, state)| {
            let rank = state.spec.rank.or(state.spec.task);
            (rank.unwrap_or(if job.plan.is_some() { 0 } else { unit }), (unit, &state.spec.node))
        });
        let placed = job.plan.iter().flat_map(|plan| {
            plan.live.iter().map(|(&unit, placed)| {
                let task = plan.spec.array.as_ref().and_then(|array| array.of(placed.rank));
                (task.unwrap_or(placed.rank), (unit, &placed.node))
            })
        });
        let ranks = std::collections::BTreeMap::from_iter(started.chain(placed));
        ensure!(!ranks.is_empty(), "job {} has been on no node yet", job.id);
        let attributes = self.node_attributes()?;
        let host = |(rank, (unit, node)): (_, (_, &String))| {
            let [host, site] = ["Host", "Site"].map(|name| attributes.text(node, name));
            Host { rank, unit, node: node.clone(), host, site }
        };
        Ok(ranks.into_iter().map(host).collect())
    }
}

/// What every rank of a gang has said of itself.
pub(super) struct Roll {
    pub ranks: Vec<Hello>,
    pub own: usize,
}

impl Roll {
    /// The notes that a gang must hear for it.
    pub(super) fn is_part(note: &Note) -> bool {
        matches!(note, Note::Hello(_))
    }

    /// Returns once every rank has come this far. `own` need only say what this one offers.
    pub(super) fn call(gang: &mut Gang, own: Hello) -> Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let host: String = nix::unistd::gethostname()?.to_string_lossy().into();
        let free_port = || TcpListener::bind("127.0.0.1:0").ok()?.local_addr().ok();
        let hello = Hello {
            node: own_node(),
            network: stable_hash(&[&boot, &namespace.to_string_lossy(), &host]),
            host,
            port: (gang.own_place() == 0).then(free_port).flatten().map(|address| address.port()),
            ..own
        };
        let ranks = gang.exchange(Note::Hello(hello), "starting", |note| match note {
            Note::Hello(hello) => Some(hello),
            _ => None,
        })?;
        Ok(Self { ranks, own: gang.own_place() })
    }

    /// For each rank, the number of its node, counted in the order of their first ranks.
    pub(super) fn node_numbers(&self) -> Vec<usize> {
        let mut numbers = HashMap::new();
        let number = |hello| {
            let next = numbers.len();
            *numbers.entry(hello).or_insert(next)
        };
        self.ranks.iter().map(|hello| &hello.node).map(number).collect()
    }

    /// The ranks on this one's node.
    pub(super) fn neighbours(&self) -> impl Iterator<Item = usize> {
        (0..self.ranks.len()).filter(|&rank| self.ranks[rank].node == self.ranks[self.own].node)
    }

    /// How many ranks are on this machine, which may have several agents.
    pub(super) fn on_this_machine(&self) -> usize {
        self.ranks.iter().filter(|hello| hello.network == self.ranks[self.own].network).count()
    }

    pub(super) fn is_on_one_machine(&self) -> bool {
        self.on_this_machine() == self.ranks.len()
    }

    /// A file in memory, which goes when this process and its children have.
    fn hostfile(&self) -> Result<String> {
        let mut file = File::from(memfd_create(c"xjob-hosts", MFdFlags::MFD_CLOEXEC)?);
        self.ranks.iter().try_for_each(|hello| writeln!(file, "{}", hello.host))?;
        let kept = fcntl(file.as_fd(), FcntlArg::F_DUPFD(HOSTFILE_DESCRIPTOR))?;
        Ok(format!("/proc/{}/fd/{kept}", std::process::id()))
    }

    pub(super) fn variables(&self) -> Result<Vec<(&'static str, String)>> {
        let list =
            |field: fn(&Hello) -> &str| Vec::from_iter(self.ranks.iter().map(field)).join(",");
        let before = self.neighbours().take_while(|&rank| rank < self.own);
        Ok(vec![
            ("XJOB_HOSTS", list(|hello| &hello.host)),
            ("XJOB_NODES", list(|hello| &hello.node)),
            ("XJOB_HOSTFILE", self.hostfile().context("cannot make the host file")?),
            ("XJOB_NODE_RANK", self.node_numbers()[self.own].to_string()),
            ("XJOB_LOCAL_RANK", before.count().to_string()),
            ("XJOB_LOCAL_RANKS", self.neighbours().count().to_string()),
        ])
    }

    /// How PyTorch, and programs that follow it, find rank 0. A user may have chosen the port.
    pub(super) fn rendezvous(&self) -> Vec<(&'static str, String)> {
        let Hello { host, port, .. } = &self.ranks[0];
        let port = port.filter(|_| std::env::var_os("MASTER_PORT").is_none());
        let mut variables = vec![
            ("MASTER_ADDR", if self.is_on_one_machine() { "127.0.0.1" } else { host }.into()),
            ("RANK", self.own.to_string()),
            ("WORLD_SIZE", self.ranks.len().to_string()),
        ];
        variables.extend(port.map(|port| ("MASTER_PORT", port.to_string())));
        variables
    }
}
