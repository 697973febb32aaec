"""Which slice signalled a point: where the arrows to its waiters start."""

from __future__ import annotations

from bisect import bisect_left, insort
from operator import itemgetter

from .._sync.counter import Counter
from .events import Slice

REMEMBERED = 4096  # signals of each timeline; a wait for an older signal gets no arrow
_value = itemgetter(0)


class Signals:
    def __init__(self, earlier: dict[Counter, int]) -> None:
        """`earlier` has each timeline's highest signal from before the trace."""
        # Ascending. The first entry has no slice, and stands for all that came before the rest.
        self._history: dict[Counter, list[tuple[int, Slice | None]]] = {
            timeline: [(value, None)] for timeline, value in earlier.items()
        }
        self._sweep_at = len(earlier) + REMEMBERED

    def add(self, timeline: Counter, value: int, piece: Slice | None) -> None:
        history = self._history.setdefault(timeline, [(0, None)])
        insort(history, (value, piece), key=_value)
        if len(history) > 2 * REMEMBERED:
            history[:REMEMBERED] = [(history[REMEMBERED - 1][0], None)]
        if len(self._history) > self._sweep_at:
            self._history = {each: h for each, h in self._history.items() if not each.stopped}
            self._sweep_at = len(self._history) + REMEMBERED

    def source(self, timeline: Counter, value: int) -> Slice | None:
        history = self._history.get(timeline, [])
        index = bisect_left(history, value, key=_value)
        return history[index][1] if index < len(history) else None
