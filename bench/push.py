"""What a push costs, how many a second get through, and how soon a subscriber hears of one."""

import json
import shlex
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import SCALE, both_logs, cpu_seconds, in_turns, report, resident_mib, running

PYTHON_PROGRAM = Path(__file__).resolve().with_name("push") / "cost.py"
# The programs rest for 20 ms after each burst, so the ring never fills. They fail if a push is dropped.
BURSTS, CALLS = 10 * SCALE, 20_000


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
            "clock read": f"{c} clock {port}",
            "loopback UDP send": f"{c} udp {port}",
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


def rate() -> None:
    print("\nA million values a second for 20 s, with a rule on them")
    for log in both_logs():
        command = ["xjob", "run", "--quiet", "--on", "value < 0", "--", "push-stream-c", "rate", "20"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
            time.sleep(19)
            cores, memory = cpu_seconds(job.pid) / 19, resident_mib(job.pid, "VmHWM")
            dropped = int(job.communicate()[0])
        # `show --json` reads every message in the log, and so finds any that is missing.
        shown = json.loads(subprocess.check_output(["xjob", "show", "--json"]))
        print(
            f"  {log:<10} {shown['metrics']['value']['count']:,} stored in {shown['totals']['wall_s']:.2f} s, "
            f"{dropped} dropped, {shown['lost_events']} messages lost; supervisor {cores:.2f} cores, {memory:.0f} MiB",
            flush=True,
        )


def latency() -> None:
    print("\nFrom a push to its line in `xjob watch`, ms")
    for log in both_logs():
        command = shlex.split(f"xjob run --quiet --name spikes --on 'value > 0' push-stream-c spikes {1000 * SCALE}")
        with subprocess.Popen(command):
            while subprocess.run(["xjob", "show", "spikes"], capture_output=True, check=False).returncode:
                time.sleep(0.01)
            with subprocess.Popen(["xjob", "watch", "spikes", "--json"], stdout=subprocess.PIPE) as watch:
                delays = [(time.time() - json.loads(line)["value"]) * 1000 for line in watch.stdout or []]
        median, high = statistics.median(delays), statistics.quantiles(delays, n=100, method="inclusive")[98]
        print(f"  {log:<10} {len(delays)} firings: p50 {median:.1f}, p99 {high:.1f}, max {max(delays):.1f}", flush=True)


def wakeups() -> None:
    def switches(pid: int) -> int:
        lines = (line for path in Path(f"/proc/{pid}/task").glob("*/status") for line in path.read_text().splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt_switches"))

    def per_second(command: str) -> float:
        with running(command) as supervisor:
            time.sleep(3)
            before = switches(supervisor.pid)
            time.sleep(5)
            return (switches(supervisor.pid) - before) / 5

    # Polling has no wake-ups of its own between samples, and other jobs' forks do not reach it.
    run, python = "xjob run --quiet --tracker poll", f"{shlex.quote(sys.executable)} -c"
    commands = {
        "no SDK": f"{run} {python} 'import time; time.sleep(60)'",
        "pushes nothing": f"{run} {python} 'import time, xjob; xjob.gauge(\"x\"); time.sleep(60)'",
        "has stopped pushing": f"{run} --on 'x > 1' {python} 'import time, xjob; xjob.gauge(\"x\").set(0); time.sleep(60)'",
    }
    report("Wake-ups of the supervisor's threads, per s", in_turns(3, commands, per_second))
