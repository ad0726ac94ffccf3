//! Who may do what through a server: every route, the commands, and the log itself.

use std::collections::BTreeSet;

use serde_json::json;
use xjob_schemas::*;
use xjob_store::{Location, Position, Record};

use crate::lab::{Lab, Person};
use crate::world::{column, list, wait_for};

/// The status for a stranger, a reader, a controller, the owner, an administrator and the job's own token.
type Row = [u16; 6];

const ANYONE: Row = [200; 6];
const READ: Row = [404, 200, 200, 200, 200, 200];
const CONTROL: Row = [404, 403, 200, 200, 200, 200];
const OWN: Row = [404, 403, 403, 200, 403, 200];
const SHARE: Row = [404, 403, 403, 200, 200, 403];
const PERSON: Row = [200, 200, 200, 200, 200, 403];
const ONESELF: Row = [403, 403, 403, 200, 200, 403];
const ADMIN: Row = [403, 403, 403, 403, 200, 403];
const RESERVER: Row = [403, 403, 403, 200, 200, 200];
const HERS: Row = [404, 404, 404, 200, 404, 403];

const FRESH: &str = "share $(xjob submit --after held -- true)";
const ENDED: &str = "share $(xjob submit --wait -- true)";
const RESERVED: &str = "xjob reserve release r 2>/dev/null; xjob reserve create --name r --time 1h";
const SCRIPT: &str = "echo 'function sense() end' | admin script load sensor - --name s";
const CLUSTER: &str =
    "admin cluster remove c 2>/dev/null; admin cluster add c --driver fork --gateway manual";
const APP: &str = r#"echo "name = 'a'
job = {command = ['true'], hold = true}
actions = {p = {set = {p = '1'}}, c = {command = ['true']}}" >a.toml; admin app import a.toml >/dev/null"#;
const OF_APP: &str = r#"[ -e g ] || { sed "s/'a'/'g'/; s/'true'], hold = true/'gate', 'go']/" a.toml >g.toml
admin app import g.toml >/dev/null; share $(xjob app run g) >g; }
until [ $(xjob status $(cat g)) != submitted ]; do sleep 0.05; done; cat g"#;
const STAGED: &str = "share $(xjob submit --wait --stage-out o -- touch o)";
const METRIC: &str = "xjob metric set m 1 --job held && xjob metric buffer m --reader r --job held";

/// A request, its body, what the owner does before each try, and who gets what. `{job}` is the job that
/// is running, and any other part is what the owner's script printed. Only `admin` runs as the administrator.
#[rustfmt::skip]
const TABLE: &[(&str, &str, &str, Row)] = &[
    ("GET /v1/jobs", "", "", ANYONE),
    ("POST /v1/jobs", r#"{"command": ["true"]}"#, "", ANYONE),
    ("POST /v1/job-files", r#"{"text": "command = ['true']"}"#, "", ANYONE),
    ("GET /v1/jobs/{job}", "", "", READ),
    ("PATCH /v1/jobs/{new}", r#"{"cpus": 2}"#, FRESH, CONTROL),
    ("GET /v1/jobs/{job}/status", "", "", READ),
    ("GET /v1/jobs/{job}/wait?timeout_s=0", "", "", READ),
    ("GET /v1/jobs/{job}/timeline", "", "", READ),
    ("GET /v1/jobs/{job}/charts", "", "", READ),
    ("GET /v1/jobs/{job}/advice", "", "", READ),
    ("GET /v1/jobs/{job}/trace", "", "", READ),
    ("GET /v1/jobs/{job}/events?follow=false", "", "", READ),
    ("GET /v1/jobs/{job}/firings?follow=false", "", "", READ),
    ("GET /v1/jobs/{job}/logs?follow=false", "", "", READ),
    ("POST /v1/jobs/{new}/cancel", "", FRESH, CONTROL),
    ("POST /v1/jobs/{job}/suspend", "", "", CONTROL),
    ("POST /v1/jobs/{job}/resume", "", "", CONTROL),
    ("POST /v1/jobs/{new}/hold", "", FRESH, CONTROL),
    ("POST /v1/jobs/{new}/release", "", "share $(xjob submit --hold --after held -- true)", CONTROL),
    ("POST /v1/jobs/{job}/migrate", "{}", "", [404, 403, 409, 409, 409, 409]),
    ("GET /v1/jobs/{job}/why", "", "", READ),
    ("POST /v1/jobs/{new}/rerun", "{}", ENDED, CONTROL),
    ("POST /v1/jobs/{job}/signal", r#"{"signal": "CONT"}"#, "", CONTROL),
    ("POST /v1/jobs/{job}/spawn", r#"{"command": ["true"]}"#, "", OWN),
    ("GET /v1/jobs/{job}/grants", "", "", READ),
    ("PUT /v1/jobs/{job}/grants/{to}", r#"{"right": "read"}"#, "echo user:other", SHARE),
    ("DELETE /v1/jobs/{job}/grants/{to}", "", "xjob share held --read other; echo user:other", SHARE),
    ("GET /v1/jobs/{job}/metrics", "", "", READ),
    ("PUT /v1/jobs/{job}/metrics/m?unit=0", "{}", "", CONTROL),
    ("DELETE /v1/jobs/{job}/metrics/m?unit=0", "", "xjob metric set m 1 --job held --unit 0", CONTROL),
    ("POST /v1/jobs/{job}/metrics/m/values?unit=0", r#"{"value": 2}"#, "", CONTROL),
    ("PUT /v1/jobs/{job}/metrics/m/step", r#"{"step": 1}"#, "", CONTROL),
    ("PUT /v1/jobs/{job}/metrics/m/buffers/r", r#"{"size": 9}"#, "", CONTROL),
    ("POST /v1/jobs/{job}/metrics/m/buffers/r/drain", "", "", CONTROL),
    ("DELETE /v1/jobs/{job}/metrics/m/buffers/r", "", METRIC, CONTROL),
    ("PUT /v1/jobs/{job}/interval", r#"{"interval_s": 2}"#, "", CONTROL),
    ("GET /v1/jobs/{job}/rules", "", "", READ),
    ("POST /v1/jobs/{job}/rules", r#"{"rule": "m > 99 => cancel"}"#, "", CONTROL),
    ("POST /v1/jobs/{job}/rules", r#"{"rule": "m > 99 => exec true"}"#, "", OWN),
    ("DELETE /v1/jobs/{job}/rules/{rule}", "", "xjob rule add held 'm > 98'", CONTROL),
    ("DELETE /v1/jobs/{job}/rules/{rule}", "", "xjob rule add held 'm > 98 => exec true'", OWN),
    ("GET /v1/jobs/{job}/params", "", "", READ),
    ("PUT /v1/jobs/{job}/params/p", r#"{"value": 1}"#, "", CONTROL),
    ("GET /v1/jobs/{job}/params/p", "", "", READ),
    ("DELETE /v1/jobs/{job}/params/p", "", "xjob param set p 1 --job held", CONTROL),
    ("GET /v1/compare?first={job}&second={job}", "", "", READ),
    ("GET /v1/usage", "", "", ANYONE),
    ("GET /v1/reservations", "", "", ANYONE),
    ("POST /v1/reservations", r#"{"user": "owner", "duration_s": 0.001}"#, "", RESERVER),
    ("GET /v1/reservations/{id}", "", RESERVED, ANYONE),
    ("POST /v1/reservations/{id}/grow", r#"{"duration_s": 1}"#, RESERVED, RESERVER),
    ("POST /v1/reservations/{id}/shrink", r#"{"duration_s": 1}"#, RESERVED, RESERVER),
    ("DELETE /v1/reservations/{id}", "", RESERVED, RESERVER),
    ("GET /v1/limits", "", "", ANYONE),
    ("PUT /v1/limits", "{}", "", ADMIN),
    ("PUT /v1/users/owner/limits", "{}", "", ADMIN),
    ("GET /v1/nodes", "", "", ANYONE),
    ("POST /v1/nodes/n1/drain", "", "", ADMIN),
    ("POST /v1/nodes/n1/resume", "", "", ADMIN),
    ("GET /v1/node-rules", "", "", ADMIN),
    ("POST /v1/node-rules", r#"{"rule": "silent"}"#, "", ADMIN),
    ("DELETE /v1/node-rules/{rule}", "", "admin nodes rule add silent", ADMIN),
    ("GET /v1/scripts", "", "", ADMIN),
    ("PUT /v1/scripts/s", r#"{"kind": "sensor", "source": "function sense() end"}"#, "", ADMIN),
    ("GET /v1/scripts/s", "", "", ADMIN),
    ("DELETE /v1/scripts/s", "", SCRIPT, ADMIN),
    ("GET /v1/clusters", "", "", ANYONE),
    ("PUT /v1/clusters/c", r#"{"driver": "fork", "gateway": "manual"}"#, "", ADMIN),
    ("GET /v1/clusters/c", "", "", ANYONE),
    ("DELETE /v1/clusters/c", "", CLUSTER, ADMIN),
    ("POST /v1/uploads", "", "", [415; 6]),
    ("GET /v1/jobs/{job}/outputs", "", "", READ),
    ("GET /v1/jobs/{new}/output?path=o", "", STAGED, READ),
    ("GET /v1/apps", "", "", ANYONE),
    ("POST /v1/apps", r#"{"source": "name = 'b'\njob.command = ['true']"}"#, "", ADMIN),
    ("GET /v1/apps/a", "", APP, ANYONE),
    ("GET /v1/apps/a/template", "", "", ANYONE),
    ("GET /v1/apps/a/sites", "", "", ANYONE),
    ("POST /v1/apps/a/check", "{}", "", ANYONE),
    ("POST /v1/apps/a/jobs", "{}", "", ANYONE),
    ("GET /v1/jobs/{new}/actions", "", OF_APP, READ),
    ("POST /v1/jobs/{new}/actions/p", "{}", OF_APP, CONTROL),
    ("POST /v1/jobs/{new}/actions/c", "{}", OF_APP, OWN),
    ("DELETE /v1/apps/a", "", APP, ADMIN),
    ("GET /v1/me", "", "", ANYONE),
    ("GET /v1/users", "", "", ADMIN),
    ("GET /v1/users/owner", "", "", ONESELF),
    ("PUT /v1/users/owner", r#"{"accounts": {"*": "ACCOUNT"}}"#, "", ADMIN),
    ("DELETE /v1/users/guest", "", "admin user set guest", ADMIN),
    ("GET /v1/users/owner/credentials", "", "", ONESELF),
    ("POST /v1/users/owner/credentials", "{}", "", ONESELF),
    ("DELETE /v1/users/owner/credentials/{id}", "", r#"xjob credential create --json | grep '"id"' | cut -d '"' -f 4"#, ONESELF),
    ("GET /v1/subscriptions", "", "", PERSON),
    ("POST /v1/subscriptions", r#"{"webhook": "http://localhost:1/", "tag": "none"}"#, "", PERSON),
    ("POST /v1/subscriptions", r#"{"webhook": "http://localhost:1/", "nodes": true}"#, "", ADMIN),
    ("DELETE /v1/subscriptions/{id}", "", "xjob notify add --webhook http://localhost:1/ --tag none | head -1", HERS),
    ("GET /metrics", "", "", ANYONE),
    ("POST /v1/log", "", "", [415; 6]),
];

/// Whether a request's path is one that a path of the document stands for.
fn is_of(request: &str, route: &str) -> bool {
    let (given, known) = (request.split('?').next().unwrap().split('/'), route.split('/'));
    given.clone().count() == known.clone().count()
        && given.zip(known).all(|(given, known)| given == known || known.starts_with('{'))
}

/// A job that runs until the file `go` is made, and its token.
fn held(lab: &Lab, owner: &Person) -> (String, String) {
    let job = owner.out("xjob submit --name held --env SECRET=hers -- sh -c 'echo $XJOB_TOKEN >token; echo said; gate go $XJOB_TOKEN'");
    (job, lab.sorted("token", 1).remove(0))
}

#[test]
fn every_route_is_tried_as_each_kind_of_caller() {
    let lab = Lab::new("webhook_hosts = ['localhost:1']", 4);
    let [stranger, reader, controller, owner, _] = [
        ("stranger", ""),
        ("reader", "--groups lab"),
        ("controller", ""),
        ("owner", ""),
        ("other", ""),
    ]
    .map(|(name, flags)| lab.add(name, flags));
    let ((job, token), account) = (held(&lab, &owner), owner.out("id -un"));
    let helpers = format!(
        "share() {{ xjob share $1 --read group:lab --control controller && echo $1; }}; admin() {{ XJOB_TOKEN={} xjob \"$@\"; }}",
        lab.admin().token
    );
    owner.out(&format!("{helpers}; share held"));
    let callers =
        [stranger, reader, controller, lab.with(&owner.token), lab.admin(), lab.with(&token)];
    for &(request, body, before, expected) in TABLE {
        let prepare = || {
            let made = if before.is_empty() {
                String::new()
            } else {
                owner.out(&format!("{helpers}; {before}"))
            };
            ["{new}", "{to}", "{rule}", "{id}"]
                .iter()
                .fold(request.replace("{job}", &job), |request, part| request.replace(part, &made))
        };
        let (mut path, body) = (prepare(), body.replace("ACCOUNT", &account));
        assert!(lab.raw(&path, "").starts_with("HTTP/1.1 401"), "{request} as nobody");
        let answers = callers.each_ref().map(|caller| {
            let answer = caller.ask(&path, &[], &body);
            path = if answer.0 == 200 { prepare() } else { path.clone() };
            answer
        });
        assert_eq!(
            answers.each_ref().map(|(status, _)| *status),
            expected,
            "{request}: {answers:?}"
        );
        assert!(
            answers.iter().all(|(_, text)| !text.contains("event: error")),
            "{request}: {answers:?}"
        );
    }
    let document = lab.with("").get("/openapi.json");
    let operations = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let untried: BTreeSet<_> = operations
        .filter(|route| TABLE.iter().all(|(request, ..)| !is_of(request, route)))
        .collect();
    assert_eq!(untried, ["GET /healthz".into()].into());
}

#[test]
fn commands_show_and_do_only_what_was_granted() {
    let lab = Lab::new("", 2);
    let (ana, bo) = (lab.add("ana", ""), lab.add("bo", "--groups lab"));
    let (job, token) = held(&lab, &ana);
    bo.out("xjob run --quiet --name own true");
    let seen = |person: &Person| column(list(&person.get("/v1/jobs")["jobs"]), "name");
    assert_eq!(
        [seen(&ana), seen(&bo), seen(&lab.admin())],
        [json!(["held"]), json!(["own"]), json!(["own", "held"])]
    );
    assert_eq!(
        [&bo, &ana].map(|person| person.get("/v1/nodes")["nodes"][0]["jobs"].clone()),
        [json!([]), json!([job])]
    );
    assert_eq!(column(list(&bo.get("/v1/usage")["users"]), "user"), json!(["bo"]));
    for command in ["show", "logs", "events", "cancel", "trace -o t.arrow", "submit --after"] {
        let rest = if command.ends_with("after") { "true" } else { "" };
        bo.sh(&format!("xjob {command} {job} {rest}")).says(1, "no job has the id");
    }
    assert!(!bo.out("xjob ps --all").contains(&job));

    ana.out("xjob share held --read group:lab");
    assert_eq!([bo.out("xjob logs held"), bo.out("xjob status last")], ["said", "done"]);
    bo.sh("xjob cancel held").says(1, "but not control it");
    lab.sh("xjob cancel held").says(1, "no job has the id or name");
    wait_for("the command line with the token", || {
        bo.out("xjob ps held").contains("****").then_some(())
    });
    bo.sh("xjob share held --control bo").says(1, "only the owner");
    let mut following = lab.start(&format!("env XJOB_TOKEN={} xjob logs held --follow", bo.token));
    let mut stream = bo.api.logs("held", None).unwrap();
    assert_eq!([following.line() + "\n", stream.next().unwrap().unwrap().text], ["said\n"; 2]);
    lab.sh("xjob user set bo --groups ''").ok();
    following.finish().says(1, "no job has the id");
    assert!(stream.next().unwrap().unwrap_err().to_string().contains("no job has the id"));

    ana.sh("xjob share held --read nemo").says(1, "there is no user nemo");
    ana.out("xjob share held --control bo");
    bo.sh("xjob spawn held -- true").says(1, "not a recipe of bo's");
    bo.out("xjob cancel held");
    lab.with(&token).sh("xjob ps").says(1, "good only while job");
    bo.out("rm token; xjob rerun held");
    let again = lab.sorted("token", 1).remove(0);
    assert_eq!(
        [&token, &again].map(|token| lab.with(token).ask("GET /v1/me", &[], "").0),
        [401, 200]
    );
    let printed =
        ana.out("xjob submit --wait --quiet printenv XJOB_TOKEN >/dev/null; xjob logs last");
    assert!(printed.starts_with("xjob_job_") && printed.ends_with(&"*".repeat(64)), "{printed}");
}

#[test]
fn the_log_takes_from_a_user_only_what_is_theirs_to_say() {
    let lab = Lab::new("", 2);
    let (ana, bo) = (lab.add("ana", ""), lab.add("bo", ""));
    let hers: JobId = held(&lab, &ana).0.parse().unwrap();
    let her_run: JobId = ana.out("xjob run --quiet printenv XJOB_JOB").parse().unwrap();
    let his: JobId = bo.out("xjob submit --wait --quiet true").parse().unwrap();
    ana.out("xjob share held --read bo");
    let steered = ana.out("xjob submit --hold --name steered true").parse().unwrap();
    ana.out("xjob share steered --control bo");
    let log = Location::embedded(&lab.path("home"))
        .unwrap()
        .through(&lab.login(&bo.token))
        .unwrap()
        .open()
        .unwrap();
    let spec = |job| {
        let first = log
            .replay(Filter::job(Stream::Events, job), Position::START)
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        let Body::JobSubmitted(spec) = Message::decode(&first.payload).unwrap().body else {
            panic!("not a submission")
        };
        JobSubmitted { owner: "bo".into(), ..spec }
    };
    let record = |job, body| Record::from(&Message::lone(job, 0, 7, xjob_node::now(), body));
    let status = |outcome: Result<(), xjob_store::Error>| match outcome {
        Err(xjob_store::Error::Refused { status, .. }) => status,
        outcome => outcome.map(|()| 200).unwrap(),
    };
    let (new, node, ended) =
        (JobId::of_job(1), node_id("n1"), Body::UnitEnded(UnitEnded::default()));
    let request = |job, request| Body::UnitRequested { job, unit: 0, id: 1, request };
    let promotion = DirectoryChange::UserSet {
        name: "bo".into(),
        user: User { admin: true, ..User::default() },
    };
    let param = |name: &str| Body::ParamSet { name: name.into(), value: Some("1".into()) };
    let (typed, noted) = (
        Body::TerminalInput(TerminalInput::Interrupt {}),
        Body::UnitNoted(Note::Exited { status: 0 }),
    );
    let appends = [
        (hers, param("p"), 403),
        (steered, param("p"), 200),
        (steered, param("a b"), 400),
        (steered, typed.clone(), 403),
        (steered, noted.clone(), 403),
        (his, typed, 200),
        (his, noted, 200),
        (steered, Body::Requested { id: 1, request: Request::Commit {} }, 403),
        (steered, Body::Requested { id: 1, request: Request::Evict { signal: 9, grace: 0 } }, 403),
        (hers, Body::JobAsked { id: 1, ask: Ask::Migrate { unit: None } }, 403),
        (hers, ended.clone(), 403),
        (her_run, ended.clone(), 404),
        (his, ended.clone(), 403),
        (node, ended.clone(), 403),
        (hers, Body::JobAsked { id: 1, ask: Ask::Cancel {} }, 403),
        (his, Body::JobAsked { id: 1, ask: Ask::Spawn(spec(hers).main) }, 403),
        (hers, Body::JobGranted { to: "user:bo".into(), right: Some(Right::Control) }, 403),
        (his, Body::JobGranted { to: "user:ana".into(), right: Some(Right::Own) }, 400),
        (hers, Body::JobOwned { owner: "bo".into() }, 403),
        (node, request(hers, Request::Cancel {}), 403),
        (hers, request(his, Request::Cancel {}), 403),
        (node, Body::JobOrdered { job: hers, verb: Verb::Cancel }, 403),
        (node, Body::NodeDrained { drained: true }, 403),
        (JobId::DIRECTORY, Body::DirectoryChanged(promotion), 403),
        (new, Body::JobSubmitted(spec(his)), 403),
        (
            JobId::of_job(2),
            Body::JobCreated(JobCreated {
                name: "forged".into(),
                owner: "ana".into(),
                ..JobCreated::default()
            }),
            200,
        ),
    ];
    for (job, body, expected) in appends {
        assert_eq!(status(log.append(&[record(job, body.clone())])), expected, "{body:?}");
    }
    let (cause, release) = (String::new, ReservationAsk::Release { evict: true });
    let decided =
        ReservationDecided { reservation: his, ask: None, refusal: None, state: None, evict: true };
    let limits = DirectoryChange::LimitsSet { user: Some("bo".into()), limits: Limits::default() };
    let failure = ScriptChange::Failed { id: 1, name: "s".into(), node: None, cause: cause() };
    let of_daemons = [
        (his, Body::UnitPrepared {}),
        (his, Body::TerminalNotice(TerminalNotice::Taken { client: 1, count: 1 })),
        (his, Body::JobCommitted {}),
        (his, Body::JobRecalled { cause: cause() }),
        (his, Body::JobAbandoned { obstacle: Obstacle::Limit, detail: cause() }),
        (his, Body::UnitEvicted { cause: cause(), fate: Fate::Again }),
        (his, Body::CpusLent { node: "n1".into(), cpus: 1 }),
        (node, Body::YieldOrdered { jobs: vec![(hers, 1)] }),
        (node, Body::NodeFiles(Holdings::default())),
        (JobId::RESERVATIONS, Body::ReservationAsked { id: 1, reservation: his, ask: release }),
        (JobId::RESERVATIONS, Body::ReservationDecided(decided)),
        (JobId::SCRIPTS, Body::ScriptChanged(failure)),
        (JobId::DIRECTORY, Body::DirectoryChanged(limits)),
    ];
    // Neither where it belongs nor under a job of his own, and neither as a message nor as a claim.
    for (job, body) in of_daemons {
        for record in [job, his].map(|job| record(job, body.clone())) {
            let tries = [log.claim(&record).map(drop), log.append(&[record])];
            assert_eq!(tries.map(status), [403; 2], "{body:?}");
        }
    }
    assert_eq!(lab.show(&JobId::of_job(2).to_string())["owner"], "bo");
    let misfiled = Record { subject: record(hers, ended.clone()).subject, ..record(new, ended) };
    assert_eq!(status(log.append(&[misfiled])), 403);

    let mut greedy = spec(his);
    greedy.main.count = u32::MAX;
    let claims = [
        (new, spec(hers), 403),
        (new, JobSubmitted { owner: "ana".into(), ..spec(his) }, 403),
        (
            new,
            JobSubmitted { after: vec![After { job: her_run, when: When::Any }], ..spec(his) },
            404,
        ),
        (new, greedy, 400),
        (her_run, spec(his), 403),
        (node_id("n2"), spec(his), 403),
        (new, spec(his), 200),
    ];
    for (job, spec, expected) in claims {
        assert_eq!(
            status(log.claim(&record(job, Body::JobSubmitted(spec.clone()))).map(drop)),
            expected,
            "{job}: {spec:?}"
        );
    }

    let of = |job| Filter::job(Stream::Events, job);
    for (filter, expected) in [
        (Filter::stream(Stream::Events), 403),
        (of(node), 403),
        (of(JobId::DIRECTORY), 403),
        (of(JobId::RESERVATIONS), 403),
        (of(JobId::SCRIPTS), 403),
        (of(her_run), 404),
        (of(hers), 200),
    ] {
        let read = log.read(filter, Position::START).unwrap().next(std::time::Duration::ZERO);
        assert_eq!(
            [status(read.map(drop)), status(log.newest(&[filter]).map(drop))],
            [expected; 2],
            "{filter:?}"
        );
    }
    let own: Recipe = log.get(&spec(his).main.recipe).unwrap();
    assert_eq!(
        [spec(hers).main.recipe, own.environment].map(|id| status(log.get_blob(&id).map(drop))),
        [403; 2]
    );
    assert_eq!(status(log.put_blob(&spec(hers).main.recipe, b"other")), 400);
    wait_for("his copy to end", || (bo.out(&format!("xjob status {new}")) == "done").then_some(()));
    let (mut guest, id) = (spec(his), JobId::of_job(3));
    guest.manner.reservation = ana.out("xjob reserve create --time 1h").parse().ok();
    log.claim(&record(id, Body::JobSubmitted(guest))).unwrap();
    wait_for("his job to be kept out of her reservation", || {
        (bo.get(&format!("/v1/jobs/{id}/status"))["reason"] == "reservation").then_some(())
    });
    assert_eq!(
        [ana.out("xjob status held"), bo.get("/v1/me")["admin"].to_string()],
        ["running", "false"]
    );
}

#[test]
fn a_jobs_token_is_masked_in_the_jobs_that_it_starts() {
    let lab = Lab::new("", 1);
    let script = r#"echo $XJOB_TOKEN >token; xjob run --quiet true $XJOB_TOKEN; xjob submit true $XJOB_TOKEN"#;
    lab.add("ana", "").out(&format!("xjob submit --wait -- sh -c '{script}'"));
    let (all, token) = (lab.sh("xjob ps --all --json").ok().out, lab.read("token"));
    let (name, secret) = token.trim().rsplit_once('_').unwrap();
    assert_eq!((all.matches(name).count(), all.contains(secret)), (2, false));
}

#[test]
fn an_administrator_reaches_others_jobs_by_id_and_not_by_tag() {
    let lab = Lab::new("", 0);
    let ana = lab.add("ana", "");
    let first = ana.out("xjob submit --tag t true");
    ana.out("xjob submit --after-any last true");
    lab.sh("xjob cancel --tag t").says(1, "no job is tagged t");
    lab.sh(&format!("xjob cancel {first} --dependents")).ok();
    assert_eq!(
        column(list(&ana.get("/v1/jobs")["jobs"]), "state"),
        json!(["cancelled", "cancelled"])
    );
}
