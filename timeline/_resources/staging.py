"""Transfers that are submitted at once: `commands.upload` and `download`, each with a submit."""

from __future__ import annotations

from collections import deque
from typing import Any

from .._basics.arguments import integer
from .._basics.interrupts import locked
from .._commands.command_buffer import Offset, WholeOrPart
from .._commands.download import Download
from .._commands.parts import transferred
from .._commands.resource import Place, Resource
from .._commands.submitter import Submitter
from .._device.logical import LogicalDevice, logical_device_of
from .._device.queue import Queue
from .._lifetime import Child, Object, inner_of
from .._sync.links import NOT_GIVEN, Waits
from .._sync.semaphore import TimelinePoint
from . import host
from .buffer_state import BufferState
from .image_state import ImageState

DEFAULT_CAPACITY = 64 << 20


class Throttle(Child):
    """Keeps the uploads of one `Staging` that are in flight to its capacity. Thread-safe."""

    goes_with_parent = True

    def __init__(self, logical: LogicalDevice, queue: Submitter, capacity: int) -> None:
        self.parent = self._logical = logical
        self._queue = queue
        self._capacity = capacity
        self._lock = logical.lock
        self._total = 0  # the bytes of all uploads so far
        self._finished = 0  # those of them that are known to be done, or are being waited for
        self._in_flight: deque[tuple[int, int]] = deque()  # each submit, and the total after it

    def make_room(self, size: int) -> None:
        """It waits for uploads that came before it and no others, so none is starved."""
        if self._total + size - self._finished > self._capacity and (value := self._blocker(size)):
            self._queue.backlog.wait_unless_gated(value)

    @locked
    def _blocker(self, size: int) -> int:
        value, in_flight = 0, self._in_flight
        while in_flight and self._total + size - self._finished > self._capacity:
            value, self._finished = in_flight.popleft()
        return value

    @locked
    def add(self, value: int, size: int) -> None:
        in_flight, reached = self._in_flight, self._queue.timeline.value
        while in_flight and in_flight[0][0] <= reached:
            _, self._finished = in_flight.popleft()
        self._total += size
        in_flight.append((value, self._total))

    def can_be_dropped(self) -> bool:
        return True

    def details(self) -> str:
        return f"{self._capacity} bytes on {self._queue}"

    def release(self) -> None:
        self._logical.frees.add_or_run(
            [(self._queue.timeline, self._queue.timeline.last)], self._trim
        )

    def _trim(self) -> None:
        self._logical.trim(everything=True)


class Staging(Object[Throttle]):
    """Uploads and downloads, each in a submit of its own on `queue`. Thread-safe.

    An upload waits while `capacity` bytes of earlier ones are in flight, unless they are behind a
    gate. Copies release the GIL, so one thread can upload while another collects.
    """

    def __init__(
        self, queue: Queue, capacity: int = DEFAULT_CAPACITY, *, name: str | None = None
    ) -> None:
        self._submitter = inner_of(queue, Submitter, "queue", "a Queue")
        self.queue = queue
        self.capacity = integer("capacity", capacity, low=1)
        logical = logical_device_of(queue.device)
        self._create(logical, name, Throttle, logical, self._submitter, self.capacity)

    def upload(
        self,
        buffer: WholeOrPart,
        data: Any,
        *,
        offset: Offset = 0,
        extent: tuple[int, ...] | None = None,
        level: int = 0,
        layer: int | None = None,
        aspect: int | None = None,
        wait: Waits = NOT_GIVEN,
    ) -> TimelinePoint:
        """Copy `data` to a buffer or an image, as `CommandBuffer.upload` does. Returns the point.

        The copy is ordered with the resource's other uses. If raw calls have had a buffer that was
        never declared, the copy stands between all other work, on every queue. With `wait`, even
        an empty one, it stands only between the work of its own queue.
        """
        self._inner.check()
        given = offset, extent, level, layer, aspect
        target, where, room = transferred(buffer, "buffer", given)
        view = host.checked_view(data, "data")
        queue = self._queue_for(target, where)
        if view.nbytes <= self.capacity or not isinstance(target, BufferState):
            return self._send(queue, buffer, view, given, wait)
        target.checked_offset(self._inner.parent, where, view.nbytes, room)
        flat = host.flat(view)
        step = max(self.capacity // 2, host.SMALL)  # the host fills one while the GPU empties one
        for done in range(0, len(flat), step):
            given = integer("offset", offset) + done, None, 0, None, None
            point = self._send(queue, buffer, flat[done : done + step], given, wait)
            wait = NOT_GIVEN if wait is NOT_GIVEN else ()  # a wait covers the later pieces, too
        return point

    def download(
        self,
        buffer: WholeOrPart,
        size: int | None = None,
        *,
        offset: Offset = 0,
        extent: tuple[int, ...] | None = None,
        level: int = 0,
        layer: int | None = None,
        aspect: int | None = None,
        wait: Waits = NOT_GIVEN,
        into: Any = None,
    ) -> Download:
        """Start a copy from a buffer or an image, as `CommandBuffer.download` does.

        It is ordered as `upload` is.
        """
        self._inner.check()
        source, where, _ = transferred(buffer, "buffer", (offset, extent, level, layer, aspect))
        queue = self._queue_for(source, where)
        with queue.begin() as commands:
            download = commands.download(
                buffer, size, offset=offset, extent=extent, level=level, layer=layer,
                aspect=aspect, into=into,
            )  # fmt: skip
            queue.submit(commands, wait=wait, label="download")
        return download

    def _queue_for(self, resource: Resource, where: Place) -> Queue:
        """A transfer queue cannot make every copy of an image, and the result must not depend on
        whether the GPU has one."""
        if not isinstance(resource, ImageState):
            return self.queue
        region = resource.shape.region(where, resource)
        unable = resource.why_not_copied_by(self._submitter.family, region)
        return self.queue.device.graphics if unable else self.queue

    def _send(
        self, queue: Queue, target: WholeOrPart, view: memoryview, where: Any, wait: Waits
    ) -> TimelinePoint:
        offset, extent, level, layer, aspect = where
        self._inner.make_room(view.nbytes)
        with queue.begin() as commands:
            commands.upload(
                target, view, offset=offset, extent=extent, level=level, layer=layer, aspect=aspect
            )
            point = queue.submit(commands, wait=wait, label="upload")
        if queue is self.queue:
            self._inner.add(point.value, view.nbytes)
        return point
