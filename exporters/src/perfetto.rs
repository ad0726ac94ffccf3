//! Perfetto traces: a track for each process and thread, with slices for their lives and regions,
//! and a counter track for each series. Perfetto sorts on loading, so this writes as it reads.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use prost::Message;
use xjob_schemas::{
    Definition, LiveProcess, LiveThread, Metric, Nanos, ProcessRecord, Region, Row, Series, TaskId,
    ThreadRecord, Value,
};

use crate::{Output, Sink, Unit};

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;
/// Perfetto takes a pid for one process. One that was used before gets a number above any real one.
const SPARE_PIDS: i32 = 1 << 22;

/// The few fields of Perfetto's own messages that are needed, under the same names.
#[derive(Clone, PartialEq, Message)]
struct Packets {
    #[prost(message, repeated, tag = "1")]
    packet: Vec<TracePacket>,
}

#[derive(Clone, PartialEq, Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Clone, PartialEq, Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessDescriptor>,
    #[prost(uint64, tag = "5")]
    parent_uuid: u64,
    #[prost(message, optional, tag = "8")]
    counter: Option<()>,
}

#[derive(Clone, PartialEq, Message)]
struct ProcessDescriptor {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(string, tag = "6")]
    process_name: String,
}

#[derive(Clone, PartialEq, Message)]
struct TrackEvent {
    #[prost(int32, tag = "9")]
    r#type: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(double, optional, tag = "44")]
    double_counter_value: Option<f64>,
}

/// The tracks of one process, or of the unit itself.
struct Group {
    uuid: u64,
    pid: i32,
    tracks: HashMap<String, u64>,
}

pub(crate) struct Trace {
    out: Output,
    last_uuid: u64,
    pids: HashSet<i32>,
    /// Of the current unit, which is group 0.
    groups: HashMap<TaskId, Group>,
}

impl Trace {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            out: Output::create(path)?,
            last_uuid: 0,
            pids: HashSet::new(),
            groups: HashMap::new(),
        })
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.out.finish()
    }

    fn write(&mut self, packet: TracePacket) -> Result<()> {
        Ok(self.out.write_all(
            &Packets { packet: vec![TracePacket { trusted_packet_sequence_id: 1, ..packet }] }
                .encode_to_vec(),
        )?)
    }

    fn describe(&mut self, track: TrackDescriptor) -> Result<()> {
        self.write(TracePacket { track_descriptor: Some(track), ..Default::default() })
    }

    fn event(
        &mut self,
        time: Nanos,
        kind: i32,
        track_uuid: u64,
        name: &str,
        value: Option<f64>,
    ) -> Result<()> {
        let event =
            TrackEvent { r#type: kind, track_uuid, name: name.into(), double_counter_value: value };
        self.write(TracePacket {
            timestamp: Some(time as u64),
            track_event: Some(event),
            ..Default::default()
        })
    }

    /// A track of a process, made if it is new. The process itself is described when it is over.
    fn track(
        &mut self,
        process: TaskId,
        pid: Option<u32>,
        name: &str,
        is_counter: bool,
    ) -> Result<u64> {
        let group = self.groups.entry(process).or_insert_with(|| {
            self.last_uuid += 1;
            let pid = pid
                .map(|pid| pid as i32)
                .filter(|&pid| self.pids.insert(pid))
                .unwrap_or(SPARE_PIDS + self.last_uuid as i32);
            Group { uuid: self.last_uuid, pid, tracks: HashMap::new() }
        });
        if let Some(&uuid) = group.tracks.get(name) {
            return Ok(uuid);
        }
        self.last_uuid += 1;
        let (uuid, parent_uuid) = (self.last_uuid, group.uuid);
        group.tracks.insert(name.into(), uuid);
        self.describe(TrackDescriptor {
            uuid,
            name: name.into(),
            parent_uuid,
            counter: is_counter.then_some(()),
            process: None,
        })?;
        Ok(uuid)
    }

    fn slice(&mut self, track: u64, name: &str, from: Nanos, to: Nanos) -> Result<()> {
        self.event(from, SLICE_BEGIN, track, name, None)?;
        self.event(to, SLICE_END, track, "", None)
    }

    fn end_group(&mut self, process: TaskId, process_name: String) -> Result<()> {
        let Some(Group { uuid, pid, .. }) = self.groups.remove(&process) else { return Ok(()) };
        self.describe(TrackDescriptor {
            uuid,
            process: Some(ProcessDescriptor { pid, process_name }),
            ..Default::default()
        })
    }
}

impl Sink for Trace {
    fn sample(
        &mut self,
        _: Unit,
        process: Option<&ProcessRecord>,
        thread: Option<&ThreadRecord>,
        row: &Row,
    ) -> Result<()> {
        // Of a thread, only its CPU time: a track for each of its counters would bury the rest.
        let wanted = |&(metric, _): &(Metric, i64)| {
            if thread.is_some() { metric == Metric::CPU } else { metric != Metric::STATE }
        };
        for (info, value) in row
            .values
            .iter()
            .filter(wanted)
            .filter_map(|(metric, value)| Some((metric.info()?, value)))
        {
            let name = thread.map_or_else(
                || info.name.into(),
                |thread| format!("thread {} {}", thread.tid, info.name),
            );
            let track = self.track(row.process, process.map(|process| process.pid), &name, true)?;
            self.event(row.time, COUNTER, track, "", Some(info.scale(value)))?;
        }
        Ok(())
    }

    fn series(&mut self, _: Unit, definition: &Definition, series: &Series) -> Result<()> {
        let track = self.track(
            series.process,
            series.pid,
            &definition.name,
            definition.kind != xjob_schemas::MetricType::Text,
        )?;
        series.times.iter().zip(&series.values).try_for_each(|(&time, value)| match value {
            Value::Text(text) => self.event(time, INSTANT, track, text, None),
            number => self.event(time, COUNTER, track, "", crate::number(definition, number)),
        })
    }

    fn region(&mut self, _: Unit, region: &Region) -> Result<()> {
        let track = self.track(
            region.process,
            Some(region.pid),
            &format!("thread {} regions", region.tid),
            false,
        )?;
        self.slice(track, &region.name, region.started, region.ended)
    }

    fn thread_over(&mut self, LiveThread { record, .. }: &LiveThread, at: Nanos) -> Result<()> {
        let track = self.track(record.process, None, &format!("thread {}", record.tid), false)?;
        self.slice(track, &record.name, record.started, at)
    }

    fn process_over(
        &mut self,
        unit: Unit,
        LiveProcess { record, .. }: &LiveProcess,
        at: Nanos,
    ) -> Result<()> {
        let track =
            self.track(record.id, Some(record.pid), &format!("process {}", record.pid), false)?;
        self.slice(track, &record.name, record.started, at)?;
        self.end_group(record.id, format!("{}{}", unit.prefix(), record.name))
    }

    fn end(&mut self, unit: Unit) -> Result<()> {
        let name = unit.job.spec.as_ref().map_or("", |spec| &spec.name);
        let groups: Vec<_> = self.groups.keys().copied().collect();
        groups.into_iter().try_for_each(|group| {
            self.end_group(group, format!("{}job {name} {}", unit.prefix(), unit.job.id))
        })
    }
}
