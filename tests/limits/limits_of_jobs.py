"""What a job may ask for, and what is kept of it."""

import fcntl
import sys
from datetime import UTC, datetime, timedelta

from limit_table import between, case, counted, each, flags, names, refused


def flag(name: str):
    return lambda t, n: t.submit(f"{name}={n}")


def repeated(name: str, text: str = "n@"):
    return lambda t, n: t.submit(*flags(n, name, text))


def long(name: str, tail: str = ""):
    return lambda t, n: t.submit(f"{name}={'x' * n}{tail}")


refused("A name, tag or key", "1 to 255 bytes", long("--name"))
refused("Tags", "at most 64 tags", repeated("--tag"))
refused("A unit's CPUs; GPUs", "1..=1000000", flag("--cpus"))
refused("A unit's CPUs; GPUs", "0..=64", flag("--gpus"))
between("A unit's memory", "from 1MiB to 1PiB", flag("--mem"))
between("A time limit or expected wait", "from 1ms to ten years", flag("--time"), 0.0001)
between("The time between samples", "from 10ms to 1h", flag("--interval"), 0.001)
refused("Retries", "0..=1000", flag("--retries"))
between("Priority", "1000", flag("--priority"))
refused("Patience, grace and cool-down", "24h", lambda t, n: t.submit("--while=true", f"--grace={n}"))
refused(
    "Jobs that it comes after", "at most 10,000 others", lambda t, n: t.submit(*[f"--after={t.held}"] * n), at=False
)
refused("Resources; a name", "at most 16 resources", repeated("--resource", "r@=1"))
refused("Resources; a name", "up to 64 letters", long("--resource", "=1"))
refused("`--input` files; their names together", "at most 100 input files", repeated("--input"))
refused("`--input` files; their names together", "16 KiB in all", long("--input"))
refused("Clusters that it names", "at most 16 clusters", repeated("--cluster"), at=False)
refused("Batch flags; each, or a queue or account", "up to 100 batch flags", repeated("--batch-flag"))
refused("Batch flags; each, or a queue or account", "1 to 1,024 bytes", long("--batch-flag"))
refused(
    "Its folder, with the command as shown",
    "folder are too long",
    lambda t, n: t.post(directory="/".ljust(n, "x")),
    at=False,
)
refused("`--units` of `xjob run`", "1..=1000000", lambda t, n: t.xjob("run", "--job=k", f"--units={n}", "true"))
refused("Its command", "command is larger than 1,000 KiB", lambda t, n: t.post(command=["true", "x" * n]), at=False)
refused("Its environment", "environment is larger than 1,000 KiB", lambda t, n: t.post(env={"A": "x" * n}), at=False)
refused("An array's tasks; ranges", "at most 1,000,000 tasks", lambda t, n: t.submit(f"--array=1-{n}"))
refused("An array's tasks; ranges", "in 1,000 ranges", lambda t, n: t.submit("--array", each(n, "@0", ",")))

LINES = "`--each-line`: lines; each; the file"
refused(LINES, "more than 1,000,000 lines", lambda t, n: t.submit("--each-line=-", stdin="x\n" * n), at=False)
refused(LINES, "a line longer than 64 KiB", lambda t, n: t.submit("--each-line=-", stdin="x" * n))
refused(LINES, "larger than 256 MiB", lambda t, n: t.submit("--each-line", t.sparse("lines", n)), at=False)
refused("One of `lines`, in a job file or over HTTP", "longer than 64 KiB", lambda t, n: t.post(lines=["x" * n]))

PARAMETERS = "Parameters; a value"
counted(PARAMETERS, "at most 256 parameters", lambda t, i: t.http("PUT", f"jobs/{t.held}/params/p{i}", {"value": "1"}))
refused(PARAMETERS, "at most 1,024 bytes", lambda t, n: t.remote("param", "set", t.held, "p", "x" * n))


def spawn(t, count):
    """They are too large to start."""
    return t.remote("spawn", t.running, f"--count={count}", "--cpus=100", "--", "true")


refused("Units of one `spawn`; of the job", "1..=1000", spawn)


@case("Units of one `spawn`; of the job")
def _(t, n):
    for count in [1000] * (n // 1000 - 1) + [999]:
        spawn(t, count).is_taken()
    spawn(t, 1).is_refused("more than 10,000 units")


@case("Grants")
def _(t, n):
    groups = names(n + 1)
    for first in range(0, n + 1, 100):
        t.site.add_user(f"member{first}", groups=groups[first : first + 100])
    t.remote("share", t.held, *(f"--read=group:{group}" for group in groups[:n])).is_taken()
    t.remote("share", t.held, f"--read=group:{groups[n]}").is_refused("at most 256 grants")


@case("Output, unless `--log-limit` says otherwise")
def _(t, n):
    t.remote("submit", "--wait", "--", "head", "-c", n + 1, "/dev/zero").is_taken()
    output = t.remote("logs", "last").is_taken()
    assert output.count("\0") == n and "left out" in output[-500:]


@case("A command line as shown: a unit's; a process's")
def _(t, n):
    command = t.run("--", "true", "x" * n)["units"][0]["command"]
    assert command[-1].endswith("…") and n - 10 < len("".join(command)) <= n


@case("A command line as shown: a unit's; a process's")
def _(t, n):
    job = t.start("x" * n)
    [command, *_] = t.until(lambda: [p["command"] for p in t.unit(job)["processes"][1:] if "xx" in str(p["command"])])
    assert command[-1].endswith("…") and len(" ".join(command)) == n + 1


@case("Processes that are named as left behind")
def _(t, n):
    fcntl.flock(t.enter_context((t.folder / "lock").open("w")), fcntl.LOCK_EX)
    script = f"for i in $(seq {n + 1}); do flock lock true >/dev/null 2>&1 & done"
    assert len(t.run("--", "sh", "-c", script)["units"][0]["left_behind"]) == n


def reserve(t, days: float = 1, **fields):
    start = (datetime.now(UTC) + timedelta(days=days)).isoformat()
    return t.add("reservations", {"start": start, "duration_s": 60, **fields})


refused("A reservation's nodes", "1 to 1,000 nodes", lambda t, n: reserve(t, nodes=n), at=False)
between("Its length", "from 1ms to ten years", lambda t, n: reserve(t, duration_s=n), 0.0001)
refused("The time until it starts", "ten years from now", lambda t, n: reserve(t, n / 86_400), step=3600)
counted("A user's reservations", "at most 100 reservations", lambda t, i: reserve(t, 1 + i))


@case("All reservations")
def _(t, n):
    t.use_own_site()
    t.site.add_node()
    tokens = [
        t.site.add_user(f"u{index}") and t.site.credential(f"u{index}")["secret"] for index in range(n // 100 + 1)
    ]

    def reserve_one(index: int):
        start = (datetime.now(UTC) + timedelta(days=1, minutes=2 * index)).isoformat()
        return t.http("POST", "reservations", {"start": start, "duration_s": 60}, tokens[index // 100])

    for index in range(n):
        reserve_one(index).is_taken()
    reserve_one(n).is_refused("at most 5,000 reservations")


@case("A job's processes on its page")
def _(t, n):
    t.finish("--", "sh", "-c", f"for i in $(seq {n}); do (:); done").is_taken()
    timeline = t.http("GET", "jobs/last/timeline").json()
    assert len(timeline["processes"]["id"]) == n < timeline["total"]


@case("A Paraver trace's rows")
def _(t, n):
    code = """if 1:
        import threading
        threading.stack_size(128 << 10)
        all_there = threading.Barrier(1024)
        [threading.Thread(target=all_there.wait).start() for _ in range(1023)]
        all_there.wait()
    """
    t.finish(f"--array=1-{n // 1024 + 1}", "--", sys.executable, "-c", code).is_taken()
    t.remote("trace", "last", "-o", "rows.prv").is_refused(f"needs {n + 1} rows even with reuse")
