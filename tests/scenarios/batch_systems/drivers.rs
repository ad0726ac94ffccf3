//! Every operation of the drivers, on the systems that can run here.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use xjob_drivers::{Cause, Driver, Failure, Output, Request, Shell, State, Status, Ticket};

use super::{GridEngine, Slurm, Sshd, Variables, variables};
use crate::world::{Log, World, wait_for};

struct Login {
    world: World,
    driver: Driver,
    env: Variables,
    uid: Option<u32>,
}

impl Shell for Login {
    fn run(&self, words: &[String], _: &[String], stdin: &[u8], _: Duration) -> io::Result<Output> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().envs(&self.env).current_dir(self.world.path(""));
        self.uid.into_iter().for_each(|uid| _ = command.uid(uid).gid(uid));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().unwrap().write_all(stdin)?;
        let ran = crate::world::Ran::from(child.wait_with_output()?);
        Ok(Output { code: ran.code, stdout: ran.out, stderr: ran.err })
    }

    fn write(&self, path: &str, text: &str) -> io::Result<()> {
        let mut file =
            fs::File::options().write(true).create(true).truncate(true).mode(0o700).open(path)?;
        file.write_all(text.as_bytes())?;
        std::os::unix::fs::chown(path, self.uid, self.uid)
    }
}

impl Login {
    fn new(driver: &str, env: Variables, uid: Option<u32>) -> Self {
        Self { world: World::new(Log::Embedded), driver: Driver::named(driver).unwrap(), env, uid }
    }

    fn request(&self, tag: &str, script: &str) -> Request {
        let folder = self.world.path(&format!("{tag} é"));
        fs::create_dir(&folder).unwrap();
        std::os::unix::fs::chown(&folder, self.uid, self.uid).unwrap();
        let command = ["sh", "-c", script].map(String::from).into();
        Request {
            tag: tag.into(),
            folder: folder.display().to_string(),
            command,
            ..Request::default()
        }
    }

    #[track_caller]
    fn submit(&self, request: &Request) -> Ticket {
        self.driver.submit(self, request).unwrap()
    }

    fn states(&self, tickets: &[Ticket]) -> BTreeMap<String, State> {
        let all = self.driver.status(self, tickets).unwrap();
        all.into_iter().map(|(id, status)| (id, status.state)).collect()
    }

    fn until(&self, ticket: &Ticket, state: State) {
        wait_for(&format!("{} to be {state:?}", ticket.tag), || {
            (self.states(std::slice::from_ref(ticket)).get(&ticket.id) == Some(&state))
                .then_some(())
        });
    }

    fn ending(&self, ticket: &Ticket) -> Status {
        let ended = |state: &State| matches!(state, State::Ended(_));
        wait_for(&format!("the end of {}", ticket.tag), || {
            self.states(std::slice::from_ref(ticket)).values().all(ended).then_some(())?;
            self.driver.history(self, ticket).unwrap().filter(|status| ended(&status.state))
        })
    }

    #[track_caller]
    fn refuses(&self, request: &Request, words: &str) {
        let answer = self.driver.submit(self, request);
        assert!(matches!(&answer, Err(Failure::Refused(why)) if why.contains(words)), "{answer:?}");
    }
}

fn read(request: &Request, name: &str) -> String {
    fs::read_to_string(format!("{}/{name}", request.folder)).unwrap_or_default()
}

fn every_operation(login: &Login) {
    let driver = &login.driver;
    let text = "a 'b' \"c\" $(touch d) `e` \\ {{tag}}\n#SBATCH --hold\n#$ -h";
    let mut failing = login.request("failing", r#"printf %s "$0" > got; echo "$STEP"; exit 99"#);
    failing.command.push(text.into());
    failing.before = Some("export STEP=before # a comment".into());
    failing.after = Some("echo after $code >&2; exit 9".into());
    (failing.cpus, failing.memory_bytes) = (2, Some(1 << 30));
    failing.time_limit = Some(Duration::from_secs(600));
    let unprepared =
        Request { before: Some("(exit 4)".into()), ..login.request("unprepared", "echo ran") };
    let long = login.request("long", "echo started >> starts; exec sleep 600");
    assert_eq!(driver.find(login, &long.tag, &long.folder), Ok(None));
    let tickets = [&failing, &unprepared, &long].map(|request| login.submit(request));

    let ending = login.ending(&tickets[0]);
    assert_eq!((ending.state, ending.exit_code), (State::Ended(Cause::Exit), Some(99)));
    assert_eq!(read(&failing, "got"), text);
    assert_eq!(fs::read_to_string(failing.output()).unwrap(), "before\nafter 99\n");
    assert_eq!(login.ending(&tickets[1]).exit_code, Some(4));
    assert_eq!(read(&unprepared, "batch.out"), "");

    login.until(&tickets[2], State::Running);
    assert_eq!(login.states(&tickets).values().filter(|it| **it == State::Running).count(), 1);
    for ticket in &tickets {
        // The history may lag, as the gateway knows.
        let find = || driver.find(login, &ticket.tag, &ticket.folder).unwrap();
        assert_eq!(crate::world::wait_for("the job to be found", find), *ticket);
    }
    assert!(driver.detail(login, &tickets[2]).unwrap().unwrap().contains(&tickets[2].id));
    let stranger = Ticket { tag: "stranger".into(), folder: "/none".into(), ..tickets[2].clone() };
    assert_eq!(login.states(std::slice::from_ref(&stranger)), BTreeMap::new());
    assert_eq!(driver.history(login, &stranger), Ok(None));
    let unknown = Ticket { id: "9999999".into(), ..stranger };
    assert_eq!(driver.history(login, &unknown), Ok(None));
    assert_eq!(driver.detail(login, &unknown), Ok(None));
    assert_eq!(driver.cancel(login, &unknown), Ok(()));

    wait_for("its start", || (read(&long, "starts") == "started\n").then_some(()));
    let again = driver.rerun(login, &tickets[2], &long).unwrap();
    wait_for("its second start", || (read(&long, "starts").lines().count() == 2).then_some(()));
    driver.cancel(login, &again).unwrap();
    assert_eq!(login.ending(&again).state, State::Ended(Cause::Cancelled));
    assert_eq!(driver.cancel(login, &again), Ok(()));
    let again = driver.rerun(login, &tickets[1], &Request { before: None, ..unprepared }).unwrap();
    assert_eq!(login.ending(&again).exit_code, Some(0));

    let script = format!("hostname > rank-${}", driver.rank_variable().unwrap());
    let gang = Request { gang: true, tasks: Some(3), ..login.request("gang", &script) };
    assert_eq!(
        login.ending(&login.submit(&gang)).exit_code,
        Some(0),
        "{}",
        read(&gang, "batch.out")
    );
    assert_eq!(
        [0, 1, 2, 3].map(|it| read(&gang, &format!("rank-{it}")).is_empty()),
        [false, false, false, true]
    );
}

fn outlives_its_limit(login: &Login, hasten: impl Fn(&Ticket)) {
    let time_limit = Some(Duration::from_secs(1));
    let ticket = login.submit(&Request { time_limit, ..login.request("late", "sleep 600") });
    hasten(&ticket);
    assert_eq!(login.ending(&ticket).state, State::Ended(Cause::Timeout));
}

fn flags(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

#[test]
fn fork() {
    let login = Login::new("fork", variables(&[]), None);
    every_operation(&login);
    outlives_its_limit(&login, |_| ());
    login.refuses(&Request { flags: flags(&["-x"]), ..login.request("flagged", ":") }, "\"-x\"");
}

#[test]
fn slurm() {
    let Some(slurm) = Slurm::start() else { return };
    every_operation(&Login::new("slurm", slurm.env(), Some(65534)));
}

#[test]
fn slurm_takes_what_is_asked_and_keeps_what_is_ours() {
    let Some(mut slurm) = Slurm::start() else { return };
    let login = Login::new("slurm", slurm.env(), Some(65534));
    let held = Request {
        queue: Some("other".into()),
        account: Some("physics".into()),
        cpus: 2,
        memory_bytes: Some(100 << 20),
        time_limit: Some(Duration::from_secs(61)),
        flags: flags(&["--hold", "--comment", "two words; $"]),
        ..login.request("held", ":")
    };
    login.refuses(&held, "cannot have '$'");
    let held = Request { flags: flags(&["--hold", "--comment", "two words"]), ..held };
    let ticket = login.submit(&held);
    login.until(&ticket, State::Held);
    let shown = slurm.sh(&format!("squeue -hj {} -o '%P %a %c %m %l %k %u'", ticket.id)).ok().out;
    assert_eq!(shown, "other physics 2 100M 2:00 two words nobody\n");

    let with = |words: &[&str]| Request { flags: flags(words), ..held.clone() };
    for flag in
        ["--job-name=x", "--job=x", "-Jx", "-HJx", "-o", "--out=x", "--wrap=id", "--arr=1-2", "-W"]
    {
        login.refuses(&with(&[flag]), "what xjob sets itself");
    }
    login.refuses(&with(&["/etc/profile"]), "Invalid directive");
    login.refuses(&with(&["--comment=a\n#SBATCH -Jx"]), "not of a form");
    login.refuses(&with(&["--nonsense"]), "--nonsense");
    login.refuses(&Request { queue: Some("--wrap=id".into()), ..held.clone() }, "must begin");
    login.refuses(&Request { queue: Some("none".into()), ..held.clone() }, "nvalid partition");

    let script = "hostname > rank-$SLURM_PROCID; sleep 600";
    let wide = Request { gang: true, nodes: Some(2), ..login.request("wide", script) };
    let ticket = login.submit(&wide);
    wait_for("ranks", || {
        (read(&wide, "rank-0") + &read(&wide, "rank-1") == "n1\nn2\n").then_some(())
    });
    slurm.sh(&format!("scontrol suspend {}", ticket.id)).ok();
    login.until(&ticket, State::Suspended);
    slurm.sh(&format!("scontrol resume {}", ticket.id)).ok();
    slurm.crash_node("n2");
    assert_eq!(login.ending(&ticket).state, State::Ended(Cause::NodeFailure));
}

#[test]
fn slurm_is_away_and_then_ends_a_job_at_its_limit() {
    let Some(mut slurm) = Slurm::with("MessageTimeout=5") else { return };
    let login = Login::new("slurm", slurm.env(), None);
    outlives_its_limit(&login, |ticket| {
        login.until(ticket, State::Running);
        slurm.sh(&format!("scontrol update JobId={} EndTime=now+1", ticket.id)).ok();
    });

    let ticket = login.submit(&login.request("kept", "sleep 600"));
    login.until(&ticket, State::Running);
    slurm.stop_controller();
    let (driver, waiting) = (&login.driver, login.request("waiting", ":"));
    let failures = std::thread::scope(|scope| {
        [
            scope.spawn(|| driver.submit(&login, &waiting).err()),
            scope.spawn(|| driver.status(&login, std::slice::from_ref(&ticket)).err()),
            scope.spawn(|| driver.history(&login, &ticket).err()),
            scope.spawn(|| driver.find(&login, &ticket.tag, &ticket.folder).err()),
            scope.spawn(|| driver.cancel(&login, &ticket).err()),
        ]
        .map(|thread| thread.join().unwrap())
    });
    assert!(failures.iter().all(|it| matches!(it, Some(Failure::Outage(_)))), "{failures:?}");
    slurm.start_controller();
    login.until(&ticket, State::Running);
    assert_eq!(driver.find(&login, &waiting.tag, &waiting.folder), Ok(None));
}

#[test]
fn grid_engine() {
    let Some(engine) = GridEngine::start() else { return };
    let login = Login::new("gridengine", engine.env(), None);
    every_operation(&login);
    outlives_its_limit(&login, |_| ());

    let held = Request {
        queue: Some("main".into()),
        account: Some("physics".into()),
        flags: flags(&["-h", "-ac", "note=two words"]),
        ..login.request("held", ":")
    };
    let ticket = login.submit(&held);
    login.until(&ticket, State::Held);
    let detail = login.driver.detail(&login, &ticket).unwrap().unwrap();
    assert!(detail.contains("physics") && detail.contains("note=two words"), "{detail}");
    fs::remove_dir_all(&held.folder).unwrap();
    engine.sh(&format!("qrls {}", ticket.id)).ok();
    login.until(&ticket, State::Ended(Cause::Broken));

    let refused = login.request("refused", ":");
    login.refuses(&Request { queue: Some("none".into()), ..refused.clone() }, "unknown queue");
    for flag in ["-N", "-o", "-b", "-t", "-sync", "-@", "-clear"] {
        login.refuses(&Request { flags: flags(&[flag, "y"]), ..refused.clone() }, "sets itself");
    }
    engine.sh("qconf -km").ok();
    wait_for("an outage", || {
        let status = login.driver.status(&login, std::slice::from_ref(&ticket));
        matches!(status, Err(Failure::Outage(_))).then_some(())
    });
    let answer = login.driver.submit(&login, &refused);
    assert!(matches!(answer, Err(Failure::Outage(_))), "{answer:?}");
}

#[test]
fn sshd_lets_an_account_reach_slurm() {
    let (Some(mut sshd), Some(slurm)) = (Sshd::start(), Slurm::start()) else { return };
    let ssh = format!(
        "ssh {} nobody@{} SLURM_CONF=$SLURM_CONF srun -N2 sh -c \"'echo \\$(hostname) \\$PWD'\" | sort",
        sshd.flags().join(" "),
        Sshd::HOST
    );
    sshd.stop();
    assert!(slurm.sh(&ssh).err.contains("Connection refused"));
    sshd.resume();
    assert_eq!(slurm.sh(&ssh).out, format!("n1 {0}\nn2 {0}\n", sshd.home("nobody").display()));
}
