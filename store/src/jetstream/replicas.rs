//! How many copies of a stream the servers can be trusted with.
//!
//! A 2.9 leader that dies or is cut off keeps the messages that it alone had. When it returns, its copy has them
//! in place of as many that the next leader has acknowledged, and no reader can tell or choose which copy it gets.

use async_nats::ServerInfo;

/// On a cluster of servers.
const REPLICAS: usize = 3;
/// Earlier servers have known faults in clusters and between accounts.
const SOUND: [u32; 3] = [2, 10, 27];

pub(super) fn is_dated(version: &str) -> bool {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    numbers[..] < SOUND[..]
}

/// For a new stream.
pub(super) fn wanted(server: &ServerInfo) -> usize {
    if server.cluster.is_none() || is_dated(&server.version) { 1 } else { REPLICAS }
}

/// What to tell the administrator of a cluster that does not keep the log as safe as they would expect.
pub(super) fn caution(server: &ServerInfo, is_single: bool) -> Option<String> {
    let fault = format!(
        "replicas on nats-server {} can lose acknowledged messages, unlike those on 2.10.27 or later",
        server.version
    );
    let alone =
        "the log has one copy, and stands still while any server that has a part of it is away";
    match (is_single, is_dated(&server.version)) {
        (false, is_dated) => is_dated.then_some(fault),
        // A leaf node names a cluster even if it is alone, but no addresses.
        (true, _) if server.connect_urls.is_empty() => None,
        (true, true) => Some(format!("{alone}: {fault}")),
        (true, false) => Some(format!(
            "{alone}; for each of its streams, run `nats stream edit --replicas {REPLICAS}`"
        )),
    }
}
