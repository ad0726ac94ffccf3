"""Agents, and clusters of other batch systems."""

import subprocess
import time

from limit_table import between, case, counted, flags, names, padded, refused
from limit_trial import SLOW_PATIENCE_S, Answer, takes_at_least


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


def start_gateway(t) -> list[str]:
    """For the cluster that has the name of the case's folder. Gives the flags that send a job there."""
    name = t.folder.name
    gateway = t.site.start("gateway", name, "--allow-root", env=t.site.environment(t.home, XJOB_URL=t.site.join_token))
    t.callback(gateway.wait)
    t.callback(gateway.terminate)
    return ["--cluster", name]


def drive(t, *flags: str):
    """The driver refuses a job before it runs any command of the batch system."""
    cluster(t, t.folder.name, driver="slurm", folder=str(t.folder / "driven")).is_taken()
    return t.finish(*start_gateway(t), *flags, "--", "true")


def submit_by(t, command: str):
    """With a driver whose `submit` is that command, and which would wait longer than any may. The job says why it is not sent."""
    text = t.xjob("cluster", "drivers", "fork").is_taken()
    t.write("own.toml", "timeout_s = 3600\n" + text.replace('cd "$2" &&', f"exec {command};", 1))
    t.made.append(f"clusters/{t.folder.name}")
    place = ["--gateway=manual", f"--folder={t.folder}/driven"]
    t.remote("cluster", "add", t.folder.name, "--driver=own.toml", *place).is_taken()
    job = t.remote("submit", *start_gateway(t), "--", "true").is_taken().strip()
    t.callback(t.remote, "cancel", job)
    deadline = time.monotonic() + SLOW_PATIENCE_S
    while "not sent yet: " not in (detail := t.http("GET", f"jobs/{job}/status").json()["detail"] or ""):
        assert time.monotonic() < deadline, detail
        time.sleep(0.5)
    return Answer(1, detail)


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

COMMAND = "A batch command's output; time"
refused(COMMAND, "more than 8 MiB", lambda t, n: submit_by(t, f"head -c {n} /dev/zero"), at=False)
refused(COMMAND, "no answer", lambda t, n: takes_at_least(n - 1, lambda: submit_by(t, f"sleep {n + 60}")), at=False)


@case("A script's `srun` units")
def _(t, n):
    """This `srun` starts only the last two tasks of a step that has one too many."""
    task = f"SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS={n + 1} SLURM_PROCID=$rank"
    t.write("bin/srun", f'#!/bin/sh\nshift; for rank in {n - 1} {n}; do {task} "$@"; done\n')
    (t.folder / "bin/srun").chmod(0o755)
    inside = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n1"}
    cluster(t, t.folder.name, folder=str(t.folder / "driven"), env=inside).is_taken()
    script = t.write("job.sbatch", "#!/bin/sh\n#SBATCH --output=out\nsrun printenv SLURM_PROCID\n")
    t.finish(*start_gateway(t), f"--env=PATH={t.folder}/bin:/usr/bin:/bin", script).is_taken()
    last, warning, past = (t.folder / "out").read_text().splitlines()
    assert (int(last), int(past)) == (n - 1, n) and "in no total: a script can have 10,000 units" in warning


@case("Nodes with series of their own in `/metrics`")
def _(t, n):
    t.use_own_site()
    for index in range(n + 1):
        agent = t.site.start(
            "agent", f"--name=n{index}", "--allow-root", env=t.site.environment("nodes", XJOB_URL=t.site.join_token)
        )
        t.until(lambda index=index: t.site.node(f"n{index}"))
        agent.terminate()
        agent.wait()
        agent.stdout.close()
    assert len(t.http("GET", "nodes").json()["nodes"]) == n + 1
    assert t.metrics().count("\nxjob_node_up{") == n
