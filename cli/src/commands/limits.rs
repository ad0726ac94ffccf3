//! `xjob limits`

use std::io::Write;

use anyhow::{Result, ensure};
use xjob_api::{LimitsView, Shares};
use xjob_schemas::{Nanos, nanos, seconds};

use super::{print_json, service};
use crate::args::{LimitsArgs, LimitsCommand, Setting};
use crate::table::Table;
use crate::text::{self, bytes, duration, maybe};

pub(crate) fn limits(args: LimitsArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let shares = service.shares()?;
    let Some(LimitsCommand::Set(args)) = args.change else {
        return if args.json { print_json(out, &shares) } else { Ok(table(&shares).write(out)?) };
    };
    let own = |user| {
        shares
            .users
            .iter()
            .find(|share| share.name == user)
            .map(|share| share.limits)
            .unwrap_or_default()
    };
    let (old, mut changes) = (args.user.as_deref().map_or(shares.defaults, own), 0);
    let in_seconds =
        |time: Option<Setting<Nanos>>| time.map(|Setting(time)| Setting(time.map(seconds)));
    macro_rules! changed {
        ($($field:ident: $new:expr),*) => {
            LimitsView { $($field: $new.inspect(|_| changes += 1).map_or(old.$field, |Setting(new)| new)),* }
        };
    }
    let new = changed! {
        cpus: args.cpus, gpus: args.gpus, memory_bytes: args.mem, jobs: args.jobs, time_limit_s: in_seconds(args.time),
        priority: args.priority, default_time_limit_s: in_seconds(args.default_time), default_memory_bytes: args.default_mem
    };
    ensure!(changes > 0, "say what is to change, such as --cpus 16");
    service.set_limits(args.user.as_deref(), new)
}

fn table(shares: &Shares) -> Table {
    let mut table = Table::new(&[
        "USER",
        ">RUNNING",
        ">CHARGED",
        ">RECENT USE",
        ">CPUS",
        ">GPUS",
        ">MEMORY",
        ">JOBS",
        ">TIME",
        ">PRIORITY",
        ">DEFAULT TIME",
        ">DEFAULT MEM",
    ]);
    let mut row = |first: [String; 4], limits: &LimitsView| {
        let time = |time: Option<f64>| duration(time.map(nanos));
        let [cpus, gpus, jobs] = [limits.cpus, limits.gpus, limits.jobs].map(maybe);
        let caps = [
            cpus,
            gpus,
            bytes(limits.memory_bytes),
            jobs,
            time(limits.time_limit_s),
            maybe(limits.priority),
        ];
        table.row(
            first
                .into_iter()
                .chain(caps)
                .chain([time(limits.default_time_limit_s), bytes(limits.default_memory_bytes)]),
        );
    };
    row(["(all)", "", "", ""].map(String::from), &shares.defaults);
    for user in &shares.users {
        let (charged, recent) =
            (text::number(user.charged_cpus), duration(Some(nanos(user.recent_use_cpu_s))));
        row(
            [user.name.clone(), user.running_jobs.to_string(), charged, recent],
            &user.effective_limits,
        );
    }
    table
}
