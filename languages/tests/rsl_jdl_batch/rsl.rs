use fastrand::Rng;
use serde_json::json;

use crate::samples::*;
use crate::{check, public};

#[test]
fn attributes_map_with_their_units() {
    let text = "(* a * note *)\n& (Executable = solve)(directory = $(HOME)/run)\n\
        (arguments = a+b *.c \"\" 'it''s' ^%5%%x% año)(environment = (A 1))(environment = (B \"2 3\"))\n\
        (MAX_WALL_TIME = 90)(maxCpuTime = 2)(max_memory = 512)(min_memory = 256)(count = 9)\n\
        (count = 4)(host_count = \"2:big\")(job_type = MPI)(queue = q)(project = p)\n\
        (stdin = $(HOME)/in)(stdout = {o})(two_phase = 5)(stderror = e)(count > 2)";
    let job = json!({
        "command": ["./solve", "a+b", "*.c", "", "it's", "5%x", "año"], "directory": "~/run",
        "env": {"A": "1", "B": "2 3"}, "time_limit_s": 5400, "ulimits": {"cpu": 120},
        "memory_bytes": 512 << 20, "require": "Memory >= 256", "ranks": 4, "nodes": 2,
        "mpi": "openmpi", "queue": "q", "account": "p", "stdin": "~/in", "stdout": "{{o}",
    });
    let warnings = [
        "line 4, column 74: this is ignored, as the attribute is given again",
        "kind of host",
        "Open MPI",
        "`two_phase` is not honoured",
        "did you mean stderr?",
        "a relation with > is not honoured",
    ];
    check(text, json!([job]), &warnings);
    let job = json!({"command": ["x"], "ranks": 3, "once": true});
    check("&(executable=x)(count=3)(jobtype=single)", json!([job]), &[]);
    let job = json!({"command": ["/d/x"], "directory": "/d"});
    check("&(executable=/d/x)(directory=/d)", json!([job]), &[]);
}

#[test]
fn alternatives_that_are_left_out_get_a_warning() {
    let job = json!([{"command": ["x"], "queue": "a"}]);
    for text in [
        "&(executable=x)(|(queue=a)(queue=b))",
        "|(&(executable=x)(queue=a))(&(executable=y))",
        "+(|(&(executable=x)(queue=a))(&(executable=y)))",
    ] {
        check(text, job.clone(), &["of these alternatives, only the first is taken"]);
    }
    check("&(executable=x)(|(queue=a))", job, &[]);
}

#[test]
fn variables_are_replaced_from_left_to_right() {
    let text = "&(rsl_substitution = (TOP \"/t\") (BIN $(TOP)/bin) (TOP /u))(executable = $(BIN)/a)\n\
        (arguments = $(TOP)\"/d\" x$(TOP)$(TOP) a # 'b' $(NO none) $(top) '$(TOP)' $(TOP) z)";
    let command = ["/t/bin/a", "/u/d", "x/u/u", "ab", "none", "", "$(TOP)", "/u", "z"];
    check(text, json!([{"command": command}]), &["`top` is not defined"]);
    let text = "&(executable=$(HOME)/go)(arguments='a; b' \"\")(environment=(U $(LOGNAME))(V 1))";
    let script = r#"export U="${LOGNAME:-$(id -un)}"; exec "$HOME"/go 'a; b' ''"#;
    check(
        text,
        json!([{"name": "go", "command": ["/bin/sh", "-c", script], "env": {"V": "1"}}]),
        &[],
    );
}

#[test]
fn a_multi_request_starts_together_but_not_in_xrsl() {
    let text = "&(rsl_substitution=(N outer))(maxWallTime=1)(executable=all)\n\
        (+(&(resourceManagerContact=one)(rsl_substitution=(N inner))(arguments=$(N))(count=3))\n\
        (&(executable=other)(arguments=$(N))(environment=(A b))(maxWallTime=2)(directory=/d)))";
    let parts = json!([
        {"command": ["all", "inner"], "ranks": 3},
        {"command": ["./other", "outer"], "ranks": 1, "env": {"A": "b"}, "directory": "/d"},
    ]);
    let job = json!({"command": ["all", "inner"], "time_limit_s": 120, "parts": parts});
    check(text, json!([job]), &["`resourceManagerContact` is not honoured", "the longest"]);
    let text = "+(&(executable=run.sh)(inputFiles=(in \"\")(db https://h/db))(outputFiles=(out \"\"))\n\
        (wallTime=\"1 day, 2 h\")(memory>=100)(runTimeEnvironment=APPS/X)(count=4)(countPerNode=2))\n\
        (&(\"executable\"=/bin/date)(jobName=two))";
    let file = |from, to| json!({"from": from, "to": to});
    let first = json!({
        "command": ["./run.sh"], "time_limit_s": 93600, "memory_bytes": 100 << 20,
        "stage_in": [file("in", "in"), file("https://h/db", "db"), file("run.sh", "run.sh")],
        "stage_out": [file("out", "out")], "require": "member(\"APPS/X\", Software)",
        "nodes": 2, "ranks": 4, "once": true,
    });
    check(text, json!([first, {"command": ["/bin/date"], "name": "two"}]), &[]);
}

#[test]
fn urls_are_staged() {
    let text = "&(executable=$(GLOBUSRUN_GASS_URL)/./bin/go)(stdin=https://h/in)\n\
        (stdout=$(GLOBUSRUN_GASS_URL)/dev/stdout)(stderr=https://h/err)";
    let job = json!({
        "command": ["./go"], "stdin": "in", "stderr": "stderr",
        "stage_in": [{"from": "https://h/in", "to": "in"}, {"from": "bin/go", "to": "go"}],
        "stage_out": [{"from": "stderr", "to": "https://h/err"}],
    });
    check(text, json!([job]), &[]);
}

#[test]
fn errors_name_the_cause_and_the_place() {
    let doubling: String = (0..60).map(|_| "(A $(A)$(A))").collect();
    for (text, cause) in [
        ("(executable=a)(count=1)", "column 15: several relations need & before them"),
        ("&(executable=é)\n (count=)", "line 2, column 9: expected a value"),
        ("&(executable=a", "column 2: this ( is not closed"),
        ("&(executable=a\n(count=1)", "unless a ) is missing"),
        ("&(executable=a)(arguments=--k=v)", "a value with = must be quoted"),
        ("&(executable=\"a)\n(stdout=\"b\")", "line 1, column 14: a quotation is not closed"),
        ("&(executable=$HOME)", "a variable is written $(NAME)"),
        ("&(executable=a) (* open", "a comment is not closed"),
        ("&(executable=a))", "closes nothing"),
        ("&(excutable=a)", "did you mean executable?"),
        ("&(executable=a b)", "needs one value"),
        ("&(executable=a)(count=ftp://u:secret@h)", "not `ftp://h`"),
        ("&(executable=a)(count=1001)", "at most 1,000 processes"),
        ("&(executable=a)(environment=A b)", "pairs such as (NAME value)"),
        ("&(executable=a)(file_stage_in=(http://h/x ../x))", "not in the job's folder"),
        (&format!("&(rsl_substitution=(A x){doubling})"), "more than 16 MiB"),
        (&format!("&{}", "(a=b)".repeat(100_001)), "at most 100,000 relations"),
        (&"&(".repeat(100_000), "at most 32 parentheses"),
        (&format!("&(a={}", "$(x ".repeat(100_000)), "at most 32 parentheses"),
        (&format!("+{}", "(executable=a)".repeat(17)), "at most 16 parts"),
        (&format!("&(a={})(+{})", "x ".repeat(50_000), "(b=c)".repeat(50_000)), "16 MiB"),
    ] {
        assert_refused("job", text, cause);
    }
}

/// A value, as it is written and as it reads.
fn any_value(rng: &mut Rng, depth: u32) -> (String, String) {
    let text: String = (0..rng.u32(..5))
        .map(|_| rng.choice("aé (*)\"'%#$=\\\n".chars().collect::<Vec<_>>()).unwrap())
        .collect();
    match rng.u32(..if depth < 3 { 6 } else { 4 }) {
        0 => ("a+~?".into(), "a+~?".into()),
        1 => ("$( V )".into(), "v".into()),
        2 | 3 => {
            let (open, close) = rng.choice([("\"", "\""), ("'", "'"), ("^%", "%")]).unwrap();
            (format!("{open}{}{close}", text.replace(close, &close.repeat(2))), text)
        }
        4 => {
            let (written, text) = any_value(rng, depth + 1);
            (format!("$(NONE {written})"), text)
        }
        _ => {
            let [a, b] = [(); 2].map(|()| any_value(rng, depth + 1));
            (
                format!("{}{}{}", a.0, rng.choice(["#", " #\n", " (* c *) # "]).unwrap(), b.0),
                a.1 + &b.1,
            )
        }
    }
}

#[test]
fn generated_requests_read_back() {
    for mut rng in seeds(500) {
        let (mut text, mut commands) = (String::from("&(rsl_substitution=(V v))(+"), Vec::new());
        for _ in 0..rng.u32(2..5) {
            let (written, read): (Vec<_>, Vec<_>) =
                (0..rng.u32(1..5)).map(|_| any_value(&mut rng, 0)).unzip();
            let depth = rng.usize(..4);
            let arguments = written.join(rng.choice([" ", "\n\t", " (* ) *) "]).unwrap());
            text += &format!(
                "(&(executable=x){}(Argu_ments = {arguments}){})",
                "(&".repeat(depth),
                ")".repeat(depth)
            );
            commands.push(Some([vec!["x".to_owned()], read].concat()));
        }
        let parts = specs(&(text.clone() + ")")).0.remove(0).parts.unwrap();
        assert_eq!(
            parts.into_iter().map(|part| part.command).collect::<Vec<_>>(),
            commands,
            "{text}"
        );
    }
}

#[test]
fn the_public_files_read_to_their_jobs() {
    let echoes = ["/bin/sh", "-c", "echo stderr 1>&2; echo stdout"];
    let file = |from, to| json!({"from": from, "to": to});
    let (scratch, undefined, cache) = ("scratch folder", "is not defined", "no GASS cache");
    let cases: [(_, _, &[&str]); 7] = [
        ("globus-count.rsl", json!({"command": ["/bin/echo", "hello", "world"], "ranks": 2}), &[]),
        (
            "globus-backslash-quotes.rsl",
            json!({"command": ["__EXE_ECHO__", "double quotes \\", "\\", " should not break things"]}),
            &[],
        ),
        (
            "globus-environment.rsl",
            json!({"command": ["/bin/sh", "-c", "exit 0"], "env": {"MY_GLOBUS_HOST_OSNAME": ""}}),
            &[undefined],
        ),
        (
            "globus-stage-in.rsl",
            json!({"command": ["/bin/ls", "-1", "."], "scratch": true, "stage_in": [file("/etc/group", "group")]}),
            &[scratch],
        ),
        (
            "globus-stage-out.rsl",
            json!({"command": echoes, "scratch": true, "stdout": "stdout", "stderr": "stderr",
                   "stage_out": [file("stdout", "stdout"), file("stderr", "stderr")]}),
            &[scratch, "`stdout` comes back as a file", "`stderr` comes back as a file"],
        ),
        (
            "globus-multi-stdout.rsl",
            json!({"command": echoes, "scratch": true, "stdout": "stdout.002", "stderr": "stderr.002",
                   "stage_out": [file("stdout.002", ".002"), file("stderr.002", ".002"),
                                 file("stdout.002", ".003"), file("stderr.002", ".003")]}),
            &[&[scratch][..], &[cache, undefined, undefined].repeat(2), &[cache], &[undefined; 6]]
                .concat(),
        ),
        (
            "arc-hello.xrsl",
            json!({"command": ["/bin/echo", "Hello World"], "name": "Hello World",
                   "stdout": "std.out", "stderr": "std.out", "ulimits": {"cpu": 60}}),
            &["`gmlog` is not honoured"],
        ),
    ];
    for (name, job, warnings) in cases {
        let Some(text) = public(&format!("rsl/{name}")) else { return };
        check(&text, json!([job]), warnings);
    }
}
