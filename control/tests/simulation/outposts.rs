//! What goes to the gateways and pilots of other batch systems.

use xjob_schemas::*;

use crate::cases::{Bench, part};

fn on(clusters: &[&str], mut part: Part) -> Part {
    part.wants.clusters = clusters.iter().map(ToString::to_string).collect();
    part
}

fn one() -> Part {
    part(1, 1, None, "")
}

impl Bench {
    fn outpost(&mut self, name: &str, cpus: u32, cluster: &str, open: bool, role: Role) {
        let outpost = Some(Outpost { cluster: cluster.into(), open, role });
        self.join(name, cpus, Offer { outpost, ..Offer::default() });
        self.settle();
    }

    fn gateway(&mut self, name: &str, cpus: u32, open: bool) {
        self.outpost(name, cpus, name, open, Role::Gateway { pilots: None });
    }

    fn obstacle(&self, job: JobId) -> Option<Obstacle> {
        self.plan(job).obstacle.as_ref().map(|(obstacle, _)| *obstacle)
    }
}

#[test]
fn a_cluster_gets_the_jobs_that_name_it_and_an_open_one_the_overflow() {
    let mut bench = Bench::new([("n1", 1, "")]);
    let early = bench.submit("ana", on(&["b"], one()));
    assert_eq!(bench.obstacle(early), Some(Obstacle::Nodes));
    ["a", "b"].into_iter().for_each(|name| bench.gateway(name, 100, false));
    let [first, second, any, ordered] =
        [&[][..], &[], &["any"], &["b", "a"]].map(|names| bench.submit("ana", on(names, one())));
    let nodes =
        |bench: &Bench| [early, first, second, any, ordered].map(|job| bench.nodes(job).concat());
    assert_eq!(nodes(&bench), ["b", "n1", "", "a", "b"]);
    bench.gateway("open", 100, true);
    assert_eq!(bench.nodes(second), ["open"]);
    bench.end(first);
    let third = bench.submit("ana", one());
    assert_eq!(bench.nodes(third), ["n1"]);
}

#[test]
fn a_refused_job_goes_to_the_next_cluster_and_then_fails() {
    let mut bench = Bench::new([("n1", 1, "")]);
    ["a", "b"].into_iter().for_each(|name| bench.gateway(name, 100, false));
    let job = bench.submit("ana", on(&["a", "b"], one()));
    for (unit, cluster) in (0..).zip(["a", "b"]) {
        assert_eq!(bench.nodes(job), [cluster]);
        let cause = format!("{cluster} has no such queue");
        bench.write(job, unit, Body::UnitRefused { cause, again: false, not_found: false });
        bench.settle();
    }
    assert!(bench.plan(job).is_over());
    assert_eq!(bench.plan(job).error.as_deref(), Some("b has no such queue"));
}

#[test]
fn a_gang_goes_to_one_cluster_whole() {
    let mut bench = Bench::new([]);
    bench.gateway("a", 3, true);
    bench.gateway("b", 3, true);
    let [large, unnamed] = [on(&["any"], part(4, 1, None, "")), part(2, 1, None, "")];
    let [large, unnamed] = [large, unnamed].map(|part| bench.submit("ana", part));
    assert_eq!([large, unnamed].map(|job| bench.runs(job)), [false; 2]);
    bench.gateway("c", 4, false);
    assert_eq!(bench.nodes(large), ["c"; 4]);
}

#[test]
fn small_jobs_wait_for_a_pilot_of_their_owners_that_lasts_long_enough() {
    let mut bench = Bench::new([]);
    let pilots = Some(Pilots { most: 1, cpus: 4, ..Pilots::default() });
    bench.outpost("a", 100, "a", false, Role::Gateway { pilots });
    let limits = Limits { jobs: Some(1), ..Limits::default() };
    let change = DirectoryChange::LimitsSet { user: Some("ana".into()), limits };
    bench.write(JobId::DIRECTORY, 0, Body::DirectoryChanged(change));
    let jobs = [("ana", 1, 50), ("ana", 1, 500), ("bo", 1, 50), ("ana", 5, 50)].map(
        |(owner, cpus, limit)| bench.submit(owner, on(&["a"], part(1, cpus, Some(limit), ""))),
    );
    assert_eq!(jobs.map(|job| bench.nodes(job).concat()), ["", "", "", "a"]);
    assert_eq!(bench.obstacle(jobs[2]), Some(Obstacle::Pilot));
    let role = Role::Pilot { owner: "ana".into(), until: Some(100 * SECOND) };
    bench.outpost("a-pilot", 4, "a", false, role);
    assert_eq!(jobs.map(|job| bench.nodes(job).concat()), ["a-pilot", "", "", "a"]);
}

#[test]
fn a_job_is_overdue_once_and_an_interactive_one_moves() {
    let mut bench = Bench::new([]);
    ["a", "b"].into_iter().for_each(|name| bench.gateway(name, 100, false));
    let jobs = [false, true].map(|interactive| {
        let manner = Manner { interactive, expected_wait: Some(10 * SECOND), ..Manner::default() };
        let spec = JobSubmitted { main: on(&["a", "b"], one()), manner, ..JobSubmitted::default() };
        let job = JobId::of_job(u64::from(interactive) + 1000);
        bench.write(job, 0, Body::JobSubmitted(spec));
        bench.settle();
        bench.write(job, 0, Body::UnitDriven(Driven::default()));
        job
    });
    for (second, is_late) in [(9, false), (11, true)] {
        bench.now = second * SECOND;
        bench.settle();
        assert_eq!(jobs.map(|job| bench.plan(job).overdue), [is_late; 2]);
        assert_eq!(jobs.map(|job| bench.is_leaving(job)), [false, is_late]);
    }
    let cause = "it was called off".into();
    bench.write(jobs[1], 0, Body::UnitRefused { cause, again: true, not_found: false });
    bench.settle();
    assert_eq!(jobs.map(|job| bench.nodes(job).concat()), ["a", "b"]);
}

#[test]
fn a_job_that_asks_for_memory_passes_pilots_that_have_asked_for_none() {
    let mut bench = Bench::new([]);
    let pilots = Some(Pilots { most: 1, cpus: 4, ..Pilots::default() });
    bench.outpost("a", 100, "a", false, Role::Gateway { pilots });
    let mut hungry = on(&["a"], one());
    hungry.demand.memory_bytes = Some(1 << 30);
    let early = bench.submit("ana", hungry.clone());
    bench.outpost("a-pilot", 4, "a", false, Role::Pilot { owner: "ana".into(), until: None });
    let [late, plain] = [hungry, on(&["a"], one())].map(|part| bench.submit("ana", part));
    assert_eq!([early, late, plain].map(|job| bench.nodes(job).concat()), ["a", "a", "a-pilot"]);
}

#[test]
fn a_cluster_that_is_added_again_stays() {
    let mut bench = Bench::new([]);
    for _ in 0..2 {
        let set = |bench: &mut Bench, cluster| {
            let change = DirectoryChange::ClusterSet { name: "a".into(), cluster };
            bench.write(JobId::DIRECTORY, 0, Body::DirectoryChanged(change));
        };
        set(&mut bench, Some(Box::default()));
        bench.gateway("a", 1, false);
        let job = bench.submit("ana", on(&["a"], one()));
        assert_eq!(bench.nodes(job), ["a"]);
        bench.end(job);
        bench.write(node_id("a"), 0, Body::NodeLeft { agent: u64::MAX });
        assert!(bench.cluster.outposts.clusters.contains_key("a"));
        set(&mut bench, None);
        assert!(bench.cluster.outposts.clusters.is_empty() && bench.cluster.nodes.is_empty());
    }
}
