"""Short tasks on a Slurm of this machine's own: through a pilot, and as Slurm jobs."""

import json
import os
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import free_port, output, running, spread, until_ok

TASKS = int(os.environ.get("PILOT_TASKS", "1000"))
CPUS = len(os.sched_getaffinity(0))


@contextmanager
def slurm(at: Path) -> Iterator[str]:
    """One node with this machine's CPUs, which schedules without delay. Gives the setting of SLURM_CONF."""
    host = socket.gethostname().split(".")[0]
    for folder in ("state", "spool"):
        (at / folder).mkdir(parents=True)
    (at / "slurm.conf").write_text(f"""
        ClusterName=bench
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
        SlurmUser=root
        AuthInfo=socket={at}/munge.sock
        StateSaveLocation={at}/state
        SlurmdSpoolDir={at}/spool
        SlurmctldPidFile={at}/controller.pid
        SlurmdPidFile={at}/node.pid
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SlurmdParameters=config_overrides
        SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
        MaxArraySize={TASKS + 1}
        NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs={CPUS}
        PartitionName=main Nodes=n1 Default=YES
    """)
    (at / "hosts").write_text(f"127.0.0.1 localhost {host} n1\n")
    setting = f"SLURM_CONF={at}/slurm.conf"
    files = " ".join(f"--{kind}-file {at}/munge.{kind}" for kind in ("key", "pid", "seed"))
    output(f"mungekey -c -k {at}/munge.key")
    with ExitStack() as stack:
        stack.enter_context(running(f"munged -F -f --socket {at}/munge.sock {files}"))
        until_ok(f"test -e {at}/munge.pid")
        # They listen on the address of the host's name.
        for daemon in ("slurmctld -D", "slurmd -D -N n1"):
            script = f"mount --bind {at}/hosts /etc/hosts && exec {daemon}"
            stack.enter_context(running(f"env {setting} unshare --mount sh -c '{script}'"))
        until_ok(f"env {setting} sh -c 'sinfo -h -o %t | grep -qx idle'")
        yield setting


def pilots() -> None:
    if os.geteuid() != 0:
        print("\nThe benchmark of pilots needs root, for its Slurm")
        return
    at = Path.cwd() / "slurm"
    serve = f"env XJOB_HOME={at}/server xjob server --json --listen 0 --nats-listen 0 >{at}/addresses"
    with slurm(at) as setting, running(f"sh -c 'exec {serve}'"):
        until_ok(f"grep -q admin_token_file {at}/addresses")
        found = json.loads((at / "addresses").read_text())
        xjob = f"env XJOB_URL={found['url']} XJOB_TOKEN={Path(found['admin_token_file']).read_text().strip()} xjob"
        size = f"--pilots 1 --pilot-cpus {CPUS} --pilot-idle 1s"
        output(f"{xjob} cluster add c --driver slurm --allow-root --env {setting} --folder {at}/shared {size}")
        output(f"{xjob} nodes --wait 1")
        ran = at / "ran"
        line = f"echo >>{ran}"

        def each_task(command: str) -> float:
            """From the submission to the last task's line, with no pilot there at first."""
            until_ok(f"env {setting} sh -c '[ -z \"$(squeue -h)\" ]'")
            until_ok(f"sh -c '! {xjob} ps | grep -q pilot-c'")
            ran.write_text("")
            began = time.perf_counter()
            subprocess.run(shlex.split(command), check=True, stdout=subprocess.DEVNULL)
            while ran.stat().st_size < TASKS:
                assert time.perf_counter() - began < 60 + 5 * TASKS, command
                time.sleep(0.01)
            return (time.perf_counter() - began) / TASKS

        print(f"\n{TASKS:,} one-line tasks on {CPUS} CPUs of Slurm, ms for each")
        ours = [each_task(f"{xjob} submit --cluster c --array 1-{TASKS} -- sh -c '{line}'") for _ in range(5)]
        print(f"  through a pilot        {spread(ours, 1000)}", flush=True)
        # Once, as it takes minutes.
        theirs = each_task(f"env {setting} sbatch --array 1-{TASKS} --output /dev/null --wrap '{line}'")
        print(
            f"  a Slurm array          {theirs * 1000:<28.4g}   x {spread([theirs / one for one in ours])}", flush=True
        )
        until_ok(f"env {setting} sh -c '[ -z \"$(squeue -h)\" ]'")
