"""Three nats-servers, two managers, a server and five agents; a user who submits, and who is notified."""

import base64
import json
import os
import shutil
import signal
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from hosts import Host, make_switch, sh, wait_for

SOURCE = Path(__file__).resolve().parents[2]
HOOK = "https://10.9.0.254:8443/"
NODE_TIMEOUT_S = 8
VALUES, FIRES_AT = 40, 20


class Lab:
    def __init__(self, folder: Path):
        self.folder, self.notes, self.letters, self.acknowledged = folder, folder / "notes", [], []
        self.notes.touch()
        make_switch()
        names = ["nats1", "nats2", "nats3", "manager1", "manager2", "server", *(f"agent{n}" for n in range(1, 6))]
        self.hosts = [Host(folder, name, number) for number, name in enumerate(names, 1)]
        self.nats, self.managers, self.server, self.agents = (
            self.hosts[:3],
            self.hosts[3:5],
            self.hosts[5],
            self.hosts[6:],
        )
        self.make_certificates()
        trust = base64.urlsafe_b64encode(ssl.PEM_cert_to_DER_cert((folder / "ca.pem").read_text())).decode().rstrip("=")
        self.servers = [f"tls://xjob:CLIENT_PASSWORD@{host.address}:4222" for host in self.nats]
        self.whole_log = {"XJOB_URL": f"{','.join(self.servers)}#ca={trust}"}
        self.start_nats()
        self.start_xjob()
        self.receive_letters()

    def make_certificates(self):
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 2>/dev/null"
        addresses = ",".join(f"IP:10.9.0.{number}" for number in (1, 2, 3, 254))
        sh(
            f"cd {self.folder}; {new} -subj /CN=authority -keyout ca-key.pem -out ca.pem\n"
            f"{new} -subj /CN=lab -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem "
            f"-addext basicConstraints=CA:FALSE -addext subjectAltName={addresses}"
        )

    def start_nats(self):
        example = (SOURCE / "deploy/nats-cluster.conf").read_text()
        for number, host in enumerate(self.nats, 1):
            example = example.replace(f"HOST_{number}", host.address)
        for host in self.nats:
            own = example.replace("THIS_ADDRESS", host.address).replace("/var/lib/nats", str(host.disk))
            tls = f'tls {{ cert_file: "{self.folder}/cert.pem", key_file: "{self.folder}/key.pem" }}\n'
            (self.folder / f"{host.name}.conf").write_text(own + tls)
            host.command = ["nats-server", "--config", f"{self.folder}/{host.name}.conf"]
            host.start()
        wait_for("the log", self.make_log)

    def make_log(self) -> bool:
        ran = self.xjob("ps", log=self.whole_log)
        # As the manual says to.
        if "no suitable peers" in ran.stderr:
            for host in self.nats:
                host.stop(signal.SIGTERM)
            for host in self.nats:
                host.start()
        return ran.returncode == 0

    def start_xjob(self):
        flags = [f"--listen={self.server.address}:7427"]
        environment = {**os.environ, **self.whole_log, "XJOB_HOME": str(self.server.disk)}
        init = [*self.server.inside, "xjob", "server", "init", "--json", *flags]
        made = json.loads(subprocess.check_output(init, env=environment))
        config = Path(made["config_file"])
        config.write_text(config.read_text().replace("webhook_hosts = []", 'webhook_hosts = ["10.9.0.254:8443"]'))
        self.login = {"XJOB_URL": made["url"], "XJOB_TOKEN": Path(made["admin_token_file"]).read_text().strip()}
        self.server.command = ["xjob", "server", "--no-manager"]
        for host in self.managers:
            host.command = ["xjob", "manager"]
        for host in self.agents:
            host.command = ["xjob", "agent", "--allow-root", "--cpus=2", f"--timeout={NODE_TIMEOUT_S}s"]
        for host in self.hosts[3:]:
            host.environment = {**self.whole_log, "SSL_CERT_FILE": str(self.folder / "ca.pem")}
            host.start()
        wait_for("the nodes", lambda: self.xjob("nodes", "--wait=5").returncode == 0)

    def receive_letters(self):
        letters = self.letters

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                letters.append({"id": self.headers["webhook-id"], **body})
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        receiver, tls = ThreadingHTTPServer(("10.9.0.254", 8443), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.folder / "cert.pem", self.folder / "key.pem")
        receiver.socket = tls.wrap_socket(receiver.socket, server_side=True, do_handshake_on_connect=False)
        receiver.handle_error = lambda *_: None
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        self.xjob("notify", "add", "--webhook", HOOK).check_returncode()

    def xjob(self, *arguments, log=None, home="user") -> subprocess.CompletedProcess:
        """Through the server, unless `log` says otherwise."""
        environment = {"PATH": os.environ["PATH"], "XJOB_HOME": str(self.folder / home), **(log or self.login)}
        command = ["timeout", "120", "xjob", *map(str, arguments)]
        return subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True, check=False)

    def submit(self):
        rule = f"number >= {FIRES_AT}"
        ran = self.xjob("submit", "--tag=load", "--retries=5", "--on", rule, "--", "numbers", self.notes, VALUES)
        if ran.returncode == 0:
            self.acknowledged.append(ran.stdout.strip())
        else:
            with (self.folder / "user.log").open("a") as said:
                said.write(f"{time.strftime('%T')} {ran.stderr}")

    def keep_stores(self):
        """The hosts' disks end with the run."""
        for host in self.nats:
            host.stop(signal.SIGKILL)
            shutil.copytree(host.disk, self.folder / "stores" / host.name)
