"""What each release has stored opens whole."""

import asyncio
import gzip
import json
import socket
from collections import Counter
from pathlib import Path

import nats
import pytest
from machine import Machine
from surfaces import leaves

RELEASES = sorted(Path(__file__).with_name("stores").iterdir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
on_each_log = pytest.mark.parametrize("log", ["embedded", "jetstream"])


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


def unpack(machine, release, log):
    machine.sh(f"tar -xzf {release}/{log}.tar.gz --no-same-owner")
    if log == "jetstream":
        machine.use_nats()
    else:
        (machine.folder / "home/node").rename(machine.folder / "home" / socket.gethostname())


def facts(documents, but=()):
    return Counter((path, json.dumps(value)) for path, value in leaves(documents) if path not in but)


def check_answers(machine, release, log, but=()):
    """An answer may have gained fields. One that an older release had wrong needs an exception here."""
    for question, old in json.loads(gzip.decompress((release / f"{log}.json.gz").read_bytes())).items():
        assert facts(old, but) - facts(machine.documents(question)) == Counter(), question


@on_each_log
def test_a_log_gives_the_same_answers_and_its_queue_goes_on(machine, release, log):
    unpack(machine, release, log)
    machine.start_node()
    check_answers(machine, release, log)
    machine.sh("xjob fetch staged --to fetched")
    assert [path.read_text() for path in machine.folder.glob("fetched/**/result")] == ["data\n"]
    machine.sh("xjob release held && xjob wait held")
    assert machine.sh("xjob logs held") == "kept\n"


def test_indexes_are_made_anew_and_a_spool_is_delivered(machine, release):
    unpack(machine, release, "embedded")
    machine.sh("rm home/*/snapshots-* home/*/cluster-*")
    machine.start_node()
    check_answers(machine, release, "embedded")
    [spooled] = machine.documents("xjob show spooled --json")
    assert (spooled["state"], spooled["totals"]["processes"], spooled["lost_events"]) == ("done", 3, 0)


@on_each_log
def test_a_backup_opens_and_restores(machine, release, log):
    machine.sh(f"gzip -dc {release}/{log}.xjob.gz > log.xjob")
    assert machine.sh("xjob open log.xjob logs staged") == "out\n"
    machine.sh("xjob restore log.xjob")
    machine.start_node()
    # These are the new log's own.
    check_answers(machine, release, log, but=(".position", ".versions.loaded"))


def test_a_log_of_a_later_release_is_refused_untouched(machine, release):
    unpack(machine, release, "embedded")
    [path] = machine.folder.glob("home/*/log.db")
    machine.sh("xjob gc; rm home/*/log.db-*")
    # SQLite keeps the application's version at this offset.
    later = bytearray(path.read_bytes())
    later[60:64] = (1000).to_bytes(4, "big")
    path.write_bytes(later)
    for command in ("ps", "submit true", "gc", "doctor --repair"):
        refusal = machine.run(f"xjob {command}")
        assert refusal.returncode == 1 and "use the newer xjob that wrote it" in refusal.stderr, command
    assert machine.run("xjob run -- sh -c 'exit 3'").returncode == 3
    assert path.read_bytes() == later
    assert not any(wal.stat().st_size for wal in machine.folder.glob("home/*/log.db-wal"))


async def streams(url: str, note: str = "") -> dict:
    """How far each has come. The note is added to the description of the events."""
    async with await nats.connect(url) as connection:
        manager = connection.jsm()
        if note:
            config = (await manager.stream_info("XJOB_EVENTS_0")).config
            await manager.update_stream(config, description=config.description + note)
            await manager.delete_stream("XJOB_BLOBS_0")
        return {stream.config.name: stream.state.last_seq for stream in await manager.streams_info()}


def test_streams_of_a_later_release_are_refused_untouched(machine, release):
    unpack(machine, release, "jetstream")
    before = asyncio.run(streams(machine.variables["XJOB_URL"], " format=1000"))
    for command in ("ps", "submit true", "gc", "manager", "agent"):
        refusal = machine.run(f"xjob {command}")
        assert refusal.returncode == 1 and "use the newer xjob that wrote it" in refusal.stderr, command
    assert asyncio.run(streams(machine.variables["XJOB_URL"])) == before
