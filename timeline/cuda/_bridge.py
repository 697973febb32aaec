"""The timelines that one device shares with CUDA.

A queue's own timeline is never exported, since CUDA could then move it. Each direction has shared
timelines of its own, with one signaller each, so that their counters rise in order.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from .._basics.errors import ResultError
from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._lifetime import inner_of
from .._submit.logical import LogicalDevice
from .._submit.recording import Recording
from .._submit.submitter import Submitter
from .._sync import sharing
from .._sync.counter import Moment, name_of
from .._sync.links import Links
from .._sync.logical import AddOn
from .._sync.semaphore import PrivateSemaphore, TimelinePoint, point_at
from .._sync.timelines import PrivateTimeline, Timeline
from ._driver import Cuda, cuda_for

log = logging.getLogger("timeline")
_Result = TypeVar("_Result")


class _Imported:
    """A timeline as CUDA sees it. The handle is freed once every stream has finished with it."""

    def __init__(self, cuda: Cuda, timeline: Timeline) -> None:
        self._cuda, driver = cuda, cuda.driver
        description = driver.CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC()
        kinds = driver.CUexternalSemaphoreHandleType
        description.type = kinds.CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD
        with sharing.export(timeline.logical, timeline.handle) as exported, cuda:
            fd = os.dup(exported.fileno())
            handle = cuda.import_fd("cuImportExternalSemaphore", description, fd)
        self._handles = [handle]
        self._wait = [driver.CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS()]
        self._signal = [driver.CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS()]
        events: dict[int, object] = {}  # an event after each stream's last use of the handle
        self._events = events

        def free() -> None:
            for event in events.values():
                driver.cuEventSynchronize(event)
                driver.cuEventDestroy(event)
            driver.cuDestroyExternalSemaphore(handle)

        cuda.free_after(self, free)

    def wait(self, stream: int, value: int) -> None:
        self._enqueue("cuWaitExternalSemaphoresAsync", self._wait, stream, value)

    def signal(self, stream: int, value: int) -> None:
        self._enqueue("cuSignalExternalSemaphoresAsync", self._signal, stream, value)

    def _enqueue(self, call: str, parameters: list[Any], stream: int, value: int) -> None:
        cuda = self._cuda
        parameters[0].params.fence.value = value
        with cuda:
            if stream not in self._events:
                flags = cuda.driver.CUevent_flags
                quiet = flags.CU_EVENT_DISABLE_TIMING | flags.CU_EVENT_BLOCKING_SYNC
                self._events[stream] = cuda.call("cuEventCreate", quiet)
            cuda.call(call, self._handles, parameters, 1, stream)
            cuda.call("cuEventRecord", self._events[stream], stream)


class _Shared(PrivateTimeline):
    """A timeline with one signaller: a queue, the host, or one stream at a time."""

    stream = -1  # CUDA's id, which unlike a handle is never used again

    def __init__(self, logical: LogicalDevice, cuda: Cuda) -> None:
        super().__init__(logical, exportable=True)
        self.highest = 0  # the highest value that has been given out
        try:
            self.imported: Any = _Imported(cuda, self)
        except BaseException:
            self.free()
            raise

    def next_value(self) -> int:
        self.highest += 1
        return self.highest

    def signal_from(self, stream: int, identity: int) -> int:
        self.share()
        self.stream = identity
        self.imported.signal(stream, self.next_value())
        self.promised = self.highest
        return self.highest

    def idle(self) -> bool:
        return self.poll(self.highest) >= self.highest

    @locked
    def raise_to(self, value: int) -> None:
        """Works while the device is closing, too."""
        with suppress(ResultError):
            if not self.destroyed and not self.is_over(value):
                self.signal(value)

    def release(self) -> None:
        self.imported = None
        super().release()


class Bridge(AddOn):
    """Thread-safe. Its lock is held over CUDA's calls, which may block: relays never take it."""

    def __init__(self, logical: LogicalDevice) -> None:
        sharing.require(logical)
        self.cuda = cuda_for(logical.gpu.uuid, logical.gpu.name)
        self._logical = logical
        self.health = logical.health
        self._lock = threading.RLock()
        self._semaphores: dict[_Shared, PrivateSemaphore] = {}
        self._from_queues: dict[Submitter, _Shared] = {}
        self._from_streams: list[_Shared] = []
        self._relays: list[_Shared] = []  # signalled by the host

    @uninterrupted
    @kept_open
    @locked
    def run(self, step: Callable[..., _Result], *arguments: object) -> _Result:
        """The way in to the other methods."""
        self._logical.health.check()
        return step(*arguments)

    def signal(self, stream: int) -> TimelinePoint:
        with self.cuda:
            identity = int(self.cuda.call("cuStreamGetId", stream))
        timelines = self._from_streams
        timeline = next((each for each in timelines if each.stream == identity), None)
        timeline = timeline or self._idle_one(timelines, f"CUDA stream #{len(timelines)}")
        return point_at(
            self._semaphores[timeline], timeline, timeline.signal_from(stream, identity)
        )

    def wait(self, stream: int, timeline: Timeline, value: int) -> None:
        if not isinstance(timeline, _Shared):
            timeline, value = self._forward(timeline, value) or self._relay(timeline, value)
        timeline.imported.wait(stream, value)

    def submit(
        self, queue: Submitter, record: Callable[[Recording], object], links: Links
    ) -> tuple[_Shared, int]:
        """Submit, and return a point that CUDA can wait for as it is."""
        if queue not in self._from_queues:
            self._from_queues[queue] = self._new_timeline(f"{queue.name} to CUDA")
        timeline = self._from_queues[queue]
        links.signal(timeline, timeline.highest + 1)
        queue.submit_own(record, links, "to CUDA")
        return timeline, timeline.next_value()

    def _forward(self, timeline: Timeline, value: int) -> tuple[_Shared, int] | None:
        """Have the queue that signals the point tell CUDA, unless a later gate is in the way."""
        order = self._logical.order
        source: Moment | None = timeline, value
        if not timeline.of_queue:
            source = order.backed_source(timeline, value)
        if source is None:
            return None
        counter, submit = source
        queue = self._logical.submitter_of(counter)

        def submit_unless_gated() -> tuple[_Shared, int] | None:
            if any(gate.submit > submit for gate in order.gates(counter)[-1:]):
                return None
            return self.submit(queue, lambda _: None, Links(queue.timeline))

        return queue.without_other_submits(submit_unless_gated)

    def _relay(self, awaited: Timeline, value: int) -> tuple[_Shared, int]:
        """Have the thread that watches the point tell CUDA."""
        timeline = self._idle_one(self._relays, "host to CUDA")
        relayed = timeline.next_value()

        def release(error: Exception | None) -> None:
            if error:  # a stream that waits for ever would hang the process
                log.warning(
                    "a CUDA stream goes on without %s: %s", name_of((awaited, value)), error
                )
            timeline.raise_to(relayed)

        awaited.watcher().watch(value, release)
        return timeline, relayed

    def _idle_one(self, timelines: list[_Shared], name: str) -> _Shared:
        found = next((timeline for timeline in timelines if timeline.idle()), None)
        if found is None:
            found = self._new_timeline(name)
            timelines.append(found)
        return found

    def _new_timeline(self, name: str) -> _Shared:
        logical = self._logical
        semaphore = PrivateSemaphore(logical, None, name, lambda: _Shared(logical, self.cuda))
        timeline = inner_of(semaphore, _Shared, "", "")
        self._semaphores[timeline] = semaphore
        return timeline

    def let_go(self) -> None:
        """Release every stream that still waits for the host, or for a device that is lost."""
        lost = self._from_queues.values() if self._logical.health.was_lost else ()
        for timeline in (*self._relays, *lost):
            timeline.raise_to(timeline.highest)

    def close(self) -> list[object]:
        while self._semaphores:
            timeline, _ = self._semaphores.popitem()
            timeline.destroy()
        return []
