"""What takes a socket of its own: bodies and headers of exact sizes, and many requests at once."""

import resource
import selectors
import socket
import subprocess
import time
from contextlib import ExitStack
from http.client import HTTPResponse
from urllib.parse import urlsplit

from limit_table import case, padded, refused
from limit_trial import CAP, PATIENCE_S, Answer, takes_at_least

JOB = '{"command": ["true"], "hold": true}'


def connect(t, source: str = "127.0.0.1") -> socket.socket:
    """What is counted by address comes from another of loopback's, and so leaves later cases alone."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return socket.create_connection(("127.0.0.1", urlsplit(t.site.url).port), PATIENCE_S, (source, 0))


def head(t, request: str, length: int = 0, token: str | None = None) -> str:
    """Without its end."""
    fields = f"Host: {urlsplit(t.site.url).netloc}\r\nAuthorization: Bearer {token or t.site.token}\r\n"
    return f"{request} HTTP/1.1\r\n{fields}Content-Type: application/json\r\nContent-Length: {length}\r\n"


def answer(line: socket.socket) -> Answer:
    with HTTPResponse(line) as response:
        response.begin()
        return Answer(response.status, f"{response.reason} {response.read().decode() if response.status > 299 else ''}")


def send(t, text: str) -> Answer:
    with connect(t) as line:
        line.sendall(text.encode())
        return answer(line)


def first_refusal(t, count: int, request: str, source: str = "127.0.0.1") -> Answer | None:
    """Makes so many requests at once."""
    with ExitStack() as lines, selectors.DefaultSelector() as unanswered:
        for line in [lines.enter_context(connect(t, source)) for _ in range(count)]:
            line.sendall(f"{request}\r\n".encode())
            unanswered.register(line, selectors.EVENT_READ)
        while unanswered.get_map():
            [(ready, _), *_] = unanswered.select(PATIENCE_S)
            if (found := answer(unanswered.unregister(ready.fileobj).fileobj)).status == 429:
                return found


def body(t, size: int) -> Answer:
    """One that is too large, and so of an odd size, is refused by its length before it is sent."""
    request = head(t, "POST /v1/jobs", size) + "\r\n"
    return send(t, request + padded(size, JOB) * (size % 2 == 0))


def with_key(t, size: int) -> Answer:
    return send(t, f"{head(t, 'POST /v1/jobs', len(JOB))}Idempotency-Key: {'x' * size}\r\n\r\n{JOB}")


REQUEST = "A request's body; `Idempotency-Key`"
refused(REQUEST, "2 MiB", body)
refused(REQUEST, "1 to 255 bytes", with_key)

for what, request, length in [
    ("requests under way", "POST /v1/jobs", 1),
    ("requests that wait", "GET /v1/jobs/last/wait?timeout_s=60", 0),
    ("open streams", "GET /v1/jobs/last/events", 0),
]:

    @case("A user's requests under way; waits; open streams; exports")
    def _(t, n, what=what, request=request, length=length):
        t.use_own_site(4 * CAP)  # The cap counts each thread's whole stack.
        t.post().is_taken()
        first_refusal(t, n + 1, head(t, request, length)).is_refused(f"has {n} {what}, which is the limit")


@case("A user's requests under way; waits; open streams; exports")
def _(t, n):
    request = head(t, f"GET /v1/jobs/{t.running}/trace?format=html")
    t.until(lambda: first_refusal(t, 4 * n, request)).is_refused(f"has {n} exports under way")


@case("A user's requests a second")
def _(t, n):
    t.use_own_site(change=(f"requests_per_second = {n}", "requests_per_second = 2"))
    t.until(lambda: first_refusal(t, 3, head(t, "GET /v1/me"))).is_refused("limit of 2 requests a second")


@case("Unknown credentials from one address")
def _(t, n):
    request = head(t, "GET /v1/me", token="unknown")
    t.until(lambda: first_refusal(t, n + 1, request, "127.0.0.2")).is_refused(f"{n} unknown credentials a second")


@case("Connections from one address")
def _(t, n):
    request = f"{head(t, 'GET /v1/me')}\r\n".encode()
    for _ in range(n):
        line = t.enter_context(connect(t, "127.0.0.3"))
        line.sendall(request)
        answer(line).is_taken()
    assert t.enter_context(connect(t, "127.0.0.3")).recv(1) == b""


@case("A request's head")
def _(t, n):
    """The limit is that of a buffer, which can hold somewhat more than was asked of it."""
    request = head(t, "GET /v1/me") + "Padding: "
    send(t, padded(n, request, "\r\n\r\n", "x")).is_taken()
    send(t, padded(2 * n, request, "\r\n\r\n", "x")).is_refused("Too Large")


TIMES = "The time to send a head; a body; to take in any of an answer"


@case(TIMES)
def _(t, n):
    def half_a_head() -> bytes:
        with connect(t) as line:
            line.sendall(head(t, "GET /v1/me").encode())
            return line.recv(1)

    assert takes_at_least(n, half_a_head) == b""


@case(TIMES)
def _(t, n):
    takes_at_least(n, lambda: send(t, head(t, "POST /v1/jobs", 1) + "\r\n")).is_refused(f"within {n} s")


@case(TIMES)
def _(t, n):
    t.finish("--", "head", "-c", 32 << 20, "/dev/zero").is_taken()
    line = t.enter_context(connect(t))
    own_port = f":{line.getsockname()[1]}"

    def stall():
        line.sendall(f"{head(t, 'GET /v1/jobs/last/logs?tail_bytes=16777216')}\r\n".encode())
        deadline = time.monotonic() + n + PATIENCE_S
        while subprocess.check_output(["ss", "--no-header", "--tcp", "dport", "=", own_port]):
            assert time.monotonic() < deadline, "the server has not hung up"
            time.sleep(0.2)

    takes_at_least(n, stall)
