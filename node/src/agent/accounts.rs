//! Decides which local account a job runs as.

use std::ffi::CString;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{
    Gid, Uid, User, getegid, geteuid, getgrouplist, getgroups, setgid, setgroups, setuid,
};
use xjob_schemas::Launch;

use crate::Roster;
use crate::worker::wire::{Account, Pass};

pub(crate) struct Policy {
    pub node: String,
    pub allows_root: bool,
    /// The accounts are another host's, and known only by name.
    pub is_remote: bool,
}

impl Policy {
    fn check(&self, uid: Uid) -> Result<(), String> {
        if uid.is_root() && !self.allows_root {
            return Err(format!(
                "it would run as root on {}, whose agent was not given --allow-root",
                self.node
            ));
        }
        Ok(())
    }

    /// Whoever wrote the job straight to the log is as trusted as the agent, and has its account.
    pub(crate) fn admit_trusted(&self) -> Result<(), String> {
        if self.is_remote { Ok(()) } else { self.check(geteuid()) }
    }

    fn account(&self, name: &str) -> Result<Account, String> {
        let node = &self.node;
        if self.is_remote {
            let (uid, home) = (if name == "root" { 0 } else { u32::MAX }, Default::default());
            self.check(Uid::from_raw(uid))?;
            return Ok(Account { name: name.into(), uid, gid: uid, groups: Vec::new(), home });
        }
        let unknown = |error| format!("cannot look up the account {name} on {node}: {error}");
        let found = User::from_name(name)
            .map_err(unknown)?
            .ok_or_else(|| format!("{node} has no account {name}"))?;
        self.check(found.uid)?;
        if !geteuid().is_root() && found.uid != geteuid() {
            return Err(format!(
                "the agent on {node} is not root, so it cannot run jobs as {name}"
            ));
        }
        let groups =
            getgrouplist(&CString::new(name).unwrap_or_default(), found.gid).map_err(unknown)?;
        Ok(Account {
            name: found.name,
            uid: found.uid.as_raw(),
            gid: found.gid.as_raw(),
            groups: groups.into_iter().map(Gid::as_raw).collect(),
            home: found.dir.into_os_string().into(),
        })
    }

    /// For a job that came through a server. The error says why it cannot run here.
    pub(crate) fn admit(
        &self,
        roster: &Roster,
        user: &str,
        launch: &Launch,
    ) -> Result<Pass, String> {
        let node = &self.node;
        let name = roster.directory.users.get(user).and_then(|user| user.account_on(node));
        let name = name.ok_or_else(|| format!("user {user} has no account on {node}; an administrator maps one with `xjob user set`"))?;
        let account = self.account(name)?;
        let ((url, _), key) = roster
            .directory
            .site
            .as_ref()
            .zip(roster.key.as_ref())
            .ok_or("the log names no server")?;
        Ok(Pass {
            account,
            url: url.clone(),
            token: key.job_token(launch.job, launch.terms.first_unit),
        })
    }
}

/// For a pilot behind a server, whose units have its own account and token.
pub(super) fn own_pass() -> Result<Pass, String> {
    let variable = |name| std::env::var(name).map_err(|_| format!("its pilot has no {name}"));
    let account = Account {
        name: crate::account(),
        uid: geteuid().as_raw(),
        gid: getegid().as_raw(),
        groups: getgroups().into_iter().flatten().map(Gid::as_raw).collect(),
        home: std::env::home_dir().unwrap_or_default().into_os_string().into(),
    };
    Ok(Pass { account, url: variable("XJOB_URL")?, token: variable("XJOB_TOKEN")? })
}

/// The variables that supervisors take from their node.
pub(super) fn node_settings() -> impl Iterator<Item = (OsString, OsString)> {
    let is_kept = |name: &str| {
        ["XJOB_NVML", "XJOB_SCRATCH"].contains(&name) || name.starts_with("XJOB_STAGE_")
    };
    std::env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(is_kept))
}

impl Account {
    /// The process gets nothing of the agent's, whose environment has the log's credentials.
    pub(crate) fn assume(&self, command: &mut Command) {
        command.env_clear().envs(node_settings());
        if geteuid().is_root() {
            let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
            let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
            // SAFETY: it makes only system calls, which is allowed between fork and exec.
            unsafe {
                command.pre_exec(move || {
                    Ok(setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?)
                })
            };
        }
    }
}
