//! The drivers of systems that cannot run here, against answers in the forms that their manuals and sources give.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use xjob_drivers::Cause::*;
use xjob_drivers::State::{self, *};
use xjob_drivers::{Driver, Failure, Output, Request, Shell, Ticket};

/// Answers by how a command begins, with an exit code, its output and its errors.
#[derive(Default)]
struct System {
    answers: Vec<(&'static str, i32, String, &'static str)>,
    asked: RefCell<Vec<String>>,
    files: RefCell<BTreeMap<String, String>>,
}

impl Shell for System {
    fn run(
        &self,
        command: &[String],
        _: &[String],
        stdin: &[u8],
        _: Duration,
    ) -> io::Result<Output> {
        let command = command.join(" ");
        self.asked.borrow_mut().push(command.clone());
        self.write("stdin", std::str::from_utf8(stdin).unwrap())?;
        let answer = self.answers.iter().find(|answer| command.starts_with(answer.0));
        let (_, code, stdout, stderr) = answer.ok_or(io::ErrorKind::TimedOut)?;
        Ok(Output { code: Some(*code), stdout: stdout.clone(), stderr: stderr.to_string() })
    }

    fn write(&self, path: &str, text: &str) -> io::Result<()> {
        self.files.borrow_mut().insert(path.into(), text.into());
        Ok(())
    }
}

impl System {
    fn says(mut self, command: &'static str, stdout: impl Into<String>) -> Self {
        self.answers.push((command, 0, stdout.into(), ""));
        self
    }
}

fn says(command: &'static str, stdout: impl Into<String>) -> System {
    System::default().says(command, stdout)
}

fn fails_after(command: &'static str, stdout: String, stderr: &'static str) -> System {
    System { answers: vec![(command, 1, stdout, stderr)], ..System::default() }
}

fn fails(command: &'static str, stderr: &'static str) -> System {
    fails_after(command, String::new(), stderr)
}

fn request(nodes: u32, flags: &[&str]) -> Request {
    Request {
        tag: "xj-a".into(),
        folder: "/home/ana/my jobs".into(),
        command: vec!["xjob".into(), "carry".into()],
        gang: true,
        nodes: Some(nodes),
        tasks: Some(4),
        cpus: 2,
        memory_bytes: Some(100 << 20),
        gpus: 1,
        time_limit: Some(Duration::from_secs(90)),
        queue: Some("short".into()),
        account: Some("physics".into()),
        flags: flags.iter().map(|flag| flag.to_string()).collect(),
        ..Request::default()
    }
}

struct Case(Driver, Ticket);

impl Case {
    /// The files must have these lines, in this order.
    #[track_caller]
    fn submit(name: &str, asked: &Request, answer: &str, id: &str, lines: &str) -> (Self, System) {
        let (driver, system) = (Driver::named(name).unwrap(), says("", answer));
        let ticket = driver.submit(&system, asked).unwrap();
        assert_eq!(ticket.id, id);
        let files = system.files.borrow().values().cloned().collect::<String>();
        let mut written = files.lines();
        for line in lines.lines() {
            assert!(written.any(|it| it == line), "no {line:?} in {files}");
        }
        for script in ["sh", "steps"] {
            let script = &system.files.borrow()[&format!("{}/batch.{script}", asked.folder)];
            assert!(Command::new("bash").args(["-nc", script]).status().unwrap().success());
        }
        (Self(driver, ticket), system)
    }

    #[track_caller]
    fn is(&self, system: System, state: impl Into<Option<State>>) {
        let all = self.0.status(&system, std::slice::from_ref(&self.1)).unwrap();
        assert_eq!(all.get(&self.1.id).map(|status| status.state), state.into());
    }

    #[track_caller]
    fn was(&self, system: System, state: State, exit_code: Option<i32>) {
        let status = self.0.history(&system, &self.1).unwrap().unwrap();
        assert_eq!((status.state, status.exit_code), (state, exit_code), "{status:?}");
    }

    #[track_caller]
    fn is_found(&self, system: System) {
        assert_eq!(self.0.find(&system, &self.1.tag, &self.1.folder), Ok(Some(self.1.clone())));
    }

    /// With what it says of a job that it does not know, when it is away, and when it refuses.
    #[track_caller]
    fn tells_apart(&self, [absent, outage, refusal]: [&'static str; 3], denied: &[&str]) {
        let (Self(driver, ticket), plain) = (self, request(1, &[]));
        self.is(fails("", absent), None);
        assert_eq!(driver.history(&fails("", absent), ticket), Ok(None));
        assert_eq!(driver.detail(&fails("", absent), ticket), Ok(None));
        assert_eq!(driver.cancel(&fails("", absent), ticket), Ok(()));
        assert_eq!(driver.detail(&says("", " all of it\n"), ticket), Ok(Some("all of it".into())));
        let (away, refused) = (Failure::Outage(outage.into()), Failure::Refused(refusal.into()));
        assert_eq!(driver.submit(&fails("", outage), &plain), Err(away.clone()));
        assert_eq!(driver.history(&fails("", outage), ticket), Err(away.clone()));
        assert_eq!(driver.find(&fails("", outage), "xj-a", "/"), Err(away));
        assert_eq!(driver.submit(&fails("", refusal), &plain), Err(refused));
        for unsure in [System::default(), says("", "?")] {
            assert!(matches!(driver.submit(&unsure, &plain), Err(Failure::Unknown(_))));
        }
        for flag in denied {
            assert!(driver.check(&request(1, &[flag])).is_err(), "{flag}");
        }
    }
}

#[test]
fn slurm_with_accounting() {
    let lines = "#SBATCH --nodes=2\n#SBATCH --mem-per-cpu=50M\n#SBATCH --gpus-per-task=1";
    let (case, _) = Case::submit("slurm", &request(2, &[]), "81;tier2\n", "81", lines);
    let purged = || fails("scontrol", "slurm_load_jobs error: Invalid job id specified");
    for (line, cause, code) in [
        ("FAILED|3:0", Exit, Some(3)),
        ("CANCELLED by 1000|0:15", Cancelled, None),
        ("OUT_OF_MEMORY|0:125", Oom, None),
        ("TIMEOUT|0:15", Timeout, None),
    ] {
        let rows = format!("81|xj-a|{line}\n81|another|COMPLETED|0:0\n");
        case.was(purged().says("sacct", rows), Ended(cause), code);
    }
    case.is_found(says("squeue", "").says("sacct", "81\n"));
    let late = "sbatch: error: Socket timed out on send/recv operation";
    let answer = case.0.submit(&fails("", late), &request(1, &[]));
    assert_eq!(answer, Err(Failure::Unknown(late.into())));
    for limit in
        ["QOSMaxSubmitJobPerUserLimit", "AssocGrpSubmitJobsLimit", "MaxSubmitJobsPerAccount"]
    {
        let answer = case.0.submit(&fails("", limit), &request(1, &[]));
        assert_eq!(answer, Err(Failure::Outage(limit.into())));
    }
}

#[test]
fn slurm_is_not_asked_for_what_its_flags_would_contradict() {
    let written = |flag| {
        let one = Request { tasks: Some(1), ..request(1, &[flag]) };
        let (_, system) = Case::submit("slurm", &one, "81\n", "81", "");
        let script = system.files.borrow()["/home/ana/my jobs/batch.sh"].clone();
        ["--mem=100M", "--mem-per-cpu=50M", "--time-min=1"].map(|line| script.contains(line))
    };
    assert_eq!(written("--qos=low"), [true, false, true]);
    assert_eq!(written("--ntasks=4"), [false, true, true]);
    assert_eq!(written("--mem-per-cpu=1G"), [false, false, true]);
    assert_eq!(written("-t1"), [true, false, false]);
}

fn qstat(state: &str, more: &str) -> String {
    format!(
        "Job Id: 6.head\n    Job_Name = other\n    job_state = Q\n\nJob Id: 61.head.example.org\n    \
         Job_Name = xj-a\n    Job_Owner = ana@login\n    job_state = {state}\n    {more}\n\n"
    )
}

#[test]
fn pbs() {
    let lines = "#PBS -l select=2:ncpus=4:mpiprocs=2:mem=200mb:ngpus=2\n#PBS -l place=scatter\n\
                 #PBS -l walltime=90\n#PBS -q short\n#PBS -A physics\n#PBS -mbe";
    let (case, _) = Case::submit("pbs", &request(2, &["-mbe"]), "61.head.org\n", "61", lines);
    let bare = Request { tag: "xj-a".into(), folder: "/a".into(), ..Request::default() };
    let (_, system) = Case::submit("pbs", &bare, "1.head", "1", "");
    let script = "#!/bin/bash\n#PBS -l select=1:ncpus=1:mpiprocs=1\n. /a/batch.steps\n";
    assert_eq!(system.files.borrow()["/a/batch.sh"], script);
    for (letter, state) in [("Q", Queued), ("H", Held), ("E", Running), ("S", Suspended)] {
        case.is(fails_after("qstat -f 61", qstat(letter, ""), "qstat: Unknown Job Id 5"), state);
    }
    let ended = |status| says("qstat -x", qstat("F", &format!("Exit_status = {status}")));
    [0, 255].into_iter().for_each(|code| case.was(ended(code), Ended(Exit), Some(code)));
    for (status, cause) in [(-29, Timeout), (-27, Oom), (271, Cancelled), (-1, Broken)] {
        case.was(ended(status), Ended(cause), None);
    }
    case.was(says("qstat -x", qstat("F", "")), Ended(Cancelled), None);
    case.is_found(says("qselect -N", "").says("qselect -x -N xj-a", "61.head\n"));
    let errors = [
        "qstat: 61.head Job has finished, use -x or -H to obtain historical job information",
        "qsub: cannot connect to server head (errno=15010)",
        "qsub: Unknown queue",
    ];
    case.tells_apart(errors, &["-Nx", "-Vo", "--", "-J1-2", "-Wblock=true"]);
}

#[test]
fn torque() {
    let lines = "#PBS -l nodes=2:ppn=4:gpus=2\n#PBS -l mem=400mb";
    let (case, _) = Case::submit("torque", &request(2, &[]), "61.head\n", "61", lines);
    case.is(says("qstat", qstat("R", "")), Running);
    for (status, cause) in [(3, Exit), (-11, Timeout), (-10, Oom), (271, Cancelled)] {
        let system = says("qstat -f", qstat("C", &format!("exit_status = {status}")));
        case.was(system, Ended(cause), (cause == Exit).then_some(status));
    }
    case.is_found(says("qselect -N xj-a", "61.head\n"));
    let outage = "qsub: cannot connect to server head (errno=111) Connection refused";
    case.tells_apart(["qstat: Unknown Job Id Error 61", outage, "Unknown queue"], &["-t", "-I"]);
}

#[test]
fn lsf() {
    let lines = "#BSUB -n 8\n#BSUB -R \"span[ptile=4]\"\n#BSUB -W 2\n#BSUB -R \"select[mem > 1]\"";
    let (asked, answer) = (request(2, &["-R", "select[mem > 1]"]), "Job <412> is submitted to");
    let (case, system) = Case::submit("lsf", &asked, answer, "412", lines);
    assert!(system.files.borrow()["stdin"].contains("#BSUB -q short\n"));
    for (line, state) in [
        ("PEND|-|-", Queued),
        ("PSUSP|-|-", Held),
        ("RUN|-|-", Running),
        ("SSUSP|-|-", Suspended),
        ("EXIT|130|TERM_MEMLIMIT: over its memory", Ended(Oom)),
        ("EXIT|-|TERM_OWNER: by its owner", Ended(Cancelled)),
    ] {
        case.is(says("bjobs", format!("412|xj-a|{line}\n")), state);
    }
    let recent = says("bhist", "No matching job found\n").says("bjobs", "412|xj-a|DONE|-|-\n");
    case.was(recent, Ended(Exit), Some(0));
    let head = "\nJob <412>, Job Name <xj-a>, User <ana>, Project <physics>\nTue May  5 10:00:00";
    for (end, cause, code) in [
        ("Done successfully. The CPU time used is 1.0 seconds;", Exit, Some(0)),
        ("Exited with exit code 3. The CPU time used is 1.0 seconds;", Exit, Some(3)),
        (
            "Exited by signal 2;\nTue May  5 10:00:00: Completed <exit>; TERM_RUNLIMIT:",
            Timeout,
            None,
        ),
    ] {
        case.was(says("bhist", format!("{head}: {end}\n")), Ended(cause), code);
    }
    case.is_found(fails("bjobs", "Job <xj-a> is not found").says("bhist", head));
    assert_eq!(case.0.rerun(&says("brequeue 412", ""), &case.1, &asked), Ok(case.1.clone()));
    let errors = ["Job <412> is not found", "LSF is down. Please wait ...", "x: No such queue."];
    case.tells_apart(errors, &["-J", "-oo", "-Is"]);
}

#[test]
fn htcondor() {
    let asked = request(1, &["priority=5", "+Project = 7"]);
    let lines = "priority=5\n+Project = 7\nqueue";
    let (case, system) = Case::submit("htcondor", &asked, "93.0 - 93.0\n", "93", lines);
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/venv/bin/python");
    let read = "import sys, htcondor2\nit = htcondor2.Submit(sys.argv[1])\n\
                keys = 'executable batch_name request_cpus request_memory MY.Project'\n\
                print(*map(it.expand, keys.split()), sep=',')";
    let mut python = Command::new(python);
    python.args(["-c", read, &system.files.borrow()["/home/ana/my jobs/batch.job"]]);
    let parsed = python.env("CONDOR_CONFIG", "/dev/null").stderr(Stdio::inherit()).output();
    let parsed = String::from_utf8(parsed.expect("tests/run installs the readers").stdout).unwrap();
    assert_eq!(parsed, "/home/ana/my jobs/batch.sh,xj-a,8,400MB,7\n");
    assert!(case.0.check(&request(2, &[])).unwrap_err().contains("one node"));

    for (line, state) in [
        ("1\tundefined", Some(Queued)),
        ("2\tundefined", Some(Running)),
        ("4\tundefined", None),
        ("5\tvia condor_hold (by user ana)", Some(Held)),
        ("5\tError from slot1@n1: Job has gone over memory limit of 400", Some(Ended(Oom))),
        ("5\tThe job exceeded allowed execute duration of 00:01:30", Some(Ended(Timeout))),
        ("5\tError from slot1@n1: Failed to execute", Some(Ended(Broken))),
    ] {
        case.is(says("condor_q 93", format!("93\txj-a\t{line}\n")), state);
    }
    let past = |fields| says("condor_history", format!("93\txj-a\t{fields}\n"));
    case.was(past("4\t3\tundefined\tundefined"), Ended(Exit), Some(3));
    case.was(past("3\tundefined\tundefined\tvia condor_rm (by user ana)"), Ended(Cancelled), None);
    let by_name = "condor_history -constraint JobBatchName == \"xj-a\"";
    case.is_found(says("condor_q", "").says(by_name, "93\n"));
    let errors = [
        "Couldn't find/remove all jobs in cluster 93",
        "ERROR: Can't find address of local schedd",
        "ERROR: Parse error in expression",
    ];
    case.tells_apart(errors, &["queue", "Executable=x", "+Cmd = 1", "a=$(b)", "a=b\\"]);
}

#[test]
fn loadleveler() {
    let lines = "# @ job_type = parallel\n# @ node = 2\n# @ total_tasks = 4\n\
                 # @ resources = ConsumableCpus(2) ConsumableMemory(100 mb)\n# @ node_usage=shared";
    let (asked, id) = (request(2, &["node_usage=shared"]), "head.example.org.57");
    let answer = format!("llsubmit: The job \"{id}\" has been submitted.\n");
    let (case, _) = Case::submit("loadleveler", &asked, &answer, id, lines);
    let states = [Queued, Held, Running, Suspended, Ended(Cancelled), Ended(Exit)];
    for (code, state) in ["I", "HS", "ST", "E", "CA", "C"].into_iter().zip(states) {
        case.is(says("llq", format!("head.5.0!other!R\nhead.57.0!xj-a!{code}\n")), state);
    }
    let summary =
        "====== Job head.57 ======\n Job Name: xj-a\n Status: Completed\n Completion Code: 0\n";
    case.was(says("llsummary", summary), Ended(Exit), Some(0));
    case.is_found(says("llq", format!("{id}.0!xj-a\nhead.example.org.58.0!other\n")));
    let errors = [
        "llq: There is currently no job status to report.",
        "llsubmit: Unable to connect to a schedd machine.",
        "llsubmit: This job has not been submitted to LoadLeveler.",
    ];
    case.tells_apart(errors, &["queue", "output=x"]);
}

#[test]
fn yarn() {
    const ID: &str = "application_1700000000000_0007";
    let answer = format!("INFO impl.YarnClientImpl: Submitted application {ID}\n");
    let (case, system) = Case::submit("yarn", &request(1, &["-priority", "2"]), &answer, ID, "");
    assert!(system.asked.borrow()[0].ends_with("yarn.io/gpu=4 -queue short -priority 2"));
    let row = |state| {
        let fields = ["xj-a", "YARN", "ana", "short", state, "UNDEFINED", "0%", "N/A"];
        let fields = fields.map(|field| format!("{field:>20}")).join("\t");
        says("yarn", format!("Total number of applications:1\n{ID}\t{fields}\n"))
    };
    case.is(row("ACCEPTED"), Queued);
    case.is(row("RUNNING"), Running);
    case.is_found(row("FINISHED"));
    let report = |state, end| {
        let head =
            format!("Application Report : \n\tApplication-Id : {ID}\n\tApplication-Name : xj-a");
        says(
            "yarn application -status",
            format!("{head}\n\tState : {state}\n\tFinal-State : {end}\n"),
        )
    };
    case.was(report("FINISHED", "SUCCEEDED"), Ended(Exit), Some(0));
    case.was(report("FINISHED", "FAILED"), Ended(Exit), None);
    case.was(report("KILLED", "KILLED"), Ended(Cancelled), None);
    let errors = [
        "Application with id 'application_1_1' doesn't exist in RM or Timeline Server.",
        "java.net.ConnectException: Connection refused",
        "YarnException: submitted by user ana to unknown queue: short",
    ];
    case.tells_apart(errors, &["-appname", "-shell_command"]);
}

#[test]
fn many_jobs_take_few_commands() {
    let ticket = |id| Ticket { id: format!("{id}"), tag: format!("xj-{id}"), folder: "/".into() };
    let system = says("squeue", "7|xj-7|PENDING|Priority\n2400|xj-2400|NEW|None\n");
    let tickets: Vec<_> = (0..2500).map(ticket).collect();
    let all = Driver::named("slurm").unwrap().status(&system, &tickets).unwrap();
    assert_eq!((&*all["7"].detail, all["2400"].state), ("PENDING (Priority)", Queued));
    assert_eq!((all.len(), system.asked.borrow().len()), (2, 3));
}

#[test]
fn a_bad_driver_says_where() {
    let docs = include_str!("../../docs/drivers.md");
    let source = docs.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    Driver::parse(&format!("\u{feff}{}", source.replace('\n', "\r\n"))).unwrap();
    for (from, to, error) in [
        ("[submit]", "[submit", "line 1, column 8: "),
        ("pattern =", "patern =", "line 9, column 1: unknown field `patern`"),
        ("^job (?<id>", "^job ((?<id>", "line 9, column 11: not a regular expression"),
        ("{{minutes}}", "{{minutes", "has no `}}`"),
        ("{{minutes}}", "{{hours}}", "submit.script: there is no `hours` here"),
        ("{{ids}}", "{{id}}", "status.command: there is no `id` here, only ids, tags"),
        ("(?<state>", "(", "status.patterns: a group (?<state>...) is needed"),
        (". {{steps}}", "", "submit.script: it must run {{steps}}"),
        ("\"qkill\", ", "", "begins with the name of a program"),
        ("'^(DONE|FAILED)'", "''", "line 24, column 10: an empty pattern would match everything"),
        (". {{steps}}", ".\u{a0}{{steps}}", "line 7, column 2: this is a no-break space"),
        ("[submit]", "```toml\n[submit]", "line 1, column 8: this line is a Markdown fence"),
        ("[states]", "[gang]\nlaunch = ''\n[states]", "gang.launch: it must run {{command}}"),
        ("[states]", "[gang]\nlaunch = '{{command}}'\nrank = ''\n[states]", "gang.rank: name a"),
        (source, " \n", "the file is empty"),
        ("[states]", &"#".repeat(70_000), "at most 64 KiB"),
    ] {
        let said = Driver::parse(&source.replace(from, to)).unwrap_err();
        assert!(said.contains(error) && !said.contains('\n'), "{said}");
    }
    assert!(Driver::named("sge").unwrap_err().contains("xjob has slurm, gridengine"));
}
