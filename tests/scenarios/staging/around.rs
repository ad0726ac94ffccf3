//! Redirection, prologues, scripts and their variables.

use serde_json::json;

use super::Apart;
use crate::world::{Log, World, on_every_log, processes};

on_every_log!(a_script_that_runs_once_gets_all_of_its_hosts);

fn site() -> Apart {
    Apart::new(World::new(Log::Embedded), "")
}

#[test]
fn redirected_output_is_in_its_file_and_in_the_log() {
    let site = site();
    let ran = site.file(
        r#"command = ["sh", "-c", "cat; echo b >&2; test -f /dev/stdout && echo c; exit 4"]
        prologue = ["sh", "-c", "echo a >in"]
        epilogue = ["sh", "-c", "echo $XJOB_EXIT_CODE $(cat logs/*); exit 5"]
        name = "a/b"
        scratch = true
        stdin = "in"
        stdout = "logs/{name}-{{x}.out"
        stderr = "./logs/{name}-{{x}.out""#,
    );
    assert_eq!((ran.code, ran.out.as_str()), (Some(4), "a\nb\nc\n4 a b c\n"), "{}", ran.err);
    assert_eq!(site.read("mine/logs/a_b-{x}.out"), "a\nb\nc\n");

    site.sh("xjob submit --wait --array 1-20 --stdout all -- printenv XJOB_TASK").ok();
    assert_eq!(site.sh("sort -n all").out, site.sh("seq 20").out);
    for (step, code) in [("prologue", 6), ("epilogue", 7)] {
        let ran = site.file(&format!(
            "command = ['echo', 'ran']\nscratch = true\n{step} = ['sh', '-c', 'exit {code}']"
        ));
        assert_eq!(ran.code, Some(code));
        assert_eq!(site.sh("xjob logs").err, format!("xjob: the {step} ended with {code}\n"));
        assert_eq!(ran.out, if step == "prologue" { "" } else { "ran\n" });
    }
}

#[test]
fn the_wrapper_becomes_the_command_or_passes_signals_on_once() {
    let site = site();
    site.out("echo x >x; xjob submit --wait --stage-in x -- cat x");
    assert_eq!(site.last()["totals"]["processes"], 1);
    site.out("xjob submit --wait --stage-out x --stdout said -- sh -c 'echo >x; sleep 0.3; true'");
    let job = site.last();
    let names: Vec<_> = processes(&job).iter().map(|process| process["name"].clone()).collect();
    assert_eq!(
        json!([names, job["totals"]["processes"], job["totals"]["threads"]]),
        json!([["sh", "sleep"], 2, 2])
    );
    assert_eq!(site.mine("xjob submit --wait --stage-out x -- ./none").code, Some(127));

    let script = "trap \"echo got >>signals\" USR1; trap \"cp signals $HOME; kill -SEGV \\$\\$\" USR2; echo >$HOME/up; while :; do sleep 0.05; done";
    site.out(&format!("ulimit -c 0; xjob submit --stage-out signals -- sh -c '{script}'"));
    site.sorted("up", 1);
    site.mine("xjob signal last USR1; xjob signal last USR2; xjob wait last");
    assert_eq!(site.last()["signal"], json!(libc::SIGSEGV));
    assert_eq!(site.out("xjob fetch >/dev/null; cat signals"), "got\n");
}

#[test]
fn scripts_get_the_variables_of_their_batch_system() {
    let site = site();
    let slurm = "#!/bin/sh\n#SBATCH -J fold -c 2 --mem=100M --array=3-8:2\n#SBATCH -o %x-%a.out\n\
        echo $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_NTASKS $SLURM_NNODES $SLURM_SUBMIT_DIR\n\
        echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX ${SLURM_STEP_NUM_TASKS-no}\n\
        test $SLURM_ARRAY_JOB_ID/$SLURM_JOB_ID/$SLURM_NODELIST = $XJOB_JOB/${XJOB_JOB}_$XJOB_TASK/$(hostname)\n";
    std::fs::write(site.path("slurm.sh"), slurm).unwrap();
    site.sh("SLURM_JOB_ID=9 SLURM_STEP_NUM_TASKS=4 xjob submit --wait slurm.sh").ok();
    let here = site.sh("pwd -P").out;
    assert_eq!(site.read("fold-5.out"), format!("fold 2 100 1 1 {here}5 3 3 7 no\n"));

    let pbs = "#!/bin/sh\n#PBS -N fold -l select=1:ncpus=2 -J 1-2\ncd $PBS_O_WORKDIR\n\
        echo $PBS_JOBNAME $PBS_ARRAY_INDEX $PBS_ARRAYID $NCPUS $(wc -l <$PBS_NODEFILE) $(cat in) >pbs\n";
    std::fs::write(site.path("mine/pbs.sh"), pbs).unwrap();
    site.out("echo staged >in; xjob submit --wait --stage-in in --stage-out pbs pbs.sh");
    assert_eq!(site.read("mine/pbs.2"), "fold 2 2 2 2 staged\n");
    site.until_clean();
}

fn a_script_that_runs_once_gets_all_of_its_hosts(world: World) {
    let site = Apart::new(world, "");
    let ran = site.file(
        r##"command = ["{script}"]
        script = "#!/bin/sh\necho $SLURM_NTASKS $SLURM_NNODES $SLURM_TASKS_PER_NODE; xjob rsh n1 cat in"
        dialect = "slurm"
        once = true
        ranks = 3
        files = { in = "made\n" }
        epilogue = ["echo", "after"]
        stdout = "said""##,
    );
    assert_eq!(ran.ok().out, "3 1 3\nmade\nafter\n");
    assert_eq!(site.out("grep . *"), "3 1 3\nmade\n");
}
