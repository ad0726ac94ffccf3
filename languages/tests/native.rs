//! TOML job files, and telling job files from other files.

mod samples;

use samples::*;
use serde_json::json;
use xjob_languages::{FILE_BYTES, Language, Spec, write};

const PIPELINE: &str = r#"
# Defaults.
time = "1h30m"
tag = "café"
env = { A = "1", B = 2 }

[[job]]
name = "merge"
command = "merge --out 'all of it.txt'"
after = ["split", "elsewhere"]
stage-out = ["*.txt", { from = "log", to = "logs/", if-exists = "append" }]

[[job]]
name = "split"
command = ["split", "-n", 4]
Mem = "2G"
time_limit_s = 90
each-line = "lines.txt"
while = "OtherLoad < 1"
else = "Vacate"
leftover = "kill"
env.B = "own"

[[job]]
script = """
#!/bin/bash -e
echo hi
"""
part = [{ nodes = 2 }, { cpus = "4", resource = { licence = 1 } }]
"#;

#[test]
fn jobs_get_the_defaults_and_follow_those_that_they_name() {
    let (jobs, warnings) = specs(PIPELINE);
    assert_jobs(
        &jobs,
        json!([
            {"name": "split", "command": ["split", "-n", "4"], "memory_bytes": 2_i64 << 30, "time_limit_s": 90,
             "tags": ["café"], "env": {"A": "1", "B": "own"}, "lines": ["a b", "ç"], "kill_leftovers": true,
             "service_level": {"condition": "OtherLoad < 1", "otherwise": "vacate"}},
            {"name": "merge", "command": ["merge", "--out", "all of it.txt"], "time_limit_s": 5400,
             "tags": ["café"], "env": {"A": "1", "B": "2"}, "after": ["split", "elsewhere"],
             "stage_out": [{"from": "*.txt"}, {"from": "log", "to": "logs/", "if_exists": "append"}]},
            {"command": ["/bin/bash", "-e", "{script}"], "script": "#!/bin/bash -e\necho hi\n", "time_limit_s": 5400,
             "tags": ["café"], "env": {"A": "1", "B": "2"},
             "parts": [{"nodes": 2}, {"cpus": 4, "resources": {"licence": 1}}]},
        ]),
    );
    assert_eq!(warnings, [""; 0]);
    resaved(PIPELINE).iter().for_each(|text| assert_eq!(specs(text).0, jobs));
}

#[test]
fn a_shells_operator_in_a_command_gets_a_warning() {
    let warning = "line 1, column 11: no shell reads `command`, so `>` is an argument; use `script` or `sh -c`";
    assert_eq!(specs("command = 'date > now'").1, [warning]);
    assert_eq!(specs("command = \"sh -c 'date > now'\"").1, [""; 0]);
    let many = specs(&"[[job]]\ncommand = 'a | b'\n".repeat(150)).1;
    assert_eq!(many[100..], ["line 200, column 11: 50 more warnings are not shown"]);
}

#[test]
fn mistakes_are_named_with_their_place() {
    let job = |name, after| format!("[[job]]\nname = '{name}'\nafter = '{after}'\n");
    for (rest, cause) in [
        ("  memory = '2G'", "line 2, column 3: unknown key `memory`; did you mean `mem`?"),
        ("[[part]]\nrnaks = 2", "line 3, column 1: unknown key `rnaks`; did you mean `ranks`?"),
        ("mem = 'lots'", "line 2, column 7: `mem` takes a size such as"),
        ("time = -5", "line 2, column 8: `time` takes a duration such as"),
        ("cpus = 1.5", "`cpus` takes a whole number from 0 to 4,294,967,295, not `1.5`"),
        ("mpi = 'lam'", "`mpi` takes one of openmpi, mpich, plain, not `lam`"),
        ("tag = ['é', []]", "line 2, column 13: `tag` takes text, not a list"),
        ("require = 'Cpus >'", "line 2, column 11: in `require`, "),
        ("time = 1\ntime_limit_s = 2", "line 3, column 1: `time_limit_s` is given twice"),
        ("prologue = \"a 'b\"", "a quote in `prologue` is not closed"),
        ("stage-in = [{ to = 'x' }]", "line 2, column 13: `stage-in` needs `from`"),
        ("each-line = 'gone'", "cannot read `gone`: no such file"),
        ("grace = 5", "need `while`"),
        ("mem = 2G", "line 2, column 7: not TOML: "),
        ("mem\u{a0}= 1", "this line has a no-break space"),
        ("name = “x”", "this line has curly quotes"),
        ("job = []", "it has no job"),
        (&(job("a", "b") + &job("b", "a")), "line 5, column 1: a cycle: `b` comes after `a`"),
        (&(job("a", "x").repeat(2) + &job("b", "a")), "several jobs have that name"),
        (&format!("tag = {}", "[".repeat(5000)), "nested more than 80 deep"),
        (&"[[job]]\n".repeat(100_001), "at most 100,000 jobs"),
        (
            &format!("name = '{}'\n{}", "n".repeat(1 << 20), "[[job]]\n".repeat(300)),
            "more than 256 MiB",
        ),
    ] {
        assert_refused("job", format!("command = ['true']\n{rest}"), cause);
    }
    assert_refused("job", "name = 'x'\ncomand = 'y'", "did you mean `command`?");
    assert_refused("job", "[[job]]\nname = 'x'", "the job has no `command` or `script`");
}

#[test]
fn toml_needs_no_blanks() {
    let (jobs, _) = specs("name=\"a\"\ncommand=\"cat 'a;b'\"\nnodes=2\n");
    assert_jobs(&jobs, json!([{"name": "a", "command": ["cat", "a;b"], "nodes": 2}]));
    assert_refused("-", "command=\"cat\"\nmem=2G\n", "line 2, column 5: not TOML");
    assert_refused("-", "comand=\"cat\"\ncpus=2\n", "did you mean `command`?");
}

#[test]
fn programs_are_not_job_files() {
    let large = [b"#!/bin/sh\n".as_slice(), &vec![b'#'; FILE_BYTES]].concat();
    for program in [
        &b"\x7fELF\x02\x01\x01\0\0\ncommand = 'x'\n"[..],
        b"#!/usr/bin/python3\ncommand = ['caf\xe9']\n",
        b"command=\"ls\"\nname=\"x\"\n$command\n",
        b"colour=\"x\"\n",
        b"",
        &large,
    ] {
        assert!(
            open("run.sh", program).unwrap().is_none(),
            "{}",
            program[..program.len().min(40)].escape_ascii()
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_gets_the_cause() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_refused("job", utf16("\u{feff}command = 'x'"), "the file is in UTF-16");
    assert_refused("job.toml", utf16("command = 'x'"), "line 1, column 2: a zero byte");
    assert_refused(
        "job",
        b"command = 'x'\r\nname = 'caf\xe9'",
        "line 2, column 12: the byte 0xE9 is not UTF-8",
    );
    assert_refused(
        "job",
        format!("command = 'x'\n#{}", "x".repeat(FILE_BYTES)),
        "larger than 4 MiB",
    );
    assert_refused("JOB.TOML", "what is this", "not TOML");
    assert_refused("job.jdl", " \n", "the file is empty");
    assert_refused("job.xml", "plain words", "not XML");
    assert_refused(
        "a.jdl",
        "Executable = /bin/date\nUniverse = vanilla\nQueue 3\n",
        "HTCondor submit file",
    );
    assert_refused("a.jdl", "entity Blog {\n  name String\n}\n", "JHipster");
    assert_refused("a.rsl", "<job><executable>/bin/date</executable></job>", "Globus Toolkit 4");
    assert!(open("wrong.jdl", b"command = 'x'").unwrap().is_some());
}

#[test]
fn what_is_written_has_human_units() {
    let text = "command = [\"true\"]\nmem = \"2GiB\"\ntime = \"1h30m\"\n\n[env]\nA = \"1\"\n";
    assert_eq!(write(&specs(text).0, Language::Toml).unwrap().0, text);
}

#[test]
fn any_specs_are_written_and_read_back_exactly() {
    for mut rng in seeds(400) {
        let mut jobs: Vec<Spec> = (0..rng.u32(1..4)).map(|_| any_spec(&mut rng)).collect();
        // A name that another job's `after` happened to have would change the order.
        jobs.iter_mut().filter_map(|job| job.name.as_mut()).for_each(|name| name.push('!'));
        let (text, warnings) = write(&jobs, Language::Toml).unwrap();
        assert_eq!(specs(&text), (jobs, warnings), "{text}");
    }
}

#[test]
fn damaged_files_are_read_or_refused() {
    seeds(2000).for_each(|mut rng| survives_damage("job.toml", PIPELINE, &mut rng));
}
