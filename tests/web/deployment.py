"""A server that a test can configure, kill and start again, reached with the Python client."""

import json
import re
import socket
import subprocess
from pathlib import Path

from conftest import ACCOUNT, DIES_WITH_PARENT, Service, wait_for
from xjob.client import Server


def free_port() -> int:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


class Deployment(Service):
    """Nothing runs until `launch()`. With `nats`, the log is on that server."""

    def __init__(self, folder: Path, tls: bool = False, nats: str | None = None):
        super().__init__(folder)
        self.server_environment = self.environment("server", XJOB_URL=nats or "")
        flags = [f"--listen={free_port()}", *["--tls"] * tls, *([] if nats else [f"--nats-listen={free_port()}"])]
        made = json.loads(self.first_line(self.start("server", "init", "--json", *flags, env=self.server_environment)))
        self.url, self.join_token = made["url"], made["join_token"] or nats
        self.address = self.url.partition("#")[0]
        self.config_file, self.token_file = Path(made["config_file"]), Path(made["admin_token_file"])
        self.token = self.token_file.read_text().strip()
        self.admin = Server(self.url, token=self.token)
        self.gates: list[str] = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.gates:
            self.open_gate(name)
        self.stop()

    def user_environment(self, token: str | None = None) -> dict[str, str]:
        return self.environment("user", XJOB_URL=self.url, XJOB_TOKEN=token or self.token)

    def allow_webhooks(self, *hosts: str):
        setting = f"webhook_hosts = {json.dumps(hosts)}"
        self.config_file.write_text(re.sub("(?m)^webhook_hosts = .*", setting, self.config_file.read_text()))

    def send_mail_through(self, port: int):
        with self.config_file.open("a") as file:
            file.write(f'[smtp]\nhost = "127.0.0.1"\nport = {port}\nsecurity = "none"\nfrom = "xjob@example.org"\n')

    def launch(self):
        self.server = self.start("server", "--json", env=self.server_environment)
        assert json.loads(self.first_line(self.server))["url"] == self.url

    def kill(self):
        self.server.kill()
        self.server.wait()

    def restart(self):
        self.kill()
        self.launch()

    def start_beside(self, *command) -> subprocess.Popen:
        """Another program, which is stopped with the test."""
        with (self.folder / f"{Path(command[0]).name}.log").open("ab") as log:
            child = subprocess.Popen([*DIES_WITH_PARENT, *command], cwd=self.folder, stdout=subprocess.PIPE, stderr=log)
        self.children.append(child)
        return child

    def node(self, name: str) -> dict:
        return next((node for node in self.admin.call("GET", "/v1/nodes")["nodes"] if node["name"] == name), {})

    def add_node(self, name: str = "n1", *flags: str) -> subprocess.Popen:
        arguments = ["agent", "--name", name, "--cpus", "4", "--mem", "4G", "--allow-root", *flags]
        agent = self.start(*arguments, env=self.environment(name, XJOB_URL=self.join_token))
        wait_for(lambda: self.node(name).get("state") in ("up", "drained"))
        return agent

    def add_user(self, name: str, **particulars) -> Server:
        self.admin.call("PUT", f"/v1/users/{name}", {"accounts": {"*": ACCOUNT}, **particulars})
        return Server(self.url, token=self.credential(name)["secret"])

    def credential(self, user: str, kind: str = "token") -> dict:
        return self.admin.call("POST", f"/v1/users/{user}/credentials", {"kind": kind})

    def gate(self, name: str) -> str:
        """A shell command that waits until `open_gate(name)`, or until the tests have gone."""
        self.gates.append(name)
        return f"until [ -e {self.folder / name} ] || [ ! -e {Path('/proc/self').resolve()} ]; do sleep 0.05; done"

    def wait_for_state(self, job: str, state: str):
        wait_for(lambda: self.admin.status(job)["state"] == state)
