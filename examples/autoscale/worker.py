"""Answers HTTP requests, one every 20 ms, and pushes how many it has in hand.

python worker.py [--network]
"""

import os
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import xjob

WORK_S = 0.02
PUSH_S = 0.25

load = xjob.gauge("load", description="Requests in hand, on average", scope="unit")
requests = xjob.counter("requests", description="Requests answered")
turn = threading.Lock()
# How long each request since the last push was in hand.
spans: list[float] = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        began = time.monotonic()
        with turn:
            time.sleep(WORK_S)
        spans.append(time.monotonic() - began)
        requests.add(1)
        body = f"served on {os.environ['XJOB_NODE']}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self) -> None:
        # HTTPServer's would look the host's name up.
        self.socket.bind(self.server_address)


def main() -> None:
    host = socket.gethostbyname(socket.gethostname()) if "--network" in sys.argv else "127.0.0.1"
    server = Server((host, 0), Handler)
    xjob.text("address", scope="unit").set(f"{host}:{server.socket.getsockname()[1]}")
    # Until the proxy's first health check, having no load says nothing.
    server.handle_request()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        began = time.monotonic()
        time.sleep(PUSH_S)
        load.set(sum(spans.pop() for _ in range(len(spans))) / (time.monotonic() - began))


if __name__ == "__main__":
    main()
