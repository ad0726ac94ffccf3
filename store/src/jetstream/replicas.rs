//! How many copies of a stream the servers can be trusted with.
//!
//! A 2.9 leader that dies or is cut off keeps the messages that it alone had. When it returns, its copy has them
//! in place of as many that the next leader has acknowledged, and no reader can tell or choose which copy it gets.

use async_nats::ServerInfo;
use async_nats::jetstream::stream::Config;

/// On a cluster of servers.
const REPLICAS: usize = 3;
/// Earlier servers have known faults in clusters and between accounts.
pub const SOUND_NATS: &str = "2.10.27";

pub fn is_dated_nats(version: &str) -> bool {
    let numbers = |version: &str| -> Vec<u32> {
        version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
    };
    numbers(version) < numbers(SOUND_NATS)
}

/// For a new stream.
pub(super) fn wanted(server: &ServerInfo) -> usize {
    if server.cluster.is_none() || is_dated_nats(&server.version) { 1 } else { REPLICAS }
}

/// A leaf node that is alone gives its own name as its cluster's.
pub(super) fn has_peers(server: &ServerInfo) -> bool {
    server.cluster.as_ref().is_some_and(|cluster| *cluster != server.server_name)
}

/// For servers that have peers.
pub(super) fn caution(version: &str, streams: &[Config]) -> Option<String> {
    let singles = streams.iter().filter(|stream| stream.num_replicas == 1);
    let singles: Vec<_> = singles.map(|stream| &*stream.name).collect();
    let alone = format!(
        "there is only one copy of {}, so the log stands still while a server that has one is away",
        singles.join(", ")
    );
    let fault = format!("replicas on nats-server {version} can lose acknowledged messages");
    let upgrade = format!(
        "once all servers have {SOUND_NATS} or later, run `nats stream edit STREAM --replicas {REPLICAS}` for each"
    );
    match is_dated_nats(version) {
        true if singles.len() < streams.len() => {
            Some(format!("{fault}; upgrade to {SOUND_NATS} or later"))
        }
        true => Some(format!("{alone}; {fault}; {upgrade}")),
        false => (!singles.is_empty()).then(|| format!("{alone}; {upgrade}")),
    }
}
