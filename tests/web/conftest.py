"""Fixtures that run the real binary: `site` (a server and an agent), `ui` (`xjob ui`) and `page` (Chromium)."""

import getpass
import json
import os
import select
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
XJOB = Path(os.environ.get("XJOB", REPOSITORY / "target/debug/xjob")).resolve()
ACCOUNT = getpass.getuser()
PATIENCE_S = 60
VIEWPORT = {"width": 1280, "height": 1000}
DIES_WITH_PARENT = ["setpriv", "--pdeathsig", "TERM"]


def wait_for(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Service:
    """Something that serves the HTTP API at `url`, with the commands that are run beside it in `folder`."""

    url: str
    token: str

    def __init__(self, folder: Path):
        self.folder = folder
        self.children: list[subprocess.Popen] = []

    def environment(self, home: str, **variables: str) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("XJOB", "XDG_"))}
        return {**inherited, "HOME": str(self.folder), "XJOB_HOME": str(self.folder / home), **variables}

    def user_environment(self, token: str | None = None) -> dict[str, str]:
        return self.environment("state")

    def start(self, *arguments: str, env: dict[str, str] | None = None) -> subprocess.Popen:
        """Starts a command that is stopped with the test."""
        child = subprocess.Popen(
            [*DIES_WITH_PARENT, XJOB, *arguments],
            cwd=self.folder,
            env=env or self.user_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.children.append(child)
        return child

    def first_line(self, child: subprocess.Popen) -> str:
        assert select.select([child.stdout], [], [], PATIENCE_S)[0], f"{child.args} printed nothing"
        line = child.stdout.readline()
        assert line, f"{child.args} ended with {child.wait()}"
        return line.strip()

    def stop(self):
        for child in reversed(self.children):
            child.terminate()
            try:
                child.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
            child.stdout.close()

    def cli(self, *arguments, token: str | None = None, check: bool = True) -> subprocess.CompletedProcess:
        done = subprocess.run(
            [*DIES_WITH_PARENT, XJOB, *arguments],
            cwd=self.folder,
            env=self.user_environment(token),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def request(self, method: str, path: str, body=None, token: str | None = None) -> tuple[int, bytes]:
        """`path` is such as `v1/jobs`. The token is by default the administrator's, and "" sends none."""
        token = self.token if token is None else token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if body is not None:
            headers["Content-Type"] = "application/json"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/{path}", data, headers, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=PATIENCE_S) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code, refusal.read()

    def api(self, method: str, path: str, body=None, token: str | None = None):
        """The JSON of a request that must succeed."""
        status, reply = self.request(method, path, body, token)
        assert status < 300, f"{method} {path}: {status} {reply!r}"
        return json.loads(reply) if reply else None

    def run(self, *arguments, check: bool = True) -> str:
        """Runs a job to its end, and returns its id."""
        self.cli("run", "--quiet", "--summary", "summary.json", *arguments, check=check)
        return json.loads((self.folder / "summary.json").read_text())["id"]

    def wait_for_state(self, job: str, state: str) -> dict:
        return wait_for(lambda: (view := self.api("GET", f"v1/jobs/{job}"))["state"] == state and view)

    def gate(self, name: str) -> str:
        """A shell command that waits until `open_gate(name)`, or until the service has gone."""
        return f"until [ -e {name} ] || [ ! -e /proc/{self.children[0].pid} ]; do sleep 0.1; done"

    def open_gate(self, name: str):
        (self.folder / name).touch()


class Ui(Service):
    """`xjob ui` on an embedded log."""

    def launch(self):
        self.link = self.first_line(self.start("ui", "--listen", "127.0.0.1:0"))
        self.url, self.token = self.link.split("/#token=")


class Site(Service):
    """`xjob server` with the node `n1`. `token` is that of its first administrator, who is named `ACCOUNT`."""

    def launch(self):
        arguments = ["server", "--listen", "127.0.0.1:0", "--nats-listen", "127.0.0.1:0", "--json"]
        self.server = self.start(*arguments, env=self.environment("server"))
        ready = json.loads(self.first_line(self.server))
        self.url = ready["url"].rstrip("/")
        self.join_token = ready["join_token"]
        self.config_file = Path(ready["config_file"])
        self.token = Path(ready["admin_token_file"]).read_text().strip()
        self.agent = self.add_node("n1")

    def user_environment(self, token: str | None = None) -> dict[str, str]:
        return self.environment("user", XJOB_URL=self.url, XJOB_TOKEN=token or self.token)

    def add_node(self, name: str, *flags: str) -> subprocess.Popen:
        arguments = ["agent", "--name", name, "--cpus", "4", "--mem", "4G", "--allow-root", *flags]
        agent = self.start(*arguments, env=self.environment(name, XJOB_URL=self.join_token))
        wait_for(lambda: any(n["name"] == name and n["state"] == "up" for n in self.api("GET", "v1/nodes")["nodes"]))
        return agent

    def add_user(self, name: str, admin: bool = False, groups=(), email: str | None = None) -> str:
        """Adds a user whose jobs run as the current account, and returns a token."""
        user = {"admin": admin, "groups": list(groups), "email": email, "accounts": {"*": ACCOUNT}}
        self.api("PUT", f"v1/users/{name}", user)
        return self.api("POST", f"v1/users/{name}/credentials", {"kind": "token", "label": "tests"})["secret"]

    def submit(self, *arguments, token: str | None = None, check: bool = True) -> str:
        """Returns the job's id."""
        return self.cli("submit", *arguments, token=token, check=check).stdout.strip()


def launched(service):
    try:
        service.launch()
        yield service
    finally:
        service.stop()


@pytest.fixture
def site(tmp_path):
    yield from launched(Site(tmp_path))


@pytest.fixture
def ui(tmp_path):
    yield from launched(Ui(tmp_path))


@pytest.fixture(scope="session")
def known(tmp_path_factory) -> Path:
    """The program of tests/workloads/known.c."""
    program = tmp_path_factory.mktemp("workloads") / "known"
    subprocess.run(["cc", "-O2", "-pthread", REPOSITORY / "tests/workloads/known.c", "-o", program], check=True)
    return program


@pytest.fixture(scope="session")
def window():
    """Chromium's, shared because a new one takes seconds. Each service has a port, and so a storage, of its own."""
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    expect.set_options(timeout=PATIENCE_S * 1000 / 2)
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium).new_context(viewport=VIEWPORT)
        context.new_page()  # Keeps it open between tests.
        yield context


@pytest.fixture
def page(window):
    """A tab that fails the test on an error in its console, or a request to another origin than the page's own.

    Chromium logs each refused request as an error. A test adds the statuses that it provokes to `page.refusals`.
    """
    window.set_offline(False)
    page = window.new_page()
    page.refusals = set()
    page.requested = []
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    page.close()
    assert [error for error in errors if not any(f"status of {status}" in error for status in page.refusals)] == []
    assert len({tuple(url.removeprefix("blob:").split("/")[:3]) for url in page.requested}) <= 1, page.requested


def visit(page, service: Service, route: str, token: str | None = None):
    """Signs in by a link, and goes to a route such as `jobs/ID`."""
    page.goto("about:blank")
    page.goto(f"{service.url}/#token={token or service.token}")
    page.get_by_role("heading", name="Jobs").wait_for()
    page.goto(f"{service.url}/#/{route}")


def card(page, title: str):
    return page.get_by_role("region", name=title, exact=True)


def press(scope, name: str):
    scope.get_by_role("button", name=name, exact=True).click()


def row(scope, text: str):
    return scope.locator("tbody tr").filter(has_text=text)
