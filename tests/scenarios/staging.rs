//! Files go to a node that cannot see the submitter's, and come back.

mod around;
mod bounds;
mod urls;

use std::fs;

use serde_json::json;

use crate::lab::Lab;
use crate::site::{Daemon, Site, is_alive};
use crate::world::{Log, Ran, World, column, list, on_every_log, skip, wait_for};

on_every_log!(
    files_folders_and_globs_go_there_and_back,
    tasks_keep_apart_and_a_later_job_takes_their_outputs,
    each_rank_has_its_own_folder,
);

/// A site whose node has nothing in the folder `mine`, and makes its scratch folders in `scratch`.
struct Apart(Site);

impl std::ops::Deref for Apart {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

impl Apart {
    /// `variables` are the agent's.
    fn new(world: World, variables: &str) -> Self {
        let mut site = Site::new(world, "", &[]);
        site.sh("mkdir mine scratch").ok();
        let agent = "xjob agent --allow-root --name n1 --cpus 4 --mem 4G";
        let agent = if site.sh("unshare --mount true").code == Some(0) {
            format!("unshare --mount sh -c 'mount -t tmpfs none mine && exec {agent}'")
        } else {
            skip::<()>("with no mount namespace, the node can see the submitter's files");
            agent.into()
        };
        let agent =
            Daemon::start(&site, &format!("env XJOB_SCRATCH=$HOME/scratch {variables} {agent}"));
        site.agents.push(agent);
        site.sh("timeout 90 xjob nodes --wait 1").ok();
        Self(site)
    }

    fn mine(&self, script: &str) -> Ran {
        self.sh(&format!("cd mine; umask 022; set -e; {script}"))
    }

    #[track_caller]
    fn out(&self, script: &str) -> String {
        self.mine(script).ok().out
    }

    /// Submits a TOML job file, and waits for it. Its id is left out of what it printed.
    fn file(&self, text: &str) -> Ran {
        fs::write(self.path("job.toml"), text).unwrap();
        let ran = self.mine("xjob submit --wait --quiet ../job.toml >/dev/null");
        Ran { out: self.sh("xjob logs last").out, ..ran }
    }

    fn until_clean(&self) {
        let is_clean = || fs::read_dir(self.path("scratch")).unwrap().next().is_none();
        wait_for("the scratch folders to go", || is_clean().then_some(()));
    }
}

fn files_folders_and_globs_go_there_and_back(world: World) {
    let site = Apart::new(world, "");
    site.out(
        r#"mkdir -p tree/empty tree/deep/er a b; head -c 2500000 /dev/urandom >tree/deep/er/big; : >tree/none
        echo odd >"tree/$(printf 'a b\n\377*{x}')"; echo x >tree/tool; chmod 750 tree/tool; chmod 710 tree/deep
        echo 1 >a/r.txt; echo 2 >b/r.txt; echo 3 >'c[1].txt'; echo hidden >.h.dat; echo 4 >d.dat; echo old >log
        printf '#!/bin/sh\nfind . -path ./tree/\* -prune -o -type f -print | sort >../list; mv ../list .\n' >run
        echo 'mkdir out; mv tree out; echo new >log; echo new >kept; exit 3' >>run; echo old >kept"#,
    );
    let ran = site.file(
        r#"command = ["./run"]
        stage-in = ["run", "tree", "*/r.txt", { from = "c[1].txt", to = "in/c" }, { from = "*.dat", to = "data" }]
        stage-out = [{ from = "out/tree", to = "back" }, "list", "absent",
            { from = "log", if-exists = "append" }, { from = "kept", if-exists = "keep" }]"#,
    );
    assert!(
        ran.code == Some(3) && ran.err.contains(r#"the output "absent" is missing"#),
        "{}",
        ran.err
    );
    assert_eq!(site.read("mine/list"), "./a/r.txt\n./b/r.txt\n./data/d.dat\n./in/c\n./run\n");
    assert_eq!(site.out("diff -r tree back; cat log kept"), "old\nnew\nold\n");
    assert_eq!(site.out("stat -c %a back/tool back/deep back/empty"), "750\n710\n755\n");
    let listed = site.json("xjob fetch --list --json");
    let big =
        list(&listed["files"]).iter().find(|file| file["path"] == "back/deep/er/big").unwrap();
    assert_eq!(big["sha256"], site.out("sha256sum tree/deep/er/big")[..64]);
    assert_eq!(site.mine("xjob fetch last --to again").code, Some(1));
    assert_eq!(site.out("diff -r tree again/back; cat again/log"), "new\n");
    site.until_clean();
}

fn tasks_keep_apart_and_a_later_job_takes_their_outputs(world: World) {
    let site = Apart::new(world, "");
    site.out("for n in 2 4 6; do echo $n >in-$n; done");
    let ran = site.file(
        r#"[[job]]
        name = "split"
        array = "2-6:2"
        command = ["sh", "-c", "cat in; for name in same all own part-$XJOB_TASK; do cp in $name; done"]
        stdout = "said"
        stage-in = [{ from = "in-{task}", to = "in" }]
        stage-out = ["same", { from = "all", if-exists = "append" }, { from = "own", to = "{name}/{task}" },
            { from = "part-*", to = "job:" }]
        [[job]]
        command = ["sh", "-c", "ls parts; cat parts/* all"]
        stage-in = [{ from = "job:split/part-*", to = "parts" }, "job:split/all"]"#,
    );
    assert_eq!(ran.ok().out, "part-2\npart-4\npart-6\n2\n4\n6\n2\n4\n6\n");
    assert_eq!(
        site.out("rm in-*; grep -r . * | sort | xargs"),
        "all:2 all:4 all:6 said.2:2 said.4:4 said.6:6 same.2:2 same.4:4 same.6:6 split/2:2 split/4:4 split/6:6\n"
    );
    site.mine("xjob submit --stage-in 'in-{task}' --array 7 true").says(1, r#"matches "in-7""#);
}

fn each_rank_has_its_own_folder(world: World) {
    let site = Apart::new(world, "");
    let ran = site.file(
        r##"ranks = 2
        mpi = "plain"
        command = ["./go"]
        files = { go = "#!/bin/sh\necho $RANK >own; echo x >same; [ $RANK = 0 ] || echo last >one" }
        stage-out = ["own", "same", "one"]"##,
    );
    assert_eq!(ran.ok().err, "");
    assert_eq!(site.out("grep . * | xargs"), "one:last own.0:0 own.1:1 same:x\n");
}

#[test]
fn scratch_folders_go_however_a_job_ends() {
    let site = Apart::new(World::new(Log::Embedded), "");
    let start = |name: &str, flags: &str| {
        let script = format!(
            "mkdir -p a/b; chmod 0 a; echo so far >{name}; echo $$ $PPID >$HOME/{name}; exec gate $HOME/never"
        );
        let job = site.out(&format!("xjob submit {flags} --stage-out {name} -- sh -c '{script}'"));
        let pids = site.sorted(name, 1).remove(0);
        (job.trim().to_owned(), pids.split(' ').map(String::from).collect::<Vec<_>>())
    };
    let (cancelled, _) = start("cancelled", "");
    site.out(&format!("xjob cancel {cancelled}; xjob fetch {cancelled}"));
    assert_eq!(site.read("mine/cancelled"), "so far\n");
    let late = site.mine(
        "xjob submit --wait --time 3s --stage-out late -- sh -c 'echo so far >late; sleep 90'",
    );
    assert_eq!((late.code, site.read("mine/late").as_str()), (Some(143), "so far\n"));

    let (killed, pids) = start("killed", "");
    site.out(&format!("kill -9 {}", pids[1]));
    site.until(&killed, "state", "failed");
    site.mine("xjob fetch").says(1, "ended before it could send back its outputs");
    assert!(!is_alive(&pids[0]));
    site.until_clean();

    // What a killed supervisor leaves, the next one sweeps up.
    let (lost, pids) = start("lost", "");
    site.out(&format!("kill -9 $(ps -o ppid= -p {})", pids[1]));
    site.until(&lost, "state", "failed");
    site.out("xjob submit --wait --scratch --array 1-8 -- sleep 0.2");
    site.until_clean();
}

#[test]
fn a_driven_job_gets_and_sends_its_files_through_a_depot() {
    let site = Apart::new(World::new(Log::JetStream), "");
    site.out("xjob cluster add hpc --driver fork --folder $HOME/hpc --allow-root; head -c 2500000 /dev/urandom >in");
    site.out("xjob submit --cluster hpc --name first --stage-in in --stage-out 'copy=>job:' -- cp in copy");
    let ran = site.mine(
        "xjob submit --wait --cluster hpc --stage-in job:first --stage-out 'copy=>back' true",
    );
    assert!(ran.code == Some(0) && site.mine("cmp in back").code == Some(0), "{}", ran.err);
    let ran = site.mine("xjob submit --wait --cluster hpc --stage-in file://$HOME/none true");
    assert!(ran.code == Some(125) && ran.err.contains("no such file on"), "{}", ran.err);
}

#[test]
fn a_spawned_unit_joins_the_scratch_folder() {
    let site = Apart::new(World::new(Log::Embedded), "");
    let job = site.out("xjob submit --stage-out mark -- sh -c 'echo >$HOME/up; gate mark'");
    site.sorted("up", 1);
    site.until(job.trim(), "state", "running");
    assert_eq!(
        site.out("xjob spawn last -- touch mark; xjob wait last; xjob fetch >/dev/null; ls"),
        "mark\n"
    );
}

#[test]
fn over_http_files_are_uploaded_and_only_readers_get_the_outputs() {
    let lab = Lab::new("", 2);
    let (ana, bo) = (lab.add("ana", ""), lab.add("bo", ""));
    let slice = |query: &str, bytes: &[u8]| {
        let kind = [("content-type", "application/octet-stream")];
        let answer = ana.api.bytes("POST", &format!("/v1/uploads{query}"), &kind, bytes).unwrap();
        serde_json::from_slice::<serde_json::Value>(&answer).unwrap()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let first = "x".repeat(2 << 20);
    let id = slice(&format!("?after={}", slice("", first.as_bytes())), b"end");
    let spec = |from: &str| {
        let (inputs, outputs) = (
            json!([{"from": from, "to": "in"}]),
            json!([{"from": "é t", "to": lab.path("taken/")}]),
        );
        json!({"command": ["cp", "in", "é t"], "stage_in": inputs, "stage_out": outputs})
            .to_string()
    };
    let (status, cause) =
        ana.ask("POST /v1/jobs", &[], &spec(lab.path("daemons").to_str().unwrap()));
    assert!(status == 400 && cause.contains("an upload, a URL"), "{cause}");
    assert_eq!(bo.ask("POST /v1/jobs", &[], &spec(&format!("upload:{id}"))).0, 404);
    assert_eq!(ana.ask("POST /v1/jobs", &[], &spec(&format!("upload:{id}"))).0, 200);
    let job = ana.out("xjob wait last; xjob status last --json");
    let job =
        serde_json::from_str::<serde_json::Value>(&job).unwrap()["id"].as_str().unwrap().to_owned();
    let listed = ana.get(&format!("/v1/jobs/{job}/outputs"));
    assert_eq!(column(list(&listed["files"]), "path"), json!(["é t"]));
    let download = format!("GET /v1/jobs/{job}/output?path=%C3%A9+t");
    assert!(ana.ask(&download, &[], "") == (200, first + "end"));
    assert_eq!(bo.ask(&download, &[], "").0, 404);
    bo.sh(&format!("xjob submit --stage-in job:{job} true")).says(1, "no job has the id");

    // Neither of them has asked from this machine for a file in `taken`.
    assert_eq!(ana.out("xjob fetch"), format!("{job}/é t"));
    ana.out(&format!("xjob share {job} --read bo"));
    assert_eq!(bo.out(&format!("xjob fetch {job} --to his")), "his/é t");
    assert!(!lab.path("taken").exists());
}

#[test]
fn no_file_is_lost_to_another_of_its_name() {
    let site = Site::of_one(World::new(Log::Embedded), 2);
    site.sh("mkdir a b; echo A >a/x; echo B >b/x").ok();
    let clash = "another input is \"x\" too";
    site.sh("xjob submit --stage-in a/x --stage-in 'b/*' -- true").says(1, clash);
    site.sh("xjob submit --wait --stage-in a/x --stage-in 'a/*' -- true").ok();
    let by_url = site.sh("xjob submit --wait --stage-in a/x --stage-in file://$PWD/b/x -- true");
    assert_eq!(by_url.code, Some(125));
    assert!(site.sh("xjob logs last").err.contains(clash));
    let both = "--stage-in a --stage-in b --stage-out a/x --stage-out b/x";
    assert!(site.sh(&format!("xjob submit --wait {both} -- true")).ok().err.contains("x.other2"));
    assert_eq!([site.read("x"), site.read("x.other2")], ["A\n", "B\n"]);
}

#[test]
fn fetching_from_a_running_array_refuses_nothing() {
    let site = Site::of_one(World::new(Log::Embedded), 2);
    let job = site.submit("--array 1-100 --stage-out 'out=>results/{task}' -- touch out");
    wait_for("all its outputs", || {
        let said = site.sh(&format!("xjob fetch {job}")).err;
        assert!(!said.contains("refused"), "{said}");
        (site.sh("ls results | wc -l").out == "100\n").then_some(())
    });
}
