"""Holds back a caller who is ahead of the GPU, so that memory stays bounded.

This is the one place that decides "wait, unless behind a gate". Behind a gate, the caller may be
the one who has to open it, so it goes on and takes more memory. The exception is a driver that
blocks inside the submit at some number of unfinished batches, deaf to Ctrl-C. There it is better to
wait in the library, or to raise if nobody else could open the gate.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .._driver.errors import DeadlockError
from .._driver.interrupts import locked
from .._driver.workers import alone
from .._sync.timelines import QueueTimeline

_NVIDIA = 0x10DE  # a vendor's id
_MOLTENVK = 14  # VK_DRIVER_ID_MOLTENVK


class Limits(NamedTuple):
    """The backlog is looked at once in each stretch of submits, command buffers and semaphore
    operations, and is held to a number of stretches."""

    stretch: int = 256
    stretches: int = 16
    driver_takes: str | None = None  # in words, if it blocks beyond that


def limits_of(vendor: int, driver: int) -> Limits:
    if driver == _MOLTENVK:  # blocks at 64 batches, and a submit has two at most
        return Limits(8, 4, "a few dozen")
    if vendor == _NVIDIA:  # blocks at about 6,500 semaphore operations
        return Limits(driver_takes="a few thousand")
    return Limits()


class Backlog:
    """That of one queue. Thread-safe. Call it with no lock held."""

    def __init__(self, timeline: QueueTimeline, limits: Limits) -> None:
        self.limits = limits
        self._timeline = timeline
        self._context = timeline.context
        self._lock = timeline.context.lock
        self._stretches: deque[int] = deque()  # the value that each unfinished one ends on

    def wait_unless_gated(self, value: int) -> bool:
        """Says whether that submit has finished."""
        if self._context.order.held_back(self._timeline, value) or self._context.holds_a_lock():
            return False
        return self._context.wait(self._timeline, value)

    def end_stretch(self) -> None:
        oldest = self._oldest_beyond_limit()
        if oldest and not self.wait_unless_gated(oldest) and self.limits.driver_takes:
            if self._context.order.hopeless(self._timeline, oldest, not alone()):
                raise DeadlockError(
                    f"this driver takes only {self.limits.driver_takes} submits behind a gate, and "
                    "no other thread is there to open it: "
                    f"{self._context.explainer.explain(self._timeline, oldest)}"
                )
            self._context.wait(self._timeline, oldest)
        self._note_end()

    @locked
    def _oldest_beyond_limit(self) -> int:
        reading, stretches = self._timeline.read(), self._stretches
        self._context.order.prune()
        while stretches and stretches[0] <= reading:
            stretches.popleft()
        most = self.limits.stretches
        return stretches[-most] if len(stretches) >= most else 0

    @locked
    def _note_end(self) -> None:
        if not self._stretches or self._stretches[-1] < self._timeline.last:
            self._stretches.append(self._timeline.last)
