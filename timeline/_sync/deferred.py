"""Calls that wait for points. They run on the program's threads, never on the library's."""

from __future__ import annotations

import heapq
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from threading import RLock, get_ident
from typing import Protocol

from .._basics.health import Health, kept_open
from .._basics.interrupts import interruptibly, locked, uninterrupted

log = logging.getLogger("timeline")
Callback = Callable[[], object]


class Progress(Protocol):
    """A number that only rises: a counter, or 0 and then 1 for something that happens once."""

    @property
    def stopped(self) -> bool:
        """Whether the value will never rise again."""

    def poll(self, wanted: int) -> int:
        """Never blocks or raises. It may answer from memory if that is at least `wanted`."""


Condition = tuple[Progress, int]
GivenUp = Callable[[Progress], bool]


def _met(progress: Progress, value: int, given_up: GivenUp | None) -> bool:
    return value <= progress.poll(value) or (given_up is not None and given_up(progress))


@dataclass(slots=True)
class _Job:
    conditions: list[Condition]
    callback: Callback
    size: int = 0  # the bytes that it frees

    def obstacle(self, given_up: GivenUp | None) -> Condition | None:
        while self.conditions:
            if not _met(*self.conditions[-1], given_up):
                return self.conditions[-1]
            self.conditions.pop()
        return None


class Deferred:
    """The library's own frees. Thread-safe; `add` takes no lock, so a finaliser may call it."""

    def __init__(self, lock: RLock, health: Health) -> None:
        self.pending = False  # the flag that hot paths read
        self._lock = lock
        self.health = health
        self._new: deque[_Job] = deque()
        self._heaps: dict[Progress, list[tuple[int, int, _Job]]] = {}
        self._ready: deque[_Job] = deque()
        self._tickets = itertools.count()

    def add(self, conditions: Iterable[Condition], callback: Callback, size: int = 0) -> None:
        """Call back once the `conditions` are met. `size` is how many bytes that frees."""
        self.pending = True
        self._new.append(_Job(list(conditions), callback, size))
        self.pending = True  # again: another thread may have found nothing in between

    def add_or_run(
        self, conditions: Sequence[Condition], callback: Callback, size: int = 0
    ) -> None:
        for progress, value in conditions:
            if progress.poll(value) < value:
                return self.add(conditions, callback, size)
        callback()

    @locked
    def sizes(self, counts: Callable[[Progress, int], bool]) -> list[tuple[int, list[Condition]]]:
        """The size and the conditions of each free whose conditions all count, oldest first."""
        entries = [entry for heap in self._heaps.values() for entry in heap]
        jobs = [job for _, _, job in sorted(entries, key=lambda entry: entry[1])]
        return [
            (job.size, job.conditions.copy())
            for job in (*self._ready.copy(), *jobs, *self._new.copy())
            if job.size and all(counts(*each) for each in job.conditions)
        ]

    def run(self, given_up: GivenUp | None = None) -> bool:
        """Run what is due, and say whether anything was. Call it with no lock held."""
        if given_up is None and not self._anything_due():
            return False
        return self._run(given_up)

    @locked
    def _anything_due(self) -> bool:
        """Changes nothing, so Ctrl-C need not be held back for it."""
        if self._new or self._ready:
            return True
        for progress, heap in self._heaps.items():
            value, _, _ = heap[0]
            if value <= progress.poll(value):
                return True
        return False

    @uninterrupted
    @kept_open
    def _run(self, given_up: GivenUp | None) -> bool:
        if given_up is None and not self.health.alive:  # what is left is the closing thread's
            return False
        self._collect(given_up)
        ran = False
        try:
            while True:
                try:
                    job = self._ready.popleft()  # atomic, so each job runs exactly once
                except IndexError:
                    return ran
                ran = True
                self._call(job.callback)
        finally:
            self._update_pending()

    def _call(self, callback: Callback) -> None:
        callback()

    @locked
    def _update_pending(self) -> None:
        self.pending = bool(self._heaps or self._ready)
        if self._new:  # looked at last, since it is filled with no lock
            self.pending = True

    @locked
    def _collect(self, given_up: GivenUp | None) -> None:
        for progress, heap in list(self._heaps.items()):
            while heap:
                value, _, job = heap[0]
                if not _met(progress, value, given_up):
                    break
                heapq.heappop(heap)
                self._file(job, given_up)
            if not heap:
                del self._heaps[progress]
        while self._new:
            self._file(self._new.popleft(), given_up)

    def _file(self, job: _Job, given_up: GivenUp | None) -> None:
        """Put a job behind one of its conditions that is not met, or else among the ready."""
        if obstacle := job.obstacle(given_up):
            progress, value = obstacle
            heapq.heappush(self._heaps.setdefault(progress, []), (value, next(self._tickets), job))
        else:
            self._ready.append(job)


class Callbacks(Deferred):
    """The program's callbacks, which may do anything: raise, take long, or call back in."""

    def __init__(self, lock: RLock, health: Health, before_each: Callback) -> None:
        super().__init__(lock, health)
        self._before_each = before_each
        self._runners: set[int] = set()

    def running_on(self, thread: int) -> bool:
        return thread in self._runners

    def run(self, given_up: GivenUp | None = None) -> bool:
        # A callback that submits must not recurse into the next callback.
        return not self.running_on(get_ident()) and super().run(given_up)

    def _call(self, callback: Callback) -> None:
        try:
            self._before_each()
        except BaseException:  # Ctrl-C in a long copy must not lose the callback
            self._ready.appendleft(_Job([], callback))
            raise
        me = get_ident()
        try:
            self._runners.add(me)
            interruptibly(callback)
        except Exception:
            # The caller's submit has nothing to do with the failure, and must not be lost.
            log.exception("the deferred callback %r failed", callback)
        finally:
            self._runners.discard(me)
