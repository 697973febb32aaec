"""Which uses conflict: inside one command buffer, and between submits.

Two uses conflict unless both only read and the layout stays. A layout transition counts as a write.
Everything here is an immutable value, so a submit that fails has changed nothing.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from .._commands.plan import Plan
from .._sync.counter import Counter, Moment
from .._tracking.use import WRITES


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """What one command buffer does with a buffer, or with part of an image."""

    first: int  # the uses that no barrier of its own orders after earlier work
    first_layout: int
    discard: bool  # whether the first use needs none of the contents
    write: int  # the last write
    reads: int  # those since then. They have seen the write, so they need no barrier again.
    layout: int


_summary = functools.cache(Summary)  # equal ones are one object, so they compare and hash quickly


# What one queue has done with a resource: the submit with its last write, that write's use, the
# submit with its last use of any kind, and the reads since the write.
Accesses = tuple[int, int, int, int]
History = dict[Counter, Accesses]
NO_HISTORY: History = {}
_NO_ACCESSES = (0, 0, 0, 0)


@functools.cache
def advance(summary: Summary | None, use: int, layout: int, discard: bool) -> tuple[Summary, int]:
    """Add a use. Returns the new summary, and the earlier uses that a barrier must order first."""
    write, reads = (use, 0) if use & WRITES else (0, use)
    if summary is None:
        return _summary(use, layout, discard, write, reads, layout), 0
    start = summary.first_layout, summary.discard
    if write or layout != summary.layout:
        return _summary(summary.first, *start, use, reads, layout), summary.write | summary.reads
    if not use & ~summary.reads:
        return summary, 0
    first = summary.first if summary.write else summary.first | use
    return _summary(first, *start, summary.write, summary.reads | use, layout), summary.write


def order_after(
    history: History, summary: Summary, transition: bool, plan: Plan, cause: object
) -> None:
    """Enter the waits, and the memory barrier, that a command buffer needs after this history."""
    writes = summary.write or transition
    for queue, (written, write, used, reads) in history.items():
        if queue is not plan.queue:
            if value := used if writes else written:
                plan.wait_for(queue, value, cause)
        elif transition:
            pass  # its own barrier follows all earlier work of the queue
        elif writes:
            plan.order(write | reads, summary.first)
        elif write and summary.first & ~reads:
            plan.order(write, summary.first)


def extended(history: History, summary: Summary, transition: bool, plan: Plan) -> History:
    """The history once the submit has been made."""
    value = plan.value
    if write := summary.write or (transition and summary.first):
        return {**history, plan.queue: (value, write, value, summary.reads)}
    written, write, _, reads = history.get(plan.queue, _NO_ACCESSES)
    return {**history, plan.queue: (written, write, value, reads | summary.reads)}


def last_uses(history: History) -> list[Moment]:
    return [(queue, used) for queue, (_, _, used, _) in history.items()]


def latest(moments: list[Moment]) -> list[Moment]:
    """One for each queue."""
    return list(dict(sorted(moments, key=lambda moment: moment[1])).items())
