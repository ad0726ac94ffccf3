"""Hosts that each have a network, a name, a small disk and one daemon, and the harm that can be done to them."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

DISK_MIB = 256


def sh(script: str):
    subprocess.run(["sh", "-ec", script], check=True)


def wait_for(what: str, look, patience: float = 300):
    deadline = time.monotonic() + patience
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.2)
    return found


def make_switch():
    sh("ip link set lo up; ip link add name switch type bridge; ip address add 10.9.0.254/24 dev switch")
    sh("ip link set switch up")


class Host:
    def __init__(self, folder: Path, name: str, number: int):
        self.name, self.address = name, f"10.9.0.{number}"
        self.disk, self.said = folder / name, folder / f"{name}.log"
        self.command, self.environment, self.daemon = [], {}, None
        self.holder = subprocess.Popen(["unshare", "--net", "--uts", "sleep", "infinity"])
        own = os.readlink("/proc/self/ns/uts")
        wait_for("a namespace", lambda: os.readlink(f"/proc/{self.holder.pid}/ns/uts") != own)
        self.inside = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]
        sh(
            f"mkdir {self.disk}; mount -t tmpfs -o size={DISK_MIB}m none {self.disk}\n"
            f"ip link add name {name} type veth peer name cable netns {self.holder.pid}\n"
            f"ip link set dev {name} master switch up\n"
            f"{' '.join(self.inside)} sh -ec 'hostname {name}; ip link set lo up\n"
            f"ip address add {self.address}/24 dev cable; ip link set cable up'"
        )

    def start(self):
        environment = {"PATH": os.environ["PATH"], "XJOB_HOME": str(self.disk), **self.environment}
        with self.said.open("ab") as said:
            self.daemon = subprocess.Popen([*self.inside, *self.command], env=environment, stdout=said, stderr=said)

    def tend(self):
        """Starts the daemon again if it has given up, as a service manager would."""
        if self.daemon and self.daemon.poll() is not None:
            self.start()

    def stop(self, number: int):
        daemon, self.daemon = self.daemon, None
        daemon.send_signal(number)
        daemon.wait()

    @contextmanager
    def kill(self):
        self.stop(signal.SIGKILL)
        yield
        self.start()

    @contextmanager
    def pause(self):
        self.daemon.send_signal(signal.SIGSTOP)
        yield
        self.daemon.send_signal(signal.SIGCONT)

    @contextmanager
    def partition(self):
        sh(f"ip link set dev {self.name} nomaster")
        yield
        sh(f"ip link set dev {self.name} master switch")

    @contextmanager
    def fill(self):
        with (self.disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
            while filler.write(bytes(1 << 20)):
                pass
        yield
        (self.disk / "filler").unlink()
        # nats-server does not get over a full disk by itself.
        if self.command[0] == "nats-server":
            self.stop(signal.SIGKILL)
            self.start()
