"""What old jobs cost: they are copies of one real job's events, in an embedded log."""

import random
import sqlite3
import subprocess
import time
import urllib.request
from pathlib import Path

from harness import SCALE, in_turns, output, report, resident_mib, running, seconds, spread
from runners import xjob_commands

ID_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"


def id_number(job: str) -> int:
    return sum(ID_DIGITS.index(digit) << 5 * place for place, digit in enumerate(reversed(job)))


def until_idle(home: Path) -> None:
    """A manager and an agent that were started on demand leave by themselves."""
    for lock in home.glob("*/*.lock"):
        if lock.stem in ("manager", "agent"):
            subprocess.run(["flock", lock, "true"], check=True)


def aged(count: int) -> tuple[Path, str]:
    """A home that has so many finished jobs, and one's id. Its index and its manager have seen them all."""
    home = Path.cwd() / f"old-{count}"
    is_new = not home.exists()
    job = xjob_commands(f"env XJOB_HOME={home}", 1).status.split()[-1]
    until_idle(home)
    bits = id_number(job)
    with sqlite3.connect(next(home.glob("*/log.db"))) as log:
        log.execute("PRAGMA cache_size = -1000000")
        rows = log.execute("SELECT unit, topic, stored, payload FROM events WHERE job = ?", [bits]).fetchall()
        # In order, as the tables are then filled many times sooner.
        for bits in sorted(random.sample(range(1 << 55, 1 << 60), count if is_new else 0)):
            name = "".join(ID_DIGITS[bits >> shift & 31] for shift in range(55, -1, -5)).encode()
            copies = [(bits, *row, payload.replace(job.encode(), name)) for *row, payload in rows]
            log.executemany("INSERT INTO events (job, unit, topic, stored, payload) VALUES (?, ?, ?, ?, ?)", copies)
    log.close()
    index, manager = (seconds(f"env XJOB_HOME={home} xjob {words}") for words in ("ps", "submit --wait --quiet true"))
    if is_new and count:
        print(
            f"\nReading {count:,} jobs that were never seen: the index {index:.1f} s, a manager {manager:.1f} s",
            flush=True,
        )
    until_idle(home)
    return home, job


def homes() -> dict[str, tuple[Path, str]]:
    return {f"{count:,} old jobs": aged(count) for count in (0, 100_000 * SCALE, 1_000_000 * SCALE)}


def history() -> None:
    found = homes()
    for title, words in [
        ("Status by id", "status JOB"),
        ("Status of `last`", "status last"),
        ("Submitting `true` and waiting", "submit --wait --quiet true"),
    ]:
        commands = {
            name: f"env XJOB_HOME={home} xjob {words.replace('JOB', job)}" for name, (home, job) in found.items()
        }
        report(f"{title}, ms", in_turns(100, commands, seconds), 1000)


def restart() -> None:
    found = homes()
    print("\nAfter a kill: s until a new job has run and the API lists it; MiB of the manager, and of the server")
    for name, (home, _) in found.items():
        prefix, times, sizes = f"env XJOB_HOME={home} xjob", [], []
        for _ in range(5):
            began = time.perf_counter()
            with (
                running(f"{prefix} manager", 9) as manager,
                running(f"{prefix} agent", 9),
                subprocess.Popen(f"{prefix} ui --listen 0".split(), stdout=subprocess.PIPE) as server,
            ):
                job = output(f"{prefix} submit --wait --quiet true")
                url, token = (server.stdout.readline() if server.stdout else b"").decode().strip().split("/#token=")
                request = urllib.request.Request(f"{url}/v1/jobs", headers={"Authorization": f"Bearer {token}"})
                with urllib.request.urlopen(request) as answer:
                    assert job in answer.read().decode()
                times.append(time.perf_counter() - began)
                sizes = [resident_mib(process.pid, "VmHWM") for process in (manager, server)]
                server.kill()
        print(f"  {name:<22} {spread(times):<28} {sizes[0]:5.1f} {sizes[1]:5.1f}", flush=True)
