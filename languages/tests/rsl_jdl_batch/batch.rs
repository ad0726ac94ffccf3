use serde_json::{Value, json};
use xjob_languages::Spec;

use crate::assert_warnings;
use crate::samples::*;

/// Only the fields that are given are compared.
#[track_caller]
fn check(directives: &str, fields: Value, warnings: &[&str]) {
    let text = format!("#!/bin/sh\n{directives}\ncd $PBS_O_WORKDIR\n");
    let without_script = |text: &str| Spec { script: None, ..specs(text).0.remove(0) };
    let job = without_script(&text);
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&json!(job)[name], value, "{name} of {directives}");
    }
    assert_warnings(&specs(&text).1, warnings);
    for text in resaved(&text).into_iter().chain([text.replace('\n', " \n\n")]) {
        assert_eq!(without_script(&text), job, "{text:?}");
    }
    seeds(40).for_each(|mut rng| survives_damage("job", &text, &mut rng));
}

#[test]
fn a_slurm_script_becomes_a_whole_spec() {
    let text = "#!/usr/bin/env -S bash -l \n# prose\n#SBATCH -J 'año #1' --part short # why\n\
        ##SBATCH -N 9\n#SBATCH -A lab -t1-2 --mem=4g -Hc2 -D runs\n\
        #SBATCH --export=ALL,A=b=c --qos high --signal=B:usr1@90\n\
        #SBATCH -d afterok:a:b,afternotok:c,afterany:d -i in -e %x-%u.%%\n\
        srun ./go\n#SBATCH -n 4\n";
    let (jobs, warnings) = specs(text);
    let expected = json!([{
        "command": ["/usr/bin/env", "-S bash -l", "{script}"], "script": text, "dialect": "slurm",
        "name": "año #1", "queue": "short", "account": "lab", "time_limit_s": 93600, "cpus": 2,
        "memory_bytes": 4_i64 << 30, "hold": true, "directory": "runs", "env": {"A": "b=c"},
        "batch_flags": ["--qos=high"], "rules": ["time_left <= 90s => signal USR1"],
        "after": ["a", "b"], "after_failure": ["c"], "after_any": ["d"],
        "stdin": "in", "stdout": "slurm-{job}.out", "stderr": "{name}-{user}.%",
    }]);
    assert_jobs(&jobs, expected);
    assert!(jobs[0].rules.as_ref().unwrap()[0].parse::<xjob_expr::Rule>().is_ok());
    let parts = [
        "line 6, column 28: --qos is honoured only on a Slurm cluster",
        "line 8, column 1: the script calls srun",
        "line 9, column 1: this directive is ignored, as it comes after the first command",
    ];
    assert_warnings(&warnings, &parts);
}

#[test]
fn the_two_systems_have_their_own_units_of_time() {
    for (time, seconds) in
        [("5", 300), ("2:01", 180), ("1:2:0", 3720), ("0-02:00", 7200), ("1-0:0:1", 86_460)]
    {
        check(&format!("#SBATCH --time {time}"), json!({"time_limit_s": f64::from(seconds)}), &[]);
    }
    check("#SBATCH -t 5 -t UNLIMITED", json!({"time_limit_s": null}), &[]);
    for (time, seconds) in [("90", 90.0), ("2:01", 121.0), ("18:00:00", 64_800.0)] {
        check(&format!("#PBS -l walltime={time}"), json!({"time_limit_s": seconds}), &[]);
    }
}

#[test]
fn an_allocation_is_shared_out_among_units() {
    let gib = |n: i64| n << 30;
    let merged = "allocated as one unit";
    let cases: [(_, _, &[&str]); 12] = [
        ("#SBATCH -N1 -n1 --mem 512", json!([null, null, null, 512 << 20, null]), &[]),
        ("#SBATCH -N4 --gres=gpu:2", json!([4, null, null, null, 2]), &[]),
        (
            "#SBATCH -N2 --ntasks-per-node=4 -c3 --mem=8G --gpus-per-task=1",
            json!([2, 8, 3, gib(2), 1]),
            &[],
        ),
        ("#SBATCH -n6 -c2 --mem-per-cpu=1G", json!([null, 6, 2, gib(2), null]), &[]),
        (
            "#SBATCH -n2 -N4 -G4 --cpus-per-gpu=3 --mem-per-gpu=1G",
            json!([2, null, 6, gib(2), 2]),
            &[],
        ),
        ("#SBATCH -n4 --gres=gpu --mem=8G", json!([null, null, 4, gib(8), 1]), &[merged]),
        ("#SBATCH -N16 --ntasks-per-node=128", json!([16, null, 128, null, null]), &[merged]),
        ("#PBS -l nodes=2:ppn=4:gpus=4,mem=16gb", json!([2, 8, null, gib(2), 1]), &[]),
        ("#PBS -l select=2:ncpus=16:mpiprocs=4:mem=8GB", json!([2, 8, 4, gib(2), null]), &[]),
        ("#PBS -l select=3:ncpus=2:mem=1gb", json!([null, 3, 2, gib(1), null]), &[]),
        ("#PBS -l select=3:ncpus=2 -l place=scatter", json!([3, null, 2, null, null]), &[]),
        ("#PBS -l ncpus=7,mem=128mw,wd", json!([null, null, 7, gib(1), null]), &[]),
    ];
    for (line, values, warnings) in cases {
        let names = ["nodes", "ranks", "cpus", "memory_bytes", "gpus"].into_iter();
        let once = ("once", json!((values[0].is_u64() || values[1].is_u64()).then_some(true)));
        check(
            line,
            names.zip(values.as_array().unwrap().clone()).chain([once]).collect(),
            warnings,
        );
    }
    let fields = json!({
        "env": {"SLURM_CPUS_PER_TASK": "2", "SLURM_NPROCS": "5", "SLURM_NTASKS": "5"}, "cpus": 6,
        "batch_flags": ["--ntasks=5", "--ntasks-per-node=3", "--cpus-per-task=2"],
    });
    check("#SBATCH -N2 -n5 -c2", fields, &[merged]);
    let fields = json!({"gpus": 2, "batch_flags": ["--gpus-per-task=a100:2"]});
    check("#SBATCH --gres=gpu:a100:2", fields, &["names a model"]);
}

#[test]
fn tasks_that_share_gpus_still_do_on_slurm() {
    let flags = |shared| json!({"ranks": 4, "batch_flags": ["--gpus-per-task=0", shared]});
    check("#SBATCH --ntasks-per-node=4 --gres=gpu:4", flags("--gpus-per-node=4"), &[]);
    check("#SBATCH -n4 -G4", flags("--gpus=4"), &[]);
    check("#SBATCH -n4 --gpus-per-task=1", json!({"batch_flags": null}), &[]);
    check("#SBATCH -n4 --ntasks-per-gpu=2", json!({"cpus": 4, "gpus": 2}), &["as one unit"]);
    check("#SBATCH -n2 -G2 --ntasks-per-gpu=4", json!({"ranks": 2}), &["is ignored"]);
    check("#SBATCH -G2 --ntasks-per-gpu=2", json!({"cpus": 4, "gpus": 2}), &["as one unit"]);
}

#[test]
fn the_options_of_later_slurms_are_known() {
    check("#SBATCH --extra=a=1", json!({"batch_flags": ["--extra=a=1"]}), &["only on a Slurm"]);
    check("#SBATCH --cluster=b", json!({"batch_flags": null}), &["is not honoured"]);
    check("#SBATCH --requeue=expedite", json!({"retries": 1}), &["one retry"]);
    for sizes in ["3-15:4", "9,3,5"] {
        check(&format!("#SBATCH -N {sizes}"), json!({"nodes": 3}), &["the least"]);
    }
}

#[test]
fn arrays_name_their_outputs_as_their_system_does() {
    let fields = json!({"array": "0,6-15:4", "concurrency": 2, "stderr": "slurm-{job}_{task}.out"});
    check("#SBATCH --array=0,6-15:4%2", fields, &[]);
    check("#SBATCH -o {a}%A.%3a -a 1-3", json!({"stdout": "{{a}{job}.{task}"}), &["no padding"]);
    check(
        "#SBATCH -a 1-3 -N1 -n4",
        json!({"cpus": 4, "nodes": null, "ranks": null}),
        &["one unit"],
    );
    let fields = json!({"array": "1-9:2", "stdout": "{name}.o{job}.{task}", "stderr": "e.{task}"});
    check("#PBS -J 1-9:2 -e e.^array_index^", fields, &[]);
    let both = "logs/{name}.o{job}-{task}";
    check(
        "#PBS -t 1-9%3 -j oe -o logs/",
        json!({"stdout": both, "stderr": both, "concurrency": 3}),
        &[],
    );
}

#[test]
fn pbs_options_are_taken_or_passed_on() {
    let lines = "#PBS -N n#1 -q q -A a -h -V -r n -p 5 -W depend=afterok:7.srv\n  #PBS -v \"A='x,y',B=2,C\"\n\
        #PBS -o ${PBS_JOBNAME}.$PBS_JOBID -m be -l jobfs=1GB -l Walltime=60";
    let fields = json!({
        "dialect": "pbs", "name": "n#1", "queue": "q", "account": "a", "hold": true, "retries": 0,
        "priority": 5, "after": ["7.srv"], "env": {"A": "x,y", "B": "2"}, "time_limit_s": 60.0,
        "stdout": "{name}.{job}", "stderr": "{name}.e{job}", "batch_flags": ["-mbe", "-ljobfs=1GB"],
    });
    check(lines, fields, &["-m is honoured only on a PBS cluster", "`jobfs` is honoured only"]);
    let (jobs, warnings) = specs("#PBS -S /bin/zsh\ndate\n");
    assert_eq!(jobs[0].command, ["/bin/zsh", "{script}"]);
    assert_warnings(&warnings, &["not in the home folder"]);
    let fields = json!({"dialect": "slurm", "name": "b", "queue": "q", "batch_flags": null});
    check("#PBS -N a -q q -m be\n#SBATCH -J b", fields, &["-m is ignored"]);
}

#[test]
fn a_pbs_directive_goes_on_after_a_backslash() {
    let text = "#PBS -l walltime=60,\\ \nmem=1gb \\\n  -N a\n#PBS -q b \\\n\ncd $PBS_O_WORKDIR\n# c \\\nls\n";
    let script = "#PBS -l walltime=60,mem=1gb   -N a\n#PBS -q b \ncd $PBS_O_WORKDIR\n# c \\\nls\n";
    for text in [text.into(), text.replace('\n', "\r\n")] {
        let (jobs, warnings) = specs(&text);
        assert_eq!(jobs, specs(script).0);
        let job = &jobs[0];
        assert_eq!((job.time_limit_s, job.memory_bytes), (Some(60.0), Some(1 << 30)));
        let texts = [&job.name, &job.queue, &job.script].map(Option::as_deref);
        assert_eq!(texts, [Some("a"), Some("b"), Some(script)]);
        assert_warnings(&warnings, &[]);
    }
    seeds(200).for_each(|mut rng| survives_damage("job", text, &mut rng));
    assert_refused("job", "#PBS -N a \\\n -p x\n", "line 2, column 2: -p needs");
    assert_refused("job", "#PBS -N a \\\n#PBS -q b\n", "line 1, column 11: expected an option");
    let for_slurm = "#SBATCH -J a\n#PBS -q b\\\nls\n";
    assert_eq!(specs(for_slurm).0[0].script.as_deref(), Some(for_slurm));
}

#[test]
fn the_first_chunk_gives_the_number_of_threads() {
    let threads = |count: &str| json!({"env": {"OMP_NUM_THREADS": count}});
    check("#PBS -l select=2:ncpus=8", threads("8"), &[]);
    check("#PBS -l select=2:ompthreads=2:ncpus=8", threads("2"), &[]);
    let line = "#PBS -l select=ncpus=2+3:ncpus=8:ompthreads=4";
    check(line, threads("2"), &["several kinds", "only on a PBS cluster"]);
    check("#PBS -l nodes=2:ppn=8", json!({"env": null}), &[]);
}

#[test]
fn a_limit_on_subjobs_holds_in_either_order() {
    for options in ["-J 1-9 -W max_run_subjobs=2", "-W max_run_subjobs=2 -J 1-9", "-J 1-9%2"] {
        check(&format!("#PBS {options}"), json!({"array": "1-9", "concurrency": 2}), &[]);
    }
}

#[test]
fn a_variable_keeps_the_commas_that_are_quoted() {
    for line in [
        "#PBS -v L=\"a,b\",M=c",
        "#PBS -vM=c,L='a,b'",
        "#PBS -v L=a\\,b,M=c",
        "#SBATCH --export=ALL,L=\"a,b\",M=c",
        "#SBATCH --export=\"ALL,L='a,b',M=c\"",
    ] {
        check(line, json!({"env": {"L": "a,b", "M": "c"}}), &[]);
    }
}

#[test]
fn other_systems_directives_get_a_warning() {
    for (lines, warning) in [
        ("#$ -t 1-3\n#$ -cwd", "line 2, column 1: Grid Engine's #$ lines are not read"),
        (" #BSUB -n 4", "line 2, column 2: LSF's #BSUB lines are not read"),
        ("# @ class = short\n#@queue", "line 2, column 1: LoadLeveler's # @ lines are not read"),
    ] {
        check(
            lines,
            json!({"dialect": null, "stdout": null, "command": ["/bin/sh", "{script}"]}),
            &[warning],
        );
        check(&format!("{lines}\n#SBATCH -J a"), json!({"name": "a"}), &["--batch-flag"]);
    }
    assert!(open("job", b"#!/bin/sh\n# @param x = 1\n#$HOME\n#$ ls -l\n").unwrap().is_none());
}

#[test]
fn slips_get_a_warning() {
    let lines = "#SBATCH --Job-Name=a --tme=5 --site-plugin x --wrap=ls\n #SBATCH -n2\n#sbatch -p q\n#sbatch -H job.sh";
    let fields = json!({"name": "a", "queue": "q", "hold": null, "ranks": null, "batch_flags": ["--site-plugin=x"]});
    let parts = ["did you mean --t", "`--site-plugin`", "--wrap is not", "column 1", "capitals"];
    check(lines, fields, &parts);
    check("#PBS -l waltime=5", json!({}), &["did you mean walltime?", "only on a PBS cluster"]);
    assert!(open("job", b"#!/bin/sh\n# sbatch -N2\n##SBATCH -N2\n#PBS_X=1\n").unwrap().is_none());
}

#[test]
fn errors_name_the_cause_and_the_place() {
    for (line, cause) in [
        ("#SBATCH -J é --time=soon", "line 2, column 14: --time needs minutes"),
        ("#SBATCH -J a b", "column 14: expected an option, not `b`"),
        ("#SBATCH -J \"a", "column 12: a quotation is not closed"),
        ("#SBATCH –N 2", "typographic dash"),
        ("#SBATCH --time = 5", "no blank before its ="),
        ("#SBATCH --ti=5", "could be --time or --time-min"),
        ("#SBATCH -n $N", "variables are not expanded"),
        ("#SBATCH -J", "--job-name needs a value"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "exclude each other"),
        ("#SBATCH -a 0-1000000", "at most 1,000,000 tasks"),
        ("#SBATCH --gres=gpu:a:1,gpu:b:2", "GPUs of one model"),
        ("#SBATCH --gpus-per-node=a:3,b:1", "GPUs of one model"),
        ("#SBATCH --ntasks-per-gpu=2", "needs --ntasks, --gpus"),
        ("#SBATCH -N 1,3-2", "a number of nodes"),
        ("#SBATCH -a 9-1", "numbers such as"),
        ("#SBATCH -a 1-2 -N2", "only one node"),
        ("#SBATCH -N 1001", "at most 1,000 nodes"),
        ("#SBATCH hetjob", "heterogeneous"),
        (
            &"#SBATCH -HO\n".repeat(501),
            "line 502, column 9: a script can have at most 1,000 options",
        ),
        ("#SBATCH ftp://u:secret@h/x", "not `ftp://h/x`"),
        ("#PBS -l mem=4000", "a bare number is bytes"),
        ("#PBS -l select=0:ncpus=2", "a number from 1"),
    ] {
        assert_refused("job", format!("#!/bin/sh\n{line}\n"), cause);
    }
}

#[test]
fn options_read_alike_in_every_form() {
    for mut rng in seeds(300) {
        let mut text = String::from("#!/bin/sh\n#SBATCH");
        let values =
            [("J", "job-name"), ("p", "partition"), ("A", "account")].map(|(short, long)| {
                let value: String = (0..rng.u32(1..6))
                    .map(|_| rng.choice(['a', 'é', ' ', '#', '"', '\'', '\\', '-', '%']).unwrap())
                    .collect();
                let quote = rng.choice(["", "\"", "'"]).unwrap();
                let escaped: String = value
                    .chars()
                    .flat_map(|c| {
                        let is_special = c == '\\'
                            || quote.contains(c)
                            || (quote.is_empty() && " #\"'".contains(c));
                        is_special.then_some('\\').into_iter().chain([c])
                    })
                    .collect();
                let flag = rng
                    .choice([
                        format!("-{short}"),
                        format!("-{short}\t"),
                        format!("--{long}="),
                        format!("--{long} "),
                    ])
                    .unwrap();
                let end = rng.choice(["", " # -N2\n#SBATCH", "\n\n# prose\n#SBATCH"]).unwrap();
                text += &format!(" {flag}{quote}{escaped}{quote}{end}");
                Some(value)
            });
        let job = specs(&text).0.remove(0);
        assert_eq!([job.name, job.queue, job.account], values, "{text}");
    }
}

#[test]
fn a_layout_gives_at_least_what_was_asked_for() {
    for mut rng in seeds(300) {
        let [nodes, each, cpus, gpus] = [20, 70, 5, 5].map(|most| rng.u32(1..most));
        let tasks = rng.u32(nodes..=nodes * each);
        let text = format!("#SBATCH -N{nodes} -n{tasks} -c{cpus} --gres=gpu:{gpus} --mem=8G");
        let job = specs(&text).0.remove(0);
        let units = job.ranks.or(job.nodes).unwrap_or(1);
        assert!(
            units <= 1000 && units.is_multiple_of(nodes) && job.nodes.unwrap_or(1) == nodes,
            "{text}"
        );
        assert!(job.cpus.unwrap() * units >= tasks * cpus, "{text}");
        assert_eq!(job.gpus.unwrap() * units, gpus * nodes, "{text}");
        let spare = job.memory_bytes.unwrap() * i64::from(units / nodes) - (8 << 30);
        assert!((0..1000).contains(&spare), "{text}");
    }
}
