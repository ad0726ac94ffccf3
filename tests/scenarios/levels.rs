//! Service levels: jobs that move when their node no longer suits them.

use serde_json::json;

use crate::site::Site;
use crate::world::*;

on_every_log!(
    a_job_is_warned_and_restarts_on_a_better_node,
    one_that_vacates_waits_and_a_gang_moves_whole
);

/// It notes each start and each warning, and ends at the file `end`.
const SCRIPT: &str = "trap 'echo warned >>story; exit 0' USR1; echo $XJOB_NODE.$XJOB_ATTEMPT >>story; gate end & wait";

fn intrude(site: &Site, node: &str) -> String {
    let job = site.submit(&format!(r#"--require 'Name == "{node}"' -- gate never"#));
    site.until(&job, "state", "running");
    job
}

fn a_job_is_warned_and_restarts_on_a_better_node(world: World) {
    let site = Site::new(world, "", &["--cpus 2"; 3]);
    std::fs::write(site.path("script"), SCRIPT).unwrap();
    site.sh("xjob nodes drain n2 n3").ok();
    let job = site.submit("--leftover kill --while 'Jobs < 2' --warn-signal USR1 --grace 1m --cool-down 1h -- sh script");
    site.sorted("story", 1);
    // With nowhere better to go, it stays. An answer shows that the manager has had its turn.
    let evictions = || {
        site.sh(&format!(
            "xjob update {job} --priority 0 && xjob events {job} | grep -c unit_evicted"
        ))
        .out
    };
    intrude(&site, "n1");
    assert_eq!(evictions(), "0\n");
    site.sh("xjob nodes resume n2").ok();
    site.sorted("story", 3);
    site.sh("xjob nodes resume n3").ok();
    intrude(&site, "n2");
    assert_eq!(evictions(), "1\n");
    site.sh(&format!("xjob migrate {job}")).ok();
    site.sorted("story", 5);
    site.sh(&format!("xjob migrate {job}")).says(1, "no other node");
    site.sh(&format!("touch end; xjob wait {job}")).ok();
    assert_eq!(site.read("story"), "n1.1\nwarned\nn2.2\nwarned\nn3.3\n");
}

fn one_that_vacates_waits_and_a_gang_moves_whole(world: World) {
    let site = Site::new(world, "", &["--cpus 2 --gpus 1"; 2]);
    std::fs::write(
        site.path("script"),
        "trap '' TERM; echo $XJOB_NODE.$XJOB_ATTEMPT >>story; gate end",
    )
    .unwrap();
    let job = site.submit(
        "--nodes 2 --while 'FreeGpus > 0' --else vacate --grace 100ms --cool-down 0s -- sh script",
    );
    site.sorted("story", 2);
    let other = site.submit("--gpus 1 -- gate never");
    site.until(&job, "reason", "requirements");
    assert_eq!(
        column(&site.lines(&format!("xjob events {job} --json | grep unit_ended")), "signal"),
        json!([9, 9])
    );
    site.sh(&format!("xjob cancel {other}; touch end; xjob wait {job}")).ok();
    assert_eq!(site.sorted("story", 4), ["n1.1", "n1.2", "n2.1", "n2.2"]);
}
