"""Vulkan's rules for the values of a timeline. Callers hold the context's lock."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from typing import TYPE_CHECKING

from .._driver.arguments import UINT64_MAX
from .._driver.errors import DeadlockError, UsageValueError
from . import order

if TYPE_CHECKING:
    from .semaphore import QueueTimeline, TimelineSemaphore


def check_host_signal(timeline: TimelineSemaphore, value: int) -> None:
    # Gates first and the counter after: a signal that is held back now stays so under the lock.
    order.prune(timeline._context)
    _check_above_counter(timeline, value, "VUID-VkSemaphoreSignalInfo-value-03258")
    if timeline._pending:
        pending, queue, submit = timeline._pending[0]
        if pending <= value or order.backed(queue, submit):
            risk = "is not below" if pending <= value else "could be overtaken by"
            raise UsageValueError(
                f"signalling {timeline._label} {value} from the host {risk} the pending signal of "
                f"{pending} by {queue._label} {submit} (VUID-VkSemaphoreSignalInfo-value-03259)"
            )
    if timeline._context.max_difference < UINT64_MAX:
        check_distance(timeline, value)


def check_queue_signal(
    timeline: TimelineSemaphore, value: int, queue: QueueTimeline
) -> order.Signal | None:
    """Returns the pending signal, if any, that has to happen before this one."""
    pending = timeline._pending
    # Often the counter need not be read, except to forget finished signals now and then.
    if value <= timeline._highest or not timeline._sole_signaller or len(pending) % 32 == 31:
        _check_above_counter(timeline, value, "VUID-VkSubmitInfo2-semaphore-03882")
    if not pending or pending[-1][0] < value:
        return pending[-1] if pending else None
    higher, other, submit = pending[bisect_left(pending, (value,))]
    if higher == value or other is queue or not _forced_after(other, submit, timeline, value):
        # On a GPU with one queue, this is how a chain submitted in reverse order ends up.
        check_no_cycle(timeline, value, [(queue, queue._claimed)])
        raise UsageValueError(
            f"cannot signal {timeline._label} {value}: {other._label} {submit} signals {higher} "
            "and may run first (VUID-VkSubmitInfo2-semaphore-03882)"
        )
    return order.signal_up_to(timeline, value)


def _forced_after(
    queue: QueueTimeline, submit: int, timeline: TimelineSemaphore, value: int
) -> bool:
    order.prune(timeline._context)
    return order.dependency([(queue, submit)], timeline, value) is not None


def check_no_cycle(timeline: TimelineSemaphore, value: int, needs: list[order.Moment]) -> None:
    """Refuse a signal whose own submit `needs` the timeline to be that far already."""
    if chain := order.dependency(needs, timeline, value):
        raise DeadlockError(
            f"this submit signals {timeline._label} {value}, but cannot start before that: "
            f"{order.describe(chain)}. Submit the signal first; queues that have different "
            "names may be one queue on this GPU"
        )


def _check_above_counter(timeline: TimelineSemaphore, value: int, rule: str) -> None:
    counter = timeline._read()
    pending = timeline._pending
    if pending and pending[0][0] <= counter:
        del pending[: bisect_left(pending, (counter + 1,))]
    if value <= counter:
        raise UsageValueError(
            f"cannot signal {timeline._label} {value}: it is at {counter} already, "
            f"and a signal must raise it ({rule})"
        )


class Span:
    """The values that unfinished submits use on a timeline. Kept only where the device limits
    how far apart they may be."""

    def __init__(self) -> None:
        self._uses: deque[order.Signal] = deque()
        self.low, self.high = UINT64_MAX, 0  # may be too wide until `tighten`

    def add(self, value: int, queue: QueueTimeline, submit: int) -> None:
        uses = self._uses
        while uses and uses[0][2] <= uses[0][1]._counter:
            uses.popleft()
        uses.append((value, queue, submit))
        self.low, self.high = min(self.low, value), max(self.high, value)

    def forget(self, queue: QueueTimeline, submit: int) -> None:
        self._uses = deque(use for use in self._uses if use[1:] != (queue, submit))

    def tighten(self) -> None:
        values = [value for value, queue, submit in self._uses if not queue._point(submit).reached]
        self.low, self.high = min(values, default=UINT64_MAX), max(values, default=0)


def check_distance(timeline: TimelineSemaphore, value: int) -> Span:
    limit = timeline._context.max_difference
    span = timeline._span = timeline._span or Span()
    counter = timeline._refresh()

    def distance() -> int:
        return max(value - min(span.low, counter), max(span.high, counter) - value)

    if distance() > limit:
        span.tighten()
    if distance() > limit:
        raise UsageValueError(
            f"{timeline._label} {value} is {distance()} away from the counter ({counter}) or a "
            f"pending value; this device's maxTimelineSemaphoreValueDifference is {limit}"
        )
    return span
