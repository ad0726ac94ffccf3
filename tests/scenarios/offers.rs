//! What agents publish of their nodes, and that jobs are placed by it.

use serde_json::{Value, json};

use crate::site::{Daemon, Site};
use crate::world::{Log, PROGRAMS, World, number, on_every_log, wait_for};

/// Runs a job, and returns what a shell word is in it.
fn seen(world: &World, flags: &str, word: &str) -> String {
    world.submit(&format!("--wait {flags} sh -c 'echo {word} >seen'"));
    world.read("seen").trim_end().into()
}

fn attribute_when(site: &Site, name: &str, holds: impl Fn(f64) -> bool) {
    wait_for(name, || site.node("n1")["attributes"][name].as_f64().filter(|&value| holds(value)));
}

fn a_node_publishes_what_it_is_and_what_it_is_told(world: World) {
    let flags = r#"--site alpha --label fast,ssd --label new --software gcc --resource Licence=2 --gpus 1
        --attribute Rack=7 --attribute Price=0.5 --attribute Spot=True --attribute 'Nets={ib, 10}'
        --attribute 'Cuda="12.10"' --attribute 'Odd={"a,b", 1}' --attribute 'Room=B 12' --attribute cpumodel=mine"#;
    let site = Site::new(world, "", &["", &flags.replace('\n', " ")]);
    let node = site.node("n2");
    let uname = |flag| site.sh(&format!("uname -{flag}")).ok().out.trim_end().to_owned();
    let expected = json!({
        "Site": "alpha", "Labels": ["fast", "ssd", "new"], "Software": ["gcc"], "Rack": 7, "Price": 0.5,
        "Spot": true, "Nets": ["ib", 10], "Cuda": "12.10", "Odd": ["a,b", 1], "Room": "B 12",
        "cpumodel": "mine", "CpuModel": null, "OpSys": "LINUX", "Arch": uname('m'), "Kernel": uname('r'),
        "Host": uname('n'), "OpSysName": site.sh(r#". /etc/os-release; printf %s "$NAME""#).out,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&node["attributes"][name], value, "{name}");
    }
    assert_eq!(json!([node["gpus"], node["resources"]]), json!([1, {"licence": 2}]));
    for (requirement, node) in [
        (r#"member("SSD", Labels) && other.GlueSiteName == "Alpha" && FreeLicence == 2"#, "n2"),
        ("Site is undefined && size(CpuFlags) > 0 && IdleSeconds >= 0", "n1"),
    ] {
        assert_eq!(seen(&site, &format!("--require '{requirement}'"), "$XJOB_NODE"), node);
    }
}

fn a_job_prefers_the_node_that_holds_its_input(world: World) {
    world.sh("mkdir -p one/deep two real && ln -s real link && echo 1234 >one/deep/a && echo 12 >two/b && \
        echo 123456789 >real/c && ln -s ../real/c two/linked && ln -s .. two/circle").ok();
    let site = Site::new(world, "", &["--data one --timeout 9s", "--data ./two/ --data link", ""]);
    let home = site.path("").display().to_string();
    for (inputs, node) in [
        ("deep/a", "n1"),
        ("$HOME/one/deep/a", "n1"),
        ("$HOME/link/c", "n2"),
        ("deep/a --input b", "n1"),
        ("deep/a --input linked", "n2"),
    ] {
        assert_eq!(seen(&site, &format!("--input {inputs}"), "$XJOB_NODE"), node, "{inputs}");
    }
    assert_eq!(seen(&site, "--input b", "$XJOB_DATA"), format!("{home}two:{home}link"));
    site.sh("seq 100 >one/new").ok();
    wait_for("the new file", || {
        (seen(&site, "--input new --input b", "$XJOB_NODE") == "n1").then_some(())
    });
}

on_every_log!(
    a_node_publishes_what_it_is_and_what_it_is_told,
    a_job_prefers_the_node_that_holds_its_input
);

#[test]
fn gpus_are_found_through_nvml_and_each_job_gets_its_own() {
    let site = Site::new(World::new(Log::Embedded), "", &[]);
    let nvml = format!("XJOB_NVML={}", PROGRAMS.join("nvml.so").display());
    let agents = [
        (nvml.clone(), "", json!([2, "Model 1", 16384])),
        (format!("{nvml} CUDA_VISIBLE_DEVICES=GPU-20ff,7,0"), "", json!([1, "Model 2", 32768])),
        (format!("{nvml} CUDA_VISIBLE_DEVICES="), "", json!([0, null, null])),
        ("CUDA_VISIBLE_DEVICES=5,3,1".into(), "--gpus 2", json!([2, null, null])),
    ];
    let start = |((variables, flags, _), n): (&(String, _, Value), u32)| {
        Daemon::start(&site, &format!("env {variables} xjob agent --name n{n} --cpus 4 {flags}"))
    };
    let _agents: Vec<_> = agents.iter().zip(1..).map(start).collect();
    site.sh("timeout 90 xjob nodes --wait 4").ok();
    for ((.., expected), n) in agents.iter().zip(1..) {
        let node = site.node(&format!("n{n}"));
        let attributes = &node["attributes"];
        assert_eq!(
            &json!([node["gpus"], attributes["GpuModel"], attributes["GpuMemory"]]),
            expected
        );
    }
    for _ in 0..5 {
        site.submit("--gpus 1 sh -c 'echo $XJOB_NODE $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER >>held; gate go'");
    }
    assert_eq!(
        site.sorted("held", 5),
        [
            "n1 0 PCI_BUS_ID",
            "n1 1 PCI_BUS_ID",
            "n2 GPU-20ff FASTEST_FIRST",
            "n4 3 FASTEST_FIRST",
            "n4 5 FASTEST_FIRST"
        ]
    );
    assert_eq!(site.node("n1")["used_gpus"], 2);
    site.open("go");
}

#[test]
fn other_load_counts_strangers_and_not_jobs() {
    let site = Site::new(World::new(Log::Embedded), "", &["--timeout 10s"]);
    let cores = number(&site.json("getconf _NPROCESSORS_ONLN"));
    let spin = format!(
        "sh -c 'for n in $(seq {cores}); do until [ -e stop -o ! -e $HOME ]; do :; done & done; wait'"
    );
    let stranger = site.start(&spin);
    attribute_when(&site, "OtherLoad", |load| load > 0.9 * cores);
    // No core is idle at any time, so the load can fall only by what the job takes.
    site.submit(&spin);
    attribute_when(&site, "OtherLoad", |load| load < 0.85 * cores);
    drop(stranger);
    site.open("stop");
}

#[test]
fn typing_ends_idleness() {
    let site = Site::new(World::new(Log::Embedded), "", &["--timeout 10s"]);
    let _typist =
        site.start("sh -c 'while echo; do sleep 1; done | script -qc \"cat >typed\" /dev/null'");
    site.sorted("typed", 1);
    attribute_when(&site, "IdleSeconds", |idle| idle < 10.0);
}

#[test]
fn bad_offers_are_refused() {
    let world = World::new(Log::Embedded);
    for (flags, code, words) in [
        ("--attribute Rack", 2, "a name, = and a value"),
        ("--attribute 7a=1", 2, "does not start with a digit"),
        ("--attribute 'Nets={a'", 2, "such as {a, b}"),
        ("--attribute 'Nets={a, \"b\"}'", 2, "all must be"),
        ("--attribute 'Room=\"B'", 2, "line 1, column 1"),
        ("--label a,,b", 2, "1 to 255 bytes"),
        ("--resource a=-1", 2, "a whole number"),
        ("--gpus 65", 2, "65 is not in"),
        ("--data nowhere", 2, "No such file"),
        ("--attribute freecpus=1", 1, "one that xjob supplies"),
        ("--resource Arch=1", 1, "one that xjob supplies"),
        ("--attribute Site=a", 1, "--site"),
        ("--attribute True=1", 1, "a word of the expression language"),
        ("--resource a=1 --attribute FreeA=1", 1, "given twice"),
        ("$(seq -f '--resource r%g=1' 17)", 1, "at most 16"),
        ("--software $(seq -s, 5000)", 1, "16 KiB"),
        ("--gpus 2", 1, "CUDA_VISIBLE_DEVICES lists 1"),
    ] {
        let ran = world.sh(&format!("CUDA_VISIBLE_DEVICES=3 timeout 60 xjob agent {flags}"));
        assert!(ran.code == Some(code) && ran.err.contains(words), "{flags}: {}", ran.err);
    }
}

#[test]
fn too_many_files_are_cut_with_a_warning() {
    let world = World::new(Log::JetStream);
    world
        .sh("mkdir -p data/deep && echo 1 >data/top && cd data/deep && seq 10100 | xargs touch")
        .ok();
    let site = Site::new(world, "", &["", "--data data --timeout 9s"]);
    wait_for("its files", || (seen(&site, "--input top", "$XJOB_NODE") == "n2").then_some(()));
    assert_eq!(site.read("daemons").matches("over 10,000 files").count(), 1);
}
