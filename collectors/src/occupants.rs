//! How much a host is used by others than its agents' jobs: their CPU load, and their typing.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use procfs::process::Stat;
use procfs::{Current, Uptime};
use xjob_schemas::{Nanos, seconds};

use crate::Pid;
use crate::clock::process_cpu;
use crate::proc::{Proc, ticks};

/// Below this many cores in all, it is not worth reading every process to learn whose they are.
const QUIET_CORES: f64 = 0.05;
/// The load is their median, as a process that is reaped during a look spoils one.
const READINGS: usize = 3;
const EV_KEY: u64 = 1 << 1;

pub struct Occupants {
    looked: Instant,
    busy: Option<Nanos>,
    ours: Option<Ours>,
    seen: HashMap<Pid, Seen>,
    loads: VecDeque<f64>,
    last_input: SystemTime,
    /// They are only polled, and never read.
    keyboards: HashMap<PathBuf, File>,
}

/// The host's agents and supervisors, with all below them.
#[derive(Default)]
struct Ours {
    cpu: Nanos,
    terminals: HashSet<u64>,
}

/// A process of the host, as it was last read.
struct Seen {
    clock: Option<Nanos>,
    stat: Stat,
    is_root: bool,
}

fn entries(folder: &str) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

impl Ours {
    /// Reads again only the processes that have run, or whose parent has gone.
    fn read(seen: &mut HashMap<Pid, Seen>) -> Option<Self> {
        let (proc, own) = (Proc::mounted()?, std::process::id());
        let name = proc.name(own)?;
        let pids: HashSet<Pid> = entries("/proc").filter_map(|(pid, _)| pid.parse().ok()).collect();
        let read = |pid, clock| {
            let stat = proc.stat(pid)?;
            let role = || proc.command(pid)?.into_iter().nth(1);
            let is_root = pid == own
                || [&name, "xjob", "exe"].contains(&&*stat.comm)
                    && role().is_some_and(|role| role == "agent" || role == "supervise");
            Some(Seen { clock, stat, is_root })
        };
        let mut before = std::mem::take(seen);
        for &pid in &pids {
            let clock = process_cpu(pid);
            let same = before.remove(&pid).filter(|it| {
                let parent = it.stat.ppid as Pid;
                clock.is_some() && it.clock == clock && (parent == 0 || pids.contains(&parent))
            });
            seen.extend(same.or_else(|| read(pid, clock)).map(|it| (pid, it)));
        }
        let all: Vec<_> = seen.values().map(|it| &it.stat).collect();
        Some(Self::among(&all, |stat| seen[&(stat.pid as Pid)].is_root))
    }

    fn among(all: &[&Stat], is_root: impl Fn(&Stat) -> bool) -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        all.iter().for_each(|stat| children.entry(stat.ppid).or_default().push(stat));
        let roots: Vec<_> = all.iter().filter(|stat| is_root(stat)).collect();
        let (mut ours, mut seen, mut left) = (Self::default(), HashSet::new(), roots.clone());
        while let Some(stat) = left.pop() {
            if seen.insert(stat.pid) {
                ours.cpu += ticks(stat.utime + stat.stime) + ticks(stat.cutime + stat.cstime);
                ours.terminals.insert(u64::from(stat.tty_nr as u32));
                left.extend(children.get(&stat.pid).into_iter().flatten());
            }
        }
        // The terminal that an agent was started in is a person's.
        roots.iter().for_each(|root| _ = ours.terminals.remove(&u64::from(root.tty_nr as u32)));
        ours
    }
}

/// The device number of each, and when input was last read from it.
fn terminals() -> impl Iterator<Item = (u64, SystemTime)> {
    let numbered = |folder, prefix| {
        entries(folder).filter(move |(name, _)| {
            name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok())
        })
    };
    numbered("/dev/pts", "").chain(numbered("/dev", "tty")).filter_map(|(_, path)| {
        let terminal = fs::metadata(path).ok()?;
        Some((terminal.rdev(), terminal.accessed().ok()?))
    })
}

impl Occupants {
    /// Takes the first look, which gives no load yet.
    pub fn watch() -> Self {
        let uptime = Uptime::current().map_or(Duration::ZERO, |uptime| uptime.uptime_duration());
        let mut occupants = Self {
            looked: Instant::now(),
            busy: None,
            ours: None,
            seen: HashMap::new(),
            loads: VecDeque::new(),
            last_input: SystemTime::now() - uptime,
            keyboards: HashMap::new(),
        };
        occupants.look();
        occupants
    }

    pub fn look(&mut self) {
        let span = std::mem::replace(&mut self.looked, Instant::now()).elapsed().as_secs_f64();
        let busy = crate::node::cpu().map(|[(_, busy), _]| busy);
        let cores = |now: Option<Nanos>, before: Option<Nanos>| {
            Some(seconds(now? - before?) / span).filter(|cores| *cores >= 0.0)
        };
        let mut load = cores(busy, std::mem::replace(&mut self.busy, busy));
        let mut typed: Vec<_> = terminals().filter(|&(_, time)| time > self.last_input).collect();
        if load.is_none_or(|load| load >= QUIET_CORES) || !typed.is_empty() {
            let before = std::mem::replace(&mut self.ours, Ours::read(&mut self.seen));
            let own = cores(self.ours.as_ref().map(|ours| ours.cpu), before.map(|ours| ours.cpu));
            load = load.zip(own).map(|(all, own)| (all - own).max(0.0));
        }
        if let Some(load) = load {
            self.loads.truncate(READINGS - 1);
            self.loads.push_front(load);
        }
        if let Some(ours) = &self.ours {
            typed.retain(|(device, _)| !ours.terminals.contains(device));
        }
        let pressed = self.keys_were_pressed().then(SystemTime::now);
        let times = typed.into_iter().map(|(_, time)| time).chain(pressed);
        self.last_input = times.fold(self.last_input, SystemTime::max).min(SystemTime::now());
    }

    /// On any device with keys or buttons that this account may open. Opening one anew empties it.
    fn keys_were_pressed(&mut self) -> bool {
        let mut pressed = false;
        self.keyboards.retain(|_, device| {
            let mut polled = [PollFd::new(device.as_fd(), PollFlags::POLLIN)];
            let has_news = poll(&mut polled, PollTimeout::ZERO) == Ok(1);
            pressed |= polled[0].revents() == Some(PollFlags::POLLIN);
            !has_news
        });
        for (name, path) in entries("/dev/input").filter(|(name, _)| name.starts_with("event")) {
            let open = || {
                let kinds = format!("/sys/class/input/{name}/device/capabilities/ev");
                let kinds = u64::from_str_radix(fs::read_to_string(kinds).ok()?.trim(), 16).ok()?;
                let mut options = File::options();
                let options = options.read(true).custom_flags(libc::O_NONBLOCK);
                (kinds & EV_KEY != 0).then(|| options.open(&path).ok())?
            };
            if !self.keyboards.contains_key(&path) {
                self.keyboards.extend(open().map(|device| (path.clone(), device)));
            }
        }
        pressed
    }

    /// In cores, over the last few looks.
    pub fn load(&self) -> Option<f64> {
        let mut loads = Vec::from(self.loads.clone());
        loads.sort_by(f64::total_cmp);
        loads.get(loads.len().checked_sub(1)? / 2).copied()
    }

    /// Since the last input, or since the boot.
    pub fn idle(&self) -> Duration {
        self.last_input.elapsed().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;

    use super::*;

    #[test]
    fn ours_is_all_below_agents_and_supervisors_once() {
        let process = |(pid, name, parent, terminal, own, reaped): (_, _, _, _, u32, u32)| {
            let line = format!(
                "{pid} ({name}) S {parent} 0 0 {terminal} 0 0 0 0 0 0 {own} 0 {reaped} 0{}",
                " 0".repeat(35)
            );
            Stat::from_read(line.as_bytes()).unwrap()
        };
        let all = [
            (2, "shell", 1, 70, 1000, 1000),
            (3, "xjob", 2, 70, 1, 2),
            (4, "xjob", 3, 0, 4, 8),
            (5, "interactive", 4, 71, 16, 0),
            (6, "xjob", 1, 0, 32, 0),
            (7, "adopted", 6, 0, 64, 0),
            (8, "editor", 1, 72, 1000, 0),
        ];
        let ours = Ours::among(&all.map(process).each_ref(), |stat| stat.comm == "xjob");
        assert_eq!((ours.cpu, ours.terminals), (ticks(127), HashSet::from([71])));
    }
}
