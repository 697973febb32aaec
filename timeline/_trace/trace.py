"""A trace of one device: what each thread asked for, and what each queue did about it."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from time import perf_counter_ns

from .._device.device import Device
from .._driver.binding import NULL
from .._driver.errors import TimelineError, UsageError, wrong_type
from .._sync import order
from .._sync.blocking import block, time_left
from .._sync.context import DeviceObject
from .._sync.point import NO_TIMELINE, TimelinePoint
from .events import Events, Slice
from .signals import Signals
from .summary import Totals
from .track import QueueTrack

LAST_WORK_NS = 1_000_000_000  # how long the end of a trace gives work that is still running


def trace(device: Device, path: str | os.PathLike[str]) -> Trace:
    """For `with`: record the device's submits and waits in a file that Perfetto opens."""
    return Trace(device, path)


class Trace(DeviceObject):
    """Records from its creation until `destroy()`. Thread-safe."""

    def __init__(self, device: Device, path: str | os.PathLike[str]) -> None:
        self._attach(device, None)
        if not isinstance(path, (str, os.PathLike)):
            raise wrong_type("path", "a file's path", path)
        if self._context.observer is not None:
            raise UsageError(f"{device} is being traced already, by {self._context.observer}")
        self._device = device
        self._lock = self._context.lock  # one of our own would be taken in both orders
        self._events = Events(path)
        self._signals = Signals(self._context.all_timelines())
        self._totals = Totals()
        self._tracks: list[QueueTrack] = []
        self._started_at = self._ended_at = 0
        self._register(self._context, NULL, None)
        with ExitStack() as on_failure:
            on_failure.callback(self.destroy)
            for queue in device.queues:
                self._tracks.append(QueueTrack(self, queue))
                self._totals.queues.append(self._tracks[-1].totals)
            self._started_at = perf_counter_ns()
            for queue, track in zip(device.queues, self._tracks, strict=True):
                queue._hook = track
            self._context.observer = self
            on_failure.pop_all()

    def summary(self) -> str:
        """How busy each queue was, what the host waited for, and what the program is bound by."""
        with self._lock:
            if not self._destroyed:
                self._collect()
            return self._totals.describe((self._ended_at or perf_counter_ns()) - self._started_at)

    def _waited(self, start: int, point: TimelinePoint | None, done: bool) -> None:
        end = perf_counter_ns()
        if point is not None and point._semaphore is NO_TIMELINE:
            return
        with self._lock:
            if self._destroyed:
                return
            reason = "a fence" if point is None else point._semaphore._label
            wait = self._draw(start, end, "wait", f"wait for {reason}", point, reached=done)
            self._totals.blocked(reason, end - start)
            self._collect()
            if done and point is not None:
                source = self._signals.source(point._semaphore, point._value)
                if source:
                    self._events.arrow(source, "release", wait)

    def _signalling(self, start: int, point: TimelinePoint) -> None:
        with self._lock:
            if not self._destroyed:
                name = f"signal {point._semaphore._label}"
                piece = self._draw(start, perf_counter_ns(), "signal", name, point)
                self._signals.add(point._semaphore, point._value, piece)

    def _presented(self, start: int, call: str, point: TimelinePoint | None) -> None:
        end = perf_counter_ns()
        with self._lock:
            if not self._destroyed:
                self._draw(start, end, call, call, point)
                self._totals.blocked(call, end - start)
                self._totals.presented = True

    def _draw(
        self,
        start: int,
        end: int,
        kind: str,
        name: str,
        point: TimelinePoint | None,
        **more: object,
    ) -> Slice:
        piece = Slice(self._events.thread_track(), max(start, self._events.origin), end)
        self._events.draw(piece, kind, name, point=None if point is None else str(point), **more)
        return piece

    def _collect(self) -> None:
        if not self._context.broken:  # a lost device's timestamps mean nothing
            for track in self._tracks:
                track.collect()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            with suppress(OSError):  # a full disk must not mask it
                self.destroy()
            return
        try:
            self._let_work_finish()
        finally:
            self.destroy()

    def _let_work_finish(self) -> None:
        start = perf_counter_ns()
        with suppress(TimelineError):
            for queue in self._context.queues:
                point = queue._point(order.last_backed(queue))
                block(point, time_left(LAST_WORK_NS, start), None)

    def _release(self) -> None:
        self._context.observer = None
        for queue in self._device.queues:
            queue._hook = None
        with self._lock:  # a submit that has its timestamps has claimed its point, too
            self._ended_at = perf_counter_ns()
            try:
                self._collect()
            finally:
                for track in self._tracks:
                    self._context.retire(track.free)
                lines = self.summary().split("\n  ") if self._totals.queues else []
                self._events.close({"gpu": self._device.gpu_name, "summary": lines})
