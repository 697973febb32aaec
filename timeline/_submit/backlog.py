"""Holds back a caller who is ahead of the GPU, so that memory stays bounded.

A caller is not held back behind a gate, since that caller may have to open the gate. The exception
is a driver that blocks inside the submit at some number of unfinished batches, deaf to Ctrl-C.
There it is better to wait in the library, or to raise if nobody else could open the gate.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .._basics.errors import DeadlockError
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

    def __init__(self, timeline: QueueTimeline) -> None:
        gpu = timeline.logical.gpu
        self.limits = limits = limits_of(gpu.properties.vendorID, gpu.driver)
        self._timeline = timeline
        self._ends = deque([0] * limits.intervals, limits.intervals)  # of the latest intervals

    def end_interval(self) -> None:
        timeline, logical = self._timeline, self._timeline.logical
        oldest = self._ends[-self.limits.intervals]
        if oldest <= logical.order.last_backed(timeline) or not self.limits.driver_takes:
            if oldest > timeline.poll():
                logical.wait_unless_gated(timeline, oldest)
        elif logical.order.hopeless(timeline, oldest, not alone()):
            raise DeadlockError(
                f"this driver takes only {self.limits.driver_takes} submits behind a gate, and no "
                f"other thread is there to open it: {logical.explainer.explain(timeline, oldest)}"
            )
        else:
            logical.wait(timeline, oldest)
        self._ends.append(timeline.last)
