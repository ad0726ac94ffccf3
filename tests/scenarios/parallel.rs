//! Parallel jobs: Debian's Open MPI and MPICH over several agents, users' launchers, and barriers.

use std::process::Command;

use serde_json::{Value, json};

use crate::site::{Daemon, Site, is_alive};
use crate::world::{
    Log, Who, World, column, list, named, on_every_log, repository, skip, wait_for,
};

const MPIS: [&str; 2] = ["openmpi", "mpich"];

/// Two nodes, and the MPI workload under the name of each library.
fn site(world: World, agents: [&str; 2]) -> Site {
    for mpi in MPIS {
        let mut compiler = Command::new(format!("mpicc.{mpi}"));
        compiler.arg(repository().join("tests/workloads/ranks.c")).arg("-o").arg(world.path(mpi));
        assert!(compiler.status().unwrap().success());
    }
    Site::new(world, "", &agents)
}

fn pair(world: World) -> Site {
    site(world, ["--cpus 2", "--cpus 2"])
}

/// Waits for it, and returns its exit code.
fn run(site: &Site, arguments: &str) -> Option<i32> {
    let job = site.submit(&format!("--time 2m {arguments}"));
    site.sh(&format!("timeout 80 xjob wait {job}")).code
}

/// What the unit of each rank of the last job wrote to stdout.
fn outputs(site: &Site) -> Vec<String> {
    let output = |host: &Value| site.sh(&format!("xjob logs last --unit {}", host["unit"])).out;
    list(&site.json("xjob hosts last --json")).iter().map(output).collect()
}

#[track_caller]
fn assert_nothing_is_left(site: &Site) {
    let job = site.last();
    for process in list(&job["units"]).iter().flat_map(|unit| list(&unit["processes"])) {
        assert!(!is_alive(&process["pid"]), "{process}");
    }
}

on_every_log!(each_mpi_rank_runs_in_its_own_unit, a_barrier_is_passed_together_again_and_again);

fn each_mpi_rank_runs_in_its_own_unit(world: World) {
    let site = pair(world);
    for mpi in MPIS {
        let code = run(&site, &format!("--mpi {mpi} --nodes 2 --ranks 4 ./{mpi}"));
        let logs = site.sh("xjob logs last");
        // Open MPI says this if its child was the quicker of the two to make the same call.
        let errors = logs.err.lines().filter(|line| !line.contains("plm:rsh: Warning: setpgid"));
        assert_eq!((code, errors.collect()), (Some(0), Vec::new()), "{mpi}");
        let nodes = column(list(&site.json("xjob hosts last --json")), "node");
        let expected = list(&nodes).iter().enumerate().map(|(rank, node)| {
            let first = list(&nodes).iter().position(|other| other == node).unwrap();
            let node = node.as_str().unwrap();
            format!("rank {rank}={rank} of 4 sum 6 on {node} with 2 from {first}\n")
        });
        assert_eq!(outputs(&site), expected.collect::<Vec<_>>());
        for unit in list(&site.last()["units"]) {
            // Polling can miss so short a process, but not its time.
            let rank = match site.who {
                Who::PerfDenied => &unit["totals"],
                _ => named(list(&unit["processes"]), mpi),
            };
            assert!(rank["cpu_s"].as_f64() > Some(0.0), "{unit}");
        }
        assert_nothing_is_left(&site);
    }
}

#[test]
fn mpi_needs_no_root() {
    if let Some(world) = World::of(Who::PerfDenied, Log::Embedded) {
        each_mpi_rank_runs_in_its_own_unit(world);
    }
}

fn the_first_failure_ends_the_program(mpi: &str) {
    let site = pair(World::new(Log::Embedded));
    let never = format!("sh -c '[ $XJOB_RANK = 1 ] || exec ./{mpi}'");
    let cases = [
        (format!("./{mpi} abort 3"), Some(7)),
        (format!("./{mpi} crash 2"), Some(137)),
        (format!("./{mpi} exit 0"), Some(3)),
        ("env no-such-program".into(), Some(127)),
        ("true".into(), Some(0)),
        // With these it is the library that gives up.
        (format!("./{mpi} quit 1"), None),
        (never, None),
    ];
    for (command, expected) in cases {
        let code = run(&site, &format!("--mpi {mpi} --nodes 2 --ranks 4 -- {command}"));
        let (state, logs) = (site.last()["state"].clone(), site.sh("xjob logs last").err);
        assert_eq!(state, if expected == Some(0) { "done" } else { "failed" }, "{command}: {logs}");
        assert_eq!(code, expected.or(code), "{command}: {logs}");
        assert_nothing_is_left(&site);
    }
}

#[test]
fn the_first_failure_ends_an_open_mpi_program() {
    the_first_failure_ends_the_program("openmpi");
}

#[test]
fn the_first_failure_ends_an_mpich_program() {
    the_first_failure_ends_the_program("mpich");
}

#[test]
fn signals_reach_each_rank_and_a_cancel_leaves_nothing() {
    let site = pair(World::new(Log::Embedded));
    for mpi in MPIS {
        let job = site.submit(&format!("--time 2m --mpi {mpi} --ranks 3 ./{mpi} wait"));
        let count = |word| site.sh(&format!("xjob logs {job}")).out.matches(word).count();
        let until = |word, least| wait_for(word, || (count(word) >= least).then_some(()));
        until("rank", 3);
        site.sh(&format!("xjob signal {job} USR1")).ok();
        until("signal", 3);
        site.sh(&format!(
            "xjob metric set --job {job} --unit 0 x 1; xjob rule add {job} 'x > 0 => signal USR1'"
        ))
        .ok();
        until("signal", 6);
        site.sh(&format!("xjob cancel {job}")).ok();
        assert_eq!((site.last()["state"].clone(), count("signal")), (json!("cancelled"), 6));
        assert_nothing_is_left(&site);
    }
}

#[test]
fn a_second_attempt_does_not_hear_the_first() {
    let site = pair(World::new(Log::Embedded));
    for mpi in MPIS {
        let script = format!(
            "xjob barrier b --value $XJOB_ATTEMPT | cut -f4; exec ./{mpi} $([ $XJOB_ATTEMPT = 1 ] && echo exit 1)"
        );
        let code = run(&site, &format!("--mpi {mpi} --nodes 2 --retries 1 -- sh -c '{script}'"));
        assert_eq!(code, Some(0), "{}", site.sh("xjob logs last").err);
        assert!(outputs(&site).iter().all(|output| output.starts_with("2\n2\nrank")));
    }
}

#[test]
fn a_missing_mpirun_is_named() {
    let site = Site::of_one(World::new(Log::Embedded), 2);
    assert_eq!(run(&site, "--mpi openmpi --ranks 2 --env PATH=/nowhere /bin/true"), Some(125));
    assert!(site.sh("xjob logs last").err.contains("mpirun is not on the job's PATH on n1"));
    assert_eq!(run(&site, "--mpi openmpi --ranks 2 --env PATH=/bin:/usr/bin true"), Some(0));
}

#[test]
fn plain_ranks_get_the_hosts_and_are_the_first_process() {
    let site = Site::new(World::new(Log::Embedded), "", &["--cpus 2", "--cpus 2"]);
    let script = "echo $RANK/$WORLD_SIZE $XJOB_NODE_RANK.$XJOB_LOCAL_RANK $XJOB_NODES $XJOB_HOSTS $(cat $XJOB_HOSTFILE) $MASTER_ADDR:$MASTER_PORT $$";
    assert_eq!(
        run(&site, &format!("--mpi plain --nodes 2 --ranks 4 -- sh -c '{script}'")),
        Some(0)
    );
    let (host, hosts) = (site.sh("uname -n").out, site.json("xjob hosts last --json"));
    let nodes: Vec<_> = list(&hosts).iter().map(|host| host["node"].as_str().unwrap()).collect();
    let (outputs, started, hosts) = (outputs(&site), site.events("unit_started"), [host.trim(); 4]);
    let port: u16 = outputs[0].split([':', ' ']).nth_back(1).unwrap().parse().unwrap();
    for (rank, output) in outputs.iter().enumerate() {
        let pid = &started.iter().find(|unit| unit["rank"] == rank).unwrap()["pid"];
        let node = u8::from(nodes[rank] != nodes[0]);
        let local = nodes[..rank].iter().filter(|other| **other == nodes[rank]).count();
        let lists = [nodes.join(","), hosts.join(","), hosts.join(" ")].join(" ");
        assert_eq!(*output, format!("{rank}/4 {node}.{local} {lists} 127.0.0.1:{port} {pid}\n"));
    }
}

on_every_log!(a_launcher_runs_once_and_reaches_every_node);

fn a_launcher_runs_once_and_reaches_every_node(world: World) {
    let site = Site::new(world, "", &["--cpus 1", "--cpus 1"]);
    let launcher = r#"echo "$*"
        for node in n1 n2; do $XJOB_RSH -x $node echo '$XJOB_NODE' "$2" '; echo oh >&2; exit 5' 2>&1; echo $?; done | sort
        xjob rsh n3 true 2>&1
        other=${XJOB_NODES#*,}
        xjob rsh $other head -c 300000 /dev/zero 2>/dev/null | wc -c
        xjob rsh $other 'touch begun; exec sleep 100' 2>/dev/null & gate begun"#;
    std::fs::write(site.path("launcher"), launcher).unwrap();
    let flags = "--mpi plain --nodes 2 --tracker ptrace --launcher 'sh launcher first'";
    assert_eq!(run(&site, &format!("{flags} true -n")), Some(0));
    let outputs = outputs(&site);
    let refusal = "xjob: the job has no unit on \"n3\"; see `xjob hosts`";
    assert_eq!(
        outputs[0],
        format!("first true -n\n5\n5\nn1 true\nn2 true\noh\noh\n{refusal}\n262144\n")
    );
    assert_eq!(outputs[1].len(), 300_000 - 262_144);
    let job = site.last();
    let has_sleep = |unit: &&Value| {
        list(&unit["processes"]).iter().any(|task| task["name"] == "sleep" && task["signal"] == 15)
    };
    assert_eq!(list(&job["units"]).iter().filter(has_sleep).count(), 1);
    assert_nothing_is_left(&site);

    assert_eq!(
        run(
            &site,
            "--mpi plain --nodes 2 --launcher 'xjob rsh n2' 'setsid gate never >/dev/null 2>&1 &'"
        ),
        Some(0)
    );
    assert_eq!(run(&site, "--mpi plain --nodes 2 --launcher 'sh -c' 'exit 4'"), Some(4));
    assert_eq!(run(&site, "--mpi plain xjob rsh n1 true"), Some(1));
    assert!(site.sh("xjob logs last").err.contains("only a job with a --launcher"));
}

fn a_barrier_is_passed_together_again_and_again(world: World) {
    let site = Site::new(world, "", &["--cpus 2", "--cpus 2"]);
    let script = r#"for round in 1 2 3; do
        echo $round >>order; xjob barrier step --value "$round $XJOB_RANK" | cut -f1,4; done"#;
    assert_eq!(run(&site, &format!("--ranks 3 -- sh -c '{script}'")), Some(0));
    assert_eq!(site.read("order"), "1\n1\n1\n2\n2\n2\n3\n3\n3\n");
    let round = |round| (0..3).map(move |rank| format!("{rank}\t{round} {rank}\n"));
    assert_eq!(outputs(&site), vec![(1..=3).flat_map(round).collect::<String>(); 3]);
}

#[test]
fn a_barrier_fails_rather_than_hangs() {
    let site = Site::of_one(World::new(Log::Embedded), 2);
    assert_eq!(run(&site, "--ranks 2 -- sh -c '[ $XJOB_RANK = 1 ] || xjob barrier b'"), Some(1));
    assert!(site.sh("xjob logs last").err.contains("rank 1 has ended without reaching \"b\""));

    // A rank that has given up does not count as there.
    let script = r#"[ $XJOB_RANK = 0 ] || gate 0; xjob barrier b --timeout 1s 2>&1; touch $XJOB_RANK
        gate 1; xjob barrier b | wc -l"#;
    assert_eq!(run(&site, &format!("--ranks 2 -- sh -c '{script}'")), Some(0));
    let late =
        |rank| format!("xjob: the time is up, and these ranks have not reached \"b\": {rank}\n2\n");
    assert_eq!(outputs(&site), [late(1), late(0)]);

    site.sh("xjob barrier b").says(1, "only inside a job");
    site.sh("xjob barrier ''").says(2, "1 to 255 bytes");
    assert_eq!(run(&site, "--array 1-2 xjob barrier b"), Some(1));
}

#[test]
fn units_that_were_run_or_spawned_together_have_barriers_too() {
    let site = Site::of_one(World::new(Log::Embedded), 2);
    let unit = "xjob run --quiet --job pair --units 2 -- xjob barrier b --timeout 80s";
    assert_eq!(
        site.sh(&format!("({unit} & {unit}; wait) | cut -f1 | sort")).ok().out,
        "0\n0\n1\n1\n"
    );
    assert_eq!(run(&site, "-- xjob spawn --count 2 -- sh -c 'xjob barrier b | cut -f1'"), Some(0));
    assert_eq!(outputs(&site), ["", "1\n2\n", "1\n2\n"]);
}

#[test]
fn rank_0_of_an_interactive_job_has_the_terminal() {
    let site = pair(World::new(Log::Server));
    for mpi in MPIS {
        let rank = format!(
            "[ $XJOB_RANK != 0 ] || {{ test -t 0 && touch {mpi}.up; }} && exec ./{mpi} read"
        );
        std::fs::write(site.path("rank"), rank).unwrap();
        let submit = format!("xjob submit -i --time 2m --mpi {mpi} --ranks 3 sh rank");
        let keys = format!("gate {mpi}.up; echo word; gate {mpi}.over");
        let session = format!(
            "script -qec '{submit}' /dev/null; code=$?; touch {mpi}.up {mpi}.over; exit $code"
        );
        let screen = site.sh(&format!("({keys}) | ({session})")).ok().out;
        assert!((0..3).all(|rank| screen.contains(&format!("rank {rank} heard word"))), "{screen}");
    }
}

#[test]
fn parts_at_two_sites_are_one_program() {
    let site = site(World::new(Log::JetStream), ["--cpus 2 --site east", "--cpus 2 --site west"]);
    for mpi in MPIS {
        let part = |name: &str, ranks| {
            let script = format!("xjob barrier ready --value {name}-$XJOB_RANK; exec ./{mpi}");
            std::fs::write(site.path(name), script).unwrap();
            format!(r#"--part '--ranks {ranks} --require "Site == \"{name}\"" -- sh {name}'"#)
        };
        let code = run(&site, &format!("--mpi {mpi} {} {}", part("west", 2), part("east", 1)));
        assert_eq!(code, Some(0), "{}", site.sh("xjob logs last").err);
        let met = "0\tn2\twest\twest-0\n1\tn2\twest\twest-1\n2\tn1\teast\teast-2\n";
        let places = ["n2 with 2 from 0", "n2 with 2 from 0", "n1 with 1 from 2"].iter().zip(0..);
        let expected =
            places.map(|(place, rank)| format!("{met}rank {rank}={rank} of 3 sum 3 on {place}\n"));
        assert_eq!(outputs(&site), expected.collect::<Vec<_>>());
        assert_eq!(
            column(list(&site.json("xjob hosts --json")), "site"),
            json!(["west", "west", "east"])
        );
    }
}

#[test]
fn open_mpi_needs_none_of_rank_0s_files_on_other_nodes() {
    let site = pair(World::new(Log::JetStream));
    if site.sh("unshare --mount --uts true").code != Some(0) {
        return skip::<()>("it needs a mount namespace").unwrap_or_default();
    }
    let apart =
        "hostname far && mount -t tmpfs shm /dev/shm && exec xjob agent --allow-root --name n3";
    let _agent = Daemon::start(&site, &format!("unshare --mount --uts sh -c '{apart}'"));
    site.sh("timeout 90 xjob nodes --wait 3").ok();
    let loopback = "--env OMPI_MCA_oob_tcp_if_include=lo --env OMPI_MCA_btl_tcp_if_include=lo";
    let code = run(&site, &format!("--mpi openmpi --nodes 3 {loopback} ./openmpi"));
    let logs = site.sh("xjob logs last");
    assert_eq!((code, logs.out.matches("of 3 sum 3").count()), (Some(0), 3), "{}", logs.err);
}
