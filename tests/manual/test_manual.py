"""Runs the commands of README.md and docs/, page by page, in the settings of pages.toml.

A page has namespaces of its own. Its network is loopback alone, so the ports that it names are free, and even
Open MPI, which listens on every address, is out of reach. Its processes end with its shell.
"""

import getpass
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from manual_blocks import Block, blocks, commands

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
XJOB = Path(os.environ.get("XJOB", REPOSITORY / "target/debug/xjob")).resolve()
SETTINGS = tomllib.loads((HERE / "pages.toml").read_text())
PAGES = {
    path.stem: blocks(path.read_text())
    for path in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
    if path.name != "install.md"  # It changes the machine.
}
CODE_AND_DATA = {"c", "fortran", "json", "lua", "python", "rust", "toml", "yaml"}
AS_USER = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
NAMESPACES = ["setpriv", "--pdeathsig", "KILL", "unshare", *AS_USER, "--net", "--pid", "--mount-proc", "--kill-child"]
WITH_DEADLINE = ["setpriv", "--pdeathsig", "KILL", "timeout", "--foreground", "--verbose", "--signal=KILL", "180"]
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && exec setpriv --inh-caps=-all --ambient-caps=-all "$@"', "sh"]


def commands_of(page: str):
    return [command for block in PAGES[page] for command in commands(block)]


def entry(page: str, table: str, text: str) -> str | None:
    """That of the longest key with which the text starts."""
    entries = SETTINGS.get(page, {}).get(table, {})
    return entries.get(max((start for start in entries if text.startswith(start)), key=len, default=None))


def script(page: str) -> str:
    settings = SETTINGS.get(page, {})
    lines = [f". {shlex.quote(str(HERE / 'setting.sh'))}", settings.get("first", "")]
    for command in commands_of(page):
        if entry(page, "not_run", command.text):
            continue
        text = command.text
        for shown, used in settings.get("replace", {}).items():
            text = text.replace(shown, used)
        lines += [f"it={shlex.quote(text)}", 'echo "\\$ $it"', f"on {command.host}" if command.host else ""]
        lines.append(entry(page, "around", command.text) or "it")
    return "\n".join([*lines, "echo 'After the page:'", settings.get("last", ""), "no_job_fails"])


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)])
def test_the_commands_succeed(page, tmp_path):
    if subprocess.run([*NAMESPACES, "true"], check=False).returncode:
        pytest.skip("it needs root or user namespaces, for a network of its own")
    for folder in ["bin", "blocks", "home", "tmp"]:
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/xjob").symlink_to(XJOB)
    for number, block in enumerate(PAGES[page], 1):
        (tmp_path / f"blocks/{number}.{block.language}").write_text(block.text)
    (tmp_path / "page.sh").write_text(script(page))
    environment = {
        "PATH": f"{tmp_path}/bin:{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin",
        "HOME": tmp_path / "home",
        "XJOB_HOME": tmp_path / "state",
        "TMPDIR": tmp_path / "tmp",
        "USER": getpass.getuser(),
        "REPOSITORY": REPOSITORY,
    }
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.run(
            [*WITH_DEADLINE, *NAMESPACES, *WITH_LOOPBACK, "bash", "../page.sh"],
            cwd=tmp_path / "home",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            check=False,
        )
    if shell.returncode:
        said = (tmp_path / "output").read_text(errors="replace")
        pytest.fail(f"{said[-4000:]}\nexit code {shell.returncode}; all is in {tmp_path}", pytrace=False)


def test_cargo_run_knows_which_program_to_run():
    described = subprocess.check_output(["cargo", "metadata", "--format-version=1", "--no-deps"], cwd=REPOSITORY)
    assert [it["default_run"] for it in json.loads(described)["packages"] if it["default_run"]] == ["xjob"]


def check_synopsis(line: str):
    """Its command exists, and has its flags."""
    words = re.match(r"xjob ([a-z]+) .*\[", line)
    assert words, f"neither a synopsis nor in pages.toml's `no_commands`; a command goes in an `sh` block: {line}"
    usage = subprocess.run([XJOB, words[1], "--help"], capture_output=True, text=True, check=True).stdout
    flags = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
    assert set(flags.findall(line)) <= set(flags.findall(usage)), line


def is_plain(block: Block) -> bool:
    return block.language not in {"sh", "console", *CODE_AND_DATA}


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_plain, PAGES[page]))])
def test_any_other_block_is_a_true_synopsis_or_has_no_commands(page):
    for block in filter(is_plain, PAGES[page]):
        if not entry(page, "no_commands", block.text.lstrip()):
            for line in block.text.splitlines():
                check_synopsis(line)


@pytest.mark.parametrize("page", SETTINGS)
def test_no_setting_is_stale(page):
    settings = SETTINGS[page]
    texts = [command.text for command in commands_of(page)]
    plain = [block.text.lstrip() for block in filter(is_plain, PAGES[page])]
    assert set(settings) <= {"first", "last", "replace", "around", "not_run", "no_commands"}
    for table, among in [("around", texts), ("not_run", texts), ("no_commands", plain)]:
        for start in settings.get(table, {}):
            assert sum(text.startswith(start) for text in among) == 1, f"{table}: {start!r} must start exactly one"
    for shown in settings.get("replace", {}):
        assert any(shown in text for text in texts), f"replace: no command has {shown!r}"
    for start, around in settings.get("around", {}).items():
        assert re.search(r"\b(it|serve)\b", around), f"around: {start!r} leaves its command out"
