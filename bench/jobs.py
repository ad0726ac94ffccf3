"""How fast jobs are submitted, run and asked about."""

import json
import os
import random
import sqlite3
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

from harness import in_turns, nats_server, report, resident_mib, running, seconds, spread
from runners import output, runners, xjob_commands

TASKS, OLD_JOBS = 10_000, 100_000
ID_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"


def submit() -> None:
    def after_a_pause(command: str) -> float:
        time.sleep(0.2)
        return seconds(command)

    with runners(TASKS) as found:
        ones = {name: runner.one for name, runner in found.items()}
        report("Submitting `true` and waiting, 0.2 s apart, ms", in_turns(20, ones, after_a_pause), 1000)
        back_to_back = {name: [seconds(command) for _ in range(100)] for name, command in ones.items()}
        report("The same back to back, ms", back_to_back, 1000)
        statuses = {name: runner.status for name, runner in found.items()}
        report("One job's status, ms", in_turns(100, statuses, seconds), 1000)


def array() -> None:
    Path("numbers").write_text("".join(f"{number}\n" for number in range(TASKS)))
    with runners(TASKS) as found:
        arrays = {name: runner.array for name, runner in found.items() if runner.array}
        commands = {"xargs -P2": "xargs --arg-file numbers -n1 -P2 true", **arrays}
        report("An array of 10,000 `true`, tasks a second", in_turns(3, commands, lambda one: TASKS / seconds(one)))


def copy_job(home: str, job: str) -> None:
    """Gives the embedded log the events of a job that has run, again and again under new ids."""
    bits = sum(ID_DIGITS.index(digit) << 5 * place for place, digit in enumerate(reversed(job)))
    with sqlite3.connect(next(Path(home).glob("*/log.db"))) as log:
        rows = log.execute("SELECT unit, topic, stored, payload FROM events WHERE job = ?", [bits]).fetchall()
        for _ in range(OLD_JOBS):
            bits = random.getrandbits(60)
            name = "".join(ID_DIGITS[bits >> shift & 31] for shift in range(55, -1, -5)).encode()
            copies = [(bits, *row, payload.replace(job.encode(), name)) for *row, payload in rows]
            log.executemany("INSERT INTO events (job, unit, topic, stored, payload) VALUES (?, ?, ?, ?, ?)", copies)


def history() -> None:
    homes = {"no old jobs": Path.cwd() / "new", f"{OLD_JOBS:,} old jobs": Path.cwd() / "old"}
    copy_job("old", xjob_commands(f"env XJOB_HOME={Path.cwd()}/old", 1).status.split()[-1])
    assert len(json.loads(output("env XJOB_HOME=old xjob ps --all --json"))) == OLD_JOBS + 1
    found = {name: xjob_commands(f"env XJOB_HOME={home}", 1) for name, home in homes.items()}
    for title, commands in [
        ("Status by id", {name: runner.status for name, runner in found.items()}),
        ("Status of `last`", {name: f"env XJOB_HOME={home} xjob status last" for name, home in homes.items()}),
        ("Submitting `true` and waiting", {name: runner.one for name, runner in found.items()}),
    ]:
        report(f"{title}, ms", in_turns(100, commands, seconds), 1000)


def start_all(units: int) -> tuple[str, float]:
    """From before `submit` until the last unit has started."""
    began = time.time()
    job = output(f"xjob submit --nodes {units} -- sleep 600")
    while len(started := json.loads(output(f"xjob show {job} --json"))["units"]) < units:
        time.sleep(0.5)
    return job, max(datetime.fromisoformat(unit["started"]).timestamp() for unit in started) - began


def nodes() -> None:
    with nats_server() as url, patch.dict(os.environ, XJOB_URL=url), ExitStack() as stack:
        stack.enter_context(running("xjob manager"))
        agents = [
            stack.enter_context(running(f"xjob agent --allow-root --cpus 1 --name n{number}")) for number in range(100)
        ]
        output("xjob nodes --wait 100")
        print("\n100 agents on JetStream: a job's start, s; and `ps` of its processes 5 s later, ms")
        for units in (1, 25, 50, 100):
            starts, views = [], []
            for _ in range(3):
                job, took = start_all(units)
                time.sleep(5)
                starts.append(took)
                views += [seconds(f"xjob ps {job}") for _ in range(10)]
                output(f"xjob cancel {job}")
                # Idle supervisors leave, so each start has to make its own.
                time.sleep(6)
            print(f"  {units:>3} units: {spread(starts):<28} {spread(views, 1000)}", flush=True)
        print(f"  An idle agent afterwards, MiB: {spread([resident_mib(agent.pid, 'VmRSS') for agent in agents])}")
