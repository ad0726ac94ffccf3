"""Scripts, conditions in Lua, and the console."""

import sys
import time

from limit_table import between, case, counted, padded, refused
from limit_trial import CAP, Answer

FUNCTIONS = "function sense() end function rank() end "
# A short loop of instructions that are slow.
SLOW = "local a = ('x'):rep(3e5) local b = a .. '' for _ = 1, 1e9 do local _ = " + " or ".join(["a < b"] * 10) + " end"


def load(t, code: str = "", kind: str = "sensor", name: str = "a") -> Answer:
    """This runs the top level, under the limits of a call."""
    return t.xjob("script", "load", kind, "-", "--name", name, stdin=FUNCTIONS + code)


def sense(t, result: str) -> Answer:
    """Whether an agent publishes it or fails the sensor."""
    t.remote("script", "load", "sensor", "-", "--name=s", stdin=f"function sense() return {result} end").is_taken()

    def outcome():
        if failure := t.http("GET", "scripts").json()["scripts"][0]["versions"][0]["failure"]:
            return Answer(1, str(failure))
        return any(name == "s" or name.startswith("s_") for name in attributes()) and Answer(0, "")

    def attributes():
        return t.site.node("n1")["attributes"]

    try:
        return t.until(outcome)
    finally:
        t.remote("script", "remove", "s").is_taken()


def read(t, size: int) -> Answer:
    folder = t.site.folder / "n1/sensors"
    folder.mkdir(exist_ok=True)
    (folder / "file").write_text("x" * size)
    return sense(t, "#read('file')")


def condition(t, code: str) -> Answer:
    """The job goes on, and the failure is pointed out at its end."""
    rule = f"--on=lua(if a then {code} end return false)"
    output = t.xjob("run", rule, "--", "sh", "-c", '"$PROGRAM" metric set a 1').is_taken()
    return Answer(int("it took more" in output), output)


def console(code):
    return lambda t, n: t.xjob("console", "-e", code(n))


for what, call in {
    "A sensor's or derived metric's call: steps; CPU time; memory": load,
    "A policy's call: steps; CPU time; memory": lambda t, code: load(t, code, "policy"),
    "A rule's condition: steps; CPU time; memory": condition,
}.items():

    @case(what)
    def _(t, n, call=call):
        call(t, f"for _ = 1, {n * 1.05} do end").is_refused(f"more than {n} steps")
        call(t, f"for _ = 1, {n * 0.95} do end").is_taken()

    @case(what)
    def _(t, n, call=call):
        call(t, SLOW).is_refused(f"more than {f'{n}s' if n >= 1 else f'{n * 1000:.0f}ms'} of CPU time")

    @case(what)
    def _(t, n, call=call):
        call(t, f"local _ = ('x'):rep({n + 1})").is_refused(f"more than {n >> 20} MiB of memory")


SCRIPTS = "Scripts; each; a name"
counted(SCRIPTS, "at most 32 scripts", lambda t, i: load(t, name=f"s{i}"))
refused(SCRIPTS, "at most 64 KiB", lambda t, n: load(t, " " * (n - len(FUNCTIONS))))
refused(SCRIPTS, "up to 64 lower-case letters", lambda t, n: load(t, name="x" * n))
between("An `interval` or `window`", "from 0.1 to 86400 seconds", lambda t, n: load(t, f"interval = {n}"), 0.001)

RESULT = "What a call returns: values; size"
refused(
    RESULT, "more than 32 values", lambda t, n: sense(t, str({f"k{i}=1" for i in range(n)}).replace("'", "")), at=False
)
refused(RESULT, "2048 bytes", lambda t, n: sense(t, f"('x'):rep({n})"), at=False)
refused("A file that a sensor reads", "more than 256 KiB", read, at=False)

CONSOLE = "A console's entry; memory"
refused(CONSOLE, "at most 64 KiB", lambda t, n: t.xjob("console", stdin=padded(n, "1 +", "1")))
refused(CONSOLE, "1024 MiB", lambda t, n: t.xjob("console", "-e", f"#('x'):rep({n})", cap=8 * CAP), at=False)
refused("Nesting of a table that leaves Lua", "nested too deeply", console(lambda n: f"json({'{' * n}{'}' * n})"))

PATTERN = "A Lua pattern's captures; repeats"
refused(PATTERN, "pattern too complex", console(lambda n: f"('a'):find('{'(a)' * n}')"))
refused(PATTERN, "pattern too complex", console(lambda n: f"('a'):find('{'b?' * n}')"))


@case("A script's versions")
def _(t, n):
    for version in range(n + 1):
        load(t, f"-- {version}").is_taken()
    [script] = t.xjob("script", "list", "--json").json()
    assert sorted(kept["version"] for kept in script["versions"]) == list(range(2, n + 2))


@case("Numbers that `recent` gives")
def _(t, n):
    code = f"import xjob\nfor value in range({n + 1}): xjob.gauge('a').set(value)"
    t.run(f"--on=lua(a == {n} and recent('a', {n + 1})[1] == 1)", "--", sys.executable, "-c", code)
    t.xjob("watch", "last", "--once").is_taken()


@case("Values in a window")
def _(t, n):
    counting = "interval = 0.1 local count = 0 function sense() count = count + 1 return count end"
    deriving = "input = 'count' window = '1h' function derive(values) return {first = values[1], held = #values} end"
    for kind, name, code in ("sensor", "count", counting), ("metric", "seen", deriving):
        t.remote("script", "load", kind, "-", "--name", name, stdin=code).is_taken()
        t.callback(t.remote, "script", "remove", name)
    while (seen := t.site.node("n1")["attributes"]).get("count", 0) < n + 100:
        assert not any(script["versions"][0]["failure"] for script in t.http("GET", "scripts").json()["scripts"])
        time.sleep(1)
    assert seen["seen_held"] == n and seen["seen_first"] > 50
