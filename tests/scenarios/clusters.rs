//! Adding, changing and removing the clusters of other batch systems, and the gateways that follow.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::lab::Lab;
use crate::site::{Daemon, Site};
use crate::world::{Log, World, column, list, on_every_log, wait_for};

on_every_log!(
    settings_are_kept_changed_and_removed,
    a_cluster_joins_and_leaves_while_a_manager_runs
);

impl World {
    pub(crate) fn cluster_when(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let show = format!("xjob cluster show {name} --json");
        wait_for(&format!("cluster {name} to change"), || Some(self.json(&show)).filter(&holds))
    }

    pub(crate) fn until_nodes_are(&self, names: Value) {
        wait_for(&format!("the nodes to be {names}"), || {
            (column(list(&self.json("xjob nodes --json")), "name") == names).then_some(())
        })
    }
}

fn settings_are_kept_changed_and_removed(world: World) {
    let added = world.json(
        "xjob cluster add big --json --driver slurm --ssh me@login --ssh-flag -p22 --gateway manual --env A=1 --env B=2 \
         --open --cpus 64 --flag --qos=low --poll 1m --attribute Disk=7 --app hmmer.db=/db --pilots 3 --pilot-mem 2GiB",
    );
    assert_eq!(added["state"], "down");
    assert_eq!(
        added["settings"]["pilots"],
        json!({"most": 3, "cpus": 1, "memory_bytes": 1u64 << 31, "time_limit_s": 3600.0, "idle_s": 60.0})
    );
    world
        .sh("xjob cluster set big --env A= --ssh none --open=false --pilots none --queue long")
        .ok();
    let mut expected = added["settings"].clone();
    let changes = json!({"env": {"B": "2"}, "ssh": null, "ssh_flags": [], "open": false, "pilots": null, "queue": "long"});
    expected.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    assert_eq!(world.json("xjob cluster show big --json")["settings"], expected);
    let shown = world.sh("xjob cluster show big | tr -s ' '").ok().out;
    for line in ["big down slurm 0 0 -", "`xjob gateway big`", "apps.hmmer.db /db", "poll_s 60.0"] {
        assert!(shown.contains(line), "{shown}");
    }

    world.sh(r"(printf '\357\273\277'; xjob cluster drivers fork | sed 's/$/\r/') >mine.toml").ok();
    let own = world.json("xjob cluster add own --driver mine.toml --gateway manual --json");
    assert_eq!(own["settings"]["driver"], "mine");
    assert_eq!(own["settings"]["driver_source"], world.sh("xjob cluster drivers fork").out);
    world.sh("xjob cluster add own --driver fork").says(1, "xjob cluster set");
    world.sh("xjob cluster remove big").ok();
    assert_eq!(column(list(&world.json("xjob cluster list --json")), "name"), json!(["own"]));
    world.sh("xjob cluster remove big").says(1, "no cluster is named");
}

#[test]
fn bad_settings_are_refused_with_the_cause() {
    let site = Site::of_one(World::new(Log::Embedded), 1);
    site.sh("echo '[submit' >broken.toml").ok();
    for (arguments, cause) in [
        ("any --driver fork", "all of them"),
        ("a/b --driver fork", "up to 48 letters"),
        ("n1 --driver fork", "a node is named n1"),
        ("c", "it needs a driver"),
        ("c --driver slrum", "slrum"),
        ("c --driver broken.toml", "line 1"),
        ("c --driver missing.toml", "cannot read missing.toml"),
        ("c --driver /dev/zero", "64 KiB"),
        ("c --driver fork --ssh=-v", "does not start with -"),
        ("c --driver fork --env 'A B=1'", "a variable's name"),
        ("c --driver fork --cpus 0", "cpus must be"),
        ("c --driver fork --poll 1ms", "between polls"),
        ("c --driver fork --attribute FreeCpus=1", "one that xjob supplies"),
        ("c --driver fork --pilot-cpus 2", "--pilots N"),
        ("c --driver fork --pilots 1 --pilot-cpus 8 --cpus 4", "more CPUs than the cluster"),
    ] {
        site.sh(&format!("xjob cluster add {arguments}")).says(1, cause);
    }
    assert_eq!(site.json("xjob cluster list --json"), json!([]));
}

#[test]
fn users_see_no_more_than_they_need_and_change_nothing() {
    let lab = Lab::new("", 0);
    let (admin, ana) = (lab.admin(), lab.add("ana", ""));
    admin.out("xjob cluster add c --driver slurm --gateway manual --ssh hidden --env A=hidden --before hidden --cpus 9");
    let seen = ana.out("xjob cluster list --json");
    assert!(seen.contains("\"cpus\": 9") && !seen.contains("hidden"), "{seen}");
    ana.sh("xjob cluster set c --cpus 1").says(1, "administrator");
    ana.sh("xjob cluster remove c").says(1, "administrator");
    for (body, field) in [
        (r#"{"driver": "fork", "cpu": 1}"#, "\"cpu\""),
        (r#"{"driver": "fork", "pilots": {"most": 1, "cpus": 1, "idle": 5}}"#, "pilots.idle"),
    ] {
        let (status, cause) = admin.ask("PUT /v1/clusters/c", &[], body);
        assert!(status == 400 && cause.contains(field), "{status} {cause}");
    }
}

fn gateways(world: &World) -> Vec<i32> {
    let found = world.sh("for it in $(pgrep -f '^xjob gateway'); do grep -qzx XJOB_HOME=$XJOB_HOME /proc/$it/environ && echo $it; done");
    found.out.lines().map(|pid| pid.parse().unwrap()).collect()
}

fn a_cluster_joins_and_leaves_while_a_manager_runs(world: World) {
    let site = Site::new(world, "", &[]);
    site.sh("xjob cluster add c --driver fork --allow-root --cpus 2").ok();
    let job = site.submit("--cluster c -- gate go");
    site.cluster_when("c", |cluster| cluster["running"] == 1 && cluster["state"] == "up");
    let gateway = gateways(&site)[0];
    kill(Pid::from_raw(gateway), Signal::SIGKILL).unwrap();
    site.sh("timeout 90 xjob submit --cluster c --wait -- true").ok();

    for (change, setting) in [
        ("driver slurm", "driver"),
        ("folder f", "folder"),
        ("ssh 127.0.0.1", "ssh host"),
        ("gateway manual", "gateway"),
    ] {
        let cause = format!(
            "cannot change the {setting} of c while units are queued or running there; run `xjob nodes drain c`"
        );
        site.sh(&format!("xjob cluster set c --{change}")).says(1, &cause);
    }
    site.sh("xjob cluster remove c").ok();
    site.sh("xjob cluster add c --driver fork --folder f").says(1, "cannot change the folder");
    site.open("go");
    site.sh(&format!("timeout 90 xjob wait {job}")).ok();
    site.until_nodes_are(json!([]));
    wait_for("its gateway to end", || gateways(&site).is_empty().then_some(()));
    site.sh("xjob cluster add c --driver fork --folder f --gateway manual").ok();
}

#[test]
fn a_gateway_starts_on_demand_and_under_a_server() {
    let world = World::new(Log::Embedded);
    let run = "xjob cluster add c --driver fork --allow-root && timeout 90 xjob submit --cluster c --wait -- sh -c 'echo $XJOB_NODE >>where'";
    world.sh(run).ok();
    world.cluster_when("c", |cluster| cluster["state"] == "idle");

    let start =
        "env XJOB_HOME=$HOME/server xjob server --json --listen 0 --nats-listen 0 >addresses";
    let _server = Daemon::start(&world, start);
    let found: Value = serde_json::from_str(&world.sorted("addresses", 1)[0]).unwrap();
    let (url, token) = (&found["url"], &found["admin_token_file"]);
    world.sh(&format!("export XJOB_URL={url} XJOB_TOKEN=$(cat {token}); {run}")).ok();
    assert_eq!(world.read("where"), "c\nc\n");
}
