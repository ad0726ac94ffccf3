//! `xjob app`, and the examples of HMMER and Snakemake.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::lab::Lab;
use crate::site::Site;
use crate::world::{Log, World, column, list, on_every_log, wait_for};

const GREETER: &str = r#"name = "greet"
version = "2"
help = "Grüßt.\n\nMore."

[parameters]
who = { required = true, label = "Who" }
cpus = { type = "integer", default = 1, min = 1, max = 2 }
data = { type = "file" }

[site]
word = "hello"

[job]
command = ["sh", "{script}", "{{who}}"]
script = '''
. ./note; printf '%s\n' {{site.word}} "$1" "$WHO" $XJOB_CPUS "to $TO" | cat - {{data}} >said
'''
cpus = "{{cpus}}"
env.WHO = "{{who}}"
files.note = "TO={{who|shell}}\n"
stage-out = "said"
"#;

const SERVICE: &str = r#"name = "service"

[job]
script = '''
trap 'echo saved >>"$HOME/seen"' USR1
cat note >>"$HOME/seen"
while [ -e "$HOME/seen" ] && [ "$(xjob param get stop 2>/dev/null)" != 7 ]; do sleep 0.1; done
'''
env.WORD = "own"
files.note = "began\n"

[actions.save]
signal = "USR1"

[actions.stop]
set.stop = "{{at}}"
parameters.at = { type = "integer", required = true }

[actions.note]
command = ["sh", "-c", 'echo "$WORD $1 $(cat note)" >>"$HOME/seen"; exit 9', "sh", "{{text}}"]
parameters.text = {}
"#;

fn a_template_is_imported_run_exported_and_removed(world: World) {
    let site = Site::of_one(world, 2);
    fs::write(site.path("greet.toml"), format!("\u{feff}{}", GREETER.replace('\n', "\r\n")))
        .unwrap();
    assert_eq!(site.sh("xjob app import greet.toml").ok().out, "greet\n");
    assert_eq!(
        site.json("xjob app list --json"),
        json!([{"name": "greet", "version": "2", "title": null, "summary": "Grüßt."}])
    );
    site.sh("xjob app export greet | cmp - greet.toml").ok();
    let shown = site.json("xjob app show greet --json");
    assert_eq!(column(list(&shown["parameters"]), "name"), json!(["who", "cpus", "data"]));
    assert!(site.sh("xjob app show greet").ok().out.contains("integer, 1 to 2"));

    let who = r#"a "b" $(touch $HOME/hit); `c` {{cpus}} é"#;
    site.sh(&format!(
        "echo mine >'my {{task}}.txt'; xjob app run greet 'who={who}' cpus=2 'data=my {{task}}.txt' --wait"
    ))
    .ok();
    assert_eq!(site.read("said"), format!("hello\n{who}\n{who}\n2\nto {who}\nmine\n"));
    assert!(!site.path("hit").exists());
    assert_eq!(site.last()["tags"], json!(["app:greet"]));

    site.sh("xjob app run greet cpus=3").says(1, "`cpus` must be from 1 to 2; `who` is required");
    site.sh("xjob app run greet who=a data=absent").says(1, "absent");
    site.sh("xjob app run greet who=a --cluster far").says(1, "no cluster is named \"far\"");
    site.sh("xjob app remove greet").ok();
    site.sh("xjob app run greet who=a --wait").says(125, "no application is named \"greet\"");
    site.sh("xjob app remove greet").says(1, "no application is named");
    assert_eq!(
        site.json("xjob app run greet.toml who=a --dry-run --json")[0]["env"],
        json!({"WHO": "a"})
    );
    site.sh("sed 's/{{data}}/{{who}}/' greet.toml | xjob app import -")
        .says(1, "line 16, column 79: `who` is a user's text");
    assert_eq!(list(&site.json("xjob ps --all --json")).len(), 1);
}

fn actions_reach_a_running_job(world: World) {
    let site = Site::new(world, "", &["--cpus 1"; 2]);
    fs::write(site.path("service.toml"), SERVICE).unwrap();
    site.sh("xjob app import service.toml && xjob app run service").ok();
    site.sorted("seen", 1);
    site.until("last", "state", "running");
    site.sh("xjob app action last save && xjob app action last note 'text=$(id) x'").ok();
    assert_eq!(site.sorted("seen", 3), ["began", "own $(id) x began", "saved"]);
    site.sh("xjob app action last halt").says(1, "it has save, stop, note");
    site.sh("xjob app action last stop at=x").says(1, "`at` must be a whole number");
    site.sh("xjob app remove service; xjob app action last stop at=7").says(1, "give --template");
    site.sh("xjob app action last stop at=7 --template service.toml && xjob wait last").ok();
    assert!(site.sh("xjob logs last").ok().err.contains("the action note ended with 9"));
    site.sh("xjob app action last save --template service.toml").says(1, "is not running");
}

fn a_split_hmmer_search_has_the_hits_of_a_serial_one(world: World) {
    let site = Site::new(world, "", &["--cpus 1"; 2]);
    site.sh("cd /usr/share/doc/hmmer/examples && \
        for name in globins4 fn3 RRM_1 Pkinase LuxC; do zcat -f t*/$name.hmm* | hmmconvert -; done >~/all.hmm && \
        for name in fn3 RRM_1 Pkinase LuxC; do hmmfetch ~/all.hmm $name | hmmemit --seed 1 -N 5 -; done | \
        cat tutorial/globins45.fa - >~/all.fa && cd && \
        hmmsearch -o /dev/null --tblout serial.hits --domtblout serial.domains all.hmm all.fa && \
        xjob app import $SOURCE/examples/hmmer/hmmer.toml").ok();
    let rows = |file: &str| {
        Vec::from_iter(
            site.read(file).lines().filter(|line| !line.starts_with('#')).map(String::from),
        )
    };
    let profiles = rows("serial.hits")
        .into_iter()
        .map(|row| row.split_whitespace().nth(2).unwrap().to_owned());
    assert_eq!(std::collections::BTreeSet::from_iter(profiles).len(), 5);
    for tasks in [3, 7] {
        site.sh(&format!(
            "rm -f *.tbl; xjob app run hmmer profiles=all.hmm sequences=all.fa tasks={tasks} --wait"
        ))
        .ok();
        assert_eq!(rows("hits.tbl"), rows("serial.hits"));
        assert_eq!(rows("domains.tbl"), rows("serial.domains"));
        assert_eq!(site.show("hmmer-search")["tasks"]["done"], tasks);
        assert_eq!(site.sh("ls -d parts *.tbl 2>/dev/null").out, "domains.tbl\nhits.tbl\n");
    }
    let swapped = site.sh("xjob app run hmmer profiles=all.fa sequences=all.hmm tasks=1 --wait");
    assert_eq!(swapped.code, Some(1), "{}", swapped.err);
    assert_eq!(site.show("hmmer-merge")["reason"], "dependency");
}

on_every_log!(
    a_template_is_imported_run_exported_and_removed,
    actions_reach_a_running_job,
    a_split_hmmer_search_has_the_hits_of_a_serial_one,
);

#[test]
fn users_run_what_administrators_import() {
    let lab = Lab::new("", 2);
    let ana = lab.add("ana", "");
    fs::write(lab.path("greet.toml"), GREETER).unwrap();
    ana.sh("xjob app import greet.toml").says(1, "only an administrator");
    lab.admin().sh("xjob app import greet.toml").ok();
    ana.sh("xjob app remove greet").says(1, "only an administrator");
    ana.out("xjob app export greet | cmp - greet.toml && xjob app run greet who=me --wait");
    assert_eq!(lab.read("said"), "hello\nme\nme\n1\nto me\n");
}

#[test]
fn a_cluster_gives_its_own_values() {
    let site = Site::of_one(World::new(Log::JetStream), 1);
    fs::write(site.path("greet.toml"), GREETER).unwrap();
    site.sh("xjob cluster add far --driver fork --allow-root --open --app greet.word=salut").ok();
    site.sh("xjob app run greet.toml who=a --cluster far --wait").ok();
    assert!(site.read("said").starts_with("salut\n"));
    site.sh("xjob app run greet.toml who=a --cluster any").says(1, "name one");

    site.sh(
        "sed 's/word/term/' greet.toml >other.toml; xjob app run other.toml who=a --cluster far",
    )
    .says(1, "far sets greet.word, which the template's [site] does not have");
    assert!(
        site.sh("xjob app show other.toml")
            .ok()
            .out
            .contains("salut (the template has no such value")
    );

    // Only the open cluster has room, and the template's own values are not for it.
    site.sh("xjob app run greet.toml who=a cpus=2").ok();
    let status = wait_for("a manager to look at it", || {
        Some(site.json("xjob status last --json")).filter(|status| status["reason"] != "manager")
    });
    assert!(
        ["requirements", "unsatisfiable"].iter().any(|reason| status["reason"] == *reason),
        "{status}"
    );
}

const SNAKEMAKE: &str = "$PYTHON -m snakemake --profile xjob --seconds-between-status-checks 1";

#[test]
fn snakemake_runs_its_rules_as_jobs() {
    let site = Site::of_one(World::new(Log::Embedded), 2);
    site.sh("cp -r $SOURCE/examples/snakemake/* . && mkdir books && \
        echo 'The cat, the hat.' >books/a.txt && echo 'A cat and the bat' >books/b.txt")
        .ok();
    site.sh(SNAKEMAKE).ok();
    assert_eq!(site.read("commonest.txt"), "3 the\n2 cat\n1 a\n1 and\n1 bat\n1 hat\n");
    let jobs = site.json("xjob ps --all --tag snakemake --json");
    assert_eq!(column(list(&jobs), "name"), json!(["count", "count", "commonest"]));
    let request = &site.show("commonest")["request"];
    assert_eq!(
        [&request["cpus"], &request["memory_bytes"], &request["time_limit_s"]],
        [&json!(2), &json!(600 << 20), &json!(300.0)]
    );

    let failed = site.sh(&format!(": >books/c.txt; {SNAKEMAKE}"));
    assert_eq!(failed.code, Some(1));
    for words in
        ["Error in rule count", "\nbooks/c.txt is empty\n", site.last()["id"].as_str().unwrap()]
    {
        assert!(failed.err.contains(words), "{}", failed.err);
    }
}

#[test]
fn an_interrupted_snakemake_cancels_its_jobs() {
    let site = Site::of_one(World::new(Log::Embedded), 1);
    site.sh("cp -r $SOURCE/examples/snakemake/xjob .").ok();
    fs::write(site.path("Snakefile"), "rule slow:\n    shell: 'echo >began; gate never'\n")
        .unwrap();
    let snakemake = site.start(&format!("{SNAKEMAKE} 2>log"));
    site.sorted("began", 1);
    // It cancels only the jobs whose ids it has read.
    wait_for("the job's id", || site.read("log").contains("with external jobid").then_some(()));
    snakemake.signal(Signal::SIGINT);
    site.until("slow", "state", "cancelled");
}
