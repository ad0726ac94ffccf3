"""Puts an application's own numbers on the timeline of the xjob job that it runs in.

    loss = xjob.gauge("loss")
    with xjob.region("epoch"):
        loss.set(0.25)

A push never blocks. Threads and forked or spawned workers can all push. Outside a job, nothing happens.

`xjob.param` and `xjob.changes` give what `xjob param set` has set.

`xjob.client` submits and follows jobs. It is not imported with this package.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._native import (
    Changes,
    Counter,
    Flag,
    Gauge,
    Histogram,
    Integer,
    Span,
    Text,
    Timestamp,
    changes,
    counter,
    dropped,
    flag,
    gauge,
    histogram,
    in_job,
    integer,
    param,
    text,
    timestamp,
)

__all__ = [
    "Changes",
    "Counter",
    "Flag",
    "Gauge",
    "Histogram",
    "Integer",
    "Text",
    "Timestamp",
    "changes",
    "counter",
    "dropped",
    "flag",
    "gauge",
    "histogram",
    "in_job",
    "integer",
    "param",
    "region",
    "text",
    "timestamp",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class region(Span):
    """A named span of this thread's time: a context manager, and a decorator for plain functions.

    One can be entered many times, also by several threads at once. Ending it ends any still open inside it.
    """

    __slots__ = ()

    def __call__(self, function: _Function) -> _Function:
        if (
            inspect.iscoroutinefunction(function)
            or inspect.isgeneratorfunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise TypeError(
                "a region cannot decorate a coroutine or generator function, whose call returns before its work "
                "is done; use `with xjob.region(...)` inside it"
            )

        @functools.wraps(function)
        def in_region(*args: Any, **keywords: Any) -> Any:
            with self:
                return function(*args, **keywords)

        return cast(_Function, in_region)
