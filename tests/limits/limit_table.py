"""Reads docs/limits.md, and keeps the cases of its rows: one for each number of a row's value, in their order."""

import re
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/limits.md"
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "PiB": 1 << 50}
UNITS |= {"ms": 0.001, "min": 60, "h": 3600, "days": 86_400, "years": 365 * 86_400}
CASES: dict[str, list[Callable]] = defaultdict(list)


def numbers(value: str) -> list[float]:
    """In bytes and seconds."""
    found = re.findall(r"(-?\d(?:[\d,.]*\d)?) ?(\w*)", value.replace("−", "-"))
    return [(float if "." in text else int)(text.replace(",", "")) * UNITS.get(unit, 1) for text, unit in found]


def rows() -> list[tuple[str, list[float], bool]]:
    """Without the headings. The last says that the row is marked as slow to try."""
    cells = [line[2:].split(" | ") for line in PAGE.read_text().splitlines() if line.startswith("| ")]
    return [
        (what.removesuffix(" †"), numbers(value), "†" in what) for what, value, *_ in cells[1:] if value.strip("| ")
    ]


def case(what: str):
    """Decorates a function of a `Trial` and the number."""
    return CASES[what].append


def refused(what: str, cause: str, attempt: Callable, step: float = 1, at: bool = True):
    """`attempt(trial, n)` is refused for `cause` one step past the number, and with `at` is taken at it."""

    @case(what)
    def _(trial, number):
        attempt(trial, number + step).is_refused(cause)
        if at:
            attempt(trial, number).is_taken()


def between(what: str, cause: str, attempt: Callable, step: float = 1, at: bool = True):
    refused(what, cause, attempt, -step, at)
    refused(what, cause, attempt, max(step, 1), at)


def counted(what: str, cause: str, add: Callable, own_site: bool = False):
    """`add(trial, i)` is taken as often as the number says, and then refused for `cause`.

    A site of its own is quicker than removing them all.
    """

    @case(what)
    def _(trial, number):
        if own_site:
            trial.use_own_site()
        add(trial, 0).is_taken()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda index: add(trial, index).is_taken(), range(1, number)))
        add(trial, number).is_refused(cause)


def each(count: int, text: str, joint: str = "") -> str:
    """`text` so many times, with `@` as its index."""
    return joint.join(text.replace("@", str(index)) for index in range(count))


def names(count: int, text: str = "n@") -> list[str]:
    return each(count, text, "\0").split("\0")


def flags(count: int, flag: str, text: str = "n@") -> list[str]:
    return [f"{flag}={name}" for name in names(count, text)]


def padded(size: int, head: str, tail: str = "", filler: str = " ") -> str:
    return head.ljust(size - len(tail), filler) + tail
