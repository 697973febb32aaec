"""The host's half of a transfer: room in staging memory, and the copy into it or out of it."""

from __future__ import annotations

from typing import Any

from .._device.recording import Recording
from .._driver.binding import ffi
from . import host
from .chunks import LARGEST_STEP, Chunks, Lease


class StagingArea:
    """The staging memory of one command buffer, handed out from front to back."""

    def __init__(self, recording: Recording) -> None:
        self.region = ffi.new("VkBufferCopy*")  # scratch
        self._chunks = recording.pool.context.add_on(Chunks)
        self._leases: list[Lease] = []
        self._used = self._size = 0  # of the last

    def room(self, recording: Recording, size: int, alignment: int) -> tuple[Lease, int]:
        offset = -(-self._used // alignment) * alignment
        if offset + size > self._size:
            lease = self._chunks.lend(recording, max(size, min(2 * self._size, LARGEST_STEP)))
            self._size = 0  # so that Ctrl-C cannot leave this paired with the wrong lease
            self._leases.append(lease)
            self._size = lease.chunk.size
            offset = 0
        self._used = offset + size
        return self._leases[-1], offset

    def write(self, recording: Recording, view: memoryview, alignment: int) -> tuple[Any, int]:
        """Copy data in. Returns the buffer and the offset at which the GPU finds it."""
        size = view.nbytes
        lease, offset = self.room(recording, size, alignment)
        chunk = lease.chunk
        host.copy(chunk.pointer + offset, view if view.c_contiguous else view.tobytes(), size)
        if not chunk.coherent:
            self._chunks.allocator.flush(chunk.allocation)
        return chunk.handle, offset

    def discard(self) -> None:
        while self._leases:
            self._chunks.revoke(self._leases.pop())


def area_of(recording: Recording) -> StagingArea:
    """Raises unless commands can be recorded."""
    recording.check()
    area: StagingArea | None = recording.staging
    if area is None:
        area = recording.staging = StagingArea(recording)
    return area


class Readback:
    """Where a download lands. `into` is written only when the program asks for the result."""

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
