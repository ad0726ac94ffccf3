"""Servers on loopback that keep what they are sent: `Receiver` for HTTP, and `Mailbox` for SMTP."""

import email
import email.policy
import json
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from conftest import wait_for
from deployment import free_port


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: bytes
    time: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """`answer` gives a request's status, or that with headers and a body, or None to hang up."""

    def __init__(self, tls: ssl.SSLContext | None = None):
        self.requests: list[Request] = []
        self.answer: Callable = lambda request: 204
        self.closing = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(
                    self.path, headers, self.rfile.read(int(headers.get("content-length", 0))), time.time()
                )
                # Before the test can see the request, and change how the next is answered.
                answer = receiver.answer
                receiver.requests.append(request)
                if (reply := answer(request)) is not None:
                    status, headers, body = reply if isinstance(reply, tuple) else (reply, {}, b"")
                    self.send_response(status)
                    for name, value in {"Content-Length": len(body), **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_CONNECT = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def at(self, path: str) -> list[Request]:
        return [request for request in self.requests if request.path == path]

    def wait(self, path: str, count: int) -> list[Request]:
        """All that have come there, once they are at least this many."""
        return wait_for(lambda: len(self.at(path)) >= count and self.at(path))


class Mailbox:
    """It puts off the first `refusals` messages. The options are aiosmtpd's."""

    def __init__(self, **options):
        self.envelopes = []
        self.refusals = 0
        self.port = free_port()
        self.controller = Controller(self, "127.0.0.1", self.port, server_hostname="localhost", **options)

    def __enter__(self):
        self.controller.start()
        return self

    def __exit__(self, *_):
        self.controller.stop()

    async def handle_DATA(self, _server, _session, envelope):
        if self.refusals:
            self.refusals -= 1
            return "451 Try later"
        envelope.message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.envelopes.append(envelope)
        return "250 OK"

    def wait(self, count: int) -> list:
        return wait_for(lambda: len(self.envelopes) >= count and self.envelopes)
