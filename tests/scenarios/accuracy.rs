//! Workloads whose true cost is known, for every identity and on both logs.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::cgroups::Cgroup;
use crate::paraver::Trace;
use crate::site::Site;
use crate::world::{MIB, Who, World, assert_within, for_each, list, number, processes, skip};

/// A job, with what its processes and the kernel's cgroup accounting said of it.
struct Measured {
    job: Value,
    /// Each process's CPU time by its own clock, read just before it exited.
    truth: BTreeMap<u64, f64>,
    /// The whole job's, with the time that its processes took to exit.
    cgroup_cpu: Option<f64>,
    /// What the host took from this virtual machine meanwhile. perf counts that as the job's.
    stolen: f64,
}

fn stolen_seconds() -> f64 {
    fs::read_to_string("/proc/stat")
        .unwrap()
        .split_whitespace()
        .nth(8)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 100.0
}

fn measure(world: &World, workload: &str) -> Measured {
    let (cgroup, stolen_before) = (Cgroup::new("cpuacct", "cpu.stat"), stolen_seconds());
    let mut job = world.start(&format!(
        "$RUN --quiet sh -c 'echo $$; read line; KNOWN_TRUTH=truth exec known {workload}'"
    ));
    let pid = job.line();
    cgroup.iter().for_each(|cgroup| cgroup.write("cgroup.procs", &pid));
    assert_eq!(job.finish().ok().err, "");
    let line = |line| {
        serde_json::from_str::<Value>(line)
            .map(|line| (line["pid"].as_u64().unwrap(), number(&line["cpu_s"])))
            .unwrap()
    };
    let truth = world.read("truth").lines().map(line).collect();
    Measured {
        stolen: stolen_seconds() - stolen_before,
        job: world.last(),
        truth,
        cgroup_cpu: cgroup.map(|cgroup| cgroup.cpu_seconds()),
    }
}

impl Measured {
    fn own_clocks(&self) -> f64 {
        self.truth.values().sum()
    }

    /// Within 3% of the cgroup's figure; or, if `without_exits`, of anything down to the own clocks'.
    fn check_cpu(&self, world: &World, without_exits: bool) {
        let low = self.cgroup_cpu.filter(|_| !without_exits).unwrap_or(self.own_clocks());
        let high = self
            .cgroup_cpu
            .or_else(|| skip("its upper bound on CPU time needs a cgroup of its own"))
            .unwrap_or(f64::MAX / 2.0);
        let stolen = if matches!(world.who, Who::Root | Who::User) { self.stolen } else { 0.0 };
        assert_within(&self.job["totals"]["cpu_s"], low * 0.97..=high * 1.03 + stolen);
    }

    fn check_processes(&self, world: &World) {
        let (job, listed) = (&self.job, processes(&self.job));
        assert_eq!(job["totals"]["processes"], listed.len());
        let attributed: f64 = listed.iter().filter_map(|process| process["cpu_s"].as_f64()).sum();
        let unattributed = number(&job["totals"]["cpu_s"]) - attributed;
        assert_within(
            &job["totals"]["unattributed_cpu_s"],
            unattributed - 1e-3..unattributed + 1e-3,
        );
        if world.who == Who::PerfDenied {
            assert_eq!(job["tracking"], "sampled");
            return assert!(
                listed
                    .iter()
                    .all(|process| self.truth.contains_key(&process["pid"].as_u64().unwrap()))
            );
        }
        assert_eq!(
            (job["tracking"].as_str(), job["lost_events"].as_u64(), listed.len()),
            (Some("exact"), Some(0), self.truth.len())
        );
        // If a virtual machine stalls while it switches to a process, only that one's own clock counts it.
        let is_short = |process: &&Value| {
            number(&process["cpu_s"]) < self.truth[&process["pid"].as_u64().unwrap()] * 0.8 - 1e-3
        };
        let short: Vec<_> = listed.iter().filter(is_short).collect();
        assert!(short.len() <= listed.len() / 100, "{short:?}");
        for process in listed {
            assert!(process["name"] == "known" && process["state"] == "ended", "{process}");
            if world.who != Who::User {
                assert!(process["exit_code"] == 0 && process["complete"] == true, "{process}");
                assert_within(&process["peak_memory_bytes"], 0.1 * MIB..3.0 * MIB);
            }
        }
        assert!(attributed > self.own_clocks() * 0.95);
    }
}

fn storm(world: World) {
    let measured = measure(&world, "storm 1000 2");
    assert_eq!(measured.truth.len(), 1001);
    measured.check_processes(&world);
    measured.check_cpu(&world, false);
    if world.who == Who::PerfDenied {
        assert_within(&measured.job["totals"]["unattributed_cpu_s"], 1.5..);
        assert!(world.sh("xjob show").out.contains("of CPU could not be given to a process"));
    }
}

fn unreaped(world: World) {
    let measured = measure(&world, "unreaped 300 10");
    measured.check_processes(&world);
    if world.who == Who::PerfDenied {
        // No interface that is left has this time, so all that xjob can do is to say so.
        assert!(measured.job["caveats"][0].as_str().unwrap().contains("SIGCHLD"));
    } else {
        measured.check_cpu(&world, world.who != Who::Ptrace);
        assert_eq!(
            measured.job["caveats"].to_string().contains("I/O and memory"),
            world.who == Who::User
        );
    }
}

fn daemon(world: World) {
    let measured = measure(&world, "daemon 1000 4000");
    measured.check_processes(&world);
    measured.check_cpu(&world, false);
}

fn threads(world: World) {
    let measured = measure(&world, "threads 100 10");
    measured.check_processes(&world);
    measured.check_cpu(&world, false);
    if world.who != Who::PerfDenied {
        assert_eq!(measured.job["totals"]["threads"], 101);
        let job = &world.json("xjob ps last --level thread --json")[0];
        let threads = list(&processes(job)[0]["threads"]);
        assert_eq!(threads.len(), 101);
        threads[1..]
            .iter()
            .for_each(|thread| assert_within(&thread["cpu_s"], 0.008..0.02 + measured.stolen));
    }
}

fn shared(world: World) {
    let job = world.run("known shared 256 4");
    assert_within(&job["totals"]["peak_memory_bytes"], 256.0 * MIB..270.0 * MIB);
    assert_eq!(processes(&job).len(), 5);
    processes(&job)
        .iter()
        .for_each(|process| assert_within(&process["peak_memory_bytes"], 256.0 * MIB..));
}

fn spike(world: World) {
    let job = world.run("known spike 300");
    assert_within(&job["totals"]["peak_memory_bytes"], 300.0 * MIB..310.0 * MIB);
    assert_within(&processes(&job)[0]["peak_memory_bytes"], ..5.0 * MIB);
    if matches!(world.who, Who::Root | Who::Ptrace) {
        assert_within(&processes(&job)[1]["peak_memory_bytes"], 300.0 * MIB..);
    }
}

fn io(world: World) {
    let job = world.run("known io 512");
    assert_eq!(job["totals"]["written_bytes"], 512 << 20);
    let written: Vec<_> =
        processes(&job).iter().map(|process| number(&process["written_bytes"])).collect();
    assert_eq!(written, [0.0, 0.0, 512.0 * MIB]);
}

fn names(world: World) {
    let expected = [
        "known",
        "a) R 1 (b",
        "two\nlines",
        "\u{fffd}\u{fffd} bytes",
        "<b>x</b>",
        "\x1b[31mred",
        "a:b \"c\"",
    ];
    let names = |rows: &[Value]| {
        let mut rows = rows.to_vec();
        rows.sort_by_key(|row| row["id"].as_u64().or(row["process"].as_u64()));
        rows.iter().map(|row| row["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let summary = world.sh("$RUN known names").ok().err;
    assert_eq!(names(processes(&world.last())), expected);
    let is_plain = |text: &str| !text.chars().any(|c| c.is_control() && c != '\n');
    assert!(
        is_plain(&summary) && summary.lines().skip(1).all(|line| line.starts_with("  ")),
        "{summary}"
    );
    assert!(is_plain(&world.sh("xjob show").ok().out));
    for (level, lines) in [("process", 9), ("thread", 9), ("kernel", 11)] {
        let table = world.sh(&format!("xjob ps last --level {level}")).ok().out;
        assert!(
            is_plain(&table) && table.lines().count() == lines && table.contains(r"two\nlines"),
            "{table}"
        );
    }
    world.sh("xjob trace -o t.prv && xjob trace -o t.parquet --table processes").ok();
    assert_eq!(names(list(&world.read_independently("t.parquet")["rows"])), expected);
    // Sampled starts are known only to a tick, so the rows' order is not fixed.
    let rows = &Trace::checked(&world, "t").names["THREAD"];
    assert!(rows.iter().any(|name| name.starts_with(r"two\nlines ")), "{rows:?}");
}

for_each!([Root User PerfDenied Ptrace] [Embedded JetStream]: storm, unreaped, daemon, threads, shared, spike, io, names);

/// Each has its predecessor's rings and sockets, and together they write more than a ring holds.
fn tasks_of_one_supervisor(world: World) {
    let site = Site::of_one(world, 1);
    site.sh("xjob submit --wait --array 1-4 -- sh -c 'exec known storm $((XJOB_TASK * 600)) 0'")
        .ok();
    let job = site.last();
    assert_eq!((&job["tracking"], &job["lost_events"]), (&"exact".into(), &0.into()));
    let units = list(&job["units"]);
    assert!(units.iter().all(|unit| unit["supervisor_pid"] == units[0]["supervisor_pid"]));
    for (unit, forks) in units.iter().zip([600.0, 1200.0, 1800.0, 2400.0]) {
        assert_eq!(number(&unit["totals"]["processes"]), forks + 1.0);
        assert_within(&unit["totals"]["page_faults"], forks * 5.0..forks * 100.0);
        let listed = list(&unit["processes"]);
        assert!(listed.iter().all(|process| number(&process["cpu_s"]) > 0.0));
    }
    assert_eq!((units.len(), units[0]["supervisor_pid"].is_u64()), (4, true));
}

for_each!([Root User] [Embedded]: tasks_of_one_supervisor);
