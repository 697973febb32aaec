"""Data on its way from the GPU to the host."""

from __future__ import annotations

from _thread import RLock  # `threading` wraps it in a Python function
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from time import perf_counter_ns
from typing import Any

from .._basics.errors import DestroyedObjectError, UsageError
from .._basics.interrupts import locked
from .._lifetime import new_token
from .._memory.transfers import Readback
from .._submit.recording import Recording
from .._sync.awaiting import let_others_run, outcome
from .._sync.blocking import Polled, block, time_left, time_limit
from .._sync.semaphore import HasPoint, TimelinePoint, TimelineSemaphore, point_at
from .._sync.uncollected import Destination

# An await copies this many bytes at a time on the loop's own thread, and lets other tasks run in
# between. A worker would still be writing the program's array after the await was cancelled.
_SLICE = 4 << 20


class Download(HasPoint):
    """From `commands.download` or `staging.download`. Collect it with `result()` or `await`.

    It stays available for as long as you keep this object, even after the device is gone. It goes
    wherever a point does. If you drop it uncollected, its `into` is filled before any wait that
    covers the download returns. Thread-safe.
    """

    def __init__(
        self, recording: Recording, semaphore: TimelineSemaphore, readback: Readback
    ) -> None:
        self._recording = recording
        self._timeline = recording.timeline
        self._semaphore = semaphore
        self._readback: Readback | None = readback  # until it has been collected
        self._size = readback.size
        self._result: object = None
        self._lock = RLock()
        self._destination: Destination | None = None
        transfers = recording.transfers  # read once, since closing may take it away
        if readback.into is not None and readback.size and transfers:
            self._token = new_token()
            self._destination = Destination(readback, self._token)
            transfers.destinations.append(self._destination)

    @property
    def point(self) -> TimelinePoint:
        """The point of the GPU's copy. Raises `UsageError` until that has been submitted."""
        return point_at(self._semaphore, self._timeline, self._value())

    def result(self, timeout: float | None = None) -> Any:
        """The array given as `into`, which this call fills, or else a `bytearray`.

        Raises `TimeoutError` after `timeout` seconds, and `DestroyedObjectError` if the command
        buffer was discarded, or the device was closed before what the copy waits for had come.
        With no timeout, raises `DeadlockError` if nothing could submit it or open its gate.
        """
        if self._readback is not None:
            try:
                self._wait(None if timeout is None else time_limit(timeout))
                self._timeline.logical.health.keep_open(self._collect, 0, self._size)
            except BaseException as error:
                self._note_failure(error)
                raise
            if self._size >= _SLICE:
                self._timeline.logical.reclaim()  # staging memory beyond the budget
        return self._result

    def wait(self, timeout: float | None = None) -> bool:
        """Like `result()`, but says whether the data has arrived."""
        try:
            self.result(timeout)
        except TimeoutError:
            return False
        return True

    def __await__(self) -> Generator[Any, None, Any]:
        if self._readback is None:
            return self._result
        try:
            if not self._recording.value:
                yield from self._submit_or_discard().__await__()
            if not self._timeline.destroyed:
                yield from self.point.__await__()
            if self._size > _SLICE:
                yield from self._collect_in_slices().__await__()
        except BaseException as error:
            self._note_failure(error)
            raise
        return self.result()

    def _note_failure(self, error: BaseException) -> None:
        """After Ctrl-C or a cancellation the array is the program's again. The traceback keeps this
        download for any time, so its drop must not write the array."""
        if self._destination is not None and not isinstance(error, Exception):
            self._destination.leave_unfilled()

    async def _submit_or_discard(self) -> None:
        recording, future = self._recording, Future[None]()

        def wake(_: object = None) -> None:
            with suppress(InvalidStateError):  # cancelled, or woken twice
                future.set_result(None)

        try:
            recording.call_at_end(wake)
            alarm = recording.call_when_dropped(wake)
            if alarm and not self._abandoned():
                await outcome(future)
        finally:
            recording.cancel_call(wake)

    async def _collect_in_slices(self) -> None:
        self._wait(None)  # the point is reached, but the data may not be what was asked for
        logical = self._timeline.logical
        for start in range(0, self._size, _SLICE):
            await let_others_run()
            logical.health.keep_open(self._collect, start, min(start + _SLICE, self._size))
        logical.reclaim()

    def _value(self) -> int:
        recording = self._recording
        if recording.value:
            return recording.value
        if self._abandoned():
            raise DestroyedObjectError(f"this download never ran: {recording} was discarded")
        raise UsageError(f"this download has no point yet: submit {recording} first")

    def _abandoned(self) -> bool:
        recording = self._recording
        return recording.destroyed or not recording.reachable() or self._timeline.destroyed

    def _wait_for_submit(self, limit: int | None) -> None:
        reason = f"this download is in {self._recording}, which has not been submitted"
        if not block(Polled(self._abandoned, reason, gated=True), limit):  # a submit, too
            raise TimeoutError(reason)

    def _wait(self, limit: int | None) -> None:
        timeline, logical = self._timeline, self._timeline.logical
        if not self._recording.value:
            start = perf_counter_ns()
            self._wait_for_submit(limit)
            limit = time_left(limit, start)
        value = self._value()
        if not timeline.destroyed and not logical.wait(timeline, value, limit):
            raise TimeoutError(logical.explainer.explain(timeline, value))
        if timeline.destroyed and (value > timeline.poll(value) or logical.health.was_lost):
            timeline.check()
        if timeline.was_forced(value):  # only now, since closing notes it before the copy runs
            raise DestroyedObjectError(
                "this download was behind a gate that nobody opened before its semaphore was "
                "destroyed, so it does not hold the data that was asked for"
            )

    @locked
    def _collect(self, start: int, stop: int) -> None:
        """The caller has collected the bytes before `start`."""
        if (readback := self._readback) is not None:
            if self._timeline.destroyed and self._timeline.logical.health.was_lost:
                self._timeline.check()  # closing has freed the memory without saving it
            if self._destination is not None and not start:
                self._timeline.logical.uncollected.note_collecting(self._destination)
            result = readback.read(start, stop)
            if stop == self._size:
                self._result, self._readback = result, None
                readback.release()
                self._destination = None

    def __repr__(self) -> str:
        where = f"at {self.point}" if self._recording.value else "not submitted"
        return f"<Download of {self._size} bytes, {where}>"
