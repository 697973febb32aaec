"""Points that CUDA streams wait for, and points that they signal.

A queue's own timeline is never exported, since CUDA could then move it. Each direction has shared
timelines of its own, with one signaller each, so that their counters rise in order.
"""

from __future__ import annotations

import logging
import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from .._device.device import Device
from .._device.queue import Queue
from .._driver.errors import ResultError, wrong_type
from .._sync import draining, order, sharing
from .._sync.context import context_of
from .._sync.links import Waits
from .._sync.point import NO_TIMELINE, TimelinePoint
from .._sync.semaphore import PrivateTimeline, TimelineSemaphore
from ._driver import Cuda, Stream, cuda_for, stream_handle

log = logging.getLogger("timeline")
_making = threading.Lock()


def stream_wait(stream: Stream, point: TimelinePoint) -> None:
    """Make the stream's later work wait for the point. The host does not wait."""
    handle = stream_handle(stream)
    if not isinstance(point, TimelinePoint):
        raise wrong_type("point", "a TimelinePoint", point)
    if point._semaphore is not NO_TIMELINE:
        point._semaphore._check()
        bridge_for(point._semaphore._context.device).wait(handle, point)


def stream_point(device: Device, stream: Stream) -> TimelinePoint:
    """A point that is reached once the stream has done all the work that it has now."""
    return bridge_for(device).signal(stream_handle(stream))


def bridge_for(device: Device) -> Bridge:
    context = context_of(device)
    with _making:
        if Bridge not in context.add_ons:
            sharing.require(context)
            context.add_ons[Bridge] = Bridge(device, cuda_for(device._gpu.uuid, device.gpu_name))
    bridge = context.add_ons[Bridge]
    assert isinstance(bridge, Bridge)
    return bridge


class _Imported:
    """A timeline as CUDA sees it."""

    def __init__(self, cuda: Cuda, timeline: TimelineSemaphore) -> None:
        self._cuda, driver = cuda, cuda.driver
        description = driver.CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC()
        kinds = driver.CUexternalSemaphoreHandleType
        description.type = kinds.CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD
        with sharing.export(timeline) as exported, cuda:
            fd = os.dup(exported.fileno())
            handle = cuda.import_fd("cuImportExternalSemaphore", description, fd)
        cuda.free_after(self, "cuDestroyExternalSemaphore", handle)
        self._handles = [handle]
        self._wait = [driver.CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS()]
        self._signal = [driver.CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS()]

    def wait(self, stream: int, value: int) -> None:
        self._enqueue("cuWaitExternalSemaphoresAsync", self._wait, stream, value)

    def signal(self, stream: int, value: int) -> None:
        self._enqueue("cuSignalExternalSemaphoresAsync", self._signal, stream, value)

    def _enqueue(self, call: str, parameters: list[Any], stream: int, value: int) -> None:
        parameters[0].params.fence.value = value
        with self._cuda:
            self._cuda.call(call, self._handles, parameters, 1, stream)


class _StreamTimeline(PrivateTimeline):
    """Signalled by one stream at a time."""

    _stream = -1  # CUDA's id, which unlike a handle is never used again

    def _checked_value(self, value: int) -> int:
        return self._at_most(value, self._promised)


class Bridge:
    """The shared timelines of one device. Thread-safe."""

    def __init__(self, device: Device, cuda: Cuda) -> None:
        self.cuda = cuda
        self._device = device
        self._lock = threading.RLock()  # for CUDA's calls, which may block: relays never take it
        self._imported: dict[TimelineSemaphore, _Imported] = {}
        self._from_queues: dict[Queue, TimelineSemaphore] = {}
        self._from_streams: list[_StreamTimeline] = []
        self._relays: list[TimelineSemaphore] = []  # signalled by the host

    def signal(self, stream: int) -> TimelinePoint:
        with self._lock:
            with self.cuda:
                identity = int(self.cuda.call("cuStreamGetId", stream))
            timeline = self._timeline_of(identity)
            value = timeline._reserved = timeline._reserved + 1  # never used twice, even on Ctrl-C
            self._imported[timeline].signal(stream, value)
            timeline._promised = value
            return timeline._point(value)

    def _timeline_of(self, stream: int) -> _StreamTimeline:
        timelines = self._from_streams
        found = next((t for t in timelines if t._stream == stream), None)
        found = found or next((t for t in timelines if t._read() >= t._reserved), None)
        if found is None:
            found = _StreamTimeline(self._device, f"CUDA stream #{len(timelines)}", exportable=True)
            self._share(found)
            timelines.append(found)
        found._stream = stream
        return found

    def wait(self, stream: int, point: TimelinePoint) -> None:
        if point._semaphore not in self._imported:
            forwarded = self._forward(point)
            point = self._relay(point) if forwarded is None else forwarded
        with self._lock:
            self._imported[point._semaphore].wait(stream, point._value)

    def submit(self, queue: Queue, *commands: Any, wait: Waits, label: str) -> TimelinePoint:
        """Submit, and return a point that CUDA can wait for as it is."""
        with self._lock:
            if queue not in self._from_queues:
                self._from_queues[queue] = self._new_timeline(f"{queue.name} to CUDA")
        timeline = self._from_queues[queue]
        with queue._deferred.held_back(), queue._lock:  # values must reach the queue in order
            point = timeline._point(timeline._highest + 1)
            queue.submit(*commands, wait=wait, signal=point, label=label)
        return point

    def _forward(self, point: TimelinePoint) -> TimelinePoint | None:
        """Have the queue that signals the point tell CUDA, unless a later gate is in the way."""
        timeline, value = point._semaphore, point._value
        context = timeline._context
        with context.lock:
            if not timeline._of_queue:
                signal = order.signal_from(timeline, value)
                if signal is None or not order.backed(*signal[1:]) or value <= timeline._counter:
                    return None
                timeline, value = signal[1:]
        queue = next(queue for queue in self._device.queues if queue._timeline is timeline)
        with queue._lock:
            with context.lock:
                order.prune(context)
                if timeline._gates and timeline._gates[-1].submit > value:
                    return None
            return self.submit(queue, wait=(), label="to CUDA")

    def _relay(self, point: TimelinePoint) -> TimelinePoint:
        """Have the thread that watches the point tell CUDA."""
        future = point.future()
        with self._lock:
            timeline = next((t for t in self._relays if t._counter >= t._reserved), None)
            if timeline is None:
                timeline = self._new_timeline("host to CUDA")
                self._relays.append(timeline)
            relayed = timeline.reserve()

        def release(done: Future[TimelinePoint]) -> None:
            if error := done.exception():  # a stream that waits for ever would hang the process
                log.warning("a CUDA stream goes on without %s: %s", point, error)
            _raise_to(timeline, relayed._value)

        future.add_done_callback(release)
        return relayed

    def _new_timeline(self, name: str) -> TimelineSemaphore:
        timeline = TimelineSemaphore(self._device, name=name, exportable=True)._make_internal()
        self._share(timeline)
        timeline._shared, timeline._sole_signaller = False, True  # CUDA only waits on this one
        return timeline

    def _share(self, timeline: TimelineSemaphore) -> None:
        try:
            self._imported[timeline] = _Imported(self.cuda, timeline)
        except BaseException:
            TimelineSemaphore.destroy(timeline)
            raise

    def let_go(self) -> None:
        for timeline in self._relays:
            _raise_to(timeline, timeline._reserved)

    def close(self) -> None:
        """The queues are done, or lost. Release every stream that still waits for us."""
        self.let_go()
        for timeline in self._from_queues.values():
            _raise_to(timeline, timeline._highest)
        while self._imported:
            TimelineSemaphore.destroy(self._imported.popitem()[0])


def _raise_to(timeline: TimelineSemaphore, value: int) -> None:
    """Works while the device is closing, too."""
    with timeline._context.lock, suppress(ResultError):
        if not timeline._destroyed and not draining.reached(timeline, value):
            timeline._signal(value)
