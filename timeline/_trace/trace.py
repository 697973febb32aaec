"""A trace of one device: what each thread asked for, and what each queue did about it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from time import perf_counter_ns

from .._basics.errors import TimelineError, UsageError, wrong_type
from .._basics.interrupts import locked
from .._device.device import Device
from .._lifetime import Child, Object
from .._submit.logical import LogicalDevice, logical_device_of
from .._submit.raw_commands import Commands
from .._submit.recording import Recording
from .._submit.submitter import Submitter
from .._sync.blocking import block, time_left
from .._sync.counter import Counter, Moment, name_of
from .._sync.links import Links
from .._sync.logical import MomentWait
from .clock import CalibratedClock, Clock
from .events import Events, Slice
from .marks import Marks, obstacle
from .signals import Signals
from .summary import QueueTotals, Totals
from .track import QueueTrack

LAST_WORK_NS = 1_000_000_000  # how long the end of a trace gives work that is still running


def trace(device: Device, path: str | os.PathLike[str]) -> Trace:
    """For `with`: record the device's submits and waits in a file that Perfetto opens.

    Raises `OSError` if `path` cannot be written, and `UsageError` if the device is being traced.
    """
    return Trace(device, path)


class Tracer(Child):
    """The device's `Observer`. Thread-safe, by the device's lock: one of its own would be taken
    both before and after that."""

    freed_when_dropped = False

    def __init__(
        self, logical: LogicalDevice, device: Device, path: str | os.PathLike[str]
    ) -> None:
        self.parent = self._logical = logical
        self._lock = logical.lock
        self._totals = Totals()
        self._tracks: dict[Counter, QueueTrack] = {}
        self._recording = False
        self._ended_at = 0
        if other := logical.observe(self):
            raise UsageError(f"{device} is being traced already, by {other}")
        with ExitStack() as on_failure:
            on_failure.callback(logical.observe, None)
            self._events = Events(path)
            on_failure.callback(self.release)
            self._signals = Signals(self._signals_so_far())
            for queue in logical.queues:
                self._add_track(queue)
            on_failure.pop_all()
        self._started_at = perf_counter_ns()
        self._recording = True

    @locked
    def _signals_so_far(self) -> dict[Counter, int]:
        pending = self._logical.order.pending
        return {
            counter: max(
                counter.poll(), counter.last, *(signal.value for signal in pending(counter))
            )
            for counter in self._logical.schedule.counters()
        }

    def _add_track(self, queue: Submitter) -> None:
        logical = self._logical
        reason = obstacle(logical, queue.family)
        kind = CalibratedClock if "VK_EXT_calibrated_timestamps" in logical.extensions else Clock
        clock = None if reason else kind(logical, queue.family.index)
        totals = QueueTotals(queue.timeline.label, clock, reason)
        self._tracks[queue.timeline] = QueueTrack(queue, totals, self._events, self._signals)
        self._totals.queues.append(totals)

    @locked
    def summary(self) -> str:
        if self._recording:
            self._collect()
        return self._totals.describe((self._ended_at or perf_counter_ns()) - self._started_at)

    @locked
    def waited(self, start: int, moment: Moment | None, done: bool) -> None:
        end = perf_counter_ns()
        if self._recording:
            reason = "a fence" if moment is None else moment[0].label
            wait = self._draw(start, end, "wait", f"wait for {reason}", moment, reached=done)
            self._totals.blocked(reason, end - start)
            self._collect()
            if done and moment and (source := self._signals.source(*moment)):
                self._events.arrow(source, "release", wait)

    @locked
    def signalling(self, start: int, moment: Moment) -> None:
        if self._recording:
            counter, value = moment
            piece = self._draw(
                start, perf_counter_ns(), "signal", f"signal {counter.label}", moment
            )
            self._signals.add(counter, value, piece)

    @locked
    def presented(self, start: int, call: str, moment: Moment | None) -> None:
        end = perf_counter_ns()
        if self._recording:
            self._draw(start, end, call, call, moment)
            self._totals.blocked(call, end - start)
            self._totals.presented = True

    @locked
    def submitting(
        self, moment: Moment, batch: Sequence[Commands], label: str | None
    ) -> Sequence[Commands]:
        return self._tracks[moment[0]].before(moment[1], batch, label) if self._recording else batch

    @locked
    def submitted(self, queue: Counter, links: Links | None) -> None:
        if self._recording:
            self._tracks[queue].after(links)
            self._collect()

    def begin_slice(self, recording: Recording) -> Marks | None:
        gpu = self._logical.gpu
        if not gpu.families[recording.family.index].timestampValidBits:
            return None
        marks = recording.marks if isinstance(recording.marks, Marks) else Marks(recording)
        recording.marks = marks
        marks.begin()
        return marks

    def _draw(
        self, start: int, end: int, kind: str, name: str, moment: Moment | None, **more: object
    ) -> Slice:
        piece = Slice(self._events.thread_track(), max(start, self._events.origin), end)
        self._events.draw(piece, kind, name, point=moment and name_of(moment), **more)
        return piece

    def _collect(self) -> None:
        progress = not self._logical.health.was_lost  # a lost device's timestamps mean nothing
        while progress:
            progress = any([track.collect() for track in self._tracks.values()])  # noqa: C419  # all of them

    def let_work_finish(self) -> None:
        logical, start = self._logical, perf_counter_ns()
        with suppress(TimelineError):
            for queue in logical.queue_counters:
                wait = MomentWait(logical, queue, logical.order.last_backed(queue))
                block(wait, time_left(LAST_WORK_NS, start))

    def release(self) -> None:
        self._logical.observe(None)
        try:
            self._finish()
        finally:
            self._tracks = {}

    @locked
    def _finish(self) -> None:
        was_recording, self._recording = self._recording, False
        self._ended_at = perf_counter_ns()
        try:
            self._collect()
        finally:
            lines = self.summary().split("\n  ") if was_recording else []
            self._events.close({"gpu": self._logical.gpu.name, "summary": lines})


class Trace(Object[Tracer]):
    """From `trace(device, path)`. Records until `destroy()`. Thread-safe."""

    def __init__(self, device: Device, path: str | os.PathLike[str]) -> None:
        logical, self._device = logical_device_of(device), device
        if not isinstance(path, (str, os.PathLike)):
            raise wrong_type("path", "a file's path", path)
        self._create(logical, None, Tracer, logical, device, path)

    def summary(self) -> str:
        """How busy each queue was, what the host waited for, and what the program is bound by."""
        return self._inner.summary()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            with suppress(OSError):  # a full disk must not mask the exception
                self.destroy()
            return
        try:
            self._inner.let_work_finish()
        finally:
            self.destroy()
