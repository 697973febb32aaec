"""The one loop behind every blocking wait. It sleeps in slices, since a wait inside the driver
hears neither Ctrl-C nor the loss of the device."""

from __future__ import annotations

import logging
import numbers
import time
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, Protocol

from .._basics.arguments import UINT64_MAX
from .._basics.errors import DeadlockError, UsageValueError, wrong_type
from .._basics.interrupts import checkpoint
from .._basics.workers import alone, stop_if_cancelled
from .counter import Counter, Moment

log = logging.getLogger("timeline")

FOREVER = UINT64_MAX
SLICE_NS = 50_000_000
POLL_NS = 1_000_000  # how often a thing that cannot be slept on is looked at
COMPLAIN_AFTER_NS = 3_000_000_000


class Observer(Protocol):
    """Is told of each action of the host, with the `perf_counter_ns` of the action's start."""

    def waited(self, start: int, moment: Moment | None, done: bool) -> None: ...

    def signalling(self, start: int, moment: Moment) -> None: ...

    def presented(self, start: int, call: str, moment: Moment | None) -> None: ...

    def submitting(self, moment: Moment, batch: Any, label: str | None) -> Any:
        """Under the queue's lock. Returns the command buffers to submit."""

    def submitted(self, queue: Counter, links: Any) -> None: ...

    def begin_slice(self, recording: Any) -> Any:
        """A dispatch or a pass comes next. After it, call `end` of the result, if there is one."""


class Waitable(Protocol):
    def sleep(self, nanoseconds: int) -> bool:
        """Wait at most this long, and say whether the wait is over."""

    def hopeless(self) -> bool:
        """Whether the wait is certain never to end while this thread waits."""

    def gated(self) -> bool:
        """Whether the wait needs a signal or a submit that the program has not made yet."""

    def moment(self) -> Moment | None:
        """The point that is waited for, if that is known yet."""

    def explain(self) -> str: ...


class Polled:
    """A wait for something that can only be looked at now and then.

    `gated` says that only another thread of the program can end the wait.
    """

    def __init__(self, done: Callable[[], object], explanation: str, gated: bool = False) -> None:
        self._done = done
        self._explanation = explanation
        self._gated = gated

    def sleep(self, nanoseconds: int) -> bool:
        deadline = perf_counter_ns() + nanoseconds
        while not self._done():
            if (left := deadline - perf_counter_ns()) <= 0:
                return False
            time.sleep(min(left, POLL_NS) / 1e9)
        return True

    def hopeless(self) -> bool:
        return self._gated and alone() and not self._done()

    def gated(self) -> bool:
        return self._gated

    def moment(self) -> None:
        return None

    def explain(self) -> str:
        return self._explanation


def time_limit(timeout: float | None, timeout_ns: int | None = None) -> int | None:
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


def block(item: Waitable, limit: int | None = None, observer: Observer | None = None) -> bool:
    """Wait for at most `limit` nanoseconds. An endless wait that could never end raises."""
    start, left = perf_counter_ns(), limit
    done = complained = False
    try:
        while not (done := item.sleep(SLICE_NS if left is None or left > SLICE_NS else left)):
            if (left := time_left(limit, start)) == 0:
                break
            checkpoint()
            stop_if_cancelled()
            if limit is None:
                if item.hopeless():
                    raise DeadlockError(f"this wait could never end: {item.explain()}")
                slow = perf_counter_ns() - start > COMPLAIN_AFTER_NS
                if slow and not complained and item.gated():
                    complained = True
                    log.warning("still waiting: %s", item.explain())
        return done
    finally:
        if observer is not None:
            observer.waited(start, item.moment(), done)
