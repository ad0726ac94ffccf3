"""The promises. Each check yields the ways in which the evidence breaks one."""

from collections import Counter, defaultdict
from itertools import pairwise

from evidence import Evidence
from lab import FIRES_AT

ENDED = ("done", "failed", "cancelled")


def of_kind(evidence: Evidence, kind: str) -> dict:
    return {(job, unit): body for job, unit, found, body in evidence.events if found == kind}


def every_acknowledged_job_ended_once(evidence: Evidence):
    told, lost, succeeded = defaultdict(set), set(), set()
    for letter in evidence.letters:
        if letter["type"] == "job.state" and letter["job"]["state"] in ENDED:
            told[letter["job"]["id"]].add((letter["id"], letter["job"]["state"]))
    endings = Counter((job, unit) for job, unit, kind, _ in evidence.events if kind == "unit_ended")
    yield from (f"unit {unit} of {job} ended {times} times" for (job, unit), times in endings.items() if times > 1)
    for job, unit, kind, body in evidence.events:
        if kind == "unit_lost":
            lost.add((job, unit))
        elif kind == "unit_ended" and body["exit"] == {"code": 0} and (job, unit) not in lost:
            succeeded.add(job)
        elif kind == "units_placed" and job in succeeded:
            yield f"{job} was placed after it had succeeded"
    if len(succeeded) <= len(evidence.acknowledged) / 2:
        yield f"only {len(succeeded)} of {len(evidence.acknowledged)} jobs succeeded"
    for job in evidence.acknowledged:
        state = evidence.rebuilt["jobs"].get(job, {}).get("state", "not in the log")
        if state not in ENDED or (state == "done") != (job in succeeded):
            yield f"{job} is {state}"
        elif [state for _, state in told[job]] != [state]:
            yield f"{job} is {state}, and its endings were told as {told[job]}"


def no_attempt_started_twice(evidence: Evidence):
    starts = [note[1:] for note in evidence.notes if note[0] == "start"]
    for what, place in [("unit", 1), ("attempt", 2)]:
        for (job, number), times in Counter((start[0], start[place]) for start in starts).items():
            if times > 1:
                yield f"{what} {number} of {job} started {times} times"


def gaps(values: list[float], last: int) -> int:
    """A message that was dropped leaves at most one."""
    return sum(after - before > 1 for before, after in pairwise([0, *values, last + 1]))


def every_value_is_there_or_counted(evidence: Evidence):
    endings = of_kind(evidence, "unit_ended")
    for _, job, unit, pushed, dropped in (note for note in evidence.notes if note[0] == "end"):
        values, ending = evidence.values.get((job, int(unit)), []), endings.get((job, int(unit)))
        if ending is None:
            yield f"unit {unit} of {job} has ended, and the log does not say so"
        elif values != sorted(set(values)):
            yield f"unit {unit} of {job} has values twice or out of order"
        elif (seen := ending["metrics"]["number"]["count"]) + int(dropped) != int(pushed):
            yield f"unit {unit} of {job} pushed {pushed} values, and its totals have {seen}"
        elif len(values) < seen and gaps(values, int(pushed)) > ending["dropped_messages"] + int(dropped):
            yield f"unit {unit} of {job} pushed {pushed} values, and the log has {len(values)}"


def every_firing_was_delivered(evidence: Evidence):
    firings = of_kind(evidence, "rule_fired")
    told = {(it["firing"]["job"], it["firing"]["unit"]) for it in evidence.letters if it["type"] == "job.firing"}
    for (job, unit), values in evidence.values.items():
        if FIRES_AT in values and (job, unit) not in firings:
            yield f"the rule did not fire in unit {unit} of {job}"
    for job, unit in firings.keys() - told:
        yield f"nobody was told of the firing in unit {unit} of {job}"


def no_process_leaked(evidence: Evidence):
    return (f"`{command}` still runs" for command in evidence.strays)


def rebuilt_views_equal_the_live_ones(evidence: Evidence):
    live, rebuilt = evidence.live, evidence.rebuilt
    for job in live["jobs"] | rebuilt["jobs"]:
        if live["jobs"].get(job) != rebuilt["jobs"].get(job):
            yield f"{job} is {live['jobs'].get(job)} at the server, and {rebuilt['jobs'].get(job)} in the log"
    if live["nodes"] != rebuilt["nodes"] or any(node["used_cpus"] or node["state"] != "up" for node in live["nodes"]):
        yield f"the nodes are {live['nodes']} at the server, and {rebuilt['nodes']} in the log"


def the_logs_copies_are_equal(evidence: Evidence):
    """This one is NATS's promise, on which the others rest."""
    return (f"{name} is {copies}" for name, copies in evidence.copies.items() if len(set(copies.values())) > 1)


CHECKS = [
    the_logs_copies_are_equal,
    every_acknowledged_job_ended_once,
    no_attempt_started_twice,
    every_value_is_there_or_counted,
    every_firing_was_delivered,
    no_process_leaked,
    rebuilt_views_equal_the_live_ones,
]


def breaches(evidence: Evidence) -> list[str]:
    return [f"{check.__name__}: {breach}" for check in CHECKS for breach in check(evidence)]
