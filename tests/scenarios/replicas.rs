//! How many copies of the log a cluster of nats-servers keeps, by their version.

use crate::nats::Nats;
use crate::site::Site;
use crate::world::{Log, World, skip, wait_for};

/// Gives the streams that it is told three replicas. Prints how many each has, once it has a leader.
const REPLICAS: &str = r#"
import asyncio, os, sys, nats

async def main():
    streams = (await nats.connect(os.environ["XJOB_URL"].split(",")[0])).jetstream(timeout=30)
    for word in ("EVENTS", "SAMPLES", "OUTPUT", "BLOBS"):
        config = (await streams.stream_info(name := f"XJOB_{word}_0")).config
        if word in sys.argv:
            config.num_replicas = 3
            await streams.update_stream(config)
        while not (await streams.stream_info(name)).cluster.leader:
            await asyncio.sleep(0.1)
        print(config.num_replicas)

asyncio.run(main())
"#;

fn replicas(world: &World, raised: &str) -> String {
    std::fs::write(world.path("replicas.py"), REPLICAS).unwrap();
    world.sh(&format!("timeout 90 $PYTHON replicas.py {raised}")).ok().out.replace('\n', "")
}

fn advice(world: &World) -> String {
    world.sh("xjob doctor").out
}

fn on_debian_12s_servers() -> Option<World> {
    let mut world = World::new(Log::Embedded);
    if !world.sh("PATH=$PATH:/usr/sbin nats-server --version").ok().out.contains("v2.9.") {
        return skip("the installed nats-server is not 2.9");
    }
    world.cluster = Nats::cluster_of(Nats::INSTALLED);
    world.sh("xjob ps").ok();
    Some(world)
}

#[test]
fn debian_13s_servers_keep_three_copies() {
    let mut world = World::new(Log::Embedded);
    world.cluster = Nats::cluster();
    let advice = advice(&world);
    assert!(advice.contains("nats-server") && !advice.contains("one copy"), "{advice}");
    assert_eq!(replicas(&world, ""), "3333");
}

#[test]
fn debian_12s_servers_keep_one_copy_until_they_are_upgraded() {
    let Some(world) = on_debian_12s_servers() else { return };
    let mut site = Site::of_one(world, 1);
    site.submit("--wait -- echo kept");
    assert_eq!(replicas(&site, ""), "1111");
    assert!(site.read("daemons").contains("warning: there is only one copy"));
    assert!(advice(&site).contains("can lose acknowledged messages"));

    let world = &mut site.world;
    world.cluster.iter_mut().for_each(Nats::kill);
    world.cluster.iter_mut().for_each(Nats::upgrade);
    world.cluster.iter().for_each(Nats::await_health);
    assert!(advice(world).contains("nats stream edit STREAM --replicas 3"));
    assert_eq!(replicas(world, "EVENTS OUTPUT"), "3131");
    assert!(advice(world).contains("one copy of XJOB_SAMPLES_0, XJOB_BLOBS_0, so"));
    assert_eq!(replicas(world, "SAMPLES BLOBS"), "3333");
    assert!(!advice(world).contains("one copy"));
    wait_for("the job's output", || {
        (world.sh("XJOB_HOME=$HOME/fresh xjob logs last").out == "kept\n").then_some(())
    });
}

#[test]
fn replicas_that_someone_has_made_on_debian_12s_servers_are_warned_of() {
    let Some(world) = on_debian_12s_servers() else { return };
    assert_eq!(replicas(&world, "EVENTS"), "3111");
    let advice = advice(&world);
    assert!(advice.contains("can lose acknowledged") && !advice.contains("one copy"), "{advice}");
}

#[test]
fn the_stream_is_named_whose_only_server_is_away() {
    let Some(mut world) = on_debian_12s_servers() else { return };
    let has_events =
        |nats: &&mut Nats| nats.store().join("jetstream/XJOB/streams/XJOB_EVENTS_0").exists();
    world.cluster.iter_mut().find(has_events).unwrap().kill();
    world.sh("xjob ps").says(1, "XJOB_EVENTS_0: ");
}

#[test]
fn a_server_that_is_alone_is_not_warned_of() {
    let mut world = World::new(Log::JetStream);
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (leaf, hub) = (world.path("leaf.conf"), hub.local_addr().unwrap());
    let remotes = format!("leafnodes {{ remotes: [{{ url: \"nats://{hub}\" }}] }}");
    std::fs::write(&leaf, format!("server_name: leaf\n{remotes}\n")).unwrap();
    for flags in [&["--jetstream"][..], &["--jetstream", "--config", leaf.to_str().unwrap()]] {
        world.nats = Some(Nats::start_with(flags));
        let advice = advice(&world);
        assert!(advice.contains("(nats-server") && !advice.contains("one copy"), "{advice}");
    }
}
