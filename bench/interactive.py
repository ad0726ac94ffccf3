"""How soon an interactive job answers, and what it gets of a CPU that it shares."""

import json
import os
import pty
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import in_turns, nats_server, output, report, running, spread, until_ok

SPIN = "sh -c 'while :; do :; done'"


@contextmanager
def at_a_terminal(command: str) -> Iterator[int]:
    """Gives the terminal's other end, and waits for the command afterwards."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(shlex.split(command), stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        yield ours
    os.close(ours)
    assert process.returncode == 0, command


def read_until(terminal: int, words: bytes) -> None:
    shown = b""
    while words not in shown:
        shown += os.read(terminal, 4096)


@contextmanager
def full_cluster(log: str, batch: str, pin: str = "") -> Iterator[str]:
    """One node whose one CPU a batch job has. Gives the command that starts an interactive job there."""
    with ExitStack() as stack:
        whole = f"env XJOB_HOME={Path.cwd()}/{log}-{time.time_ns()}"
        if log != "embedded":
            whole += f" XJOB_URL={stack.enter_context(nats_server())}"
        user = whole
        if log == "server":
            stack.enter_context(running(f"sh -c 'exec {whole} xjob server --json --tls --no-manager --listen 0 >at'"))
            until_ok("grep -q admin_token_file at")
            found = json.loads(Path("at").read_text())
            user += f" XJOB_URL={found['url']} XJOB_TOKEN={Path(found['admin_token_file']).read_text().strip()}"
            os.remove("at")
        stack.enter_context(running(f"{whole} {pin} xjob agent --allow-root --cpus 1"))
        output(f"{user} xjob nodes --wait 1")
        stack.enter_context(running(f"{whole} xjob manager"))
        job = output(f"{user} xjob submit --time 20m -- {batch}")
        stack.callback(output, f"{user} xjob cancel {job}")
        until_ok(f"sh -c '{user} xjob status {job} | grep -q running'")
        yield f"{user} xjob submit --interactive --"


def first_output(start: str) -> float:
    time.sleep(0.2)
    began = time.perf_counter()
    with at_a_terminal(f"{start} echo hello") as terminal:
        read_until(terminal, b"hello")
        return time.perf_counter() - began


def echoes(start: str) -> list[float]:
    times = []
    with at_a_terminal(f"{start} sh -c 'echo ready; read line'") as terminal:
        read_until(terminal, b"ready")
        for _ in range(100):
            time.sleep(0.05)
            began = time.perf_counter()
            os.write(terminal, b"x")
            read_until(terminal, b"x")
            times.append(time.perf_counter() - began)
        os.write(terminal, b"\n")
    return times


def share(start: str) -> float:
    ran = subprocess.run(
        shlex.split(f"{start} time -f %P timeout 3 {SPIN}"), input=b"", capture_output=True, check=False
    )
    return float(ran.stderr.split()[-1].rstrip(b"%"))


def interactive() -> None:
    with ExitStack() as stack:
        logs = ("embedded", "JetStream", "server")
        starts = {f"xjob, {log}": stack.enter_context(full_cluster(log, "sleep 1200")) for log in logs}
        starts = {"a local start": "env", **starts}
        report("An interactive job on a full cluster: first output, ms", in_turns(30, starts, first_output), 1000)
        report("The echo of a key, ms", {name: echoes(start) for name, start in starts.items()}, 1000)
    pin = f"taskset --cpu-list {min(os.sched_getaffinity(0))}"
    with full_cluster("JetStream", SPIN, pin) as start:
        print("\nBeside a batch job that spins on the node's one CPU")
        print(f"  first output, ms       {spread([first_output(start) for _ in range(30)], 1000)}")
        print(f"  its part of the CPU, % {spread([share(start) for _ in range(5)])}", flush=True)
