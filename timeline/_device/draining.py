"""Getting the queues to finish before the device is destroyed: work cannot be cancelled."""

from __future__ import annotations

import time
from contextlib import suppress

from .._basics.arguments import UINT64_MAX
from .._basics.errors import DestroyedObjectError, ResultError
from .._basics.interrupts import checkpoint, locked
from .._submit.logical import LogicalDevice
from .._sync.blocking import Polled, block
from .._sync.counter import Counter

_STEP_NS = 10_000_000
PATIENCE = 1.5  # seconds for a signal from outside that nobody has promised


class Drain:
    """For the one thread that closes a device. It works on a lost device, too."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._logical = logical
        self._order = logical.order
        self._lock = logical.lock

    def finish_what_can(self) -> None:
        """Wait for all the work that no gate holds back."""
        with suppress(ResultError, DestroyedObjectError):
            for queue in self._logical.queue_counters:
                self._logical.wait(queue, self._order.last_backed(queue))

    def finish_all(self) -> None:
        """Wait for all the work of the queues. No gate may be left."""
        queues = self._logical.queue_counters
        done = Polled(lambda: all(q.is_over(q.last, _STEP_NS) for q in queues), "the GPU is busy")
        block(done)

    def open_gates(self, trust_promises: bool) -> str | None:
        """Signal what the queues wait for and nobody else can, which runs the work behind it.

        Returns None, or the explanation of a gate that is not ours to open.
        """
        start = last_progress = time.monotonic()
        while True:
            stuck = [(q, q.last) for q in self._logical.queue_counters if self._order.gated(q)]
            missing = list(filter(None, (self._order.missing(*moment) for moment in stuck)))
            if not missing:
                return None
            if any(self._advance(*moment, trust_promises) for moment in missing):
                last_progress = time.monotonic()
            elif time.monotonic() > last_progress + PATIENCE or not any(
                c.shared for c, _ in missing
            ):
                return self._logical.explainer.explain(*stuck[0])
            if time.monotonic() > start + PATIENCE:
                checkpoint()

    def _advance(self, counter: Counter, value: int, trust_promises: bool) -> bool:
        """Take one step towards the value. False if there is no telling that it will ever come."""
        if counter.shared:
            return counter.is_over(value, _STEP_NS) or (
                trust_promises and value <= counter.promised
            )
        if not counter.destroyed:
            return False
        earlier = self._order.signal_up_to(counter, value)
        if not earlier or counter.is_over(earlier.value, _STEP_NS):
            self._force(counter, value)
        return True

    @locked
    def _force(self, counter: Counter, value: int) -> None:
        if counter.is_over(value):  # a raw call has signalled the value
            return
        for queue in self._logical.queues:
            gates = self._order.gates(queue.timeline)
            dead = (
                g for g in gates if g.counter is counter or self._order.behind_dead_gate(*g.awaited)
            )
            if first := next(dead, None):
                queue.timeline.note_forced(first.submit)
        schedule = self._logical.schedule
        if not self._order.signal_from(counter, value) and schedule.max_difference == UINT64_MAX:
            value = schedule.awaited(counter)  # this opens all of the timeline's gates in one step
        with suppress(ResultError):
            counter.signal(value)
