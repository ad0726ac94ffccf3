//! What a cluster's settings may be.

use xjob_drivers::Driver;
use xjob_schemas::{Cluster, Demand, Pilots, nanos};

use crate::limits::{Checked, MOST_CPUS, check_demand, require};

/// A pilot's node has this name and a job's id.
const NAME_BYTES: usize = 48;
const WORD_BYTES: usize = 1024;
const MOST_WORDS: usize = 100;
const SETTINGS_BYTES: usize = 256 << 10;
const MOST_PILOTS: u32 = 1000;

pub(super) fn name(name: &str) -> Checked {
    require(
        name.len() <= NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        "a cluster's name is up to 48 letters, digits, dots, - and _, and starts with a letter or digit",
    )?;
    require(name != "any", "a cluster cannot be named `any`, which means all of them")
}

fn words<'a>(what: &str, words: impl IntoIterator<Item = &'a String>) -> Checked {
    words.into_iter().enumerate().try_for_each(|(index, word)| {
        require(index < MOST_WORDS, &format!("there can be at most 100 of {what}"))?;
        require(
            (1..=WORD_BYTES).contains(&word.len()) && !word.contains(char::is_control),
            &format!("{what} must have 1 to 1,024 bytes, and no control character"),
        )
    })
}

fn host(what: &str, host: Option<&str>) -> Checked {
    let is_host = |host: &str| {
        (1..=255).contains(&host.len())
            && !host.starts_with('-')
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:".contains(c))
    };
    require(
        host.is_none_or(is_host),
        &format!("{what} must be a host's name or address, which does not start with -"),
    )
}

fn pilots(size: &Pilots, cluster: &Cluster) -> Checked {
    let Pilots { most, cpus, memory_bytes, time_limit_s, idle_s } = *size;
    require((1..=MOST_PILOTS).contains(&most), "a user can have from 1 to 1,000")?;
    check_demand(
        Demand { cpus, memory_bytes, time_limit: time_limit_s.map(nanos), retries: 0 },
        1,
    )?;
    require(time_limit_s.is_none_or(|limit| limit >= 5.0), "the time limit must be at least 5s")?;
    require(cluster.cpus.is_none_or(|all| cpus <= all), "one has more CPUs than the cluster")?;
    require(
        idle_s.is_none_or(|idle| (1.0..=86_400.0).contains(&idle)),
        "the idle time must be from 1s to 24h",
    )
}

pub(super) fn settings(cluster: &Cluster) -> Checked {
    let bytes = rmp_serde::to_vec_named(cluster).map_or(usize::MAX, |bytes| bytes.len());
    require(bytes <= SETTINGS_BYTES, "a cluster's settings can take at most 256 KiB")?;
    require(!cluster.driver.is_empty(), "it needs a driver; see `xjob cluster drivers`")?;
    words("driver", [&cluster.driver])?;
    Driver::of(cluster)?;
    host("ssh", cluster.ssh.as_deref()).and(host("gateway", cluster.gateway.as_deref()))?;
    require(cluster.ssh.is_some() || cluster.ssh_flags.is_empty(), "ssh flags need an ssh host")?;
    words("ssh_flags", &cluster.ssh_flags).and(words("flags", &cluster.flags))?;
    words("folder", &cluster.folder).and(words("program", &cluster.program))?;
    words("queue", &cluster.queue).and(words("account", &cluster.account))?;
    words("env", cluster.env.keys())?;
    let is_variable = |name: &String| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    require(
        cluster.env.keys().all(is_variable),
        "a variable's name has letters, digits and _, and does not start with a digit",
    )?;
    let mut texts = cluster.env.values().chain(&cluster.before).chain(&cluster.after);
    require(
        texts.all(|text| text.len() <= 16 << 10 && !text.contains('\0')),
        "a variable, `before` or `after` can have at most 16 KiB, and no NUL",
    )?;
    require(
        cluster.cpus.is_none_or(|cpus| (1..=MOST_CPUS).contains(&cpus)),
        "cpus must be from 1 to 1,000,000",
    )?;
    require(
        cluster.gpus.is_none_or(|gpus| gpus <= xjob_schemas::MOST_GPUS),
        "gpus must be at most 64",
    )?;
    require(
        cluster.submissions_per_s.is_none_or(|rate| (0.001..=1000.0).contains(&rate)),
        "submissions must be from 0.001 to 1,000 a second",
    )?;
    require(
        cluster.poll_s.is_none_or(|pause| (0.1..=3600.0).contains(&pause)),
        "the time between polls must be from 100ms to 1h",
    )?;
    require(cluster.attributes.len() <= MOST_WORDS, "there can be at most 100 attributes")?;
    xjob_node::OfferOptions::of_cluster(&cluster.attributes)
        .check()
        .map_err(|error| error.to_string())?;
    words("apps", cluster.apps.keys())?;
    cluster.apps.values().try_for_each(|app| words("an application's settings", app.keys()))?;
    let size = cluster.pilots.as_ref();
    size.map_or(Ok(()), |size| pilots(size, cluster)).map_err(|cause| format!("pilots: {cause}"))
}
