"""What one command buffer does with a buffer, or with part of an image.

A layout transition counts as a write. There are few different summaries in a program, so each
summary is made once, and each change from one summary to the next is worked out once.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import Any

from .access import HELD, Access
from .runs import Runs
from .use import WRITES


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """Equal summaries are one object, so they hash and compare by identity."""

    first: int  # the uses that no barrier of this command buffer orders after earlier work
    first_layout: int
    overwrites: bool  # whether the first use needs none of the earlier contents
    layout: int
    write: int = 0  # the last write
    reads: int = 0  # the reads since. They have seen the write, so they need no barrier again.
    origin: int = 0  # the origins of all the uses


# An image whose parts are used differently has runs of summaries, with None for the unused parts.
Summaries = Summary | Runs

_summary = functools.cache(Summary)


def _changed(summary: Summary, **fields: Any) -> Summary:
    return _summary(*astuple(replace(summary, **fields)))


def advance(summary: Summary | None, access: Access) -> tuple[Summary, int]:
    """Add a use. Returns the new summary, and the earlier uses that a barrier must order first."""
    if summary not in access.after:
        access.after[summary] = _advanced(summary, access)
    result: tuple[Summary, int] = access.after[summary]
    return result


def _advanced(summary: Summary | None, access: Access) -> tuple[Summary, int]:
    use, layout = access.use, access.layout
    old = summary or Summary(use, layout, access.overwrites, layout)
    origin = old.origin | access.origin
    if use & WRITES or layout != old.layout:
        reads = 0 if use & WRITES else use
        new = _changed(old, layout=layout, write=use, reads=reads, origin=origin)
        return new, old.write | old.reads
    first = old.first if old.write else old.first | use
    new = _changed(old, first=first, reads=old.reads | use, origin=origin)
    return new, old.write if use & ~old.reads else 0


def reopened(summary: Summaries, uses: int, ordered: bool = False) -> Summaries:
    """The summary after `uses` that came with no barrier. No read has seen the last write then,
    unless the uses are reads that are known to be `ordered` after that write."""
    if not isinstance(summary, Summary):
        return tuple((end, part and reopened(part, uses, ordered)) for end, part in summary)
    if not summary.write:
        return summary
    if ordered:
        return _changed(summary, reads=summary.reads | uses)
    return _changed(summary, write=summary.write | summary.reads | uses, reads=0)


def parts_of(summary: Summaries) -> Iterable[Summary]:
    return (summary,) if isinstance(summary, Summary) else [each for _, each in summary if each]


HELD_SUMMARY, _ = advance(None, HELD)
