"""Fills the `into` arrays of downloads that the program has dropped.

Nobody can call `result()` on a dropped download, so the program expects its array to be filled
once the GPU is done. Whatever tells the program that work has finished therefore calls
`fill_dropped` first. A download that is still kept at that time fills its array when it is dropped.

The program drops its downloads in any order, and queues finish in any order. So when a download
fills some bytes, the downloads that were submitted before it give those bytes up. Otherwise a late
drop would put old data over new.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from _thread import interrupt_main
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from threading import RLock
from typing import Protocol

from .._basics.health import Health, State, kept_open
from .._basics.interrupts import locked
from .._driver.binding import address, pointer_to
from .._lifetime import on_drop
from .counter import Counter, Moment

CTRL_C_AGAIN_AFTER = 0.1  # seconds, by when the callback that caught it has returned


class Source(Protocol):
    """The `Readback` of a download."""

    size: int
    into: object

    def read(self, start: int, stop: int, threads: int) -> object: ...

    def release(self) -> None: ...


class Destination:
    """The library's half of a download that has an `into`."""

    __slots__ = ("alarms", "moments", "number", "readback", "spans", "start", "token", "wanted")

    def __init__(self, readback: Source, token: object) -> None:
        self.readback = readback
        self.token = weakref.ref(token)  # the `Download` holds the token
        self.start = address(pointer_to(readback.into))
        self.number = 0  # its place in the order of the submits
        self.spans = [(0, readback.size)]  # the bytes that no later download has filled
        self.wanted = True  # until the program has collected it, or has broken that off
        self.moments: Sequence[Moment] = ()  # its submit's point, and the submit's other signals
        self.alarms: tuple[object, ...] = ()

    def has_arrived(self) -> bool:
        """Any signal will do, since the submit's point comes a moment after its other signals."""
        return any(value <= counter.poll(value) for counter, value in self.moments)

    def leave_unfilled(self) -> None:
        self.wanted = False

    def give_up(self, start: int, stop: int) -> None:
        pieces = [(low, min(high, start)) for low, high in self.spans]
        pieces += [(max(low, stop), high) for low, high in self.spans]
        self.spans = [(low, high) for low, high in pieces if low < high]


class Uncollected:
    """The submitted downloads of one device that have yet to fill their arrays. Thread-safe.

    A download stays listed until its copy is over, so a second thread's wait does not return early.
    Each step can be taken again after Ctrl-C.
    """

    def __init__(self, lock: RLock, health: Health, holds_a_lock: Callable[[], bool]) -> None:
        self.by_queue: dict[Counter, deque[Destination]] = {}  # until a wait sees them arrive
        self._lock = lock
        self.health = health
        self._holds_a_lock = holds_a_lock
        self._dropped: dict[Destination, object] = {}  # after they had arrived
        self._by_address: list[tuple[int, int, Destination]] = []  # with its start and its number
        self._largest = 0  # of those
        self._numbers = itertools.count(1)

    @locked
    def add(self, destinations: Iterable[Destination], moments: Sequence[Moment]) -> None:
        """Before the driver has the submit, since another thread may see its signals at once."""
        for each in destinations:
            each.number, each.moments = next(self._numbers), moments
            self._largest = max(self._largest if self._by_address else 0, each.readback.size)
            self.by_queue.setdefault(moments[0][0], deque()).append(each)
            insort(self._by_address, (each.start, each.number, each))

    @locked
    def cancel(self, destinations: Sequence[Destination], queue: Counter) -> None:
        """Take back as much of `add` as has happened, for a submit that has failed."""
        for each in reversed(destinations):
            self._forget(each)
            if (waiting := self.by_queue.get(queue)) and waiting[-1] is each:
                waiting.pop()

    @locked
    def note_collecting(self, destination: Destination) -> None:
        """The program is about to fill the array itself."""
        destination.leave_unfilled()
        self._overtake(destination)
        self._forget(destination)

    def fill_dropped(self) -> None:
        """In a finaliser that has cut into the library, this is left to the next call."""
        health, listed = self.health, self.by_queue or self._dropped
        if listed and health.state is not State.FORKED and not self._holds_a_lock():
            self._fill_all()

    def _fill_at_drop(self, _: object) -> None:
        """Python swallows what a weak reference's callback raises, so Ctrl-C is sent again."""
        try:
            self.fill_dropped()
        except KeyboardInterrupt:
            self.fill_dropped()
            threading.Timer(CTRL_C_AGAIN_AFTER, interrupt_main).start()

    @kept_open
    @locked
    def _fill_all(self) -> None:
        for queue, waiting in list(self.by_queue.items()):
            while waiting and (waiting[0].has_arrived() or self.health.was_lost):
                self._note_arrival(waiting[0])
                waiting.popleft()
            if not waiting:
                del self.by_queue[queue]
        while self._dropped:
            for each in self._dropped.copy():
                self._fill(each)
                del self._dropped[each]

    def _note_arrival(self, destination: Destination) -> None:
        if (token := destination.token()) is None:
            self._fill(destination)
        elif destination.wanted:
            # Python calls the newer callback first. That is no Python function, so it always runs.
            destination.alarms = (
                weakref.ref(token, self._fill_at_drop),
                on_drop(token, self._dropped, destination),
            )
        else:
            self._forget(destination)

    def _fill(self, destination: Destination) -> None:
        """No worker helps with the copy, since a finaliser on the worker could ask for the lock."""
        queue, value = destination.moments[0]
        if destination.wanted and not (queue.was_forced(value) or self.health.was_lost):
            self._overtake(destination)
            for start, stop in destination.spans:
                destination.readback.read(start, stop, 1)
        destination.leave_unfilled()
        destination.readback.release()
        self._forget(destination)

    def _overtake(self, later: Destination) -> None:
        listed, start, size = self._by_address, later.start, later.readback.size
        low = bisect_left(listed, (start - self._largest + 1,))
        high = bisect_left(listed, (start + size,), low)
        if high - low == 1 and listed[low][2] is later:  # as mostly: no other array is near
            return
        # Those that start at the same address and were submitted later are not visited.
        own, above = bisect_left(listed, (start, later.number)), bisect_left(listed, (start + 1,))
        for other_start, number, other in listed[low:own] + listed[above:high]:
            if number < later.number:
                other.give_up(start - other_start, start - other_start + size)

    def _forget(self, destination: Destination) -> None:
        destination.alarms, listed = (), self._by_address
        index = bisect_left(listed, (destination.start, destination.number))
        if index < len(listed) and listed[index][2] is destination:
            del listed[index]
