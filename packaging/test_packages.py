"""Each way to install xjob gives one that runs a real job, away from the checkout. `packaging/build` runs this."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]
DIST = REPOSITORY / "target/dist"
JOB = "xjob submit --wait --quiet -- sh -c 'seq 3 | wc -l' > /dev/null && xjob logs last && xjob status last --json"


def sh(script: str, folder: Path, **variables: str) -> str:
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=variables or None, text=True)


def alone(script: str, folder: Path) -> str:
    """With only what is in the folder's `bin`, and the system's own programs."""
    return sh(script, folder, HOME=str(folder), PATH=f"{folder}/bin:{os.defpath}")


def check(printed: str):
    output, _, status = printed.partition("\n")
    assert (output, json.loads(status)["state"]) == ("3", "done")


def test_pip_is_enough(tmp_path):
    sh(f"{sys.executable} -m venv . && bin/pip install --quiet --no-index {DIST}/*.whl", tmp_path)
    check(alone(JOB, tmp_path))
    push = "xjob run --quiet -- python -c 'import xjob; xjob.gauge(\"loss\").set(0.5)'; xjob show last --json"
    assert json.loads(alone(push, tmp_path))["metrics"]["loss"]["value"] == 0.5
    check(alone(f"mkdir other && mv bin/xjob other && PATH=$PWD/other:$PATH && {JOB}", tmp_path))


def test_the_wheel_needs_only_glibc_2_28(tmp_path):
    sh(f"{sys.executable} -m zipfile --extract {DIST}/*.whl .", tmp_path)
    for file in ("*.data/scripts/xjob", "xjob/*.so"):
        needs = sh(f"readelf --dynamic --version-info --wide {file}", tmp_path)
        assert 17 <= max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", needs)) <= 28
        assert all(re.match(r"lib(c|m|dl|pthread|util)\.|ld-", name) for name in re.findall(r"NEEDED.*\[(.*)\]", needs))


def test_lintian_finds_no_fault(tmp_path):
    # The history is in git.
    sh(f"lintian --allow-root --suppress-tags no-changelog {DIST}/*.deb", tmp_path)


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for debootstrap")
def test_the_deb_works_in_a_new_debian(tmp_path):
    sh(f"debootstrap --variant=minbase --include=adduser,man-db bookworm debian && cp {DIST}/*.deb debian", tmp_path)

    def inside(script: str) -> str:
        enter = "unshare --pid --fork --root debian --mount-proc env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin"
        return subprocess.check_output([*enter.split(), "bash", "-ec", script], cwd=tmp_path, text=True)

    inside("dpkg --install /*.deb && id xjob && test -f /lib/systemd/system/xjob-agent.service")
    check(inside(f'setpriv --reuid nobody --regid nogroup --clear-groups env HOME=/tmp sh -c "{JOB}"'))
    assert "--retries" in inside("man xjob-submit")
    complete = "COMP_WORDS=(xjob submit --ret) COMP_CWORD=2; _xjob xjob --ret submit; echo $COMPREPLY"
    assert inside(f". /usr/share/bash-completion/completions/xjob; {complete}") == "--retries\n"
    inside("dpkg --purge xjob && test ! -e /usr/bin/xjob")


def test_cargo_installs_the_last_commit(tmp_path):
    sh(f"cargo install --quiet --locked --git file://{REPOSITORY} --root . xjob-cli", tmp_path)
    check(alone(JOB, tmp_path))
