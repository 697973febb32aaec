"""Data on its way from the GPU to the host."""

from __future__ import annotations

import threading
from collections.abc import Generator
from time import perf_counter_ns
from typing import Any, Protocol

from .._driver import workers
from .._driver.errors import DestroyedObjectError, UsageError
from .._driver.interrupts import locked
from .._sync.awaiting import outcome
from .._sync.blocking import Polled, block, time_left, time_limit
from .._sync.semaphore import HasPoint, TimelinePoint, TimelineSemaphore, point_at
from .recording import Recording

_TOO_LONG_FOR_A_LOOP = 1 << 20  # bytes to copy


class Readback(Protocol):
    """The staging memory that the GPU copies to. It is reused once this object is gone."""

    size: int

    def collect(self) -> Any:
        """Copy the data out, to the caller's array or to a new `bytearray`, and return that."""


class Download(HasPoint):
    """From `commands.download` or `staging.download`. Collect it with `result()` or `await`.

    It stays available for as long as you keep this object, even after the device is gone. It goes
    wherever a point does. Thread-safe.
    """

    def __init__(
        self, recording: Recording, semaphore: TimelineSemaphore, readback: Readback
    ) -> None:
        self._recording = recording
        self._timeline = recording.pool.timeline
        self._semaphore = semaphore
        self._readback: Readback | None = readback  # until it has been collected
        self._size = readback.size
        self._result: Any = None
        self._lock = threading.RLock()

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
            self._wait(None if timeout is None else time_limit(timeout))
            self._timeline.context.health.keep_open(self._collect)
        return self._result

    def wait(self, timeout: float | None = None) -> bool:
        """Like `result()`, but says whether the data has arrived."""
        try:
            self.result(timeout)
        except TimeoutError:
            return False
        return True

    def __await__(self) -> Generator[Any, None, Any]:
        if self._readback is not None:
            if not self._recording.value:
                yield from outcome(workers.start(self._wait_for_submit, None)).__await__()
            if not self._timeline.destroyed:
                yield from self.point.__await__()
            if self._size > _TOO_LONG_FOR_A_LOOP:
                yield from outcome(workers.start(self.result)).__await__()
        return self.result()

    def _value(self) -> int:
        recording = self._recording
        if recording.value:
            return recording.value
        if self._abandoned():
            raise DestroyedObjectError(f"this download never ran: {recording} was discarded")
        raise UsageError(f"this download has no point yet: submit {recording} first")

    def _abandoned(self) -> bool:
        return not self._recording.reachable() or self._timeline.destroyed

    def _wait_for_submit(self, limit: int | None) -> None:
        reason = f"this download is in {self._recording}, which has not been submitted"
        if not block(Polled(self._abandoned, reason, workers.alone), limit):  # a submit, too
            raise TimeoutError(reason)

    def _wait(self, limit: int | None) -> None:
        timeline, context = self._timeline, self._timeline.context
        if not self._recording.value:
            start = perf_counter_ns()
            self._wait_for_submit(limit)
            limit = time_left(limit, start)
        value = self._value()
        if not timeline.destroyed and not context.wait(timeline, value, limit):
            raise TimeoutError(context.explainer.explain(timeline, value))
        if timeline.destroyed and (value > timeline.poll(value) or context.health.was_lost):
            timeline.check()
        if timeline.was_forced(value):  # only now, since closing notes it before the copy runs
            raise DestroyedObjectError(
                "this download was behind a gate that nobody opened before its semaphore was "
                "destroyed, so it does not hold the data that was asked for"
            )

    @locked
    def _collect(self) -> None:
        if self._readback is not None:
            self._result = self._readback.collect()
            self._readback = None

    def __repr__(self) -> str:
        where = f"at {self.point}" if self._recording.value else "not submitted"
        return f"<Download of {self._size} bytes, {where}>"
