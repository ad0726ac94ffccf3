use xjob_schemas::{MILLISECOND, Readings, Values};

use super::*;

const SUPERVISOR: Pid = 9;
const FIRST: Pid = 10;

fn fork(ppid: Pid, pid: Pid) -> Change {
    Change::Fork { pid, tid: pid, ppid, ptid: ppid }
}

fn thread(pid: Pid, tid: Pid) -> Change {
    Change::Fork { pid, tid, ppid: pid, ptid: pid }
}

fn exec(pid: Pid, name: &str) -> Change {
    Change::Exec { pid, name: Some(name.into()), command: None }
}

fn exit(tid: Pid, code: i32) -> Change {
    Change::Exit { tid, exit: Some(Exit::Code(code)), last: None }
}

fn clock(tid: Pid, value: Nanos) -> Change {
    Change::Count {
        tid,
        metric: Metric::TASK_CLOCK,
        tally: Tally { enabled: value as u64, ..Tally::default() },
    }
}

fn tree(changes: impl IntoIterator<Item = Change>) -> Tree {
    let mut tree = Tree::new(SUPERVISOR, FIRST, vec!["/bin/make".into()], 0);
    for (time, change) in (1..).zip(changes) {
        tree.apply(time, change);
    }
    tree
}

/// The pid, name, CPU time and exit code of each process that has ended.
fn ended(tree: &mut Tree) -> Vec<(Pid, String, Option<Nanos>, Option<i32>)> {
    let describe = |readings: Readings| {
        let cpu = |id| {
            readings
                .samples
                .0
                .iter()
                .rfind(|row| (row.process, row.thread) == (id, 0))?
                .values
                .get(Metric::CPU)
        };
        let ended = readings.processes.iter().filter(|record| record.ended.is_some());
        ended
            .map(|record| {
                (record.pid, record.name.clone(), cpu(record.id), record.exit.and_then(Exit::code))
            })
            .collect::<Vec<_>>()
    };
    tree.flush(Nanos::MAX).into_iter().flat_map(describe).collect()
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let mut tree = tree([
        fork(FIRST, 11),
        exec(11, "a"),
        exit(11, 1),
        clock(11, 5),
        fork(FIRST, 11),
        exec(11, "b"),
        exit(11, 2),
        clock(11, 7),
    ]);
    assert_eq!(
        ended(&mut tree),
        [(11, "a".into(), Some(5), Some(1)), (11, "b".into(), Some(7), Some(2))]
    );
    assert_eq!((tree.processes_ever, tree.processes.sample(9).own.get(Metric::CPU)), (3, Some(12)));
    assert_eq!((tree.processes.awake().count(), tree.by_pid.len(), tree.by_tid.len()), (1, 1, 1));
}

#[test]
fn a_stranger_who_gets_one_of_our_pids_stays_a_stranger() {
    let mut tree = tree([
        fork(FIRST, 11),
        exit(11, 0),
        fork(500, 11),
        exec(11, "x"),
        fork(11, 12),
        thread(11, 13),
        exit(11, 3),
    ]);
    assert_eq!(ended(&mut tree), [(11, "make".into(), None, Some(0))]);
    assert_eq!((tree.processes_ever, tree.threads_ever), (2, 2));
}

#[test]
fn a_process_outlives_its_main_thread_and_sums_its_threads() {
    let mut tree = tree([
        thread(FIRST, 11),
        thread(FIRST, 12),
        exit(FIRST, 0),
        clock(FIRST, 1),
        exit(11, 0),
        clock(11, 10),
    ]);
    assert_eq!(ended(&mut tree), []);
    tree.apply(20, exit(12, 4));
    tree.apply(21, clock(12, 100));
    assert_eq!(ended(&mut tree), [(FIRST, "make".into(), Some(111), Some(4))]);
}

#[test]
fn a_thread_that_execs_takes_over_the_pid() {
    let mut tree = tree([thread(FIRST, 11), exit(FIRST, 0), exec(FIRST, "sh"), exit(FIRST, 6)]);
    assert_eq!(ended(&mut tree), [(FIRST, "sh".into(), None, Some(6))]);
    assert!(tree.by_tid.is_empty());
}

#[test]
fn a_process_found_before_the_record_of_its_fork_counts_once() {
    let mut tree = tree([]);
    tree.discover(11, FIRST, 1);
    tree.apply(2, fork(FIRST, 11));
    assert_eq!(tree.processes_ever, 2);
}

#[test]
fn perf_corrects_the_scheduler_by_at_most_a_tick() {
    for (counted, expected) in [(1, 20), (23, 23), (90, 30)] {
        let last = LastWords { name: "a".into(), values: [(Metric::CPU, 20 * MILLISECOND)].into() };
        let mut tree = tree([
            fork(FIRST, 11),
            clock(11, counted * MILLISECOND),
            Change::Exit { tid: 11, exit: None, last: Some(last) },
        ]);
        assert_eq!(ended(&mut tree)[0].2, Some(expected * MILLISECOND));
    }
}

#[test]
fn an_ended_process_waits_for_its_count() {
    let mut tree = tree([fork(FIRST, 11), exit(11, 0)]);
    assert!(
        tree.flush(1)
            .iter()
            .all(|readings| readings.processes.iter().all(|record| record.pid == FIRST))
    );
    assert!(tree.lingers());
    tree.apply(3, clock(11, 5));
    assert_eq!(ended(&mut tree)[0].2, Some(5));
    assert!(!tree.lingers());
}

#[test]
fn many_threads_are_split_over_messages_that_end_their_process_last() {
    let lives = (100..5100).flat_map(|tid| [thread(FIRST, tid), exit(tid, 0), clock(tid, 1)]);
    let messages = tree(lives.chain([exit(FIRST, 0)])).flush(Nanos::MAX);
    assert!(messages.len() > 2);
    assert_eq!(messages.iter().map(|readings| readings.threads.len()).sum::<usize>(), 5001);
    let ends: Vec<_> =
        messages.iter().map(|readings| readings.processes[0].ended.is_some()).collect();
    assert_eq!(ends.iter().position(|&ends| ends), Some(messages.len() - 1));
}

#[test]
fn a_wrapper_and_its_witness_are_not_the_units() {
    let mut tree = tree([]);
    tree.hide_wrapper("/opt/xjob");
    let witness = Change::Rename { tid: 11, name: "signal-witness".into() };
    let wrapper = [exec(FIRST, "xjob"), thread(FIRST, 20), fork(FIRST, 11), witness];
    let command = [fork(FIRST, 12), exec(12, "sh"), fork(12, 13), exec(13, "cc")];
    let ends = [13, 12, 11, 20, FIRST].map(|tid| exit(tid, 0));
    for (time, change) in (1..).zip(wrapper.into_iter().chain(command).chain(ends)) {
        tree.apply(time, change);
    }
    let records: Vec<_> = tree.flush(Nanos::MAX).into_iter().flat_map(|it| it.processes).collect();
    let family: Vec<_> = records.iter().map(|it| (&*it.name, it.parent)).collect();
    assert_eq!(family, [("sh", None), ("cc", Some(records[0].id))]);
    assert_eq!((tree.processes_ever, tree.threads_ever), (2, 2));
}

/// Sixty samples of processes that fork, start threads, run and exit at random. Gives all that
/// came of them, and how many times a process was passed over.
fn random_run(seed: u64, lets_rest: bool) -> (Vec<(Sums, Vec<Readings>)>, usize) {
    let (mut tree, mut random) = (tree([]), fastrand::Rng::with_seed(seed));
    let (mut clocks, mut outcomes, mut passed) = (HashMap::from([(FIRST, 1)]), Vec::new(), 0);
    for now in 1..60 {
        let (pid, new) = (FIRST + random.u32(..6), FIRST + random.u32(1..6));
        let change = match random.u8(..6) {
            0 | 1 if !tree.knows_process(new) => Some(fork(pid, new)),
            2 => Some(thread(pid, pid + 100)),
            3 if pid != FIRST => Some(exit(pid + 100 * random.u32(..2), 0)),
            _ => None,
        };
        change.map(|change| tree.apply(now, change));
        *clocks.entry(FIRST + random.u32(..6)).or_default() += random.i64(1..9);
        if !lets_rest {
            tree.processes.wake_all().for_each(drop);
        }
        let (mut next, cpu_of) = (ROOT, |pid| Some(clocks.get(&pid).copied().unwrap_or(0)));
        while let Some(process) = tree.processes.next_to_read(next, cpu_of) {
            next = process.record.id + 1;
            process.watch.cpu = cpu_of(process.record.pid);
            let values = Values::from([(Metric::CPU, process.watch.cpu.unwrap())]);
            process.series.values.update(&values);
            process.watch.with_reaped = values;
        }
        passed += tree.processes.alive().len()
            - tree.processes.awake().filter(|it| it.is_alive()).count();
        outcomes.push((tree.processes.sample(now), tree.flush(now - 1)));
    }
    (outcomes, passed)
}

#[test]
fn resting_changes_no_sample_and_no_total() {
    for seed in 0..100 {
        let [(rested, passed), (awake, none)] = [true, false].map(|it| random_run(seed, it));
        assert_eq!(rested, awake, "seed {seed}");
        assert!(passed > 0 && none == 0, "seed {seed}");
    }
}
