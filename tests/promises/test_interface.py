"""Nothing that a program can rely on is removed.

Each file in interface/ only ever grows: `XJOB_WRITE_GOLDEN=1` adds what is new. A line may be edited by hand only if
every program that it allowed still works, as when an argument becomes optional.
"""

import json
import os
import re
import urllib.request
from pathlib import Path

import live
import make_stores
import pytest
import surfaces
from machine import Machine


def check(name: str, now: set[str], has_all: bool = True):
    path = Path(__file__).with_name("interface") / f"{name}.txt"
    if os.environ.get("XJOB_WRITE_GOLDEN"):
        path.write_text("".join(f"{line}\n" for line in sorted(now.union(path.read_text().splitlines()))))
    promised = set(path.read_text().splitlines())
    assert sorted(promised - now) == [], "these were promised"
    assert not has_all or sorted(now - promised) == [], "if these are to be promised, run with XJOB_WRITE_GOLDEN=1"


@pytest.fixture(scope="module")
def commands():
    return surfaces.commands()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("server")) as machine:
        yield machine, live.start(machine)


def test_commands_and_flags(commands):
    check("commands", commands)


def test_sdk_symbols():
    check("sdk", surfaces.symbols())


def test_routes(server):
    _, ready = server
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{ready['url']}/openapi.json") as answer:
        check("openapi", surfaces.routes(json.load(answer)))


def test_json_fields(server):
    """Those of `show`, `ps` and the like are also kept with their values, in stores/."""
    check("json", live.fields(*server), has_all=False)


def test_each_command_that_prints_json_is_asked(commands):
    asked = [*live.STEPS.splitlines(), *make_stores.QUESTIONS, "xjob server init --json"]
    # These have the flag from the command above them, and print nothing.
    silent = {"xjob credential revoke", "xjob notify remove"}
    for name in {line.removesuffix(" --json") for line in commands if line.endswith(" --json")} - silent:
        assert any(re.search(f"{name} .*--json", line) for line in asked), name
