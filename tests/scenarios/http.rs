//! The HTTP API: submissions, pages, streams, limits and where requests may come from.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use xjob_client::{Booking, Resizing, State, Submission};

use crate::lab::Lab;
use crate::world::{column, list, wait_for};

fn shell(script: &str) -> Submission {
    Submission::new(["sh", "-c", script])
}

#[test]
fn the_rust_client_submits_queries_waits_and_subscribes() {
    let lab = Lab::new("", 2);
    let (api, mut job) =
        (lab.add("ana", "").api, shell("echo $GREETING; pusher values x 7; exit 3"));
    job.env = [("GREETING", "hi".into()), ("PATH", lab.sh("printf %s $PATH").out)]
        .map(|(name, value)| (name.into(), value))
        .into();
    (job.directory, job.rules, job.tags) =
        (Some(lab.path("").display().to_string()), vec!["x > 5".into()], vec!["t".into()]);
    let id = api.submit(&job).unwrap();
    let firings: Vec<_> =
        api.firings(&id, None).unwrap().map(|firing| firing.unwrap().value).collect();
    assert_eq!(firings, [xjob_client::Value::Number(7.0)]);
    let status = api.wait(&id).unwrap();
    assert_eq!((status.state, status.exit_code), (State::Failed, Some(3)));
    assert_eq!(api.logs("last", None).unwrap().next().unwrap().unwrap().text, "hi\n");
    let shown = api.job(&id).unwrap();
    assert_eq!((shown.owner.as_str(), shown.totals["processes"]), ("ana", Some(2.0)));
    assert_eq!(
        api.jobs(&[("tag", "t")]).map(|job| job.unwrap().status.id).collect::<Vec<_>>(),
        [id.as_str()]
    );

    let mut events = api.events(&id, None).unwrap();
    let all: Vec<_> = events
        .by_ref()
        .take(2)
        .chain(api.events(&id, None).unwrap().skip(2))
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        api.events(&id, events.position()).unwrap().map(Result::unwrap).collect::<Vec<_>>(),
        all[2..]
    );
    assert_eq!(
        json!(all.iter().map(|event| &event.kind).collect::<Vec<_>>()),
        column(&lab.lines(&format!("xjob events {id} --json")), "kind")
    );

    std::fs::write(
        lab.path("got.arrow"),
        api.bytes("GET", &format!("/v1/jobs/{id}/trace"), &[], &[]).unwrap(),
    )
    .unwrap();
    let rows = lab.read_independently("got.arrow");
    assert_eq!(list(&rows["rows"]).iter().find(|row| row["metric"] == "x").unwrap()["value"], 7.0);
    std::fs::write(
        lab.path("got.tar"),
        api.bytes("GET", &format!("/v1/jobs/{id}/trace?format=paraver"), &[], &[]).unwrap(),
    )
    .unwrap();
    lab.sh("tar xf got.tar").ok();
    crate::paraver::Trace::checked(&lab, &id);
}

#[test]
fn the_rust_client_reserves_resizes_holds_and_releases() {
    let lab = Lab::new("", 3);
    let (api, mut booking, mut by) =
        (lab.add("ana", "").api, Booking::default(), Resizing::default());
    (booking.name, booking.duration_s, by.cpus) = (Some("a/b".into()), Some(3600.0), Some(2));
    let made = api.reserve(&booking).unwrap();
    assert_eq!(api.reservations().unwrap(), std::slice::from_ref(&made));
    assert_eq!(api.grow_reservation("a/b", &by).unwrap().reservation.nodes[0].cpus, 3);
    let refusal = api.grow_reservation("a/b", &by).unwrap_err();
    assert!(matches!(refusal, xjob_client::Error::Refused { status: 409, .. }), "{refusal}");
    by.cpus = Some(1);
    assert_eq!(api.shrink_reservation(&made.id, &by).unwrap().reservation.nodes[0].cpus, 2);

    let mut job = shell("true");
    (job.reservation, job.hold, job.ranks) = (made.name, true, Some(2));
    (job.require, job.priority) = (Some(r#"Name == "n1""#.into()), Some(-1));
    job.rest.insert("service_level".into(), json!({"condition": "true"}));
    let id = api.submit(&job).unwrap();
    assert_eq!(api.status(&id).unwrap().reason.unwrap(), "held");
    api.release(&id).unwrap();
    assert_eq!(api.wait(&id).unwrap().state, State::Done);
    let request = &api.job(&id).unwrap().rest["request"];
    assert_eq!(
        json!(
            ["reservation", "ranks", "require", "priority", "condition"].map(|key| &request[key])
        ),
        json!([made.id, 2, job.require, -1, "true"])
    );
    api.release_reservation("a/b", false).unwrap();
    assert_eq!(api.reservations().unwrap(), []);

    (job.reservation, job.hold, job.gpus) = (None, false, Some(1));
    api.hold(&api.submit(&job).unwrap()).unwrap();
    assert_eq!(api.status("last").unwrap().reason.unwrap(), "held");
}

#[test]
fn submissions_with_one_key_make_one_job_also_across_a_restart() {
    let mut lab = Lab::new("", 0);
    let (ana, bo, mut job) = (lab.add("ana", "").api, lab.add("bo", "").api, shell("true"));
    job.idempotency_key = Some("once".into());
    let ids: Vec<_> = std::thread::scope(|scope| {
        let rivals: Vec<_> = (0..8).map(|_| scope.spawn(|| ana.submit(&job).unwrap())).collect();
        rivals.into_iter().map(|rival| rival.join().unwrap()).collect()
    });
    lab.kill_server();
    lab.start_server();
    assert_eq!(ids, vec![ana.submit(&job).unwrap(); 8]);
    assert_eq!(ana.jobs(&[]).count(), 1);
    assert_ne!(bo.submit(&job).unwrap(), ids[0]);
    job.cpus = Some(2);
    assert!(ana.submit(&job).unwrap_err().to_string().contains("which differs from this one"));
}

#[test]
fn jobs_run_and_followers_go_on_while_the_server_is_away() {
    let mut lab = Lab::new("", 1);
    let ana = format!("env XJOB_TOKEN={} xjob", lab.add("ana", "").token);
    lab.sh(&format!(
        "{ana} submit --name queued -- sh -c 'echo ready; gate go; echo after; echo >ended'"
    ))
    .ok();
    let following = lab.hold(&format!("{ana} logs queued --follow"));
    lab.kill_server();
    lab.open("go");
    lab.sorted("ended", 1);
    lab.sh(&format!("{ana} run --quiet --name alone sh -c 'exit 3'"))
        .says(3, "its records are kept");
    lab.sh(&format!("{ana} ps")).says(1, "cannot use the server at");
    lab.start_server();
    assert_eq!(following.finish().ok().out, "after\n");
    let delivered = |jobs: &Value| column(list(&jobs["jobs"]), "exit_code") == json!([3, 0]);
    let jobs = wait_for("the forwarder", || Some(lab.admin().get("/v1/jobs")).filter(delivered));
    assert_eq!(column(list(&jobs["jobs"]), "owner"), json!(["ana", "ana"]));
}

#[test]
fn pages_give_every_job_once_and_searches_take_text_as_text() {
    let lab = Lab::new("", 0);
    let (ana, mut job) = (lab.add("ana", ""), shell("true"));
    let mut submit = |name: String| {
        job.name = Some(name);
        ana.api.submit(&job).unwrap()
    };
    let mut ids: Vec<_> = (0..520).map(|number| submit(format!("job{number}"))).collect();
    ids.push(submit("100% O'Neill_É".into()));
    assert_eq!(
        column(list(&serde_json::from_str(&ana.out("xjob ps --all --json")).unwrap()), "id"),
        json!(ids)
    );
    let mut pages = ana.api.jobs(&[("limit", "100")]).map(|job| job.unwrap().status.id);
    let newest = pages.next();
    submit("late".into());
    assert!(newest.into_iter().chain(pages).eq(ids.into_iter().rev()));
    let found = |filter| ana.api.jobs(&[filter]).count();
    assert_eq!(
        [
            ("q", "%"),
            ("q", "o'neill_é"),
            ("q", "JOB51"),
            ("q", "j_b"),
            ("state", "done"),
            ("owner", "bo")
        ]
        .map(found),
        [1, 1, 11, 0, 0, 0]
    );
}

#[test]
fn bad_requests_get_their_cause() {
    let lab = Lab::new("", 0);
    let ana = lab.add("ana", "");
    let long = format!(r#"{{"command": ["true"], "env": {{"A": "{}"}}}}"#, "x".repeat(1 << 20));
    let cases = [
        (r#"{"command": []}"#, 400, "no command"),
        (r#"{"command": ["true"], "cpu": 2}"#, 400, "unknown field `cpu`"),
        (r#"{"command": ["true"], "cpus": "2"}"#, 400, "cpus: invalid type"),
        (r#"{"command": ["true"], "cpus": 0}"#, 400, "cpus must be from 1"),
        (r#"{"command": ["a\u0000"]}"#, 400, "NUL"),
        (r#"{"command": ["true"], "array": "1-4000000000"}"#, 400, "at most 1,000,000 tasks"),
        (r#"{"command": ["true"], "rules": ["x >"]}"#, 400, "[here]"),
        (r#"{"command": ["true"], "after": ["none"]}"#, 404, "no job has"),
        (r#"{"command": ["true"]"#, 400, "EOF"),
        (r#"{"command": ["true"]} {}"#, 400, "trailing"),
        (&long, 413, "environment is larger"),
    ];
    for (body, status, cause) in cases {
        let answer = ana.ask("POST /v1/jobs", &[], body);
        assert!(answer.0 == status && answer.1.contains(cause), "{answer:?}");
    }
    assert_eq!(ana.ask("POST /v1/jobs", &[], "\u{feff}{\"command\": [\"true\"]}\r\n").0, 200);
    assert_eq!(ana.api.jobs(&[]).count(), 1);
    assert!(ana.ask("GET /v1/jobs?stat=done", &[], "").1.contains("unknown field `stat`"));
    assert_eq!(ana.ask("GET /v1/jobs/last/events", &[("last-event-id", "x")], "").0, 400);
    let answers = [
        ("POST /v1/jobs", "Content-Length: 1000000000000\r\n", "413"),
        ("POST /v1/jobs", "Content-Type: text/plain\r\nContent-Length: 0\r\n", "415"),
        ("DELETE /v1/jobs", "", "405"),
        ("GET /v2/jobs", "", "404"),
    ];
    for (start, head, status) in answers {
        let answer = lab.raw(start, &(ana.bearer() + head));
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(r#"{"error":"#),
            "{answer}"
        );
    }
}

#[test]
fn other_sites_and_foreign_names_are_refused() {
    let lab = Lab::new("hosts = ['head.example']", 0);
    let (admin, own) = (
        lab.admin(),
        format!("Origin: http://{}\r\nSec-Fetch-Site: same-origin\r\n", lab.address()),
    );
    let cases = [
        ("/v1/me", own.as_str(), "200"),
        ("/v1/me", "Host: HEAD.example:80\r\n", "200"),
        ("/v1/me", "Host: other.example\r\n", "421"),
        ("/", "Host: localhost.other.example\r\n", "421"),
        ("/v1/me", "Origin: http://other.example\r\n", "403"),
        ("/v1/me", "Origin: http://127.0.0.1:1\r\n", "403"),
        ("/v1/me", "Origin: null\r\n", "403"),
        ("/v1/me", "Sec-Fetch-Site: same-site\r\n", "403"),
        ("/v1/me", "Sec-Fetch-Site: cross-site\r\nSec-Fetch-Mode: navigate\r\n", "403"),
        ("/", "Sec-Fetch-Site: cross-site\r\nSec-Fetch-Mode: navigate\r\n", "200"),
    ];
    for (path, head, status) in cases {
        let answer = lab.raw(&format!("GET {path}"), &(admin.bearer() + head));
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}"))
                && answer.contains("frame-ancestors 'none'"),
            "{head}{answer}"
        );
    }
}

#[test]
fn one_users_rate_is_limited_and_no_one_elses() {
    let lab = Lab::new("requests_per_second = 10", 0);
    let (ana, bo) = (lab.add("ana", ""), lab.with("xjob_wrong"));
    for (person, cause) in
        [(&ana, "limit of 10 requests a second"), (&bo, "20 unknown credentials a second")]
    {
        let refusal = (0..10_000)
            .map(|_| person.ask("GET /v1/me", &[], ""))
            .find(|(status, _)| *status == 429);
        assert!(refusal.unwrap().1.contains(cause));
        assert_eq!(lab.admin().ask("GET /v1/me", &[], "").0, 200);
    }
    assert_eq!(
        ana.out("for n in 1 2 3 4 5 6; do xjob submit true; done | wc -l"),
        "6",
        "a command waits for its turn"
    );
}

#[test]
fn streams_are_limited_and_a_stalled_one_holds_up_no_other() {
    let lab = Lab::new("streams_per_user = 2", 1);
    let (ana, bytes) = (lab.add("ana", ""), 20 << 20);
    let job = ana.out(&format!(
        "xjob submit -- sh -c 'gate go; head -c {bytes} /dev/zero | tr \"\\0\" x; gate end'"
    ));
    let stall = || {
        let request =
            format!("GET /v1/jobs/{job}/logs HTTP/1.1\r\nHost: localhost\r\n{}\r\n", ana.bearer());
        let (mut line, mut status) = (BufReader::new(lab.dial(&request)), String::new());
        line.read_line(&mut status).unwrap();
        (status.contains(" 200 "), line)
    };
    let stalled = [stall(), stall()];
    assert!(stalled.iter().all(|(is_open, _)| *is_open));
    assert_eq!(
        ana.ask(&format!("GET /v1/jobs/{job}/events"), &[], ""),
        (429, "ana has 2 open streams, which is the limit".into())
    );
    lab.open("go");
    lab.open("end");
    assert_eq!(
        lab.admin()
            .api
            .logs(&job, None)
            .unwrap()
            .map(|piece| piece.unwrap().text.len())
            .sum::<usize>(),
        bytes
    );
    drop(stalled);
    wait_for("the streams to be given back", || {
        (ana.ask(&format!("GET /v1/jobs/{job}/events"), &[], "").0 == 200).then_some(())
    });
}

#[test]
fn output_that_looks_like_events_or_is_no_text_comes_through_whole() {
    let lab = Lab::new("", 1);
    let admin = lab.admin();
    admin.out(r"xjob submit --wait -- printf 'a\n\nevent: end\ndata: {}\n\n\351' 2>&1");
    let (_, stream) = admin.ask("GET /v1/jobs/last/logs", &[], "");
    let data: Vec<Value> = stream
        .lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
        .collect();
    assert_eq!(column(&data, "base64"), json!(["YQoKZXZlbnQ6IGVuZApkYXRhOiB7fQoK6Q==", null]));
    assert_eq!(stream.lines().filter(|line| line.starts_with("event:")).count(), 1);
}
