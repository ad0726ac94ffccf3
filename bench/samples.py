"""What samples take to store, to carry and to export. They are those of real jobs, replayed by `pipeline`."""

import asyncio
import json
import os
import shlex
import sqlite3
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nats
from harness import (
    ROUNDS,
    SCALE,
    both_logs,
    cpu_seconds,
    in_turns,
    nats_process,
    nats_server,
    output,
    report,
    resident_mib,
    spread,
)
from history import id_number
from watching import make, spinners


def record(command: str) -> str:
    subprocess.run(shlex.split(f"xjob run --quiet --leftover kill -- {command}"), capture_output=True, check=False)
    return str(json.loads(output("xjob status last --json"))["id"])


@cache
def recording(processes: int) -> str:
    return record(f"timeout 40 {spinners(processes)}")


def pipeline(job: str, words: str) -> Any:
    return json.loads(subprocess.check_output(["pipeline", job, *words.split()]))


def stored_bytes(job: str) -> int:
    """What the embedded log's pages hold of the job's samples stream, with each row's keys and the indexes."""
    number = id_number(job)
    with sqlite3.connect(next(Path(os.environ["XJOB_HOME"]).glob("*/log.db"))) as log, sqlite3.connect("") as copy:
        log.backup(copy)
        used = "SELECT sum(pgsize - unused) FROM dbstat"
        (before,) = copy.execute(used).fetchone()
        copy.execute("DELETE FROM samples WHERE job = ?", [number])
        return int(before - copy.execute(used).fetchone()[0])


async def streamed_bytes(url: str) -> int:
    """As nats-server counts them: with each message's subject, time and checksum."""
    connection = await nats.connect(url)
    size = (await connection.jetstream().stream_info("XJOB_SAMPLES_0")).state.bytes
    await connection.close()
    return size


def size() -> None:
    print(
        "\nBytes for each sample: in its message; with checkpoints; with the records of processes; "
        "in the embedded log; and, of another run, in JetStream"
    )
    for title, command in [
        (f"{100 * SCALE:,} busy processes", f"timeout 40 {spinners(100 * SCALE)}"),
        ("a million pushes a second", f"push-stream-c rate {2 * SCALE}"),
        ("make -j2", make()),
        (f"{10_000 * SCALE:,} forks", f"known storm {10_000 * SCALE} 0"),
        ("one busy process", "timeout --foreground 40 sh -c 'while :; do :; done'"),
    ]:
        job = record(command)
        found = pipeline(job, "size")
        rest = found["bytes"] - found["record_bytes"]
        parts = (rest - found["checkpoint_bytes"], rest, found["bytes"], stored_bytes(job))
        figures = [part / found["samples"] for part in parts]
        with nats_server() as url, patch.dict(os.environ, XJOB_URL=url):
            samples = pipeline(record(command), "size")["samples"]
            figures.append(asyncio.run(streamed_bytes(url)) / samples)
        print(f"  {title:<26}{''.join(f'{it:8.2f}' for it in figures)}   of {found['samples']:,} samples", flush=True)


def chain() -> None:
    print(
        "\nReal jobs through their collectors, their spools and JetStream, until `show` has folded them: "
        "millions of samples a second; dropped by the job; messages lost"
    )
    pushers, busy = f"-- push-stream-c rate {10 * SCALE}", f"--interval 10ms -- timeout {10 * SCALE} {spinners(100)}"
    for title, count, words in [
        *((f"{count} x a million pushes a second", count, pushers) for count in (1, 5, 6, 8)),
        ("2 x 100 busy processes, each 10 ms", 2, busy),
    ]:
        with nats_server() as url, patch.dict(os.environ, XJOB_URL=url):
            script = "xjob run --quiet --leftover kill --name job$0 {} > dropped$0; xjob show job$0 --json > shown$0"
            began = time.perf_counter()
            jobs = [subprocess.Popen(["sh", "-c", script.format(words), str(job)]) for job in range(count)]
            assert [job.wait() for job in jobs] == [0] * count
            took = time.perf_counter() - began
            shown = [json.loads(Path(f"shown{job}").read_text()) for job in range(count)]
            samples = sum(pipeline(job["id"], "size")["samples"] for job in shown)
        dropped = sum(int(Path(f"dropped{job}").read_text() or 0) for job in range(count))
        lost = sum(job["lost_events"] for job in shown)
        print(f"  {title:<36}{samples / took / 1e6:6.3f} {dropped:>10,} {lost:>6}", flush=True)


def flow() -> None:
    def per_second(manner: str) -> float:
        processes, shards, manner = manner.split()
        job = recording(int(processes))
        with nats_process(int(shards)) as (url, _):
            found = pipeline(job, f"flow {url} 4 {3 * SCALE} {manner}")
        return float(found["samples"] / found["seconds"])

    manners = {
        "one message each": "100 1 single",
        "jobs of 100 processes": "100 1 batched",
        "the same, two shards": "100 2 batched",
        "jobs of 1,000": "1000 1 batched",
    }
    report(
        "Samples through JetStream and folded, none lost, millions a second",
        in_turns(min(3, ROUNDS), manners, per_second),
        1e-6,
    )


def fleet() -> None:
    print("\nSimulated nodes, each with 100 busy processes, on one nats-server for 30 s")
    for nodes, shards in [(100, 1), (1000, 1), (1000, 2)]:
        with nats_process(shards) as (url, server):
            found = pipeline(recording(100), f"flow {url} {nodes} 30 paced")
            cores, memory = cpu_seconds(server) / found["seconds"], resident_mib(server, "VmHWM")
        samples, messages, size, fold = (
            found[key] / found["seconds"] for key in ("samples", "messages", "bytes", "fold_cpu_s")
        )
        print(
            f"  {nodes:>5} nodes, {shards} shards: {samples:,.0f} samples, {messages:,.0f} messages and {size / 1e6:.2f} MB a second; "
            f"nats-server {cores:.3f} cores and {memory:.0f} MiB; folding {fold:.3f} cores; "
            f"delay after the first 10 s p50 {found['delay_p50_s'] * 1000:.1f} ms, p99 {found['delay_p99_s'] * 1000:.1f} ms; "
            f"longest of all {found['delay_max_s'] * 1000:.0f} ms",
            flush=True,
        )


def export() -> None:
    for log in both_logs():
        export_from(log)


def export_from(log: str) -> None:
    filled = pipeline(record(f"timeout 40 {spinners(100)}"), f"fill {10_000_000 * SCALE}")
    print(f"\nExporting {filled['samples']:,} samples, {log}: millions a second; peak MiB; bytes for each")
    for path in map(Path, ("trace.arrow", "trace.parquet", "trace.prv")):
        rates, peaks = [], []
        for _ in range(min(3, ROUNDS)):
            path.unlink(missing_ok=True)
            began = time.perf_counter()
            peaks.append(
                int(
                    subprocess.check_output(
                        f"env time -f %M xjob trace {filled['job']} -o {path} 2>&1", shell=True
                    ).split()[-1]
                )
            )
            rates.append(filled["samples"] / (time.perf_counter() - began))
        each = os.path.getsize(path) / filled["samples"]
        path.unlink()
        print(f"  {path.suffix:<10} {spread(rates, 1e-6):<28} {max(peaks) / 1024:5.0f} {each:6.1f}", flush=True)
