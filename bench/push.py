"""What one push costs the application, beside what it would otherwise do."""

import shlex
import socket
import subprocess
import sys
from pathlib import Path

from harness import in_turns, report

PYTHON_PROGRAM = Path(__file__).resolve().with_name("push") / "cost.py"
# The programs rest for 20 ms after each burst, so the ring never fills. They fail if a push is dropped.
BURSTS, CALLS = 10, 20_000


def nanoseconds(command: str) -> float:
    return float(subprocess.check_output(["xjob", "run", "--quiet", "--", *shlex.split(command)]))


def push() -> None:
    # Nothing reads the datagrams. That is a sender's best case, since it wakes no one.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        port = sink.getsockname()[1]
        c = f"push-cost-c {BURSTS} {CALLS}"
        python = f"{shlex.join([sys.executable, str(PYTHON_PROGRAM)])} {BURSTS} {CALLS}"
        compiled = {
            "loopback UDP send": f"{c} udp {port}",
            "clock read": f"{c} clock {port}",
            "xjob from C": f"{c} push {port}",
            "xjob from Rust": f"push-cost-rust {BURSTS} {CALLS}",
        }
        report("One push from a compiled program, ns", in_turns(8, compiled, nanoseconds))
        interpreted = {
            "statsd client": f"{python} statsd {port}",
            "xjob": f"{python} push {port}",
            "xjob, by name": f"{python} lookup {port}",
        }
        report("One push from Python, ns", in_turns(6, interpreted, nanoseconds))
