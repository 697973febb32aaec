"""Transfers that the host makes by itself, where the GPU's own memory can be mapped.

They need no staging memory and no submit, but only an idle buffer can have them. The resources'
lock is held from the test for idleness to the end of the copy, which holds off submits and frees.
No worker helps with a copy under that lock, since a finaliser on the worker could ask for the lock.

A later submit sees what the host has written. But after a write of the GPU, the host may neither
read nor write until a barrier to the host has come between. A download ends with such a
barrier, and so *shows* the writes that came before it. So does an upload that could not be direct.
Memory that is not cached is never read, as that is a hundred times slower.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection
from typing import Any

from .._device.logical import MOST_HOST_ZEROS
from .._driver.binding import BYTES, ffi, pointer_to
from .._lifetime import new_token
from . import host
from .buffer_state import BufferState
from .chunks import LARGE_DOWNLOAD
from .handles import Handles
from .recycling import RecyclableState

NOT_SHOWN = object()


def can_write(resource: Any) -> bool:
    """Only an ordinary buffer: mapped, shared and adopted buffers have rules of their own."""
    if type(resource) is not RecyclableState or resource.raw or resource.allocation is None:
        return False
    return resource.allocation[0].in_reach


def can_read(resource: Any) -> bool:
    return can_write(resource) and resource.allocation[0].cached


def write(buffer: BufferState, offset: int, view: memoryview) -> bool:
    """False if the upload has to be staged."""
    return bool(_holding_off_submits(_write, buffer, offset, view))


def read(buffer: BufferState, offset: int, size: int, into: Any) -> object:
    """A `Snapshot`; `NOT_SHOWN` if only a barrier to the host is missing; or else None."""
    return _holding_off_submits(_read, buffer, offset, size, into)


def _holding_off_submits(function: Any, buffer: BufferState, *arguments: Any) -> Any:
    logical = buffer.logical
    if logical.holds_a_lock():  # a finaliser has cut in, perhaps between a plan and its commit
        return None
    return logical.health.keep_open(logical.planner.holding_lock, function, buffer, *arguments)


def _address_if_idle(buffer: BufferState) -> int:
    if buffer.destroyed or not buffer.logical.health.alive:
        return 0
    buffer.copied_by_host = True  # first: either `become_raw` finds this, or this finds `raw`
    if buffer.raw:
        return 0
    for queue, value in buffer.known_uses():
        if value > queue.value and not queue.reaches(value):
            return 0
    return buffer.host_address()


def _write(buffer: BufferState, offset: int, view: memoryview) -> bool:
    if not (address := _address_if_idle(buffer)) or not buffer.is_shown():
        return False
    end = offset + view.nbytes
    if buffer.needs_zeros() and view.nbytes < buffer.size:
        if buffer.size - view.nbytes > MOST_HOST_ZEROS:
            return False
        host.fill_with_zeros(address, offset)
        host.fill_with_zeros(address + end, buffer.size - end)
    host.write(ffi.cast(BYTES, address + offset), view, threads=1)
    buffer.wants_zeros = False  # last, so that Ctrl-C cannot leave old contents to be read
    return True


def _read(buffer: BufferState, offset: int, size: int, into: Any) -> object:
    if not (address := _address_if_idle(buffer)) or buffer.needs_zeros():
        return None
    if not buffer.is_shown():
        return NOT_SHOWN
    if size < LARGE_DOWNLOAD:
        copy = bytearray(ffi.buffer(ffi.cast(BYTES, address + offset), size))
        return Snapshot(copy, into)
    assert buffer.allocation is not None
    memory = buffer.logical.add_on(Handles).allocator.view(buffer.allocation, buffer.size)
    snapshot = Snapshot(memory[offset : offset + size], into)
    snapshot.watch(buffer)
    return snapshot


class Snapshot:
    """The bytes that a buffer had at a download.

    Many bytes stay in the buffer until they are read, so that they are copied only once. Reading
    takes no lock: if the bytes were saved meanwhile, the buffer may have changed, and they are read
    again.
    """

    __slots__ = ("_source", "_token", "_view", "into", "size")

    def __init__(self, source: Any, into: Any) -> None:
        self.size = len(source)
        self.into = into
        self._view: Any = None if into is None else memoryview(into)  # so it cannot be resized
        self._source = [source]  # a bytearray of its own, or a view that keeps the buffer's memory

    def watch(self, buffer: BufferState) -> None:
        self._token = new_token()
        _Saver(self._source, weakref.ref(self._token)).join(buffer)

    def take_lease(self) -> None:
        """It needs no staging memory."""

    def read(self, start: int, stop: int, threads: int = host.THREADS) -> Any:
        source = self._source[0]
        if self.into is None:
            owned = type(source) is bytearray
            self._view = self.into = source if owned else host.new_bytearray(self.size)
        if self.into is not source:
            target = pointer_to(self._view) + start
            host.copy(target, memoryview(source)[start:], stop - start, threads)
            if self._source[0] is not source:
                return self.read(start, stop, threads)
        return self.into

    def release(self) -> None:
        self._token = self._view = None


class _Saver:
    """Saves the bytes of an uncollected `Snapshot` before anything writes or frees its buffer.

    It learns of that as a repeat of reads does: the buffer leaves it, under the resources' lock.
    """

    exclusive = False

    def __init__(self, source: list[Any], wanted: weakref.ref[Any]) -> None:
        self._source = source
        self._wanted = wanted

    def join(self, resource: Any) -> None:
        resource.repeats[self] = None

    def leave(self, resource: Any) -> None:
        if self._wanted() is not None:
            saved = host.new_bytearray(len(self._source[0]))
            host.copy(saved, self._source[0], len(saved), threads=1)
            self._source[0] = saved
        del resource.repeats[self]

    def submitted(self, value: int, resources: Collection[Any]) -> None:
        """No submit makes this use."""
