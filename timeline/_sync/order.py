"""Which submitted work is held back, and by what.

Vulkan lets a submit wait for a timeline value whose signal has not been submitted yet, and calls
that wait-before-signal. We call such a wait a *gate*. A gate holds back its submit and the later
submits of that queue. A value is *backed* when it is reached, or its signal is submitted and so is
everything that signal depends on: it will be reached with no further help.

Only gates and pending signals are remembered, so a program that has neither pays nothing here.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable
from itertools import pairwise
from threading import RLock
from typing import NamedTuple

from .._basics.interrupts import locked
from .counter import Counter, Moment


class Gate(NamedTuple):
    submit: int
    counter: Counter
    value: int

    @property
    def awaited(self) -> Moment:
        return self.counter, self.value


class Signal(NamedTuple):
    """A signal that a queue has yet to make."""

    value: int
    queue: Counter
    submit: int

    @property
    def source(self) -> Moment:
        return self.queue, self.submit


class Order:
    """The gates and pending signals of one device. Thread-safe, by the device's lock."""

    def __init__(self, lock: RLock) -> None:
        self._lock = lock
        self._gates: dict[Counter, deque[Gate]] = {}  # of each queue, oldest first
        self._pending: dict[Counter, list[Signal]] = {}  # of each timeline, ascending

    def add_queue(self, queue: Counter) -> None:
        self._gates[queue] = deque()

    # The next methods change the gates and signals. Their callers hold the lock.

    def add_wait(self, queue: Counter, submit: int, counter: Counter, value: int) -> None:
        if not self.backed(counter, value):
            self._gates[queue].append(Gate(submit, counter, value))

    def add_signal(self, counter: Counter, signal: Signal) -> None:
        insort(self._pending.setdefault(counter, []), signal)

    def remove_submit(self, queue: Counter, submit: int, signalled: dict[Counter, int]) -> None:
        gates = self._gates[queue]
        while gates and gates[-1].submit == submit:
            gates.pop()
        for counter, value in signalled.items():
            signal = Signal(value, queue, submit)
            if self.signal_from(counter, value) == signal:
                self._pending[counter].remove(signal)

    def forget_signals(self, counter: Counter, up_to: int) -> None:
        pending = self._pending.get(counter, [])
        del pending[: bisect_left(pending, (up_to + 1,))]
        if not pending:
            self._pending.pop(counter, None)

    def prune(self) -> None:
        """Forget the gates that have become backed. Each gate leaves its queue's front once."""
        progress = True
        while progress:
            progress = False
            for gates in self._gates.values():
                while gates and self._opened(gates[0]):
                    gates.popleft()
                    progress = True

    def _opened(self, gate: Gate) -> bool:
        # The counter may have been moved by a raw call, another process or CUDA.
        return self.backed(gate.counter, gate.value) or gate.value <= gate.counter.read()

    # The next methods answer as of the last `prune`. Their callers hold the lock.

    def pending(self, counter: Counter) -> list[Signal]:
        return self._pending.get(counter, [])

    def signal_from(self, counter: Counter, value: int) -> Signal | None:
        """The first pending signal that would reach `value`."""
        pending = self.pending(counter)
        index = bisect_left(pending, (value,))
        return pending[index] if index < len(pending) else None

    def signal_up_to(self, counter: Counter, value: int) -> Signal | None:
        """The last pending signal that must have happened before `value` can be reached."""
        pending = self.pending(counter)
        index = bisect_left(pending, (value + 1,))
        return pending[index - 1] if index else None

    def backed(self, counter: Counter, value: int) -> bool:
        if value <= counter.value:
            return True
        if counter.of_queue:
            gates = self._gates[counter]
            return not gates or value < gates[0].submit
        signal = self.signal_from(counter, value)
        return signal is not None and self.backed(*signal.source)

    def dependency(self, start: Moment, counter: Counter, value: int) -> list[Moment] | None:
        """A chain from `start` to a wait for `counter` at `value` or above, if there is one."""
        return self._search(start, lambda found, at: found is counter and at >= value)

    def _search(
        self, start: Moment, is_goal: Callable[[Counter, int], bool]
    ) -> list[Moment] | None:
        came_from: dict[Moment, Moment | None] = {start: None}
        stack = [start]
        searched: dict[Counter, int] = {}  # each queue's gates, up to this submit
        while stack:
            here = stack.pop()
            if is_goal(*here):
                chain = [here]
                while previous := came_from[chain[-1]]:
                    chain.append(previous)
                return self._with_gates(chain[::-1])
            for there in self._needs(*here, searched):
                if there not in came_from:
                    came_from[there] = here
                    stack.append(there)
        return None

    def _with_gates(self, chain: list[Moment]) -> list[Moment]:
        """Name the submit that waits, where the chain has a later submit of the same queue."""
        full = chain[:1]
        for (counter, value), there in pairwise(chain):
            if counter.of_queue:
                submit = next(gate.submit for gate in self._gates[counter] if gate.awaited == there)
                if submit < value:
                    full.append((counter, submit))
            full.append(there)
        return full

    def _needs(
        self, counter: Counter, value: int, searched: dict[Counter, int]
    ) -> Iterable[Moment]:
        if not counter.of_queue:
            signal = self.signal_up_to(counter, value)
            return [signal.source] if signal else []
        low = searched.get(counter, 0)
        if value <= low:
            return []
        searched[counter] = value
        return [gate.awaited for gate in self._gates[counter] if low < gate.submit <= value]

    # The remaining methods take the lock themselves, and their answers are up to date.

    @locked
    def held_back(self, counter: Counter, value: int) -> bool:
        """Whether the value still needs a signal that nobody has submitted."""
        if self.backed(counter, value):
            return False
        self.prune()
        return not self.backed(counter, value) and value > counter.read()

    def gated(self, queue: Counter) -> bool:
        """Whether any of the queue's submits is held back."""
        return bool(self._gates[queue]) and bool(self.gates(queue))

    @locked
    def gates(self, queue: Counter) -> list[Gate]:
        self.prune()
        return list(self._gates[queue])

    @locked
    def last_backed(self, queue: Counter) -> int:
        """The queue's last submit that no gate holds back."""
        self.prune()
        gates = self._gates[queue]
        return gates[0].submit - 1 if gates else queue.last

    @locked
    def chain(self, counter: Counter, value: int) -> list[Moment]:
        """The way along the oldest gates to the missing signal. Empty if nothing is missing."""
        if not self.held_back(counter, value):
            return []
        chain: list[Moment] = [(counter, value)]
        while True:
            if counter.of_queue:
                counter, value = self._gates[counter][0].awaited
            elif (signal := self.signal_up_to(counter, value)) and not self.backed(*signal.source):
                counter, value = signal.source
            else:
                break
            if (counter, value) in chain:  # the rules refuse cycles, but a loop here would hang
                break
            chain.append((counter, value))
        return self._with_gates(chain)

    @locked
    def backed_source(self, counter: Counter, value: int) -> Moment | None:
        """The submit that will signal the value with no further help, unless it is reached."""
        signal = self.signal_from(counter, value)
        if signal is None or value <= counter.value or not self.backed(*signal.source):
            return None
        return signal.source

    def missing(self, counter: Counter, value: int) -> Moment | None:
        """The signal that holds the value back, if any."""
        chain = self.chain(counter, value)
        return chain[-1] if chain else None

    @locked
    def hopeless(self, counter: Counter, value: int, host_can_signal: bool) -> bool:
        """Whether the value needs a signal that nobody can send any more."""

        def dead(counter: Counter) -> bool:
            if counter.destroyed:
                return not counter.shared
            return not (host_can_signal or counter.signalled_unseen)

        seen: set[Moment] = set()
        missing = self.missing(counter, value)
        while missing and missing not in seen:
            seen.add(missing)
            counter, value = missing
            if not dead(counter):
                return False
            later = self.signal_from(counter, value)  # a higher signal does too, if it can run
            if later is None or self.dependency(later.source, counter, value):
                return True
            missing = self.missing(*later.source)
        return missing is not None

    @locked
    def behind_dead_gate(self, counter: Counter, value: int) -> list[Moment] | None:
        """A chain from this value to a gate that can never be opened, if there is such a gate."""

        def is_dead(counter: Counter, value: int) -> bool:
            return (
                not counter.of_queue and counter.destroyed and self.hopeless(counter, value, True)
            )

        return self._search((counter, value), is_dead)
