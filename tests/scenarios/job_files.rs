//! `xjob submit FILE` in each language, and the same over HTTP.

use serde_json::{Value, json};

use crate::lab::Lab;
use crate::site::Site;
use crate::world::*;

on_every_log!(each_language_runs_the_same_job, the_jobs_of_a_file_come_after_each_other);

const JSDL: &str = r#"<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription><Application>
<POSIXApplication xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">
<Executable>/usr/bin/printenv</Executable><Argument>WORD</Argument>
<Environment name="WORD">déjà $vu</Environment><WallTimeLimit>120</WallTimeLimit>
</POSIXApplication></Application></JobDescription></JobDefinition>
"#;

const FILES: [(&str, &str); 4] = [
    (
        "job.toml",
        "command = ['/usr/bin/printenv', 'WORD']\ntime = '2m'\n[env]\nWORD = 'déjà $vu'\n",
    ),
    ("job.jsdl", JSDL),
    (
        "job.rsl",
        "&(executable=/usr/bin/printenv)(arguments=WORD)\n(environment=(WORD 'déjà $vu'))(max_wall_time=2)\n",
    ),
    (
        "job.jdl",
        "Executable = \"/usr/bin/printenv\";\nArguments = \"WORD\";\nEnvironment = {\"WORD=déjà vu\"};\n",
    ),
];

fn write(world: &World, name: &str, text: &str) {
    std::fs::write(world.path(name), text).unwrap();
}

fn each_language_runs_the_same_job(world: World) {
    let site = Site::of_one(world, 2);
    for (name, text) in FILES {
        write(&site, name, &format!("\u{feff}\n{text}").replace('\n', "\r\n"));
        let said = site.sh(&format!("xjob submit {name} --wait >/dev/null && xjob logs last")).ok();
        assert_eq!(said.out.replace('$', ""), "déjà vu\n", "{name}");
        assert_eq!(said.out.contains('$'), text.contains('$'), "{name}");
    }
    let slurm = "#!/bin/sh\n#SBATCH -J fit --array=3-4 -c 2 -o out-%a\necho $SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK \"$1\"\n";
    write(&site, "slurm.sh", &slurm.replace('\n', "\r\n"));
    site.sh("xjob submit --wait slurm.sh 'a b'").ok();
    assert_eq!([site.read("out-3"), site.read("out-4")], ["fit 3 2 a b\n", "fit 4 2 a b\n"]);
    let pbs = "#!/bin/sh\n#PBS -N fit -l walltime=90\n#PBS -o said\ncd $PBS_O_WORKDIR; echo $PBS_JOBNAME >name; exit 3\n";
    write(&site, "pbs.sh", pbs);
    assert_eq!(site.sh("xjob submit --wait pbs.sh").code, Some(3));
    assert_eq!(
        (site.read("name"), &site.last()["request"]["time_limit_s"]),
        ("fit\n".into(), &json!(90.0))
    );
}

fn the_jobs_of_a_file_come_after_each_other(world: World) {
    let site = Site::of_one(world, 2);
    assert_eq!(site.sh("xjob submit --wait --name first -- false").code, Some(1));
    let job = |name, after| {
        format!(
            "[[job]]\nname = '{name}'\nafter = [{after}]\ncommand = ['sh', '-c', 'echo {name} >>order']\n"
        )
    };
    write(
        &site,
        "all.toml",
        &[job("third", "'second'"), job("first", ""), job("second", "'first'")].concat(),
    );
    let ids = site.sh("xjob submit --wait --name same --tag chain all.toml").ok().out;
    assert_eq!((ids.lines().count(), site.read("order")), (3, "first\nsecond\nthird\n".into()));

    write(&site, "bad.toml", &[job("fine", ""), job("late", "'nothing'")].concat());
    site.sh("xjob submit bad.toml").says(
        1,
        "bad.toml: job 2 of 2: line 7, column 9: in `after`: no job has the id or name \"nothing\"",
    );
    assert_eq!(list(&site.json("xjob ps --all --json")).len(), 4);
}

#[test]
fn flags_beat_the_file_and_it_is_written_back() {
    let world = World::new(Log::Embedded);
    let short =
        |spec: &Value| json!([spec["command"], spec["env"], spec["time_limit_s"], spec["cpus"]]);
    for (name, text) in &FILES[..3] {
        write(&world, name, text);
        let given =
            world.json(&format!("xjob submit --cpus 2 {name} --dry-run --json --env A=b -- -x"));
        let expected =
            json!([["/usr/bin/printenv", "WORD", "-x"], {"A": "b", "WORD": "déjà $vu"}, 120.0, 2]);
        assert_eq!(short(&given[0]), expected, "{name}");
        for language in ["toml", "jsdl"] {
            let again = format!(
                "xjob submit --cpus 2 --env A=b --dry-run --as {language} {name} -- -x | xjob submit --dry-run --json -"
            );
            assert_eq!(short(&world.json(&again)[0]), expected, "{name} as {language}");
        }
    }
    let piped = "printf 'command = [\"a\"]\ninterval = \"5s\"' | xjob submit - --language toml --interval 1s";
    assert_eq!(world.json(&format!("{piped} --dry-run --json"))[0]["interval_s"], 1.0);
    assert_eq!(world.json("xjob ps --all --json"), json!([]));
}

#[test]
fn a_program_is_no_job_file_and_a_bad_file_is_told_by_its_line() {
    let world = World::new(Log::Embedded);
    write(&world, "plain.sh", "#!/bin/sh -e\r\necho \"$@\"\r\n");
    write(&world, "job.sh", "#!/bin/sh\n#SBATCH --time=soon\n");
    write(&world, "notes.txt", "to do\n");
    write(&world, "typo.jdl", "Executable = \"/bin/true\";\n  RetryCuont = 3;\n");
    world
        .sh("chmod +x job.sh; xjob submit --wait /bin/true && xjob submit --wait -- ./job.sh")
        .ok();
    assert_eq!(
        world.sh("xjob submit --wait plain.sh a --b >/dev/null; xjob logs last").ok().out,
        "a --b\n"
    );
    world.sh("xjob submit ./job.sh").says(1, "./job.sh: line 2, column");
    world.sh("xjob submit ./notes.txt").says(1, "it is not TOML, JSDL");
    world.sh("xjob submit absent.jdl").says(1, "cannot read \"absent.jdl\"");
    world.sh("xjob submit --language toml /dev/zero").says(1, "4 MiB");
    world.sh("xjob submit --cluster nowhere -- true").says(1, "nowhere");
    let warned = world.sh("xjob submit --dry-run typo.jdl").ok().err;
    assert!(
        warned.contains("typo.jdl: line 2, column 3") && warned.contains("RetryCuont"),
        "{warned}"
    );
}

#[test]
fn what_submission_refuses_has_its_file_and_place() {
    let world = World::new(Log::Embedded);
    for (rest, cause) in [
        ("mem=4000", "line 2, column 5: in `mem`, where a bare number is bytes: memory must"),
        ("launcher='a'\ncpus=0\nmpi='plain'", "line 3, column 6: in `cpus`: cpus must"),
        ("on='foo >'", "line 2, column 4: in `on`: "),
        ("name=''", "line 2, column 6: in `name`: "),
        ("while='true'\ngrace='48h'", "line 3, column 7: in `grace`: "),
        ("nodes=2\nranks=3", "line 3, column 7: in `ranks`: the ranks must divide"),
        ("[[part]]\ncpus=1\n[[part]]\ngpus=65", "line 5, column 6: in `gpus`: "),
        ("stage-in='absent'", "line 2, column 10: in `stage-in`: cannot stage in"),
    ] {
        write(&world, "job", &format!("command='cat'\n{rest}\n"));
        world.sh("xjob submit job").says(1, &format!("job: {cause}"));
    }
    write(&world, "job", "command='cat'\ncpus=0\n");
    world.sh("xjob submit --dry-run - <job").says(1, "-: line 2, column 6");
    world.sh("xjob submit --dry-run --cpus 1 --cluster far job").says(1, "job: no cluster");

    write(&world, "job.sh", "#!/bin/sh\n#$ -t 1-3\n");
    let warned = world.sh("chmod +x job.sh; xjob submit --wait ./job.sh").ok().err;
    assert!(warned.contains("./job.sh: line 2, column 1: Grid Engine's"), "{warned}");
}

#[test]
fn job_files_are_taken_over_http() {
    let lab = Lab::new("", 2);
    let ana = lab.add("ana", "");
    let post = |key: &str, body: Value| {
        let (status, answer) =
            ana.ask("POST /v1/job-files", &[("idempotency-key", key)], &body.to_string());
        (
            status,
            if status == 200 {
                serde_json::from_str(&answer).unwrap()
            } else {
                json!({"error": answer})
            },
        )
    };
    let (_, shown) = post("a", json!({"text": JSDL, "dry_run": true, "write_as": "toml"}));
    assert_eq!((&shown["ids"], &shown["specs"][0]["time_limit_s"]), (&json!([]), &json!(120.0)));
    let text = format!(
        "[[job]]\n{0}[[job]]\n{0}",
        shown["written"].as_str().unwrap().replace("[env]", "[job.env]")
    );
    let [first, again] =
        [0, 1].map(|_| post("b", json!({"text": text, "with": {"tags": ["two"]}})));
    assert_eq!((&first, list(&first.1["ids"]).len()), (&again, 2));
    assert_eq!(ana.out("xjob wait --tag two && xjob logs last"), "déjà $vu");
    assert_eq!(list(&ana.get("/v1/jobs")["jobs"]).len(), 2);

    let (status, refused) = post("c", json!({"text": "&(executable=a)\n(count=)"}));
    assert!(
        status == 400 && refused["error"].as_str().unwrap().starts_with("line 2, column"),
        "{refused}"
    );
    let (status, refused) = post("e", json!({"text": "command=\"cat\"\ncpus=0"}));
    assert!(
        status == 400 && refused["error"].as_str().unwrap().starts_with("line 2, column 6"),
        "{refused}"
    );
    let own = json!({"text": "command = ['cat', 'hostname']\nstage_in = ['/etc/hostname']"});
    assert_eq!(post("d", own).0, 400);
}
