"""Futures for points: one sleeping thread for each timeline that is being awaited."""

from __future__ import annotations

import atexit
import itertools
import threading
import weakref
from bisect import bisect_left, insort
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._driver.arguments import UINT64_MAX
from .._driver.errors import DeadlockError
from .._driver.interrupts import uninterrupted
from .blocking import SLICE_NS

if TYPE_CHECKING:
    import asyncio

    from .point import TimelinePoint
    from .semaphore import TimelineSemaphore

# Slices grow to this while nothing happens. A signal still wakes at once, but an error has to wait.
IDLE_SLICE_NS = 400_000_000
Key = tuple[int, int]  # a value, and a ticket
Finish = Callable[[Exception | None], object]
_Entry = tuple[int, int, "TimelinePoint", Finish]
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_exiting = threading.Event()


@atexit.register
def _leave_the_driver() -> None:
    """A thread that is still inside the driver while it is unloaded would crash the process."""
    _exiting.set()
    for thread in list(_threads):
        if thread.is_alive():
            thread.join(1)


class Watcher:
    """Tells those who await points of one timeline when to go on. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: list[_Entry] = []  # ascending
        self._tickets = itertools.count()
        self._thread: threading.Thread | None = None

    def future(self, point: TimelinePoint) -> Future[TimelinePoint]:
        future: Future[TimelinePoint] = Future()

        def finish(error: Exception | None) -> None:
            with suppress(InvalidStateError):  # cancelled just now
                future.set_exception(error) if error else future.set_result(point)

        def forget_if_cancelled(_: object) -> None:
            if future.cancelled():
                future.set_running_or_notify_cancel()  # for concurrent.futures.wait()
                self.forget(key)

        key = self.watch(point, finish)
        future.add_done_callback(forget_if_cancelled)
        return future

    def watch(self, point: TimelinePoint, finish: Finish) -> Key:
        """Call `finish` with None once the point is reached, or with the reason why it is not."""
        key, timeline = (point._value, next(self._tickets)), point._semaphore
        if point.reached:
            finish(None)
            return key
        with self._lock:
            insort(self._entries, (*key, point, finish))
            if self._thread is None or not self._thread.is_alive():
                self._start(timeline)
        # The thread may have seen the value go by just before the entry was there.
        if point._value <= timeline._seen and self.forget(key):
            finish(None)
        return key

    @uninterrupted()  # Thread.start turns Ctrl-C at the wrong moment into a RuntimeError
    def _start(self, timeline: TimelineSemaphore) -> None:
        name = f"timeline watcher of {timeline._label}"
        self._thread = threading.Thread(None, self._run, name, [timeline], daemon=True)
        _threads.add(self._thread)
        self._thread.start()

    def forget(self, key: Key) -> bool:
        with self._lock:
            index = bisect_left(self._entries, key)
            found = index < len(self._entries) and self._entries[index][:2] == key
            if found:
                del self._entries[index]
            return found

    def _run(self, timeline: TimelineSemaphore) -> None:
        counter, me, sleep = timeline._counter, threading.current_thread(), SLICE_NS
        while self._thread is me and not _exiting.is_set():
            try:
                # Sleep until the counter moves at all. A lower value that is asked for meanwhile
                # then needs no wake-up call, which would take a wait-any: Mesa spins in those.
                before, counter = counter, timeline._read(min(counter + 1, UINT64_MAX), sleep)
                sleep = min(2 * sleep, IDLE_SLICE_NS) if counter == before else SLICE_NS
                self._resolve(counter)
                if counter == before:
                    self._fail_hopeless()
            except Exception as error:
                self._resolve(timeline._final)
                self._fail(0, error)
                before = counter
            with self._lock:
                if counter == before and not self._entries and self._thread is me:
                    self._thread = None

    def _resolve(self, counter: int) -> None:
        with self._lock:
            count = bisect_left(self._entries, (counter + 1,))
            due, self._entries[:count] = self._entries[:count], []
        for *_, finish in due:
            finish(None)

    def _fail_hopeless(self) -> None:
        while (last := self._entries[-1:]) and last[0][2]._hopeless():
            value, _, point, _ = last[0]
            self._fail(value, DeadlockError(f"this wait could never end: {point.explain()}"))

    def _fail(self, value: int, error: Exception) -> None:
        """Fail the entries from `value` upwards."""
        with self._lock:
            start = bisect_left(self._entries, (value,))
            failed, self._entries[start:] = self._entries[start:], []
        for *_, finish in failed:
            finish(error)


def asyncio_future(future: Future[Any]) -> asyncio.Future[Any]:
    """Like `asyncio.wrap_future`, but silent if the loop has been closed in the meantime."""
    import asyncio  # here, since importing it takes longer than importing this library

    loop = asyncio.get_running_loop()
    result = loop.create_future()

    def copy_outcome() -> None:
        if not result.done():
            if error := future.exception():
                result.set_exception(error)
            else:
                result.set_result(future.result())

    def hand_over(_: object) -> None:
        if not future.cancelled():
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(copy_outcome)

    result.add_done_callback(lambda _: future.cancel())
    future.add_done_callback(hand_over)
    return result
