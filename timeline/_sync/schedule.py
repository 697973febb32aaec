"""Vulkan's rules for the values of a timeline, checked as waits and signals are entered."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import RLock

from .._basics.arguments import UINT64_MAX
from .._basics.errors import DeadlockError, UsageValueError
from .._basics.interrupts import locked
from .counter import Counter, Moment, name_of
from .explain import Explainer
from .order import Order, Signal

_FORGET_EVERY = 32  # pending signals of one timeline, until its counter is read to forget some


class _Span:
    """The values that unfinished submits use on a timeline. A timeline has a span only where the
    device limits how far apart those values may be."""

    def __init__(self) -> None:
        self._uses: deque[Signal] = deque()
        self._low, self._high = UINT64_MAX, 0  # may be too wide until `tighten`

    def add(self, use: Signal) -> None:
        uses = self._uses
        while uses and uses[0].submit <= uses[0].queue.value:
            uses.popleft()
        uses.append(use)
        self._low, self._high = min(self._low, use.value), max(self._high, use.value)

    def forget(self, source: Moment) -> None:
        self._uses = deque(use for use in self._uses if use.source != source)

    def tighten(self) -> None:
        values = [use.value for use in self._uses if use.submit > use.queue.poll(use.submit)]
        self._low, self._high = min(values, default=UINT64_MAX), max(values, default=0)

    def distance(self, value: int, reading: int) -> int:
        return max(value - min(self._low, reading), max(self._high, reading) - value)


@dataclass(slots=True)
class _Values:
    """The highest values of one timeline."""

    reserved: int
    signalled: int  # by the host or by a queue, even if the counter is not there yet
    awaited: int = 0  # by a submit
    span: _Span | None = None


class Schedule:
    """Who waits for and who signals what on one device. Thread-safe, by the device's lock."""

    def __init__(
        self, lock: RLock, order: Order, explainer: Explainer, max_difference: int
    ) -> None:
        self.max_difference = max_difference
        self.may_have_dead_gates = False
        self._lock = lock
        self._order = order
        self._explainer = explainer
        self._values: dict[Counter, _Values] = {}

    @locked
    def add_counter(self, counter: Counter) -> None:
        self._values[counter] = _Values(counter.value, counter.value)

    @locked
    def remove_counter(self, counter: Counter) -> None:
        del self._values[counter]
        self._order.forget_signals(counter, UINT64_MAX)

    @locked
    def counters(self) -> list[Counter]:
        return list(self._values)

    @locked
    def note_destroyed(self, counter: Counter) -> None:
        if self.awaited(counter) > counter.value:
            self.may_have_dead_gates = True

    def awaited(self, counter: Counter) -> int:
        return self._values[counter].awaited

    @locked
    def highest(self, counter: Counter) -> int:
        """The highest value that was reserved or given a signal."""
        values = self._values.get(counter)
        return max(values.reserved, values.signalled, counter.value) if values else counter.value

    @locked
    def reserve(self, counter: Counter) -> int:
        counter.check()
        values = self._values[counter]
        value = max(values.reserved, values.signalled)
        if counter.signalled_unseen:
            value = max(value, counter.read())
        if value == UINT64_MAX:
            raise UsageValueError(f"{counter} has no value left above {value}")
        values.reserved = value + 1
        return value + 1

    @locked
    def host_signal(self, counter: Counter, value: int, announce: Callable[[], object]) -> None:
        """`announce` is called between the checks and the signal, so no waiter is ahead of it."""
        counter.check()
        # Prune before reading the counter: a signal that is still held back cannot run meanwhile.
        self._order.prune()
        self._check_above_counter(counter, value, "VUID-VkSemaphoreSignalInfo-value-03258")
        first = self._order.signal_from(counter, 0)
        if first and (first.value <= value or self._order.backed(*first.source)):
            risk = "is not below" if first.value <= value else "could be overtaken by"
            raise UsageValueError(
                f"signalling {counter.label} {value} from the host {risk} the pending signal of "
                f"{first.value} by {name_of(first.source)} (VUID-VkSemaphoreSignalInfo-value-03259)"
            )
        if self.max_difference < UINT64_MAX:
            self._check_distance(counter, value)
        announce()
        values = self._values[counter]
        values.signalled = max(values.signalled, value)
        counter.signal(value)

    # A submit's steps, in this order. The caller holds the lock over them all.

    def check_signal(self, source: Moment, counter: Counter, value: int) -> Signal | None:
        """Returns the pending signal, if any, that has to happen before the new signal."""
        order = self._order
        if (
            value <= self._values[counter].signalled
            or counter.signalled_unseen
            or len(order.pending(counter)) % _FORGET_EVERY == _FORGET_EVERY - 1
        ):
            self._check_above_counter(counter, value, "VUID-VkSubmitInfo2-semaphore-03882")
        higher = order.signal_from(counter, value)
        if higher and not self._runs_later(higher, source[0], counter, value):
            # On a GPU with one queue, this is how a chain submitted in reverse order ends up.
            self._check_no_cycle(source, counter, value)
            raise UsageValueError(
                f"cannot signal {counter.label} {value}: {name_of(higher.source)} signals "
                f"{higher.value} and may run first (VUID-VkSubmitInfo2-semaphore-03882)"
            )
        return order.signal_up_to(counter, value)

    def add_wait(self, source: Moment, counter: Counter, value: int) -> None:
        queue, submit = source
        if value > counter.value and counter is not queue:
            values = self._values[counter]
            values.awaited = max(values.awaited, value)
            self._order.add_wait(queue, submit, counter, value)
        if self.max_difference < UINT64_MAX:
            self._check_distance(counter, value).add(Signal(value, queue, submit))

    def add_signal(self, source: Moment, counter: Counter, value: int) -> None:
        values, signal = self._values[counter], Signal(value, *source)
        if self.max_difference < UINT64_MAX:
            self._check_distance(counter, value).add(signal)
        if value <= values.awaited:  # only an awaited value can close a cycle
            self._check_no_cycle(source, counter, value)
        values.signalled = max(values.signalled, value)
        self._order.add_signal(counter, signal)

    def cancel(self, source: Moment, waits: list[Moment], signals: dict[Counter, int]) -> None:
        """Take back as much of a submit as has been entered."""
        self._order.remove_submit(*source, signals)
        for counter in signals:
            if values := self._values.get(counter):
                pending = self._order.pending(counter)
                values.signalled = max(counter.poll(), pending[-1].value if pending else 0)
        for counter, _ in (*waits, *signals.items()):
            if (values := self._values.get(counter)) and values.span:
                values.span.forget(source)

    @locked
    def refuse_dead_gates(self, queue: Counter, submit: int) -> None:
        """Raise if this submit, whose waits are entered, could never run."""
        queues = [counter for counter in self._values if counter.of_queue]
        gates = [gate for other in queues for gate in self._order.gates(other)]
        self.may_have_dead_gates = any(gate.counter.destroyed for gate in gates)
        if chain := self._order.behind_dead_gate(queue, submit):
            queue.parent.health.check()  # closing may have destroyed the gate just now
            raise DeadlockError(
                f"this submit could never run: {self._explainer.describe(chain)}, "
                "which has been destroyed. Signal a timeline before you destroy it"
            )

    def _runs_later(self, higher: Signal, queue: Counter, counter: Counter, value: int) -> bool:
        """Whether a pending signal is certain to come after `queue`'s signal of `value`."""
        if higher.value == value or higher.queue is queue:
            return False
        self._order.prune()
        return self._order.dependency(higher.source, counter, value) is not None

    def _check_no_cycle(self, source: Moment, counter: Counter, value: int) -> None:
        """Refuse a signal whose own submit needs the timeline to be that far already."""
        if chain := self._order.dependency(source, counter, value):
            raise DeadlockError(
                f"this submit signals {counter.label} {value}, but cannot start before that: "
                f"{self._explainer.describe(chain)}. Submit the signal first; queues that have "
                "different names may be one queue on this GPU"
            )

    def _check_above_counter(self, counter: Counter, value: int, rule: str) -> None:
        reading = counter.read()
        self._order.forget_signals(counter, reading)
        if value <= reading:
            raise UsageValueError(
                f"cannot signal {counter.label} {value}: it is at {reading} already, "
                f"and a signal must raise it ({rule})"
            )

    def _check_distance(self, counter: Counter, value: int) -> _Span:
        values, reading, limit = self._values[counter], counter.read(), self.max_difference
        values.span = span = values.span or _Span()
        if span.distance(value, reading) > limit:
            span.tighten()
        if (distance := span.distance(value, reading)) > limit:
            raise UsageValueError(
                f"{counter.label} {value} is {distance} away from the counter ({reading}) or a "
                f"pending value; this device's maxTimelineSemaphoreValueDifference is {limit}"
            )
        return span
