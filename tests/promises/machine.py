"""A folder with a home of its own, in which xjob and a nats-server run."""

import json
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
XJOB = Path(os.environ.get("XJOB", REPOSITORY / "target/debug/xjob")).resolve()


class Machine:
    def __init__(self, folder: Path, xjob: Path = XJOB):
        self.folder, self.children = folder, []
        self.variables = {"PATH": f"{xjob.parent}:{os.defpath}", "XJOB_HOME": f"{folder}/home", "TZ": "UTC"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self, keep=0):
        while len(self.children) > keep:
            with self.children.pop() as child:
                child.terminate()

    def start(self, command: str, **variables: str) -> subprocess.Popen:
        words = ["setpriv", "--pdeathsig", "TERM", *shlex.split(command)]
        environment = {**self.variables, **variables}
        self.children.append(subprocess.Popen(words, cwd=self.folder, env=environment, stdout=subprocess.PIPE))
        return self.children[-1]

    def run(self, script: str) -> subprocess.CompletedProcess:
        return subprocess.run(
            script,
            shell=True,
            check=False,
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def sh(self, script: str) -> str:
        done = self.run(script)
        assert done.returncode == 0, f"{script}: {done.stderr}"
        return done.stdout

    def until(self, script: str):
        deadline = time.monotonic() + 60
        while (done := self.run(script)).returncode:
            assert time.monotonic() < deadline, f"{script}: {done.stderr}"
            time.sleep(0.05)

    def documents(self, script: str) -> list:
        """The JSON that it prints, which is one value or one to a line."""
        text, found = self.sh(script).strip(), []
        while text:
            value, end = json.JSONDecoder().raw_decode(text)
            found, text = [*found, value], text[end:].lstrip()
        return found

    def use_nats(self):
        """With the store that is in `nats/`, or a new one there."""
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        flags = f"--jetstream --addr 127.0.0.1 --port {port} --store_dir nats --log nats.log"
        self.start(f"nats-server {flags}", PATH=f"{os.environ['PATH']}:/usr/sbin")
        self.variables["XJOB_URL"] = f"nats://127.0.0.1:{port}"
        self.until("grep -q 'Server is ready' nats.log")

    def start_node(self):
        self.start("xjob manager")
        self.start("xjob agent --name node --cpus 2 --mem 1G --allow-root")
