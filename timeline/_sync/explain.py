"""Putting into words why a point is not reached."""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from threading import RLock

from .._basics.interrupts import locked
from .counter import Counter, Moment, name_of
from .order import Order


class Explainer:
    """Knows why the library added each wait of its own. Thread-safe, by the device's lock."""

    def __init__(self, lock: RLock, order: Order) -> None:
        self._lock = lock
        self._order = order
        # For each queue's unfinished submits: the submit, and the cause of each added wait.
        self._causes: dict[Counter, deque[tuple[int, dict[Moment, object]]]] = {}

    @locked
    def note(self, queue: Counter, submit: int, causes: dict[Moment, object]) -> None:
        noted = self._causes.setdefault(queue, deque())
        while noted and noted[0][0] <= queue.value:
            noted.popleft()
        noted.append((submit, causes))

    @locked
    def forget(self, queue: Counter, submit: int) -> None:
        """The queue's newest submit has failed, and the next submit will have the same value."""
        if (noted := self._causes.get(queue)) and noted[-1][0] == submit:
            noted.pop()

    @locked
    def describe(self, chain: list[Moment]) -> str:
        """For example: graphics 41 waits for transfer 7, which waits for 'upload' 3."""
        steps = []
        for (counter, value), there in pairwise(chain):
            verb = "waits for" if counter.of_queue else "needs a signal from"
            if there[0] is counter:
                verb = "is behind"
            causes = dict(self._causes.get(counter, ())).get(value, {})
            steps.append(f"{verb} {with_cause(there, causes.get(there))}")
        return " ".join([name_of(chain[0]), ", which ".join(steps)]).rstrip()

    @locked
    def explain(self, counter: Counter, value: int) -> str:
        chain = self._order.chain(counter, value)
        if not chain:
            return self._explain_running(counter, value)
        counter, value = chain[-1]
        state = "has no signal submitted"
        if later := self._order.signal_from(counter, value):
            state += f" but {later.value}, by {name_of(later.source)}, which is held back too"
        if counter.shared:
            state += " here (it is shared, so one may come from outside)"
        elif counter.destroyed:
            state += ", and has been destroyed"
        joint = ", which" if len(chain) > 1 else " is on a timeline that"
        return f"{self.describe(chain)}{joint} is at {counter.value} and {state}"

    def _explain_running(self, counter: Counter, value: int) -> str:
        words = (
            f"{counter.label} {value} is submitted, with all that it depends on, and waits "
            f"for the GPU: {counter.label} is at {counter.value}"
        )
        for submit, causes in self._causes.get(counter, ()):
            for (other, awaited), cause in causes.items():
                if submit <= value and awaited > other.poll(awaited):
                    wait = with_cause((other, awaited), cause)
                    return f"{words}, and {counter.label} {submit} waits for {wait}"
        return words


def with_cause(moment: Moment, cause: object) -> str:
    return name_of(moment) if cause is None else f"{name_of(moment)} (because of {cause})"
