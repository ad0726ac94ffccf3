//! Runs a nats-server for a cluster that has none.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use xjob_node::warn;
use xjob_store::replace_file;

/// By default, a store that is over 3/4 of the space that is free at a start takes no more writes.
const ROOM: &str = "jetstream { max_file_store: 1000TB }\n";
const RESTART_PAUSE: Duration = Duration::from_millis(500);
/// The nats-server of a `server` that was killed may still be closing its files.
const LOCK_TRIES: usize = 50;

pub struct NatsServer {
    folder: PathBuf,
    address: SocketAddr,
    /// The child has it too, so that two never share the store.
    lock: File,
}

impl NatsServer {
    /// Returns its address once it is ready. It is started again whenever it ends, and ends with this process.
    /// `tls` names a file in the folder that has a certificate and its key.
    pub fn start(
        folder: PathBuf,
        address: SocketAddr,
        password: &str,
        tls: Option<&str>,
    ) -> Result<SocketAddr> {
        let lock = File::create(folder.join("lock"))?;
        let is_locked =
            |_| lock.try_lock().inspect_err(|_| std::thread::sleep(RESTART_PAUSE / 10)).is_ok();
        ensure!(
            (0..LOCK_TRIES).any(is_locked),
            "another `xjob server` is using {}",
            folder.display()
        );
        // A named account, because servers before 2.9.23 can let anyone past a plain authorization block.
        let accounts = format!(
            "accounts {{ XJOB {{ jetstream: enabled, users: [{{ user: xjob, password: {password:?} }}] }} }}\n"
        );
        let tls = tls.map(|file| format!("tls {{ cert_file: {file:?}, key_file: {file:?} }}\n"));
        let settings = accounts + ROOM + &tls.unwrap_or_default();
        replace_file(&folder.join("nats.conf"), settings.as_bytes())?;
        let (mut server, (ready, started)) =
            (Self { folder, address, lock }, std::sync::mpsc::channel());
        // The child's death signal is tied to the thread that started it.
        std::thread::spawn(move || {
            let mut child = match server.launch() {
                Ok(child) => child,
                Err(error) => return drop(ready.send(Err(error))),
            };
            let _ = ready.send(Ok(server.address));
            loop {
                let _ = child.wait().map(|status| {
                    warn(format_args!("nats-server has ended ({status}); starting it again"))
                });
                std::thread::sleep(RESTART_PAUSE);
                child = server
                    .launch()
                    .inspect_err(|error| warn(format_args!("{error:#}")))
                    .unwrap_or(child);
            }
        });
        started.recv()?
    }

    fn launch(&mut self) -> Result<Child> {
        let port =
            if self.address.port() == 0 { "-1".into() } else { self.address.port().to_string() };
        // Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
        let path =
            [std::env::var_os("PATH").unwrap_or_default(), "/usr/sbin".into()].join(":".as_ref());
        let mut command = Command::new("nats-server");
        command
            .env("PATH", path)
            .current_dir(&self.folder)
            .stdin(self.lock.try_clone()?)
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        command.args([
            "--config",
            "nats.conf",
            "--jetstream",
            "--store_dir",
            ".",
            "--port",
            &port,
            "--addr",
            &self.address.ip().to_string(),
        ]);
        let prepare = || {
            Ok(SigSet::empty()
                .thread_set_mask()
                .and_then(|()| nix::sys::prctl::set_pdeathsig(Signal::SIGINT))?)
        };
        // SAFETY: it makes only system calls, which is allowed between fork and exec.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let mut child = child
            .context("cannot start nats-server; install it, or set XJOB_URL to one that runs")?;
        let (mut lines, mut last) = (
            BufReader::new(child.stderr.take().expect("it is piped")).lines().map_while(Result::ok),
            String::new(),
        );
        while let Some(line) = lines.next() {
            if line.contains("Listening for client connections") {
                self.address.set_port(line.rsplit(':').next().unwrap_or_default().parse()?);
            } else if line.contains("Server is ready") {
                let troubles =
                    lines.filter(|line| line.contains("[ERR]") || line.contains("[FTL]"));
                std::thread::spawn(move || {
                    troubles.for_each(|line| warn(format_args!("nats-server: {line}")))
                });
                return Ok(child);
            } else if !last.contains("[FTL]") {
                last = line;
            }
        }
        let _ = child.wait();
        bail!("nats-server did not start: {}", last.rsplit("] ").next().unwrap_or_default())
    }
}
