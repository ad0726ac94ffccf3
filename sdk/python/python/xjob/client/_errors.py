"""What can go wrong, and what is worth another try."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

RETRY_S = 0.5
PATIENCE_S = 30

_Result = TypeVar("_Result")


class Error(Exception):
    """Raised as it is when the address, the token or the certificate cannot be used."""


class Unreachable(Error):
    """No whole answer came. What was asked may have been done."""


class Refused(Error):
    """The server said no. `status` is HTTP's, and the text is the cause."""

    def __init__(self, cause: str, status: int) -> None:
        super().__init__(cause, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


def patiently(work: Callable[[], _Result], deadline: float = math.inf) -> _Result:
    """Repeats what can be repeated while the server is away or busy."""
    while True:
        try:
            return work()
        except (Unreachable, Refused) as error:
            now = time.monotonic()
            deadline = min(deadline, now + PATIENCE_S)
            if now >= deadline or (isinstance(error, Refused) and error.status not in (429, 502, 503, 504)):
                raise
        time.sleep(min(RETRY_S, deadline - now))
