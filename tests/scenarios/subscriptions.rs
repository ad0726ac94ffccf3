//! Firings reach `xjob watch`, the Rust client and a plain NATS client, and none is missed.

use serde_json::{Value, json};
use xjob_client::Client;

use crate::world::{HOLD, Log, PROGRAMS, World, column, on_every_log, wait_for};

fn a_watcher_sees_the_past_and_the_future_of_its_rule(world: World) {
    let held = world.hold(&format!("xjob run --name j sh -c 'for x in 7 1 8; do xjob metric set x $x; done; {HOLD}; pusher values x 1 9'"));
    let mut watcher = world.start("xjob watch j 'x > 5' --json");
    let mut seen: Vec<Value> =
        [watcher.line(), watcher.line()].map(|line| serde_json::from_str(&line).unwrap()).into();
    assert_eq!(
        world.json("xjob watch j 'x > 5' --new --once --json")["value"],
        8,
        "that condition still holds"
    );
    held.finish().ok();
    seen.extend(
        watcher.finish().ok().out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        [column(&seen, "value"), column(&seen, "replayed")],
        [json!([7, 8, 9]), json!([true, true, false])]
    );
    assert_eq!(
        json!([seen[2]["job"], seen[2]["rule"], seen[2]["metric"]]),
        json!([world.last()["id"], "x > 5", "x"])
    );

    assert_eq!(column(&world.lines("xjob watch j 'x < 5' --json"), "value"), json!([1, 1]));
    assert_eq!(
        column(&world.lines("xjob watch j 'state == done' --json"), "value"),
        json!(["done"])
    );
    world.sh("xjob watch j 'x > 50' --once").says(1, "ended without a firing");
    world.sh("xjob watch j 'y > 50'").says(0, "never had a value of y");
    world.sh("xjob watch j 'x > > 1'").says(2, "[here]");
}

fn a_subscriber_that_was_away_misses_nothing(world: World) {
    let held = world.hold(&format!("xjob run --name j --on 'x > 0' sh -c 'pusher values x 1 0; {HOLD}; pusher values x 2 0 3 0 4'"));
    let client = Client::new().program(PROGRAMS.join("xjob")).env("XJOB_HOME", world.path("home"));
    let client = world
        .variables()
        .into_iter()
        .fold(client.env("XJOB_URL", ""), |client, (name, value)| client.env(name, value));
    let first = client.firings("j", None).unwrap().next().unwrap().unwrap();
    held.finish().ok();
    let rest: Vec<_> = client
        .firings("j", Some(&first.position))
        .unwrap()
        .map(|firing| firing.unwrap().value)
        .collect();
    assert_eq!(
        [vec![first.value], rest].concat(),
        [1.0, 2.0, 3.0, 4.0].map(xjob_client::Value::Number)
    );
    assert_eq!(
        column(
            &world.lines(&format!("xjob watch j 'x > 0' --json --after {}", first.position)),
            "number"
        ),
        json!([2, 3, 4])
    );
    assert!(
        client
            .firings("nothing", None)
            .unwrap()
            .next()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("no job has")
    );
}

on_every_log!(
    a_watcher_sees_the_past_and_the_future_of_its_rule,
    a_subscriber_that_was_away_misses_nothing
);

#[test]
fn rules_act_while_nats_is_away_and_a_watcher_waits_for_it() {
    let mut world = World::new(Log::JetStream);
    let mut held = world.hold(&format!("xjob run --on 'x > 0 => exec touch acted' sh -c 'pusher values x 1 0; {HOLD}; pusher values x 2'"));
    let mut watcher = world.start("xjob watch last");
    assert!(watcher.line().contains("(at 1,"));
    wait_for("the first action", || std::fs::remove_file(world.path("acted")).ok());
    world.nats.as_mut().unwrap().kill();
    held.close_input();
    held.finish().ok();
    assert!(world.path("acted").exists());
    world.nats.as_mut().unwrap().resume();
    let rest = watcher.finish().ok().out;
    assert!(rest.contains("(at 2,") && rest.lines().count() == 1, "{rest}");
}

#[test]
fn a_plain_nats_client_receives_firings_and_resumes() {
    let world = World::new(Log::JetStream);
    world.run("true");
    let subscribe = |after: &str| {
        world.start(&format!(r#""$PYTHON" "$SOURCE/examples/subscribe.py" $XJOB_URL {after}"#))
    };
    let mut live = subscribe("");
    let job = world.run("--on 'x > 0' pusher values x 1.5 0 2.5");
    let line = live.line();
    let (position, rest) = line.split_once('\t').unwrap();
    assert_eq!(rest, format!("{}\tx > 0\t1.5", job["id"].as_str().unwrap()));
    assert!(subscribe(position).line().ends_with("\t2.5"));
    assert_eq!(world.json("xjob watch --once --json")["position"], position);
}
