"""Putting into words why a point is not reached."""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from typing import Any, NamedTuple

from .._basics.interrupts import locked
from .counter import Counter, Moment, name_of
from .order import Order


class _Reason(NamedTuple):
    submit: int
    awaited: Moment
    cause: object


class Explainer:
    """Knows why the library added each wait of its own. Thread-safe, by the device's lock."""

    def __init__(self, lock: Any, order: Order) -> None:
        self._lock = lock
        self._order = order
        self._reasons: dict[Counter, deque[_Reason]] = {}  # of each queue's unfinished submits

    @locked
    def note(self, queue: Counter, submit: int, causes: dict[Moment, object]) -> None:
        reasons = self._reasons.setdefault(queue, deque())
        while reasons and reasons[0].submit <= queue.value:
            reasons.popleft()
        reasons.extend(_Reason(submit, *item) for item in causes.items())

    @locked
    def forget(self, queue: Counter, submit: int) -> None:
        """The queue's newest submit has failed, and the next will have its value."""
        reasons = self._reasons.get(queue)
        while reasons and reasons[-1].submit == submit:
            reasons.pop()

    @locked
    def describe(self, chain: list[Moment]) -> str:
        """For example: graphics 41 waits for transfer 7, which waits for 'upload' 3."""
        steps = []
        for (counter, value), there in pairwise(chain):
            verb = "waits for" if counter.of_queue else "needs a signal from"
            if there[0] is counter:
                verb = "is behind"
            reasons = self._reasons.get(counter, ())
            causes = [r.cause for r in reasons if r.submit == value and r.awaited == there]
            steps.append(f"{verb} {with_cause(there, causes[0] if causes else None)}")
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
        for submit, (other, awaited), cause in self._reasons.get(counter, ()):
            if submit <= value and awaited > other.poll(awaited):
                wait = with_cause((other, awaited), cause)
                return f"{words}, and {counter.label} {submit} waits for {wait}"
        return words


def with_cause(moment: Moment, cause: object) -> str:
    return name_of(moment) if cause is None else f"{name_of(moment)} (because of {cause})"
