//! Several supervisors make one job.

use serde_json::{Value, json};

use crate::paraver::Trace;
use crate::world::{HOLD, Log, World, assert_within, list, on_every_log};

pub(crate) const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --mca plm isolated --mca oob_tcp_if_include lo --mca btl self";

fn column(job: &Value, field: &str) -> Value {
    crate::world::column(list(&job["units"]), field)
}

fn mpirun_gives_one_job_with_its_ranks_labelled(world: World) {
    for turn in 1..=2 {
        let summaries = world
            .sh(&format!("{MPIRUN} -np 3 xjob run --job sim --summary all.json known storm 2 50"))
            .ok()
            .err;
        assert!(summaries.contains("rank 2 of job"), "{summaries}");
        assert_eq!(list(&world.json("xjob ps --all --json")).len(), turn);
        let job = world.json("xjob show sim --json");
        assert_eq!(
            json!([job["state"], job["expected_units"], column(&job, "rank")]),
            json!(["done", 3, [0, 1, 2]])
        );
        assert_within(&job["totals"]["cpu_s"], 0.3..0.6);
        assert_eq!(serde_json::from_str::<Value>(&world.read("all.json")).unwrap(), job);
    }
    world.sh("xjob trace sim -o t.prv").ok();
    let trace = Trace::checked(&world, "t");
    assert!(
        trace.applications.len() == 1
            && trace.names["TASK"].last().unwrap().starts_with("rank 2: known")
    );
}

fn a_job_ends_when_its_units_have_and_its_key_then_starts_another(world: World) {
    let first = world.run("--job k --units 2 --tag a true");
    assert_eq!(json!([first["state"], first["reason"]]), json!(["running", "units"]));
    world.sh("xjob run --job k --units 3 touch ran").says(125, "is running with --units 2");
    assert_eq!(world.sh("xjob run --job k --tag b sh -c 'exit $((XJOB_UNIT + 3))'").code, Some(4));
    let job = world.last();
    assert_eq!(
        json!([job["id"], job["state"], job["exit_code"], job["tags"]]),
        json!([first["id"], "failed", 4, ["a", "b"]])
    );
    assert_eq!(
        (column(&job, "state"), world.path("ran").exists()),
        (json!(["done", "failed"]), false)
    );
    for jobs in 2..=7 {
        assert_eq!(column(&world.run("--job k true"), "unit"), json!([0]));
        assert_eq!(list(&world.json("xjob ps --all --json")).len(), jobs);
    }
}

fn without_a_size_units_join_while_the_job_runs(world: World) {
    let held = world.hold(&format!("xjob run --job k sh -c '{HOLD}; true'"));
    assert_eq!(column(&world.run("--job k true"), "state"), json!(["running", "done"]));
    held.finish().ok();
    assert_eq!(world.last()["state"], "done");
}

fn rivals_fill_jobs_seat_by_seat(world: World) {
    world.sh("for turn in $(seq 12); do xjob run --quiet --job k --units 6 true & done; wait").ok();
    let jobs = world.json("xjob ps --all --level process --json");
    let seats: Vec<_> =
        list(&jobs).iter().map(|job| json!([job["state"], column(job, "unit")])).collect();
    assert_eq!(seats, vec![json!(["done", [0, 1, 2, 3, 4, 5]]); 2]);
}

on_every_log!(
    mpirun_gives_one_job_with_its_ranks_labelled,
    a_job_ends_when_its_units_have_and_its_key_then_starts_another,
    without_a_size_units_join_while_the_job_runs,
    rivals_fill_jobs_seat_by_seat,
);

#[test]
fn ranks_become_one_job_even_while_nats_is_away() {
    let mut world = World::new(Log::JetStream);
    world.nats.as_mut().unwrap().kill();
    world.sh(&format!("{MPIRUN} -np 2 xjob run --job sim true")).ok();
    world.nats.as_mut().unwrap().resume();
    assert_eq!(
        column(&world.last_when("its end", |job| job["state"] == "done"), "rank"),
        json!([0, 1])
    );
}
