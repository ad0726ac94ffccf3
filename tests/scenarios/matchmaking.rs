//! Requirements, ranks, parts, `xjob why`, and launches that fail.

use serde_json::json;

use crate::site::Site;
use crate::world::*;

on_every_log!(
    expressions_choose_the_node_and_why_names_the_clause,
    parts_start_together_across_sites
);

fn node_for(site: &Site, flags: &str) -> String {
    site.sh(&format!("xjob submit --wait {flags} -- sh -c 'echo $XJOB_NODE >node'")).ok();
    site.read("node").trim().into()
}

fn expressions_choose_the_node_and_why_names_the_clause(world: World) {
    let agents = [
        "--cpus 1 --mem 8G --site a --software GROMACS",
        "--cpus 4 --mem 1G --site b --attribute Speed=3",
        "--cpus 2 --mem 2G --site b --attribute Speed=7",
    ];
    let site = Site::new(world, "", &agents);
    for (flags, node) in [
        (
            r#"--require 'member("gromacs", other.GlueHostApplicationSoftwareRunTimeEnvironment)'"#,
            "n1",
        ),
        (
            r#"--require 'other.GlueCEStateStatus == "production"' --rank other.GlueCEStateFreeCPUs"#,
            "n2",
        ),
        ("--rank Speed", "n3"),
        ("--require 'Speed > 0' --rank -Speed", "n2"),
        ("--require 'Speed is undefined'", "n1"),
        ("--mem 900M --require 'Memory > 2 * my.RequestMemory' --rank Cpus", "n3"),
    ] {
        assert_eq!(node_for(&site, flags), node, "{flags}");
    }
    let job = site.submit(r#"--cpus 2 --require 'Site == "b" && Speed > 5 && Memory < 2000 && (Colour == 1 || Cpus > 1)' -- true"#);
    site.until(&job, "reason", "requirements");
    let why = site.json("xjob why --json");
    let causes = list(&why["parts"][0]["ruled_out"])
        .iter()
        .map(|out| json!([out["clause"], out["cause"], out["nodes"]]));
    let expected = json!([
        ["Site == \"b\"", "false", ["n1"]],
        ["Speed > 5", "false", ["n2"]],
        ["Speed > 5", "undefined", ["n1"]],
        ["Memory < 2000", "false", ["n1", "n3"]],
        ["(Colour == 1 || Cpus > 1)", "undefined, as no node has Colour", ["n1"]],
        [null, "it does not have 2 CPUs", ["n1"]],
    ]);
    assert_eq!(json!(causes.collect::<Vec<_>>()), expected);
    site.sh("xjob update last --require 'Speed > 5' && xjob wait").ok();
}

fn parts_start_together_across_sites(world: World) {
    let site =
        Site::new(world, "", &["--cpus 2 --site a", "--cpus 2 --site b", "--cpus 2 --site b"]);
    std::fs::write(site.path("say"), "echo $XJOB_RANK $XJOB_NODE $XJOB_CPUS $1 >>said").unwrap();
    site.submit(r#"--wait --part '--nodes 2 --cpus 2' --part "--ranks 2 --require 'Site == \"a\"' -- sh say own" -- sh say usual"#);
    assert_eq!(
        site.sorted("said", 4),
        ["0 n2 2 usual", "1 n3 2 usual", "2 n1 1 own", "3 n1 1 own"]
    );
    let job = site.submit("--part '--nodes 3 --cpus 2' --part '--cpus 1' -- true");
    assert!(
        site.until(&job, "reason", "unsatisfiable")["detail"]
            .as_str()
            .unwrap()
            .contains("together")
    );
}

#[test]
fn a_launch_that_fails_is_tried_on_the_next_candidate() {
    let mut site = Site::new(World::new(Log::JetStream), "", &["--cpus 1"]);
    site.submit("-- ./missing");
    site.sh("xjob wait").says(127, "failed");
    if !nix::unistd::geteuid().is_root() {
        return skip("it needs root").unwrap_or(());
    }
    // Without --allow-root it refuses every job.
    site.agents.push(crate::site::Daemon::start(&site, "xjob agent --name n0 --cpus 8"));
    site.sh("xjob nodes --wait 2").ok();
    assert_eq!(node_for(&site, "--rank Cpus"), "n1");
    assert_eq!(column(&site.events("units_placed"), "node"), json!(["n0", "n1"]));
    site.submit("--wait --array 1-20 --rank Cpus -- true");
    // Once it has started elsewhere, that is forgotten: it waits for a node like any other job.
    let job = site.submit("--rank Cpus -- sh -c 'touch began; gate never'");
    wait_for("its start", || site.path("began").exists().then_some(()));
    site.sh(&format!(
        "xjob update {job} --retries 1 && xjob nodes drain n1 && xjob signal {job} KILL"
    ))
    .ok();
    assert_eq!(site.until(&job, "reason", "nodes")["state"], "submitted");
    let ran = site.sh(r#"xjob submit --wait --quiet --require 'Name == "n0"' -- true"#);
    assert!(ran.code == Some(126) && ran.err.contains("--allow-root"), "{}", ran.err);
}

#[test]
fn bad_expressions_are_refused_with_their_place() {
    let world = World::new(Log::Embedded);
    world
        .sh("xjob submit --require 'Cpus > 1 &&\n  Memory >' -- true")
        .says(2, "line 2, column 11");
    world.sh("xjob submit --rank 'nosuch(1)' -- true").says(2, "line 1, column 1");
    world
        .sh(&format!("xjob submit --while '{}1{}' -- true", "(".repeat(1000), ")".repeat(1000)))
        .says(2, "nest");
    world.sh("xjob submit --part '--require Cpus+' -- true").says(2, "line 1, column 6");
    world.sh("xjob submit --nodes 2 --ranks 3 -- true").says(1, "divide evenly");
    assert_eq!(world.json("xjob ps --all --json"), json!([]));
}
