"""The one loop behind every blocking wait. It sleeps in slices, since a wait inside the driver
hears neither Ctrl-C nor the loss of the device."""

from __future__ import annotations

import logging
import numbers
import threading
from time import perf_counter_ns
from typing import TYPE_CHECKING, Protocol

from .._driver.arguments import UINT64_MAX
from .._driver.errors import DeadlockError, UsageValueError, wrong_type

if TYPE_CHECKING:
    from .context import Observer
    from .point import TimelinePoint

log = logging.getLogger("timeline")

FOREVER = UINT64_MAX
SLICE_NS = 50_000_000
COMPLAIN_AFTER_NS = 3_000_000_000


class Waitable(Protocol):
    def _sleep(self, nanoseconds: int) -> bool:
        """Wait at most this long, and say whether it is done."""

    def _hopeless(self) -> bool:
        """Whether it is certain never to be done."""

    def _released_by(self) -> TimelinePoint | None:
        """The point behind it, for a trace."""

    def explain(self) -> str: ...


class Janitor(threading.Thread):
    """A thread of ours that never submits, signals or runs the user's code."""


def alone() -> bool:
    """Whether there is no other thread that could end a wait of this one."""
    me = threading.current_thread()
    return all(thread is me or isinstance(thread, Janitor) for thread in threading.enumerate())


def time_limit(timeout: float | None, timeout_ns: int | None) -> int | None:
    """A timeout in nanoseconds, or None for no limit."""
    if timeout is not None and timeout_ns is not None:
        raise UsageValueError("give timeout or timeout_ns, not both")
    amount, scale = (timeout_ns, 1) if timeout is None else (timeout, 1_000_000_000)
    if amount is None:
        return None
    if not isinstance(amount, (int, float, numbers.Real)):
        raise wrong_type("a timeout", "a number or None", amount)
    if not amount >= 0:  # NaN too
        raise UsageValueError(f"a timeout must be zero or more, not {amount}")
    return None if amount >= FOREVER // scale else int(float(amount) * scale)


def time_left(limit: int | None, start: int) -> int | None:
    return None if limit is None else max(0, limit - (perf_counter_ns() - start))


def block(item: Waitable, limit: int | None, observer: Observer | None) -> bool:
    start = perf_counter_ns()
    done = False
    try:
        first = SLICE_NS if limit is None or limit > SLICE_NS else limit
        done = item._sleep(first) or _keep_waiting(item, limit, start)
        return done
    finally:
        if observer is not None:
            observer._waited(start, item._released_by(), done)


def _keep_waiting(item: Waitable, limit: int | None, start: int) -> bool:
    complained = False
    while (left := time_left(limit, start)) != 0:
        if limit is None:
            if item._hopeless():
                raise DeadlockError(f"this wait could never end: {item.explain()}")
            if not complained and perf_counter_ns() - start > COMPLAIN_AFTER_NS:
                complained = True
                log.warning("still waiting: %s", item.explain())
        if item._sleep(SLICE_NS if left is None else min(left, SLICE_NS)):
            return True
    return False
