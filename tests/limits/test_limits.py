"""Tries each number in docs/limits.md. The cases are in the files `limits_of_*.py`."""

import importlib
import os
import re
from pathlib import Path

import pytest
from limit_table import CASES, rows
from limit_trial import CAP, CappedSite, Trial

for file in sorted(Path(__file__).parent.glob("limits_of_*.py")):
    pytest.register_assert_rewrite(file.stem)
    importlib.import_module(file.stem)

SLOW = pytest.mark.skipif("XJOB_SLOW_LIMITS" not in os.environ, reason="it is slow or large; set XJOB_SLOW_LIMITS")


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with CappedSite(tmp_path_factory.mktemp("site")) as site:
        site.allow_webhooks("localhost:1")
        site.launch()
        site.add_node("n1", "--timeout=10s")
        yield site


@pytest.fixture
def trial(tmp_path_factory, shared_site):
    with Trial(tmp_path_factory.mktemp("trial"), shared_site) as trial:
        yield trial
    assert shared_site.server.poll() is None and shared_site.node("n1")["state"] == "up"


@pytest.mark.parametrize(
    ("case", "number"),
    [
        pytest.param(case, number, id=f"{'slow: ' * is_slow}{what}: {number}", marks=[SLOW] * is_slow)
        for what, numbers, is_slow in rows()
        for case, number in zip(CASES.get(what, []), numbers, strict=False)
    ],
)
def test_limit(trial, case, number):
    case(trial, number)


def test_each_number_of_the_table_has_a_case():
    assert all(numbers for _, numbers, _ in rows())
    in_table = sorted((what, len(numbers)) for what, numbers, _ in rows())
    assert in_table == sorted((what, len(cases)) for what, cases in CASES.items())


def test_the_cap_binds(trial):
    """The console's own limit is higher."""
    arguments = ["console", "-e", f"#('x'):rep({CAP // 8})"]
    trial.xjob(*arguments).is_taken()
    starved = trial.xjob(*arguments, cap=CAP // 8, RUST_BACKTRACE="0")
    assert starved.status != 0 and "memory" in starved.text


def test_servers_agents_and_supervisors_have_the_cap(trial):
    supervisor = trial.unit(trial.running)["supervisor_pid"]
    for pid in [supervisor, *(child.pid for child in trial.site.children if child.poll() is None)]:
        assert re.search(rf"Max data size +{CAP} +{CAP} ", Path(f"/proc/{pid}/limits").read_text())
