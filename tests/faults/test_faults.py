"""Short fault runs; and that each check fails on their evidence, once that is tampered with."""

import copy
import os
import pickle
import subprocess
from pathlib import Path

import checks
import pytest
from lab import SOURCE

# Debian 12's nats-server gets no replicas, and those of Debian 13's come to differ if a disk fills.
RUNS = {
    "installed": (os.environ["PATH"], []),
    "replicated": (f"{SOURCE}/target/nats:{os.environ['PATH']}", ["--kinds", "kill", "pause", "partition"]),
}


@pytest.fixture(scope="module", params=RUNS)
def evidence(request, tmp_path_factory):
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "true"], check=False).returncode:
        pytest.skip("it needs root, to make namespaces")
    folder = tmp_path_factory.mktemp("faults") / "run"
    path, kinds = RUNS[request.param]
    command = [Path(__file__).with_name("run"), folder, "--faults=8", "--seed=1", *kinds]
    subprocess.run(command, env={**os.environ, "PATH": path}, check=False)
    return pickle.loads((folder / "evidence").read_bytes())


def test_every_promise_is_kept(evidence):
    assert evidence.acknowledged
    assert checks.breaches(evidence) == []


@pytest.mark.parametrize("evidence", ["replicated"], indirect=True)
def test_three_copies_are_compared(evidence):
    assert [len(copies) for copies in evidence.copies.values()] == [3, 3, 3]


def change_a_copy(evidence):
    evidence.copies["EVENTS"]["another"] = "other messages"


def forget_a_job(evidence):
    evidence.acknowledged.append("zzzzzzzzzzzz")


def end_again(evidence):
    evidence.events.append(next(event for event in evidence.events if event[2] == "unit_ended"))


def start_again(evidence):
    evidence.notes.append(evidence.notes[0])


def lose_values(evidence):
    for values in evidence.values.values():
        values.pop()


def lose_more_than_is_counted(evidence):
    for ending in checks.of_kind(evidence, "unit_ended").values():
        ending["dropped_messages"] = 1
    for values in evidence.values.values():
        del values[1::2]


def lose_letters(evidence):
    evidence.letters = [letter for letter in evidence.letters if letter["type"] != "job.firing"]


def leak(evidence):
    evidence.strays.append("numbers")


def change_a_view(evidence):
    evidence.live["jobs"][evidence.acknowledged[0]]["state"] = "running"


TAMPERINGS = [
    *zip(
        checks.CHECKS,
        [change_a_copy, forget_a_job, start_again, lose_values, lose_letters, leak, change_a_view],
        strict=True,
    ),
    (checks.every_acknowledged_job_ended_once, end_again),
    (checks.every_value_is_there_or_counted, lose_more_than_is_counted),
]


@pytest.mark.parametrize(("check", "tamper"), TAMPERINGS)
def test_a_check_can_fail(evidence, check, tamper):
    tamper(tampered := copy.deepcopy(evidence))
    assert {breach.partition(":")[0] for breach in checks.breaches(tampered)} == {check.__name__}
