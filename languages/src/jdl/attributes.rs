//! The attributes that exist, for a word on each that a file has and nothing has read.

use super::Ledger;
use super::syntax::{Ad, Kind, Node};
use crate::batch::hint;
use crate::document::{MOST_WARNINGS, quoted};

const KNOWN: &str = "AllowZippedISB ApplicationLauncher ApplicationLauncherArguments Arguments \
    BannedSites BatchSystem CERequirements CpuNumber CPUTime CurrentStep DataAccessProtocol \
    DataRequirements DefaultNodeRetryCount DefaultNodeShallowRetryCount Dependencies Description \
    EnableWmsFeedback Environment Epilogue EpilogueArguments Executable ExpiryTime File FuzzyRank \
    GPUModel GPUNumber HLRLocation HostNumber InputData InputSandbox InputSandboxBaseURI \
    Interactive InteractiveAgent InteractiveAgentArguments JobGroup JobName JobProvenance JobState \
    JobSteps JobType LBAddress ListenerHost ListenerPipeName ListenerPort LogLevel \
    max_running_nodes MyProxyServer node_type NodeName NodeNumber NodeRetryCount Nodes \
    NodesCollocation NumberOfProcessors OutputData OutputPath OutputSandbox \
    OutputSandboxBaseDestURI OutputSandboxDestURI OutputSE Owner OwnerGroup Parameters \
    ParameterStart ParameterStep PerusalFileEnable PerusalFilesDestURI PerusalTimeInterval \
    Platform Priority Prologue PrologueArguments QueueName Rank Requirements RetryCount \
    ShallowRetryCount ShortDeadlineJob SignificantAttributes Site SMPGranularity StdError \
    StdInput StdOutput StorageIndex SubJobs SubJobType Tags Type UserTags VirtualOrganisation \
    WholeNodes ZippedISB";

pub(super) fn warn_of_unread(ad: &Ad, ledger: &Ledger) {
    for entry in &ad.entries {
        if entry.is_read.get() {
            descend(&entry.value, ledger);
            continue;
        } else if ledger.warnings.borrow().len() > 10 * MOST_WARNINGS {
            // These are only counted, and a hint is slow.
            ledger.warn(entry.at, "this is not honoured");
            continue;
        }
        let what = match KNOWN.split(' ').find(|name| name.eq_ignore_ascii_case(&entry.name)) {
            Some(name @ ("ShallowRetryCount" | "DefaultNodeShallowRetryCount")) => {
                format!("{name} is not honoured: a job that a node cannot start always moves on")
            }
            Some(name @ ("Parameters" | "ParameterStart" | "ParameterStep")) => {
                format!(
                    "{name} is not honoured: it is for a JobType of Parametric with a number of Parameters"
                )
            }
            Some(name) => format!("{name} is not honoured"),
            None => {
                let hint = hint(&entry.name, KNOWN.split(' '));
                format!("the unknown attribute {} is ignored{hint}", quoted(&entry.name))
            }
        };
        ledger.warn(entry.at, &what);
    }
}

fn descend(node: &Node, ledger: &Ledger) {
    match &node.kind {
        Kind::Leaf(_) => {}
        Kind::List(items) => items.iter().for_each(|item| descend(item, ledger)),
        Kind::Ad(ad) => warn_of_unread(ad, ledger),
    }
}
