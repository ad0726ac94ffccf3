//! Replays what real collectors wrote about JOB, in the embedded log, and prints JSON.
//!
//! `pipeline JOB size`: how many samples it has, and the bytes that they take.
//! `pipeline JOB fill SAMPLES`: makes another job of at least so many in the embedded log.
//! `pipeline JOB flow URL NODES SECONDS batched|single|paced`: nodes send them through JetStream to an aggregator for each shard.

mod flow;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use xjob_node::{now, replay};
use xjob_schemas::{Body, Filter, JobId, Message, Nanos, Readings, Samples, Stream};
use xjob_store::{Location, Log, Position, Record};

/// A sample is one value of one metric at one time.
fn samples(body: &Body) -> usize {
    match body {
        // The row before it repeats the last message.
        Body::UnitSamples(Samples(rows)) => rows.last().map_or(0, |row| row.values.iter().len()),
        Body::ProcessSamples(readings) => {
            readings.samples.0.iter().map(|row| row.values.iter().len()).sum()
        }
        Body::MetricSamples(pushed) => pushed.series.iter().map(|series| series.values.len()).sum(),
        _ => 0,
    }
}

fn read(log: &dyn Log, stream: Stream, job: JobId) -> Result<Vec<Message>> {
    replay::messages(log, Filter::job(stream, job), Position::START)?
        .map(|found| Ok(found?.0))
        .collect()
}

fn size(recorded: &[Message]) -> Value {
    let (mut bytes, mut checkpoints, mut records) = (0, 0, 0);
    for message in recorded {
        let size = message.encode().len();
        bytes += size;
        match &message.body {
            Body::Checkpoint(_) => checkpoints += size,
            Body::ProcessSamples(Readings { samples, .. }) => {
                let body = Body::ProcessSamples(Readings {
                    samples: samples.clone(),
                    ..Readings::default()
                });
                records += size - Message { body, ..message.clone() }.encode().len();
            }
            _ => {}
        }
    }
    let samples: usize = recorded.iter().map(|message| samples(&message.body)).sum();
    json!({"samples": samples, "messages": recorded.len(), "bytes": bytes, "checkpoint_bytes": checkpoints, "record_bytes": records})
}

/// The samples of a job that goes on for ever: its start, and then its steady part again and again, later each time.
fn endless(recorded: &[Message]) -> impl Iterator<Item = (Nanos, Body)> {
    let is_steady = |message: &&Message| match &message.body {
        Body::ProcessSamples(readings) => {
            readings.processes.is_empty() && readings.threads.is_empty()
        }
        _ => true,
    };
    let half = &recorded[..recorded.len() * 3 / 4];
    let (start, steady) =
        half.split_at(half.len() - half.iter().rev().take_while(is_steady).count());
    let period = recorded[half.len()].time - steady[0].time;
    let rounds =
        (0..).flat_map(move |round| steady.iter().map(move |message| (message, round * period)));
    start.iter().map(|message| (message, 0)).chain(rounds).map(|(message, delay)| {
        let mut body = message.body.clone();
        if let Body::UnitSamples(samples) | Body::ProcessSamples(Readings { samples, .. }) =
            &mut body
        {
            samples.0.iter_mut().for_each(|row| row.time += delay);
        }
        (message.time + delay, body)
    })
}

fn fill(log: &dyn Log, source: JobId, recorded: &[Message], wanted: usize) -> Result<Value> {
    let (job, mut count, mut last) = (JobId::of_job(fastrand::u64(..)), 0, (0, now()));
    for (seq, (time, body)) in (1..).zip(endless(recorded)) {
        (count, last) = (count + samples(&body), (seq, time));
        log.append(&[Record::from(&Message {
            job,
            unit: 0,
            writer: recorded[0].writer,
            seq,
            time,
            body,
        })])?;
        if count >= wanted {
            break;
        }
    }
    for mut event in read(log, Stream::Events, source)? {
        if let Body::UnitEnded(report) = &mut event.body {
            (report.last_samples, report.wall, event.time) =
                (last.0, last.1 - recorded[0].time, last.1);
        }
        log.append(&[Record::from(&Message { job, ..event })])?;
    }
    Ok(json!({"job": job, "samples": count}))
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let job = words
        .first()
        .and_then(|job| job.parse().ok())
        .context("the first argument is a job's id")?;
    let log = Location::from_env()?.open()?;
    let recorded = read(&*log, Stream::Samples, job)?;
    let result = match words[1..] {
        ["size"] => size(&recorded),
        ["fill", count] => fill(&*log, job, &recorded, count.parse()?)?,
        ["flow", url, nodes, seconds, manner] => {
            flow::run(&recorded, url, nodes.parse()?, seconds.parse()?, manner)?
        }
        _ => bail!("see the top of bench/pipeline/main.rs"),
    };
    println!("{result}");
    Ok(())
}
