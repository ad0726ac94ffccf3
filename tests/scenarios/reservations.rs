//! Resources that are set aside, now and later, and how they grow and shrink.

use serde_json::{Value, json};

use crate::lab::Lab;
use crate::site::{Daemon, Site};
use crate::world::*;

on_every_log!(
    a_reservation_keeps_its_resources_for_its_jobs,
    a_job_grows_and_shrinks_its_own_from_inside,
    a_future_one_is_backfilled_and_ends_its_jobs,
);

fn nodes_of(site: &Site, name: &str) -> Value {
    column(list(&named(list(&site.json("xjob reserve list --json")), name)["nodes"]), "name")
}

fn a_reservation_keeps_its_resources_for_its_jobs(world: World) {
    let site = Site::new(world, "", &["--cpus 3"; 2]);
    site.sh(
        "xjob reserve create --name whole --exclusive && xjob reserve create --name part --cpus 2",
    )
    .ok();
    assert_eq!([nodes_of(&site, "whole"), nodes_of(&site, "part")], [json!(["n1"]), json!(["n2"])]);
    assert_eq!(column(list(&site.json("xjob nodes --json")), "free_slots"), json!([0, 1]));
    let outside = [(); 2].map(|()| site.submit("-- gate out"));
    site.until(&outside[1], "reason", "resources");
    assert!(site.sh("xjob why").ok().out.contains("it is reserved"));
    let inside = [(); 3]
        .map(|()| site.submit("--reservation part -- sh -c 'echo $XJOB_NODE >>inside; gate in'"));
    assert_eq!(site.sorted("inside", 2), ["n2", "n2"]);
    site.until(&inside[2], "reason", "resources");
    site.sh("xjob reserve grow part --cpus 1").says(1, "n2 has not that much free");
    site.sh("xjob reserve shrink part --cpus 1").says(1, "its jobs have 2 CPUs on n2");
    site.sh("xjob reserve grow part --nodes 1").says(1, "too few are free");
    site.sh("xjob reserve create --nodes 3").says(1, "there are only 2");
    site.sh("xjob reserve create --name part").says(1, "has that name");
    site.sh("xjob reserve shrink part --nodes 1").says(1, "no node left");
    site.sh("xjob reserve create --start 2001-01-01").says(1, "from now to ten years");
    site.sh("xjob submit --reservation none -- true").says(1, "no reservation");

    site.sh(&format!("xjob cancel {} && xjob reserve release whole", outside[1])).ok();
    assert_eq!(site.sh("xjob reserve grow part --nodes 1").ok().out, "n1\n");
    assert_eq!(site.sorted("inside", 3), ["n1", "n2", "n2"]);
    // The job that is evicted starts again on what is left.
    assert_eq!(site.sh("xjob reserve shrink part --node n1 --evict").ok().out, "n1\n");
    site.until(&inside[2], "reason", "resources");
    site.sh(&format!("touch in out; xjob wait {}", inside.join(" "))).ok();
    assert_eq!(site.sorted("inside", 4), ["n1", "n2", "n2", "n2"]);
    let large = site.submit("--reservation part --cpus 3 -- true");
    site.until(&large, "reason", "reservation");
    site.sh("xjob reserve release part").ok();
    assert_eq!(site.until(&large, "state", "failed")["reason"], "reservation");
}

fn a_job_grows_and_shrinks_its_own_from_inside(world: World) {
    let site = Site::new(world, "", &["--cpus 1"; 3]);
    let script = "xjob reserve grow --nodes 2 >added && xjob spawn --one-per-node -- sh -c 'echo $XJOB_NODE >>spawned; gate end' &&
        gate shrink && xjob reserve shrink --nodes 2 --evict >removed; gate end";
    std::fs::write(site.path("script"), script).unwrap();
    let job = site.submit("-- sh script");
    assert_eq!(site.sorted("spawned", 3), ["n1", "n2", "n3"]);
    assert_eq!(site.sorted("added", 2), ["n2", "n3"]);
    let other = site.submit("--nodes 2 -- true");
    site.until(&other, "reason", "resources");
    site.sh(&format!("touch shrink; xjob wait {other}")).ok();
    assert_eq!(site.sorted("removed", 2), ["n2", "n3"]);
    assert_eq!(site.sh(&format!("xjob reserve grow {job} --node n3")).ok().out, "n3\n");
    site.sh(&format!("touch end; xjob wait {job} && xjob submit --wait --nodes 3 -- true")).ok();
    assert_eq!(site.json("xjob reserve list --json"), json!([]));
}

fn a_future_one_is_backfilled_and_ends_its_jobs(world: World) {
    let site = Site::of_one(world, 2);
    site.sh("xjob reserve create --name later --exclusive --start +1h --time 1h").ok();
    site.sh("xjob reserve create --start +90m --time 1h").says(1, "too few are free");
    site.sh("xjob reserve create --start +2h1m --time 1h").ok();
    let [endless, long, inside] = ["", "--time 61m", "--reservation later"]
        .map(|flags| site.submit(&format!("{flags} -- true")));
    site.submit("--wait --time 50m -- true");
    for job in [endless, long] {
        site.until(&job, "reason", "resources");
    }
    assert!(
        site.until(&inside, "reason", "reservation")["detail"]
            .as_str()
            .unwrap()
            .contains("begins at")
    );

    // It begins by itself. Then its end is brought forward, to a moment after now.
    site.sh("xjob reserve create --name soon --cpus 2 --start +1s --time 30m").ok();
    let job = site.submit("--reservation soon -- gate never");
    site.until(&job, "state", "running");
    let end: jiff::Timestamp = named(list(&site.json("xjob reserve list --json")), "soon")["end"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    wait_for("the reservation to shrink", || {
        let less = end.duration_since(jiff::Timestamp::now()).as_secs() - 2;
        (site.sh(&format!("xjob reserve shrink soon --time {less}s")).code == Some(0)).then_some(())
    });
    let ended = site.until(&job, "state", "failed");
    assert_eq!(
        json!([ended["reason"], ended["detail"]]),
        json!(["timeout", "its reservation has ended"])
    );
}

#[test]
fn rivals_at_two_managers_never_get_the_same_node() {
    let site = Site::new(World::new(Log::JetStream), "", &["--cpus 2"; 3]);
    let _second = Daemon::start(&site, "xjob manager");
    site.sh("for n in 1 2 3 4 5 6 7 8; do xjob reserve create --exclusive --name r$n & done >granted; wait").ok();
    let all = site.json("xjob reserve list --json");
    let mut nodes: Vec<_> =
        list(&all).iter().map(|one| one["nodes"][0]["name"].as_str().unwrap()).collect();
    nodes.sort_unstable();
    assert_eq!((nodes, site.read("granted").lines().count()), (vec!["n1", "n2", "n3"], 3));
}

#[test]
fn it_works_with_no_set_up() {
    let world = World::new(Log::Embedded);
    world.sh("xjob reserve create --name mine && xjob submit --wait --reservation mine -- true && xjob reserve release mine").ok();
    world.sh("xjob reserve release mine").says(1, "no reservation");
}

#[test]
fn a_reservation_is_its_owners_and_counts_against_their_limits() {
    let lab = Lab::new("", 4);
    let [ana, bo] = ["ana", "bo"].map(|name| lab.add(name, ""));
    lab.admin().out("xjob limits set --cpus 2 && xjob limits set bo --cpus 1 --time 1h");
    ana.out("xjob reserve create --name hers --cpus 2");
    ana.sh("xjob reserve grow hers --cpus 1").says(1, "ana may have at most 2 CPUs");
    let waiting = ana.out("xjob submit -- true");
    lab.until(&waiting, "reason", "limit");
    ana.out("xjob submit --wait --reservation hers -- true");
    for command in
        ["submit --reservation hers -- true", "reserve release hers", "reserve grow hers --cpus 1"]
    {
        bo.sh(&format!("xjob {command}")).says(1, "that reservation is ana's");
    }
    bo.sh("xjob reserve create --user ana").says(1, "only an administrator");
    bo.sh("xjob reserve create --cpus 2").says(1, "bo may have at most 1 CPU");
    bo.sh("xjob reserve create --time 2h").says(1, "bo may ask for at most 1h");
    bo.sh("xjob limits set bo --cpus none").says(1, "only an administrator");
    lab.admin().out("xjob reserve shrink hers --cpus 1");
    ana.out(&format!("xjob wait {waiting}"));
}

#[test]
fn a_job_at_its_owners_limit_spawns_only_into_what_it_has() {
    let site = Site::of_one(World::new(Log::Embedded), 8);
    site.sh("xjob limits set --cpus 3").ok();
    let job = site.submit("-- gate end");
    site.until(&job, "state", "running");
    let spawn = |flags: &str| {
        site.sh(&format!("xjob spawn last {flags} -- sh -c 'echo >>spawned; gate end'")).ok()
    };
    site.sh("xjob reserve grow last --cpus 1").ok();
    ["--cpus 1", "--cpus 1", ""].into_iter().for_each(|flags| _ = spawn(flags));
    site.sorted("spawned", 3);
    spawn("--cpus 1");
    site.until(&job, "reason", "limit");
    assert_eq!(site.json("xjob limits --json")["users"][0]["charged_cpus"], 3.0);
    site.sh("touch end; xjob wait").ok();
}
