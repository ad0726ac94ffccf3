//! A log whose samples and output are split by job over two servers.

use serde_json::{Value, json};

use crate::nats::Nats;
use crate::site::Site;
use crate::world::{Log, World, list, processes};

/// With `place` it puts the two shards of the samples on different servers. It prints each one's server and jobs.
const STREAMS: &str = r#"
import asyncio, json, os, sys, nats

async def main():
    streams = (await nats.connect(os.environ["XJOB_URL"].split(",")[0])).jetstream(timeout=30)
    if sys.argv[1] == "place":
        for shard in (0, 1):
            name, there = f"XJOB_SAMPLES_{shard}", nats.js.api.Placement(tags=[f"server{shard}"])
            await streams.delete_stream(name)
            await streams.add_stream(name=name, subjects=[f"xjob.samples.{shard}.>"], placement=there)
    found = {}
    for name in [f"{stream}_{shard}" for stream in ("SAMPLES", "OUTPUT") for shard in (0, 1)]:
        about = await streams.stream_info(f"XJOB_{name}", subjects_filter=">")
        ids = {subject.split(".")[3] for subject in about.state.subjects or {}}
        found[name] = {"server": about.cluster.leader, "jobs": sorted(id for id in ids if id[0] != "0")}
    print(json.dumps(found))

asyncio.run(main())
"#;

#[test]
fn each_of_two_servers_has_the_samples_of_its_own_jobs() {
    let mut world = World::new(Log::Embedded);
    world.cluster = Nats::cluster();
    std::fs::write(world.path("streams.py"), STREAMS).unwrap();
    world.sh("XJOB_SHARDS=0 xjob ps").says(1, "XJOB_SHARDS must be a number from 1 to 64");
    world.sh("XJOB_SHARDS=2 xjob ps && timeout 90 $PYTHON streams.py place").ok();
    world.sh("XJOB_SHARDS=3 xjob ps").says(1, "was made with 2");

    // The reports of these two nodes are in different shards, and a gang needs both.
    let site = Site::new(world, "", &["--cpus 1", "--cpus 1"]);
    let shard = |id: xjob_schemas::JobId| (id.bits() % 2) as usize;
    assert_ne!(shard(xjob_schemas::node_id("n1")), shard(xjob_schemas::node_id("n2")));
    let mut jobs = [Vec::new(), Vec::new()];
    while jobs.iter().any(Vec::is_empty) {
        let job = site
            .submit("--nodes 2 -- sh -c 'xjob metric set loss 7; known storm 3 1; echo $XJOB_JOB'");
        site.sh(&format!("timeout 90 xjob wait {job} && xjob trace {job} -o trace.prv")).ok();
        let shown = site.show(&job);
        assert!(processes(&shown).len() >= 5 && list(&shown["units"]).len() == 2);
        assert_eq!(
            (&shown["lost_events"], &shown["metrics"]["loss"]["value"]),
            (&json!(0), &json!(7))
        );
        assert_eq!(site.sh(&format!("xjob logs {job}")).ok().out.matches(&job).count(), 2);
        jobs[shard(job.parse().unwrap())].push(job);
    }
    jobs.iter_mut().for_each(|jobs| jobs.sort());
    let streams: Value = site.json("$PYTHON streams.py show");
    for name in ["SAMPLES", "OUTPUT"] {
        assert_eq!(
            [0, 1].map(|shard| streams[format!("{name}_{shard}")]["jobs"].clone()),
            jobs.clone().map(Value::from)
        );
    }
    assert_ne!(streams["SAMPLES_0"]["server"], streams["SAMPLES_1"]["server"]);
}
