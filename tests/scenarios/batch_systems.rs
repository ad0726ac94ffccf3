//! Real Slurm, Grid Engine and sshd for one test, each with ports and folders of its own.

mod drivers;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::unistd::{geteuid, gethostname};
use tempfile::TempDir;

use crate::world::{PROGRAMS, Ran, skip, wait_for};

type Variables = BTreeMap<String, String>;

/// Daemons in a pid namespace, which ends with all that is in it when its input closes.
struct Host(Child);

impl Host {
    fn start(folder: &Path, env: &Variables, namespaces: &str, script: &str) -> Self {
        let log = fs::File::options().create(true).append(true).open(folder.join("log")).unwrap();
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--fork", "--mount-proc"]).args(namespaces.split_whitespace());
        unshare.args(["sh", "-c", &format!("(set -e; {script}) & cat; :")]);
        unshare.current_dir(folder).env_clear().envs(env).stdin(Stdio::piped());
        Self(unshare.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Prints the daemons' log if the test fails.
struct Folder(TempDir);

impl Folder {
    fn for_daemon(program: &str) -> Option<Self> {
        let namespaces = Command::new("unshare").args(["-pfmnu", "true"]).output();
        if !geteuid().is_root() || !namespaces.is_ok_and(|ran| ran.status.success()) {
            return skip(&format!("{program} needs root, and namespaces of its own"));
        }
        assert!(Path::new(program).exists(), "tests/run installs {program}");
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        Some(Self(folder))
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn sh(&self, env: &Variables, script: &str) -> Ran {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).current_dir(self.path()).env_clear().envs(env);
        shell.stdin(Stdio::null()).output().unwrap().into()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.path().join("log")).unwrap_or_default();
            log.lines().rev().take(30).for_each(|line| eprintln!("daemons, last first: {line}"));
        }
    }
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

fn variables(all: &[(&str, String)]) -> Variables {
    let path = format!("{}:/usr/bin:/bin:/usr/sbin", PROGRAMS.display());
    let all = all.iter().map(|(name, value)| (name.to_string(), value.clone()));
    [("PATH".into(), path)].into_iter().chain(all).collect()
}

/// The nodes `n1` and `n2`, of 4 CPUs and 4000 MiB, each with its own host name and pids; the partitions
/// `main` and `other`; no accounting. Any account may submit.
pub(crate) struct Slurm {
    nodes: [Option<Host>; 2],
    controller: Option<Host>,
    _munge: Host,
    folder: Folder,
    env: Variables,
}

impl Slurm {
    pub(crate) fn start() -> Option<Self> {
        Self::with("")
    }

    /// With more lines of `slurm.conf`, which prevail.
    pub(crate) fn with(settings: &str) -> Option<Self> {
        let folder = Folder::for_daemon("/usr/sbin/slurmctld")?;
        let (at, host) = (folder.path().display(), gethostname().unwrap().into_string().unwrap());
        let (host, [controller, n1, n2]) = (host.split('.').next().unwrap(), free_ports());
        let conf = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={controller}\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nSlurmUser=root\n\
             AuthInfo=socket={at}/munge.sock,cred_expire=15\nStateSaveLocation={at}/state\nSlurmdSpoolDir={at}/%n\n\
             SlurmctldPidFile={at}/controller.pid\nSlurmdPidFile={at}/%n.pid\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nReturnToService=2\nKillWait=10\n\
             SlurmdParameters=config_overrides\nSchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=2,bf_interval=2\n\
             NodeName=DEFAULT CPUs=4 RealMemory=4000\n\
             NodeName=n1 NodeAddr=127.0.0.1 Port={n1}\nNodeName=n2 NodeAddr=127.0.0.1 Port={n2}\n\
             PartitionName=main Nodes=n1,n2 Default=YES\nPartitionName=other Nodes=n2\n{settings}\n"
        );
        fs::write(folder.path().join("slurm.conf"), conf).unwrap();
        fs::write(folder.path().join("hosts"), format!("127.0.0.1 localhost {host} n1 n2\n"))
            .unwrap();
        let env = variables(&[("SLURM_CONF", format!("{at}/slurm.conf"))]);
        folder.sh(&env, "mkdir state n1 n2 && mungekey -c -k $PWD/munge.key").ok();
        let munged = "munged -F -f --socket $PWD/munge.sock --key-file $PWD/munge.key \
                      --pid-file $PWD/munge.pid --seed-file $PWD/munge.seed";
        let _munge = Host::start(folder.path(), &env, "", munged);
        wait_for("munged", || folder.path().join("munge.pid").exists().then_some(()));
        let mut slurm = Self { nodes: [None, None], controller: None, _munge, folder, env };
        slurm.start_controller();
        slurm.nodes = ["n1", "n2"].map(|name| {
            let script =
                format!("hostname {name}; mount --bind hosts /etc/hosts; slurmd -D -N {name}");
            Some(Host::start(slurm.folder.path(), &slurm.env, "--uts", &script))
        });
        wait_for("idle nodes", || {
            (slurm.sh("sinfo -hp main -o %D%t").out == "2idle\n").then_some(())
        });
        Some(slurm)
    }

    /// For `Cluster.env`, and for any of its commands. `PATH` has xjob and the workloads.
    pub(crate) fn env(&self) -> Variables {
        self.env.clone()
    }

    pub(crate) fn sh(&self, script: &str) -> Ran {
        self.folder.sh(&self.env, script)
    }

    /// It saves its state first. Jobs run on, and commands fail after some seconds.
    pub(crate) fn stop_controller(&mut self) {
        self.sh("scontrol shutdown slurmctld").ok();
        let stopped = self.folder.path().join("stopped");
        wait_for("slurmctld to stop", || fs::remove_file(&stopped).ok());
        self.controller = None;
    }

    pub(crate) fn start_controller(&mut self) {
        let script = "mount --bind hosts /etc/hosts; slurmctld -D; touch stopped";
        self.controller = Some(Host::start(self.folder.path(), &self.env, "", script));
        wait_for("slurmctld", || self.sh("scontrol ping").out.contains("UP").then_some(()));
    }

    /// Every process on `n1` or `n2` is killed, and Slurm is told, as it would take minutes to notice.
    pub(crate) fn crash_node(&mut self, name: &str) {
        self.nodes[usize::from(name == "n2")] = None;
        self.sh(&format!("scontrol update NodeName={name} State=DOWN Reason=crashed")).ok();
    }
}

/// One host with the queue `main` of 4 slots, and the parallel environments `smp` and `mpi`. It listens on every
/// address, so it has a network of its own: its jobs cannot reach the log, and only root can use its commands.
pub(crate) struct GridEngine {
    _host: Host,
    folder: Folder,
    env: Variables,
}

const GRID_ENGINE: &str = r#"
ip link set lo up; ip address add 127.0.0.2/8 dev lo
echo "127.0.0.1 localhost $(hostname)" > hosts; mount --bind hosts /etc/hosts
PATH=/usr/lib/gridengine:$PATH share=/usr/share/gridengine
mkdir -p default/common spool/qmaster/job_scripts spool/db spool/execd
for it in bin lib util utilbin; do ln -s /var/lib/gridengine/$it .; done
spool="s,/var/spool/gridengine/spooldb,$PWD/spool/db,; s,/var/spool/gridengine,$PWD/spool,"
sed "$spool; s/sgeadmin/none/" $share/default-bootstrap > default/common/bootstrap
echo localhost > default/common/act_qmaster; echo "localhost $(hostname)" > default/common/host_aliases
sed -E "$spool; s/^(min_.id).*/\1 0/; s,/usr/bin/mail,/bin/true,; s/00:00:15/00:00:01/; s/00:00:40/00:00:02/" \
    $share/default-configuration > configuration
spoolinit berkeleydb libspoolb $PWD/spool/db init
spooldefaults configuration configuration; spooldefaults managers root
spooldefaults complexes $share/util/resources/centry; spooldefaults usersets $share/util/resources/usersets
sge_qmaster; until qconf -as localhost; do sleep 0.1; done
qconf -ssconf | sed -E 's/^(schedule_interval).*/\1 0:0:1/' > it; qconf -Msconf it
for pe in smp mpi; do qconf -Ap $share/util/resources/pe/$pe; done
qconf -sq | sed -E 's/^qname.*/qname main/; s/^hostlist.*/hostlist localhost/; s/^slots.*/slots 4/
    s/^load_thresholds.*/load_thresholds NONE/; s/^pe_list.*/pe_list smp mpi/' > it; qconf -Aq it
sge_execd; touch ready"#;

impl GridEngine {
    pub(crate) fn start() -> Option<Self> {
        let folder = Folder::for_daemon("/usr/lib/gridengine/sge_qmaster")?;
        let at = folder.path().display().to_string();
        let mut env = variables(&[("SGE_ROOT", at.clone()), ("SGE_CELL", "default".into())]);
        let host = Host::start(folder.path(), &env, "--net", GRID_ENGINE);
        let wrappers = format!(
            r#"mkdir commands; for it in qsub qstat qdel qacct qmod qalter qconf qhold qrls; do
               echo '#!/bin/sh\nexec nsenter -t {} -n -m --wdns="$PWD"' /usr/lib/gridengine/$it '"$@"' > commands/$it
               done; chmod +x commands/*"#,
            host.0.id()
        );
        folder.sh(&env, &wrappers).ok();
        env.insert("PATH".into(), format!("{at}/commands:{}", env["PATH"]));
        let engine = Self { _host: host, folder, env };
        let up = "[ -e ready ] && qstat -f | grep main@ | grep -v -- -NA-";
        wait_for("Grid Engine's queue", || (engine.sh(up).code == Some(0)).then_some(()));
        Some(engine)
    }

    /// For `Cluster.env`. `PATH` has commands that enter its network, and xjob and the workloads.
    pub(crate) fn env(&self) -> Variables {
        self.env.clone()
    }

    pub(crate) fn sh(&self, script: &str) -> Ran {
        self.folder.sh(&self.env, script)
    }
}

/// Lets in `root` and `nobody`, each with a shell and an empty home. Sessions have pids of their own.
pub(crate) struct Sshd {
    host: Option<Host>,
    folder: Folder,
}

impl Sshd {
    /// For `Cluster.ssh`.
    pub(crate) const HOST: &str = "127.0.0.1";

    pub(crate) fn start() -> Option<Self> {
        let folder = Folder::for_daemon("/usr/sbin/sshd")?;
        let [port] = free_ports();
        let files = format!(
            r#"set -e; for key in host key-root; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            install -o nobody -m 600 key-root key-nobody; install -d -o nobody home/nobody; mkdir home/root
            sed -E "s,^(root|nobody)(:.*):[^:]*:[^:]*\$,\1\2:$PWD/home/\1:/bin/sh," /etc/passwd > passwd
            echo "[127.0.0.1]:{port} $(cat host.pub)" > known_hosts
            printf '%s\n' 'Port {port}' "IdentityFile $PWD/key-%u" "UserKnownHostsFile $PWD/known_hosts" \
                'BatchMode yes' 'IdentitiesOnly yes' > ssh_config
            printf '%s\n' 'ListenAddress 127.0.0.1:{port}' "HostKey $PWD/host" "AuthorizedKeysFile $PWD/key-root.pub" \
                'StrictModes no' 'PasswordAuthentication no' 'AllowUsers root nobody' "SetEnv PATH=$PATH" > sshd_config"#
        );
        folder.sh(&variables(&[]), &files).ok();
        let mut sshd = Self { host: None, folder };
        sshd.resume();
        Some(sshd)
    }

    /// For `Cluster.ssh_flags`.
    pub(crate) fn flags(&self) -> Vec<String> {
        vec!["-F".into(), self.folder.path().join("ssh_config").display().to_string()]
    }

    pub(crate) fn home(&self, account: &str) -> PathBuf {
        self.folder.path().join("home").join(account)
    }

    /// Its sessions end too.
    pub(crate) fn stop(&mut self) {
        self.host = None;
    }

    pub(crate) fn resume(&mut self) {
        let script =
            "mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd; mount --bind passwd /etc/passwd
                      /usr/sbin/sshd -D -e -f $PWD/sshd_config";
        self.host = Some(Host::start(self.folder.path(), &variables(&[]), "", script));
        let login = || self.folder.sh(&variables(&[]), "ssh -F ssh_config 127.0.0.1 true");
        wait_for("sshd", || (login().code == Some(0)).then_some(()));
    }
}
