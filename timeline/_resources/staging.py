"""Transfers that are submitted at once: `commands.upload` and `download`, each with a submit.

Where the host can reach an idle buffer, `direct.py` makes the copy instead.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from .._basics.arguments import integer
from .._basics.interrupts import locked
from .._commands.command_buffer import Offset, WholeOrPart
from .._commands.download import Download, Submit
from .._commands.parts import BufferPart, transferred
from .._commands.recording import Recording
from .._commands.resource import Place, Resource
from .._commands.submitter import Submitter
from .._device.logical import LogicalDevice, logical_device_of
from .._device.queue import Queue
from .._lifetime import Child, Object, inner_of
from .._sync.links import NOT_GIVEN, Waits
from .._sync.semaphore import TimelinePoint, point_at
from .._tracking.use import HOST
from . import direct, host
from .buffer_state import BufferState
from .image_state import ImageState
from .transfers import Transfers

DEFAULT_CAPACITY = 64 << 20
# From this size on, a barrier to the host and a short wait cost less than the GPU's copy.
_WORTH_A_BARRIER = 4 << 20
_BARRIER_SECONDS = 0.002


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

    Where the GPU's memory can be mapped, the host copies an idle buffer itself, with no submit. The
    point is then the queue's last, so a point always covers the earlier transfers.

    An upload waits while `capacity` bytes of earlier ones are in flight, unless they are behind a
    gate. Copies release the GIL, so one thread can upload while another collects.
    """

    def __init__(
        self, queue: Queue, capacity: int = DEFAULT_CAPACITY, *, name: str | None = None
    ) -> None:
        self._submitter = inner_of(queue, Submitter, "queue", "a Queue")
        self.queue = queue
        self.capacity = integer("capacity", capacity, low=1)
        self._logical = logical = logical_device_of(queue.device)
        self._timeline = self._submitter.timeline
        self._semaphore: Any = queue.last_point.semaphore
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
        with host.checked_view(data, "data") as view:
            if not isinstance(target, BufferState):
                return self._send(self._queue_for(target, where), buffer, view, given, wait)
            start = target.checked_offset(self._logical, where, view.nbytes, room)
            whole = buffer.buffer if type(buffer) is BufferPart else buffer
            write = self._write if view.nbytes <= self.capacity else self._write_in_pieces
            return write(whole, target, start, view, wait)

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
        given = offset, extent, level, layer, aspect
        source, where, room = transferred(buffer, "buffer", given)
        if wait is not NOT_GIVEN or not (
            isinstance(source, BufferState) and direct.can_read(source)
        ):
            return self._fetch(self._queue_for(source, where), buffer, size, given, wait, into)
        start, size = source.checked_download(self._logical, size, into, where, room)
        self._logical.catch_up()
        found = direct.read(source, start, size, into) if size else None
        if found is direct.NOT_SHOWN and size >= _WORTH_A_BARRIER and self._show(buffer):
            found = direct.read(source, start, size, into)
        if type(found) is direct.Snapshot and self._timeline.last:  # it needs a submit's value
            return Download(Submit(self._timeline), self._semaphore, found)
        return self._fetch(self.queue, buffer, size, given, wait, into)

    def _write_in_pieces(
        self, public: WholeOrPart, buffer: BufferState, start: int, view: memoryview, wait: Waits
    ) -> TimelinePoint:
        step = max(self.capacity // 2, host.SMALL)  # the host fills one while the GPU empties one
        with host.flat(view) as flat:
            for done in range(0, len(flat), step):
                with flat[done : done + step] as piece:
                    point = self._write(public, buffer, start + done, piece, wait)
                wait = NOT_GIVEN if wait is NOT_GIVEN else ()  # a wait covers the later pieces, too
        return point

    def _write(
        self, public: WholeOrPart, buffer: BufferState, start: int, view: memoryview, wait: Waits
    ) -> TimelinePoint:
        where = start, None, 0, None, None
        if wait is not NOT_GIVEN or not direct.can_write(buffer):
            return self._send(self.queue, public, view, where, wait)
        self._logical.catch_up()
        if direct.write(buffer, start, view):
            return point_at(self._semaphore, self._timeline, self._timeline.last)
        # The staged copy is a write of the GPU too. Its barrier lets the next upload be direct.
        return self._send(self.queue, public, view, where, wait, shown=buffer)

    def _show(self, public: WholeOrPart) -> bool:
        """Download one byte for the sake of its barrier to the host, if the queue is idle."""
        if not self._timeline.reaches(self._timeline.last):
            return False
        download = self._fetch(self.queue, public, 1, (0, None, 0, None, None), NOT_GIVEN, None)
        return download.point.wait(_BARRIER_SECONDS)

    def _fetch(
        self,
        queue: Queue,
        buffer: WholeOrPart,
        size: int | None,
        where: Any,
        wait: Waits,
        into: Any,
    ) -> Download:
        offset, extent, level, layer, aspect = where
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
        self,
        queue: Queue,
        target: WholeOrPart,
        view: memoryview,
        where: Any,
        wait: Waits,
        shown: BufferState | None = None,
    ) -> TimelinePoint:
        offset, extent, level, layer, aspect = where
        self._inner.make_room(view.nbytes)
        with queue.begin() as commands:
            commands.upload(
                target, view, offset=offset, extent=extent, level=level, layer=layer, aspect=aspect
            )
            if shown:
                transfers = inner_of(commands, Recording, "", "").start_transfer(Transfers)
                transfers.show_to_host(shown, HOST)
            point = queue.submit(commands, wait=wait, label="upload")
        if queue is self.queue:
            self._inner.add(point.value, view.nbytes)
        return point
