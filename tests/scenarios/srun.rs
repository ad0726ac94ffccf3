//! `xjob run` inside someone else's Slurm, with no server, read from hosts that share only the home folder.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::batch_systems::Slurm;
use crate::world::{Log, Ran, World, assert_within, column, list, number, wait_for};

struct Site {
    slurm: Slurm,
    world: World,
}

impl Site {
    fn start() -> Option<Self> {
        Some(Self { slurm: Slurm::start()?, world: World::new(Log::Embedded) })
    }

    /// As an ordinary user on a login host of that name.
    fn on(&self, host: &str, script: &str) -> Ran {
        let become_user =
            "exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -c \"$SCRIPT\"";
        let mut shell = self.world.shell(&format!(
            "exec unshare --uts --mount sh -c 'hostname {host}; mount --bind $HOSTS /etc/hosts; {become_user}'"
        ));
        fs::write(self.world.path(host), format!("127.0.0.1 localhost {host}\n")).unwrap();
        shell.envs(self.slurm.env()).env("SCRIPT", script).env("HOSTS", self.world.path(host));
        shell.output().unwrap().into()
    }

    fn sbatch(&self, flags: &str, script: &str) {
        fs::write(self.world.path("script"), format!("#!/bin/sh\n{script}\n")).unwrap();
        self.on("login1", &format!("sbatch -o output --open-mode append {flags} script")).ok();
    }

    fn when(&self, host: &str, command: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(command, || serde_json::from_str(&self.on(host, command).out).ok().filter(&holds))
    }
}

#[test]
fn ranks_on_two_nodes_are_one_job_for_each_login_host() {
    let Some(site) = Site::start() else { return };
    let app = "[ $SLURM_PROCID = 3 ] && known shared 64 1; xjob metric set rank $SLURM_PROCID
               while [ $SLURM_PROCID = 2 ] && [ $((i += 1)) -lt 300000 ]; do :; done
               until [ -e go ]; do sleep 0.1; done";
    fs::write(site.world.path("app"), app).unwrap();
    site.sbatch("-N2 --ntasks-per-node 2", "srun xjob run --interval 200ms -- sh app; touch over");

    let running = site.when("login1", "xjob show 1 --json", |job| {
        let units = list(&job["units"]);
        units.len() == 4 && units.iter().all(|unit| list(&unit["processes"]).len() > 3)
    });
    assert_eq!((&running["state"], &running["name"]), (&json!("running"), &json!("sh")));
    assert_eq!(running["tags"], json!(["slurm:1", "slurm:1.0"]));
    assert_eq!(column(list(&running["units"]), "node"), json!(["n1", "n1", "n2", "n2"]));
    assert_eq!(column(list(&running["units"]), "rank"), json!([0, 1, 2, 3]));
    let listed = site.when("login2", "xjob ps --json", |_| true);
    assert_eq!(column(list(&listed), "id"), json!([running["id"]]));
    site.on("login1", "xjob cancel 1").says(1, "use scancel");
    site.on("login1", "xjob trace 1 -o running.arrow").ok();
    assert!(!list(&site.world.read_independently("running.arrow")["rows"]).is_empty());

    site.on("login1", "(sleep 1; touch go) & xjob wait 1.0").ok();
    let show = |host| site.when(host, "xjob show 1 --json", |_| true);
    let job = show("login1");
    assert_eq!((&job["state"], &job["lost_events"]), (&json!("done"), &json!(0)));
    assert_eq!((&show("login2"), &show("login3")), (&job, &job));
    let (cpu, memory) = (&job["imbalance"]["cpu_s"], &job["imbalance"]["peak_memory_bytes"]);
    assert_eq!((&cpu["max_rank"], &memory["max_rank"]), (&json!(2), &json!(3)));
    assert_eq!(cpu["max"], job["units"][2]["totals"]["cpu_s"]);
    assert_within(
        &json!(number(&cpu["mean"]) * 4.0 - number(&job["totals"]["cpu_s"])),
        -1e-6..1e-6,
    );
    assert_within(
        &json!(number(&cpu["max"]) / number(&cpu["mean"]) - number(&cpu["excess"])),
        0.999..1.001,
    );

    wait_for("the script's end", || site.world.path("over").exists().then_some(()));
    let (output, shown) = (site.world.read("output"), site.on("login2", "xjob show 1").ok().out);
    let line = shown.lines().find(|line| line.starts_with("  imbalance  CPU")).unwrap();
    assert!(output.contains(line) && output.matches("xjob: ").count() == 1, "{output}");

    site.on("login2", "xjob trace 1 -o all.arrow").ok();
    let rows = site.world.read_independently("all.arrow");
    let pushed = list(&rows["rows"]).iter().filter(|row| row["metric"] == "rank");
    assert_eq!(pushed.map(|row| number(&row["value"])).sum::<f64>(), 6.0);
    assert!(!site.world.path("home/n1/log.db").exists());
}

#[test]
fn steps_tasks_of_arrays_and_requeues_are_jobs_of_their_own() {
    let Some(site) = Site::start() else { return };
    site.sbatch(
        "-n2",
        "xjob run --name setup -- true
         srun xjob run --name first -- xjob run --name inner -- true
         srun sh -c 'xjob run --name second -- true; xjob run --name third -- sh -c \"exit \\$SLURM_PROCID\"'",
    );
    site.sbatch("-n2 --array 7-8", "srun xjob run --name task$SLURM_ARRAY_TASK_ID -- true");
    let all = site.when("login1", "xjob ps --all --json", |all| {
        list(all).len() == 8 && list(all).iter().all(|job| job["state"] != "running")
    });
    let line = |job: &Value| format!("{} {} {}", job["name"], job["expected_units"], job["state"]);
    let mut lines: Vec<_> = list(&all).iter().map(|job| line(job).replace('"', "")).collect();
    lines.sort();
    let expected = "first 2 done,inner 1 done,inner 1 done,second 2 done,setup 1 done,\
                    task7 2 done,task8 2 done,third 2 failed";
    assert_eq!(lines.join(","), expected);
    for (id, name) in [("1", "third"), ("2_7", "task7"), ("2_8.0", "task8")] {
        assert_eq!(site.when("login1", &format!("xjob show {id} --json"), |_| true)["name"], name);
    }

    site.sbatch(
        "-n2 -J again",
        "srun xjob run --tag again -- sleep $((SLURM_RESTART_COUNT ? 0 : 600))",
    );
    site.when("login1", "xjob show sleep --json", |job| list(&job["units"]).len() == 2);
    site.slurm.sh("scontrol requeue $(squeue -hn again -o %i)").ok();
    site.when("login1", "xjob ps --all --tag again --json", |all| {
        column(list(all), "state") == json!(["failed", "done"])
    });
}

#[test]
fn a_rank_whose_node_dies_is_lost_by_its_silence() {
    let Some(mut site) = Site::start() else { return };
    site.sbatch("-N2", "srun xjob run -- sleep 600");
    let job = site.when("login1", "xjob show 1 --json", |job| list(&job["units"]).len() == 2);
    site.slurm.crash_node("n2");
    site.when("login1", "xjob show 1 --json", |job| job["units"][0]["state"] == "failed");
    let spool =
        site.world.path(&format!("home/_shared-1/{}/1.2.spool", job["id"].as_str().unwrap()));
    let spool = fs::File::options().write(true).open(spool).unwrap();
    spool.set_modified(SystemTime::now() - Duration::from_secs(31)).unwrap();
    for host in ["login1", "login2"] {
        let job = site.when(host, "xjob show 1 --json", |_| true);
        assert_eq!((&job["state"], &job["units"][1]["reason"]), (&json!("failed"), &json!("lost")));
        assert_eq!(site.on(host, "xjob ps --json").ok().out.trim(), "[]");
    }
}

/// These need only Slurm's variables.
const RANK: &str = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID";

#[test]
fn a_spool_is_taken_in_once_however_it_arrives() {
    let world = World::new(Log::Embedded);
    world.sh(&format!("for rank in 0 1; do {RANK}=$rank xjob run -q -- sh -c 'ls; ls'; done")).ok();
    let whole = world.last();
    let folder = world.path(&format!("home/_shared-1/{}", whole["id"].as_str().unwrap()));
    let (spool, end) = (folder.join("1.2.spool"), folder.join("1.2.end"));
    let (bytes, ending) = (fs::read(&spool).unwrap(), fs::read(&end).unwrap());
    let events = world.lines("xjob events 9 --json").len();

    // As NFS can show a file that grows: cut anywhere, with zeros for the rest.
    world.sh("rm home/*/log.db*").ok();
    fs::remove_file(&end).unwrap();
    for cut in [5, bytes.len() / 2, bytes.len() - 9] {
        fs::write(&spool, [&bytes[..cut], &vec![0; bytes.len() - cut]].concat()).unwrap();
        assert_eq!(world.last()["state"], "running");
    }
    fs::write(&spool, &bytes).unwrap();
    fs::write(&end, &ending).unwrap();
    world.sh("for reader in 1 2 3 4; do xjob ps --all & done; wait").ok();
    assert_eq!(world.last(), whole);
    let log = fs::read_dir(world.path("home")).unwrap().map(|it| it.unwrap().path().join("log.db"));
    let log =
        rusqlite::Connection::open(log.into_iter().find(|path| path.exists()).unwrap()).unwrap();
    let stored: i64 = log.query_row("SELECT count(*) FROM events", [], |row| row.get(0)).unwrap();
    assert_eq!(stored as usize, events);

    world.sh("rm home/*/log.db*").ok();
    fs::write(&spool, [&bytes[..bytes.len() - 9], &[0; 9]].concat()).unwrap();
    let damaged = world.last();
    assert_eq!((&damaged["state"], &damaged["totals"]), (&whole["state"], &whole["totals"]));
    assert_within(&damaged["lost_events"], 1.0..);
}

#[test]
fn the_job_runs_on_where_the_shared_folder_cannot_be_made() {
    let world = World::new(Log::Embedded);
    let ran = world
        .sh(&format!("mkdir home; touch home/_shared-1; {RANK}=0 xjob run -q -- echo ran"))
        .ok();
    assert!(ran.out == "ran\n" && ran.err.contains("other hosts will not see"), "{}", ran.err);
    assert_eq!(world.last()["units"][0]["state"], "done");
}

#[test]
fn with_a_log_for_all_hosts_the_ranks_meet_there() {
    let world = World::new(Log::JetStream);
    world.sh(&format!("for rank in 0 1; do {RANK}=$rank xjob run -q -- true; done")).ok();
    let job = world.json("xjob show 9 --json");
    assert_eq!((&job["state"], list(&job["units"]).len()), (&json!("done"), 2));
    assert!(!world.path("home/_shared-1").exists());
}

#[test]
fn retention_removes_a_shared_folder_only_once_it_has_the_summary() {
    let Some(site) = Site::start() else { return };
    site.sbatch("-N2", "srun xjob run -- gate go");
    let has_started = |job: &Value| list(&job["units"]).len() == 2;
    site.when("login1", "xjob show 1 --json", has_started);
    let folders = |command| {
        site.on("login2", &format!("{command} >&2; ls home/_shared-1")).ok().out.lines().count()
    };
    assert_eq!(folders("xjob gc --age 0"), 1);
    site.on("login1", "touch go; xjob wait 1").ok();
    wait_for("the ends", || {
        (site.world.sh("ls home/_shared-1/*/*.end").out.lines().count() == 2).then_some(())
    });
    assert_eq!(
        ["xjob gc --age 0 --own-jobs", "xjob gc", "xjob gc --age 0"].map(folders),
        [1, 1, 0]
    );
    let job = site.when("login2", "xjob show 1 --json", has_started);
    assert_eq!(json!([job["state"], job["trimmed"]]), json!(["done", true]));
}
