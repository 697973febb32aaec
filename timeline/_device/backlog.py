"""Holds back a caller who submits faster than the GPU works, so that memory stays bounded."""

from __future__ import annotations

from collections import deque

from .._driver.errors import DeadlockError
from .._sync import order
from .._sync.blocking import alone
from .._sync.semaphore import QueueTimeline

# The backlog is looked at once per stretch of this many semaphore operations, and is held to a
# number of stretches. NVIDIA's driver blocks, deaf to Ctrl-C, at about 6,500 on one queue.
STRETCH = 256
MAX_STRETCHES = 16
_NVIDIA = 0x10DE


class Backlog:
    """That of one queue. Thread-safe."""

    def __init__(self, timeline: QueueTimeline, vendor: int) -> None:
        self._timeline = timeline
        self._stretches: deque[int] = deque()  # the value that each unfinished one ends on
        self._driver_blocks = vendor == _NVIDIA

    def limit(self) -> None:
        """Call it at the end of a stretch, with no lock held."""
        timeline, stretches = self._timeline, self._stretches
        context, counter = timeline._context, timeline._read()
        with context.lock:
            order.prune(context)
            while stretches and stretches[0] <= counter:
                stretches.popleft()
            oldest = stretches[-MAX_STRETCHES] if len(stretches) >= MAX_STRETCHES else 0
        if oldest:
            self._wait_for(oldest)
        with context.lock:
            if timeline._last >= timeline._tend_at and not context.broken:
                stretches.append(timeline._last)
                timeline._tend_at = timeline._last + STRETCH

    def _wait_for(self, value: int) -> None:
        point = self._timeline._point(value)
        # Behind a gate this thread may be the opener, so wait only if the driver would anyway.
        if missing := order.root(self._timeline, value):
            if not self._driver_blocks:
                return
            if missing[0]._sole_signaller and alone():
                raise DeadlockError(
                    "this driver takes only a few thousand submits behind a gate, and no other "
                    f"thread is there to open it: {point.explain()}"
                )
        point.wait()
