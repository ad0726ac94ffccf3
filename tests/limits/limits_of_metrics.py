"""What a job pushes: by command, through the SDK, and by `--match`."""

import ctypes
import json
import os
import socket
import subprocess
import sys

import pyarrow.parquet
from limit_table import PAGE, case, counted, refused
from limit_trial import XJOB, takes_at_least

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
TOO_MUCH = "they came faster than they could be read, or the process had too many names or threads"


def push(t, code: str) -> dict:
    return t.run("--", sys.executable, "-c", f"import json, os, signal, subprocess, threading, xjob\nif 1:{code}")


def dropped(job: dict, cause: str) -> int:
    return sum(count for text, count in job["refused"].items() if cause in text)


def command(t, *arguments):
    return t.xjob("run", "--quiet", "--", "sh", "-c", '"$PROGRAM" metric "$@"', "sh", *arguments)


def buffer(t, reader: int, size: int):
    return t.http("PUT", f"jobs/{t.running}/metrics/cpu/buffers/r{reader}", {"size": size})


refused("A metric's or parameter's name", "up to 128 bytes", lambda t, n: command(t, "set", "x" * n, 1))
refused("A histogram's value", "from 0 to 4e12", lambda t, n: command(t, "set", "a", n, "--type=histogram"))
counted("A unit's buffers; their values together", "100 buffers", lambda t, i: buffer(t, i, 1))
refused("A unit's buffers; their values together", "1,000,000 values in all", lambda t, n: buffer(t, 0, n))


@case("A unit's metrics; series")
def _(t, n):
    job = push(t, f"[xjob.gauge(f'm{{i}}').set(1) for i in range({n + 1})]")
    assert len(job["metrics"]) == n and dropped(job, "at most 1,000 metrics") >= 1


@case("A unit's metrics; series")
def _(t, n):
    code = f"""
        over, open_end = os.pipe()
        for count in [1000] * {n // 1000} + [1]:
            if not os.fork():
                os.close(open_end)
                [xjob.gauge(f"m{{i}}").set(1) for i in range(count)]
                os._exit(len(os.read(over, 1)))
        while not json.loads(subprocess.check_output([os.environ["PROGRAM"], "show", "--json"]))["refused"]:
            pass
        os.close(open_end)
        [os.wait() for _ in range({n // 1000 + 1})]
    """
    assert dropped(push(t, code), "at most 20,000 series") == 1


for field in "value", "description", "unit":

    @case("A text; a description; a unit of measure")
    def _(t, n, field=field):
        job = push(t, f"long = 'x' * {n + 1}; xjob.text('a', description=long, unit=long).set(long)")
        assert job["metrics"]["a"][field] == "x" * n


@case("A line that `--match` reads")
def _(t, n):
    job = t.run(r"--match=(?<a>\d+)", "--", "echo", "12".rjust(n + 1))
    assert job["metrics"]["a"]["value"] == 1


@case("Regions inside one another")
def _(t, n):
    code = f"""
        def nest(depth):
            with xjob.region(f"r{{depth}}"):
                depth < {n + 1} and nest(depth + 1)
        nest(1)
    """
    push(t, code)
    t.xjob("trace", "last", "--table=regions", "-o", "regions.parquet").is_taken()
    kept = pyarrow.parquet.read_table(t.folder / "regions.parquet")["name"].to_pylist()
    assert sorted(kept) == sorted(f"r{depth + 1}" for depth in range(n))


@case("A process's names of metrics and regions")
def _(t, n):
    code = f"""
        for index in range({n + 100}):
            with xjob.region(f"r{{index}}"):
                assert index > {n - 500} or not xjob.dropped()
    """
    assert dropped(push(t, code), TOO_MUCH) > 0


@case("Its living threads that have pushed")
def _(t, n):
    code = f"""
        threading.stack_size(256 << 10)
        all_there = threading.Barrier({n + 1})
        for _ in range({n + 1}):
            threading.Thread(target=lambda: (xjob.histogram("a").record(1), all_there.wait())).start()
    """
    job = push(t, code)
    assert (job["metrics"]["a"]["count"], dropped(job, TOO_MUCH)) == (n, 1)


@case("A thread's numbers that are not yet read")
def _(t, n):
    code = f"""
        values = xjob.histogram("a")
        values.record(1)
        os.kill(os.getppid(), signal.SIGSTOP)
        [values.record(1) for _ in range({n + 5000})]
        os.kill(os.getppid(), signal.SIGCONT)
    """
    job = push(t, code)
    lost = dropped(job, TOO_MUCH)
    assert 0 < lost <= 5000 and job["metrics"]["a"]["count"] + lost == n + 5001


@case("Matched values that are not yet read")
def _(t, n):
    """The supervisor's main thread is stopped, and the one that matches lines goes on."""
    script = f"echo ready; {t.site.gate('stopped')}; seq {n + 1}; yes | head -c 1000000; echo all"
    arguments = ["run", "--quiet", r"--match=(?<a>\d+)", f"--summary={t.folder}/summary.json", "--", "sh", "-c", script]
    supervisor, ptrace = t.site.start(*arguments, env=t.site.environment(t.home)), ctypes.CDLL(None).ptrace
    assert supervisor.stdout.readline() == "ready\n"
    assert ptrace(PTRACE_SEIZE, supervisor.pid, None, None) == ptrace(PTRACE_INTERRUPT, supervisor.pid, None, None) == 0
    os.waitpid(supervisor.pid, os.WUNTRACED)
    t.site.open_gate("stopped")
    assert "all\n" in supervisor.stdout
    assert ptrace(PTRACE_DETACH, supervisor.pid, None, None) == supervisor.wait() == 0
    job = json.loads((t.folder / "summary.json").read_text())
    assert (job["metrics"]["a"]["count"], sum(job["refused"].values())) == (n, 1)


@case("A unit's living processes that have pushed")
def _(t, n):
    source = f"""
        #include <sys/wait.h>
        #include <unistd.h>
        #include <xjob.h>
        int main(void) {{
            int pushed[2], over[2];
            char byte;
            pipe(pushed), pipe(over);
            for (int count = 0; count <= {n}; count++, read(pushed[0], &byte, 1))
                if (!fork()) {{
                    xjob_push(xjob_declare("a", XJOB_COUNTER, 0, 0, XJOB_SCOPE_UNIT, 0), 1);
                    write(pushed[1], "", 1), close(over[1]), _exit(read(over[0], &byte, 1));
                }}
            while (system("$PROGRAM show | grep -q 'can push'")) {{}}
            close(over[1]);
            while (wait(0) > 0) {{}}
        }}
    """
    library = [f"-I{PAGE.parents[1]}/sdk/c/include", "-include", "stdlib.h", XJOB.with_name("libxjob.a"), "-lm"]
    subprocess.run(["cc", "-w", "-o", "many", t.write("many.c", source), *library], cwd=t.folder, check=True)
    job = t.run("--", "./many")
    assert (job["metrics"]["a"]["value"], dropped(job, "at most 10,000 living processes")) == (n, 1)


def act(t, action: str) -> str:
    """The job lasts until the action's end is in the log."""
    script = '"$PROGRAM" metric set a 1; until "$PROGRAM" events --json | grep \'"ok":false\'; do sleep 0.2; done'
    return t.xjob("run", "--quiet", f"--on=a > 0 => {action}", "--", "sh", "-c", script, NO_PROXY="*").is_taken()


@case("The time of a command; of a webhook")
def _(t, n):
    assert f"killed after {n} s" in takes_at_least(n, lambda: act(t, f"exec sleep {10 * n}"))


@case("The time of a command; of a webhook")
def _(t, n):
    port = t.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    assert f"no answer in {n} s" in takes_at_least(n, lambda: act(t, f"webhook http://127.0.0.1:{port}/"))
