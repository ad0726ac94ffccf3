"""Ranks, `xjob barrier`, `xjob rsh` and PMI."""

import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgpack
from limit_table import case, flags, refused
from limit_trial import CAP


def barrier(t, *arguments):
    return t.xjob("run", "--quiet", "--", "sh", "-c", '"$PROGRAM" barrier "$@"', "sh", *arguments)


def launch(t, script: str):
    return t.finish("--name=launcher", "--mpi=plain", "--launcher=sh -c", "--", script)


def pmi(t, requests: str):
    """Sends them as a rank, and reads an answer to each."""
    script = 'while read -r line; do echo "$line" >&$PMI_FD; read -r _ <&$PMI_FD || exit; done <requests'
    t.write("requests", requests)
    return t.finish("--mpi=mpich", "--", "bash", "-c", script)


def put(size: int) -> str:
    """Each pair counts 8 bytes more than its key and value."""
    sizes = [1024] * (size // 1024 - 1) + [1024 + size % 1024]
    return "".join(f"cmd=put key=k value={'x' * (size - 9)}\n" for size in sizes)


refused("Ranks or nodes; parts", "1..=1000", lambda t, n: t.submit(f"--ranks={n}"))
refused("Ranks or nodes; parts", "at most 16 parts", lambda t, n: t.submit(*flags(n, "--part", "--ranks 1")))
refused("A barrier's name; value", "1 to 255 bytes", lambda t, n: barrier(t, "x" * n))
refused("A barrier's name; value", "at most 4,096 bytes", lambda t, n: barrier(t, "b", "--value", "x" * n))
refused("A command of `rsh`", "longer than 96 KiB", lambda t, n: launch(t, f'"$XJOB_RSH" n1 "#{"x" * (n - 1)}"'))

PMI = "A rank's PMI request; what it publishes at once"
refused(PMI, "over 4,096 bytes", lambda t, n: pmi(t, "cmd=get_appnum".ljust(n - 1, " ")[:-1] + "x\n"))
refused(PMI, "over 96 KiB at once", lambda t, n: pmi(t, put(n)))


@case("What it returns of each stream")
def _(t, n):
    output = launch(t, f'"$XJOB_RSH" n1 head -c {n + 1} /dev/zero >returned').is_taken()
    assert (t.folder / "returned").stat().st_size == n and output.count("\0") == 1


@case("A unit's `rsh` commands at once")
def _(t, n):
    """The one that is refused lets the others go."""
    t.use_own_site(4 * CAP)  # The server has a thread for each, and the cap counts their whole stacks.
    t.site.add_node("n1", "--timeout=10m")
    os.mkfifo(t.folder / "gate")
    one = f'"$XJOB_RSH" n1 "read _ <gate" || seq {n} >&3 &'
    output = launch(t, f"exec 3<>gate; for i in $(seq {n + 1}); do {one} done; wait")
    assert output.is_taken().count("running 256 commands already") == 1


@case("A job's PMI keys")
def _(t, n):
    code = f"""if 1:
        import os, socket
        line = socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rw")
        for key in range(1, {n} + 1):
            for request in [f"put key={{key}} value=v"] + ["barrier_in"] * (key % 5000 == 0 or key == {n} - 1):
                print(f"cmd={{request}}", file=line, flush=True)
                answer = line.readline()
            if key == {n} - 1:
                print("with the mapping of ranks:", answer, flush=True)
    """
    ended = t.finish("--mpi=mpich", "--", sys.executable, "-c", code)
    ended.is_refused("over 200,000 keys")
    assert "with the mapping of ranks: cmd=barrier_out" in ended.text


@case("A barrier's arrivals")
def _(t, n):
    """Copies of the first arrival, each with a writer of its own, stand for the others."""
    script = f'"$PROGRAM" barrier b; touch arrived; {t.site.gate("copied")}; "$PROGRAM" barrier b'
    with ThreadPoolExecutor() as pool:
        ran = pool.submit(t.xjob, "run", "--quiet", "--", "sh", "-c", script)
        t.callback(t.site.open_gate, "copied")
        t.until((t.folder / "arrived").exists)
        with closing(sqlite3.connect(next(t.folder.glob("home/*/log.db")))) as log, log:
            columns = "job, unit, topic, stored, payload"
            [(*row, payload)] = log.execute(
                f"SELECT {columns} FROM events WHERE instr(payload, CAST('arrived' AS BLOB))"
                " AND NOT instr(payload, CAST('touch' AS BLOB))"
            )
            message = msgpack.unpackb(payload)
            copies = ((*row, msgpack.packb([*message[:3], writer, *message[4:]])) for writer in range(1, n + 1))
            log.executemany(f"INSERT INTO events ({columns}) VALUES (?, ?, ?, ?, ?)", copies)
        t.site.open_gate("copied")
    ran.result().is_refused("over 200,000")
