"""What old jobs cost: they are copies of one real job's events."""

import asyncio
import random
import sqlite3
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import nats
from harness import SCALE, in_turns, nats_process, output, report, resident_mib, running, seconds, spread
from runners import xjob_commands

COUNTS = (0, 100_000 * SCALE, 1_000_000 * SCALE)
ID_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"


def id_number(job: str) -> int:
    return sum(ID_DIGITS.index(digit) << 5 * place for place, digit in enumerate(reversed(job)))


def until_idle(home: Path) -> None:
    """A manager and an agent that were started on demand leave by themselves."""
    for lock in home.glob("*/*.lock"):
        if lock.stem in ("manager", "agent"):
            subprocess.run(["flock", lock, "true"], check=True)


def new_ids(count: int) -> Iterator[tuple[int, str]]:
    """In order, as the tables are then filled many times sooner."""
    for bits in sorted(random.sample(range(1 << 55, 1 << 60), count)):
        yield bits, "".join(ID_DIGITS[bits >> shift & 31] for shift in range(55, -1, -5))


def read_once(xjob: str, count: int) -> None:
    index, manager = (seconds(f"{xjob} {words}") for words in ("ps", "submit --wait --quiet true"))
    if count:
        print(f"  (first reading of {count:,} jobs: the index {index:.1f} s, a manager {manager:.1f} s)", flush=True)


def aged(count: int) -> tuple[Path, str]:
    """A home that has so many finished jobs, and one's id. Its index and its manager have seen them all."""
    home = Path.cwd() / f"old-{count}"
    missing = 0 if home.exists() else count
    job = xjob_commands(f"env XJOB_HOME={home}", 1).status.split()[-1]
    until_idle(home)
    with sqlite3.connect(next(home.glob("*/log.db"))) as log:
        log.execute("PRAGMA cache_size = -1000000")
        rows = log.execute("SELECT unit, topic, stored, payload FROM events WHERE job = ?", [id_number(job)]).fetchall()
        for bits, name in new_ids(missing):
            copies = [(bits, *row, payload.replace(job.encode(), name.encode())) for *row, payload in rows]
            log.executemany("INSERT INTO events (job, unit, topic, stored, payload) VALUES (?, ?, ?, ?, ?)", copies)
    log.close()
    read_once(f"env XJOB_HOME={home} xjob", missing)
    until_idle(home)
    return home, job


async def publish_copies(url: str, job: str, count: int) -> None:
    connection = await nats.connect(url)
    stream = connection.jetstream(timeout=600)
    reader = await stream.subscribe(f"xjob.events.0.{job}.>", ordered_consumer=True)
    events = [await reader.next_msg(600)]
    while events[-1].metadata.num_pending:
        events.append(await reader.next_msg(600))
    await reader.unsubscribe()
    before = (await stream.stream_info("XJOB_EVENTS_0")).state.messages
    for number, (_, name) in enumerate(new_ids(count), 1):
        # Now and then it waits for an acknowledgement, or the server's queue would overflow.
        publish = connection.publish if number % 1000 else stream.publish
        for event in events:
            await publish(event.subject.replace(job, name), event.data.replace(job.encode(), name.encode()))
    assert (await stream.stream_info("XJOB_EVENTS_0")).state.messages >= before + count * len(events)
    await connection.close()


def history() -> None:
    found = {f"{count:,} old jobs": aged(count) for count in COUNTS}
    for title, words in [
        ("Status by id", "status JOB"),
        ("Status of `last`", "status last"),
        ("Submitting `true` and waiting", "submit --wait --quiet true"),
    ]:
        commands = {
            name: f"env XJOB_HOME={home} xjob {words.replace('JOB', job)}" for name, (home, job) in found.items()
        }
        report(f"{title}, ms", in_turns(100, commands, seconds), 1000)


def restarts(xjob: str) -> str:
    times, sizes = [], []
    for _ in range(5):
        began = time.perf_counter()
        with (
            running(f"{xjob} manager", 9) as manager,
            running(f"{xjob} agent --allow-root", 9),
            subprocess.Popen(f"{xjob} ui --listen 0".split(), stdout=subprocess.PIPE) as server,
        ):
            job = output(f"{xjob} submit --wait --quiet true")
            url, token = (server.stdout.readline() if server.stdout else b"").decode().strip().split("/#token=")
            request = urllib.request.Request(f"{url}/v1/jobs", headers={"Authorization": f"Bearer {token}"})
            with urllib.request.urlopen(request) as answer:
                assert job in answer.read().decode()
            times.append(time.perf_counter() - began)
            sizes = [resident_mib(process.pid, "VmHWM") for process in (manager, server)]
            server.kill()
    return f"{spread(times):<28} {sizes[0]:5.1f} {sizes[1]:5.1f}"


RESTART = "After a kill: s until a new job has run and the API lists it; MiB of the manager, and of the server"


def restart() -> None:
    print(f"\n{RESTART}")
    for count in COUNTS:
        print(f"  {count:>10,} old jobs   {restarts(f'env XJOB_HOME={aged(count)[0]} xjob')}", flush=True)


def restart_nats() -> None:
    print(f"\n{RESTART}; MiB of nats-server")
    with nats_process() as (url, server):
        xjob, held = f"env XJOB_URL={url} xjob", 0
        for count in COUNTS:
            if count > 100_000 and " v2.9." in output("nats-server --version"):
                return print("  With more, a 2.9 server answers too late. Put a later one on PATH.")
            with running(f"{xjob} manager"), running(f"{xjob} agent --allow-root"):
                job = output(f"{xjob} submit --wait --quiet true")
            asyncio.run(publish_copies(url, job, count - held))
            with running(f"{xjob} manager"), running(f"{xjob} agent --allow-root"):
                read_once(xjob, count - held)
            held = count
            print(f"  {count:>10,} old jobs   {restarts(xjob)} {resident_mib(server, 'VmRSS'):6.0f}", flush=True)
