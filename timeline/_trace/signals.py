"""Which slice signalled a point: where the arrows to its waiters start."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable
from operator import itemgetter
from weakref import WeakKeyDictionary

from .._sync.semaphore import QueueTimeline, TimelineSemaphore
from .events import Slice

REMEMBERED = 4096  # signals of each timeline; a wait for an older one gets no arrow
_value = itemgetter(0)


class Signals:
    def __init__(self, timelines: Iterable[TimelineSemaphore]) -> None:
        # Ascending. The first entry has no slice, and stands for all that came before the rest.
        self._history: WeakKeyDictionary[TimelineSemaphore, list[tuple[int, Slice | None]]]
        self._history = WeakKeyDictionary()
        for timeline in timelines:
            known = [timeline._glance(), *map(_value, timeline._pending)]
            if isinstance(timeline, QueueTimeline):
                known.append(timeline._last)
            self._history[timeline] = [(max(known), None)]

    def add(self, timeline: TimelineSemaphore, value: int, piece: Slice | None) -> None:
        history = self._history.setdefault(timeline, [(0, None)])
        insort(history, (value, piece), key=_value)
        if len(history) > 2 * REMEMBERED:
            history[:REMEMBERED] = [(history[REMEMBERED - 1][0], None)]

    def source(self, timeline: TimelineSemaphore, value: int) -> Slice | None:
        history = self._history.get(timeline, [])
        index = bisect_left(history, value, key=_value)
        return history[index][1] if index < len(history) else None
