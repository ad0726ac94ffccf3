"""Gathers what a run has left: the log as another client reads it, the jobs' own notes, and xjob's views."""

import asyncio
import hashlib
import json
import logging
import os
import ssl
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgpack
import nats
import pyarrow.ipc
from lab import Lab

# It warns each time that nats-py closes a connection.
logging.getLogger("asyncio").setLevel(logging.ERROR)


@dataclass
class Evidence:
    acknowledged: list[str]
    # In the log's order, without repeats: job, unit, kind and body.
    events: list[tuple[str, int, str, dict]]
    # By stream and nats-server: a digest of its messages there.
    copies: dict[str, dict[str, str]]
    # The words of each line that the jobs wrote.
    notes: list[list[str]]
    # By job and unit.
    values: dict[tuple[str, int], list[float]]
    letters: list[dict]
    live: dict
    rebuilt: dict
    strays: list[str]


async def connect(lab: Lab):
    return await nats.connect(lab.servers, tls=ssl.create_default_context(cafile=lab.folder / "ca.pem"))


async def read_events(lab: Lab) -> list:
    client = await connect(lab)
    stream, seen, events = client.jetstream(), set(), []
    state = (await stream.stream_info("XJOB_EVENTS_0")).state
    for position in range(state.first_seq, state.last_seq + 1):
        payload = (await stream.get_msg("XJOB_EVENTS_0", position)).data
        _, job, unit, writer, number, _, body = msgpack.unpackb(payload, strict_map_key=False)
        if (job, writer, number) not in seen:
            seen.add((job, writer, number))
            events.append((job, unit, *body.popitem()))
    await client.close()
    return events


async def digest(reader, count: int) -> str:
    found = hashlib.sha256()
    # A copy that lacks messages never gives the last.
    with suppress(TimeoutError):
        while count:
            for message in await reader.fetch(min(count, 1000), timeout=30):
                found.update(message.data)
                count -= 1
    return found.hexdigest()


async def read_copies(lab: Lab, name: str) -> dict:
    """NATS puts a consumer with any copy, so they are made until each has had one."""
    client, copies = await connect(lab), {}
    stream = client.jetstream(timeout=30)
    about = await stream.stream_info(name)
    for _ in range(100):
        config = nats.js.api.ConsumerConfig(ack_policy="none", num_replicas=1, inactive_threshold=10)
        consumer = await stream.add_consumer(name, config)
        if consumer.cluster.leader not in copies:
            reader = await stream.pull_subscribe_bind(consumer.name, name)
            copies[consumer.cluster.leader] = await digest(reader, about.state.messages)
        if len(copies) == about.config.num_replicas:
            await client.close()
            return copies
    raise TimeoutError(f"only {list(copies)} serve {name}")


def read_values(lab: Lab) -> dict:
    ran = lab.xjob("trace", "--tag=load", "-o", "all.arrow", log=lab.whole_log, home="reader")
    assert ran.returncode == 0, ran.stderr
    values = defaultdict(list)
    for row in pyarrow.ipc.open_file(lab.folder / "all.arrow").read_all().drop_columns("time").to_pylist():
        if row["metric"] == "number":
            values[row["job"], row["unit"]].append(row["value"])
    return values


def views(lab: Lab, **where) -> dict:
    def read(*command):
        ran = lab.xjob(*command, "--json", **where)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    nodes = [{field: node[field] for field in ("name", "state", "used_cpus", "jobs")} for node in read("nodes")]
    return {"jobs": {job["id"]: job for job in read("ps", "--all")}, "nodes": nodes}


def strays(lab: Lab) -> list[str]:
    """Every process in these namespaces is the run's."""
    known = {1, os.getpid(), *(process.pid for host in lab.hosts for process in (host.holder, host.daemon) if process)}
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if int(folder.name) not in known and (command := (folder / "cmdline").read_text()):
                found.append(command.replace("\0", " "))
        except OSError:
            pass
    return found


def gather(lab: Lab, turn: int) -> Evidence:
    return Evidence(
        strays=strays(lab),
        acknowledged=lab.acknowledged,
        notes=[line.split() for line in lab.notes.read_text().splitlines()],
        events=asyncio.run(read_events(lab)),
        copies={name: asyncio.run(read_copies(lab, f"XJOB_{name}_0")) for name in ("EVENTS", "SAMPLES", "BLOBS")},
        values=read_values(lab),
        letters=list(lab.letters),
        live=views(lab),
        rebuilt=views(lab, log=lab.whole_log, home=f"fresh{turn}"),
    )
