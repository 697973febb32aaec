"""Transfers that are submitted at once: `commands.upload` and `download`, each with a submit.

Where the host can reach an idle buffer, `direct.py` makes an upload instead.
"""

from __future__ import annotations

from functools import partial
from typing import cast

from .._basics.arguments import integer
from .._commands.command_buffer import Offset, WholeOrPart
from .._commands.download import Download
from .._lifetime import Child, Object, inner_of
from .._memory import host
from .._memory.lending import InFlight
from .._resources import direct
from .._resources.buffer_state import BufferState
from .._resources.image_state import ImageState
from .._resources.parts import transferred
from .._resources.shape import Place
from .._submit.logical import LogicalDevice, logical_device_of
from .._submit.recording import Recording
from .._submit.submitter import Submitter
from .._sync.links import NOT_GIVEN, Waits
from .._sync.semaphore import TimelinePoint, TimelineSemaphore, point_at
from .queue import Queue

DEFAULT_CAPACITY = 64 << 20


class Throttle(Child):
    """Keeps the uploads of one `Staging` that are in flight to its capacity. Thread-safe."""

    goes_with_parent = True

    def __init__(self, logical: LogicalDevice, queue: Submitter, capacity: int) -> None:
        self.parent = self._logical = logical
        self._queue = queue
        self._capacity = capacity
        self._at_most = 0  # the bytes in flight, if none has finished since the last look

    def admit(self, recording: Recording, size: int) -> None:
        """Wait for room, and count the upload among what the command buffer has borrowed."""
        if self._at_most + size > self._capacity:
            in_flight = self._logical.add_on(InFlight)
            self._at_most = in_flight.wait_for_room(self, self._capacity - size)
        self._at_most += size
        recording.borrowed[self][None] = size

    def can_be_dropped(self) -> bool:
        return True

    def details(self) -> str:
        return f"{self._capacity} bytes on {self._queue}"

    def release(self) -> None:
        timeline = self._queue.timeline
        self._logical.frees.add_or_run(
            [(timeline, timeline.last)], partial(self._logical.trim, True)
        )


class Staging(Object[Throttle]):
    """Uploads and downloads, each in a submit of its own on `queue`. Thread-safe.

    Where the GPU's memory can be mapped, the host writes an idle buffer itself, with no submit. The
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
        self._semaphore = cast(TimelineSemaphore, queue.last_point.semaphore)
        self._create(logical, name, Throttle, logical, self._submitter, self.capacity)

    def upload(
        self,
        buffer: WholeOrPart,
        data: object,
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
        target, where, room = transferred(buffer, "buffer", (offset, extent, level, layer, aspect))
        with host.checked_view(data, "data") as view:
            if not isinstance(target, BufferState):
                return self._send(target, view, where, wait)
            start = target.checked_offset(self._logical, where, view.nbytes, room)
            write = self._write if view.nbytes <= self.capacity else self._write_in_pieces
            return write(target, start, view, wait)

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
        into: object = None,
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

    def _write_in_pieces(
        self, buffer: BufferState, start: int, view: memoryview, wait: Waits
    ) -> TimelinePoint:
        step = max(self.capacity // 2, host.SMALL)  # the host fills one while the GPU empties one
        with host.flat(view) as flat:
            for done in range(0, len(flat), step):
                with flat[done : done + step] as piece:
                    point = self._write(buffer, start + done, piece, wait)
                wait = NOT_GIVEN if wait is NOT_GIVEN else ()  # a wait covers the later pieces, too
        return point

    def _write(
        self, buffer: BufferState, start: int, view: memoryview, wait: Waits
    ) -> TimelinePoint:
        if wait is NOT_GIVEN and direct.write(buffer, start, view):
            return point_at(self._semaphore, self._timeline, self._timeline.last)
        return self._send(buffer, view, (start, None, 0, None, None), wait)

    def _queue_for(self, resource: BufferState | ImageState, where: Place) -> Queue:
        """A transfer queue cannot make every copy of an image, and the result must not depend on
        whether the GPU has one."""
        if not isinstance(resource, ImageState):
            return self.queue
        region = resource.shape.region(where, resource)
        unable = resource.why_not_copied_by(self._submitter.family, region)
        return self.queue.device.graphics if unable else self.queue

    def _send(
        self, target: BufferState | ImageState, view: memoryview, where: Place, wait: Waits
    ) -> TimelinePoint:
        queue = self._queue_for(target, where)
        with queue.begin() as commands:
            recording = inner_of(commands, Recording, "", "")
            self._inner.admit(recording, view.nbytes)
            recording.run(target.upload, recording, view, where, None)
            return queue.submit(commands, wait=wait, label="upload")
