//! Units that start all together or not at all, and end together.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::site::Site;
use crate::world::*;

on_every_log!(
    one_failure_ends_the_rest_and_the_job_is_retried_whole,
    rival_gangs_take_turns_and_short_jobs_use_what_is_held
);

fn one_failure_ends_the_rest_and_the_job_is_retried_whole(world: World) {
    let site = Site::new(world, "", &["--cpus 2"; 2]);
    let script = "echo $XJOB_ATTEMPT.$XJOB_RANK >>began; touch $XJOB_ATTEMPT.$XJOB_RANK
        [ $XJOB_RANK = 1 ] || exec gate never; for rank in 0 2 3; do gate $XJOB_ATTEMPT.$rank; done; exit 7";
    std::fs::write(site.path("script"), script).unwrap();
    assert_eq!(
        site.sh("xjob submit --wait --nodes 2 --ranks 4 --retries 1 -- sh script").code,
        Some(7)
    );
    assert_eq!(site.sorted("began", 8), ["1.0", "1.1", "1.2", "1.3", "2.0", "2.1", "2.2", "2.3"]);
    assert_eq!(
        column(&site.events("job_recalled"), "cause"),
        json!(["rank 1 failed", "rank 1 failed"])
    );

    let job = site.submit(
        "--nodes 2 --keep-going -- sh -c '[ $XJOB_RANK = 1 ] && exit 3; gate go; touch survived'",
    );
    wait_for("the failure", || site.events("unit_ended").pop());
    assert_eq!(site.sh(&format!("touch go; xjob wait {job}")).code, Some(3));
    assert!(site.path("survived").exists());

    let ran = site.sh("xjob submit --wait --quiet --part 'touch ran' --part ./missing");
    assert!(ran.code == Some(127) && ran.err.contains("command not found"), "{}", ran.err);
    assert!(!site.path("ran").exists());
}

fn rival_gangs_take_turns_and_short_jobs_use_what_is_held(world: World) {
    let site = Site::new(world, "", &["--cpus 1"; 3]);
    let running = site.submit("--time 1h -- gate go");
    site.until(&running, "state", "running");
    let gangs =
        ["a", "b"].map(|name| site.submit(&format!("--nodes 3 -- sh -c 'echo {name} >>order'")));
    let long = site.submit("--time 2h -- sh -c 'echo c >>order'");
    site.submit("--wait --time 10m --nodes 2 -- true");
    site.until(&long, "reason", "resources");
    assert!(
        site.sh(&format!("xjob why {long}")).ok().out.contains("kept for the first job in line")
    );
    assert!(site.json(&format!("xjob why {} --json", gangs[0]))["expected_start"].is_string());
    site.sh(&format!("touch go; xjob wait {long}")).ok();
    assert_eq!(site.read("order").replace('\n', ""), "aaabbbc");
}

#[test]
fn nothing_starts_until_every_node_has_prepared() {
    let site = Site::new(World::new(Log::JetStream), "", &["--cpus 1 --timeout 20s"; 3]);
    site.agents[1].signal(Signal::SIGSTOP);
    site.submit(r#"--nodes 2 --rank 'Name != "n3"' -- sh -c 'echo $XJOB_NODE >>began'"#);
    wait_for("the other to prepare", || site.events("unit_prepared").pop());
    assert!(site.events("unit_started").is_empty());
    site.agents[1].signal(Signal::SIGKILL);
    site.sh("xjob wait").ok();
    assert_eq!(site.sorted("began", 2), ["n1", "n3"]);
    assert_eq!(site.events("job_recalled").len(), 1);
}
