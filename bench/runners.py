"""Starts each job runner with two slots, and says how to drive it."""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness import free_port, nats_server, output, running, until_ok


@dataclass
class Runner:
    """Commands that run `true` and wait, give the state of one job, and run an array and wait."""

    one: str
    status: str
    array: str | None = None
    # The pids of what schedules and of what runs.
    daemons: tuple[int, ...] = ()


def xjob_commands(prefix: str, tasks: int) -> Runner:
    one = f"{prefix} xjob submit --wait --quiet -- true"
    return Runner(one, f"{prefix} xjob status {output(one)}", one.replace("--wait", f"--wait --array 1-{tasks}"))


@contextmanager
def xjob_on_nats(tasks: int) -> Iterator[Runner]:
    with nats_server() as url:
        prefix = f"env XJOB_URL={url}"
        with (
            running(f"{prefix} xjob manager") as manager,
            running(f"{prefix} xjob agent --allow-root --cpus 2") as agent,
        ):
            yield replace(xjob_commands(prefix, tasks), daemons=(manager.pid, agent.pid))


@contextmanager
def task_spooler() -> Iterator[Runner]:
    tsp = f"env TS_SOCKET={Path.cwd()}/tsp.socket TMPDIR={Path.cwd()} TS_MAXFINISHED=100000 TS_SLOTS=2 tsp"
    try:
        yield Runner(f"{tsp} -f true", f"{tsp} -s {output(f'{tsp} true')}")
    finally:
        output(f"{tsp} -K")


@contextmanager
def hyperqueue(tasks: int) -> Iterator[Runner]:
    """It listens on every address, so it gets a network of its own."""
    with running("unshare --net sh -c 'ip link set lo up; exec sleep 1d'") as network, ExitStack() as stack:
        while os.readlink(f"/proc/{network.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.01)
        folder = tempfile.mkdtemp(dir=".")
        hq = f"nsenter --target {network.pid} --net hq --server-dir {folder}"
        server = stack.enter_context(running(f"{hq} server start --host 127.0.0.1 --journal {folder}/journal"))
        until_ok(f"{hq} server info")
        worker = stack.enter_context(running(f"{hq} worker start --cpus 2"))
        one = f"{hq} submit --wait --stdout none --stderr none true"
        output(one)
        array = one.replace("--wait", f"--wait --array 1-{tasks}")
        yield Runner(one, f"{hq} job info 1", array, (server.pid, worker.pid))


@contextmanager
def slurm() -> Iterator[Runner]:
    """Its arrays are left out: at a few tasks a second they would take an hour."""
    folder, host = Path(tempfile.mkdtemp(dir=Path.cwd())), socket.gethostname().split(".")[0]
    settings = {
        "ClusterName": "bench",
        "SlurmUser": "root",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "AuthInfo": f"socket={folder}/munge",
        "ProctrackType": "proctrack/linuxproc",
        "JobAcctGatherType": "jobacct_gather/linux",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "sched_min_interval=0,batch_sched_delay=0",
        "MinJobAge": 3600,
        "MailProg": "/bin/true",
        **{key: folder / key for key in ("StateSaveLocation", "SlurmdSpoolDir", "SlurmctldPidFile", "SlurmdPidFile")},
        "NodeName": f"n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2",
        "PartitionName": "main Nodes=n1 Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    files = " ".join(f"--{kind}-file {folder}/{kind}" for kind in ("key", "pid", "seed"))
    prefix = f"env SLURM_CONF={folder}/slurm.conf"
    with running(f"munged --foreground --force --socket {folder}/munge {files}"):
        until_ok(f"munge --no-input --socket {folder}/munge")
        with running(f"{prefix} slurmctld -D -c"), running(f"{prefix} slurmd -D -N n1"):
            until_ok(f"{prefix} srun true")
            job = output(f"{prefix} srun printenv SLURM_JOB_ID")
            yield Runner(f"{prefix} srun true", f"{prefix} squeue --noheader --states all --jobs {job}")


@contextmanager
def runners(tasks: int) -> Iterator[dict[str, Runner]]:
    with ExitStack() as stack:
        found = {}
        for name, program, peer in [("HyperQueue", "hq", hyperqueue(tasks)), ("Slurm", "slurmctld", slurm())]:
            if os.geteuid() == 0 and shutil.which(program):
                found[name] = stack.enter_context(peer)
            else:
                print(f"{name} is left out: it needs root, and {program} on PATH")
        found["task-spooler"] = stack.enter_context(task_spooler())
        found["xjob on JetStream"] = stack.enter_context(xjob_on_nats(tasks))
        found["xjob embedded"] = xjob_commands("env", tasks)
        yield found
