"""Writes stores/VERSION: logs that this xjob has made, with what it answered about them.

Run it once for a release, as root: `unshare --uts --mount target/venv/bin/python tests/promises/make_stores.py`.
"""

import gzip
import json
import shutil
import socket
import subprocess
from pathlib import Path

from machine import XJOB, Machine

JOBS = """
xjob gc --age none --save > /dev/null
xjob limits set --jobs 50
xjob run --quiet --name build --tag old --interval 50ms --on 'loss < 1' --match 'loss=(?<loss>[0-9.]+)' -- \
    sh -c 'seq 1000 | sort > /dev/null; echo loss=0.5; xjob metric set epoch 3; sleep 0.3'
echo data > input
xjob submit --wait --name staged --stage-in input --stage-out result -- sh -c 'cp input result; echo out; echo err >&2'
xjob submit --wait --name array --array 1-3 -- sh -c 'echo task $XJOB_TASK'
xjob submit --wait --name failed --retries 1 -- sh -c 'exit 3' || test $? = 3
xjob submit --hold --name held --directory / --env WORD=kept -- sh -c 'echo $WORD'
xjob param set --job held rate 0.1
echo 'function rank(job, node) return 1 end' > even.lua
xjob script load policy even.lua
rm input result even.lua
"""
ENDED = ("build", "staged", "array", "failed")
QUESTIONS = [
    *(f"xjob {command} {job} --json" for job in ENDED for command in ("show", "events", "status")),
    *(f"xjob logs {job} --json" for job in ENDED[1:]),
    "xjob ps build --all --level thread --json",
    "xjob ps --all --tag old --json",
    "xjob metric list --job build --json",
    "xjob metric get loss --job build --json",
    "xjob watch build --json",
    "xjob compare build staged --json",
    "xjob status held --json",
    "xjob param list --job held --json",
    "xjob script list --json",
]


def fill(machine: Machine, log: str, out: Path):
    if log == "jetstream":
        machine.use_nats()
    servers = len(machine.children)
    machine.start_node()
    machine.sh(f"set -e\n{JOBS}")
    machine.stop(keep=servers)
    answers = {question: machine.documents(question) for question in QUESTIONS}
    (out / f"{log}.json.gz").write_bytes(gzip.compress(json.dumps(answers).encode()))
    machine.sh(f"xjob backup -o {out}/{log}.xjob")
    machine.stop()
    if log == "embedded":
        # With a folder in the log's place, this job stays in its spool.
        machine.sh(
            "mv home/node/log.db . && mkdir home/node/log.db && xjob run --name spooled -- sh -c 'seq 3 | wc -l'"
            "&& rmdir home/node/log.db && mv log.db home/node && ls home/node/spool/*.spool1"
        )
    machine.sh(f"tar -czf {out}/{log}.tar.gz --exclude sweep-due {'home' if log == 'embedded' else 'nats'}")
    machine.sh(f"gzip -9nf {out}/{log}.xjob")


def main():
    # So that the files say nothing of the machine that made them.
    socket.sethostname("node")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/srv"], check=True)
    version = subprocess.check_output([XJOB, "--version"], text=True).split()[1]
    out = Path(__file__).resolve().with_name("stores") / version
    out.mkdir(parents=True)
    program = shutil.copy(XJOB, "/srv/xjob")
    for log in ("embedded", "jetstream"):
        (folder := Path("/srv") / log).mkdir()
        with Machine(folder, Path(program)) as machine:
            fill(machine, log, out)


if __name__ == "__main__":
    main()
