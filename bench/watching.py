"""What watching costs the monitor, and the job."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import (
    ROUNDS,
    SCALE,
    cpu_seconds,
    identities,
    in_turns,
    nats_process,
    nats_server,
    output,
    report,
    resident_mib,
    running,
    seconds,
)

MANIFEST = Path(__file__).resolve().parents[1] / "Cargo.toml"


@contextmanager
def xjob_runs(job: str) -> Iterator[tuple[dict[str, str], int]]:
    """The commands that watch it, and the pid of the nats-server that the last one uses."""
    with nats_process() as (url, server):
        prefixes = {f"xjob as {who}": prefix for who, prefix in identities().items()}
        prefixes["as user, on JetStream"] = f"{identities()['user']} XJOB_URL={url}"
        yield {name: f"{prefix} xjob run --quiet -- {job}" for name, prefix in prefixes.items()}, server


def beside_pidstat(title: str, job: str, processes: int, which: str = "PIDS", span: int = 8) -> None:
    """A monitor's CPU time for each second, xjob's over `span`. `PIDS` gives pidstat the job's processes, and no others."""
    peaks, server_costs = dict[str, float](), list[float]()

    def measure(command: str) -> float:
        with ExitStack() as stack:
            if command.startswith("pidstat"):
                root = stack.enter_context(running(job)).pid
                while len(children := Path(f"/proc/{root}/task/{root}/children").read_text().split()) < processes:
                    time.sleep(0.1)
                command = command.replace("PIDS", ",".join([str(root), *children]))
            monitor = stack.enter_context(running(command))
            time.sleep(4 + SCALE)
            before, server_before, began = cpu_seconds(monitor.pid), cpu_seconds(server), time.monotonic()
            time.sleep(8 if command.startswith("pidstat") else span)
            took = time.monotonic() - began
            if "XJOB_URL" in command:
                server_costs.append((cpu_seconds(server) - server_before) / took)
            peaks["pidstat" if command.startswith("pidstat") else "xjob"] = resident_mib(monitor.pid, "VmHWM")
            return (cpu_seconds(monitor.pid) - before) / took

    with xjob_runs(job) as (commands, server):
        results = in_turns(min(3, ROUNDS), {"pidstat": f"pidstat -urd -p {which} 1", **commands}, measure)
    results["its nats-server"] = server_costs
    report(f"Watching {title} once a second: the monitor's CPU, ms per s", results, 1000)
    print("  Peak MiB: " + ", ".join(f"{name} {peak:.1f}" for name, peak in peaks.items()), flush=True)


def idle() -> None:
    count = 1000 * SCALE
    # xjob reads their PSS once a minute.
    beside_pidstat(f"{count:,} idle processes", f"known idle {count} 120000", count, "ALL", 60)


def spinners(count: int) -> str:
    """They never rest, but give way to the monitor. None begins before all are there, or their parent would starve."""
    Path(f"spin{count}").write_text(
        "mkfifo gate$$; exec 3<>gate$$ 4<gate$$; rm gate$$\n"
        f"for i in $(seq {count}); do (exec 3>&-; read end <&4; while :; do :; done) & done\n"
        "exec 3>&-; wait\n"
    )
    return f"chrt --idle 0 sh spin{count}"


def busy() -> None:
    count = 100 * SCALE
    beside_pidstat(f"{count:,} busy processes", spinners(count), count)


def single() -> None:
    beside_pidstat("one busy process", "sh -c 'while :; do :; done'", 0)


def start() -> None:
    # As whoever runs this: a change of account would be timed too.
    commands = {"GNU time": "time true", "xjob": "xjob run --quiet -- true"}
    # A perf event on an idle machine is slow to open, unless another is open.
    with nats_server() as url, running("env XJOB_HOME=apart xjob run --quiet --interval 1h -- sleep 1h"):
        commands["xjob on JetStream"] = f"env XJOB_URL={url} {commands['xjob']}"
        report("Running `true`, ms", in_turns(200, commands, seconds), 1000)
    report("The same, ms", in_turns(5, {"psrecord": "psrecord --interval 1 --log psrecord.log true"}, seconds), 1000)


def beside_bare(title: str, job: str, rounds: int, ptrace: bool) -> None:
    user = identities()["user"]
    traced = {"xjob with ptrace": f"{user} xjob run --quiet --tracker ptrace -- {job}"} if ptrace else {}
    with xjob_runs(job) as (commands, _):
        report(f"{title}, s", in_turns(min(rounds, ROUNDS), {"bare": f"{user} {job}", **commands, **traced}, seconds))


def storm() -> None:
    count = 10_000 * SCALE
    Path("execs").write_text(f"i=0; while [ $i -lt {count} ]; do /bin/true; i=$((i + 1)); done\n")
    beside_bare(f"A storm of {count:,} forks and execs", "sh execs", 9, ptrace=False)


def storms() -> None:
    beside_bare(f"{10_000 * SCALE:,} forks that exit at once", f"known storm {10_000 * SCALE} 0", 12, ptrace=True)
    beside_bare(f"{1000 * SCALE:,} forks that each use 2 ms", f"known storm {1000 * SCALE} 2", 8, ptrace=True)


def make() -> str:
    """A command that compiles Lua, whose source xjob's own build has fetched."""
    packages = json.loads(output(f"cargo metadata --locked --format-version 1 --manifest-path {MANIFEST}"))["packages"]
    crate = next(Path(package["manifest_path"]).parent for package in packages if package["name"] == "lua-src")
    output(f"cp -rT {shlex.quote(str(max(crate.glob('lua-5.*'))))} lua")
    goals = " ".join(f"{copy}/{path.stem}" for copy in range(SCALE) for path in Path("lua").glob("*.c"))
    Path("lua/Makefile").write_text(f"all: {goals}\n{goals}:\n\tcc -O2 -c $(@F).c -o /dev/null\n")
    return "make -s -j2 -C lua"


def build() -> None:
    job = make()
    beside_bare("`make -j2` of Lua", job, 9, ptrace=False)

    def share(command: str) -> float:
        """Unlike the ratio above, this does not move with the machine's speed."""
        process = subprocess.Popen(shlex.split(command))
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        own = time.clock_gettime(~process.pid << 3 | 2)
        return own / (sum(os.wait4(process.pid, 0)[2][:2]) - own)

    with xjob_runs(job) as (commands, _):
        report("The supervisor's CPU time, % of the build's", in_turns(min(3, ROUNDS), commands, share), 100)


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
