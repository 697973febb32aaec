"""Futures for points: one sleeping thread for each timeline that is being awaited."""

from __future__ import annotations

import atexit
import itertools
import threading
import weakref
from bisect import bisect_left, insort
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._driver.arguments import UINT64_MAX
from .._driver.errors import DeadlockError
from .blocking import SLICE_NS

if TYPE_CHECKING:
    import asyncio

    from .point import TimelinePoint
    from .semaphore import TimelineSemaphore

_Entry = tuple[int, int, "TimelinePoint", "Future[TimelinePoint]"]  # value and ticket first
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_exiting = threading.Event()


@atexit.register
def _leave_the_driver() -> None:
    """A thread that is still inside the driver while it is unloaded would crash the process."""
    _exiting.set()
    for thread in list(_threads):
        if thread.is_alive():
            thread.join(1)


def other_threads_exist() -> bool:
    """Whether any thread but the caller could still act. Ours only watch."""
    return sum(thread not in _threads for thread in threading.enumerate()) > 1


class Watcher:
    """The futures of one timeline. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: list[_Entry] = []  # ascending
        self._tickets = itertools.count()
        self.thread: threading.Thread | None = None

    def watch(self, point: TimelinePoint) -> Future[TimelinePoint]:
        future: Future[TimelinePoint] = Future()
        if point.reached:
            future.set_result(point)
            return future
        key = (point._value, next(self._tickets))
        with self._lock:
            insort(self._entries, (*key, point, future))
            if self.thread is None or not self.thread.is_alive():
                name = f"timeline watcher of {point._semaphore._label}"
                self.thread = threading.Thread(
                    None, self._run, name, [point._semaphore], daemon=True
                )
                _threads.add(self.thread)
                self.thread.start()
        future.add_done_callback(lambda done: self._forget(key, done))
        # The thread may have seen the value go by just before the entry was there.
        self._resolve(point._semaphore._seen)
        return future

    def _forget(self, key: tuple[int, int], future: Future[TimelinePoint]) -> None:
        if future.cancelled():
            future.set_running_or_notify_cancel()  # or concurrent.futures.wait() would not see it
            with self._lock:
                index = bisect_left(self._entries, key)
                if index < len(self._entries) and self._entries[index][3] is future:
                    del self._entries[index]

    def _run(self, timeline: TimelineSemaphore) -> None:
        counter = timeline._counter
        while not _exiting.is_set():
            try:
                # Sleep until the counter moves at all. A lower value that is asked for meanwhile
                # then needs no wake-up call, which would take a wait-any: Mesa spins in those.
                before, counter = counter, timeline._read(min(counter + 1, UINT64_MAX), SLICE_NS)
                self._resolve(counter)
                if counter == before:
                    self._fail_hopeless()
            except Exception as error:
                self._resolve(timeline._final)
                self._fail(0, error)
                before = counter
            with self._lock:
                if counter == before and not self._entries:
                    self.thread = None
                    return

    def _resolve(self, counter: int) -> None:
        with self._lock:
            count = bisect_left(self._entries, (counter + 1,))
            due, self._entries[:count] = self._entries[:count], []
        for _, _, point, future in due:
            with suppress(InvalidStateError):  # cancelled just now
                future.set_result(point)

    def _fail_hopeless(self) -> None:
        while (last := self._entries[-1:]) and last[0][2]._hopeless():
            value, _, point, _ = last[0]
            self._fail(value, DeadlockError(f"this wait could never end: {point.explain()}"))

    def _fail(self, value: int, error: Exception) -> None:
        """Fail the futures from `value` upwards."""
        with self._lock:
            start = bisect_left(self._entries, (value,))
            failed, self._entries[start:] = self._entries[start:], []
        for *_, future in failed:
            with suppress(InvalidStateError):
                future.set_exception(error)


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
