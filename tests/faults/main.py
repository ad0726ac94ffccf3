"""Harms a cluster at random under a steady load, lets it heal, and checks that it has kept its promises."""

import argparse
import itertools
import os
import pickle
import random
import shutil
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from checks import breaches
from evidence import gather
from hosts import sh, wait_for
from lab import NODE_TIMEOUT_S, SOURCE, Lab

FAULTS = ["kill", "pause", "partition", "fill"]
SUBMITTERS, PAUSE_S = 3, 1.0


def submit_until(lab: Lab, stop: threading.Event):
    while not stop.wait(PAUSE_S):
        lab.submit()


def pass_time(lab: Lab, seconds: float):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.2)
        for host in lab.hosts:
            host.tend()


def harm(lab: Lab, count: int, seed: int, kinds: list[str]) -> Counter:
    """One to three faults at a time. A fifth last longer than a node may be silent."""
    chance, done = random.Random(seed), Counter()
    while done.total() < count:
        hosts = chance.sample(lab.hosts, min(chance.randint(1, 3), count - done.total()))
        faults = [(host, chance.choice(kinds)) for host in hosts]
        seconds = NODE_TIMEOUT_S * 1.5 if chance.random() < 0.2 else chance.uniform(0.2, 3)
        print(time.strftime("%T"), f"{seconds:.1f} s:", ", ".join(f"{kind} {host.name}" for host, kind in faults))
        with ExitStack() as stack:
            for host, kind in faults:
                stack.enter_context(getattr(host, kind)())
                done[kind] += 1
            pass_time(lab, seconds)
        # The faults are to meet a cluster that does something.
        before = len(lab.acknowledged)
        wait_for("a submission", lambda before=before: pass_time(lab, 0.5) or len(lab.acknowledged) > before)
    return done


def settle(lab: Lab, patience: float):
    """The evidence as soon as it is clean, or as it is at the last. A promise may be kept late, but not broken and mended."""
    deadline = time.monotonic() + patience
    for turn in itertools.count():
        pass_time(lab, 3)
        is_late = time.monotonic() > deadline
        if is_late or lab.xjob("ps", "--json").stdout.strip() == "[]":
            evidence = gather(lab, turn)
            if is_late or not breaches(evidence):
                return evidence


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, prog="tests/faults/run")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--patience", type=float, default=300, help="seconds that the cluster has to heal")
    parser.add_argument("--built", type=Path, default=SOURCE / "target/debug", help="where xjob and libxjob.a are")
    parser.add_argument("folder", type=Path, help="a new one, for what all have said, the stores and the evidence")
    options = parser.parse_args()
    if os.getppid() != 1:
        sys.exit("start this with tests/faults/run")
    folder = options.folder.resolve()
    programs = folder / "programs"
    programs.mkdir(parents=True)
    shutil.copy(options.built / "xjob", programs)
    include, source = SOURCE / "sdk/c/include", SOURCE / "tests/workloads/numbers.c"
    sh(f"cc -O2 -I{include} {source} {options.built}/libxjob.a -lpthread -ldl -lm -o {programs}/numbers")
    os.environ["PATH"] = f"{programs}:{os.environ['PATH']}:/usr/sbin"
    lab, stop = Lab(folder), threading.Event()
    submitters = [threading.Thread(target=submit_until, args=(lab, stop), daemon=True) for _ in range(SUBMITTERS)]
    for submitter in submitters:
        submitter.start()
    try:
        done = harm(lab, options.faults, options.seed, options.kinds)
        stop.set()
        for submitter in submitters:
            submitter.join()
        evidence = settle(lab, options.patience)
    finally:
        lab.keep_stores()
    (folder / "evidence").write_bytes(pickle.dumps(evidence))
    kinds = Counter(kind for _, _, kind, _ in evidence.events)
    print(
        f"{dict(done)}; {len(evidence.acknowledged)} jobs, {kinds['unit_started']} attempts, {kinds['unit_lost']} lost,"
    )
    print(f"{sum(map(len, evidence.values.values()))} values, {kinds['rule_fired']} firings")
    print("\n".join(found := breaches(evidence)) or "every promise was kept")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
