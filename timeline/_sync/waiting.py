"""Waiting for several points and fences at once."""

from __future__ import annotations

import queue
from collections.abc import Iterable
from contextlib import suppress
from time import perf_counter_ns
from typing import TypeVar

from .._driver.errors import UsageValueError, wrong_type
from .blocking import Waitable, block, time_left, time_limit
from .context import Observer
from .fence import POLL_NS, Fence, FenceWait
from .point import NO_TIMELINE, TimelinePoint
from .watcher import Key, Watcher

_Item = TypeVar("_Item", bound=TimelinePoint | Fence)


def wait_all(
    items: Iterable[TimelinePoint | Fence],
    timeout: float | None = None,
    *,
    timeout_ns: int | None = None,
) -> bool:
    """Block until all the points and fences are done, or return False on timeout."""
    limit, start = time_limit(timeout, timeout_ns), perf_counter_ns()
    items = _checked(items)
    waits = [_wait_for(item) for item in items]
    for wait in waits:
        wait._sleep(0)  # a destroyed item raises now, and not after those before it
    return all(
        block(wait, time_left(limit, start), _observer(item))
        for wait, item in zip(waits, items, strict=True)
    )


def wait_any(
    items: Iterable[_Item], timeout: float | None = None, *, timeout_ns: int | None = None
) -> _Item | None:
    """Block until one of the points and fences is done and return it, or None on timeout."""
    limit = time_limit(timeout, timeout_ns)
    items = _checked(items)
    if not items:
        raise UsageValueError("wait_any needs at least one item")
    race = _Race([_wait_for(item) for item in items])
    try:
        block(race, limit, _observer(items[0]))
    finally:
        race.close()
    return None if race.winner is None else items[race.winner]


def _checked(items: Iterable[_Item]) -> list[_Item]:
    if not isinstance(items, Iterable):
        raise wrong_type("items", "a list of points and fences", items)
    items = list(items)
    for item in items:
        if not isinstance(item, (TimelinePoint, Fence)):
            raise wrong_type("each item", "a TimelinePoint or a Fence", item)
    return items


def _wait_for(item: TimelinePoint | Fence) -> Waitable:
    return FenceWait(item) if isinstance(item, Fence) else item


def _observer(item: TimelinePoint | Fence) -> Observer | None:
    if isinstance(item, Fence):
        return item._context.observer
    return None if item._semaphore is NO_TIMELINE else item._semaphore._context.observer


class _Race:
    """Sleeps until a watcher rings, since the driver's own wait-any spins a core on Mesa."""

    def __init__(self, waits: list[Waitable]) -> None:
        self.winner: int | None = None
        self._waits = waits
        self._watched: dict[TimelinePoint, tuple[Watcher, Key]] = {}
        # Written in C: Ctrl-C can leave the lock of an Event or a Future held for good.
        self._bell: queue.SimpleQueue[object] = queue.SimpleQueue()

    def _sleep(self, nanoseconds: int) -> bool:
        if self._poll() or nanoseconds == 0:
            return self.winner is not None
        for wait in self._waits:
            point = wait._released_by()
            if point is None:
                nanoseconds = min(nanoseconds, 5 * POLL_NS)
            elif point not in self._watched:
                watcher = point._semaphore._watched()
                self._watched[point] = watcher, watcher.watch(point, self._bell.put)
        with suppress(queue.Empty):
            self._bell.get(timeout=nanoseconds / 1e9)
        return self._poll()

    def _poll(self) -> bool:
        self.winner = next((i for i, wait in enumerate(self._waits) if wait._sleep(0)), None)
        return self.winner is not None

    def _hopeless(self) -> bool:
        return all(wait._hopeless() for wait in self._waits)

    def _released_by(self) -> TimelinePoint | None:
        return self._waits[self.winner or 0]._released_by()

    def explain(self) -> str:
        return "; or ".join(wait.explain() for wait in self._waits)

    def close(self) -> None:
        for watcher, key in self._watched.values():
            watcher.forget(key)
