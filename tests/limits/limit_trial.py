"""Runs xjob under a memory cap. The cap is inherited, so it also holds for supervisors, jobs and nats-server."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "web"))

from conftest import DIES_WITH_PARENT, PATIENCE_S, XJOB, wait_for
from deployment import Deployment

CAP = 512 << 20
SLOW_PATIENCE_S = 900


def capped(cap: int, *arguments) -> list:
    return [*DIES_WITH_PARENT, "prlimit", "--core=0", f"--data={cap}", XJOB, *map(str, arguments)]


def clock_ahead(seconds: float) -> dict[str, str]:
    """The variables that give a program such a clock."""
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    return {"LD_PRELOAD": str(library), "FAKETIME": f"{seconds:+}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


def takes_at_least(seconds: float, work):
    began = time.monotonic()
    result = work()
    assert time.monotonic() - began >= seconds
    return result


class Answer(NamedTuple):
    """`status` is an exit code or HTTP's."""

    status: int
    text: str

    def is_taken(self) -> str:
        assert self.status == 0 or 200 <= self.status < 300, self.text[:2000]
        return self.text

    def is_refused(self, cause: str):
        assert self.status in (1, 2, 125, 126, 255) or 400 <= self.status < 500, self.text[:2000]
        assert cause in self.text, self.text[:2000]

    def json(self):
        return json.loads(self.is_taken())


class CappedSite(Deployment):
    def __init__(self, folder: Path, cap: int = CAP):
        self.cap = cap
        super().__init__(folder)

    def start(self, *arguments, env=None, stderr=None) -> subprocess.Popen:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr}
        self.children.append(
            subprocess.Popen(capped(self.cap, *arguments), env=env, cwd=self.folder, text=True, **streams)
        )
        return self.children[-1]


class Trial(ExitStack):
    """What one case works with: a folder with an embedded log, and a site that it may share with others."""

    def __init__(self, folder: Path, site: CappedSite):
        super().__init__()
        self.folder, self.site = folder, site
        self.home = str(folder / "home")
        self.made: list[str] = []
        self.callback(self.remove_all)

    def use_own_site(self, cap: int = CAP, change: tuple[str, str] = ("", "")):
        (self.folder / "site").mkdir()
        self.site = self.enter_context(CappedSite(self.folder / "site", cap))
        self.site.allow_webhooks("localhost:1")
        self.site.config_file.write_text(self.site.config_file.read_text().replace(*change))
        self.site.launch()
        self.callback(self.made.clear)

    def write(self, name: str, text: str) -> str:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return name

    def sparse(self, name: str, size: int) -> str:
        with (self.folder / name).open("wb") as file:
            file.truncate(size)
        return name

    def xjob(self, *arguments, stdin: str = "", cap: int = CAP, **variables: str) -> Answer:
        """On the embedded log. The answer's text is stdout and then stderr."""
        done = subprocess.run(
            capped(cap, *arguments),
            cwd=self.folder,
            env=self.site.environment(self.home, PROGRAM=str(XJOB), **variables),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=SLOW_PATIENCE_S if "XJOB_SLOW_LIMITS" in os.environ else PATIENCE_S,
            check=False,
        )
        return Answer(done.returncode, done.stdout + done.stderr)

    def remote(self, *arguments, **options) -> Answer:
        return self.xjob(*arguments, XJOB_URL=self.site.url, XJOB_TOKEN=self.site.token, **options)

    def http(self, method: str, path: str, body=None, token: str | None = None) -> Answer:
        headers = {"Authorization": f"Bearer {token or self.site.token}", "Content-Type": "application/json"}
        with closing(HTTPConnection(urlsplit(self.site.url).netloc, timeout=PATIENCE_S)) as line:
            line.request(method, f"/v1/{path}", None if body is None else json.dumps(body), headers)
            response = line.getresponse()
            return Answer(response.status, response.read().decode(errors="replace"))

    def metrics(self) -> str:
        request = Request(f"{self.site.address}/metrics", headers={"Authorization": f"Bearer {self.site.token}"})
        with urlopen(request, timeout=PATIENCE_S) as response:
            return response.read().decode()

    def add(self, path: str, body: dict) -> Answer:
        """What it makes is removed after the case."""
        answer = self.http("POST", path, body)
        if answer.status < 300:
            self.made.append(f"{path}/{answer.json()['id']}")
        return answer

    def remove_all(self):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda path: self.http("DELETE", path), self.made))

    def submit(self, *flags, **options) -> Answer:
        return self.remote("submit", "--hold", *flags, "--", "true", **options)

    def post(self, **spec) -> Answer:
        return self.http("POST", "jobs", {"command": ["true"], "hold": True, **spec})

    def read(self, name: str, text: str, *flags) -> Answer:
        """A job file."""
        return self.xjob("submit", "--dry-run", *flags, self.write(name, text))

    def run(self, *arguments) -> dict:
        """The summary of `xjob run`."""
        self.xjob("run", "--quiet", "--summary=summary.json", *arguments).is_taken()
        return json.loads((self.folder / "summary.json").read_text())

    def finish(self, *arguments) -> Answer:
        """Submits a job and waits for it. The text has its output and its summary."""
        ended = self.remote("submit", "--wait", *arguments)
        return Answer(ended.status, self.remote("logs", "last").text + ended.text)

    def start(self, *arguments: str) -> str:
        """Starts a job that lasts as long as the case. Its shell's child has the arguments."""
        self.callback(self.site.open_gate, self.folder.name)
        command = ["sh", "-c", 'sh -c "$@"; :', "sh", self.site.gate(self.folder.name), *arguments]
        job = self.post(command=command, directory=str(self.folder), hold=False).json()["id"]
        self.callback(self.http, "POST", f"jobs/{job}/cancel", {})
        self.until(lambda: self.http("GET", f"jobs/{job}/status").json()["state"] == "running")
        return job

    def unit(self, job: str) -> dict:
        return self.http("GET", f"jobs/{job}?detail=whole").json()["units"][0]

    @cached_property
    def held(self) -> str:
        return self.post().json()["id"]

    @cached_property
    def running(self) -> str:
        return self.start()

    until = staticmethod(wait_for)
