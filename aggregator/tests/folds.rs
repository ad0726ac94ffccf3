//! Messages in, state out.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xjob_aggregator::*;
use xjob_schemas::*;

fn message(unit: UnitId, seq: u64, body: Body) -> Message {
    Message { job: JobId::from_bits(1), unit, writer: unit.into(), seq, time: 0, body }
}

fn started(rank: Option<u32>) -> Body {
    Body::UnitStarted(UnitStarted { rank, tracking: Tracking::Exact, ..Default::default() })
}

fn ended(exit: Exit, wall: Nanos) -> Body {
    Body::UnitEnded(UnitEnded { exit: Some(exit), wall, ..Default::default() })
}

fn lost() -> Body {
    Body::UnitLost(UnitEnded::default())
}

/// A job of `units` units, after each list of bodies has come from one unit.
fn job<const N: usize>(units: Option<u32>, bodies: [Vec<Body>; N]) -> JobState {
    let mut job = JobState::new(JobId::from_bits(1));
    for (unit, bodies) in (0..).zip(bodies) {
        let created = Body::JobCreated(JobCreated { units, ..Default::default() });
        for (seq, body) in (1..).zip([created].into_iter().chain(bodies)) {
            assert!(job.apply(&message(unit, seq, body), 0));
        }
    }
    job
}

fn status(job: &JobState) -> (State, Option<Reason>, Option<Exit>) {
    let Status { state, reason, exit } = job.status(0);
    (state, reason, exit)
}

const OK: Exit = Exit::Code(0);

#[test]
fn a_job_of_one_unit_stands_as_that_unit() {
    let after = |bodies: &[Body]| status(&job(None, [[&[started(None)], bodies].concat()]));
    assert_eq!(after(&[]), (State::Running, None, None));
    assert_eq!(after(&[Body::UnitSuspended {}]), (State::Suspended, None, None));
    assert_eq!(
        after(&[Body::UnitSuspended {}, Body::UnitResumed {}]),
        (State::Running, None, None)
    );
    assert_eq!(after(&[ended(OK, 1)]), (State::Done, None, Some(OK)));
    assert_eq!(
        after(&[ended(Exit::Code(137), 1)]),
        (State::Failed, Some(Reason::Exit), Some(Exit::Code(137)))
    );
    assert_eq!(
        after(&[ended(Exit::Signal(9), 1)]),
        (State::Failed, Some(Reason::Signal), Some(Exit::Signal(9)))
    );
    assert_eq!(after(&[lost(), ended(OK, 1)]), (State::Failed, Some(Reason::Lost), None));
    assert_eq!(after(&[ended(OK, 1), lost()]), (State::Done, None, Some(OK)));
}

#[test]
fn a_job_ends_with_its_last_unit_and_fails_as_the_first_to_fail() {
    let unit = |exit, wall| vec![started(None), ended(exit, wall)];
    assert_eq!(status(&job(Some(2), [unit(OK, 1)])), (State::Running, Some(Reason::Units), None));
    assert_eq!(
        status(&job(Some(2), [unit(Exit::Code(3), 1), vec![started(None)]])),
        (State::Running, None, None)
    );
    assert_eq!(status(&job(Some(2), [unit(OK, 1), unit(OK, 2)])).0, State::Done);
    assert_eq!(
        status(&job(Some(2), [unit(Exit::Signal(15), 9), unit(Exit::Code(3), 5)])).2,
        Some(Exit::Code(3))
    );
    assert_eq!(status(&job(Some(2), [vec![started(None), lost()]])).1, Some(Reason::Lost));
}

#[test]
fn ranks_that_never_come_do_not_keep_a_job_running() {
    let after_a_minute =
        |rank| job(Some(2), [vec![started(rank), ended(OK, 1)]]).status(60 * SECOND);
    assert_eq!(after_a_minute(Some(0)).reason, Some(Reason::Lost));
    assert_eq!(after_a_minute(None).state, State::Running);
    assert_eq!(
        job(Some(2), [vec![started(None), ended(OK, 1)]]).status(25 * 3600 * SECOND).state,
        State::Failed
    );
}

#[test]
fn repeats_are_dropped_and_gaps_counted() {
    let mut job = job(None, [vec![started(None), Body::UnitSuspended {}, Body::UnitResumed {}]]);
    assert!(!job.apply(&message(0, 3, Body::UnitSuspended {}), 0));
    assert!(job.apply(&message(0, 7, Body::Unknown("later".into())), 0));
    assert_eq!((status(&job).0, job.missing_events(), job.skipped), (State::Running, 2, 1));
}

#[test]
fn peaks_add_up_only_while_units_overlap() {
    let unit = |from, to, peak| Usage {
        from,
        to,
        totals: [(Metric::CPU, 1), (Metric::PEAK_MEMORY, peak), (Metric::NODE_LOAD, 1)].into(),
        ..Default::default()
    };
    let job = Usage::of_units(&[unit(0, 10, 100), unit(5, 12, 20), unit(11, 30, 70)]);
    assert_eq!(
        (job.wall(), job.totals),
        (30, [(Metric::CPU, 3), (Metric::PEAK_MEMORY, 120)].into())
    );
}

/// One process reports its CPU time, and may end.
fn reading(seq: u64, id: TaskId, name: &str, cpu: Nanos, ends: bool) -> Message {
    let time = seq as Nanos * SECOND;
    let record =
        ProcessRecord { id, name: name.into(), ended: ends.then_some(time), ..Default::default() };
    let row =
        Row { time, process: id, thread: 0, values: [(Metric::CPU, cpu), (Metric::RSS, 1)].into() };
    message(
        0,
        seq,
        Body::ProcessSamples(Readings {
            processes: vec![record],
            threads: vec![],
            samples: Samples(vec![row]),
        }),
    )
}

#[test]
fn rates_come_from_the_last_two_readings_and_end_with_the_process() {
    let mut fold = UnitFold::new(0);
    fold.apply(&reading(1, 1, "a", SECOND, false));
    assert_eq!(fold.state().processes[&1].latest.cores, Some(1.0));
    fold.apply(&reading(3, 1, "a", 4 * SECOND, false));
    assert_eq!(fold.state().processes[&1].latest.cores, Some(1.5));
    fold.apply(&reading(4, 1, "a", 5 * SECOND, true));
    let ended = &fold.take_ended().0[0].latest;
    assert_eq!((ended.cores, &ended.values), (None, &[(Metric::CPU, 5 * SECOND)].into()));
    assert!(fold.state().processes.is_empty());
    assert_eq!(fold.unread(6), 3);
}

#[test]
fn endless_names_take_bounded_room_and_hide_no_costly_program() {
    let mut fold = UnitFold::new(0);
    for id in 1..=1500 {
        fold.apply(&reading(
            id.into(),
            id,
            &format!("p{id}"),
            if id == 1400 { SECOND } else { 1 },
            true,
        ));
    }
    let kept = &fold.state().programs;
    assert!(kept.len() <= 1001);
    assert_eq!(kept.values().map(|program| program.processes).sum::<u64>(), 1500);
    assert_eq!(fold.programs()[0].name, "p1400");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn replay_with_repeats_and_replay_from_a_checkpoint_equal_the_live_fold(
        steps in prop::collection::vec((1..5_u32, 0..SECOND, any::<bool>(), any::<bool>(), 0..4_usize), 1..40),
    ) {
        let (mut live, mut log, mut sent) = (UnitFold::new(0), Vec::new(), Vec::new());
        for (id, cpu, ends, checkpoint, resend) in steps {
            let seq = sent.len() as u64 + 1;
            sent.push(if checkpoint {
                message(0, seq, Body::Checkpoint(live.state().clone()))
            } else {
                reading(seq, id, ["a", "b"][id as usize % 2], cpu, ends)
            });
            live.apply(sent.last().unwrap());
            log.extend_from_slice(&sent[sent.len().saturating_sub(resend + 1)..]);
        }
        let mut whole = UnitFold::new(0);
        prop_assert_eq!(log.iter().filter(|message| whole.apply(message)).count(), sent.len());
        prop_assert_eq!(whole.state(), live.state());
        if let Some(last) = log.iter().rposition(|message| matches!(message.body, Body::Checkpoint(_))) {
            let mut resumed = UnitFold::starting_at(0, &log[last]);
            log[last..].iter().for_each(|message| { resumed.apply(message); });
            prop_assert_eq!(resumed.state(), live.state());
            prop_assert_eq!(resumed.unread(sent.len() as u64), 0);
        }
    }
}
