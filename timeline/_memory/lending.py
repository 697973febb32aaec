"""How all that a submit borrows goes back: command buffers, descriptor sets, memory and queries.

Such a thing may have several users at once, such as a cached bind and a hundred command buffers,
and any user may go without a word, by a drop or by Ctrl-C. So nobody gives anything back. A
`Lender` hands out a `Loan`, and the thing is free again once the loan has been dropped.

A command buffer keeps its loans in its `Borrowed`. At the submit that goes to `InFlight`, which
drops the loans once the submit has finished.
"""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Generic, TypeVar

from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._lifetime import new_token
from .._sync.counter import Counter
from .._sync.logical import AddOn, LogicalDeviceBase

_Item = TypeVar("_Item")
_Kind = TypeVar("_Kind", bound=Hashable)

Loans = dict[object, int]  # each loan, or whatever holds that loan, with its size
Borrowed = defaultdict[object, Loans]  # by lender


class _Entry(Generic[_Item]):
    """A lender's record of one item."""

    __slots__ = ("item", "on_return", "size", "watch")

    def __init__(self, item: _Item, size: int, free: dict[_Entry[_Item], object]) -> None:
        self.item = item
        self.size = size
        # It is no Python function, since a Ctrl-C that lands in such a callback is swallowed.
        self.on_return = partial(free.__setitem__, self)
        self.watch: weakref.ref[object] | None = None  # to the token of the latest loan


class Loan(Generic[_Item]):
    """The right to use `item`. The loan ends when its token is freed."""

    __slots__ = ("entry", "item", "token")

    item: _Item
    entry: _Entry[_Item]
    token: object


class InFlight(AddOn):
    """What the unfinished submits of one device have borrowed. Thread-safe."""

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self._logical = logical
        self._lock = logical.lock
        # Each submit's value and loans. They are added under the queue's lock, and so in order.
        self.by_queue: dict[Counter, deque[tuple[int, Borrowed]]] = {}

    @locked
    def take_back(self, only: Counter | None = None, least: int = 1) -> None:
        """Drop the loans of the finished submits of one queue, or of all.

        A queue's counter is read only if at least `least` of its submits still have their loans.
        """
        for queue in self.by_queue if only is None else (only,):
            submits = self.by_queue[queue]
            reading = queue.poll(submits[-1][0]) if len(submits) >= least else queue.value
            while submits and submits[0][0] <= reading:
                submits.popleft()[1].clear()

    def wait_for_room(self, lender: object, most: int) -> int:
        """Wait until at most `most` of the lender's is in flight. Returns how much is left.

        Submits behind a gate do not count. The caller waits only for submits that came before the
        call, so no caller is starved.
        """
        amounts = []
        for queue, submits in self.by_queue.items():
            last = self._logical.order.last_backed(queue)
            for value, borrowed in self._submits_up_to(submits, last):
                if loans := borrowed.get(lender):
                    amounts.append((queue, value, sum(loans.values())))
        total, awaited = sum(amount for _, _, amount in amounts), {}
        for queue, value, amount in amounts:
            if total > most:
                total, awaited[queue] = total - amount, value
        for moment in awaited.items():
            self._logical.wait_unless_gated(*moment)
        self.take_back()
        return total

    @locked
    def _submits_up_to(
        self, submits: deque[tuple[int, Borrowed]], last: int
    ) -> list[tuple[int, Borrowed]]:
        """By index, since a deque cannot be iterated while a submit appends to it."""
        oldest_first = map(submits.__getitem__, range(len(submits)))
        return list(takewhile(lambda submit: submit[0] <= last, oldest_first))


class Lender(AddOn, Generic[_Kind, _Item]):
    """Lends items of any kind, and makes new items as needed. Thread-safe, with no lock.

    `budget` bounds the items that are free or in flight. Beyond it a borrower waits for the GPU.
    """

    budget: int
    kept_when_idle = True  # whether free items outlast a `wait_idle`

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self.in_flight = logical.add_on(InFlight)
        self.health = logical.health
        self.size = 0  # of all the items. Roughly, since threads race for it.
        self._logical = logical
        self._kinds: dict[_Entry[_Item], _Kind] = {}  # all the items that are not retired
        self._free: dict[_Kind, dict[_Entry[_Item], object]] = defaultdict(dict)  # the newest last
        self._unchecked = 0

    def make(self, kind: _Kind) -> _Item:
        raise NotImplementedError

    def destroy(self, item: _Item) -> None:
        raise NotImplementedError

    def size_of(self, kind: _Kind) -> int:
        return 1

    def call_in(self) -> None:
        """End the loans that can be ended with no wait."""
        self.in_flight.take_back()

    def lend(self, kind: _Kind, may_wait: bool = True) -> Loan[_Item]:
        loan: Loan[_Item] = Loan()
        loan.token = new_token()
        while True:
            if not (free := self._free[kind]):
                self._refill(kind, may_wait)
            try:
                # Ctrl-C can lose the result of a call, but not the item of a `for`.
                for entry, _ in iter(free.popitem, None):
                    try:
                        if entry not in self._kinds:  # it was retired while it was lent
                            continue
                        entry.watch = weakref.ref(loan.token, entry.on_return)
                    except BaseException:
                        entry.on_return(None)
                        raise
                    loan.entry, loan.item = entry, entry.item
                    return loan
            except KeyError:  # another thread was faster
                pass

    def _refill(self, kind: _Kind, may_wait: bool) -> None:
        self.call_in()
        if not self._free[kind]:
            size = self.size_of(kind)
            in_flight = self.make_room(size) if may_wait else 0
            if not self._free[kind]:
                self.keep_to_budget(in_flight + size)
                self._logical.guarded(self._add, kind, size)

    def _add(self, kind: _Kind, size: int) -> None:
        entry = _Entry(self.make(kind), size, self._free[kind])
        self._kinds[entry] = kind
        self.size += size
        entry.on_return(None)

    def make_room(self, size: int) -> int:
        """Wait until so much more fits the budget. Returns how much may still be in flight."""
        if self.size + size <= self.budget:
            return 0
        return self.in_flight.wait_for_room(self, self.budget - size)

    def keep_to_budget(self, besides: int = 0) -> bool:
        """Adding up visits every kind, so with many kinds that is done only now and then."""
        self._unchecked += 1
        if self.size + besides <= self.budget or 16 * self._unchecked < len(self._free):
            return False
        self._unchecked = 0
        free = sum(len(each) * self.size_of(kind) for kind, each in self._free.copy().items())
        return free + besides > self.budget and self._retire_free()

    def trim(self, everything: bool) -> bool:
        self.in_flight.take_back()
        return (
            self._retire_free() if everything or not self.kept_when_idle else self.keep_to_budget()
        )

    @uninterrupted
    @kept_open
    def _retire_free(self) -> bool:
        """All go at once, so that kinds which are no longer asked for keep no others out."""
        before = self.size
        for free in self._free.copy().values():
            with suppress(KeyError):
                while self.health.alive:  # otherwise closing does it
                    self.retire(free.popitem()[0])
        if len(self._free) > 2 * len(self._kinds) + 64:  # most kinds have no item any more
            for kind in self._free.copy().keys() - self._kinds.copy().values():
                self._free.pop(kind, None)
        return self.size < before

    def retire(self, entry: _Entry[_Item]) -> None:
        """Destroy an item that nothing uses. Twice is harmless. The caller holds Ctrl-C back."""
        if self._kinds.pop(entry, self) is not self:
            self.size -= entry.size
            self.destroy(entry.item)

    def lent(self) -> list[_Item]:
        return [each.item for each in self._kinds.copy() if each.watch and each.watch() is not None]

    def close(self) -> list[object]:
        for entry in list(self._kinds):
            self.retire(entry)
        return []
