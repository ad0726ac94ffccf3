"""Submits jobs to a server, asks how they stand, and waits for them."""

import math
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypedDict, cast
from urllib.parse import quote, urlencode

from . import _login
from ._errors import patiently
from ._link import CONNECT_S, Link
from ._stream import Stream

LONG_POLL_S = 30


class Status(TypedDict):
    """What `xjob status --json` prints."""

    id: str
    state: Literal["submitted", "running", "suspended", "done", "failed", "cancelled"]
    reason: str | None
    detail: str | None
    exit_code: int | None
    signal: int | None
    tasks: dict[str, Any] | None


def _path(job: str, rest: str = "", **query: object) -> str:
    return f"/v1/jobs/{quote(job, safe='')}{rest}{_query(query)}"


def _reservation(name: str, rest: str = "", **query: object) -> str:
    return f"/v1/reservations/{quote(name, safe='')}{rest}{_query(query)}"


def _query(fields: dict[str, object]) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    words = {name: str(value).lower() if isinstance(value, bool) else value for name, value in given.items()}
    return f"?{urlencode(words)}" if words else ""


class Server:
    """An `xjob server`, and a user of it. Threads and forked processes can share one.

    With no `url`, it reads `XJOB_URL`, `XJOB_TOKEN` and `XJOB_CERTIFICATE`. What is still missing comes from
    `xjob login`. `certificate` names a PEM file with a certificate and its key. It connects at the first request.

    A job is named by its id, the start of one, its name, or `last`. A reservation is named in the first three
    ways, or by a job that is in it.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, certificate: str | os.PathLike[str] | None = None
    ) -> None:
        self._link = Link(_login.find(url, token, certificate))

    def __repr__(self) -> str:
        return f"Server({self._link.address!r})"

    def call(self, method: str, path: str, body: object = None) -> Any:
        """For any route that takes and gives JSON, such as `GET /v1/nodes`. No content reads as None."""
        return self._link.call(method, path, body)

    def download(self, path: str) -> bytes:
        """For a route that gives something else, such as `/v1/jobs/last/trace?format=pftrace`."""
        return self._link.download(path)

    def submit(
        self, command: Sequence[str | os.PathLike[str]], *, idempotency_key: str | None = None, **fields: object
    ) -> str:
        """Returns the job's id once the log has it. It tries for 30 s, and makes one job at most.

        The fields are those of `POST /v1/jobs`, such as `name`, `cpus`, `env`, `array` and `rules`.
        """
        if isinstance(command, str):
            raise TypeError("a command is a list of a program and its arguments, such as ['sh', '-c', text]")
        return str(self._post_once("/v1/jobs", {"command": list(command), **fields}, idempotency_key)["id"])

    def submit_file(self, text: str, *, idempotency_key: str | None = None, **fields: object) -> dict[str, Any]:
        """Submits the jobs of a job file's text, each once at most. The answer has their `ids`, and `warnings`.

        The fields are those of `POST /v1/job-files`, such as `name` and `dry_run`.
        """
        return dict(self._post_once("/v1/job-files", {"text": text, **fields}, idempotency_key))

    def _post_once(self, path: str, body: object, key: str | None) -> Any:
        key = secrets.token_hex(16) if key is None else key
        # Headers are written as Latin-1, and the other clients send UTF-8.
        headers = {"Idempotency-Key": key.encode().decode("latin-1")}
        return patiently(lambda: self._link.call("POST", path, body, headers))

    def status(self, job: str) -> Status:
        return cast(Status, self.call("GET", _path(job, "/status")))

    def job(self, job: str) -> dict[str, Any]:
        """How it stands, and what it has used."""
        return dict(self.call("GET", _path(job)))

    def jobs(self, **filters: object) -> Iterator[dict[str, Any]]:
        """The newest first. Filters are `q`, `state`, `owner`, `tag` and `open`; `limit` is the size of a page."""
        while True:
            page = self.call("GET", f"/v1/jobs{_query(filters)}")
            yield from page["jobs"]
            if page["next"] is None:
                return
            filters["cursor"] = page["next"]

    def wait(self, job: str, timeout: float | None = None) -> Status:
        """Returns once the job has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)

        def poll() -> Status:
            seconds = max(0, min(LONG_POLL_S, deadline - time.monotonic()))
            path = _path(status["id"], "/wait", timeout_s=f"{seconds:.3f}")
            return cast(Status, self._link.call("GET", path, timeout=seconds + 2 * CONNECT_S))

        status = patiently(lambda: self.status(job), deadline)
        while status["state"] not in ("done", "failed", "cancelled"):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {status['id']} is still {status['state']} after {timeout} s")
            status = patiently(poll, deadline)
        return status

    def cancel(self, job: str) -> None:
        """Returns once it has ended."""
        self.call("POST", _path(job, "/cancel"))

    def hold(self, job: str) -> None:
        """No more of it starts, until it is released."""
        self.call("POST", _path(job, "/hold"))

    def release(self, job: str) -> None:
        self.call("POST", _path(job, "/release"))

    def reserve(self, **fields: object) -> dict[str, Any]:
        """It is granted or refused at once. Fields are such as `name`, `nodes`, `cpus`, `start` and `duration_s`."""
        return dict(self.call("POST", "/v1/reservations", fields))

    def reservations(self) -> list[dict[str, Any]]:
        """By their starts, with those that the caller's running jobs have for themselves."""
        return list(self.call("GET", "/v1/reservations")["reservations"])

    def grow_reservation(self, reservation: str, **by: object) -> dict[str, Any]:
        """By `nodes`, `node_names`, `cpus` or `duration_s`. Returns it, with the nodes that were `added`."""
        return dict(self.call("POST", _reservation(reservation, "/grow"), by))

    def shrink_reservation(self, reservation: str, **by: object) -> dict[str, Any]:
        """By the same, and returns it with those `removed`. With `evict`, its units on those are ended."""
        return dict(self.call("POST", _reservation(reservation, "/shrink"), by))

    def release_reservation(self, reservation: str, *, evict: bool = False) -> None:
        """With `evict`, the units that run in it are ended."""
        self.call("DELETE", _reservation(reservation, evict=evict))

    def params(self, job: str) -> dict[str, str]:
        return dict(self.call("GET", _path(job, "/params"))["params"])

    def set_param(self, job: str, name: str, value: str | float | None) -> None:
        """Gives the job's applications a named value. None takes it away."""
        path = _path(job, f"/params/{quote(name, safe='')}")
        if value is None:
            self.call("DELETE", path)
        else:
            self.call("PUT", path, {"value": value})

    def samples(self, job: str) -> bytes:
        """An Arrow IPC file, for `pyarrow.ipc.open_file` or `polars.read_ipc`."""
        return self.download(_path(job, "/trace"))

    def events(self, job: str, after: str | None = None) -> Stream:
        """As `xjob events --json` prints them, from the first or after a `Stream.position`."""
        return self._stream(job, "/events", after)

    def firings(self, job: str, after: str | None = None) -> Stream:
        """As `xjob watch --json` prints them."""
        return self._stream(job, "/firings", after)

    def logs(self, job: str, after: str | None = None) -> Stream:
        """Pieces of its output, each with `unit`, `stream`, `text` and `dropped_bytes`."""
        return self._stream(job, "/logs", after)

    def _stream(self, job: str, what: str, after: str | None) -> Stream:
        # By id, since a name may come to mean another job before the stream is resumed.
        return Stream(self._link, _path(patiently(lambda: self.status(job))["id"], what), after)
