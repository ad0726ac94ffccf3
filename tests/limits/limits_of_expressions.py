"""ClassAd expressions and rules."""

import json
import sys

from limit_table import between, case, flags, names, padded, refused


def require(text):
    return lambda t, n: t.submit("--require", text(n))


def is_error(t, expression: str) -> bool:
    job = t.submit("--require", expression).is_taken().strip()
    return "error" in t.remote("why", job).is_taken()


def doubled(times: int, first: str, step: str) -> str:
    """A nested ad, whose last field is worth 2 ** `times` of its first."""
    fields = (f"a{index + 1} = {step.replace('@', f'a{index}')}" for index in range(times))
    return f"[a0 = {first}; {'; '.join(fields)}].a{times}"


def rule(text):
    return lambda t, n: t.xjob("run", "--quiet", "--on", text(n), "--", "true")


def events(t, kind: str) -> list[dict]:
    lines = t.xjob("events", "last", "--json").is_taken().splitlines()
    return [event for event in map(json.loads, lines) if event["kind"] == kind]


EXPRESSION = "An expression; its nesting"
refused(EXPRESSION, "at most 4096 bytes", require(lambda n: padded(n, "1 +", "1")))
refused(EXPRESSION, "at most 40 levels", require(lambda n: "(" * (n - 1) + "1" + ")" * (n - 1)))

PATTERN = "Its patterns: groups; nesting; compiled size"
refused(PATTERN, "more than 32 groups", require(lambda n: f'regexp("{"(a)" * n}", Name)'))
refused(PATTERN, "nesting", require(lambda n: f'regexp("{"(?:" * n}a{")" * n}", Name)'))
refused(PATTERN, "size limit", require(lambda n: f'regexp("a{{{n}}}", Name)'), step=50, at=False)


@case("One evaluation: steps; a string")
def _(t, n):
    assert [is_error(t, doubled(n.bit_length() - fewer, "1", "@ + @")) for fewer in (5, 4)] == [False, True]


@case("One evaluation: steps; a string")
def _(t, n):
    text = doubled(n.bit_length() - 11, f'"{"x" * 1024}"', "strcat(@, @)")
    assert [is_error(t, f'size(strcat({text}, "{more}"))') for more in ("", "x")] == [False, True]


RULES = "A unit's rules; its `patterns`; its `--match` flags; each one compiled"
refused(RULES, "at most 100 rules", lambda t, n: t.xjob("run", *flags(n, "--on", "a > @"), "--", "true"))
refused(RULES, "as many patterns", lambda t, n: t.post(patterns=names(n, "(?<a@>x)")))
refused(RULES, "at most 100 patterns", lambda t, n: t.xjob("run", *flags(n, "--match", "(?<a@>x)"), "true"))
# Each character takes 32 bytes.
refused(RULES, "size limit", lambda t, n: t.xjob("run", f"--match=(?<a>x{{{n // 32}}})", "true"), at=False)
refused("A rule", "at most 4,096 bytes", rule(lambda n: padded(n, "a >", "1")))
between("The window of `rate`", "from 100ms to 1h", rule(lambda n: f"rate(a, {n}s) > 1"), 0.001)


@case("A rule's firings in a second")
def _(t, n):
    code = f"""if 1:
        import os, subprocess, xjob
        events = [os.environ["PROGRAM"], "events", "--json"]
        while subprocess.check_output(events).count(b'"suppressed":0') <= {n}:
            for value in [1, 0] * {n + 1}:
                xjob.gauge("a").set(value)
    """
    t.run("--on=a > 0", "--", sys.executable, "-c", code)
    suppressed = [event["suppressed"] for event in events(t, "rule_fired")]
    assert not any(suppressed[:n]) and any(suppressed[n:])


@case("A unit's commands and webhooks under way")
def _(t, n):
    rules = flags(n + 1, "--on", "a > @ => exec sh -c 'until [ -e gate ]; do sleep 0.2; done'")
    script = '"$PROGRAM" metric set a 99; until "$PROGRAM" events | grep -q "not run"; do sleep 0.1; done; touch gate'
    t.run(*rules, "--", "sh", "-c", script)
    assert str(events(t, "action_done")).count(f"not run, as {n} actions were still running") == 1
