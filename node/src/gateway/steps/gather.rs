//! Reads the spools of a script's tasks, and ends those that could not say so themselves.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use xjob_aggregator::UnitFold;
use xjob_schemas::{Body, Exit, JobId, Message, Nanos, Stream, UnitEnded, UnitId, WriterId};
use xjob_store::{Record, SharedFolder};

const LOOK: Duration = Duration::from_millis(200);
/// A task writes at least every 10 s. Looks are counted, and not time, as Slurm may suspend the whole job.
const SILENT_LOOKS: u32 = 150;

pub(crate) struct Gatherer {
    seats: SharedFolder,
    job: JobId,
    /// None once all of a task has been passed on.
    tasks: BTreeMap<UnitId, Option<Task>>,
    looked: Instant,
}

#[derive(Default)]
struct Task {
    offset: u64,
    silent_looks: u32,
    running: Option<Running>,
}

struct Running {
    writer: WriterId,
    started: Nanos,
    last_event: u64,
    fold: UnitFold,
}

impl Task {
    fn hear(&mut self, message: Message) {
        let Message { writer, time, seq, .. } = message;
        match (&message.body, &mut self.running) {
            (Body::UnitStarted(_), _) => {
                self.running = Some(Running {
                    writer,
                    started: time,
                    last_event: seq,
                    fold: UnitFold::new(writer),
                })
            }
            (Body::UnitEnded(_), _) => self.running = None,
            (Body::Unknown(_), _) | (_, None) => {}
            (body, Some(running)) if body.stream() == Stream::Events => running.last_event = seq,
            (_, Some(running)) => {
                running.fold.apply(&message);
                running.fold.take_ended();
            }
        }
    }
}

impl Running {
    /// Slurm ends a step by killing all of it, the supervisors too.
    fn last_words(&self, job: JobId, unit: UnitId, cancelled: bool) -> Record {
        let report = UnitEnded {
            exit: Some(Exit::Signal(libc::SIGKILL)),
            cancelled,
            ..self.fold.report(self.started)
        };
        let (writer, seq) = (self.writer, self.last_event + 1);
        Record::from(&Message {
            job,
            unit,
            writer,
            seq,
            time: crate::now(),
            body: Body::UnitEnded(report),
        })
    }
}

impl Gatherer {
    pub(super) fn new(seats: SharedFolder, job: JobId) -> Self {
        Self { seats, job, tasks: BTreeMap::new(), looked: Instant::now() }
    }

    pub(crate) fn is_due(&self) -> bool {
        self.looked.elapsed() >= LOOK
    }

    /// Once the script is over, `cancelled` says whether it was that. What `store` refuses is offered again.
    pub(crate) fn gather(
        &mut self,
        cancelled: Option<bool>,
        mut store: impl FnMut(&[Record]) -> io::Result<()>,
    ) -> io::Result<()> {
        for (unit, has_ended) in self.seats.units(self.job) {
            let entry = self.tasks.entry(unit).or_insert_with(|| Some(Task::default()));
            let Some(task) = entry else { continue };
            task.silent_looks += 1;
            while let Some((records, end, size)) =
                self.seats.page(self.job, unit, 0, task.offset).filter(|page| !page.0.is_empty())
            {
                store(&records)?;
                records
                    .iter()
                    .flat_map(|record| Message::decode(&record.payload))
                    .for_each(|it| task.hear(it));
                (task.offset, task.silent_looks) = (end, 0);
                if end >= size {
                    break;
                }
            }
            if has_ended || cancelled.is_some() || task.silent_looks > SILENT_LOOKS {
                if let Some(running) = &task.running {
                    store(&[running.last_words(self.job, unit, cancelled == Some(true))])?;
                }
                *entry = None;
            }
        }
        self.looked = Instant::now();
        Ok(())
    }
}
