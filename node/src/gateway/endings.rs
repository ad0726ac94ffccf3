//! Decides how a driven unit has ended, from what its carrier left and what the batch system says.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use xjob_drivers::{Cause, State, Status};
use xjob_schemas::{Body, Filter, Limit, Message, Stream, UnitEnded, UnitId};
use xjob_store::{Error, Log, MAX_PAYLOAD, Record};

use super::folder::{DEPOT, Paper, Trail};
use super::line::{Fault, Line};
use super::post::{Post, Site, lone, refusal};
use super::talk::Ask;
use crate::worker::wire::Key;
use crate::{recover, replay};

/// How long the end of a unit that the batch system signalled waits to be told why.
const EXPLANATION: Duration = Duration::from_secs(90);
const COMPLAINT_BYTES: u64 = 600;
const DEPOSIT_BYTES: u64 = 16 << 20;

/// A unit whose spools were found to have no more.
pub(super) struct Case {
    pub key: Key,
    pub unit: UnitId,
    pub folder: PathBuf,
    /// If its batch job had ended by then.
    pub verdict: Option<Option<Status>>,
}

/// Whether the log now has its end.
pub(super) fn conclude(post: &Post, line: &Line, case: Case) -> Result<bool, Fault> {
    let (site, own, is_gone) = (&*post.site, (case.key.0, case.unit), case.verdict.is_some());
    let found = site.with(case.key, |it| {
        let unit = it.units.get_mut(&case.unit)?;
        let Trail { is_done, is_signalled, is_withdrawn, .. } =
            unit.seen.trail.clone().unwrap_or_default();
        let waits = is_done
            && is_signalled
            && unit.due.is_none()
            && unit.unexplained.get_or_insert_with(Instant::now).elapsed() < EXPLANATION;
        let output = it.request.as_ref()?.output();
        (is_gone || is_withdrawn || is_done && !waits).then(|| {
            (
                unit.ending.clone(),
                unit.seen.trail.clone(),
                unit.due.is_some(),
                unit.returns_files,
                output,
            )
        })
    });
    let Some((ending, trail, was_told, returns_files, output)) = found.flatten() else {
        return Ok(false);
    };
    if trail.is_none() && !line.whether(Ask::Withdraw(Paper::Trail.of(&case.folder, case.unit)))? {
        return Ok(false);
    }
    if returns_files {
        take_deposit(site, line, &case)?;
    }
    let status = case.verdict.flatten();
    let cause = match status {
        Some(Status { state: State::Ended(cause), .. }) if !was_told => Some(cause),
        _ => was_told.then_some(Cause::Cancelled),
    };
    let Trail { is_signalled, is_done, .. } = trail.unwrap_or_default();
    // Some systems kill the unit and then its carrier, with no warning.
    let was_killed = |ending: &Message| {
        !is_done && matches!(&ending.body, Body::UnitEnded(report) if super::is_by_stranger(report))
    };
    let last = match ending {
        Some(ending) if was_told || !(is_signalled || was_killed(&ending)) => {
            site.append(vec![Record::from(&ending)]);
            return Ok(true);
        }
        Some(ending) => Some(ending),
        None => site.persist(|log| in_its_place(log, own)),
    };
    match (last, cause) {
        (
            Some(Message { body: Body::UnitEnded(report), .. }),
            Some(Cause::NodeFailure | Cause::Preempted),
        ) => site.persist(|log| recover::claim_lost(log, own.0, own.1, report.clone())),
        (Some(mut last @ Message { body: Body::UnitEnded(_), .. }), _) => {
            let Body::UnitEnded(report) = &mut last.body else { unreachable!("it has matched") };
            if explain(report, cause) || report.exit.is_some() {
                site.append(vec![Record::from(&last)]);
            } else {
                site.persist(|log| recover::claim_lost(log, own.0, own.1, report.clone()));
            }
        }
        _ if was_told => site.append(vec![lone(own, refusal("it was called off", true))]),
        (Some(last), None | Some(Cause::Exit)) => site.append(vec![Record::from(&last)]),
        _ => {
            let said = line.tail(output.into(), COMPLAINT_BYTES)?;
            site.append(vec![lone(own, never_started(site, status, cause, said))]);
        }
    }
    Ok(true)
}

/// False if the batch system has not ended it.
fn explain(report: &mut UnitEnded, cause: Option<Cause>) -> bool {
    match cause {
        _ if report.limit.is_some() => {}
        Some(Cause::Timeout) => (report.limit, report.cancelled) = (Some(Limit::Time), false),
        Some(Cause::Oom) => (report.limit, report.cancelled) = (Some(Limit::Memory), false),
        Some(Cause::Cancelled) => report.cancelled = true,
        _ => return false,
    }
    true
}

/// One that has vanished from the queue without running was deleted there.
fn never_started(
    site: &Site,
    status: Option<Status>,
    cause: Option<Cause>,
    output: Option<Vec<u8>>,
) -> Body {
    if cause == Some(Cause::Cancelled) || (status.is_none() && output.is_none()) {
        return Body::UnitEnded(UnitEnded { cancelled: true, ..UnitEnded::default() });
    }
    let mut text = format!("{}: its batch job ended before the unit started", site.name);
    if let Some(Status { detail, exit_code, signal, .. }) = status {
        text += &format!(", as {detail}");
        let ending = [("signal", signal), ("code", exit_code)].into_iter();
        let mut ending =
            ending.filter_map(|(what, number)| Some((what, number.filter(|&n| n != 0)?)));
        text.extend(ending.next().map(|(what, number)| format!(" with {what} {number}")));
    }
    let output = output.map(|bytes| super::one_line(&String::from_utf8_lossy(&bytes)));
    text.extend(output.filter(|output| !output.is_empty()).map(|output| format!(": {output}")));
    refusal(text, false)
}

/// What the supervisor of a unit that started would have said last, as far as the log tells.
fn in_its_place(log: &dyn Log, (job, unit): Key) -> xjob_store::Result<Option<Message>> {
    let (mut started, mut seq) = (None, 0);
    replay::surely(log, Filter::unit(Stream::Events, job, unit), None, |message, _| {
        if let Body::UnitStarted(_) = message.body {
            started.get_or_insert((message.writer, message.time));
        }
        if started.is_some_and(|(writer, _)| writer == message.writer) {
            seq = message.seq.max(seq);
        }
    })?;
    let Some((writer, time)) = started else { return Ok(None) };
    let report = replay::live(log, job, unit, writer)?.report(time);
    let message = |report| Message {
        job,
        unit,
        writer,
        seq: seq.saturating_add(1),
        time: crate::now(),
        body: Body::UnitEnded(report),
    };
    let whole = Some(message(report)).filter(|whole| whole.encode().len() < MAX_PAYLOAD / 2);
    Ok(whole.or_else(|| Some(message(UnitEnded::default()))))
}

fn take_deposit(site: &Site, line: &Line, case: &Case) -> Result<(), Fault> {
    let mut read = |name: &str| {
        line.tail(case.folder.join(DEPOT).join(name), DEPOSIT_BYTES)
            .map_err(|fault| Error::Server(fault.to_string()))
    };
    match site
        .log()
        .take_deposit(case.key.0, case.unit, crate::now(), &mut read)
        .map_err(Fault::from)
    {
        Err(Fault::Refused(cause)) => {
            crate::warn(format_args!("job {}'s outputs are lost: {cause}", case.key.0))
        }
        taken => taken?,
    }
    Ok(())
}
