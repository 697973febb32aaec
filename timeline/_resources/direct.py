"""Uploads that the host makes by itself, where the GPU's own memory can be mapped.

They need no staging memory and no submit, but only an idle buffer can have them. The resources'
lock is held from the test for idleness to the end of the copy, which holds off submits and frees.
No worker helps with a copy under that lock, since a finaliser on the worker could ask for the lock.

A later submit sees what the host has written. But after a write of the GPU, the host may not
write until a barrier to the host has come between. A download ends with such a barrier, and so
*shows* the writes that came before it. So does an upload that could not be direct.
"""

from __future__ import annotations

from functools import partial

from .._driver.binding import BYTES, ffi
from .._memory import host
from .._submit.logical import MOST_HOST_ZEROS
from .buffer_state import BufferState


def can_write(buffer: BufferState) -> bool:
    """Mapped, shared, adopted and raw buffers have rules of their own."""
    allocation = buffer.allocation
    return buffer.is_ordinary and not buffer.raw and bool(allocation and allocation[0].in_reach)


def write(buffer: BufferState, offset: int, view: memoryview) -> bool:
    """False if the upload has to be staged."""
    logical = buffer.logical
    if logical.holds_a_lock():  # a finaliser has cut in, perhaps between a plan and its commit
        return False
    write = partial(logical.planner.holding_lock, _write, buffer, offset, view)
    return logical.health.keep_open(write)


def _write(buffer: BufferState, offset: int, view: memoryview) -> bool:
    if buffer.destroyed or buffer.raw or not buffer.logical.health.alive:
        return False
    for queue, value in buffer.known_uses():
        if value > queue.value and not queue.reaches(value):
            return False
    if not (buffer.is_shown() and (address := buffer.host_address())):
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
