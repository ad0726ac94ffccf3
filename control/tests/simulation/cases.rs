//! Single decisions on a quiet cluster, where time passes only when a test says so.

use xjob_control::{Cluster, Manager, Options, Policy, Step};
use xjob_schemas::*;

pub(crate) struct Bench {
    pub cluster: Cluster,
    manager: Manager,
    pub now: Nanos,
    ids: u64,
    /// Of the largest round.
    most_bytes: usize,
}

pub(crate) fn part(count: u32, cpus: u32, limit_s: Option<i64>, require: &str) -> Part {
    let demand =
        Demand { cpus, time_limit: limit_s.map(|limit| limit * SECOND), ..Demand::default() };
    let wants =
        Wants { require: Some(require.into()).filter(|_| !require.is_empty()), ..Wants::default() };
    Part { count, one_per_node: true, demand, wants, ..Part::default() }
}

impl Bench {
    /// Each node with its name, its CPUs and its site.
    pub(crate) fn new<'a>(nodes: impl IntoIterator<Item = (&'a str, u32, &'a str)>) -> Self {
        let manager = Manager::new(1, Options { policy: Policy::LeastUsed, start_rate: 1e9 }, 0);
        let mut bench =
            Self { cluster: Cluster::default(), manager, now: 0, ids: 0, most_bytes: 0 };
        for (name, cpus, site) in nodes {
            let offer = Offer {
                gpus: 64,
                attributes: [("Site".into(), Attribute::Text(site.into()))].into(),
                ..Offer::default()
            };
            bench.join(name, cpus, offer);
        }
        bench
    }

    pub(crate) fn join(&mut self, name: &str, cpus: u32, offer: Offer) {
        let spec = NodeJoined {
            name: name.into(),
            agent: u64::MAX,
            cpus,
            memory_bytes: 1 << 40,
            timeout: Nanos::MAX,
            offer,
            ..NodeJoined::default()
        };
        self.write(node_id(name), 0, Body::NodeJoined(spec));
    }

    pub(crate) fn write(&mut self, job: JobId, unit: UnitId, body: Body) {
        self.ids += 1;
        let message = Message::lone(job, unit, self.ids, self.now, body);
        self.cluster.apply(&message, self.now);
        self.manager.overhear(&message, self.now);
    }

    pub(crate) fn settle(&mut self) {
        while let Step::Decide(claim, then) = self.manager.step(&self.cluster, self.now) {
            self.most_bytes = self.most_bytes.max(claim.encode().len());
            [*claim].iter().chain(&then).for_each(|message| self.cluster.apply(message, self.now));
        }
    }

    fn queue(&mut self, owner: &str, priority: i32, mut parts: Vec<Part>) -> JobId {
        let (job, manner) = (JobId::of_job(self.ids), Manner { priority, ..Manner::default() });
        self.write(
            job,
            0,
            Body::JobSubmitted(JobSubmitted {
                owner: owner.into(),
                main: parts.remove(0),
                parts,
                manner,
                ..JobSubmitted::default()
            }),
        );
        job
    }

    pub(crate) fn submit(&mut self, owner: &str, part: Part) -> JobId {
        let job = self.queue(owner, 0, vec![part]);
        self.settle();
        job
    }

    pub(crate) fn plan(&self, job: JobId) -> &xjob_aggregator::Plan {
        self.cluster.job(job).unwrap().plan.as_ref().unwrap()
    }

    /// By rank.
    pub(crate) fn nodes(&self, job: JobId) -> Vec<&str> {
        self.plan(job).live.values().map(|placed| placed.node.as_str()).collect()
    }

    pub(crate) fn runs(&self, job: JobId) -> bool {
        !self.nodes(job).is_empty()
    }

    fn reserve(&mut self, reservation: u64, ask: ReservationAsk) {
        self.write(
            JobId::RESERVATIONS,
            0,
            Body::ReservationAsked { id: self.ids, reservation: JobId::of_job(!reservation), ask },
        );
        self.settle();
    }

    pub(crate) fn is_leaving(&self, job: JobId) -> bool {
        self.plan(job).live.values().any(|placed| placed.leaving.is_some())
    }

    pub(crate) fn end(&mut self, job: JobId) {
        let units = Vec::from_iter(self.plan(job).live.keys().copied());
        units
            .into_iter()
            .for_each(|unit| self.write(job, unit, Body::UnitEnded(UnitEnded::default())));
        self.settle();
    }
}

#[test]
fn only_jobs_that_cannot_delay_the_first_in_line_pass_it() {
    let mut bench = Bench::new([("n1", 4, "")]);
    let running = bench.submit("ana", part(1, 1, Some(100), ""));
    let first = bench.submit("ana", part(1, 4, None, ""));
    bench.now += 10 * SECOND;
    let [endless, long, short] =
        [None, Some(91), Some(90)].map(|limit| bench.submit("ana", part(1, 1, limit, "")));
    assert_eq!(
        [first, endless, long, short].map(|job| bench.runs(job)),
        [false, false, false, true]
    );
    [running, short].into_iter().for_each(|job| bench.end(job));
    assert_eq!([first, endless].map(|job| bench.runs(job)), [true, false]);
}

#[test]
fn a_stream_of_jobs_with_no_time_limit_does_not_starve_a_large_one() {
    let mut bench = Bench::new([("n1", 4, "")]);
    let running = bench.submit("ana", part(1, 2, None, ""));
    let first = bench.submit("ana", part(1, 3, None, ""));
    let small = [(); 3].map(|()| {
        bench.now += SECOND;
        bench.submit("ana", part(1, 1, None, ""))
    });
    assert_eq!(small.map(|job| bench.runs(job)), [true, false, false]);
    bench.end(running);
    assert!(bench.runs(first));
}

#[test]
fn priority_comes_first_and_then_whoever_has_used_least() {
    let mut bench = Bench::new([("n1", 1, "")]);
    let mut running = bench.submit("ana", part(1, 1, None, ""));
    let limits = Limits { priority: Some(0), ..Limits::default() };
    bench.write(
        JobId::DIRECTORY,
        0,
        Body::DirectoryChanged(DirectoryChange::LimitsSet { user: Some("cy".into()), limits }),
    );
    let jobs = [("ana", 0), ("bo", 0), ("bo", 0), ("ana", 1), ("cy", 0), ("cy", 9)]
        .map(|(owner, priority)| bench.queue(owner, priority, vec![part(1, 1, None, "")]));
    let order = [3600, 60, 50, 40, 30, 20].map(|seconds| {
        bench.now += seconds * SECOND;
        bench.end(running);
        let next = jobs
            .iter()
            .position(|&job| bench.cluster.job(job).is_some() && bench.runs(job))
            .unwrap();
        running = jobs[next];
        next
    });
    assert_eq!(order, [3, 1, 5, 4, 2, 0]);
}

#[test]
fn parts_are_matched_as_a_set_and_at_one_site_if_they_can_be() {
    let mut bench = Bench::new([
        ("a1", 1, "a"),
        ("b1", 1, "b"),
        ("b2", 1, "b"),
        ("c1", 1, "c"),
        ("c2", 1, "c"),
    ]);
    let pair = bench.submit("ana", part(2, 1, None, ""));
    assert_eq!(bench.nodes(pair), ["b1", "b2"]);
    // Each has two candidates, and the first choices of the first two leave none for the third.
    let names = [r#"{"a1", "c2"}"#, r#"{"c1", "c2"}"#, r#"{"a1", "c1"}"#];
    let set = bench.queue(
        "ana",
        0,
        names.map(|names| part(1, 1, None, &format!("member(Name, {names})"))).into(),
    );
    bench.settle();
    let mut nodes = bench.nodes(set);
    assert!(nodes.iter().zip(names).all(|(node, names)| names.contains(node)), "{nodes:?}");
    nodes.sort_unstable();
    assert_eq!(nodes, ["a1", "c1", "c2"]);
}

#[test]
fn the_largest_gang_fits_in_a_round_whatever_comes_before_it() {
    let names: Vec<_> = (0..2000).map(|number| format!("{number:064}")).collect();
    let mut bench = Bench::new(names.iter().map(|name| (name.as_str(), 1_000_000, "")));
    let mut large = part(1000, 1_000_000, Some(300_000_000), "");
    (large.recipe, large.demand.memory_bytes, large.wants.gpus) =
        ("0".repeat(64), Some(1 << 40), 64);
    (0..300).for_each(|_| _ = bench.queue("ana", 0, vec![part(1, 1, None, "")]));
    let job = bench.queue("ana", 0, vec![large]);
    (0..100).for_each(|id| {
        bench.write(job, 0, Body::RuleAdded { rule_id: format!("{id:08}"), rule: "x".repeat(100) })
    });
    bench.settle();
    assert_eq!(bench.nodes(job).len(), 1000);
    assert!(bench.most_bytes < xjob_store::MAX_PAYLOAD, "{}", bench.most_bytes);
}

fn whole_node(from_s: i64, lasting_s: Option<i64>) -> ReservationAsk {
    let booking = Booking { owner: "ana".into(), exclusive: true, cpus: 1, ..Booking::default() };
    ReservationAsk::Create {
        booking,
        nodes: 1,
        from: Some(from_s * SECOND),
        lasting: lasting_s.map(|lasting| lasting * SECOND),
    }
}

fn half_node(from_s: i64, lasting_s: i64) -> ReservationAsk {
    let booking = Booking { owner: "ana".into(), cpus: 2, ..Booking::default() };
    ReservationAsk::Create {
        booking,
        nodes: 1,
        from: Some(from_s * SECOND),
        lasting: Some(lasting_s * SECOND),
    }
}

#[test]
fn only_the_job_that_outlives_its_reservation_gives_way_to_the_next() {
    for (is_released, next) in [(true, 0), (false, 0), (false, 2)] {
        let mut bench = Bench::new([("n1", 4, "")]);
        bench.reserve(1, half_node(0, 10));
        bench.reserve(next, half_node(10, 10));
        let (job, manner) = (
            JobId::of_job(99),
            Manner { reservation: Some(JobId::of_job(!1)), ..Manner::default() },
        );
        bench.write(
            job,
            0,
            Body::JobSubmitted(JobSubmitted {
                owner: "ana".into(),
                main: part(1, 2, None, ""),
                manner,
                ..JobSubmitted::default()
            }),
        );
        bench.settle();
        bench.now = SECOND;
        let plain = bench.submit("bo", part(1, 2, None, ""));
        is_released.then(|| bench.reserve(1, ReservationAsk::Release { evict: false }));
        assert!(bench.runs(job) && bench.runs(plain) && !bench.is_leaving(job));
        bench.now = 10 * SECOND;
        bench.settle();
        assert_eq!([job, plain].map(|job| bench.is_leaving(job)), [true, false]);
    }
}

#[test]
fn spawned_units_that_give_way_to_a_reservation_stay_out_of_it() {
    let mut bench = Bench::new([("n1", 2, "")]);
    let job = bench.submit("bo", part(1, 1, Some(5), ""));
    bench.reserve(1, whole_node(10, None));
    let spawned = Part { one_per_node: false, ..part(2, 0, Some(60), "") };
    bench.write(job, 0, Body::JobAsked { id: 1, ask: Ask::Spawn(spawned) });
    bench.settle();
    bench.write(job, 0, Body::UnitEnded(UnitEnded::default()));
    bench.now = 10 * SECOND;
    for unit in [1, 2] {
        bench.settle();
        bench.write(
            job,
            unit,
            Body::UnitEnded(UnitEnded { cancelled: true, ..UnitEnded::default() }),
        );
    }
    bench.settle();
    assert!(!bench.runs(job));
}

#[test]
fn jobs_with_no_start_in_sight_and_overdue_ones_do_not_upset_backfill() {
    let mut bench = Bench::new([("n1", 20, ""), ("n2", 4, "")]);
    bench.reserve(1, whole_node(0, None));
    (1..20).for_each(|cpus| _ = bench.queue("bo", 1, vec![part(1, cpus, None, "Name == \"n1\"")]));
    bench.submit("ana", part(1, 1, Some(2), ""));
    bench.submit("ana", part(1, 4, None, ""));
    let [endless, short] = [None, Some(60)].map(|limit| bench.submit("ana", part(1, 1, limit, "")));
    assert_eq!([endless, short].map(|job| bench.runs(job)), [false, false]);
    bench.now = 20 * SECOND;
    bench.settle();
    assert_eq!([endless, short].map(|job| bench.runs(job)), [false, true]);
}

#[test]
fn a_job_that_moves_gets_the_room_that_it_was_moved_for() {
    let mut bench = Bench::new([("n1", 1, ""), ("n2", 1, "")]);
    let job = bench.submit("ana", part(1, 1, None, ""));
    bench.write(job, 0, Body::JobAsked { id: 1, ask: Ask::Migrate { unit: None } });
    bench.settle();
    let urgent = bench.queue("bo", 9, vec![part(1, 1, None, "Name == \"n2\"")]);
    bench.settle();
    bench.write(job, 0, Body::UnitEnded(UnitEnded { cancelled: true, ..UnitEnded::default() }));
    bench.settle();
    assert_eq!((bench.nodes(job), bench.runs(urgent)), (vec!["n2"], false));
    // A later try takes its turn like any other.
    bench.write(
        job,
        0,
        Body::JobAsked {
            id: 2,
            ask: Ask::Update(Update { retries: Some(1), ..Update::default() }),
        },
    );
    bench.submit("bo", part(1, 1, None, ""));
    bench.write(
        job,
        1,
        Body::UnitEnded(UnitEnded { exit: Some(Exit::Code(1)), ..UnitEnded::default() }),
    );
    bench.settle();
    assert_eq!([job, urgent].map(|job| bench.runs(job)), [false, true]);
}
