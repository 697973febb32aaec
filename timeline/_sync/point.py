"""A point in time: one value of one timeline."""

from __future__ import annotations

from collections.abc import Generator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from .._driver.errors import UsageTypeError, wrong_type
from . import order
from .blocking import SLICE_NS, block, time_limit
from .watcher import asyncio_future

if TYPE_CHECKING:
    from .semaphore import TimelineSemaphore


class _NoTimeline:
    """The empty point's timeline: it is at 0, and so is that point."""

    _seen = 0
    _private = True

    def _glance(self, wanted: int) -> int:
        return 0


NO_TIMELINE: Any = _NoTimeline()


class TimelinePoint:
    """Reached once the semaphore's counter is at least `value`. `TimelinePoint()` always is.

    An immutable, hashable value that any thread may use.
    """

    __slots__ = ("_semaphore", "_value")
    _semaphore: TimelineSemaphore
    _value: int

    def __init__(self, semaphore: TimelineSemaphore | None = None, value: int = 0) -> None:
        if semaphore is None and value == 0:
            self._semaphore, self._value = NO_TIMELINE, 0
        elif semaphore is not None and hasattr(semaphore, "_checked_value"):
            self._semaphore, self._value = semaphore, semaphore._checked_value(value)
        else:
            raise wrong_type("semaphore", "a TimelineSemaphore", semaphore)

    @property
    def semaphore(self) -> TimelineSemaphore | None:
        return None if self._semaphore is NO_TIMELINE else self._semaphore

    @property
    def value(self) -> int:
        return self._value

    @property
    def reached(self) -> bool:
        """Never blocks, and never asks the driver again once it is true."""
        return self._value <= self._semaphore._seen or self._value <= self._semaphore._read()

    def wait(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Block until the point is reached, or return False on timeout. Ctrl-C gets through."""
        limit = None if timeout is timeout_ns is None else time_limit(timeout, timeout_ns)
        semaphore, value = self._semaphore, self._value
        if semaphore is NO_TIMELINE:
            return True
        observer = semaphore._context.observer
        if limit is None and observer is None:  # most waits end in their first slice
            seen = semaphore._seen
            return (
                value <= seen
                or value <= semaphore._read(value, SLICE_NS)
                or block(self, None, None)
            )
        return block(self, limit, observer)

    def future(self) -> Future[TimelinePoint]:
        """A future whose result is this point. Its callbacks may run on a background thread."""
        if self._semaphore is NO_TIMELINE:
            future: Future[TimelinePoint] = Future()
            future.set_result(self)
            return future
        return self._semaphore._watched().future(self)

    def __await__(self) -> Generator[Any, None, TimelinePoint]:
        if not self.reached:
            yield from asyncio_future(self.future())
        return self

    def explain(self) -> str:
        """Say what the point is still waiting for, down to the signal that is missing."""
        if self.reached:
            return f"{self} is reached"
        return order.explain(self._semaphore, self._value)

    def _sleep(self, nanoseconds: int) -> bool:
        semaphore, value = self._semaphore, self._value
        return value <= semaphore._seen or value <= semaphore._read(value, nanoseconds)

    def _hopeless(self) -> bool:
        stuck = not self.reached and order.hopeless(self._semaphore, self._value)
        return stuck and not self._semaphore._destroyed  # then the next read raises just that

    def _released_by(self) -> TimelinePoint:
        return self

    def __bool__(self) -> bool:
        raise UsageTypeError("a point has no truth value: use `point.reached` or `is not None`")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TimelinePoint):
            return NotImplemented
        return self._semaphore is other._semaphore and self._value == other._value

    def __hash__(self) -> int:
        return hash((id(self._semaphore), self._value))

    def __str__(self) -> str:
        if self._semaphore is NO_TIMELINE:
            return "the empty point"
        return f"{self._semaphore._label} {self._value}"

    def __repr__(self) -> str:
        return "TimelinePoint()" if self._semaphore is NO_TIMELINE else f"<TimelinePoint {self}>"
