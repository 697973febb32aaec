"""What each queue has last done with a buffer, or with part of an image.

A history is never changed in place, so a plan can hold the next history until its commit.
"""

from __future__ import annotations

from .._sync.counter import Counter, Moment
from .summary import Summary

# For one queue: `written`, the submit of its last write; `write`, that write's use; `used`, the
# submit of its last use; `reads` since the write; `followed`, the last that raw work has to follow.
Entry = tuple[int, int, int, int, int]
History = dict[Counter, Entry]
NO_HISTORY: History = {}
_NO_ENTRY = (0, 0, 0, 0, 0)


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
        entry = value, new_write, value, summary.reads, followed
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


def latest(moments: list[Moment]) -> list[Moment]:
    """The latest moment of each queue."""
    return list(dict(sorted(moments, key=lambda moment: moment[1])).items())
