"""Users, notifications, the server's settings, and single requests."""

from limit_table import case, counted, names, padded, refused
from limit_trial import clock_ahead


def user(t, name: str = "ana", **fields):
    return t.http("PUT", f"users/{name}", fields)


def credential(t, name: str, label: str):
    if t.http("GET", f"users/{name}").status == 404:
        user(t, name).is_taken()
    return t.http("POST", f"users/{name}/credentials", {"kind": "token", "label": label})


def subscribe(t, size: int = 30):
    url = padded(size, "http://localhost:1/", filler="x")
    return t.add("subscriptions", {"webhook": url, "tag": "unused"})


def node_rule(t, index: int):
    return t.add("node-rules", {"rule": f"disk > 99.9{index:03}% => notify"})


def configuration(t, size: int):
    t.write("home/server/server.toml", padded(size, "#"))
    return t.xjob("server", "check")


def shards(t, count: int):
    return t.xjob("ps", XJOB_URL=t.site.join_token, XJOB_SHARDS=str(count))


def job_file(t, count: int, value: str = ""):
    text = f'[Executable = "/bin/true"; JobType = "Parametric"; Parameters = {count}; Arguments = "_PARAM_"]'
    return t.http("POST", "job-files", {"text": text, "dry_run": True, "with": {"env": {"A": value}}})


def ended(t) -> str:
    t.http("POST", f"jobs/{t.held}/cancel", {})
    return f"jobs/{t.held}"


refused("The name of a user, group or account", "up to 64 letters", lambda t, n: user(t, "x" * n))
refused("A user's groups; mappings", "at most 100 groups", lambda t, n: user(t, groups=names(n)))
refused("A user's groups; mappings", "1,000 mappings", lambda t, n: user(t, accounts=dict.fromkeys(names(n), "a")))
counted("A user's credentials; a label", "at most 100 credentials", lambda t, i: credential(t, "many", ""))
refused("A user's credentials; a label", "at most 255 bytes", lambda t, n: credential(t, "ana", "x" * n))
counted(
    "A user's subscriptions; a webhook's URL", "at most 100 subscriptions", lambda t, i: subscribe(t), own_site=True
)
refused("A user's subscriptions; a webhook's URL", "up to 2,048 bytes", subscribe)
counted("Rules on nodes", "at most 100 rules on nodes", node_rule, own_site=True)
refused("`server.toml`", "larger than 1 MiB", configuration)
refused(
    "The file in `XJOB_CERTIFICATE`",
    "larger than 1 MiB",
    lambda t, n: t.remote("ps", XJOB_CERTIFICATE=t.sparse("pem", n)),
    at=False,
)
refused("Shards", "from 1 to 64", shards, at=False)

FILE = "The jobs of a file; their specs in an answer"
refused(FILE, "at most 10,000 jobs", job_file, at=False)
refused(FILE, "larger than 32 MiB", lambda t, n: job_file(t, n >> 19, "\1" * (2**19 // len("\\u0001"))), at=False)

QUERY = "`limit` of a page; `tail_bytes`; `timeout_s`; a chart's `width`"
refused(QUERY, "from 1 to 500", lambda t, n: t.http("GET", f"jobs?limit={n}"))
refused(QUERY, "at most 16 MiB", lambda t, n: t.http("GET", f"{ended(t)}/logs?tail_bytes={n}"))
refused(QUERY, "from 0 to 60", lambda t, n: t.http("GET", f"{ended(t)}/wait?timeout_s={n}"))
refused(QUERY, "from 1 to 4,000", lambda t, n: t.http("GET", f"{ended(t)}/charts?width={n}"))

WAITING = "A subscription's waiting notifications; how long one is tried"


@case("A submitter's clock off the server's")
def _(t, n):
    for sign in 1, -1:
        t.submit(**clock_ahead(sign * (n + 30))).is_refused("over 5 minutes off")
        t.submit(**clock_ahead(sign * (n - 30))).is_taken()


def notify_nobody(t, count: int):
    """Nothing listens at the webhook's address."""
    t.use_own_site()
    t.add("subscriptions", {"webhook": "http://localhost:1/", "states": ["submitted"]}).is_taken()
    for _ in range(count):
        t.post().is_taken()


def notifications(t) -> list[int]:
    found = dict(line.split() for line in t.metrics().splitlines() if line.startswith("xjob_notification"))
    return [int(found[f"xjob_notification{name}"]) for name in ("s_pending", "s_dropped_total", "_failures_total")]


@case(WAITING)
def _(t, n):
    notify_nobody(t, n + 1)
    t.until(lambda: notifications(t)[:2] == [n, 1])


@case(WAITING)
def _(t, n):
    notify_nobody(t, 1)
    t.until(lambda: notifications(t)[2])
    # Counters start at 0 in each server. The last try counts as a drop, and not as a failure.
    for ahead, expected in (n - 600, [1, 0, 1]), (n + 600, [0, 1, 0]):
        t.site.server_environment |= clock_ahead(ahead)
        t.site.restart()
        t.until(lambda expected=expected: [min(count, 1) for count in notifications(t)] == expected)
