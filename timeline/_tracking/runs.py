"""A value for each level and layer of an image, kept as runs of equal neighbours.

Subresources are numbered level by level, and layer by layer within each. An image whose parts are
all in one state has one run, however many parts it has.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

from .barrier import Range

Runs = tuple[tuple[int, Any], ...]  # where each run ends, and its value
_end = itemgetter(0)


def within(runs: Runs, start: int, end: int) -> Iterator[tuple[int, int, Any]]:
    """The start, the end and the value of each run, as far as it lies in this span."""
    index = bisect_right(runs, start, key=_end)
    while start < end:
        run_end, value = runs[index]
        yield start, min(run_end, end), value
        start, index = run_end, index + 1


def update(runs: Runs, start: int, end: int, change: Callable[[int, int, Any], Any]) -> Runs:
    """Replace each value in the span by `change(start, end, value)`. Other runs are not visited."""
    if len(runs) == 1 and not start and end == runs[0][0]:
        return ((end, change(start, end, runs[0][1])),)
    low = max(0, bisect_right(runs, start, key=_end) - 1)  # a neighbour on each side, to join with
    high = min(len(runs), bisect_right(runs, end, key=_end) + 1)
    pieces = [
        *((stop, value) for _, stop, value in within(runs, runs[low - 1][0] if low else 0, start)),
        *((stop, change(at, stop, value)) for at, stop, value in within(runs, start, end)),
        *((stop, value) for _, stop, value in within(runs, end, runs[high - 1][0])),
    ]
    joined: list[tuple[int, Any]] = []
    for piece in pieces:
        if joined and joined[-1][1] == piece[1]:
            joined.pop()
        joined.append(piece)
    return runs[:low] + tuple(joined) + runs[high:]


def spans(subresources: Range, layers: int) -> list[tuple[int, int]]:
    """The start and the end of each span of numbers that a range covers."""
    _, level, level_count, layer, layer_count = subresources
    if layer_count == layers:
        return [(level * layers, (level + level_count) * layers)]
    starts = (each * layers + layer for each in range(level, level + level_count))
    return [(start, start + layer_count) for start in starts]


def ranges(aspects: int, start: int, end: int, layers: int) -> Iterator[Range]:
    """A span as at most three ranges: the rest of a level, whole levels, the start of a level."""
    while start < end:
        level, layer = divmod(start, layers)
        whole_levels = 0 if layer else (end - start) // layers
        count = layers if whole_levels else min(layers - layer, end - start)
        yield aspects, level, whole_levels or 1, layer, count
        start += (whole_levels or 1) * count
