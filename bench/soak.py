"""Whether daemons and logs stay the same size under a steady load."""

import itertools
import json
import shlex
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from harness import free_port, output, resident_mib, running, until_ok

# Bookkeeping stays for five minutes whatever is set, and the word that a job is forgotten for as long again.
MINUTES, EVERY = 30, 3
KEPT = "gc --age 5m --summary-age 5m --spare 1m --save"
JOBS = [
    "submit --wait --on 'loss < 1' --match 'loss=(?<loss>.*)' -- sh -c 'seq 20000; echo loss=0.5'",
    "submit --wait --array 1-5 -- true",
    "submit --wait --interval 50ms --mem 100M -- known storm 50 1",
    "submit --wait --stage-out out --scratch -- sh -c 'head -c 100000 /dev/urandom > out'",
    "run -- known threads 10 1",
    "ps --all",
]


def load(xjob: str, stop: threading.Event, codes: list[int]) -> None:
    for job in itertools.cycle(JOBS):
        if stop.wait(0.2):
            return
        codes.append(subprocess.run(shlex.split(f"{xjob} {job}"), capture_output=True, check=False).returncode)


def soak() -> None:
    local, head, node, user = (f"env XJOB_HOME={Path.cwd()}/{name}" for name in ("local", "head", "node", "user"))
    made = json.loads(output(f"{head} xjob server init --json --listen {free_port()} --nats-listen {free_port()}"))
    whole = f"XJOB_URL={made['join_token']}"
    user += f" XJOB_URL={made['url']} XJOB_TOKEN={Path(made['admin_token_file']).read_text().strip()}"
    with ExitStack() as stack:
        pids = {"server": stack.enter_context(running(f"{head} xjob server")).pid}
        until_ok(f"{head} {whole} xjob {KEPT}")
        output(f"{local} xjob {KEPT}")
        children = Path(f"/proc/{pids['server']}/task").glob("*/children")
        pids["nats-server"] = int(next(pid for file in children for pid in file.read_text().split()))
        for name, command in [
            ("its agent", f"{node} {whole} xjob agent --allow-root"),
            ("local manager", f"{local} xjob manager"),
            ("local agent", f"{local} xjob agent"),
        ]:
            pids[name] = stack.enter_context(running(command)).pid
        stop, codes = threading.Event(), list[int]()
        for prefix in (local, user):
            (submitter := threading.Thread(target=load, args=(f"{prefix} xjob", stop, codes))).start()
            stack.callback(submitter.join)
        stack.callback(stop.set)
        print(
            f"\nMinutes; commands, and failed; MiB and descriptors of {', '.join(pids)}; MiB on disk: head, node, local"
        )
        for minutes in range(EVERY, MINUTES + 1, EVERY):
            time.sleep(EVERY * 60)
            held = [(resident_mib(pid, "VmRSS"), len(list(Path(f"/proc/{pid}/fd").iterdir()))) for pid in pids.values()]
            disks = subprocess.run(["du", "-sk", "head", "node", "local"], capture_output=True, check=False).stdout
            print(
                f"  {minutes:3} {len(codes):6} {sum(map(bool, codes)):3}",
                *(f"{memory:7.1f} {descriptors:3}" for memory, descriptors in held),
                *(f"{int(size) / 1024:6.1f}" for size in disks.split()[::2]),
                flush=True,
            )
