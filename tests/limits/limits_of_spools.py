"""What a unit keeps while the log, or the disk too, does not take its records."""

import json
import sys

from limit_table import case

UNREACHABLE = "nats://127.0.0.1:1"


def flood(size: int) -> list:
    """A command that pushes somewhat more than this, in texts that do not compress."""
    code = f"""if 1:
        import base64, os, time, xjob
        text, count = xjob.text("a"), 0
        while count - xjob.dropped() < {size} * 1.4 / 1024:
            before, count = xjob.dropped(), count + 1
            text.set(base64.b64encode(os.urandom(768)).decode())
            if xjob.dropped() > before:
                time.sleep(0.005)
    """
    return ["--", sys.executable, "-c", code]


def summary(t, command: list, **variables: str) -> dict:
    t.xjob("run", "--quiet", "--summary=summary.json", *command, **variables).is_taken()
    job = json.loads((t.folder / "summary.json").read_text())
    assert job["state"] == "done" and job["lost_events"] > 0
    return job


def is_just_past(t, pattern: str, size: int):
    """It is removed, so that no forwarder stays for it."""
    [spool] = t.folder.glob(pattern)
    found = spool.stat().st_size
    spool.unlink()
    assert size < found < size * 1.05


SUPERVISOR = "A supervisor's spool; its records in memory"


@case(SUPERVISOR)
def _(t, n):
    summary(t, flood(n), XJOB_URL=UNREACHABLE)
    is_just_past(t, "home/**/*.spool1", n)


@case(SUPERVISOR)
def _(t, n):
    """Its home is a file, so it can have no spool."""
    t.write("home", "")
    summary(t, flood(n), XJOB_URL=UNREACHABLE)


@case("A rank's shared spool")
def _(t, n):
    rank = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}
    summary(t, flood(n), **rank)
    is_just_past(t, "home/_shared-1/*/*.spool*", n)


@case("A submitted unit's records in memory, while its disk is full")
def _(t, n):
    """A limit on the size of the supervisor's files stands for the full disk."""
    limit = "prlimit --pid $PPID --fsize={}:"
    script = f"{limit.format(0)}; head -c {2 * n} /dev/urandom; {limit.format('unlimited')}"
    job = t.remote("submit", "--", "sh", "-c", script).is_taken().strip()
    t.remote("wait", job).is_taken()
    assert t.http("GET", f"jobs/{job}").json()["lost_events"] > 0
