"""Runs haproxy, and keeps as many nodes and workers behind it as the load needs.

xjob submit --name web -- python controller.py [--port 8080] [--network]
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

READY = "address != ''"
BUSY = "load > 3 for 1s"
IDLE = "load < 0.75 for 3s"

CONFIGURATION = """
global
    stats socket {folder}/admin level admin
    maxconn 400
defaults
    mode http
    option http-server-close
    timeout connect 10s
    timeout client 60s
    timeout server 60s
listen web
    bind fd@{listener}
    balance leastconn
"""


def xjob(*arguments: str) -> str:
    return subprocess.run(["xjob", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def until(holds: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 90
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)


class Proxy:
    def __init__(self, folder: Path, listener: socket.socket) -> None:
        self.admin = folder / "admin"
        (folder / "haproxy.cfg").write_text(CONFIGURATION.format(folder=folder, listener=listener.fileno()))
        program = shutil.which("haproxy") or "/usr/sbin/haproxy"
        subprocess.Popen([program, "-q", "-f", folder / "haproxy.cfg"], pass_fds=[listener.fileno()])
        until(self.admin.exists, "haproxy")

    def tell(self, command: str) -> str:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(str(self.admin))
            line.sendall(f"{command}\n".encode())
            return line.makefile().read()

    def add(self, unit: int, address: str) -> None:
        name = f"web/unit{unit}"
        self.tell(f"add server {name} {address} check; enable health {name}; enable server {name}")

    def remove(self, unit: int) -> None:
        """Returns once the worker has answered all that it was sent."""
        self.tell(f"disable server web/unit{unit}")
        until(lambda: "still has connections" not in self.tell(f"del server web/unit{unit}"), "the last requests")


def control(proxy: Proxy, worker: list[str], url: str) -> None:
    def spawn(node: str) -> None:
        xjob("spawn", "--require", f"Name == {json.dumps(node)}", "--", *worker)

    # Spawned units start with the rules that the log has.
    job, home = os.environ["XJOB_JOB"], os.environ["XJOB_NODE"]
    rules = {xjob("rule", "add", job, rule).strip(): rule for rule in (READY, BUSY, IDLE)}
    until(lambda: all(rule in xjob("rule", "list") for rule in rules), "the rules")
    spawn(home)

    nodes: dict[int, str] = {}
    watch = subprocess.Popen(["xjob", "watch", "--json"], stdout=subprocess.PIPE, text=True)
    for firing in map(json.loads, watch.stdout or ()):
        rule, unit = rules.get(firing["rule_id"]), firing["unit"]
        if rule == READY:
            proxy.add(unit, firing["value"])
            nodes[unit] = next(host["node"] for host in json.loads(xjob("hosts", "--json")) if host["unit"] == unit)
            print(f"serving {url} from {nodes[unit]}", flush=True)
        elif rule == BUSY:
            # If one more is not enough, the new worker will be busy too.
            try:
                node = xjob("reserve", "grow", "--nodes", "1").strip()
            except subprocess.CalledProcessError:
                continue
            print(f"grew to {node}", flush=True)
            spawn(node)
        elif rule == IDLE and nodes.get(unit, home) != home:
            proxy.remove(unit)
            print("gave up", xjob("reserve", "shrink", "--node", nodes.pop(unit), "--evict"), end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="the proxy's, on loopback; 0 picks one")
    parser.add_argument("--network", action="store_true", help="workers listen on their hosts' addresses")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    worker = [sys.executable, str(Path(__file__).with_name("worker.py")), *["--network"] * args.network]
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", args.port)) as listener:
        proxy = Proxy(Path(folder), listener)
        try:
            control(proxy, worker, f"http://127.0.0.1:{listener.getsockname()[1]}/")
        except Exception:
            # The workers and the proxy are of no use without it.
            subprocess.Popen(["xjob", "cancel"])
            raise


if __name__ == "__main__":
    main()
