"""Uploads that the host makes by itself, where the GPU's own memory can be mapped.

They need no staging memory and no submit, but only an idle buffer can have them. The resources'
lock is held from the test for idleness to the end of the copy, which holds off submits and frees.
No worker helps with a copy under that lock, since a finaliser on the worker could ask for the lock.
A later submit sees what the host has written.
"""

from __future__ import annotations

from collections.abc import Callable

from .._driver.binding import BYTES, ffi
from .._memory import host
from .buffer_state import MOST_HOST_ZEROS, BufferState


def write(buffer: BufferState, offset: int, view: memoryview) -> bool:
    """False if the upload has to be staged."""
    logical = buffer.logical
    # A lock is held if a finaliser has cut in, perhaps between a plan and its commit.
    if not buffer.takes_direct_uploads or logical.holds_a_lock():
        return False
    logical.catch_up()
    holding_lock: Callable[..., bool] = logical.planner.holding_lock
    return logical.health.keep_open(holding_lock, _write, buffer, offset, view)


def _write(buffer: BufferState, offset: int, view: memoryview) -> bool:
    if buffer.destroyed or buffer.raw or not buffer.logical.health.alive:
        return False
    for queue, value in buffer.known_uses():
        if value > queue.value and not queue.reaches(value):
            return False
    if not (address := buffer.host_address()):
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
