//! On real Slurm and Grid Engine, and over ssh.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Hpc, is_supervised, site};
use crate::batch_systems::{GridEngine, Slurm, Sshd};
use crate::lab::Lab;
use crate::world::{Log, World, list, wait_for};

fn flags(driver: &str, env: BTreeMap<String, String>) -> String {
    env.iter().fold(format!("--driver {driver}"), |flags, (name, value)| {
        format!("{flags} --env {name}={value}")
    })
}

#[test]
fn slurm_takes_all_of_a_partitions_time_and_a_whole_node_with_its_memory() {
    let Some(slurm) = Slurm::with("PartitionName=short Nodes=n1,n2 MaxTime=5") else { return };
    let site = site(World::new(Log::Embedded));
    let hpc = Hpc::add(&site, &flags("slurm", slurm.env()));
    for shape in ["", "-N1 -n2"] {
        let script = format!(
            "#!/bin/sh\n#SBATCH -o said -p short -t5 --exclusive --mem=3000 {shape}\nsqueue -hj $SLURM_JOB_ID -o '%l %C %m'\n"
        );
        std::fs::write(hpc.path("fit.sh"), script).unwrap();
        assert_eq!(hpc.ending(&hpc.send("fit.sh"))[0], "done");
        assert_eq!(hpc.read("said"), "5:00 4 3000M\n");
    }
}

#[test]
fn slurm_gives_what_is_asked_and_refuses_in_its_own_words() {
    let Some(slurm) = Slurm::start() else { return };
    let site = site(World::new(Log::Embedded));
    let filters = " --env SQUEUE_PARTITION=other --env SCANCEL_PARTITION=other";
    let hpc = Hpc::add(&site, &(flags("slurm", slurm.env()) + filters));
    let script = "echo $SLURM_JOB_ID $SLURM_JOB_PARTITION $SLURM_CPUS_PER_TASK x$SLURM_ARRAY_TASK_ID; squeue -hj $SLURM_JOB_ID -o %l";
    let stale = "--env SLURM_JOB_ID=77 --env SLURM_ARRAY_TASK_ID=5";
    let job = hpc.send(&format!("{stale} --queue other --cpus 2 --time 5m -- sh -c '{script}'"));
    assert_eq!(hpc.ending(&job), json!(["done", null]));
    // Backfill leaves out the minute that xjob adds.
    assert_eq!(hpc.logs(&job).replace("5:00", "6:00"), "1 other 2 x\n6:00\n");

    let gang = hpc.send("--nodes 2 -- sh -c 'echo $XJOB_RANK $(hostname) $SLURM_JOB_ID >> ranks'");
    assert_eq!(hpc.ending(&gang)[0], "done");
    assert_eq!(hpc.sorted("ranks", 2), ["0 n1 2", "1 n2 2"]);
    for shape in ["", "--nodes 2"] {
        let refused = hpc
            .sh(&format!("timeout 90 xjob submit --cluster hpc --queue none {shape} --wait true"));
        assert!(
            refused.code == Some(126) && refused.err.contains("nvalid partition"),
            "{}",
            refused.err
        );
    }

    let spread = |shape: &str| {
        let body = "echo $SLURM_JOB_NAME $SLURM_NTASKS_PER_NODE $(srun hostname 2> warned | sort)";
        let script = format!("#!/bin/sh\n#SBATCH -J fit -o said {shape}\n{body}\n");
        std::fs::write(hpc.path("fit.sh"), script).unwrap();
        let job = hpc.send("fit.sh");
        assert_eq!(hpc.ending(&job)[0], "done");

        hpc.read("said")
    };
    assert_eq!(spread("-N 2 --ntasks-per-node=2"), "fit 2 n1 n1 n2 n2\n");
    assert_eq!(spread("-N 2 -n 3"), "fit 2 n1 n1 n2\n");
    assert_eq!(hpc.show(&gang)["caveats"], json!([]));

    // These nodes have names of their own, and so another embedded log.
    let [ranks, mpi] =
        ["--ranks 3", "--nodes 2 --mpi plain"].map(|shape| hpc.send(&format!("{shape} true")));
    assert_eq!([&ranks, &mpi].map(|job| hpc.ending(job)[0].take()), ["done", "failed"]);
    let said = hpc.sh(&format!("xjob logs {mpi} 2>&1")).out;
    assert!(said.contains("this node cannot reach the job's log"), "{said}");

    let [by_us, by_hand] = [(); 2].map(|()| hpc.send("--batch-flag=--hold touch ran"));
    let id = hpc.until_said(&by_hand, "JobHeld");
    assert_eq!(hpc.show(&by_hand)["reason"], "batch");
    slurm.sh(&format!("scancel {id}")).ok();
    hpc.sh(&format!("xjob cancel {by_us}")).ok();
    assert_eq!([&by_us, &by_hand].map(|job| hpc.ending(job)[0].take()), ["cancelled"; 2]);
    hpc.until_cleared();
    assert_eq!((slurm.sh("squeue -h").ok().out, hpc.path("ran").exists()), (String::new(), false));
    assert!(hpc.sh(&format!("xjob events {by_hand} --json")).out.contains("Partition=main"));
}

#[test]
fn the_tasks_that_a_script_starts_with_srun_are_its_units() {
    let Some(slurm) = Slurm::start() else { return };
    let site = site(World::new(Log::JetStream));
    let hpc = Hpc::add(&site, &flags("slurm", slurm.env()));
    let send = |flags: &str, body: &str| {
        std::fs::write(hpc.path("job.sh"), format!("#!/bin/sh\n#SBATCH -N 2 -o said\n{body}\n"))
            .unwrap();
        hpc.send(&format!("{flags} job.sh"))
    };
    let of_units = |job: &str, keys: &str| {
        let pick = |unit: &Value| keys.split(' ').map(|key| unit[key].clone()).collect();
        let mut units: Vec<Value> = list(&hpc.show(job)["units"]).iter().map(pick).collect();
        units.sort_by_key(Value::to_string);
        Value::from(units)
    };
    let has_gates = |job: &str| {
        wait_for("a gate on each node", || {
            let ps = hpc.sh(&format!("xjob ps {job} --level process")).out;
            (ps.lines()
                .filter(|line| {
                    line.contains("gate ") && !line.contains("sh -c") && !line.contains("srun")
                })
                .count()
                == 2)
                .then_some(())
        })
    };

    let work = "xjob metric set loss $SLURM_PROCID; known storm $((10 + 190 * SLURM_PROCID)) 2; gate go; true";
    let job = send(
        "",
        &format!("srun -n 2 sh -c '{work}'\nsrun -N1 -n1 sh -c 'echo $0; exit 3' 'a b'; echo $?"),
    );
    has_gates(&job);
    hpc.sh(&format!("xjob suspend {job}")).ok();
    wait_for("all to stop", || {
        (of_units(&job, "state") == json!([["suspended"], ["suspended"], ["suspended"]]))
            .then_some(())
    });
    hpc.sh(&format!("xjob resume {job} && xjob rule add {job} 'loss > 0'")).ok();
    hpc.open("go");
    assert_eq!(hpc.ending(&job), json!(["done", null]));
    assert!(hpc.read("said").contains("a b\n") && hpc.read("said").ends_with("\n3\n"));
    assert_eq!(
        of_units(&job, "step rank exit_code"),
        json!([[0, 0, 0], [0, 1, 0], [1, 0, 3], [null, null, 0]])
    );
    let shown = hpc.show(&job);
    assert_eq!((&shown["caveats"], &shown["lost_events"]), (&json!([]), &json!(0)));
    assert_eq!(shown["imbalance"]["cpu_s"]["max_rank"], 1);
    assert!(shown["totals"]["cpu_s"].as_f64() > Some(0.42), "{}", shown["totals"]);
    let fired = hpc.sh(&format!("xjob events {job} --json | grep rule_fired")).out;
    assert_eq!(fired.lines().count(), 1, "{fired}");

    let saver = "#!/bin/sh\ntrap 'echo usr1 >> heard' USR1; trap 'sleep 1; echo saved >> heard; exit' TERM\n\
        while :; do gate never & wait; done";
    std::fs::write(hpc.path("saver"), saver).unwrap();
    hpc.sh("chmod +x saver").ok();
    let cancelled =
        send("--on 'loss > 0 => signal USR1'", "trap : USR1; srun saver & while :; do wait; done");
    has_gates(&cancelled);
    assert_eq!(of_units(&cancelled, "node"), json!([["hpc"], ["n1"], ["n2"]]));
    hpc.sh(&format!("xjob metric set --job {cancelled} --unit 1000000001 loss 1")).ok();
    hpc.sorted("heard", 2);
    hpc.sh(&format!("xjob signal {cancelled} USR1")).ok();
    hpc.sorted("heard", 4);
    hpc.sh(&format!("xjob cancel {cancelled}")).ok();
    assert_eq!(hpc.ending(&cancelled)[0], "cancelled");
    assert_eq!(hpc.read("heard"), "usr1\n".repeat(4) + &"saved\n".repeat(2));
    assert_eq!(of_units(&cancelled, "state"), json!([["cancelled"], ["cancelled"], ["cancelled"]]));

    let left = send("", "srun gate never & gate leave");
    wait_for("its tasks", || (list(&hpc.show(&left)["units"]).len() == 3).then_some(()));
    hpc.open("leave");
    assert_eq!(hpc.ending(&left)[0], "done");

    let unfollowed = send("", "/usr/bin/srun true");
    assert_eq!(hpc.ending(&unfollowed)[0], "done");
    assert!(hpc.sh(&format!("xjob show {unfollowed}")).out.contains("may be in no total"));
    hpc.until_cleared();
}

#[test]
fn one_poll_serves_all_accounts_that_may_see_each_others_jobs() {
    for (settings, is_shared) in [("", true), ("PrivateData=jobs", false)] {
        let Some(slurm) = Slurm::with(settings) else { return };
        let lab = Lab::new("", 0);
        let (mut env, at) = (slurm.env(), lab.path("").display().to_string());
        let squeue = format!("#!/bin/sh\nid -un >> {at}/polls; exec /usr/bin/squeue \"$@\"");
        std::fs::write(lab.path("squeue"), squeue).unwrap();
        lab.sh("chmod +x squeue; : > polls; chmod 666 polls").ok();
        env.insert("PATH".into(), format!("{at}:{}", env["PATH"]));
        let hpc = Hpc::add(&lab, &flags("slurm", env));
        let jobs = ["nobody", "daemon"].map(|account| {
            let user = lab.add(&format!("is-{account}"), &format!("--account hpc={account}"));
            user.out("xjob submit --cluster hpc --batch-flag=--hold true")
        });
        let ids = jobs.each_ref().map(|job| hpc.until_said(job, "JobHeld"));
        lab.sh(": > polls").ok();
        wait_for("the polls", || {
            let polls = hpc.read("polls");
            let has = |account: &str| {
                polls.contains(&format!("{account}\n").repeat(if is_shared { 4 } else { 1 }))
            };
            let both = ["nobody", "daemon"].map(has);
            if is_shared { both.contains(&true) } else { both == [true; 2] }.then_some(())
        });
        slurm.sh(&format!("scancel {}", ids.join(" "))).ok();
        assert_eq!(jobs.each_ref().map(|job| hpc.ending(job)[0].take()), ["cancelled"; 2]);
    }
}

#[test]
fn slurm_says_why_it_has_ended_a_job() {
    let Some(mut slurm) = Slurm::start() else { return };
    let site = site(World::new(Log::JetStream));
    let hpc = Hpc::add(&site, &flags("slurm", slurm.env()));
    let cases = [
        ("scancel $id", json!(["cancelled", null])),
        ("scontrol update JobId=$id EndTime=now+1", json!(["failed", "timeout"])),
        ("scontrol update JobId=$id Requeue=1 && scontrol requeue $id", json!(["failed", "lost"])),
    ];
    let command = "sh -c 'echo $XJOB_JOB >> starts; gate never'";
    let jobs = cases.each_ref().map(|(action, _)| {
        let job = hpc.send(&format!("--batch-flag=--nodelist=n1 --time 10m {command}"));
        let id = hpc.until_said(&job, "running on n1");
        wait_for("its start", || hpc.sh("cat starts").out.contains(&job).then_some(()));
        slurm.sh(&format!("id={id}; {action}")).ok();
        job
    });
    let crashed = hpc.send(&format!("--queue other {command}"));
    hpc.until(&crashed, "state", "running");
    hpc.sorted("starts", 4);
    slurm.crash_node("n2");
    assert_eq!(hpc.ending(&crashed), json!(["failed", "lost"]));
    for (job, (action, ending)) in jobs.iter().zip(cases) {
        assert_eq!(hpc.ending(job), ending, "{action}");
    }
    hpc.until_cleared();
    assert_eq!(hpc.sorted("starts", 4).len(), 4);
}

#[test]
fn nothing_is_sent_twice_through_crashes_and_outages() {
    let Some(mut slurm) = Slurm::with("MessageTimeout=2") else { return };
    let site = site(World::new(Log::JetStream));
    let (mut env, at) = (slurm.env(), site.path("").display().to_string());
    let sbatch = format!(
        "#!/bin/sh\ncd {at}; echo >> called; gate early; /usr/bin/sbatch \"$@\" || exit; echo >> sent; gate late"
    );
    std::fs::write(site.path("sbatch"), sbatch).unwrap();
    site.sh("chmod +x sbatch").ok();
    env.insert("PATH".into(), format!("{at}:{}", env["PATH"]));
    let mut hpc = Hpc::add(&site, &flags("slurm", env));

    // The gateway dies just after the submission, and then just before it.
    hpc.open("early");
    let first = hpc.send("sh -c 'echo first >> ran'");
    hpc.sorted("sent", 1);
    hpc.gateway.end(Signal::SIGKILL);
    hpc.restart();
    assert_eq!(hpc.ending(&first)[0], "done");
    hpc.sh("rm early; touch late").ok();
    let second = hpc.send("sh -c 'echo second >> ran'");
    hpc.sorted("called", 2);
    hpc.gateway.end(Signal::SIGKILL);
    hpc.restart();
    hpc.until_said(&second, "still being submitted");
    hpc.open("early");
    assert_eq!(hpc.ending(&second)[0], "done");
    assert_eq!(hpc.sorted("called", 2).len(), 2);

    let running = hpc.send("gate go");
    hpc.until(&running, "state", "running");
    slurm.stop_controller();
    let waiting = hpc.send("sh -c 'echo third >> ran'");
    hpc.until_said(&waiting, "Unable to contact slurm controller");
    wait_for("its trouble", || {
        hpc.sh("xjob cluster list").out.contains("Unable to contact").then_some(())
    });
    hpc.open("go");
    assert_eq!(hpc.ending(&running)[0], "done");
    slurm.start_controller();
    assert_eq!(hpc.ending(&waiting)[0], "done");
    assert_eq!(hpc.sorted("ran", 3), ["first", "second", "third"]);
    assert_eq!(slurm.sh("squeue -h --states=all").ok().out.lines().count(), 4);
}

#[test]
fn grid_engine_has_no_way_to_the_log() {
    let Some(engine) = GridEngine::start() else { return };
    let site = site(World::new(Log::JetStream));
    let hpc = Hpc::add(&site, &flags("gridengine", engine.env()));
    is_supervised(&hpc);
    let deleted = hpc.send("gate never");
    let late = hpc.send("--batch-flag=-l --batch-flag=h_rt=3 gate never");
    let gang = hpc.send("--nodes 2 -- sh -c 'echo $XJOB_RANK $NSLOTS >> ranks'");
    let cut_off = hpc.send("sh -c 'echo $JOB_NAME; timeout 2 xjob nodes'");
    hpc.until(&deleted, "state", "running");
    engine.sh(&format!("qdel {}", hpc.until_said(&deleted, "running on"))).ok();
    assert_eq!(hpc.ending(&deleted)[0], "cancelled");
    assert_eq!(hpc.ending(&late), json!(["failed", "timeout"]));
    assert_eq!(
        (hpc.ending(&gang)[0].take(), hpc.sorted("ranks", 2)),
        (json!("done"), vec!["0 2".into(), "1 2".into()])
    );
    assert_eq!(
        (hpc.ending(&cut_off)[0].take(), hpc.logs(&cut_off)),
        (json!("failed"), format!("xjob-{cut_off}-0\n"))
    );
    hpc.until_cleared();
}

#[test]
fn a_users_job_has_their_account_here_and_over_ssh() {
    let (Some(mut sshd), Some(slurm)) = (Sshd::start(), Slurm::start()) else { return };
    let lab = Lab::new("", 0);
    let mut hpc = Hpc::add(&lab, &flags("slurm", slurm.env()));
    hpc.gateway.end(Signal::SIGTERM);
    hpc.gateway = crate::site::Daemon::start(&lab, "xjob gateway hpc");
    let [ana, bo, root] = ["nobody", "daemon", "root"]
        .map(|account| lab.add(&format!("is-{account}"), &format!("--account hpc={account}")));
    let script = "timeout 90 xjob submit --cluster hpc --wait -- sh -c 'id -un; xjob whoami; env | grep -c nats:' >&2; xjob logs last";
    let refuses = |who: &crate::lab::Person, words: &str| {
        let ran = who.sh("timeout 90 xjob submit --cluster hpc --wait true");
        assert!(ran.code == Some(126) && ran.err.contains(words), "{}", ran.err);
    };
    lab.sh("timeout 90 xjob nodes --wait 1").ok();
    assert_eq!(ana.out(script), "nobody\nis-nobody\n0");
    assert_eq!(lab.sh("stat -c '%U %a' shared/*").out, "nobody 700\n");
    refuses(&root, "--allow-root");

    let ssh = sshd.flags().iter().map(|flag| format!(" --ssh-flag={flag}")).collect::<String>();
    lab.sh(&format!(
        "xjob cluster set hpc --folder none --attribute Far=true --ssh {}{ssh}",
        Sshd::HOST
    ))
    .ok();
    wait_for("the change", || lab.sh("xjob nodes show hpc").out.contains("Far").then_some(()));
    assert_eq!(ana.out(script), "nobody\nis-nobody\n0");
    assert!(sshd.home("nobody").join(".xjob/driven").is_dir());
    refuses(&bo, "Permission denied");
    refuses(&root, "--allow-root");

    let running = ana.out("xjob submit --cluster hpc -- sh -c 'gate go; echo late'");
    hpc.until(&running, "state", "running");
    sshd.stop();
    hpc.open("go");
    let waiting = ana.out("xjob submit --cluster hpc true");
    hpc.until_said(&waiting, "Connection refused");
    sshd.resume();
    assert_eq!([&running, &waiting].map(|job| hpc.ending(job)[0].take()), ["done"; 2]);
    assert_eq!(hpc.logs(&running), "late\n");
}
