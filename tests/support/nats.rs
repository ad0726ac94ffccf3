//! A real nats-server on a free loopback port, for the length of one test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

pub(crate) struct Nats {
    program: &'static str,
    store: TempDir,
    options: Vec<String>,
    /// Each server has a loopback address to itself, so its port stays free while it is down.
    host: String,
    port: i32,
    credentials: &'static str,
    process: Option<Child>,
}

impl Nats {
    pub(crate) const INSTALLED: &str = "nats-server";
    /// From `tests/install-nats`. Unlike Debian 12's, it is given replicas.
    const LATER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/nats/nats-server");

    pub(crate) fn start() -> Self {
        Self::start_with(&["--jetstream"])
    }

    pub(crate) fn start_with(options: &[&str]) -> Self {
        let mut nats = Self::prepare(options);
        nats.resume();
        nats
    }

    pub(crate) fn cluster() -> Vec<Self> {
        Self::cluster_of(Self::LATER)
    }

    /// Three servers, set up as in the example that users get, and tagged `server0` to `server2`.
    pub(crate) fn cluster_of(program: &'static str) -> Vec<Self> {
        let mut servers: Vec<_> = (0..3).map(|_| Self::prepare(&[])).collect();
        let mut example = include_str!("../../deploy/nats-cluster.conf").to_owned();
        for (server, number) in servers.iter().zip(1..) {
            example = example.replace(&format!("HOST_{number}"), &server.host);
        }
        for (number, server) in servers.iter_mut().enumerate() {
            let path = server.store.path().join("nats.conf");
            let own = example
                .replace("THIS_ADDRESS", &server.host)
                .replace("store_dir: \"/var/lib/nats\"", "");
            std::fs::write(&path, format!("{own}server_tags: [server{number}]\n")).unwrap();
            server.options = ["--config", path.to_str().unwrap(), "--http_port", "8222"]
                .map(String::from)
                .into();
            (server.program, server.credentials) = (program, "xjob:CLIENT_PASSWORD@");
            server.resume();
        }
        // Servers of 2.10.27 that first start together now and then leave one out, for good.
        for _ in 0..10 {
            servers.iter().for_each(Self::await_health);
            let names_all = |page: String| servers.iter().all(|it| page.contains(&it.host));
            if servers.iter().filter_map(|server| server.page("jsz")).any(names_all) {
                return servers;
            }
            servers.iter_mut().for_each(Self::kill);
            for server in &mut servers {
                std::fs::remove_dir_all(server.store().join("jetstream")).unwrap();
                server.resume();
            }
        }
        panic!("the nats-servers do not form a cluster");
    }

    /// Of the monitoring port of a server in a cluster.
    fn page(&self, path: &str) -> Option<String> {
        let (mut line, mut answer) = (TcpStream::connect((&*self.host, 8222)).ok()?, String::new());
        write!(line, "GET /{path} HTTP/1.0\r\n\r\n").ok()?;
        line.read_to_string(&mut answer).ok()?;
        answer.starts_with("HTTP/1.0 200").then_some(answer)
    }

    /// Until a server of a cluster has caught up with the others.
    pub(crate) fn await_health(&self) {
        let mut tries = (0..1800).inspect(|_| std::thread::sleep(Duration::from_millis(50)));
        assert!(tries.any(|_| self.page("healthz").is_some()), "nats-server does not get healthy");
    }

    fn prepare(options: &[&str]) -> Self {
        let store = TempDir::new().unwrap();
        let [a, b, c, ..] =
            xjob_schemas::stable_hash(&[store.path().to_str().unwrap()]).to_le_bytes();
        let host = format!("127.{}.{b}.{}", a % 254 + 1, c % 254 + 1);
        let options = options.iter().map(ToString::to_string).collect();
        Self {
            program: Self::INSTALLED,
            store,
            options,
            host,
            port: -1,
            credentials: "",
            process: None,
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://{}{}:{}", self.credentials, self.host, self.port)
    }

    /// Sends a request to a server that wants no credentials, and returns the answer.
    #[allow(dead_code, reason = "not every suite asks")]
    pub(crate) fn ask(&self, subject: &str, body: &str) -> String {
        let mut line = TcpStream::connect((&*self.host, self.port as u16)).unwrap();
        write!(
            line,
            "CONNECT {{}}\r\nSUB answer 1\r\nPUB {subject} answer {}\r\n{body}\r\n",
            body.len()
        )
        .unwrap();
        let lines = BufReader::new(line).lines().map(Result::unwrap);
        lines.skip_while(|line| !line.starts_with("MSG")).nth(1).unwrap()
    }

    /// Starts the server again, at the same address and with the same data.
    pub(crate) fn resume(&mut self) {
        // Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new(self.program);
        command.env("PATH", path).args(&self.options).stderr(Stdio::piped());
        command
            .args(["--addr", &self.host, "--port", &self.port.to_string(), "--store_dir"])
            .arg(self.store.path());
        // SAFETY: prctl is safe to call between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?))
        };
        let mut process = command.spawn().expect("nats-server is installed: tests/run installs it");
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        self.process = Some(process);
        let listening = lines
            .find(|line| line.contains("Listening for client connections"))
            .expect("nats-server starts");
        self.port = listening.rsplit(':').next().unwrap().parse().unwrap();
        lines.find(|line| line.contains("Server is ready")).expect("nats-server gets ready");
        std::thread::spawn(move || lines.for_each(drop));
    }

    #[allow(dead_code, reason = "not every suite asks")]
    pub(crate) fn upgrade(&mut self) {
        self.program = Self::LATER;
        self.resume();
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub(crate) fn store(&self) -> &std::path::Path {
        self.store.path()
    }

    /// Kills the server and starts it with no data.
    pub(crate) fn wipe(&mut self) {
        self.kill();
        self.store = TempDir::new().unwrap();
        self.resume();
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}
