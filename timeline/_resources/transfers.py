"""The staging memory of one command buffer's uploads and downloads."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._commands.recording import Recording
from .._commands.resource import Resource
from .._driver.binding import pointer_to
from .._sync.uncollected import Destination
from .._tracking.plan import Plan
from .._tracking.summary import Summary
from .._tracking.use import HOST_READ, TRANSFER_READ, TRANSFER_WRITE
from . import host
from .chunks import LARGE_DOWNLOAD, LARGEST_STEP, SMALLEST_CHUNK, Chunks, Lease


class Transfers:
    """Those of one recording. Staging memory is handed out from front to back."""

    __slots__ = (
        "_chunks", "_leases", "_shown", "_size", "_slot", "_to_host", "_used", "destinations",
        "waiters",
    )  # fmt: skip

    def __init__(self, recording: Recording, slot: object) -> None:
        logical = recording.parent
        self._chunks: Chunks = logical.add_ons.get(Chunks) or logical.add_on(Chunks)
        self.waiters: dict[object, Callable[[], None]] = {}
        self.destinations: list[Destination] = []
        self._slot = slot
        lease = self._chunks.renew(slot, recording)
        self._leases = [lease] if lease else []
        self._used, self._size = 0, SMALLEST_CHUNK if lease else 0  # of the last
        self._to_host = 0  # the host's uses that a barrier at the end of the recording is for
        self._shown: dict[Resource, None] = {}

    def write(self, recording: Recording, view: memoryview, alignment: int) -> tuple[Any, int]:
        """Copy an upload in. Returns the buffer and the offset at which the GPU finds it."""
        size = view.nbytes
        lease, offset = self._room(recording, size, alignment)
        chunk = lease.chunk
        host.write(chunk.pointer + offset, view)
        if not chunk.coherent:  # at once, or a download's invalidate could discard the bytes
            chunk.allocator.flush(chunk.allocation, offset, size)
        return chunk.handle, offset

    def room_for_download(
        self, recording: Recording, size: int, alignment: int
    ) -> tuple[Lease, int]:
        self._to_host |= HOST_READ
        if size < LARGE_DOWNLOAD:
            return self._room(recording, size, alignment)
        lease = self._chunks.lend(recording, size)
        self._leases.insert(0, lease)  # the last lease stays the one that is being filled
        return lease, 0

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

    def show_to_host(self, buffer: Resource, use: int) -> None:
        """End with a barrier to the host, which follows the transfer of this buffer."""
        self._to_host |= use
        self._shown[buffer] = None

    def enter(self, recording: Recording, plan: Plan) -> None:
        plan.destinations += self.destinations
        if self._shown and plan.batch[-1] is recording:  # a later recording may write the buffers
            plan.call_on_commit(partial(self._note_shown, recording.tracker.summaries))

    def _note_shown(self, summaries: dict[Any, Summary]) -> None:
        """The barrier follows only transfers, and what is ordered before those."""
        for buffer in self._shown:
            last = summaries.get(buffer)
            if last is None or last.reads & TRANSFER_READ or last.write == TRANSFER_WRITE:
                buffer.note_shown()

    def finish(self, recording: Recording) -> None:
        if self._to_host:
            recording.barrier(TRANSFER_WRITE, self._to_host)

    def discard(self) -> None:
        for each in self.destinations:
            each.readback.release()
        while self._leases:
            self._leases.pop().revoke()

    def close(self) -> None:
        while self._leases:
            lease = self._leases.pop()
            if lease.chunk.size == SMALLEST_CHUNK:
                self._chunks.keep(self._slot, lease)
        if self.waiters:
            for wake in self.waiters.copy().values():
                wake()
            self.waiters.clear()


class Readback:
    """The staging memory that a download lands in."""

    __slots__ = ("_chunk", "_lease", "_offset", "_saved", "_unread", "_view", "into", "size")

    def __init__(self, lease: Lease | None, offset: int, size: int, into: Any) -> None:
        """There is no lease if there is nothing to copy."""
        self.size = size
        self.into = into
        self._view: Any = None if into is None else memoryview(into)  # so it cannot be resized
        self._offset = offset
        self._saved: list[Any] = []  # the bytes, once the chunk has been taken back
        self._lease = lease if size >= LARGE_DOWNLOAD else None
        if lease is not None:
            self._chunk = lease.chunk
            self._unread = lease.chunk.unread
            self._unread[offset] = size, self._saved, size < LARGE_DOWNLOAD or into is not None

    def take_lease(self) -> object:
        lease, self._lease = self._lease, None
        return lease

    def read(self, start: int, stop: int, threads: int = host.THREADS) -> Any:
        if self.into is None:
            self._view = self.into = host.new_bytearray(self.size)
        if start == stop:
            return self.into
        target = pointer_to(self._view) + start
        chunk, size, reader = self._chunk, stop - start, object()
        try:
            chunk.readers[reader] = None
            if self._saved:
                host.copy(target, memoryview(self._saved[0])[start:], size, threads)
            else:
                if not chunk.coherent:
                    chunk.allocator.invalidate(chunk.allocation, self._offset + start, size)
                host.copy(target, chunk.pointer + self._offset + start, size, threads)
        finally:
            del chunk.readers[reader]
        return self.into

    def release(self) -> None:
        self._view = None
        if self.size:
            self._unread.pop(self._offset, None)
