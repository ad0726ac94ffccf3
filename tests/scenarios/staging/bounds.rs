//! No path leaves its folder, and what cannot be staged is refused by name.

use xjob_schemas::*;
use xjob_store::{Location, Record, secret};

use super::Apart;
use crate::world::{Log, World};

#[test]
fn what_cannot_be_staged_is_refused_and_nothing_is_queued() {
    let world = World::new(Log::Embedded);
    world.sh("mkdir out loop pipe; echo x >file; ln -s ../file out/link; ln -s . loop/self; mkfifo pipe/p; truncate -s 65G huge").ok();
    let cases = [
        ("--stage-in '*.none'", "matches \"*.none\""),
        ("--stage-in 'file=>../up'", "not inside the job's folder"),
        ("--stage-in 'file=>/tmp/x'", "not inside the job's folder"),
        ("--stage-out ../x", "not inside the job's folder"),
        ("--stage-out /x", "not inside the job's folder"),
        ("--scratch --stdout ../x", "not inside the job's folder"),
        ("--stage-in out", "leads out of the folder"),
        ("--stage-in loop", "a folder that it is in"),
        ("--stage-in pipe", "neither a file nor a folder"),
        ("--stage-in huge", "64 GiB"),
        ("--stage-in '{node}'", "not known yet"),
        ("--stage-in 'f{task}' --array 1-10001", "10,000 inputs"),
        ("--stage-in file://host/x", "has no host"),
        ("--stage-in 'http://ana:hunter2@127.0.0.1:1/x#sha256=12'", "64 hexadecimal digits"),
        ("--stage-in 'http://ana:hunter2/@127.0.0.1:1/a b'", "not a valid URL"),
        ("--stage-out 'x=>http://ana:hunter2@127.0.0.1:1/x' --array 1-2", "put {task} in it"),
    ];
    for (flags, cause) in cases {
        let ran = world.sh(&format!("xjob submit {flags} -- true"));
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
        ran.says(1, cause);
    }
    assert_eq!(world.json("xjob ps --all --json"), serde_json::json!([]));
}

#[test]
fn links_lead_nowhere_on_either_side() {
    let site = Apart::new(World::new(Log::Embedded), "");
    site.out("mkdir -p ../beyond ../shared out; echo secret >../beyond/key; ln -s ../../beyond out/sub; ln -s ../beyond ../shared/in; echo x >x");
    let script = "mkdir out; echo x >out/x; ln -s x out/near; ln -s $HOME/beyond/key out/far; ln -s $HOME/beyond up";
    let ran = site
        .mine(&format!("xjob submit --wait --stage-out out --stage-out up/key -- sh -c '{script}'"))
        .ok();
    assert!(ran.err.contains("\"out/far\" is reached by a link"), "{}", ran.err);
    assert_eq!(site.out("find . -type f | sort | xargs"), "./out/near ./out/x ./x\n");

    let ran = site.mine(
        "xjob submit --wait --stage-out out -- sh -c 'mkdir -p out/sub; echo x >out/sub/key'",
    );
    assert!(ran.code == Some(125) && ran.err.contains("is a link"), "{}", ran.err);
    let ran = site.mine("xjob submit --wait --directory $HOME/shared --stage-in 'x=>in/key' true");
    assert!(ran.code == Some(125) && ran.err.contains("is a link"), "{}", ran.err);
    assert_eq!(site.read("beyond/key"), "secret\n");
}

#[test]
fn a_forged_listing_is_written_only_where_the_spec_said() {
    let site = Apart::new(World::new(Log::Embedded), "");
    let job: JobId =
        site.out("xjob submit --stage-out '*.txt=>got' true; xjob wait").trim().parse().unwrap();
    let log = Location::embedded(&site.path("home")).unwrap().open().unwrap();
    let put = |bytes: &[u8]| {
        let blob = Parcel { holder: Holder::Job(job), bytes }.encode();
        log.put_blob(&secret::hash(&blob), &blob).map(|()| secret::hash(&blob)).unwrap()
    };
    let item = |(path, sha256): (&str, Option<&str>)| Item {
        path: Bytes(path.into()),
        mode: 0o6755,
        content: Some(Content {
            bytes: 1,
            sha256: sha256.map(String::from),
            pieces: vec![put(b"x")],
        }),
    };
    let absolute = site.path("absolute.txt");
    let paths = [
        "../up.txt",
        "a.txt/../../up.txt",
        absolute.to_str().unwrap(),
        ".profile",
        "other",
        "",
        "fair.txt",
    ];
    let items =
        paths.map(|path| (path, None)).into_iter().chain([("wrong.txt", Some("00"))]).map(item);
    let passage = Passage { from: ".".into(), to: Some("..".into()), ..Passage::default() };
    let returned = Returned { passage, items: items.collect(), ..Returned::default() };
    let listing = [Returned { output: 7, ..returned.clone() }, returned];
    let staged = Staged {
        listing: vec![put(&log.get_blob(&log.put(&listing).unwrap()).unwrap().unwrap())],
        ..Staged::default()
    };
    let unit = site.last()["units"][0]["unit"].as_u64().unwrap() as u32;
    log.append(&[Record::from(&Message::lone(job, unit, 9, 0, Body::UnitStaged(staged)))]).unwrap();

    site.mine("xjob fetch").says(1, "its sha256 is");
    assert_eq!(site.out("find . -type f -printf '%p %m\n'"), "./got/fair.txt 755\n");
    assert!(!absolute.exists() && !site.path("up.txt").exists());
}
