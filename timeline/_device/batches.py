"""The arguments of `vkQueueSubmit2`, built once and changed in place under the queue's lock."""

from __future__ import annotations

import struct
from typing import Any

from .._driver.binding import ffi, vk
from .._driver.prepared import pointer
from .._sync.links import Links
from .._sync.stages import ALL_COMMANDS

_pack = struct.Struct("QQQ").pack_into  # semaphore, value and stageMask, faster than cffi sets one


def _array(template: Any, size: int) -> Any:
    return ffi.new(f"{ffi.typeof(template).cname}[]", [template] * size)


def _column(array: Any, field: str) -> memoryview:
    """One 64-bit field of every struct. Writing to it here costs half of what cffi asks."""
    kind = ffi.typeof(array).item
    words = memoryview(ffi.buffer(array)).cast("Q")
    return words[ffi.offsetof(kind, field) // 8 :: ffi.sizeof(kind) // 8]


class Batches:
    """Three forms: no links; waits; and waits with signals.

    The signals of one batch are unordered. So in the last form the queue's own trails in a second
    batch, and its point covers them all.
    """

    def __init__(self, queue: Any, timeline: Any) -> None:
        self._template = vk.VkSemaphoreSubmitInfo(semaphore=timeline, stageMask=ALL_COMMANDS)
        self._own = _array(self._template, 1)
        self.value = _column(self._own, "value")
        self._infos = _array(vk.VkSubmitInfo2(), 4)
        self._plain, self._waiting, self._signalling, bare = (self._infos + i for i in range(4))
        for info in (self._plain, self._waiting, bare):
            info.signalSemaphoreInfoCount, info.pSignalSemaphoreInfos = 1, self._own
        # The arguments of each form, with no fence. `bare` has no command buffers either.
        self.plain = pointer(queue), 1, pointer(self._plain), None
        self._with_waits = pointer(queue), 1, pointer(self._waiting), None
        self._with_signals = pointer(queue), 2, pointer(self._signalling), None
        self.bare = pointer(queue), 1, pointer(bare), None
        self.commands: list[Any] = []  # as objects, since indexing a C array makes a new one
        self._stride = ffi.sizeof(self._template)
        self._make_room(4)
        self.resize(1)

    def resize(self, count: int) -> None:
        """Make room for `count` command buffers."""
        self.count = -1  # so that an interrupted resize is made again
        if count > len(self.commands):
            array = _array(vk.VkCommandBufferSubmitInfo(), 2 * count)
            addresses = _column(array, "commandBuffer")
            self._commands, self.addresses, self.commands = array, addresses, list(array)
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
        memory, stride, offset = self._bytes, self._stride, 0
        for handle, value, stages in waits:
            _pack(memory, offset, handle, value, stages)
            offset += stride
        if signals:
            info, arguments, offset = self._signalling, self._with_signals, self._room * stride
            for handle, value in signals:
                _pack(memory, offset, handle, value, ALL_COMMANDS)
                offset += stride
            info.signalSemaphoreInfoCount = len(signals)
        else:
            info, arguments = self._waiting, self._with_waits
        info.waitSemaphoreInfoCount = len(waits)
        return arguments if links.fence is None else (*arguments[:3], links.fence._prepared)
