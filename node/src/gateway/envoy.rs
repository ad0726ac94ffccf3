//! The envoy: xjob on a cluster's login host, as one account. It runs the batch system's commands,
//! and reads and writes the shared folder. It keeps nothing, and finishes what it has begun if its gateway goes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use xjob_schemas::Bytes;
use xjob_store::{make_folder, replace_file};

use super::folder::{self, Trail};
use super::lookout::Lookout;
use super::talk::{Answer, Ask, FRAME_BYTES, GREETING, LONGEST_RUN, Reply};
use crate::worker::wire;

const DEFAULT_FOLDER: &str = ".xjob/driven";
const STDOUT_BYTES: u64 = 8 << 20;
const STDERR_BYTES: u64 = 16 << 10;

#[derive(Default)]
struct Envoy {
    env: Mutex<BTreeMap<String, String>>,
    lookout: Lookout,
}

/// Standard input and output are the line to the gateway.
pub fn represent() -> Result<()> {
    let out = Mutex::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    super::lock(&out).write_all(format!("\n{GREETING}").as_bytes())?;
    let envoy = Envoy::default();
    std::thread::scope(|scope| {
        while let Ok((number, ask)) = wire::read_from::<(u64, Ask)>(io::stdin(), FRAME_BYTES) {
            let (envoy, out) = (&envoy, &out);
            let is_stirring = !matches!(ask, Ask::Collect { .. });
            scope.spawn(move || {
                let reply: Reply = envoy.answer(ask).map_err(|error| format!("{error:#}"));
                let _ = wire::write_to(&*super::lock(out), &(number, reply));
                if is_stirring {
                    envoy.lookout.stir();
                }
            });
        }
        envoy.lookout.stir();
    });
    Ok(())
}

impl Envoy {
    fn answer(&self, ask: Ask) -> Result<Answer> {
        let about = |path: &Path| format!("cannot use {}", path.display());
        Ok(match ask {
            Ask::Open { folder, env } => {
                *super::lock(&self.env) = env;
                let program = crate::local::own_program().get_program().to_string_lossy().into();
                Answer::Opened { root: root(folder.as_deref().unwrap_or(DEFAULT_FOLDER))?, program }
            }
            Ask::Run { command, unset, input, timeout, sending } => {
                self.run(&command, &unset, &input.0, timeout, sending)?
            }
            Ask::IsSending(path) => Answer::Whether(File::open(path).is_ok_and(|file| {
                matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock))
            })),
            Ask::Put { path, bytes, mode } => {
                replace_file(&path, &bytes.0)?;
                fs::set_permissions(&path, fs::Permissions::from_mode(mode))?;
                Answer::Done
            }
            Ask::Append { path, bytes } => {
                folder::append(&path, &bytes.0).with_context(|| about(&path))?;
                Answer::Done
            }
            Ask::Tail { path, most } => {
                let from = path.metadata().map_or(0, |file| file.len().saturating_sub(most));
                Answer::Bytes(folder::read(&path, from, most).ok().map(Bytes))
            }
            Ask::Withdraw(path) => Answer::Whether(match Trail::begin(&path, Trail::WITHDRAWN) {
                Err(error) if error.kind() == ErrorKind::NotFound => true,
                begun => begun.with_context(|| about(&path))? || Trail::read(&path).is_withdrawn,
            }),
            Ask::Remove(path) => match fs::remove_dir_all(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Answer::Done,
                removed => removed.map(|()| Answer::Done).with_context(|| about(&path))?,
            },
            Ask::Stir => Answer::Done,
            Ask::Collect { watches, waits } => self.lookout.collect(&watches, waits),
        })
    }

    /// Its streams are files, as what it leaves running would keep a pipe open.
    fn run(
        &self,
        words: &[String],
        unset: &[String],
        input: &[u8],
        timeout: Duration,
        sending: Option<PathBuf>,
    ) -> Result<Answer> {
        let (program, arguments) = words.split_first().context("the driver's command is empty")?;
        let mut stdin = match &sending {
            Some(path) => {
                File::options().read(true).write(true).create(true).truncate(true).open(path)?
            }
            None => super::scratch_file()?,
        };
        // Some file systems have no locks.
        let _ = stdin.try_lock();
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        let (stdout, stderr) = (super::scratch_file()?, super::scratch_file()?);
        let mut command = Command::new(program);
        let added = super::lock(&self.env).clone().into_iter().map(|it| (it.0.into(), it.1.into()));
        let kept = std::env::vars_os().chain(added).filter(|(name, _)| {
            !unset.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        });
        command.args(arguments).env_clear().envs(kept);
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        if let Some(folder) = sending.as_deref().and_then(Path::parent) {
            command.current_dir(folder);
        }
        let mut child = match super::set_apart(&mut command).spawn() {
            Ok(child) => child,
            Err(error) => return Ok(Answer::Unstartable(error.to_string())),
        };
        let (began, timeout) = (Instant::now(), timeout.min(LONGEST_RUN));
        while child.try_wait()?.is_none() {
            if began.elapsed() > timeout {
                child.kill().and_then(|()| child.wait())?;
                bail!("it gave no answer in {} s, and was killed", timeout.as_secs());
            }
            let pause = began.elapsed() / 10;
            std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(200)));
        }
        ensure!(stdout.metadata()?.len() <= STDOUT_BYTES, "{program} printed more than 8 MiB");
        Ok(Answer::Ran {
            code: child.wait()?.code(),
            stdout: text(stdout, STDOUT_BYTES)?,
            stderr: text(stderr, STDERR_BYTES)?,
        })
    }
}

fn text(mut file: File, most: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.take(most).read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// In a folder that is not in the home, each account has one of its own.
fn root(folder: &str) -> Result<PathBuf> {
    let folder = Path::new(folder.strip_prefix("~/").unwrap_or(folder));
    let root = if folder.is_absolute() {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        folder.join(format!("xjob-{}", crate::account()))
    } else {
        std::env::home_dir().context("the account has no home")?.join(folder)
    };
    make_folder(&root)?;
    let is_own = root.symlink_metadata()?.uid() == nix::unistd::geteuid().as_raw();
    ensure!(is_own, "{} belongs to another account", root.display());
    Ok(root)
}
