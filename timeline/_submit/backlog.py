"""Holds back a caller who is ahead of the GPU, so that memory stays bounded.

A caller is not held back behind a gate, since that caller may have to open the gate. The exception
is a driver that blocks inside the submit at some number of unfinished batches, deaf to Ctrl-C.
There it is better to wait in the library, or to raise if nobody else could open the gate.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .._basics.errors import DeadlockError
from .._basics.interrupts import locked
from .._basics.workers import alone
from .._sync.timelines import QueueTimeline

_NVIDIA = 0x10DE  # a vendor's id
_MOLTENVK = 14  # VK_DRIVER_ID_MOLTENVK


class Limits(NamedTuple):
    """The backlog is checked once for every `interval` submits, command buffers and semaphore
    operations. At most so many `intervals` may be unfinished."""

    interval: int = 256
    intervals: int = 16
    driver_takes: str | None = None  # in words, if it blocks beyond that


def limits_of(vendor: int, driver: int) -> Limits:
    if driver == _MOLTENVK:  # blocks at 64 batches, and a submit has two at most
        return Limits(8, 4, "a few dozen")
    if vendor == _NVIDIA:  # blocks at about 6,500 semaphore operations
        return Limits(driver_takes="a few thousand")
    return Limits()


class Backlog:
    """The unfinished submits of one queue. Thread-safe. Call it with no lock held."""

    def __init__(self, timeline: QueueTimeline, limits: Limits) -> None:
        self.limits = limits
        self._timeline = timeline
        self._logical = timeline.logical
        self._lock = timeline.logical.lock
        self._intervals: deque[int] = deque()  # the value that each unfinished interval ends on

    def end_interval(self) -> None:
        oldest = self._oldest_beyond_limit()
        if (
            oldest
            and not self._logical.wait_unless_gated(self._timeline, oldest)
            and self.limits.driver_takes
        ):
            if self._logical.order.hopeless(self._timeline, oldest, not alone()):
                raise DeadlockError(
                    f"this driver takes only {self.limits.driver_takes} submits behind a gate, and "
                    "no other thread is there to open it: "
                    f"{self._logical.explainer.explain(self._timeline, oldest)}"
                )
            self._logical.wait(self._timeline, oldest)
        self._note_end()

    @locked
    def _oldest_beyond_limit(self) -> int:
        reading, intervals = self._timeline.read(), self._intervals
        self._logical.order.prune()
        while intervals and intervals[0] <= reading:
            intervals.popleft()
        most = self.limits.intervals
        return intervals[-most] if len(intervals) >= most else 0

    @locked
    def _note_end(self) -> None:
        if not self._intervals or self._intervals[-1] < self._timeline.last:
            self._intervals.append(self._timeline.last)
