use fastrand::Rng;
use serde_json::{Value, json};
use xjob_languages::{Document, Remark};

use crate::samples::*;
use crate::{assert_warnings, check, public};

fn files(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"from": name})).collect()
}

#[test]
fn a_job_maps_with_its_sandboxes_and_expressions() {
    let text = r#"# a note
[ EXECUTABLE = "go.sh"; /* ; */ Arguments = "-n 'año 1' \"b\" c" "d"; // "
  InputSandbox = {"bin/go.sh", {"https://h//x", ""}, "file:///tmp/y",};
  OutputSandbox = "out"; OutputSandboxBaseDestURI = "https://h/to";
  StdOutput = "out"; StdError = StdOutput; Environment = {"A=b=c"}; CpuNumber = 2 * 4;
  SMPGranularity = 4; RetryCount = 1; RetryCount = 2; Prologue = "/bin/echo"; PrologueArguments = "a b";
  Least = 1024 + 1; Wanted = {"a", strcat("b", Least)}; UserTags = [bug = 7];
  Requirements = other.GlueHostMainMemoryRAMSize > Least
# left out
    && member(root.Wanted[1], other.Least) && Cpus > 0;
  Rank = -other.Load; ShallowRewtryCount = 3; MyProxyServer = ""
];"#;
    let job = json!({
        "command": ["./go.sh", "-n", "año 1", "b", "cd"], "env": {"A": "b=c"}, "tags": ["bug=7"],
        "stage_in": files(&["bin/go.sh", "https://h//x", "/tmp/y"]),
        "stage_out": [{"from": "out", "to": "https://h/to/"}], "stdout": "out", "stderr": "out",
        "nodes": 2, "ranks": 8, "once": true, "retries": 2, "prologue": ["/bin/echo", "a", "b"],
        "require": "other.GlueHostMainMemoryRAMSize > (1024 + 1) && member((strcat(\"b\", (1024 + 1))), other.Least) && Cpus > 0",
        "rank": "-other.Load",
    });
    let warnings = [
        "line 6, column 23: this is ignored",
        "line 11, column 23: the unknown attribute `ShallowRewtryCount` is ignored; did you mean ShallowRetryCount?",
        "MyProxyServer is not honoured",
    ];
    check(text, json!([job]), &warnings);
}

#[test]
fn a_shell_reads_what_needs_one() {
    let text = r#"Executable = "/bin/sh"; Arguments = "-c 'echo $A; ls *'";"#;
    check(text, json!([{"command": ["/bin/sh", "-c", "echo $A; ls *"]}]), &[]);
    let text = r#"Executable = "$BIN/echo"; Arguments = "$B Cargo.t*";
        Environment = {"BIN=/bin", "A=$BIN `id`", "B=<$A>"};"#;
    let job = specs(text).0.remove(0);
    let mut command = std::process::Command::new(&job.command[0]);
    let output = command.args(&job.command[1..]).envs(job.env.unwrap()).output().unwrap();
    assert_eq!(output.stdout, b"</bin `id`> Cargo.toml\n");
    assert_eq!(job.name.unwrap(), "echo");
}

#[test]
fn dirac_quotes_its_numbers_and_not_its_strings() {
    let text = "JobName = jobName;\nExecutable = /opt/run-it;\nArguments = -o Level=2 1-2;\nStdError = std.err;\n\
        InputSandbox = {\n https://h/a.txt,\n 1_b.log\n};\nPriority = \"3\"; Site = A.b; Tags = gpu; CPUTime = 90;";
    let job = json!({
        "name": "jobName", "command": ["/opt/run-it", "-o", "Level=2", "1-2"], "stderr": "std.err",
        "stage_in": files(&["https://h/a.txt", "1_b.log"]), "priority": 3,
        "require": "(member(other.Site, {\"A.b\"})) && (member(\"gpu\", other.Labels)) && (other.GlueCEPolicyMaxCPUTime >= 2)",
    });
    check(text, json!([job]), &[]);
}

#[test]
fn a_parametric_job_leaves_out_its_end() {
    let text = |parameters| {
        format!(
            r#"JobType = "Parametric"; Executable = "/bin/go"; Arguments = "in_PARAM_.txt";
            Environment = "V_PARAM_=1"; OutputSandbox = {{"o_PARAM_", "log"}}; {parameters}"#
        )
    };
    let job = |value| {
        json!({
            "name": format!("go-{value}"), "command": ["/bin/go", format!("in{value}.txt")],
            "env": {format!("V{value}"): "1", "ParameterValue": value},
            "stage_out": [{"from": format!("o{value}")}, {"from": "log", "to": format!("go-{value}/")}],
        })
    };
    check(
        &text("Parameters = 8; ParameterStart = 2; ParameterStep = 2;"),
        json!(["2", "4", "6"].map(job)),
        &[],
    );
    check(
        &text("Parameters = {executable, \"b\", 007};"),
        json!(["executable", "b", "007"].map(job)),
        &[],
    );
    let many = open("job", text("Parameters = 100000;").as_bytes()).unwrap().unwrap();
    assert_eq!(many.count, 100_000);
    assert_jobs(&[(many.job)(99_999).unwrap()], json!([job("99999")]));
}

#[test]
fn the_nodes_of_a_collection_inherit() {
    let text = r#"[Type = "Collection"; InputSandbox = {"a", "b"}; Requirements = other.Cpus > N; N = 2;
        DefaultNodeRetryCount = 4; Nodes = {
        [NodeName = "one"; Executable = "a"; OutputSandbox = {"log", "own"}],
        [Executable = "/bin/cat"; InputSandbox = {root.InputSandbox[1], "c"}; OutputSandbox = "log";
         Requirements = true; RetryCount = 0]}]"#;
    let jobs = json!([
        {"name": "one", "command": ["./a"], "stage_in": files(&["a", "b"]), "retries": 4,
         "require": "other.Cpus > 2", "stage_out": [{"from": "log", "to": "one/"}, {"from": "own"}]},
        {"name": "Node_1", "command": ["/bin/cat"], "stage_in": files(&["b", "c"]), "retries": 0,
         "require": "true", "stage_out": [{"from": "log", "to": "Node_1/"}]},
    ]);
    check(text, jobs, &[]);
}

fn with_file(text: &str, included: &str) -> Result<Document, Remark> {
    let include =
        |path: &str| if path == "n.jdl" { Ok(included.into()) } else { Err("no such file".into()) };
    xjob_languages::read("dag", text.as_bytes(), None, &include).map(Option::unwrap)
}

#[test]
fn a_dag_comes_in_order_and_passes_files() {
    let text = r#"Type = "dag"; Nodes = [
        end = [description = [Executable = "/bin/end"; InputSandbox = root.nodes.a.description.OutputSandbox[0]]];
        a = [file = "n.jdl"]; b = [file = "n.jdl"; NodeRetryCount = 1];
        dependencies = {{b, {A, end}}} ];"#;
    let dag =
        with_file(text, "\u{feff}Executable = \"/bin/n\";\r\nOutputSandbox = \"o\"; Rnk = 1;")
            .unwrap();
    let jobs = json!([
        {"name": "b", "command": ["/bin/n"], "stage_out": [{"from": "o", "to": "b/"}], "retries": 1},
        {"name": "a", "command": ["/bin/n"], "stage_out": [{"from": "o", "to": "a/"}], "after": ["b"]},
        {"name": "end", "command": ["/bin/end"], "stage_in": files(&["job:a/a/o"]), "after": ["a", "b"]},
    ]);
    assert_jobs(&dag.jobs().map(Result::unwrap).collect::<Vec<_>>(), jobs);
    let warnings: Vec<_> = dag.warnings.iter().map(Remark::to_string).collect();
    assert_warnings(
        &warnings,
        &["line 3, column 14: in `n.jdl`, line 2, column 22: the unknown", "Rank?"],
    );
    let error = |included| with_file(text, included).err().unwrap().to_string();
    assert!(error("\nA = \"").ends_with("in `n.jdl`, line 2, column 5: a quotation is not closed"));
    assert!(
        error("Executable = a; OutputSandbox = {o}; Type = dag; Nodes = [x = [file = n.jdl]]")
            .contains("Type needs")
    );
    assert!(error(&" ".repeat(4 << 20)).contains("more than 8 MiB"));
}

#[test]
fn crossbroker_s_parallel_and_interactive_jobs_read_with_their_slips() {
    let text = r#"JobType = "Parallel"; SubJobType = "pacx-mpi"; Interactive = TRUE; Executable = "app"
        InputSandBox = {"app"}; Requirements = Cpus > 1; NodeNumber = 5;
        SubJobs = { [NodeNumber = 1 Requirements = Member(OpenGL, other.GlueHostApplicationRTE);]
                    [NodeNumber = 4; Arguments = "-w"] };"#;
    let require = "(Cpus > 1) && (Member(\"OpenGL\", other.GlueHostApplicationRTE))";
    let job = json!({
        "command": ["./app"], "stage_in": files(&["app"]), "mpi": "openmpi", "interactive": true,
        "require": "Cpus > 1", "parts": [
            {"command": ["./app"], "ranks": 1, "require": require}, {"command": ["./app", "-w"], "ranks": 4},
        ],
    });
    check(
        text,
        json!([job]),
        &[
            "one Open MPI program",
            "a ; is missing",
            "a ; is missing",
            "no quotes",
            "a , is missing",
        ],
    );
    let text = r#"JobType = "Parallel"; SubJobType = "plain"; NodeNumber = 3; Executable = "/app";
        ApplicationLauncher = "/start"; ApplicationLauncherArguments = "-v";
        InteractiveAgent = "/agent"; InteractiveAgentArguments = "-p 1";"#;
    let job = json!({
        "name": "app", "command": ["/agent", "-p", "1", "/app"], "launcher": ["/start", "-v"], "mpi": "plain", "ranks": 3,
    });
    check(text, json!([job]), &[]);
    let job = json!({"command": ["a"], "mpi": "mpich", "ranks": 2, "interactive": true});
    check(
        r#"JobType = {"MPICH", "interactive"}; NodeNumber = 2; Executable = "a";"#,
        json!([job]),
        &[],
    );
}

#[test]
fn errors_name_the_cause_and_the_place() {
    let doubling: String = (0..25).map(|n| format!("a{n} = {{a{0}, a{0}}};", n + 1)).collect();
    let dag = |edges| {
        format!(
            "Type = dag; Nodes = [a = [Executable = x]; b = [Executable = x]]; Dependencies = {edges}"
        )
    };
    for (text, cause) in [
        ("StdOutput = \"o;\nStdError = \"e\";", "line 2, column 13: a quotation is not closed"),
        ("Rank = 1 +\n  é;", "line 3, column 3: unexpected character"),
        ("Requirements = other.A = 1;", "column 24: expected == to compare"),
        ("X = 1;\nRequirements = X && fqanMember(X);", "line 3, column 21"),
        ("Requirements = (true;", "column 16: this ( is not closed"),
        ("Requirements = \"true\";", "no quotes around it"),
        ("InputSandbox = {\"a\";", "column 16: this { is not closed"),
        ("InputSandbox = root.None;", "names nothing"),
        ("Arguments = “a”;", "typographic quote"),
        ("Arguments = \"it's\";", "a shell reads Arguments"),
        ("Environment = \"A\";", "NAME=value"),
        ("CpuNumber = \"ftp://u:secret@h\";", "needs a whole number, not `ftp://h`"),
        ("Executable = \"\";", "no Executable"),
        ("Type = \"tree\";", "job, collection or dag"),
        ("Rank = A; A = B + 1; B = A;", "refers to itself"),
        ("JobType = parametric; Parameters = 5; ParameterStep = 0;", "a number from 1"),
        ("JobType = parametric; Parameters = 5; ParameterStart = 5;", "it is the end"),
        ("JobType = parametric; Parameters = 9223372036854775807;", "at most 100,000 jobs"),
        (
            &format!(
                "JobType = parametric; Parameters = 99999; Arguments = {};",
                "_PARAM_".repeat(999)
            ),
            "256 MiB",
        ),
        (&format!("Rank = size(a0); {doubling}"), "at most 4,096 bytes"),
        (
            &format!("InputSandbox = a0; {doubling} a25 = \"{}\"", "x".repeat(9999)),
            "more than 32 MiB",
        ),
        (&format!("A = {}", "{".repeat(100_000)), "at most 32 ads and lists"),
        (
            &format!("Type = collection; Nodes = {{{}}}", "[],".repeat(10_001)),
            "at most 10,000 nodes",
        ),
        (
            "Type = collection; Nodes = {[NodeName = a; Executable = x], [NodeName = A; Executable = x]}",
            "two nodes",
        ),
        ("Type = dag; Nodes = [a = [file = \"gone\"]]", "`gone` cannot be read: no such file"),
        (&dag("{{a, b}, {b, a}}"), "a cycle: `a` waits for `b`"),
        (&dag("{{a, bb}}"), "no node is named `bb`; did you mean b?"),
        (&dag("{a, b}"), "needs pairs"),
    ] {
        assert_refused("job", format!("Executable = \"x\";\n{text}"), cause);
    }
}

fn gap(rng: &mut Rng) -> &'static str {
    rng.choice(["", " ", "\n\t", " /* \"; */ ", " // ]\n", "\n# {\n"]).unwrap()
}

/// Nested lists of strings, as they are written; what they hold is added to `flat`.
fn any_list(rng: &mut Rng, depth: u32, flat: &mut Vec<Value>) -> String {
    if depth == 3 || rng.bool() {
        let pieces = ["a", "é", " ", "\"", "\\", "'", "//", "/*", "#", ";", "]", "}", ",", "="];
        let text: String = (0..rng.u32(1..5)).map(|_| rng.choice(pieces).unwrap()).collect();
        flat.push(json!({"from": text}));
        return format!("{text:?}");
    }
    let items: Vec<_> =
        (0..rng.u32(1..4)).map(|_| any_list(rng, depth + 1, flat) + gap(rng)).collect();
    format!("{{{}{}{}}}", gap(rng), items.join(","), rng.choice(["", ","]).unwrap())
}

#[test]
fn generated_dags_read_back_in_an_order_that_can_run() {
    for mut rng in seeds(300) {
        let count = rng.usize(1..8);
        let (mut nodes, mut edges, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for node in 0..count {
            let mut inputs = Vec::new();
            let (list, gap) = (any_list(&mut rng, 0, &mut inputs), gap(&mut rng));
            nodes.push(format!("n{node}{gap}={gap}[description = [Executable = \"/x\";{gap}inputsandbox = {list}{gap}]]"));
            let parents: Vec<_> =
                (0..node).filter(|_| rng.bool()).map(|n| format!("n{n}")).collect();
            edges.push(format!("{{{{{}}}, n{node}}}", parents.join(", ")));
            let after = (!parents.is_empty()).then_some(parents);
            expected.push(json!({"name": format!("n{node}"), "command": ["/x"], "stage_in": inputs, "after": after}));
        }
        rng.shuffle(&mut nodes);
        let text = format!(
            "[Type = \"DAG\"; Nodes = [{}]; Dependencies = {{{}}}]",
            nodes.join(";"),
            edges.join(",")
        );
        let (mut jobs, warnings) = specs(&text);
        let mut started = Vec::new();
        for job in &mut jobs {
            assert!(job.after.iter().flatten().all(|name| started.contains(name)), "{text}");
            started.extend(job.name.clone());
            job.after.iter_mut().for_each(|names| names.sort());
        }
        jobs.sort_by_key(|job| job.name.clone());
        assert_jobs(&jobs, expected.into());
        assert_warnings(&warnings, &[]);
        survives_damage("job", &text, &mut rng);
    }
}

#[test]
fn the_public_file_reads_to_its_job() {
    let Some(text) = public("jdl/emi-ui-cream.jdl") else { return };
    let job = json!({
        "command": ["/bin/hostname"], "stdout": "out.log", "stderr": "err.log",
        "stage_in": files(&["test-cream.jdl"]), "stage_out": files(&["err.log", "out.log"]),
    });
    check(&text, json!([job]), &[]);
}
