"""Staging memory: mapped buffers that transfers pass through, lent out and taken back.

A command buffer takes a `Lease` on a chunk. The chunk can be lent again once the lease has been
dropped and the command buffer's submit has finished, so nothing has to be told when a download is
forgotten. The lease of a discarded command buffer is revoked, since its downloads have no result.

Most command buffers move only a few bytes. So the lease on a chunk of the smallest size stays with
the command buffer's slot, whose next recording begins only when the GPU is done. That recording
*renews* the lease, with no lock and no look at a counter.

A download that the program keeps must hold no more memory than its size calls for. So a large
download has a chunk to itself, and holds the lease too. A small download shares a chunk and holds
no lease: if it has not been collected when the chunk is taken back, its bytes are copied out. So
are the bytes of a dropped download that has yet to fill its `into`.
"""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from functools import partial
from typing import Any

from .._basics.interrupts import locked, uninterrupted
from .._commands.recording import Recording
from .._device.logical import LogicalDevice
from .._driver.binding import ffi, vk
from .._lifetime import new_token, on_drop
from .._sync.blocking import Polled, block
from .._sync.counter import Counter, Moment
from .._sync.logical import AddOn
from . import host
from .handles import Handles
from .memory import ON_THE_HOST, Allocation, Allocator, slot_size_for

SMALLEST_CHUNK = 16 << 10
LARGEST_STEP = 4 << 20  # a command buffer's chunks double up to this
LARGE_DOWNLOAD = 64 << 10
MOST_KEPT = 32  # leases that stay with slots, outside the budget
BUDGET = 256 << 20  # for chunks that are free or in flight; beyond it, a transfer waits


class Chunk:
    """One mapped buffer.

    Reading takes no lock, since a finaliser could cut in and take the chunk back all the same. A
    download enters `readers` and then looks for saved bytes. `Chunks` saves the bytes and then
    looks at `readers`. So either the download finds its bytes saved, or the chunk stays as it is.
    """

    def __init__(
        self, size: int, handle: Any, allocation: Allocation, allocator: Allocator, returned: Any
    ) -> None:
        memory, offset = allocation
        self.size = size
        self.handle = handle
        self.allocation = allocation
        self.allocator = allocator
        self.coherent = memory.coherent
        self.pointer = ffi.cast("char*", memory.address + offset)
        self.on_drop = partial(returned.__setitem__, self)
        self.recording: Any = None  # the last that had it
        self.lease: weakref.ref[Any] | None = None  # to the lease's token
        self.alarm: weakref.ref[Any] | None = None  # the same, to tell the device of a large chunk
        # By offset, each uncollected download: its size, the list that takes its saved bytes, and
        # whether those bytes may be wanted once the lease is gone. Each recording gets a new dict,
        # so a download that is released late cannot remove a newer download at the same offset.
        self.unread: dict[int, tuple[int, list[Any], bool]] = {}
        self.readers: dict[object, None] = {}

    def save_unread(self) -> None:
        """No worker helps, since a finaliser on the worker could ask for the caller's lock."""
        leased = self.lease is not None and self.lease() is not None
        for offset, (size, saved, outlasts_lease) in self.unread.copy().items():
            if not saved and (leased or outlasts_lease):
                if not self.coherent:
                    self.allocator.invalidate(self.allocation, offset, size)
                copy = host.new_bytearray(size)
                host.copy(copy, self.pointer + offset, size, threads=1)
                saved.append(copy)


class Lease:
    """The right to a chunk, which ends when the token is freed."""

    __slots__ = ("chunk", "token")
    chunk: Chunk
    token: object

    def revoke(self) -> None:
        """End the lease though a download holds it. That download must never read the chunk.

        The chunk comes back when the token is freed, and in no other way. Returning the chunk here
        and dropping `chunk.lease` would return the chunk twice: without the GIL, that weak
        reference can last, and call back, until the thread that made the reference runs again.
        """
        self.token = None


class Chunks(AddOn):
    """The staging memory of one device. Thread-safe.

    Ctrl-C may make a chunk drop out of the lists. It is then unused until the device closes.
    """

    def __init__(self, logical: LogicalDevice) -> None:
        self._handles = logical.add_on(Handles)
        self._logical = logical
        self._lock = logical.lock
        self._all: set[Chunk] = set()
        self._returned: dict[Chunk, object] = {}  # filled when a lease is dropped
        self._in_flight: dict[Counter, deque[Chunk]] = defaultdict(deque)  # by queue, oldest first
        self._free: dict[int, list[Chunk]] = defaultdict(list)  # by size
        self._idle_bytes = 0  # in flight or free
        self._taking_back = False
        self._kept: dict[object, Lease] = {}  # by slot

    def keep(self, slot: object, lease: Lease) -> None:
        """For the slot's next recording. All go at once when there are too many."""
        if len(self._kept) >= MOST_KEPT:
            self._kept.clear()
        self._kept[slot] = lease

    def renew(self, slot: object, recording: Recording) -> Lease | None:
        """Take the lease that the slot of `recording` has kept, if that lease can serve again."""
        if (lease := self._kept.pop(slot, None)) is None:
            return None
        chunk = lease.chunk
        if chunk.unread:
            chunk.save_unread()
        chunk.unread = {}
        if chunk.readers:
            return None
        chunk.recording = recording
        return lease

    def lend(self, recording: Recording, size: int) -> Lease:
        size = SMALLEST_CHUNK if size <= SMALLEST_CHUNK else self._rounded(size)
        lease, spare = Lease(), self._take(size)
        lease.chunk = chunk = spare or self._take_or_make(size)
        lease.token = token = new_token()
        chunk.recording = recording
        if size >= LARGEST_STEP:
            chunk.alarm = on_drop(token, self._logical.dropped, self)
        chunk.lease = weakref.ref(token, chunk.on_drop)
        if self._idle_bytes > BUDGET:  # downloads were held outside it, and have come back
            self._destroy_free(BUDGET)
        if spare is None:  # making a chunk discards the command buffers of cyclic garbage
            recording.check()
        return lease

    def _rounded(self, size: int) -> int:
        """Up to a class of sizes, so that the chunk serves again, unless that is too large."""
        rounded, gpu = slot_size_for(size, SMALLEST_CHUNK), self._logical.gpu
        return rounded if rounded <= min(gpu.max_allocation, gpu.max_buffer) else size

    def drop(self) -> None:
        """A large chunk has come back. There may be no later transfer to see to the budget."""
        if self._logical.health.alive:
            self.trim(False)
            if self._idle_bytes > BUDGET:
                for moment in self._last_in_flight():
                    self._logical.frees.add([moment], partial(self.trim, False))

    @locked
    def _last_in_flight(self) -> list[Moment]:
        return [
            (queue, each[-1].recording.value) for queue, each in self._in_flight.items() if each
        ]

    @locked
    def _take(self, size: int) -> Chunk | None:
        if not self._free.get(size):
            self._take_back()
        if free := self._free.get(size):
            self._idle_bytes -= size
            return free.pop()
        return None

    def _take_back(self) -> None:
        if self._taking_back:  # a finaliser has cut in
            return
        try:
            self._taking_back = True
            for chunk in self._returned.copy():
                del self._returned[chunk]
                self._idle_bytes += chunk.size
                if chunk.recording.value:
                    self._in_flight[chunk.recording.timeline].append(chunk)
                else:
                    self._set_free(chunk)
            for queue, chunks in self._in_flight.items():
                while chunks and (value := chunks[0].recording.value) <= queue.poll(value):
                    chunk = chunks[0]
                    if chunk.unread:
                        chunk.save_unread()
                    self._set_free(chunks.popleft())
        finally:
            self._taking_back = False

    def _set_free(self, chunk: Chunk) -> None:
        if chunk.readers:  # the next call tries again
            self._idle_bytes -= chunk.size
            self._returned[chunk] = None
        else:
            chunk.recording = chunk.lease = None
            chunk.unread = {}
            self._free[chunk.size].append(chunk)

    def _take_or_make(self, size: int) -> Chunk:
        """Each caller waits once, for what was in flight when it came, so none is starved."""
        if self._idle_bytes + size > BUDGET:
            self._destroy_free(max(0, BUDGET - size))
            if recording := self._oldest_to_make_room(size):
                self._logical.wait_unless_gated(recording.timeline, recording.value)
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
        return self._logical.health.keep_open(self._make_chunk, size)

    def _make_chunk(self, size: int) -> Chunk:
        self._logical.health.check()
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        handle, allocation = self._handles.make_buffer(size, usage, ON_THE_HOST)
        chunk = Chunk(size, handle, allocation, self._handles.allocator, self._returned)
        self._all.add(chunk)
        return chunk

    @uninterrupted
    def _destroy_free(self, keep: int) -> bool:
        return self._logical.health.keep_open(self._destroy_all, self._take_out_free(keep))

    def _destroy_all(self, chunks: list[Chunk]) -> bool:
        for chunk in chunks:
            if self._logical.health.alive:  # otherwise closing does it
                self._all.remove(chunk)
                self._handles.free_buffer(chunk.handle, chunk.allocation)
        return bool(chunks)

    @locked
    def _take_out_free(self, keep: int) -> list[Chunk]:
        self._take_back()
        taken = []
        for size, free in sorted(self._free.items(), reverse=True):
            while free and self._idle_bytes > keep:
                taken.append(free.pop())
                self._idle_bytes -= size
        return taken

    def trim(self, everything: bool) -> bool:
        """Free chunks stay over an idle wait, as making a large one costs more than its copy."""
        self._kept.clear()
        return self._destroy_free(0 if everything else BUDGET)

    def close(self) -> list[object]:
        while self._all:
            self._close_chunk(self._all.pop())
        return []

    def _close_chunk(self, chunk: Chunk) -> None:
        health = self._logical.health
        if chunk.unread and chunk.recording.value and not health.was_lost:
            chunk.save_unread()
        if chunk.readers:
            block(Polled(lambda: not health.has_other_callers(), "a download is being collected"))
        chunk.recording = chunk.lease = chunk.alarm = None
        chunk.unread = {}
        self._handles.free_buffer(chunk.handle, chunk.allocation)


def _total_size(chunks: deque[Chunk]) -> int:
    return sum(chunk.size for chunk in chunks)
