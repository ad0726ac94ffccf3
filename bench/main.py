"""xjob beside its peers. docs/performance.md has the method and the figures."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dashboard import dashboard
from harness import cpu_seconds, identities, in_turns, report, resident_mib, running, seconds
from interactive import interactive
from jobs import array, history, nodes, submit
from pilots import pilots
from push import latency, push, rate, wakeups

from api import api, lists, subscribers


def xjob_runs(job: str) -> dict[str, str]:
    return {f"xjob as {who}": f"{prefix} xjob run --quiet -- {job}" for who, prefix in identities().items()}


def idle() -> None:
    job = "known idle 1000 60000"

    def cpu_per_second(command: str) -> float:
        with running("sleep 60" if job in command else job), running(command) as monitor:
            time.sleep(5)
            before = cpu_seconds(monitor.pid)
            time.sleep(10)
            return (cpu_seconds(monitor.pid) - before) / 10

    results = in_turns(3, {"pidstat": "pidstat -urd -p ALL 1", **xjob_runs(job)}, cpu_per_second)
    report("Watching 1,000 idle processes once a second: the monitor's CPU, ms per s", results, 1000)


def start() -> None:
    peers = {"psrecord": "psrecord --include-children --interval 1 --log psrecord.log true"}
    commands = {**peers, "GNU time": "time --output time.log true", **xjob_runs("true")}
    report("Running `true`, ms", in_turns(40, commands, seconds), 1000)


def storms() -> None:
    Path("execs").write_text("i=0; while [ $i -lt 2000 ]; do /bin/true; i=$((i + 1)); done\n")
    for title, job in [
        ("10,000 forks that exit at once", "known storm 10000 0"),
        ("2,000 forks and execs", "sh execs"),
        ("1,000 forks that each use 2 ms", "known storm 1000 2"),
    ]:
        ptrace = f"{identities()['user']} xjob run --quiet --tracker ptrace -- {job}"
        commands = {"bare": f"{identities()['user']} {job}", **xjob_runs(job), "xjob with ptrace": ptrace}
        report(f"A storm of {title}, s", in_turns(16, commands, seconds))


def memory() -> None:
    Path("churn").write_text("while :; do known storm 50 1; known threads 20 1; done\n")
    print("\nThe supervisor's resident memory, MiB, with hundreds of tasks a second and 10 samples a second")
    with running("xjob run --quiet --interval 100ms -- sh churn") as supervisor:
        began = time.monotonic()
        for moment in (10, 30, 60, 120):
            time.sleep(began + moment - time.monotonic())
            threads = json.loads(subprocess.check_output(["xjob", "ps", "--json"]))[-1]["totals"]["threads"]
            now, peak = (resident_mib(supervisor.pid, field) for field in ("VmRSS", "VmHWM"))
            print(f"  after {moment:>3} s and {threads:>6} tasks: {now:.1f}, peak {peak:.1f}", flush=True)


def schedule() -> None:
    print(
        "\nThe manager, with 10,000 simulated nodes and 100,000 waiting jobs: placements a second; ms for one large job"
    )
    subprocess.run(["schedule-simulation"], check=True)


BENCHMARKS: dict[str, Callable[[], None]] = {
    run.__name__: run
    for group in [
        (idle, start, storms, memory),
        (push, rate, latency, wakeups),
        (submit, array, history, nodes),
        (schedule, interactive, pilots),
        (api, lists, subscribers, dashboard),
    ]
    for run in group
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as scratch:
        # An ordinary user may not be able to reach the checkout.
        for program in ("xjob", "known"):
            shutil.copy(shutil.which(program) or sys.exit("start this with bench/run"), scratch)
        os.chmod(scratch, 0o777)
        os.chdir(scratch)
        os.environ.update(XJOB_HOME=f"{scratch}/home", PATH=f"{scratch}:{os.environ['PATH']}")
        print("Medians, with quartiles in brackets.")
        for name in names or BENCHMARKS:
            BENCHMARKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
