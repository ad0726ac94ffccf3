"""Runs commands in turns, times them, and reads what a running process has used."""

import ctypes
import os
import select
import shlex
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

NOBODY = 65534
# How many times its usual size each workload is.
SCALE = int(os.environ.get("XJOB_BENCH_SCALE", "1"))
# The most rounds of any that take seconds or longer.
ROUNDS = int(os.environ.get("XJOB_BENCH_ROUNDS", "12"))


def identities() -> dict[str, str]:
    """What to put before a command to run it as each kind of user that can be had here."""
    if os.geteuid() != 0:
        return {"user": "env"}
    home = Path(os.environ["XJOB_HOME"]).with_name("user-home")
    return {"user": f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups env XJOB_HOME={home}", "root": "env"}


@contextmanager
def in_network_of(pid: str) -> Iterator[None]:
    with open("/proc/self/ns/net") as own, open(f"/proc/{pid}/ns/net") as other:
        assert ctypes.CDLL(None).setns(other.fileno(), 0) == 0
        try:
            yield
        finally:
            assert ctypes.CDLL(None).setns(own.fileno(), 0) == 0


def seconds(command: str, patience: float | None = None) -> float:
    """A leading `env NAME=VALUE` or `nsenter --target PID --net` is not timed."""
    words, environment = shlex.split(command), dict(os.environ)
    while words[0] == "env" or "=" in words[0]:
        name, is_setting, value = words.pop(0).partition("=")
        environment.update({name: value} if is_setting else {})
    network, words = (in_network_of(words[2]), words[4:]) if words[0] == "nsenter" else (nullcontext(), words)
    program = shutil.which(words[0]) or words[0]
    silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    with network:
        began = time.perf_counter()
        pid = os.posix_spawn(program, words, environment, file_actions=silence)
        with open(os.pidfd_open(pid)) as process:
            has_ended = select.select([process], [], [], patience)[0]
            took = time.perf_counter() - began
    if not has_ended:
        os.kill(pid, 9)
        os.waitpid(pid, 0)
        raise TimeoutError(command)
    assert os.waitpid(pid, 0)[1] == 0, command
    return took


def output(command: str) -> str:
    return subprocess.check_output(shlex.split(command), text=True, stderr=subprocess.DEVNULL).strip()


def in_turns(rounds: int, commands: Mapping[str, str], measure: Callable[[str], float]) -> dict[str, list[float]]:
    """Each round runs every command, starting with a different one, so that drift hits all alike."""
    names = list(commands)
    results: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(measure(commands[name]))
    return results


def spread(values: Sequence[float], scale: float = 1) -> str:
    if len(values) == 1:
        return f"{values[0] * scale:.4g}"
    low, median, high = (value * scale for value in statistics.quantiles(values, method="inclusive"))
    return f"{median:.4g} ({low:.4g} to {high:.4g})"


def report(title: str, results: Mapping[str, Sequence[float]], scale: float = 1) -> None:
    """Medians with quartiles. A ratio is to the first command in the same round."""
    peer, reference = next(iter(results.items()))
    print(f"\n{title}")
    for name, values in results.items():
        ratios = [value / other for value, other in zip(values, reference, strict=True)]
        ratio = "" if name == peer else f"   x {spread(ratios)}"
        print(f"  {name:<22} {spread(values, scale):<28}{ratio}", flush=True)


@contextmanager
def running(command: str, signal: int = 15) -> Iterator[subprocess.Popen[bytes]]:
    """The command and all that it starts, in a process group that is killed afterwards."""
    with open("background.log", "ab") as log:
        process = subprocess.Popen(shlex.split(command), stdout=subprocess.DEVNULL, stderr=log, process_group=0)
    try:
        yield process
    finally:
        os.killpg(process.pid, signal)
        process.wait()


def until_ok(command: str) -> None:
    deadline = time.monotonic() + 60
    while (ran := subprocess.run(shlex.split(command), capture_output=True, check=False)).returncode:
        assert time.monotonic() < deadline, f"{command}: {ran.stderr!r}\n{Path('background.log').read_text()}"
        time.sleep(0.1)


def free_port() -> int:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return int(free.getsockname()[1])


@contextmanager
def nats_process(shards: int = 1) -> Iterator[tuple[str, int]]:
    """Gives its URL and its pid."""
    port = free_port()
    with (
        tempfile.TemporaryDirectory(dir=".") as store,
        running(f"nats-server --jetstream --addr 127.0.0.1 --port {port} --store_dir {store}") as server,
    ):
        until_ok(f"env XJOB_SHARDS={shards} XJOB_URL=nats://127.0.0.1:{port} xjob doctor")
        yield f"nats://127.0.0.1:{port}", server.pid


@contextmanager
def nats_server() -> Iterator[str]:
    """Gives its URL."""
    with nats_process() as (url, _):
        yield url


def both_logs() -> Iterator[str]:
    """Names each log while the environment points to it."""
    yield "embedded"
    with nats_server() as url, patch.dict(os.environ, XJOB_URL=url):
        yield "JetStream"


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def resident_mib(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024
