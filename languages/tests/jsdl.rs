//! JSDL, read and written.

mod samples;

use std::path::Path;
use std::process::Command;

use samples::*;
use serde_json::json;
use xjob_languages::{Language, Spec, write};

fn document(program: &str, rest: &str, sweeps: &str) -> String {
    format!(
        r#"<?xml version="1.0"?>
<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription><Application>
{program}
</Application>
{rest}
</JobDescription>
{sweeps}
</JobDefinition>"#
    )
}

fn posix(inside: &str) -> String {
    let uri = "http://schemas.ggf.org/jsdl/2005/11/jsdl-posix";
    format!(
        r#"<POSIXApplication xmlns="{uri}"><Executable>run</Executable>{inside}</POSIXApplication>"#
    )
}

fn assignment(path: &str, function: &str) -> String {
    let binding =
        r#"<NamespaceBinding prefix="p" ns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"/>"#;
    format!(
        "<Assignment><DocumentNode>{binding}<Match>{path}</Match></DocumentNode>{function}</Assignment>"
    )
}

fn sweep(path: &str, function: &str, inner: &str) -> String {
    let uri = "http://schemas.ogf.org/jsdl/2009/03/sweep";
    format!(r#"<Sweep xmlns="{uri}">{}{inner}</Sweep>"#, assignment(path, function))
}

fn swept(sweeps: &str) -> String {
    let inside =
        r#"<Argument>é-A-B</Argument><Argument>x</Argument><Environment name="N">n</Environment>"#;
    document(&posix(inside), "", sweeps)
}

fn arguments(sweeps: &str) -> Vec<String> {
    let (jobs, warnings) = specs(&swept(sweeps));
    assert_eq!(warnings, [""; 0]);
    jobs.iter().map(|job| job.command[1..].join(" ")).collect()
}

fn resources(inside: &str) -> String {
    format!("<Resources>{inside}</Resources>")
}

const TWO: &str = "<Values><Value>long</Value><Value/></Values>";

fn full() -> String {
    let program = posix(
        r#"<Argument> a &amp; é </Argument><Argument/><Argument filesystemName="DATA">in</Argument>
        <Input/><Output>
            out{1}.${JOB_ID}
        </Output><Environment name="K">v</Environment><WallTimeLimit>90</WallTimeLimit>
        <OpenDescriptorsLimit>64</OpenDescriptorsLimit>"#,
    );
    let rest = r#"<JobIdentification><JobName>n</JobName><JobAnnotation>t</JobAnnotation><JobProject>p</JobProject></JobIdentification>
    <Resources>
      <CandidateHosts><HostName>a"b</HostName><HostName>*.x</HostName></CandidateHosts>
      <FileSystem name="DATA"><MountPoint>/data/</MountPoint></FileSystem>
      <OperatingSystem><OperatingSystemType><OperatingSystemName>LINUX</OperatingSystemName></OperatingSystemType></OperatingSystem>
      <CPUArchitecture><CPUArchitectureName>x86_64</CPUArchitectureName></CPUArchitecture>
      <IndividualPhysicalMemory><Exact>2.147483648E9</Exact></IndividualPhysicalMemory>
      <TotalCPUCount><LowerBoundedRange exclusiveBound="true">7.0</LowerBoundedRange></TotalCPUCount>
      <TotalResourceCount><UpperBoundedRange>2</UpperBoundedRange></TotalResourceCount>
    </Resources>
    <DataStaging><FileName>run</FileName><CreationFlag>dontOverwrite</CreationFlag>
      <Source><URI>https://h/v2</URI></Source><Target><URI>my%20copy</URI></Target></DataStaging>"#;
    document(&program, rest, "")
}

#[test]
fn a_posix_job_reads_however_it_is_saved() {
    let (jobs, warnings) = specs(&full());
    let require = r#"(member(Name, {"a\"b"}) || member(Host, {"a\"b"}) || regexp("^.*\\.x$", Host, "i")) && OpSys == "LINUX" && Arch == "x86_64""#;
    assert_jobs(
        &jobs,
        json!([{
            "name": "n", "tags": ["t"], "account": "p", "command": ["./run", " a & é ", "", "/data/in"],
            "stdout": "out{{1}.{job}", "env": {"K": "v"}, "time_limit_s": 90, "ulimits": {"nofile": 64},
            "require": require, "memory_bytes": 2_i64 << 30, "cpus": 4, "nodes": 2, "once": true,
            "stage_in": [{"from": "https://h/v2", "to": "run", "if_exists": "keep"}],
            "stage_out": [{"from": "run", "to": "my copy", "if_exists": "keep"}],
        }]),
    );
    assert_eq!(warnings, [""; 0]);
    require.parse::<xjob_expr::classad::Expression>().unwrap().check().unwrap();
    let other_case =
        full().replace("Argument", "ARGUMENT").replace("JobDe", "jobde").replace("name=", "Name=");
    resaved(&full()).iter().chain([&other_case]).for_each(|text| assert_eq!(specs(text).0, jobs));
}

#[test]
fn whatever_is_not_honoured_gets_a_warning() {
    let rest = r#"<Resources>stray<ExclusiveExecution>true</ExclusiveExecution>
<TotalCPUCount unit="x"><Exact>2</Exact><Exact>4</Exact></TotalCPUCount>
<IndividualPhysicalMemory><LowerBoundedRange>1e9</LowerBoundedRange></IndividualPhysicalMemory>
<v:TotalResourceCount xmlns:v="urn:vendor"><v:Secret>ftp://u:hunter2@h</v:Secret></v:TotalResourceCount></Resources>
<u:DataStaging><FileName>f</FileName><Source><URI>ftp://u:hunter2@h/f</URI></Source></u:DataStaging>"#;
    let (jobs, warnings) = specs(&document(&posix("\n<UserName>root</UserName>"), rest, ""));
    assert_jobs(
        &jobs,
        json!([{"command": ["run"], "cpus": 2, "require": "Memory >= 954", "stage_in": [{"from": "ftp://u:hunter2@h/f"}]}]),
    );
    assert_eq!(
        warnings,
        [
            "line 4, column 1: `UserName` is ignored",
            "line 6, column 1: the text in `Resources` is ignored",
            "line 6, column 17: `ExclusiveExecution` is ignored",
            "line 7, column 16: the attribute `unit` is ignored",
            "line 7, column 41: `Exact` is ignored",
            "line 9, column 1: `TotalResourceCount` is ignored",
            "line 10, column 1: `DataStaging` has no `CreationFlag`, so it overwrites",
            "line 10, column 2: the prefix `u` is not declared; it is read as JSDL's",
        ]
    );
}

#[test]
fn open_ranges_are_alternatives() {
    let cpus = |lower: u32, upper: u32| {
        let lower = format!("<LowerBoundedRange>{lower}</LowerBoundedRange>");
        let upper = format!("<UpperBoundedRange>{upper}</UpperBoundedRange>");
        let count = format!("<IndividualCPUCount>{upper}{lower}</IndividualCPUCount>");
        let (jobs, warnings) = specs(&document(&posix(""), &resources(&count), ""));
        (jobs[0].cpus, warnings.join("\n"))
    };
    let said = |text| format!("line 5, column 12: {text}");
    let overlapping = "in JSDL two open ranges admit any value; they are read as one `Range`";
    assert_eq!(cpus(2, 8), (Some(2), said(overlapping)));
    let apart = "of these two open ranges, only `UpperBoundedRange` is taken";
    assert_eq!(cpus(8, 3), (Some(3), said(apart)));
}

#[test]
fn spmd_counts_become_ranks_and_nodes() {
    let exact = |name, count| format!("<{name}><Exact>{count}</Exact></{name}>");
    for (counts, wants, expected, warned) in [
        (
            "<NumberOfProcesses>8</NumberOfProcesses><ProcessesPerHost>4</ProcessesPerHost>",
            exact("IndividualCPUCount", 8),
            (8, Some(2), Some(2)),
            0,
        ),
        (
            r#"<NumberOfProcesses actualtotalcpucount="true"/>"#,
            exact("TotalCPUCount", 6),
            (6, None, Some(1)),
            0,
        ),
        (
            "<ProcessesPerHost>2</ProcessesPerHost><ThreadsPerProcess>3</ThreadsPerProcess>",
            exact("TotalResourceCount", 4),
            (8, Some(4), Some(3)),
            0,
        ),
        (
            "<NumberOfProcesses>5</NumberOfProcesses><ProcessesPerHost>4</ProcessesPerHost>",
            String::new(),
            (5, None, None),
            1,
        ),
    ] {
        let variation =
            "<SPMDVariation>http://www.ogf.org/jsdl/2007/02/jsdl-spmd/MPICH2</SPMDVariation>";
        let program = format!(
            "<SPMDApplication><Executable>a</Executable>{counts}{variation}</SPMDApplication>"
        );
        let (jobs, warnings) = specs(&document(&program, &resources(&wants), ""));
        let Spec { ranks, nodes, cpus, mpi, .. } = jobs[0];
        assert_eq!(((ranks.unwrap(), nodes, cpus), warnings.len()), (expected, warned), "{counts}");
        assert_eq!(mpi, Some(xjob_schemas::Mpi::Mpich));
    }
}

#[test]
fn loops_include_their_end_and_skip_their_exceptions() {
    for (function, values) in [
        (
            r#"<LoopInteger start="1" end="6"><Exception>1</Exception><Exception>4</Exception><Exception>3</Exception></LoopInteger>"#,
            "2 5 6",
        ),
        (
            r#"<LoopInteger start="2" end="-3" step="-2"><Exception>1</Exception></LoopInteger>"#,
            "2 0 -2",
        ),
        (
            r#"<LoopDouble start="-0.1" end="0.3" step="1e-1"><Exception>0.2</Exception></LoopDouble>"#,
            "-0.1 0.0 0.1 0.3",
        ),
    ] {
        assert_eq!(
            arguments(&sweep("//p:Argument[last()]", function, "")).join(" ").replace("é-A-B ", ""),
            values
        );
    }
}

fn nested() -> String {
    let second =
        sweep("substring(//p:Argument[1], 5, 1)", r#"<LoopInteger start="1" end="2"/>"#, "");
    let together =
        assignment("//p:Argument[2]/text()", "<Values><Value>y</Value><Value>z</Value></Values>");
    sweep("substring(//p:Argument[1], 3, 1)", TWO, &(together + &second))
        + &sweep("/*/*/*/p:*/p:Argument[2]", TWO, "")
}

#[test]
fn nested_sweeps_multiply_and_siblings_add() {
    assert_eq!(
        arguments(&nested()),
        ["é-long-1 y", "é-long-2 y", "é--1 z", "é--2 z", "é-A-B long", "é-A-B "]
    );
    let names = sweep("//p:Environment[@name='N']/@name", "<Values><Value>M</Value></Values>", "");
    assert_eq!(json!(specs(&swept(&names)).0[0].env), json!({"M": "n"}));
}

#[test]
fn any_job_of_a_large_sweep_is_made_by_itself() {
    let inner = sweep("//p:Argument[2]", r#"<LoopInteger start="1" end="100"/>"#, "");
    let text = swept(&sweep("//p:Argument[1]", r#"<LoopInteger start="1" end="1000"/>"#, &inner));
    let document = open("job", text.as_bytes()).unwrap().unwrap();
    assert_eq!(
        (document.count, (document.job)(76_542).unwrap().command.join(" ")),
        (100_000, "run 766 43".into())
    );
}

fn file_sweep(uri: &str) -> String {
    let one = |token| {
        let file = "<TemplateFile><FileName>in</FileName></TemplateFile>";
        format!(
            "<Sweep><Assignment><FileSweep>{file}{token}</FileSweep><Values><Value>T10</Value></Values></Assignment></Sweep>"
        )
    };
    let sweeps = one(r#"<FileToken value="T1"/><FileToken value="T10"/>"#)
        + &one(r#"<FileToken value="V" assignDefault="0"/>"#);
    let staging = format!(
        "<DataStaging><FileName>in</FileName><Source><URI>{uri}</URI></Source></DataStaging>"
    );
    document(&posix(""), &staging, &sweeps)
}

#[test]
fn a_file_sweep_makes_a_file_for_each_job() {
    let job = |text| json!({"command": ["run"], "files": {"in": text}});
    assert_jobs(
        &specs(&file_sweep("model.in")).0,
        json!([job("t=T10 u=T10 v=0\n"), job("t=T1 u=T10 v=T10\n")]),
    );
    assert_refused(
        "job",
        file_sweep("ftp://u:hunter2@h/in?key=hunter2"),
        "submitter's, not `ftp://h/in`",
    );
    assert_refused("job", file_sweep("gone"), "`gone` cannot be read: no such file");
}

#[test]
fn mistakes_and_excesses_are_named_with_their_place() {
    let looping =
        |range: &str| swept(&sweep("//p:Argument[1]", &format!("<LoopInteger {range}/>"), ""));
    let matching = |path| swept(&sweep(path, TWO, ""));
    let with = |rest: &str| document(&posix(""), rest, "");
    let thousand = |path, inner: &str| sweep(path, r#"<LoopInteger start="1" end="1000"/>"#, inner);
    for (text, cause) in [
        (with("  <a></b>"), "line 5, column 6: not XML: expected 'a' tag, not 'b'"),
        (with("<a>x & y</a>"), "line 5, column 6: not XML: write & as &amp;"),
        (full()[..300].into(), "the file ends before its elements are closed"),
        ("<html/>".into(), "its root is `html`, not `JobDefinition`"),
        (document("", "", ""), "`Application` has no `Executable` or `ApplicationName`"),
        (
            document(&posix("\n<WallTimeLimit>1h</WallTimeLimit>"), "", ""),
            "line 4, column 1: `WallTimeLimit` takes a number from 0 up, not `1h`",
        ),
        (
            with(&resources("<TotalCPUCount><Exact>0</Exact></TotalCPUCount>")),
            "a whole number from 1",
        ),
        (matching("//p:Argument"), "`Match` matches 2 nodes"),
        (matching("//p:Argument[3]"), "`Match` matches nothing"),
        (matching("//q:Argument[1]"), "the prefix `q`, which no `NamespaceBinding` gives"),
        (matching("//p:POSIXApplication"), "only a text can be swept"),
        (matching("substring(//p:Argument[2], 2, 1)"), "starts outside its text"),
        (matching("count(//p:Argument)"), "`Match` takes a path such as"),
        (
            swept(&sweep("//p:Argument[1]", TWO, &sweep("//p:Argument[1]", TWO, ""))),
            "two values at once",
        ),
        (
            swept(&thousand("//p:Argument[1]", &assignment("//p:Argument[2]", TWO))),
            "has 2 values, but the first of its `Sweep` has 1000",
        ),
        (looping(r#"start="1" end="5" step="0""#), "a step of 0"),
        (looping(r#"start="5" end="1""#), "gives no value"),
        (looping(r#"start="1" end="999999999999999999""#), "more than 100,000 values"),
        (
            swept(&thousand("//p:Argument[1]", &thousand("//p:Argument[2]", ""))),
            "at most 100,000 jobs",
        ),
        (
            swept(&thousand("//p:Argument[1]", ""))
                .replace(">x<", &format!(">{}<", "x".repeat(1 << 19))),
            "more than 256 MiB",
        ),
        (swept(&sweep("//p:Argument[1]", TWO, "").repeat(101)), "limit of 100 parameters"),
        (
            "<!-- a -->\n<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>".into(),
            "line 2, column 1: a DTD is not allowed",
        ),
        (with(&"<a>".repeat(100_000)), "nested more than 32 deep"),
        (with(&format!("<a {}/>", "b='' ".repeat(60_000))), "more than 128 attributes"),
        (with(&"<a/>".repeat(20_000)), "more than 20,000 elements"),
    ] {
        assert_refused("job", text, cause);
    }
}

#[test]
fn damaged_files_are_read_or_refused() {
    let texts = [full(), swept(&nested()), file_sweep("model.in")];
    seeds(2000).for_each(|mut rng| survives_damage("job.jsdl", &texts[rng.usize(..3)], &mut rng));
}

#[test]
fn only_what_jsdl_cannot_say_goes_in_the_extension() {
    let plain = "command = 'a b'\nname = 'n'\nmem = '1G'\ncpus = 2\ntime = 60\nenv.A = 1\nstage-in = 'in put'\n";
    let written = |toml: &str| write(&specs(toml).0, Language::Jsdl).unwrap();
    for more in ["", "mpi = 'openmpi'\nranks = 8\nnodes = 2", "[[job]]\n[[job]]\nname = 'other'"] {
        let (text, warnings) = written(&format!("{plain}{more}"));
        assert!(warnings.is_empty() && !text.contains("xjob"), "{text}");
    }
    let warning = "these are written in an extension that only xjob reads: gpus, retries";
    assert_eq!(written(&format!("{plain}retries = 2\ngpus = 1")).1, [warning]);
}

/// One job, or several that are alike, or several that are not.
fn any_specs(rng: &mut fastrand::Rng) -> Vec<Spec> {
    let first = any_spec(rng);
    match rng.u32(..5) {
        0 => vec![first, any_spec(rng)],
        1 => vec![Spec { name: any_spec(rng).name, ..first.clone() }, first],
        _ => vec![first],
    }
}

#[test]
fn any_specs_are_written_and_read_back_exactly() {
    for jobs in seeds(400).map(|mut rng| any_specs(&mut rng)) {
        let (text, _) = write(&jobs, Language::Jsdl).unwrap();
        assert_eq!(specs(&text).0, jobs, "{text}");
    }
}

#[test]
fn what_is_written_is_valid_by_the_official_schemas() {
    let schemas = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus/xsd");
    if !schemas.is_dir() || Command::new("xmllint").arg("--version").output().is_err() {
        return eprintln!("skipped: it needs xmllint, and the schemas in {}", schemas.display());
    }
    let folder = tempfile::tempdir().unwrap();
    let imports = [
        ("ggf.org/jsdl/2005/11/jsdl", "jsdl"),
        ("ggf.org/jsdl/2005/11/jsdl-posix", "jsdl-posix"),
        ("ogf.org/jsdl/2007/02/jsdl-spmd", "jsdl-spmd"),
        ("ogf.org/jsdl/2009/03/sweep", "sweep"),
        ("ogf.org/jsdl/2009/03/sweep/functions", "sweep-functions"),
    ];
    let imports = imports.map(|(uri, file)| {
        std::fs::copy(
            schemas.join(format!("{file}.xsd")),
            folder.path().join(format!("{file}.xsd")),
        )
        .unwrap();
        format!(r#"<import namespace="http://schemas.{uri}" schemaLocation="{file}.xsd"/>"#)
    });
    let all = format!(
        r#"<schema xmlns="http://www.w3.org/2001/XMLSchema">{}</schema>"#,
        imports.concat()
    );
    let validate = |texts: Vec<String>| {
        let names: Vec<_> = (0..texts.len()).map(|number| format!("{number}.xml")).collect();
        names
            .iter()
            .zip(texts)
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let mut xmllint = Command::new("xmllint");
        xmllint
            .args(["--noout", "--nonet", "--schema", "all.xsd"])
            .args(names)
            .current_dir(folder.path());
        let output = xmllint.output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    std::fs::write(folder.path().join("all.xsd"), all).unwrap();
    let written = seeds(200).map(|mut rng| write(&any_specs(&mut rng), Language::Jsdl).unwrap().0);
    let (is_valid, report) = validate(written.collect());
    assert!(
        is_valid,
        "{}",
        Vec::from_iter(report.lines().filter(|line| !line.ends_with("validates"))).join("\n")
    );
    assert!(
        !validate(vec![document(&posix("<Executable/>"), "", "")]).0,
        "extensions are checked too"
    );
}
