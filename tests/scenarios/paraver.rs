//! Reads a Paraver trace with BSC's `ptd`, which checks syntax, and then checks what that misses:
//! the mistakes that Paraver itself loads without a word, and shows wrongly.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use crate::world::{Ran, World, repository};

/// Application, task and thread.
pub(crate) type Row = [i64; 3];

#[derive(Default)]
pub(crate) struct Trace {
    pub duration: i64,
    /// The number of threads of each task of each application.
    pub applications: Vec<Vec<i64>>,
    /// Begin, end and state.
    pub states: BTreeMap<Row, Vec<[i64; 3]>>,
    /// Times and values, by row and the label of their type.
    pub events: BTreeMap<(Row, String), Vec<[i64; 2]>>,
    pub forks: Vec<(Row, Row)>,
    /// By level.
    pub names: BTreeMap<String, Vec<String>>,
}

fn numbers(text: &str, separator: char) -> Vec<i64> {
    let exact = |field: &str| field.parse().ok().filter(|number| (0..1 << 53).contains(number));
    text.split(separator)
        .map(|field| exact(field).unwrap_or_else(|| panic!("{field:?} in {text}")))
        .collect()
}

impl Trace {
    pub(crate) fn checked(world: &World, stem: &str) -> Self {
        let mut ptd = Command::new(repository().join("target/venv/bin/ptd"));
        Ran::from(
            ptd.args(["comprovar", "-e"])
                .arg(world.path(&format!("{stem}.prv")))
                .output()
                .expect("tests/run installs ptd"),
        )
        .ok();
        let [prv, pcf, row] =
            ["prv", "pcf", "row"].map(|extension| world.read(&format!("{stem}.{extension}")));
        assert!(
            [&prv, &pcf, &row]
                .iter()
                .all(|text| text.bytes().all(|byte| byte == b'\n' || (32..127).contains(&byte)))
        );
        let (header, body) = prv.split_once('\n').unwrap();
        let mut trace = Self::default();
        let nodes = trace.read_header(header);
        trace.read_body(body, &pcf);
        for section in row.split_terminator("\n\n") {
            let (heading, names) = section.split_once('\n').unwrap();
            let ["LEVEL", level, "SIZE", size] = heading.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{heading}")
            };
            assert_eq!(names.lines().count().to_string(), size);
            trace.names.insert(level.into(), names.lines().map(String::from).collect());
        }
        let tasks = trace.applications.concat();
        let sizes =
            [nodes, trace.applications.len(), tasks.len(), tasks.iter().sum::<i64>() as usize];
        assert_eq!(["NODE", "APPL", "TASK", "THREAD"].map(|level| trace.names[level].len()), sizes);
        assert!(sizes[3] <= 65_535 && trace.states.len() == sizes[3]);
        trace
    }

    /// Returns the number of nodes.
    fn read_header(&mut self, header: &str) -> usize {
        let (duration, rest) = header.split_once("):").unwrap().1.split_once("_ns:").unwrap();
        let (nodes, rest) = rest.split_once("):").unwrap();
        let (nodes, cpus) = nodes.split_once('(').unwrap();
        let (count, applications) = rest.split_once(':').unwrap();
        let nodes: usize = nodes.parse().unwrap();
        assert_eq!(numbers(cpus, ',').len(), nodes);
        for application in applications.trim_end_matches(')').split("):") {
            let (size, tasks) = application.split_once('(').unwrap();
            let tasks: Vec<_> = tasks.split(',').map(|task| numbers(task, ':')).collect();
            assert!(
                tasks.len().to_string() == size
                    && tasks
                        .iter()
                        .all(|task| task[0] > 0 && (1..=nodes as i64).contains(&task[1]))
            );
            self.applications.push(tasks.iter().map(|task| task[0]).collect());
        }
        assert_eq!(self.applications.len().to_string(), count);
        self.duration = duration.parse().unwrap();
        nodes
    }

    fn read_body(&mut self, body: &str, pcf: &str) {
        let after = |heading| pcf.split(heading).skip(1);
        let labels: BTreeMap<_, _> = after("\nEVENT_TYPE\n0 ")
            .map(|block| block.lines().next().unwrap().split_once(' ').unwrap())
            .collect();
        let states: BTreeSet<_> = after("\nSTATES\n")
            .next()
            .unwrap()
            .lines()
            .map_while(|line| Some(line.split_once(' ')?.0))
            .collect();
        let declared = |fields: &[i64]| {
            let &[0, application, task, thread, ..] = fields else { panic!("{fields:?}") };
            assert!(
                (1..=self.applications[application as usize - 1][task as usize - 1])
                    .contains(&thread)
            );
            [application, task, thread]
        };
        let mut clock = 0;
        for fields in body.lines().map(|line| numbers(line, ':')) {
            let (row, time) = (declared(&fields[1..]), fields[5]);
            assert!(
                (std::mem::replace(&mut clock, time)..=self.duration).contains(&time),
                "{fields:?} is out of order"
            );
            match (fields[0], &fields[6..]) {
                (1, &[end, state]) => {
                    let earlier = self.states.entry(row).or_default();
                    assert!(
                        earlier.last().map_or(0, |last| last[1]) == time && time < end,
                        "{fields:?} overlaps or leaves a gap"
                    );
                    assert!(states.contains(state.to_string().as_str()));
                    earlier.push([time, end, state]);
                }
                (2, pairs) => {
                    for pair in pairs.chunks(2) {
                        self.events
                            .entry((row, labels[pair[0].to_string().as_str()].into()))
                            .or_default()
                            .push([time, pair[1]]);
                    }
                }
                (3, rest) if rest.len() == 9 && rest[5] >= time => {
                    self.forks.push((row, declared(&rest[1..])))
                }
                _ => panic!("{fields:?}"),
            }
        }
        assert!(self.states.values().all(|states| states.last().unwrap()[1] == self.duration));
    }

    /// The values that are not 0 of one event type on one row.
    pub(crate) fn values(&self, row: Row, label: &str) -> Vec<i64> {
        let events = self.events.get(&(row, label.into())).into_iter().flatten();
        events.map(|event| event[1]).filter(|&value| value != 0).collect()
    }

    pub(crate) fn seconds_in(&self, row: Row, state: i64) -> f64 {
        self.states[&row]
            .iter()
            .filter(|span| span[2] == state)
            .map(|span| span[1] - span[0])
            .sum::<i64>() as f64
            / 1e9
    }
}
