//! Which node gets a job, when, and what a job that waits says.

use serde_json::json;

use crate::site::Site;
use crate::world::*;

on_every_log!(
    policies_choose_among_nodes_with_room,
    a_burst_is_accepted_and_started_at_the_rate,
    nothing_is_oversubscribed,
    a_drained_node_finishes_and_gets_no_more
);

fn nothing_is_oversubscribed(world: World) {
    let site = Site::new(world, "", &["--cpus 4 --mem 1GiB"]);
    let first = site.submit("--cpus 3 --mem 600M -- gate go");
    site.until(&first, "state", "running");
    let waiting = [site.submit("--cpus 2 -- true"), site.submit("--mem 500M -- true")];
    assert_eq!(
        site.until(&waiting[0], "reason", "resources")["detail"],
        "it is in line for a node with 2 CPUs"
    );
    site.until(&waiting[1], "reason", "resources");
    site.submit("--wait --mem 400M -- true");
    let node = site.node("n1");
    assert_eq!(
        json!([node["used_cpus"], node["used_memory_bytes"], node["used_slots"]]),
        json!([3, 600 << 20, 1])
    );
    assert_within(&node["load"], 0.0..);
    for flags in ["--mem 2G", "--nodes 2"] {
        let job = site.submit(&format!("{flags} -- true"));
        assert_eq!(site.until(&job, "reason", "unsatisfiable")["state"], "submitted");
    }
    site.open("go");
    site.sh(&format!("xjob wait {}", waiting.join(" "))).ok();

    // Each task takes one of two folders, and fails if neither is free.
    let task = "for d in a b; do mkdir $d && { sleep 0.01; exec rmdir $d; }; done; exit 1";
    site.submit(&format!("--wait --cpus 2 --array 1-60 -- sh -c '{task}'"));
}

/// Where twelve jobs go that are submitted one by one and stay.
fn nodes_under(log: Log, policy: &str, cpus: [u32; 3]) -> String {
    let agents = cpus.map(|cpus| format!("--cpus {cpus}"));
    let site = Site::new(
        World::new(log),
        &format!("--policy {policy}"),
        &agents.each_ref().map(String::as_str),
    );
    for count in 1..=12 {
        site.submit("-- sh -c 'echo ${XJOB_NODE#n} >>nodes; gate never'");
        site.sorted("nodes", count);
    }
    site.read("nodes").replace('\n', "")
}

fn policies_choose_among_nodes_with_room(world: World) {
    let log = world.log();
    assert_eq!(nodes_under(log, "round-robin", [2, 5, 20]), "123123232323");
    assert_eq!(nodes_under(log, "least-used", [2, 4, 8]), "123323312332");
    let random = nodes_under(log, "random", [20, 20, 20]);
    assert!(
        ["1", "2", "3"].iter().all(|node| random.contains(node)) && random != "123123123123",
        "{random}"
    );
}

fn a_burst_is_accepted_and_started_at_the_rate(world: World) {
    let site = Site::new(world, "--start-rate 0.01", &["--cpus 100"]);
    let jobs: Vec<_> = (0..5).map(|_| site.submit("-- true")).collect();
    site.until(&jobs[4], "reason", "start_rate");
    site.until(&jobs[0], "state", "done");
    let states = column(list(&site.json("xjob ps --all --json")), "state");
    assert_eq!(states, json!(["done", "submitted", "submitted", "submitted", "submitted"]));
}

fn a_drained_node_finishes_and_gets_no_more(world: World) {
    let site = Site::new(world, "", &["--cpus 2"]);
    let first = site.submit("-- gate go");
    site.until(&first, "state", "running");
    site.sh("xjob nodes drain n1").ok();
    let second = site.submit("-- true");
    site.until(&second, "reason", "nodes");
    assert_eq!(site.node("n1")["state"], "draining");
    site.sh(&format!("touch go; xjob wait {first}")).ok();
    assert_eq!(site.node("n1")["state"], "drained");
    site.sh(&format!("xjob nodes resume n1 && xjob wait {second}")).ok();
    site.sh("xjob nodes drain n9").says(1, "no node is named \"n9\"");
    site.sh(&format!("XJOB_URL={} xjob agent --name n1", site.whole_log()))
        .says(1, "running here already");
}

#[test]
fn an_array_leaves_a_node_where_its_user_no_longer_has_an_account() {
    let site = Site::new(World::new(Log::Server), "", &["--cpus 1"; 2]);
    // Enough short tasks for some to be sent ahead; then each node is held by one, while the mapping changes.
    let task = "[ $XJOB_TASK -le 300 ] || { echo $XJOB_NODE >>late; gate go; }";
    site.submit(&format!("--array 1-900 --retries 1 -- sh -c '{task}'"));
    site.sorted("late", 2);
    site.sh("xjob user set $(id -un) --account '*=' --account n2=$(id -un)").ok();
    let is_sent_to_n1 = |event: &&serde_json::Value| event["node"] == "n1";
    // A round that was decided before the change is in the log before this one's answer.
    site.sh("xjob update last --name moved").ok();
    let before = site.events("units_placed").iter().filter(is_sent_to_n1).count();
    site.sh("touch go; xjob wait").ok();
    assert_eq!(site.events("units_placed").iter().filter(is_sent_to_n1).count(), before);
}
