"""How fast jobs are submitted, run and asked about."""

import json
import os
import statistics
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

from harness import ROUNDS, SCALE, in_turns, nats_server, output, report, resident_mib, running, seconds, spread
from runners import runners

TASKS, NODES = 10_000 * SCALE, 100 * SCALE
START_PATIENCE = 120


def waited(command: str, patience: float = 10) -> float:
    """`hq submit --wait` now and then never returns. That run is not counted."""
    try:
        return seconds(command, patience)
    except TimeoutError:
        if "hq" not in command.split():
            raise
        print("HyperQueue hung, and is run again", flush=True)
        return seconds(command, patience)


def submit() -> None:
    def after_a_pause(command: str) -> float:
        time.sleep(0.2)
        return waited(command)

    def back_to_back(command: str) -> float:
        return statistics.median(waited(command) for _ in range(20 * SCALE))

    with runners(TASKS) as found:
        ones = {name: runner.one for name, runner in found.items()}
        report("Submitting `true` and waiting, 0.2 s apart, ms", in_turns(20, ones, after_a_pause), 1000)
        report("The same back to back, ms", in_turns(5, ones, back_to_back), 1000)
        statuses = {name: runner.status for name, runner in found.items()}
        report("One job's status, ms", in_turns(100, statuses, seconds), 1000)


def array() -> None:
    Path("numbers").write_text("".join(f"{number}\n" for number in range(TASKS)))
    with runners(TASKS) as found:
        arrays = {name: runner.array for name, runner in found.items() if runner.array}
        commands = {"xargs -P2": "xargs --arg-file numbers -n1 -P2 true", **arrays}
        rates = in_turns(min(3, ROUNDS), commands, lambda command: TASKS / waited(command, TASKS / 100))
        report(f"An array of {TASKS:,} `true`, tasks a second", rates)
        for name, runner in found.items():
            if peaks := [f"{resident_mib(pid, 'VmHWM'):.0f}" for pid in runner.daemons]:
                print(f"  {name}: peak MiB of its scheduler and its worker: {', '.join(peaks)}", flush=True)


def start_all(units: int) -> tuple[str, float]:
    """From before `submit` until the last unit has started."""
    began = time.time()
    job = output(f"xjob submit --nodes {units} -- sleep 600")
    while len(started := json.loads(output(f"xjob show {job} --json"))["units"]) < units:
        if time.time() - began > START_PATIENCE:
            raise TimeoutError
        time.sleep(0.5)
    return job, max(datetime.fromisoformat(unit["started"]).timestamp() for unit in started) - began


def nodes() -> None:
    with nats_server() as url, patch.dict(os.environ, XJOB_URL=url), ExitStack() as stack:
        stack.enter_context(running("xjob manager"))
        # As on a host of its own, an agent sees no other's processes.
        apart = "unshare --pid --fork --mount-proc" if os.geteuid() == 0 else "timeout 1d"
        agent, agents = f"{apart} xjob agent --allow-root --cpus 1 --name", []
        for number in range(1, NODES + 1):
            agents.append(stack.enter_context(running(f"{agent} n{number}")))
            if number % 25 == 0:
                output(f"xjob nodes --wait {number}")
        print(f"\n{NODES} agents on JetStream: a job's start, s; `ps` of its processes 5 s later, and 40 s later, ms")
        for units in (NODES // 10, NODES):
            starts, views = [], {}
            for ages in ([5], [5], [5, 35]):
                try:
                    job, took = start_all(units)
                except (TimeoutError, subprocess.CalledProcessError):
                    print(
                        f"  {units:>3} units: not started in {START_PATIENCE} s, or the log does not answer", flush=True
                    )
                    return
                starts.append(took)
                for age in ages:
                    time.sleep(age)
                    views[age] = [seconds(f"xjob ps {job}") for _ in range(20)]
                output(f"xjob cancel {job}")
                # Idle supervisors leave, so each start has to make its own.
                time.sleep(6)
            young, old = (spread(times, 1000) for times in views.values())
            print(f"  {units:>3} units: {spread(starts):<28} {young:<28} {old}", flush=True)
        pids = [int(Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text()) for agent in agents]
        print(f"  An idle agent afterwards, MiB: {spread([resident_mib(pid, 'VmRSS') for pid in pids])}")
