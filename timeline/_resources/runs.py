"""A value for each level and layer of an image, kept as runs of equal neighbours.

Subresources are numbered level by level, and layer by layer within each. An image whose parts are
all in one state has one run, however many parts it has.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .._commands.barriers import Range

Runs = tuple[tuple[int, Any], ...]  # where each run ends, and its value


def combine(first: Runs, second: Runs, join: Callable[[int, int, Any, Any], Any]) -> Runs:
    """The values of `join(start, end, a, b)`, for each stretch on which neither changes."""
    result: list[tuple[int, Any]] = []
    start = i = j = 0
    while i < len(first):
        (first_end, a), (second_end, b) = first[i], second[j]
        end = min(first_end, second_end)
        value = join(start, end, a, b)
        if result and result[-1][1] == value:
            result.pop()
        result.append((end, value))
        start = end
        i += end == first_end
        j += end == second_end
    return tuple(result)


def selection(subresources: Range, levels: int, layers: int) -> Runs:
    """True inside the range, and False outside it."""
    _, level, level_count, layer, layer_count = subresources
    if layer_count == layers:
        spans = [(level * layers, (level + level_count) * layers)]
    else:
        starts = (each * layers + layer for each in range(level, level + level_count))
        spans = [(start, start + layer_count) for start in starts]
    runs, done = [], 0
    for start, end in spans:
        if start > done:
            runs.append((start, False))
        runs.append((end, True))
        done = end
    if done < levels * layers:
        runs.append((levels * layers, False))
    return tuple(runs)


def ranges(aspects: int, start: int, end: int, layers: int) -> Iterator[Range]:
    """A stretch as at most three ranges: the rest of a level, whole levels, the start of one."""
    while start < end:
        level, layer = divmod(start, layers)
        whole_levels = 0 if layer else (end - start) // layers
        count = layers if whole_levels else min(layers - layer, end - start)
        yield aspects, level, whole_levels or 1, layer, count
        start += (whole_levels or 1) * count
