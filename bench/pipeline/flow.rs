//! Simulated nodes, each with a connection and a job of its own, and the aggregators that fold what they send.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xjob_aggregator::UnitFold;
use xjob_node::now;
use xjob_schemas::{
    Body, Filter, JobId, Message, Nanos, NodeReport, Readings, Row, SECOND, Samples, Stream,
    node_id, seconds,
};
use xjob_store::{JetStream, Log, Position, Record};

use crate::{endless, samples};

const REPORT: Nanos = 3 * SECOND;

fn one_by_one(body: Body) -> Vec<Body> {
    let Body::ProcessSamples(Readings { samples: Samples(rows), .. }) = body else {
        return Vec::new();
    };
    let alone = |row: &Row, value| {
        let samples = Samples(vec![Row { values: [value].into(), ..*row }]);
        Body::ProcessSamples(Readings { samples, ..Readings::default() })
    };
    rows.iter().flat_map(|row| row.values.iter().map(|value| alone(row, value))).collect()
}

fn job_in(shard: u32, shards: u32) -> JobId {
    let mut jobs = std::iter::repeat_with(|| JobId::of_job(fastrand::u64(..)));
    jobs.find(|&job| Filter::job(Stream::Samples, job).shard_among(shards) == shard)
        .expect("it is endless")
}

/// Returns how many samples and bytes the log has acknowledged. A paced node keeps the recording's time, and reports itself.
fn node(
    log: &JetStream,
    job: JobId,
    recorded: &[Message],
    began: Nanos,
    until: Nanos,
    manner: &str,
) -> Result<[usize; 2]> {
    let writer = fastrand::u64(1..);
    let (own, delay) =
        (node_id(&job.to_string()), began + fastrand::i64(0..SECOND) - recorded[0].time);
    let (mut seq, mut sent, mut reported) = (0, [0; 2], began);
    for (time, body) in endless(recorded) {
        if manner == "paced" {
            std::thread::sleep(Duration::from_nanos((time + delay - now()).max(0) as u64));
            if now() - reported >= REPORT {
                reported += REPORT;
                log.append(&[Record::from(&Message::lone(
                    own,
                    0,
                    writer,
                    now(),
                    Body::NodeReport(NodeReport::default()),
                ))])?;
            }
        }
        for body in if manner == "single" { one_by_one(body) } else { vec![body] } {
            if now() >= until {
                return Ok(sent);
            }
            seq += 1;
            let (count, record) = (
                samples(&body),
                Record::from(&Message { job, unit: 0, writer, seq, time: now(), body }),
            );
            sent = [sent[0] + count, sent[1] + record.payload.len()];
            log.append(&[record])?;
        }
    }
    unreachable!("it is endless")
}

#[derive(Default)]
struct Folded {
    samples: usize,
    missing: u64,
    /// Of each message: how long it took from before it was encoded until it was folded, and when it was made.
    delays: Vec<(Nanos, Nanos)>,
    last: Nanos,
    cpu: Nanos,
}

fn aggregate(log: &JetStream, shard: u32, after: Position, is_sent: &AtomicBool) -> Result<Folded> {
    let mut reader = log.read(Filter { shard, ..Filter::stream(Stream::Samples) }, after)?;
    let (mut folds, mut folded) = (HashMap::new(), Folded::default());
    loop {
        let was_sent = is_sent.load(Ordering::SeqCst);
        let entries = reader.next(Duration::from_millis(200))?;
        if entries.is_empty() && was_sent {
            folded.missing = folds.values().map(|fold: &UnitFold| fold.unread(0)).sum();
            let schedule = std::fs::read_to_string("/proc/thread-self/schedstat")?;
            folded.cpu = schedule.split(' ').next().unwrap_or_default().parse()?;
            return Ok(folded);
        }
        for entry in entries {
            let message = Message::decode(&entry.payload)?;
            if message.job.is_of_job() {
                let fold =
                    folds.entry(message.job).or_insert_with(|| UnitFold::new(message.writer));
                folded.samples += if fold.apply(&message) { samples(&message.body) } else { 0 };
                fold.take_ended();
            }
            folded.last = now();
            folded.delays.push((folded.last - message.time, message.time));
        }
    }
}

pub(crate) fn run(
    recorded: &[Message],
    url: &str,
    nodes: usize,
    length: i64,
    manner: &str,
) -> Result<Value> {
    let connect =
        |count| (0..count).map(|_| JetStream::connect(url)).collect::<Result<Vec<_>, _>>();
    let senders = connect(nodes)?;
    let ends = senders[0].ends(Stream::Samples)?;
    let (readers, is_sent, began) = (connect(ends.len())?, &AtomicBool::new(false), now());
    let jobs = (0..ends.len() as u32).cycle().map(|shard| job_in(shard, readers.len() as u32));
    let (sent, folded) = std::thread::scope(|scope| {
        let shards = (0..).zip(&readers).zip(ends);
        let aggregators: Vec<_> = shards
            .map(|((shard, log), end)| scope.spawn(move || aggregate(log, shard, end, is_sent)))
            .collect();
        let until = began + length * SECOND;
        let nodes: Vec<_> = senders
            .iter()
            .zip(jobs)
            .map(|(log, job)| scope.spawn(move || node(log, job, recorded, began, until, manner)))
            .collect();
        let sent: Vec<_> = nodes.into_iter().map(|node| node.join()).collect();
        is_sent.store(true, Ordering::SeqCst);
        let sent = sent.into_iter().map(|sent| sent.expect("it does not panic"));
        let folded = aggregators.into_iter().map(|it| it.join().expect("it does not panic"));
        (sent.collect::<Result<Vec<_>>>(), folded.collect::<Result<Vec<_>>>())
    });
    let (sent, folded) = (sent?, folded?);
    let [samples, bytes] = [0, 1].map(|part| sent.iter().map(|sent| sent[part]).sum::<usize>());
    let arrived: usize = folded.iter().map(|shard| shard.samples).sum();
    ensure!(
        arrived == samples && folded.iter().all(|shard| shard.missing == 0),
        "{arrived} of {samples} samples were folded"
    );
    let mut delays: Vec<_> = folded.iter().flat_map(|shard| shard.delays.iter().copied()).collect();
    delays.sort_unstable();
    let later = delays.iter().filter(|(_, made)| *made > began + length * SECOND / 3);
    let later: Vec<_> = later.map(|&(delay, _)| delay).collect();
    Ok(json!({
        "samples": samples,
        "bytes": bytes,
        "messages": delays.len(),
        "seconds": seconds(folded.iter().map(|shard| shard.last).max().unwrap_or(began) - began),
        "fold_cpu_s": seconds(folded.iter().map(|shard| shard.cpu).sum()),
        "delay_p50_s": seconds(later[later.len() / 2]),
        "delay_p99_s": seconds(later[later.len() * 99 / 100]),
        "delay_max_s": seconds(delays[delays.len() - 1].0),
    }))
}
