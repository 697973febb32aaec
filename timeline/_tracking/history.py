"""What each queue has last done with a buffer, or with part of an image.

A history is never changed in place, so a plan can hold the next history until its commit.
"""

from __future__ import annotations

from typing import Protocol

from .._sync.counter import Counter, Moment
from .summary import Summary

# For one queue: the submit with its last write, that write's use, the submit with its last use of
# any kind, the reads since the write, and the last submit that raw work has to follow.
Entry = tuple[int, int, int, int, int]
History = dict[Counter, Entry]
NO_HISTORY: History = {}
_NO_ENTRY = (0, 0, 0, 0, 0)


class Needs(Protocol):
    """The part of a `Plan` that takes the waits and the barrier."""

    queue: Counter

    def wait_for(self, queue: Counter, value: int, cause: object) -> None: ...

    def order(self, source: int, target: int) -> None: ...


def order_after(
    history: History, summary: Summary, transition: bool, plan: Needs, cause: object
) -> None:
    """Enter the waits, and the memory barrier, that a command buffer needs after this history."""
    writes = summary.write or transition
    for queue, (written, write, used, reads, _) in history.items():
        if queue is not plan.queue:
            if value := used if writes else written:
                plan.wait_for(queue, value, cause)
        elif transition:
            pass  # the transition's own barrier follows all earlier work of the queue
        elif writes:
            plan.order(write | reads, summary.first)
        elif write and summary.first & ~reads:
            plan.order(write, summary.first)


def extended(
    history: History, summary: Summary, moment: Moment, rewritten: bool, protected: bool
) -> History:
    """The history after the submit at `moment`.

    `rewritten` says that a transition, zeros or raw work came in front of the command buffer.
    """
    queue, value = moment
    written, write, used, reads, followed = history.get(queue, _NO_ENTRY)
    if protected and value > followed:
        followed = value
    if new_write := summary.write or (rewritten and summary.first):
        entry = value, new_write | summary.bound, value, summary.reads, followed
    else:
        entry = written, write, value if value > used else used, reads | summary.reads, followed
    return {**history, queue: entry}


def rounded(history: History, reached: dict[Counter, int]) -> History:
    """Raise the submits that have finished to the queue's `reached` value.

    Waiting for either is the same, and parts of an image that were filled by different submits
    then have equal histories.
    """

    def raised(queue: Counter, value: int) -> int:
        return value and max(value, reached.setdefault(queue, queue.value))

    return {
        queue: (raised(queue, written), write, raised(queue, used), reads, followed)
        for queue, (written, write, used, reads, followed) in history.items()
    }


def last_uses(history: History) -> list[Moment]:
    return [(queue, used) for queue, (_, _, used, _, _) in history.items()]


def last_writes(history: History) -> tuple[Moment, ...]:
    return tuple([(queue, written) for queue, (written, _, _, _, _) in history.items() if written])


def latest(moments: list[Moment]) -> list[Moment]:
    """The latest of each queue."""
    return list(dict(sorted(moments, key=lambda moment: moment[1])).items())
