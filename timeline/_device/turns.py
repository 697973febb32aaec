"""Threads that do nothing but submit take turns of many submits, not of one.

Left alone they form a convoy: each submit passes the queue's lock and the GIL on to a sleeping
thread, which costs several times as much as the submit. So a thread that keeps finding the lock
taken naps, for as long as the queue does at least as well without it.
"""

from __future__ import annotations

import threading
from time import perf_counter, sleep

from .._sync.semaphore import QueueTimeline

STREAK = 4  # this many collisions of one thread make a convoy,
CLOSE = 32  # if fewer submits than this lie between each two,
SLOWEST_PACE = 200e-6  # and the queue's submits are at most these seconds apart on average
NAPS = (0.0002, 0.0004, 0.0008, 0.0016, 0.0032)  # together about as long as a turn at the GIL
PAUSE = 32  # collisions to let pass after a nap that was a mistake from the start
DEEP_BACKLOG = 128  # with this many submits unfinished, a pause leaves the GPU busy


class Convoy(threading.local):
    """What one thread has seen of a convoy."""

    pace = 0.0  # its seconds for a submit, or 0 if there is none
    _collisions = 0  # in a row; negative during a pause
    _began = 0.0
    _first = _last = 0  # the queue's value at the first and the last of them

    def note_collision(self, value: int, now: float) -> None:
        if self._collisions <= 0 or value - self._last >= CLOSE:
            self._collisions = min(self._collisions, 0)
            self._began, self._first = now, value
        self._collisions += 1
        self._last = value
        if self._collisions > STREAK:
            pace = (now - self._began) / max(1, value - self._first)
            self.pace, self._collisions = pace if pace < SLOWEST_PACE else 0.0, 0

    def dismiss(self) -> None:
        self.pace, self._collisions = 0.0, -PAUSE


class Turns:
    """Thread-safe. It holds nothing while it naps, so an interrupt leaves nothing behind."""

    def __init__(self, lock: threading.RLock, timeline: QueueTimeline) -> None:
        self._lock = lock
        self._timeline = timeline
        self._convoy = Convoy()

    def collided(self) -> None:
        """Call it with the lock, if another thread has submitted during the wait for that."""
        convoy = self._convoy
        if not convoy.pace:
            convoy.note_collision(self._timeline._last, perf_counter())
        if convoy.pace:
            self._lock.release()
            if not self._stand_back(convoy.pace):
                convoy.dismiss()
            self._lock.acquire()

    def _stand_back(self, pace: float) -> bool:
        """Nap while the others keep up that pace. False if they never did."""
        timeline = self._timeline
        for nap in NAPS:
            start, before = perf_counter(), timeline._last
            sleep(nap)
            kept_up = (timeline._last - before) * pace >= perf_counter() - start
            if not kept_up and timeline._last - timeline._glance() < DEEP_BACKLOG:
                return nap > NAPS[0]
        return True
