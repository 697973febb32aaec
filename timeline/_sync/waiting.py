"""Waiting for several points and fences at once."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from threading import Lock
from time import perf_counter_ns
from typing import TypeVar

from .._basics.errors import UsageValueError, wrong_type
from .._basics.interrupts import uninterrupted
from .._lifetime import inner_of
from .blocking import POLL_NS, Observer, Polled, Waitable, block, time_left, time_limit
from .counter import Moment
from .fence import Fence, FenceState, FenceWait
from .logical import MomentWait
from .semaphore import HasPoint, Point, TimelinePoint, moment_of
from .timelines import Timeline
from .watcher import Key, Watcher

Item = TypeVar("Item", bound=Point | Fence)
_REACHED = Polled(lambda: True, "the empty point is reached")


def wait_all(
    items: Iterable[Point | Fence], timeout: float | None = None, *, timeout_ns: int | None = None
) -> bool:
    """Block until all the points, downloads and fences are done; False after `timeout` seconds.

    With no timeout, raises `DeadlockError` if nothing could signal one of them.
    """
    limit, start = time_limit(timeout, timeout_ns), perf_counter_ns()
    waits = [_wait_for(item) for item in _listed(items)]
    return all(block(wait, time_left(limit, start), observer) for wait, observer in waits)


def wait_any(
    items: Iterable[Item], timeout: float | None = None, *, timeout_ns: int | None = None
) -> Item | None:
    """Block until one of the points, downloads and fences is done, and return it.

    Returns None after `timeout` seconds. Raises `UsageValueError` if there are no items. With no
    timeout, raises `DeadlockError` if nothing could signal any of them.
    """
    limit = time_limit(timeout, timeout_ns)
    items = _listed(items)
    if not items:
        raise UsageValueError("wait_any needs at least one item")
    waits, observers = zip(*map(_wait_for, items), strict=True)
    winner = _Race(waits).run(limit, observers[0])
    return None if winner is None else items[winner]


def _listed(items: Iterable[Item]) -> list[Item]:
    if not isinstance(items, Iterable):
        raise wrong_type("items", "a list of points and fences", items)
    return list(items)


def _wait_for(item: object) -> tuple[Waitable, Observer | None]:
    """A destroyed item raises here, and not only after the wait for the earlier items."""
    if not isinstance(item, (TimelinePoint, HasPoint)):
        fence = inner_of(item, FenceState, "each item", "a TimelinePoint or a Fence")
        fence.check()
        return FenceWait(fence), fence.logical.observer
    moment = moment_of(item, "each item")
    if moment is None:
        return _REACHED, None
    timeline, value = moment
    timeline.check()
    return MomentWait(timeline.logical, timeline, value), timeline.logical.observer


class _Race:
    """Sleeps until a watcher rings, since the driver's own wait-any spins a core on Mesa."""

    def __init__(self, waits: tuple[Waitable, ...]) -> None:
        self._winner: int | None = None
        self._waits = waits
        self._watched: dict[Moment, tuple[Watcher, Key]] = {}
        # A watcher rings by releasing this lock. Ctrl-C can leave the inner lock of an Event or a
        # Future held for good, and Python 3.11's SimpleQueue can miss a short timeout.
        self._bell = Lock()
        self._bell.acquire()

    def run(self, limit: int | None, observer: Observer | None) -> int | None:
        """Returns the index of the wait that is done."""
        try:
            block(self, limit, observer)
            self._unwatch()  # not in a `finally`, where Ctrl-C would cut it short
        except BaseException:
            self._unwatch()
            raise
        return self._winner

    def _unwatch(self) -> None:
        for watcher, key in self._watched.values():
            watcher.forget(key)

    def sleep(self, nanoseconds: int) -> bool:
        if self._poll() or nanoseconds == 0:
            return self._winner is not None
        if not self._watch_all():
            nanoseconds = min(nanoseconds, 5 * POLL_NS)
        self._bell.acquire(timeout=nanoseconds / 1e9)
        return self._poll()

    def _ring(self, _: object) -> None:
        with suppress(RuntimeError):  # the bell has rung already
            self._bell.release()

    @uninterrupted
    def _watch_all(self) -> bool:
        """False if there is a fence with no submit, which can only be polled."""
        moments = [wait.moment() for wait in self._waits]
        for moment in filter(None, moments):
            timeline, value = moment
            if moment not in self._watched and isinstance(timeline, Timeline):
                watcher = timeline.watcher()
                self._watched[moment] = watcher, watcher.watch(value, self._ring)
        return all(moments)

    def _poll(self) -> bool:
        self._winner = next((i for i, wait in enumerate(self._waits) if wait.sleep(0)), None)
        return self._winner is not None

    def hopeless(self) -> bool:
        return all(wait.hopeless() for wait in self._waits)

    def gated(self) -> bool:
        return all(wait.gated() for wait in self._waits)

    def moment(self) -> Moment | None:
        return self._waits[self._winner or 0].moment()

    def explain(self) -> str:
        return "; or ".join(wait.explain() for wait in self._waits)
