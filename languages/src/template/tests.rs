use proptest::prelude::*;

use super::*;

const HEAD: &str = r#"name = "demo"
[site]
program = "solve"
shell = "/bin/bash"
[parameters]
note = { multiline = true }
cpus = { type = "integer", default = 2, min = 1, max = 8 }
rate = { type = "number", max = 1 }
fast = { type = "boolean", flag = "--fast" }
held = { type = "boolean" }
mode = { type = "choice", choices = ["low", "high", 3], default = "low" }
code = { pattern = "[A-Z]{3}" }
data = { type = "file" }
[job]
"#;

fn read(job: &str) -> Result<Template, String> {
    Template::read(format!("{HEAD}{job}").as_bytes()).map_err(|remark| remark.to_string())
}

fn values(pairs: &[(&str, &str)]) -> Values {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn render(job: &str, given: &[(&str, &str)]) -> Result<Spec, String> {
    Ok(read(job)?.render(&values(given), &Values::new())?.remove(0))
}

#[test]
fn values_fill_a_job_and_what_has_none_is_left_out() {
    let job = r#"command = ["{{site.program}}", "{{fast}}", ["-r", "{{rate}}"], "--in={{data}}", "{{ mode }}", "{{!mode}}"]
        cpus = "{{cpus}}"
        mem = "{{cpus}}G"
        hold = "{{held}}"
        env = { RATE = "{{rate}}" }
        Stage-In = "other"
        files."run.conf" = "rate={{rate}};""#;
    let plain = render(job, &[("rate", "")]).unwrap();
    assert_eq!(plain.command, ["solve", "low", "{{mode}}"]);
    assert_eq!((plain.cpus, plain.memory_bytes, plain.hold), (Some(2), Some(2 << 30), Some(false)));
    assert_eq!((plain.env.unwrap().len(), plain.stage_in.unwrap().len()), (0, 1));
    assert_eq!(plain.files.unwrap()["run.conf"], "rate=;");

    let given =
        [("fast", "Yes"), ("rate", " 1e-3"), ("data", "a.b/$(x) y.fa.gz"), ("mode", "HIGH")];
    let site = values(&[("program", "/opt/solve 2")]);
    let full = read(job).unwrap().render(&values(&given), &site).unwrap().remove(0);
    assert_eq!(
        full.command,
        ["/opt/solve 2", "--fast", "-r", "1e-3", "--in=data.fa.gz", "high", "{{mode}}"]
    );
    let staged = &full.stage_in.unwrap()[1];
    assert_eq!((&*staged.from, staged.to.as_deref()), ("a.b/$(x) y.fa.gz", Some("data.fa.gz")));
}

#[test]
fn a_bad_value_is_named() {
    for (name, value, cause) in [
        ("cpus", "9", "must be from 1 to 8"),
        ("cpus", "1.5", "must be a whole number"),
        ("rate", "0,5", "must be a number"),
        ("rate", "nan", "must be a number"),
        ("rate", "2", "must be at most 1"),
        ("fast", "maybe", "must be true or false"),
        ("mode", "mid", "must be one of low, high, 3"),
        ("code", "ABCD", "must match"),
        ("code", "A\nB", "must be one line"),
        ("note", "\0", "must hold no NUL"),
        ("note", &"x".repeat(65_537), "must be at most 64 KiB"),
        ("cpu", "1", "is no parameter (there are note, cpus, rate,"),
    ] {
        let error = render("command = ['true']", &[(name, value)]).unwrap_err();
        assert!(error.starts_with(&format!("`{name}` {cause}")), "{error}");
    }
    let error = render("command = ['true']\ntime = '{{note}}'", &[("note", "soon")]).unwrap_err();
    assert!(error.starts_with("with these values, line 16, column 8: `time` takes"), "{error}");
    let error =
        render("command = ['a', '{{note}}']\nlines = ['x']", &[("note", "{}")]).unwrap_err();
    assert!(error.contains("cannot be {}"), "{error}");
    let many = format!("command = ['a']\nenv.A = '{}'", "{{note}}".repeat(65));
    assert!(render(&many, &[("note", &"x".repeat(65_536))]).unwrap_err().contains("over 4 MiB"));
}

#[test]
fn a_users_text_is_refused_where_it_would_be_code() {
    for job in [
        "script = 'echo {{note}}'",
        "SCRIPT = 'echo {{note}}'",
        "command = ['{{note}}']",
        "command = ['sh', '-c', 'echo {{note}}']",
        "command = ['env', 'A=1', '{{site.shell}}', '-euo', 'pipefail', ['-c', '{{note}}']]",
        "command = ['python3.11', '-c', 'print({{note}})']",
        "command = ['ssh', 'host', 'echo', '{{note}}']",
        "command = ['sh', 'go']\nfiles.go = '{{note}}'",
        "command = ['./go']\nfiles.go = '{{note}}'",
        "command = ['make']\nfiles.'go.sh' = '{{note}}'",
        "script = 'sh run'\nfiles.run = '{{note}}'",
        "script = '. ./params'\nfiles.params = 'A={{note}}'",
        "command = ['./go']\nfiles.go = '. ./params'\nfiles.params = 'A={{note}}'",
        "command = ['sh']\nstdin = 'in'\nfiles.in = '{{note}}'",
        "part = [{ command = ['sh', 'go'] }]\nfiles.go = '{{note}}'",
        "command = ['sh', '-c', '{}']\nlines = ['{{note}}']",
        "command = ['bash', '--rcfile', '/dev/null', '-c', 'echo {{note}}']",
        "command = ['perl', '-I', 'lib', '-e', 'print q({{note}})']",
        "command = ['perl', '-e', '1;', '-e', 'print q({{note}})']",
        "command = ['perl', '-e', '1;', '{{note}}']",
        "command = ['perl', '-e', 'print {{note|shell}}']",
        "script = \"#!/usr/bin/python3\\nprint({{note|shell}})\"",
        "command = ['env', '{{note}}']",
        "command = ['env', '{{note|shell}}']",
        "command = ['timeout', '10', '{{note}}']",
        "command = ['nice', 'sudo', '-u', 'ana', '{{note}}']",
        "command = ['flock', 'lock', '{{note}}']",
        "command = ['a']\nprologue = ['sh', '-c', '{{note}}']",
        "command = ['a']\non = 'cpu > 1 => exec echo {{note}}'",
        "command = ['a']\nrequire = 'Name == \"{{note}}\"'",
        "command = ['a']\nbatch-flag = '{{note}}'",
        "part = [{ command = ['sh', '-c', '{{note}}'] }]",
        "command = ['a']\n[actions.b]\ncommand = ['sh', '-c', '{{c}}']\nparameters.c = {}",
    ] {
        let error = read(job).map(drop).unwrap_err();
        assert!(error.contains("is a user's text"), "{job}: {error}");
    }
    for job in [
        "script = 'solve {{cpus}} {{rate}} {{mode}} {{fast}} {{data}} {{site.program}} {{code}}'",
        "command = ['timeout', '{{cpus}}', 'env', 'A=1', 'solve', '{{note}}']",
        "command = [['timeout', '{{rate}}'], 'python3', '-u', 'go.py', '{{note}}']",
        "command = ['bash', '-euo', 'pipefail', '-c', 'echo $0', '{{note}}']",
        "command = ['solve', 'run.conf']\nfiles.'run.conf' = '{{note}}'",
        "script = '. ./params'\nfiles.params = 'A={{ note | shell }}'",
        "command = ['perl', '-e', '{{n}}']\n[parameters.n]\npattern = '[0-9]+'\nrequired = true",
    ] {
        assert_eq!(read(job).map(drop), Ok(()), "{job}");
    }
}

#[test]
fn a_value_in_a_path_keeps_its_braces_and_a_url_its_extensions() {
    let job = "command = ['cat', '{{data}}']\nstage-in = '{{note}}'\nstage-out = '{task}-{{note}}'";
    for (data, from, name) in [
        ("http://127.0.0.1:1/s.fa.gz?download=a/b.c", None, "data.fa.gz"),
        ("http://127.0.0.1:1/s.fa.gz#sha256=00", None, "data.fa.gz"),
        ("why?#1.txt", None, "data.txt"),
        ("c{task}.txt", Some("c{{task}.txt"), "data.txt"),
    ] {
        let job = render(job, &[("data", data), ("note", "{job}")]).unwrap();
        let (inputs, outputs) = (job.stage_in.unwrap(), job.stage_out.unwrap());
        assert_eq!([&job.command[1], &inputs[1].from], [name, from.unwrap_or(data)]);
        assert_eq!([&inputs[0].from, &outputs[0].from], ["{{job}", "{task}-{{job}"]);
    }
}

#[test]
fn keys_have_any_letter_case_and_names_their_own() {
    let text = "Name = 'a'\nSITE.Word = 'w'\n[Parameters.In]\nType = 'File'\nFile-Name = 'f'\n\
        [Job]\nCommand = ['{{site.Word}}', '{{In}}']\n[Actions.Go]\nLabel = 'x'\nSet.Rate = 1";
    let (template, none) = (Template::read(text.as_bytes()).unwrap(), Values::new());
    assert_eq!(template.render(&values(&[("In", "x")]), &none).unwrap()[0].command, ["w", "f"]);
    assert_eq!(
        template.deed(&template.actions[0], &none, &none),
        Ok(Deed::Set(values(&[("Rate", "1")])))
    );
}

#[test]
fn a_fault_has_its_place() {
    let picture = |base64| format!("command = ['a']\n[[picture]]\nbase64 = '{base64}'");
    for (job, expected) in [
        ("command = ['a', 'é {{nope}}']", "line 15, column 20: there is no parameter `nope`"),
        ("command = ['a', '{{note|upper}}']", "line 15, column 18: only `shell` can follow"),
        ("command = ['a', '{{.Id}}']", "line 15, column 18: there is no parameter `.Id`"),
        ("script = 'echo \"{{cpus}} {{note|shell}}\"'", "column 26: |shell adds its own quotes"),
        ("script = 'true # {{note|shell}}'", "|shell adds its own quotes"),
        ("command = ['a']\n[parameters.n]\nMin = 1\nmin = 1", "given twice"),
        ("command = ['sh', ['go', '{{fast}}'], '{{note}}']", "column 25: a program or its code"),
        ("command = ['{{site.nope}}']", "line 15, column 13: [site] gives no default"),
        ("command = 'a {{mode}}'", "line 15, column 11: in a template a command is a list"),
        ("command = ['{{fast}}', '{{note}}']", "line 15, column 12: a program or its code"),
        ("command = ['a']\ncpu = 1", "line 16, column 1: unknown key `cpu`"),
        ("command = ['a']\ncluster = 'b'", "line 16, column 11: a template names no clusters"),
        ("command = ['a']\nenv.'{{mode}}' = 1", "line 16, column 5: a key cannot"),
        ("command = ['a']\nstage-in = '{{data}}'", "line 16, column 13: `data` is staged in by"),
        ("command = ['a']\n[parameters.n]\ntype = 'int'", "line 17, column 8: unknown variant"),
        ("command = ['a']\n[parameters.n]\nmin = 1", "line 16, column 1: n: min and max are for"),
        ("command = ['a']\n[parameters.n]\ntype = 'integer'\ndefault = 'x'", "n: its default must"),
        ("command = ['a']\n[actions.a]\nsignal = 'NOPE'", "line 16, column 1: its signal is not"),
        ("command = ['a']\n[actions.a]\nsignal = 'HUP'\njob = 'b'", "none of the template's jobs"),
        ("command = ['a']\n[actions.a]", "an action has one of"),
        (&picture("PHN2Zz48L3N2Zz4="), "line 16, column 1: a picture must be a PNG"),
        (&picture(&"A".repeat(400_000)), "a picture can have at most 256 KiB"),
        (&"#".repeat(TEMPLATE_BYTES), "at most 768 KiB"),
    ] {
        let error = read(job).map(drop).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_file_as_windows_saves_it_reads_the_same() {
    let clean = format!("{HEAD}script = '''\necho é\necho {{{{cpus}}}}\n'''\n");
    let jobs = |text: &str| {
        Template::read(text.as_bytes()).unwrap().render(&Values::new(), &Values::new())
    };
    assert_eq!(jobs(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), jobs(&clean));
    assert_eq!(jobs(&clean).unwrap()[0].script.as_deref(), Some("echo é\necho 2\n"));
}

fn seeded() -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_arrives_whole_and_changes_nothing_else(note in r#"(\{\{cpus\}\}|[ '"$`\\\n{}=#é;a\[\]-]){1,20}"#) {
        let job = "command = ['sh', '-c', 'echo \"$0\"', '{{note}}']\nenv.A = '<{{note}}>'\nfiles.a = '{{note}}'\nstdout = '{{note}}'";
        let expected = Spec {
            name: Some("demo".into()),
            command: ["sh", "-c", "echo \"$0\"", &note].map(String::from).into(),
            env: Some(values(&[("A", &format!("<{note}>"))])),
            files: Some(values(&[("a", &note)])),
            stdout: Some(note.replace('{', "{{")),
            ..Spec::default()
        };
        prop_assert_eq!(render(job, &[("note", &note)]), Ok(expected));
        let words = render("command = ['sh', '-c', 'printf %s {{note|shell}}']", &[("note", &note)]).unwrap().command;
        let said = std::process::Command::new(&words[0]).args(&words[1..]).output().unwrap();
        prop_assert_eq!(said.stdout, note.as_bytes());
    }

    #[test]
    fn a_damaged_template_is_read_or_has_a_place(at in 0..500usize, cut in 0..12usize, put in r#"[\[\]{}"'=.,\n!a1]{0,4}"#) {
        let mut text = format!("{HEAD}command = ['sh', ['-c', '{{{{mode}}}}'], '{{{{data}}}}']\n[actions.a]\nset.b = '{{{{c}}}}'\nparameters.c.default = 1\n");
        let at = at.min(text.len());
        text.replace_range(at..(at + cut).min(text.len()), &put);
        if let Err(remark) = Template::read(text.as_bytes()) {
            prop_assert!((1..=text.lines().count() + 1).contains(&remark.line));
        }
    }
}
