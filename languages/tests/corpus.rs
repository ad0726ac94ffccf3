//! Public job files, which are kept beside the repository in `../shared/corpus`.

mod samples;

use std::path::Path;

use samples::*;
use serde_json::{Value, json};
use xjob_languages::{Language, Spec, write};

/// The jobs, and a part of each warning.
fn expected(file: &str) -> (Value, Vec<&'static str>) {
    match file {
        "arc-minimal.jsdl" => (json!([{"name": "TEST", "command": ["/bin/true"]}]), vec![]),
        "genesis-sweep-100.jsdl" => {
            // Its sweep replaces the first letter of the script's name.
            let job = |n| {
                json!({
                    "name": "hostname-stageout-parameter-sweep-100", "stdout": "output.txt",
                    "command": ["/bin/bash", format!("{n}ostname.sh"), "i"],
                    "stage_in": [{"from": "http://HTTP_HOSTNAME:80/HTTP_TESTDIR/hostname.sh"}],
                })
            };
            ((1..=100).map(job).collect(), vec![])
        }
        "genesis-sweep-mpi.jsdl" => {
            let job = |n| {
                json!({
                    "name": "parameter-sweep-mpi", "command": ["a.out", format!("{n}")],
                    "stdout": "mpi-out", "stderr": "mpi-err", "env": {"C_SOURCES": "parameter-sweep-mpi.c"},
                    "ranks": 8, "nodes": 2, "cpus": 1, "mpi": "plain",
                    "stage_in": [{"from": "rns:PATH/parameter-sweep-mpi.c"}, {"from": "rns:PATH/hostname.sh"}],
                    "stage_out": [
                        {"from": "mpi-out", "to": format!("rns:PATH/paramsweep-mpi-out-{n}")},
                        {"from": "mpi-err", "to": format!("rns:PATH/paramsweep-mpi-err-{n}")},
                        {"from": "mpi-hostname.txt", "to": format!("rns:PATH/mpi-hostname-{n}.txt")},
                    ],
                })
            };
            ((1..=4).map(job).collect(), [&["SPMDVariation"][..], &["HandleAsArchive"; 5]].concat())
        }
        "gridsam-bes-netstat.jsdl" => (
            json!([{"name": "netstat", "account": "GridSAM(BES)", "command": ["/bin/netstat", "-rn"], "cpus": 1,
                    "stdout": "netstat.out", "stderr": "netstat.err", "directory": "/tmp/bes_netstat_output"}]),
            vec![],
        ),
        "gridway-posix-crlf.jsdl" => {
            (gridway(), vec!["`Description`", "ApplicationName", "one word", "IndividualDiskSpace"])
        }
        "gridway-hpcp-crlf.jsdl" => (
            gridway(),
            vec![
                "`Description`",
                "ApplicationName",
                "`jsdl-hpcpa` is not declared",
                "one word",
                "IndividualDiskSpace",
            ],
        ),
        "grisu-java.jsdl" => (
            json!([{"name": "javajob", "command": ["java", "-version"], "stdout": "stdout.txt", "stderr": "stderr.txt",
                    "cpus": 1, "ulimits": {"cpu": 60},
                    "require": r#"(member(Name, {"dque@tango-m:ng2.vpac.org"}) || member(Host, {"dque@tango-m:ng2.vpac.org"}))"#}]),
            vec![
                "GrisuTemplate",
                "ApplicationName",
                "ApplicationVersion",
                "no `MountPoint`",
                "CPU time",
            ],
        ),
        "unicore-hpcp.jsdl" => {
            (json!([{"command": ["Sleep", "10"]}]), vec!["no `Executable`", "ApplicationVersion"])
        }
        "unicore-resources.jsdl" => (
            json!([{"name": "my test job", "account": "testing_project", "command": ["Date"], "ulimits": {"cpu": 30}}]),
            vec!["no `Executable`", "CPU time"],
        ),
        "unicore-spmd.jsdl" => (
            json!([{"command": ["/bin/date", "-v"], "stdin": "stdin", "stdout": "stdout", "stderr": "stderr",
                    "env": {"test": "test_value", "foo": "bar"}, "mpi": "openmpi", "ranks": 8, "nodes": 2}]),
            vec![],
        ),
        "unicore-sweep-values.jsdl" => {
            let job = |word| json!({"command": ["/bin/echo", "The", "quick", "brown", word, "jumps", "over", "the", "lazy", "dog"]});
            (json!(["cat", "dog", "bird"].map(job)), vec![])
        }
        _ => panic!("nothing is expected of {file}"),
    }
}

fn gridway() -> Value {
    let home = "gsiftp://hydrus.dacya.ucm.es/home/jose";
    let first = format!("{home}/file1.txt");
    let require = [
        r#"(regexp("^.*\\.dacya\\.ucm\\.es$", Host, "i"))"#,
        r#"OpSys == "LINUX" && member("2.6.9-1.66", {OpSysVersion, Kernel})"#,
        r#"regexp("^(x86|i.86)$", Arch) && Memory >= 10 && CpuMhz >= 100"#,
    ];
    json!([{
        "name": "Simple Application GW Template vs JSDL", "cpus": 10, "require": require.join(" && "),
        "command": ["/bin/ls", "-la file1.txt file2.txt file3.txt> output1.txt output2 output3.zaz"],
        "env": {"LD_LIBRARY_PATH": "/usr/local/lib", "GW_LOCATION": "/local/home/jose"},
        "stdin": "/dev/null", "stdout": "stdout.{job}", "stderr": "stderr.{job}",
        "stage_in": [{"from": first}, {"from": first, "to": "file2.txt"}, {"from": first, "to": "file3.txt"}],
        "stage_out": [
            {"from": "output1.txt", "to": home}, {"from": "output2", "to": home}, {"from": "output3.zas", "to": home},
            {"from": "stdout.{job}", "to": format!("{home}/stdout.{{job}}")},
            {"from": "stderr.{job}", "to": format!("{home}/stderr.{{job}}")},
        ],
    }])
}

/// With their names and texts.
fn files(folders: &[&str]) -> Vec<(String, String)> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus");
    if !corpus.is_dir() {
        eprintln!("skipped: there is no {}", corpus.display());
        return Vec::new();
    }
    let entries = folders.iter().flat_map(|folder| corpus.join(folder).read_dir().unwrap());
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read_to_string(entry.path()).unwrap())
    };
    entries.map(|entry| read(entry.unwrap())).collect()
}

const JOBS: &[&str] = &["jsdl", "rsl", "jdl"];

#[test]
fn each_jsdl_file_reads_to_its_jobs() {
    for (name, text) in files(&["jsdl"]) {
        let ((jobs, warnings), (wanted, parts)) = (specs(&text), expected(&name));
        assert_eq!(jobs, serde_json::from_value::<Vec<Spec>>(wanted).unwrap(), "{name}");
        let are_alike = warnings.iter().zip(&parts).all(|(warning, part)| warning.contains(part));
        assert!(are_alike && warnings.len() == parts.len(), "{name}: {warnings:#?}");
    }
}

#[test]
fn each_file_reads_the_same_however_it_is_saved() {
    for (name, text) in files(JOBS) {
        let jobs = specs(&text).0;
        for text in resaved(&text).into_iter().chain([text.replace('\n', "\n\n")]) {
            assert_eq!(specs(&text).0, jobs, "{name}: {text:?}");
        }
    }
}

#[test]
fn each_file_is_written_back_in_both_languages() {
    for (name, text) in files(JOBS) {
        let jobs = specs(&text).0;
        for language in [Language::Toml, Language::Jsdl] {
            assert_eq!(specs(&write(&jobs, language).unwrap().0).0, jobs, "{name} as {language:?}");
        }
    }
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    for (name, text) in files(JOBS) {
        seeds(100).for_each(|mut rng| survives_damage(&name, &text, &mut rng));
    }
}

#[test]
fn a_schema_is_no_job() {
    for (name, text) in files(&["xsd"]) {
        assert_refused(&name, text, "its root is `schema`, not `JobDefinition`");
    }
}
