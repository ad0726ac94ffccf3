//! The kinds and fields of driven jobs, pilots, staging and applications.

use xjob_schemas::*;

use super::scheduling::reads_unchanged;

pub(super) fn examples() -> Vec<Body> {
    let (id, report) = (Some("4711".into()), Some("JobId=4711".into()));
    vec![
        Body::UnitSent { cluster: "hpc".into() },
        Body::UnitDriven(Driven { id, detail: "PENDING (Priority)".into(), report }),
        Body::UnitStaged(Staged { rank: 1, task: Some(7), listing: vec!["ab".into()] }),
        Body::JobOverdue { detail: "it has waited".into() },
    ]
}

#[test]
fn stored_clusters_read_unchanged() {
    let text = |text: &str| Some(text.to_owned());
    let (memory_bytes, time_limit_s, idle_s) = (Some(1 << 30), Some(3600.0), Some(30.0));
    let pilots = Some(Pilots { most: 2, cpus: 4, memory_bytes, time_limit_s, idle_s });
    let cluster = Cluster {
        driver: "own".into(),
        driver_source: text("# own"),
        ssh: text("login"),
        ssh_flags: vec!["-4".into()],
        gateway: text("head"),
        allow_root: true,
        folder: text("/scratch"),
        program: text("/opt/xjob"),
        env: [("SLURM_CONF".into(), "/etc/s".into())].into(),
        open: true,
        cpus: Some(100),
        gpus: Some(2),
        queue: text("short"),
        account: text("lab"),
        flags: vec!["--qos=low".into()],
        submissions_per_s: Some(2.0),
        poll_s: Some(10.0),
        before: text("module load x"),
        after: text("sync"),
        attributes: [("Site".into(), Attribute::Text("north".into()))].into(),
        pilots: pilots.clone(),
        apps: [("solver".into(), [("program".into(), "/opt/s".into())].into())].into(),
    };
    let changes = [
        DirectoryChange::ClusterSet { name: "hpc".into(), cluster: Some(cluster.into()) },
        DirectoryChange::AppSet { name: "solver".into(), template: text("ab") },
    ];
    let offers = [Role::Gateway { pilots }, Role::Pilot { owner: "ana".into(), until: Some(9) }]
        .map(|role| Offer {
            outpost: Some(Outpost { cluster: "hpc".into(), open: true, role }),
            ..Offer::default()
        });
    let wants = Wants { clusters: vec!["hpc".into()], own_batch_job: true, ..Wants::default() };
    let manner = Manner { expected_wait: Some(SECOND), ..Manner::default() };
    reads_unchanged("clusters", (changes, offers, wants, manner, Obstacle::Pilot));
}

#[test]
fn stored_staging_reads_unchanged() {
    let (text, bytes) = (|text: &str| Some(text.to_owned()), |text: &str| Bytes(text.into()));
    let passage = Passage {
        from: "in/*".into(),
        to: text("data/"),
        if_exists: Clash::Append,
        listings: vec![vec!["ab".into()]],
        jobs: vec![JobId::of_job(7)],
    };
    let staging = Staging {
        name: "fit".into(),
        user: "ana".into(),
        folder: Some(bytes("/work")),
        scratch: true,
        beside: true,
        once: true,
        dialect: Some(Dialect::Pbs),
        variables: vec![(bytes("NCPUS"), bytes("2"))],
        script: text("true"),
        files: [("a".into(), "b".into())].into(),
        stdin: text("i"),
        stdout: text("o"),
        stderr: text("e"),
        prologue: vec!["p".into()],
        epilogue: vec!["q".into()],
        inputs: vec![passage.clone()],
        outputs: vec![Passage { if_exists: Clash::Keep, ..Passage::default() }],
    };
    let batch = BatchRequest {
        queue: text("short"),
        account: text("lab"),
        flags: vec!["--qos=low".into()],
        dialect: Some(Dialect::Slurm),
        nodes: Some(2),
        tasks: Some(4),
    };
    let content = Some(Content { bytes: 3, sha256: text("cd"), pieces: vec!["ef".into()] });
    let items = vec![Item { path: bytes("out"), mode: 0o644, content }];
    let returned = Returned {
        output: 1,
        passage,
        is_shared: true,
        is_missing: true,
        items,
        problems: vec!["none".into()],
    };
    let parcels = [Holder::User(text("ana")), Holder::Job(JobId::of_job(7))]
        .map(|holder| Bytes(Parcel { holder, bytes: b"abc" }.encode()));
    let recipe = Recipe { batch, staging: Some(staging), ..Recipe::default() };
    reads_unchanged("staging", (recipe, returned, parcels));
}
