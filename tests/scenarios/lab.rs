//! A [`Site`] behind a server, with several users.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;

use serde_json::Value;
use xjob_client::{Error, Login};

use crate::site::{Server, Site};
use crate::world::{Log, Ran, World};

pub(crate) struct Lab(pub Site);

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

pub(crate) struct Person<'a> {
    lab: &'a Lab,
    pub token: String,
    pub api: xjob_client::Server,
}

impl Lab {
    /// Over plain HTTP, with these lines as its configuration file. It has no node if `cpus` is 0.
    pub(crate) fn new(config: &str, cpus: u32) -> Self {
        let mut world = World::new(Log::JetStream);
        let init = world.json("XJOB_HOME=$HOME/server xjob server init --json");
        std::fs::write(init["config_file"].as_str().unwrap(), config).unwrap();
        world.server = Some(Server::start(&world, "--no-manager"));
        Self(if cpus == 0 { Site::new(world, "", &[]) } else { Site::of_one(world, cpus) })
    }

    pub(crate) fn kill_server(&mut self) {
        self.0.world.server.as_mut().unwrap().daemon.end(nix::sys::signal::SIGKILL);
    }

    /// Where it was before.
    pub(crate) fn start_server(&mut self) {
        self.0.world.server =
            Some(Server::start(self, &format!("--no-manager --listen {}", self.address())));
    }

    fn own(&self) -> &Server {
        self.server.as_ref().unwrap()
    }

    pub(crate) fn address(&self) -> &str {
        self.own().url.trim_start_matches("http://")
    }

    pub(crate) fn login(&self, token: &str) -> Login {
        Login::with_token(&self.own().url, token)
    }

    pub(crate) fn with(&self, token: &str) -> Person<'_> {
        Person {
            lab: self,
            token: token.into(),
            api: xjob_client::Server::new(&self.login(token)).unwrap(),
        }
    }

    pub(crate) fn admin(&self) -> Person<'_> {
        self.with(&self.own().token)
    }

    /// Their jobs run as the tests' own account, unless the flags say otherwise.
    pub(crate) fn add(&self, name: &str, flags: &str) -> Person<'_> {
        assert_ne!(
            name,
            xjob_node::account(),
            "the administrator has the account's name; run the tests as another"
        );
        let script = format!(
            "xjob user set {name} --account $(id -un) {flags} && xjob credential create --user {name}"
        );
        self.with(self.sh(&script).ok().out.trim())
    }

    /// Sends these bytes, and returns the connection.
    pub(crate) fn dial(&self, request: &str) -> TcpStream {
        let mut line = TcpStream::connect(self.address()).unwrap();
        line.write_all(request.as_bytes()).unwrap();
        line
    }

    /// The whole answer to a request with these lines in its head.
    pub(crate) fn raw(&self, start: &str, head: &str) -> String {
        let (host, mut answer) = (format!("Host: {}\r\n", self.address()), String::new());
        let host = if head.contains("Host:") { "" } else { &host };
        self.dial(&format!("{start} HTTP/1.1\r\n{host}Connection: close\r\n{head}\r\n"))
            .read_to_string(&mut answer)
            .unwrap();
        answer
    }
}

impl Person<'_> {
    pub(crate) fn sh(&self, script: &str) -> Ran {
        self.lab.shell(script).env("XJOB_TOKEN", &self.token).output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn out(&self, script: &str) -> String {
        self.sh(script).ok().out.trim_end().into()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.api.call("GET", path, None).unwrap()
    }

    /// The status, with 200 for any success; and the answer or the cause.
    pub(crate) fn ask(&self, request: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let (method, path) = request.split_once(' ').unwrap();
        let headers = [&[("content-type", "application/json")], headers].concat();
        match self.api.bytes(method, path, &headers, body.as_bytes()) {
            Ok(bytes) => (200, String::from_utf8_lossy(&bytes).into()),
            Err(Error::Refused { status, cause }) => (status, cause),
            Err(error) => panic!("{request}: {error}"),
        }
    }

    pub(crate) fn bearer(&self) -> String {
        format!("Authorization: Bearer {}\r\n", self.token)
    }
}
