"""Agents, and clusters of other batch systems."""

import subprocess

from limit_table import between, case, counted, flags, names, padded, refused


def agent(arguments):
    return lambda t, n: t.xjob("agent", *arguments(n))


def warning_about_data(t, *folders: str) -> str:
    arguments = ["agent", "--name=data", *(f"--data={t.folder / folder}" for folder in folders)]
    child = t.site.start(*arguments, env=t.site.environment(t.home), stderr=subprocess.STDOUT)
    t.callback(child.wait)
    t.callback(child.terminate)
    return t.site.first_line(child)


def cluster(t, name: str = "c", **settings):
    t.made.append(f"clusters/{name}")
    return t.http("PUT", f"clusters/{name}", {"driver": "fork", "gateway": "manual", **settings})


def setting(name: str, value=lambda n: n):
    return lambda t, n: cluster(t, **{name: value(n)})


def pilots(name: str):
    return setting("pilots", lambda n: {"most": 1, "cpus": 1, name: n})


def driver(t, size: int):
    t.write("own.toml", padded(size, t.xjob("cluster", "drivers", "fork").is_taken() + "#"))
    t.made.append(f"clusters/c{size}")
    return t.remote("cluster", "add", f"c{size}", "--driver=own.toml", "--gateway=manual")


def drive(t, *flags: str):
    """The driver refuses a job before it runs any command of the batch system."""
    name = t.folder.name
    cluster(t, name, driver="slurm", folder=str(t.folder / "driven")).is_taken()
    gateway = t.site.start("gateway", name, "--allow-root", env=t.site.environment(t.home, XJOB_URL=t.site.join_token))
    t.callback(gateway.wait)
    t.callback(gateway.terminate)
    return t.finish("--cluster", name, *flags, "--", "true")


refused("A node's name", "up to 64 letters", agent(lambda n: ["--name", "x" * n]), at=False)
between("An agent's `--timeout`", "from 1s to 24h", agent(lambda n: [f"--timeout={n}"]), 0.001, at=False)
refused("A node's GPUs", "0..=64", agent(lambda n: [f"--gpus={n}"]), at=False)

OFFER = "Its own attributes; resources; both together"
refused(OFFER, "at most 128 of --attribute", agent(lambda n: flags(n, "--attribute", "a@=1")), at=False)
refused(OFFER, "at most 16 of --resource", agent(lambda n: flags(n, "--resource", "r@=1")), at=False)
refused(OFFER, "may take 16 KiB", agent(lambda n: ["--attribute", "a=" + "x" * n]), at=False)

NAMED = "The name of either; a resource's count"
refused(NAMED, "up to 64 letters", agent(lambda n: ["--attribute", "x" * n + "=1"]), at=False)
refused(NAMED, "0 to 1,000,000,000", agent(lambda n: [f"--resource=r={n}"]), at=False)


@case("`--data`: files; entries")
def _(t, n):
    for name in names(n + 1):
        t.write(f"data/{name}", "")
    assert "over 10,000 files" in warning_about_data(t, "data")


@case("`--data`: files; entries")
def _(t, n):
    (t.folder / "data").mkdir()
    for name in names(1000):
        (t.folder / "data" / name).symlink_to("nothing")
    assert "100,000 entries" in warning_about_data(t, *["data"] * (n // 1000 + 1))


counted("Clusters; a name", "at most 100 clusters", lambda t, i: cluster(t, f"c{i}"), own_site=True)
refused("Clusters; a name", "up to 48 letters", lambda t, n: cluster(t, "x" * n))

SETTINGS = "Its settings: a list's items; a word; a variable, `--before` or `--after`; all together"
refused(SETTINGS, "at most 100 of flags", setting("flags", names))
refused(SETTINGS, "1 to 1,024 bytes", setting("folder", lambda n: "x" * n))
refused(SETTINGS, "at most 16 KiB", setting("before", lambda n: "x" * n))
refused(SETTINGS, "at most 256 KiB", setting("env", lambda n: dict.fromkeys(names(n >> 14), "x" * 16_384)), at=False)
refused("Its CPUs; GPUs", "from 1 to 1,000,000", setting("cpus"))
refused("Its CPUs; GPUs", "at most 64", setting("gpus"))
between("Its submissions a second", "from 0.001 to 1,000", setting("submissions_per_s"), 0.0001)
between("The time between its polls", "from 100ms to 1h", setting("poll_s"), 0.001)
refused("A user's pilots", "from 1 to 1,000", pilots("most"))
refused("A pilot's time limit", "at least 5s", pilots("time_limit_s"), -0.001)
between("A pilot's idle time", "from 1s to 24h", pilots("idle_s"), 0.001)
refused("A driver", "larger than 64 KiB", driver)

WORDS = "What a driver passes on: a queue or account; all flags"
refused(WORDS, "at most 200", lambda t, n: drive(t, "--queue", "x" * n), at=False)
refused(
    WORDS, "at most 4096 bytes", lambda t, n: drive(t, *[f"--batch-flag=--qos={'x' * 505}"] * -(-n // 512)), at=False
)
