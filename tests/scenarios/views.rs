//! `xjob top` in a real terminal emulator, plots, and `xjob compare`.

use serde_json::json;

use crate::world::{HOLD, Log, World, list, named, wait_for};

#[test]
fn top_draws_the_tree_and_charts_and_gives_the_terminal_back() {
    let world = World::new(Log::Embedded);
    let held = world.hold(&format!(
        "xjob run --name j sh -c 'xjob metric set loss 1; sleep 600 & {HOLD}; kill $!'"
    ));
    let tmux = |command: &str| {
        world.sh(&format!("LC_ALL=C.UTF-8 tmux -S tmux -f /dev/null {command}")).ok().out
    };
    let screen_with = |words: &[&str]| {
        wait_for(words[0], || {
            Some(tmux("capture-pane -p"))
                .filter(|screen| words.iter().all(|word| screen.contains(word)))
        })
    };
    // The time limit ends the server even if the test fails.
    let script = r#"before=$(stty -g); xjob top j; [ "$(stty -g)" = "$before" ] && echo restored; read line; xjob top j; echo over; read line"#;
    std::fs::write(world.path("script"), script).unwrap();
    tmux("new-session -d -x 110 -y 30 'timeout --foreground 100 sh script'");
    screen_with(&["(j): running", "    sleep 600", "q quits", "loss", "▁"]);
    world.sh("xjob metric set loss 77 --job j").ok();
    wait_for("the chart", || {
        screen_with(&[" 77 "])
            .lines()
            .find(|line| line.starts_with("loss") && line.contains("▁█"))
            .map(drop)
    });
    tmux("send-keys q");
    assert!(!screen_with(&["restored"]).contains("sleep"));
    tmux("send-keys Enter");
    screen_with(&["q quits"]);
    held.finish().ok();
    assert!(!screen_with(&["(j): done", "over"]).contains("q quits"));
    tmux("send-keys Enter");
}

#[test]
fn a_plot_keeps_a_spike_among_many_values() {
    let world = World::new(Log::Embedded);
    world.run("sh -c 'pusher values x $(yes 1 | head -n 5000) 250 $(yes 1 | head -n 5000); xjob metric set phase a'");
    let plot = world.sh("xjob metric get x --plot").ok().out;
    let lines: Vec<_> = plot.lines().collect();
    assert!(
        lines[1].starts_with("250 │")
            && lines[1].matches('█').count() == 1
            && lines[12].starts_with("  1 │"),
        "{plot}"
    );
    world.sh("xjob metric get phase --plot").says(1, "cannot be plotted");
}

#[test]
fn compare_fails_a_job_that_is_over_budget() {
    let world = World::new(Log::Embedded);
    // Without root, only ptrace knows the peak memory of so short a job.
    for (flags, work, accuracy) in
        [("old --summary old.json", 50, 0.9), ("new --summary new", 400, 0.81)]
    {
        let script = format!("known storm 1 {work}; xjob metric set accuracy {accuracy}");
        world.run(&format!("--tracker ptrace --name {flags} sh -c '{script}'"));
    }
    world
        .sh(r"(printf '\357\273\277'; sed 's/$/\r/' old.json) >windows.json; echo '[]' >list.json")
        .ok();
    let report = world.json("xjob compare old new --json");
    assert_eq!(world.json("XJOB_HOME=/nonexistent xjob compare windows.json ./new --json"), report);
    assert_eq!(
        json!([
            report["ok"],
            named(list(&report["figures"]), "accuracy")["change_percent"].as_f64().map(f64::round)
        ]),
        json!([true, -10.0])
    );
    for (budgets, over) in [
        ("cpu=+50%", "cpu_s"),
        ("cpu=200ms", "cpu_s"),
        ("memory=1K", "peak_memory_bytes"),
        ("accuracy=-5% --budget cpu=1h", "accuracy"),
    ] {
        let ran = world.sh(&format!("xjob compare old.json new --budget {budgets}"));
        assert_eq!(
            (ran.code, ran.err, ran.out.matches(": over").count()),
            (Some(1), format!("xjob: over budget: {over}\n"), 1)
        );
    }
    world
        .sh("xjob compare new old --budget cpu=0% --budget accuracy=-5% --budget memory=1GiB")
        .ok();
    world.sh("xjob compare old new --budget acuracy=-5%").says(1, "no figure \"acuracy\"");
    world.sh("xjob compare old new --budget cpu=fast").says(2, "expected a duration");
    world.sh("xjob compare old list.json").says(1, "not the UTF-8 JSON");
    world.sh("xjob compare old none.json").says(1, "No such file");
}

#[test]
fn signed_budgets_are_changes_and_a_crash_meets_none() {
    let world = World::new(Log::Embedded);
    world.run("--name old xjob metric set loss 0.5");
    world.run("--name new xjob metric set loss 0.75");
    for (limit, code) in [("+0.25", 0), ("+0.125", 1), ("0.7", 1), ("-0.1", 0)] {
        assert_eq!(
            world.sh(&format!("xjob compare old new --budget loss={limit}")).code,
            Some(code),
            "{limit}"
        );
    }
    let ran = world.sh("xjob run -q false; xjob compare old last --budget wall=1h");
    assert_eq!(
        (ran.code, ran.err.as_str()),
        (Some(1), "xjob: the second job failed, so its figures meet no budget\n")
    );
}
