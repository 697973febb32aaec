"""Staging memory: mapped buffers that transfers pass through, lent out and taken back.

A command buffer takes a `Lease` on a chunk, and its downloads hold that lease too. The chunk can be
lent again once the lease has been dropped and the command buffer's submit has finished. So nothing
has to be told when a download is forgotten, and a result that nobody has collected is never in the
way. The lease of a discarded command buffer is revoked, since its downloads will have no result.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from typing import Any

from .._device.logical import LogicalDevice
from .._device.recording import Recording
from .._driver.binding import ffi, vk
from .._driver.interrupts import locked, uninterrupted
from .._driver.lifetime import on_drop
from .._sync.context import AddOn
from .._sync.counter import Counter
from . import host
from .handles import Handles
from .memory import ON_THE_HOST, Allocation, slot_size_for

SMALLEST_CHUNK = 16 << 10
LARGEST_STEP = 4 << 20  # a command buffer's chunks double up to this
BUDGET = 256 << 20  # for chunks that are free or in flight; beyond it, a transfer waits


class Chunk:
    """One mapped buffer."""

    def __init__(self, size: int, handle: Any, allocation: Allocation) -> None:
        block, offset = allocation
        self.size = size
        self.handle = handle
        self.allocation = allocation
        self.coherent = block.coherent
        self.pointer = ffi.cast("char*", block.address + offset)
        self.recording: Recording | None = None  # the last that had it
        self.lease: weakref.ref[Lease] | None = None


class Lease:
    """The right to a chunk. Thread-safe."""

    __slots__ = ("__weakref__", "_chunks", "_lock", "_saved", "chunk", "read_later")

    def __init__(self, chunks: Chunks, chunk: Chunk) -> None:
        self.chunk = chunk
        self.read_later = False  # whether a download holds it
        self._chunks = chunks
        self._lock = threading.RLock()
        self._saved: Any = None  # a copy of the chunk, once the device is gone

    @locked
    def read(self, target: Any, offset: int, size: int) -> None:
        if self._saved is None and not self.chunk.coherent:
            self._chunks.allocator.invalidate(self.chunk.allocation)
        source = self.chunk.pointer if self._saved is None else self._saved
        host.copy(target, source + offset, size)

    @locked
    def save(self) -> None:
        if self._saved is None:
            copy = ffi.from_buffer(host.new_bytearray(self.chunk.size))
            self.read(copy, 0, self.chunk.size)
            self._saved = copy


class Chunks(AddOn):
    """The staging memory of one device. Thread-safe.

    Ctrl-C may make a chunk drop out of the lists. It is then unused until the device closes.
    """

    def __init__(self, context: LogicalDevice) -> None:
        self._handles = context.add_on(Handles)
        self.allocator = self._handles.allocator
        self._context = context
        self._lock = context.lock
        self._all: set[Chunk] = set()
        self._returned: dict[Chunk, object] = {}  # filled when a lease is dropped
        self._in_flight: dict[Counter, deque[Chunk]] = {}  # by queue, oldest first
        self._free: dict[int, list[Chunk]] = {}  # by size
        self._idle_bytes = 0  # in flight or free

    def lend(self, recording: Recording, size: int) -> Lease:
        size = SMALLEST_CHUNK if size <= SMALLEST_CHUNK else slot_size_for(size, SMALLEST_CHUNK)
        chunk = self._take(size) or self._take_or_make(size)
        lease = Lease(self, chunk)
        chunk.recording = recording
        chunk.lease = on_drop(lease, self._returned, chunk)
        if self._idle_bytes > BUDGET:  # downloads were held outside it, and have come back
            self._destroy_free(BUDGET)
        return lease

    def revoke(self, lease: Lease) -> None:
        """Take the chunk back though downloads hold its lease. They must never read it."""
        lease.chunk.lease = None  # so that the drop does not return it again
        self._returned[lease.chunk] = None

    @locked
    def _take(self, size: int) -> Chunk | None:
        if not self._free.get(size):
            self._take_back()
        if free := self._free.get(size):
            self._idle_bytes -= size
            return free.pop()
        return None

    def _take_back(self) -> None:
        for chunk in self._returned.copy():
            del self._returned[chunk]
            assert chunk.recording is not None
            self._idle_bytes += chunk.size
            if chunk.recording.value:
                self._in_flight.setdefault(chunk.recording.pool.timeline, deque()).append(chunk)
            else:
                self._set_free(chunk)
        for queue, chunks in self._in_flight.items():
            while chunks and (value := _last_submit(chunks[0])) <= queue.poll(value):
                self._set_free(chunks.popleft())

    def _set_free(self, chunk: Chunk) -> None:
        chunk.recording = chunk.lease = None
        self._free.setdefault(chunk.size, []).append(chunk)

    def _take_or_make(self, size: int) -> Chunk:
        """Each caller waits once, for what was in flight when it came, so none is starved."""
        if self._idle_bytes + size > BUDGET:
            self._destroy_free(max(0, BUDGET - size))
            if recording := self._oldest_to_make_room(size):
                recording.pool.backlog.wait_unless_gated(recording.value)
                if chunk := self._take(size):
                    return chunk
        return self._make(size)

    @locked
    def _oldest_to_make_room(self, size: int) -> Recording | None:
        excess, recording = self._idle_bytes + size - BUDGET, None
        for chunk in max(self._in_flight.values(), key=_total_size, default=()):
            if excess <= 0:
                break
            excess -= chunk.size
            recording = chunk.recording
        return recording

    @uninterrupted
    def _make(self, size: int) -> Chunk:
        return self._context.health.keep_open(self._make_chunk, size)

    def _make_chunk(self, size: int) -> Chunk:
        self._context.health.check()
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        chunk = Chunk(size, *self._handles.make_buffer(size, usage, ON_THE_HOST))
        self._all.add(chunk)
        return chunk

    @uninterrupted
    def _destroy_free(self, keep: int) -> bool:
        return self._context.health.keep_open(self._destroy_all, self._take_out_free(keep))

    def _destroy_all(self, chunks: list[Chunk]) -> bool:
        for chunk in chunks:
            if self._context.health.alive:  # otherwise closing does it
                self._all.remove(chunk)
                self._handles.free_buffer(chunk.handle, chunk.allocation)
        return bool(chunks)

    @locked
    def _take_out_free(self, keep: int) -> list[Chunk]:
        self._take_back()
        taken = []
        for size, free in self._free.items():
            while free and self._idle_bytes > keep:
                taken.append(free.pop())
                self._idle_bytes -= size
        return taken

    def trim(self, everything: bool) -> bool:
        """Free chunks stay over an idle wait, as making a large one costs more than its copy."""
        return self._destroy_free(0 if everything else BUDGET)

    def close(self) -> list[object]:
        while self._all:
            chunk = self._all.pop()
            lease = chunk.lease() if chunk.lease else None
            if lease is not None and lease.read_later and not self._context.health.was_lost:
                lease.save()
            self._handles.free_buffer(chunk.handle, chunk.allocation)
        return []


def _last_submit(chunk: Chunk) -> int:
    return chunk.recording.value if chunk.recording else 0


def _total_size(chunks: deque[Chunk]) -> int:
    return sum(chunk.size for chunk in chunks)
