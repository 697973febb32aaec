"""Waiting until no gate is in the way, as a present and a wait on a binary semaphore must.

Vulkan demands that every signal before such a call is submitted already, and a driver blocks
inside the call otherwise, deaf to Ctrl-C and holding the queue. So the host waits first, outside
all locks, for whoever can open the gate. If nobody can, that is a deadlock.
"""

from __future__ import annotations

from time import perf_counter_ns

from .._basics.errors import DeadlockError
from .._basics.workers import alone
from .blocking import SLICE_NS, block
from .counter import Counter
from .logical import LogicalDeviceBase, MomentWait

RAW_SIGNAL_PATIENCE_NS = 1_000_000_000  # for a signal that a raw submit may have on its way


def wait_until_backed(logical: LogicalDeviceBase, counter: Counter, value: int) -> None:
    if logical.order.held_back(counter, value):
        block(_BackedWait(logical, counter, value), None, logical.observer)


class _BackedWait(MomentWait):
    __slots__ = ("_start",)

    def __init__(self, logical: LogicalDeviceBase, counter: Counter, value: int) -> None:
        super().__init__(logical, counter, value)
        self._start = perf_counter_ns()

    def sleep(self, nanoseconds: int) -> bool:
        logical, waited = self._logical, perf_counter_ns() - self._start
        lonely = waited >= SLICE_NS and alone()  # a thread that is just starting cannot be seen
        logical.health.check()
        missing = logical.order.missing(self._counter, self._value)
        if missing is None:
            return True
        counter, value = missing
        impatient = lonely and waited > RAW_SIGNAL_PATIENCE_NS
        if logical.order.hopeless(counter, value, not lonely) or (impatient and not counter.shared):
            logical.health.check()  # closing may have destroyed the gate just now
            raise DeadlockError(
                "a present or a binary wait needs every signal before it to be submitted already, "
                f"or the driver blocks (VUID-vkQueueSubmit2-semaphore-03873): {self.explain()}"
            )
        counter.read(value, nanoseconds)
        return not logical.order.held_back(self._counter, self._value)

    def hopeless(self) -> bool:
        return False  # `sleep` raises for a hopeless wait, with a better message
