//! `xjob param`, and how applications read what it sets.

use serde_json::json;

use crate::site::Site;
use crate::world::{HOLD, Log, World, on_every_log};

fn a_running_application_receives_each_change_in_order(world: World) {
    let mut app = world.start(
        "xjob run --quiet --name app sh -c 'pusher params; xjob param set rate 1; xjob param set mode old; \
         xjob param set rate 2; pusher params; pusher changes'",
    );
    let mut lines = |count| (0..count).map(|_| app.line()).collect::<Vec<_>>();
    assert_eq!(lines(5), ["0.5 -1 0 plain", "2 2 0 old", "was mode=old", "was rate=2", "ready"]);
    world.sh("xjob param set app rate -1.5 && xjob param set rate -1.5 --job app && xjob param unset app mode").ok();
    assert_eq!(lines(3), ["rate=-1.5", "rate=-1.5", "mode=(unset)"]);
    world.sh("xjob param set last mode 'a béé' && xjob param set app fast ON && xjob param set app stop ''").ok();
    assert_eq!(app.finish().ok().out, "mode=a béé\nfast=ON\n-1.5 -1 1 a bé\n");

    assert_eq!(world.sh("xjob param get rate; xjob param get app mode").ok().out, "-1.5\na béé\n");
    assert_eq!(
        world.json("xjob param get rate --job app --json"),
        json!({"name": "rate", "value": "-1.5"})
    );
    assert_eq!(
        world.json("xjob param list app --json"),
        json!({"fast": "ON", "mode": "a béé", "rate": "-1.5", "stop": ""})
    );
    assert_eq!(world.events("param_set").len(), 9);
}

fn a_value_holds_for_units_that_start_later(world: World) {
    let site = Site::of_one(world, 2);
    site.submit("--name first gate go");
    let job = site.submit(
        "--after first --retries 1 sh -c 'pusher params >>seen; xjob param set mode again; \
         [ $XJOB_ATTEMPT = 2 ] && gate end'",
    );
    site.sh(&format!("xjob param set {job} rate 3")).ok();
    site.open("go");
    site.sorted("seen", 2);
    site.sh(&format!("xjob spawn {job} -- sh -c 'pusher params >>seen'")).ok();
    assert_eq!(site.sorted("seen", 3), ["3 3 0 again", "3 3 0 again", "3 3 0 plain"]);
    site.open("end");
    site.submit("--wait sh -c 'pusher params >other'");
    assert_eq!(site.read("other"), "0.5 -1 0 plain\n");
}

on_every_log!(
    a_running_application_receives_each_change_in_order,
    a_value_holds_for_units_that_start_later
);

#[test]
fn bad_parameters_are_refused() {
    let world = World::new(Log::Embedded);
    let held = world.hold(&format!("xjob run --quiet --name app sh -c '{HOLD}; pusher params'"));
    world.sh("xjob param set rate 1").says(1, "name a job");
    world.sh("xjob param set app 'a b' 1").says(1, "a name has up to 128 bytes");
    world.sh("xjob param set app rate $(printf %01025d 7)").says(1, "at most 1,024 bytes");
    world.sh("xjob param get app rate").says(1, "has no parameter \"rate\"");
    world.sh("xjob param unset app rate").says(1, "has no parameter \"rate\"");
    assert_eq!(world.sh("xjob param set app rate 1 --job app").code, Some(2));
    world.sh("for n in $(seq 256); do xjob param set app p$n 1 || exit; done").ok();
    world.sh("xjob param set app rate 1").says(1, "at most 256 parameters");
    world.sh("xjob param unset app p7 && xjob param set app rate $(printf %01024d 7)").ok();
    assert_eq!(held.finish().ok().out, "7 7 0 plain\n");
    world.sh("xjob param set app rate 1").says(0, "has ended");
}

#[test]
fn an_application_has_its_defaults_outside_a_job_and_while_the_log_is_away() {
    let mut world = World::new(Log::JetStream);
    assert_eq!(world.sh("pusher params").ok().out, "0.5 -1 0 plain\n");
    let mut held = world.hold(&format!("xjob run --quiet sh -c '{HOLD}; pusher params'"));
    world.sh("xjob param set last rate 1").ok();
    world.nats = None;
    held.close_input();
    assert_eq!(held.line(), "0.5 -1 0 plain");
}

#[test]
fn fortran_and_python_read_and_receive_them() {
    let world = World::new(Log::Embedded);
    let fortran = r#"
use xjob
type(xjob_change) :: change
print "(f3.1, 1x, i0, 1x, l1, 1x, a)", xjob_param("n", 0.5), xjob_param("n", -1), &
  xjob_param("fast", .false.), xjob_param("mode", "plain")
do while (xjob_next_change(change, 0.01d0))
  print "(a, 1x, a, 1x, l1)", change%name, change%value, change%is_set
end do
end
"#;
    let python = r#"
import os, xjob
print([xjob.param(*given) for given in [("n", 0.5), ("n", -1), ("fast", False), ("mode", "plain"), ("mode", 7), ("n",)]])
changes = xjob.changes()
print(list(iter(changes.poll, None)), changes.wait(0.01), flush=True)
if "XJOB_JOB" in os.environ:
    os.system("xjob param unset n")
print(next(changes, "no more"), xjob.param("n"))
"#;
    std::fs::write(world.path("program.f90"), fortran).unwrap();
    std::fs::write(world.path("program.py"), python).unwrap();
    world.sh(r#"gfortran "$SOURCE/sdk/c/xjob.f90" program.f90 "$BUILT/libxjob.a" -lpthread -ldl -o fortran"#).ok();
    let both = r#"./fortran && "$PYTHON" program.py"#;
    assert_eq!(
        world.sh(both).ok().out,
        "0.5 -1 F plain\n[0.5, -1, False, 'plain', 7, None]\n[] None\nno more None\n"
    );
    let set = "xjob param set n 3; xjob param set fast yes; xjob param set mode é";
    assert_eq!(
        world.sh(&format!("xjob run --quiet sh -c '{set}; {both}'")).ok().out,
        "3.0 3 T é\nn 3 T\nfast yes T\nmode é T\n[3.0, 3, True, 'é', 7, '3']\n\
         [('n', '3'), ('fast', 'yes'), ('mode', 'é')] None\n('n', None) None\n"
    );
}

#[test]
fn the_python_client_sets_them_through_the_api() {
    let world = World::new(Log::Server);
    let mut app = world.hold("xjob run --quiet --name app pusher changes");
    let python = r#"
import xjob.client
server = xjob.client.Server()
server.set_param("app", "net/rate", 0.25)
server.set_param("app", "fast", True)
server.set_param("app", "fast", None)
print(server.params("app"), server.call("GET", "/v1/jobs/app/params/net%2Frate"))
"#;
    std::fs::write(world.path("program.py"), python).unwrap();
    assert_eq!(
        world.sh(r#""$PYTHON" program.py"#).ok().out,
        "{'net/rate': '0.25'} {'name': 'net/rate', 'value': '0.25'}\n"
    );
    assert_eq!([(); 3].map(|()| app.line()), ["net/rate=0.25", "fast=true", "fast=(unset)"]);
}

#[test]
fn the_rust_client_sets_them_through_the_api() {
    let lab = crate::lab::Lab::new("", 0);
    let (api, job) = (lab.admin().api, lab.submit("true"));
    api.set_param(&job, "a/b", Some("1")).and(api.set_param(&job, "c", Some("2"))).unwrap();
    api.set_param(&job, "c", None).unwrap();
    assert_eq!(api.params(&job).unwrap(), [("a/b".into(), "1".into())].into());
    let refused = api.set_param(&job, "c", Some("\0")).unwrap_err();
    assert!(refused.to_string().contains("no zero byte"), "{refused}");
}
