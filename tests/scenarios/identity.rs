//! Setting a server up, logging in, and what becomes of credentials.

use serde_json::json;

use crate::site::Daemon;
use crate::world::{Log, World, column, list};

#[test]
fn a_lab_is_set_up_over_tls_with_tokens_and_certificates() {
    let world = World::new(Log::Embedded);
    let server = "env XJOB_HOME=$HOME/server xjob server";
    world.sh(&format!("{server} init --tls --listen 0 --nats-listen 0 && {server} check")).ok();
    world.sh(&format!("{server} init")).says(1, "exists; edit it");
    let _server = Daemon::start(&world, &format!("{server} --json >addresses"));
    let addresses: serde_json::Value =
        serde_json::from_str(&world.sorted("addresses", 1)[0]).unwrap();
    let [url, join, token_file] =
        ["url", "join_token", "admin_token_file"].map(|field| addresses[field].as_str().unwrap());
    assert!(url.starts_with("https://") && join.starts_with("tls://"));
    let _agent = Daemon::start(
        &world,
        "env XJOB_HOME=$HOME/node XJOB_URL=$(cat server/server/join-token) xjob agent --allow-root",
    );
    let bare = |url: &str| url.split('#').next().unwrap().to_owned();
    world.sh(&format!("xjob login {} <{token_file}", bare(url))).says(1, "cannot make a safe link");
    world.sh(&format!("XJOB_URL={} xjob ps", bare(join))).says(1, "certificate");
    world.sh(&format!("echo xjob_wrong | xjob login {url}")).says(1, "not known");
    world.sh("xjob login http://0.0.0.0:1").says(1, "on loopback with http://");
    world.sh(&format!("xjob login {url} <{token_file}")).says(0, "you are");
    world
        .sh("xjob user set ana --account $(id -un) && xjob credential create --user ana >token")
        .ok();
    world.sh("xjob credential create --user ana --certificate --label laptop >ana.pem").ok();

    let (laptop, desk) = ("export XJOB_HOME=$HOME/laptop;", "export XJOB_HOME=$HOME/desk;");
    world.sh(&format!("{laptop} xjob login {url} --certificate ana.pem")).says(0, "you are ana");
    world
        .sh(&format!(r"{desk} printf '\357\273\277%s\r\n' $(cat token) | xjob login {url}"))
        .says(0, "you are ana");
    world.sh(&format!("{laptop} xjob submit --wait -- xjob whoami")).ok();
    assert_eq!(world.sh(&format!("{desk} xjob logs last")).ok().out, "ana\n");
    let curl = format!("curl --silent --cacert server/server/ca.pem {}/v1/me", bare(url));
    assert_eq!(world.json(&format!("{curl} --cert ana.pem"))["name"], "ana");
    assert!(world.json(&curl)["error"].as_str().unwrap().contains("give a token"));

    let (secret, open) = (
        world.read("token"),
        "find server node home laptop desk -maxdepth 0 -perm /077; find server desk \\( -name '*.pem' -o -name '*token' -o -name login.json \\) -perm /077",
    );
    assert_eq!(world.sh(&format!("grep -rlF {} server node; {open}", secret.trim())).out, "");
    let credentials = world.json(&format!("{desk} xjob credential list --json"));
    assert_eq!(column(list(&credentials), "kind"), json!(["token", "certificate"]));
    world.sh(&format!("{desk} xjob credential revoke {}", credentials[1]["id"])).ok();
    world.sh(&format!("{laptop} xjob ps")).says(1, "revoked");
    world.sh("xjob user remove ana && xjob user set ana").ok();
    world.sh(&format!("{desk} xjob ps")).says(1, "revoked");
    assert_eq!(world.json(&format!("{desk} xjob logout; xjob ps --all --json")), json!([]));
    world.sh("xjob user set $(id -un) --admin=false").says(1, "the last administrator");
}

#[test]
fn saved_credentials_go_to_no_other_server() {
    let (world, other) = (World::new(Log::Server), World::new(Log::Server));
    world.sh("xjob login").says(0, "you are");
    world.sh("env -u XJOB_TOKEN xjob ps").ok();
    world
        .sh(&format!("env -u XJOB_TOKEN XJOB_URL={} xjob ps", other.server.as_ref().unwrap().url))
        .says(1, "give a token");
}

#[test]
fn a_configuration_file_is_read_as_saved_or_refused_with_its_fault() {
    let world = World::new(Log::Embedded);
    let check = |bytes: &[u8]| {
        std::fs::write(world.path("c.toml"), bytes).unwrap();
        world.sh("xjob server check c.toml")
    };
    check("\u{feff}listen = \"0.0.0.0:1\"\r\n\r\n[smtp]\r\nhost = 'mail'\r\nfrom = 'xjob <a@b.example>'".as_bytes()).ok();
    let faults = [
        ("\nlisen = 1", "line 2: unknown field `lisen`"),
        ("listen = 'head'", "line 1: invalid socket address"),
        ("hosts = ['https://head']", "not a host's name"),
        ("webhook_hosts = ['*']", "webhook_hosts"),
        ("key = 'key.pem'", "both certificate and key"),
        ("[smtp]\nhost = 'mail'\nfrom = 'a@b.example'\nsecurity = 'none'", "only on loopback"),
        ("t\0l\0s\0", "not UTF-8"),
    ];
    faults.into_iter().for_each(|(text, cause)| check(text.as_bytes()).says(1, cause));
    world.sh("xjob server check /dev/zero").says(1, "larger than 1 MiB");
    world.sh("XJOB_URL=nats://0.0.0.0:1 xjob server").says(1, "must start with tls://");
    world.sh("XJOB_URL=https://localhost xjob agent").says(1, "join token");
    world.sh("xjob ui --listen 0.0.0.0:0").says(1, "only on loopback");
}
