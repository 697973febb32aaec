"""Callbacks that wait for points. They run on the threads that call in, never on one of ours."""

from __future__ import annotations

import heapq
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .point import TimelinePoint
    from .semaphore import TimelineSemaphore

log = logging.getLogger("timeline")
MAX_GENERATIONS = 1000  # a callback that always defers itself again must not hang a destroy
Callback = Callable[[], object]
Moot = Callable[["TimelineSemaphore"], bool]


@dataclass
class _Job:
    points: list[TimelinePoint]
    callback: Callback | None  # None once it has been taken
    in_use: Callable[[], object] = bool


class Deferred:
    """Thread-safe. Adding takes no lock, so a finaliser may do it at any moment."""

    def __init__(self) -> None:
        self.pending = False  # the flag that hot paths read
        self.runners: set[int] = set()  # threads that are running callbacks, or must not
        self._lock = threading.Lock()
        self._new: deque[_Job] = deque()
        self._heaps: dict[TimelineSemaphore, list[tuple[int, int, _Job]]] = {}
        self._ready: deque[_Job] = deque()
        self._tickets = itertools.count()

    def add(self, points: list[TimelinePoint], callback: Callback) -> None:
        self._new.append(_Job(points, callback))
        self.pending = True

    def release(self, points: list[TimelinePoint], free: Callback) -> None:
        """Like `add`, but at once if possible. Not for users' callbacks, as locks may be held."""
        if all(point._value <= point._semaphore._glance(point._value) for point in points):
            free()
        else:
            self.add(points, free)

    def unless(self, in_use: Callable[[], object], free: Callback) -> None:
        """Call `free` now, or on the first later run at which it is no longer `in_use`."""
        if in_use():
            self._new.append(_Job([], free, in_use))
            self.pending = True
        else:
            free()

    @contextmanager
    def held_back(self) -> Iterator[bool]:
        """Keep this thread from running callbacks. Yields False if it was kept from it already."""
        me = threading.get_ident()
        outermost = me not in self.runners
        try:
            self.runners.add(me)
            yield outermost
        finally:
            if outermost:
                self.runners.discard(me)

    def run(self, moot: Moot = lambda _: False) -> bool:
        """Run what is due, and say whether anything was. All points of `moot` timelines are."""
        with self.held_back() as outermost:
            if not outermost:  # a callback that submits must not recurse into the next one
                return False
            with self._lock:
                self._collect(moot)
            ran = bool(self._ready)
            self._run_ready()
            with self._lock:
                self.pending = bool(self._heaps or self._ready)
                if self._new:  # looked at last, since `add` takes no lock
                    self.pending = True
            return ran

    def run_to_end(self, moot: Moot) -> None:
        """Run until nothing is due, callbacks' own callbacks and other threads' runs included."""
        for _ in range(MAX_GENERATIONS):
            while self.runners:
                time.sleep(0.001)
            if not (self.run(moot) or self.runners):
                return

    def _run_ready(self) -> None:
        while True:
            # No call between here and the callback, so neither a thread nor Ctrl-C comes between.
            try:
                job = self._ready[0]
            except IndexError:
                return
            del self._ready[0]
            callback, job.callback = job.callback, None
            try:
                if callback is not None:
                    callback()
            except Exception:
                # The caller's submit has nothing to do with it, and must not be lost.
                log.exception("the deferred callback %r failed", callback)

    def _collect(self, moot: Moot) -> None:
        # Each job is filed before it is removed: Ctrl-C can then double it, but not lose it.
        for _ in range(len(self._new)):
            job = self._new[0]
            if job.in_use():
                self._new.append(job)
            else:
                self._file(job, moot)
            self._new.popleft()
        for timeline, heap in list(self._heaps.items()):
            counter = timeline._glance()
            while heap and (heap[0][0] <= counter or moot(timeline)):
                self._file(heap[0][2], moot)
                heapq.heappop(heap)
            if not heap:
                del self._heaps[timeline]

    def _file(self, job: _Job, moot: Moot) -> None:
        """Put a job behind one of its points that is not reached, or else among the ready."""
        while job.points:
            timeline, value = job.points[-1]._semaphore, job.points[-1]._value
            if value > timeline._glance(value) and not moot(timeline):
                entry = (value, next(self._tickets), job)
                heapq.heappush(self._heaps.setdefault(timeline, []), entry)
                return
            job.points.pop()
        self._ready.append(job)
