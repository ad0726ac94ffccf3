//! An agent that is root runs each user's jobs as that user's account, and trusts nothing that runs so.

use serde_json::json;
use xjob_schemas::*;
use xjob_store::{Record, SpoolFolder, SpoolName};

use crate::lab::Lab;
use crate::site::{Daemon, is_alive};
use crate::world::{skip, wait_for};

/// In a namespace of its own, where `daemon` is also in a group 4242.
const AGENT: &str = r#"unshare --mount sh -c '(cat /etc/group; echo extra:x:4242:daemon) >groups && mount --bind groups /etc/group &&
    XJOB_HOME=$HOME/node exec xjob agent --name n1 --cpus 4 --mem 4G'"#;

fn lab() -> Option<(Lab, Daemon)> {
    let lab = Lab::new("", 0);
    if lab.sh("[ $(id -u) = 0 ] && unshare --mount true").code != Some(0) {
        return skip("it needs root, and a mount namespace");
    }
    let agent = Daemon::start(&lab, AGENT);
    lab.sh("timeout 90 xjob nodes --wait 1").ok();
    Some((lab, agent))
}

#[test]
fn a_job_and_its_actions_have_the_account_and_nothing_of_the_agents() {
    let Some((lab, _agent)) = lab() else { return };
    let (ana, bo) = (
        lab.add("ana", "--account nobody --account 'n*=daemon'"),
        lab.add("bo", "--account nobody"),
    );
    let script = "id -un; id -G; echo $USER; xjob whoami; xjob metric set x 1; gate acted; ls node; grep -c nats:// /proc/$PPID/environ /proc/$$/environ -h";
    ana.sh(&format!("xjob submit --wait --on 'x > 0 => exec touch acted' -- sh -c '{script}'"));
    let logs = ana.sh("xjob logs last").ok();
    assert_eq!(
        (logs.out.as_str(), logs.err.contains("Permission denied")),
        ("daemon\n1 4242\ndaemon\nana\n0\n0\n", true)
    );
    assert_eq!(lab.sh("stat -c %U acted").out, "daemon\n");
    // The supervisor that has just served ana is free, and must not be used.
    assert_eq!(bo.out("xjob submit --wait id -un >/dev/null 2>&1; xjob logs last"), "nobody");

    let owners = "xjob ps --all | awk '{print $2}' | xargs";
    assert_eq!(lab.sh(owners).out, "OWNER ana bo\n");
    assert_eq!(bo.out(owners), "STATE done");

    let tracking = bo.get("/v1/jobs/last")["tracking"].take();
    let mistyped = bo.sh("xjob submit --wait no-such").err;
    assert_eq!(mistyped.matches("command not found").count(), 1, "{mistyped}");
    assert!(mistyped.contains("xjob logs"), "{mistyped}");
    assert_eq!((&bo.get("/v1/jobs/last")["tracking"], tracking.is_string()), (&tracking, true));

    lab.sh("mkdir -m 700 closed; echo x=7 >closed/file").ok();
    let closed = bo.sh("cd closed; xjob submit --wait true");
    assert!(closed.code == Some(126) && closed.err.contains("Permission denied"), "{}", closed.err);
    bo.sh("xjob submit --wait --match 'x=(?<x>.)' --match-file closed/file -- sleep 0.3");
    assert_eq!(bo.get("/v1/jobs/last")["metrics"]["x"], json!(null));
}

#[test]
fn a_job_with_no_usable_account_fails_with_the_cause() {
    let Some((lab, _agent)) = lab() else { return };
    let cases =
        [("--account root", "--allow-root"), ("--account no-such", "n1 has no account no-such")];
    for (flags, cause) in cases {
        let ran = lab.add("ana", flags).sh("xjob submit --wait touch ran");
        assert!(ran.code == Some(126) && ran.err.contains(cause), "{}", ran.err);
    }
    let elsewhere = lab.add("ana", "--account '*=' --account n2=daemon").out("xjob submit id -un");
    let waiting = lab.until(&elsewhere, "reason", "unsatisfiable");
    assert!(waiting["detail"].as_str().unwrap().contains("where ana has an account"), "{waiting}");
    assert_eq!(
        lab.sh(&format!(
            "xjob user set ana --account n1=bin; xjob wait {elsewhere} && xjob logs {elsewhere}"
        ))
        .ok()
        .out,
        "bin\n"
    );
    lab.add("bo", "--account '*='").sh("xjob submit touch ran").says(1, "bo has no account");
    let direct = lab.sh(&format!("XJOB_URL={} xjob submit --wait touch ran", lab.whole_log()));
    assert!(direct.err.contains("--allow-root") && !lab.path("ran").exists(), "{}", direct.err);
}

#[test]
fn one_account_reaches_anothers_job_only_with_a_grant() {
    let Some((lab, _agent)) = lab() else { return };
    let (ana, bo) = (lab.add("ana", "--account daemon"), lab.add("bo", "--account nobody"));
    let job = ana.out("xjob submit -- sh -c 'echo $XJOB_SOCKET >socket; gate go'");
    let socket = lab.sorted("socket", 1).remove(0);
    let tries = format!(
        "XJOB_SOCKET={socket} pusher values x 1; XJOB_SOCKET={socket} xjob metric set y 1; xjob metric set z 1 --job {job}"
    );
    bo.sh(&format!("xjob submit --wait -- sh -c '{tries}'"));
    let said = bo.sh("xjob logs last").err;
    assert!(said.contains("another user's") && said.contains("no job has the id"), "{said}");
    ana.out(&format!("xjob share {job} --control bo"));
    bo.out(&format!("setpriv --reuid 65534 xjob metric set granted 1 --job {job}"));
    lab.open("go");
    ana.out("xjob wait");
    assert_eq!(Vec::from_iter(lab.show(&job)["metrics"].as_object().unwrap().keys()), ["granted"]);
}

#[test]
fn what_a_job_writes_in_its_spool_counts_only_for_itself() {
    let Some((lab, _agent)) = lab() else { return };
    let (ana, bo) = (lab.add("ana", "--account daemon"), lab.add("bo", "--account nobody"));
    let hers = ana.out("xjob submit gate go");
    let script =
        "gate forge; cat forged >>$(find /proc/$PPID/fd -lname \"*.spool1\"); kill -9 $PPID";
    let his = bo.out(&format!(
        "xjob submit --interval 1h --on 'x > 1' -- sh -c 'echo $XJOB_SOCKET >socket; {script}'"
    ));
    let writer =
        u64::from_str_radix(lab.sorted("socket", 1)[0].rsplit('-').next().unwrap(), 16).unwrap();
    lab.until(&hers, "state", "running");
    // It takes over the rules when the first unit is lost.
    bo.out("xjob spawn last -- gate over");
    wait_for("his second unit", || lab.show(&his)["units"][1].as_object().map(drop));
    let victim = lab.show(&hers)["units"][0]["pid"].as_u64().unwrap() as u32;
    let process = ProcessRecord {
        id: 999,
        pid: victim,
        started: xjob_collectors::process_start(victim).unwrap(),
        ..ProcessRecord::default()
    };
    let (hers, his): (JobId, JobId) = (hers.parse().unwrap(), his.parse().unwrap());
    let promotion = DirectoryChange::UserSet {
        name: "bo".into(),
        user: User { admin: true, ..User::default() },
    };
    let messages = [
        (JobId::DIRECTORY, Body::DirectoryChanged(promotion)),
        (hers, Body::UnitEnded(UnitEnded::default())),
        (his, Body::JobGranted { to: "user:ana".into(), right: Some(Right::Own) }),
        (his, Body::ProcessSamples(Readings { processes: vec![process], ..Readings::default() })),
        (his, Body::Output { pipe: Pipe::Stdout, dropped: 0, bytes: Bytes(b"own".into()) }),
    ];
    // Each fits in a message, and two do not fit in a report of the loss or in a round.
    let large = |id: u32| {
        let text = id.to_string().repeat(600 << 10);
        let firing = Firing {
            rule_id: text.clone(),
            rule: String::new(),
            number: 1,
            metric: String::new(),
            value: Value::Integer(0),
            pid: None,
            suppressed: 0,
        };
        let processes = vec![ProcessRecord { id, name: text, ..ProcessRecord::default() }];
        [
            (his, Body::RuleFired(firing)),
            (his, Body::ProcessSamples(Readings { processes, ..Readings::default() })),
        ]
    };
    let record = |((job, body), seq)| {
        Record::from(&Message { job, unit: 0, writer, seq, time: xjob_node::now(), body })
    };
    let records: Vec<_> =
        messages.into_iter().chain(large(7)).chain(large(8)).zip(1000..).map(record).collect();
    let mut spool =
        SpoolFolder::new(lab.path("made")).create(SpoolName { job: his, unit: 0, writer }).unwrap();
    spool.append(&records).unwrap();
    // Its last sample for an hour has been forwarded, so nothing is written over the forgery.
    wait_for("its first sample", || {
        lab.show(&his.to_string())["units"][0]["now"]["memory_bytes"].as_i64()
    });
    lab.sh("cat made/* >forged; chmod 644 forged; touch forge").ok();
    wait_for("the hand-over", || bo.out("xjob events last").contains("unit_leads").then_some(()));
    lab.open("over");
    lab.until(&his.to_string(), "reason", "lost");
    assert_eq!(bo.sh("xjob logs last").out, "own\n");
    assert!(is_alive(victim));
    assert_eq!(
        [
            ana.out("xjob status last"),
            bo.out("xjob share last --json"),
            bo.get("/v1/me")["admin"].to_string()
        ],
        ["running", "[]", "false"]
    );
}

#[test]
fn another_accounts_job_is_held_to_its_memory_and_outlives_its_agent() {
    let Some((lab, mut agent)) = lab() else { return };
    let ana = lab.add("ana", "--account daemon");
    let hog = ana.sh(r#"xjob submit --wait --mem 100M -- perl -e 'system "cat /proc/self/cgroup"; $x = "x" x ($ARGV[0] << 20); sleep 60' 300"#);
    assert_eq!(
        (hog.code, &ana.get("/v1/jobs/last")["reason"]),
        (Some(137), &json!("oom")),
        "{}",
        hog.err
    );
    let idle = lab.start("sleep 60");
    let own = xjob_collectors::Enclosure::around(
        idle.pid.as_raw() as u32,
        &format!("xjob-probe-{}", idle.pid),
        1 << 30,
    );
    drop(idle);
    assert_eq!(
        ana.out("xjob logs last").contains("/xjob-"),
        own.is_some(),
        "it has a cgroup where root can make one"
    );

    ana.out("xjob submit -- sh -c 'echo before; gate go; echo after; touch said; gate end'");
    wait_for("its start", || (ana.out("xjob logs last") == "before").then_some(()));
    agent.end(nix::sys::signal::SIGKILL);
    lab.open("go");
    wait_for("its second line", || lab.path("said").exists().then_some(()));
    let _agent = Daemon::start(&lab, AGENT);
    lab.open("end");
    assert_eq!(ana.out("xjob wait && xjob logs last"), "before\nafter");
}
