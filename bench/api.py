"""How fast `xjob server` takes jobs and answers, with wrk as the load.

BENCH_SECONDS is the length of a run, BENCH_ROUNDS their number, BENCH_CLIENTS the connections, BENCH_JOBS the
size of the large log, and BENCH_LOG_MIB that of the output that is streamed.
"""

import asyncio
import json
import os
import random
import re
import socket
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import nats
from harness import cpu_seconds, free_port, nats_server, output, resident_mib, running, spread, until_ok
from xjob.client import Server

SECONDS = int(os.environ.get("BENCH_SECONDS", "5"))
ROUNDS = max(2, int(os.environ.get("BENCH_ROUNDS", "3")))
CLIENTS = int(os.environ.get("BENCH_CLIENTS", "32"))
OLD_JOBS = int(os.environ.get("BENCH_JOBS", "100_000"))
LOG_MIB = int(os.environ.get("BENCH_LOG_MIB", "32"))
STALLED = 50
SCRIPT = Path(__file__).resolve().with_suffix(".lua")


@dataclass
class Load:
    answered: int
    failed: int
    seconds: float
    p50_ms: float
    p99_ms: float


def wrk(url: str, token: str, *task: str) -> Load:
    options = ["--threads=1", f"--connections={CLIENTS}", f"--duration={SECONDS}s", "--timeout=60s"]
    command = ["wrk", *options, f"--script={SCRIPT}", f"--header=Authorization: Bearer {token}", url, "--", *task]
    return Load(**json.loads(subprocess.check_output(command).splitlines()[-1]))


def get_each(url: str, token: str, paths: Sequence[str]) -> list[Load]:
    Path("paths").write_text("\n".join(random.Random(1).sample(paths, len(paths))))
    return [wrk(url, token, "get", "paths") for _ in range(ROUNDS)]


def heading(title: str) -> None:
    print(f"\n{title}\n  {'':<38} {'a second':<34} {'p50, ms':<28} p99, ms")


def show(name: str, loads: Sequence[Load]) -> None:
    low, median, high = statistics.quantiles([load.answered / load.seconds for load in loads], method="inclusive")
    rate, failed = f"{median:,.0f} ({low:,.0f} to {high:,.0f})", sum(load.failed for load in loads)
    p50, p99 = spread([load.p50_ms for load in loads]), spread([load.p99_ms for load in loads])
    print(f"  {name:<38} {rate:<34} {p50:<28} {p99}{f'   {failed} FAILED' if failed else ''}", flush=True)


@dataclass
class Site:
    """A server with its manager and no agent, so what is submitted stays in the queue."""

    port: int
    url: str
    token: str
    join_token: str
    pid: int
    client: Server

    def submit_for_a_run(self) -> Load:
        return wrk(self.url, self.token, "submit", uuid.uuid4().hex)

    def read_statuses(self, jobs: Sequence[str]) -> list[Load]:
        return get_each(self.url, self.token, [f"/v1/jobs/{job}/status" for job in jobs])

    def ids(self) -> list[str]:
        return [job["id"] for job in self.client.jobs(limit=500)]

    def await_manager(self) -> None:
        """It notes for each job in turn why it waits."""
        while self.client.status("last")["reason"] == "manager":
            time.sleep(0.2)

    def run(self, commands: Sequence[list[str]]) -> list[str]:
        """To their ends, on an agent that then leaves."""
        home = tempfile.mkdtemp(dir=Path.cwd())
        with running(f"env XJOB_HOME={home} XJOB_URL={self.join_token} xjob agent --cpus 2 --allow-root"):
            jobs = [self.client.submit(command, log_limit_bytes=2 * LOG_MIB << 20) for command in commands]
            return [self.client.wait(job)["id"] for job in jobs]

    def seconds_to_get(self, path: str) -> float:
        began = time.perf_counter()
        self.client.download(path)
        return time.perf_counter() - began


@contextmanager
def site(tls: bool = False) -> Iterator[Site]:
    port, xjob = free_port(), f"env XJOB_HOME={tempfile.mkdtemp(dir=Path.cwd())} xjob"
    made = json.loads(output(f"{xjob} server init --json --listen {port} --nats-listen {free_port()} {'--tls' * tls}"))
    config, token = Path(made["config_file"]), Path(made["admin_token_file"]).read_text().strip()
    # One user stands for many.
    config.write_text(re.sub("requests_per_second = .*", "requests_per_second = 1000000", config.read_text()))
    with running(f"{xjob} server") as server:
        until_ok(f"env XJOB_URL={made['url']} XJOB_TOKEN={token} xjob nodes")
        url = made["url"].partition("#")[0]
        yield Site(port, url, token, made["join_token"], server.pid, Server(made["url"], token=token))


async def publish_for_a_run(url: str) -> Load:
    """One acknowledged message of 500 bytes with an id, from as many clients."""
    connection, took = await nats.connect(url), []
    stream, began = connection.jetstream(), time.perf_counter()
    await stream.add_stream(name="bare", subjects=["bare"])

    async def client() -> None:
        while (sent := time.perf_counter()) < began + SECONDS:
            await stream.publish("bare", bytes(500), headers={"Nats-Msg-Id": uuid.uuid4().hex})
            took.append((time.perf_counter() - sent) * 1000)

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    seconds, percentiles = time.perf_counter() - began, statistics.quantiles(took, n=100)
    await connection.close()
    return Load(len(took), 0, seconds, percentiles[49], percentiles[98])


def prometheus_health() -> list[Load]:
    address = f"127.0.0.1:{free_port()}"
    Path("prometheus.yml").touch()
    with running(f"prometheus --config.file prometheus.yml --storage.tsdb.path tsdb --web.listen-address {address}"):
        until_ok(f"promtool query instant http://{address} 1")
        return get_each(f"http://{address}", "none", ["/-/healthy"])


def api() -> None:
    heading(f"The HTTP API, from {CLIENTS} clients")
    with nats_server() as url:
        show("bare JetStream publishes, by nats-py", [asyncio.run(publish_for_a_run(url)) for _ in range(ROUNDS)])
    show("Prometheus's /-/healthy", prometheus_health())
    for name, tls in [("plain", False), ("TLS", True)]:
        with site(tls) as server:
            ended = server.run([["true"]] * 200)
            show(f"status of {len(ended)} ended jobs, {name}", server.read_statuses(ended))
            before, loads = cpu_seconds(server.pid), [server.submit_for_a_run() for _ in range(ROUNDS)]
            used, acknowledged = cpu_seconds(server.pid) - before, sum(load.answered for load in loads)
            show(f"submissions, {name}", loads)
            jobs = server.ids()
            assert len(set(jobs)) >= len(ended) + acknowledged, f"{acknowledged} were taken, {len(jobs)} are listed"
            show("status right after that", server.read_statuses(jobs))
            server.await_manager()
            show(f"status of {len(jobs):,} queued jobs, {name}", server.read_statuses(jobs))
            print(f"  The server's CPU for a submission, without NATS's: {used / acknowledged * 1e6:.0f} µs")


def lists() -> None:
    with site() as server:
        # The oldest, so that a filter has to get past all the others.
        server.run([["false"]] * 10)
        count = 10
        while count < OLD_JOBS:
            count += server.submit_for_a_run().answered
        catching_up = server.seconds_to_get("/v1/jobs")
        assert len(list(server.client.jobs(state="failed"))) == 10
        server.await_manager()
        print(f"\nWith {count:,} jobs in the log, all but 10 of them queued, ms")
        print(f"  {'the first answer after the last came':<38} {catching_up * 1000:.4g}")
        for name, path in [
            ("the first page", "/v1/jobs"),
            ("a search that finds nothing", "/v1/jobs?q=nothing"),
            ("a state that the oldest 10 have", "/v1/jobs?state=failed"),
            ("usage by user", "/v1/usage"),
            ("/metrics", "/metrics"),
        ]:
            print(f"  {name:<38} {spread([server.seconds_to_get(path) for _ in range(20)], 1000)}", flush=True)
        print(f"  The server's resident memory, MiB: {resident_mib(server.pid, 'VmRSS'):.0f}")


@contextmanager
def stalled(server: Site, path: str) -> Iterator[None]:
    """A subscriber that reads the head of the answer, and no more."""
    with socket.socket() as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.connect(("127.0.0.1", server.port))
        link.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n\r\n".encode())
        assert link.recv(12) == b"HTTP/1.1 200"
        yield


def subscribers() -> None:
    with site() as server:
        writer = ["sh", "-c", f"yes $(printf %099d 0) | head -c {LOG_MIB}M"]
        jobs = server.run([writer, *[["true"]] * 200])
        path = f"/v1/jobs/{jobs[0]}/logs"
        assert sum(len(piece["text"]) for piece in server.client.logs(jobs[0])) == LOG_MIB << 20
        heading(f"Beside subscribers that have stalled in {LOG_MIB} MiB of a job's output")
        for count in (0, STALLED):
            with ExitStack() as stack:
                for _ in range(count):
                    stack.enter_context(stalled(server, path))
                # Until their buffers have filled, they are not stalled.
                time.sleep(SECONDS if count else 0)
                show(f"status, with {count} stalled", server.read_statuses(jobs))
                reads = spread([server.seconds_to_get(path) for _ in range(2 * ROUNDS)], 1000)
                memory = resident_mib(server.pid, "VmRSS")
                print(f"  Another reads it all in {reads} ms; the server has {memory:.0f} MiB", flush=True)
