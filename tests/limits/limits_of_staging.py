"""Files that go to a job and come back."""

import math
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

from limit_table import case, flags, names, refused
from limit_trial import Answer


def many_files(t, count: int) -> str:
    """A folder that has so many in it. Links to one folder stand for most of them."""
    for index in range(999):
        t.write(f"in/0/{index}", "")
    for index in range(1, count // 1000):
        (t.folder / f"in/{index}").symlink_to("0")
    return "in"


def glob(t, count: int):
    """Each name in the folder is a link to the folder."""
    (folder := t.folder / str(count)).mkdir()
    for name in names(math.isqrt(count) + 1):
        (folder / name).symlink_to(".")
    return t.submit(f"--stage-in={count}/*/none*")


def send_back(t, name: str, *flags: str):
    return t.finish(f"--stage-out={name}", *flags, "--", "cp", "-a", t.folder / name, ".")


def all_outputs(t, count: int):
    return send_back(t, many_files(t, 50_000), f"--array=1-{count // 50_000}")


def upload(t, count: int, size: int):
    """All slices but the last, which has one byte, are taken."""
    t.use_own_site()
    headers = {"Authorization": f"Bearer {t.site.token}", "Content-Type": "application/octet-stream"}
    line, answer = t.enter_context(closing(HTTPConnection(urlsplit(t.site.url).netloc))), None
    for length in [size] * (count - 1) + [1]:
        query = f"?after={answer.json()['id']}" if answer else ""
        line.request("POST", f"/v1/uploads{query}", bytes(length), headers)
        response = line.getresponse()
        answer = Answer(response.status, response.read().decode())
    return answer


def own_inputs(t, count: int):
    for task in range(1, count + 1):
        t.write(f"in/{task}", "")
    return t.submit(f"--array=1-{count}", "--stage-in=in/{task}")


def deep(t, depth: int):
    t.write(f"in{depth}/{'d/' * (depth - 2)}file", "")
    return t.submit(f"--stage-in=in{depth}")


class Redirects(BaseHTTPRequestHandler):
    """`/N` leads to a file through N redirects."""

    def do_GET(self):
        left = int(self.path[1:])
        self.send_response(302 if left else 200)
        self.send_header("Location", f"/{left - 1}")
        self.send_header("Content-Length", "0")
        self.end_headers()


def redirected(t, count: int):
    server = t.enter_context(HTTPServer(("127.0.0.1", 0), Redirects))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    t.callback(server.shutdown)
    return t.finish(f"--stage-in=http://127.0.0.1:{server.server_port}/{count}", "--env=NO_PROXY=*", "--", "true")


NAMED = "Inputs and outputs that a job names; a path or URL"
refused(NAMED, "1,000 inputs and outputs", lambda t, n: t.submit(*flags(n, "--stage-out")))
refused(NAMED, "at most 4,096 bytes", lambda t, n: t.submit("--stage-in", "file:///".ljust(n - 2, "x") + "/a"))

INPUTS = "The submitter's inputs: files and folders; size; parts of a path"
refused(INPUTS, "100,000 files and folders", lambda t, n: t.submit("--stage-in", many_files(t, n)), at=False)
refused(INPUTS, "can stage in 64 GiB", lambda t, n: t.submit("--stage-in", t.sparse("large", n)), at=False)
refused(INPUTS, "over 64 parts", deep)
refused("Inputs with `{task}` or `{rank}`, over all units", "10,000 inputs of their own", own_inputs, at=False)
refused("`script` and `files` together", "512 KiB together", lambda t, n: t.post(files={"a": "x" * (n - 1)}))
refused("Names that one glob looks at", "over 2,000,000 names", glob, at=False)

OUTPUTS = "A unit's outputs through the log: files and folders; size"
refused(OUTPUTS, "over 100,000 files", lambda t, n: send_back(t, many_files(t, n)), at=False)
refused(OUTPUTS, "and 64 GiB", lambda t, n: send_back(t, t.sparse("large", n)), at=False)
refused("All of a job's outputs: files and folders", "over 1,000,000 files", all_outputs, at=False)
refused("An upload's slices; size", "65,536 slices", lambda t, n: upload(t, n, 1), at=False)
refused("An upload's slices; size", "at most 64 GiB", lambda t, n: upload(t, (n >> 21) + 1, 1 << 21), at=False)
refused("Redirects of an input's URL", "redirects", redirected)


@case("What `--stdout` or `--stderr` copies to the log")
def _(t, n):
    output = t.finish("--stdout=out", "--log-limit=8KiB", "--", "head", "-c", n + 1, "/dev/zero").is_taken()
    assert "past 64 MiB, it is only in the file" in output and (t.folder / "out").stat().st_size == n + 1
