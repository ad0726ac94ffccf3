"""Reads server-sent events, and resumes from the last one when the connection breaks."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from ._errors import Refused, patiently
from ._link import Link

if TYPE_CHECKING:
    from typing import Self


class Stream(Iterator[dict[str, Any]]):
    """Each step waits for the next item, until the job has ended. `close()`, or leaving `with`, ends it sooner."""

    position: str | None
    """That of the last item. Give it as `after` to go on from there in a later subscription."""

    def __init__(self, link: Link, path: str, after: str | None) -> None:
        self.position = after
        self._link, self._path, self._has_ended = link, path, False
        self._lines: Generator[bytes, None, None] | None = None

    def __next__(self) -> dict[str, Any]:
        # A sign of life is an answer too, so each outage of a quiet stream has the whole patience.
        while not self._has_ended:
            if (item := patiently(self._read)) is not None:
                return item
        raise StopIteration

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._has_ended = True
        self._hang_up()

    def _hang_up(self) -> None:
        if self._lines is not None:
            self._lines.close()
        self._lines = None

    def _fields(self) -> dict[bytes, bytes]:
        """Those of the next event. The comment that opens an answer proves nothing, and is passed over."""
        is_new = self._lines is None
        if self._lines is None:
            resume = {} if self.position is None else {"Last-Event-ID": self.position}
            self._lines = self._link.lines(self._path, resume)
        fields = {}
        while line := next(self._lines).rstrip(b"\r\n"):
            name, _, value = line.partition(b": ")
            fields[name] = value
        return self._fields() if is_new and b"data" not in fields else fields

    def _read(self) -> dict[str, Any] | None:
        try:
            fields = self._fields()
            if b"data" not in fields:
                return None
            item: dict[str, Any] = self._link.parse(fields[b"data"])
            if fields.get(b"event") == b"error":
                raise Refused(item["error"], item["status"])
        except BaseException:
            self._hang_up()
            raise
        if fields.get(b"event") == b"end":
            self.close()
            return None
        self.position = fields[b"id"].decode()
        return item
