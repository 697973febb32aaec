"""Futures for points: one sleeping thread for each timeline that is being awaited."""

from __future__ import annotations

import atexit
import itertools
import threading
from bisect import bisect_left, insort
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple, TypeVar

from .._basics.arguments import UINT64_MAX
from .._basics.errors import DeadlockError, TimelineError
from .._basics.interrupts import locked, uninterrupted
from .._basics.workers import LibraryThread, exiting
from .blocking import SLICE_NS
from .counter import Counter
from .logical import LogicalDeviceBase

# Slices grow to this while nothing happens. A signal still wakes at once, but an error has to wait.
IDLE_SLICE_NS = 400_000_000
Key = tuple[int, int]  # a value, and a ticket
Finish = Callable[[Exception | None], object]
_Result = TypeVar("_Result")
_exiting = threading.Event()


class _Entry(NamedTuple):
    value: int
    ticket: int
    finish: Finish
    runs_callbacks: bool  # whether `finish` may run the program's callbacks


class _WatcherThread(LibraryThread):
    def __init__(self, watcher: Watcher, name: str) -> None:
        super().__init__(target=watcher.run, name=name, daemon=True)
        self._watcher = watcher

    def could_signal(self) -> bool:
        return self._watcher.may_run_callbacks()


@atexit.register
def _leave_the_driver() -> None:
    """A thread that is still inside the driver while it is unloaded would crash the process."""
    _exiting.set()
    for thread in threading.enumerate():
        if isinstance(thread, _WatcherThread) and thread.is_alive():
            thread.join(1)


class Watcher:
    """Tells those who await values of one timeline when to go on. Thread-safe."""

    def __init__(self, logical: LogicalDeviceBase, counter: Counter) -> None:
        self._logical = logical
        self._counter = counter
        self._lock = logical.lock
        self._entries: list[_Entry] = []  # ascending
        self._finishing: list[_Entry] = []
        self._tickets = itertools.count()
        self._running = False

    @uninterrupted
    def future(self, value: int, result: _Result) -> Future[_Result]:
        future: Future[_Result] = Future()

        def finish(error: Exception | None) -> None:
            self._logical.uncollected.fill_dropped()
            with suppress(InvalidStateError):  # cancelled just now
                future.set_exception(error) if error else future.set_result(result)

        def forget_if_cancelled(_: object) -> None:
            if future.cancelled():
                future.set_running_or_notify_cancel()  # for concurrent.futures.wait()
                self.forget(key)

        if exiting():  # no thread will watch, so the caller waits here
            try:
                self._logical.wait(self._counter, value)
            except TimelineError as error:
                finish(error)
                return future
        key = self.watch(value, finish, True)
        future.add_done_callback(forget_if_cancelled)
        return future

    @uninterrupted
    def watch(self, value: int, finish: Finish, runs_callbacks: bool = False) -> Key:
        """Call `finish` with None once the value is reached, or with the reason why it is not."""
        key = value, next(self._tickets)
        if self._counter.reaches(value):
            finish(None)
            return key
        if self._add(_Entry(*key, finish, runs_callbacks)) and not exiting():
            _WatcherThread(self, f"timeline watcher of {self._counter.label}").start()
        # The thread may have seen the value go by just before the entry was there.
        if value <= self._counter.value and not self._counter.destroyed and self.forget(key):
            finish(None)
        return key

    @locked
    def _add(self, entry: _Entry) -> bool:
        """Says whether a thread has to be started."""
        insort(self._entries, entry)
        was_running, self._running = self._running, True
        return not was_running

    @locked
    def forget(self, key: Key) -> bool:
        index = bisect_left(self._entries, key)
        found = index < len(self._entries) and self._entries[index][:2] == key
        if found:
            del self._entries[index]
        return found

    @locked
    def may_run_callbacks(self) -> bool:
        """Whether a future of the program's can finish with no help from the host."""
        if any(entry.runs_callbacks for entry in self._finishing):
            return True
        first = next((entry for entry in self._entries if entry.runs_callbacks), None)
        return bool(first and not self._logical.order.hopeless(self._counter, first.value, False))

    def run(self) -> None:
        counter, seen, sleep = self._counter, self._counter.value, SLICE_NS
        while not _exiting.is_set():
            before = seen
            try:
                # Sleep until the counter moves at all. A lower value that is asked for meanwhile
                # then needs no wake-up call, which would take a wait-any: Mesa spins in a wait-any.
                seen = counter.read(min(seen + 1, UINT64_MAX), sleep)
                counter.check()
                self._finish(0, seen, None)
                if seen == before:
                    self._fail_hopeless()
            except TimelineError as error:
                self._fail_unreached(error)
                before = seen
            sleep = min(2 * sleep, IDLE_SLICE_NS) if seen == before else SLICE_NS
            if seen == before and self._stop_if_idle():
                return

    @locked
    def _stop_if_idle(self) -> bool:
        self._running = bool(self._entries)
        return not self._running

    def _fail_hopeless(self) -> None:
        logical, counter = self._logical, self._counter
        while last := self._entries[-1:]:
            value = last[0].value
            if not logical.order.hopeless(counter, value, True) or counter.destroyed:
                return
            if not logical.health.alive:  # closing has destroyed the gate, and will end the wait
                return
            reason = logical.explainer.explain(counter, value)
            self._finish(value, UINT64_MAX, DeadlockError(f"this wait could never end: {reason}"))

    def _fail_unreached(self, error: Exception) -> None:
        """The timeline is destroyed or lost. What it had reached before still counts."""
        with suppress(TimelineError):
            while (first := self._entries[:1]) and self._counter.reaches(first[0].value):
                self._finish(0, first[0].value, None)
        self._finish(0, UINT64_MAX, error)

    def _finish(self, low: int, high: int, error: Exception | None) -> None:
        self._take(low, high)
        try:
            for entry in self._finishing:
                entry.finish(error)
        finally:
            self._finishing = []

    @locked
    def _take(self, low: int, high: int) -> None:
        span = slice(bisect_left(self._entries, (low,)), bisect_left(self._entries, (high + 1,)))
        self._finishing = self._entries[span]
        del self._entries[span]
