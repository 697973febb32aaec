"""Transfers inside a command buffer: their staging memory, and the barriers around them.

A buffer that was never declared has neighbours that we know nothing of. So each run of transfers
with such a buffer stands between two full barriers. The second is put off until something else is
recorded, so that 200 uploads in a row cost two barriers and not 400.
"""

from __future__ import annotations

import math
from typing import Any

from .._device.plan import Resource
from .._device.recording import Recording
from .._device.uses import ANY, HOST_READ, TRANSFER_READ, TRANSFER_WRITE
from .._sync.context import Context
from . import host
from .chunks import LARGEST_STEP, Chunks, Lease

_TRANSFERS = TRANSFER_READ | TRANSFER_WRITE
UNKNOWN = math.inf  # the end of what was written, where that is not one stretch of bytes


class Transfers:
    """Those of one recording. Staging memory is handed out from front to back."""

    __slots__ = ("_chunks", "_leases", "_owes_barrier", "_size", "_to_host", "_used", "_written")

    def __init__(self, context: Context) -> None:
        self._chunks = context.add_on(Chunks)
        self._leases: list[Lease] = []
        self._used = self._size = 0  # of the last
        self._written: dict[Resource, float] = {}  # in this run: where each one's last upload ended
        self._owes_barrier = False
        self._to_host = False

    def write(self, recording: Recording, view: memoryview, alignment: int) -> tuple[Any, int]:
        """Copy an upload in. Returns the buffer and the offset at which the GPU finds it."""
        size = view.nbytes
        lease, offset = self._room(recording, size, alignment)
        chunk = lease.chunk
        host.copy(chunk.pointer + offset, view if view.c_contiguous else view.tobytes(), size)
        if not chunk.coherent:
            self._chunks.allocator.flush(chunk.allocation)
        return chunk.handle, offset

    def room_for_download(
        self, recording: Recording, size: int, alignment: int
    ) -> tuple[Lease, int]:
        self._to_host = True
        return self._room(recording, size, alignment)

    def _room(self, recording: Recording, size: int, alignment: int) -> tuple[Lease, int]:
        offset = self._used + -self._used % alignment
        if offset + size > self._size:
            lease = self._chunks.lend(recording, max(size, min(2 * self._size, LARGEST_STEP)))
            self._size = 0  # so that Ctrl-C cannot leave this paired with the wrong lease
            self._leases.append(lease)
            self._size = lease.chunk.size
            offset = 0
        self._used = offset + size
        return self._leases[-1], offset

    def before_copy(
        self,
        recording: Recording,
        resource: Resource,
        use: int,
        start: int = 0,
        end: float = UNKNOWN,
        discard: bool = False,
        part: Any = None,
    ) -> None:
        """An upload gives the bytes that it writes: uploads that follow each other upwards through
        a buffer need no barrier between them."""
        if self._written.get(resource, UNKNOWN) > start:
            recording.use(resource, use, discard, part)
        self._written[resource] = end
        if not (self._owes_barrier or resource.declared):
            recording.barrier(ANY, _TRANSFERS)
            self._owes_barrier = True

    def pause(self, recording: Recording) -> None:
        if self._owes_barrier:
            recording.barrier(_TRANSFERS, ANY)
            self._owes_barrier = False
        self._written.clear()

    def finish(self, recording: Recording) -> None:
        if target := self._owes_barrier * ANY | self._to_host * HOST_READ:
            recording.barrier(_TRANSFERS, target)

    def discard(self) -> None:
        while self._leases:
            self._chunks.revoke(self._leases.pop())


class Readback:
    """Where a download lands. `into` is written only when the program asks for the result."""

    __slots__ = ("_into", "_lease", "_offset", "_view", "size")

    def __init__(
        self, lease: Lease | None, offset: int, size: int, into: Any, view: memoryview | None
    ) -> None:
        self.size = size
        self._lease = lease  # None if there is nothing to copy
        self._offset = offset
        self._into = into
        self._view = view  # it keeps `into` from being resized meanwhile
        if lease is not None:
            lease.read_later = True

    def collect(self) -> Any:
        result = host.new_bytearray(self.size) if self._view is None else self._into
        if self._lease is not None:
            self._lease.read(result if self._view is None else self._view, self._offset, self.size)
        return result
