"""xjob beside its peers. docs/performance.md has the method and the figures."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable

from dashboard import dashboard
from history import history, restart, restart_nats
from interactive import interactive
from jobs import array, nodes, submit
from pilots import pilots
from push import latency, push, rate, wakeups
from samples import chain, export, fleet, flow, size
from soak import soak
from watching import build, busy, idle, memory, single, start, storm, storms

from api import api, lists, subscribers


def schedule() -> None:
    print(
        "\nThe manager, with 10,000 simulated nodes and 100,000 waiting jobs: placements a second; ms for one large job"
    )
    subprocess.run(["schedule-simulation"], check=True)


BENCHMARKS: dict[str, Callable[[], None]] = {
    run.__name__: run
    for group in [
        (idle, busy, single, start, storm, storms, build, memory),
        (push, rate, latency, wakeups),
        (size, flow, chain, fleet, export),
        (submit, array, nodes, history, restart, restart_nats),
        (schedule, interactive, pilots),
        (api, lists, subscribers, dashboard),
        (soak,),
    ]
    for run in group
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    # So that what it has started ends with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        # An ordinary user may not be able to reach the checkout.
        for program in ("xjob", "known"):
            shutil.copy(shutil.which(program) or sys.exit("start this with bench/run"), scratch)
        os.chmod(scratch, 0o777)
        os.chdir(scratch)
        os.environ.update(XJOB_HOME=f"{scratch}/home", PATH=f"{scratch}:{os.environ['PATH']}")
        print("Medians, with quartiles in brackets.")
        for name in names or [name for name in BENCHMARKS if name != "soak"]:
            BENCHMARKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
