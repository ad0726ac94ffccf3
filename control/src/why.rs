//! Tells what keeps a waiting job from each node.

use std::collections::BTreeMap;

use xjob_aggregator::{JobState, Plan};
use xjob_expr::Ad;
use xjob_expr::classad::Expression;
use xjob_schemas::{Amount, JobId, Nanos};

use crate::floor::{Floor, Room, Seats, Seeker, Sight, Tastes, describe};
use crate::manager::Outlook;
use crate::place::Placer;
use crate::round::Round;
use crate::{Cluster, turns};

/// About two seconds of evaluation.
const STEPS: u64 = 100_000_000;

pub struct Explanation {
    pub parts: Vec<PartExplanation>,
    /// The first job in line, which nodes are kept for; and when it is to start, as far as time limits tell.
    pub first: Option<(JobId, Nanos)>,
}

pub struct PartExplanation {
    pub needs: String,
    /// In the order of the job's expressions. A node is listed for each cause that holds of it.
    pub causes: Vec<Cause>,
    /// Those that nothing rules out.
    pub open: Vec<String>,
}

pub struct Cause {
    /// The clause as typed, if it is one.
    pub clause: Option<String>,
    /// Of a clause, its value.
    pub text: String,
    pub nodes: Vec<String>,
}

/// What rules a room out, but for expressions.
fn shortfalls(seats: &Seats, index: usize, room: &Room, floor: &Floor) -> Vec<String> {
    let (seeker, now, mut causes) = (&seats.seeker, floor.now, Vec::new());
    let need = seats.need_in(index, room);
    let mut note = |holds: bool, cause: &str| causes.extend(holds.then(|| cause.to_owned()));
    note(!room.up, "its agent is not up");
    note(room.node.drained, "it is drained");
    seeker.strangeness(room).into_iter().for_each(|cause| note(true, cause));
    note(!seeker.has_account(room), "the job's owner has no account there");
    note(
        seeker.barred.contains(&index),
        "the job has a unit there, has just left it, or could not start there",
    );
    let fits = |sight, kept: bool| {
        let seeker = Seeker { sight, ..seeker.clone() };
        if kept {
            seeker.fits(room, &need, now)
        } else {
            seeker.fits(&Room::new(room.node, room.heard, room.up), &need, now)
        }
    };
    let missing = |have: &Amount| {
        let mut short = need.clone();
        short.merge(have, |need, have| if need > have { need } else { 0 });
        describe(&short)
    };
    causes.extend(match () {
        _ if fits(Sight::Sure, true) => None,
        _ if seeker.confined && !room.node.claims.contains_key(&seeker.reservation) => {
            Some("it is not in the job's reservation".into())
        }
        _ if !room.node.capacity.covers(&need) => {
            Some(format!("it does not have {}", missing(&room.node.capacity)))
        }
        _ if seeker.confined => Some("the reservation has not that much free there".into()),
        _ if !room.free.covers(&need) => {
            Some(format!("it does not have {} free", missing(&room.free)))
        }
        _ if fits(Sight::Sure, false) => Some(
            "it is kept for the first job in line, which a job with this time limit might delay"
                .into(),
        ),
        _ => Some("it is reserved, now or before the job's time limit would be up".into()),
    });
    causes
}

fn explain_part<'a>(
    floor: &mut Floor<'a>,
    seats: &Seats<'a>,
    steps: &mut u64,
) -> Option<PartExplanation> {
    let taste = &seats.seeker.taste;
    let musts = [taste.wants.require.as_deref(), taste.condition].into_iter().flatten();
    let clauses: Vec<_> =
        musts.flat_map(str::parse::<Expression>).flat_map(|must| must.clauses()).collect();
    let (mut causes, mut open) = (BTreeMap::<(usize, String), Vec<String>>::new(), Vec::new());
    // A name that no node has is likely a slip.
    let is_unknown = |name: &String| {
        floor.rooms.iter().all(|room| room.ad().get(&name.to_lowercase()).is_none())
    };
    let unknown: Vec<_> = clauses
        .iter()
        .map(|(_, clause)| clause.attributes().into_iter().find(is_unknown))
        .collect();
    for index in 0..floor.rooms.len() {
        let (room, mut own) = (&floor.rooms[index], Vec::new());
        for (number, (_, clause)) in clauses.iter().enumerate() {
            let value = clause.evaluate(&taste.job, &room.ad(), steps);
            let shown = value.to_string().chars().take(40).collect::<String>();
            own.extend((!value.is_true()).then(|| match (&unknown[number], shown.as_str()) {
                (Some(name), "undefined") => (number, format!("undefined, as no node has {name}")),
                _ => (number, shown),
            }));
            (*steps < STEPS).then_some(())?;
        }
        if floor.tastes.policies.score(&taste.job, &room.ad(), steps).is_none() {
            own.push((clauses.len(), "a placement policy rules it out".into()));
        }
        own.extend(
            shortfalls(seats, index, room, floor).into_iter().map(|cause| (clauses.len(), cause)),
        );
        open.extend(own.is_empty().then(|| room.node.spec.name.clone()));
        own.into_iter()
            .for_each(|cause| causes.entry(cause).or_default().push(room.node.spec.name.clone()));
        (*steps < STEPS).then_some(())?;
    }
    let cause = |((number, text), nodes): ((usize, String), _)| Cause {
        clause: clauses.get(number).map(|(text, _)| text.clone()),
        text,
        nodes,
    };
    Some(PartExplanation {
        needs: seats.needs(),
        causes: causes.into_iter().map(cause).collect(),
        open,
    })
}

/// `None` if its expressions take too long on so many nodes.
pub(crate) fn explain(
    cluster: &Cluster,
    outlook: &Outlook,
    job: &JobState,
    plan: &Plan,
) -> Option<Explanation> {
    let mut tastes = Tastes::default();
    tastes.policies.follow(&cluster.scripts);
    // A round in which nothing may start finds the first job in line.
    let mut placer = Placer::new(Floor::new(cluster, outlook, &mut tastes));
    placer.floor.always_keeps = true;
    turns::take(&mut placer, &mut Round::default());
    let (first, floor) = (placer.first, &mut placer.floor);
    floor
        .rooms
        .iter_mut()
        .filter(|_| first.is_some_and(|(first, _)| first == job.id))
        .for_each(|room| room.kept = None);
    let (mut steps, batches) = (0, floor.batches(job, plan));
    let parts = batches.iter().flatten().map(|batch| explain_part(floor, &batch.seats, &mut steps));
    Some(Explanation { parts: parts.collect::<Option<_>>()?, first })
}
