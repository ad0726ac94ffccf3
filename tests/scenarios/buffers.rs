//! Circular buffers, while a job runs and after.

use serde_json::{Value, json};

use crate::world::{HOLD, World, column, list, on_every_log, wait_for};

fn drain(world: &World, arguments: &str) -> Value {
    let drained = world.json(&format!("xjob metric drain {arguments} --json"));
    json!([column(list(&drained["values"]), "value"), drained["overwritten"]])
}

fn readers_drain_in_order_and_do_not_disturb_each_other(world: World) {
    let set_up = "xjob metric buffer x --size 5 --reader small; xjob metric buffer x --size 20000";
    let held = world.hold(&format!("xjob run --on 'buffer(x) > 90%' sh -c '{set_up}; pusher values x $(seq 8); {HOLD}; pusher values x $(seq 9 10000)'"));
    assert_eq!(drain(&world, "x --reader small"), json!([[4, 5, 6, 7, 8], 3]));
    assert_eq!(drain(&world, "x --reader small"), json!([[], 0]));
    let full = world.events("buffer_almost_full");
    assert_eq!(json!([column(&full, "reader"), column(&full, "held")]), json!([["small"], [4]]));

    world.sh("xjob metric drain x --reader other").says(1, "has no buffer");
    world.sh("xjob metric buffer y --size 1000000").says(1, "1,000,000 values in all");
    world.sh("xjob metric buffer memory").ok();
    wait_for("a sample", || drain(&world, "memory")[0][0].as_f64().filter(|&bytes| bytes > 0.0));
    world
        .sh("xjob metric buffer memory --off && xjob metric drain memory")
        .says(1, "has no buffer");

    held.finish().ok();
    assert_eq!(drain(&world, "x"), json!([Vec::from_iter(1..=10_000), 0]));
    assert_eq!(drain(&world, "x"), json!([[], 0]));
    let small = world.sh("xjob metric drain x --reader small").ok();
    assert!(
        small.err.contains("9987 values were overwritten")
            && small.out.ends_with("Z 10000\n")
            && small.out.lines().count() == 5
    );
    assert_eq!(world.events("rule_fired").len(), 2, "draining made the rule false again");
}

on_every_log!(readers_drain_in_order_and_do_not_disturb_each_other);
