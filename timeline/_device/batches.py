"""The arguments of `vkQueueSubmit2`, built once and changed in place under the queue's lock."""

from __future__ import annotations

import struct
from typing import Any

from .._driver.binding import NULL, ffi, vk
from .._sync.links import Links
from .._sync.stages import ALL_COMMANDS

_pack = struct.Struct("QQQ").pack_into  # semaphore, value and stageMask, faster than cffi sets one


def _array(template: Any, size: int) -> Any:
    return ffi.new(f"{ffi.typeof(template).cname}[]", [template] * size)


class Batches:
    """Three forms: no links; waits; and waits with signals.

    The signals of one batch are unordered. So in the last form the queue's own trails in a second
    batch, and its point covers them all.
    """

    def __init__(self, queue: Any, timeline: Any) -> None:
        self._queue = queue
        self._template = vk.VkSemaphoreSubmitInfo(semaphore=timeline, stageMask=ALL_COMMANDS)
        self._own = _array(self._template, 1)
        # A view of the value field: writing to it costs half of what the field does.
        self.value = memoryview(ffi.buffer(ffi.addressof(self._own[0], "value"))).cast("Q")
        self._infos = _array(vk.VkSubmitInfo2(), 4)
        self._plain, self._waiting, self._signalling, bare = (self._infos + i for i in range(4))
        for info in (self._plain, self._waiting, bare):
            info.signalSemaphoreInfoCount, info.pSignalSemaphoreInfos = 1, self._own
        # Whole tuples of arguments, which cffi takes as they are. `bare` has no command buffers.
        self.plain, self.bare = (queue, 1, self._plain, NULL), (queue, 1, bare, NULL)
        self.commands: list[Any] = []  # as objects, since indexing a C array makes a new one
        self._stride = ffi.sizeof(self._template)
        self._make_room(4)
        self.resize(1)

    def resize(self, count: int) -> None:
        """Make room for `count` command buffers."""
        self.count = -1  # so that an interrupted resize is made again
        if count > len(self.commands):
            array = _array(vk.VkCommandBufferSubmitInfo(), 2 * count)
            self._commands, self.commands = array, list(array)
        for info in (self._plain, self._waiting, self._signalling):
            info.commandBufferInfoCount, info.pCommandBufferInfos = count, self._commands
        self.count = count

    def _make_room(self, size: int) -> None:
        """For `size` waits, followed by as many signals."""
        self._room = -1
        self._links = _array(self._template, 2 * size)
        first = ffi.offsetof("VkSemaphoreSubmitInfo", "semaphore")
        self._bytes = memoryview(ffi.buffer(self._links))[first:]
        self._waiting.pWaitSemaphoreInfos = self._signalling.pWaitSemaphoreInfos = self._links
        self._signalling.pSignalSemaphoreInfos = self._links + size
        self._room = size

    def link(self, links: Links) -> tuple[Any, int, Any, Any]:
        """Write the waits and signals. Returns the arguments of the call."""
        waits, signals = links.waits, links.signals
        if len(waits) > self._room or len(signals) > self._room:
            self._make_room(2 * (len(waits) + len(signals)) + 4)
        fence = NULL if links.fence is None else links.fence._handle
        memory, stride, offset = self._bytes, self._stride, 0
        for handle, value, stages in waits:
            _pack(memory, offset, handle, value, stages)
            offset += stride
        if not signals:
            self._waiting.waitSemaphoreInfoCount = len(waits)
            return self._queue, 1, self._waiting, fence
        info, offset = self._signalling, self._room * stride
        for handle, value in signals:
            _pack(memory, offset, handle, value, ALL_COMMANDS)
            offset += stride
        info.waitSemaphoreInfoCount, info.signalSemaphoreInfoCount = len(waits), len(signals)
        return self._queue, 2, info, fence
