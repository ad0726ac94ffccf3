//! Lua: administrators' scripts, users' conditions, and the console.

use std::fs::{self, File};
use std::io::Write;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::lab::Lab;
use crate::site::{Daemon, Site};
use crate::world::*;

on_every_log!(
    a_sensor_a_metric_and_a_policy_place_jobs_and_fall_back,
    versions_are_numbered_alike_for_everyone,
    conditions_in_lua_fire_and_failing_ones_are_switched_off,
    the_console_reads_and_steers_the_cluster,
);

/// Nodes that report often, each with a home of its own and so with its own folder `sensors`.
fn two_nodes(world: World) -> Site {
    // The embedded log is in the home, so there they share all but that folder.
    world
        .sh("touch daemons && xjob ps && for n in n1 n2; do mkdir -p $n/sensors && ln -s $PWD/home/* $n/; done")
        .ok();
    let mut site = Site::new(world, "", &[]);
    for node in ["n1", "n2"] {
        let agent = format!(
            "env XJOB_HOME=$PWD/{node} xjob agent --allow-root --name {node} --cpus 2 --timeout 5s"
        );
        site.agents.push(Daemon::start(&site, &agent));
    }
    site.sh("timeout 90 xjob nodes --wait 2").ok();
    site
}

fn load(world: &World, kind: &str, name: &str, source: &str) -> Ran {
    fs::write(world.path("script.lua"), source).unwrap();
    world.sh(&format!("xjob script load {kind} script.lua --name {name}"))
}

/// Of that version, once it has failed; and the version that is then in use.
fn failure(world: &World, name: &str, version: usize) -> (Value, Value) {
    wait_for("the failure", || {
        let script = named(list(&world.json("xjob script list --json")), name).clone();
        let failure = &script["versions"][version - 1]["failure"];
        failure.is_object().then(|| (failure["cause"].clone(), script["version"].clone()))
    })
}

fn a_sensor_a_metric_and_a_policy_place_jobs_and_fall_back(world: World) {
    let site = two_nodes(world);
    let until = |name: &str, values: Value| {
        wait_for(&format!("{name} to be {values}"), || {
            let nodes = site.json("xjob nodes --json");
            (Value::from_iter(list(&nodes).iter().map(|node| node["attributes"][name].clone()))
                == values)
                .then_some(())
        })
    };
    let heat = |first: f64, second: f64| {
        site.sh(&format!("echo {first} >n1/sensors/heat; echo {second} >n2/sensors/heat")).ok();
        until("mean_heat", json!([first, second]));
    };
    // A manager may read the nodes' reports a little later than this test does.
    let goes_to = |node: &str| {
        let place = || site.show(&site.submit("--wait -- true"))["units"][0]["node"].clone();
        wait_for(&format!("jobs to go to {node}"), || {
            (0..3).all(|_| place() == node).then_some(())
        });
    };
    site.sh("cd $SOURCE/examples/lua && xjob script load sensor heat.lua && xjob script load metric mean_heat.lua && xjob script load policy coolest.lua").ok();
    heat(70.0, 40.0);
    goes_to("n2");

    for (version, body, cause) in [
        (2, "return node.no_such.thing", "line 1: attempt to index a nil value (field 'no_such')"),
        (3, "\nwhile true do end", "line 2: it took more than 100000 steps"),
    ] {
        load(&site, "policy", "coolest", &format!("function rank(node) {body} end")).ok();
        goes_to("n2");
        assert_eq!(failure(&site, "coolest", version), (json!(cause), json!(1)));
    }
    load(&site, "sensor", "heat", "function sense() while true do end end").ok();
    load(&site, "metric", "mean_heat", "input = 'heat' function derive() error('no') end").ok();
    assert_eq!(
        failure(&site, "heat", 2),
        (json!("line 1: it took more than 5000000 steps"), json!(1))
    );
    assert_eq!(failure(&site, "mean_heat", 2), (json!("line 1: no"), json!(1)));
    heat(30.0, 50.0);
    goes_to("n1");

    heat(95.0, 95.0);
    let waiting = wait_for("a job that no node takes", || {
        let job = site.submit("-- true");
        let is_decided =
            |status: &Value| status["state"] != "submitted" || status["detail"].is_string();
        let status = wait_for("a decision", || {
            Some(site.json(&format!("xjob status {job} --json"))).filter(is_decided)
        });
        (status["state"] == "submitted").then_some(job)
    });
    site.sh(&format!(
        "xjob script remove coolest && xjob script remove heat && timeout 90 xjob wait {waiting}"
    ))
    .ok();
    until("mean_heat", json!([null, null]));
}

#[test]
fn a_sensor_reads_only_what_is_meant_for_it() {
    let site = two_nodes(World::new(Log::JetStream));
    site.sh("echo secret >private; for n in n1 n2; do ln -s $PWD/private $n/sensors/link; done")
        .ok();
    for (name, path) in [("up", "../../private"), ("link", "link"), ("own", "/proc/self/environ")] {
        load(&site, "sensor", name, &format!("function sense() return read('{path}') end")).ok();
        let (cause, in_use) = failure(&site, name, 1);
        assert!(cause.as_str().unwrap().contains("cannot read") && in_use.is_null(), "{cause}");
    }
    load(&site, "sensor", "os", "function sense(node) return {name = read('/proc/sys/kernel/ostype'):match('%a+'), of = node.NAME} end").ok();
    load(&site, "metric", "loads", "input = 'load' function derive(values) return #values > 1 end")
        .ok();
    wait_for("the attributes", || {
        let all = &site.node("n2")["attributes"];
        (json!([all["os_name"], all["os_of"], all["loads"]]) == json!(["Linux", "n2", true]))
            .then_some(())
    });
}

fn versions_are_numbered_alike_for_everyone(world: World) {
    let loads = "for n in 1 2 3 4; do echo \"function rank() return $n end\" | xjob script load policy - --name P --json >$n.json & done; wait";
    assert_eq!(world.sh(loads).err, "");
    let mut versions = Vec::new();
    for n in 1..=4 {
        let version = world.json(&format!("cat {n}.json"))["version"].as_u64().unwrap();
        let shown = world.sh(&format!("xjob script show p --version {version}")).ok().out;
        assert_eq!(shown, format!("function rank() return {n} end\n"));
        versions.push(version);
    }
    versions.sort();
    assert_eq!(versions, [1, 2, 3, 4]);
    let saved = "\u{feff}function rank()\r\n  return 1\r\nend\r\n";
    assert_eq!(load(&world, "policy", "p", saved).ok().out, "policy p, version 5\n");

    for (kind, source, cause) in [
        (
            "policy",
            "function rank()\r\n  return 1 +* 2\r\nend",
            "line 2, column 13: unexpected symbol near '*'",
        ),
        ("policy", "function rnak() end", "must define a global function `rank`"),
        ("policy", "while true do end", "line 1: it took more than 100000 steps"),
        ("policy", &" ".repeat(70_000), "at most 64 KiB"),
        ("sensor", "interval = 0 function sense() end", "`interval` must be from 0.1 to"),
        ("sensor", "function sense() end", "of another kind"),
    ] {
        load(&world, kind, "p", source).says(1, cause);
    }
    load(&world, "policy", "a/b", saved).says(1, "a script's name has");
    world.sh("xjob script show p --version 9").says(1, "these are: 1, 2, 3, 4, 5");
    world.sh("xjob script remove p && xjob script remove p").says(1, "no script is named \"p\"");
}

#[test]
fn scripts_are_for_administrators_and_a_server_only_compiles_them() {
    let lab = Lab::new("", 0);
    let (ana, admin) = (lab.add("ana", ""), lab.admin());
    for command in ["script list", "console -e 'scripts()'"] {
        lab.sh(&format!("XJOB_TOKEN={} xjob {command}", ana.token))
            .says(1, "only an administrator");
    }
    let put = |source: &str| {
        admin.api.call::<Value>(
            "PUT",
            "/v1/scripts/p",
            Some(&json!({"kind": "policy", "source": source})),
        )
    };
    assert!(put("x = = 1").unwrap_err().to_string().contains("line 1, column 5"));
    assert_eq!(put("while true do end").unwrap()["version"], 1);
}

fn conditions_in_lua_fire_and_failing_ones_are_switched_off(world: World) {
    let rules = r#"--on 'lua(x > 8 and (function() while true do end end)()) => cancel' --on 'lua(x.y) => cancel' \
        --on 'lua(not ready and metric("a/b") == "=> )" and mean(recent("x", 2)) > 5) for 50ms => exec touch fired' --on 'lua(typo > 1)'"#;
    let job = r#"sh -c 'xjob metric set ready false; xjob metric set a/b "=> )"; pusher values x 1 9 9; gate fired'"#;
    let ran = world.sh(&format!("xjob run {rules} {job}")).ok();
    assert!(ran.err.contains("line 1: it took more than 100000 steps"), "{}", ran.err);
    let fired = world.events("rule_fired");
    assert_eq!((column(&fired, "metric"), column(&fired, "value")), (json!(["x"]), json!([9])));
    assert_eq!(column(&world.events("action_done"), "ok"), json!([false, false, true]));
    assert_eq!(world.last()["idle_rules"], json!(["lua(typo > 1)"]));
    let replayed = world.sh("xjob watch last 'lua(x > 0)'").ok();
    assert!(
        replayed.out.is_empty() && replayed.err.contains("not run over earlier"),
        "{}",
        replayed.err
    );
    world.sh("xjob run --on 'lua(x = 1)' true").says(125, "at line 1, column 7: lua(x [here]= 1)");

    let held = world.hold(&format!("xjob run sh -c 'xjob metric set loss 0.05; {HOLD}'"));
    wait_for("its metric", || world.last()["metrics"].get("loss").map(drop));
    world.sh("xjob rule add last 'lua(loss < 0.1 and state == \"running\") => cancel'").ok();
    world.until("last", "state", "cancelled");
    drop(held);
}

fn the_console_reads_and_steers_the_cluster(world: World) {
    let site = Site::of_one(world, 2);
    let job = site.submit("--name j -- sh -c 'xjob metric set loss 0.5; echo >set; gate never'");
    site.sorted("set", 1);
    let answers = site.lines("xjob console --json -e 'nodes()[1].name, jobs()[1].id' -e 'metric(\"j\", \"loss\").value, job(\"j\").command[1]'");
    assert_eq!(answers, [json!("n1"), json!(job), json!(0.5), json!("sh")]);
    let entries = "local t = {1, 'a\\n', k = {}}\nt\nfunction f(n)\n  return n *\n 2\nend\nwhile true do end\njob('nope')\nx = = 1\n\
        f(21)\ndrain(nodes()[1])\nfor _, job in ipairs(jobs()) do cancel(job) end\nstatus('j').state, xjob('nodes', '--json')[1].drained";
    fs::write(site.path("entries"), entries).unwrap();
    let ran = site.sh("xjob console --limit 1s <entries");
    assert_eq!(
        (ran.code, ran.out.as_str()),
        (Some(1), "{1, \"a\\n\", k = {}}\n42\ncancelled\ttrue\n"),
        "{}",
        ran.err
    );
    let expected = ["more than 1s of CPU time", "no job has the id or name \"nope\"", "column 5"];
    assert!(
        ran.err.lines().count() == 3
            && ran.err.lines().zip(expected).all(|(line, words)| line.contains(words)),
        "{}",
        ran.err
    );
}

#[test]
fn ctrl_c_returns_to_the_consoles_prompt() {
    let (world, terminal) = (World::new(Log::Embedded), nix::pty::openpty(None, None).unwrap());
    let mut shell = world.shell("exec xjob console --limit 1h >out 2>said");
    let mut console = shell.stdin(terminal.slave).spawn().unwrap();
    let mut keys = File::from(terminal.master);
    keys.write_all(b"print('in') while true do pcall(sleep, 1) end\n'out'\n\x04").unwrap();
    world.sorted("out", 1);
    kill(Pid::from_raw(console.id() as i32), Signal::SIGINT).unwrap();
    assert!(wait_for("its end", || console.try_wait().unwrap()).success());
    assert!(world.read("out") == "in\nout\n" && world.read("said").contains("interrupted"));
}
