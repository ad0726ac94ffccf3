//! The order in which jobs start: priorities, holds, recent use and limits.

use serde_json::json;

use crate::lab::Lab;
use crate::site::Site;
use crate::world::*;

on_every_log!(priorities_and_holds_order_the_queue, limits_hold_jobs_back_and_give_defaults);

fn priorities_and_holds_order_the_queue(world: World) {
    let site = Site::of_one(world, 1);
    site.until(&site.submit("-- gate go"), "state", "running");
    for (name, flags) in [
        ("a", "--priority -1"),
        ("b", ""),
        ("c", "--priority 5"),
        ("d", "--priority 9 --hold"),
        ("e", ""),
        ("f", ""),
    ] {
        site.submit(&format!("--name {name} {flags} -- sh -c 'echo {name} >>order'"));
    }
    site.sh("xjob update f --priority 7 && xjob hold b && touch go && xjob wait a").ok();
    assert_eq!(site.json("xjob status b --json")["reason"], "held");
    site.sh("xjob release d && xjob wait d && xjob release b && xjob wait b").ok();
    assert_eq!(site.read("order").replace('\n', ""), "fceadb");
    site.sh("xjob hold a").says(1, "it has ended");
}

fn limits_hold_jobs_back_and_give_defaults(world: World) {
    let site = Site::of_one(world, 8);
    site.sh("xjob limits set --cpus 3 --jobs 2 --time 1h --default-time 100ms --default-mem 64M")
        .ok();
    site.sh("xjob submit --wait -- gate never");
    assert_eq!(site.last()["reason"], "timeout");
    let first = site.submit("--time 1h --cpus 2 -- gate go");
    let waits_for = |flags: &str, words: &str| {
        let job = site.submit(&format!("{flags} -- gate go"));
        assert!(
            site.until(&job, "reason", "limit")["detail"].as_str().unwrap().contains(words),
            "{flags}"
        );
        job
    };
    site.until(&first, "state", "running");
    assert_eq!(site.node("n1")["used_memory_bytes"], 64 << 20);
    let large = waits_for("--time 1h --cpus 2", "at most 3 CPUs");
    waits_for("--time 2h", "at most 1h");
    site.until(&site.submit("--time 1h -- gate go"), "state", "running");
    site.sh("xjob limits set --cpus none").ok();
    waits_for("--time 1h", "at most 2 of");
    let user = &site.json("xjob limits --json")["users"][0];
    assert_eq!(
        json!([user["running_jobs"], user["charged_cpus"], user["effective_limits"]["jobs"]]),
        json!([2, 3.0, 2])
    );
    site.sh(&format!("touch go; xjob wait {large}")).ok();
    site.sh("xjob limits set --default-time 2h").says(1, "longer than the limit");
}

#[test]
fn whoever_has_used_less_goes_first() {
    let lab = Lab::new("", 1);
    let [ana, bo] = ["ana", "bo"].map(|name| lab.add(name, ""));
    ana.out("xjob submit -- gate go");
    let used = || {
        number(&named(list(&lab.json("xjob limits --json")["users"]), "ana")["recent_use_cpu_s"])
    };
    wait_for("some use", || (used() > 1.0).then_some(()));
    let last = ana.out("xjob submit -- sh -c 'echo ana >>order'");
    bo.out("xjob submit -- sh -c 'echo bo >>order'");
    ana.out(&format!("touch go; xjob wait {last}"));
    assert_eq!(lab.read("order"), "bo\nana\n");
    assert_eq!(
        column(
            list(
                &serde_json::from_str::<serde_json::Value>(&bo.out("xjob limits --json")).unwrap()
                    ["users"]
            ),
            "name"
        ),
        json!(["bo"])
    );
}
