"""What one command buffer does with a buffer, or with part of an image.

A layout transition counts as a write. There are few different summaries in a program, so each is
made once, and so is each step from one summary to the next.
"""

from __future__ import annotations

import functools
from dataclasses import astuple, dataclass, replace
from typing import Any

from .access import BOUND, DECLARED, Access
from .use import COMPUTE_READ, WRITES, covers


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """Equal summaries are one object, so they hash and compare by identity."""

    first: int  # the uses that no barrier of this command buffer orders after earlier work
    first_layout: int
    overwrites: bool  # whether the first use needs none of the earlier contents
    layout: int
    write: int = 0  # the last write
    reads: int = 0  # the reads since. They have seen the write, so they need no barrier again.
    bound: int = 0  # the uses that any later draw or dispatch may make again, such as binds
    announced: int = 0  # a declared write, with its reads, that no command has made yet
    seen_write: bool = False  # whether the last write was made with no declaration
    origin: int = 0  # the origins of all the uses


_summary = functools.cache(Summary)


def _changed(summary: Summary, **fields: Any) -> Summary:
    return _summary(*astuple(replace(summary, **fields)))


@functools.cache
def advance(summary: Summary | None, access: Access) -> tuple[Summary, int]:
    """Add a use. Returns the new summary, and the earlier uses that a barrier must order first."""
    if summary is None:
        summary = Summary(access.use, access.layout, access.overwrites, access.layout)
    summary = _changed(summary, origin=summary.origin | access.origin)
    if access.layout != summary.layout:
        return _after_write(summary, access, access.use)
    if access.origin & BOUND:
        return _after_bind(summary, access.use)
    if access.origin & DECLARED:
        if access.use & WRITES or summary.announced:
            # The command is still to come, and may make all the uses that were declared for it.
            return _after_write(summary, access, access.use | summary.announced | summary.reads)
    elif covers(summary.announced, access.use):
        return performed(summary), 0
    if access.use & WRITES:
        return _after_write(summary, access, access.use)
    return _after_read(summary, access.use)


@functools.cache
def performed(summary: Summary) -> Summary:
    """The summary once a command has made the announced use."""
    return _changed(summary, announced=0)


def _after_write(summary: Summary, access: Access, use: int) -> tuple[Summary, int]:
    writes, declared = bool(use & WRITES), bool(access.origin & DECLARED)
    # A shader's read that was declared before a loop is made again by the loop's next dispatch.
    lasting = 0 if declared or access.layout else summary.reads & COMPUTE_READ
    new = _changed(
        summary,
        layout=access.layout,
        write=use,
        reads=0 if writes else use,
        bound=summary.bound | lasting | (use if access.origin & BOUND else 0),
        announced=use if writes and declared else 0,
        seen_write=not declared,
    )
    return new, summary.write | summary.reads | summary.bound


def _after_read(summary: Summary, use: int) -> tuple[Summary, int]:
    first = summary.first if summary.write else summary.first | use
    new = _changed(summary, first=first, reads=summary.reads | use, announced=0)
    return new, summary.write if use & ~summary.reads else 0


def _after_bind(summary: Summary, use: int) -> tuple[Summary, int]:
    """A bind records no barrier, so the use is added to the last use and replaces nothing."""
    first = summary.first if summary.write else summary.first | use
    write, reads = summary.write, summary.reads
    if use & WRITES:
        source, write, reads = write | reads | summary.bound, write | reads | use, 0
    else:
        source, reads = write if use & ~reads else 0, reads if write else reads | use
    new = _changed(summary, first=first, write=write, reads=reads, bound=summary.bound | use)
    return new, 0 if covers(summary.write, use) else source
