//! Puts in a batch job's folder all that its carriers need, and says what to ask of the batch system.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use xjob_drivers::Request;
use xjob_schemas::{BatchRequest, Body, Filter, JobId, Stream, Topic};
use xjob_store::Log;

use super::book::tag;
use super::folder::{DEPOT, MANIFEST, Manifest, PRISTINE, Paper};
use super::line::{Fault, Line};
use super::post::Site;
use crate::replay;
use crate::worker::wire::{Key, Start};

/// The batch job may run this much longer than its units, which are ended by their supervisors.
const MARGIN: Duration = Duration::from_secs(60);

/// `starts` are in the order of their ranks.
pub(super) fn request(
    site: &Site,
    key: Key,
    starts: &[Start],
    folder: &Path,
    program: &str,
) -> Result<Request, Fault> {
    let (cluster, gang) = (&site.cluster, starts.len() > 1);
    let asked = starts[0].recipe.as_ref().map(|blobs| blobs.0.batch.clone());
    let BatchRequest { queue, account, flags, dialect, nodes, tasks } = asked.unwrap_or_default();
    let limits: Option<Vec<_>> = starts.iter().map(|start| start.terms.time_limit).collect();
    // Memory and GPUs were shared out on the understanding that every node has as many tasks.
    let even = nodes.zip(tasks.or(nodes)).filter(|&(nodes, tasks)| tasks.is_multiple_of(nodes));
    let even = even.and_then(|(nodes, tasks)| tasks.checked_div(nodes));
    let folder = folder.to_string_lossy().into_owned();
    let request = Request {
        tag: tag(key),
        command: vec![program.into(), "carry".into(), folder.clone()],
        folder,
        gang,
        nodes: nodes.filter(|_| !gang),
        tasks: if gang { Some(starts.len() as u32) } else { tasks },
        tasks_per_node: if gang { per_node(&*site.log(), key.0)? } else { even },
        cpus: starts.iter().map(|start| start.slot.cpus).fold(1, u32::max),
        memory_bytes: starts.iter().filter_map(|start| start.terms.memory_limit_bytes).max(),
        gpus: starts.iter().map(|start| start.terms.gpus.count_ones()).fold(0, u32::max),
        time_limit: limits
            .into_iter()
            .flatten()
            .max()
            .map(|limit| Duration::from_nanos(limit as u64) + MARGIN),
        queue: queue.or(cluster.queue.clone()),
        account: account.or(cluster.account.clone()),
        cluster_flags: cluster.flags.clone(),
        flags,
        dialect,
        before: cluster.before.as_deref().map(before),
        after: cluster.after.clone(),
    };
    site.driver.check(&request).map(|()| request).map_err(Fault::Refused)
}

/// Its failure is told by a trap, as the step may also leave by `exit` or a syntax error.
fn before(step: &str) -> String {
    let tell =
        r#"code=$?; [ "${XJOB_STEP-}" = 0 ] || echo "the --before step ended with $code" >&2"#;
    format!("env -0 > {PRISTINE}\ntrap '{tell}' EXIT\n{step}\n\nXJOB_STEP=$?; (exit $XJOB_STEP)")
}

/// How many of a gang's units are to share a node, if the job says.
fn per_node(log: &dyn Log, job: JobId) -> xjob_store::Result<Option<u32>> {
    let mut spread = None;
    replay::surely(log, Filter::job(Stream::Events, job).about(Topic::Job), None, |message, _| {
        if let Body::JobSubmitted(spec) = message.body {
            let parts =
                [&spec.main].into_iter().chain(&spec.parts).filter(|part| part.one_per_node);
            spread.get_or_insert(parts.map(|part| part.per_node.unwrap_or(1)).min());
        }
    })?;
    Ok(spread.flatten())
}

pub(super) fn pack(
    site: &Site,
    line: &Line,
    starts: Vec<Start>,
    folder: &Path,
) -> Result<(), Fault> {
    let put = |path, bytes: Result<_, rmp_serde::encode::Error>| {
        line.put(path, bytes.map_err(|error| Fault::Refused(error.to_string()))?, 0o600)
    };
    // Whoever wrote the job straight to the log may have the log's address. On another host an embedded one is of no use.
    let url = std::env::var("XJOB_URL").ok().map(|url| ("XJOB_URL".into(), url));
    let home = site.location.home().to_string_lossy().into_owned();
    let home = site.cluster.ssh.is_none().then(|| ("XJOB_HOME".into(), home));
    let manifest = Manifest {
        cluster: site.name.clone(),
        units: starts.iter().map(|start| start.attempt.unit).collect(),
        task_variable: site.driver.rank_variable().map(String::from),
        prefixes: site.driver.variables().into(),
        log_variables: url.into_iter().chain(home).filter(|_| starts[0].pass.is_none()).collect(),
    };
    put(folder.join(MANIFEST), rmp_serde::to_vec_named(&manifest))?;
    let (log, mut stocked) = (site.log(), BTreeSet::new());
    for mut start in starts {
        let (unit, Some(blobs)) = (start.attempt.unit, start.recipe.clone()) else { continue };
        // Its processes are all over the allocation, and the limit is for each task.
        if blobs.0.batch.nodes.or(blobs.0.batch.tasks).is_some() {
            start.terms.memory_limit_bytes = None;
        }
        for name in log.depot_names(start.job, unit, start.attempt.rank, &blobs.0)? {
            if stocked.insert(name.clone()) {
                line.put(folder.join(DEPOT).join(&name), log.depot_file(&name)?, 0o600)?;
            }
        }
        put(Paper::Start.of(folder, unit), rmp_serde::to_vec_named(&start))?;
    }
    Ok(())
}
