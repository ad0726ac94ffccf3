"""Makes requests to one server, over connections that it keeps for a moment. It follows no redirect."""

import base64
import ipaddress
import json
import os
import re
import select
import ssl
import tempfile
import time
import urllib.request
import weakref
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ._errors import Error, Refused, Unreachable
from ._login import Login

CONNECT_S = 3
# Longer than any request that the server holds open, and than the gaps between a stream's signs of life.
ANSWER_S = 90
IDLE_S = 5


class _Idle(NamedTuple):
    connection: HTTPConnection
    since: float
    pid: int

    def is_usable(self) -> bool:
        """One that is readable has been closed by the server. A forked child must not share its parent's."""
        if self.connection.sock is None or self.pid != os.getpid() or time.monotonic() - self.since > IDLE_S:
            return False
        closed = select.poll()
        closed.register(self.connection.sock, select.POLLIN)
        return not closed.poll(0)


def _close_all(idle: deque[_Idle]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().connection.close()


def _wrong(cause: str) -> Error:
    # The URL may hold a password, so the error does not repeat it.
    return Error(f"the server's URL or credentials cannot be used: {cause}")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _tls(fragment: str, pem: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if fragment.startswith("ca="):
        try:
            context.load_verify_locations(cadata=base64.urlsafe_b64decode(fragment[3:] + "=="))
        except (ValueError, ssl.SSLError):
            raise _wrong("what follows #ca= is damaged") from None
    else:
        context.load_default_certs()
    if pem is not None:
        # OpenSSL reads keys only from files. This one has no name.
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(pem.encode())
            try:
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
            except ssl.SSLError:
                raise _wrong("the certificate's file must hold it and its key, in PEM") from None
    return context


class Link:
    def __init__(self, login: Login) -> None:
        address, _, fragment = login.url.strip().partition("#")
        try:
            parts = urlsplit(address)
            port = parts.port
        except ValueError:
            raise _wrong("it is not a URL") from None
        if not parts.hostname or re.search("[@?]|[^!-~]", address):
            raise _wrong("it must be such as https://HOST:PORT")
        if parts.scheme != "https" and not (parts.scheme == "http" and _is_loopback(parts.hostname)):
            raise _wrong("it must start with https://, or on loopback with http://")
        if login.token is not None and re.search("[^!-~]", login.token.strip()):
            raise _wrong("the token has characters that no token has")
        self.address = address.rstrip("/")
        self._tls = _tls(fragment, login.pem) if parts.scheme == "https" else None
        self._host, self._prefix = parts.hostname, parts.path.rstrip("/")
        self._port = port if port is not None else 443 if self._tls else 80
        self._headers = {} if login.token is None else {"Authorization": f"Bearer {login.token.strip()}"}
        self._idle: deque[_Idle] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def _new_connection(self) -> HTTPConnection:
        if self._tls is None:
            return HTTPConnection(self._host, self._port, CONNECT_S)
        proxy = urllib.request.getproxies().get("https")
        if not proxy or _is_loopback(self._host) or urllib.request.proxy_bypass(self._host):
            return HTTPSConnection(self._host, self._port, timeout=CONNECT_S, context=self._tls)
        via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        connection = HTTPSConnection(via.hostname or "", via.port or 80, timeout=CONNECT_S, context=self._tls)
        user = base64.b64encode(unquote(f"{via.username}:{via.password or ''}").encode()).decode()
        connection.set_tunnel(self._host, self._port, {"Proxy-Authorization": f"Basic {user}"} if via.username else {})
        return connection

    def _connection(self) -> HTTPConnection:
        with suppress(IndexError):
            while not (idle := self._idle.pop()).is_usable():
                idle.connection.close()
            return idle.connection
        return self._new_connection()

    def _refusal(self, response: HTTPResponse) -> Refused:
        try:
            cause = str(json.loads(response.read())["error"])
        except (ValueError, KeyError, TypeError):
            cause = f"{self.address} answers {response.status} {response.reason}"
        return Refused(cause, response.status)

    def _failure(self, error: Exception) -> Error:
        if isinstance(error, ssl.SSLError) and re.search("CERTIFICATE|UNKNOWN_CA|DECRYPT_ERROR", str(error)):
            advice = "use the whole URL that its administrator gave, with any #ca="
            return Error(f"cannot make a safe link to {self.address}: {error}; {advice}")
        return self.unreachable(error)

    @contextmanager
    def _answer(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> Iterator[HTTPResponse]:
        """The caller reads it to its end, or raises."""
        if not re.fullmatch("/[!-~]*", path):
            raise ValueError(f"{path!r} is not a path such as /v1/nodes, with its odd characters escaped")
        connection, is_clean = self._connection(), False
        try:
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(timeout)
            # The server answers a body that is too large, and hangs up, before it has all been sent.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.request(method, self._prefix + path, body, {**self._headers, **headers})
            with connection.getresponse() as response:
                if not 200 <= response.status < 300:
                    raise self._refusal(response)
                yield response
            is_clean = True
        except (OSError, HTTPException) as error:
            raise self._failure(error) from None
        finally:
            if is_clean:
                self._idle.append(_Idle(connection, time.monotonic(), os.getpid()))
            else:
                connection.close()

    def unreachable(self, cause: object) -> Unreachable:
        return Unreachable(f"cannot use the server at {self.address}: {cause}")

    def parse(self, text: bytes) -> Any:
        try:
            return json.loads(text)
        except ValueError as error:
            raise self.unreachable(f"its answer is not JSON: {error}") from None

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = ANSWER_S,
    ) -> Any:
        data = None if body is None else json.dumps(body, allow_nan=False, default=os.fspath).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        with self._answer(method, path, headers, data, timeout) as response:
            return self.parse(response.read() or b"null")

    def download(self, path: str) -> bytes:
        with self._answer("GET", path, {}, None, ANSWER_S) as response:
            return response.read()

    def lines(self, path: str, headers: Mapping[str, str]) -> Generator[bytes, None, None]:
        """Of an answer that has an end of its own, so running out of lines is a failure."""
        with self._answer("GET", path, headers, None, ANSWER_S) as response:
            while line := response.readline():
                yield line
            raise self.unreachable("the stream broke off")
