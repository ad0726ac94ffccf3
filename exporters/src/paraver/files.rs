//! Writes the `.prv` and `.row` files, once every life has its row.

use std::io::{self, Write};

use anyhow::Result;
use xjob_schemas::Nanos;

use super::labels::{label, write_pcf};
use super::rows::Task;
use super::sorter::Sorter;
use super::{EVENT, Life, STATE, Trace, UnitLives};

/// Application, task and thread, each from 1. All zero for a thread whose process is unknown.
type Place = [u32; 3];

pub(super) fn write(trace: Trace, tasks: &[Task], zero: Nanos, end: Nanos) -> Result<()> {
    let Trace {
        mut prv,
        mut pcf,
        mut row,
        sorter,
        units,
        lives,
        names: numbered,
        types,
        pushed,
        ..
    } = trace;
    let mut names = vec![String::new(); numbered.len()];
    numbered.into_iter().for_each(|(name, index)| names[index] = label(&name));
    let applications: Vec<_> =
        tasks.chunk_by(|a, b| units[a.unit].job == units[b.unit].job).collect();
    let mut nodes: Vec<_> = units.iter().map(|unit| &unit.node).collect();
    nodes.sort();
    nodes.dedup_by_key(|(name, _)| name);
    let mut places = vec![Place::default(); lives.len()];
    for (application, tasks) in (1..).zip(&applications) {
        for (task, Task { rows, .. }) in (1..).zip(*tasks) {
            for (thread, lives) in (1..).zip(rows) {
                lives.iter().for_each(|&life| places[life as usize] = [application, task, thread]);
            }
        }
    }

    let date = jiff::Timestamp::from_nanosecond(zero.into())?.strftime("%d/%m/%Y at %H:%M");
    let cpus: Vec<_> = nodes.iter().map(|(_, cpus)| cpus.max(&1).to_string()).collect();
    write!(
        prv,
        "#Paraver ({date}):{}_ns:{}({}):{}",
        end - zero,
        nodes.len(),
        cpus.join(","),
        applications.len()
    )?;
    for tasks in &applications {
        let node =
            |task: &Task| nodes.partition_point(|(name, _)| *name <= units[task.unit].node.0);
        let tasks: Vec<_> =
            tasks.iter().map(|task| format!("{}:{}", task.rows.len(), node(task))).collect();
        write!(prv, ":{}({})", tasks.len(), tasks.join(","))?;
    }
    write_records(&mut prv, sorter, &places, zero)?;

    write_level(&mut row, "NODE", nodes.iter().map(|(name, _)| label(name)))?;
    write_level(
        &mut row,
        "APPL",
        applications.iter().map(|tasks| label(&units[tasks[0].unit].job)),
    )?;
    let row_name = |task: &Task, row: &[u32]| row_name(&units[task.unit], row, &lives, &names);
    write_level(&mut row, "TASK", tasks.iter().map(|task| row_name(task, &task.rows[0])))?;
    write_level(
        &mut row,
        "THREAD",
        tasks.iter().flat_map(|task| task.rows.iter().map(|row| row_name(task, row))),
    )?;
    write_pcf(&mut pcf, &types, &pushed, &names)?;
    [&mut prv, &mut pcf, &mut row].into_iter().try_for_each(Write::flush)?;
    [pcf, row, prv].into_iter().try_for_each(crate::Output::finish)
}

/// Each record starts by ending the line before it. Events of one thread and time share a line.
fn write_records(
    out: &mut impl Write,
    sorter: Sorter,
    places: &[Place],
    zero: Nanos,
) -> io::Result<()> {
    let (mut line, mut open_event) = (Vec::new(), None);
    sorter.drain(|record| {
        let (place, time) = (places[record.life as usize], record.time - zero);
        let [application, task, thread] = place.map(i64::from);
        if application == 0 {
            return Ok(());
        }
        line.clear();
        let continues = record.kind == EVENT && open_event == Some((place, time));
        open_event = (record.kind == EVENT).then_some((place, time));
        if !continues {
            line.extend([b'\n', b'0' + record.kind as u8]);
            // CPU 0 is "unknown": samples do not say where a thread ran.
            push_fields(&mut line, &[0, application, task, thread, time]);
        }
        match record.kind {
            STATE => push_fields(&mut line, &[record.value - zero, record.code as i64]),
            EVENT => push_fields(&mut line, &[record.code as i64, record.value]),
            _ => {
                let [application, task, thread] = places[record.code as usize].map(i64::from);
                push_fields(&mut line, &[time, 0, application, task, thread, time, time, 0, 0]);
            }
        }
        out.write_all(&line)
    })?;
    writeln!(out)
}

fn push_fields(line: &mut Vec<u8>, fields: &[i64]) {
    for &field in fields {
        line.push(b':');
        line.extend_from_slice(itoa::Buffer::new().format(field).as_bytes());
    }
}

fn row_name(unit: &UnitLives, row: &[u32], lives: &[Life], names: &[String]) -> String {
    let (first, prefix) = (&lives[row[0] as usize], &unit.prefix);
    match row.len() - 1 {
        0 => format!("{prefix}{} {}", names[first.name], first.tid),
        more => format!("{prefix}{} {} and {more} later", names[first.name], first.tid),
    }
}

fn write_level(
    out: &mut impl Write,
    level: &str,
    names: impl Iterator<Item = String>,
) -> io::Result<()> {
    let names: Vec<_> = names.collect();
    writeln!(out, "LEVEL {level} SIZE {}\n{}\n", names.len(), names.join("\n"))
}
