//! The example of a web service that scales itself, behind haproxy and under wrk.

use nix::sys::signal::Signal;

use crate::site::Site;
use crate::world::{Started, World, list, number, on_every_log, wait_for};

on_every_log!(a_service_grows_under_load_and_shrinks_after_it);

/// Stops wrk, all of whose requests must have been answered.
#[track_caller]
fn stop(wrk: Started) {
    wrk.signal(Signal::SIGINT);
    let report = wrk.finish().ok().out;
    let answered = report.lines().find_map(|line| line.trim().split_once(" requests in "));
    assert!(answered.is_some_and(|(count, _)| count != "0"), "{report}");
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
}

fn a_service_grows_under_load_and_shrinks_after_it(world: World) {
    let site = Site::new(world, "", &["--cpus 1"; 3]);
    let job =
        site.submit("--time 10m -- $PYTHON $SOURCE/examples/autoscale/controller.py --port 0");
    let url = wait_for("the first worker", || {
        let logs = site.sh(&format!("xjob logs {job}"));
        assert!(!logs.err.contains("Traceback"), "{}", logs.err);
        logs.out.split_whitespace().find(|word| word.starts_with("http://")).map(String::from)
    });
    let reserved = || {
        let reservations = site.json("xjob reserve list --json");
        list(&reservations).iter().map(|one| list(&one["nodes"]).len()).sum::<usize>()
    };
    let busy_nodes = || {
        let nodes = site.json("xjob nodes --json");
        list(&nodes).iter().filter(|node| !list(&node["jobs"]).is_empty()).count()
    };
    assert_eq!(busy_nodes(), 1);

    let wrk = |connections| site.start(&format!("wrk -t1 -c{connections} -d5m --timeout 1m {url}"));
    let (trickle, flood) = (wrk(1), wrk(24));
    wait_for("a worker on each node to have answered requests", || {
        let hosts = site.json(&format!("xjob hosts {job} --json"));
        let serving = list(&hosts).iter().filter(|host| {
            let count =
                site.sh(&format!("xjob metric get requests --job {job} --unit {}", host["unit"]));
            serde_json::from_str(&count.out).is_ok_and(|count| number(&count) > 10.0)
        });
        let nodes =
            std::collections::BTreeSet::from_iter(serving.map(|host| host["node"].as_str()));
        (nodes.len() == 3).then_some(())
    });
    assert_eq!(reserved(), 3);

    stop(flood);
    wait_for("two nodes to be given back", || (reserved() == 1 && busy_nodes() == 1).then_some(()));
    stop(trickle);
    assert!(site.sh(&format!("curl -sf {url}")).ok().out.starts_with("served on n"));
    assert_eq!(site.show(&job)["state"], "running");

    site.sh(&format!("xjob cancel {job}")).ok();
    wait_for("the reservation to go", || (reserved() == 0).then_some(()));
}
